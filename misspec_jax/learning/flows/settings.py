"""The checks on what a user passes to a flow."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import jax
import numpy as np

from ...numerics.errors import ModelError

MOST_STARTS = 10_000
_LONGEST = 600  # Past this, the weight of the first periods underflows.
_MOST_STEPS = 100_000


def check_effort(horizon: Any, steps: Any) -> None:
    if not isinstance(horizon, Real) or not 0 < float(horizon) <= _LONGEST:
        raise ModelError(f"`horizon` is in log time, and must be above 0 and at most {_LONGEST}, not {horizon!r}.")
    if not isinstance(steps, Integral) or not 0 < int(steps) <= _MOST_STEPS:
        raise ModelError(f"`steps` must be a whole number from 1 to {_MOST_STEPS:,}, not {steps!r}.")


def count_starts(starts: Any) -> int:
    listed = isinstance(starts, Sequence | np.ndarray | jax.Array) and not isinstance(starts, str)
    count = len(starts) if listed and getattr(starts, "ndim", 1) else starts
    if not isinstance(count, Integral) or not 0 < int(count) <= MOST_STARTS:
        raise ModelError(f"`starts` must be a list of 1 to {MOST_STARTS:,} starts, or their number, not {count!r}.")
    return int(count)
