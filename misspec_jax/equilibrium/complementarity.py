"""Propose equilibria of three or more finite choosers who have too many supports to try them all.

Each point has either no weight or no shortfall against the best. With w + s - sqrt(w^2 + s^2) = 0 for that condition
(Fischer and Burmeister), Newton's method picks the supports as it goes. Every pure profile is tried besides.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from ..numerics.control import repeat
from ..numerics.linear import Vector, finite
from ..numerics.spaces import Params
from ..problem.choosers import Problem
from ..problem.mixtures import Mixture, Profile, pure
from .candidates import Candidates, canonical, compact, concatenate, distinct
from .plan import Method
from .status import Flag, flag

Table = Float[Array, "*chooser"]
_BATCH, _STEPS, _WARM_UP, _LONGEST_STEP = 64, 60, 30, 0.2


def _tables(problem: Problem, p: Params) -> tuple[Profile, list[Table]]:
    """Every pure profile, and what each chooser earns there."""
    sizes = [domain.levels[0] for domain in problem.domains]
    profiles = tuple(jax.vmap(pure)(x.reshape(-1, 1)) for x in jnp.indices(sizes, float))

    def earned(profile: Profile) -> list[Array]:
        return [problem.objective(i, profile, p)(own.atoms[0]) for i, own in enumerate(profile)]

    return profiles, [x.reshape(sizes) for x in lax.map(earned, profiles, batch_size=4096)]


def _standardised(table: Table, i: int) -> Table:
    """Free of units, and with a great loss in place of -inf. Candidates are verified on the true values."""
    losses = jnp.where(jnp.isfinite(table), table - table.max(i, keepdims=True), jnp.nan)
    return jnp.nan_to_num(losses / (jnp.nanstd(losses) + 1e-300), nan=-1e3)


def _solve(tables: list[Table], start: Vector, warm_up: Array) -> tuple[list[Vector], Bool[Array, ""]]:
    count, cuts = len(tables), np.cumsum(tables[0].shape)[:-1]

    def values(weights: Vector) -> list[Vector]:
        parts = list(zip(jnp.split(weights, cuts), ([j] for j in range(count)), strict=True))
        others = [[x for j, part in enumerate(parts) if j != i for x in part] for i in range(count)]
        return [
            jnp.einsum(table, list(range(count)), *others[i], [i], optimize="greedy") for i, table in enumerate(tables)
        ]

    def residual(z: Vector, smoothing: Array) -> Vector:
        w, s = z[:-count], jnp.concatenate([top - v for top, v in zip(z[-count:], values(z[:-count]), strict=True)])
        sums = jnp.stack([part.sum() - 1 for part in jnp.split(w, cuts)])
        return jnp.concatenate([w + s - jnp.sqrt(w**2 + s**2 + smoothing + 1e-300), sums])

    def play(k: Array, weights: Vector) -> Vector:
        replies = jnp.concatenate([jax.nn.softmax(30 * v) for v in values(weights)])
        return weights + warm_up * (replies - weights) / (k + 4)

    def step(k: Array, z: Vector) -> Vector:
        smoothing = jnp.where(k < _STEPS - 8, 1e-2 * 0.8**k, 0)
        full = finite(jnp.linalg.solve(jax.jacfwd(residual)(z, smoothing), residual(z, smoothing)))
        return z - full * jnp.minimum(1, _LONGEST_STEP / jnp.abs(full[:-count]).max())

    # Rounds of fictitious play bring a start near an equilibrium, which a large game needs, but favour the stable ones.
    weights = lax.fori_loop(0, _WARM_UP, play, start)
    tops = jnp.stack([w @ v for w, v in zip(jnp.split(weights, cuts), values(weights), strict=True)])
    z = lax.fori_loop(0, _STEPS, step, jnp.concatenate([weights, tops]))
    return jnp.split(z[:-count], cuts), jnp.abs(residual(z, jnp.zeros(()))).max() < 1e-13


def from_complementarity(problem: Problem, method: Method, capacity: int, p: Params) -> Candidates:
    profiles, tables = _tables(problem, p)
    shape, rng = tables[0].shape, np.random.default_rng(0)
    best = [table >= table.max(i, keepdims=True) - 1e-12 * finite(jnp.abs(table)) for i, table in enumerate(tables)]
    undefined = flag(Flag.INVALID, ~(jnp.stack(tables) < jnp.inf))
    pures = compact(Candidates(profiles, jnp.stack(best).all(0).ravel(), undefined), capacity)
    tables = [_standardised(table, i) for i, table in enumerate(tables)]

    batches = int(np.clip(50_000_000 // (math.prod(shape) * len(shape) ** 2 * _BATCH), 1, 64))
    draws = [
        rng.gamma(rng.choice([0.1, 0.3, 1], (batches, _BATCH, 1)), size=(batches, _BATCH, n)) + 1e-9 for n in shape
    ]
    starts = jnp.asarray(np.concatenate([x / x.sum(-1, keepdims=True) for x in draws], -1))

    def propose(start: Vector, warm_up: Array) -> tuple[Profile, Array]:
        parts, converged = _solve(tables, start, warm_up)
        tops = [lax.top_k(jnp.where(w > 1e-11, w, 0), slots) for w, slots in zip(parts, method.slots, strict=True)]
        profile = tuple(canonical(Mixture(atoms[:, None].astype(float), weights)) for weights, atoms in tops)
        return profile, converged & jnp.array([weights.sum() > 1 - 1e-10 for weights, _ in tops]).all()

    def add_batch(batch: Array, state: tuple[Candidates, Array]) -> tuple[Candidates, Array]:
        so_far, latest = state
        new = Candidates(*jax.vmap(propose)(starts[batch], jnp.arange(_BATCH) % 2), so_far.flags)
        merged = distinct(concatenate([so_far, new], method.slots), capacity)
        return merged, jnp.where(merged.found.sum() > so_far.found.sum(), batch + 1, latest)

    first = concatenate([pures], method.slots), jnp.ones((), int)
    found, latest = repeat(add_batch, first, lambda batch, state: (batch < batches) & (state[0].flags == 0))
    return found._replace(flags=found.flags | flag(Flag.UNRESOLVED, 4 * latest > 3 * batches))
