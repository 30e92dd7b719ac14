"""From a user's `signal` to the kind of agent that acts on it."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist

from ...numerics import distributions
from ...numerics.control import is_traced
from ...numerics.errors import ModelError
from ...numerics.spaces import Params
from ..agent import Agent
from ..parameters import Lookup, still
from ..primitives import blame
from .cutoffs import Threshold
from .signals import Signalled, as_table, checked

MOST_SIGNALS, MOST_PROFILES = 1_000, 10_000


def _size(law: Any) -> int:
    if (table := distributions.table(law)) is not None:
        return table.shape[-1]
    low, high = distributions.bounds(law)
    if low is None or high is None or is_traced((low, high)) or low < 0:
        raise ModelError(
            "a discrete signal must take the values 0, 1, ..., n. Use a Categorical, and index your own values."
        )
    return int(high) + 1


def read_signal(given: Any, players: int | None, params: Params) -> Callable[..., Agent]:
    """`players` is None outside a game."""
    if given is None:
        return Agent

    def read(p: Params) -> Any:
        with blame("signal"):
            value = given(Lookup(p)) if callable(given) and not isinstance(given, dist.Distribution) else given
            return distributions.unwrap(value) if isinstance(value, dist.Distribution) else jnp.asarray(value, float)

    first = read({name: jnp.asarray(x) for name, x in still(params).items()})
    with blame("signal"):
        is_law = isinstance(first, dist.Distribution)
        shape = distributions.shape(first) if is_law else first.shape
        if is_law and not distributions.is_discrete(first):
            if shape != (() if players is None else (players,)):
                wanted = "one number" if players is None else f"a number for each of the {players} players"
                raise ModelError(f"a continuous signal must be {wanted}, but has shape {shape}.")
            if first.event_shape and (first.batch_shape or not distributions.is_a(first, dist.MultivariateNormal)):
                raise ModelError("continuous signals must be independent, or a MultivariateNormal.")
            return partial(Threshold, law=read)
        if is_law and (shape or players is not None):
            raise ModelError(
                "give the joint probabilities of several signals as an array, with an axis for each player."
            )
        shape = (_size(first),) if is_law else shape
        if len(shape) != (players or 1) or 0 in shape:
            raise ModelError(
                f"the array of probabilities needs an axis for each of {players or 1}, but has shape {shape}."
            )
        if max(shape) > MOST_SIGNALS or math.prod(shape) > MOST_PROFILES:
            raise ModelError(f"the limits are {MOST_SIGNALS:,} values, and {MOST_PROFILES:,} combinations in a game.")
    return partial(Signalled, table=lambda p: as_table(read(p), *shape) if is_law else checked(read(p)), shape=shape)
