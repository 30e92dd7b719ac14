"""Echenique and Li, section 2: an evaluator who misjudges a group's ability learns how productive its effort is."""

from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Array

from ..numerics.argmax import argmax
from ..numerics.spaces import Interval, Params
from ..problem.model import Model
from ..problem.parameters import with_defaults

Cost = Callable[[Array, Params], Array]


def assessment(
    *,
    effort_cost: Cost | None = None,
    assessment_cost: Cost | None = None,
    single_peaked: bool = False,
    extra_params: Mapping[str, Any] | None = None,
    **params: Any,
) -> Model:
    """The action is the intensity of assessment h, and the belief is the productivity beta of effort.

    A worker puts in the effort a that maximises h * beta * a - effort_cost(a, p). The evaluator sees beta * a with
    precision h, overrates ability by `misperception`, and maximises
    (lambda_E + delta * lambda_A) * beta * a - lambda_A * effort_cost(a, p) - assessment_cost(h, p).
    The costs default to c * a**2 / 2 and kappa * h**2 / 2. `extra_params` adds parameters for other costs.
    """
    work = effort_cost or (lambda a, p: p["c"] * a**2 / 2)
    upkeep = assessment_cost or (lambda h, p: p["kappa"] * h**2 / 2)

    def effort(h: Array, beta: Array, p: Params) -> Array:
        concave = single_peaked or effort_cost is None
        return argmax(lambda a: h * beta * a - work(a, p), Interval(0, p["max_effort"]), single_peaked=concave)

    def signal(h: Array, beta: Array, bias: Array | float, p: Params) -> dist.Distribution:
        return dist.Normal(bias + beta * effort(h, beta, p), 1 / jnp.sqrt(h))

    def utility(beta: Array, h: Array, p: Params) -> Array:
        a = effort(h, beta, p)
        return (p["lambda_E"] + p["delta"] * p["lambda_A"]) * beta * a - p["lambda_A"] * work(a, p) - upkeep(h, p)

    defaults = dict(lambda_E=1.0, lambda_A=0.5, delta=0.4, c=1.5, kappa=4.0, productivity=1.5, misperception=0.1)
    limits = dict(min_belief=0.2, max_belief=2.5, max_effort=100.0)
    return Model(
        truth=lambda h, p: signal(h, p["productivity"], 0.0, p),
        perceived=lambda beta, h, p: signal(h, beta, p["misperception"], p),
        utility=utility,
        actions=Interval(1e-9, 1),  # At 0 there is no signal.
        beliefs=Interval(lambda p: p["min_belief"], lambda p: p["max_belief"]),
        params=with_defaults(params, **{**defaults, **limits, **(extra_params or {})}),
        single_peaked=single_peaked,
    )
