"""The user's data, as distinct events with their frequencies, and the likelihood that each belief gives it."""

import reprlib
from collections.abc import Mapping
from functools import cached_property
from typing import Any, TypedDict

import jax
import numpy as np
from numpyro.distributions import constraints

from ...numerics import distributions
from ...numerics.divergence import log_joint
from ...numerics.errors import ModelError
from ...numerics.structure import degree
from ...problem.model import Model
from .family import MOST_OUTCOMES, Events, Family
from .mass import Masses
from .search import Function, Points, Values

MOST_OBSERVATIONS = 10**9
_MOST_DISTINCT = {0: 100_000, 1: 20_000, 2: 256}  # By the dimension of the beliefs.


class Setting(TypedDict, total=False):
    counts: Any  # In place of the outcomes: how often each of 0, 1, ... came up, or a dict from outcome to count.
    prior: Any
    action: Any
    params: Mapping[str, Any] | None


def weighted(values: np.ndarray, frequencies: Values) -> np.ndarray:
    return np.einsum("pe...,e->p...", values, frequencies)


class Sample:
    def __init__(self, family: Family, events: Events, counts: Values):
        if not 0 < counts.sum() <= MOST_OBSERVATIONS:
            raise ModelError(f"The data must hold from 1 to {MOST_OBSERVATIONS:,} observations, not {counts.sum():g}.")
        self.family, self.size = family, int(counts.sum())
        self.events, self.frequencies = events.take(counts > 0), counts[counts > 0] / counts.sum()

    def require_few(self, count: int) -> None:
        if count > (most := _MOST_DISTINCT[self.family.dim]):
            raise ModelError(
                f"The data has {count:,} distinct outcomes, and the limit for these `beliefs` is {most:,}. "
                "Round them, or use a Finite grid of beliefs."
            )

    @cached_property
    def summary(self) -> tuple[Events, Values]:
        """Events with the same likelihood. A log density of degree 2 sees only the mean and the variance."""
        y, family = self.events.outcomes, self.family
        if y.ndim == 1 and len(y) > 2 and family.law.support is constraints.real and self._is_quadratic():
            mean = self.frequencies @ y
            spread = np.sqrt(self.frequencies @ (y - mean) ** 2)
            return family.events(np.array([mean - spread, mean + spread])), np.full(2, 0.5)
        self.require_few(len(y))
        return self.events, self.frequencies

    def _is_quadratic(self) -> bool:
        return degree(jax.make_jaxpr(lambda y: log_joint(self.family.law, y))(0.0)) <= 2

    def fit(self, x: Points) -> Values:
        """The log likelihood for each observation."""
        events, frequencies = self.summary
        return self.family.table(x, events, lambda logs: weighted(logs, frequencies))

    def log_likelihood(self, x: Points) -> Values:
        return self.size * self.fit(x)

    @cached_property
    def best(self) -> tuple[Points, float]:
        x, value = self.family.highest(self.fit)
        if value == -np.inf:
            raise ModelError("Every belief in the prior's support rules this data out, so there is no posterior.")
        return x, value

    def within(self, epsilon: float) -> Function:
        """The margin of the epsilon-minimisers. The set is closed, also against rounding."""
        top = self.best[1]
        return lambda x: self.fit(x) - top + epsilon + 1e-14 * (1 + abs(top))

    def posterior(self, margin: Function) -> Masses:
        _ = self.best
        return self.family.masses(margin, self.log_likelihood)


def numbers(name: str, given: Any, whole: bool) -> np.ndarray:
    try:
        values = np.asarray(given, float)
    except (TypeError, ValueError) as error:
        raise ModelError(f"`{name}` must be numbers, in an array or a list, but is {reprlib.repr(given)}.") from error
    if not np.isfinite(values).all():
        raise ModelError(f"`{name}` holds a NaN or an infinity. Drop missing observations first.")
    if whole and (values != np.round(values)).any():
        raise ModelError(f"`{name}` must be whole numbers, but holds {values[values != np.round(values)][0]:g}.")
    return values.astype(int) if whole else values


