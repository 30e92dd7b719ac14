"""Local maximisation in unit coordinates. It works on derivatives, so the optimum is found to rounding error."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from .control import batched_like, repeat, select
from .domain import EDGE, Domain, Point
from .linear import restrict, uphill, value_and_jacobian

Scalar = Float[Array, ""]
Objective = Callable[[Point], Scalar]

TOLERANCE = 1e-11  # For a step, against the distance to the nearest bound.
ROUNDING = 4e-16
_MOST_STEPS = 300


def room(u: Float[Any, "..."]) -> Float[Any, "..."]:
    """The distance to the nearest bound. Steps are measured against it, as they are short beside a barrier."""
    return np.minimum(u, 1 - u) if isinstance(u, np.ndarray) else jnp.minimum(u, 1 - u)


def value_and_slope(f: Objective, x: Scalar) -> tuple[Scalar, Scalar]:
    return jax.jvp(lambda x: f(x[None]), (x,), (jnp.ones(()),))


def derivatives(f: Objective, x: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    (value, slope), (_, curve) = jax.jvp(lambda x: value_and_slope(f, x), (x,), (jnp.ones(()),))
    return value, slope, curve


class _Bracket(NamedTuple):
    x: Scalar
    low: Scalar  # 0 and 1 stand for bounds that have not been visited.
    high: Scalar  # Equal to `low` once finished.


def _narrow(count: Array, bracket: _Bracket, slope: Scalar, curve: Scalar) -> _Bracket:
    """One Newton step, or a bisection where that would leave the bracket."""
    x, up = bracket.x, slope > 0
    low, high = jnp.where(up, x, bracket.low), jnp.where(up, bracket.high, x)
    target = jnp.where(curve < 0, x - slope / curve, jnp.where(up, 2.0, -1.0))
    # Beside a barrier Newton's steps only double, and far from a steep optimum they shrink slowly.
    slow = (x <= EDGE) | (x >= 1 - EDGE) | ((count >= 12) & (count % 4 == 0))
    usable = ((target > low) | (low == 0)) & ((target < high) | (high == 1)) & ~slow
    finished = (
        (jnp.abs(target - x) <= TOLERANCE * room(x) + ROUNDING * x)
        | jnp.where(up, x >= 1 - EDGE, x <= EDGE)
        | (high - low <= ROUNDING * high)
        | jnp.isnan(slope)
    )
    last = jnp.where(jnp.isnan(slope), jnp.nan, jnp.clip(target, low, high))
    following = jnp.clip(jnp.where(usable, target, (low + high) / 2), EDGE, 1 - EDGE)
    x = jnp.where(bracket.low < bracket.high, jnp.where(finished, last, following), x)
    finished |= bracket.low >= bracket.high
    return _Bracket(x, jnp.where(finished, 0, low), jnp.where(finished, 0, high))


def climb_hastily(f: Objective, start: Scalar) -> Scalar:
    """Plain Newton steps, several to a round. NaN unless they settle on a maximum."""

    def steps(_: Array, first: Scalar) -> Scalar:
        x = old = target = first
        for _step in range(4):
            old, (_, slope, curve) = x, derivatives(f, x)
            # Where the function is convex this runs uphill to a bound. Where it is flat, it is NaN.
            target = x + slope / jnp.maximum(-curve, 0)
            x = jnp.clip(target, EDGE, 1 - EDGE)
        # The sign marks a finished search, as a second array would double the cost.
        return jnp.where(first > 0, jnp.where(jnp.abs(x - old) > 1e-10 * room(old), x, -jnp.clip(target, 0, 1)), first)

    x = repeat(steps, start, lambda count, x: (x > 0) & (count < 8))
    return jnp.where(x > 0, jnp.nan, jnp.abs(x))


def climb_smooth(f: Objective, start: Scalar, low: ArrayLike = 0.0, high: ArrayLike = 1.0) -> Scalar:
    """A local maximum of a continuous function of one variable, which may sit on a kink or a bound."""

    def step(count: Array, bracket: _Bracket) -> _Bracket:
        return _narrow(count, bracket, *derivatives(f, bracket.x)[1:])

    bracket = _Bracket(jnp.clip(start, EDGE, 1 - EDGE), jnp.asarray(low, float), jnp.asarray(high, float))
    return repeat(step, batched_like(bracket, start), lambda count, b: (b.low < b.high) & (count < _MOST_STEPS)).x


def climb_rough(f: Objective, start: Scalar, value: Scalar, low: ArrayLike = 0.0, high: ArrayLike = 1.0) -> Scalar:
    """As `climb_smooth`, but never ending below `value = f(start)`: it turns back at a cliff or an infinity."""
    width = jnp.asarray(high) - low

    def step(count: Array, state: tuple[_Bracket, Scalar, Scalar]) -> tuple[_Bracket, Scalar, Scalar]:
        bracket, best, top = state
        x, active = bracket.x, bracket.low < bracket.high
        here, slope, curve = derivatives(f, x)
        noise = 1e-12 * (jnp.abs(top) + jnp.nan_to_num(jnp.abs(curve)) * jnp.minimum(width, room(x)) ** 2)
        fell = ~(here >= top - noise) | (here == -jnp.inf)
        # A slope that points back to the best point agrees with the fall, and still gives a useful step.
        turn = fell & ~((slope * (best - x) > 0) & jnp.isfinite(here))
        after = _narrow(count, bracket, jnp.where(turn, best - x, slope), jnp.where(turn, 0, curve))
        rose = active & ~fell
        best, top = jnp.where(rose, x, best), jnp.where(rose, jnp.maximum(here, top), top)
        # A bracket that closes on a cliff must end on its high side.
        sloped = (jnp.abs(slope) > 1e-9 * jnp.abs(curve)) & (room(x) > 2 * EDGE)
        back = active & (after.low >= after.high) & (turn | sloped)
        return after._replace(x=jnp.where(back, best, after.x)), best, top

    bracket = _Bracket(jnp.clip(start, EDGE, 1 - EDGE), jnp.asarray(low, float), jnp.asarray(high, float))
    return repeat(
        step,
        batched_like((bracket, start, value), value),
        lambda count, s: (s[0].low < s[0].high) & (count < _MOST_STEPS),
    )[0].x


def is_held(u: Point, direction: Point) -> Bool[Array, " dim"]:
    """Which coordinates are on a bound that `direction` pushes against."""
    return ((u <= 0) & (direction <= 0)) | ((u >= 1) & (direction >= 0))


def step_size(u: Point, step: Point) -> Scalar:
    return (jnp.maximum(jnp.abs(step) - ROUNDING, 0) / (jnp.abs(room(u)) + EDGE)).max()


class _Search(NamedTuple):
    u: Point
    value: Scalar
    direction: Point
    length: Scalar
    size: Scalar
    converged: Bool[Array, ""]
    finished: Bool[Array, ""]


def climb_many(
    f: Objective, domain: Domain, start: Point, active: ArrayLike = True, movable: ArrayLike = True
) -> tuple[Point, Bool[Array, ""]]:
    """Projected Newton with a line search, in any dimension. Also says whether it converged."""

    def newton(u: Point) -> Point:
        base = domain.inside(u)
        gradient, hessian = value_and_jacobian(jax.grad(lambda v: f(domain.move(base, v))), jnp.zeros(domain.dim))
        free = domain.movable(u) & movable & ~is_held(u, gradient)
        direction = uphill(restrict(-hessian, free), jnp.where(free, gradient, 0))[0]
        free &= ~is_held(u, direction)
        return uphill(restrict(-hessian, free), jnp.where(free, gradient, 0))[0]

    def step(count: Array, old: _Search) -> _Search:
        reach = jnp.where(old.direction > 0, 1 - old.u, old.u) / jnp.abs(old.direction)
        reach = jnp.where((old.direction != 0) & (reach > 0), reach, jnp.inf)
        u = domain.move(old.u, old.length * old.direction)
        u = domain.clip(jnp.where(reach <= old.length, old.direction > 0, u))
        value, direction = f(u), newton(u)
        size = step_size(u, direction)
        # Near the top, values differ by rounding alone and a shrinking step is the better judge.
        near = (old.size < 1e-4) | (value >= old.value - ROUNDING * jnp.abs(old.value))
        better = (value > old.value) | (near & (size < old.size) & jnp.isfinite(value))
        accepted = (better | (count == 0)) & jnp.isfinite(size)
        moved = _Search(u, value, direction, jnp.ones(()), size, size < 1e-10, size < 1e-10)
        # A step that is cut short by a bound may fail. Going just as far as the first bound does not.
        shorter = jnp.where(reach.min() < old.length, reach.min(), old.length / 3)
        settled = (old.size < 1e-7) | ((jnp.abs(old.direction).max() < 1e-13) & (count > 0))
        stalled = settled | (shorter * old.size < 1e-13) | (count == 0)
        retry = old._replace(length=shorter, converged=settled, finished=stalled)
        return select(old.finished, old, select(accepted, moved, retry))

    zero, infinite = jnp.zeros(domain.dim), jnp.array(jnp.inf)
    first = _Search(start, -infinite, zero, jnp.ones(()), infinite, jnp.array(False), ~jnp.asarray(active))
    found = repeat(
        step,
        batched_like(first, (start, active)),
        lambda count, s: ~s.finished & (count < _MOST_STEPS + 4 * domain.dim),
    )
    return domain.clip(domain.move(found.u, jnp.where(found.converged, found.direction, 0))), found.converged
