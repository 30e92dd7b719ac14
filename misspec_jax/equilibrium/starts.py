"""Propose equilibria by Newton's method on the optimality conditions, from many starts.

A start's atoms are best replies to scattered points, so they begin on peaks, and plain Newton steps
reach unstable equilibria as readily as stable ones.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool

from ..numerics.ascent import climb_many
from ..numerics.control import batched_like, repeat, select, take
from ..numerics.domain import Point
from ..numerics.peaks import find_peaks
from ..numerics.spaces import Params
from ..problem.choosers import Problem
from ..problem.mixtures import Mixture, Profile, pure, replaced
from .candidates import Candidates, beats_all, concatenate, distinct, tidy
from .plan import COARSE_GRID, Method, Plan
from .polish import has_twins, polish
from .seeds import BATCH, Seeds, pick, scatter, supports_to_try
from .status import Flag, flag

_ROUNDS = 4


def _begin(problem: Problem, plan: Plan, movers: list[int], seeds: Seeds, p: Params) -> Profile:
    """Move a scattered profile onto peaks. Variants differ in who replies, and for how many rounds."""

    def reply(i: int, profile: Profile, near: Point) -> tuple[Array, Array]:
        """The highest peaks in order, and which of them exist."""
        f, domain = problem.objective(i, profile, p), problem.domains[i]
        if plan.single[i] and not domain.is_interval:
            return climb_many(f, domain, domain.clip(jnp.clip(near, 0.02, 0.98)))[0][None], jnp.ones(1, bool)
        peaks = find_peaks(f, domain, COARSE_GRID, keep=len(profile[i].weights))
        values, order = lax.top_k(peaks.values, len(profile[i].weights))
        return peaks.points[order], values > -jnp.inf

    def update(i: int, turn: Array, profile: Profile) -> Profile:
        own, mixes = profile[i], seeds.sizes[i] > 1

        def against(target: tuple[Point, ...]) -> Profile:
            rivals = tuple(pure(x).padded(len(other.weights)) for x, other in zip(target, profile, strict=True))
            return replaced(select(mixes, rivals, profile), i, own)

        peaks, exist = jax.vmap(lambda target, near: reply(i, against(target), near))(seeds.targets[i], own.atoms)
        # A likely support is the best peaks against one point, or the best peak against each of several.
        together = exist[0] & ((seeds.variant > 3) | problem.domains[i].is_discrete)
        atoms = jnp.where(together[:, None], peaks[0], peaks[:, 0])
        iterates = seeds.variant % 3 == 2
        follows = (turn == 1) & ((seeds.sizes > 1).any() | (seeds.variant % 3 == (i >= len(problem.agents))))
        moves = jnp.where(mixes, (turn == 0) & (seeds.variant > 1), follows | iterates)
        return replaced(profile, i, own._replace(atoms=jnp.where(moves, atoms, own.atoms)))

    def all_update(turn: Array, profile: Profile) -> Profile:
        for i in reversed(movers):
            profile = update(i, turn, profile)
        return profile

    return tuple(map(tidy, problem.domains, lax.fori_loop(0, _ROUNDS, all_update, seeds.profile)))


_Progress = tuple[Candidates, Array]  # What has been found, and after how many batches the last of it was.


def _between_known(problem: Problem, plan: Plan, known: Candidates, seeds: Seeds) -> Profile:
    """A start made from two equilibria. An unstable one often lies between them, and a close twin beside one."""
    picks = (seeds.chances[:2] * known.found.sum()).astype(int)
    share, unite = jnp.where(seeds.chances[2] < 0.7, 0.5, 1.4 * seeds.chances[3] - 0.2), seeds.variant % 2 == 1

    def combine(i: int) -> Mixture:
        domain, (first, second) = problem.domains[i], (take(known.profiles[i], pick) for pick in picks)
        jitter = jnp.where(picks[0] == picks[1], 0.1 * seeds.chances[3] ** 2, 0) * (
            seeds.profile[i].atoms - first.atoms
        )
        atoms = jnp.where(domain.continuous, first.atoms + share * (second.atoms - first.atoms) + jitter, first.atoms)
        blend = Mixture(jax.vmap(domain.clip)(atoms), first.weights)
        if plan.single[i]:
            return blend
        # Or give the first equilibrium one more atom, from the second.
        spare = np.arange(len(first.weights)) == (first.weights > 0).sum()
        weights = jnp.where(spare, first.weights.max(), first.weights)
        union = Mixture(jnp.where(spare[:, None], second.atoms[0], first.atoms), weights / weights.sum())
        apart = jnp.abs(first.atoms - second.atoms[0]).max(1).min() > 1e-2
        return tidy(domain, select(unite & apart, union, blend))

    return tuple(map(combine, range(len(problem.choosers))))


def from_starts(
    problem: Problem, plan: Plan, method: Method, known: Candidates | None, p: Params, effort: Array
) -> Candidates:
    """Add to `known` what at least `effort` starts find. They go on until the later half of them finds nothing new."""
    table, cycle = scatter(problem, method), len(supports_to_try(problem, method))
    finite = [i for i, domain in enumerate(problem.domains) if domain.is_discrete]
    most, least = len(table.variant) // BATCH, jnp.maximum(effort, cycle)
    movers = [i for i in range(len(problem.choosers)) if not (cycle and i in finite)]

    def attempt(start: Profile) -> tuple[Profile, Array, Array]:
        """The profile reached, whether it is a candidate, and whether it may be degenerate."""
        end = polish(problem, start, p)
        best = jnp.array([beats_all(problem, i, end.profile, p) for i in finite], bool)
        apart = ~jnp.array([has_twins(mixture) for mixture in end.profile]).any()
        # Where this point of a continuum fails, another may pass.
        loose = (end.singular & end.converged) | (~end.converged & (end.misfit < 1e-12) & best.all() & apart)
        return end.profile, end.converged & best.all(), loose

    def unfinished(batch: Array, state: _Progress) -> Bool[Array, ""]:
        wanted = (batch * BATCH < least) | (batch < 2 * state[1])
        return wanted & (batch < most) & (state[0].flags & int(Flag.OVERFLOW | Flag.INVALID) == 0)

    def add_batch(batch: Array, state: _Progress) -> _Progress:
        so_far, seeds = state[0], pick(table, batch * BATCH + jnp.arange(BATCH))
        starts = jax.vmap(lambda x: _begin(problem, plan, movers, x, p))(seeds)
        if not problem.is_finite:
            derived = jax.vmap(lambda x: _between_known(problem, plan, so_far, x))(seeds)
            starts = jax.tree.map(lambda *x: jnp.concatenate(x), starts, derived)
        profiles, found, loose = jax.vmap(attempt)(starts)
        new = Candidates(profiles, found, so_far.flags | flag(Flag.DEGENERATE, loose))
        merged = distinct(concatenate([so_far, new], method.slots), plan.capacity)
        latest = jnp.where(merged.found.sum() > so_far.found.sum(), batch + 1, state[1])
        return select(unfinished(batch, state), (merged, latest), state)

    if known is None:
        blank = jax.tree.map(lambda x: jnp.repeat(x[:1], plan.capacity, 0), table.profile)
        known = Candidates(blank, jnp.zeros(plan.capacity, bool), jnp.zeros((), int))
    found, latest = repeat(add_batch, batched_like((known, jnp.zeros((), int)), dict(p)), unfinished)
    return found._replace(flags=found.flags | flag(Flag.UNRESOLVED, 4 * latest > 3 * most))
