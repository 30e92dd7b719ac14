"""Collect tiles into arrays that grow as needed, and label them as an xarray Dataset."""

import math
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from enum import IntEnum
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from ..equilibrium.results import ACTION_FIELDS, BELIEF_FIELDS, SHARED_FIELDS
from ..equilibrium.status import Coverage, Stability, Status
from ..equilibrium.tables import named_leaves
from ..numerics.errors import ModelError
from ..problem.choosers import Problem
from .fields import Tile
from .points import Points
from .tiles import Index, workers

if TYPE_CHECKING:
    import xarray as xr


def _allocate(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Uninitialised. NumPy asks for huge pages only for large blocks, and touching small pages is slow."""
    size = math.prod(shape)
    return np.empty(size if size < 2**17 else max(size, 2**21), dtype)[:size].reshape(shape)


class Collector:
    """Arrays of shape (slots, ..., points). Slots that no point uses are never touched, and so take no memory."""

    def __init__(self, size: int):
        self.size = size
        self.summary = {
            name: np.zeros(size, kind) for name, kind in (("count", "i4"), ("status", "i1"), ("coverage", "i1"))
        }
        self.written = np.zeros(size, "i2")  # How many slots of each point hold values.
        self.arrays: dict[str, np.ndarray] = {}

    def reserve(self, shapes: Tile) -> None:
        """Make room for a search's tiles, which threads can then write at once."""
        known = (self.arrays.get(name, np.empty(0)).shape[:-1] or (0,) for name in shapes.fields)
        if all(
            np.all(np.greater_equal(old, like.shape[:-1]))
            for old, like in zip(known, shapes.fields.values(), strict=True)
        ):
            return
        used = self.written.max()
        for name, like in shapes.fields.items():
            old = self.arrays.get(name, np.empty((*(0 for _ in like.shape[:-1]), self.size)))
            shape = (*np.maximum(like.shape[:-1], old.shape[:-1]), self.size)
            if shape != old.shape:
                spare = max(0, min(4 * shape[0], 2**28 // math.prod(shape[1:])) - shape[0])  # Saves a copy later.
                grown = self.arrays[name] = _allocate((shape[0] + spare, *shape[1:]), like.dtype)
                grown[:used] = np.nan
                grown[tuple(map(slice, old[:used].shape))] = old[:used]

    def write(self, index: Index, tile: Tile) -> None:
        at = slice(index[0], index[-1] + 1) if index[-1] - index[0] + 1 == len(index) else index
        self.written[at] = slots = tile.summary["count"].max()
        for name, array in self.summary.items():
            array[at] = tile.summary[name]
        for name, values in tile.fields.items():
            array, block = self.arrays[name], values[:slots]
            if block.shape[1:-1] != array.shape[1:-1]:
                array[:slots, ..., at] = np.nan
            array[(*map(slice, block.shape[:-1]), at)] = block

    def finish(self) -> dict[str, np.ndarray]:
        """The arrays, cut to the most equilibria at any point and padded with NaN."""
        width = max(1, self.summary["count"].max())
        empty = self.written <= np.arange(first := self.written.min(), width)[:, None]

        def pad(array: np.ndarray) -> None:
            for block, where in zip(array[first:width], empty, strict=True):
                np.copyto(block, np.nan, where=where)

        with ThreadPoolExecutor(workers()) as pool:
            list(pool.map(pad, self.arrays.values()))
        return {name: array[:width] for name, array in self.arrays.items()}


def _codes(kind: type[IntEnum]) -> dict[str, Any]:
    return {"flag_values": [int(x) for x in kind], "flag_meanings": " ".join(x.name for x in kind)}


def _dimensions(problem: Problem, p: Mapping[str, Any], names: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """The axes of each variable beyond the points and `equilibrium`."""
    dims: dict[str, tuple[str, ...]] = {"weights": ("atom",), "belief_weights": ("belief_atom",)}
    for agent in problem.agents:
        for side, (points, weights, mean) in ((agent.actions, ACTION_FIELDS), (agent.beliefs, BELIEF_FIELDS)):
            for part, leaf in named_leaves("", jax.eval_shape(side.point, np.zeros(side.domain.dim), p)):
                if mean + part == weights:
                    raise ModelError(
                        f"The part {part[1:]!r} of `{side.field}` clashes with a result's name. Rename it."
                    )
                own = tuple(f"{mean}{part}_dim{axis or ''}" for axis in range(leaf.ndim))
                own = max(own, dims.get(mean + part, ()), key=len)
                dims |= {mean + part: own, points + part: (*dims[weights], *own), f"d_{mean}{part}": (*own, "wrt")}
    return {name: ("player",) * (problem.is_game and name not in SHARED_FIELDS) + dims.get(name, ()) for name in names}


def _trim_atoms(fields: dict[str, np.ndarray], dims: Mapping[str, tuple[str, ...]], weights: str, least: int) -> None:
    """Keep as many atoms as some equilibrium uses, whichever search found it. Unused ones repeat the first."""
    axis = len(dims[weights])
    in_use = (np.moveaxis(fields[weights], axis, 0)[least:] > 0).any(tuple(range(1, axis + 2)))
    used = least + 1 + max(np.flatnonzero(in_use), default=-1)
    for name in fields:
        if dims[name][:axis] == dims[weights]:
            values = fields[name] = fields[name][(slice(None),) * axis + (slice(used),)]
            if used > 1:
                first = values[(slice(None),) * axis + (slice(1),)]
                np.copyto(values, 0 * first if name == weights else first, where=np.isnan(values))


def to_dataset(
    problem: Problem, points: Points, p: Mapping[str, Any], wrt: tuple[str, ...], collected: Collector
) -> "xr.Dataset":
    import xarray as xr

    fields = collected.finish()
    dims = _dimensions(problem, p, fields)
    for side, weights in (("actions", "weights"), ("beliefs", "belief_weights")):
        sizes = {d.levels[0] * d.is_finite for d in (getattr(agent, side).domain for agent in problem.agents)}
        if weights in fields and (len(sizes) > 1 or 0 in sizes):
            _trim_atoms(fields, dims, weights, max(1, *sizes))
    # A parameter may share its name with a result.
    taken = {*fields, *collected.summary, "equilibrium", "wrt", *(d for axes in dims.values() for d in axes)}
    label = {name: f"param_{name}" if name in taken or (name == "point" and not points.is_grid) else name for name in p}
    outer = tuple(label[name] for name in points.dims) if points.is_grid else points.dims
    variables: dict[str, Any] = {name: (outer, x.reshape(points.shape)) for name, x in collected.summary.items()}
    for name in sorted(
        fields, key=lambda name: (name.split("_")[0] not in ("action", "belief") or name == "belief_weights", name)
    ):
        values = np.moveaxis(fields[name], -1, 0)
        variables[name] = (
            (*outer, "equilibrium", *dims[name]),
            values.reshape(*points.shape, *values.shape[1:]),
        )

    coords: dict[str, Any] = {"equilibrium": np.arange(len(fields["stability"]))}
    if problem.is_game:
        coords["player"] = np.arange(len(problem.agents))
    if points.labels is not None:
        coords["point"] = np.asarray(points.labels)
    for name, values in points.values.items():
        own = [f"{name}_dim{axis or ''}" for axis in range(values.ndim - 1)]
        key = f"{name}_value" if points.is_grid and own else label[name]
        coords[key] = ((label[name] if points.is_grid else "point", *own), values)
    if wrt:
        coords["wrt"] = [f"{name}{list(at) or ''}" for name in wrt for at in np.ndindex(p[name].shape)]
    dataset = xr.Dataset(variables, coords)
    for name, kind in (("status", Status), ("coverage", Coverage), ("stability", Stability)):
        dataset[name].attrs.update(_codes(kind))
    return dataset
