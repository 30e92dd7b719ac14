"""A grid on an interval that adapts to a posterior.

Its density falls only as a power of the log density's depth below the peak. So the posterior can drift many of its own
widths before the grid must change, and a mode that is out of favour keeps enough cells to be seen if it returns.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ..numerics.linear import Vector

_MOST_ROUNDS = 16


def effective_size(log_weights: Float[Array, " particle"]) -> Array:
    weights = jnp.exp(log_weights - log_weights.max())
    return weights.sum() ** 2 / (weights**2).sum()


def _refined(edges: Vector, log_density: Vector) -> Vector:
    # The peak may be anywhere between the highest cell's neighbours.
    padded = jnp.pad(log_density, 1, mode="edge")
    depth = jnp.nan_to_num(log_density.max() - jnp.maximum(jnp.maximum(padded[:-2], padded[2:]), log_density))
    mass = jnp.exp(jnp.nan_to_num(log_density - log_density.max()))
    shapes = jnp.diff(edges) * jnp.stack(
        [mass, jnp.exp(-depth / 4), 1 / (4 + depth), lax.rsqrt(4 + depth), 1 + 0 * depth]
    )
    mass = lax.associative_scan(jnp.add, (np.array([0.2, 0.2, 0.3, 0.2, 0.1]) / shapes.sum(1)) @ shapes)
    return jnp.interp(np.linspace(0, 1, len(edges)), jnp.pad(mass / mass[-1], (1, 0)), edges)


def adapt(log_density: Callable[[Vector], Vector], edges: Vector, known: Vector, fresh: Any) -> tuple[Vector, Vector]:
    """New edges of cells, and the log density at their centres. `known` is that of the old cells, unless `fresh`."""

    def refine(state: Any) -> Any:
        rounds, edges, known, _ = state
        edges = lax.cond(fresh & (rounds == 0), lambda: edges, lambda: _refined(edges, known))
        values = log_density((edges[:-1] + edges[1:]) / 2)
        resolved = effective_size(values + jnp.log(jnp.diff(edges))) > len(known) / 6
        return rounds + 1, edges, values, resolved & (values.max() > -1e99)

    return lax.while_loop(lambda s: ~s[3] & (s[0] < _MOST_ROUNDS), refine, (0, edges, known, jnp.array(False)))[1:3]
