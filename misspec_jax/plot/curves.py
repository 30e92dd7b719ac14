"""Sample a function on [0, 1], and find its jumps so that no line is drawn across one.

A cell of the grid is halved toward its larger change. That of a continuous function dies away, and a jump's does not.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from matplotlib.axes import Axes

from .canvas import GREY, mark_along

_CELLS = 512
_VISIBLE = 1e-3  # The least jump, as a share of the curve's height.
_HALVINGS = 26  # Leaves a cell of 3e-11, in which two peaks still differ by more than rounding.
_KEPT = 4  # The first halvings add their points to the curve, which smooths its steep parts.
_PASSES = 3  # Each finds one jump in a cell.


class Fault(IntEnum):
    NONE = 0
    TIED = 1
    INFINITE = 2
    FAILED = 3


class Samples(NamedTuple):
    x: Float[np.ndarray, " point"]
    y: Float[np.ndarray, " point"]
    fault: Int[np.ndarray, " point"]


Function = Callable[[np.ndarray], Samples]


def _change(here: np.ndarray, there: np.ndarray) -> np.ndarray:
    """Between rows of (t, x, y, fault). It is infinite where a fault starts or stops."""
    return np.where(here[:, 3] != there[:, 3], np.inf, np.nan_to_num(np.abs(here[:, 2] - there[:, 2])))


def sample(f: Function, stepwise: bool = False) -> Samples:
    """Points along the curve, with NaN at each jump. A `stepwise` one jumps wherever it changes."""

    def rows(t: np.ndarray) -> np.ndarray:
        x, y, fault = f(t)
        return np.column_stack([t, x, np.where(fault == Fault.NONE, y, np.nan), fault])

    known = rows(np.linspace(0, 1, _CELLS + 1))
    heights = known[known[:, 3] == Fault.NONE, 2]
    height, size = (np.ptp(heights), np.abs(heights).max()) if len(heights) else (0, 0)
    least, narrow = max(_VISIBLE * height * (not stepwise), 1e-7 * size), 1.5 * 0.5**_HALVINGS / _CELLS
    cells = np.arange(_CELLS)
    for again in range(_PASSES):
        low, high, added = known[cells], known[cells + 1], [known]
        for depth in range(_HALVINGS):
            keep = _change(low, high) > least
            low, high = low[keep], high[keep]
            if not len(low):
                break
            middle = rows((low[:, 0] + high[:, 0]) / 2)
            added += [middle[low[:, 3] == high[:, 3]]] * (depth < _KEPT and not again)
            left = (_change(low, middle) >= _change(middle, high))[:, None]
            low, high = np.where(left, low, middle), np.where(left, middle, high)
        ends = np.vstack([low, high])[np.tile(_change(low, high) > least, 2)]
        # Beside a pole, a point would dwarf the rest of the curve.
        ends = ends[~(np.abs(ends[:, 2]) > size + height)] if not stepwise else ends
        known = np.vstack([*added, ends])
        known = known[np.unique(known[:, 0], return_index=True)[1]]
        beside = np.isin(np.floor(known[:-1, 0] * _CELLS), np.floor(ends[:, 0] * _CELLS))
        cells = np.flatnonzero(beside & (np.diff(known[:, 0]) > narrow))

    # Two optima tie at a jump, and a climb may stall exactly on a kink. A point like these is left as a gap.
    t, sound = known[:, 0], np.concatenate([[-np.inf], known[known[:, 3] == Fault.NONE, 0], [np.inf]])
    after = np.searchsorted(sound, t)
    known[(known[:, 3] != Fault.INFINITE) & (sound[after] - sound[after - 1] < 1e-6), 3] = Fault.NONE
    jumps = (_change(known[:-1], known[1:]) > least) & (stepwise | (np.diff(t) <= narrow))
    _, x, y, fault = np.insert(known, np.flatnonzero(jumps) + 1, [np.nan, np.nan, np.nan, Fault.NONE], 0).T
    return Samples(x, y, fault.astype(int))


def draw(ax: Axes, curve: Samples, label: str, turned: bool = False, **style: Any) -> None:
    """A `turned` curve has its argument on the vertical axis."""
    x, y = curve.x, np.where(curve.fault == Fault.NONE, curve.y, np.nan)
    ax.plot(*((y, x) if turned else (x, y)), label=label, **style)
    # A step that is narrower than the grid, or a value at one point alone, would be a line of no length.
    padded = np.isnan(np.pad(y, 1, constant_values=np.nan))
    if "marker" not in style and (lone := padded[:-2] & ~padded[1:-1] & padded[2:]).any():
        ax.plot(*((y[lone], x[lone]) if turned else (x[lone], y[lone])), ".", ms=3, color=style.get("color"))
    mark_along(ax, x[curve.fault == Fault.TIED], f"{label}: not unique", turned, marker="+", color=GREY)
    mark_along(ax, x[curve.fault == Fault.INFINITE], f"{label}: infinite", turned, marker="*", color=GREY)
    mark_along(ax, x[curve.fault == Fault.FAILED], f"{label}: failed", turned)
