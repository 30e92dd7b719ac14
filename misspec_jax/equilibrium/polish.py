"""Newton's method on the optimality conditions, with the supports fixed. It also converges onto a continuum."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from ..numerics.ascent import Scalar, climb_rough, is_held, step_size
from ..numerics.control import batched_like, repeat, select
from ..numerics.domain import Domain, Point
from ..numerics.linear import Vector, finite, shortest_step
from ..numerics.separable import chances
from ..numerics.spaces import Params
from ..numerics.stationarity import find_kink
from ..numerics.structure import JUMPY, SMOOTH
from ..problem.choosers import Problem
from ..problem.mixtures import Mixture, Profile, replaced
from .candidates import tidy
from .conditions import Layout, Local, linearise, over_atoms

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


def _shares(domain: Domain, mixture: Mixture) -> Array:
    """What must stay positive. A strategy's chances may pass from one chain to another."""
    return chances(domain, *mixture) if domain.is_table else mixture.weights


def _advance(layout: Layout, profile: Profile, step: Vector) -> Profile:
    """Take as much of a step as keeps every weight positive."""
    length = jnp.minimum(1, _LONGEST_STEP / jnp.abs(step).max())
    for domain, *pair in zip(layout.domains, profile, layout.move(profile, layout.split(step)), strict=True):
        old, new = (_shares(domain, mixture) for mixture in pair)
        to_zero = jnp.where(new < old, old / (old - new), jnp.inf)
        length = jnp.minimum(length, 0.9 * to_zero.min())
    moved = zip(layout.domains, profile, layout.move(profile, layout.split(length * step)), strict=True)
    return tuple(
        tidy(domain, Mixture(jax.vmap(partial(_stop_short, domain))(old.atoms, new.atoms), new.weights))
        for domain, old, new in moved
    )


def has_twins(mixture: Mixture) -> Bool[Array, ""]:
    """Whether two atoms have met, so that a smaller support is the one to try."""
    used = mixture.weights > 0
    close = jnp.abs(mixture.atoms[:, None] - mixture.atoms).max(-1) < 1e-6
    return (close & used & used[:, None] & np.tri(len(used), k=-1, dtype=bool)).any()


def scaled_system(local: Local, rows: Bool[Any, " n"], columns: Bool[Any, " n"]) -> tuple[Any, Any]:
    """Each condition against its own largest slope, unless that is mere rounding beside its chooser's others."""
    xp = local.residual.__array_namespace__()
    matrix, residual = xp.where(rows[:, None] & columns, local.matrix, 0), xp.where(rows, local.residual, 0)
    blocks = zip(local.layout.split(xp.abs(matrix).max(1)), local.layout.split(xp.abs(residual)), strict=True)
    sizes = xp.concatenate([xp.maximum(x, 1e-6 * xp.maximum(x.max(), r)) for x, r in blocks if len(x)]) + 1e-300
    # Indifference is a difference of values, and is no more exact than they are.
    for part, values in zip(local.layout.weights, local.values, strict=True):
        sizes += local.layout.mask(part) * 1e-3 * xp.nan_to_num(xp.abs(values), posinf=0).min()
    with np.errstate(invalid="ignore"):  # An infinite condition becomes NaN on the host too.
        return matrix / sizes[:, None], residual / sizes


