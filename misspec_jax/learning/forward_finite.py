"""The dynamic programme over a few parameters, on Freudenthal's triangulation of their simplex."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..numerics import distributions
from ..numerics.control import Care, care
from ..numerics.errors import ModelError
from ..numerics.quadrature import rule
from ..numerics.spaces import Params
from ..numerics.stages import Stages
from ..problem.choosers import Problem
from .inputs import Settings
from .learner import Learner

_MOST_POINTS, _MOST_STATES, _MOST_ENTRIES, _LEAST_STEPS = 6, 5000, 20_000_000, 8


def _outcomes(law: Any) -> tuple[Array, Any]:
    """Nodes and weights for a smooth function of the outcome."""
    if isinstance(law, Stages):
        raise ModelError("A `discount` needs an outcome that is not Stages.")
    parts, assemble = distributions.factor(law)
    rules = [rule(part, lambda y: 1.0 * y, 0, max(3, int(20 ** (1 / len(parts)))))[:2] for part in parts]
    if math.prod(len(nodes) for nodes, _ in rules) > 10_000:
        raise ModelError("A `discount` needs an outcome of few dimensions.")
    places = np.indices([len(nodes) for nodes, _ in rules]).reshape(len(rules), -1)
    nodes, weights = ([jnp.asarray(own[k])[at] for own, at in zip(rules, places, strict=True)] for k in (0, 1))
    return jax.vmap(assemble)(nodes), math.prod(weights)


def _tables(_: Problem, learner: Learner, setting: Care, grid: Array, p: Params) -> tuple[Array, Array, Array]:
    """By action and true parameter: the payoff, the chance of each outcome, and its log likelihood under each."""
    agent, z = learner.agent, ((np.arange(learner.particles) + 0.5) / learner.particles)[:, None]

    def of(u: Array, true: Array) -> tuple[Array, Array, Array]:
        action = agent.action([u], p)
        nodes, weights = _outcomes(agent.given.law("perceived", learner.theta(true, p), action, p=p))
        likelihoods = jax.vmap(lambda y: jax.vmap(lambda x: learner.log_likelihood(x, (action, y), p))(z))(nodes)
        return agent.gain(learner.unit(true), [u], p), weights, likelihoods

    with care(setting):
        return jax.vmap(jax.vmap(of, (None, 0)), (0, None))(grid, jnp.asarray(z))


@dataclass(frozen=True)
class OverPoints:
    points: int
    steps: int

    @classmethod
    def of(cls, settings: Settings, learner: Learner, grid: Any) -> "OverPoints":
        if not 2 <= (points := learner.particles) <= _MOST_POINTS:
            raise ModelError(f"A `discount` takes from 2 to {_MOST_POINTS} Finite `beliefs`, and there are {points}.")
        load = settings.problem.program(_tables, learner, settings.care)(grid, settings.params(0))[2].size
        steps = 4096
        while math.comb(steps + points - 1, points - 1) > min(_MOST_STATES, _MOST_ENTRIES // load) and steps > 1:
            steps = int(steps * 0.95)
        if steps < _LEAST_STEPS:
            raise ModelError("A `discount` needs fewer actions, beliefs or outcomes than this model has.")
        return cls(points, steps)

    @cached_property
    def _lattice(self) -> tuple[np.ndarray, np.ndarray]:
        """The states as tail sums of their weights, in steps; and the state at each place of the enclosing cube."""
        cube = np.indices((self.steps + 1,) * (self.points - 1)).reshape(self.points - 1, -1).T
        inside = (np.diff(cube) <= 0).all(1)
        return cube[inside], np.maximum(np.cumsum(inside) - 1, 0).astype(np.int32)

    def corners(self, beliefs: Float[Any, "*batch point"]) -> tuple[Any, Any]:
        """The states around each belief, and the shares of them that average to it."""
        xp, strides = beliefs.__array_namespace__(), (self.steps + 1) ** np.arange(self.points - 2, -1, -1)
        tails = xp.clip(self.steps * xp.cumsum(beliefs[..., :0:-1], -1)[..., ::-1], 0, self.steps * (1 - 1e-15))
        base = xp.floor(tails)
        order = xp.argsort(base - tails, stable=True)
        rests, edge = xp.take_along_axis(tails - base, order, -1), xp.ones((*beliefs.shape[:-1], 1))
        places = (base.astype(int) @ strides)[..., None] + xp.concatenate(
            [0 * order[..., :1], xp.cumsum(xp.asarray(strides)[order], -1)], -1
        )
        return xp.asarray(self._lattice[1])[places], -xp.diff(xp.concatenate([edge, rests, 0 * edge], -1))

    def programme(self, settings: Settings, learner: Learner, grid: Any, p: Params) -> Any:
        payoffs, weights, logs = jax.device_get(settings.problem.program(_tables, learner, settings.care)(grid, p))
        beliefs = -np.diff(np.pad(self._lattice[0] / self.steps, ((0, 0), (1, 1)), constant_values=(1, 0)))
        likelihoods = np.exp(logs - np.maximum(logs.max(-1, keepdims=True), -1e300))
        after = beliefs[:, None, None, None] * np.where(weights[..., None] > 0, likelihoods, 1) + 1e-300
        places, shares = self.corners(after / after.sum(-1, keepdims=True))
        chances = beliefs[:, None, :, None] * weights / weights.sum(-1, keepdims=True)
        return beliefs @ payoffs.T, places, chances[..., None] * shares, payoffs.T

    def start(self) -> None:
        """The weights of the posterior are the whole state."""

    def update(self, *_: Any) -> None: ...

    def bonus(self, outlook: Any, _: None, weights: Float[Array, " point"]) -> Float[Array, " action"]:
        places, shares = self.corners(weights)
        return shares @ jnp.asarray(outlook[0])[places]
