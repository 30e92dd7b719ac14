"""The condition that holds an optimum in place: a zero gradient, a kink, or the edge of a cliff."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from .ascent import Objective, Scalar, derivatives, room, value_and_slope
from .domain import Domain, Point
from .structure import switches

_SIDES = np.array([-1.0, 1.0])


class Kink(NamedTuple):
    offset: Scalar  # How far to step to reach each branch; 0 where the function is smooth.
    strict: Bool[Array, ""]  # Whether small changes keep the optimum as it is, on or off a kink.
    cliff: Bool[Array, ""] | None  # Whether the value jumps here; None if it never does.


def find_kink(f: Objective, u: Point, may_jump: bool) -> Kink:
    """Compare the slopes and values on both sides of a point of an interval."""
    x = u[0]
    interior = room(x) > 1e-11
    offset = jnp.where(interior, 1e-9 * room(x) + 1e-14 * x, 0)
    values, slopes, curves = jax.vmap(lambda side: derivatives(f, x + side * offset))(_SIDES)
    smooth_change = 1e3 * offset * jnp.abs(curves).sum() + 1e-12 * jnp.abs(slopes).sum()
    bent = interior & (slopes[0] - slopes[1] > smooth_change)
    strict = ~bent | ((slopes[0] > smooth_change) & (slopes[1] < -smooth_change))
    if not may_jump:
        return Kink(jnp.where(bent, offset, 0), strict, None)
    gap = jnp.abs(values[0] - values[1])
    cliff = interior & ~(gap <= 10 * offset * jnp.abs(slopes).sum() + 1e-11 * (abs(values).min() + abs(curves).min()))
    return Kink(jnp.where(bent & ~cliff, offset, 0), cliff | strict, cliff)


def _to_cliff(f: Objective, x: Scalar, step: Scalar, cliff: Bool[Array, ""]) -> Scalar:
    """The distance to the comparison in `f` that flips at `x`; NaN, with NaN derivatives, if none does."""
    branches = switches(lambda x: f(x[None]), x)
    if branches is None:
        return step * jnp.where(cliff, jnp.nan, 0)
    values, slopes = lax.stop_gradient(jax.jvp(branches, (x,), (jnp.ones(()),)))
    distances = jnp.nan_to_num(jnp.abs(values / slopes), nan=jnp.inf)
    nearest = jnp.argmin(jnp.where(jnp.isfinite(slopes), distances, jnp.inf))
    rate = jnp.where(cliff, jnp.where(distances[nearest] < 1e-12, slopes[nearest], jnp.nan), jnp.inf)
    return -branches(x + step)[nearest] / rate


def value_and_condition(
    f: Objective, domain: Domain, u: Point, step: Point, kink: Kink | None = None
) -> tuple[Scalar, Float[Array, " dim"]]:
    """The value at `u + step`, and what must stay zero for that to remain an optimum.

    On a kink that is the difference between the two branches, and on a cliff the distance to its edge. Like a
    gradient, each falls as the point moves up.
    """
    base = domain.inside(u)
    if domain.is_discrete:
        return f(u), jnp.zeros(1)
    if not domain.is_interval:
        return jax.value_and_grad(lambda v: f(domain.move(base, v)))(step)
    x = base[0] + step[0]
    if kink is None:
        value, slope = value_and_slope(f, x)
        return value, slope[None]
    values, slopes = jax.vmap(lambda side: value_and_slope(f, x + side * kink.offset))(_SIDES)
    condition = jnp.where(kink.offset > 0, values[1] - values[0] - kink.offset * slopes.sum(), slopes[0])
    if kink.cliff is not None:
        condition = jnp.where(kink.cliff, _to_cliff(f, base[0], step[0], kink.cliff), condition)
    return values.mean(), condition[None]
