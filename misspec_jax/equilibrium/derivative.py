"""Give a verified equilibrium its derivatives in the parameters, by differentiating its conditions."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from ..numerics.control import Care, care, select
from ..numerics.implicit import displacement, graft, without_derivative
from ..numerics.linear import Vector
from ..numerics.spaces import Params
from ..problem.choosers import ACTION, BELIEF, Problem
from .conditions import Layout, conditions, may_nudge
from .judge import Anchor, mixtures
from .results import Equilibrium
from .verify import totals


def _moving_fields(problem: Problem, setting: Care, anchor: Anchor, p: Params) -> dict[str, Any]:
    layout, inside = Layout(problem, anchor.profile), may_nudge(problem)

    def residual(v: Vector, inputs: tuple[Anchor, Params]) -> Vector:
        (profile, kinks, _), p = inputs
        with care(setting):
            return conditions(problem, profile, kinks, layout.split(v), p, inside)[0]

    steps = layout.split(displacement(residual, anchor.free, (anchor, p)) if layout.size else jnp.zeros(0))
    with care(setting):
        earned = totals(problem, layout.move(anchor.profile, steps, inside), p)
    fields = mixtures(problem, layout.move(anchor.profile, steps), p)
    return fields | dict(perceived_welfare=earned[ACTION], divergence=-earned[BELIEF], welfare=earned[-1])


def attach(problem: Problem, setting: Care, equilibrium: Equilibrium, anchor: Anchor, p: Params) -> Equilibrium:
    """The same values, with exact derivatives if the equilibrium is regular and NaN ones if not."""
    regular = equilibrium.regular
    # Whatever an irregular slot computes, none of it may flow back into the derivatives of its siblings.
    gated = select(regular, dict(p), lax.stop_gradient(dict(p)))

    def combine(value: Array, source: Array) -> Array:
        return without_derivative(graft(value, source), ~regular | jnp.isnan(value), dict(p))

    moving = _moving_fields(problem, setting, anchor, gated)
    return replace(equilibrium, **{k: jax.tree.map(combine, getattr(equilibrium, k), v) for k, v in moving.items()})
