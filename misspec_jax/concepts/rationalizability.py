"""The Berk-Nash rationalizable set (Esponda and Pouzo, section 5.4).

From all actions, keep those that are a best reply to a belief on the best fits to some mixture of the actions kept,
and repeat. Finite models are done exactly. Otherwise each round searches over conjectures: a mixture for every player,
and two best fits to it, picked out by tilts, with weights.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from ..bimatrix import TooLarge
from ..equilibrium.candidate import site_of
from ..equilibrium.plan import COARSE_GRID
from ..equilibrium.sets.deviations import with_belief
from ..equilibrium.sets.exact import tables_at
from ..equilibrium.sets.site import Site
from ..equilibrium.sets.witness import least_worst
from ..equilibrium.status import Coverage
from ..numerics.ascent import climb_many
from ..numerics.domain import Domain, Point
from ..numerics.errors import ModelError
from ..numerics.peaks import find_peaks, spread
from ..numerics.spaces import Box, Params
from ..output.cells import show
from ..problem.choosers import Problem
from ..problem.game import Solvable
from ..problem.mixtures import Mixture, Profile
from .generalized import justified_at_vertices

_BATCH, _ATOMS, _MOST_ROUNDS = 256, 4, 2000
Kept = Any  # For Finite actions a mask; for continuous ones the two corners of a box, in unit coordinates.


class Rationalizable(NamedTuple):
    """For Finite actions, the `points` of the set. For continuous ones, the least box that holds it."""

    points: PyTree
    low: Any
    high: Any
    coverage: Coverage
    converged: bool  # If not, the set is smaller than this.

    def __repr__(self) -> str:
        extent = f"from {show(self.low)} to {show(self.high)}" if self.points is None else show(self.points)
        doubt = "; not converged, so the set is smaller" * (not self.converged)
        return f"Rationalizable actions {extent} ({Coverage(self.coverage).name.lower()}){doubt}"


def _exactly(site: Site) -> list[Kept]:
    """For two finite choosers: an agent and her statistician, or two players with nothing to learn."""
    kept = [np.ones(agent.actions.domain.levels[0], bool) for agent in site.problem.agents]
    first, second = justified_at_vertices(site) if len(kept) == 1 else np.maximum(tables_at(site).payoffs, -1e100)
    while True:
        if len(kept) == 1:
            new = [second[~(first[:, ~kept[0]] > 0).any(1)].any(0)]
        else:
            new = [_best_replies(first[:, kept[1]]), _best_replies(second.T[:, kept[0]])]
        if all((x >= y).all() for x, y in zip(new, kept, strict=True)):
            return kept
        kept = [x & y for x, y in zip(new, kept, strict=True)]


def _best_replies(payoffs: Float[np.ndarray, "own other"]) -> Bool[np.ndarray, " own"]:
    """To some mixture of the columns."""
    best = (payoffs == payoffs.max(0)).any(1)
    for k in np.flatnonzero(~best):
        gains = np.clip((payoffs - payoffs[k]).T / np.abs(payoffs - payoffs[k]).mean(1).clip(1e-300), -1e6, 1e6)
        best[k] = gains.min(0).max() <= 0 and (least_worst(gains)[0] @ gains).max() <= 1e-11
    return best


def _scores(problem: Problem, seat: int, resolution: int, p: Params, actions: Profile, draws: Array) -> Array:
    """For each conjecture: how far each Finite action is from being a best reply, or the best reply and minus it."""
    agent, domain, beliefs = problem.agents[seat], problem.domains[seat], problem.agents[seat].beliefs.domain

    def of(actions: Profile, draw: Array) -> Array:
        def fit(t: Point) -> Array:
            return -agent.divergence(t, problem.plays(actions, p), p)

        def tilted(along: Array, strength: Array) -> Point:
            point = find_peaks(lambda t: fit(t) + strength * along @ t, beliefs, resolution).best
            return point if beliefs.is_finite else climb_many(fit, beliefs, point)[0]

        size = jnp.where((width := spread(jax.vmap(fit)(beliefs.grid(COARSE_GRID)))) > 0, width, 1)
        strengths = size * jnp.stack([1e-13 if beliefs.is_finite else 1e-8, 10 ** (10 * draw[0] - 9)])
        atoms = jax.vmap(tilted)(2 * draw[2:].reshape(2, -1) - 1, strengths)
        share, values = jnp.clip(2 * draw[1] - 1, 0, 1), jax.vmap(fit)(atoms)
        misfit = jnp.where((share > 0) & (values[0] > values[1]), (values[0] - values[1]) / size, 0)
        f = problem.objective(
            seat, with_belief(problem, seat, actions, Mixture(atoms, jnp.stack([1 - share, share]))), p
        )
        peaks = find_peaks(f, domain, resolution)
        if domain.is_finite:
            return jnp.minimum((peaks.values - peaks.values.max()) / (spread(peaks.values) + 1e-300), -misfit)
        return jnp.where(misfit < 1e-12, jnp.concatenate([-peaks.best, peaks.best]), -jnp.inf)

    return jax.vmap(of)(actions, draws)


def _mixtures(domain: Domain, kept: Kept, draws: Float[np.ndarray, "case draw"]) -> Any:
    """Each of the first draws gives an atom its weight, which is often 0. The others place the atoms."""
    weights = np.maximum(2 * draws[:, :_ATOMS] - 1, 0) ** 2
    weights[:, 0] += weights.sum(1) == 0
    places = draws[:, _ATOMS:].reshape(len(draws), _ATOMS, -1)
    if domain.is_finite:
        atoms = np.flatnonzero(kept)[(places * (kept.sum() - 1e-9)).astype(int)] * 1.0
    else:
        atoms = kept[0] + places * (kept[1] - kept[0])
    return Mixture(atoms, weights / weights.sum(1, keepdims=True))


def _justified(site: Site, seat: int, kept: list[Kept]) -> Kept:
    domains, rng = site.problem.domains[: len(kept)], np.random.default_rng(0)
    widths = [*(_ATOMS * (1 + d.dim) for d in domains), 2 + 2 * site.problem.agents[seat].beliefs.domain.dim]

    def scores(draws: np.ndarray) -> np.ndarray:
        *parts, rest = np.split(draws, np.cumsum(widths)[:-1], axis=1)
        actions = tuple(map(_mixtures, domains, kept, parts))
        return np.nan_to_num(site.run(_scores, seat, site.plan.resolution)(actions, rest), nan=-np.inf)

    finite = domains[seat].is_finite
    draws = np.clip(1.4 * rng.random((4 if finite else 1, _BATCH, sum(widths))) - 0.2, 0, 1)
    for first in np.cumsum([0, *widths[:-2]]):  # Half of the conjectures are pure.
        draws[:, ::2, first : first + _ATOMS] = 0
    table, draws = np.vstack([scores(batch) for batch in draws]), draws.reshape(-1, sum(widths))
    best = table.max(0)
    for k in np.flatnonzero(kept[seat] & (best < -1e-9)) if finite else range(len(best)):
        centre, radius = draws[table[:, k].argmax()], 0.3
        while radius > 1e-9 and not (finite and best[k] >= -1e-9):
            near = np.clip(
                centre + radius * rng.normal(size=(_BATCH, len(centre))) * (rng.random((_BATCH, len(centre))) < 0.4),
                0,
                1,
            )
            tried = scores(near)[:, k]
            improved = tried.max() > best[k] + 1e-13
            centre, best[k] = (near[tried.argmax()], tried.max()) if improved else (centre, best[k])
            radius *= 0.6 if improved else 0.1 if finite else 1e-3
    if finite:
        return kept[seat] & (best >= -1e-9)
    return np.clip(np.sort(best.reshape(2, -1) * [[-1], [1]], axis=0), *kept[seat])


def _by_search(site: Site) -> tuple[list[Kept], bool]:
    domains = site.problem.domains[: len(site.problem.agents)]
    kept = [np.ones(d.levels[0], bool) if d.is_finite else np.repeat([[0.0], [1.0]], d.dim, 1) for d in domains]
    for _ in range(_MOST_ROUNDS):
        before, kept = kept, [_justified(site, seat, kept) for seat in range(len(kept))]
        if all(np.allclose(x, y, rtol=0, atol=1e-11) for x, y in zip(before, kept, strict=True)):
            return kept, True
    return kept, False


def rationalizable(model: Solvable, *, params: Mapping[str, Any] | None = None) -> Any:
    """The actions that play can approach infinitely often, as a `Rationalizable`; in a game, a tuple of them."""
    site = site_of(model, params)
    problem, converged, coverage = site.problem, True, Coverage.ENUMERATED
    for agent, domain in zip(problem.agents, problem.domains, strict=False):
        if not (isinstance(agent.actions.space, Box) or (domain.is_finite and agent.given.choice is None)):
            raise ModelError("rationalizable needs `actions` that are an Interval, a Box, or Finite with no `choice`.")
    try:
        kept = _exactly(site) if problem.is_bimatrix else None
    except TooLarge:
        kept = None
    if kept is None:
        (kept, converged), coverage = _by_search(site), Coverage.SAMPLED
    sets = []
    for agent, own in zip(problem.agents, kept, strict=True):
        finite = agent.actions.domain.is_finite
        points = jax.device_get(agent.actions.points(np.flatnonzero(own)[:, None] * 1.0 if finite else own, site.p))
        low, high = (None, None) if finite else points
        sets.append(Rationalizable(points if finite else None, low, high, coverage, converged))
    return tuple(sets) if problem.is_game else sets[0]
