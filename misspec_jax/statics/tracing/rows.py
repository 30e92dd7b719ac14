"""Lists of equilibria along a line of parameters, as NumPy arrays in unit coordinates."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from ...numerics.separable import chances
from ...problem.choosers import Problem
from ...problem.mixtures import Mixture, Profile


class Rows(NamedTuple):
    t: Float[np.ndarray, " row"]
    profile: Profile  # With a leading axis of rows.

    def take(self, index: Any) -> "Rows":
        return Rows(self.t[index], tuple(Mixture(m.atoms[index], m.weights[index]) for m in self.profile))

    def resized(self, slots: Sequence[int]) -> "Rows":
        """With the heaviest atoms first, in this many slots. NaN marks an unused slot too."""
        mixtures = []
        for (atoms, weights), size in zip(self.profile, slots, strict=True):
            extra = max(size - weights.shape[1], 0)
            weights = np.pad(np.nan_to_num(weights), ((0, 0), (0, extra)))
            order = np.argsort(-weights, 1, kind="stable")[:, :size]
            weights = np.take_along_axis(weights, order, 1)
            atoms = np.take_along_axis(atoms, np.where(weights > 0, order, order[:, :1])[..., None], 1)
            mixtures.append(Mixture(atoms, weights))
        return Rows(self.t, tuple(mixtures))


def joined(parts: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *x: np.concatenate(x), *parts)


class Measure(NamedTuple):
    """Distances in which the equilibria fill the unit box, however much wider their spaces are."""

    problem: Problem
    scales: tuple[Float[np.ndarray, " dim"], ...]

    @classmethod
    def of(cls, problem: Problem, rows: Rows) -> "Measure":
        def scale(i: int) -> np.ndarray:
            domain, atoms = problem.domains[i], rows.profile[i].atoms.reshape(-1, problem.domains[i].dim)
            if problem.choosers[i].has_barrier or not len(atoms):
                return np.ones(domain.dim)
            extent = np.maximum(np.ptp(atoms, axis=0), atoms.max(0) / 10)
            return np.where(domain.continuous & (extent > 0), np.maximum(extent, 1e-4) * np.sqrt(domain.dim), 1)

        return cls(problem, tuple(map(scale, range(len(problem.domains)))))

    def features(self, rows: Rows, choosers: int | None = None) -> Float[np.ndarray, "row feature"]:
        """Coordinates that ignore the order of atoms, for the first few choosers, and then t."""
        parts = []
        for domain, scale, (atoms, weights) in list(zip(self.problem.domains, self.scales, rows.profile, strict=True))[
            :choosers
        ]:
            if domain.is_discrete:
                parts.append(chances(domain, atoms, weights).reshape(len(atoms), domain.dim * max(domain.levels)))
                continue
            parts.append(mean := (weights[..., None] * atoms / scale).sum(1))
            if weights.shape[1] > 1:
                parts.append((weights[..., None] * (atoms / scale - mean[:, None]) ** 2).sum(1))
        return np.column_stack([*parts, rows.t])

    def mean_actions(self, rows: Rows) -> Float[np.ndarray, " entry"]:
        acting = rows.profile[: len(self.problem.agents)]
        return np.concatenate([*((m.weights[..., None] * m.atoms).sum(1).mean(0) for m in acting), rows.t[:1]])

    def actions(self, rows: Rows) -> Float[np.ndarray, "row feature"]:
        return self.features(rows, len(self.problem.agents))
