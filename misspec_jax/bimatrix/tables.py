"""One player's payoffs, with the rival's actions along the rows and her replies along the columns.

A table of whole numbers is exact. In any other, replies tie when the rounding of the entries explains the difference.
Each entry has its own allowance, so neither an offset nor one huge payoff makes a false tie.
"""

from contextlib import suppress
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float

from .sets import Budget, Index, Sets, TooLarge

Matrix = Float[np.ndarray, "n m"]
Weights = Float[np.ndarray, "mixture n"]
Mask = Bool[np.ndarray, " _"]

_ROUNDING, _ARITHMETIC = 4e-15, 1e-12


class Table(NamedTuple):
    payoffs: Matrix
    noise: Matrix  # What rounding may have added to each entry.

    def part(self, rows: Mask | Index | slice, columns: Mask | Index | slice) -> Self:
        return type(self)(*(x[rows][:, columns] for x in self))

    @property
    def finite(self) -> Sets:
        return self.payoffs > -np.inf

    def alive(self, support: Mask) -> Mask:
        """The replies that are finite against a mixture with this support."""
        return np.asarray(self.finite[support].all(0))

    def losses(self) -> tuple[Matrix, Matrix]:
        """What each reply loses against the best to its row, and the allowance for error in that."""
        gaps = _gaps(self.payoffs)
        return gaps, self.noise + _ARITHMETIC * np.where(self.finite, gaps, 0)

    def replies(self, weights: Float[np.ndarray, " n"]) -> Mask:
        support = weights > 0
        alive = self.alive(support)
        if not alive.any():
            return ~alive
        alive[alive] = best_replies(weights[None, support], self.part(support, alive))[0]
        return alive


def _gaps(payoffs: Matrix) -> Matrix:
    best = payoffs.max(1, keepdims=True)
    return np.subtract(best, payoffs, out=np.zeros(payoffs.shape), where=payoffs < best)


def best_replies(weights: Weights, table: Table) -> Sets:
    """The replies to mixtures, for a finite table."""
    leaders = (weights @ (table.payoffs - table.noise)).argmax(1)  # Others are measured against a sure one.
    replies = np.zeros((len(weights), table.payoffs.shape[1]), bool)
    for leader in set(leaders.tolist()):
        led, gaps = leaders == leader, table.payoffs[:, leader, None] - table.payoffs
        replies[led] = least(weights[led] @ gaps, weights[led] @ (table.noise + _ARITHMETIC * np.abs(gaps)))
    return replies


def least(losses: Matrix, errors: Matrix) -> Sets:
    """The entries that may be the least in their row."""
    return losses - errors <= (losses + errors).min(1, keepdims=True)


def read(payoffs: Matrix) -> Table:
    payoffs = np.asarray(payoffs, float)
    sizes = np.where(payoffs > -np.inf, np.abs(payoffs), 0)
    if sizes.max() > 1e300:  # Sums of gaps must not overflow.
        return read(payoffs * 2.0**-32)
    if sizes.max() < 2**50 and (sizes == np.round(sizes)).all():
        return Table(payoffs, np.zeros(sizes.shape))
    # One huge payoff would set all the gaps of its row.
    gaps = _gaps(np.minimum(payoffs, np.sort(payoffs, None)[-2:][0]))
    real = np.sort(gaps[(gaps > _ROUNDING * sizes) & (gaps < np.inf)])
    typical = real[(len(real) - 1) // 2] if len(real) > 1 else 0
    return Table(payoffs, _ROUNDING * sizes + _ARITHMETIC * typical)


def _undominated(table: Table, budget: Budget) -> Mask:
    """The columns that no best reply to a row beats in every row."""
    gaps, allowance = table.losses()
    rivals = np.unique(gaps.argmin(1))
    budget.spend(len(rivals) * (gaps.size / 2 + 5e3) + 20 * gaps.size)
    low, high = gaps - allowance, gaps + allowance
    return ~np.any([(high[:, [j]] < low).all(0) for j in rivals], 0)


def survivors(row_table: Table, column_table: Table) -> tuple[Index, Index]:
    """The rows and columns left by iterated strict dominance, or by as many rounds as are affordable."""
    rows, columns = (np.arange(size) for size in column_table.payoffs.shape)
    budget, before = Budget(1e9), 0
    with suppress(TooLarge):
        while before != len(rows) + len(columns):
            before = len(rows) + len(columns)
            columns = columns[_undominated(column_table.part(rows, columns), budget)]
            rows = rows[_undominated(row_table.part(columns, rows), budget)]
    return rows, columns
