"""Follow a smooth curve of solutions of n equations in n + 1 unknowns, as far as it stays smooth and feasible.

Each step is kept short of where a margin, the slope of the last unknown, or the determinant would reach zero if it
went on as it does. So a walk closes in on a boundary, a fold or a crossing of curves, and never steps over one.
"""

from collections.abc import Callable
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from .ascent import Scalar
from .control import select
from .linear import Vector, eliminate

LONGEST = 0.03
FLAT_SLOPE = 1e-7  # Of the last unknown along the curve. Below it, the curve counts as vertical.
_FIRST, _SHORTEST, _NEAR_SINGULAR = 1e-4, 2e-12, 4e-5
_TURN = 4e-3  # How far the tangent may be from its forecast, in radians. A sharper bend is a kink.
_ROWS, _MOST_STEPS, _MOST_CORRECTIONS = 256, 2000, 10


class Curve(NamedTuple):
    linearise: Callable[[Vector], tuple[Vector, Float[Array, "n unknown"], Any]]  # Solve `matrix @ step = residual`.
    margins: Callable[[Vector, Any], tuple[Vector, Any]]  # From what `linearise` gave last; with details to pass on.
    move: Callable[[Vector, Vector], Vector]


class Foothold(NamedTuple):
    place: Any
    tangent: Any
    converged: Any
    log_volume: Any  # Of the matrix bordered by the tangent, which is singular where curves cross.
    sign: Any
    margins: Any
    details: Any


def land(curve: Curve, guess: Vector, normal: Vector, tolerance: Scalar | float) -> Foothold:
    """Newton's method in the plane through `guess`. The tangent points along `normal`."""
    last = jnp.zeros(len(guess)).at[-1].set(1)

    def correct(state: Any) -> Any:
        (count, place, size), (last_volume, last_sign) = state[:3], state[4][2:4]
        residual, matrix, seen = curve.linearise(place)
        sizes = jnp.abs(matrix).max(1) + 1e-300
        system = jnp.vstack([matrix / sizes[:, None], normal])
        (step, along), log_volume, sign = eliminate(system, jnp.stack([jnp.append(residual / sizes, 0), last]))
        length, new = jnp.linalg.norm(along), jnp.abs(step).max()
        log_volume += jnp.log(sizes).sum() + jnp.log(length)
        # Steps that no longer shrink are rounding error, unless they cross a kink and back.
        steady = (sign == last_sign) & (jnp.abs(log_volume - last_volume) < 1e-2)
        converged = (new < tolerance) | ((new < 1e-8) & (new > size / 2) & steady)
        reading = along / length, converged, log_volume, sign, seen
        return count + 1, curve.move(place, step), new, converged | ~(new < 1), reading

    first = (0, guess, jnp.array(jnp.inf))
    blank = _zeros_like(correct, (*first, False, (0.0,) * 4))
    state = lax.while_loop(lambda s: ~s[3] & (s[0] < _MOST_CORRECTIONS), correct, (*first, *blank[3:]))
    place, (*reading, seen) = state[1], state[4]
    return Foothold._make((place, *reading, *curve.margins(place, seen)))


def _zeros_like(f: Callable[..., Any], *arguments: Any) -> Any:
    return jax.tree.map(jnp.zeros_like, jax.eval_shape(f, *arguments))


class Stop(IntEnum):
    NOT_YET = 0  # Or the rows are full.
    MARGIN = 1  # One of the curve's margins, or the slope of the last unknown, has reached zero.
    SINGULAR = 2
    STALLED = 3  # At a kink or a jump.
    INFEASIBLE = 4  # The start is no point of the curve.


class Walk(NamedTuple):
    places: Float[Any, "row unknown"]
    tangents: Float[Any, "row unknown"]
    size: Int[Any, ""]
    stop: Int[Any, ""]
    distances: Float[Any, " margin"]  # To the zero of each margin, then of the slope, then of the determinant.
    end: Foothold


class _State(NamedTuple):
    walk: Walk
    tries: Int[Array, ""]
    step: Scalar
    bend: Vector
    heading: Scalar  # The sign of the last unknown's slope, once it has one.
    offsets: Vector  # A margin may start a rounding error below zero.
    rejected: Bool[Array, ""]


