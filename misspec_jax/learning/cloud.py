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
            "A parameter, distribution or action is invalid or NaN, or the prior has no mass that could be found.",
        )[self]


class Cloud(NamedTuple):
    z: Cube
    log_weights: Float[Array, " particle"]
    edges: Float[Array, " edge"]  # Of the cells of a grid.
    distinct: Float[Array, ""]  # The share of particles that are not mere copies.
    status: Int[Array, ""]
    is_first: Any = True  # Whether these are still the first draws, weighted, and not a sample of a posterior.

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
    return Cloud(z, -jnp.log(count) + jnp.zeros(count), edges, jnp.ones(()), jnp.zeros((), int), jnp.array(True))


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


def _densities(learner: Learner, data: Data, p: Params, z: Cube) -> tuple[Array, Array]:
    """The log prior, and the log posterior when the particles were last placed and now."""
    prior = jax.vmap(lambda point: learner.log_prior(point, p))(z)
    return prior, jnp.where(prior == -jnp.inf, -jnp.inf, prior + learner.log_likelihoods(z, data, p))


def _verdict_of_posterior(values: Array, failed: Any = False) -> Int[Array, ""]:
    """An impossible outcome counts as finite here, so only the prior gives minus infinity."""
    return jnp.where(values.max() == -jnp.inf, int(Learned.INVALID), verdict(values, failed))


def _on_a_grid(learner: Learner, cloud: Cloud, data: Data, p: Params, fresh: Any) -> Cloud:
    edges = cloud.edges
    if (drawn := learner.from_prior(cloud.z[: 2 * (learner.particles // 3)], jax.random.key(0), p)) is not None:
        drawn = jnp.sort(jnp.where((drawn[:, 0] > 0) & (drawn[:, 0] < 1), drawn[:, 0], cloud.z[: len(drawn), 0]))[::2]
        edges = jnp.where(fresh, jnp.sort(jnp.append(drawn, jnp.linspace(0, 1, len(edges) - len(drawn)))), edges)
    known = jnp.maximum(cloud.log_weights - jnp.log(jnp.diff(cloud.edges) + 1e-300), RULED_OUT)
    edges, values = adapt(lambda z: _densities(learner, data, p, z[:, None])[1][1], edges, known, fresh)
    values += jnp.log(jnp.diff(edges))
    status = _verdict_of_posterior(values, effective_size(values) < 1.2 * least_size(learner))
    centres = ((edges[:-1] + edges[1:]) / 2)[:, None]
    return cloud._replace(z=centres, log_weights=values - values.max(), edges=edges, status=status)


def _by_tempering(learner: Learner, cloud: Cloud, data: Data, p: Params, key: Array, scout: Any) -> Cloud:
    hides = may_hide_peaks(learner, jax.tree.map(lambda x: x[0], data.rows), p)
    cube = Domain((0,) * learner.dim).cube(learner.particles) + jax.random.uniform(key, (learner.dim,))
    first, is_drawn = learner.spread_out(cube % 1), False
    if (drawn := learner.from_prior(first, key, p)) is not None:
        is_drawn = (jax.vmap(lambda z: learner.log_prior(z, p))(drawn) > -jnp.inf).mean() > 0.5
        first = jnp.where(is_drawn, drawn, first)

    def attempt(state: Any) -> Any:
        fresh = state[0]

        def bridged(x: Cube) -> Array:
            z, volume = learner.from_log_odds(x)
            prior, values = _densities(learner, data, p, z)
            return values.at[0].set(jnp.where(fresh, jnp.where(is_drawn, prior, 0), values[0])) + volume

        start = learner.log_odds(jnp.where(fresh, first, cloud.z))
        swarm, arrived = temper(bridged, start, jax.random.fold_in(key, fresh))
        z, volume = learner.from_log_odds(swarm.z)
        missed = lost = jnp.array(False)
        if hides:
            f = _forward_only(lambda z: _densities(learner, data, p, z[None])[1][1, 0])
            found = swarm._replace(z=z, new=swarm.new - volume)
            missed, lost = lax.cond(scout, lambda: _misses_a_peak(f, found), lambda: (missed, lost))
        distinct = swarm.moved.mean(dtype=float)
        status = _verdict_of_posterior(swarm.new, ~arrived | lost | (distinct < 0.5))
        new = Cloud(z, jnp.zeros(len(z)), cloud.edges, distinct, status, jnp.array(False))
        return ~fresh, fresh | ((status == 0) & ~missed), new

    # Before any data, quasi-random points with their weights are more exact than a random sample.
    weights = jax.vmap(lambda z: learner.log_prior(z, p))(first)
    weights = jnp.where(is_drawn & (weights > -jnp.inf), 0, weights)
    serves = ~data.weights.any() & (effective_size(weights) > 0.7 * learner.particles)
    start = (cloud.is_first, serves, cloud._replace(z=first, log_weights=weights))
    return lax.while_loop(lambda state: ~state[1], attempt, start)[2]


def renewed(learner: Learner, cloud: Cloud, data: Data, p: Params, key: Array, fresh: Any, scout: Any = True) -> Cloud:
    """`fresh` is whether the cloud is blank. With `scout`, peaks are looked for away from the particles."""
    if learner.domain.is_finite:
        values = _densities(learner, data, p, cloud.z)[1][1]
        possible = jnp.where(values < RULED_OUT / 1e10, -jnp.inf, values)
        return cloud._replace(log_weights=possible, status=_verdict_of_posterior(values))
    return (
        _on_a_grid(learner, cloud, data, p, fresh)
        if learner.dim == 1
        else _by_tempering(learner, cloud, data, p, key, scout)
    )
