"""Esponda and Pouzo, Example 3.3: a monopolist fits a demand curve that cannot pass through both of her prices."""

from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist

from ..numerics.spaces import Box, Finite
from ..problem.model import Model
from ..problem.parameters import with_defaults


def monopolist(**params: Any) -> Model:
    """Mean sales are `low_price_sales` or `high_price_sales`. She believes them to be theta[0] - theta[1] * price."""
    return Model(
        truth=lambda a, p: dist.Normal(
            jnp.where(a == p["low_price"], p["low_price_sales"], p["high_price_sales"]), 1.0
        ),
        perceived=lambda theta, a, p: dist.Normal(theta[0] - theta[1] * a, 1.0),
        payoff=lambda a, y, p: a * y,
        actions=Finite(lambda p: [p["low_price"], p["high_price"]]),
        beliefs=Box(lambda p: p["min_belief"], lambda p: p["max_belief"]),
        params=with_defaults(
            params,
            low_price=2.0,
            high_price=10.0,
            low_price_sales=34.0,
            high_price_sales=2.0,
            min_belief=[33.0, 3.0],
            max_belief=[40.0, 3.5],
        ),
    )
