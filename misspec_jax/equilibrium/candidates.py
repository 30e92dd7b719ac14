"""Lists of proposed profiles, of fixed length."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from ..numerics.control import take
from ..numerics.domain import Domain
from ..numerics.linear import finite
from ..numerics.peaks import find_peaks
from ..numerics.separable import chain, chances
from ..numerics.spaces import Params
from ..problem.choosers import Problem
from ..problem.mixtures import Mixture, Profile
from .status import Flag, Flags, flag


class Candidates(NamedTuple):
    profiles: Profile  # Batched on the first axis.
    found: Bool[Array, " candidate"]
    flags: Flags


def concatenate(lists: list[Candidates], slots: tuple[int, ...]) -> Candidates:
    def padded(profile: Profile) -> Profile:
        return tuple(mixture.padded(n) for mixture, n in zip(profile, slots, strict=True))

    profiles = jax.tree.map(lambda *x: jnp.concatenate(x), *(jax.vmap(padded)(c.profiles) for c in lists))
    flags = jax.tree.reduce(jnp.bitwise_or, [c.flags for c in lists])
    return Candidates(profiles, jnp.concatenate([c.found for c in lists]), flags)


def first_places(chosen: Bool[Array, " n"], size: int) -> tuple[Int[Array, " size"], Bool[Array, " size"]]:
    """The indices of the first `size` true entries, and which of them are real."""
    return jnp.nonzero(chosen, size=size)[0], jnp.arange(size) < chosen.sum()


def compact(candidates: Candidates, size: int) -> Candidates:
    places, found = first_places(candidates.found, size)
    overflow = flag(Flag.OVERFLOW, candidates.found.sum() > size)
    return Candidates(take(candidates.profiles, places), found, candidates.flags | overflow)


def _same(first: Mixture, second: Mixture, tolerance: float) -> Bool[Array, ""]:
    close = jnp.abs(first.atoms[:, None] - second.atoms).max(-1) <= tolerance
    if len(first.weights) == 1:
        return close[0, 0]
    return (jnp.abs(close @ second.weights - first.weights) <= 10 * tolerance).all(where=first.weights > 0)


def repeats(mixtures: Profile, found: Bool[Array, " n"], tolerance: float) -> Bool[Array, "n n"]:
    """Which entries have the same mixtures as which earlier ones, in unit coordinates and in weights."""
    pairs = jax.vmap(jax.vmap(partial(_same, tolerance=tolerance), (None, 0)), (0, None))
    same = jax.tree.reduce(jnp.logical_and, [pairs(mixture, mixture) for mixture in mixtures])
    return same & found & found[:, None] & np.tri(len(found), k=-1, dtype=bool)


def distinct(candidates: Candidates, size: int) -> Candidates:
    if len(candidates.found) > (most := 2 * size + 32):
        candidates = compact(candidates, most)
    found = candidates.found & ~repeats(candidates.profiles, candidates.found, 1e-11).any(1)
    return compact(candidates._replace(found=found), size)


def canonical(mixture: Mixture) -> Mixture:
    """Used atoms first, in ascending order; unused ones repeat the first."""
    if len(mixture.weights) == 1:
        return mixture
    atoms, weights = take(mixture, jnp.lexsort([*jnp.round(mixture.atoms, 8).T[::-1], mixture.weights <= 0]))
    return Mixture(jnp.where(weights[:, None] > 0, atoms, atoms[0]), weights)


def tidy(domain: Domain, mixture: Mixture) -> Mixture:
    """`canonical`, and of strategies a chain."""
    if domain.is_table and len(mixture.weights) > 1:
        return Mixture(*chain(chances(domain, *mixture), len(mixture.weights)))
    return canonical(mixture)


def beats_all(problem: Problem, i: int, profile: Profile, p: Params) -> Bool[Array, ""]:
    """A loose first test of a finite chooser, so that the many roots on irrelevant supports take no slots."""
    f, domain = problem.objective(i, profile, p), problem.domains[i]
    if domain.is_table:
        top, used = find_peaks(f, domain, 0).values[0], jax.vmap(f)(profile[i].atoms)
        return ~(used.min(where=profile[i].weights > 0, initial=jnp.inf) < top - 1e-7 * finite(jnp.abs(top)) - 1e-12)
    values = jax.vmap(f)(domain.grid(0))
    used = jnp.where(profile[i].weights > 0, values[profile[i].atoms[:, 0].astype(int)], jnp.inf)
    return ~(used.min() < values.max() - 1e-7 * finite(jnp.abs(values)).max())
