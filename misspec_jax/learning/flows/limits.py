"""Recognise from a path's past that it has closed into a cycle, or is spiralling in.

Near a point at which several switching surfaces meet, each round takes a fixed multiple m of the periods of the round
before. If m < 1 the rounds end in finite time. If m = 1 they go on for ever, while the spiral shrinks like exp(-t).
"""

from typing import NamedTuple

import numpy as np

from ...problem.mixtures import Profile
from .histories import Vector, distance
from .options import Landscape
from .regimes import View, look
from .ties import TIE

_LONGEST_ROUND = 64  # In switches.


class Knot(NamedTuple):
    time: float
    view: View  # Of the regime that starts here.
    place: Vector
    played: Profile  # On average, since the knot before.


class Spiral(NamedTuple):
    growth: float  # The periods still to come, against those past. Infinite if m = 1.
    played: Profile  # On average over a round.
    width: float


def closed_at(knots: list[Knot], marks: list[int], tolerance: float) -> int | None:
    """The earlier mark that the last one repeats. Marks are the switches and turning points."""
    here = knots[-1].place
    for mark in marks[-2 : -_LONGEST_ROUND - 2 : -1]:
        if (gap := distance(knots[mark].place, here)) < tolerance:
            width = max(distance(knot.place, here) for knot in knots[mark:])
            if width > 1e-5 and gap < tolerance * width + 1e-12:
                return mark
    return None


def spiral(land: Landscape, knots: list[Knot], switches: list[int]) -> Spiral | None:
    """The rest of the path's rounds, once the last three foretell them."""
    keys = [knots[k].view.key for k in switches[-3 * _LONGEST_ROUND - 1 :]]
    lags = range(2, (len(keys) - 1) // 3 + 1)
    if (lag := next((n for n in lags if keys[-2 * n - 1 :] == keys[-3 * n - 1 : -n]), None)) is None:
        return None
    lengths = np.diff([knots[k].time for k in switches[-3 * lag - 1 :: lag]])
    if not 0 < lengths[2] < lengths[1] < lengths[0]:
        return None
    before, ratio = np.expm1(lengths[1:]) / -np.expm1(-lengths[:-1])
    limit = ratio - (ratio - before) * lengths[2] / (lengths[2] - lengths[1])  # In a round of no length.
    endless = min(abs(ratio - 1), abs(limit - 1)) < 1e-5
    if not endless and not abs(ratio - before) < 0.05 * (1 - ratio):
        return None
    now, round_ = knots[-1], knots[switches[-lag - 1] :]
    periods = np.diff(np.exp([knot.time - now.time for knot in round_]))
    played = land.histories.blend(periods.tolist(), [knot.played for knot in round_[1:]])
    if endless:
        width = max(distance(knot.place, land.histories.place(played)) for knot in round_)
        return Spiral(np.inf, played, width) if width < 0.02 else None
    if (growth := periods.sum() * ratio / (1 - ratio)) > 0.1:
        return None
    landing = land.histories.blend([1, growth], [now.view.state, played])
    meets = all(look(land, landing, knots[k].view.regime).margins().min() > -TIE / 10 for k in switches[-lag:])
    return Spiral(growth, played, 0) if meets else None
