"""Bounds on the odds of the beliefs that come within epsilon of the best fit to the data, on every sample path."""

import math
from dataclasses import dataclass
from typing import Any, Literal, Unpack

import numpy as np
from jaxtyping import Bool, Float, PyTree

from ...numerics.errors import ModelError
from ...problem.model import Model
from .family import Family
from .positivity import euclidean, least_ball, least_probability, likelihood_loss, resolved_ball, total_variation
from .results import Bound, Phi, exact, listing
from .sample import Sample, Setting, all_events, needed, number, read
from .search import WHOLE, Function, crossings


@dataclass(frozen=True, repr=False)
class Minimisers:
    """The beliefs that fit almost as well as the best, with their posterior odds."""

    best: PyTree  # A maximiser of the likelihood in the prior's support.
    log_odds: float  # The posterior odds of the set.
    divergence: float | None  # KL(frequencies || best), for discrete outcomes.
    gaps: Float[np.ndarray, " point"] | None = None  # On Finite beliefs: each point's divergence above the least,
    members: Bool[np.ndarray, " point"] | None = None  # whether it is in the set,
    log_posterior: Float[np.ndarray, " point"] | None = None  # and its posterior probability.
    intervals: Float[np.ndarray, "piece 2"] | None = None  # On an Interval: the ends of each piece of the set.

    def __repr__(self) -> str:
        return listing("The epsilon-minimisers", vars(self).items())


def entropy(sample: Sample) -> float:
    return float(-sample.frequencies @ np.log(sample.frequencies))


def _pieces(family: Family, margin: Function) -> np.ndarray:
    def supported(x: np.ndarray) -> np.ndarray:
        return np.where(family.log_prior(x) > -np.inf, margin(x), -np.inf)

    edges = np.concatenate([[0], crossings(supported, WHOLE, 1)[1], [1]])
    ends = np.column_stack([edges[:-1], edges[1:]])[int(supported(np.zeros((1, 1)))[0] < 0) :: 2]
    # A density that is 0 at one point leaves no gap in its support.
    apart = ends[1:, 0] - ends[:-1, 1] > 1e-12
    ends = np.column_stack([ends[np.append(True, apart), 0], ends[np.append(apart, True), 1]])
    return family.flat(ends.reshape(-1, 1))[:, 0].reshape(-1, 2)


def epsilon_minimisers(model: Model, outcomes: Any = None, *, epsilon: float, **setting: Unpack[Setting]) -> Minimisers:
    """The beliefs in the prior's support whose average log likelihood is within `epsilon` of the highest."""
    epsilon = number("epsilon", epsilon)
    family, sample = read(model, outcomes, setting)
    sample = needed(sample, "The set of epsilon-minimisers")
    (x, top), margin, extra = sample.best, sample.within(epsilon), {}
    found = sample.posterior(margin)
    if not family.dim:
        points = family.domain.grid(0)
        prior = family.log_prior(points)
        extra = {"gaps": top - sample.fit(points), "members": (margin(points) >= 0) & (prior > -np.inf)}
        extra["log_posterior"] = prior + sample.log_likelihood(points) - found.total
    elif family.domain.is_interval:
        extra = {"intervals": _pieces(family, margin)}
    divergence = max(-top - entropy(sample), 0.0) if sample.events.outcomes.dtype.kind == "i" else None
    return Minimisers(family.theta(x), found.inside - found.outside, divergence, **extra)


def phi(
    model: Model,
    radius: float,
    *,
    metric: Literal["total_variation", "parameter"] = "total_variation",
    **setting: Unpack[Setting],
) -> Phi:
    """The least prior probability of a closed ball centred in the prior's support."""
    radius = number("radius", radius)
    if metric not in ("total_variation", "parameter"):
        raise ModelError(f"`metric` must be 'total_variation' or 'parameter', but is {metric!r}.")
    family, _ = read(model, None, setting)
    if metric == "parameter":
        return least_ball(family, euclidean(family), radius)
    events = all_events(family, "A ball in total variation", "Use metric='parameter'.")
    return least_ball(family, total_variation(family, events), radius)


def of_minimisers(
    name: str, sample: Sample | None, epsilon: float, log_constant: float, rate: float, details: dict[str, Any]
) -> Bound:
    odds = exact(sample, lambda sample: sample.within(epsilon))
    return Bound(name, f"the {epsilon:g}-minimisers", log_constant, rate, details, **odds)


def theorem_1(
    model: Model,
    outcomes: Any = None,
    *,
    epsilon: float,
    alpha: float = 0.5,
    sharp: bool = False,
    **setting: Unpack[Setting],
) -> Bound:
    """Odds of the epsilon-minimisers >= A exp(alpha epsilon t), for finitely many outcomes.

    With q the least positive probability, A is phi(min(q/2, (1 - alpha) epsilon) q/2), or if `sharp`
    phi((1 - alpha) epsilon q). Where q is 0, for which the paper has no formula, or that ball is too small to measure,
    A is psi((1 - alpha) epsilon).
    """
    epsilon, alpha = number("epsilon", epsilon, below=1), number("alpha", alpha, below=1)
    family, sample = read(model, outcomes, setting)
    remedy = "Use `lemma_2` or `proposition_2`." if family.dim else "Use `finite_prior`."
    events, slack = all_events(family, "Theorem 1", remedy), (1 - alpha) * epsilon
    metric = total_variation(family, events)
    q, name = least_probability(family, metric), "phi"
    ball = resolved_ball(family, metric, slack * q if sharp else min(q / 2, slack) * q / 2) if q > 0 else None
    if ball is None or ball.log_value == -np.inf:
        ball, name = least_ball(family, likelihood_loss(family, events), slack), "psi"
    details = {"q": q, **ball.details(name)}
    return of_minimisers("Theorem 1", sample, epsilon, ball.log_value, alpha * epsilon, details)


def finite_prior(model: Model, outcomes: Any = None, *, epsilon: float, **setting: Unpack[Setting]) -> Bound:
    """Odds of the epsilon-minimisers >= w / (1 - w) exp(epsilon t), with w the least prior weight. Any outcomes."""
    epsilon = number("epsilon", epsilon)
    family, sample = read(model, outcomes, setting)
    if family.dim:
        raise ModelError("`finite_prior` needs Finite `beliefs`. Use `theorem_1` or `proposition_2`.")
    total = family.normaliser.total
    logs = np.sort(family.log_prior(family.atoms)) - total
    constant = float(logs[0] - np.logaddexp.reduce(logs[1:]))
    return of_minimisers("Finite prior", sample, epsilon, constant, epsilon, {"least_weight": math.exp(logs[0])})


def sample_size(model: Model, *, epsilon: float, probability: float, bound: Any = None, **options: Any) -> int:
    """How many observations give the set of a `bound` this posterior probability, whatever they turn out to be.

    The default is the epsilon-minimisers, by `finite_prior` on Finite beliefs and otherwise by `theorem_1` at the best
    of several values of alpha.
    """
    number("probability", probability, below=1)
    if bound is None and not read(model, None, {"action": options.get("action")})[0].dim:
        bound = finite_prior
    if bound is not None or "alpha" in options:
        return (bound or theorem_1)(model, epsilon=epsilon, **options).sample_size(probability)
    sizes: list[int] = []
    options.setdefault("sharp", True)
    for alpha in (0.5, 0.75, 0.9):
        try:
            found = theorem_1(model, epsilon=epsilon, alpha=alpha, **options)
        except ModelError:
            if not sizes:
                raise
            break  # A higher alpha needs a ball that is smaller still.
        sizes.append(found.sample_size(probability))
    return min(sizes)
