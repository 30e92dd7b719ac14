"""Turn one candidate into a verified, classified and described equilibrium."""

from functools import reduce
from operator import and_, or_
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from ..numerics.ascent import Scalar
from ..numerics.spaces import Params
from ..problem.choosers import Problem
from ..problem.mixtures import Profile, pure, replaced
from .candidates import canonical
from .classify import classify, touches_a_nested_bound
from .conditions import Kinks, find_kinks, linearise
from .plan import Plan
from .results import ACTION_FIELDS, BELIEF_FIELDS, Equilibrium, Players
from .status import Flag, Flags, flag
from .verify import INTEGRATION_TOLERANCE, Standing, audit, stand


class Anchor(NamedTuple):
    """What the derivatives of an equilibrium are computed from."""

    profile: Profile
    kinks: Kinks
    free: Bool[Array, " n"]
    rows: Int[Array, " n"] | None = None  # The condition that fixes each free unknown, where it is not its own.


class Found(NamedTuple):
    players: Players  # Batched over slots, the equilibria first and in order.
    anchors: Anchor
    size: Int[Array, ""]
    flags: Flags
    status: Int[Array, ""]
    coverage: Int[Array, ""]


class Judged(NamedTuple):
    players: tuple[Equilibrium, ...]
    anchor: Anchor
    passed: Bool[Array, ""]
    stationary: Bool[Array, ""]
    sign: Int[Array, ""]
    refutable: Bool[Array, ""]
    flags: Flags


def mixtures(problem: Problem, seat: int, profile: Profile, p: Params) -> dict[str, Any]:
    """One agent's atoms, weights and means, in the user's terms."""
    agent, held = problem.agents[seat], problem.held(seat, profile)
    played = problem.choices[seat].reported(agent, held, problem.plays(profile, p), p)
    fields = agent.extras(problem.plays(profile, p), p)
    for side, mixture, names in ((agent.actions, played, ACTION_FIELDS), (agent.beliefs, held, BELIEF_FIELDS)):
        values = (*side.shown(mixture, p)[:2], side.mean(mixture, p)) if side.space else (None,) * 3
        fields |= dict(zip(names, values, strict=True))
    return fields


def accounts(problem: Problem, seat: int, profile: Profile, p: Params, earned: list[Scalar]) -> dict[str, Scalar]:
    """One agent's payoffs and divergence, given what each chooser earns."""
    agent, held, plays = problem.agents[seat], problem.held(seat, profile), problem.plays(profile, p)
    maximises = agent.given.choice is None and agent.given.has_payoff and not agent.axis
    fitter = problem.statistician(seat)
    return dict(
        divergence=agent.divergence(held.atoms[0], plays, p) if fitter is None else 0 - earned[fitter],
        welfare=agent.welfare(held, plays, p),
        perceived_welfare=earned[seat] if maximises else agent.utility(held, plays, p),
    )


def is_self_confirming(divergence: Array, scale: Any, error: Any) -> Bool[Array, "..."]:
    return jnp.abs(divergence) <= 1e-12 * jnp.minimum(scale, 1) + 1e-14 + 10 * error


def _is_refutable(problem: Problem, plan: Plan, profile: Profile, p: Params) -> Bool[Array, ""]:
    """Whether one try of another action could rule a belief out, however rare the try."""

    def refutes(seat: int, i: int) -> Array:
        def fit(action: Array) -> Array:
            return profile[i].average(problem.objective(i, replaced(profile, seat, pure(action)), p))

        return (jax.vmap(fit)(problem.domains[seat].grid(plan.resolution)) == -jnp.inf).any()

    seats = range(len(problem.agents))
    fitters = [
        i
        for i in range(len(seats), len(profile))
        if not problem.domains[i].continuous.all() or "cliff" in problem.marks
    ]
    return jnp.array([refutes(seat, i) for seat in seats for i in fitters], bool).any()


def _integration_error(problem: Problem, standings: list[Standing], welfare: list[Scalar], errors: Array) -> Scalar:
    players = len(problem.agents)
    sizes = [acting.scale + jnp.abs(acting.value) for acting in standings[:players]]
    # A divergence is a pure number, and its rounding error does not shrink with it.
    sizes += [fitting.scale + 1e-3 for fitting in standings[players:]]
    sizes += [acting.scale + jnp.abs(value) for acting, value in zip(standings, welfare, strict=False)]
    return jnp.where(errors > 0, errors / jnp.stack(sizes), 0).max()


def examine(problem: Problem, plan: Plan, candidate: Profile, p: Params) -> tuple[Judged, list[Standing]]:
    profile, seats = tuple(map(canonical, candidate)), range(len(problem.agents))
    kinks = find_kinks(problem, profile, p, plan.careful)
    local = linearise(problem, profile, kinks, p)
    errors, flags = audit(problem, profile, p)
    standings = [stand(problem, plan, i, profile, local, p, errors[i]) for i in range(len(profile))]
    character = classify(problem, plan, profile, kinks, local, p)

    books = [accounts(problem, seat, profile, p, [s.value for s in standings]) for seat in seats]
    error = _integration_error(problem, standings, [book["welfare"] for book in books], errors)
    flags |= flag(Flag.INTEGRATION, ~(error <= INTEGRATION_TOLERANCE)) | reduce(or_, [s.flags for s in standings])
    optimal = reduce(and_, [s.gap <= s.noise for s in standings])
    # The edge of a chart is not a point of the space.
    astray = jnp.array(
        [(m.atoms[:, i] % 1 == 0).any() for d, m in zip(problem.domains, profile, strict=True) for i in d.unbounded]
    ).any()
    passed = optimal & character.stationary & ~astray & (flags & ~int(Flag.UNRESOLVED) == 0)
    untied = ~reduce(or_, [s.tied for s in standings])
    flags |= flag(Flag.DEGENERATE, passed & ~(character.isolated & untied)) | flag(Flag.UNRESOLVED, astray & optimal)
    if len(profile) != 2:  # No scan has looked at the other best fits, and one of them may support the actions.
        flags |= flag(Flag.DEGENERATE, jnp.array([s.tied & (s.gap <= s.noise) for s in standings[len(seats) :]]))
    flags = flags & ~flag(Flag.UNRESOLVED, ~optimal) | flag(Flag.UNDERFLOW, passed & character.underflows)
    flags |= flag(Flag.UNRESOLVED, ~passed & (plan.hasty | (optimal & (not plan.careful))))
    if plan.watchful and not plan.careful:
        flags |= flag(Flag.UNRESOLVED, touches_a_nested_bound(problem, profile, p))
    refutable = _is_refutable(problem, plan, profile, p)
    stability = jnp.where(untied & ~refutable, character.stability, 0)

    def describe(seat: int) -> Equilibrium:
        i, zero = problem.statistician(seat), jnp.zeros(())
        regret, scale, slip = (zero, 1, 0) if i is None else (standings[i].regret, standings[i].scale, errors[i])
        return Equilibrium(
            **mixtures(problem, seat, profile, p),
            **books[seat],
            stability=stability,
            regret=standings[seat].regret,
            fit_regret=regret,
            integration_error=error,
            self_confirming=is_self_confirming(books[seat]["divergence"], scale, slip),
            regular=character.regular & untied,
            isolated=character.isolated & untied,
            unique_belief=character.isolated & untied,
            component=jnp.zeros((), int),
        )

    anchor = Anchor(profile, kinks, character.free)
    return Judged(
        tuple(map(describe, seats)), anchor, passed, character.stationary, character.sign, refutable, flags
    ), standings
