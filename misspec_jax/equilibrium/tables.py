"""Equilibria as text and as data frames."""

from collections.abc import Iterator
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from .status import Stability

if TYPE_CHECKING:
    import pandas as pd


def show(point: Any) -> str:
    """A number, array or dict of them, to six significant digits."""
    if isinstance(point, dict):
        return "{" + ", ".join(f"{name}: {show(part)}" for name, part in point.items()) + "}"
    point = np.asarray(point)
    return "(" + ", ".join(map(show, point)) + ")" if point.ndim else f"{point + 0.0:.6g}"


def _mixture(atoms: Any, weights: Any) -> list[str]:
    used = np.flatnonzero(np.asarray(weights) != 0)
    shown = [show(jax.tree.map(lambda x, i=i: x[i], atoms)) for i in used]
    return (
        shown
        if len(used) == 1
        else [f"{atom} with weight {show(weights[i])}" for atom, i in zip(shown, used, strict=True)]
    )


def text(equilibria: list[Any]) -> str:
    """A row for each equilibrium, and a line for each atom of a mixture."""
    rows = [["", "action", "belief", "stability", "divergence", "welfare", "perceived welfare", "regret", "note"]]
    for number, item in enumerate(jax.device_get(equilibria)):
        note = "not isolated" if not item.isolated else "" if item.regular else "no derivatives"
        cells = [
            [str(number)],
            _mixture(item.actions, item.weights),
            _mixture(item.beliefs, item.belief_weights),
            [Stability(int(item.stability)).name.lower()],
            ["0" if item.self_confirming else show(item.divergence)],
            [show(item.welfare)],
            [show(item.perceived_welfare)],
            [f"{max(item.regret, item.fit_regret):.0e}".replace("0e+00", "0")],
            [note],
        ]
        rows += [[cell[line] if line < len(cell) else "" for cell in cells] for line in range(max(map(len, cells)))]
    columns = [column for column in zip(*rows, strict=True) if set(column[1:]) - {"", "nan"}]
    widths = [max(map(len, column)) for column in columns]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in zip(*columns, strict=True))


def named_leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The parts of a `Product` get names such as `belief_slope`."""
    if isinstance(value, dict):
        for key, part in value.items():
            yield from named_leaves(f"{name}_{key}", part)
    else:
        yield name, value


def frame(stacked: Any, count: int) -> "pd.DataFrame":
    import pandas as pd

    columns = {}
    for field in sorted(fields(stacked), key=lambda f: f.name not in ("action", "belief")):
        for name, leaf in named_leaves(field.name, getattr(stacked, field.name)):
            values = np.asarray(leaf)[:count]
            if field.name in ("action", "belief") and values.ndim > 1:
                columns |= {f"{name}{list(at)}": values[:, *at] for at in np.ndindex(values.shape[1:])}
            else:
                columns[name] = list(values) if values.ndim > 1 else values
    return pd.DataFrame(columns).rename_axis("equilibrium")
