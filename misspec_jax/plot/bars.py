"""A table of comparative statics as a bar chart."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes

from ..equilibrium.status import Stability
from ..numerics.errors import ModelError
from ..problem.parameters import unknown
from ..statics.table import Statics
from .canvas import CROSS, INK, SERIES, axes, legend, note, note_status, plain, require
from .entries import read_index

_MOST_ROWS, _MOST_EQUILIBRIA = 24, 6
_HATCHES = ("", "////", "....", "xxxx", "\\\\\\\\", "||||")


def _read_names(given: Sequence[str] | str, known: list[str], kind: str) -> list[str]:
    """A name stands for all of its entries."""
    names = []
    for name in [given] if isinstance(given, str) else given:
        if not (own := [x for x in known if x == name] or [x for x in known if x.startswith(f"{name}[")]):
            raise unknown(name, known[:40], kind)
        names += own
    if not names:
        raise ModelError(f"Give at least one {kind}.")
    return list(dict.fromkeys(names))


def statics(
    table: Statics,
    of: Sequence[str] | str | None = None,
    wrt: Sequence[str] | str | None = None,
    *,
    elasticities: bool = False,
    equilibrium: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A bar for each derivative or elasticity of `mj.statics`, and each equilibrium.

    Args:
        of, wrt: Rows and columns of the table. By default its first quantity, and every parameter.
        equilibrium: The place of one. By default, all.
    """
    require(table, Statics, "mj.statics")
    frame, count = table.elasticities if elasticities else table.derivatives, len(table.equilibria)
    if not count:
        raise ModelError(f"There is nothing to draw: {table.equilibria.heading}")
    known = list(frame.loc[0].index)
    quantities = _read_names(known[0] if of is None else of, known, "quantity name")
    parameters = list(frame.columns) if wrt is None else _read_names(wrt, list(frame.columns), "parameter")
    places = range(count) if equilibrium is None else [read_index(equilibrium, count, "equilibrium")]
    values = np.array([frame.loc[k].loc[quantities, parameters].to_numpy().ravel() for k in places[:_MOST_EQUILIBRIA]])
    names = [
        name if len(quantities) == 1 else f"{quantity} in {name}" for quantity in quantities for name in parameters
    ]
    rows = np.sort(np.argsort(-np.nan_to_num(np.abs(values)).max(0), kind="stable")[:_MOST_ROWS])

    label = ("elasticity" if elasticities else "derivative") + f" of {quantities[0]}" * (len(quantities) == 1)
    ax = axes(ax, label, "parameter" * (len(quantities) == 1), max(2.6, 1.3 + len(rows) * (0.12 + 0.09 * len(values))))
    thickness = 0.8 / len(values)
    for j, (k, own, colour, hatch) in enumerate(zip(places, values[:, rows], cycle(SERIES), _HATCHES, strict=False)):
        y, exists = np.arange(len(rows)) - 0.4 + (j + 0.5) * thickness, np.isfinite(own)
        name = f"equilibrium {k}, {Stability(int(table.equilibria[k].stability)).name.lower()}"
        if len(values) == 1:
            note(ax, f"At {name}.")
        ax.barh(
            y[exists],
            own[exists],
            thickness,
            color=colour,
            hatch=hatch,
            edgecolor="white",
            lw=0,
            label=name * (len(values) > 1),
        )
        if not exists.all():
            ax.plot(np.zeros((~exists).sum()), y[~exists], label="does not exist", **CROSS)
    ax.axvline(0, color=INK, linewidth=0.8)
    ax.set_yticks(range(len(rows)), [plain(names[row]) for row in rows])
    ax.set_ylim(len(rows) - 0.5, -0.5)
    ax.use_sticky_edges = False
    ax.autoscale(axis="x")
    if len(rows) < len(names):
        note(ax, f"The {len(rows)} largest of {len(names):,} rows are shown.")
    if len(values) < len(places):
        note(ax, f"The first {len(values)} of {count} equilibria are shown.")
    note_status(ax, table.status)
    return legend(ax, beside=True)
