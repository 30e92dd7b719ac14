"""The unit coordinates in which every search runs, so that no tolerance depends on the user's units."""

from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

# Derivatives at a bound are taken this far inside it, where those of sqrt and log are finite.
EDGE = 1e-12
WIDE = 200  # Past this many coordinates, no matrix is formed.

Point = Float[Array, " dim"]


@dataclass(frozen=True)
class Domain:
    """Coordinates that each range over [0, 1], or over the indices of a finite set."""

    levels: tuple[int, ...]  # The size of the finite set, or 0 for a continuous coordinate.
    simplexes: tuple[tuple[int, int], ...] = ()  # Ranges of coordinates that sum to 1.
    unbounded: tuple[int, ...] = ()  # Coordinates whose bounds belong to the chart, and not to the space.
    sizes: tuple[int, ...] = ()  # Those of them that are log standard deviations. The rest are correlations.
    parts: int = 0  # Of a strategy: a choice for each signal or state, all with the same number of coordinates.
    spare: int = 0  # How many of the last parts a grid leaves at 0.

    @property
    def dim(self) -> int:
        return len(self.levels)

    @cached_property
    def continuous(self) -> Bool[np.ndarray, " dim"]:
        return np.array(self.levels) == 0

    @property
    def is_finite(self) -> bool:
        return self.dim == 1 and self.levels[0] > 0 and not self.parts

    @property
    def is_discrete(self) -> bool:
        return all(self.levels)

    @property
    def is_table(self) -> bool:
        """Whether it holds strategies over finite options."""
        return self.is_discrete and not self.is_finite

    @cached_property
    def part(self) -> "Domain":
        """The domain of one part of a strategy."""
        dim = self.dim // self.parts
        simplexes = tuple(x for x in self.simplexes if x[0] < dim)
        unbounded, sizes = (tuple(i for i in own if i < dim) for own in (self.unbounded, self.sizes))
        return Domain((max(self.levels),) if dim == 1 else self.levels[:dim], simplexes, unbounded, sizes)

    def copies(self, count: int) -> "Domain":
        return replace(join([self] * count), parts=count)

    def by_part(self, u: Float[Any, "*batch dim"]) -> Float[Any, "*batch part entry"]:
        return u.reshape(*u.shape[:-1], max(self.parts, 1), self.dim // max(self.parts, 1))

    def distance(self, points: Float[Any, "point dim"], atoms: Float[Any, "atom dim"]) -> Float[Any, " point"]:
        """To the nearest atom. Of a strategy, each part may be near to that of a different one."""
        return abs(self.by_part(points[:, None] - atoms)).max(-1).min(1).max(-1)

    @property
    def is_interval(self) -> bool:
        return self.levels == (0,) and not self.simplexes

    @property
    def is_wide(self) -> bool:
        return self.dim > WIDE and not self.is_discrete

    @property
    def is_box(self) -> bool:
        return bool(self.continuous.all()) and not self.simplexes and not self.unbounded

    @property
    def freedom(self) -> int:
        return int(self.continuous.sum()) - len(self.simplexes)

    def inside(self, u: Float[Array, "*batch dim"]) -> Float[Array, "*batch dim"]:
        return self._where_continuous(jnp.clip(u, EDGE, 1 - EDGE), u)

    def _where_continuous(self, changed: Array, u: Array) -> Array:
        return changed if self.continuous.all() else jnp.where(self.continuous, changed, u)

    def movable(self, u: Point) -> Bool[Array, " dim"]:
        """The independent directions at `u`. In a simplex, the largest coordinate balances the others."""
        mask = jnp.asarray(self.continuous)
        for start, stop in self.simplexes:
            mask = mask.at[start + jnp.argmax(u[start:stop])].set(False)
        return mask

    def move(self, u: Point, step: Point) -> Point:
        """Add a step in the movable directions."""
        if self.continuous.all() and not self.simplexes:
            return u + step
        movable = self.movable(u)
        step = jnp.where(movable, step, 0)
        for start, stop in self.simplexes:
            part = step[start:stop]
            step = step.at[start:stop].set(jnp.where(movable[start:stop], part, -part.sum()))
        return u + step

    def clip(self, u: Point) -> Point:
        u = self._where_continuous(jnp.clip(u, 0, 1), u)
        for start, stop in self.simplexes:
            u = u.at[start:stop].divide(u[start:stop].sum())
        return u

    def grid(self, resolution: int) -> Float[Any, "points dim"]:
        """All points of a finite set, an even grid on an interval, or a quasi-random cover that includes faces."""
        return _grid(self, resolution)

    def neighbours(self, resolution: int) -> Int[np.ndarray, "points near"]:
        return _neighbours(self, resolution)

    def cube(self, count: int, seed: int = 0) -> Float[np.ndarray, "count dim"]:
        """Quasi-random points of the unit cube."""
        return _sobol(self.dim, count, seed)

    def scatter(self, count: int, seed: int = 0) -> Float[np.ndarray, "count dim"]:
        """Quasi-random points, some of them on faces. A longer list extends a shorter one."""
        cube = self.cube(count, seed)
        points = np.where(self.continuous, np.clip(1.1 * cube - 0.05, 0, 1), np.floor(cube * self.levels))
        if self.is_table:  # Strategies that seldom or never use an option are rare among random ones.
            bias = 4.0 ** (_sobol(1, count, seed + 1) * 4 - 2)
            points = np.floor(np.minimum(cube**bias, 1 - 1e-9) * self.levels)
            points[:, self.dim - self.spare :] = 0
        for start, stop in self.simplexes:
            mass = -np.log(cube[:, start:stop] + 1e-300)
            mass = np.where(mass < 0.05 * mass.max(1, keepdims=True), 0, mass)
            points[:, start:stop] = mass / mass.sum(1, keepdims=True)
        if len(self.sizes) > 2:  # Almost all of a larger chart is all but singular, and no climb gets out of there.
            sizes, others = list(self.sizes), sorted({*self.unbounded} - {*self.sizes})
            shrink = cube[:, sizes[-1:]] ** 2 / len(sizes)
            points[:, others] = 0.5 + shrink * (cube[:, others] - 0.5)
            points[:, sizes] = cube[:, sizes[:1]] + shrink * (cube[:, sizes] - cube[:, sizes[:1]]) / 2
        return points

    def shuffled(self, count: int, seed: int, batch: int | None = None) -> Float[np.ndarray, "count dim"]:
        """`scatter`, reordered within batches, as sequences with different seeds move in step."""
        order = np.random.default_rng(seed).permuted(np.arange(count).reshape(-1, batch or count), axis=1)
        return self.scatter(count, seed)[order.ravel()]


def join(domains: list[Domain]) -> Domain:
    """The Cartesian product."""
    offsets = np.cumsum([0, *(d.dim for d in domains)]).tolist()
    placed = list(zip(domains, offsets, strict=False))
    return Domain(
        tuple(level for d in domains for level in d.levels),
        tuple((start + at, stop + at) for d, at in placed for start, stop in d.simplexes),
        tuple(i + at for d, at in placed for i in d.unbounded),
        tuple(i + at for d, at in placed for i in d.sizes),
    )


@lru_cache(256)
def _sobol(dim: int, count: int, seed: int) -> Float[np.ndarray, "count dim"]:
    from scipy.stats import qmc

    return qmc.Sobol(dim, rng=seed).random_base2(max(count - 1, 1).bit_length())[:count]


@cache
def _grid(domain: Domain, resolution: int) -> Float[np.ndarray, "points dim"]:
    if domain.is_finite:
        return np.arange(domain.levels[0], dtype=float)[:, None]
    if domain.is_interval:
        return np.linspace(0, 1, resolution)[:, None]
    if domain.is_table:  # The same option in every part.
        real = np.arange(domain.dim) < domain.dim - domain.spare
        return np.arange(domain.levels[0], dtype=float)[:, None] * real
    if domain.parts:
        return np.tile(domain.part.grid(resolution), domain.parts)
    return np.unique(domain.scatter((resolution - 1) * min(2 * domain.dim, 16)), axis=0)


@cache
def _neighbours(domain: Domain, resolution: int) -> Int[np.ndarray, "points near"]:
    from scipy.spatial import KDTree

    # Points at different levels of a finite coordinate are far apart, so each level keeps its own peaks.
    points = domain.grid(resolution) * np.where(domain.continuous, 1, 2 * domain.dim)
    count = min(2 * domain.dim + 4, 16, len(points) - 1)
    return np.asarray(KDTree(points).query(points, count + 1)[1])[:, 1:]
