"""Newton's method on the optimality conditions, with the supports fixed. It also converges onto a continuum."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from ..numerics.ascent import Scalar, is_held, step_size
from ..numerics.control import batched_like, repeat, select
from ..numerics.domain import Domain, Point
from ..numerics.linear import Vector, shortest_step
from ..numerics.spaces import Params
from ..problem.choosers import Problem
from ..problem.mixtures import Mixture, Profile
from .candidates import canonical
from .conditions import Layout, Local, linearise

_MOST_STEPS = 60
_LONGEST_STEP = 0.4


class Polished(NamedTuple):
    profile: Profile
    size: Scalar
    finished: Bool[Array, ""]
    converged: Bool[Array, ""]
    misfit: Scalar  # The largest residual, as a step.
    singular: Bool[Array, ""]


Pin = Callable[[Profile], Scalar]


def _stop_short(domain: Domain, old: Point, new: Point) -> Point:
    """Approach a bound in stages, since from a barrier Newton's method returns only slowly."""
    low, high = jnp.where(old < 1e-4, 0, old / 10), jnp.where(old > 1 - 1e-4, 1, 1 - (1 - old) / 10)
    return domain.clip(jnp.where(domain.continuous, jnp.where(new < 0, low, jnp.where(new > 1, high, new)), old))


def _advance(layout: Layout, profile: Profile, step: Vector) -> Profile:
    """Take as much of a step as keeps every weight positive."""
    length = jnp.minimum(1, _LONGEST_STEP / jnp.abs(step).max())
    for old, new in zip(profile, layout.move(profile, layout.split(step)), strict=True):
        to_zero = jnp.where(new.weights < old.weights, old.weights / (old.weights - new.weights), jnp.inf)
        length = jnp.minimum(length, 0.9 * to_zero.min())
    moved = zip(layout.domains, profile, layout.move(profile, layout.split(length * step)), strict=True)
    return tuple(
        canonical(Mixture(jax.vmap(partial(_stop_short, domain))(old.atoms, new.atoms), new.weights))
        for domain, old, new in moved
    )


def _has_collapsed(mixture: Mixture) -> Bool[Array, ""]:
    """Whether a weight has vanished or two atoms have met, so that a smaller support is the one to try."""
    used = mixture.weights > 0
    close = jnp.abs(mixture.atoms[:, None] - mixture.atoms).max(-1) < 1e-6
    twins = close & used & used[:, None] & np.tri(len(used), k=-1, dtype=bool)
    return twins.any() | (used & (mixture.weights < 1e-10)).any()


def scaled_system(local: Local, rows: Bool[Array, " n"], columns: Bool[Array, " n"]) -> tuple[Array, Array]:
    """Each condition against its own largest slope, unless that is mere rounding beside its chooser's others."""
    xp = local.residual.__array_namespace__()
    matrix, residual = xp.where(rows[:, None] & columns, local.matrix, 0), xp.where(rows, local.residual, 0)
    blocks = zip(local.layout.split(xp.abs(matrix).max(1)), local.layout.split(xp.abs(residual)), strict=True)
    sizes = xp.concatenate([xp.maximum(x, 1e-6 * xp.maximum(x.max(), r)) for x, r in blocks if len(x)]) + 1e-300
    return matrix / sizes[:, None], residual / sizes


def polish(problem: Problem, start: Profile, p: Params, pin: Pin | None = None) -> Polished:
    """The profile reached, and whether the conditions hold there. `pin` is one more, which comes first."""

    def step(_: Array, state: Polished) -> Polished:
        local = linearise(problem, state.profile, (None,) * len(start), p)
        layout, free = local.layout, local.movable & ~is_held(local.position, local.residual)
        matrix, residual = scaled_system(local, free, free)
        if pin is not None:
            miss, slope = jax.value_and_grad(lambda v: 100 * pin(layout.move(state.profile, layout.split(v))))(
                0.0 * free
            )
            matrix, residual = jnp.vstack([matrix, jnp.where(free, -slope, 0)]), jnp.append(residual, miss)
        full, singular = shortest_step(matrix, residual, free)
        size, moved = step_size(local.position, full), _advance(layout, state.profile, full)
        failed = jnp.array([*map(_has_collapsed, moved), ~jnp.isfinite(size)]).any()
        stopped, misfit = (size < 1e-10) | ((size < 1e-8) & (size > state.size / 2)), jnp.abs(residual).max()
        converged = stopped & ~failed & (misfit < 1e-7)
        return select(state.finished, state, Polished(moved, size, stopped | failed, converged, misfit, singular))

    no = jnp.array(False)
    if Layout(problem, start).size == 0:
        return Polished(start, jnp.zeros(()), ~no, ~no, jnp.zeros(()), no)
    first = batched_like(Polished(start, jnp.array(jnp.inf), no, no, jnp.array(jnp.inf), no), (start, dict(p)))
    return repeat(step, first, lambda count, state: ~state.finished & (count < _MOST_STEPS))
