"""Compiled searches over tiles of parameter values, on all cores or on an accelerator."""

import math
import os
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import jax
import numpy as np
from jaxtyping import Array, Int

from ...bimatrix import work
from ...numerics.spaces import Params
from ...problem.choosers import Problem
from ..pipeline import search
from ..plan import Plan, method
from ..solve import search_on_host
from ..tabular import search_tables, tabulate
from .points import Points
from .report import Report, Tile, point_tile

# Full-width vectors, and small reductions as plain fused loops.
CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_disable_hlo_passes": "tree_reduction_rewriter",
}

_WAITS: WeakKeyDictionary[Any, bool] = WeakKeyDictionary()

Index = Int[np.ndarray, " point"]


def workers() -> int:
    if jax.default_backend() != "cpu":
        return 2  # One prepares a tile while the device works on the other.
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def waits_for_threads(program: Any) -> bool:
    """Whether it has a LAPACK call with enough work, about 2e5 operations, to be split among XLA's threads."""
    if program not in _WAITS:
        calls = re.findall(r'= \(?\w+\[([\d,]+)\].*custom_call_target="lapack_(\w+)', program.as_text())
        costs = [0]
        for shape, name in calls:
            sizes, spectral = [*map(int, shape.split(","))], "ev" in name or "sd" in name  # These list a vector first.
            costs.append(math.prod(sizes) * (30 * sizes[-1] ** 2 if spectral else 2 * max(sizes[-2:])))
        _WAITS[program] = max(costs) > 2e5
    return _WAITS[program]


def tile_size(problem: Problem, plan: Plan, points: int) -> int:
    """On a CPU, as many points as keep the working arrays in the cache; on a GPU, enough to fill it."""
    how = method(problem, plan)
    if problem.is_bimatrix:
        n, m = how.slots
        load = (work(n, m) + (n * m + plan.capacity) * (problem.footprint // (n * m) + plan.capacity)) // 512
        load = min(load, max(32, load // 4))  # Short rows vectorise badly, even if long ones leave the cache.
    else:
        edges = max([1, *(math.comb(problem.domains[i].levels[0], 2) for i in how.scans)])
        load = max(problem.footprint, plan.capacity // 4, edges, 16 * how.starts) * (plan.resolution // 32)
        load *= 8 if plan.careful else 1
    size = 2 ** max(0, 11 - (max(load, 1) - 1).bit_length())
    if jax.default_backend() == "cpu":
        return max(size, 8 if load < 4096 and not problem.is_bimatrix else 1)
    return size * (128 if points > 8 * size else 1)


def _tile(problem: Problem, plan: Plan, report: Report, fixed: Params, swept: Params, effort: Array) -> Tile:
    def each(f: Callable[..., Any], *batched: Any) -> Any:
        return jax.vmap(lambda values, rest: f(*rest, {**fixed, **values}), (0, -1), -1)(swept, batched)

    if not problem.is_bimatrix:
        return each(lambda p: point_tile(problem, plan.care, report, search(problem, plan, p, effort), p))
    found = search_tables(problem, plan, each(partial(tabulate, problem, plan.care)))
    return report.tile(problem, found, each(partial(report.measure, problem, plan.care), found))


class Runner(NamedTuple):
    problem: Problem
    points: Points
    fixed: Params
    report: Report
    largest: int = 2**30  # Tile, for a caller that always has few points.

    def size(self, plan: Plan) -> int:
        return min(tile_size(self.problem, plan, self.points.size), self.largest)

    def program(self, plan: Plan) -> Any:
        """The compiled search of one tile, from fixed parameters, swept ones and an effort."""
        swept = self.points.at(np.zeros(self.size(plan), int))
        key = (_tile, plan, self.report, *((name, values.shape) for name, values in sorted(swept.items())))
        if key not in self.problem.compiled:
            lowered = jax.jit(partial(_tile, self.problem, plan, self.report)).lower(self.fixed, swept, np.asarray(0))
            with ThreadPoolExecutor(1) as pool:
                pool.submit(import_module, "xarray")  # A second's work that the compiler leaves Python free for.
                self.problem.compiled[key] = lowered.compile(CPU_OPTIONS if jax.default_backend() == "cpu" else None)
        return self.problem.compiled[key]

    def params(self, at: int) -> Params:
        return {**self.fixed, **{name: x[0] for name, x in self.points.at(np.array([at])).items()}}

    def on_host(self, plan: Plan, at: int) -> Tile:
        found = search_on_host(self.problem, plan, p := self.params(at))
        tile = self.problem.program(point_tile, plan.care, self.report)(found, p)
        return jax.tree.map(lambda x: np.asarray(x)[..., None], tile)

    def run(self, plan: Plan, effort: int, index: Index, deliver: Callable[[Index, Tile], Any]) -> Iterator[Any]:
        """Search at the given points. `deliver` receives each tile on a worker thread, and its results are yielded."""
        size = self.size(plan)
        fixed, steps = jax.device_put((self.fixed, np.asarray(effort)))
        program = self.program(plan)

        def one_tile(start: int) -> Any:
            part = index[start : start + size]
            tile = program(fixed, self.points.at(np.resize(part, size)), steps)
            return deliver(part, jax.tree.map(lambda x: np.asarray(x)[..., : len(part)], tile))

        # A large LAPACK call waits for XLA's threads while it holds one. With a tile on each, none would ever end.
        pool = ThreadPoolExecutor(max(1, workers() - waits_for_threads(program)))
        try:
            yield from pool.map(one_tile, range(0, len(index), size))
        finally:
            pool.shutdown(cancel_futures=True)
