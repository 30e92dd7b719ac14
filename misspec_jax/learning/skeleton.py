"""Functions of two arguments that have low rank, found numerically.

If f(x, z) has rank r, then any f(x, .) is a combination of r fixed rows f(x_k, .), with weights that follow from its
values at r probes z_k. For a log likelihood, with x the data, summed values at the probes are sufficient statistics.
For a payoff, with x the parameter, r weights stand for a whole posterior.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

SAMPLES, MOST_RANK = 192, 64
_NEGLIGIBLE = 3e-13


class Skeleton(NamedTuple):
    rows: Any  # The x_k, along a leading axis.
    probes: Any
    first: Float[Any, "rank rank"]
    second: Float[Any, "rank rank"]

    def weights(self, values: Float[Array, "*batch rank"]) -> Float[Array, "*batch rank"]:
        """The factors are triangular. Their product would be too ill-conditioned to use."""
        return ((values[..., None] * self.first).sum(-2)[..., None] * self.second).sum(-2)

    def padded(self, rank: int) -> "Skeleton":
        extra = rank - len(self.first)
        rows, probes = jax.tree.map(lambda x: np.concatenate([x, *[x[:1]] * extra]), (self.rows, self.probes))
        return Skeleton(rows, probes, np.pad(self.first, (0, extra)), np.pad(self.second, (0, extra)))


def find_skeleton(values: Float[np.ndarray, "row probe"], rows: Any, probes: Any) -> Skeleton | None:
    """By elimination with full pivoting; None if the rank is not low or a value is not finite."""
    if not np.isfinite(values).all():
        return None
    heights = np.abs(values).max(1) + 1e-300
    widths = np.abs(values / heights[:, None]).max(0) + 1e-300
    rest, pivots, lower, upper = values / heights[:, None] / widths, [], [], []
    while not pivots or np.abs(rest).max() > _NEGLIGIBLE:
        i, j = np.unravel_index(np.abs(rest).argmax(), rest.shape)
        if len(pivots) == MOST_RANK or rest[i, j] == 0:
            return None
        pivots.append((i, j))
        lower.append(rest[:, j] / rest[i, j])
        upper.append(rest[i].copy())
        rest -= np.outer(lower[-1], upper[-1])
    chosen, probed = np.transpose(pivots)
    first, second = np.linalg.inv(np.triu(np.array(upper)[:, probed])), np.linalg.inv(np.array(lower)[:, chosen].T)
    parts = (jax.tree.map(lambda x, at=at: np.asarray(x)[at], tree) for tree, at in ((rows, chosen), (probes, probed)))
    return Skeleton(next(parts), next(parts), first / widths[probed, None], second / heights[chosen])


def stacked(skeletons: list[Skeleton | None]) -> Skeleton | None:
    """Of one rank, along a new leading axis; None if any is."""
    known = [x for x in skeletons if x is not None]
    if len(known) < len(skeletons):
        return None
    rank = max(2, *(len(x.first) for x in known))  # The weight of a lone atom would be taken for 1.
    return jax.tree.map(lambda *x: np.stack(x), *(x.padded(rank) for x in known))
