"""Linear algebra on the small matrices of a large batch, where a call to LAPACK costs more than the work."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from equinox.internal import unvmap_any
from jax import lax
from jax.scipy.linalg import lu_factor, lu_solve
from jaxtyping import Array, Bool, Float

Matrix = Float[Array, "n n"]
Vector = Float[Array, " n"]

# A pivot this small against its diagonal entry is a flat direction.
FLAT = 1e-11
_SMALL = 16


def value_and_jacobian(f: Callable[[Vector], Any], x: Vector) -> tuple[Any, Any]:
    """Forward mode, with the input along the last axis of each derivative."""
    if x.size == 1:
        value, slope = jax.jvp(f, (x,), (jnp.ones(1),))
        return value, jax.tree.map(lambda s: s[..., None], slope)
    return jax.vmap(lambda t: jax.jvp(f, (x,), (t,)), out_axes=(None, -1))(jnp.eye(x.size))


def finite(x: Array) -> Array:
    """`x`, with 0 in place of NaN and of infinities."""
    return jnp.nan_to_num(x, posinf=0, neginf=0)


def restrict(matrix: Matrix, free: Bool[Array, " n"]) -> Matrix:
    """Replace the rows and columns that are not free by those of the identity."""
    return jnp.where(free[:, None] & free, matrix, np.eye(len(free)))


def invert(matrix: Matrix) -> tuple[Matrix, Float[Array, ""]]:
    """The inverse, and the sign of the determinant."""
    if len(matrix) == 1:
        return 1 / matrix, jnp.sign(matrix[0, 0])
    if len(matrix) == 2:
        (a, b), (c, d) = matrix
        return jnp.array([[d, -b], [-c, a]]) / (a * d - b * c), jnp.sign(a * d - b * c)
    # Rows come in different units, and pivoting compares them.
    size = lax.stop_gradient(jnp.abs(matrix).max(1))
    scaled = matrix / size[:, None]
    return jnp.linalg.inv(scaled) / size, jnp.linalg.slogdet(scaled)[0]


def eliminate(matrix: Matrix, targets: Float[Array, "target n"]) -> tuple[Float[Array, "target n"], Array, Array]:
    """The solutions, and the logarithm and sign of the determinant."""
    factors, pivots = lu_factor(matrix)
    diagonal, swaps = jnp.diag(factors), (pivots != np.arange(len(matrix))).sum()
    sign = jnp.sign(diagonal).prod() * (1 - 2 * (swaps % 2))
    return lu_solve((factors, pivots), targets.T).T, jnp.log(jnp.abs(diagonal)).sum(), sign


def shortest_step(
    matrix: Float[Array, "m n"], target: Float[Array, " m"], free: Bool[Array, " n"]
) -> tuple[Vector, Any]:
    """The shortest least-squares solution, and whether a free direction is flat. Rows must have entries up to 1."""
    (m, n), flat = matrix.shape, 1e-9
    probe = jnp.where(free, np.random.default_rng(0).uniform(1, 2, n), 0)
    targets = jnp.stack([target, matrix @ probe])

    def project(k: Any, columns: Array) -> Array:
        pivot = columns[k]
        return columns - ((columns * pivot).sum(1) / (pivot * pivot).sum())[:, None] * pivot

    # Neither way forms the normal equations, which would square the condition number.
    if n <= _SMALL:  # Gram-Schmidt leaves the residuals, whose last entries are the solutions times -flat.
        columns = jnp.block([[matrix.T, flat * jnp.eye(n)], [targets, jnp.zeros((2, n))]])
        both = lax.fori_loop(0, n, project, columns)[n:, m:] / -flat
    else:
        augmented = jnp.block([[flat * jnp.eye(m), matrix], [matrix.T, -flat * jnp.eye(n)]])
        both = jnp.linalg.solve(augmented, jnp.pad(targets.T, ((0, n), (0, 0))))[m:].T
    return both[0], jnp.abs(both[1] - probe).max() > 1e-2


def uphill(curvature: Matrix, gradient: Vector) -> tuple[Vector, Vector]:
    """Solve `curvature @ step = gradient`, altering pivots where needed so that the step climbs and stays short.

    `curvature` is minus a Hessian. Also returns the unaltered pivots: all are positive at a strict maximum.
    """
    n, diagonal = len(gradient), jnp.abs(jnp.diag(curvature))

    def altered(pivot: Array, pull: Array, diagonal: Array) -> tuple[Array, Array]:
        """The pivot to divide by, and the step."""
        idle = (jnp.abs(pivot) <= FLAT * diagonal) & (jnp.abs(pull) <= 1e-14 * diagonal)
        # At a saddle the gradient vanishes too, so push off it.
        pull = jnp.where(pivot < -1e-6 * diagonal, jnp.copysign(jnp.maximum(abs(pull), -1e-3 * pivot), pull), pull)
        size = jnp.where(idle, jnp.inf, jnp.maximum(jnp.abs(pivot), jnp.abs(pull)))
        return size, pull / size

    def clear(k: Any, state: tuple[Matrix, Vector, Vector]) -> tuple[Matrix, Vector, Vector]:
        matrix, rhs, pivots = state
        pivot, here = matrix[k, k], jnp.arange(n) == k
        size, pull = altered(pivot, rhs[k], diagonal[k])
        row, column = matrix[k] / size, matrix[:, k]
        matrix = jnp.where(here[:, None], row, matrix - column[:, None] * row)
        return matrix, jnp.where(here, pull, rhs - column * pull), jnp.where(here, pivot, pivots)

    def in_full() -> tuple[Vector, Vector]:
        return lax.fori_loop(0, n, clear, (curvature, gradient, jnp.zeros(n)))[1:]

    if n <= 3:
        return reduce(lambda state, k: clear(k, state), range(n), (curvature, gradient, jnp.zeros(n)))[1:]
    if n <= _SMALL:
        return in_full()
    # Many coordinates are often independent, as beliefs about separate groups are.
    coupled = unvmap_any(jnp.where(np.eye(n, dtype=bool), False, curvature != 0).any())
    return lax.cond(
        coupled, in_full, lambda: (altered(jnp.diag(curvature), gradient, diagonal)[1], jnp.diag(curvature))
    )


def roundness(curvature: Matrix, free: Bool[Array, " n"]) -> Float[Array, ""]:
    """The least pivot of minus a Hessian against its diagonal entry: 1 for a round peak, 0 for a ridge or no peak.

    It does not depend on the units of the coordinates.
    """
    matrix = restrict(curvature, free)
    pivots = uphill(matrix, jnp.zeros(len(free)))[1]
    least = (pivots / jnp.diag(matrix)).min() if len(free) > 1 else 1.0
    return jnp.where((pivots > 0).all() & (least > 100 * FLAT), least, 0)
