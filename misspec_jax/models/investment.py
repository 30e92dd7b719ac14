"""Neglect of the state, in the style of Esponda and Pouzo (2021)."""

from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist

from ..numerics.spaces import Box, Finite
from ..problem.mdp import MDP
from ..problem.parameters import with_defaults


def investment(**params: Any) -> MDP:
    """A firm earns 1 in the good state (1), and may invest at `costs[s]`. The next state is good with `chances[s, a]`.

    It believes that chance to be theta[a] in both states.
    """
    return MDP(
        states=2,
        truth=lambda a, s, p: dist.Bernoulli(probs=p["chances"][s, jnp.int32(a)]),
        perceived=lambda theta, a, s, p: dist.Bernoulli(probs=theta[jnp.int32(a)]),
        payoff=lambda a, s, y, p: s - a * p["costs"][s],
        actions=Finite([0, 1]),
        beliefs=Box([0.0, 0.0], [1.0, 1.0]),
        discount=lambda p: p["discount"],
        params=with_defaults(params, discount=0.9, costs=[1.6, 0.2], chances=[[0.1, 0.4], [0.7, 0.9]]),
    )
