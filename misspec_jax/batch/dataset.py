"""Label the results of a sweep as an xarray Dataset."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from ..equilibrium.many.labels import codes, labelled_dims, point_coordinates
from ..equilibrium.many.points import Points
from ..equilibrium.results import ACTION_FIELDS, BELIEF_FIELDS, SHARED_FIELDS
from ..equilibrium.status import Coverage, Stability, Status
from ..equilibrium.tables import named_leaves
from ..numerics.errors import ModelError
from ..problem.choosers import Problem

if TYPE_CHECKING:
    import xarray as xr

_SUMMARY = ("count", "status", "coverage")


def _dimensions(problem: Problem, p: Mapping[str, Any], names: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """The axes of each variable beyond the points and `equilibrium`."""
    if _own_dimensions not in problem.compiled:
        problem.compiled[_own_dimensions] = _own_dimensions(problem, p)
    dims, shared = problem.compiled[_own_dimensions], (*SHARED_FIELDS, "branch")
    return {name: ("player",) * (problem.is_game and name not in shared) + dims.get(name, ()) for name in names}


def _own_dimensions(problem: Problem, p: Mapping[str, Any]) -> dict[str, tuple[str, ...]]:
    dims: dict[str, tuple[str, ...]] = {"weights": ("atom",), "belief_weights": ("belief_atom",)}
    rows = (axis,) if (axis := problem.agents[0].axis) else ()
    dims |= {"weights": (*rows, "atom"), "stationary": rows}
    for agent in problem.agents:
        for side, (points, weights, mean) in ((agent.actions, ACTION_FIELDS), (agent.beliefs, BELIEF_FIELDS)):
            for name, leaf in named_leaves(mean, jax.eval_shape(side.point, np.zeros(side.domain.dim), p)):
                part = name.removeprefix(mean)
                if name == weights:
                    raise ModelError(
                        f"The part {part[1:]!r} of `{side.field}` clashes with a result's name. Rename it."
                    )
                first = dims[weights][:-1]
                own = tuple(f"{name}_dim{axis or ''}" for axis in range(leaf.ndim - len(first)))
                own = max(own, dims.get(name, ())[len(first) :], key=len)
                dims |= {
                    name: (*first, *own),
                    points + part: (*dims[weights], *own),
                    f"d_{name}": (*first, *own, "wrt"),
                }
    return dims


def _open_mixtures(problem: Problem) -> Iterator[tuple[str, str, int]]:
    """The weights and the axis of mixtures whose number of atoms depends on the results, and the least number."""
    for side, weights, dim in (("actions", "weights", "atom"), ("beliefs", "belief_weights", "belief_atom")):
        sizes = {d.levels[0] * d.is_discrete for d in (getattr(agent, side).domain for agent in problem.agents)}
        if len(sizes) > 1 or 0 in sizes:
            yield weights, dim, max(1, *sizes)


def _trim_atoms(fields: dict[str, np.ndarray], dims: Mapping[str, tuple[str, ...]], weights: str, least: int) -> None:
    """Keep as many atoms as some equilibrium uses, whichever search found it."""
    axis = len(dims[weights])
    in_use = (np.moveaxis(fields[weights], axis, 0)[least:] > 0).any(tuple(range(1, axis + 2)))
    used = least + 1 + max(np.flatnonzero(in_use), default=-1)
    for name in fields:
        if dims[name][:axis] == dims[weights]:
            fields[name] = fields[name][(slice(None),) * axis + (slice(used),)]


def repeat_first_atom(problem: Problem, data: "xr.Dataset") -> None:
    """Give each atom that is not in use the weight 0 and the place of the first."""
    for weights, dim, least in _open_mixtures(problem):
        if data.sizes.get(dim, 1) > 1:
            unused = ~(data[weights].variable > 0) & (data[dim].variable >= least)
            for name, x in data.variables.items():
                if dim in x.dims:
                    first, where = x.isel({dim: slice(1)}).values, np.isnan(x.values) | unused.set_dims(x.dims).values
                    np.copyto(x.values, 0 * first if name == weights else first, where=where)


def lacks_atoms(problem: Problem, data: "xr.Dataset") -> list[str]:
    """The variables that have been widened with NaN since `repeat_first_atom`."""
    short = {
        dim
        for weights, dim, least in _open_mixtures(problem)
        if data.sizes.get(dim, 0) > least and (data[weights].isnull().astype("i1").diff(dim) != 0).any()
    }
    return [str(name) for name, x in data.data_vars.items() if short & set(x.dims)]


def in_order(names: Iterable[str]) -> list[str]:
    def place(name: str) -> Any:
        is_main = name.split("_")[0] in ("action", "belief") and name != "belief_weights"
        return (*_SUMMARY, name).index(name), not is_main, name

    return sorted(names, key=place)


def _taken(problem: Problem, p: Mapping[str, Any], names: list[str]) -> set[str]:
    return {*names, "equilibrium", "wrt", *(d for axes in _dimensions(problem, p, names).values() for d in axes)}


def coordinates(
    problem: Problem, points: Points, p: Mapping[str, Any], wrt: tuple[str, ...], names: list[str]
) -> dict[str, Any]:
    """All but `equilibrium`, beside variables of these names."""
    coords: dict[str, Any] = {"player": np.arange(len(problem.agents))} if problem.is_game else {}
    coords |= point_coordinates(points, _taken(problem, p, names))
    if wrt:
        coords["wrt"] = [f"{name}{list(at) or ''}" for name in wrt for at in np.ndindex(p[name].shape)]
    return coords


def to_dataset(
    problem: Problem,
    points: Points,
    p: Mapping[str, Any],
    wrt: tuple[str, ...],
    summary: Mapping[str, np.ndarray],
    fields: dict[str, np.ndarray],
) -> "xr.Dataset":
    import xarray as xr

    dims, names = _dimensions(problem, p, fields), [*summary, *fields]
    for weights, _, least in _open_mixtures(problem):
        if weights in fields:
            _trim_atoms(fields, dims, weights, least)
    outer = labelled_dims(points, _taken(problem, p, names))
    variables: dict[str, Any] = {name: (outer, x.reshape(points.shape)) for name, x in summary.items()}
    for name in in_order(fields):
        values = np.moveaxis(fields[name], -1, 0)
        variables[name] = ((*outer, "equilibrium", *dims[name]), values.reshape(*points.shape, *values.shape[1:]))
    coords = {"equilibrium": np.arange(len(fields["stability"])), **coordinates(problem, points, p, wrt, names)}
    dataset = xr.Dataset(variables, coords)
    repeat_first_atom(problem, dataset)
    for name, kind in (("status", Status), ("coverage", Coverage), ("stability", Stability)):
        dataset[name].attrs.update(codes(kind))
    return dataset
