"""The least prior probability of a ball centred in the prior's support (Fudenberg, Lanzani and Strack, Definition 2).

On Finite beliefs it is exact. Otherwise the beliefs are cut into cells, and each has its least density at a corner. A
ball counts only the cells that it holds wherever in its own cell its centre is, with distance measured along the axes.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from ...numerics.errors import ModelError
from .family import Events, Family
from .results import Phi
from .search import Points, Values

Grid = Float[np.ndarray, "*cells"]

CELLS = {1: (2**16, 2**20), 2: (256, 1024, 2048)}  # On each axis, from the first grid to the finest.
_FAR_ENOUGH = {1: 64, 2: 4}  # Cells from the centre to the edge of the smallest ball.
_MOST_ENTRIES = 2**24
_MOST_PAIRS = 10**9


class Metric(NamedTuple):
    features: Callable[[Points], np.ndarray]
    distance: Callable[[np.ndarray, np.ndarray], np.ndarray]  # From a centre to a point. It need not be symmetric.


def euclidean(family: Family) -> Metric:
    return Metric(family.flat, lambda centre, x: np.linalg.norm(centre - x, axis=-1))


def _complete(family: Family, events: Events, rows: int) -> Callable[[Points], np.ndarray]:
    def checked(logs: np.ndarray) -> np.ndarray:
        if (np.abs(np.exp(logs).sum(1) / rows - 1) > 1e-6).any():
            raise ModelError("`perceived` must have the same list of outcomes for every theta, with probabilities.")
        return logs

    return lambda x: family.table(x, events, checked)


def total_variation(family: Family, events: Events) -> Metric:
    logs = _complete(family, events, 1)
    return Metric(lambda x: np.exp(logs(x)), lambda centre, x: np.abs(centre - x).sum(-1) / 2)


def likelihood_loss(family: Family, events: Events, states: int = 1) -> Metric:
    """The most log likelihood that one observation can lose by a move from the centre."""

    @np.errstate(invalid="ignore")
    def loss(centre: np.ndarray, x: np.ndarray) -> np.ndarray:
        return np.fmax.reduce(centre - x, axis=-1, initial=0.0)

    return Metric(_complete(family, events, states), loss)


def grids(family: Family, entries: int) -> list[int]:
    """The numbers of cells to try, within a limit on memory."""
    most = int((_MOST_ENTRIES / entries) ** (1 / family.dim))
    return sorted({min(cells, most) for cells in CELLS[family.dim]})


def on_grid(f: Callable[[Points], np.ndarray], dim: int, cells: int) -> np.ndarray:
    values = f(np.indices((cells + 1,) * dim).reshape(dim, -1).T / cells)
    return values.reshape((cells + 1,) * dim + values.shape[1:])


def corners(values: np.ndarray, dim: int, combine: np.ufunc) -> np.ndarray:
    """For each cell, the least or the greatest of the values at its corners."""
    first, *others = (values[at] for at in itertools.product((slice(None, -1), slice(1, None)), repeat=dim))
    for other in others:
        first = combine(first, other)
    return first


def charged(family: Family, cells: int) -> Bool[np.ndarray, "*cells"]:
    """The cells that meet the prior's support."""
    _ = family.normaliser
    return corners(on_grid(family.log_prior, family.dim, cells), family.dim, np.maximum) > -np.inf


