"""Propose equilibria by Newton's method on the optimality conditions, from many starts.

Each start fixes how many atoms every chooser uses. Its atoms are best replies to scattered points, so they begin on
peaks, and plain Newton steps reach unstable equilibria as readily as stable ones.
"""

from itertools import product
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ..numerics.ascent import climb_many
from ..numerics.control import batched_like, repeat, select, take
from ..numerics.domain import Domain, Point
from ..numerics.peaks import find_peaks
from ..numerics.spaces import Params
from ..problem.choosers import Mixture, Problem, Profile, pure
from .candidates import Candidates, canonical, concatenate, distinct
from .plan import COARSE_GRID, EXHAUSTIVE, Method, Plan
from .polish import polish
from .status import Flag, flag

_BATCH = 16
_ROUNDS = 4


def _patterns(problem: Problem, method: Method) -> Int[np.ndarray, "pattern chooser"]:
    """The numbers of atoms that no scan or enumeration covers, the smallest more often."""

    def is_covered(sizes: tuple[int, ...]) -> bool:
        if method.support:
            return sizes[0] != sizes[1] or sizes[0] <= method.support
        return any(max(sizes) <= 2 and (sizes[i] == 1 or problem.domains[i].is_finite) for i in method.scans)

    def is_generic(sizes: tuple[int, ...]) -> bool:
        """Whether the other chooser has enough unknowns to keep these atoms tied."""
        return all(sizes[i] <= sizes[1 - i] * (problem.domains[1 - i].freedom + 1) for i in (0, 1))

    every = list(product(*(range(1, n + 1) for n in method.slots)))
    wanted = [sizes for sizes in every if is_generic(sizes) and not is_covered(sizes)] or every
    least = min(map(sum, wanted))
    return np.array([sizes for sizes in wanted for _ in range(max(1, 4 >> (sum(sizes) - least)))])


class _Seeds(NamedTuple):
    profile: Profile
    targets: tuple[Float[Array, "slot dim"], ...]  # For each chooser, the opposing points that its atoms answer.
    sizes: Int[Array, " chooser"]
    variant: Int[Array, ""]
    chances: Float[Array, " 4"]


def _seeds(problem: Problem, method: Method) -> _Seeds:
    rng, patterns, index = np.random.default_rng(0), _patterns(problem, method), np.arange(EXHAUSTIVE)
    sizes = patterns[index % len(patterns)]

    def atoms(domain: Domain, slots: int, seed: int) -> np.ndarray:
        if domain.is_finite and slots <= domain.levels[0]:
            return np.array([rng.choice(domain.levels[0], slots, replace=False) for _ in index], float)[..., None]
        # Sobol sequences with different seeds move in step, so each is shuffled within batches.
        orders = [rng.permuted(index.reshape(-1, _BATCH), axis=1).ravel() for _ in range(slots)]
        return np.stack([domain.scatter(EXHAUSTIVE, seed + slot)[order] for slot, order in enumerate(orders)], 1)

    def mixture(i: int) -> Mixture:
        slots = method.slots[i]
        weights = (0.1 + rng.exponential(size=(EXHAUSTIVE, slots))) * (np.arange(slots) < sizes[:, i, None])
        return Mixture(jnp.asarray(atoms(problem.domains[i], slots, 100 * i)), weights / weights.sum(1, keepdims=True))

    targets = tuple(atoms(problem.domains[1 - i], method.slots[i], 1000 + 100 * i) for i in (0, 1))
    rest = (targets, sizes, rng.integers(0, 6, EXHAUSTIVE), rng.random((EXHAUSTIVE, 4)))
    return _Seeds(*jax.tree.map(jnp.asarray, ((mixture(0), mixture(1)), *rest)))


def _begin(problem: Problem, plan: Plan, seeds: _Seeds, p: Params) -> Profile:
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
        own, other, mixes = profile[i], profile[1 - i], seeds.sizes[i] > 1

        def against(target: Point) -> Profile:
            rival = select(mixes, pure(target).padded(len(other.weights)), other)
            return (own, rival) if i == 0 else (rival, own)

        peaks, exist = jax.vmap(lambda target, near: reply(i, against(target), near))(seeds.targets[i], own.atoms)
        # A likely support is the best peaks against one point, or the best peak against each of several.
        together = exist[0] & ((seeds.variant > 3) | problem.domains[i].is_finite)
        atoms = jnp.where(together[:, None], peaks[0], peaks[:, 0])
        iterates = seeds.variant % 3 == 2
        follows = (turn == 1) & ((seeds.sizes[1 - i] > 1) | (seeds.variant % 3 == i))
        moves = jnp.where(mixes, (turn == 0) & (seeds.variant > 1), follows | iterates)
        own = own._replace(atoms=jnp.where(moves, atoms, own.atoms))
        return (own, other) if i == 0 else (other, own)

    profile = lax.fori_loop(0, _ROUNDS, lambda turn, x: update(0, turn, update(1, turn, x)), seeds.profile)
    return tuple(map(canonical, profile))


_Progress = tuple[Candidates, Array]  # What has been found, and after how many batches the last of it was.


def _between_known(problem: Problem, plan: Plan, known: Candidates, seeds: _Seeds) -> Profile:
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
        return canonical(select(unite & (jnp.abs(first.atoms - second.atoms[0]).max(1).min() > 1e-2), union, blend))

    return tuple(map(combine, range(len(problem.choosers))))


def from_starts(
    problem: Problem, plan: Plan, method: Method, known: Candidates | None, p: Params, effort: Array
) -> Candidates:
    """Add to `known` what at least `effort` starts find. They go on until the later half of them finds nothing new."""
    table, most = _seeds(problem, method), EXHAUSTIVE // _BATCH

    def unfinished(batch: Array, state: _Progress) -> Bool[Array, ""]:
        wanted = (batch * _BATCH < effort) | (batch < 2 * state[1])
        return wanted & (batch < most) & (state[0].flags & int(Flag.OVERFLOW | Flag.INVALID) == 0)

    def add_batch(batch: Array, state: _Progress) -> _Progress:
        so_far, seeds = state[0], take(table, batch * _BATCH + jnp.arange(_BATCH))
        fresh = jax.vmap(lambda x: _begin(problem, plan, x, p))(seeds)
        derived = jax.vmap(lambda x: _between_known(problem, plan, so_far, x))(seeds)
        starts = jax.tree.map(lambda *x: jnp.concatenate(x), fresh, derived)
        new = Candidates(*jax.vmap(lambda start: polish(problem, start, p))(starts), so_far.flags)
        merged = distinct(concatenate([so_far, new], method.slots), plan.capacity)
        latest = jnp.where(merged.found.sum() > so_far.found.sum(), batch + 1, state[1])
        return select(unfinished(batch, state), (merged, latest), state)

    if known is None:
        blank = jax.tree.map(lambda x: jnp.repeat(x[:1], plan.capacity, 0), table.profile)
        known = Candidates(blank, jnp.zeros(plan.capacity, bool), jnp.zeros((), int))
    found, latest = repeat(add_batch, batched_like((known, jnp.zeros((), int)), dict(p)), unfinished)
    return found._replace(flags=found.flags | flag(Flag.UNRESOLVED, 4 * latest > 3 * most))
