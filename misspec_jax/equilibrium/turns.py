"""Problems whose choosers can move in turn, as when the data does not depend on the action.

Each has only to find her optimum given those before her, which needs no matrix however large her space is.
"""

import jax
import jax.numpy as jnp

from ..numerics.optimum import Optimum, find_optimum, is_quadratic
from ..numerics.spaces import Params
from ..problem.choosers import Problem
from ..problem.mixtures import Profile, pure, replaced
from .candidates import Candidates
from .judge import Anchor, Found, accounts, is_self_confirming, mixtures
from .plan import Plan
from .results import Equilibrium
from .status import Coverage, Flag, Stability, flag, status_of
from .verify import INTEGRATION_TOLERANCE, audit


def _in_turn(problem: Problem, plan: Plan, p: Params) -> tuple[Profile, list[Optimum]]:
    profile, optima = tuple(pure(jnp.zeros(domain.dim)) for domain in problem.domains), {}
    for i in problem.turns:
        optima[i] = find_optimum(problem.objective(i, profile, p), problem.domains[i], plan.resolution)
        profile = replaced(profile, i, pure(optima[i].point))
    return profile, [optima[i] for i in range(len(profile))]


def from_turns(problem: Problem, plan: Plan, p: Params) -> Candidates:
    profile, optima = _in_turn(problem, plan, p)
    flags = flag(Flag.DEGENERATE, jnp.array([optimum.tied for optimum in optima]))
    return Candidates(jax.tree.map(lambda x: x[None], profile), jnp.ones(1, bool), flags)


def search_wide(problem: Problem, plan: Plan, p: Params) -> Found:
    profile, optima = _in_turn(problem, plan, p)
    best = Optimum(jnp.zeros(0), *(jnp.stack(field) for field in list(zip(*optima, strict=True))[1:]))
    errors, flags = audit(problem, profile, p)
    error = jnp.where(errors > 0, errors / (jnp.abs(best.value).max() + 1e-300), 0).max()
    flags |= flag(Flag.INVALID, jnp.isnan(best.value) | ~problem.is_valid(p)) | flag(Flag.DEGENERATE, best.tied)
    flags |= flag(Flag.UNRESOLVED, ~best.settled) | flag(Flag.INTEGRATION, ~(error <= INTEGRATION_TOLERANCE))
    for i, optimum in enumerate(optima):
        flags |= flag(Flag.SECOND_PEAK << i, optimum.rivalled)
    alone = ~best.tied.any()

    def describe(seat: int) -> Equilibrium:
        i, books = problem.statistician(seat), accounts(problem, seat, profile, p, list(best.value))
        return Equilibrium(
            **mixtures(problem, seat, profile, p),
            **books,
            stability=jnp.where(alone, int(Stability.STABLE), 0),
            regret=best.regret[seat],
            fit_regret=jnp.zeros(()) if i is None else best.regret[i],
            integration_error=error,
            self_confirming=is_self_confirming(books["divergence"], 1, error),
            regular=alone & best.strict.all(),
            isolated=alone,
            unique_belief=alone,
            component=jnp.where(alone, 0, -1),
        )

    status = status_of(flags, problem.single_peaked)
    wide = [(problem.objective(i, profile, p), d) for i, d in enumerate(problem.domains) if d.is_wide]
    coverage = Coverage.SCANNED if all(is_quadratic(*x) for x in wide) else Coverage.SAMPLED
    one = tuple(map(describe, range(len(problem.agents)))), Anchor(profile, (None,) * len(profile), jnp.zeros(0, bool))
    size = best.is_sound.all() & (flags & ~int(Flag.DEGENERATE) == 0)
    players, anchors = jax.tree.map(lambda x: x[None], one)
    return Found(players, anchors, size.astype(int), flags, status, jnp.array(int(coverage)))
