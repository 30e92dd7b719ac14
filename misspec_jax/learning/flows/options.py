"""What each chooser may pick after a given history, and how good it is. This is the compiled part of the flow.

A chooser's options are all the points of a finite space, or the highest peaks over any other.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ...equilibrium.sets.site import Points, Site, shaped
from ...numerics.ascent import Objective
from ...numerics.domain import Domain
from ...numerics.peaks import find_peaks, spread
from ...numerics.spaces import Params
from ...problem.choosers import Problem
from ...problem.mixtures import Mixture, Profile, over_all, pure, replaced
from .histories import PEAKS, Histories, Vector

Indices = Int[np.ndarray, " pick"]
Table = Float[Array, "option column"]  # The value, the spread of values, whether the top is flat, and the point.

IMPOSSIBLE = -1e30  # For a value of -inf, so that differences stay finite.


class Stuck(Exception):
    """A path cannot be continued. The message says why."""


class Options(NamedTuple):
    points: Points  # In ascending order. Under a random choice, one row of probabilities.
    values: Vector  # In units of the chooser's typical gap.
    is_finite: bool
    is_flat: bool

    def nearest(self, anchors: Points) -> Indices:
        if self.is_finite:
            return anchors[:, 0].astype(int)
        if len(self.values) == 1:
            return np.zeros(len(anchors), int)
        return np.abs(anchors[:, None] - self.points).sum(-1).argmin(1)

    def tied(self, tolerance: float) -> Indices:
        return np.flatnonzero(self.values >= self.values.max() - tolerance)


def _table(points: Array, values: Array, size: Array | float = 1.0, flat: Array | bool = False) -> Table:
    return jnp.column_stack([values, jnp.full_like(values, size), jnp.full_like(values, flat), points])


def _search(f: Objective, domain: Domain, resolution: int, keep: int) -> Table:
    peaks = find_peaks(f, domain, resolution, keep)
    grid, top = peaks.grid_values, peaks.values.max()
    failed = jnp.isnan(grid).any() | (~peaks.converged & (top > -jnp.inf))
    flat = (grid >= top - 1e-15 * jnp.abs(top)).sum() > keep + 1 if not domain.is_finite else False
    # A large constant in the objective brings rounding error with it.
    size = spread(grid) + 1e-3 * jnp.nan_to_num(jnp.abs(top), posinf=0)
    return _table(peaks.points, jnp.where(failed, jnp.nan, peaks.values), size, flat)


def _fits(problem: Problem, resolution: int, p: Params, plays: Profile) -> list[Table]:
    def of(seat: int, domain: Domain) -> Table:
        return _search(lambda t: -problem.agents[seat].divergence(t, plays, p), domain, resolution, PEAKS)

    return [of(chooser.seat, chooser.domain) for chooser in problem.choosers[len(plays) :]]


def _replies(problem: Problem, resolution: int, p: Params, plays: Profile, beliefs: Profile) -> list[Table]:
    def of(seat: int) -> Table:
        agent, choice, domain = problem.agents[seat], problem.choices[seat], problem.domains[seat]
        held, actions = problem.held(seat, (*plays, *beliefs)), agent.actions.domain
        if choice.full_support:  # The probabilities of actions that are not played are reported in closed form.
            unplayed = replaced(plays, seat, over_all(jnp.zeros(actions.levels[0])))
            weights = choice.reported(agent, held, unplayed, p).weights
            return _table(weights[None], 0 * weights.sum(keepdims=True))
        table = _search(choice.objective(agent, held, plays, p), domain, resolution, 1 if choice.concave else PEAKS)
        if choice.concave and actions.is_finite:
            return _table(choice.played(pure(table[0, 3:]), actions, p).weights[None], table[:, 0])
        return table

    return [of(seat) for seat in range(len(plays))]


class Landscape:
    """The options of all choosers, those of actions first."""

    def __init__(self, site: Site):
        self.problem = problem = site.problem
        self.seats = len(problem.agents)
        self.histories = Histories(tuple(agent.actions.domain for agent in problem.agents))
        placed = site.at(jax.device_put(dict(site.p)))
        self._fits, self._replies = (placed.run(f, site.plan.resolution) for f in (_fits, _replies))
        self._floors = [
            np.asarray(choice.played(Mixture(d.grid(0), np.zeros(d.levels[0])), d, site.p).weights)
            if d.is_finite
            else np.zeros(0)
            for choice, d in zip(problem.choices, problem.domains, strict=False)
        ]
        self._scales = np.ones(len(problem.choosers))
        sizes = np.zeros((1, len(problem.choosers)))
        for state in self.histories.spread_out(8):
            plays = self.histories.padded(state)
            fits = self._fits(plays)
            best = [Mixture(table[table[:, 0].argmax(), None, 3:], np.ones(1)) for table in fits]
            sizes = np.vstack([sizes, [table[0, 1] for table in self._replies(plays, self._shaped(best)) + fits]])
        self._scales = np.where(sizes.max(0) > 0, sizes.max(0), 1)

    def _shaped(self, beliefs: Sequence[Mixture]) -> Profile:
        return tuple(map(shaped, beliefs, self.problem.domains[self.seats :]))

    def _read(self, i: int, table: Points) -> Options:
        top, is_finite = table[:, 0].max(), self.problem.domains[i].is_finite
        if not np.isfinite(top):
            what = "best reply" if i < self.seats else "best fit"
            raise Stuck(f"no {what} was found, as its objective is NaN or infinite, or has no smooth peak")
        if not is_finite:
            table = table[table[:, 0] > -np.inf]
            table = table[np.lexsort(table[:, :2:-1].T)] if len(table) > 1 else table
        return Options(table[:, 3:], np.maximum(table[:, 0] / self._scales[i], IMPOSSIBLE), is_finite, table[0, 2] > 0)

    def fits(self, state: Profile) -> list[Options]:
        if len(self._scales) == self.seats:
            return []
        return [self._read(i, table) for i, table in enumerate(self._fits(self.histories.padded(state)), self.seats)]

    def replies(self, state: Profile, beliefs: Sequence[Mixture]) -> list[Options]:
        tables = self._replies(self.histories.padded(state), self._shaped(beliefs))
        return [self._read(i, table) for i, table in enumerate(tables)]

    def played(self, picks: Profile) -> Profile:
        """The actions that result from mixtures of options."""

        def of(seat: int, actions: Domain) -> Mixture:
            atoms, weights = picks[seat]
            if not actions.is_finite:
                return picks[seat]
            if not len(floor := self._floors[seat]):
                return Mixture(actions.grid(0), weights @ atoms)
            meant = np.bincount(atoms[:, 0].astype(int), weights, len(floor))
            return Mixture(actions.grid(0), floor + (1 - floor.sum()) * meant)

        return tuple(of(seat, actions) for seat, actions in enumerate(self.histories.domains))
