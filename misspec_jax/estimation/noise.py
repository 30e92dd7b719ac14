"""The normal noise in a continuous action, which without any has no density."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from ..numerics.errors import ModelError
from ..problem.parameters import unknown


class Noise(NamedTuple):
    names: list[str]  # Of the standard deviations that are estimated.
    bounds: Float[np.ndarray, "estimated 2"]
    known: Float[np.ndarray, " known"]
    places: tuple[tuple[str, int], ...]  # For each column, its place among the estimated and then the known ones.
    is_played: bool


def read_noise(given: Any, where: Any, columns: Sequence[str]) -> Noise:
    """For all `columns` or for each, a standard deviation or the (low, high) within which to estimate it."""
    if where not in ("record", "play"):
        raise ModelError(f"`noise_in` must be 'record' or 'play', not {where!r}.")
    if not columns and given is not None:
        raise ModelError("`noise` is for continuous actions, and the data has none. For Finite ones, use `choice`.")
    each = dict(given) if isinstance(given, Mapping) else {} if given is None else {"action": given}
    owners = {column: column if isinstance(given, Mapping) else "action" for column in columns}
    for name in each.keys() - owners.values():
        raise unknown(name, columns, "continuous action column")
    for column in (column for column in columns if owners[column] not in each):
        raise ModelError(
            f"The column {column!r} is a continuous action, to which an equilibrium gives no density. Give `noise`: "
            "the standard deviation of the recorded action around it, or (low, high) to estimate it."
        )
    values = {name: _read(value) for name, value in each.items()}
    estimated, known = ([name for name, x in values.items() if x.ndim == ndim] for ndim in (1, 0))
    return Noise(
        [f"noise({name})" for name in estimated],
        np.reshape([values[name] for name in estimated], (-1, 2)),
        np.array([values[name] for name in known]),
        tuple((column, [*estimated, *known].index(owner)) for column, owner in owners.items()),
        where == "play",
    )


def _read(given: Any) -> np.ndarray:
    try:
        value = np.asarray(given, float)
    except (TypeError, ValueError):
        value = np.array(np.nan)
    if value.shape not in ((), (2,)) or not (
        np.isfinite(value).all() and (np.diff(value.ravel(), prepend=0) > 0).all()
    ):
        raise ModelError(f"`noise` must be a positive number, or (low, high) with 0 < low < high, not {given!r}.")
    return value
