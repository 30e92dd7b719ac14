"""The extreme Nash equilibria of a bimatrix game, by trying every basis in exact arithmetic. Slow and obvious."""

from fractions import Fraction
from itertools import combinations


def solve(rows):
    """The solution of a square system whose right-hand side is its last column, or None if it is singular."""
    rows = [[Fraction(x) for x in row] for row in rows]
    for k in range(len(rows)):
        pivot = next((i for i in range(k, len(rows)) if rows[i][k]), None)
        if pivot is None:
            return None
        rows[k], rows[pivot] = rows[pivot], rows[k]
        unit = [x / rows[k][k] for x in rows[k]]
        rows = [[x - row[k] * u for x, u in zip(row, unit, strict=True)] for row in rows]
        rows[k] = unit
    return [row[-1] for row in rows]


def vertices(table):
    """Each vertex's mixture of the rows, with the columns that are best replies to it."""
    n, m, found = len(table), len(table[0]), {}
    for k in range(1, min(n, m) + 1):
        for support in combinations(range(n), k):
            for tied in combinations(range(m), k):
                solution = solve([[*(table[i][j] for i in support), -1, 0] for j in tied] + [[1] * k + [0, 1]])
                if solution is None or min(solution[:k]) < 0:
                    continue
                x = tuple(solution[support.index(i)] if i in support else Fraction(0) for i in range(n))
                values = [sum(x[i] * table[i][j] for i in support) for j in range(m)]
                if max(values) == solution[k]:
                    found[x] = {j for j in range(m) if values[j] == solution[k]}
    return found


def extreme(A, B):
    """The set of pairs (row weights, column weights), for finite payoffs."""
    A, B = ([[Fraction(x.item() if hasattr(x, "item") else x) for x in row] for row in table] for table in (A, B))
    rows, columns = vertices(B), vertices(list(zip(*A, strict=True)))
    return {
        (x, y)
        for x, to_x in rows.items()
        for y, to_y in columns.items()
        if all(i in to_y for i, weight in enumerate(x) if weight)
        and all(j in to_x for j, weight in enumerate(y) if weight)
    }
