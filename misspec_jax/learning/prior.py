"""A prior over a space of beliefs, as a log density in unit coordinates."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, PyTree

from ..numerics import distributions
from ..numerics.ascent import Scalar
from ..numerics.domain import Point
from ..numerics.errors import ModelError
from ..numerics.spaces import Params, Product, Space
from ..problem.agent import Side
from ..problem.parameters import Lookup, unknown
from ..problem.primitives import blame

_FORMS = "a NumPyro distribution, weights for Finite points, a dict of these, or a log density f(theta, p)"


def _log_density(space: Space, given: Any, theta: PyTree, u: Point, p: Params) -> Scalar:
    domain = space.domain(p)
    if isinstance(given, Mapping) and isinstance(space, Product):
        for name in given.keys() - space.parts.keys():
            raise unknown(name, space.parts, "part")
        parts = space.parts.items()
        return sum(
            (_log_density(x, given.get(name), theta[name], x.coordinates(theta[name], p), p) for name, x in parts),
            jnp.zeros(()),
        )
    if given is None:
        if domain.unbounded:
            raise ModelError("a space of covariance matrices has no uniform distribution, so it needs a prior.")
        return jnp.zeros(())
    if isinstance(given, dist.Distribution):
        shape, own = jnp.shape(theta), distributions.shape(given)
        if own != shape[len(shape) - len(own) :] or (distributions.is_discrete(given) and domain.continuous.all()):
            raise ModelError(
                f"it must be a distribution over points of `beliefs`, of shape {shape}, and this one is not."
            )
        inside = jnp.all(cast(Any, given).support(theta))
        return jnp.where(inside, distributions.log_density(given, theta).sum(), -jnp.inf)
    if callable(given):
        return jnp.asarray(given(theta, Lookup(p)), float).sum()
    weights = np.asarray(given)
    if not domain.is_finite or weights.shape != domain.levels or weights.dtype.kind not in "iuf":
        raise ModelError(f"it must be {_FORMS}, but is {given!r}.")
    if not (weights >= 0).all() or not weights.sum() > 0:
        raise ModelError("weights must not be negative, or all 0.")
    return distributions.log(jnp.asarray(weights, float))[jnp.round(u[0]).astype(int)]


def can_draw(given: Any) -> bool:
    if isinstance(given, Mapping):
        return all(part is None or can_draw(part) for part in given.values())
    return isinstance(given, dist.Distribution)


def _drawn(given: Any, uniform: PyTree, key: Array) -> PyTree:
    if isinstance(given, Mapping):
        return {
            name: _drawn(given.get(name), x, jax.random.fold_in(key, k)) for k, (name, x) in enumerate(uniform.items())
        }
    return (
        uniform if given is None else given.sample(key, uniform.shape[: uniform.ndim - len(distributions.shape(given))])
    )


@dataclass(frozen=True, eq=False)
class Prior:
    """`given` is None for the uniform prior. A distribution is cut to the space. Nothing here is normalised."""

    side: Side
    given: Any

    def log_density(self, u: Point, p: Params) -> Scalar:
        if (space := self.side.space) is None:
            return jnp.zeros(())
        with blame("prior"):
            return _log_density(space, self.given, space.point(u, p), u, p) + space.log_volume(u, p)

    def draw(self, uniform: Point, key: Array, p: Params) -> Point:
        """If `can_draw`. It may lie outside the space. Parts without a prior keep their values in `uniform`."""
        space = cast(Space, self.side.space)
        return space.coordinates(_drawn(self.given, space.point(uniform, p), key), p)

    def at(self, p: Params) -> Callable[[Point], Array]:
        return lambda u: self.log_density(u, p)
