"""The modulus m of strong concavity of the average log likelihood, over a convex support."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ...equilibrium.tables import show
from ...numerics import distributions
from ...numerics.divergence import log_joint
from ...numerics.domain import EDGE, Point
from ...numerics.errors import ModelError
from ...numerics.spaces import Params
from ...numerics.structure import degree
from ...problem.agent import Agent
from .family import Events, Family, log_probability
from .positivity import CELLS, charged, on_grid
from .sample import Sample, weighted
from .search import GRID, Points, Values


def require_convex(family: Family, name: str) -> None:
    if not family.dim:
        raise ModelError(f"{name} needs a convex set of beliefs, and Finite `beliefs` are not. Use `finite_prior`.")
    used = charged(family, CELLS[family.dim][0])
    if not used[tuple(slice(index.min(), index.max() + 1) for index in np.nonzero(used))].all():
        raise ModelError(
            f"{name} needs a convex set of beliefs, an interval or a rectangle, but the prior's support has a gap. "
            "Use `theorem_1` or `lemma_2`."
        )


def _hessian(agent: Agent, u: Point, a: Any, y: Array, p: Params) -> Array:
    return jax.jacfwd(jax.jacfwd(lambda u: log_probability(agent, u, a, y, p)))(u)


def _directions(family: Family) -> np.ndarray:
    """Steps in unit coordinates that move theta by an orthonormal basis. The chart between the two is affine."""
    x = family.middle + np.vstack([np.zeros(family.dim), np.eye(family.dim) / 4])
    steps, moves = (points[1:] - points[0] for points in (family.unit(x), family.flat(x)))
    return np.linalg.solve(np.linalg.cholesky(moves @ moves.T), steps)


def _worst_events(family: Family, name: str) -> Events:
    """Events whose curvatures include the least of any sample."""
    if family.outcomes is not None:
        return family.events(family.outcomes)
    example = distributions.example(family.law)

    def log_density(joined: Array) -> Array:
        u, y = jnp.split(joined, [family.domain.dim])
        law = family.agent.given.law("perceived", family.side.point(u, family.p), family.action, p=family.p)
        return log_joint(law, y.reshape(example.shape))

    continuous = not distributions.is_discrete(family.law)
    if not continuous or degree(jax.make_jaxpr(log_density)(jnp.zeros(family.domain.dim + example.size))) > 2:
        raise ModelError(f"{name}: the curvature of this likelihood depends on the data. Give the outcomes.")
    return family.events(np.asarray(example)[None])


def _on_chords(family: Family, fit: Any) -> float:
    """The least curvature that second differences show, beyond rounding. Derivatives miss a kink or a jump."""
    cells, least = GRID[family.dim] - 1, np.inf
    values, theta = on_grid(fit, family.dim, cells), on_grid(family.flat, family.dim, cells)
    held = on_grid(family.log_prior, family.dim, cells) > -np.inf
    for axis in range(family.dim):
        v, points, used = (np.moveaxis(x, axis, 0) for x in (values, theta, held))
        squares = (((points[2:] - points[:-2]) / 2) ** 2).sum(-1)[..., None]
        with np.errstate(invalid="ignore", divide="ignore"):
            bends = (2 * v[1:-1] - v[2:] - v[:-2] + 1e-13 * (1 + np.abs(v[2:]) + np.abs(v[:-2]))) / squares
        least = np.fmin.reduce(bends[used[2:] & used[:-2]], axis=None, initial=least)
    return float(least)


def modulus(family: Family, sample: Sample | None, name: str) -> float:
    """For the sample, or without one for every sample."""
    require_convex(family, name)
    if sample is not None:
        _ = sample.best
    events, frequencies = (_worst_events(family, name), None) if sample is None else sample.summary
    basis = _directions(family)
    unit = float(np.abs(basis).max()) ** 2  # A curvature of 1 across the whole space.

    def pooled(values: np.ndarray) -> np.ndarray:
        return values if frequencies is None else weighted(values, frequencies)[:, None]

    def flattest(hessians: np.ndarray) -> Values:
        bent = basis @ pooled(hessians) @ basis.T
        defined = np.asarray(np.isfinite(bent).all((-1, -2)))
        spectrum = np.linalg.eigvalsh(np.where(defined[..., None, None], bent, 0)) if family.dim > 1 else bent[..., 0]
        # Beside a vast eigenvalue, on an edge where an outcome is ruled out, the other one is lost to rounding.
        defined &= (np.abs(spectrum[..., -1]) > 1e-13 * np.abs(spectrum[..., 0])) | (spectrum[..., 0] > -1e9 * unit)
        return np.where(defined, spectrum[..., -1], -np.inf).max(1)

    def bend(x: Points) -> Values:
        return family.table(np.clip(x, EDGE, 1 - EDGE), events, flattest, _hessian)

    x, top = family.highest(bend)
    if top == -np.inf:
        raise ModelError(f"{name} needs a log likelihood with a second derivative in theta.")
    chords = _on_chords(family, lambda x: family.table(x, events, pooled))
    m = min(-top * (1 - 1e-9), chords)
    if not m > 1e-9 * unit:
        where = f"at theta = {show(family.theta(x))}" if -top <= chords or -top <= 0 else "at a kink or a jump"
        scope = "every outcome" if sample is None else "this sample"
        raise ModelError(
            f"{name} needs a log likelihood that is strongly concave in theta, and for {scope} it is not: its "
            f"curvature falls to {m + 0.0:.3g} {where}. Narrow `beliefs`, or use `theorem_1` or `lemma_2`."
        )
    return m
