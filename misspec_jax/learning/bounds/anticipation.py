"""Proposition 3: when the best reply to the estimate (anticipated utility) is close to the Bayesian's action."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np

from ...concepts.scope import require_maximisers
from ...numerics.domain import EDGE
from ...numerics.errors import ModelError
from ...problem.model import Model
from .concave import from_modulus, require_scalar
from .curvature import modulus
from .family import Family, in_chunks
from .mass import quadrature
from .results import listing
from .sample import Sample, Setting, number, read_family, read_sample
from .search import Points, Values
from .truth import with_care

_NAME = "Proposition 3"
_GRID = 257
_Slope = Callable[[Points, Values], np.ndarray]  # The marginal payoff, with a row for each belief.


@dataclass(frozen=True, repr=False)
class Horizon:
    """From `periods` observations on, the two actions are within `epsilon`. The last fields need data."""

    periods: int
    epsilon: float
    m: float
    radius: float | None = None  # The posterior then gives the beliefs this near the estimate
    probability: float | None = None  # at least this probability.
    observations: int | None = None
    log_odds: float | None = None  # The exact odds of those beliefs.
    bayesian_action: float | None = None
    anticipated_action: float | None = None

    def __repr__(self) -> str:
        return listing(f"{_NAME}: the horizon for anticipated utility", vars(self).items())


def _marginal_payoff(family: Family) -> _Slope:
    def gain(u: Any, at: Any, p: Any) -> Any:
        return family.agent.gain(u, (at[None],), p)

    f = with_care(family, "slope", jax.vmap(lambda row, p: jax.jacfwd(gain, 1)(row[:-1], row[-1], p), (0, None)))

    def slope(x: Points, actions: Values) -> np.ndarray:
        rows = np.column_stack([np.repeat(family.unit(x), len(actions), axis=0), np.tile(actions, len(x))])
        values = in_chunks(f, np.clip(rows, EDGE, 1 - EDGE)).reshape(len(x), -1)
        if not np.isfinite(values).all():
            raise ModelError(f"{_NAME} needs an expected payoff with a finite slope in the action.")
        return values

    return slope


def _padded_max(values: np.ndarray) -> float:
    """The greatest value, plus its greatest difference from a neighbour, for what lies between the nodes."""
    row, column = np.unravel_index(values.argmax(), values.shape)
    return float(2 * values.max() - values[max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2].min())


def _tolerance(slope: _Slope, step: float) -> float:
    """The mean distance of the belief from a point, in unit coordinates, that moves the action by under `step`."""
    grid = np.linspace(0, 1, _GRID)
    x, values = grid[:, None], slope(grid[:, None], grid)
    starts = grid * (1 - step)
    fall = -_padded_max(slope(x, starts + step) - slope(x, starts))
    if not fall > 0 or (np.diff(values, axis=1) > 1e-9 * np.abs(values[:, 1:])).any():
        raise ModelError(f"{_NAME} needs an expected payoff that is strictly concave in the action, at every theta.")
    shift = _padded_max(np.abs(np.diff(values, axis=0))) * (_GRID - 1)
    return fall / shift if shift > 0 else np.inf


def _actions(family: Family, sample: Sample, slope: _Slope) -> dict[str, Any]:
    def reply(x: Points, weights: Values) -> float:
        low, high = 0.0, 1.0
        while high - low > 1e-13:
            middle = (low + high) / 2
            low, high = (middle, high) if weights @ slope(x, np.array([middle]))[:, 0] > 0 else (low, middle)
        return float(family.agent.actions.point(jnp.array([low]), family.p))

    posterior = quadrature(lambda x: family.log_prior(x) + sample.log_likelihood(x))
    return {
        "observations": sample.size,
        "bayesian_action": reply(*posterior),
        "anticipated_action": reply(sample.best[0], np.ones(1)),
    }


def horizon(model: Model, outcomes: Any = None, *, epsilon: float, **setting: Unpack[Setting]) -> Horizon:
    """The number of observations after which anticipated utility acts within `epsilon` of a Bayesian.

    It holds for every sample, or if data is given, for every sample whose likelihood is at least as concave.
    """
    epsilon = number("epsilon", epsilon)
    family, outcomes, counts = read_family(model, outcomes, setting)
    actions = family.agent.actions
    require_maximisers(model.problem, _NAME)
    require_scalar(family, _NAME)
    if not actions.domain.is_interval:
        raise ModelError(f"{_NAME} needs a convex set of `actions`, an Interval.")
    if family.responds_to_action("perceived"):
        raise ModelError(f"{_NAME} needs outcomes that the action does not affect, but `perceived` depends on it.")
    sample = read_sample(family, outcomes, counts)
    m, slope = modulus(family, sample, _NAME), _marginal_payoff(family)
    span = float(np.ptp(jax.tree.leaves(actions.points(np.array([[0.0], [1.0]]), family.p))[0]))
    tolerance = _tolerance(slope, epsilon / span) if epsilon < span else np.inf
    seen = {} if sample is None else _actions(family, sample, slope)
    if tolerance >= 1:
        return Horizon(1, epsilon, m, **seen)
    width = float(np.linalg.norm(np.diff(family.flat(np.array([[0.0], [1.0]])), axis=0)))

    def plan(share: float) -> tuple[int, float, float]:
        radius, probability = share * tolerance * width, 1 - (1 - share) * tolerance
        return from_modulus(family, None, radius, m).sample_size(probability), radius, probability

    periods, radius, probability = min(plan(share) for share in (0.9, 0.97))
    odds = from_modulus(family, sample, radius, m).log_odds if sample else None
    return Horizon(periods, epsilon, m, radius, probability, log_odds=odds, **seen)
