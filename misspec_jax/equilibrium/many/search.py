"""Solve at many parameter values, briskly at first and more deeply where that reports trouble."""

from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from ...problem.choosers import Problem
from ..plan import BRISK, FINE, Plan, deepen, first_plan, needs_host
from ..planning import plan_from, probe_finely, promised, wide_plan
from .collector import Collector
from .progress import progress_bar
from .report import Tile
from .tiles import Index, Runner

_CAPACITY = 4
_SURVEYED = 8
_PILOT, _LARGEST_PILOT = 256, 2048

ON_HOST = 0  # In place of an effort.
Search = tuple[Plan, int]


def search_many(runner: Runner, progress: bool = False) -> Collector:
    points = runner.points
    plan = choose_plan(runner._replace(points=points.take(surveyed(points.size))))
    sample = pilot(runner.problem, points.size, runner.program(plan).size)
    with ThreadPoolExecutor(1) as pool:
        fine_counts = pool.submit(_fine_counts, runner, plan, sample)
        collected = search_from(runner, (plan, BRISK if sample.size else FINE), progress)
    if _misses(collected, sample, fine_counts.result()):
        del collected
        collected = search_from(runner, (plan, FINE), progress)
    return collected


def choose_effort(runner: Runner, plan: Plan) -> int:
    """From the points of a `pilot`, before the sweep starts: the effort with which `search_many` would end."""
    if not (sample := np.arange(runner.points.size)).size:
        return FINE
    return FINE if _misses(search_from(runner, (plan, BRISK)), sample, _fine_counts(runner, plan, sample)) else BRISK


def search_from(runner: Runner, first: Search, progress: bool = False) -> Collector:
    collected, waiting = Collector(runner.points.size), {first: [np.arange(runner.points.size)]}
    with progress_bar(runner.points.size, progress) as advance:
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


def surveyed(size: int) -> Index:
    return _sample(size, _SURVEYED if size > _PILOT else 3)


def pilot(problem: Problem, size: int, tile: int) -> Index:
    """The points at which a brisk search is tested against a fine one; none if a brisk one would save little."""
    count = min(max(_PILOT, tile), _LARGEST_PILOT)
    return np.zeros(0, int) if problem.is_bimatrix or size <= 8 * count else _sample(size, count)


def choose_plan(runner: Runner) -> Plan:
    """From fine surveys of the `surveyed` points, unless the user's promise makes them needless."""
    problem = runner.problem
    if problem.is_wide:
        return wide_plan(problem)
    plan = first_plan(problem, promised(problem), _CAPACITY)
    if problem.is_bimatrix:  # Random tables of this size seldom have more equilibria.
        return replace(plan, capacity=2 ** min(4, (1 + min(domain.levels[0] for domain in problem.domains)) // 2))
    if not problem.single_peaked:
        each = map(runner.params, range(runner.points.size))
        plan = plan_from(problem, [probe_finely(problem, p) for p in each], _CAPACITY)
    return replace(plan, hasty=not plan.careful, watchful=runner.report.differentiates)


def _fine_counts(runner: Runner, plan: Plan, index: Index) -> np.ndarray:
    return np.concatenate([np.zeros(0, int), *runner.run(plan, FINE, index, lambda _, tile: tile.summary["count"])])


def _misses(brisk: Collector, sample: Index, fine_counts: np.ndarray) -> bool:
    """Whether the brisk search missed some equilibria without saying so."""
    return bool(((fine_counts > brisk.summary["count"][sample]) & (brisk.summary["status"][sample] == 0)).any())
