"""A market whose quality depends on how many buyers enter it."""

from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist

from ..numerics.spaces import Finite, Interval
from ..problem.model import Model
from ..problem.parameters import with_defaults


def entry(**params: Any) -> Model:
    """Buyers enter (1) or stay out (0). Mean quality is `best` - `congestion` times the share who enter.

    Each takes quality to be theta however many enter, pays `price`, and has a private taste `s`.
    """
    return Model(
        signal=lambda p: dist.Logistic(0.0, p["tastes"]),
        aggregates=lambda a, s, p: {"entry": a},
        truth=lambda a, s, p: dist.Normal(p["best"] - p["congestion"] * p["entry"], 1.0),
        perceived=lambda theta, a, s, p: dist.Normal(theta, 1.0),
        payoff=lambda a, s, y, p: a * (y + s - p["price"]),
        actions=Finite([0, 1]),
        beliefs=Interval(
            lambda p: p["best"] - jnp.abs(p["congestion"]) - 1, lambda p: p["best"] + jnp.abs(p["congestion"]) + 1
        ),
        params=with_defaults(params, best=2.0, congestion=2.0, price=1.5, tastes=0.5),
    )
