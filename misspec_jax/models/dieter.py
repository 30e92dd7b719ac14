"""After Spiegler (2016): a dieter takes a symptom of ill health for its cause, and so overrates her diet."""

from typing import Any

import numpyro.distributions as dist

from ..numerics.spaces import Finite
from ..numerics.stages import Stages
from ..problem.causal.build import causal_model
from ..problem.model import Model
from ..problem.parameters import with_defaults


def dieter(**params: Any) -> Model:
    """Health is luck. A chemical shows if she is ill and not on the diet, which is action 1 and has a `cost`."""
    return causal_model(
        truth=lambda a, p: Stages(
            health=dist.Bernoulli(p["good_health"]),
            chemical=lambda y: dist.Bernoulli((1 - a) * (1 - y["health"])),
        ),
        graph={"chemical": ["action"], "health": ["chemical"]},
        payoff=lambda a, y, p: y["health"] - p["cost"] * a,
        actions=Finite([0, 1]),
        params=with_defaults(params, cost=0.35, good_health=0.5),
    )
