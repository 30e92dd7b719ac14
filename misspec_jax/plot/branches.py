"""Equilibria against one parameter: the branches of a trace, or the points of a sweep."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from ..equilibrium.results import GameEquilibrium
from ..equilibrium.status import Stability
from ..statics.tracing.results import Trace
from ..statics.tracing.rows import joined
from .canvas import (
    ALARM,
    COLOURS,
    CROSS,
    DASHES,
    GREY,
    INK,
    SKY,
    axes,
    legend,
    mark_along,
    note,
    note_status,
    note_witnesses,
    require,
)
from .entries import described, is_surely_not, player_arrays, require_values, usual_entry, whose
from .swept import Swept

_EVENTS = {"fold": "o", "corner": "s", "support": "^", "branch_point": "P", "jump": "D", "stability": "*", "end": "v"}
_CONTINUUM = 2  # Beside the three kinds of stability.
_LINES: dict[int, dict[str, Any]] = {
    **{k: dict(label=k.name.lower(), color=COLOURS[k], linestyle=DASHES[k], linewidth=2) for k in DASHES},
    _CONTINUUM: dict(label="in a continuum", color=SKY, linewidth=5, solid_capstyle="butt", zorder=1.5),
}
_DOTS: dict[int, dict[str, Any]] = {
    Stability.STABLE: dict(marker="o"),
    Stability.UNSTABLE: dict(marker="o", markerfacecolor="white", markeredgewidth=0.8),
    Stability.UNDETERMINED: dict(marker="+"),
    _CONTINUUM: dict(marker="D"),
}


def _dots(ax: Axes, x: np.ndarray, y: np.ndarray, kind: int) -> None:
    line = _LINES[kind]
    ax.plot(x, y, linestyle="none", markersize=3.5, color=line["color"], label=line["label"], **_DOTS[kind])


def _kinds(arrays: dict[str, Any]) -> np.ndarray:
    return np.where(is_surely_not(arrays, "isolated"), _CONTINUUM, arrays["stability"])


def _stretches(kinds: np.ndarray) -> list[tuple[int, slice]]:
    """Runs of one kind. An event's own row has no stability, so a step to it is of the kind at its other end."""
    before, after = kinds[:-1], kinds[1:]
    verdicts = np.where(np.abs(before) == 1, before, 0) + np.where(np.abs(after) == 1, after, 0)
    steps = np.where(before == after, before, np.sign(verdicts))
    starts = np.flatnonzero(np.diff(steps, prepend=9))
    return [(steps[a], slice(a, b + 1)) for a, b in zip(starts, [*starts[1:], len(steps)], strict=True)]


def bifurcation(diagram: Trace, of: str | None = None, *, player: int = 0, ax: Axes | None = None) -> Axes:
    """The branches of `trace`, solid where stable and dashed where unstable, with its events.

    Args:
        of: A field of an equilibrium or one entry of it, such as "belief[1]". By default, the action.
    """
    require(diagram, Trace, "mj.trace")
    if not diagram.branches:
        ax = axes(ax, diagram.name, of or "action")
        note(ax, "No equilibrium was found.")
        note_status(ax, diagram.status)
        return ax
    each = [player_arrays(branch.equilibria, player) for branch in diagram.branches]
    entry = usual_entry(whole := joined(each), of)
    require_values(str(entry), heights := entry.of(whole))
    first = diagram.branches[0].equilibria
    label = whose(described(entry, whole), player % len(first.players), isinstance(first, GameEquilibrium))
    ax, values = axes(ax, diagram.name, label), np.concatenate([branch.values for branch in diagram.branches])
    width, height = np.ptp(values), np.ptp(heights[np.isfinite(heights)])
    for branch, arrays in zip(diagram.branches, each, strict=True):
        x, y, kinds = np.asarray(branch.values), entry.of(arrays), _kinds(arrays)
        if len(x) == 1:
            _dots(ax, x, y, kinds[0])
            continue
        for kind, rows in _stretches(kinds) if np.ptp(x) > 1e-9 * width else [(_CONTINUUM, slice(None))]:
            # The narrow band around a fold, or a continuum seen end on, is too small to need a key.
            slight = abs(kind) != 1 and np.ptp(x[rows]) < 0.01 * width and not np.ptp(y[rows]) > 0.02 * height
            (line,) = ax.plot(x[rows], y[rows], **_LINES[kind])
            line.set_label("_band" if slight else line.get_label())
    for kind in dict.fromkeys(event.kind for event in diagram.events):
        events = [event for event in diagram.events if event.kind == kind]
        y = [entry.of(player_arrays(event.equilibrium, player)) for event in events]
        name = "change of " * (kind in ("support", "stability")) + kind.replace("_", " ")
        ax.plot([event.value for event in events], y, _EVENTS.get(kind, "X"), color=INK, ms=5.5, zorder=5, label=name)
    mark_along(ax, values[~np.isfinite(heights)], "not finite", marker="*", color=GREY)
    note_witnesses(ax, label, whole)
    note_status(ax, diagram.status)
    return legend(ax)


def equilibria(
    data: xr.Dataset, of: str | None = None, *, x: str | None = None, player: int = 0, ax: Axes | None = None
) -> Axes:
    """Every equilibrium of a sweep along one axis. They are not joined, as a sweep does not say which belong together.

    Args:
        of: As for `bifurcation`.
        x: The parameter on the horizontal axis, if several vary together.
    """
    swept = Swept.of(data, 1, player)
    arrays, ok, listed, (name, along) = swept.arrays, swept.ok, swept.listed, swept.axis(swept.dims[0], x)
    entry = usual_entry(arrays, of, 2)
    y, kinds = entry.of(arrays), _kinds(arrays)
    require_values(swept.label(entry), y[listed])
    ax, places = axes(ax, name, swept.label(described(entry, arrays, 2))), np.broadcast_to(along[:, None], y.shape)
    for kind in _DOTS:
        if (here := listed & ok[:, None] & (kinds == kind)).any():
            _dots(ax, places[here], y[here], kind)
    if not ok.all():
        ax.vlines(along[~ok], 0, 1, transform=ax.get_xaxis_transform(), color=ALARM, alpha=0.25, linewidth=1, zorder=1)
        mark_along(ax, along[~ok], "status not OK")
        ax.plot(places[listed & ~ok[:, None]], y[listed & ~ok[:, None]], **CROSS)
    mark_along(ax, along[ok & ~listed.any(1)], "no equilibrium", marker="|", color=INK)
    mark_along(ax, places[listed & ~np.isfinite(y)], "not finite", marker="*", color=GREY)
    note_witnesses(ax, entry.name, arrays, listed)
    swept.annotate(ax)
    return legend(ax)
