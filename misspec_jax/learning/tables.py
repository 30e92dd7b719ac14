"""What the tables of posteriors and of simulated paths share."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from ..equilibrium.many.points import Points
from .cloud import Learned


def labels(points: Points | None, axes: Sequence[tuple[str, Any]]) -> Iterator[tuple[str, np.ndarray]]:
    """The swept parameters, then the labels of further axes, each shaped to broadcast against all those axes."""
    shape = points.shape if points else ()
    for name, x in points.at(np.arange(points.size)).items() if points else ():
        yield name, x.reshape(*shape, *[1] * len(axes), *x.shape[1:])
    for k, (name, x) in enumerate(axes):
        yield name, np.reshape(x, [1] * (len(shape) + k) + [-1] + [1] * (len(axes) - k - 1))


def status_names(status: Int[np.ndarray, "..."]) -> np.ndarray:
    return np.array([x.name for x in Learned])[status]
