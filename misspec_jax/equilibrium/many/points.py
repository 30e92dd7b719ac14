"""The parameter values of a sweep, addressed by one flat index and never written out in full."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from ...numerics.control import is_traced
from ...numerics.errors import ModelError
from ...problem.parameters import as_array, require_shape, unknown


@dataclass(frozen=True)
class Points:
    values: dict[str, Float[np.ndarray, "value ..."]]
    is_grid: bool
    labels: Any = None  # The index of a data frame.

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(self.values) if self.is_grid else ("point",)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.values.values()))[: len(self.dims)]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def at(self, index: Int[np.ndarray, " point"]) -> dict[str, Float[np.ndarray, "point ..."]]:
        places = np.unravel_index(index, self.shape) if self.is_grid else [index] * len(self.values)
        return {name: values[place] for (name, values), place in zip(self.values.items(), places, strict=True)}

    def take(self, index: Int[np.ndarray, " point"]) -> "Points":
        return Points(self.at(index), False)

    def within(self, region: tuple[slice, ...]) -> "Points":
        """A box of a grid, or a run of a list."""
        parts = region if self.is_grid else region * len(self.values)
        return Points({name: x[part] for (name, x), part in zip(self.values.items(), parts, strict=True)}, self.is_grid)


def read_points(defaults: Mapping[str, Any], grid: Any, points: Any, overrides: Any) -> Points:
    if (grid is None) == (points is None):
        raise ModelError("sweep needs exactly one of `grid`, a product of axes, and `points`, a list of points.")
    field, given = ("grid", grid) if points is None else ("points", points)
    if not hasattr(given, "keys") or not len(given.keys()):
        raise ModelError(f"`{field}` must be a dict from parameter names to arrays of values, or a data frame.")
    values = {name: _column(defaults, name, given[name]) for name in given}
    if both := values.keys() & (overrides or {}).keys():
        raise ModelError(f"Parameter {both.pop()!r} is both swept and fixed in `params`. Remove one of the two.")
    lengths = {name: len(column) for name, column in values.items()}
    if points is not None and len(set(lengths.values())) > 1:
        raise ModelError(
            f"The columns of `points` must have one length, but have {lengths}. For a product, use `grid`."
        )
    return Points(values, points is None, getattr(points, "index", None))


def _column(defaults: Mapping[str, Any], name: str, given: Any) -> Float[np.ndarray, "value ..."]:
    if name not in defaults:
        raise unknown(name, defaults)
    if is_traced(given):
        raise ModelError("sweep needs concrete values. Inside jit, vmap or grad, use jax.vmap of solve.")
    # A data frame holds the values of an array parameter as one object in each cell.
    column = as_array(name, list(given) if getattr(given, "dtype", None) == np.dtype(object) else given)
    if column.ndim == 0 or len(column) == 0:
        raise ModelError(f"Parameter {name!r} needs a list of at least one value. To fix it at one, use `params`.")
    require_shape(name, column.shape[1:], defaults[name].shape)
    return column
