"""Compiled searches over tiles of parameter values, on all cores or on an accelerator."""

import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from ..equilibrium.derivative import attach
from ..equilibrium.pipeline import search
from ..equilibrium.plan import Plan, method
from ..equilibrium.slots import each_slot
from ..equilibrium.tables import named_leaves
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
    edges = max([1, *(math.comb(problem.domains[i].levels[0], 2) for i in how.scans)])
    supports = math.comb(sum(d.levels[0] for d in problem.domains), how.support) if how.support else 1
    load = max(problem.footprint, plan.capacity // 4, edges, supports // 8, 16 * how.starts) * (plan.resolution // 32)
    load *= 8 if plan.careful else 1
    size = 2 ** max(0, 11 - (load - 1).bit_length())
    if jax.default_backend() == "cpu":
        return max(size, 8 if load < 4096 else 1)
    return size * (128 if points > 8 * size else 1)


def _point(problem: Problem, plan: Plan, wrt: tuple[str, ...], p: Params, effort: Array) -> Tile:
    found = search(problem, plan, p, effort)
    equilibrium, listed = found.judged.equilibrium, jnp.arange(plan.capacity) < found.size
    values = {field.name: getattr(equilibrium, field.name) for field in fields(equilibrium)}

    def slopes(slot: Any, p: Params) -> dict[str, Any]:
        def means(moving: Params) -> dict[str, Any]:
            attached = attach(problem, plan.care, slot[0], slot[1], {**p, **moving})
            return {"d_action": attached.action, "d_belief": attached.belief}

        columns = jax.jacfwd(lambda *x: means(dict(zip(wrt, x, strict=True))), range(len(wrt)))(*(p[n] for n in wrt))

        def along_wrt(parts: tuple[Array, ...]) -> Array:
            flat = [x.reshape(*x.shape[: x.ndim - p[n].ndim], -1) for n, x in zip(wrt, parts, strict=True)]
            return jnp.concatenate(flat, -1)

        return jax.tree.map(along_wrt, columns, is_leaf=lambda x: isinstance(x, tuple))

    if wrt:
        rows, unpack = each_slot(slopes, (equilibrium, found.judged.anchor), dict(p), listed)
        values |= unpack(rows)

    def blanked(x: Array) -> Array:
        padded = x if x.dtype == float else x.astype(jnp.float32)  # Only a float can be NaN.
        return jnp.where(listed.reshape(-1, *[1] * (x.ndim - 1)), padded, jnp.nan)

    leaves = {name: blanked(leaf) for field, value in values.items() for name, leaf in named_leaves(field, value)}
    return Tile({"count": found.size, "status": found.status, "flags": found.flags}, leaves)


def _tile(problem: Problem, plan: Plan, wrt: tuple[str, ...], fixed: Params, swept: Params, effort: Array) -> Tile:
    return jax.vmap(lambda values: _point(problem, plan, wrt, {**fixed, **values}, effort), out_axes=-1)(swept)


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

    def run(self, plan: Plan, effort: int, index: Index, deliver: Callable[[Index, Tile], Any]) -> Iterator[Any]:
        """Search at the given points. `deliver` receives each tile on a worker thread, and its results are yielded."""
        size = self.size(plan)
        fixed, steps = jax.device_put((self.fixed, np.asarray(effort)))
        program = self.program(plan)

        def work(start: int) -> Any:
            part = index[start : start + size]
            tile = program(fixed, self.points.at(np.resize(part, size)), steps)
            return deliver(part, jax.tree.map(lambda x: np.asarray(x)[..., : len(part)], tile))

        pool = ThreadPoolExecutor(workers())
        try:
            yield from pool.map(work, range(0, len(index), size))
        finally:
            pool.shutdown(cancel_futures=True)
