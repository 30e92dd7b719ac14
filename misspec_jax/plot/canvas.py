"""What all figures share: the axes, the palette, the marks for equilibria, and notes under the picture.

No meaning rests on colour alone: each also has its own dash, marker, hatch or lightness.
"""

import textwrap
from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.layout_engine import ConstrainedLayoutEngine, TightLayoutEngine

from ..equilibrium.status import Stability, Status
from ..numerics.errors import ModelError
from .entries import is_surely_not

# From Okabe and Ito's palette for colour-blind readers. ALARM is kept for what is not a result.
BLUE, ORANGE, GREEN, SKY, PURPLE, ALARM = "#0072B2", "#E69F00", "#009E73", "#56B4E9", "#CC79A7", "#D55E00"
INK, GREY = "#1A1A1A", "#808080"
SERIES = (BLUE, ORANGE, GREEN, PURPLE, SKY, INK)
DASHES = {Stability.STABLE: "-", Stability.UNSTABLE: "--", Stability.UNDETERMINED: ":"}
COLOURS = {Stability.STABLE: BLUE, Stability.UNSTABLE: ORANGE, Stability.UNDETERMINED: GREY}
CROSS: dict[str, Any] = dict(linestyle="none", marker="x", markersize=5, color=ALARM, zorder=4)
BACKING = dict(boxstyle="round,pad=0.15", facecolor="white", edgecolor="none", alpha=0.85)
_FACES = {
    Stability.STABLE: {},
    Stability.UNSTABLE: dict(markerfacecolor="white"),
    Stability.UNDETERMINED: dict(fillstyle="left", markerfacecoloralt="white"),
}


def require(value: Any, kind: Any, source: str) -> None:
    if not isinstance(value, kind):
        raise ModelError(f"This figure needs the result of {source}, but got a {type(value).__name__}.")


def plain(text: Any) -> str:
    """Users' names are text, whatever dollar signs they hold."""
    return str(text).replace("$", r"\$")


def axes(ax: Axes | None, x: str, y: str, height: float = 4.0) -> Axes:
    if ax is None:
        ax = plt.figure(figsize=(6.4, height), layout="compressed").add_subplot()
        ax.spines[["top", "right"]].set_visible(False)
        ax.locator_params(nbins=6)
    elif not isinstance(ax, Axes):
        raise ModelError(f"`ax` must be one matplotlib Axes, but is a {type(ax).__name__}.")
    ax.set(xlabel=plain(x), ylabel=plain(y))
    return ax


def _makes_room(ax: Axes) -> bool:
    """Whether the figure keeps what lies outside the axes on the page."""
    return isinstance(ax.figure.figure.get_layout_engine(), ConstrainedLayoutEngine | TightLayoutEngine)


def note(ax: Axes, text: str, alarm: bool = False) -> None:
    """A line under the axis, or inside it if it might be cut off. Restyling titles and legends does not remove it."""
    columns = max(30, int((15 if alarm else 17) * ax.bbox.width / ax.figure.dpi))
    style: dict[str, Any] = dict(color=ALARM, weight="bold") if alarm else dict(color="#555555")
    earlier = [old for old in ax.texts if old.get_gid() == "note"]
    if _makes_room(ax):
        style |= dict(xy=(0.5, 0), xycoords=[ax.xaxis.label, *earlier][-1])
    else:
        style |= dict(xy=(0.5, 0 if earlier else 1), xycoords=[ax, *earlier][-1], bbox=BACKING, zorder=10)
    text = textwrap.fill(plain(text), columns)
    ax.annotate(text, xytext=(0, -4), textcoords="offset points", ha="center", va="top", size=8, gid="note", **style)


def note_status(ax: Axes, status: Any) -> None:
    if status := Status(int(status)):
        note(ax, f"Status {status.name}. {status.meaning}", alarm=True)


def note_witnesses(ax: Axes, label: str, arrays: Mapping[str, Any], rows: Any = ...) -> None:
    if "belief" in label and is_surely_not(arrays, "unique_belief")[rows].any():
        note(ax, "Where several beliefs support the same actions, one of them is shown.")


def legend(ax: Axes, beside: bool = False) -> Axes:
    """Inside the axes it has a frame, so that its markers are not taken for data."""
    handles, labels = ax.get_legend_handles_labels()
    place: dict[str, Any] = dict(loc="best", edgecolor="#BBBBBB", framealpha=0.9, fancybox=False)
    if beside and _makes_room(ax):
        place = dict(loc="upper left", bbox_to_anchor=(1.02, 1), borderaxespad=0, frameon=False)
    if entries := dict(zip(labels, handles, strict=True)):
        ax.legend(entries.values(), entries, fontsize="small", **place)
    return ax


def mark_equilibria(ax: Axes, x: Any, y: Any, stability: Any, continuum: Any, mixed: Any = False) -> None:
    """Filled if stable, hollow if unstable and half filled if undetermined. Squares are mixed; diamonds, continua."""
    x, y, stability, continuum, mixed = np.broadcast_arrays(x, y, stability, continuum, mixed)
    shapes = np.where(continuum, "D", np.where(mixed, "s", "o"))
    for kind in DASHES:
        name = kind.name.lower()
        for shape, label in (("o", name), ("s", f"{name}, mixed"), ("D", "in a continuum")):
            if (here := (stability == kind) & (shapes == shape)).any():
                face: dict[str, Any] = _FACES[kind]
                ax.plot(x[here], y[here], shape, color=INK, ms=7, zorder=5, label=label, **face)


def mark_along(ax: Axes, x: Any, label: str, vertical: bool = False, **style: Any) -> None:
    """Marks at the edge, for places on one axis that have no value to draw on the other."""
    if np.size(x):
        edge = np.full(np.size(x), 0.02)
        transform = ax.get_yaxis_transform() if vertical else ax.get_xaxis_transform()
        ax.plot(*((edge, x) if vertical else (x, edge)), transform=transform, label=label, **(CROSS | style))
