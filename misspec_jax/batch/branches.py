"""Labels that follow each equilibrium of a grid along its branch."""

from collections.abc import Mapping
from itertools import count
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from ..equilibrium.many.points import Points
from ..numerics.errors import ModelError
from ..problem.game import Solvable
from ..statics.tracing.curve import Line
from ..statics.tracing.diagram import Diagram, draw
from ..statics.tracing.rows import Rows
from ..statics.tracing.seeds import Seeds
from ..statics.tracing.trace import SEEDS, Axis, read_axis

MOST_LINES = 10_000
_NEAR = 0.05


def read_branch_axis(model: Solvable, points: Points, name: Any) -> Axis:
    scalars = [axis for axis, values in points.values.items() if points.is_grid and values.ndim == 1]
    name = scalars[0] if name is True and scalars else name
    if name not in scalars:
        raise ModelError("`branches` needs a `grid`, and must be True or the name of a scalar parameter in it.")
    if (lines := points.size // len(values := points.values[name])) > MOST_LINES:
        raise ModelError(f"`branches` traces each of the grid's {lines:,} lines, and the limit is {MOST_LINES:,}.")
    if values.min() == values.max():
        raise ModelError(f"`branches` needs at least two values of {name!r}.")
    return read_axis(model, name, (values.min(), values.max()))


def _nearest(diagram: Diagram, rows: Rows) -> Int[np.ndarray, " row"]:
    """The branch of each equilibrium, or -1. Those with one t are on different branches."""
    from scipy.optimize import linear_sum_assignment

    actions, t = diagram.tracer.measure.actions, rows.t
    features, gaps = actions(rows.resized(diagram.tracer.slots)), np.full((len(t), len(diagram.pieces) + 1), _NEAR)
    for k, piece in enumerate(diagram.pieces):
        known, span = actions(piece.rows), piece.rows.t
        along = np.column_stack([np.interp(t, span, column) for column in known.T])
        gap = np.abs(along - features).max(1) if np.ptp(span) > 1e-9 else np.full(len(t), 0.9 * _NEAR)
        gaps[:, k] = np.where((span.min() - 2e-7 <= t) & (t <= span.max() + 2e-7), gap, 1)
    chosen = gaps.argmin(1)
    pairs, counts = np.unique(np.column_stack([t, chosen]), axis=0, return_counts=True)
    for value in np.unique(pairs[counts > 1, 0]):
        here = np.flatnonzero(t == value)
        chosen[here] = linear_sum_assignment(np.hstack([gaps[here], np.full((len(here),) * 2, _NEAR)]))[1]
    return np.where(chosen < len(diagram.pieces), chosen, -1)


def _inherited(diagram: Diagram, before: Diagram, labels: list[int]) -> dict[int, int]:
    """The labels of a neighbouring line, carried to this one by continuation."""
    inherited, (old, new) = {}, (x.tracer.line for x in (before, diagram))
    for piece, label in zip(before.pieces, labels, strict=True):
        for share in (0.5, 0.1, 0.9):
            row = piece.rows.take(np.abs(piece.rows.t - np.quantile(piece.rows.t[[0, -1]], share)).argmin())
            start, goal = old.at(row.t), new.at(row.t)
            motion = {name: goal[name] - x for name, x in start.items() if (goal[name] != x).any()}
            moved, ending = before.tracer.along(Line(start, motion)).carry(row) if motion else (row, "")
            if not ending or moved.t == 0:  # One that cannot be walked is matched by nearness.
                k = int(_nearest(diagram, moved._replace(t=row.t).take(None))[0])
                if k >= 0 and k not in inherited:
                    inherited[k] = label
                    break
    return inherited


def branch_labels(
    model: Solvable, p: Mapping[str, Any], points: Points, axis: Axis, profiles: Mapping[str, np.ndarray]
) -> Float[np.ndarray, "slot point"]:
    """Each line of the grid along the axis is traced. `profiles` has the atoms and weights of the sweep."""
    labels, fresh, lines = np.full(profiles["bent"].shape, np.nan, np.float32), count(), {}
    index = np.moveaxis(np.arange(points.size).reshape(points.shape), points.dims.index(axis.name), -1)
    t = (points.values[axis.name] - axis.low) / (axis.high - axis.low)
    for at in np.ndindex(index.shape[:-1]):
        own = {name: x[0] for name, x in points.at(index[at][:1]).items()}
        diagram, inherited = draw(model.problem, axis.line({**p, **own}), SEEDS), {}
        if moved := [k for k, place in enumerate(at) if place]:
            inherited = _inherited(diagram, *lines[(*at[: moved[-1]], at[moved[-1]] - 1, *at[moved[-1] + 1 :])])
        names = [inherited[k] if k in inherited else next(fresh) for k in range(len(diagram.pieces))]
        lines[at] = diagram._replace(pieces=[x._replace(players=()) for x in diagram.pieces]), names
        distinct, first, back = np.unique(t, return_index=True, return_inverse=True)
        slots, places = np.nonzero(~np.isnan(profiles["bent"][:, index[at][first]]))
        fields = {name: np.moveaxis(x, -1, 1)[slots, index[at][first][places]] for name, x in profiles.items()}
        found = np.full((len(labels), len(distinct)), np.nan)
        found[slots, places] = np.append(names, np.nan)[_nearest(diagram, Seeds.of(distinct[places], fields).rows)]
        labels[:, index[at]] = found[:, back]
    return labels
