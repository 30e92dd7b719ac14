"""Compiled searches over tiles of parameter values, on all cores or on an accelerator."""

import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from ..bimatrix import work
from ..equilibrium.derivative import attach
from ..equilibrium.pipeline import Found, search
from ..equilibrium.plan import Plan, method
from ..equilibrium.results import SHARED_FIELDS
from ..equilibrium.slots import each_slot
from ..equilibrium.solve import search_on_host
from ..equilibrium.tables import named_leaves
from ..equilibrium.tabular import search_tables, tabulate
from ..numerics.control import Care
from ..numerics.spaces import Params
from ..problem.choosers import Problem
from .points import Points

# Full-width vectors, and small reductions as plain fused loops.
_CPU = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_disable_hlo_passes": "tree_reduction_rewriter",
}

Index = Int[np.ndarray, " point"]


class Tile(NamedTuple):
    """Results with the points along the last axis."""

    summary: dict[str, Any]  # Each of shape (points,).
    fields: dict[str, Any]  # Each of shape (slots, ..., points), NaN past the count.


def workers() -> int:
    if jax.default_backend() != "cpu":
        return 2  # One prepares a tile while the device works on the other.
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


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


def _slopes(problem: Problem, setting: Care, wrt: tuple[str, ...], found: Found, p: Params) -> list[dict[str, Any]]:
    """Of each player's mean action and belief, in each slot."""

    def of_slot(slot: Any, p: Params) -> list[dict[str, Any]]:
        def means(*values: Array) -> list[dict[str, Any]]:
            players = attach(problem, setting, slot[0], slot[1], {**p, **dict(zip(wrt, values, strict=True))})
            return [{"d_action": player.action, "d_belief": player.belief} for player in players]

        def along_wrt(parts: tuple[Array, ...]) -> Array:
            flat = [x.reshape(*x.shape[: x.ndim - p[n].ndim], -1) for n, x in zip(wrt, parts, strict=True)]
            return jnp.concatenate(flat, -1)

        columns = jax.jacfwd(means, range(len(wrt)))(*(p[name] for name in wrt))
        return jax.tree.map(along_wrt, columns, is_leaf=lambda x: isinstance(x, tuple))

    if not wrt:
        return [{} for _ in found.players]
    rows, unpack = each_slot(of_slot, found[:2], dict(p), jnp.arange(len(found.players[0].regular)) < found.size)
    return unpack(rows)


def _by_player(values: list[Array | None], trailing: int) -> Array:
    """Along a new axis after the slots, padded with NaN where the players' spaces differ."""
    known = [x for x in values if x is not None]
    rank = max(x.ndim for x in known)

    def widened(x: Array) -> Array:
        return jnp.expand_dims(x, tuple(range(x.ndim - trailing, rank - trailing)))

    shape = np.max([widened(x).shape for x in known], axis=0)
    blanks = [jnp.full(shape, jnp.nan, known[0].dtype) if x is None else widened(x) for x in values]
    return jnp.stack([jnp.pad(x, [(0, n) for n in shape - x.shape], constant_values=jnp.nan) for x in blanks], 1)


def as_tile(problem: Problem, found: Found, slopes: list[dict[str, Any]]) -> Tile:
    """Of one point, or of several along the last axis."""
    batch = found.size.shape

    def blanked(x: Array) -> Array:
        padded = x if x.dtype == float else x.astype(jnp.float32)  # Only a float can be NaN.
        return jnp.where(np.arange(len(x)).reshape(-1, *[1] * (x.ndim - 1)) < found.size, padded, jnp.nan)

    values = [vars(player) | own for player, own in zip(found.players, slopes, strict=True)]
    each = [{name: blanked(x) for item in own.items() for name, x in named_leaves(*item)} for own in values]
    leaves = dict(each[0])
    for name in {name for own in each for name in own if problem.is_game and name not in SHARED_FIELDS}:
        leaves[name] = _by_player([own.get(name) for own in each], len(batch) + name.startswith("d_"))
    return Tile({"count": found.size, "status": found.status, "coverage": found.coverage, "flags": found.flags}, leaves)


def _point(problem: Problem, setting: Care, wrt: tuple[str, ...], found: Found, p: Params) -> Tile:
    return as_tile(problem, found, _slopes(problem, setting, wrt, found, p))


def _tile(problem: Problem, plan: Plan, wrt: tuple[str, ...], fixed: Params, swept: Params, effort: Array) -> Tile:
    def each(f: Callable[..., Any], *batched: Any) -> Any:
        return jax.vmap(lambda values, rest: f(*rest, {**fixed, **values}), (0, -1), -1)(swept, batched)

    if not problem.is_bimatrix:
        return each(lambda p: _point(problem, plan.care, wrt, search(problem, plan, p, effort), p))
    found = search_tables(problem, plan, each(partial(tabulate, problem, plan.care)))
    return as_tile(problem, found, each(partial(_slopes, problem, plan.care, wrt), found))


class Runner(NamedTuple):
    problem: Problem
    points: Points
    fixed: Params
    wrt: tuple[str, ...]

    def size(self, plan: Plan) -> int:
        return tile_size(self.problem, plan, self.points.size)

    def program(self, plan: Plan) -> Any:
        """The compiled search of one tile, from fixed parameters, swept ones and an effort."""
        swept = self.points.at(np.zeros(self.size(plan), int))
        key = (_tile, plan, self.wrt, *((name, values.shape) for name, values in sorted(swept.items())))
        if key not in self.problem.compiled:
            lowered = jax.jit(partial(_tile, self.problem, plan, self.wrt)).lower(self.fixed, swept, np.asarray(0))
            with ThreadPoolExecutor(1) as pool:
                pool.submit(import_module, "xarray")  # A second's work that the compiler leaves Python free for.
                self.problem.compiled[key] = lowered.compile(_CPU if jax.default_backend() == "cpu" else None)
        return self.problem.compiled[key]

    def params(self, at: int) -> Params:
        return {**self.fixed, **{name: x[0] for name, x in self.points.at(np.array([at])).items()}}

    def on_host(self, plan: Plan, at: int) -> Tile:
        found = search_on_host(self.problem, plan, p := self.params(at))
        tile = self.problem.program(_point, plan.care, self.wrt)(found, p)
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

        pool = ThreadPoolExecutor(workers())
        try:
            yield from pool.map(one_tile, range(0, len(index), size))
        finally:
            pool.shutdown(cancel_futures=True)