def linearise_on_kinks(
    problem: Problem, profile: Profile, p: Params, bends: bool, motion: Params | None = None
) -> Local:
    """Where an atom would climb to a kink or a cliff, its condition is to be there: a zero slope would not do."""
    smooth = (None,) * len(profile)
    local = linearise(problem, profile, smooth, p, motion)
    for i, chooser in enumerate(problem.choosers):
        if bends and chooser.domain.is_interval and not chooser.concave:
            f, own = problem.objective(i, profile, p), local.layout.atoms[i]
            tops = over_atoms(lambda u, f=f: climb_rough(f, u[0], f(u))[None], profile[i].atoms)
            kink = over_atoms(lambda u, f=f: find_kink(f, u, problem.roughness == JUMPY), tops)
            climbed = replaced(profile, i, Mixture(tops, profile[i].weights))
            there = linearise(problem, climbed, (*smooth[:i], kink, *smooth[i + 1 :]), p, motion)
            # An atom that is leaving a kink may still be on its other side.
            leaving = jnp.abs(tops - profile[i].atoms)[:, 0] < 1e-6
            on_kink = (kink.offset > 0) | (kink.cliff is not None and kink.cliff)
            bent = jnp.zeros(local.layout.size, bool).at[own].set(on_kink | leaving)
            residual = there.residual + finite(there.matrix[:, own]) @ (tops - profile[i].atoms).ravel()
            local = local._replace(
                residual=jnp.where(bent, residual, local.residual),
                matrix=jnp.where(bent[:, None], there.matrix, local.matrix),
                push=motion and jnp.where(bent, there.push, local.push),
            )
    return local


def _pinned_step(local: Local, profile: Profile, pin: Pin) -> tuple[Vector, Vector, Bool[Array, ""]]:
    """Along a ridge, a coordinate that only touches a bound must be free to leave it."""
    layout, pressure = local.layout, scaled_system(local, local.movable, local.movable)[1]
    rows = local.movable & ~(is_held(local.position, local.residual) & (jnp.abs(pressure) > 1e-9))
    miss, slope = jax.value_and_grad(lambda v: 100 * pin(layout.move(profile, layout.split(v))))(0.0 * rows)
    matrix, residual = scaled_system(local, rows, rows)
    matrix, residual = jnp.vstack([matrix, -slope * rows]), jnp.append(residual, miss)
    free = rows & ~is_held(local.position, shortest_step(matrix, residual, rows)[0])
    return residual, *shortest_step(matrix * free, residual, free)


def polish(problem: Problem, start: Profile, p: Params, pin: Pin | None = None) -> Polished:
    """The profile reached, and whether the conditions hold there. `pin` is one more, which comes first."""

    def step(_: Array, state: Polished) -> Polished:
        local = linearise_on_kinks(problem, state.profile, p, problem.roughness > SMOOTH)
        if pin is None:
            free = local.movable & ~is_held(local.position, local.residual)
            matrix, residual = scaled_system(local, free, free)
            full, singular = shortest_step(matrix, residual, free)
        else:
            residual, full, singular = _pinned_step(local, state.profile, pin)
        # An atom of a chain may have next to no weight although no chance is small.
        chains = local.layout.mask(
            *(w for w, d in zip(local.layout.weights, problem.domains, strict=True) if d.is_table)
        )
        size = step_size(jnp.where(chains, 0.02, local.position) if chains.any() else local.position, full)
        moved = _advance(local.layout, state.profile, full)
        stopped, misfit = (size < 1e-10) | ((size < 1e-8) & (size > state.size / 2)), jnp.abs(residual).max()
        # If the conditions come to hold while a weight fades, there is a tie with an unused atom to locate.
        lightest = jnp.stack([x.min(where=x > 0, initial=1) for x in map(_shares, problem.domains, moved)]).min()
        faded = lightest < jnp.where(misfit < 1e-7, 1e-14, 1e-10)
        failed = jnp.array([*map(has_twins, moved), faded, ~jnp.isfinite(size)]).any()
        converged = stopped & ~failed & (lightest > 1e-10) & (misfit < 1e-7)
        return select(state.finished, state, Polished(moved, size, stopped | failed, converged, misfit, singular))

    no = jnp.array(False)
    if Layout(problem, start).size == 0:
        return Polished(start, jnp.zeros(()), ~no, ~no, jnp.zeros(()), no)
    most = _MOST_STEPS // 2 if problem.is_finite else _MOST_STEPS  # There are no barriers to creep away from.
    first = batched_like(Polished(start, jnp.array(jnp.inf), no, no, jnp.array(jnp.inf), no), (start, dict(p)))
    return repeat(step, first, lambda count, state: ~state.finished & (count < most))
