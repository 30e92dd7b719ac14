"""Concentration bounds beside the exact posterior odds."""

from collections.abc import Iterable
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes

from ..learning.bounds import Bound
from ..numerics.errors import ModelError
from .canvas import INK, SERIES, axes, legend, plain


def bounds(results: Bound | Iterable[Bound], *, ax: Axes | None = None) -> Axes:
    """The exact log odds and the bound on them, against the size of the sample.

    Args:
        results: From `mj.bounds`, each with data. Those of one name and set make one line.
    """
    items = list(results) if isinstance(results, Iterable) else [results]
    if not items or not all(isinstance(x, Bound) and x.log_odds is not None for x in items):
        raise ModelError("This figure needs a list of results such as mj.bounds.theorem_1 gives, each with outcomes.")
    items.sort(key=lambda x: x.observations or 0)
    sets = list(dict.fromkeys(x.about for x in items))
    ax = axes(ax, "observations", "log posterior odds")
    for about, marker in zip(sets, cycle("os^vD")):
        t, odds = np.array([(x.observations, x.log_odds) for x in items if x.about == about], float).T
        ax.plot(t, odds, marker, color=INK, markersize=3.5, zorder=3, label=plain(f"exact odds of {about}"))
        for edge, shape, value, label in ((0.98, "2", np.inf, "infinite odds"), (0.02, "1", -np.inf, "odds of 0")):
            if (here := odds == value).any():
                ax.plot(
                    t[here],
                    np.full(here.sum(), edge),
                    shape,
                    color=INK,
                    transform=ax.get_xaxis_transform(),
                    label=label,
                )
    lines = dict.fromkeys((x.name, x.about) for x in items)
    for (name, about), colour, dash in zip(lines, cycle(SERIES[:5]), cycle(["--", "-.", ":", "-"])):
        t, level = np.array([(x.observations, x.log_bound) for x in items if (x.name, x.about) == (name, about)]).T
        # Bounds that differ at one size of sample come from different data or settings, and are no curve.
        is_curve = len(np.unique(t)) == len(np.unique([t, level], axis=1).T) > 1
        label = plain(name + f", for {about}" * (len(sets) > 1))
        ax.plot(t, level, dash if is_curve else "_", color=colour, linewidth=2, markersize=9, label=label)
    return legend(ax)
