"""Phase portraits and basins of `flow` and `normal_flow`."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ..equilibrium.status import Stability
from ..learning.flows import Flow, NormalFlow
from .canvas import ALARM, BACKING, BLUE, CROSS, GREY, INK, SERIES, legend, mark_equilibria, note, note_status, require
from .entries import is_surely_not
from .planes import Plane

_KINDS = {"sink": Stability.STABLE, "saddle": Stability.UNSTABLE}
_MARKERS = "^svP<>*hd"
Player = int | tuple[int, int] | None


def _line(plane: Plane, path: Any) -> np.ndarray:
    """The belief can jump where a regime changes, and no line is drawn across that."""
    points = plane.points(path)
    return np.insert(points, path.switches, np.nan, 0) if plane.can_jump else points


def _arrow(ax: Axes, points: np.ndarray, colour: str) -> None:
    """Halfway along the path as it is seen, if it is long enough to hold one."""
    seen = (ax.transScale + ax.transLimits).transform(points)
    lengths = np.nan_to_num(np.hypot(*np.diff(seen, axis=0).T))
    if lengths.sum() > 0.06:
        total = np.cumsum(lengths)
        k = np.searchsorted(total, half := min(total[-1] / 2, 0.25))
        share = 1 - (total[k] - half) / lengths[k] + np.array([[0], [1e-3]])
        tail, head = (ax.transScale + ax.transLimits).inverted().transform(seen[k] + share * (seen[k + 1] - seen[k]))
        style = dict(arrowstyle="-|>", color=colour, linewidth=0, shrinkA=0, shrinkB=0, mutation_scale=11)
        ax.annotate("", tuple(head), tuple(tail), arrowprops=style, zorder=3).set_in_layout(False)


def _draw_limits(ax: Axes, plane: Plane) -> None:
    flow = plane.flow
    for loop in flow.cycles if isinstance(flow, Flow) else ():
        ax.plot(*_line(plane, loop.path).T, color=INK, linewidth=2.2, zorder=4, label="cycle")
    rests: Any = flow.rest_points
    if rests:
        kinds = [x.stability if isinstance(flow, Flow) else _KINDS.get(x.kind, 0) for x in rests]
        continuum = [x.equilibrium and is_surely_not(vars(x.equilibrium.players[0]), "isolated") for x in rests]
        stray = np.array([x.equilibrium is None and flow.equilibria is not None for x in rests])
        x, y = np.transpose([plane.points(x) for x in rests])
        mark_equilibria(ax, x[~stray], y[~stray], np.array(kinds)[~stray], np.array(continuum, bool)[~stray])
        if stray.any():
            ax.plot(x[stray], y[stray], "+", color=INK, zorder=5, label="rest point not listed by solve")


def _finish(ax: Axes, plane: Plane) -> Axes:
    flow = plane.flow
    if plane.is_projection:
        note(ax, "A projection: the state has further dimensions.")
    if unsettled := int((flow.ends < 0).sum()):
        note(ax, f"{unsettled:,} of {len(flow.paths):,} paths are not settled.", alarm=True)
    if tied := sum(not getattr(path, "unique", True) for path in flow.paths):
        note(ax, f"Ties left {tied:,} of {len(flow.paths):,} paths a choice, so others may end elsewhere.", alarm=True)
    if isinstance(flow, NormalFlow) and flow.left_out:
        note(ax, f"Equilibria that are no rest points are left out: {len(flow.left_out)}.", alarm=True)
    if flow.equilibria is not None:
        note_status(ax, flow.equilibria.status)
    if flow.status and not any(text.get_color() == ALARM for text in ax.texts if text.get_gid() == "note"):
        note_status(ax, flow.status)
    return legend(ax, beside=True)


def phase_portrait(
    flow: Flow | NormalFlow,
    x: str | None = None,
    y: str | None = None,
    *,
    player: Player = None,
    ax: Axes | None = None,
) -> Axes:
    """The paths of a flow with its rest points and cycles; on the simplex, for a player with three actions.

    Args:
        x, y: Entries of `weights`, `action` or `belief`, or of a normal flow's `mean` or `precision`.
        player: In a game, one player, or one for each axis.
    """
    require(flow, Flow | NormalFlow, "mj.flow or mj.normal_flow")
    plane = Plane.of(flow, x, y, player)
    ax, drawn = plane.axes(ax), []
    for path in flow.paths:
        if not len(path.times):
            continue
        style: dict[str, Any] = dict(color=BLUE, label="path")
        if path.end < 0:
            style = dict(color=ALARM, linestyle=":", marker="x", markevery=[-1], label="not settled")
        elif not getattr(path, "unique", True):
            style = dict(color=GREY, linestyle="--", label="one path of several")
        ax.plot(*(points := _line(plane, path)).T, linewidth=0.8, **style)
        drawn.append((points, style["color"]))
    _draw_limits(ax, plane)
    ax.autoscale_view()
    for points, colour in drawn:
        _arrow(ax, points, colour)
    return _finish(ax, plane)


def basins(
    flow: Flow | NormalFlow,
    x: str | None = None,
    y: str | None = None,
    *,
    player: Player = None,
    ax: Axes | None = None,
) -> Axes:
    """Each start of a flow, marked by the limit that it reaches. The options are those of `phase_portrait`."""
    require(flow, Flow | NormalFlow, "mj.flow or mj.normal_flow")
    plane = Plane.of(flow, x, y, player)
    ax, ends = plane.axes(ax), flow.ends
    starts = np.array([plane.points(path)[0] if len(path.times) else [np.nan] * 2 for path in flow.paths])
    unique = np.array([getattr(path, "unique", True) for path in flow.paths])
    for end, colour, marker in zip(np.unique(ends[(ends >= 0) & unique]), cycle(SERIES[:5]), cycle(_MARKERS)):
        rests = end < len(flow.rest_points)
        name = f"{'rest point' if rests else 'cycle'} {end}"
        ax.plot(*starts[(ends == end) & unique].T, marker, color=colour, markersize=4.5, label=f"ends at {name}")
        limit: Any = flow.limits[end]
        place = plane.points(limit) if rests else plane.points(limit.path)[0]
        ax.annotate(str(end), tuple(place), (7, 6), textcoords="offset points", weight="bold", bbox=BACKING, zorder=6)
    if (tied := (ends >= 0) & ~unique).any():
        ax.plot(*starts[tied].T, "1", color=GREY, label="ties left a choice")
    if (ends < 0).any():
        ax.plot(*starts[ends < 0].T, label="not settled", **CROSS)
    _draw_limits(ax, plane)
    return _finish(ax, plane)
