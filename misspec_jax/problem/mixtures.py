"""Distributions with finitely many atoms, and expectations over independent ones."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..numerics.ascent import Scalar
from ..numerics.distributions import weigh
from ..numerics.domain import Point


class Mixture(NamedTuple):
    """Atoms in unit coordinates. A slot that is not used has weight 0 and repeats a used atom."""

    atoms: Float[Any, "slot dim"]  # JAX arrays, or NumPy ones on the host.
    weights: Float[Any, " slot"]

    def average(self, f: Callable[[Point], Scalar]) -> Scalar:
        if len(self.weights) == 1:
            return f(self.atoms[0])
        return weigh(self.weights, jax.vmap(f, out_axes=-1)(self.atoms)).sum(-1)

    def padded(self, slots: int) -> "Mixture":
        extra = slots - len(self.weights)
        if not extra:
            return self
        return Mixture(jnp.pad(self.atoms, ((0, extra), (0, 0)), mode="edge"), jnp.pad(self.weights, (0, extra)))

    def dense(self, size: int) -> Float[Array, " size"]:
        """The weight on each point of a finite set."""
        return ((self.atoms == np.arange(size)) * self.weights[:, None]).sum(0)


Profile = tuple[Mixture, ...]


def pure(point: Point) -> Mixture:
    return Mixture(point[None], jnp.ones(1))


def over_all(weights: Float[Array, " point"]) -> Mixture:
    """The mixture with these weights on the points of a finite set."""
    return Mixture(jnp.arange(len(weights), dtype=float)[:, None], weights)


def replaced(profile: Profile, i: int, mixture: Mixture) -> Profile:
    return (*profile[:i], mixture, *profile[i + 1 :])


def average(mixtures: Sequence[Mixture], f: Callable[[tuple[Point, ...]], Scalar]) -> Scalar:
    if not mixtures:
        return f(())
    return mixtures[0].average(lambda first: average(mixtures[1:], lambda rest: f((first, *rest))))


def at_every_combination(mixtures: Sequence[Mixture], f: Callable[[tuple[Point, ...]], Any]) -> Any:
    places = np.indices([len(mixture.weights) for mixture in mixtures]).reshape(len(mixtures), -1)
    return jax.vmap(f)(tuple(mixture.atoms[at] for mixture, at in zip(mixtures, places, strict=True)))
