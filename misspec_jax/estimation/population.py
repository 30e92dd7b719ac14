"""An equilibrium as a Taylor expansion in the estimated parameters, and what the truth takes from it as a whole."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from ..numerics.spaces import Params
from ..problem.agent import Agent
from ..problem.choosers import Problem
from ..problem.mixtures import Mixture, Profile


class Play(NamedTuple):
    """One agent's mixture. The last axis has a value, its gradient, and its Hessian row by row; or the value alone.

    Without finite signals or states, that axis has length 1.
    """

    weights: Float[Any, "*batch atom signal expansion"]
    atoms: Float[Any, "*batch atom signal entry expansion"] | None  # None for Finite actions.
    units: Float[Any, "*batch atom signal dim expansion"] | None  # Unit coordinates, for aggregates or cutoffs.


def expanded(expansion: Array, step: Array) -> Array:
    if expansion.shape[-1] == 1:
        return expansion[..., 0]
    return (expansion * jnp.concatenate([jnp.ones(1), step, jnp.outer(step, step).ravel() / 2])).sum(-1)


def _mixture(agent: Agent, play: Play, step: Array) -> Mixture:
    used = play.weights[..., :1] > 0
    weights = expanded(jnp.where(used, play.weights, 0), step).T
    if play.units is None:
        rows = agent.actions.with_weights(weights)
    else:
        rows = Mixture(expanded(jnp.where(used[..., None], play.units, 0), step).swapaxes(0, 1), weights)
    return rows if agent.axis else Mixture(rows.atoms[0], rows.weights[0])


def profile(problem: Problem, plays: Sequence[Play], step: Array) -> Profile:
    return tuple(_mixture(agent, play, step) for agent, play in zip(problem.agents, plays, strict=True))


def has_aggregates(problem: Problem) -> bool:
    return any(agent.given.aggregates is not None for agent in problem.agents)


def worlds(problem: Problem, plays: Sequence[Play], step: Array, p: Params) -> list[Params]:
    """The parameters of each agent's truth."""
    if not has_aggregates(problem):
        return [p] * len(plays)
    everyone = profile(problem, plays, step)
    return [agent.world(agent.expectation(everyone, p), p) for agent in problem.agents]


def lacks_derivatives(play: Play) -> Array:
    numbers = jnp.concatenate([x.reshape(*x.shape[:2], -1) for x in play if x is not None], 2)
    return ((play.weights[..., 0] > 0) & ~jnp.isfinite(numbers).all(2)).any()
