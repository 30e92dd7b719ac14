"""Bounds on the odds of a ball about the maximiser of a strongly concave likelihood."""

from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import numpyro.distributions as dist

from ...numerics import distributions
from ...numerics.errors import ModelError
from ...problem.model import Model
from .curvature import modulus
from .family import Family
from .positivity import euclidean, least_ball, likelihood_loss
from .results import Bound, exact
from .sample import Sample, Setting, needed, number, read
from .search import Function


def _of_ball(
    name: str, sample: Sample | None, epsilon: float, log_constant: float, rate: float, details: dict[str, Any]
) -> Bound:
    def near(sample: Sample) -> Function:
        flat, distance = euclidean(sample.family)
        centre = flat(sample.best[0])
        # The slack is the error of the maximiser: a ball that just reaches a bound must leave no sliver outside.
        return lambda x: epsilon * (1 + 1e-9) - distance(centre, flat(x))

    details = {"estimate": None if sample is None else sample.family.theta(sample.best[0]), **details}
    about = f"the beliefs within {epsilon:g} of the estimate"
    return Bound(name, about, log_constant, rate, details, **exact(sample, near))


def require_scalar(family: Family, name: str) -> None:
    if family.dim > 1:
        raise ModelError(f"{name} needs `beliefs` of one dimension. For two, use `parametric`.")


def from_modulus(family: Family, sample: Sample | None, epsilon: float, m: float) -> Bound:
    ball = least_ball(family, euclidean(family), epsilon / 4)
    return _of_ball("Proposition 2", sample, epsilon, ball.log_value, 3 * m * epsilon**2 / 8, {"m": m} | ball.details())


def proposition_2(model: Model, outcomes: Any = None, *, epsilon: float, **setting: Unpack[Setting]) -> Bound:
    """Odds of the ball about the maximum-likelihood estimate >= phi(epsilon / 4) exp(3 m epsilon^2 t / 8).

    The paper prints 1/2 for 3/8, which fails for some priors.
    """
    epsilon = number("epsilon", epsilon)
    family, sample = read(model, outcomes, setting)
    require_scalar(family, "Proposition 2")
    return from_modulus(family, sample, epsilon, modulus(family, sample, "Proposition 2"))


def corollary_1(model: Model, outcomes: Any = None, *, epsilon: float, **setting: Unpack[Setting]) -> Bound:
    """Proposition 2 for the mean of a normal distribution with a known variance, where m = 1 / variance."""
    epsilon = number("epsilon", epsilon)
    family, sample = read(model, outcomes, setting)
    require_scalar(family, "Corollary 1")
    refusal = ModelError("Corollary 1 needs `perceived` to be Normal(theta, a known scale). Use `proposition_2`.")
    if not distributions.is_a(family.law, dist.Normal) or distributions.shape(family.law):
        raise refusal
    m, scale = modulus(family, sample, "Corollary 1"), float(family.law.scale)
    x, y = np.linspace(0, 1, 257)[:, None], family.law.loc + scale * np.arange(-1.0, 2.0)
    normal = -(((y - family.flat(x)[:, :1]) / scale) ** 2) / 2 - np.log(scale * np.sqrt(2 * np.pi))
    if not np.allclose(family.table(x, family.events(np.asarray(y))), normal, rtol=1e-9, atol=1e-9):
        raise refusal
    return replace(from_modulus(family, sample, epsilon, m), name="Corollary 1")


def parametric(
    model: Model, outcomes: Any = None, *, epsilon: float, alpha: float = 0.5, **setting: Unpack[Setting]
) -> Bound:
    """The library's own bound for a parametric family: odds of the ball >= A exp(alpha m epsilon^2 t / 2).

    With kappa = (1 - alpha) m epsilon^2 / 2, A is psi(kappa) if there are finitely many outcomes, and otherwise the
    prior probability of the sample's kappa-minimisers.
    """
    epsilon, alpha = number("epsilon", epsilon), number("alpha", alpha, below=1)
    family, sample = read(model, outcomes, setting)
    m = modulus(family, sample, "The parametric bound")
    kappa = (1 - alpha) * m * epsilon**2 / 2
    if family.outcomes is None:
        share = family.log_share(needed(sample, "With infinitely many outcomes, the parametric bound").within(kappa))
        details = {"kappa": kappa}
    else:
        ball = least_ball(family, likelihood_loss(family, family.events(family.outcomes)), kappa)
        share, details = ball.log_value, ball.details("psi")
    return _of_ball("Parametric bound", sample, epsilon, share, alpha * m * epsilon**2 / 2, {"m": m, **details})
