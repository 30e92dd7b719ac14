"""Extreme equilibria as pairs of vertices, each of which plays only best replies to the other.

The equilibria are a union of products of faces, one for each maximal biclique of such pairs (Avis, Rosenberg, Savani
and von Stengel, 2010). With -inf a corner of a product may be a limit that is no equilibrium. A point halfway from it
to the centre of its face then stands in for it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .polytope import Corners, corners
from .sets import Budget, Index, Sets, contained, identify, intersections
from .tables import Table, Weights

_EQUILIBRIA = 4096


class Mixtures(NamedTuple):
    weights: Weights
    replies: Sets

    def at(self, places: np.ndarray) -> "Mixtures":
        return Mixtures(self.weights[places], self.replies[places])


def matches(x: Mixtures | Corners, y: Mixtures | Corners, budget: Budget, limit: int) -> tuple[Index, Index]:
    return contained(np.hstack([x.weights > 0, ~x.replies]), np.hstack([y.replies, y.weights == 0]), budget, limit)


def _bicliques(i: Index, j: Index, budget: Budget) -> Iterator[tuple[Index, Index]]:
    (left, i), (right, j) = np.unique(i, return_inverse=True), np.unique(j, return_inverse=True)
    joined = np.zeros((len(left), len(right)), bool)
    joined[i, j] = True
    for common in intersections(joined, budget):
        if common.any():
            yield left[joined[:, common].all(1)], right[common]


def _stand_ins(tables: tuple[Table, Table], x: Corners, y: Corners, budget: Budget) -> tuple[list, list]:
    """For each side, the mixtures that replace the limits which fail to be equilibria."""
    sides, found = (x, y), ([], [])
    if not (x.limit.any() or y.limit.any()):
        return found
    i, j = matches(x, y, budget, 16 * _EQUILIBRIA)
    strata = identify(x.alive)[i] * len(y.alive) + identify(y.alive)[j]
    for both in np.unique(strata[x.limit[i] | y.limit[j]]):
        for biclique in _bicliques(i[strata == both], j[strata == both], budget):
            faces = [side.weights[at] for side, at in zip(sides, biclique, strict=True)]
            budget.spend(sum(len(face) * (5e4 + t.noise.size) for face, t in zip(faces, tables, strict=True)))
            alive = [table.alive(face.sum(0) > 0) for table, face in zip(tables, faces, strict=True)]
            if any((alive[k] != sides[k].alive[biclique[k][0]]).any() for k in (0, 1)):
                continue  # The whole product lies in other strata.
            for k, table in enumerate(tables):
                played = faces[1 - k].any(0)
                for limit in faces[k][sides[k].limit[biclique[k]]]:
                    if not table.replies(limit)[played].all():
                        found[k].append((limit + faces[k].mean(0)) / 2)
    return found


def _listed(table: Table, side: Corners, stand_ins: list) -> Mixtures:
    weights = np.vstack([side.weights[~side.limit], *stand_ins])
    replies = np.vstack([side.replies[~side.limit], *map(table.replies, stand_ins)])
    return Mixtures(weights, replies).at(np.unique(identify(weights)))


def enumerate_pairs(row_table: Table, column_table: Table) -> tuple[Mixtures, Mixtures]:
    """The two sides of every extreme equilibrium. Raises `TooLarge`."""
    n, m = column_table.payoffs.shape
    if n > m:
        y, x = enumerate_pairs(column_table, row_table)
        return x, y
    budget, tables = Budget(), (column_table, row_table)
    x = corners(column_table, np.ones((1, n), bool), budget)
    # Of a long side's many vertices, only those matter that play best replies to a vertex of the short side.
    y = corners(row_table, x.replies if m > max(12, 2 * n) else np.ones((1, m), bool), budget)
    x, y = map(_listed, tables, (x, y), _stand_ins(tables, x, y, budget))
    i, j = matches(x, y, budget, _EQUILIBRIA)
    return x.at(i), y.at(j)
