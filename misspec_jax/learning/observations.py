"""Outcomes that the user supplies: reading them, and whether their likelihood is integrated finely enough."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..numerics.control import care, take
from ..numerics.errors import ModelError
from ..numerics.spaces import Params
from ..numerics.structure import marks
from ..problem.agent import Agent
from .learner import Cube, Data, Learner


def require_numbers(label: str, x: np.ndarray, whole: bool = False) -> None:
    for at in np.argwhere(~np.isfinite(x) | (whole & (x != np.round(x))))[:1]:
        raise ModelError(f"{label}{at.tolist()} is {x[*at]}, but must be a {'whole' if whole else 'finite'} number.")


def _read_part(label: str, like: Any, given: Any) -> tuple[np.ndarray, tuple[int, ...]]:
    try:
        y = np.asarray(given, float)
        leading = y.shape[: y.ndim - like.ndim]
        if y.shape[len(leading) :] != like.shape or not leading:
            raise ValueError(f"each outcome has shape {like.shape}, and {label} has {y.shape}")
    except (TypeError, ValueError) as error:
        raise ModelError(f"{label} must be numbers, with a row for each period: {error}") from error
    require_numbers(label, y, like.dtype != float)
    return y.astype(like.dtype), leading


def read_outcomes(example: Any, outcomes: Any) -> tuple[np.ndarray, tuple[int, ...]]:
    """As a likelihood takes them, and their leading axes. `example` is a dict if they have named parts."""
    if not isinstance(example, dict):
        return _read_part("`outcomes`", example, outcomes)
    if not example or any(not hasattr(outcomes, "keys") or name not in outcomes for name in example):
        raise ModelError(f"`outcomes` must be a dict of arrays, or a data frame, with the seen parts {list(example)}.")
    parts = {name: _read_part(f"`outcomes`[{name!r}]", like, outcomes[name]) for name, like in sorted(example.items())}
    if len(rows := {leading for _, leading in parts.values()}) > 1:
        shapes = {name: leading for name, (_, leading) in parts.items()}
        raise ModelError(f"The parts of `outcomes` must have the same rows, but have {shapes}.")
    columns = [y.reshape(*leading, example[name].size) for name, (y, leading) in parts.items()]
    return np.concatenate(columns, -1, dtype=float), rows.pop()


def integration_slip(learner: Learner, z: Cube, history: Data, p: Params) -> Float[Array, ""]:
    """How much a finer rule changes the log likelihood between these particles."""
    if "approximate" not in marks(jax.make_jaxpr(lambda: learner.log_likelihood(z[0], take(history.rows, 0), p))()):
        return jnp.zeros(())
    coarse = learner.log_likelihoods(z, history, p)[1]
    with care(care.value._replace(level=care.value.level + 1)):
        return jnp.ptp(learner.log_likelihoods(z, history, p)[1] - coarse)


def read_signals(agent: Agent, given: Any, like: Any, shape: tuple[int, ...]) -> Any:
    try:
        signals = jax.tree.map(
            lambda _, x: np.broadcast_to(np.asarray(x, float), shape), like, tuple(given) if agent.in_game else given
        )
    except (TypeError, ValueError) as error:
        raise ModelError(f"`signals` must be numbers, one for each outcome: {error}") from error
    for side, x in zip(agent.everyone, jax.tree.leaves(signals), strict=True):
        count = side.domain.parts
        for at in np.argwhere(~np.isin(x, range(count)) if count else ~np.isfinite(x))[:1]:
            wanted = f"a whole number from 0 to {count - 1}" if count else "a finite number"
            raise ModelError(f"`signals`{at.tolist()} is {x[*at]}, but must be {wanted}.")
    return jax.tree.map(lambda own, x: x.astype(own.dtype), like, signals)
