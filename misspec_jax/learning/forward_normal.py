"""The dynamic programme for a normal likelihood, as of Echenique and Li's forward-looking evaluator.

The outcome is normal with mean g(theta) * slope(a) + level(a). Whatever the prior, the posterior then follows from the
total precision of the signals about g, and their weighted mean. g is scaled to [-1, 1].
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, Float

from ..numerics import distributions
from ..numerics.control import Care, care
from ..numerics.errors import ModelError
from ..numerics.spaces import Params
from ..problem.choosers import Problem
from .inputs import Settings
from .learner import Learner

_CELLS, _MEANS, _PRECISIONS = 1024, 97, 40
_LEAST, _MOST = 0.01, 1e5  # Precisions. Past the most, nothing is left to learn.
_NEEDS = (
    "A `discount` needs Finite `beliefs`, or an Interval with a scalar dist.Normal as `perceived`, whose mean is "
    "g(theta) * slope(a) + level(a) and whose scale does not depend on theta."
)


def _normal(learner: Learner, z: Array, action: Any, p: Params) -> tuple[Array, Array]:
    law = distributions.unwrap(learner.agent.given.law("perceived", learner.theta(z, p), action, p=p))
    if not distributions.is_a(law, dist.Normal) or distributions.shape(law):
        raise ModelError(_NEEDS)
    return jnp.asarray(law.loc, float), jnp.asarray(law.scale, float)


def _tables(_: Problem, learner: Learner, setting: Care, grid: Array, z: Array, p: Params) -> Any:
    def of(u: Array, point: Array) -> Any:
        return *_normal(learner, point, learner.agent.action([u], p), p), learner.agent.gain(
            learner.unit(point), [u], p
        )

    with care(setting):
        return *jax.vmap(jax.vmap(of, (None, 0)), (0, None))(grid, z), jax.vmap(lambda x: learner.log_prior(x, p))(z)


def _reach(precision: Any) -> Any:
    """How far from 0 the signals' mean is followed. Beyond it the posterior is all but on a bound."""
    return 1 + 4 / (precision + _LEAST) ** 0.5


def _corners(score: Any, precision: Any) -> tuple[Any, Any]:
    """The four states around each, and their shares. `score` is the mean times the precision."""
    xp = score.__array_namespace__()
    across = (xp.clip(score / (precision + _LEAST) / _reach(precision), -1, 1) + 1) / 2 * (_MEANS - 1)
    down = xp.clip(xp.log1p(precision / _LEAST) / np.log(_MOST / _LEAST), 0, 1) * (_PRECISIONS - 1) + 0 * across
    i, j = xp.minimum(xp.floor(down), _PRECISIONS - 2), xp.minimum(xp.floor(across), _MEANS - 2)
    shares = [xp.abs(1 - a - (down - i)) * xp.abs(1 - b - (across - j)) for a in (0, 1) for b in (0, 1)]
    return (i * _MEANS + j).astype(int)[..., None] + np.array([0, 1, _MEANS, _MEANS + 1]), xp.stack(shares, -1)


@dataclass(frozen=True)
class OverMeans:
    @classmethod
    def of(cls, _: Settings, learner: Learner, grid: Any) -> "OverMeans":
        if not learner.domain.is_interval:
            raise ModelError(_NEEDS)
        return cls()

    def programme(self, settings: Settings, learner: Learner, grid: Any, p: Params) -> Any:
        z = ((np.arange(_CELLS) + 0.5) / _CELLS)[:, None]
        means, scales, payoffs, prior = jax.device_get(
            settings.problem.program(_tables, learner, settings.care)(grid, z, p)
        )
        best = means[(np.ptp(means, axis=1) / scales[:, 0]).argmax()]
        g, ends = 2 * (best - best.min()) / (np.ptp(best) + 1e-300) - 1, [best.argmin(), best.argmax()]
        slopes, levels = np.diff(means[:, ends]) / 2, means[:, ends].mean(1, keepdims=True)
        if (np.abs(means - slopes * g - levels) > 1e-7 * scales).any() or (
            np.ptp(scales, axis=1) > 1e-9 * scales[:, 0]
        ).any():
            raise ModelError(_NEEDS)

        precision = np.repeat(np.geomspace(_LEAST, _MOST, _PRECISIONS) - _LEAST, _MEANS)[:, None]
        score = np.tile(np.linspace(-1, 1, _MEANS), _PRECISIONS)[:, None] * _reach(precision) * (precision + _LEAST)
        beliefs = np.asarray(jax.nn.softmax(prior + score * g - precision * g**2 / 2))
        # Two values of g with the posterior's first three moments, and Gauss-Hermite nodes for the noise.
        centre = (beliefs @ g)[:, None]
        spread = np.sqrt((beliefs * (g - centre) ** 2).sum(1, keepdims=True)) + 1e-12
        skew = (beliefs * ((g - centre) / spread) ** 3).sum(1, keepdims=True)
        sides = skew / 2 + np.array([-1, 1]) * np.sqrt(1 + skew**2 / 4)
        shares, (noise, weights) = (
            np.abs(sides[:, ::-1]) / np.ptp(sides, axis=1, keepdims=True),
            np.polynomial.hermite_e.hermegauss(7),
        )
        information = ((slopes[:, 0] / scales[:, 0]) ** 2)[:, None, None]
        signals = information * (centre + spread * sides)[:, None, :, None] + np.sqrt(information) * noise
        places, parts = _corners(score[..., None, None] + signals, precision[..., None, None] + information)
        chances = (shares[:, None, :, None] * weights / weights.sum())[..., None] * parts
        # A payoff that is the same at every action earns its expectation whatever is learned. Taking the payoff of
        # full knowledge out leaves the regret, which the grid's errors do not swamp.
        return beliefs @ (payoffs - payoffs.max(0)).T, places, chances, z[ends]

    def start(self) -> Float[Array, " 2"]:
        return jnp.zeros(2)

    def update(self, outlook: Any, knowledge: Array, learner: Learner, row: Any, p: Params) -> Array:
        (low, high), scales = jax.vmap(lambda z: _normal(learner, z, row[0], p))(outlook[1])
        slope = (high - low) / 2 / scales[0]
        return knowledge + slope * jnp.stack([(row[1] - (low + high) / 2) / scales[0], slope])

    def bonus(self, outlook: Any, knowledge: Array, _: Array) -> Float[Array, " action"]:
        places, shares = _corners(knowledge[0], knowledge[1])
        return shares @ outlook[0][places]
