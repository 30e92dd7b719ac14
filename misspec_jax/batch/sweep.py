"""`sweep`: all equilibria at each of many parameter values."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..equilibrium.many.points import read_points
from ..equilibrium.many.search import search_many
from ..equilibrium.many.tiles import Runner
from ..equilibrium.solve import concrete_params
from ..numerics.errors import ModelError
from ..problem.game import Solvable
from ..problem.parameters import unknown
from .branches import branch_labels, read_branch_axis
from .dataset import to_dataset
from .fields import Fields

if TYPE_CHECKING:
    import xarray as xr

MOST_POINTS = 50_000_000


def sweep(
    model: Solvable,
    *,
    grid: Mapping[str, Any] | None = None,
    points: Any = None,
    params: Mapping[str, Any] | None = None,
    derivatives: Sequence[str] | str = (),
    branches: str | bool = False,
    progress: bool = True,
) -> "xr.Dataset":
    """All equilibria at each of many parameter values. A bad point gets its `status`, and the others finish.

    Args:
        grid: Values for each parameter, of which every combination is solved.
        points: A dict of arrays of one length, or a data frame, with a row for each point.
        params: Overrides for parameters that are not swept.
        derivatives: Parameters in which to differentiate. This adds `d_action` and `d_belief` along `wrt`.
        branches: An axis of the grid, or True for the first, along which to trace. This adds the labels `branch`.
        progress: Whether to show a bar on a terminal or in a notebook.
    """
    p = concrete_params(model, params, "sweep")
    where = read_points(p, grid, points, params)
    wrt = (derivatives,) if isinstance(derivatives, str) else tuple(dict.fromkeys(derivatives))
    for name in wrt:
        if name not in p:
            raise unknown(name, p)
    if where.size > MOST_POINTS:
        raise ModelError(
            f"The sweep has {where.size:,} points, and the limit is {MOST_POINTS:,}. Split it, or use fewer."
        )

    fixed = {name: x for name, x in p.items() if name not in where.values}
    axis = read_branch_axis(model, where, branches) if branches else None
    collected = search_many(Runner(model.problem, where, fixed, Fields(wrt, axis is not None)), progress)
    fields = collected.finish()
    if axis is not None:
        profiles = {name[1:]: fields.pop(name) for name in list(fields) if name.startswith(" ")}
        fields["branch"] = branch_labels(model, p, where, axis, profiles)
    return to_dataset(model.problem, where, p, wrt, collected.summary, fields)
