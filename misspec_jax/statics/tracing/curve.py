"""The equilibria along a line of parameters as one smooth curve, for as long as supports and bounds stay the same.

A place is the vector of all atoms and weights, each against its own scale, and then the fraction t of the line.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ...equilibrium.conditions import Kinks, Layout, Local, linearise
from ...equilibrium.plan import Plan
from ...equilibrium.polish import linearise_on_kinks
from ...numerics.ascent import is_held, room
from ...numerics.continuation import Curve
from ...numerics.domain import EDGE
from ...numerics.linear import Vector, finite
from ...numerics.peaks import find_peaks, spread
from ...numerics.spaces import Params
from ...problem.choosers import Problem
from ...problem.mixtures import Mixture, Profile

UNUSED_YET = 1e-300  # The weight of an atom that has just come into use.


class Line(NamedTuple):
    start: dict[str, Any]
    motion: dict[str, Any]  # Of the parameters that move.

    def at(self, t: Any) -> dict[str, Any]:
        return {**self.start, **{name: self.start[name] + t * change for name, change in self.motion.items()}}


class Regime(NamedTuple):
    profile: Profile  # Which slots are used, and the points of finite sets.
    held: Bool[Any, " n"]  # The coordinates that press on a bound.
    scale: Float[Any, " n"]


class Chart:
    """What is fixed for all regimes with these numbers of slots."""

    def __init__(self, problem: Problem, profile: Profile):
        self.problem, self.layout = problem, (layout := Layout(problem, profile))
        self.groups = [part for part in layout.weights if part.stop > part.start]  # Entries that sum to 1.
        self.continuous = np.ones(layout.size, bool)
        for domain, part in zip(problem.domains, layout.atoms, strict=True):
            for start in range(part.start, part.stop, domain.dim):
                self.continuous[start : start + domain.dim] = domain.continuous
                self.groups += [slice(start + low, start + high) for low, high in domain.simplexes]
        self.grouped = layout.mask(*self.groups)
        self.together = sum((np.outer(*[layout.mask(part)] * 2) for part in self.groups), np.zeros((layout.size,) * 2))

    def profile(self, like: Profile, position: Float[Any, "*row n"]) -> Profile:
        """For NumPy or JAX arrays, with any leading axes."""
        xp, rows, mixtures = position.__array_namespace__(), position.shape[:-1], []
        for (atoms, weights), own, shares in zip(like, self.layout.atoms, self.layout.weights, strict=True):
            shape, used = (*rows, *atoms.shape), weights > 0
            atoms = position[..., own].reshape(shape) if own.stop > own.start else xp.broadcast_to(atoms, shape)
            if len(used) == 1:
                mixtures.append(Mixture(atoms, xp.ones((*rows, 1))))
                continue
            atoms = xp.where(used[:, None], atoms, atoms[..., xp.argmax(used), :][..., None, :])
            mixtures.append(Mixture(atoms, xp.where(used, xp.maximum(position[..., shares], UNUSED_YET), 0)))
        return tuple(mixtures)

    def clipped(self, position: Any) -> Any:
        xp = position.__array_namespace__()
        return xp.where(self.continuous, xp.clip(position, 0, 1), position)


class System(NamedTuple):
    chart: Chart
    plan: Plan
    bends: bool  # Whether an optimum may sit on a kink.
    regime: Regime
    kinks: Kinks | None = None  # Those of one place, in place of a search for them that cannot be differentiated.

    def local(self, position: Vector, p: Params, motion: Params) -> tuple[Profile, Local]:
        profile = self.chart.profile(self.regime.profile, position)
        if self.kinks is not None:
            return profile, linearise(self.chart.problem, profile, self.kinks, p, motion)
        return profile, linearise_on_kinks(self.chart.problem, profile, p, self.bends, motion)

    def _pivots(self, position: Vector) -> Bool[Array, " n"]:
        pivots = jnp.zeros(len(position), bool)
        for part in self.chart.groups:
            pivots = pivots.at[part].set(np.arange(part.stop - part.start) == jnp.argmax(position[part]))
        return pivots

    def moving(self, position: Vector) -> Bool[Array, " n"]:
        layout = self.chart.layout
        free = layout.movable(self.chart.profile(self.regime.profile, position)) & ~self.regime.held
        return (free & ~(layout.barriers & (room(position) <= EDGE))) | self._pivots(position)

    def rivals(self) -> list[int]:
        """The chooser of each margin over a rival."""
        domains = self.chart.problem.domains
        return [
            i
            for i, one in enumerate(self.plan.single)
            if not one
            for _ in range(max(domains[i].levels[0] * domains[i].is_finite, 1))
        ]

    def equations(self, position: Vector, local: Local) -> tuple[Vector, Float[Array, "n unknown"]]:
        """A row for each coordinate: its condition if it is free, a sum if it balances others, and else rest."""
        chart, barriers = self.chart, self.chart.layout.barriers
        free, pivots = local.movable & ~self.regime.held, self._pivots(position)
        if barriers.any():
            free &= ~(barriers & is_held(jnp.where(room(position) <= EDGE, position.round(), position), local.residual))
        # The slope of a barrier grows without bound.
        sizes = jnp.where(barriers, jnp.maximum(position * (1 - position), EDGE), 1)
        others = jnp.where(pivots[:, None], chart.together, np.eye(len(position)))
        matrix = jnp.where(free[:, None], sizes[:, None] * jnp.where(free, local.matrix, 0), others)
        push = jnp.where(free, -sizes * local.push, 0)
        residual = jnp.where(free, sizes * local.residual, jnp.where(pivots, 1 - chart.together @ position, 0))
        return residual, jnp.column_stack([matrix * self.regime.scale, push])

    def linearise(self, place: Vector, line: Line) -> tuple[Vector, Float[Array, "n unknown"], Any]:
        """Past a bound the equations go on in a straight line."""
        scale, t = self.regime.scale, jnp.clip(place[-1], EDGE, 1 - EDGE)
        position = self.chart.clipped(place[:-1] * scale)
        local = self.local(position, line.at(t), line.motion)[1]
        residual, matrix = self.equations(position, local)
        beyond = jnp.append((place[:-1] * scale - position) / scale, place[-1] - t)
        across = jnp.where(np.eye(len(position), dtype=bool) | ~local.movable, 0, finite(jnp.abs(local.matrix))).sum(1)
        # The gradient was taken just inside the bound. The rest of the nudge keeps a mere touch on the right side.
        outward = jnp.where(position < 0.5, -local.residual, local.residual)
        outward -= 0.999 * EDGE * jnp.maximum(finite(jnp.diag(local.matrix)), 0)
        pressure = outward / (jnp.abs(outward) + across + finite(jnp.abs(local.push)) + 1e-300)
        return residual - matrix @ beyond, matrix, (pressure, line.at(t))

    def margins(self, place: Vector, seen: Any) -> tuple[Vector, list[Any]]:
        """For each coordinate its room or its pressure, then the room of t, then each chooser's lead over rivals."""
        chart, (pressure, p) = self.chart, seen
        position = place[:-1] * self.regime.scale
        profile = chart.profile(self.regime.profile, chart.clipped(position))
        used = chart.layout.join(
            [jnp.broadcast_to(m.weights[:, None] > 0, m.atoms.shape) for m in profile], [m.weights > 0 for m in profile]
        )
        gaps = jnp.where(chart.grouped, position, room(position)) / self.regime.scale + 1e-13
        own = jnp.where(self.regime.held, jnp.nan_to_num(pressure, nan=1.0) + 2e-14, gaps)
        own = jnp.where(used & chart.continuous & ~chart.layout.barriers, own, 1)
        leads = [self._lead(i, profile, p) for i, single in enumerate(self.plan.single) if not single]
        return jnp.concatenate([own, room(place[-1:]), *(x for x, _ in leads)]), [points for _, points in leads]

    def _lead(self, i: int, profile: Profile, p: Params) -> tuple[Vector, Float[Array, "rival dim"]]:
        """Over each point of a finite set, and otherwise over the best other peak."""
        problem, (atoms, weights) = self.chart.problem, profile[i]
        f, domain = problem.objective(i, profile, p), problem.domains[i]
        peaks, top = find_peaks(f, domain, self.plan.resolution, keep=len(weights) + 1), f(atoms[jnp.argmax(weights)])
        is_used = domain.distance(peaks.points, atoms) < 1e-5
        size = finite(jnp.abs(peaks.grid_values)).max() if domain.is_discrete else spread(peaks.grid_values)
        gaps = top - peaks.values
        leads = jnp.where(is_used | (gaps == jnp.inf), 1, gaps / (jnp.abs(gaps) + size + 1e-300) + 1e-14)
        if domain.is_finite:
            return leads, peaks.points
        return leads.min()[None], peaks.points[jnp.argmin(leads)][None]

    def move(self, place: Vector, step: Vector) -> Vector:
        """Coordinates with a barrier move in log odds, in which its condition is linear."""
        chart = self.chart
        moved = place + jnp.where(jnp.append(chart.continuous & ~self.regime.held, True), step, 0)
        if not chart.layout.barriers.any():
            return moved
        u = jnp.clip(place[:-1], EDGE, 1 - EDGE)
        mass = u * jnp.exp(jnp.clip(step[:-1] / u / jnp.where(chart.grouped, 1, 1 - u), -100, 100))
        shares = mass / jnp.where(chart.grouped, chart.together @ mass, mass + 1 - u)
        return moved.at[:-1].set(jnp.where(chart.layout.barriers, jnp.clip(shares, EDGE, 1 - EDGE), moved[:-1]))

    def curve(self, line: Line) -> Curve:
        return Curve(jax.jit(lambda place: self.linearise(place, line)), self.margins, self.move)
