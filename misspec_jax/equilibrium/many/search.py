"""Solve at many parameter values, briskly at first and more deeply where that reports trouble."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from ..plan import BRISK, FINE, Plan, deepen, first_plan, needs_host
from ..planning import plan_from, probe_finely, promised, wide_plan
from .collector import Collector
from .report import Tile
from .tiles import Index, Runner

_CAPACITY = 4
_SURVEYED = 8
_PILOT = 256

ON_HOST = 0  # In place of an effort.
Search = tuple[Plan, int]


def search_many(runner: Runner, progress: bool = False) -> Collector:
    plan, size = _first_plan(runner), runner.points.size
    effort = FINE if runner.problem.is_bimatrix or size <= 8 * max(_PILOT, runner.size(plan)) else BRISK
    sample = _sample(size, max(_PILOT, runner.size(plan))) if effort == BRISK else np.zeros(0, int)
    runner.program(plan)
    with ThreadPoolExecutor(1) as pool:
        fine_counts = pool.submit(_counts, runner, (plan, FINE), sample)
        collected = _search_all(runner, (plan, effort), progress)
    counts, statuses = (collected.summary[name][sample] for name in ("count", "status"))
    if ((fine_counts.result() > counts) & (statuses == 0)).any():  # The brisk search missed some without saying so.
        del collected
        collected = _search_all(runner, (plan, FINE), progress)
    return collected


def _search_all(runner: Runner, first: Search, progress: bool) -> Collector:
    collected, waiting = Collector(runner.points.size), {first: [np.arange(runner.points.size)]}
    with _bar(runner.points.size, progress) as advance:
        while waiting:
            search = next(iter(waiting))
            collected.plans.add(search[0])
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
    if problem.is_wide:
        return wide_plan(problem)
    plan = first_plan(problem, promised(problem), _CAPACITY)
    if problem.is_bimatrix:  # Random tables of this size seldom have more equilibria.
        return replace(plan, capacity=2 ** min(4, (1 + min(domain.levels[0] for domain in problem.domains)) // 2))
    if not problem.single_peaked:
        each = map(runner.params, _sample(runner.points.size, _SURVEYED if runner.points.size > _PILOT else 3))
        plan = plan_from(problem, [probe_finely(problem, p) for p in each], _CAPACITY)
    return replace(plan, hasty=not plan.careful, watchful=runner.report.differentiates)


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
