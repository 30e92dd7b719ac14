"""Esponda and Pouzo, Example 3.2: a buyer who overlooks that a higher price draws better goods."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, Float

from ..numerics.spaces import Finite, Params, Simplex
from ..problem.model import Model
from ..problem.parameters import with_defaults


def _traded(price: Array, p: Params) -> Float[Array, " value"]:
    """The chance of a trade at each of the buyer's values."""
    return (p["seller_values"] <= price) @ p["joint"] / p["joint"].sum()


def _outcomes(traded: Float[Array, " value"]) -> dist.Distribution:
    """Outcome 0 is no trade, and outcome j a trade at the buyer's j-th value."""
    return dist.CategoricalProbs(jnp.concatenate([1 - traded.sum(keepdims=True), traded]))


def trade(**params: Any) -> Model:
    """`joint[i, j]` is proportional to the chance of `seller_values[i]` with `buyer_values[j]`.

    The seller accepts a price that covers her value. The buyer knows how often that is, but takes his own value to be
    independent of hers, with probabilities theta.
    """
    values = with_defaults(
        params,
        prices=[1.0, 2.0, 3.0],
        seller_values=[1.0, 2.0, 3.0],
        buyer_values=[2.0, 4.0, 8.0],
        joint=[[0.24, 0.04, 0.02], [0.04, 0.16, 0.2], [0.02, 0.08, 0.2]],
    )
    return Model(
        truth=lambda a, p: _outcomes(_traded(a, p)),
        perceived=lambda theta, a, p: _outcomes(_traded(a, p).sum() * theta),
        payoff=lambda a, y, p: jnp.where(y > 0, p["buyer_values"][y - 1] - a, 0),
        actions=Finite(lambda p: p["prices"]),
        beliefs=Simplex(np.size(values["buyer_values"])),
        params=values,
    )
