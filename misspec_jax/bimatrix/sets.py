"""Families of sets, as the rows of Boolean arrays, and the limit on work with them."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Int

Sets = Bool[np.ndarray, "set member"]
Index = Int[np.ndarray, " pair"]


class TooLarge(Exception):
    """An enumeration would take more than a few seconds."""


class Budget:
    """Work left, in estimated nanoseconds. No clock is read, so an answer does not depend on the machine."""

    def __init__(self, left: float = 3e9):
        self.left = left

    def spend(self, work: float) -> None:
        self.left -= work
        if self.left < 0:
            raise TooLarge


def meeting(first: Sets, second: Sets, size: int, budget: Budget, limit: int = 2_000_000) -> tuple[Index, Index]:
    """The pairs of sets with at least `size` common members."""
    return _pairs(first, second, lambda common: common >= size, budget, limit)


def contained(inner: Sets, outer: Sets, budget: Budget, limit: int = 2_000_000) -> tuple[Index, Index]:
    return _pairs(inner, ~outer, lambda common: common == 0, budget, limit)


def _pairs(first: Sets, second: Sets, wanted: Callable, budget: Budget, limit: int) -> tuple[Index, Index]:
    used = second.any(0)
    budget.spend(len(first) * len(second) * (1 + used.sum() / 30) + first.size + second.size)
    left, right = first[:, used].astype(np.float32), second[:, used].T.astype(np.float32)
    step, found = 1 + 2**20 // (1 + len(second)), [np.zeros(0, int)]
    for start in range(0, len(first), step):
        found.append(start * len(second) + np.flatnonzero(wanted(left[start : start + step] @ right)))
        limit -= len(found[-1])
        if limit < 0:
            raise TooLarge
    return np.divmod(np.concatenate(found), max(1, len(second)))


def identify(rows: np.ndarray) -> Index:
    """For each row, the place of the first that equals it."""
    seen: dict[bytes, int] = {}
    return np.array([seen.setdefault(row.tobytes(), i) for i, row in enumerate(rows)], int)


def maximal(sets: Sets, budget: Budget) -> Index:
    """The places of the sets that lie in no other, without repeats."""
    distinct = np.unique(identify(sets))
    inner, _ = contained(sets[distinct], sets[distinct], budget)
    return distinct[np.bincount(inner, minlength=len(distinct)) == 1]


def intersections(sets: Sets, budget: Budget) -> Sets:
    """Every distinct intersection of one or more of the sets."""
    family = sets[:0]
    for one in sets[np.unique(identify(sets))]:
        budget.spend(len(family) * (2e3 + len(one)))
        family = np.vstack([family, one, family & one])
        family = family[np.unique(identify(family))]
    return family


def components(first: Index, second: Index) -> Index:
    """The connected component of each edge of a bipartite graph."""
    parent: dict[int, int] = {}

    def root(node: int) -> int:
        while parent.setdefault(node, node) != node:
            parent[node] = node = parent[parent[node]]
        return node

    for i, j in zip(first.tolist(), second.tolist(), strict=True):
        parent[root(~j)] = root(i)
    return np.array([root(i) for i in first.tolist()], int)
