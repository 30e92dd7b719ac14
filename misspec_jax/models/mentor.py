"""Regression to the mean, after Esponda and Pouzo (2016): a mentor credits her praise and criticism with luck."""

from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist

from ..numerics.spaces import Box, Finite
from ..problem.model import Model
from ..problem.parameters import with_defaults


def mentor(**params: Any) -> Model:
    """She sees a performance `s`, and criticises (1) below a cutoff or praises (0) above it, with no effect.

    She believes that the next one is s + theta[a]. Undeserved words cost her `kappa` times |s|.
    """
    return Model(
        signal=dist.Normal(0.0, 1.0),
        truth=lambda a, s, p: dist.Normal(0.0, 1.0),
        perceived=lambda theta, a, s, p: dist.Normal(s + theta[jnp.int32(a)], 1.0),
        payoff=lambda a, s, y, p: y - p["kappa"] * jnp.maximum((2 * a - 1) * s, 0.0),
        actions=Finite([1, 0]),
        beliefs=Box([-5.0, -5.0], [5.0, 5.0]),
        params=with_defaults(params, kappa=2.0),
    )
