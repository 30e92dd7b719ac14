"""Compiled searches over tiles of parameter values, on all cores or on an accelerator."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Int

from ...bimatrix import work
from ...numerics.devices import Tiled, breadth, memory
from ...numerics.spaces import Params
from ...problem.choosers import Problem
from ..pipeline import search
from ..plan import Plan, method
from ..solve import search_on_host
from ..tabular import search_tables, tabulate
from .points import Points
from .report import Report, Tile, point_tile

_LARGEST = 2**17

Index = Int[np.ndarray, " point"]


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
    if memory() is None:
        if not problem.is_bimatrix and not how.starts and load <= 512:  # Below this, each operation's overhead rules.
            return max(size, 64)
        return max(size, 8 if load < 4096 and not problem.is_bimatrix else 1)
    # Few sizes are used, as each is compiled apart.
    return min(size * breadth(), size * 16 ** (max(0, (points - 1) // size).bit_length() // 4), _LARGEST)


def _tile(problem: Problem, plan: Plan, report: Report, fixed: Params, effort: Array, swept: Params) -> Tile:
    def each(f: Callable[..., Any], *batched: Any) -> Any:
        return jax.vmap(lambda values, rest: f(*rest, {**fixed, **values}), (0, -1), -1)(swept, batched)

    if not problem.is_bimatrix:
        return each(lambda p: point_tile(problem, plan.care, report, search(problem, plan, p, effort), p))
    found = search_tables(problem, plan, each(partial(tabulate, problem, plan.care)))
    return report.tile(problem, found, each(partial(report.measure, problem, plan.care), found))


def _load_xarray() -> None:
    """A second's work or two, which the compiler leaves Python free for. Its first array loads the rest of it."""
    import xarray as xr

    xr.Variable((), 0)


class Runner(NamedTuple):
    problem: Problem
    points: Points
    fixed: Params
    report: Report
    largest: int = 2**30  # Tile, for a caller that always has few points.
    whole: int = 0  # The size of a sweep of which these points are a part.

    def program(self, plan: Plan) -> Tiled:
        """The compiled search of one tile, from fixed parameters, an effort and swept parameters."""
        size = min(tile_size(self.problem, plan, self.whole or self.points.size), self.largest)
        key = (_tile, plan, self.report, size, *((n, x.shape[1:]) for n, x in sorted(self.points.values.items())))

        def example(size: int) -> Any:
            return self.fixed, np.asarray(0), self.points.at(np.zeros(size, int))

        if key not in self.problem.compiled:
            with ThreadPoolExecutor(1) as pool:
                self.problem.compiled[key] = Tiled(
                    partial(_tile, self.problem, plan, self.report),
                    example,
                    size,
                    meanwhile=lambda: pool.submit(_load_xarray),
                )
        return self.problem.compiled[key]

    def params(self, at: int) -> Params:
        return {**self.fixed, **{name: x[0] for name, x in self.points.at(np.array([at])).items()}}

    def on_host(self, plan: Plan, at: int) -> Tile:
        found = search_on_host(self.problem, plan, p := self.params(at))
        tile = self.problem.program(point_tile, plan.care, self.report)(found, p)
        return jax.tree.map(lambda x: np.asarray(x)[..., None], tile)

    def run(self, plan: Plan, effort: int, index: Index, deliver: Callable[[Index, Tile], Any]) -> Iterator[Any]:
        """Search at the given points. `deliver` receives each tile on a worker thread, and its results are yielded."""
        size = (program := self.program(plan)).size

        def one_tile(call: Callable[..., Tile], start: int) -> Any:
            part = index[start : start + size]
            tile = call(self.points.at(np.resize(part, size)))
            return deliver(part, jax.tree.map(lambda x: np.asarray(x)[..., : len(part)], tile))

        return program.map(one_tile, range(0, len(index), size), self.fixed, np.asarray(effort))
