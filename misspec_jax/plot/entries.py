"""Choose the one number that an axis shows, by a name such as `welfare`, `belief[1]` or `belief_slope`."""

import re
from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from ..equilibrium.results import Equilibrium
from ..equilibrium.tables import named_leaves
from ..numerics.errors import ModelError
from ..problem.parameters import unknown

_FIELDS = tuple(Equilibrium.__annotations__)
_PARTED = ("action", "actions", "belief", "beliefs", "mean_action", "belief_mean", "belief_std", "reply")


class Entry(NamedTuple):
    name: str
    at: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.name}{list(self.at) or ''}"

    def of(self, arrays: Mapping[str, Any]) -> Float[np.ndarray, "..."]:
        return np.asarray(arrays[self.name], float)[..., *self.at]


def flattened(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Arrays by name, with the parts of a `Product` apart."""
    return {name: x for field in fields.items() for name, x in named_leaves(*field)}


def find_entry(arrays: Mapping[str, Any], of: Any, axes: int = 1) -> Entry:
    """Among arrays with this many leading axes. A name without an index or a part means the first."""
    match = re.fullmatch(r"(.*?)(?:\[(\d+(?:, ?\d+)*)\])?", of) if isinstance(of, str) else None
    name, index = match.groups() if match else (of, None)
    parts = [x for x in arrays if x.startswith(f"{name}_") and x not in _FIELDS and name in _PARTED]
    if not match or (name not in arrays and not parts):
        raise unknown(of, arrays, "quantity name")
    name = name if name in arrays else parts[0]
    shape = tuple(np.shape(arrays[name])[axes:])
    at = (0,) * len(shape) if index is None else tuple(map(int, index.split(",")))
    if len(at) != len(shape) or any(k >= size for k, size in zip(at, shape, strict=True)):
        raise ModelError(f"There is no entry {of!r}: {name!r} has shape {shape}.")
    return Entry(name, at)


def usual_entry(arrays: Mapping[str, Any], of: Any, axes: int = 1) -> Entry:
    """By default the action; or the belief if that is always 0, as with exogenous data."""
    entry = find_entry(arrays, "action" if of is None else of, axes)
    if of is None and "belief_weights" in arrays and not (np.abs(entry.of(arrays)) > 0).any():
        return find_entry(arrays, "belief", axes)
    return entry


def require_values(label: str, values: np.ndarray) -> None:
    if values.size and not np.isfinite(values).any():
        raise ModelError(f"There is nothing to draw, as {label} is never finite. Choose another quantity with `of`.")


def read_index(value: Any, count: int, name: str) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or not -count <= int(value) < count:
        raise ModelError(f"`{name}` must be a whole number from 0 to {count - 1}, not {value!r}.")
    return int(value) % count


def whose(label: Any, seat: int, is_game: bool) -> str:
    return f"{label} of player {seat}" if is_game else str(label)


def player_arrays(equilibria: Any, player: Any) -> dict[str, Any]:
    """The fields of one player, from equilibria that are stacked."""
    return flattened(vars(equilibria.players[read_index(player, len(equilibria.players), "player")]))


def is_surely_not(arrays: Mapping[str, Any], flag: str) -> Any:
    """`isolated` and `unique_belief` are false also where the search left them open, and `component` is then -1."""
    return (np.asarray(arrays[flag]) == 0) & (np.asarray(arrays["component"]) >= 0)


def is_mixed(arrays: Mapping[str, Any], *names: str, axes: int = 1) -> Any:
    """Whether each equilibrium mixes on one of these sides, which are named by their weights."""
    weights = [np.asarray(arrays[name]) for name in names if name in arrays]
    return np.any([((x > 0).sum(-1) > 1).any(tuple(range(axes, x.ndim - 1))) for x in weights], 0)


def described(entry: Entry, arrays: Mapping[str, Any], axes: int = 1) -> str:
    """Its label, which says so if it is the mean of a mixture."""
    side = entry.name.split("_")[0] if entry.name != "belief_weights" else ""
    weights = {"action": "weights", "belief": "belief_weights"}.get(side, "")
    return f"mean {entry}" if is_mixed(arrays, weights, axes=axes).any() else str(entry)
