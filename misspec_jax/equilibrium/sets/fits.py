"""The whole set of best fits to given actions, as a cloud of points that grows on demand.

Climbs from many starts land on the set. To reach a wanted part of it they climb the fit plus a tilt, which then
fades away.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ...numerics.ascent import climb_many, room
from ...numerics.distributions import weigh
from ...numerics.domain import Point
from ...numerics.peaks import is_grid_peak, spread
from ...numerics.spaces import Params
from ...problem.choosers import Problem
from ...problem.mixtures import Mixture, Profile, pure
from ..plan import MEDIUM_GRID
from .deviations import Deviations, gains
from .site import APART, Points, Site, distances, distinct, mixture

_STARTS, _MOST_PEAKS = 24, 256
TILTED = 6  # Deviations in one tilt.
_FADING = np.array([1e-2, 1e-4, 1e-6, 1e-8, 0, 0])
_ON_BOUNDS = np.arange(6) == 4  # The first climb with no tilt keeps to the bounds reached, so that a corner is exact.


class Tilt(NamedTuple):
    """Toward beliefs that lie far along `along`, and under which the weighted deviations gain little."""

    along: Float[Any, " dim"]
    deviations: Deviations
    weights: Float[Any, " deviation"]


def _survey(
    problem: Problem, seat: int, resolution: int, p: Params, actions: Profile
) -> tuple[Float[Array, " grid"], Array]:
    agent, plays = problem.agents[seat], problem.plays(actions, p)
    domain = agent.beliefs.domain
    values = jax.vmap(lambda t: -agent.divergence(t, plays, p))(domain.grid(resolution))
    return values, values > -jnp.inf if domain.is_finite else is_grid_peak(values, domain, resolution)


def _climbs(problem: Problem, seat: int, p: Params, actions: Profile, starts: Array, tilt: Tilt) -> tuple[Array, Array]:
    """Each start, and where it is after each stage of the fading; and the fit at all of them."""
    agent, plays = problem.agents[seat], problem.plays(actions, p)
    domain = agent.beliefs.domain

    def fit(t: Point) -> Array:
        return -agent.divergence(t, plays, p)

    def lean(t: Point) -> Array:
        return tilt.along @ t - weigh(tilt.weights, gains(problem, seat, p, actions, pure(t), tilt.deviations)[0]).sum()

    fits, leans = (spread(jax.vmap(g)(jnp.asarray(domain.scatter(16)))) for g in (fit, lean))

    def stage(points: Array, setting: tuple[Array, Array]) -> tuple[Array, Array]:
        force = jnp.where(leans > 0, setting[0] * jnp.where(fits > 0, fits, 1) / leans, 0)
        active = jnp.where(setting[1], leans > 0, (force > 0) | (setting[0] == 0))

        def climb(start: Point) -> Point:
            movable = ~setting[1] | (room(start) > 0)
            return climb_many(lambda t: fit(t) + weigh(force, lean(t)), domain, start, active, movable)[0]

        return (moved := jax.vmap(climb)(points)), moved

    path = jnp.concatenate([starts[None], lax.scan(stage, starts, (jnp.asarray(_FADING), jnp.asarray(_ON_BOUNDS)))[1]])
    return path, jax.vmap(jax.vmap(fit))(path)


class BestFits:
    """`actions` is the mixture of each chooser of actions. `looseness` multiplies the tolerances."""

    def __init__(self, site: Site, seat: int, actions: Profile, hints: Any = None, looseness: float = 1):
        self.site, self.seat, self.looseness = site, seat, looseness
        self.actions, self.domain = site.shaped(actions), site.problem.agents[seat].beliefs.domain
        self.resolution = max(site.plan.resolution, MEDIUM_GRID)
        grid, (values, peaks) = self.domain.grid(self.resolution), self._survey(self.actions)
        self.is_defined, self.rules_some_out = not np.isnan(values).any(), (values == -np.inf).any()
        if self.domain.is_finite or not (values > -np.inf).any():
            self._seen, self._values = grid, values
            return
        # The highest peaks, and then points spread over the space, which find out whether the top is flat.
        most = _MOST_PEAKS if self.domain.is_interval else _STARTS // 2
        highest = grid[np.argsort(-np.where(peaks, values, -np.inf))[: min(peaks.sum(), most)]]
        possible = grid[values > -np.inf]
        first = np.vstack([grid[:0] if hints is None else hints, highest])
        extra = _STARTS // 3 + -(len(first) + _STARTS // 3) % _STARTS
        self._seen, self._values = grid[:0], values[:0]
        starts = np.vstack([first, possible[np.linspace(0, len(possible) - 1, extra).astype(int)]])
        for chunk in starts.reshape(-1, _STARTS, self.domain.dim):
            self._climb(chunk)

    def _survey(self, actions: Profile) -> Any:
        return self.site.run(_survey, self.seat, self.resolution)(actions)

    @property
    def typical(self) -> float:
        """How much the divergence varies under ordinary actions, up to 1, as it is a pure number."""
        if (key := (BestFits, self.seat)) not in self.site.memo:
            values = np.stack([self._survey(actions)[0] for actions in self.site.ordinary_actions()])
            self.site.memo[key] = min(1, np.median(np.abs(values[np.isfinite(values) & (values != 0)]).tolist() or 1))
        return self.site.memo[key]

    @property
    def value(self) -> float:
        return np.fmax.reduce(self._values, initial=-np.inf)

    def within(self, gap: float) -> Points:
        """The points that fit this nearly as well as the best, in units of `typical`."""
        noise = self.looseness * 1e-13 * abs(self.value) + gap * self.typical
        near = self._seen[(self._values >= self.value - noise) | (self.value == -np.inf)]
        return near if self.domain.is_finite else distinct(near, 1e-9)

    @property
    def points(self) -> Points:
        return self.within(self.looseness * (1e-11 if "approximate" in self.site.problem.marks else 1e-14))

    @property
    def is_unique(self) -> bool:
        return bool(np.ptp(self.points, axis=0).max() < 1e-7)

    def contains(self, belief: Mixture) -> bool:
        return bool(distances(belief.atoms, self.points).max() < 1e-8)

    def admits(self, point: Any) -> bool:
        self._climb(np.tile(point, (_STARTS, 1)))
        return self.contains(mixture(point))

    def _climb(self, starts: Points, tilt: Tilt | None = None) -> None:
        problem = self.site.problem
        path, values = self.site.run(_climbs, self.seat)(self.actions, starts, tilt or self._along(0))
        # An action that is off by rounding tilts a flat fit, and a climb then slides far for no real gain.
        inexact = not all(agent.actions.domain.is_discrete for agent in problem.agents)
        kept = inexact & (np.abs(path - path[-1]).max(-1) > 10 * APART)
        kept[-1] = True
        self._seen, self._values = np.vstack([self._seen, path[kept]]), np.append(self._values, values[kept])

    def push(self, tilt: Tilt) -> None:
        """Add the best fits that lie furthest along a tilt."""
        if not (self.domain.is_finite or self.value == -np.inf or self.is_unique):
            self._climb(np.resize(distinct(self.points, 10 * APART), (_STARTS, self.domain.dim)), tilt)

    def _along(self, along: Any) -> Tilt:
        nowhere = np.zeros((TILTED, self.site.problem.domains[self.seat].dim))
        return Tilt(along + np.zeros(self.domain.dim), Deviations(nowhere, nowhere, nowhere), np.zeros(TILTED))

    def stretch(self) -> "BestFits":
        """Add the extremes of every coordinate."""
        for axis in np.eye(self.domain.dim):
            self.push(self._along(axis))
            self.push(self._along(-axis))
        return self

    def is_isolated(self, point: np.ndarray) -> bool:
        """Whether every climb from nearby that ends on a best fit comes back to this one."""
        if self.domain.is_finite or self.is_unique:
            return True
        toward = np.where(self.domain.continuous, self.domain.scatter(_STARTS), point)
        self._climb(point + 30 * APART * (toward - point))
        gaps = distances(self.points, point[None])
        return self.value > -np.inf and not ((gaps > APART) & (gaps < 100 * APART)).any()
