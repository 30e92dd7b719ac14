"""The factorisation formula p_R(x) = prod_i p(x_i | parents of i), and its limit where an action is not played.

Arrays have an axis for the signal, one for the action, and one for each other variable of the graph. The truth is
p(others | signal, action). Without a signal, its axis has length 1. A signal and an action together are a *cause*.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

SIGNAL, ACTION = 0, 1
_EVIDENCE = {SIGNAL, ACTION}
_TREMBLE = 1e-30  # Every cause gets this much weight, so a row that is off the path has its limiting value.

Joint = Float[Array, "signal action *variable"]
Parents = tuple[tuple[int, ...], ...]  # The axes of the parents of each axis.


class Habits(NamedTuple):
    """The joint frequencies of the causes, in a form that says how an unplayed action is trembled into."""

    actions: Float[Array, " action"]
    signals: Float[Array, "action signal"]  # Given each action.

    def beside(self, held: set[int], ndim: int) -> Array:
        """The weights of the causes, less any factor that is constant while these axes are held fixed."""
        signals = jnp.ones(self.signals.T.shape) if held >= _EVIDENCE else self.signals.T + _TREMBLE
        weights = signals if ACTION in held else signals * (self.actions + _TREMBLE)
        return weights.reshape(*weights.shape, *[1] * (ndim - 2))


def _total(x: Array, kept: set[int]) -> Array:
    return x.sum(tuple(axis for axis in range(x.ndim) if axis not in kept), keepdims=True)


class Rows(NamedTuple):
    """For each combination of a variable's parents."""

    occurs: Bool[Array, "..."]  # Under some cause.
    always: Bool[Array, "..."]  # Under every strategy.
    varies: Bool[Array, "..."]  # Whether the causes under which it occurs differ on what follows it.


def rows(truth: Joint, child: int, parents: set[int]) -> Rows:
    truth = lax.stop_gradient(truth)
    mass = _total(truth, parents | _EVIDENCE)
    reached, merged = mass > 0, tuple(_EVIDENCE - parents)
    occurs = reached.any(merged, keepdims=True)
    if child in _EVIDENCE:
        return Rows(occurs, reached.all(merged, keepdims=True), occurs & (math.prod(truth.shape[:2]) > 2))
    follows = _total(truth, parents | _EVIDENCE | {child}) / jnp.where(reached, mass, 1)
    most, least = (jnp.where(reached, follows, x) for x in (0, 1))
    varies = (most.max(merged, keepdims=True) - least.min(merged, keepdims=True) > 1e-12).any(child, keepdims=True)
    if ACTION in parents:
        return Rows(occurs, reached.all(merged, keepdims=True), varies)
    return Rows(occurs, reached.all(ACTION, keepdims=True).any(merged, keepdims=True), varies)


def _ratio(truth: Joint, habits: Habits, child: int, parents: set[int], held: set[int]) -> Array:
    """p(child | parents), less any factor that is constant while `held` is fixed. A row that never occurs is even."""
    above, below, kind = (
        habits.beside(held, truth.ndim),
        habits.beside(parents, truth.ndim),
        rows(truth, child, parents),
    )
    if child not in _EVIDENCE:
        # Such a row is the same under all habits, and its derivative in a vanishing weight would be rounding alone.
        above = below = jnp.where(kind.always | kind.varies, below, lax.stop_gradient(below))
    ratio = _total(above * truth, parents | {child}) / jnp.where(kind.occurs, _total(below * truth, parents), 1)
    return jnp.where(kind.occurs, ratio, 1 / truth.shape[child])


def tables(truth: Joint, habits: Habits, graph: Parents) -> list[Array]:
    """Each variable's fitted distribution given its parents, on their axes of the joint distribution."""
    each = [_ratio(truth, habits, child, {*parents}, {*parents}) for child, parents in enumerate(graph)]
    return [x - lax.stop_gradient(jnp.where(x < 1e6 * _TREMBLE, x, 0)) for x in each]


def forecast(truth: Joint, habits: Habits, graph: Parents) -> Joint:
    """p_R(others | signal, action). The chance of the cause itself cancels, so it may be 0."""
    joint = jnp.asarray(
        math.prod(_ratio(truth, habits, child, {*parents}, {*parents, child}) for child, parents in enumerate(graph))
    )
    return joint / _total(joint, _EVIDENCE)


def undefined(truth: Joint, graph: Parents) -> list[Bool[Array, "..."]]:
    """For each variable, the rows that never occur, but to which the formula gives weight."""
    signals, actions = truth.shape[:2]
    even = Habits(jnp.full(actions, 1 / actions), jnp.full((actions, signals), 1 / signals))
    joint = jnp.asarray(math.prod(tables(truth, even, graph)))
    return [~rows(truth, k, {*parents}).occurs & (_total(joint, {*parents}) > 0) for k, parents in enumerate(graph)]


def ambiguous(truth: Joint, graph: Parents) -> list[Bool[Array, "..."]]:
    """For each variable, the rows that a strategy can avoid, and whose limit then depends on how she trembles."""
    kinds = [rows(truth, child, {*parents}) for child, parents in enumerate(graph)]
    return [kind.occurs & ~kind.always & kind.varies for kind in kinds]
