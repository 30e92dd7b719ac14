"""Newton's method on the optimality conditions, with the supports fixed."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from ..numerics.ascent import Scalar, is_held, step_size
from ..numerics.control import batched_like, repeat, select
from ..numerics.domain import Domain, Point
from ..numerics.linear import Vector, invert, restrict
from ..numerics.spaces import Params
from ..problem.choosers import Mixture, Problem, Profile
from .candidates import canonical
from .conditions import Layout, linearise

_MOST_STEPS = 60
_LONGEST_STEP = 0.4


class _State(NamedTuple):
    profile: Profile
    size: Scalar
    finished: Bool[Array, ""]
    converged: Bool[Array, ""]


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


def polish(problem: Problem, start: Profile, p: Params) -> tuple[Profile, Bool[Array, ""]]:
    """The profile reached, and whether the conditions hold there."""

    def step(_: Array, state: _State) -> _State:
        local = linearise(problem, state.profile, (None,) * len(start), p)
        free = local.movable & ~is_held(local.position, local.residual)
        full = invert(restrict(local.matrix, free))[0] @ jnp.where(free, local.residual, 0)
        size, moved = step_size(local.position, full), _advance(local.layout, state.profile, full)
        failed = jnp.array([*map(_has_collapsed, moved), ~jnp.isfinite(size)]).any()
        converged = (size < 1e-10) | ((size < 1e-8) & (size > state.size / 2))
        return select(state.finished, state, _State(moved, size, converged | failed, converged & ~failed))

    first = batched_like(_State(start, jnp.array(jnp.inf), jnp.array(False), jnp.array(False)), (start, dict(p)))
    last = repeat(step, first, lambda count, state: ~state.finished & (count < _MOST_STEPS))
    return last.profile, last.converged
