"""Equilibria as text and as data frames."""

from dataclasses import fields
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from ..output.cells import aligned, named_leaves, show
from .status import Stability

if TYPE_CHECKING:
    import pandas as pd

_MOST_ROWS = 12  # Of a strategy that is shown whole.


def _mixture(atoms: Any, weights: Any) -> list[str]:
    if np.ndim(weights) == 2:  # A strategy.
        rows = [_mixture(jax.tree.map(lambda x, s=s: x[s], atoms), own) for s, own in enumerate(weights)]
        lines = [f"s = {s}: {line}" for s, row in enumerate(rows) for line in row]
        return lines if len(rows) <= _MOST_ROWS else [*lines[:3], f"... {len(rows):,} in all"]
    used = np.flatnonzero(np.asarray(weights) != 0)
    shown = [show(jax.tree.map(lambda x, i=i: x[i], atoms)) for i in used]
    return (
        shown
        if len(used) == 1
        else [f"{atom} with weight {show(weights[i])}" for atom, i in zip(shown, used, strict=True)]
    )


def _note(item: Any, player: Any) -> str:
    notes = {
        f"in continuum {item.component}": not item.isolated and item.component >= 0,
        "may not be isolated": not item.isolated and item.component < 0,
        "other beliefs would do": not player.unique_belief and item.component >= 0,
        "no derivatives": not item.regular,
    }
    return "; ".join(note for note, applies in notes.items() if applies)


def _rows(equilibria: list[Any]) -> list[tuple[str, ...]]:
    """A header, then a row for each equilibrium and player, and a line for each atom of a mixture."""
    rows = [
        ["", "player", "action", "belief", "stability", "divergence", "welfare", "perceived welfare", "regret", "note"]
    ]
    for number, item in enumerate(jax.device_get(equilibria)):
        for seat, player in enumerate(item.players):
            learns = player.belief is not None
            cells = [
                [str(number)] * (seat == 0),
                [str(seat)] * (player is not item),
                _mixture(player.actions, player.weights),
                _mixture(player.beliefs, player.belief_weights) if learns else [],
                [Stability(int(item.stability)).name.lower()] * (seat == 0),
                ["0" if player.self_confirming else show(player.divergence)] * learns,
                [show(player.welfare)],
                [show(player.perceived_welfare)] * learns,
                [f"{max(player.regret, player.fit_regret):.0e}".replace("0e+00", "0")],
                [_note(item, player)] * (seat == 0 or not player.unique_belief),
            ]
            rows += [[cell[k] if k < len(cell) else "" for cell in cells] for k in range(max(map(len, cells)))]
    columns = [column for column in zip(*rows, strict=True) if set(column[1:]) - {"", "nan"}]
    return list(zip(*columns, strict=True))


def text(equilibria: list[Any]) -> str:
    return aligned(_rows(equilibria))


def readable(equilibria: list[Any]) -> "pd.DataFrame":
    import pandas as pd

    header, *rows = _rows(equilibria) or [()]
    return pd.DataFrame(rows, columns=pd.Index(header))


def frame_of(equilibria: list[Any]) -> "pd.DataFrame":
    return frame(jax.tree.map(lambda *x: np.stack(x), *equilibria), len(equilibria))


def frame(stacked: Any, count: int) -> "pd.DataFrame":
    import pandas as pd

    if stacked.players[0] is not stacked:
        each = pd.concat({seat: frame(player, count) for seat, player in enumerate(stacked.players)})
        return each.rename_axis(["player", "equilibrium"]).swaplevel().sort_index()
    columns = {}
    for field in sorted(fields(stacked), key=lambda f: f.name not in ("action", "belief")):
        for name, leaf in named_leaves(field.name, getattr(stacked, field.name)):
            values = np.asarray(leaf)[:count]
            if field.name in ("action", "belief") and values.ndim > 1:
                columns |= {f"{name}{list(at)}": values[:, *at] for at in np.ndindex(values.shape[1:])}
            else:
                columns[name] = list(values) if values.ndim > 1 else values
    return pd.DataFrame(columns).rename_axis("equilibrium")
