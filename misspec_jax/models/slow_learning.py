"""Esponda and Pouzo, Example 5.2: an agent gathers less evidence the surer she is, and so ends up sure and wrong."""

from typing import Any

import numpyro.distributions as dist

from ..numerics.spaces import Finite, Interval
from ..problem.model import Model
from ..problem.parameters import with_defaults


def slow_learning(**params: Any) -> Model:
    """Success has probability a * ability + base_rate. The agent underrates the base rate, and learns her ability.

    With weight mu on one of two `abilities` her effort is mu (1 - mu); with more, the sum of such products over pairs.
    """
    return Model(
        truth=lambda a, p: dist.Bernoulli(a * p["ability"] + p["base_rate"]),
        perceived=lambda theta, a, p: dist.Bernoulli(a * theta + p["perceived_base_rate"]),
        choice=lambda belief, p: belief.weights @ (1 - belief.weights) / 2,
        actions=Interval(0, 1),
        beliefs=Finite(lambda p: p["abilities"]),
        params=with_defaults(params, ability=0.2, abilities=[0.2, 0.6], base_rate=0.3, perceived_base_rate=0.2),
    )
