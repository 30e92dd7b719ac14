"""`sweep`: all equilibria at each of many parameter values."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

from ..equilibrium.many.crew import hire
from ..equilibrium.many.points import read_points
from ..equilibrium.many.search import search_many
from ..equilibrium.solve import concrete_params
from ..numerics.errors import ModelError
from ..problem.game import Solvable
from ..problem.parameters import unknown
from .branches import branch_labels, read_branch_axis
from .dataset import to_dataset
from .fields import Fields
from .pieces import Job, Pieces
from .point_file import read_point_file
from .tables import with_fixed

if TYPE_CHECKING:
    import xarray as xr

MOST_POINTS, MOST_STORED = 50_000_000, 1_000_000_000


def sweep(
    model: Solvable,
    *,
    grid: Mapping[str, Any] | None = None,
    points: Any = None,
    params: Mapping[str, Any] | None = None,
    derivatives: Sequence[str] | str = (),
    branches: str | bool = False,
    store: str | PathLike[str] | None = None,
    client: Any = None,
    progress: bool = True,
) -> "xr.Dataset":
    """All equilibria at each of many parameter values. A bad point gets its `status`, and the others finish.

    Args:
        grid: Values for each parameter, of which every combination is solved.
        points: A dict of arrays of one length, a data frame or the path of a CSV file, with a row for each point.
        params: Overrides for parameters that are not swept.
        derivatives: Parameters in which to differentiate. This adds `d_action` and `d_belief` along `wrt`.
        branches: An axis of the grid, or True for the first, along which to trace. This adds the labels `branch`.
        store: A folder for a zarr store, written block by block. The same call resumes it, and any other is refused.
        client: A `dask.distributed.Client`, whose workers do the solving.
        progress: Whether to show a bar on a terminal or in a notebook.
    """
    p = concrete_params(model, params, "sweep")
    if isinstance(points, str | PathLike):
        points = read_point_file(model, points)
    where = read_points(p, grid, points, params)
    wrt = (derivatives,) if isinstance(derivatives, str) else tuple(dict.fromkeys(derivatives))
    for name in wrt:
        if name not in p:
            raise unknown(name, p)
    if where.size > (MOST_POINTS if store is None or branches else MOST_STORED):
        raise ModelError(
            f"The sweep has {where.size:,} points, and the limit is {MOST_POINTS:,}, or {MOST_STORED:,} with a `store` "
            "and no `branches`."
        )

    axis, problem = read_branch_axis(model, where, branches) if branches else None, model.problem
    job = Job({name: x for name, x in p.items() if name not in where.values}, Fields(wrt, axis is not None), where.size)
    crew = hire(model, job, client)

    def in_memory() -> "xr.Dataset":
        if client is None:
            collected = search_many(job.runner(problem, where), progress)
        else:
            collected = Pieces(problem, crew, where).collect(progress)
        fields = collected.finish()
        if axis is not None:
            profiles = {name[1:]: fields.pop(name) for name in list(fields) if name.startswith(" ")}
            fields["branch"] = branch_labels(model, p, where, axis, profiles)
        return to_dataset(problem, where, p, wrt, collected.summary, fields)

    if store is None:
        return with_fixed(in_memory(), job.fixed)
    from .stored import stored_sweep

    return stored_sweep(store, problem, crew, where, p, wrt, axis and axis.name, in_memory, progress)
