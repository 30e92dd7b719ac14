"""The global maximum of one function, with the evidence that it is one, in a space of any size."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool

from .ascent import ROUNDING, Objective, Scalar, is_held, room
from .control import batched_like, repeat, select, take
from .domain import EDGE, Domain, Point
from .krylov import Product, conjugate_gradients, on_free, scales
from .linear import finite, roundness, value_and_jacobian
from .peaks import find_peaks, spread
from .stationarity import find_kink, value_and_condition
from .structure import JUMPY, degree, roughness

Truth = Bool[Array, ""]

_STARTS = 3
_MOST_STEPS = 200


class Optimum(NamedTuple):
    point: Point
    value: Scalar  # NaN if the function is, anywhere that was searched.
    regret: Scalar  # What a Newton step would still gain, against how much the function varies.
    settled: Truth  # Whether the search converged.
    rivalled: Truth  # Whether a wide space has another peak, so that this one cannot be called the highest.
    tied: Truth  # With another peak, or along a flat direction.
    strict: Truth  # Whether it presses on each bound and kink that it touches.

    @property
    def is_sound(self) -> Truth:
        return self.settled & ~self.rivalled & ~jnp.isnan(self.value)


def is_quadratic(f: Objective, domain: Domain) -> bool:
    return degree(jax.make_jaxpr(jax.grad(f))(jnp.zeros(domain.dim))) <= 1


def _presses(u: Point, gradient: Point, curvature: Point, movable: Any = True) -> Truth:
    return ((room(u) > 1e-14) | (jnp.abs(gradient) > 10 * EDGE * curvature)).all(where=movable)


def _in_narrow(f: Objective, domain: Domain, resolution: int) -> Optimum:
    peaks, no = find_peaks(f, domain, resolution, keep=2), jnp.array(False)
    u, top, scale = peaks.best, peaks.values.max(), spread(peaks.grid_values)
    tied = (peaks.values >= top - 1e-13 * jnp.abs(top) - 1e-12 * scale).sum() > 1
    value = jnp.where(jnp.isnan(peaks.grid_values).any(), jnp.nan, top)
    if domain.is_discrete:
        return Optimum(u, value, jnp.zeros(()), ~no, no, tied, ~no)
    kink = find_kink(f, u, roughness(jax.make_jaxpr(f)(u), [True]) == JUMPY) if domain.is_interval else None
    gradient, slopes = value_and_jacobian(lambda v: value_and_condition(f, domain, u, v, kink)[1], 0 * u)
    movable, curvature = domain.movable(u), jnp.abs(jnp.diag(slopes))
    free = movable & (room(u) > 0)
    idle = movable & (room(u) <= 0) & (gradient == 0)
    gain = jnp.where(free, finite(gradient**2 / curvature), 0).sum() / 2
    strict = _presses(u, gradient, curvature, movable) & (kink.strict if kink else True)
    return Optimum(
        u, value, finite(gain / scale), peaks.converged, no, tied | (roundness(-slopes, free | idle) == 0), strict
    )


class _Climb(NamedTuple):
    u: Point
    value: Scalar
    size: Scalar
    gain: Scalar
    finished: Truth


def _expand(f: Objective, domain: Domain, u: Point) -> tuple[Point, Product]:
    """The gradient, and the product with minus the Hessian."""
    gradient, product = jax.linearize(jax.grad(f), domain.inside(u))
    return gradient, lambda v: -product(v)


def _climb(f: Objective, domain: Domain, start: Point, diagonal: Point | None) -> _Climb:
    """Projected Newton steps, each found by conjugate gradients."""

    def step(_: Array, old: _Climb) -> _Climb:
        gradient, product = _expand(f, domain, old.u)
        sizes = scales(product, domain.dim) if diagonal is None else diagonal
        free = ~is_held(old.u, gradient)
        pull = jnp.where(free, gradient, 0)
        direction = conjugate_gradients(on_free(product, sizes, free), sizes, pull, 1e-11).x
        size = jnp.abs(domain.clip(old.u + direction) - old.u).max()
        direction /= jnp.maximum(jnp.abs(direction).max() / 10, 1)

        def tried(length: Scalar) -> tuple[Scalar, Point, Scalar]:
            u = domain.clip(old.u + length * direction)
            return length, u, f(u)

        def falls(value: Scalar) -> Truth:
            """Near the top, values differ by rounding alone."""
            return ~(value >= old.value - ROUNDING * jnp.abs(old.value)) & ~((size < 1e-7) & jnp.isfinite(value))

        _, u, value = repeat(
            lambda _, trial: select(falls(trial[2]), tried(trial[0] / 3), trial),
            batched_like((jnp.array(3.0), old.u, jnp.array(jnp.nan)), direction),
            lambda count, trial: falls(trial[2]) & (count < 40),
        )
        done = (size < 1e-10) | ((size < 1e-8) & (size > old.size / 2)) | falls(value)
        return select(old.finished, old, _Climb(u, value, size, jnp.abs(pull @ direction) / 2, done))

    first = _Climb(start, f(start), jnp.array(jnp.inf), jnp.zeros(()), jnp.array(False))
    return repeat(step, batched_like(first, first.value), lambda count, s: ~s.finished & (count < _MOST_STEPS))


def _in_wide(f: Objective, domain: Domain) -> Optimum:
    """A concave quadratic has no other peak. Anything else is climbed from several starts, which must agree."""
    rng, middle = np.random.default_rng(0), jnp.full(domain.dim, 0.5)
    if quadratic := is_quadratic(f, domain):
        diagonal = scales(_expand(f, domain, middle)[1], domain.dim)
        top, apart = _climb(f, domain, middle, diagonal), jnp.array(False)
    else:
        starts = jnp.vstack([middle, rng.uniform(0.02, 0.98, (_STARTS - 1, domain.dim))])
        ends = lax.map(lambda start: _climb(f, domain, start, None), starts)
        top = take(ends, jnp.argmax(ends.value))
        diagonal = scales(_expand(f, domain, top.u)[1], domain.dim)
        apart = jnp.abs(ends.u - top.u).max() > 1e-6
    gradient, product = _expand(f, domain, top.u)
    matrix = product if quadratic else on_free(product, diagonal, room(top.u) > 0)
    shape = conjugate_gradients(matrix, diagonal, jnp.sqrt(diagonal) * rng.normal(size=domain.dim), 1e-9)
    regret, strict = finite(top.gain / diagonal.sum()), _presses(top.u, gradient, diagonal)
    return Optimum(
        top.u, top.value, regret, (top.size < 1e-8) & shape.converged, apart & ~shape.flat, shape.flat, strict
    )


def find_optimum(f: Objective, domain: Domain, resolution: int) -> Optimum:
    return _in_wide(f, domain) if domain.is_wide else _in_narrow(f, domain, resolution)