def _windows(onward: Values, back: Values, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """The range of cells within `radius` of every point of each cell, from the cost of crossing each."""
    ahead, behind = (np.append(0, np.cumsum(np.minimum(cost, 2 * radius))) for cost in (onward, back))
    own = np.arange(len(onward))
    stop, start = np.searchsorted(ahead, ahead[:-1] + radius, "right") - 1, np.searchsorted(behind, behind[1:] - radius)
    return np.minimum(start, own + 1), np.maximum(stop, own)


def _log_sums(logs: Grid, start: np.ndarray, stop: np.ndarray) -> Grid:
    """Sums over ranges of the first axis, from blocks of 1, 2, 4, ... cells. Cumulative sums would cancel in a tail."""
    total, length, size = np.full(logs.shape, -np.inf), np.maximum(stop - start, 0), 1
    while size <= length.max():
        used = length & size > 0
        total[used] = np.logaddexp(total[used], logs[start[used]])
        start, logs, size = start + size * used, np.logaddexp(logs[:-size], logs[size:]), 2 * size
    return total


def _on_cells(family: Family, metric: Metric, radius: float, cells: int) -> tuple[float, float]:
    """The least log probability of a ball, and the least radius of one in cells."""
    dim, whole = family.dim, family.normaliser
    density, features = on_grid(family.log_prior, dim, cells), on_grid(metric.features, dim, cells)
    logs = corners(density, dim, np.minimum) - dim * np.log(cells) - whole.total - whole.error - 1e-12
    used, dearest = corners(density, dim, np.maximum) > -np.inf, radius / dim / cells
    for axis in range(dim):
        line = np.moveaxis(features, axis, 0)
        steps = metric.distance(line[:-1], line[1:]), metric.distance(line[1:], line[:-1])
        onward, back = (step.reshape(cells, -1).max(1) for step in steps)
        start, stop = _windows(onward, back, radius / dim)
        logs = np.moveaxis(_log_sums(np.moveaxis(logs, axis, 0), start, stop), 0, axis)
        dearest = np.minimum(onward, back)[np.moveaxis(used, axis, 0).reshape(cells, -1).any(1)].max(initial=dearest)
    return float(logs[used].min()), float(radius / dim / dearest)


def _on_atoms(family: Family, metric: Metric, radius: float) -> float:
    logs = family.log_prior(family.atoms) - family.normaliser.total
    features, least = metric.features(family.atoms), 0.0
    if len(features) * features.size > _MOST_PAIRS:
        raise ModelError(f"{len(logs):,} beliefs with {features.shape[1]:,} outcomes are too many. Use fewer beliefs.")
    for centre in features:
        least = min(least, np.logaddexp.reduce(logs[metric.distance(centre, features) <= radius * (1 + 1e-12)]))
    return float(least)


def resolved_ball(family: Family, metric: Metric, radius: float) -> Phi:
    """The value is 0 if the ball is too small for the finest grid."""
    if not family.dim:
        return Phi(_on_atoms(family, metric, radius), radius, None)
    tried, log_value = grids(family, metric.features(family.middle).size), -np.inf
    for cells in tried:
        log_value, reach = _on_cells(family, metric, radius, cells)
        if log_value > -np.inf and reach >= _FAR_ENOUGH[family.dim]:
            return Phi(log_value, radius, cells)
        if reach * tried[-1] < cells:
            break
    return Phi(log_value, radius, tried[-1])


def least_ball(family: Family, metric: Metric, radius: float) -> Phi:
    if (found := resolved_ball(family, metric, radius)).log_value == -np.inf:
        raise ModelError(
            f"With {found.cells:,} cells on each axis of `beliefs`, some ball of radius {radius:.3g} holds no whole "
            "cell of the prior, so no constant can be vouched for. Raise `epsilon`, or narrow `beliefs`."
        )
    return found


def least_probability(family: Family, metric: Metric) -> float:
    """The least positive probability in the support. On a continuum it is 0 if any tends to 0, and is rounded down."""
    if not family.dim:
        _ = family.normaliser
        table = metric.features(family.atoms)
        return float(table[table > 0].min())
    cells = grids(family, metric.features(family.middle).size)[0]
    table, used = on_grid(metric.features, family.dim, cells), charged(family, cells)
    low, high = (corners(table, family.dim, combine)[used] for combine in (np.minimum, np.maximum))
    return max(float((2 * low - high)[:, high.max(0) > 0].min()), 0.0)
