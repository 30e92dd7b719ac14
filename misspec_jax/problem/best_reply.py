"""The test of a closed-form best reply against the payoff."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..numerics.control import Care, care, take
from ..numerics.errors import ModelError
from ..numerics.peaks import find_peaks
from ..numerics.spaces import Params
from .choosers import Problem
from .mixtures import Mixture, Profile, pure


def _shortfalls(problem: Problem, seat: int, level: int, resolution: int, p: Params) -> Any:
    """Against point beliefs and mixtures of two: the share of the payoff's range that `best_reply` gives up."""
    agent = problem.agents[seat]
    actions = agent.actions

    def against(held: Mixture, plays: Profile) -> tuple[Array, Any, Any, Any]:
        def f(u: Array) -> Array:
            return agent.utility_of(u, held, plays, p)

        belief, peaks = agent.belief(held, plays, p), find_peaks(f, actions.domain, resolution)
        claimed = agent.read_action("best_reply", agent.given.call("best_reply", belief, p=p), p)
        u = actions.domain.clip(agent.given.actions.coordinates(claimed, p))
        top, values = peaks.values.max(), peaks.grid_values
        spread = top - jnp.nanmedian(jnp.where(jnp.isfinite(values), values, jnp.nan)) + 1e-3 * jnp.abs(top)
        return ~(top - f(u) <= 1e-9 * spread), belief.mean, claimed, actions.point(peaks.best, p)

    atoms = np.stack([agent.beliefs.domain.scatter(32, seed) for seed in (0, 1)], 1)
    shares = np.tile([0, 0.3], 16)
    plays = tuple(jax.vmap(pure)(jnp.asarray(side.domain.scatter(32, 2 + i))) for i, side in enumerate(agent.everyone))
    with care(Care(level, audit=False)):
        return jax.vmap(against)(Mixture(jnp.asarray(atoms), jnp.stack([1 - shares, shares], 1)), plays)


def require_best_replies(problem: Problem, level: int, resolution: int, p: Params) -> None:
    for agent in problem.agents:
        if agent.given.best_reply is None:
            continue
        with agent.blamed():
            wrong, *details = jax.device_get(problem.program(_shortfalls, agent.seat, level, resolution)(p))
            if wrong.any():
                mean, claimed, best = take(details, wrong.argmax())
                raise ModelError(
                    f"`best_reply` disagrees with the payoff: for a belief with mean {mean} it gives {claimed}, "
                    f"but {best} is better. Correct it, or leave it out."
                )
