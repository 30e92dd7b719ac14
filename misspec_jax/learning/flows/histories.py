"""The state of the flow: for each player, the distribution of all that she has played.

Over Finite actions it is a weight on each. Otherwise it is a list of atoms, to which every step adds, and which is
thinned as it grows.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.linalg import hessenberg

from ...equilibrium.sets.site import padded
from ...numerics.domain import Domain
from ...problem.mixtures import Mixture, Profile

Vector = Float[np.ndarray, " entry"]

PEAKS = 3  # Of a continuous space, the most that may tie.


def _gauss_rule(given: Mixture, count: int) -> Mixture:
    """The atoms with the same first 2 * count - 1 moments. Householder steps stay accurate where atoms coincide."""
    x = given.atoms[:, 0]
    centre = given.weights @ x
    arrow = np.diag(np.append(0, x - centre))
    arrow[0, 1:] = arrow[1:, 0] = np.sqrt(given.weights)
    nodes, vectors = np.linalg.eigh(np.asarray(hessenberg(arrow, check_finite=False))[1 : count + 1, 1 : count + 1])
    return Mixture(np.clip(nodes + centre, x.min(), x.max())[:, None], vectors[0] ** 2)


def _merged(given: Mixture, count: int, domain: Domain) -> Mixture:
    """Join the pairs of atoms whose mean loses the least variance."""
    atoms, weights = given.atoms.copy(), given.weights + 1e-300
    while len(weights) > count:
        gaps = (atoms[:, None] - atoms) ** 2
        loss = gaps @ np.where(domain.continuous, 1, 1e30) / (1 / weights + 1 / weights[:, None])
        np.fill_diagonal(loss, np.inf)
        i, j = np.unravel_index(loss.argmin(), loss.shape)
        share = weights[j] / (weights[i] + weights[j])
        atoms[i] += np.where(domain.continuous, share, share > 0.5) * (atoms[j] - atoms[i])
        weights[i] += weights[j]
        atoms, weights = np.delete(atoms, j, 0), np.delete(weights, j)
    return Mixture(atoms, weights)


def _kept(domain: Domain) -> int:
    return 8 if domain.is_interval else 32


@dataclass(frozen=True)
class Histories:
    domains: tuple[Domain, ...]  # Of the players' actions.

    @property
    def slots(self) -> list[int]:
        return [d.levels[0] if d.is_finite else _kept(d) + 2 * PEAKS for d in self.domains]

    def read(self, plays: Profile) -> Profile:
        each = zip(plays, self.domains, strict=True)
        state = tuple(Mixture(d.grid(0), x.dense(d.levels[0])) if d.is_finite else x for x, d in each)
        return self.blend([1.0], [state])

    def blend(self, shares: Sequence[float], states: Sequence[Profile], thin: bool = True) -> Profile:
        total, blended = sum(shares), []
        for domain, parts in zip(self.domains, zip(*states, strict=True), strict=True):
            weights = [share / total * part.weights for share, part in zip(shares, parts, strict=True)]
            if domain.is_finite:
                blended.append(Mixture(parts[0].atoms, sum(weights)))
                continue
            joined = Mixture(np.concatenate([part.atoms for part in parts]), np.concatenate(weights))
            if thin and len(joined.weights) > (count := _kept(domain)) + PEAKS:
                joined = joined._replace(weights=joined.weights.clip(0))
                joined = _gauss_rule(joined, count) if domain.is_interval else _merged(joined, count, domain)
            blended.append(joined)
        return tuple(blended)

    def padded(self, state: Profile) -> Profile:
        return tuple(x if len(x.weights) == n else padded(x, n) for x, n in zip(state, self.slots, strict=True))

    def place(self, state: Profile) -> Vector:
        """Coordinates in which states are compared: the weights, or the first two moments."""
        return np.concatenate(
            [
                x.weights if d.is_finite else x.weights @ np.hstack([x.atoms, x.atoms**2])
                for x, d in zip(state, self.domains, strict=True)
            ]
        )

    def spread_out(self, count: int) -> list[Profile]:
        """Quasi-random states: uniform over the mixtures of Finite actions, and over the points of other spaces."""
        from scipy.stats import qmc

        sizes = [d.levels[0] - 1 if d.is_finite else d.dim for d in self.domains]
        cube = qmc.Sobol(sum(sizes) + 1, rng=0).random_base2((count - 1).bit_length())[:count]

        def one(domain: Domain, u: Vector) -> Mixture:
            if domain.is_finite:
                left = np.cumprod(np.append(1, (1 - u) ** (1 / np.arange(len(u), 0, -1))))
                return Mixture(domain.grid(0), left - np.append(left[1:], 0))
            point = np.where(domain.continuous, u, np.floor(u * domain.levels))
            for start, stop in domain.simplexes:
                point[start:stop] = np.log(u[start:stop]) / np.log(u[start:stop]).sum()
            return Mixture(point[None], np.ones(1))

        return [tuple(map(one, self.domains, np.split(row, np.cumsum(sizes)))) for row in cube]


def distance(here: Vector, there: Vector) -> float:
    return float(np.abs(here - there).max())
