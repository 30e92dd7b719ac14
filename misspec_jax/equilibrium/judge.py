"""Turn one candidate into a verified, classified and described equilibrium."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from ..numerics.spaces import Params
from ..problem.choosers import ACTION, BELIEF, Chooser, Mixture, Problem, Profile, pure
from .candidates import canonical
from .classify import classify
from .conditions import Kinks, find_kinks, linearise
from .plan import Plan
from .results import Equilibrium
from .status import Flag, Flags, flag
from .verify import INTEGRATION_TOLERANCE, Standing, audit, stand


class Anchor(NamedTuple):
    """What the derivatives of an equilibrium are computed from."""

    profile: Profile
    kinks: Kinks
    free: Bool[Array, " n"]


class Judged(NamedTuple):
    equilibrium: Equilibrium
    anchor: Anchor
    passed: Bool[Array, ""]
    stationary: Bool[Array, ""]
    sign: Int[Array, ""]
    flags: Flags


def _in_points(chooser: Chooser, mixture: Mixture, p: Params) -> tuple[Any, Array, Any]:
    """The atoms, weights and mean in the user's terms."""
    points, weights = jax.vmap(lambda u: chooser.space.point(u, p))(mixture.atoms), mixture.weights
    mean = jax.tree.map(lambda x: x[0] if len(x) == 1 else jnp.tensordot(weights, x, 1), points)
    if chooser.domain.is_finite:
        points = jax.vmap(lambda u: chooser.space.point(u, p))(chooser.domain.grid(0))
        weights = jnp.zeros(chooser.domain.levels).at[mixture.atoms[:, 0].astype(int)].add(weights)
    return points, weights, mean


def mixtures(problem: Problem, profile: Profile, p: Params) -> dict[str, Any]:
    actions, weights, action = _in_points(problem.choosers[ACTION], profile[ACTION], p)
    beliefs, belief_weights, belief = _in_points(problem.choosers[BELIEF], profile[BELIEF], p)
    return dict(
        actions=actions, weights=weights, action=action, beliefs=beliefs, belief_weights=belief_weights, belief=belief
    )


def _is_refutable(problem: Problem, plan: Plan, profile: Profile, p: Params) -> Bool[Array, ""]:
    """Whether one try of another action could rule out a belief from a finite set, however rare the try."""
    if problem.domains[BELIEF].continuous.all():
        return jnp.array(False)

    def fit(action: Array) -> Array:
        return profile[BELIEF].average(problem.objective(BELIEF, (pure(action), profile[BELIEF]), p))

    return (jax.vmap(fit)(problem.domains[ACTION].grid(plan.resolution)) == -jnp.inf).any()


def examine(problem: Problem, plan: Plan, candidate: Profile, p: Params) -> tuple[Judged, list[Standing]]:
    profile = tuple(map(canonical, candidate))
    kinks = find_kinks(problem, profile, p, plan.careful)
    local = linearise(problem, profile, kinks, p)
    errors, flags = audit(problem, profile, p)
    standings = [stand(problem, plan, i, profile, local, p, errors[i]) for i in range(len(profile))]
    acting, fitting = standings[ACTION], standings[BELIEF]
    character = classify(problem, plan, profile, kinks, local, p)

    welfare = problem.welfare(profile, p)
    # A divergence is a pure number, and its rounding error does not shrink with it.
    sizes = [acting.scale + jnp.abs(acting.value), fitting.scale + 1e-3, acting.scale + jnp.abs(welfare)]
    error = jnp.where(errors > 0, errors / jnp.stack(sizes), 0).max()
    flags |= flag(Flag.INTEGRATION, ~(error <= INTEGRATION_TOLERANCE)) | acting.flags | fitting.flags
    optimal = jnp.array([s.gap <= s.noise for s in standings]).all()
    # The edge of a chart is not a point of the space.
    astray = jnp.array(
        [(m.atoms[:, i] % 1 == 0).any() for d, m in zip(problem.domains, profile, strict=True) for i in d.unbounded]
    ).any()
    passed = optimal & character.stationary & ~astray & (flags & ~int(Flag.UNRESOLVED) == 0)
    untied = ~acting.tied & ~fitting.tied
    flags |= flag(Flag.DEGENERATE, passed & ~(character.isolated & untied)) | flag(Flag.UNRESOLVED, astray & optimal)
    flags &= ~flag(Flag.UNRESOLVED, ~optimal)
    flags |= flag(Flag.UNRESOLVED, ~passed & (plan.hasty | (optimal & (not plan.careful))))

    equilibrium = Equilibrium(
        **mixtures(problem, profile, p),
        stability=jnp.where(untied & ~_is_refutable(problem, plan, profile, p), character.stability, 0),
        regret=acting.regret,
        fit_regret=fitting.regret,
        integration_error=error,
        divergence=-fitting.value,
        self_confirming=jnp.abs(fitting.value) <= 1e-12 * jnp.minimum(fitting.scale, 1) + 1e-14 + 10 * errors[BELIEF],
        welfare=welfare,
        perceived_welfare=acting.value,
        regular=character.regular & untied,
        isolated=character.isolated & untied,
    )
    return Judged(
        equilibrium, Anchor(profile, kinks, character.free), passed, character.stationary, character.sign, flags
    ), standings
