"""`statics`: labelled derivatives and elasticities of every equilibrium."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..equilibrium.results import Equilibria
from ..equilibrium.solve import as_equilibria, concrete_params, solve_now
from ..equilibrium.status import Stability, Status
from ..output.document import Document
from ..output.exportable import Exportable
from ..problem.choosers import Problem
from ..problem.game import Solvable
from .labels import gathered, names_of, read_entries
from .quantities import Asked, Slopes, read_quantities, tabulated

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class Statics(Exportable):
    """The rows of each table are (equilibrium, quantity), and the columns are parameters."""

    equilibria: Equilibria
    values: "pd.Series"
    derivatives: "pd.DataFrame"
    elasticities: "pd.DataFrame"  # NaN where the quantity is 0.

    @property
    def status(self) -> Status:
        return Status(int(self.equilibria.status))

    def to_frame(self) -> "pd.DataFrame":
        """A row for each equilibrium, quantity and parameter."""
        frame = self.derivatives.stack().to_frame("derivative")
        frame.insert(0, "value", np.repeat(self.values.to_numpy(), self.derivatives.shape[1]))
        frame["elasticity"] = self.elasticities.to_numpy().ravel()
        frame.attrs.update(status=self.status.name)
        return frame

    def _document(self) -> Document:
        found = self.equilibria._document()
        brief = {
            "derivatives": lambda: self.values.to_frame("(value)").join(self.derivatives),
            "elasticities": lambda: self.elasticities,
        }
        return found._replace(tables={"statics": self.to_frame, **found.tables}, brief={**found.readable, **brief})

    def __repr__(self) -> str:
        def text(frame: Any) -> str:
            return frame.to_string(float_format="{:.6g}".format, max_rows=40, max_cols=16, index_names=False)

        parts = [self.equilibria.heading]
        for k, item in enumerate(self.equilibria):
            slopes = self.derivatives.loc[k].copy()
            slopes.insert(0, "(value)", self.values.loc[k])
            note = Stability(int(item.stability)).name.lower() + ", no derivatives" * (not item.regular)
            parts += [
                f"Equilibrium {k} ({note}): derivatives\n{text(slopes)}",
                f"elasticities\n{text(self.elasticities.loc[k])}",
            ]
        return "\n\n".join(parts)


def usual_quantities(problem: Problem, mixes: Sequence[bool] = (False, False)) -> list[str]:
    """`mixes` is whether some action, and some belief, is mixed."""
    names = []
    for side, mixed, weights in zip(("actions", "beliefs"), mixes, ("weights", "belief_weights"), strict=True):
        domains = [getattr(agent, side).domain for agent in problem.agents]
        if varied := [domain for domain in domains if domain.levels != (1,)]:
            finite = [domain.is_discrete for domain in varied]
            names += [side[:-1], *[side] * (mixed and not all(finite)), *[weights] * (mixed or any(finite))]
    return [*names, *["stationary"] * (problem.agents[0].axis == "state"), "welfare", "perceived_welfare", "divergence"]


def _measure(problem: Problem, report: Slopes, *arguments: Any) -> Any:
    return report.measure(problem, *arguments)


def statics(
    model: Solvable,
    params: Mapping[str, Any] | None = None,
    *,
    of: Asked | None = None,
    wrt: Sequence[str] | str | None = None,
) -> Statics:
    """The exact derivatives and elasticities of each equilibrium. One that does not exist is NaN.

    Args:
        of: Names of fields, or of the fields of `welfare`; functions `f(equilibrium, p)` that return a number, an
            array or a dict of them; or a list or dict of these. By default: actions, beliefs, weights and payoffs.
        wrt: Parameters, or entries such as "cost[0]". By default, all.
    """
    import pandas as pd

    p, entries = concrete_params(model, params, "statics"), read_entries(model, wrt)
    asked, problem = None if of is None else read_quantities(of), model.problem
    plan, effort, found = solve_now(problem, p)
    equilibria, count = replace(as_equilibria(problem, plan, effort, found), params=p), int(found.size)
    mixes = [
        any(
            ((np.asarray(w)[:count] > 0).sum(-1) > 1).any()
            for x in found.players
            if (w := getattr(x, name)) is not None
        )
        for name in ("weights", "belief_weights")
    ]
    report = Slopes(asked or read_quantities(usual_quantities(problem, mixes)), entries)
    names, rows = tabulated(model, problem.program(_measure, report, plan.care)(found, p), 1, 1)
    shown = ~np.isnan(rows[:count, :, 0]).all(0) | (of is not None)
    rows = rows[:count, shown].reshape(-1, rows.shape[-1])
    index = pd.MultiIndex.from_product([range(count), np.array(names)[shown]], names=["equilibrium", "quantity"])
    columns, values, slopes = pd.Index(names_of(model, entries), name="parameter"), rows[:, :1] + 0.0, rows[:, 1:]
    elasticities = slopes * gathered(p, entries) / np.where(values == 0, np.nan, values) + 0.0
    tables = (pd.DataFrame(x, index, columns) for x in (slopes, elasticities))
    return Statics(equilibria, pd.Series(values[:, 0], index, name="value"), next(tables), next(tables))