def walk(curve: Curve, start: Vector, normal: Vector) -> Walk:
    """Along the curve from near `start`, in the direction that agrees with `normal`."""
    foothold = jax.jit(partial(land, curve))

    def levels(at: Foothold, state: _State) -> Vector:
        slope = jnp.where(state.heading == 0, FLAT_SLOPE, state.heading * at.tangent[-1] + 1e-13)
        volume = at.sign * state.walk.end.sign * jnp.exp(at.log_volume - state.walk.end.log_volume)
        return jnp.append(jnp.clip(at.margins, -1, 1) + state.offsets, jnp.stack([slope, volume]))

    def advance(state: _State) -> _State:
        done, here, h, is_first = state.walk, state.walk.end, state.step, state.tries == 0
        guess = curve.move(here.place, h * here.tangent + h**2 / 2 * state.bend)
        new = foothold(guess, here.tangent, jnp.where(is_first, 1e-13, jnp.minimum(1e-9, 1e-13 + 1e-5 * h)))
        turn = jnp.linalg.norm(new.tangent - here.tangent - h * state.bend) / _TURN
        turn = jnp.maximum(turn, (jnp.linalg.norm(new.place - guess) - 1e-9) / (_TURN * h))
        smooth = new.converged & (turn < 1) & ~is_first
        before, after = levels(here, state), levels(new, state)
        accepted = smooth & (after >= 0).all()
        distances = jnp.where(after < before, h * jnp.where(accepted, after, before) / (before - after), jnp.inf)
        distances = jnp.where(smooth, distances, done.distances)

        # The determinant may vanish on a boundary too, and then it is the boundary that counts.
        singular = jnp.where(distances[-1] < distances[:-2].min() / 3, distances[-1], jnp.inf)
        growth = jnp.where(smooth, jnp.clip(0.8 / jnp.sqrt(turn), 0.5, jnp.where(state.rejected, 1, 4)), 1 / 3)
        limits = [h * growth, 0.9999 * distances[:-1].min(), jnp.minimum(0.9 * singular, singular - _NEAR_SINGULAR / 2)]
        step = jnp.where(
            is_first, _FIRST, jnp.stack([*limits, LONGEST, jnp.where(smooth & ~accepted, h / 1.001, 1)]).min()
        )
        feasible = new.converged & (new.margins > -1e-7).all() & jnp.isfinite(new.log_volume)
        reasons = [
            is_first & ~feasible,
            distances[:-1].min() < 2 * _SHORTEST,
            singular < _NEAR_SINGULAR,
            step < _SHORTEST,
        ]
        stop = jnp.select(reasons, [int(x) for x in (Stop.INFEASIBLE, Stop.MARGIN, Stop.SINGULAR, Stop.STALLED)], 0)

        end = select(accepted | is_first, new, here)
        # Steps that close in on a stop share one row.
        apart = (done.size < 2) | (jnp.linalg.norm(here.place - done.places[done.size - 2]) > _FIRST / 2)
        size = done.size + (is_first | (accepted & apart))
        rows = done.places.at[size - 1].set(end.place), done.tangents.at[size - 1].set(end.tangent)
        heading = jnp.sign(end.tangent[-1]) * (jnp.abs(end.tangent[-1]) > FLAT_SLOPE)
        return _State(
            Walk(*rows, size, stop, distances, end),
            state.tries + 1,
            step,
            jnp.where(accepted, (new.tangent - here.tangent) / h, state.bend),
            jnp.where(state.heading == 0, heading, state.heading),
            jnp.where(is_first, jnp.maximum(-new.margins, 0) + 1e-14, state.offsets),
            ~smooth & ~is_first,
        )

    blank, zero = _zeros_like(foothold, start, normal, jnp.zeros(())), jnp.zeros((), int)
    rows, far = jnp.zeros((_ROWS, len(start))), jnp.full(len(blank.margins) + 2, jnp.inf)
    empty = Walk(rows, rows, zero, zero, far, blank._replace(place=start, tangent=normal))
    first = _State(empty, zero, jnp.zeros(()), 0 * start, jnp.zeros(()), blank.margins, jnp.array(False))
    return lax.while_loop(
        lambda s: (s.walk.stop == 0) & (s.walk.size < _ROWS) & (s.tries < _MOST_STEPS), advance, first
    ).walk
