"""Collect tiles into arrays that grow as needed, and label them as an xarray Dataset."""

import math
from collections.abc import Mapping
from enum import IntEnum
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from ..equilibrium.status import Coverage, Stability, Status
from ..equilibrium.tables import named_leaves
from ..numerics.errors import ModelError
from ..problem.choosers import ACTION, BELIEF, Problem
from .points import Points
from .tiles import Index, Tile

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
        used = self.written.max()
        for name, like in shapes.fields.items():
            old = self.arrays.get(name, np.empty((*(0 for _ in like.shape[:-1]), self.size)))
            shape = (*np.maximum(like.shape[:-1], old.shape[:-1]), self.size)
            if shape != old.shape:
                grown = self.arrays[name] = _allocate(shape, like.dtype)
                grown[:used] = np.nan
                grown[tuple(map(slice, old[:used].shape))] = old[:used]

    def write(self, index: Index, tile: Tile, coverage: Coverage) -> None:
        at = slice(index[0], index[-1] + 1) if index[-1] - index[0] + 1 == len(index) else index
        self.written[at] = slots = tile.summary["count"].max()
        for name, array in self.summary.items():
            array[at] = tile.summary.get(name, coverage)
        for name, values in tile.fields.items():
            array, block = self.arrays[name], values[:slots]
            if block.shape[1:-1] != array.shape[1:-1]:
                array[:slots, ..., at] = np.nan
            array[(*map(slice, block.shape[:-1]), at)] = block

    def finish(self) -> dict[str, np.ndarray]:
        """The arrays, cut to the most equilibria at any point and padded with NaN."""
        width = max(1, self.written.max())
        for slot in range(self.written.min(), width):
            empty = np.flatnonzero(self.written <= slot)
            for array in self.arrays.values():
                array[slot, ..., empty] = np.nan
        return {name: array[:width] for name, array in self.arrays.items()}


def _codes(kind: type[IntEnum]) -> dict[str, Any]:
    return {"flag_values": [int(x) for x in kind], "flag_meanings": " ".join(x.name for x in kind)}


def _dimensions(problem: Problem, p: Mapping[str, Any]) -> dict[str, tuple[str, ...]]:
    """The axes of each variable that has any beyond the points and `equilibrium`."""
    dims = {"weights": ("atom",), "belief_weights": ("belief_atom",)}
    for i, mean, atom in ((ACTION, "action", "atom"), (BELIEF, "belief", "belief_atom")):
        chooser = problem.choosers[i]
        example = jax.eval_shape(chooser.space.point, np.zeros(chooser.domain.dim), p)
        for part, leaf in named_leaves("", example):
            own = tuple(f"{mean}{part}_dim{axis or ''}" for axis in range(leaf.ndim))
            if mean + part in dims:
                raise ModelError(f"The part {part[1:]!r} of `{chooser.field}` clashes with a result's name. Rename it.")
            dims |= {mean + part: own, f"{mean}s{part}": (atom, *own), f"d_{mean}{part}": (*own, "wrt")}
    return dims


def _trim_atoms(fields: dict[str, np.ndarray], dims: Mapping[str, tuple[str, ...]], weights: str) -> None:
    """Keep as many atoms as some equilibrium uses, whichever search found it. Unused ones repeat the first."""
    used = 1 + max(np.flatnonzero((fields[weights] > 0).any((0, 2))), default=0)
    for name in fields:
        if dims.get(name, ())[:1] == dims[weights]:
            values = fields[name] = fields[name][:, :used]
            if used > 1:
                np.copyto(values, 0 * values[:, :1] if name == weights else values[:, :1], where=np.isnan(values))


def to_dataset(
    problem: Problem, points: Points, p: Mapping[str, Any], wrt: tuple[str, ...], collected: Collector
) -> "xr.Dataset":
    import xarray as xr

    dims, fields = _dimensions(problem, p), collected.finish()
    for domain, weights in zip(problem.domains, ("weights", "belief_weights"), strict=True):
        if not domain.is_finite:
            _trim_atoms(fields, dims, weights)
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
            (*outer, "equilibrium", *dims.get(name, ())),
            values.reshape(*points.shape, *values.shape[1:]),
        )

    coords: dict[str, Any] = {"equilibrium": np.arange(len(fields["stability"]))}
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
