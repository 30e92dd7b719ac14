"""Many climbs at once within a box, by Newton's method in a trust region. Lengths are fractions of the box."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from ..numerics.control import take
from .likelihood import Matrices, Shape, Values, is_possible
from .sample import Index

INERT = 1e-8  # A parameter that moves the log likelihood by less than this over its whole range does not move it.
_MOST_STEPS = 200
_CLOSE = 1e-7  # Twice the gain left, at which one more step of Newton's method reaches rounding.
_RIDGE = 1e-11


class Box(NamedTuple):
    low: Float[np.ndarray, " estimated"]
    high: Float[np.ndarray, " estimated"]

    @property
    def width(self) -> Float[np.ndarray, " estimated"]:
        return self.high - self.low

    def blocks(self, x: Values, direction: Values) -> Bool[np.ndarray, "trial estimated"]:
        return ((x <= self.low) & (direction < 0)) | ((x >= self.high) & (direction > 0))

    def advance(self, x: Values, step: Values) -> tuple[Values, Float[np.ndarray, " trial"]]:
        """The step cut short at the first bound, which is met exactly, and the share of it that is left."""
        ends = np.where(step > 0, self.high, self.low)
        reach = np.divide(ends - x, step, out=np.full(step.shape, np.inf), where=step != 0)
        share = np.minimum(reach.min(-1, keepdims=True), 1)
        return np.where(reach <= share, ends, np.clip(x + share * step, *self)), share[..., 0]


class Peak(NamedTuple):
    x: Values
    shape: Shape
    converged: Bool[np.ndarray, " trial"]


def has_derivatives(shape: Shape) -> Bool[np.ndarray, " trial"]:
    return is_possible(shape.height.value) & np.isfinite(shape.curvature + shape.spread).all((-2, -1))


def sensitivity(shape: Shape, box: Box) -> Values:
    """The scale that gives each parameter unit information; infinite for one that has none."""
    size = np.maximum(*(np.abs(np.diagonal(x, 0, -2, -1)) for x in (shape.curvature, shape.spread)))
    return np.where(size * box.width**2 > INERT, np.sqrt(size), np.inf)


def outer(x: Values) -> Matrices:
    return x[..., :, None] * x[..., None, :]


def _step(shape: Shape, box: Box, held: np.ndarray, radius: np.ndarray) -> tuple[Values, np.ndarray]:
    """The step within the radius, and twice the gain that Newton's whole step promises."""
    inverse = np.where(held, 0, 1 / sensitivity(shape, box))
    values, vectors = np.linalg.eigh(shape.curvature * outer(inverse))
    # Upward curvature is reflected, so that every step climbs.
    matrix, pull = (vectors * (np.abs(values) + _RIDGE)[:, None]) @ vectors.mT, shape.gradient * inverse

    def damped(damping: np.ndarray) -> Values:
        penalty = (damping[:, None] * (inverse / box.width) ** 2 + (inverse == 0))[:, None] * np.eye(len(box.low))
        return np.linalg.solve(matrix + penalty, pull[..., None])[..., 0] * inverse

    def is_within(step: Values) -> np.ndarray:
        return np.linalg.norm(step / box.width, axis=1) <= radius

    whole, enough = damped(0 * radius), np.linalg.norm(shape.gradient * box.width * (inverse > 0), axis=1) / radius
    for power in 0.5 ** np.arange(9):
        enough = np.where(is_within(damped(less := enough / 2 ** (32 * power))), less, enough)
    return np.where(is_within(whole)[:, None], whole, damped(enough)), (whole * shape.gradient).sum(1)


def climb(evaluate: Callable[[Index, Values], Shape], sets: Index, start: Values, box: Box) -> Peak:
    """`evaluate` gets all the climbs that are still under way."""
    x, shape, radius = start.copy(), evaluate(sets, start), np.full(len(sets), 0.1)
    converged, going = np.zeros(len(sets), bool), has_derivatives(shape)
    for _ in range(_MOST_STEPS):
        if not (at := np.flatnonzero(going)).size:
            break
        here = take(shape, at)
        step, left = _step(here, box, held := box.blocks(x[at], here.gradient), radius[at])
        while (blocked := box.blocks(x[at], step) & ~held).any():
            step = _step(here, box, held := held | blocked, radius[at])[0]
        trial = box.advance(x[at], step)[0]
        there, move = evaluate(sets[at], trial), trial - x[at]
        promised = (here.gradient * move).sum(1) - (here.curvature * outer(move)).sum((1, 2)) / 2
        gained = there.height.value - here.height.value + 1e-13 * np.abs(here.height.value)
        close, length = left < _CLOSE, np.linalg.norm(move / box.width, axis=1)
        taken = has_derivatives(there) & (gained > np.where(close, -1e-10, 1e-4 * promised))
        for old, new in zip(jax.tree.leaves((x, shape)), jax.tree.leaves((trial, there)), strict=True):
            old[at[taken]] = new[taken]
        good, poor = taken & (gained > 0.6 * promised), ~taken | (gained < 0.2 * promised)
        radius[at] = np.where(good, np.maximum(radius[at], 3 * length), np.where(poor, length / 4, radius[at]))
        # Much closer to a fold than this, equilibria cannot be told apart.
        short, damped, folds = length < 1e-8, promised < 1e-3 * left, there.height.equilibria != here.height.equilibria
        stuck = ~taken & ((damped & (short | (promised < 1e-5))) | (short & folds))
        converged[at], going[at] = close, ~close & ~stuck & (radius[at] > 0)
    return Peak(x, shape, converged)
