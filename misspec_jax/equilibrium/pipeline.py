"""One compiled search at one parameter value: propose, verify and classify, merge, and order."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from ..numerics.control import care, select
from ..numerics.spaces import Params
from ..numerics.structure import JUMPY
from ..problem.choosers import Problem
from ..problem.mixtures import Profile
from .candidates import Candidates, concatenate, distinct, repeats
from .complementarity import from_complementarity
from .judge import Found, Judged, examine
from .ordering import order
from .plan import Plan, method
from .polish import polish
from .scan import scan
from .seeds import supports_to_try
from .slots import each_slot
from .starts import from_starts
from .status import Flag, Status, flag, status_of
from .survey import check_plan
from .turns import from_turns, search_wide


def _propose(problem: Problem, plan: Plan, p: Params, effort: Array) -> Candidates:
    how = method(problem, plan)
    if plan.in_turn:
        return from_turns(problem, plan, p)
    if problem.is_finite and not supports_to_try(problem, how):
        return from_complementarity(problem, how, plan.capacity, p)
    lists = [scan(problem, plan, side, p, effort) for side in how.scans]
    if not plan.careful:
        return lists[0]
    known = distinct(concatenate(lists, how.slots), plan.capacity) if lists else None
    if known and problem.roughness < JUMPY and not all(chooser.linear for chooser in problem.choosers):
        # The scan puts a reply that all but jumps where a linear objective would have it.
        ends = jax.vmap(lambda start: polish(problem, start, p))(known.profiles)
        known = known._replace(profiles=jax.vmap(select)(ends.converged, ends.profile, known.profiles))
    return from_starts(problem, plan, how, known, p, effort) if known is None or how.starts else known


def _skips_a_root(problem: Problem, plan: Plan, candidates: Candidates, judged: Judged) -> Bool[Array, ""]:
    """Whether the drift jumped over zero, at a discontinuity of the model."""
    if problem.roughness < JUMPY or not all(plan.single) or method(problem, plan).starts:
        return jnp.array(False)
    unexplained = candidates.found & ~judged.passed & judged.stationary
    return (candidates.found & ~judged.stationary).any() & ~unexplained.any()


def search(problem: Problem, plan: Plan, p: Params, effort: Array) -> Found:
    def judge(candidate: Profile, p: Params) -> Judged:
        with care(plan.care):
            return examine(problem, plan, candidate, p)[0]

    with care(plan.care):
        if problem.is_wide:
            return search_wide(problem, plan, p)
        candidates = _propose(problem, plan, p, effort)
        flags = candidates.flags | flag(Flag.INVALID, ~problem.is_valid(p))
        flags |= check_plan(problem, plan, p)
    rows, unpack = each_slot(judge, candidates.profiles, dict(p), candidates.found)
    judged = unpack(rows)
    flags |= jnp.bitwise_or.reduce(jnp.where(candidates.found, judged.flags, 0))
    listed = candidates.found & judged.passed
    profiles = judged.anchor.profile
    same = repeats(profiles, listed, 1e-9) | repeats(profiles[: len(problem.agents)], listed, 1e-13)
    # Two equilibria of opposite index that cannot be told apart are about to vanish together.
    flags |= flag(Flag.DEGENERATE, same & (judged.sign[:, None] != judged.sign))
    listed &= ~same.any(1)
    if max(len(mixture.weights[0]) for mixture in profiles) > 1:
        # Where two replies tie at a tangency, rounding can split the mixture in two. It repels on one side.
        mixes = jnp.array([(mixture.weights > 0).sum(1) > 1 for mixture in profiles]).any(0)
        close = repeats(profiles, listed & mixes, 1e-7) & (judged.sign[:, None] != judged.sign)
        flags |= flag(Flag.DEGENERATE, close)
        listed &= ~((close | close.T).any(1) & (judged.sign > 0))
    unbalanced = jnp.where(listed, judged.sign, 0).sum() != 1
    skips = _skips_a_root(problem, plan, candidates, judged)
    ruled_out = (candidates.found & judged.refutable).any() & (not method(problem, plan).starts)
    # The indices need not sum to 1 across a jump. But an equilibrium may sit exactly on it, which the host looks for.
    flags |= flag(Flag.DEGENERATE, skips | plan.jumps)
    flags |= flag(Flag.UNRESOLVED, (flags == 0) & unbalanced & ~ruled_out)
    # More slots would only fill with more points of a continuum.
    flooded = (flags & int(Flag.DEGENERATE) != 0) & (2 * (listed & judged.players[0].isolated).sum() < plan.capacity)
    flags = jnp.where(flooded & (flags & int(Flag.OVERFLOW) != 0), flags ^ int(Flag.OVERFLOW) | int(Flag.BUDGET), flags)
    status = status_of(flags, problem.single_peaked)
    listed &= status < int(Status.INTEGRATION)
    ordered = unpack(rows[places := order(problem, judged.players, listed)])
    twinned = (
        (same & ~repeats(profiles, found=jnp.ones_like(listed), tolerance=1e-6)).any(0)[places]
        if plan.careful
        else False
    )
    # Which points belong together is for the deeper search to say.
    component = jnp.where(ordered.players[0].isolated, jnp.arange(len(listed)), -1)
    players = tuple(
        replace(x, component=component, unique_belief=x.unique_belief & jnp.logical_not(twinned))
        for x in ordered.players
    )
    return Found(players, ordered.anchor, listed.sum(), flags, status, jnp.array(int(method(problem, plan).coverage)))
