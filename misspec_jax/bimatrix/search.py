"""Some equilibria of a game too large to enumerate: the pure ones, those on two actions a side, and the ends of paths.

Each proposal is a pair of supports, which is solved and verified on the true tables.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice

import numpy as np

from .matching import Mixtures
from .pivoting import constraints, follow
from .polytope import spread, trim
from .sets import Budget, Index, TooLarge, identify
from .tables import Mask, Table, least

Supports = tuple[Index, Index]
_EQUILIBRIA = 1024


def _pure(row_table: Table, column_table: Table) -> Iterator[Supports]:
    best = least(*row_table.losses()).T & least(*column_table.losses())
    return ((pair[:1], pair[1:]) for pair in np.argwhere(best))


def _kinks(gaps: np.ndarray, edges: np.ndarray, budget: Budget) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Walk along edges between two rows. Yields those where the best reply changes, with the replies on either side."""
    alive = (gaps[edges] < np.inf).all(1)
    start = np.where(alive, gaps[edges[:, 0]], np.inf)
    slope = np.subtract(gaps[edges[:, 1]], start, out=np.zeros(start.shape), where=alive)
    reply = start.argmin(1)
    while len(edges):
        budget.spend(5e4 + 3 * start.size)
        here = np.arange(len(edges))
        with np.errstate(all="ignore"):
            gain = slope[here, reply][:, None] - slope
            crossing = np.where(gain > 0, (start - start[here, reply][:, None]) / gain, np.inf)
        following = crossing.argmin(1)
        share = crossing[here, following]
        replies, reply, inner = np.stack([reply, following], 1), following, (share > 0) & (share < 1)
        yield edges[inner], replies[inner]
        if not (going := share < 1).all():
            edges, start, slope, reply = edges[going], start[going], slope[going], reply[going]


def _pairs(row_table: Table, column_table: Table) -> Iterator[Supports]:
    n, m = column_table.payoffs.shape
    if n > m:
        yield from ((rows, columns) for columns, rows in _pairs(column_table, row_table))
        return
    gaps, (own, allowance), budget = column_table.losses()[0], row_table.losses(), Budget(2e9)
    edges = np.transpose(np.triu_indices(min(n, 2000), 1))
    edges = edges[np.argsort(edges[:, 1] - edges[:, 0], kind="stable")]  # On a grid, neighbours mix most often.
    with suppress(TooLarge):
        for part in np.array_split(edges, 1 + len(edges) * m // 2**15):
            for rows, columns in _kinks(gaps, part, budget):
                with np.errstate(all="ignore"):
                    lead = own[columns, rows[:, :1]] - own[columns, rows[:, 1:]]
                    weights = lead[:, ::-1] * [1, -1] / (lead[:, 1:] - lead[:, :1])
                    mixed = (weights > 0).all(1)
                rows, columns, weights = rows[mixed], columns[mixed], weights[mixed, :, None]
                budget.spend(10 * n * len(rows))
                replies = least(*((weights * x[columns]).sum(1) for x in (own, allowance)))
                best = replies[np.arange(len(rows)), rows[:, 0]]
                yield from zip(rows[best], np.sort(columns[best]), strict=True)


def _paths(row_table: Table, column_table: Table, found: dict) -> Iterator[Supports]:
    """Short paths from many labels, and longer ones from fewer while nothing is found: their lengths vary hugely."""
    sides = constraints(column_table), constraints(row_table)
    labels = np.random.default_rng(0).permutation(sum(map(len, sides)))
    for pivots, work in (100, 1e9), (1_000, 1.5e9), (10_000, 3e9), (1_000_000, 6e9):
        budget, labels = Budget(work), np.roll(labels, len(labels) // 4)
        with suppress(TooLarge):
            yield from filter(None, (follow(sides, label, pivots, budget) for label in labels))
        if found:
            return


def _solve(table: Table, support: Index, tied: Index) -> tuple[np.ndarray, bool]:
    """The mixture on `support` that comes closest to tying some replies, and whether it is the only one."""
    n, block = len(table.payoffs), table.part(support, tied)
    if len(support) == 1 or not block.finite.all():
        return spread(np.full((1, len(support)), 1 / len(support)), support, n)[0], len(support) == 1
    gaps, allowance = block.losses()
    unit = (gaps + allowance).max(1, keepdims=True)
    unit[unit == 0] = 1
    system = np.hstack([np.ones(unit.shape), (gaps[:, 1:] - gaps[:, :1]) / unit]).T
    target = np.eye(len(tied))[0]
    scaled, _, _, stretches = np.linalg.lstsq(system, target)
    scaled += np.linalg.lstsq(system, target - system @ scaled)[0]  # Each tie must hold to its own rounding.
    weights = np.where(scaled > 1e-12 * scaled.max(), scaled, 0) / unit.T
    weights = trim(weights / weights.sum(), block)[0]
    return spread(weights, support, n)[0], stretches.min() > (allowance / unit).max()


def search_pairs(row_table: Table, column_table: Table) -> tuple[Mixtures, Mixtures, Mask]:
    """The two sides of some equilibria, and whether their supports determine them."""
    n, m = column_table.payoffs.shape
    found: dict[bytes, tuple] = {}
    tried: set[bytes] = set()
    mixed = islice(_pairs(row_table, column_table), 4 * _EQUILIBRIA)
    for rows, columns in chain(_pure(row_table, column_table), mixed, _paths(row_table, column_table, found)):
        if (key := rows.tobytes() + columns.tobytes()) in tried or not 0 < len(rows) == len(columns):
            continue
        tried.add(key)
        (x, one_x), (y, one_y) = _solve(column_table, rows, columns), _solve(row_table, columns, rows)
        to_x, to_y = column_table.replies(x), row_table.replies(y)
        if to_x[y > 0].all() and to_y[x > 0].all():
            found.setdefault(np.hstack([x > 0, to_x, y > 0, to_y]).tobytes(), (x, to_x, y, to_y, one_x and one_y))
        if len(found) == _EQUILIBRIA:
            break
    x, to_x, y, to_y, determined = (
        np.array([row[k] for row in found.values()], kind).reshape(-1, size)
        for k, (kind, size) in enumerate([(float, n), (bool, m), (float, m), (bool, n), (bool, 1)])
    )
    return _shared(x, to_x), _shared(y, to_y), determined[:, 0]


def _shared(weights: np.ndarray, replies: np.ndarray) -> Mixtures:
    """Give a mixture the same rounding wherever it occurs."""
    labels = np.hstack([np.round(weights, 7), weights > 0, replies])
    return Mixtures(weights, replies).at(identify(labels))
