"""Propose the equilibria of two finite choosers, by trying every pair of supports of equal size.

That is complete unless some mixture has more best replies than atoms. Such a tie is flagged, unless one of the
mixture's atoms is strictly dominated against all those replies.
"""

from itertools import combinations
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ..numerics.distributions import weigh
from ..numerics.linear import finite, invert
from ..numerics.spaces import Params
from ..problem.choosers import Mixture, Problem, pure
from .candidates import Candidates, compact, concatenate, first_places
from .status import Flag, flag

Table = Float[Array, "own other"]
_ROUNDING = 1e-12
_TIES_EXAMINED = 256


def _table(problem: Problem, i: int, p: Params) -> Table:
    def entry(own: Array, other: Array) -> Array:
        return problem.objective(i, (pure(other), pure(other)), p)(own)

    return jax.vmap(jax.vmap(entry, (None, 0)), (0, None))(problem.domains[i].grid(0), problem.domains[1 - i].grid(0))


def _magnitude(table: Table) -> Table:
    """The size against which each entry's rounding error is judged."""
    sizes = finite(jnp.abs(table))
    return sizes + 0.01 * jnp.median(sizes)


class _Vertex(NamedTuple):
    weights: Float[Array, " k"]
    feasible: Bool[Array, ""]
    replies: Bool[Array, " other"]


def _vertex(rival: Table, sizes: Table, support: Int[Array, " k"], tied: Int[Array, " k"]) -> _Vertex:
    """The weights on `support` that leave the rival indifferent between the `tied` points."""
    block = rival[tied][:, support]
    system = jnp.concatenate([jnp.ones((1, len(tied))), block[1:] - block[0]])
    weights = invert(system)[0][:, 0]
    weights = jnp.where(jnp.abs(weights) < _ROUNDING, 0, weights)
    values, slack = weigh(weights, rival[:, support]).sum(1), _ROUNDING * sizes[:, support] @ jnp.abs(weights)
    replies = values + slack >= (values - slack).max()
    return _Vertex(weights, (weights >= 0).all() & (jnp.abs(weights.sum() - 1) < 1e-9) & replies[tied].all(), replies)


def _is_dominated(own: Table, sizes: Table, support: Int[Array, " k"], vertex: _Vertex) -> Bool[Array, ""]:
    margin = _ROUNDING * sizes
    beaten = ((own - margin)[:, None] > (own + margin)[support]).all(-1, where=vertex.replies).any(0)
    return (beaten & (vertex.weights > 0)).any()


def enumerate_supports(problem: Problem, largest: int, capacity: int, p: Params) -> Candidates:
    tables = [_table(problem, i, p) for i in (0, 1)]
    sizes = [_magnitude(table) for table in tables]
    batch = max(1, 2**20 // sum(tables[0].shape))

    def of_size(k: int) -> Candidates:
        subsets = [jnp.array(list(combinations(range(n), k))) for n in tables[0].shape]

        def supports(index: Array) -> tuple[Array, Array]:
            return subsets[0][index // len(subsets[1])], subsets[1][index % len(subsets[1])]

        def vertex(i: int, index: Array) -> _Vertex:
            return _vertex(tables[1 - i], sizes[1 - i], supports(index)[i], supports(index)[1 - i])

        def examine(index: Array) -> tuple[tuple[Mixture, ...], Array, Array]:
            both = [vertex(i, index) for i in (0, 1)]
            profile = tuple(
                Mixture(s[:, None].astype(float), v.weights) for s, v in zip(supports(index), both, strict=True)
            )
            found = jnp.array([v.feasible & (v.weights > 0).all() for v in both]).all()
            return profile, found, jnp.array([v.feasible & (v.replies.sum() > (v.weights > 0).sum()) for v in both])

        def ties_matter(i: int, tied: Bool[Array, " pair"]) -> Bool[Array, ""]:
            places, real = first_places(tied, min(_TIES_EXAMINED, len(tied)))
            harmless = jax.vmap(lambda at: _is_dominated(tables[i], sizes[i], supports(at)[i], vertex(i, at)))(places)
            return (real & ~harmless).any() | (tied.sum() > len(places))

        count = len(subsets[0]) * len(subsets[1])
        profiles, found, ties = lax.map(examine, jnp.arange(count), batch_size=min(batch, count))
        degenerate = flag(Flag.DEGENERATE, ties_matter(0, ties[:, 0]) | ties_matter(1, ties[:, 1]))
        return compact(Candidates(profiles, found, degenerate), min(capacity, count))

    found = concatenate([of_size(k) for k in range(1, largest + 1)], (largest, largest))
    return found._replace(
        flags=found.flags | flag(Flag.INVALID, jnp.isnan(tables[0]).any() | jnp.isnan(tables[1]).any())
    )
