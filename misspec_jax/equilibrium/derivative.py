"""Give a verified equilibrium its derivatives in the parameters, by differentiating its conditions."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ..numerics.argmax import maximise
from ..numerics.control import Care, care, select
from ..numerics.implicit import displacement, graft, without_derivative
from ..numerics.linear import Vector
from ..numerics.spaces import Params
from ..problem.choosers import Problem
from ..problem.mixtures import Profile, pure, replaced
from .conditions import Layout, conditions, may_nudge
from .judge import Anchor, accounts, mixtures
from .results import BELIEF_FIELDS, Equilibrium, Players
from .verify import earnings


def _moving_profile(problem: Problem, setting: Care, anchor: Anchor, p: Params) -> tuple[Profile, Profile]:
    """With its derivatives: just inside the bounds that it touches, and on them."""
    if problem.is_wide:
        profile = anchor.profile
        for i in problem.turns:
            u = maximise(problem.objective(i, profile, p), problem.domains[i], known=profile[i].atoms[0])
            profile = replaced(profile, i, pure(u))
        return profile, profile
    layout, inside = Layout(problem, anchor.profile), may_nudge(problem)

    def residual(v: Vector, inputs: tuple[Anchor, Params]) -> Vector:
        (profile, kinks, _, rows), p = inputs
        with care(setting):
            values = conditions(problem, profile, kinks, layout.split(v), p, inside)[0]
        return values if rows is None else values[rows]

    steps = layout.split(displacement(residual, anchor.free, (anchor, p)) if layout.size else jnp.zeros(0))
    return layout.move(anchor.profile, steps, inside), layout.move(anchor.profile, steps)


def _moving_fields(problem: Problem, setting: Care, anchor: Anchor, p: Params) -> list[dict[str, Any]]:
    with care(setting):
        nudged, moved = _moving_profile(problem, setting, anchor, p)
        earned = earnings(problem, nudged, p)
        return [
            mixtures(problem, seat, moved, p) | accounts(problem, seat, nudged, p, earned)
            for seat in range(len(problem.agents))
        ]


def attach(problem: Problem, setting: Care, players: Players, anchor: Anchor, p: Params) -> Players:
    """The same values, with exact derivatives if the equilibrium is regular and NaN ones if not."""
    regular = players[0].regular
    # Whatever an irregular slot computes, none of it may flow back into the derivatives of its siblings.
    gated = select(regular, dict(p), lax.stop_gradient(dict(p)))

    def with_derivatives(player: Equilibrium, moving: dict[str, Any]) -> Equilibrium:
        def combined(name: str) -> Any:
            # Where several beliefs would do, the one that is listed has no derivative.
            exists = regular & (player.unique_belief if name in (*BELIEF_FIELDS, "perceived_welfare") else True)
            return jax.tree.map(
                lambda value, source: without_derivative(graft(value, source), ~exists | jnp.isnan(value), dict(p)),
                getattr(player, name),
                moving[name],
            )

        return replace(player, **{name: combined(name) for name in moving})

    return tuple(map(with_derivatives, players, _moving_fields(problem, setting, anchor, gated)))
