"""The results of a search as flat, named arrays, padded with NaN."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..equilibrium.derivative import attach
from ..equilibrium.pipeline import Found
from ..equilibrium.results import SHARED_FIELDS
from ..equilibrium.slots import each_slot
from ..equilibrium.tables import named_leaves
from ..numerics.control import Care
from ..numerics.spaces import Params
from ..problem.choosers import Problem


class Tile(NamedTuple):
    """Results with the points along the last axis."""

    summary: dict[str, Any]  # Each of shape (points,).
    fields: dict[str, Any]  # Each of shape (slots, ..., points), NaN past the count.


def slopes_of(problem: Problem, setting: Care, wrt: tuple[str, ...], found: Found, p: Params) -> list[dict[str, Any]]:
    """Of each player's mean action and belief, in each slot."""

    def of_slot(slot: Any, p: Params) -> list[dict[str, Any]]:
        def means(*values: Array) -> list[dict[str, Any]]:
            players = attach(problem, setting, slot[0], slot[1], {**p, **dict(zip(wrt, values, strict=True))})
            return [{"d_action": player.action, "d_belief": player.belief} for player in players]

        def along_wrt(parts: tuple[Array, ...]) -> Array:
            flat = [x.reshape(*x.shape[: x.ndim - p[n].ndim], -1) for n, x in zip(wrt, parts, strict=True)]
            return jnp.concatenate(flat, -1)

        columns = jax.jacfwd(means, range(len(wrt)))(*(p[name] for name in wrt))
        return jax.tree.map(along_wrt, columns, is_leaf=lambda x: isinstance(x, tuple))

    if not wrt:
        return [{} for _ in found.players]
    rows, unpack = each_slot(of_slot, found[:2], dict(p), jnp.arange(len(found.players[0].regular)) < found.size)
    return unpack(rows)


def _by_player(values: list[Array | None], trailing: int) -> Array:
    """Along a new axis after the slots, padded with NaN where the players' spaces differ."""
    known = [x for x in values if x is not None]
    rank = max(x.ndim for x in known)

    def widened(x: Array) -> Array:
        return jnp.expand_dims(x, tuple(range(x.ndim - trailing, rank - trailing)))

    shape = np.max([widened(x).shape for x in known], axis=0)
    blanks = [jnp.full(shape, jnp.nan, known[0].dtype) if x is None else widened(x) for x in values]
    return jnp.stack([jnp.pad(x, [(0, n) for n in shape - x.shape], constant_values=jnp.nan) for x in blanks], 1)


def as_tile(problem: Problem, found: Found, slopes: list[dict[str, Any]]) -> Tile:
    """Of one point, or of several along the last axis."""
    batch = found.size.shape

    def blanked(x: Array) -> Array:
        padded = x if x.dtype == float else x.astype(jnp.float32)  # Only a float can be NaN.
        return jnp.where(np.arange(len(x)).reshape(-1, *[1] * (x.ndim - 1)) < found.size, padded, jnp.nan)

    values = [vars(player) | own for player, own in zip(found.players, slopes, strict=True)]
    each = [{name: blanked(x) for item in own.items() for name, x in named_leaves(*item)} for own in values]
    leaves = dict(each[0])
    for name in {name for own in each for name in own if problem.is_game and name not in SHARED_FIELDS}:
        leaves[name] = _by_player([own.get(name) for own in each], len(batch) + name.startswith("d_"))
    return Tile({"count": found.size, "status": found.status, "coverage": found.coverage, "flags": found.flags}, leaves)


def point_tile(problem: Problem, setting: Care, wrt: tuple[str, ...], found: Found, p: Params) -> Tile:
    return as_tile(problem, found, slopes_of(problem, setting, wrt, found, p))
