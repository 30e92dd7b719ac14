"""The dimensions, coordinates and attributes that Datasets over many parameter values share."""

from collections.abc import Container
from enum import IntEnum
from typing import Any

import numpy as np

from .points import Points


def codes(kind: type[IntEnum]) -> dict[str, Any]:
    return {"flag_values": [int(x) for x in kind], "flag_meanings": " ".join(x.name for x in kind)}


def _label(points: Points, name: str, taken: Container[Any]) -> str:
    """A parameter may share its name with a result."""
    return f"param_{name}" if name in taken or (name == "point" and not points.is_grid) else name


def labelled_dims(points: Points, taken: Container[Any]) -> tuple[str, ...]:
    return tuple(_label(points, name, taken) for name in points.dims) if points.is_grid else points.dims


def point_coordinates(points: Points, taken: Container[Any]) -> dict[str, Any]:
    coords: dict[str, Any] = {} if points.labels is None else {"point": np.asarray(points.labels)}
    for name, values in points.values.items():
        label, own = _label(points, name, taken), [f"{name}_dim{axis or ''}" for axis in range(values.ndim - 1)]
        key = f"{name}_value" if points.is_grid and own else label
        coords[key] = ((label if points.is_grid else "point", *own), values)
    return coords
