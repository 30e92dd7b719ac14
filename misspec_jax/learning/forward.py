"""A forward-looking agent, by dynamic programming on her beliefs.

The beliefs are a grid, between whose points the value is interpolated, so the programme is a finite Markov decision
problem. What a path needs from it is the bonus of each action: the discounted value of the belief that it leads to.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..numerics.errors import ModelError
from ..problem.game import Solvable
from .forward_finite import OverPoints
from .forward_normal import OverMeans
from .inputs import Settings, read_settings
from .learner import Learner

_ACTIONS, _MOST_ACTIONS, _MOST_DISCOUNT = 33, 200, 0.9999


def _continuation(rewards: Any, places: Any, chances: Any, discount: float) -> Float[np.ndarray, "state action"]:
    """By policy iteration. `places` and `chances` are of the next states, by state and action."""
    from scipy import sparse
    from scipy.sparse.linalg import spsolve

    states, actions = rewards.shape
    rows = np.repeat(np.arange(states * actions), places[0, 0].size)
    moves: Any = sparse.csr_array((chances.ravel(), (rows, places.ravel())), (states * actions, states))
    every, policy = np.arange(states), rewards.argmax(1)
    identity: Any = sparse.eye_array(states, format="csr")
    while True:
        values: Any = spsolve(identity - discount * moves[every * actions + policy], rewards[every, policy])
        later = discount * (moves @ values).reshape(states, actions)
        gains = rewards + later
        if not (better := gains.max(1) > gains[every, policy] + 1e-12 * np.abs(values).max() / (1 - discount)).any():
            return later
        policy = np.where(better, gains.argmax(1), policy)


def plan_ahead(
    settings: Settings, learners: tuple[Learner, ...], discount: Any, anticipates: bool = False
) -> tuple[Any, Any]:
    """The kind of plan, and its tables with a leading axis of parameter values; two Nones for a myopic agent."""
    if not isinstance(discount, int | float | np.number) or not 0 <= discount <= _MOST_DISCOUNT:
        raise ModelError(f"`discount` must be a number from 0 to {_MOST_DISCOUNT}, not {discount!r}.")
    if not discount:
        return None, None
    problem, actions = settings.problem, settings.problem.agents[0].actions.domain
    problem.require_plain("Valuing what she will learn")
    if (
        problem.is_game
        or anticipates
        or not learners[0].agent.given.has_payoff
        or learners[0].agent.given.choice is not None
    ):
        raise ModelError(
            "A `discount` needs one agent who maximises against her whole posterior: no `choice` or `anticipated`."
        )
    if not actions.is_interval and not (actions.is_finite and actions.levels[0] <= _MOST_ACTIONS):
        raise ModelError(
            f"A `discount` needs `actions` that are an Interval, or Finite with up to {_MOST_ACTIONS} points."
        )
    (learner,), grid = learners, actions.grid(_ACTIONS)
    horizon = (OverPoints if learner.domain.is_finite else OverMeans).of(settings, learner, grid)
    outlooks = []
    for k in range(settings.size):
        rewards, places, chances, extra = horizon.programme(settings, learner, grid, settings.params(k))
        if not (np.isfinite(rewards).all() and np.isfinite(chances).all()):
            raise ModelError("A `discount` needs finite payoffs and valid distributions at every belief and action.")
        outlooks.append((_continuation(rewards, places, chances, float(discount)), extra))
    return horizon, jax.tree.map(lambda *x: np.stack(x), *outlooks)


@dataclass(frozen=True, repr=False)
class Policy:
    """A forward-looking agent's solution over Finite beliefs. A belief is the weights of their points."""

    actions: Any  # Those that are compared: all Finite ones, or a grid on an Interval.
    payoffs: Float[np.ndarray, "parameter action"]
    horizon: OverPoints
    outlook: Any

    def action_values(self, belief: Any) -> Float[Array, " action"]:
        """The discounted sum of payoffs from each action, with the best play after it."""
        weights = np.asarray(belief, float)
        if weights.shape != self.payoffs.shape[:1] or not (weights >= 0).all() or abs(weights.sum() - 1) > 1e-6:
            raise ModelError(f"A belief is {len(self.payoffs)} weights that sum to 1, not {belief!r}.")
        return jnp.asarray(weights @ self.payoffs) + self.horizon.bonus(self.outlook, None, jnp.asarray(weights))

    def value(self, belief: Any) -> Array:
        return self.action_values(belief).max()

    def action(self, belief: Any) -> Any:
        return jax.tree.map(lambda x: x[self.action_values(belief).argmax()], self.actions)

    def __repr__(self) -> str:
        return f"A policy over beliefs on {len(self.payoffs)} points, on a grid with steps of 1/{self.horizon.steps}"


def policy(model: Solvable, discount: float, params: Mapping[str, Any] | None = None) -> Policy:
    """The values and actions of an agent who maximises her discounted payoffs, at any belief over Finite parameters."""
    settings, agent = read_settings(model, params, None, None, "policy"), model.problem.agents[0]
    if model.problem.is_game or not agent.beliefs.domain.is_finite or not discount:
        raise ModelError("policy needs a Model with Finite `beliefs`, and a `discount` above 0.")
    horizon, outlooks = plan_ahead(settings, (Learner.of(agent, None, None),), discount)
    outlook = jax.tree.map(lambda x: x[0], outlooks)
    return Policy(
        agent.actions.points(agent.actions.domain.grid(_ACTIONS), settings.fixed), outlook[1], horizon, outlook
    )
