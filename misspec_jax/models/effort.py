"""Esponda and Pouzo, Example 3.1: an overconfident agent learns the returns to her effort."""

from typing import Any

import numpyro.distributions as dist

from ..numerics.spaces import Interval
from ..problem.model import Model
from ..problem.parameters import with_defaults


def effort(**params: Any) -> Model:
    """Output is (ability + a) * returns plus noise. The agent takes her ability for `self_image`, and learns returns.

    Effort costs a**cost_power / cost_power, with `cost_power` above 1.
    """
    return Model(
        truth=lambda a, p: dist.Normal((p["ability"] + a) * p["returns"], 1.0),
        perceived=lambda theta, a, p: dist.Normal((p["self_image"] + a) * theta, 1.0),
        payoff=lambda a, y, p: y - a ** p["cost_power"] / p["cost_power"],
        # Twice the effort that the highest belief calls for, so this bound never binds.
        actions=Interval(0, lambda p: 2 * p["max_returns"] ** (1 / (p["cost_power"] - 1))),
        beliefs=Interval(0, lambda p: p["max_returns"]),
        params=with_defaults(params, ability=1.0, self_image=3.0, returns=2.0, cost_power=2.0, max_returns=5.0),
    )
