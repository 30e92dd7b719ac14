"""The plane in which a flow is shown: two of its quantities, or the simplex of three actions."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes

from ..equilibrium.tables import show
from ..learning.flows import Flow, NormalFlow
from ..numerics.control import take
from ..numerics.errors import ModelError
from .canvas import INK, axes, plain
from .entries import Entry, find_entry, flattened, read_index, whose

_CORNERS = np.array([[0, 0], [1, 0], [0.5, np.sqrt(3) / 2]])


def _arrays(item: Any, seat: int) -> dict[str, Any]:
    """One player's quantities, of a path or a rest point."""
    fields = {name: getattr(item, name, None) for name in ("weights", "action", "belief", "mean", "precision")}
    return flattened({name: x[seat] if isinstance(x, tuple) else x for name, x in fields.items()})


def _freedom(flow: Flow | NormalFlow, seat: int) -> int:
    """The dimensions of one player's state, with a history of continuous actions counted as its mean."""
    arrays = _arrays(flow.paths[0], seat)
    if isinstance(flow, NormalFlow):
        return arrays["mean"].shape[1] + arrays["precision"].shape[1]
    if "weights" in arrays:
        return arrays["weights"].shape[1] - 1
    return sum(int(np.prod(x.shape[1:])) for name, x in arrays.items() if name.startswith("action"))


def _usual(flow: Flow | NormalFlow, seats: tuple[int, int]) -> list[str]:
    if isinstance(flow, NormalFlow):
        return ["mean", "precision"] if _freedom(flow, 0) == 2 else ["mean[0]", "mean[1]"]

    def states(seat: int) -> list[str]:
        arrays = _arrays(flow.paths[0], seat)
        names = ["weights"] if "weights" in arrays else [name for name in arrays if name.startswith("action")]
        entries = [str(Entry(name, at)) for name in names for at in np.ndindex(arrays[name].shape[1:])]
        return [*(entries[1:] if "weights" in arrays else entries), "belief"]

    return [states(seats[0])[0], states(seats[1])[seats[0] == seats[1] and _freedom(flow, seats[0]) > 0]]


class Plane(NamedTuple):
    flow: Flow | NormalFlow
    seats: tuple[int, int]
    entries: tuple[Entry, ...]  # None on the simplex.
    players: int

    @classmethod
    def of(cls, flow: Flow | NormalFlow, x: str | None, y: str | None, player: Any) -> "Plane":
        example = flow.paths[0]
        players = len(example.action) if isinstance(example.action, tuple) else 1
        sizes = [np.shape(_arrays(example, seat).get("weights", ()))[1:] for seat in range(players)]
        if player is None:
            player = (0, 1) if players > 1 and (sizes[0] != (3,) or x or y) else 0
        if len(pair := player if isinstance(player, tuple | list) else (player, player)) != 2:
            raise ModelError(f"`player` must be one player, or one for each axis, not {player!r}.")
        seats = (read_index(pair[0], players, "player"), read_index(pair[1], players, "player"))
        if x is None and y is None and seats[0] == seats[1] and sizes[seats[0]] == (3,):
            return cls(flow, seats, (), players)
        names = [given or usual for given, usual in zip((x, y), _usual(flow, seats), strict=True)]
        entries = tuple(find_entry(_arrays(example, seat), name) for seat, name in zip(seats, names, strict=True))
        return cls(flow, seats, entries, players)

    @property
    def is_projection(self) -> bool:
        """Whether states that differ can look the same."""
        shown = {x for x in zip(self.seats, self.entries, strict=False) if not x[1].name.startswith("belief")}
        if isinstance(self.flow, NormalFlow):
            shown = {x for x in shown if x[1].name in ("mean", "precision")}
        return sum(_freedom(self.flow, seat) for seat in range(self.players)) > (len(shown) if self.entries else 2)

    @property
    def can_jump(self) -> bool:
        return isinstance(self.flow, Flow) and any(entry.name.startswith("belief") for entry in self.entries)

    def points(self, item: Any) -> Float[np.ndarray, "*time 2"]:
        if not self.entries:
            return _arrays(item, self.seats[0])["weights"] @ _CORNERS
        return np.stack([x.of(_arrays(item, seat)) for x, seat in zip(self.entries, self.seats, strict=True)], -1)

    def _action(self, seat: int, k: int) -> str:
        found = self.flow.equilibria
        if found is None or not len(found):
            return f"action number {k}"
        return f"action {show(take(jax.device_get(found[0].players[seat].actions), k))}"

    def _label(self, entry: Entry, seat: int) -> str:
        if isinstance(self.flow, NormalFlow):
            return entry.name if entry.name in ("mean", "precision") and _freedom(self.flow, 0) == 2 else str(entry)
        label = f"frequency of {self._action(seat, *entry.at)}" if entry.name == "weights" else str(entry)
        return whose(f"mean {label} so far" if entry.name.startswith("action") else label, seat, self.players > 1)

    def axes(self, ax: Axes | None) -> Axes:
        if self.entries:
            x, y = map(self._label, self.entries, self.seats)
            ax = axes(ax, x, y)
            for entry, scale in zip(self.entries, (ax.set_xscale, ax.set_yscale), strict=True):
                if isinstance(self.flow, NormalFlow) and entry.name == "precision":
                    row, column = self.flow.entries[entry.at[0]]
                    scale("log" if row == column else "linear")
            return ax
        ax = axes(ax, whose("frequencies of the actions", self.seats[0], self.players > 1), "")
        ax.plot(*_CORNERS[[0, 1, 2, 0]].T, color=INK, linewidth=0.8)
        for k, corner in enumerate(_CORNERS):
            place: dict[str, Any] = dict(textcoords="offset points", ha="center", va="bottom" if k == 2 else "top")
            ax.annotate(plain(self._action(self.seats[0], k)), corner, (0, 7 if k == 2 else -7), **place)
        ax.set(xticks=[], yticks=[], aspect="equal", xlim=(-0.12, 1.12), ylim=(-0.1, 0.96))
        ax.spines[:].set_visible(False)
        return ax
