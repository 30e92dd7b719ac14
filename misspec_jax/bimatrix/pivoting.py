"""The method of Lemke and Howson (1964), in floating point. It only proposes supports.

From the origin of the polytopes {x >= 0: x B <= 1} and {y >= 0: A y <= 1}, drop one label and pivot in each by turns
until it returns. A small perturbation of the right-hand sides breaks ties, so that a path cannot cycle.
"""

import numpy as np
from scipy.linalg.blas import dger  # pyright: ignore[reportAttributeAccessIssue]

from .sets import Budget, Index
from .tables import Matrix, Table


def constraints(table: Table) -> Matrix:
    """The inequalities, one for each reply, with the right-hand side last.

    Rescaling the rival's actions changes no support. Capping a loss might, but every proposal is verified.
    """
    gaps, allowance = table.losses()
    gaps = np.where(gaps > allowance, gaps, 0)
    usual = np.array([np.median(real) if len(real := row[(row > 0) & (row < np.inf)]) else 1 for row in gaps])
    with np.errstate(over="ignore"):
        gaps = np.where(gaps < np.inf, np.minimum(gaps / usual[:, None], 1e30), 1e4)
    payoffs = 1 + gaps.max(0).min() - gaps  # One positive column bounds the polytope.
    sides = 1 + 1e-11 * np.random.default_rng(0).random(gaps.shape[1])
    return (np.vstack([payoffs, sides]) / np.abs(payoffs).max(0, initial=1)).T


class _Tableau:
    """Basic variables, by their labels, in terms of the others."""

    def __init__(self, constraints: Matrix, basic: Index, others: Index):
        self.entries, self.basic, self.others = constraints.copy("F"), basic.copy(), others.copy()

    def enter(self, label: int) -> int:
        """Make a variable basic, and return the label of the one that leaves."""
        s = (self.others == label).argmax()
        column = self.entries[:, s].copy()
        blocking = column > 1e-11 * np.abs(column).max()
        r = np.divide(self.entries[:, -1], column, out=np.full(len(column), np.inf), where=blocking).argmin()
        self.entries[:, s] = np.arange(len(column)) == r
        row = self.entries[r] / column[r]
        self.entries = dger(-1.0, column, row, a=self.entries, overwrite_a=True)
        self.entries[r] = row
        self.basic[r], self.others[s] = label, self.basic[r]
        return int(self.others[s])


def follow(sides: tuple[Matrix, Matrix], label: int, pivots: int, budget: Budget) -> tuple[Index, Index] | None:
    """The supports at the end of a path, if it is short enough. `sides` constrain the rows and then the columns."""
    m, n = map(len, sides)
    rows, columns = np.arange(n), n + np.arange(m)
    tableaux = _Tableau(sides[0], columns, rows), _Tableau(sides[1], rows, columns)
    entering = label
    for turn in range(int(label >= n), pivots):
        budget.spend(1e4 + n * m / 4 + 5 * (n + m))
        entering = tableaux[turn % 2].enter(entering)
        if entering == label:
            return np.intersect1d(tableaux[0].basic, rows), np.intersect1d(tableaux[1].basic, columns) - n
    return None
