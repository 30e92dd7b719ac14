"""A problem at one parameter value, and the ragged NumPy mixtures that the host works with."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from ...numerics.control import Care, care
from ...numerics.domain import Domain
from ...numerics.separable import Chances, chain, chances
from ...numerics.spaces import Params
from ...problem.choosers import Problem
from ...problem.mixtures import Mixture, Profile
from ..plan import Plan

Points = Float[np.ndarray, "point dim"]

_chain = jax.jit(chain, static_argnums=1)

APART = 1e-4  # Points that are further apart than this are not two estimates of one.


def _carefully(problem: Problem, function: Callable[..., Any], setting: Care, *arguments: Any) -> Any:
    with care(setting):
        return function(problem, *arguments)


@dataclass(frozen=True)
class Site:
    problem: Problem
    plan: Plan
    p: Params
    memo: dict[Any, Any] = field(default_factory=dict)

    def run(self, function: Callable[..., Any], *settings: Any) -> Callable[..., Any]:
        """`function(problem, *settings, p, ...)`, compiled, from NumPy arrays to NumPy arrays."""
        program = self.problem.program(_carefully, function, Care(self.plan.level, audit=False), *settings)
        return lambda *arguments: jax.tree.map(np.asarray, program(self.p, *arguments))

    def at(self, p: Params) -> "Site":
        return Site(self.problem, self.plan, p, self.memo)

    def ordinary_actions(self) -> list[Profile]:
        """A few pure choices of all the choosers of actions."""
        points = [d.shuffled(4, seed) for seed, d in enumerate(self.problem.domains[: len(self.problem.agents)])]
        return [self.shaped(tuple(map(mixture, each))) for each in zip(*points, strict=True)]

    def shaped(self, profile: Profile) -> Profile:
        """Padded to one of a few shapes, as each is compiled."""
        return tuple(shaped(mixture, domain) for mixture, domain in zip(profile, self.problem.domains, strict=False))


def mixture(atoms: Any, weights: Any = (1.0,)) -> Mixture:
    """With the used atoms only, in ascending order."""
    weights = np.asarray(weights, float)
    atoms, weights = np.asarray(atoms, float).reshape(len(weights), -1)[weights > 0], weights[weights > 0]
    order = np.lexsort(atoms.round(8).T[::-1])
    return Mixture(atoms[order], weights[order] / weights.sum())


def with_chances(domain: Domain, given: Chances) -> Mixture:
    """Over a discrete domain."""
    if domain.is_finite:
        return mixture(domain.grid(0), given[0])
    slots = -(-(1 + int((given > 0).sum()) - domain.dim) // 4) * 4
    return mixture(*_chain(given / given.sum(1, keepdims=True), slots))


def trimmed(profile: Profile) -> Profile:
    return tuple(mixture(*given) for given in profile)


def padded(given: Mixture, slots: int) -> Mixture:
    extra = slots - len(given.weights)
    return Mixture(np.vstack([given.atoms, *[given.atoms[:1]] * extra]), np.append(given.weights, np.zeros(extra)))


def shaped(given: Mixture, domain: Domain) -> Mixture:
    used = len(given.weights)
    if domain.is_discrete:
        return padded(given, min(1 + sum(domain.levels) - domain.dim, -(-used // 4) * 4))
    return padded(given, 1 if used == 1 else -(-used // 3) * 3)


def distances(points: Any, others: Any) -> Float[np.ndarray, " point"]:
    """From each point to the nearest of the others."""
    return np.abs(points[:, None] - others).max(-1).min(1, initial=np.inf)


def distinct(points: Points, apart: float) -> Points:
    close = np.abs(points[:, None] - points).max(-1, initial=0) <= apart
    return points[~np.tril(close, -1).any(1)]


def snapped(atoms: Any, domain: Domain, tolerance: float) -> Any:
    """On the bounds that they all but touch."""
    atoms = np.where(domain.continuous & (np.minimum(atoms, 1 - atoms) < tolerance), atoms.round(), atoms)
    for start, stop in domain.simplexes:
        atoms[:, start:stop] /= atoms[:, start:stop].sum(1, keepdims=True)
    return atoms


def cleaned(given: Mixture, domain: Domain, tolerance: float = 1e-7) -> Mixture:
    """Snapped, with twin atoms merged and negligible ones dropped."""
    if domain.is_table:
        return with_chances(domain, (shares := chances(domain, *given)) * (shares >= tolerance))
    atoms = snapped(np.asarray(given.atoms), domain, tolerance)
    twin = (np.abs(atoms[:, None] - atoms).max(-1) < 10 * tolerance).argmax(1)
    weights = np.bincount(twin, given.weights, len(twin))
    return mixture(atoms, np.where(weights < tolerance, 0, weights))
