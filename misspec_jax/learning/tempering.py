"""Sequential Monte Carlo: carry equally weighted particles from one density to another by resampling and moving."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float

from ..numerics.control import take
from .grid import effective_size
from .learner import Cube

Densities = Callable[[Cube], Float[Array, "2 particle"]]  # The logarithms of the two, each up to a constant.

_KEPT = 0.4  # The share of the effective size that one stage keeps.
_WIDE_SHARE = 0.25
_MOST_STAGES, _MOST_SWEEPS = 600, 60


class Swarm(NamedTuple):
    z: Cube
    old: Float[Array, " particle"]
    new: Float[Array, " particle"]
    moved: Bool[Array, " particle"]  # Since it was copied.


def _stride(gaps: Float[Array, " particle"], most: Array) -> Array:
    """The longest step in temperature that keeps enough particles, by bisection on its logarithm."""
    wanted = _KEPT * (gaps > -jnp.inf).sum()

    def halve(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        fine = effective_size(most * jnp.exp(middle) * gaps) >= wanted
        return jnp.where(fine, middle, ends[0]), jnp.where(fine, ends[1], middle)

    def search() -> Array:
        return most * jnp.exp(lax.fori_loop(0, 14, halve, (jnp.array(-260.0), jnp.zeros(())))[0])

    return lax.cond(effective_size(most * gaps) >= wanted, lambda: most, search)


def _moved(densities: Densities, swarm: Swarm, beta: Array, key: Array) -> tuple[Swarm, Array]:
    """The particles, and how far they have mixed in each direction, where 1 is as far as an independent draw.

    Draws from a fitted normal serve a simple posterior. Differences of particles, at many scales, serve the rest.
    """
    count, dim = swarm.z.shape
    centre = swarm.z.mean(0)
    covariance = (swarm.z - centre).T @ (swarm.z - centre) / count
    root = jnp.linalg.cholesky(covariance + jnp.diag(1e-12 * jnp.diag(covariance) + 1e-30))
    whiten = solve_triangular(root, jnp.eye(dim), lower=True).T

    widening = 1 + 1.5 / dim**0.5

    def log_proposal(x: Cube) -> Array:
        """Some draws are wider. Else a sample that lags behind a moving density would narrow at every stage."""
        squares = (x**2).sum(1) / 2
        return jnp.logaddexp(
            -squares, math.log(_WIDE_SHARE / (1 - _WIDE_SHARE) / widening**dim) - squares / widening**2
        )

    def level(old: Array, new: Array) -> Array:
        return jnp.nan_to_num((1 - beta) * old + beta * new, nan=-jnp.inf, neginf=-jnp.inf)

    def sweep(state: Any) -> Any:
        k, swarm, travelled, fitted_rate = state
        keys = jax.random.split(jax.random.fold_in(key, k), 3)
        chances, noise = jax.random.uniform(keys[0], (2, count)), jax.random.normal(keys[1], (count, dim), jnp.float32)
        first, second = (jnp.roll(swarm.z, x, 0) for x in jax.random.randint(keys[2], (2,), 1, count))
        # A whole difference jumps between modes.
        scale = jnp.where(chances[0] < 0.1, 1, 1.7 / dim**0.5 * jnp.exp(-7 * (chances[0] - 0.1) ** 3))[:, None]
        drawn, is_fitted = noise.astype(float) @ root.T, (k == 0) | (fitted_rate > 0.3) | (k % 4 == 0)
        drawn *= jnp.where(chances[0] < _WIDE_SHARE, widening, 1)[:, None]
        # Every other time only some coordinates move, which suits those that are independent.
        some = (noise > 0.5 + 0.05 * dim**0.5) | (k % 2 == 0) | (dim < 4)
        stride = jnp.where(some, jnp.where(some.all(1, keepdims=True), scale, 0.7), 0)
        z = jnp.where(is_fitted, centre + drawn, swarm.z + stride * (first - second) + 1e-9 * jnp.roll(drawn, 1, 0))
        before, after = (swarm.z - centre) @ whiten, (z - centre) @ whiten
        old, new = densities(z)
        correction = jnp.where(is_fitted, log_proposal(before) - log_proposal(after), 0)
        accepted = jnp.log(chances[1]) < level(old, new) - level(swarm.old, swarm.new) + correction
        proposed = Swarm(z, old, new, jnp.ones(count, bool))
        swarm = jax.tree.map(lambda x, y: jnp.where(accepted.reshape(-1, *[1] * (x.ndim - 1)), x, y), proposed, swarm)
        # Independent draws are 2 apart in squares, in each direction.
        travelled += jnp.where(accepted[:, None], (after - before) ** 2, 0).mean(0) / 2
        return k + 1, swarm, travelled, jnp.where(is_fitted, accepted.mean(), fitted_rate)

    start = (0, swarm, jnp.zeros(dim), jnp.zeros(()))
    return lax.while_loop(
        lambda s: (s[0] < _MOST_SWEEPS) & ((s[2].min() < 1.5) | (s[1].moved.mean() < 0.9)), sweep, start
    )[1:3]


def temper(densities: Densities, z: Cube, key: Array) -> tuple[Swarm, Bool[Array, ""]]:
    """From a sample of the first density. Also says whether the second was reached by particles that still mix."""
    count = len(z)

    def stage(state: Any) -> Any:
        k, swarm, beta, _ = state
        gaps = jnp.nan_to_num(swarm.new - swarm.old, nan=-jnp.inf, neginf=-jnp.inf)
        gaps -= gaps.max()
        stride, keys = _stride(gaps, 1 - beta), jax.random.split(jax.random.fold_in(key, k), 3)
        mass = lax.associative_scan(jnp.add, jnp.exp(stride * gaps))
        chosen = jnp.searchsorted(mass, (jnp.arange(count) + jax.random.uniform(keys[0])) * (mass[-1] / count))
        # Shuffled by a stride that is prime, so that neighbours are not copies.
        chosen = jnp.minimum(chosen, count - 1)[jnp.arange(count) * 1_000_003 % count]
        beta = jnp.where(stride >= 1 - beta, 1, beta + stride)
        swarm, mixed = _moved(densities, take(swarm, chosen)._replace(moved=jnp.zeros(count, bool)), beta, keys[1])
        return k + 1, swarm, beta, mixed.min()

    def unfinished(state: Any) -> Array:
        return (state[2] < 1) & (state[0] < _MOST_STAGES) & (state[1].new > -jnp.inf).any()

    old, new = densities(z)
    start = (0, Swarm(z, old, new, jnp.ones(count, bool)), jnp.zeros(()), jnp.zeros(()))
    _, swarm, beta, mixed = lax.while_loop(unfinished, stage, start)
    return swarm, (beta == 1) & (mixed > 0.1)
