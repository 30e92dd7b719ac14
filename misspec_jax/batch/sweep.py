"""`sweep`: solve at many parameter values, briskly at first and more deeply where that reports trouble."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..equilibrium.plan import BRISK, FINE, Plan, deepen, first_plan, needs_host
from ..equilibrium.planning import plan_from, probe_finely, promised
from ..equilibrium.solve import checked_params
from ..numerics.control import is_traced
from ..numerics.errors import ModelError
from ..problem.game import Solvable
from ..problem.parameters import unknown
from .dataset import Collector, to_dataset
from .fields import Tile
from .points import read_points
from .tiles import Index, Runner

if TYPE_CHECKING:
    import xarray as xr

MOST_POINTS = 50_000_000
_CAPACITY = 4
_SURVEYED = 8
_PILOT = 256

ON_HOST = 0  # In place of an effort.
Search = tuple[Plan, int]


def sweep(
    model: Solvable,
    *,
    grid: Mapping[str, Any] | None = None,
    points: Any = None,
    params: Mapping[str, Any] | None = None,
    derivatives: Sequence[str] | str = (),
    progress: bool = True,
) -> "xr.Dataset":
    """All equilibria at each of many parameter values. A bad point gets its `status`, and the others finish.

    Args:
        grid: Values for each parameter, of which every combination is solved.
        points: A dict of arrays of one length, or a data frame, with a row for each point.
        params: Overrides for parameters that are not swept.
        derivatives: Parameters in which to differentiate. This adds `d_action` and `d_belief` along `wrt`.
        progress: Whether to show a bar on a terminal or in a notebook.
    """
    p = checked_params(model, params)
    if is_traced(p):
        raise ModelError("sweep needs concrete parameters. Inside jit, vmap or grad, use jax.vmap of solve.")
    where = read_points(p, grid, points)
    wrt = (derivatives,) if isinstance(derivatives, str) else tuple(dict.fromkeys(derivatives))
    for name in wrt:
        if name not in p:
            raise unknown(name, p)
    if both := where.values.keys() & (params or {}).keys():
        raise ModelError(f"Parameter {both.pop()!r} is both swept and fixed in `params`. Remove one of the two.")
    if where.size > MOST_POINTS:
        raise ModelError(
            f"The sweep has {where.size:,} points, and the limit is {MOST_POINTS:,}. Split it, or use fewer."
        )

    runner = Runner(model.problem, where, {name: x for name, x in p.items() if name not in where.values}, wrt)
    plan = _first_plan(runner)
    effort = FINE if model.problem.is_bimatrix or where.size <= 8 * max(_PILOT, runner.size(plan)) else BRISK
    sample = _sample(where.size, max(_PILOT, runner.size(plan))) if effort == BRISK else np.zeros(0, int)
    runner.program(plan)
    with ThreadPoolExecutor(1) as pool:
        fine_counts = pool.submit(_counts, runner, (plan, FINE), sample)
        collected = _search_all(runner, (plan, effort), progress)
    counts, statuses = (collected.summary[name][sample] for name in ("count", "status"))
    if ((fine_counts.result() > counts) & (statuses == 0)).any():  # The brisk search missed some without saying so.
        del collected
        collected = _search_all(runner, (plan, FINE), progress)
    return to_dataset(model.problem, where, p, wrt, collected)


def _search_all(runner: Runner, first: Search, progress: bool) -> Collector:
    collected, waiting = Collector(runner.points.size), {first: [np.arange(runner.points.size)]}
    with _bar(runner.points.size, progress) as advance:
        while waiting:
            search = next(iter(waiting))
            for settled, deferred in _settle(runner, search, np.sort(np.concatenate(waiting.pop(search))), collected):
                advance(settled)
                for deeper, index in deferred.items():
                    waiting.setdefault(deeper, []).append(index)
    return collected


def _settle(
    runner: Runner, search: Search, index: Index, collected: Collector
) -> Iterator[tuple[int, dict[Search, Index]]]:
    """Store each tile's final results, and yield their number with the points that go on to deeper searches."""
    if search[1] == ON_HOST:
        return _settle_on_host(runner, search[0], index, collected)
    collected.reserve(runner.program(search[0]).out_info)

    def deliver(part: Index, tile: Tile) -> tuple[int, dict[Search, Index]]:
        flags, deferred = tile.summary["flags"], defaultdict(lambda: np.zeros(len(part), bool))
        for value in np.unique(flags[flags != 0]):
            if deeper := deepen(runner.problem, *search, int(value)):
                deferred[deeper] |= flags == value
            elif needs_host(runner.problem, int(value)):
                deferred[search[0], ON_HOST] |= flags == value
        final = ~np.any([np.zeros(len(part), bool), *deferred.values()], axis=0)
        if final.any():  # Writing the whole tile is much quicker, and the other points will be written again.
            collected.write(part, tile)
        return int(final.sum()), {deeper: part[chosen] for deeper, chosen in deferred.items()}

    return runner.run(*search, index, deliver)


def _settle_on_host(
    runner: Runner, plan: Plan, index: Index, collected: Collector
) -> Iterator[tuple[int, dict[Search, Index]]]:
    for at in index:
        tile = runner.on_host(plan, at)
        collected.reserve(tile)
        collected.write(at[None], tile)
        yield 1, {}


def _sample(size: int, count: int) -> Index:
    return np.unique([0, size - 1, *np.random.default_rng(0).integers(size, size=count - 2)])


def _first_plan(runner: Runner) -> Plan:
    """From fine surveys of a few points, unless the user's promise makes them needless."""
    problem = runner.problem
    plan = first_plan(problem, promised(problem), _CAPACITY)
    if problem.is_bimatrix:  # Random tables of this size seldom have more equilibria.
        return replace(plan, capacity=2 ** min(4, (1 + min(domain.levels[0] for domain in problem.domains)) // 2))
    if not problem.single_peaked:
        each = map(runner.params, _sample(runner.points.size, _SURVEYED))
        plan = plan_from(problem, [probe_finely(problem, p) for p in each], _CAPACITY)
    return replace(plan, hasty=not plan.careful)


def _counts(runner: Runner, search: Search, index: Index) -> np.ndarray:
    return np.concatenate([np.zeros(0, int), *runner.run(*search, index, lambda _, tile: tile.summary["count"])])


@contextmanager
def _bar(total: int, wanted: bool) -> Iterator[Callable[[int], None]]:
    from rich.console import Console

    console = Console(stderr=True)
    if not (wanted and (console.is_terminal or console.is_jupyter)):
        yield lambda _: None
        return
    from rich.progress import MofNCompleteColumn, Progress

    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console, transient=True) as bar:
        task = bar.add_task("sweep", total=total)
        yield lambda settled: bar.advance(task, settled)
