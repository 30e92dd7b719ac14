"""The vertices of the best-response polyhedron {(x, v): x a mixture, x B <= v}.

The double description method (Motzkin, Raiffa, Thompson and Thrall, 1953) adds one column at a time, in exact integers.
Ties within rounding are recognised only afterwards, so that they cannot mislead it: a vertex that rounding has split
is merged again, and one that rounding has created inside a face is dropped.

With -inf, the support of x decides which columns are alive. Each possible set of living columns has a stratum: the
polyhedron of those columns, over the rows where all of them are finite. A vertex there may be a mere limit, with a
support so small that more columns come alive.
"""

from math import gcd
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from .sets import Budget, Index, Sets, TooLarge, contained, intersections, maximal, meeting
from .tables import Mask, Matrix, Table, Weights, best_replies, least, read

_VERTICES = 20_000


class Corners(NamedTuple):
    weights: Weights
    replies: Sets  # Within the stratum.
    alive: Sets  # The stratum.
    limit: Mask


def _integer_losses(table: Table) -> np.ndarray:
    """Python integers in proportion to the losses. Clearing those within rounding spares many false vertices."""
    ratios = [payoff.as_integer_ratio() for payoff in table.payoffs.ravel().tolist()]
    unit = max(denominator for _, denominator in ratios)
    payoffs = np.array([a * (unit // b) for a, b in ratios], object).reshape(table.payoffs.shape)
    return np.where(least(*table.losses()), 0, payoffs.max(1, keepdims=True) - payoffs)


def _edges(labels: Sets, kept: Index, cut: Index, n: int, budget: Budget) -> tuple[Index, Index]:
    """The adjacent pairs of rays: those whose common labels no third ray has."""
    i, j = meeting(labels[kept], labels[cut], n - 1, budget)
    first, second = kept[i], cut[j]
    adjacent = (labels[first].sum(1) == n) | (labels[second].sum(1) == n)
    if not adjacent.all():
        holders, _ = contained(labels[first[~adjacent]] & labels[second[~adjacent]], labels, budget)
        adjacent[~adjacent] = np.bincount(holders) == 2
    return first[adjacent], second[adjacent]


def _double_description(table: Table, budget: Budget) -> tuple[Weights, Sets]:
    """From the extreme rays of the cone {(x, loss): x >= 0, loss <= x losses}, labelled by their tight inequalities."""
    n, m = table.payoffs.shape
    budget.spend(500 * n * (n + m) + 1e5 * m)
    columns = np.vstack([_integer_losses(table), np.full(m, -1, object)])
    rays, labels = np.eye(n + 1, dtype=int).astype(object), np.zeros((n + 1, n + m), bool)
    rays[:, n], labels[:, : n + 1] = columns[:, 0], ~np.eye(n + 1, dtype=bool)
    for j in range(1, m):
        slack = rays @ columns[:, j]
        cut = slack < 0
        labels[:, n + j] = slack == 0
        budget.spend(60 * rays.size + labels.size / 4)
        if cut.any():
            first, second = _edges(labels, np.flatnonzero(slack > 0), np.flatnonzero(cut), n, budget)
            if len(first) + (~cut).sum() > _VERTICES:
                raise TooLarge
            bits = slack.min().bit_length()
            budget.spend(len(first) * ((n + 1) * 200 + min(n, m) * (bits + bits**2 / 200)))
            new = slack[first, None] * rays[second] - slack[second, None] * rays[first]
            new //= np.array([gcd(*ray) for ray in new.tolist()], object)[:, None]
            common = labels[first] & labels[second]
            common[:, n + j] = True
            rays, labels = np.vstack([rays[~cut], new]), np.vstack([labels[~cut], common])
    proper = ~labels[:, :n].all(1)
    return (rays[proper, :n] / rays[proper, :n].sum(1, keepdims=True)).astype(float), labels[proper, n:]


def trim(weights: Weights, table: Table) -> tuple[Weights, Sets]:
    """Drop the small weights that no tie needs. Also returns the best replies."""
    weights, replies = weights.copy(), best_replies(weights, table)
    small = (weights > 0) & (weights < 1e-3)
    for i in np.flatnonzero(small.any(0)):
        at = np.flatnonzero(small[:, i])
        fewer = weights[at] * (np.arange(weights.shape[1]) != i)
        after = best_replies(fewer, table)
        same = (after >= replies[at]).all(1) & fewer.any(1)
        weights[at[same]], replies[at[same]] = fewer[same] / fewer[same].sum(1, keepdims=True), after[same]
    return weights, replies


def _face(table: Table, rows: Mask, budget: Budget) -> tuple[Weights, Sets]:
    """The vertices with support among `rows`, for columns that are finite there."""
    face = table.part(rows, slice(None))
    weights, replies = _double_description(face, budget)
    if face.noise.any():
        budget.spend(face.noise.size * (len(weights) + 10 * replies.shape[1]))
        weights, tied = trim(weights, face)
        replies = replies | tied
    return spread(weights, rows), replies


def spread(values: np.ndarray, places: Mask | Index, size: int | None = None) -> np.ndarray:
    """Put the columns of `values` at the given places, among zeros."""
    wide = np.zeros((len(values), size or len(places)), values.dtype)
    wide[:, places] = values
    return wide


def _stratum(table: Table, alive: Mask, faces: Sets, budget: Budget) -> tuple[Weights, Sets]:
    n, m = table.payoffs.shape
    if not alive.any():
        budget.spend(10 * n * (n + m))
        return np.eye(n), np.ones((n, m), bool)
    living = table.part(slice(None), alive)
    faces = faces & living.finite.all(1)
    parts = [_face(living, rows, budget) for rows in faces[maximal(faces, budget)] if rows.any()]
    weights, replies = map(np.vstack, zip((np.zeros((0, n)), np.zeros((0, alive.sum()), bool)), *parts, strict=True))
    budget.spend(20 * weights.size)
    kept = maximal(np.hstack([weights == 0, replies]), budget)
    return weights[kept], spread(replies[kept], alive)


def corners(table: Table, faces: Sets, budget: Budget) -> Corners:
    """The vertices of all strata, or at least those whose support lies within one of the `faces`."""
    parts, dead = [], (~table.finite).astype(np.float32)
    for alive in intersections(table.finite, budget):
        budget.spend(1e5 + 5 * (dead.size + faces.size))
        weights, replies = _stratum(table, alive, faces, budget)
        limit = ((weights > 0) @ dead == 0).sum(1) > alive.sum()
        parts.append((weights, replies, np.broadcast_to(alive, replies.shape), limit))
    return Corners(*map(np.concatenate, zip(*parts, strict=True)))


def vertices(B: Matrix) -> tuple[Float[np.ndarray, "vertex n"], Bool[np.ndarray, "vertex m"]]:
    """The row mixtures at the vertices, and the column player's best replies to each. Raises `TooLarge`."""
    found = corners(read(B), np.ones((1, len(B)), bool), Budget())
    return found.weights[~found.limit], found.replies[~found.limit]
