"""What is kept of the search at each point."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ...numerics.control import Care
from ...numerics.spaces import Params
from ...problem.choosers import Problem
from ..judge import Anchor, Found
from ..results import Players
from ..slots import each_slot


class Tile(NamedTuple):
    """Results with the points along the last axis."""

    summary: dict[str, Any]  # Each of shape (points,).
    fields: dict[str, Any]  # Each of shape (slots, ..., points), NaN past the count.


class Report(ABC):
    """It is part of the key of a compiled program, so equal reports must compare equal."""

    @property
    def differentiates(self) -> bool:
        return True

    @abstractmethod
    def measure(self, problem: Problem, setting: Care, found: Found, p: Params) -> Any:
        """Arrays with a leading axis of slots, at one point."""

    def fields(self, problem: Problem, found: Found, measured: Any) -> dict[str, Array]:
        """Named arrays, at one point or with the points along the last axis."""
        return measured

    def tile(self, problem: Problem, found: Found, measured: Any) -> Tile:
        def blanked(x: Array) -> Array:
            padded = x if x.dtype == float else x.astype(jnp.float32)  # Only a float can be NaN.
            return jnp.where(np.arange(len(x)).reshape(-1, *[1] * (x.ndim - 1)) < found.size, padded, jnp.nan)

        summary = {"count": found.size, "status": found.status, "coverage": found.coverage, "flags": found.flags}
        return Tile(summary, {name: blanked(x) for name, x in self.fields(problem, found, measured).items()})


def point_tile(problem: Problem, setting: Care, report: Report, found: Found, p: Params) -> Tile:
    return report.tile(problem, found, report.measure(problem, setting, found, p))


def each_equilibrium(f: Callable[[Players, Anchor, Params], Any], found: Found, p: Params) -> Any:
    listed = jnp.arange(len(found.players[0].regular)) < found.size
    rows, unpack = each_slot(lambda slot, p: f(slot[0], slot[1], p), found[:2], dict(p), listed)
    return unpack(rows)
