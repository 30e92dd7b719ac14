"""The extreme equilibria of any one game, on the host, with their components and indices.

Two equilibria lie in a convex set of equilibria if the rows of each answer the columns of the other. A regular one, on
supports I and J of size k, has index (-1)^(k + 1) sign(det A[I, J] det B[I, J]) once the payoffs are made positive.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from .matching import Mixtures, enumerate_pairs, matches
from .polytope import spread
from .search import search_pairs
from .sets import Budget, Index, TooLarge, components, identify
from .tables import Mask, Matrix, Table, read, survivors


class Extremes(NamedTuple):
    rows: Float[np.ndarray, "k n"]
    columns: Float[np.ndarray, "k m"]
    component: Int[np.ndarray, " k"]  # Equal within a connected set. A lone entry of a complete list is isolated.
    sign: Int[np.ndarray, " k"]  # The index if the equilibrium is regular, and otherwise 0.
    row_replies: Bool[np.ndarray, "k n"]  # The best replies to `columns`.
    column_replies: Bool[np.ndarray, "k m"]
    complete: bool


def _components(tables: tuple[Table, Table], x: Mixtures, y: Mixtures) -> Index:
    if not any(table.finite.all(0).any() for table in tables):
        return np.zeros(len(x.weights), int)  # All fully mixed profiles are equilibria, as every reply is -inf.
    (xs, own), (ys, _) = (np.unique(identify(side.weights), return_inverse=True) for side in (x, y))
    i, j = matches(x.at(xs), y.at(ys), Budget(np.inf), len(xs) * len(ys))
    return np.unique(components(i, j)[np.searchsorted(i, own)], return_inverse=True)[1]


def _orientation(table: Table, support: Mask, tied: Mask) -> int:
    block = table.part(support, tied).payoffs
    if len(block) == 1 or np.isinf(block).any():
        return int(len(block) == 1)
    gaps = block[:, 1:] - block[:, :1]
    # Rescaling a row changes its positive weight, but not the sign.
    unit = np.abs(gaps).max(1, keepdims=True, initial=1e-300)
    return int(np.linalg.slogdet(np.hstack([np.ones(unit.shape), gaps / unit]))[0])


def _signs(row_table: Table, column_table: Table, x: Mixtures, y: Mixtures, lone: Mask) -> Index:
    rows, columns = x.weights > 0, y.weights > 0
    regular = lone & (rows == y.replies).all(1) & (columns == x.replies).all(1) & (rows.sum(1) == columns.sum(1))
    signs = np.where(rows.sum(1) % 2, 1, -1) * regular
    for k in np.flatnonzero(regular):
        signs[k] *= _orientation(column_table, rows[k], columns[k]) * _orientation(row_table, columns[k], rows[k])
    return signs


def extreme_equilibria(A: Matrix, B: Matrix) -> Extremes:
    """All extreme equilibria or, if that is too much work, some equilibria.

    Where a set of equilibria lacks a corner because of -inf, a point inside the set is listed in its place.
    """
    n, m = A.shape
    row_table, column_table = read(A.T), read(B)
    rows, columns = survivors(row_table, column_table)
    tables = row_table.part(columns, rows), column_table.part(rows, columns)
    try:
        (x, y), determined, complete = enumerate_pairs(*tables), True, True
    except TooLarge:
        (x, y, determined), complete = search_pairs(*tables), False
    component = _components(tables, x, y)
    return Extremes(
        spread(x.weights, rows, n),
        spread(y.weights, columns, m),
        component,
        _signs(*tables, x, y, determined & (np.bincount(component)[component] == 1)),
        spread(y.replies, rows, n),
        spread(x.replies, columns, m),
        complete,
    )
