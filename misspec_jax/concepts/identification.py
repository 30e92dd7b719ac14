"""Which parameters, or which actions, the agent's model tells apart by their outcomes."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from ..equilibrium.candidate import Given, read_actions, site_of
from ..equilibrium.plan import COARSE_GRID
from ..equilibrium.sets.fits import BestFits
from ..equilibrium.sets.site import Points
from ..numerics.divergence import kl
from ..numerics.domain import Point
from ..numerics.spaces import Params
from ..problem.agent import Agent
from ..problem.choosers import Problem
from ..problem.game import Solvable
from ..problem.mixtures import Mixture, Profile, average
from .scope import require_distributions, the_agent

_SAME = 1e-12  # A divergence this small is rounding.


def _between(agent: Agent, first: tuple[Point, Any], second: tuple[Point, Any], p: Params) -> Array:
    laws = [agent.given.outcome(agent.beliefs.point(t, p), agent.action(us, p), p) for t, us in (first, second)]
    return kl(*laws) + kl(*laws[::-1])


def _from_reference(problem: Problem, seat: int, p: Params, actions: Profile, reference: Point, t: Point) -> Array:
    used = [Mixture(play.atoms, jnp.sign(play.weights)) for play in problem.plays(actions, p)]
    return average(used, lambda us: _between(problem.agents[seat], (reference, us), (t, us), p))


def predicts_alike(fits: BestFits, reference: np.ndarray, points: Points) -> Bool[np.ndarray, " point"]:
    """Which parameters give the same outcomes as `reference`, under every action that is played."""
    gap = fits.site.run(_from_reference, fits.seat)
    return np.array([gap(fits.actions, reference, point) <= _SAME for point in points])


def is_weakly_identified(
    model: Solvable, action: Any = None, *, actions: Any = None, weights: Any = None, params: Any = None
) -> bool:
    """Whether all best fits predict the same outcomes for the actions played (Definition 3.3), for every player."""
    site = site_of(model, params, played := Given(action, actions, weights))
    require_distributions(site.problem, "Weak identification", "perceived")
    profile = read_actions(site, played)
    each = (BestFits(site, c.seat, profile).stretch() for c in site.problem.choosers[len(profile) :])
    return all(predicts_alike(fits, fits.points[0], fits.points).all() for fits in each)


def _across_actions(problem: Problem, p: Params) -> Array:
    agent = problem.agents[0]
    thetas, grid = agent.beliefs.domain.grid(COARSE_GRID), agent.actions.domain.grid(COARSE_GRID)
    return jax.vmap(lambda t: jax.vmap(lambda u: _between(agent, (t, [grid[0]]), (t, [u]), p))(grid))(thetas)


def is_subjectively_exogenous(model: Solvable, *, params: Mapping[str, Any] | None = None) -> bool:
    """Whether, under every parameter, the agent thinks that her action does not affect the outcome (Definition 5.4)."""
    site = site_of(model, params)
    the_agent(site.problem, "Subjective exogeneity")
    require_distributions(site.problem, "Subjective exogeneity", "perceived")
    return bool((site.run(_across_actions)() <= _SAME).all())
