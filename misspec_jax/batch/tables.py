"""A sweep's Dataset as a table: a row for each point, equilibrium and player."""

import json
import math
from collections.abc import Iterator, Mapping
from enum import IntEnum
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..equilibrium.status import Coverage, Stability, Status
from ..numerics.errors import ModelError
from ..output.cells import framed
from ..output.document import Document

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

_BLOCK = 50_000  # Points that are laid out at once, so that a stored sweep need not fit in memory.
_CODED: dict[str, type[IntEnum]] = {"status": Status, "coverage": Coverage}
_STABILITY = {x.value: x.name.lower() for x in Stability}
_FIXED = "param_"
_BRIEF = ("action", "belief", "d_action", "d_belief", "stability", "regret", "fit_regret", *_CODED)


def _word(name: str, code: Any) -> str:
    return next((x.name for x in _CODED[name] if x == code), "UNKNOWN")


def _columns(block: "xr.Dataset", name: str, kept: "xr.DataArray") -> Iterator[tuple[str, Any]]:
    own = {dim: size for dim, size in block[name].sizes.items() if dim not in kept.dims}
    values = block[name].variable.set_dims({**kept.sizes, **own}).values[kept.values]
    if name in _CODED:
        codes, places = np.unique(values, return_inverse=True)
        values = np.array([_word(name, code) for code in codes], object)[places]
    for at in np.ndindex(values.shape[1:]):
        labels = [str(block[dim].values[k]) for dim, k in zip(own, at, strict=True)]
        yield name + f"[{', '.join(labels)}]" * bool(own), values[:, *at]


def _rows(data: "xr.Dataset", variables: list[Any]) -> Iterator["pd.DataFrame"]:
    """A point without equilibria keeps one row, for its status."""
    outer = list(data["status"].dims)
    inner = ["equilibrium", *["player"] * ("player" in data.dims and "player" not in outer)]
    coords = [name for name, x in data.coords.items() if name not in outer and (not x.ndim or x.dims[0] in outer)]
    step = max(1, _BLOCK // max(1, math.prod(data["status"].shape[1:])))
    for start in range(0, max([1, *data["status"].shape[:1]]), step):
        block = data.isel({dim: slice(start, start + step) for dim in outer[:1]}).compute()
        listed = block["count"] > block["equilibrium"]
        kept = listed | (~listed.any("equilibrium") & (block["equilibrium"] == block["equilibrium"].values[0]))
        kept = kept.expand_dims({dim: block.sizes[dim] for dim in inner[1:]}).transpose(*outer, *inner)
        frame = framed(x for name in (*outer, *coords, *inner, *variables) for x in _columns(block, str(name), kept))
        places = frame["equilibrium"].to_numpy(object)
        frame["equilibrium"] = np.where(listed.broadcast_like(kept).values[kept.values], places, np.nan)
        yield frame


def _brief(data: "xr.Dataset") -> Iterator["pd.DataFrame"]:
    parts = tuple(f"{name}_" for name in _BRIEF[:4])
    shown = [x for x in map(str, data.data_vars) if x in _BRIEF or (x.startswith(parts) and x != "belief_weights")]
    for frame in _rows(data, sorted(shown, key=lambda x: _BRIEF.index(x) if x in _BRIEF[4:] else 0)):
        if "stability" in frame:
            frame["stability"] = [_STABILITY.get(x, "") for x in frame["stability"]]
        yield frame


def _heading(data: "xr.Dataset") -> str:
    def tally(name: str) -> Iterator[tuple[Any, int]]:
        return zip(*np.unique(data[name].values, return_counts=True), strict=True)

    counts = ", ".join(f"{count:g} at {points:,}" for count, points in tally("count"))
    statuses = ", ".join(f"{_word('status', code)} at {points:,}" for code, points in tally("status"))
    size = data["status"].size
    return f"{size:,} point{'s' * (size != 1)}; equilibria: {counts}; status: {statuses}"


def with_fixed(data: "xr.Dataset", fixed: Mapping[str, Any]) -> "xr.Dataset":
    """Record the parameters that were not swept in the attributes, where an export finds them.

    A matrix is JSON text, as netCDF takes no attribute with several axes.
    """
    listed = {name: json.dumps(x.tolist()) if x.ndim > 1 else x.tolist() for name, x in fixed.items()}
    return data.assign_attrs({_FIXED + name: x for name, x in listed.items()})


def sweep_document(data: "xr.Dataset") -> Document:
    if not {"status", "count", "equilibrium"} <= set(data.variables) or "equilibrium" in data["status"].dims:
        raise ModelError(
            "A Dataset is exported with its evidence, so it must keep `status`, `count` and `equilibrium` as `sweep` "
            "made them. To export a part, use `sel` or `drop_vars`."
        )
    if "equilibrium" not in data.dims:
        data = data.expand_dims("equilibrium").assign(
            data[[x for x in ("count", *_CODED) if x in data]].reset_coords(drop=True)
        )
    if not data.sizes["equilibrium"]:
        data = data.reindex(equilibrium=[0])
    tables = {"equilibria": partial(_rows, data, list(data.data_vars))}
    fixed = {
        key.removeprefix(_FIXED): np.asarray(json.loads(x) if isinstance(x, str) else x)
        for key, x in data.attrs.items()
        if key.startswith(_FIXED)
    }
    return Document(_heading(data), {}, fixed, tables, {"equilibria": partial(_brief, data)})
