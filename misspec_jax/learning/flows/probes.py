"""Judge the stability of a rest point by the paths that start beside it."""

from collections.abc import Callable
from itertools import product

import numpy as np

from ...equilibrium.sets.site import mixture
from ...equilibrium.status import Stability
from ...problem.mixtures import Profile
from .histories import Histories, distance
from .walk import Walk

_MOST_PROBES = 16
_FAR = 0.05


def _directions(histories: Histories, rest: Profile) -> list[Profile]:
    """Toward pure actions, those played first, and a little aside, so that no probe starts on a line of symmetry."""
    points = [
        d.grid(0)[np.argsort(-x.weights, kind="stable")]
        if d.is_finite
        else d.grid(4)
        if d.is_interval
        else d.scatter(8)
        for d, x in zip(histories.domains, rest, strict=True)
    ]
    if np.prod([float(len(each)) for each in points]) <= _MOST_PROBES:
        corners = list(product(*points))
    else:
        rng = np.random.default_rng(0)
        corners = list(zip(*(rng.permutation(np.resize(x, (_MOST_PROBES, x.shape[1]))) for x in points), strict=True))
    return [
        histories.blend([0.99, 0.01], [histories.read(tuple(map(mixture, corner))), aside])
        for corner, aside in zip(corners, histories.spread_out(len(corners)), strict=True)
    ]


def verdict(histories: Histories, follow: Callable[[Profile], Walk], rest: Profile, isolated: bool) -> Stability:
    here, directions = histories.place(rest), _directions(histories, rest)

    def from_distance(radius: float) -> Stability:
        returned = True
        for direction in directions:
            share = radius / max(distance(histories.place(direction), here), 2 * radius)
            walk = follow(histories.blend([1 - share, share], [rest, direction]))
            gap = np.nan if walk.rest is None else distance(histories.place(walk.rest), here)
            strayed = any(distance(knot.place, here) > _FAR for knot in walk.knots)
            if strayed or walk.loop is not None or (isolated and gap > 10 * radius):
                return Stability.UNSTABLE
            returned &= walk.unique and gap < radius / 10 + walk.slack
        return Stability.STABLE if returned else Stability.UNDETERMINED

    if (found := from_distance(3e-4)) != Stability.UNSTABLE:
        return found
    # A basin may be tiny, as where a rare action tells far more than the usual one.
    return Stability.STABLE if from_distance(3e-6) == Stability.STABLE else found
