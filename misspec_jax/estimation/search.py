"""The global search: a quasi-random screen of the box, climbs from its peaks, and evolution where climbing fails."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from ..numerics.control import take
from ..numerics.domain import Domain
from ..numerics.quadrature import FINEST
from .likelihood import SLIP, Likelihood, Values
from .newton import Box, Peak, climb

_POINTS_A_START = 8
_GENERATIONS, _PATIENCE = 300, 20
_SLIGHT = 1e-2  # In the log likelihood. To gain less, evolution would crowd onto a fold, where each solve is slow.


def screen(box: Box, own: Float[np.ndarray, " estimated"], starts: int) -> Values:
    """The user's values, and points that cover the box. Over a wide positive range, half are even in logs."""
    size = len(own)
    cube = Domain((0,) * size).cube(_POINTS_A_START * starts * min(size, 4) - 1)
    wide = (box.low > 0) & (box.high > 30 * box.low)
    ratio = np.divide(box.high, box.low, out=np.ones(size), where=wide)
    logarithmic = wide & (np.random.default_rng(0).random((len(cube), 1)) < 0.5)
    return np.vstack([np.clip(own, *box), np.where(logarithmic, box.low * ratio**cube, box.low + box.width * cube)])


def _promising(points: Values, values: Float[np.ndarray, "set point"], box: Box) -> np.ndarray:
    """For each data set, the points in order: those above all their neighbours, and then the rest, each by height."""
    from scipy.spatial import KDTree

    unit = (points - box.low) / box.width
    near = np.asarray(KDTree(unit).query(unit, min(2 * len(box.low) + 2, 8))[1])
    return np.lexsort([-values, values < values[:, near].max(2)])


def _evolve(likelihood: Likelihood, owner: int, population: Values, box: Box) -> Float[np.ndarray, " estimated"]:
    """Differential evolution needs no derivatives, so it can follow a fold, a kink or a jump."""
    from scipy.optimize import differential_evolution

    def losses(x: np.ndarray) -> np.ndarray:
        return -likelihood.height(np.full(x.shape[1], owner), np.clip(x.T, *box)).value

    def is_done(intermediate_result: dict[str, Any]) -> bool:
        bests.append(float(intermediate_result["fun"]))
        stalled = len(bests) > _PATIENCE and bests[-1 - _PATIENCE] - bests[-1] <= _SLIGHT + 1e-12 * abs(bests[-1])
        return stalled or bool((np.ptp(intermediate_result["population"], axis=0) < 1e-6 * box.width).all())

    bests: list[float] = []
    settings: Any = dict(tol=1e-12, atol=_SLIGHT, recombination=0.9, polish=False, vectorized=True, updating="deferred")
    settings["init"] = population
    found = differential_evolution(losses, np.transpose(box), maxiter=_GENERATIONS, callback=is_done, rng=0, **settings)
    return np.clip(found.x, *box)


def search(likelihood: Likelihood, points: Values, box: Box, starts: int) -> Peak:
    """Where the climbs ended, along the axes (data set, start), the highest first. Integrals are refined as needed."""
    while True:
        peaks = _search(likelihood, points, box, starts)
        if likelihood.level + 1 >= FINEST or likelihood.slips(peaks.x[:, 0]).max() <= SLIP:
            return peaks
        likelihood.level += 1


def _search(likelihood: Likelihood, points: Values, box: Box, starts: int) -> Peak:
    sets = np.arange(count := len(likelihood.sample.labels))
    # In this order a batch holds few points, whose equilibria the data sets share.
    values = likelihood.height(np.tile(sets, len(points)), points.repeat(count, 0)).value.reshape(-1, count).T
    order = _promising(points, values, box)
    chosen = order[:, :starts].copy()
    if starts > 1:
        chosen[(chosen != 0).all(1), -1] = 0
    peaks = climb(likelihood.shape, sets.repeat(starts), points[chosen.ravel()], box)
    peaks = _sorted(jax.tree.map(lambda x: x.reshape(count, starts, *x.shape[1:]), peaks))
    if (rough := np.flatnonzero(~peaks.converged[:, 0])).size:
        populations = [np.vstack([peaks.x[i], points[order[i, : max(30, 10 * len(box.low))]]]) for i in rough]
        evolved = [_evolve(likelihood, int(i), own, box) for i, own in zip(rough, populations, strict=True)]
        again = climb(likelihood.shape, rough, np.array(evolved), box)
        for old, new in zip(jax.tree.leaves(peaks), jax.tree.leaves(again), strict=True):
            old[rough, 0] = new
    return peaks


def _sorted(peaks: Peak) -> Peak:
    """Of two that are equally high, one that converged comes first."""
    order = np.argsort(-(peaks.shape.height.value + 1e-6 * peaks.converged), axis=1, kind="stable")
    return take(peaks, (np.arange(len(order))[:, None], order))
