"""Propose equilibria by scanning one chooser while the other best-replies.

The scan runs over an interval, or over the mixtures of each pair of points of a finite set. The drift is the rate at
which the scanned chooser gains by moving along it. Where the drift changes sign the chooser is content: with a pure
reply at a root, and with a mixture of two replies at a jump.
"""

import jax
import jax.numpy as jnp
import numpy as np
from equinox.internal import unvmap_any
from jax import lax
from jaxtyping import Array, Bool

from ..numerics.control import batched_like
from ..numerics.separable import mixed_options
from ..numerics.spaces import Params
from ..problem.choosers import Problem
from ..problem.mixtures import Profile
from .candidates import Candidates, beats_all
from .march import Marched, march
from .nodes import Edge, Scan
from .plan import BRISK, Plan
from .status import Flag, flag

_LANES_AT_ONCE = 256
_FEW = 16  # One part in this many of a strategy may switch within a step.


def scan(problem: Problem, plan: Plan, side: int, p: Params, effort: Array) -> Candidates:
    this, own = Scan(problem, plan, side, p), problem.domains[side]
    size = own.levels[0]
    if size > 2:  # There are many edges, and a drift along one is tame.
        effort = jnp.maximum(effort // 4, 16)
    # Each jump between two points of a finite set takes some dozens of steps.
    budget = (
        jnp.where(effort < BRISK + 1, 3, 24) * effort
        + plan.careful * 400
        + 60 * sum(this.domain.levels[: this.domain.parts or 1])
    )
    capacity = plan.capacity if size <= 2 else max(4, plan.capacity // 4)
    budget += jnp.where(effort > BRISK, 64 * capacity, 0)

    def lane(edge: Edge) -> tuple[Marched, Bool[Array, " 2"]]:
        marched = march(
            lambda t, guess: this.node(edge, t, guess),
            batched_like(this.first_guess(edge), (dict(p), edge)),
            effort,
            budget,
            capacity,
            plan.hasty,
            this.domain.parts * this.domain.is_table // _FEW,
            this.is_listed,
            edge is not None,
        )
        if not plan.careful:  # Any flat reply is flagged already.
            return marched, jnp.zeros(2, bool)
        refuted = lax.cond(
            unvmap_any(marched.flat_ends.any()),
            lambda: jax.vmap(lambda end: this.is_refuted(edge, end))(jnp.array([0.0, 1.0])),
            lambda: jnp.ones(2, bool),
        )
        return marched, marched.flat_ends & ~refuted

    def proposals(edge: Edge, marched: Marched) -> tuple[Profile, Bool[Array, " root"]]:
        profiles = jax.vmap(lambda root: this.profile(edge, root.t, this.mixture(root)))(marched.roots)
        return profiles, jnp.arange(capacity) < marched.size

    if own.is_interval:
        marched, open_ends = lane(None)
        profiles, found = proposals(None, marched)
        flags = marched.flags | flag(Flag.DEGENERATE, open_ends)
        if this.domain.is_table:  # Parts that switch together can mix in many ways.
            flags |= flag(Flag.DEGENERATE, found & (mixed_options(this.domain, *profiles[this.other]) > 1))
        return Candidates(profiles, found, flags)

    pairs = np.transpose(np.triu_indices(size, 1)) if size > 1 else np.zeros((1, 2), int)

    def edge_lane(edge: Array) -> tuple[Profile, Array, Array, Array]:
        marched, open_ends = lane(edge)
        profiles, found = proposals(edge, marched)
        if size > 2:
            found &= jax.vmap(lambda profile: beats_all(problem, side, profile, p))(profiles)
            # Many edges meet at a point, so only the edge to its successor proposes it.
            neighbours = (edge[1] == edge[0] + 1, edge[1] - edge[0] == size - 1)
            found &= ((marched.roots.t > 0) | neighbours[0]) & ((marched.roots.t < 1) | neighbours[1])
        return profiles, found, marched.flags, open_ends

    profiles, found, flags, open_ends = lax.map(edge_lane, jnp.asarray(pairs, float), batch_size=_lanes(len(pairs)))
    # A point with several best replies is ruled out as soon as one deviation beats it against all of them.
    still_open = jnp.ones(size, bool).at[pairs.ravel()].min(open_ends.ravel())
    flags = jnp.bitwise_or.reduce(flags) | flag(Flag.DEGENERATE, still_open)
    return Candidates(jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), profiles), found.ravel(), flags)


def _lanes(count: int) -> int:
    """A batch size that divides `count`, so that the loop is compiled once."""
    return max(n for n in range(1, min(count, _LANES_AT_ONCE) + 1) if count % n == 0)
