"""A differentiable maximiser, for a follower's best reply inside a model."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr
from jaxtyping import Array, Bool, Float, PyTree

from .ascent import Objective, Scalar, climb_hastily, climb_smooth, derivatives, value_and_slope
from .control import batched_like, care, is_traced, once
from .domain import EDGE, WIDE, Domain, Point
from .errors import ModelError, require_float64
from .implicit import displacement
from .optimum import find_optimum
from .peaks import find_peaks, has_valley
from .spaces import Space
from .stationarity import find_kink, value_and_condition
from .structure import JUMPY, SMOOTH, mark, marks, open_closure, roughness, sealed

_mark_argmax, _mark_promise, _mark_search = mark("argmax"), mark("promise"), mark("approximate")
_AUDIT_RESOLUTION = 17
_RESOLUTION = 33  # Inside a model, where it runs at every evaluation; each finer level has four times as many cells.
_RESOLUTION_ALONE = 1025


def argmax(f: Callable[[PyTree], Scalar], space: Space, single_peaked: bool = False) -> PyTree:
    """The point of `space` at which `f` is highest, differentiable in all that `f` and the bounds depend on.

    The search is global, on a grid, unless `single_peaked` promises that a local one will do. Of tied points it
    returns one. If `f` is NaN somewhere, the search fails or the promise is broken, an eager call raises and a
    traced one gives NaN.
    """
    require_float64()
    if not isinstance(space, Space):
        raise ModelError(f"argmax needs a space such as Interval(0, 1), but got {space!r}.")
    domain = space.domain({})

    def objective(u: Point) -> Scalar:
        value = jnp.asarray(f(space.point(u, {})), float)
        if value.shape:
            raise ModelError(f"argmax needs a function that returns a scalar, but it returned shape {value.shape}.")
        return value

    if domain.is_wide and not domain.is_box:
        raise ModelError(f"Past {WIDE} coordinates, argmax needs a Box or a Product of boxes.")
    u = maximise(objective, domain, single_peaked)
    if care.value.exposed and domain.is_interval:
        _, slope, curve = derivatives(objective, inside := u[0] + lax.stop_gradient(domain.inside(u) - u)[0])
        unbounded = jnp.where(lax.stop_gradient(curve) < 0, inside - slope / curve, 0.5)
        u += 0 * (jnp.abs(unbounded) + jnp.abs(1 - unbounded))
    settled = lax.stop_gradient(u)
    if not is_traced(settled) and jnp.isnan(settled).any():
        causes = "has a second peak although single_peaked=True, " * single_peaked
        raise ModelError(f"argmax failed: the function {causes}is NaN somewhere in the space, or has no maximum there.")
    spoiled = jnp.where(space.is_valid({}), 0, jnp.nan) + (0 * settled[0] if any(domain.levels) else 0)
    return jax.tree.map(lambda x: x + spoiled, space.point(u, {}))


def maximise(f: Objective, domain: Domain, single_peaked: bool = False, known: Point | None = None) -> Point:
    """The maximiser with its derivatives, which are all that is added to one that is `known`."""
    traced = jax.make_jaxpr(f)(jax.ShapeDtypeStruct((domain.dim,), float))
    # It bends where it meets a bound, which its mark tells.
    return sealed(partial(_maximise, traced, domain, single_peaked))(traced.consts, known)


def _maximise(traced: ClosedJaxpr, domain: Domain, single_peaked: bool, inputs: list[Any], known: Any) -> Point:
    evaluate, _ = open_closure(traced)
    grade = roughness(traced, [True])
    rough = grade > SMOOTH
    bends = domain.is_interval and (rough or "argmax" in marks(traced))
    f = partial(evaluate, lax.stop_gradient(inputs))
    u = _search(f, domain, single_peaked, rough, batched_like(jnp.array(0.5), inputs)) if known is None else known
    u = _mark_argmax(u)
    if domain.is_discrete:
        return u
    kink = find_kink(f, u, grade == JUMPY) if bends else None

    def conditions(step: Point, given: Any) -> Point:
        u, kink, inputs = given
        return value_and_condition(partial(evaluate, inputs), domain, u, step, kink)[1]

    free = domain.movable(u) & (u > 0) & (u < 1)
    return domain.move(u, displacement(conditions, free, (u, kink, inputs), domain.is_wide))


def _search(f: Objective, domain: Domain, single_peaked: bool, rough: bool, middle: Scalar) -> Point:
    level, audit, hasty = care.value[:3]
    resolution = _RESOLUTION_ALONE if level is None else (_RESOLUTION - 1) * 4 ** min(level, 3) + 1
    if domain.is_wide:
        best = find_optimum(f, domain, resolution)
        return jnp.where(best.is_sound, best.point, jnp.nan)
    if (single_peaked or hasty) and domain.is_interval and not rough:
        u = (climb_hastily if hasty else climb_smooth)(f, middle)[None]
        u = _mark_promise(u) if single_peaked else u
        if single_peaked and not audit:
            return u
        grid = domain.grid(_AUDIT_RESOLUTION if single_peaked and level is not None else resolution)
        return once(jnp.where(_slopes_toward(f, u[0], np.clip(grid[:, 0], EDGE, 1 - EDGE)), u, jnp.nan))
    peaks = find_peaks(f, domain, resolution, rough=rough)
    u = peaks.best if single_peaked or domain.is_finite else _mark_search(peaks.best)
    failed = ~peaks.converged | jnp.isnan(peaks.grid_values).any()
    failed |= jnp.array([(u[i] <= 0) | (u[i] >= 1) for i in domain.unbounded], bool).any()
    if single_peaked and domain.is_interval:
        u = _mark_promise(u)
        failed |= audit and has_valley(peaks.grid_values)
    return jnp.where(failed, jnp.nan, u)


def _slopes_toward(f: Objective, x: Scalar, grid: Float[Any, " grid"]) -> Bool[Array, ""]:
    """Whether `f` is defined at every point of the grid, and nowhere rises away from `x`."""

    def test(points: Array) -> Bool[Array, ""]:
        values, slopes = jax.vmap(partial(value_and_slope, f))(points)
        return (((slopes * (x - points) >= 0) | (jnp.abs(x - points) < 1e-6)) & ~jnp.isnan(values)).all()

    if len(grid) != _RESOLUTION:
        return test(grid)

    # This runs at every evaluation. Under `vmap`, a loop vectorises across the batch, and a reduction does not.
    def step(passed: Array, points: Array) -> tuple[Array, None]:
        return jax.tree.reduce(jnp.logical_and, [test(point[None]) for point in points], passed), None

    return lax.scan(step, x == x, grid.reshape(-1, 3))[0]
