"""A machine whose wear speeds up with age, run by an owner who takes it to be steady."""

from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Array

from ..numerics.spaces import Finite, Interval
from ..problem.mdp import MDP
from ..problem.parameters import with_defaults


def maintenance(**params: Any) -> MDP:
    """The owner keeps (0) or replaces (1) a machine whose wear, from 0 to 3, costs her `loss` a step.

    Wear rises with the chance `wear` + `ageing` * s, which she takes to be theta. Past 3 the machine breaks down, and
    a new one costs `breakdown`. One that she replaces, at `price`, runs at once as new.
    """

    def next_wear(a: Array, s: Array, chance: Any) -> dist.Distribution:
        now = jnp.where(a == 1, 0, s)
        stays, rises = jax.nn.one_hot(now, 4), jax.nn.one_hot((now + 1) % 4, 4)
        return dist.CategoricalProbs(probs=(1 - chance(now)) * stays + chance(now) * rises)

    return MDP(
        states=4,
        truth=lambda a, s, p: next_wear(a, s, lambda now: p["wear"] + p["ageing"] * now),
        perceived=lambda theta, a, s, p: next_wear(a, s, lambda _: theta),
        payoff=lambda a, s, y, p: -jnp.where(a == 1, p["price"], p["loss"] * s + p["breakdown"] * (y < s)),
        actions=Finite([0, 1]),
        beliefs=Interval(0.01, 0.99),
        discount=lambda p: p["discount"],
        params=with_defaults(params, discount=0.9, wear=0.2, ageing=0.2, loss=1.0, price=3.0, breakdown=12.0),
    )
