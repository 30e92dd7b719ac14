"""A newsvendor who sees sales but never the demand that she turned away, and fits the wrong family to them."""

from typing import Any

import numpyro.distributions as dist

from ..numerics.censored import Censored
from ..numerics.spaces import Interval
from ..problem.model import Model
from ..problem.parameters import with_defaults


def newsvendor(**params: Any) -> Model:
    """She stocks `a` units. Demand is Weibull, and she takes it for exponential with mean theta."""
    return Model(
        truth=lambda a, p: Censored(dist.Weibull(p["scale"], p["shape"]), high=a),
        perceived=lambda theta, a, p: Censored(dist.Exponential(1 / theta), high=a),
        payoff=lambda a, y, p: p["price"] * y - p["cost"] * a,
        actions=Interval(lambda p: p["min_stock"], lambda p: p["max_stock"]),
        beliefs=Interval(lambda p: p["min_belief"], lambda p: p["max_belief"]),
        single_peaked=True,
        params=with_defaults(
            params,
            price=3.0,
            cost=1.0,
            scale=10.0,
            shape=2.0,
            min_stock=1.0,
            max_stock=40.0,
            min_belief=1.0,
            max_belief=40.0,
        ),
    )
