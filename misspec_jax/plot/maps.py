"""Maps of a sweep in two parameters: which equilibria there are, and the sign of a derivative."""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, to_rgb
from matplotlib.patches import Rectangle

from ..equilibrium.status import Stability
from ..numerics.errors import ModelError
from ..problem.parameters import unknown
from .canvas import ALARM, CROSS, DASHES, INK, axes, legend, note
from .entries import Entry, is_surely_not, read_index, usual_entry
from .swept import Swept

_MOST_REGIMES = 7  # More shades cannot be told apart in print.
_ROUNDING = 1e-11
# The symbol and the colour of each case. Signs run from dark to light, so that they differ in greyscale too.
_SIGNS = {
    "negative": ("\N{MINUS SIGN}", "#08477A"),
    "negative or zero": ("≤", "#4A90C2"),
    "zero": ("0", "#C4C4C4"),
    "positive or zero": ("≥", "#FCEBC0"),
    "positive": ("+", "#FFD166"),
    "both signs": ("±", "#9A5A8B"),
    "no derivative": ("?", "#333333"),
    "no equilibrium": ("∅", "#FFFFFF"),
}


class _Key(NamedTuple):
    name: str
    colour: Any
    symbol: str = ""


def _paint(swept: Swept, codes: np.ndarray, keys: Sequence[_Key], ax: Axes | None) -> Axes:
    """Each point colours the cell around it, with no smoothing. One whose status is not OK is hatched instead."""
    (across, x), (up, y) = map(swept.axis, swept.dims)
    (x, columns), (y, rows) = (np.unique(values, return_index=True) for values in (x, y))
    if min(len(x), len(y)) < 2 or not np.isfinite([*x, *y]).all():
        raise ModelError("A map needs at least two values on each axis, all finite. Use mj.plot.equilibria.")
    ok, codes = (z[np.ix_(columns, rows)].T for z in (swept.ok, codes))
    edges = [np.concatenate([z[:1], (z[1:] + z[:-1]) / 2, z[-1:]]) for z in (x, y)]
    ax, shades = axes(ax, across, up), ListedColormap([key.colour for key in keys] or ["white"])
    ax.pcolormesh(*edges, np.ma.array(codes, mask=~ok), cmap=shades, vmin=-0.5, vmax=shades.N - 0.5, rasterized=True)
    for name, colour, symbol in (keys[code] for code in np.unique(codes[ok])):
        ax.fill([], [], facecolor=colour, edgecolor=INK, linewidth=0.5, label=name + f" ({symbol})" * bool(symbol))
    for j, i in product(*(np.unique(((np.arange(9) + 0.5) * len(z) / 9).astype(int)) for z in (y, x))):
        if ok[j, i] and (key := keys[int(codes[j, i])]).symbol:
            ink = "white" if to_rgb(key.colour)[1] < 0.6 else INK
            centre = edges[0][i : i + 2].mean(), edges[1][j : j + 2].mean()
            ax.text(*centre, key.symbol, color=ink, size=8, ha="center", va="center_baseline", clip_on=True)
    if not ok.all():
        hatch: dict[str, Any] = dict(facecolor="white", edgecolor=ALARM, hatch="xxxx", linewidth=0, zorder=0.5)
        ax.add_patch(Rectangle((x[0], y[0]), np.ptp(x), np.ptp(y), label="status not OK", **hatch))
        # A lone cell of a fine grid is smaller than the hatching, so each part of the map that has one gets a cross.
        j, i = np.nonzero(~ok)
        first = np.unique((j * 30 // len(y)) * 30 + i * 30 // len(x), return_index=True)[1]
        ax.plot(x[i[first]], y[j[first]], **CROSS)
    ax.set(xlim=x[[0, -1]], ylim=y[[0, -1]])
    swept.annotate(ax)
    return legend(ax, beside=True)


def _regime(continuum: int, total: int, *counts: int) -> str:
    kinds = ", ".join(f"{n} {kind.name.lower()}" for n, kind in zip(counts, DASHES, strict=True) if n)
    return "a continuum" if continuum else kinds if total else "no equilibrium"


def regimes(data: xr.Dataset, *, x: str | None = None, ax: Axes | None = None) -> Axes:
    """How many stable and unstable equilibria there are, over a grid of two parameters.

    Args:
        x: The parameter on the horizontal axis. By default, the first.
    """
    swept = Swept.of(data, 2, 0, x)
    ok, stability = swept.ok, swept.values("stability")
    continuum = is_surely_not(swept.arrays, "isolated").any(-1)
    counts = np.array([(stability == kind).sum(-1) * ~continuum for kind in DASHES])
    total, shape = counts.sum(0), (2, *[stability.shape[-1] + 1] * 4)
    cases = np.asarray(np.ravel_multi_index((continuum, total, *counts), shape))
    seen = np.unique(cases[ok])
    names = [_regime(*map(int, np.unravel_index(case, shape))) for case in seen]
    if len(seen) > _MOST_REGIMES:
        most = np.unique(total[ok & ~continuum])[: _MOST_REGIMES - 1][-1]
        cases = np.where(continuum, most + 1, np.minimum(total, most))
        seen, last = np.unique(cases[ok]), f"{most}{' or more' * bool(total[ok].max() > most)} in all"
        names = [f"{n} in all" if n < most else last if n == most else "a continuum" for n in seen]
    colours = colormaps["Blues"](np.linspace(0.12, min(0.3 + 0.15 * len(seen), 1), len(seen)))
    return _paint(swept, np.searchsorted(seen, cases), list(map(_Key, names, colours)), ax)


def _counted(swept: Swept, equilibrium: Any) -> tuple[np.ndarray, str]:
    """Which equilibria count at each point, and the words for them."""
    listed = swept.listed
    if equilibrium in ("all", "stable"):
        stable = swept.values("stability") == Stability.STABLE
        return (listed, "every equilibrium") if equilibrium == "all" else (listed & stable, "every stable equilibrium")
    if isinstance(equilibrium, str):
        raise ModelError(f'`equilibrium` must be "all", "stable" or a place in the list, not {equilibrium!r}.')
    read_index(equilibrium, listed.shape[-1], "equilibrium")
    place = equilibrium + swept.values("count")[..., None] * (equilibrium < 0)
    words = "the last equilibrium" if equilibrium == -1 else f"equilibrium {equilibrium}"
    return listed & (swept.data.equilibrium.to_numpy() == place), words


def sign_map(
    data: xr.Dataset,
    of: str | None = None,
    wrt: str | None = None,
    *,
    equilibrium: int | str = "all",
    x: str | None = None,
    player: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """The sign of a derivative over a grid of two parameters, from a sweep with `derivatives`.

    Args:
        of: An entry of the action or the belief, such as "belief[1]". By default, the action.
        wrt: One of the sweep's `derivatives`. By default, the first.
        equilibrium: "all", "stable", or a place in the list at each point, with -1 for the last.
    """
    swept = Swept.of(data, 2, player, x)
    if "wrt" not in swept.data.coords:
        raise ModelError('A sign map needs derivatives. Ask for them in the sweep, as in derivatives=["cost"].')
    known = np.atleast_1d(swept.data.wrt).tolist()
    if (wrt := known[0] if wrt is None else wrt) not in known:
        raise unknown(wrt, known, "derivative")
    if "wrt" in swept.data.dims:
        swept = swept._replace(data=swept.data.sel(wrt=wrt))
    arrays = swept.arrays
    entry = usual_entry({name: x for name, x in arrays.items() if f"d_{name}" in arrays}, of, 3)
    (counted, words), slopes = _counted(swept, equilibrium), Entry(f"d_{entry.name}", entry.at).of(arrays)
    # A derivative is 0 if the parameter's whole size would move the quantity by no more than rounding.
    reach = max([np.abs(z).max() for name, z in map(swept.axis, swept.dims) if name == wrt], default=1)
    sizes = np.abs(entry.of(arrays))
    noise = _ROUNDING * np.maximum(sizes, np.median(sizes[counted]) if counted.any() else 0) / reach
    below, above, zero = ((counted & z).any(-1) for z in (slopes < -noise, slopes > noise, np.abs(slopes) <= noise))
    cases = {
        "no equilibrium": ~counted.any(-1),
        "no derivative": (counted & np.isnan(slopes)).any(-1),
        "both signs": below & above,
        "negative or zero": below & zero,
        "positive or zero": above & zero,
        "negative": below,
        "positive": above,
        "zero": zero,
    }
    keys = [_Key(name, colour, symbol) for name, (symbol, colour) in _SIGNS.items()]
    keys[-1] = keys[-1] if equilibrium == "all" else keys[-1]._replace(name="no such equilibrium")
    ax = _paint(swept, np.select(list(cases.values()), [list(_SIGNS).index(name) for name in cases]), keys, ax)
    note(ax, f"The derivative of {swept.label(entry)} in {wrt}, at {words}.")
    return ax
