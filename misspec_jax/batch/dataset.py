"""Label the results of a sweep as an xarray Dataset."""

from collections.abc import Iterable, Mapping
from enum import IntEnum
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from ..equilibrium.many.points import Points
from ..equilibrium.results import ACTION_FIELDS, BELIEF_FIELDS, SHARED_FIELDS
from ..equilibrium.status import Coverage, Stability, Status
from ..equilibrium.tables import named_leaves
from ..numerics.errors import ModelError
from ..problem.choosers import Problem

if TYPE_CHECKING:
    import xarray as xr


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
    return {
        name: ("player",) * (problem.is_game and name not in (*SHARED_FIELDS, "branch")) + dims.get(name, ())
        for name in names
    }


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
    problem: Problem,
    points: Points,
    p: Mapping[str, Any],
    wrt: tuple[str, ...],
    summary: Mapping[str, np.ndarray],
    fields: dict[str, np.ndarray],
) -> "xr.Dataset":
    import xarray as xr

    dims = _dimensions(problem, p, fields)
    for side, weights in (("actions", "weights"), ("beliefs", "belief_weights")):
        sizes = {d.levels[0] * d.is_finite for d in (getattr(agent, side).domain for agent in problem.agents)}
        if weights in fields and (len(sizes) > 1 or 0 in sizes):
            _trim_atoms(fields, dims, weights, max(1, *sizes))
    # A parameter may share its name with a result.
    taken = {*fields, *summary, "equilibrium", "wrt", *(d for axes in dims.values() for d in axes)}
    label = {name: f"param_{name}" if name in taken or (name == "point" and not points.is_grid) else name for name in p}
    outer = tuple(label[name] for name in points.dims) if points.is_grid else points.dims
    variables: dict[str, Any] = {name: (outer, x.reshape(points.shape)) for name, x in summary.items()}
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
