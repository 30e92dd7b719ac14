"""Linear systems in a Hessian that is too large to form, from its products with vectors."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool

from .control import batched_like, repeat, select
from .linear import FLAT, Vector, finite

Product = Callable[[Vector], Vector]

_RANK = 4


def scales(product: Product, size: int) -> Vector:
    """The size of each row of a symmetric matrix, once a part of low rank is taken out.

    Products with vectors that live on half of the coordinates show the low-rank part on the other half. A vector that
    is orthogonal to it meets the diagonal alone. So a diagonal-plus-low-rank system takes a few steps in any units.
    """
    rng = np.random.default_rng(0)
    half = rng.permutation(size) % 2 == 0
    halves, signs = (
        jnp.stack([half, ~half])[:, None],
        jnp.asarray(rng.choice(np.array([-1, 1], "i1"), (_RANK + 2, size))),
    )
    seen = jax.vmap(jax.vmap(product))(1.0 * halves * signs[:_RANK])[::-1] * halves

    def unseen(basis: Array, start: Array) -> Array:
        gram = basis @ basis.T
        return (
            start
            - jnp.linalg.solve(gram + (1e-13 * jnp.trace(gram) + 1e-300) * np.eye(_RANK), basis @ start.T).T @ basis
        )

    probes = jax.vmap(unseen)(seen, 1.0 * halves * signs[_RANK:]).sum(0)
    rest = finite(jnp.sqrt((jax.vmap(product)(probes) ** 2).sum(0) / (probes**2).sum(0)))
    rows = rest + 1e-8 * jnp.sqrt((seen**2).sum((0, 1)) / size)
    return jnp.where(rows > 0, rows, 1e-300 + 1e-8 * rows.max())


class Solved(NamedTuple):
    x: Vector
    converged: Bool[Array, ""]  # With positive curvature all the way.
    flat: Bool[Array, ""]  # Whether it stopped on a direction of no curvature.


class _State(NamedTuple):
    solved: Solved
    residual: Vector
    direction: Vector
    energy: Array
    finished: Bool[Array, ""]


def conjugate_gradients(product: Product, diagonal: Vector, target: Vector, accuracy: float = 1e-14) -> Solved:
    """For a random target, convergence shows that the matrix is positive definite."""
    size = jnp.abs(target).max() + 1e-300
    residual = target / size
    first = residual @ (residual / diagonal)

    def step(count: Array, old: _State) -> _State:
        image = product(old.direction)
        curvature, least = old.direction @ image, FLAT * old.direction @ (diagonal * old.direction)
        length, bent = old.energy / curvature, curvature > least
        x = jnp.where(bent, old.solved.x + length * old.direction, jnp.where(count == 0, old.direction, old.solved.x))
        residual = old.residual - length * image
        energy = residual @ (residual / diagonal)
        solved = Solved(x, bent & (energy <= accuracy**2 * first), jnp.abs(curvature) <= least)
        new = _State(solved, residual, residual / diagonal + energy / old.energy * old.direction, energy, ~bent)
        return select(old.finished, old, new._replace(finished=~bent | solved.converged))

    start = _State(
        Solved(0 * residual, first == 0, jnp.array(False)), residual, residual / diagonal, first, ~(first > 0)
    )
    most = 500 + min(4 * len(target), 5000)
    solved = repeat(step, batched_like(start, (target, diagonal)), lambda count, s: ~s.finished & (count < most)).solved
    return solved._replace(x=size * solved.x)


def on_free(product: Product, diagonal: Vector, free: Bool[Array, " n"]) -> Product:
    """With the diagonal alone in the rows and columns that are not free."""
    return lambda v: jnp.where(free, product(jnp.where(free, v, 0)), diagonal * v)


def solve_definite(product: Product, free: Bool[Array, " n"], target: Vector) -> Vector:
    """Differentiable to any order, and NaN if the free part of the matrix is not positive definite."""
    diagonal = lax.stop_gradient(scales(product, len(free)))

    def solve(matrix: Product, target: Vector) -> Vector:
        solved = conjugate_gradients(matrix, diagonal, target)
        return jnp.where(solved.converged, solved.x, jnp.nan)

    return lax.custom_linear_solve(on_free(product, diagonal, free), jnp.where(free, target, 0), solve, symmetric=True)
