"""A posterior as weighted particles, and their renewal against the exact posterior."""

from enum import IntEnum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ..numerics.ascent import Objective
from ..numerics.domain import Domain
from ..numerics.optimum import is_quadratic
from ..numerics.peaks import find_peaks
from ..numerics.spaces import Params
from .grid import adapt, effective_size
from .learner import RULED_OUT, Cube, Data, Learner
from .tempering import Swarm, temper


class Learned(IntEnum):
    """Whether a posterior, or a path of them, can be relied on."""

    OK = 0
    COLLAPSED = 1
    IMPOSSIBLE = 2
    INVALID = 3

    @property
    def meaning(self) -> str:
        return (
            "Every check passed.",
            "The particles could not be made to cover the posterior. Use more of them.",
            "Every parameter that the prior allows rules out the data.",
            "A parameter, distribution, prior or action is invalid or NaN.",
        )[self]


class Cloud(NamedTuple):
    z: Cube
    log_weights: Float[Array, " particle"]
    edges: Float[Array, " edge"]  # Of the cells of a grid.
    distinct: Float[Array, ""]  # The share of particles that are not mere copies.
    status: Int[Array, ""]

    @property
    def weights(self) -> Float[Array, " particle"]:
        return jax.nn.softmax(self.log_weights)

    @property
    def size(self) -> Array:
        return self.distinct * effective_size(self.log_weights)


def least_size(learner: Learner) -> float:
    """Below this effective size the particles are renewed. On a grid it counts cells, of which a few are exact."""
    if learner.domain.is_finite:
        return 0
    return max(learner.particles / 32, min(16, learner.particles / 8)) if learner.dim == 1 else learner.particles / 2


def blank_cloud(learner: Learner) -> Cloud:
    count, is_grid = learner.particles, learner.dim == 1
    edges = jnp.linspace(0, 1, count + 1) if is_grid else jnp.zeros(0)
    z = ((edges[:-1] + edges[1:]) / 2)[:, None] if is_grid else jnp.zeros((count, learner.dim))
    return Cloud(z, -jnp.log(count) + jnp.zeros(count), edges, jnp.ones(()), jnp.zeros((), int))


def verdict(log_weights: Float[Array, " particle"], failed: Any = False) -> Int[Array, ""]:
    faults = [(jnp.isnan(log_weights) | (log_weights == jnp.inf)).any(), log_weights.max() < RULED_OUT / 1e10, failed]
    return jnp.select(faults, [int(x) for x in (Learned.INVALID, Learned.IMPOSSIBLE, Learned.COLLAPSED)], 0)


def _forward_only(f: Objective) -> Objective:
    """With a gradient although it loops over a history of unknown length."""

    def wrapped(z: Array) -> Array:
        return f(z)

    function = jax.custom_jvp(wrapped)
    function.defjvp(lambda primals, tangents: (f(*primals), jax.jacfwd(f)(*primals) @ tangents[0]))
    return function


def _misses_a_peak(f: Objective, swarm: Swarm) -> tuple[Bool[Array, ""], Bool[Array, ""]]:
    """Whether a high peak lies across a valley from all the particles, and whether it is far above them."""
    dim, top = swarm.z.shape[1], swarm.new.max()
    peaks = find_peaks(f, Domain((0,) * dim), 33, keep=4)

    def is_cut_off(point: Array, height: Array) -> Array:
        nearest = jnp.argmin((((swarm.z - point) / (swarm.z.std(0) + 1e-300)) ** 2).sum(1))
        between = jax.vmap(f)(point + np.array([[0.25], [0.5], [0.75]]) * (swarm.z[nearest] - point))
        return between.min() < jnp.minimum(height, swarm.new[nearest]) - 3

    cut_off = jax.vmap(is_cut_off)(peaks.points, peaks.values)
    return (cut_off & (peaks.values > top - 4)).any(), (cut_off & (peaks.values > top + 4 + dim)).any()


def may_hide_peaks(learner: Learner, row: Any, p: Params) -> bool:
    """A posterior that is normal, cut to a convex space, has one peak."""
    if learner.dim == 1 or learner.domain.unbounded:
        return False
    cube = Domain((0,) * learner.dim)
    return not (
        learner.domain.continuous.all()
        and is_quadratic(lambda z: learner.log_likelihood(z, row, p), cube)
        and learner.prior_key.value is None
    )


def renewed(learner: Learner, cloud: Cloud, data: Data, p: Params, key: Array, fresh: Any, scout: Any = True) -> Cloud:
    """With `fresh` the old particles are not used. With `scout`, peaks are looked for away from them."""

    def densities(z: Cube) -> Array:
        prior = jax.vmap(lambda point: learner.log_prior(point, p))(z)
        return jnp.where(prior == -jnp.inf, -jnp.inf, prior + learner.log_likelihoods(z, data, p))

    if learner.domain.is_finite:
        values = densities(cloud.z)[1]
        return cloud._replace(
            log_weights=jnp.where(values < RULED_OUT / 1e10, -jnp.inf, values), status=verdict(values)
        )
    if learner.dim == 1:
        known = jnp.where(fresh, 0, jnp.maximum(cloud.log_weights - jnp.log(jnp.diff(cloud.edges)), RULED_OUT))
        edges, values = adapt(lambda z: densities(z[:, None])[1], cloud.edges, known)
        values += jnp.log(jnp.diff(edges))
        status = verdict(values, effective_size(values) < 1.2 * least_size(learner))
        return Cloud(((edges[:-1] + edges[1:]) / 2)[:, None], values - values.max(), edges, cloud.distinct, status)

    hides = may_hide_peaks(learner, jax.tree.map(lambda x: x[0], data.rows), p)
    even = learner.spread_out(
        (Domain((0,) * learner.dim).cube(learner.particles) + jax.random.uniform(key, (learner.dim,))) % 1
    )

    def attempt(state: Any) -> Any:
        fresh = state[0]

        def bridged(z: Cube) -> Array:
            values = densities(z)
            return values.at[0].set(jnp.where(fresh, 0, values[0]))

        swarm, arrived = temper(bridged, jnp.where(fresh, even, cloud.z), jax.random.fold_in(key, fresh))
        missed = lost = jnp.array(False)
        if hides:
            f = _forward_only(lambda z: densities(z[None])[1, 0])
            missed, lost = lax.cond(scout, lambda: _misses_a_peak(f, swarm), lambda: (missed, lost))
        distinct = swarm.moved.mean()
        status = verdict(swarm.new, ~arrived | lost | (distinct < 0.5))
        return (
            ~fresh,
            fresh | ((status == 0) & ~missed),
            Cloud(swarm.z, jnp.zeros(len(swarm.z)), cloud.edges, distinct.astype(float), status),
        )

    return lax.while_loop(lambda state: ~state[1], attempt, (jnp.asarray(fresh), jnp.array(False), cloud))[2]
