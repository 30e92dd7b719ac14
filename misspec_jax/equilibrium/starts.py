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

from ..numerics.ascent import climb_many, is_held, step_size
from ..numerics.control import batched_like, repeat, select
from ..numerics.domain import Domain, Point
from ..numerics.linear import invert, restrict
from ..numerics.peaks import find_peaks
from ..numerics.spaces import Params
from ..problem.choosers import Mixture, Problem, Profile, pure
from .candidates import Candidates, canonical, concatenate, distinct
from .conditions import linearise
from .plan import COARSE_GRID, EXHAUSTIVE, Method, Plan

_BATCH = 16
_ROUNDS = 4
_NEWTON_STEPS = 60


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


def _seeds(problem: Problem, method: Method) -> _Seeds:
    rng, patterns, index = np.random.default_rng(0), _patterns(problem, method), np.arange(EXHAUSTIVE)
    sizes = patterns[index % len(patterns)]

    def atoms(domain: Domain, slots: int, seed: int) -> np.ndarray:
        if domain.is_finite and slots <= domain.levels[0]:
            return np.array([rng.choice(domain.levels[0], slots, replace=False) for _ in index], float)[..., None]
        return np.stack([domain.scatter(EXHAUSTIVE, seed + slot) for slot in range(slots)], 1)

    def mixture(i: int) -> Mixture:
        slots = method.slots[i]
        weights = (0.1 + rng.exponential(size=(EXHAUSTIVE, slots))) * (np.arange(slots) < sizes[:, i, None])
        return Mixture(jnp.asarray(atoms(problem.domains[i], slots, 100 * i)), weights / weights.sum(1, keepdims=True))

    targets = tuple(atoms(problem.domains[1 - i], method.slots[i], 1000 + 100 * i) for i in (0, 1))
    return jax.tree.map(jnp.asarray, _Seeds((mixture(0), mixture(1)), targets, sizes, rng.integers(0, 6, EXHAUSTIVE)))


def _begin(problem: Problem, plan: Plan, seeds: _Seeds, p: Params) -> Profile:
    """Move a scattered profile onto peaks. Variants differ in who replies, and for how many rounds."""

    def reply(i: int, profile: Profile, near: Point) -> Point:
        f, domain = problem.objective(i, profile, p), problem.domains[i]
        if plan.single[i] and not domain.is_interval:
            return climb_many(f, domain, domain.clip(jnp.clip(near, 0.02, 0.98)))[0]
        return find_peaks(f, domain, COARSE_GRID).best

    def update(i: int, turn: Array, profile: Profile) -> Profile:
        own, other, mixes = profile[i], profile[1 - i], seeds.sizes[i] > 1

        def against(target: Point) -> Profile:
            rival = select(mixes, pure(target).padded(len(other.weights)), other)
            return (own, rival) if i == 0 else (rival, own)

        if problem.domains[i].is_finite:  # The points that are nearly best together are the likely supports.
            values = jax.vmap(problem.objective(i, against(seeds.targets[i][0]), p))(problem.domains[i].grid(0))
            atoms = lax.top_k(values, len(own.weights))[1].astype(float)[:, None]
        else:
            atoms = jax.vmap(lambda target, near: reply(i, against(target), near))(seeds.targets[i], own.atoms)
        iterates = seeds.variant % 3 == 2
        follows = (turn == 1) & ((seeds.sizes[1 - i] > 1) | (seeds.variant % 3 == i))
        moves = jnp.where(mixes, (turn == 0) & (seeds.variant > 1), follows | iterates)
        own = own._replace(atoms=jnp.where(moves, atoms, own.atoms))
        return (own, other) if i == 0 else (other, own)

    profile = lax.fori_loop(0, _ROUNDS, lambda turn, x: update(0, turn, update(1, turn, x)), seeds.profile)
    return tuple(map(canonical, profile))


def _stop_short(domain: Domain, old: Point, new: Point) -> Point:
    """Approach a bound in stages, since from a barrier Newton's method returns only slowly."""
    low, high = jnp.where(old < 1e-4, 0, old / 10), jnp.where(old > 1 - 1e-4, 1, 1 - (1 - old) / 10)
    return domain.clip(jnp.where(domain.continuous, jnp.where(new < 0, low, jnp.where(new > 1, high, new)), old))


def polish(problem: Problem, start: Profile, p: Params) -> tuple[Profile, Bool[Array, ""]]:
    """Newton's method with the supports fixed. Also says whether it converged."""
    State = tuple[Profile, Array, Array, Array]

    def step(count: Array, state: State) -> State:
        profile, last, finished, _ = state
        local = linearise(problem, profile, (None,) * len(profile), p)
        free = local.movable & ~is_held(local.position, local.residual)
        full = invert(restrict(local.matrix, free))[0] @ jnp.where(free, local.residual, 0)
        size = step_size(local.position, full)
        target = local.layout.move(profile, local.layout.split(full))
        to_zero = [jnp.where(n.weights < o.weights, o.weights / (o.weights - n.weights), 2).min() for o, n in zip(profile, target, strict=True)]
        length = jnp.minimum(jnp.minimum(1, 0.9 * jnp.array(to_zero).min()), 0.4 / jnp.abs(full).max())
        moved = tuple(
            canonical(Mixture(jax.vmap(lambda x, y, d=domain: _stop_short(d, x, y))(old.atoms, new.atoms), new.weights))
            for domain, old, new in zip(problem.domains, profile, local.layout.move(profile, local.layout.split(length * full)), strict=True)
        )
        converged = (size < 1e-10) | ((size < 1e-8) & (size > last / 2))
        vanishing = jnp.array([((m.weights > 0) & (m.weights < 1e-10)).any() for m in profile]).any()
        return select(finished, state, (moved, size, converged | vanishing | ~jnp.isfinite(size), converged & ~vanishing))

    no = jnp.array(False)
    profile, _, _, converged = repeat(step, batched_like((start, jnp.array(jnp.inf), no, no), (start, dict(p))), lambda n, s: ~s[2] & (n < _NEWTON_STEPS))
    return profile, converged & ~jnp.array([_has_twin_atoms(m) for m in profile]).any()


def _has_twin_atoms(mixture: Mixture) -> Bool[Array, ""]:
    used = mixture.weights > 0
    close = jnp.abs(mixture.atoms[:, None] - mixture.atoms).max(-1) < 1e-6
    return (close & used & used[:, None] & np.tri(len(used), k=-1, dtype=bool)).any()


def from_starts(problem: Problem, plan: Plan, method: Method, known: Candidates | None, p: Params, effort: Array) -> Candidates:
    """Add to `known` what `effort` starts find."""
    seeds = _seeds(problem, method)

    def run(index: Array) -> tuple[Profile, Array]:
        start = _begin(problem, plan, jax.tree.map(lambda x: x[index], seeds), p)
        return polish(problem, start, p)

    def add_batch(batch: Array, so_far: Candidates) -> Candidates:
        new = Candidates(*jax.vmap(run)(batch * _BATCH + jnp.arange(_BATCH)), so_far.flags)
        return distinct(concatenate([so_far, new], method.slots), plan.capacity)

    if known is None:
        blank = jax.tree.map(lambda x: jnp.repeat(x[:1], plan.capacity, 0), seeds.profile)
        known = Candidates(blank, jnp.zeros(plan.capacity, bool), jnp.zeros((), int))
    return lax.fori_loop(0, (effort + _BATCH - 1) // _BATCH, add_batch, known)
