"""Find the skeletons of a learner's likelihood and payoff, at each parameter value."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ..equilibrium.plan import COARSE_GRID
from ..numerics import distributions
from ..numerics.control import Care, care
from ..numerics.peaks import find_peaks
from ..numerics.spaces import Params
from ..problem.agent import Agent
from ..problem.choice import Rule
from ..problem.choosers import Problem
from ..problem.mixtures import pure
from .acting import draw, pick
from .inputs import Settings
from .learner import Learner
from .mind import Shortcuts
from .paths import true_law, utilities
from .skeleton import SAMPLES, find_skeleton, stacked


def _samples(problem: Problem, learner: Learner, setting: Care, p: Params) -> Any:
    """Log likelihoods of scattered observations, and payoffs at scattered actions, with their arguments."""
    agent, inner, whole = learner.agent, learner.samples(1e-4), learner.samples(1e-15)
    profiles: list[Any] = [side.domain.shuffled(SAMPLES, 7 + seat) for seat, side in enumerate(agent.everyone)]

    def observation(us: Any, signals: Any, key: Array) -> Any:
        action, law = true_law(agent, us, signals, p)
        noise = 2 * jax.random.normal(key, (distributions.example(law).size,))
        if (table := distributions.table(distributions.unwrap(law))) is not None:  # Rare outcomes too.
            return action, pick(1.0 * (table > 0), noise.reshape(table.shape[:-1]) / 2)
        return action, draw(law, noise, lambda: key)

    def best_reply(z: Array, us: Any) -> Array:
        plays = tuple(map(pure, us))
        return find_peaks(lambda u: agent.utility_of(u, pure(learner.unit(z)), plays, p), domain, COARSE_GRID).best

    with care(setting):
        # The actions that matter may be a small part of their space.
        if (domain := agent.actions.domain).is_interval and agent.given.has_payoff and type(agent) is Agent:
            replies = jax.vmap(best_reply)(inner[::3], [x[::3] for x in profiles])
            profiles[agent.seat] = jnp.asarray(profiles[agent.seat]).at[::3].set(jnp.nan_to_num(replies))
        signals = jax.vmap(lambda key: agent.draw_signals(key, p))(jax.random.split(jax.random.key(1), SAMPLES))
        rows = jax.vmap(observation)(profiles, signals, jax.random.split(jax.random.key(0), SAMPLES))
        payoffs = jax.vmap(lambda z: utilities(agent, learner, p, z, (profiles, signals)))(whole)
        return (learner.table(inner, rows, p), rows, inner), (payoffs, whole, (profiles, signals))


def find_shortcuts(settings: Settings, learner: Learner, anticipates: bool) -> Shortcuts:
    """With a leading axis of parameter values."""
    agent, problem = learner.agent, settings.problem
    if learner.domain.is_finite:
        return Shortcuts(None, None)
    program = problem.program(_samples, learner, settings.care)
    maximises = agent.given.has_payoff and not isinstance(problem.choices[agent.seat], Rule) and not anticipates
    maximises &= agent.axis != "state"  # Her values are not linear in the belief.
    found: tuple[list[Any], list[Any]] = [], []
    for k in range(settings.size):
        for skeletons, samples, wanted in zip(
            found, jax.device_get(program(settings.params(k))), (True, maximises), strict=True
        ):
            skeletons.append(find_skeleton(*samples) if wanted else None)
    return Shortcuts(*map(stacked, found))
