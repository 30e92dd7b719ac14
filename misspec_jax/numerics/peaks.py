"""Global maximisation: evaluate a grid, then climb from each point that beats its neighbours."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from .ascent import Objective, Scalar, climb_many, climb_rough, climb_smooth
from .control import batched_like, repeat
from .domain import Domain, Point
from .separable import Separable

SAME_PEAK = 1e-6
MOST_CLIMBS = 64  # On an interval. In more dimensions the grid's weaker peaks are mostly points of one ridge.
MOST_CLIMBS_MANY = 12


class Peaks(NamedTuple):
    points: Float[Array, "peak dim"]  # The highest distinct peaks, in no order.
    values: Float[Array, " peak"]  # -inf for a slot that holds none.
    grid_values: Float[Array, " grid"]
    settled: Bool[Array, " peak"]  # Whether the climb converged.

    @property
    def converged(self) -> Bool[Array, ""]:
        top = self.values.max()
        return (self.settled & (self.values >= top - 1e-12 * jnp.abs(top))).any()

    @property
    def best(self) -> Point:
        return self.points[0] if len(self.values) == 1 else self.points[jnp.argmax(self.values)]


_Progress = tuple[Peaks, Float[Array, " grid"]]  # The peaks found, and the heights of those still to climb.


def has_valley(values: Float[Array, "*lines grid"]) -> Bool[Array, "*lines"]:
    """Whether the values fall and later rise along each line, by more than rounding."""
    before, after = values[..., :-1], values[..., 1:]
    noise = 1e-11 * jnp.minimum(jnp.abs(before), jnp.abs(after))
    place = np.arange(before.shape[-1], dtype=float)
    # Rounding error around zero is relative to typical values. The largest ones can be vast, so they do not serve.
    low, middle, high = (jnp.nan_to_num(jnp.abs(values[..., k * len(place) // 4]), posinf=0) for k in (1, 2, 3))
    typical = jnp.clip(middle, jnp.minimum(low, high), jnp.maximum(low, high))
    noise += 1e-14 * (typical[..., None] + typical.ravel()[typical.size // 2])
    first_fall = jnp.where(after < before - noise, place, np.inf).min(-1)
    return first_fall < jnp.where(after > before + noise, place, -np.inf).max(-1)


def grid_peaks(values: Float[Array, "*lines grid"]) -> Bool[Array, "*lines grid"]:
    """The local maxima along a line. A plateau counts once."""
    padded = jnp.pad(values, [(0, 0)] * (values.ndim - 1) + [(1, 1)], constant_values=-jnp.inf)
    return (values > padded[..., :-2]) & (values >= padded[..., 2:])


def is_grid_peak(values: Float[Array, " grid"], domain: Domain, resolution: int) -> Bool[Array, " grid"]:
    if domain.is_interval:
        return grid_peaks(values)
    near, index = domain.neighbours(resolution), np.arange(len(values))
    return ((values[:, None] > values[near]) | ((values[:, None] == values[near]) & (index[:, None] < near))).all(1)


def find_peaks(f: Objective, domain: Domain, resolution: int, keep: int = 1, rough: bool = True) -> Peaks:
    """The `keep` highest local maxima; of a finite domain, every point."""
    grid = jnp.asarray(domain.grid(resolution))
    values = jax.vmap(f)(grid)
    if domain.is_finite:
        return Peaks(grid, values, values, jnp.ones(len(grid), bool))
    if isinstance(f, Separable) and not domain.is_interval:
        return _of_parts(f, resolution, keep, rough)._replace(grid_values=values)
    index, is_peak = np.arange(len(grid)), is_grid_peak(values, domain, resolution)
    most = MOST_CLIMBS if domain.is_interval else MOST_CLIMBS_MANY

    def climb(at: Array, value: Scalar) -> tuple[Point, Bool[Array, ""]]:
        active = value > -jnp.inf
        if not domain.is_interval:
            return climb_many(f, domain, grid[at], active)
        start, cell = at / (resolution - 1), 1 / (resolution - 1)
        low, high = jnp.maximum(start - cell, 0), jnp.where(active, jnp.minimum(start + cell, 1), 0)
        x = climb_rough(f, start, value, low, high) if rough else climb_smooth(f, start, low, high)
        return x[None], jnp.isfinite(x)

    def visit(count: Array, state: _Progress) -> _Progress:
        found, waiting = state
        at, height = jnp.argmax(waiting), waiting.max()
        point, converged = climb(at, height)
        value = jnp.where(height > -jnp.inf, f(point), -jnp.inf)
        repeated = (jnp.abs(found.points - point).max(1) < SAME_PEAK) & (found.values > -jnp.inf)
        slot = np.arange(keep) == jnp.argmin(jnp.where(repeated, -jnp.inf, found.values)) if keep > 1 else True
        write = slot & (value > found.values)
        settled = jnp.where(write, converged | (repeated & found.settled), found.settled)
        points, heights = jnp.where(write[:, None], point, found.points), jnp.where(write, value, found.values)
        return Peaks(points, heights, values, settled), jnp.where(index == at, -jnp.inf, waiting)

    empty = Peaks(jnp.tile(grid[0], (keep, 1)), jnp.full(keep, -jnp.inf), values, jnp.zeros(keep, bool))
    start = (batched_like(empty, values), jnp.where(is_peak, values, -jnp.inf))
    return repeat(visit, start, lambda count, state: (state[1].max() > -jnp.inf) & (count < most))[0]


def _of_parts(f: Separable, resolution: int, keep: int, rough: bool) -> Peaks:
    """The best strategy, and those that lose least by differing from it in one part."""
    parts = jnp.arange(f.domain.parts)
    each = jax.vmap(lambda s: find_peaks(partial(f.part, s), f.domain.part, resolution, keep, rough))(parts)
    best, tops, size = jnp.argmax(each.values, 1), each.values.max(1), each.values.shape[1]
    gains = jnp.where(
        (np.arange(size) == best[:, None]) | (each.values == -jnp.inf), -jnp.inf, each.values - tops[:, None]
    )
    gains, places = lax.top_k(jnp.pad(gains.ravel(), (0, keep), constant_values=-jnp.inf), keep - 1)
    differs = (places[:, None] // size == parts) & (gains[:, None] > -jnp.inf)
    chosen = jnp.vstack([best, jnp.where(differs, places[:, None] % size, best)])
    points, values = each.points[parts, chosen].reshape(keep, -1), tops.sum() + jnp.append(0, gains)
    return Peaks(points, values, values, each.settled[parts, chosen].all(1))


def spread(values: Float[Array, " grid"]) -> Scalar:
    """A typical distance from the top, which a barrier does not inflate."""
    values = jnp.where(jnp.isfinite(values), values, jnp.nan)
    return jnp.nan_to_num(jnp.nanmax(values) - jnp.nanquantile(values, 0.25))
