"""The parameter values and the key of a learning run."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..equilibrium.many.points import Points, read_points
from ..equilibrium.plan import Plan
from ..equilibrium.solve import concrete_params, validated_plan
from ..numerics.control import Care
from ..numerics.domain import WIDE
from ..numerics.errors import ModelError
from ..problem.choosers import Problem
from ..problem.game import Solvable


class Settings(NamedTuple):
    problem: Problem
    fixed: dict[str, Any]
    points: Points | None
    plan: Plan

    @property
    def care(self) -> Care:
        return Care(self.plan.level, audit=False)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.points.shape if self.points else ()

    @property
    def size(self) -> int:
        return self.points.size if self.points else 1

    def swept(self, index: np.ndarray) -> dict[str, np.ndarray]:
        return self.points.at(index) if self.points else {}

    def params(self, k: int) -> dict[str, Any]:
        return {**self.fixed, **{name: x[0] for name, x in self.swept(np.array([k])).items()}}


def read_settings(model: Solvable, params: Mapping[str, Any] | None, grid: Any, points: Any, verb: str) -> Settings:
    """An invalid model raises. Of many parameter values, a bad one only gets a status."""
    p, problem = concrete_params(model, params, verb), model.problem
    if problem.is_wide:
        raise ModelError(f"{verb} takes spaces of up to {WIDE} coordinates.")
    where = None if grid is None and points is None else read_points(p, grid, points, params)
    fixed = {name: x for name, x in p.items() if not where or name not in where.values}
    return Settings(problem, fixed, where, validated_plan(problem, p))


def read_key(key: Any) -> Array:
    if key is None or isinstance(key, int | np.integer):
        return jax.random.key(int(key or 0))
    if isinstance(key, jax.Array) and key.shape == (2,) and key.dtype == np.uint32:
        return jax.random.wrap_key_data(key)
    if not isinstance(key, jax.Array) or not jnp.issubdtype(key.dtype, jax.dtypes.prng_key) or key.shape:
        raise ModelError(f"`key` must be one random key, such as jax.random.key(0), or a whole number, not {key!r}.")
    return key
