"""Lemmas 1 and 2 of Fudenberg, Lanzani and Strack, whose constants depend on the empirical distribution.

Both take a `centre` whose fit is within epsilon' of the best, and bound the odds of the epsilon-minimisers by the prior
probability of a small ball times exp((epsilon - kappa - epsilon') t).
"""

from typing import Any, NamedTuple, Unpack

import numpy as np

from ...equilibrium.candidate import Given, read_mixture
from ...numerics.errors import ModelError
from ...problem.model import Model
from .family import Family
from .minimisers import of_minimisers
from .positivity import least_ball, total_variation
from .results import Bound
from .sample import Sample, Setting, all_events, needed, number, read
from .search import Function, Points


class _Terms(NamedTuple):
    centre: Points
    epsilon: float
    kappa: float
    rate: float


def _locate(family: Family, centre: Any) -> Points:
    u = np.asarray(read_mixture(family.side, Given(centre), family.p).atoms)
    x = u
    for start, stop in reversed(family.domain.simplexes):
        left = np.cumsum(u[:, start:stop][:, ::-1], axis=1)[:, :0:-1]
        x = np.hstack([x[:, :start], u[:, start : stop - 1] / np.where(left > 0, left, 1), x[:, stop:]])
    if family.log_prior(x)[0] == -np.inf:
        raise ModelError("The `centre` must be a belief to which the prior gives weight.")
    return x


def _terms(sample: Sample, epsilon: Any, kappa: Any, centre: Any, epsilon_prime: Any) -> _Terms:
    epsilon = number("epsilon", epsilon)
    kappa = epsilon / 2 if kappa is None else number("kappa", kappa)
    x = sample.best[0] if centre is None else _locate(sample.family, centre)
    gap = max(sample.best[1] - float(sample.fit(x)[0]), 0.0)
    allowed = gap if epsilon_prime is None else number("epsilon_prime", epsilon_prime, zero=True)
    if gap > allowed + 1e-12:
        raise ModelError(f"The `centre` fits {gap:g} worse than the best belief, which is above `epsilon_prime`.")
    if kappa + allowed > epsilon * (1 + 1e-12):
        raise ModelError(f"`kappa` + `epsilon_prime` is {kappa + allowed:g}, and must not exceed `epsilon`.")
    return _Terms(x, epsilon, kappa, epsilon - kappa - allowed)


def _ratio(sample: Sample, log_numerators: Any, distance: Function, kappa: float) -> float:
    """R: at least 1, and at least numerator / q(y) for each observed y and each q within `kappa` of the centre."""
    family = sample.family
    _, log_ratio = family.highest(
        lambda x: family.table(x, sample.events, lambda logs: (log_numerators - logs).max(1)),
        lambda x: kappa * (1 + 1e-12) - distance(x),
    )
    if log_ratio > 700:
        raise ModelError(
            f"R is infinite: a belief within kappa = {kappa:g} of the centre rules out an observed outcome, or all but "
            "does. Lower `kappa`."
        )
    # A search reaches a maximum from below.
    return float(np.exp(max(log_ratio, 0.0))) * (1 + 1e-6 * bool(family.dim))


def lemma_1(
    model: Model,
    outcomes: Any = None,
    *,
    epsilon: float,
    kappa: float | None = None,
    centre: Any = None,
    epsilon_prime: float | None = None,
    **setting: Unpack[Setting],
) -> Bound:
    """The constant is phi(kappa / 2R), with R the greatest f(y) / q(y) within `kappa` of the centre.

    By default `kappa` is half of `epsilon`, the centre is the best fit, and `epsilon_prime` is its shortfall.
    """
    family, sample = read(model, outcomes, setting)
    metric, sample = total_variation(family, all_events(family, "Lemma 1", "Use `lemma_2`.")), needed(sample, "Lemma 1")
    x, epsilon, kappa, rate = _terms(sample, epsilon, kappa, centre, epsilon_prime)
    middle = metric.features(x)
    ratio = _ratio(sample, np.log(sample.frequencies), lambda x: metric.distance(middle, metric.features(x)), kappa)
    ball = least_ball(family, metric, kappa / (2 * ratio))
    return of_minimisers("Lemma 1", sample, epsilon, ball.log_value, rate, {"R": ratio, **ball.details()})


def lemma_2(
    model: Model,
    outcomes: Any = None,
    *,
    epsilon: float,
    kappa: float | None = None,
    centre: Any = None,
    epsilon_prime: float | None = None,
    **setting: Unpack[Setting],
) -> Bound:
    """For any outcomes. The constant is the prior probability of the ball of radius kappa / R about the centre.

    Distance is the greatest difference between densities at an observed outcome, and R is the greatest 1 / density
    within `kappa` of the centre. The defaults are those of `lemma_1`.
    """
    family, sample = read(model, outcomes, setting)
    sample = needed(sample, "Lemma 2")
    sample.require_few(len(sample.frequencies))
    x, epsilon, kappa, rate = _terms(sample, epsilon, kappa, centre, epsilon_prime)
    middle = np.exp(family.table(x, sample.events))

    def distance(x: Points) -> np.ndarray:
        return family.table(x, sample.events, lambda logs: np.abs(np.exp(logs) - middle).max(1))

    ratio = _ratio(sample, 0.0, distance, kappa)
    share = family.log_share(lambda x: kappa / ratio - distance(x))
    if share == -np.inf:
        raise ModelError(f"R is {ratio:.3g}, which leaves a ball too small to measure. Lower `kappa`.")
    return of_minimisers("Lemma 2", sample, epsilon, share, rate, {"R": ratio, "radius": kappa / ratio})