def read_counts(given: Any) -> Values:
    counts = numbers("counts", given, whole=True)
    if (counts < 0).any():
        raise ModelError("`counts` must not be negative.")
    return counts.astype(float)


def read_sample(family: Family, outcomes: Any, counts: Any) -> Sample | None:
    if outcomes is None and counts is None:
        return None
    shape, discrete = distributions.shape(family.law), distributions.is_discrete(family.law)
    if counts is None:
        weights = None
    elif hasattr(counts, "items"):
        outcomes, weights = [y for y, _ in counts.items()], read_counts([n for _, n in counts.items()])
    else:
        weights, listed = read_counts(counts), family.outcomes
        outcomes = np.arange(weights.size) if listed is None else listed
        if not discrete or weights.shape != (len(outcomes),):
            raise ModelError(
                "`counts` must be a dict from outcome to count, or for discrete outcomes a list with an entry for each"
                + ("." if listed is None else f" of the {len(listed)}.")
            )
    y = numbers("outcomes", outcomes, whole=discrete)
    if y.ndim == 0 or y.shape[1:] != shape:
        raise ModelError(f"`outcomes` must be a sequence of outcomes of shape {shape}, but has shape {y.shape}.")
    y, index = np.unique(y, axis=0 if shape else None, return_inverse=True)
    sample = Sample(family, family.events(y), np.bincount(index.ravel(), weights).astype(float))
    if (listed := family.outcomes) is not None:
        known = {x.tobytes() for x in listed}
        for stray in (x for x in sample.events.outcomes if x.tobytes() not in known):
            raise ModelError(f"{stray} is not an outcome of this model. If the data are counts, give them as `counts`.")
    return sample


def read_family(model: Model, outcomes: Any, setting: Setting) -> tuple[Family, Any, Any]:
    """The family, and the outcomes or the counts as the user gave them."""
    for name in setting.keys() - Setting.__optional_keys__:
        raise TypeError(f"Unexpected keyword argument {name!r}.")
    counts = setting.get("counts")
    if outcomes is not None and counts is not None:
        raise ModelError("Give either the outcomes or their `counts`, not both.")
    family = Family(model, setting.get("prior"), setting.get("action"), setting.get("params"))
    return (family, None, outcomes) if isinstance(outcomes, Mapping) else (family, outcomes, counts)


def read(model: Model, outcomes: Any, setting: Setting) -> tuple[Family, Sample | None]:
    family, outcomes, counts = read_family(model, outcomes, setting)
    family.require_action("perceived")
    return family, read_sample(family, outcomes, counts)


def needed(sample: Sample | None, name: str) -> Sample:
    if sample is None:
        raise ModelError(f"{name} depends on the data. Give the outcomes, or their `counts`.")
    return sample


def all_events(family: Family, name: str, remedy: str) -> Events:
    if family.outcomes is None:
        raise ModelError(
            f"{name} needs finitely many outcomes, up to {MOST_OUTCOMES:,}. With infinitely many, no constant need "
            f"serve all samples (Fudenberg, Lanzani and Strack, Example 6). {remedy}"
        )
    return family.events(family.outcomes)


def frequencies_of(sample: Sample, events: Events) -> Values:
    """The empirical distribution over all outcomes."""
    shares = {y.tobytes(): f for y, f in zip(sample.events.outcomes, sample.frequencies, strict=True)}
    return np.array([shares.get(y.tobytes(), 0.0) for y in events.outcomes])


def number(name: str, value: Any, below: float = np.inf, zero: bool = False) -> float:
    """A setting that is positive, or may be zero, and is under a limit."""
    scalar = np.ndim(value) == 0 and np.asarray(value).dtype.kind in "iuf"
    if not scalar or not (0 < value < below or (zero and value == 0)):
        span = f"between 0 and {below:g}" if below < np.inf else "at least 0" if zero else "above 0"
        raise ModelError(f"`{name}` must be a number {span}, but is {value!r}.")
    return float(value)
