"""One agent's prior and likelihood, over a unit cube of independent coordinates."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PyTree

from ..numerics import distributions
from ..numerics.divergence import log_joint
from ..numerics.domain import Domain, Point
from ..numerics.errors import ModelError
from ..numerics.spaces import Params
from ..problem.agent import Agent
from .prior import Prior, can_draw
from .skeleton import SAMPLES

Cube = Float[Any, "particle free"]

# The log likelihood of an impossible outcome while particles are placed. Counting them leads toward what is possible.
RULED_OUT = -1e100
MOST_COORDINATES, MOST_PARTICLES = 50, 1_000_000
CHUNK = 64


class Data(NamedTuple):
    """Observations with weights: ones for a history, and any numbers for the rows of a skeleton."""

    rows: tuple[PyTree, Array]  # Situations, which hold the actions, and outcomes.
    weights: Float[Any, "2 row"]  # When the particles were last placed, and now.
    size: Any = None  # How many rows count, if they are many. Their length is then a multiple of CHUNK.


@dataclass(frozen=True)
class Learner:
    agent: Agent
    prior_key: "Keyed"
    particles: int

    @classmethod
    def of(cls, agent: Agent, prior: Any, particles: Any) -> "Learner":
        domain, given = agent.beliefs.domain, agent.given
        if given.truth is None or given.perceived is None:
            raise ModelError("Learning needs distributions. Give `truth` and `perceived`, not only `divergence`.")
        if (free := domain.dim - len(domain.simplexes)) > MOST_COORDINATES:
            raise ModelError(f"Learning takes beliefs of up to {MOST_COORDINATES} coordinates, and these have {free}.")
        if particles is None:
            particles = 512 if free == 1 else 2048 if free <= 12 else 4096
        if not isinstance(particles, int | np.integer) or not 32 <= particles <= MOST_PARTICLES:
            raise ModelError(f"`particles` must be a whole number from 32 to {MOST_PARTICLES:,}, not {particles!r}.")
        key = Keyed(given.prior if prior is None else prior)
        return cls(agent, key, domain.levels[0] if domain.is_finite else int(particles))

    @property
    def domain(self) -> Domain:
        return self.agent.beliefs.domain

    @cached_property
    def _kept(self) -> np.ndarray:
        """The last entry of a simplex follows from the others."""
        return np.setdiff1d(np.arange(self.domain.dim), [stop - 1 for _, stop in self.domain.simplexes])

    @property
    def dim(self) -> int:
        return len(self._kept)

    def unit(self, z: Point) -> Point:
        u = jnp.zeros(self.domain.dim).at[self._kept].set(z) if self.domain.simplexes else z
        for start, stop in self.domain.simplexes:
            u = u.at[stop - 1].set(1 - u[start:stop].sum())
        levels = np.array(self.domain.levels)
        return jnp.where(self.domain.continuous, u, jnp.floor(u * levels)) if levels.any() else u

    def theta(self, z: Point, p: Params) -> PyTree:
        return self.agent.beliefs.point(self.unit(z), p)

    def spread_out(self, cube: Cube) -> Cube:
        """From uniform on the cube to uniform on the space."""
        for start, stop in self.domain.simplexes:
            own = slice(first := int(np.searchsorted(self._kept, start)), first + stop - start - 1)
            cube = jnp.asarray(cube).at[:, own].set(jnp.diff(jnp.sort(cube[:, own]), prepend=0))
        return cube

    def from_prior(self, even: Cube, key: Array, p: Params) -> Cube | None:
        """Draws, which find a prior however narrow it is; None if it is only a density."""
        if not can_draw(given := self.prior_key.value) or not self.domain.continuous.all() or self.domain.unbounded:
            return None
        self.log_prior(even[0], p)  # It names what is wrong with a prior.
        prior, keys = Prior(self.agent.beliefs, given), jax.random.split(key, len(even))
        return jax.vmap(lambda z, key: prior.draw(self.unit(z), key, p)[self._kept])(even, keys)

    @cached_property
    def _together(self) -> np.ndarray:
        """Which coordinates share a simplex."""
        group = np.arange(self.domain.dim)
        for start, stop in self.domain.simplexes:
            group[start:stop] = start
        return 1.0 * (group[self._kept, None] == group[self._kept])

    def _sums(self, x: Cube) -> Cube:
        return x @ self._together if self.domain.simplexes else x

    def log_odds(self, z: Cube) -> Cube:
        """Coordinates without bounds, in which a posterior that piles up on a face is still near to normal."""
        return jnp.log(jnp.maximum(z, 1e-300)) - jnp.log(jnp.maximum(1 - self._sums(z), 1e-300))

    def from_log_odds(self, x: Cube) -> tuple[Cube, Float[Array, " particle"]]:
        """The points, and the logarithm of the volume that they stand for."""
        rest = -jnp.log1p(self._sums(odds := jnp.exp(x)))
        return odds * jnp.exp(rest), (x + rest * (1 + 1 / self._together.sum(0))).sum(1)

    def samples(self, margin: float) -> Cube:
        """Points all over the space, this far in from its faces."""
        if self.dim == 1:
            return (margin + (1 - 2 * margin) * np.sin(np.linspace(0, np.pi / 2, SAMPLES)) ** 2)[:, None]
        points, centre = self.domain.scatter(SAMPLES, 5), self.domain.scatter(1024).mean(0)
        points = np.where(
            self.domain.continuous,
            points + margin * (centre - points),
            (points + 0.5) / np.maximum(self.domain.levels, 1),
        )
        return points[:, self._kept]

    def log_prior(self, z: Point, p: Params) -> Array:
        u = self.unit(z)
        inside = ((z > 0) & (z < 1)).all() & (u >= 0).all()
        return jnp.where(inside, Prior(self.agent.beliefs, self.prior_key.value).log_density(u, p), -jnp.inf)

    def log_likelihood(self, z: Point, row: tuple[PyTree, Array], p: Params) -> Array:
        law = distributions.unwrap(self.agent.law("perceived", self.theta(z, p), row[0], p=p))
        value = log_joint(law, row[1])
        if not distributions.is_a(law, distributions.UNBOUNDED):
            value = jnp.where(jnp.all(law.support(row[1])), value, -jnp.inf)
        return value

    def table(self, z: Cube, rows: Any, p: Params) -> Float[Array, "row particle"]:
        return jax.vmap(lambda row: jax.vmap(lambda point: self.log_likelihood(point, row, p))(z))(rows)

    def log_likelihoods(self, z: Cube, data: Data, p: Params) -> Float[Array, "2 particle"]:
        def total(rows: Any, weights: Array) -> Array:
            values = jnp.maximum(self.table(z, rows, p), RULED_OUT)
            # A skeleton's weights may be negative, and must not turn an impossibility into a certainty.
            signed = jnp.where(values <= RULED_OUT, jnp.abs(weights[..., None]), weights[..., None])
            return jnp.where(signed != 0, signed * values, 0).sum(1)

        if data.size is None:
            return total(data.rows, data.weights)

        def add(k: Array, sums: Array) -> Array:
            rows = jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, k * CHUNK, CHUNK), data.rows)
            return sums + total(rows, lax.dynamic_slice_in_dim(data.weights, k * CHUNK, CHUNK, 1))

        return lax.fori_loop(0, -(-data.size // CHUNK), add, jnp.zeros((2, len(z))))

    def moments(self, z: Cube, weights: Float[Array, " particle"], p: Params) -> tuple[PyTree, PyTree]:
        """The mean and the standard deviation, in the user's terms."""
        points = jax.vmap(lambda point: self.theta(point, p))(z)
        mean = jax.tree.map(lambda x: jnp.tensordot(weights, x, 1), points)
        return mean, jax.tree.map(lambda x, m: jnp.sqrt(jnp.tensordot(weights, (x - m) ** 2, 1)), points, mean)


class Keyed:
    """A prior as part of the key of a compiled program. Equal numbers make equal keys, and functions are themselves."""

    def __init__(self, value: Any):
        leaves, structure = jax.tree.flatten(value)
        self.value, self.key = value, (str(structure), *(x if callable(x) else np.asarray(x).tobytes() for x in leaves))

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Keyed) and self.key == other.key
