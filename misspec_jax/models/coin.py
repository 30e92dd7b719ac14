"""Esponda and Pouzo, Example 2.1: learning the bias of a coin, from data that no action affects."""

from typing import Any

import numpyro.distributions as dist

from ..numerics.spaces import Finite
from ..problem.model import Model
from ..problem.parameters import with_defaults


def coin(**params: Any) -> Model:
    """Heads comes up with probability `heads`. The agent takes it to be one of the `candidates`."""
    return Model(
        truth=lambda a, p: dist.Bernoulli(p["heads"]),
        perceived=lambda theta, a, p: dist.Bernoulli(theta),
        beliefs=Finite(lambda p: p["candidates"]),
        params=with_defaults(params, heads=0.5, candidates=[0.25, 0.3, 0.6, 0.9]),
    )
