"""What one learner carries along a path: her particles, and what is needed to renew them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ..numerics.spaces import Params
from .cloud import Cloud, Learned, blank_cloud, renewed
from .learner import CHUNK, Data, Learner
from .skeleton import Skeleton

_SCOUTING = 1.5  # The factor by which time grows between searches for a peak that the particles have lost.


class Shortcuts(NamedTuple):
    """Skeletons at one parameter value, each None where there is none."""

    likelihood: Skeleton | None
    payoff: Skeleton | None


class Placed(NamedTuple):
    """What changes only when the particles are renewed."""

    cloud: Cloud
    likelihoods: Any  # Of the skeleton's rows at each particle, of shape (rank, particle).
    payoffs: Any  # Each particle's weights on the payoff's skeleton, likewise.
    auditors: Float[Array, "3 free"]  # Particles at which the sufficient statistics are checked.
    audited: Float[Array, "3 rank"]
    offsets: Any  # What the log weights exceed the log likelihood by, if the agent acts on that.
    sums: Any  # The sufficient statistics at that time.
    time: Int[Array, ""]
    scouted: Int[Array, ""]  # The time by which peaks must be looked for again.


class Running(NamedTuple):
    log_weights: Float[Array, " particle"]
    weights: Float[Array, " particle"]  # The largest is 1.
    total: Array
    sums: Any  # The log likelihood at the skeleton's probes.
    slips: Any  # At the auditors, what the skeleton has failed to explain.
    history: Any  # The rows so far, if there is no skeleton.

    @property
    def size(self) -> Array:
        """The effective sample size. Computed beside the weights, it would have XLA repeat their exponentials."""
        return self.total**2 / (self.weights * self.weights).sum()


def _weighed(log_weights: Array) -> tuple[Array, Array, Array]:
    weights = jnp.exp(log_weights - log_weights.max())
    return log_weights, weights, weights.sum()


@dataclass(frozen=True)
class Mind:
    learner: Learner
    shortcuts: Shortcuts
    p: Params
    anticipates: bool

    def blank(self, row: Any, periods: int) -> tuple[Placed, Running]:
        """`row` is an example of an observation."""
        learner, (skeleton, payoff) = self.learner, self.shortcuts
        cloud, rank, history = blank_cloud(learner), 0 if skeleton is None else len(skeleton.first), None
        if skeleton is None:
            length = 1 if learner.domain.is_finite else -(-periods // CHUNK) * CHUNK
            history = jax.tree.map(lambda x: jnp.zeros((length, *x.shape), x.dtype), row)
        tables = (jnp.zeros((0 if x is None else len(x.first), learner.particles)) for x in (skeleton, payoff))
        zero, sums = jnp.zeros((), int), jnp.zeros(rank)
        placed = Placed(
            cloud,
            next(tables),
            next(tables),
            cloud.z[:3],
            jnp.zeros((3, rank)),
            cloud.log_weights if self.anticipates else None,
            sums,
            zero,
            zero,
        )
        return placed, Running(*_weighed(cloud.log_weights), sums, jnp.zeros(3), history)

    def observe(self, placed: Placed, running: Running, row: Any, t: Array) -> Running:
        learner, skeleton, history = self.learner, self.shortcuts.likelihood, running.history

        def at(z: Array) -> Array:
            return jax.vmap(lambda point: learner.log_likelihood(point, row, self.p))(z)

        if skeleton is None:
            if not learner.domain.is_finite:
                history = jax.tree.map(lambda x, new: jax.lax.dynamic_update_index_in_dim(x, new, t, 0), history, row)
            return Running(*_weighed(running.log_weights + at(placed.cloud.z)), running.sums, running.slips, history)
        values = at(jnp.vstack([skeleton.probes, placed.auditors]))
        shares = skeleton.weights(values[:-3])
        change = sum(share * own for share, own in zip(shares, placed.likelihoods, strict=True))
        slips = running.slips + values[-3:] - (placed.audited * shares).sum(1)
        return Running(*_weighed(running.log_weights + change), running.sums + values[:-3], slips, None)

    def data(self, placed: Placed, running: Running, t: Array) -> Data:
        if (skeleton := self.shortcuts.likelihood) is not None:
            return Data(skeleton.rows, skeleton.weights(jnp.stack([placed.sums, running.sums])))
        places = jnp.arange(len(running.history[1]))
        return Data(
            running.history, 1.0 * jnp.stack([places < placed.time, places < t]), None if len(places) == 1 else t
        )

    def renew(self, placed: Placed, running: Running, t: Array, key: Array, utilities: Any) -> tuple[Placed, Running]:
        """`utilities(z, probes)` gives a particle's payoffs at the probes of its skeleton."""
        learner, (skeleton, payoff), scout = self.learner, self.shortcuts, t >= placed.scouted
        cloud = placed.cloud._replace(log_weights=running.log_weights)
        cloud = renewed(learner, cloud, data := self.data(placed, running, t), self.p, key, t == 0, scout)
        cloud = cloud._replace(status=jnp.maximum(cloud.status, placed.cloud.status))
        placed = placed._replace(cloud=cloud, sums=running.sums, time=t)
        placed = placed._replace(scouted=jnp.where(scout, (_SCOUTING * t).astype(int) + 4, placed.scouted))
        if skeleton is not None:
            table = learner.table(cloud.z, skeleton.rows, self.p)
            chosen = jnp.searchsorted(jax.lax.associative_scan(jnp.add, cloud.weights), np.array([0.05, 0.5, 0.95]))
            placed = placed._replace(likelihoods=table, auditors=cloud.z[chosen], audited=table[:, chosen].T)
        if self.anticipates:
            placed = placed._replace(offsets=cloud.log_weights - learner.log_likelihoods(cloud.z, data, self.p)[1])
        if payoff is not None:
            placed = placed._replace(payoffs=payoff.weights(jax.vmap(lambda z: utilities(z, payoff.probes))(cloud.z)).T)
        slips = jnp.ptp(running.slips) * np.array([0, 0.5, 1])
        return placed, Running(*_weighed(cloud.log_weights), running.sums, slips, running.history)


def is_lost(status: Array) -> Array:
    return status >= int(Learned.IMPOSSIBLE)
