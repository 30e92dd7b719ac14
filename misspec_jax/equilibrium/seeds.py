"""Where Newton's method starts: scattered profiles, each of which fixes how many atoms every chooser uses."""

import math
from itertools import combinations, product
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ..numerics.domain import Domain
from ..numerics.separable import chain
from ..problem.choosers import Problem
from ..problem.mixtures import Mixture, Profile
from .plan import EXHAUSTIVE, Method

BATCH = 16
_MOST_PATTERNS, _MOST_TRIES = 256, 4096
Sizes = Int[np.ndarray, "seed chooser"]


class Seeds(NamedTuple):
    profile: Profile
    targets: tuple[tuple[Float[Array, "slot dim"], ...], ...]  # For each chooser, the profiles that its atoms answer.
    sizes: Int[Array, " chooser"]
    variant: Int[Array, ""]
    chances: Float[Array, " 4"]


def _patterns(problem: Problem, method: Method, generic: bool) -> Sizes:
    """The numbers of atoms that no scan covers, the smallest more often."""

    def is_covered(sizes: tuple[int, ...]) -> bool:
        return any(max(sizes) <= 2 and (sizes[i] == 1 or problem.domains[i].is_finite) for i in method.scans)

    def is_generic(sizes: tuple[int, ...]) -> bool:
        """Whether the other choosers have enough unknowns to keep these atoms tied."""
        unknowns = [n * (domain.freedom + 1) - 1 for n, domain in zip(sizes, problem.domains, strict=True)]
        return all(n - 1 <= sum(unknowns) - own for n, own in zip(sizes, unknowns, strict=True))

    if math.prod(method.slots) <= _MOST_PATTERNS:
        every = list(product(*(range(1, n + 1) for n in method.slots)))
    else:
        drawn = np.random.default_rng(0).geometric(0.6, (_MOST_PATTERNS, len(method.slots)))
        every = [(1,) * len(method.slots), *map(tuple, np.minimum(drawn, method.slots).tolist())]
    wanted = [sizes for sizes in every if (is_generic(sizes) or not generic) and not is_covered(sizes)] or every
    least = min(map(sum, wanted))
    return np.array([sizes for sizes in wanted for _ in range(max(1, 4 >> (sum(sizes) - least)))])


def supports_to_try(problem: Problem, method: Method) -> list[tuple[tuple[int, ...], ...]]:
    """Every support of the finite choosers and of strategies, if there are few and no scan covers them.

    Where three or more mix the conditions are not linear, so those come several times.
    """
    finite = [(d, n) for d, n in zip(problem.domains, method.slots, strict=True) if d.is_discrete]
    sizes = [1 if k >= d.dim - d.spare else size for d, _ in finite for k, size in enumerate(d.levels)]
    tries = min(8, _MOST_TRIES // math.prod(2**size - 1 for size in sizes))
    if (
        not finite
        or (len(problem.choosers) == 2 and not any(d.is_table for d, _ in finite))
        or tries < 2 + 2 * problem.is_finite
        or any(d.is_finite and d.levels[0] > slots for d, slots in finite)
    ):
        return []
    subsets = [[s for k in range(size) for s in combinations(range(size), k + 1)] for size in sizes]
    ends = np.cumsum([d.dim for d, _ in finite])

    def times(each: tuple[tuple[int, ...], ...]) -> int:
        if any(sum(map(len, each[end - d.dim : end])) - d.dim >= n for (d, n), end in zip(finite, ends, strict=True)):
            return 0
        return tries if sum(len(s) > 1 for s in each) > 2 or any(d.is_table for d, _ in finite) else 1

    every = [each for each in product(*subsets) for _ in range(times(each))]
    return [every[k] for k in np.random.default_rng(0).permutation(len(every))]


def count_seeds(cycle: int) -> int:
    return max(EXHAUSTIVE, 2 * BATCH * -(-cycle // 12))


def pick(seeds: Seeds, index: Array) -> Seeds:
    """The shorter tables repeat."""
    return jax.tree.map(lambda x: x[index % len(x)], seeds)


def scatter(problem: Problem, method: Method, generic: bool = True) -> Seeds:
    supports = supports_to_try(problem, method)
    count = count_seeds(len(supports))
    rng, patterns, index = np.random.default_rng(0), _patterns(problem, method, generic), np.arange(count)
    sizes = patterns[rng.integers(len(patterns), size=count) if supports else index % len(patterns)]

    def atoms(domain: Domain, slots: int, seed: int) -> np.ndarray:
        if domain.is_finite and slots <= domain.levels[0]:
            drawn = np.array([rng.choice(domain.levels[0], slots, replace=False) for _ in range(EXHAUSTIVE)], float)
            return drawn[..., None]
        return np.stack([domain.shuffled(EXHAUSTIVE, seed + slot, BATCH) for slot in range(slots)], 1)

    def mixture(i: int) -> Mixture:
        domain, slots = problem.domains[i], method.slots[i]
        first = sum(d.dim for d in problem.domains[:i] if d.is_discrete)
        if supports and domain.is_table:
            options = range(max(domain.levels))
            used = np.array(
                [[[k in s for k in options] for s in each[first : first + domain.dim]] for each in supports]
            )
            mass = used[index % len(used)] * (0.1 + rng.exponential(size=(count, *used.shape[1:])))
            sizes[:, i] = 1 + (mass > 0).sum((1, 2)) - domain.dim
            return Mixture(*jax.vmap(lambda x: chain(x / x.sum(1, keepdims=True), slots))(mass))
        if supports and domain.is_finite:
            own = [each[first] for each in supports]
            sizes[:, i] = np.resize([len(s) for s in own], count)
            points = np.resize(np.array([(s * slots)[:slots] for s in own], float), (count, slots))[..., None]
        else:
            points = atoms(domain, slots, 100 * i)[index % EXHAUSTIVE]
        weights = (0.1 + rng.exponential(size=(count, slots))) * (np.arange(slots) < sizes[:, i, None])
        return Mixture(points, weights / weights.sum(1, keepdims=True))

    choosers = range(len(problem.choosers))
    profile = tuple(map(mixture, choosers))
    targets = tuple(
        tuple(atoms(domain, method.slots[i], 10_000 * (1 + j) + 100 * i) for j, domain in enumerate(problem.domains))
        for i in choosers
    )
    return Seeds(
        *jax.tree.map(jnp.asarray, (profile, targets, sizes, rng.integers(0, 6, count), rng.random((count, 4))))
    )
