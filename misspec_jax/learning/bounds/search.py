"""Maxima and boundaries on the unit interval or square, found along many lines at once.

A line is given by its leading coordinates, and the last one runs over [0, 1]. Only values are used, so kinks, jumps and
infinities do no harm.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Int

Points = Float[np.ndarray, "point dim"]
Values = Float[np.ndarray, " point"]
Lines = Int[np.ndarray, " point"]
Function = Callable[[Points], Values]

GRID = {1: 2049, 2: 65}  # Points on each line, by dimension.
WHOLE = np.zeros((1, 0))  # The one line with no leading coordinates.
_MOST_PEAKS = {1: 64, 2: 3}
_STEPS = np.linspace(0, 1, 9)


def along(f: Function, leading: Points, x: Float[np.ndarray, "line node"]) -> Float[np.ndarray, "line node ..."]:
    values = f(np.column_stack([np.repeat(leading, x.shape[1], axis=0), x.ravel()]))
    return values.reshape(*x.shape, *values.shape[1:])


def between(low: Values, high: Values, steps: Values) -> Float[np.ndarray, "line node"]:
    return np.clip(low[:, None] * (1 - steps) + high[:, None] * steps, low[:, None], high[:, None])


def scan(f: Function, leading: Points, dim: int) -> Float[np.ndarray, "line node"]:
    return along(f, leading, np.tile(np.linspace(0, 1, GRID[dim]), (len(leading), 1)))


def peaks(f: Function, leading: Points, scanned: np.ndarray, dim: int) -> tuple[Lines, Values, Values]:
    """The line, place and height of the highest local maxima of each line, which has at least one."""
    padded = np.pad(scanned, ((0, 0), (1, 1)), constant_values=-np.inf)
    heights = np.where((scanned > padded[:, :-2]) & (scanned >= padded[:, 2:]), scanned, -np.inf)
    best = np.argsort(-heights, axis=1, kind="stable")[:, : _MOST_PEAKS[dim]]
    line, rank = np.nonzero((np.take_along_axis(heights, best, 1) > -np.inf) | (np.arange(best.shape[1]) == 0))
    reach = 1 / (GRID[dim] - 1)
    x, height, rows = best[line, rank] * reach, scanned[line, best[line, rank]], np.arange(len(line))
    while reach > (1e-15 if dim == 1 else 1e-9):
        nodes = np.clip(x[:, None] + reach * (2 * _STEPS - 1), 0, 1)
        values = along(f, leading[line], nodes)
        top = values.argmax(1)
        x, height, reach = np.where(values[rows, top] > height, nodes[rows, top], x), values[rows, top], reach / 4
    return line, x, height


def highest(f: Function, dim: int, leading: Points = WHOLE) -> tuple[Points, Values]:
    """For each row of leading coordinates, the best point and its value."""
    is_last = leading.shape[1] == dim - 1
    profile = f if is_last else lambda points: highest(f, dim, points)[1]
    line, x, height = peaks(profile, leading, scan(profile, leading, dim), dim)
    order = np.lexsort((-height, line))
    best = order[np.unique(line[order], return_index=True)[1]]
    points = np.column_stack([leading, x[best]])
    return (points, height[best]) if is_last else highest(f, dim, points)


def polished(f: Function, x: Points) -> Points:
    """Values place a smooth peak to 1e-8 only. The top of a parabola through wider points gains three digits."""
    for step in 1e-5 * np.eye(x.shape[1]):
        trio = x + np.outer([-1, 0, 1], step)
        if ((trio >= 0) & (trio <= 1)).all() and np.isfinite(values := f(trio)).all():
            slope, bend = (values[2] - values[0]) / 2, 2 * values[1] - values[0] - values[2]
            x = x + step * slope / bend if abs(slope) < 0.01 * bend else x
    return x


def crossings(margin: Function, leading: Points, dim: int) -> tuple[Lines, Values]:
    """Where `margin >= 0` starts or stops on each line. Its turning points reveal parts narrower than the grid."""
    scanned = scan(margin, leading, dim)
    up, down = peaks(margin, leading, scanned, dim), peaks(lambda x: -margin(x), leading, -scanned, dim)
    rows, columns = np.indices(scanned.shape).reshape(2, -1)
    line, x = np.concatenate([rows, up[0], down[0]]), np.concatenate([columns / (GRID[dim] - 1), up[1], down[1]])
    order = np.lexsort((x, line))
    line, x, inside = line[order], x[order], np.concatenate([scanned.ravel(), up[2], -down[2]])[order] >= 0
    at = np.flatnonzero((line[1:] == line[:-1]) & (inside[1:] != inside[:-1]))
    low, high, rows = x[at], x[at + 1], np.arange(len(at))
    while (high - low > 4e-16).any():
        nodes = between(low, high, _STEPS)
        changed = (along(margin, leading[line[at]], nodes[:, 1:-1]) >= 0) != inside[at, None]
        first = np.column_stack([changed, np.ones(len(at), bool)]).argmax(1)
        low, high = nodes[rows, first], nodes[rows, first + 1]
    return line[at], np.where(inside[at], low, high)
