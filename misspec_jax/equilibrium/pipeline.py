"""One compiled search at one parameter value: propose, verify and classify, merge, and order."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from ..numerics.control import care
from ..numerics.spaces import Params
from ..numerics.structure import JUMPY
from ..problem.choosers import ACTION, BELIEF, Problem, Profile
from .candidates import Candidates, concatenate, distinct, repeats
from .judge import Judged, examine
from .plan import Plan, method
from .scan import scan
from .slots import each_slot
from .starts import from_starts
from .status import Coverage, Flag, Flags, Status, flag, status_of
from .supports import enumerate_supports
from .survey import check_plan


class Found(NamedTuple):
    judged: Judged  # Batched over slots, the equilibria first and in order.
    size: Int[Array, ""]
    flags: Flags
    status: Int[Array, ""]


def _propose(problem: Problem, plan: Plan, p: Params, effort: Array) -> Candidates:
    how = method(problem, plan)
    lists = [scan(problem, plan, side, p, effort) for side in how.scans]
    if how.support:
        lists.append(enumerate_supports(problem, how.support, plan.capacity + 1, p))
    if not plan.careful:
        return lists[0]
    known = distinct(concatenate(lists, how.slots), plan.capacity) if lists else None
    return from_starts(problem, plan, how, known, p, effort) if known is None or how.starts else known


def _order(problem: Problem, judged: Judged, listed: Bool[Array, " slot"]) -> Int[Array, " slot"]:
    """Listed slots first, by mean action and then mean belief. Entries that differ by rounding count as equal."""
    means = (judged.equilibrium.action, judged.equilibrium.belief)
    keys = jnp.concatenate([jax.vmap(problem.choosers[i].space.flatten)(means[i]) for i in (ACTION, BELIEF)], 1)
    keys = jnp.where(listed[:, None], keys, 0)
    keys = jnp.nan_to_num(jnp.round(1e11 * keys / jnp.abs(keys).max(0)))
    places = np.arange(len(listed))
    before = places[:, None] < places
    for key in [*keys.T[::-1][-16:], ~listed]:
        before = (key[:, None] < key) | ((key[:, None] == key) & before)
    return ((before.sum(0) == places[:, None]) * places).sum(1)


def _skips_a_root(problem: Problem, plan: Plan, candidates: Candidates, judged: Judged) -> Bool[Array, ""]:
    """Whether the drift jumped over zero, at a discontinuity of the model. The indices need not sum to 1 then."""
    if problem.roughness < JUMPY or not all(plan.single) or method(problem, plan).starts:
        return jnp.array(False)
    unexplained = candidates.found & ~judged.passed & judged.stationary
    return (candidates.found & ~judged.stationary).any() & ~unexplained.any()


def search(problem: Problem, plan: Plan, p: Params, effort: Array) -> Found:
    def judge(candidate: Profile, p: Params) -> Judged:
        with care(plan.care):
            return examine(problem, plan, candidate, p)[0]

    with care(plan.care):
        candidates = _propose(problem, plan, p, effort)
        flags = candidates.flags | flag(Flag.INVALID, ~problem.is_valid(p))
        flags |= check_plan(problem, plan, p)
    rows, unpack = each_slot(judge, candidates.profiles, dict(p), candidates.found)
    judged = unpack(rows)
    flags |= jnp.bitwise_or.reduce(jnp.where(candidates.found, judged.flags, 0))
    listed = candidates.found & judged.passed
    profiles = judged.anchor.profile
    same = repeats(profiles, listed, 1e-9) | repeats((profiles[ACTION],), listed, 1e-13)
    # Two equilibria of opposite index that cannot be told apart are about to vanish together.
    flags |= flag(Flag.DEGENERATE, same & (judged.sign[:, None] != judged.sign))
    listed &= ~same.any(1)
    if method(problem, plan).coverage != Coverage.ENUMERATED:
        unbalanced = jnp.where(listed, judged.sign, 0).sum() != 1
        flags |= flag(Flag.UNRESOLVED, (flags == 0) & unbalanced & ~_skips_a_root(problem, plan, candidates, judged))
    status = status_of(flags, problem.single_peaked)
    listed &= status < int(Status.INTEGRATION)
    return Found(unpack(rows[_order(problem, judged, listed)]), listed.sum(), flags, status)
