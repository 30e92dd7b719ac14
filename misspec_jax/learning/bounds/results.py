"""What the bounds return."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...equilibrium.tables import show
from ...numerics.errors import ModelError
from .sample import Sample, number
from .search import Function


def listing(title: str, rows: Iterable[tuple[str, Any]]) -> str:
    """A title, and a line for each value that is known."""
    shown = [(name, f"{x:,}" if isinstance(x, int) else show(x)) for name, x in rows if x is not None]
    width = max(len(name) for name, _ in shown)
    return "\n".join([title, *(f"  {name.replace('_', ' '):{width}}  {x}" for name, x in shown)])


@dataclass(frozen=True, repr=False)
class Bound:
    """Posterior odds of a set >= exp(log_constant + rate * observations). Without data, the odds are None."""

    name: str
    about: str  # The set.
    log_constant: float
    rate: float
    details: Mapping[str, Any] = field(default_factory=dict)  # What the constant and the rate are made of.
    observations: int | None = None
    log_odds: float | None = None  # Exact. Infinite if the set holds the whole posterior.
    error: float | None = None  # Of `log_odds`, from quadrature.

    @property
    def log_bound(self) -> float | None:
        return None if self.observations is None else self.log_constant + self.rate * self.observations

    def sample_size(self, probability: float) -> int:
        """From this many observations on, the bound gives the set at least this posterior probability."""
        probability = number("probability", probability, below=1)
        if not self.rate > 0:
            raise ModelError(f"The rate is {self.rate:g}, so no sample size is enough.")
        return math.ceil(max((math.log(probability / (1 - probability)) - self.log_constant) / self.rate, 1))

    def __repr__(self) -> str:
        rows = [("observations", self.observations), ("exact log odds", self.log_odds), ("log bound", self.log_bound)]
        rows += [("log constant", self.log_constant), ("rate", self.rate), *self.details.items()]
        return listing(f"{self.name}: posterior odds of {self.about}", [*rows, ("error of odds", self.error or None)])


def exact(sample: Sample | None, margin: Any) -> dict[str, Any]:
    """The fields of a `Bound` that come from the data. `margin` makes the set from the sample."""
    if sample is None:
        return {}
    region: Function = margin(sample)
    found = sample.posterior(region)
    return {"observations": sample.size, "log_odds": found.inside - found.outside, "error": found.error}


@dataclass(frozen=True, repr=False)
class Phi:
    """A lower bound on the prior probability of every ball centred in the prior's support."""

    log_value: float
    radius: float
    cells: int | None  # On each axis. None if the value is exact.

    @property
    def value(self) -> float:
        return float(np.exp(self.log_value))

    def details(self, name: str = "phi") -> dict[str, Any]:
        return {name: self.value, "radius": self.radius, "cells": self.cells}

    def __repr__(self) -> str:
        return listing("The least prior probability of a ball", [*self.details().items(), ("log phi", self.log_value)])
