"""Strategies: points made of independent parts, objectives that sum over the parts, and mixtures of such points.

A mixture of strategies matters only through the chance of each option in each part. Of all mixtures with the same
chances one is a chain, in which each atom raises one part of the atom before it. Searches keep to chains.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from .domain import Domain, Point

Chances = Float[Any, "*batch part option"]

_LEAST = 2e-13  # The weight that keeps an atom in a chain when two parts have the same chances.


@dataclass(frozen=True, eq=False)
class Separable:
    part: Callable[[Int[Array, ""], Point], Float[Array, ""]]  # The objective of one part, from its index.
    domain: Domain

    def __call__(self, u: Point) -> Float[Array, ""]:
        return jax.vmap(self.part)(jnp.arange(self.domain.parts), self.domain.by_part(u)).sum()


def options(f: Callable[[Point], Float[Array, ""]], domain: Domain) -> Float[Array, "part option"]:
    """The objective at each option of each part of a table, or at each point of a finite set as its one part."""
    if not isinstance(f, Separable):
        return jax.vmap(f)(domain.grid(0))[None]
    return jax.vmap(jax.vmap(f.part, (None, 0)), (0, None))(jnp.arange(domain.parts), jnp.asarray(domain.part.grid(0)))


def chances(domain: Domain, atoms: Float[Any, "*batch slot dim"], weights: Float[Any, "*batch slot"]) -> Chances:
    """Of each option of each coordinate of a discrete domain, from NumPy or JAX arrays."""
    return ((atoms[..., None] == np.arange(max(domain.levels))) * weights[..., None, None]).sum(-3)


def mixed_options(domain: Domain, atoms: Any, weights: Any) -> Any:
    """How many options are used beyond one in each part."""
    return (chances(domain, atoms, weights) > 0).sum((-1, -2)) - domain.dim


def chain(given: Chances, slots: int) -> tuple[Float[Array, "slot part"], Float[Array, " slot"]]:
    """The atoms and weights with these chances. With too few slots, the last steps are left out."""
    used, options = jnp.asarray(given > 0), given.shape[1]
    ahead = lax.cummin(jnp.where(used, np.arange(options), options), 1, reverse=True)
    after = jnp.pad(ahead[:, 1:], ((0, 0), (0, 1)), constant_values=options)
    levels = jnp.where(used & (after < options), jnp.cumsum(given, 1), 2).ravel()
    levels, steps = lax.top_k(-jnp.pad(levels, (0, slots), constant_values=2), slots - 1)
    real = levels > -2
    raised = real[:, None] & (steps[:, None] // options == np.arange(len(used)))
    atoms = lax.cummax(jnp.vstack([ahead[:, 0], jnp.where(raised, after.ravel()[steps, None], 0)]), 0)
    kept = jnp.append(True, real)
    weights = kept * jnp.maximum(jnp.diff(jnp.minimum(-levels, 1), prepend=0.0, append=1.0), _LEAST)
    return jnp.where(kept[:, None], atoms, atoms[0]).astype(float), weights / weights.sum()
