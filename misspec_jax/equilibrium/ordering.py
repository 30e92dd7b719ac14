"""The order in which equilibria are listed."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..problem.choosers import Problem
from .results import Players

_MOST_KEYS = 16


def order_by(keys: list[Float[Array, "slot *batch"]], listed: Bool[Array, "slot *batch"]) -> Int[Array, "slot *batch"]:
    """Listed slots first, by the keys in turn. Entries that differ by rounding count as equal."""
    places = np.arange(len(listed)).reshape(-1, *[1] * (listed.ndim - 1))
    shown = [jnp.where(listed, key, 0) for key in keys[:_MOST_KEYS]]
    rounded = [jnp.nan_to_num(jnp.round(key * (1e11 / jnp.abs(key).max(0)))) for key in shown]
    before = places[:, None] < places
    for key in [*reversed(rounded), ~listed]:
        before = (key[:, None] < key) | ((key[:, None] == key) & before)
    return ((before.sum(0) == places[:, None]) * places).sum(1)


def order(problem: Problem, players: Players, listed: Bool[Array, " slot"]) -> Int[Array, " slot"]:
    """By each player's mean action, and then each one's mean belief."""
    pairs = list(zip(problem.agents, players, strict=True))
    means = [(a.actions.space, e.action) for a, e in pairs] + [(a.beliefs.space, e.belief) for a, e in pairs]
    return order_by([key for space, mean in means if space for key in jax.vmap(space.flatten)(mean).T], listed)


def numbered(labels: Int[Any, "slot *batch"]) -> Int[Any, "slot *batch"]:
    """Each label replaced by the place of the first slot that has it. -1, for not known, stays."""
    return ((labels[:, None] == labels).argmax(1) + 1) * (labels >= 0) - 1
