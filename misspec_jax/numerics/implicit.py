"""Derivatives of a solution from its conditions: if G(v, q) = 0, then dv = -G_v^-1 G_q dq, to any order."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Bool

from .krylov import solve_definite
from .linear import Vector, invert, restrict, value_and_jacobian


@partial(jax.custom_jvp, nondiff_argnums=(0, 3))
def displacement(
    conditions: Callable[[Vector, Any], Vector], free: Bool[Array, " n"], inputs: Any, wide: bool = False
) -> Vector:
    """Zeros, whose derivatives in `inputs` keep the free entries of `conditions(v, inputs)` unchanged.

    With `wide` the conditions are the gradient at a maximum, and no matrix is formed.
    """
    return 0.0 * free  # Under `vmap` the result must be batched like its tangent, which a constant is not.


@partial(displacement.defjvp, symbolic_zeros=True)
def _displacement_jvp(
    conditions: Callable[[Vector, Any], Vector], wide: bool, primals: Any, tangents: Any
) -> tuple[Vector, Vector]:
    free, inputs = primals
    v = displacement(conditions, free, inputs, wide)
    leaves, tree = jax.tree.flatten(inputs)
    # An input that does not move is left out: its zero tangent could meet an infinite slope.
    moving = {i: t for i, t in enumerate(tree.flatten_up_to(tangents[1])) if not isinstance(t, SymbolicZero)}

    def moved(values: dict[int, Array]) -> Vector:
        return conditions(v, tree.unflatten([values.get(i, leaf) for i, leaf in enumerate(leaves)]))

    push = jax.jvp(moved, ({i: leaves[i] for i in moving},), (moving,))[1]
    if wide:
        return v, solve_definite(jax.linearize(lambda v: -conditions(v, inputs), v)[1], free, push)
    inverse, _ = invert(restrict(value_and_jacobian(lambda v: conditions(v, inputs), v)[1], free))
    return v, -(inverse * jnp.where(free, push, 0)).sum(1)


@jax.custom_jvp
def graft(value: Array, source: Array) -> Array:
    """`value`, with the derivatives of `source`."""
    return value


graft.defjvp(lambda primals, tangents: (graft(*primals), tangents[1]))


@jax.custom_jvp
def without_derivative(value: Array, bad: Bool[Array, "..."], inputs: Any) -> Array:
    """`value`, whose bad entries have NaN derivatives in `inputs`. The others are not affected, forward or backward."""
    return value


@without_derivative.defjvp
def _without_derivative_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    value, bad, inputs = primals
    moved = sum(t.sum() for t in jax.tree.leaves(tangents[2]))
    # Multiplying by NaN would turn a zero cotangent into NaN, and spoil the derivatives of other entries.
    spoiled = lax.custom_linear_solve(
        lambda t: t,
        jnp.where(bad, moved, tangents[0]),
        solve=lambda _, t: jnp.where(bad & (t != 0), jnp.nan, t),
        symmetric=True,
    )
    return without_derivative(value, bad, inputs), spoiled
