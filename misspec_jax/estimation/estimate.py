"""`estimate`: fit parameters to recorded actions and outcomes, by maximum likelihood through the equilibrium."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np

from ..equilibrium.solve import concrete_params, solve_now
from ..equilibrium.status import Status
from ..numerics.domain import WIDE
from ..numerics.errors import ModelError
from ..problem.game import Solvable
from ..statics.labels import column_names, gathered, names_of, read_ranges, scattered
from . import columns
from .atoms import require_fixed_atoms
from .density import Layout
from .inference import Fit, Judge
from .likelihood import Likelihood, Values
from .newton import Box
from .noise import read_noise
from .results import Estimate
from .sample import arrange, coded_rows
from .search import screen, search
from .selection import RULES, Rule, Solver, read_rule
from .table import read_table

_MOST_PARAMETERS, _MOST_STARTS, _MOST_DERIVATIVES = 30, 1000, 10_000_000


def estimate(
    model: Solvable,
    data: Any,
    bounds: Mapping[str, Any],
    params: Mapping[str, Any] | None = None,
    *,
    equilibrium: Rule = None,
    noise: Any = None,
    noise_in: Literal["record", "play"] = "record",
    by: str | None = None,
    market: str | None = None,
    cluster: str | None = None,
    level: float = 0.95,
    starts: int = 8,
    decimal: str | None = None,
) -> Estimate:
    """The parameters within `bounds` that make the data likeliest, with sandwich standard errors.

    The likelihood of a row is the equilibrium's probability of the action, times the true density of the outcome.

    Args:
        data: A data frame, a dict of arrays or the path of a CSV file, with the column `action`, `outcome` or both.
            A column that is named after a parameter sets it row by row.
        bounds: (low, high) for each parameter, or entry of one, to estimate.
        params: Values of other parameters, and a start for these.
        equilibrium: Which is played: "best" (fitting), "stable", "lowest", "highest", or the one at which a function
            `f(equilibrium, p)` is highest or true. It may be left out if there is only one at the estimate.
        noise: For continuous actions, the standard deviation of normal noise around the equilibrium, or (low, high)
            to estimate it, or a dict of these by column.
        noise_in: With "record" the outcome follows the equilibrium's action, and with "play" the recorded one.
        by: A column whose values tell data sets apart. Each is fitted alone, and all in one batch.
        market: A column within whose values one equilibrium is played.
        cluster: A column within whose values rows may be correlated.
        level: Of the intervals.
        starts: The number of climbs.
        decimal: The decimal mark of a CSV file, "." or ",", where its cells do not show it.
    """
    p, problem, rule = concrete_params(model, params, "estimate"), model.problem, read_rule(equilibrium)
    entries, low, high = read_ranges(model, bounds, "bounds")
    seats = columns.seats_of(problem, p)
    labelling = _checked_options(model, seats, len(low), level, starts, by=by, market=market, cluster=cluster)
    table = read_table(data, {*(own := columns.observable(seats)), *column_names(model)}, labelling, decimal)
    seen, varied = columns.observed(problem, seats, table.numbers), [name for name in table.numbers if name not in own]
    errors = read_noise(noise, noise_in, [x for s in seats if not s.is_finite for x in s.action.names if x in seen])
    set_by_rows = columns.covariates(model, varied, entries, params)
    layout = Layout(seats, seen, entries, len(low), set_by_rows, errors.places, errors.is_played)

    box = Box(*np.hstack([[low, high], errors.bounds.T]))
    points = screen(box, np.concatenate([gathered(p, entries), np.sqrt(errors.bounds.prod(1))]), int(starts))
    covariates = np.reshape([table.numbers[name] for name in varied], (len(varied), len(table.rows))).T
    rows = coded_rows(problem, layout, table, p, covariates, points[1:3, : len(low)])
    require_fixed_atoms(problem, layout, p, np.hstack([points[:, : len(low)], covariates[[0] * len(points)]]))
    sample = arrange(table, rows, covariates, by, market, cluster)
    if (most := np.diff(sample.markets).max()) * len(low) ** 2 > _MOST_DERIVATIVES:
        raise ModelError(
            f"That is {most:,} markets by {len(low) ** 2} second derivatives, and the limit is {_MOST_DERIVATIVES:,}. "
            "Round the columns that set parameters, so that more rows share a market."
        )
    some = covariates[np.linspace(0, len(covariates) - 1, len(points), dtype=int)]
    solver = Solver(problem, p, entries, layout.covariates, rule, typical := np.hstack([points[:, : len(low)], some]))
    _require_solvable(solver, typical)

    likelihood = Likelihood(layout, sample, solver, errors.known)
    judge = Judge(likelihood, table, box, [*names_of(model, entries), *errors.names], float(level))
    fits, labels = judge.fits(search(likelihood, points, box, int(starts))), sample.labels.tolist()
    for label, fit in zip(labels, fits, strict=True):
        _require_an_answer(judge, fit, rule, "" if by is None else f"For {by} {label!r}: ", by is None)
    keys = {name: table.labels[name] for name in [market] if name} | {name: table.numbers[name] for name in varied}
    firsts = np.split(sample.origins[sample.blocks[:-1], 0], sample.markets[1:-1])
    markets = [{name: x[first] for name, x in keys.items()} for first in firsts]
    named = "the only one" if rule is None else rule if isinstance(rule, str) else "by a function"
    fixed = {name: x for name, x in p.items() if (name, ()) not in layout.covariates}
    return Estimate(judge.names, judge.level, named, by, labels, fits, markets, entries, dict(params or {}), fixed)


def _checked_options(model: Solvable, seats: Any, size: int, level: Any, starts: Any, **labelling: Any) -> list[str]:
    """The names of the columns of labels."""
    if model.problem.is_wide:
        raise ModelError(f"estimate takes spaces of up to {WIDE} coordinates.")
    if size > _MOST_PARAMETERS:
        raise ModelError(f"`bounds` has {size:,} entries to estimate, and the limit is {_MOST_PARAMETERS}.")
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise ModelError(f"`level` must be between 0 and 1, such as 0.95, not {level!r}.")
    if not isinstance(starts, Integral) or not 0 < int(starts) <= _MOST_STARTS:
        raise ModelError(f"`starts` must be a whole number from 1 to {_MOST_STARTS:,}, not {starts!r}.")
    for option, name in labelling.items():
        if not isinstance(name, str | None) or (option == "by" and name in columns.observable(seats)):
            raise ModelError(f"`{option}` must be the name of one column of labels, not {name!r}.")
    return [name for name in dict.fromkeys(labelling.values()) if name is not None]


def _require_solvable(solver: Solver, typical: Values) -> None:
    """If the solver fails all over the box, an eager solve says why."""
    if all((solver(part).status >= Status.INTEGRATION).all() for part in (typical[:8], typical)):
        solve_now(solver.problem, scattered(solver.p, solver.entries, typical[0]))


def _require_an_answer(judge: Judge, fit: Fit, rule: Rule, which: str, is_alone: bool) -> None:
    if fit.log_likelihood == -np.inf:
        if is_alone:
            raise ModelError(fit.findings[0][1])
    # A maximum over all equilibria at which the rule leaves no choice is also the maximum for any way to choose.
    elif rule != "best" and (most := fit.played.allowed.max()) > 1:
        left = "" if rule is None else " that the rule `equilibrium` cannot tell apart"
        raise ModelError(
            f"{which}At the best fit, {judge.describe(fit.x)}, there are {most} equilibria{left}. Say which is played: "
            f"equilibrium={', '.join(map(repr, RULES))}, or a function of an equilibrium that is highest at that one."
        )
