"""The parameters that fit given actions best, and by how much others fall short (Esponda and Pouzo, section 2)."""

from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, PyTree

from ..equilibrium.candidate import Given, read_actions, read_mixture, site_of
from ..equilibrium.diagnose import raise_for_flags
from ..equilibrium.plan import FINE_GRID
from ..equilibrium.sets.fits import BestFits
from ..equilibrium.sets.site import APART, distinct, snapped
from ..equilibrium.status import Flag
from ..numerics.control import Care, care
from ..numerics.errors import ModelError
from ..numerics.peaks import find_peaks
from ..numerics.spaces import Finite, Space
from ..output.cells import show
from ..problem.game import Solvable
from ..problem.parameters import Lookup
from ..problem.primitives import blame

_TESTED = 8193


class PseudoTrue(NamedTuple):
    """The minimisers of the KL divergence."""

    points: PyTree  # Every lone minimiser, and of a continuum of them its extremes in each coordinate.
    isolated: Bool[np.ndarray, " point"]
    divergence: float

    def __repr__(self) -> str:
        extremes = ", among them the extremes of a continuum" * (not self.isolated.all())
        return f"Best fits {show(self.points)}{extremes}, with divergence {show(self.divergence)}"


def _best_fits(model: Solvable, played: Given, player: int, params: Mapping[str, Any] | None) -> BestFits:
    site = site_of(model, params, played)
    if player not in range(len(site.problem.agents)) or site.problem.agents[player].beliefs.space is None:
        raise ModelError(f"There is no player {player!r} with `beliefs`.")
    fits = BestFits(site, player, read_actions(site, played))
    raise_for_flags(site.problem, Flag.INVALID * (not fits.is_defined))
    return fits


def pseudo_true(
    model: Solvable,
    action: Any = None,
    *,
    actions: Any = None,
    weights: Any = None,
    player: int = 0,
    params: Mapping[str, Any] | None = None,
) -> PseudoTrue:
    """All minimisers of the KL divergence, under actions given as for `check`. Exogenous data needs none."""
    fits = _best_fits(model, Given(action, actions, weights), player, params).stretch()
    cloud = distinct(fits.points, APART / 10)
    lone = np.array([fits.is_isolated(point) for point in cloud])
    rest = snapped(
        fits.points[[min(np.abs(cloud[lone] - x).max(1), default=1) > APART for x in fits.points]], fits.domain, 1e-7
    )
    varying = np.ptp(rest, axis=0) > APART if len(rest) else []
    ends = distinct(rest[[f(rest[:, k]) for k in np.flatnonzero(varying) for f in (np.argmin, np.argmax)]], APART)
    points, isolated = np.vstack([cloud[lone], ends]), np.arange(lone.sum() + len(ends)) < lone.sum()
    order = np.lexsort(points.round(8).T[::-1])
    shown = fits.site.problem.agents[player].beliefs.points(points[order], fits.site.p)
    return PseudoTrue(jax.device_get(shown), isolated[order], float(0 - fits.value))


def kl_gap(
    model: Solvable,
    among: Any,
    action: Any = None,
    *,
    actions: Any = None,
    weights: Any = None,
    player: int = 0,
    params: Mapping[str, Any] | None = None,
) -> float:
    """The least KL divergence in a set of parameters, less the least of all: the rate at which the set loses belief.

    `among` is a list of points, a space, a list of spaces for their union, or a test such as `lambda t: t < 0.4`.
    What lies outside `beliefs` is left out, and an empty set has an infinite gap.
    """
    fits = _best_fits(model, Given(action, actions, weights), player, params)
    is_union = isinstance(among, list | tuple) and all(isinstance(part, Space) for part in among)
    best = max((_best_in(fits, part) for part in (among if is_union else [among])), default=-np.inf)
    gap = 0.0 if best == fits.value else float(fits.value - best)
    return 0.0 if gap <= 1e-13 * abs(fits.value) + 1e-14 * fits.typical else gap


def _best_in(fits: BestFits, part: Any) -> float:
    problem, p = fits.site.problem, Lookup(fits.site.p)
    agent, domain = problem.agents[fits.seat], fits.domain
    beliefs = cast(Space, agent.beliefs.space)

    def fit(t: Array) -> Array:
        return -agent.divergence(t, problem.plays(fits.actions, p), dict(p))

    def is_member(t: Array) -> Array:
        theta = agent.beliefs.point(t, p)
        with blame("among"):
            if callable(part):
                return jnp.all(cast(Array, part(theta)))
            nearest = beliefs.flatten(part.point(part.domain(p).clip(part.coordinates(theta, p)), p))
            return jnp.allclose(nearest, beliefs.flatten(theta), rtol=1e-12, atol=1e-12 * jnp.abs(nearest).max())

    def best(f: Any, over: Any, resolution: int = FINE_GRID) -> float:
        with care(Care(fits.site.plan.level, audit=False)):
            return float(jax.jit(lambda: find_peaks(f, over, resolution).values.max())())

    if isinstance(part, Finite) or not (isinstance(part, Space) or callable(part)):
        points = jax.vmap(lambda u: part.point(u, p))(part.domain(p).grid(0)) if isinstance(part, Finite) else part
        count = len(np.atleast_1d(next(iter(points.values())) if isinstance(points, Mapping) else points))
        atoms = jnp.asarray(read_mixture(agent.beliefs, Given(None, points, np.full(count, 1 / count)), p).atoms)
        return best(lambda u: fit(atoms[u[0].astype(int)]), Finite(np.arange(count)).domain(p))
    if domain.is_finite or (callable(part) and domain.is_interval):
        if not (domain.is_finite or jax.vmap(is_member)(domain.grid(_TESTED)).any()):
            raise ModelError(f"None of {_TESTED:,} beliefs passes the test `among`. Give a narrow set as an Interval.")
        return best(lambda t: jnp.where(is_member(t), fit(t), -jnp.inf), domain, _TESTED)
    if callable(part):
        raise ModelError("In several dimensions, give `among` as a space such as a Box, or as a list of them.")

    def inside(u: Array) -> Array:
        with blame("among"):
            return beliefs.coordinates(part.point(u, p), p).reshape(domain.dim)

    corners = jax.vmap(inside)(part.domain(p).grid(FINE_GRID))
    if ((corners.min(0) > 1) | (corners.max(0) < 0)).any():
        return -np.inf
    return best(lambda u: fit(domain.clip(inside(u))), part.domain(p))
