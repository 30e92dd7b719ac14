"""The condition that holds an optimum in place: a zero gradient or, on a kink, the meeting of two branches."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .ascent import Objective, Scalar, derivatives, room, value_and_slope
from .domain import Domain, Point

_SIDES = np.array([-1.0, 1.0])


class Kink(NamedTuple):
    offset: Scalar  # How far to step to reach each branch; 0 where the function is smooth.
    strict: Bool[Array, ""]  # Whether small changes keep the optimum as it is, on or off a kink.
    cliff: Bool[Array, ""]  # Whether the value jumps here.


def find_kink(f: Objective, u: Point) -> Kink:
    """Compare the slopes on both sides of a point of an interval."""
    x = u[0]
    interior = room(x) > 1e-11
    offset = jnp.where(interior, 1e-9 * room(x) + 1e-14 * x, 0)
    values, slopes, curves = jax.vmap(lambda side: derivatives(f, x + side * offset))(_SIDES)
    smooth_change = 1e3 * offset * jnp.abs(curves).sum() + 1e-12 * jnp.abs(slopes).sum()
    bent = slopes[0] - slopes[1] > smooth_change
    gap = jnp.abs(values[0] - values[1])
    cliff = interior & ~(gap <= 10 * offset * jnp.abs(slopes).sum() + 1e-11 * (abs(values).min() + abs(curves).min()))
    pinched = (slopes[0] > smooth_change) & (slopes[1] < -smooth_change)
    return Kink(jnp.where(interior & bent, offset, 0), ~cliff & (~interior | ~bent | pinched), cliff)


def value_and_condition(
    f: Objective, domain: Domain, u: Point, step: Point, offset: Scalar | None = None
) -> tuple[Scalar, Float[Array, " dim"]]:
    """The value at `u + step`, and what must stay zero for that to remain an optimum.

    On a kink that is the difference between the two branches. Like a gradient, it falls as the point moves up.
    """
    base = domain.inside(u)
    if domain.is_finite:
        return f(u), jnp.zeros(1)
    if not domain.is_interval:
        return jax.value_and_grad(lambda v: f(domain.move(base, v)))(step)
    x = base[0] + step[0]
    if offset is None:
        value, slope = value_and_slope(f, x)
        return value, slope[None]
    values, slopes = jax.vmap(lambda side: value_and_slope(f, x + side * offset))(_SIDES)
    return values.mean(), jnp.where(offset > 0, values[1] - values[0], slopes[0])[None]
