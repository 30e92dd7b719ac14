"""Follow one path of d sigma / dt = reply - sigma.

In periods n = exp(t), the counts n * sigma grow at the rate of the reply. Runge-Kutta steps on the counts are exact
while the reply is constant, and with the classical weights they only ever add to a distribution.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from ...numerics.ascent import room
from ...problem.mixtures import Profile
from .histories import Vector, distance
from .limits import Knot, closed_at, spiral
from .options import Landscape, Stuck
from .regimes import View, balance, look
from .ties import resolve

_AT_REST = 1e-7  # A speed.
_TOLERANCE = 1e-7  # For the error of a step.
_NOISE = 1e-12  # In a margin.
_STRIDE = 1 / 16  # The furthest that a step moves the state.


class Step(NamedTuple):
    growth: float  # The periods that it adds, against those past.
    view: View
    played: Profile
    error: float


@dataclass
class Walk:
    knots: list[Knot] = field(default_factory=list)
    switches: list[int] = field(default_factory=list)  # Indices of knots.
    marks: list[int] = field(default_factory=list)  # The switches and turning points.
    rest: Profile | None = None
    slack: float = 0  # How far off `rest` may be, beyond the usual error.
    loop: int | None = None  # The knot at which its last round of a cycle starts.
    arrival: float = math.nan
    unique: bool = True
    note: str = ""


class Walker:
    def __init__(self, land: Landscape, horizon: float, steps: int):
        self.land, self.horizon, self.steps = land, horizon, steps
        self.blend, self.place = land.histories.blend, land.histories.place
        self.is_piecewise = all(domain.is_finite for domain in land.problem.domains[: land.seats])

    def _velocity(self, view: View) -> Vector:
        return self.place(view.target) - self.place(view.state)

    def _speed(self, view: View) -> float:
        return float(np.abs(self._velocity(view)).max())

    def _heading(self, view: View) -> float:
        """The velocity along a direction that is not special. A smooth cycle is timed by where this falls through 0."""
        return float((velocity := self._velocity(view)) @ np.cos(np.arange(len(velocity)) ** 2 + 1))

    def _step(self, start: View, growth: float) -> Step:
        def after(share: float, played: Profile, guess: View) -> View:
            return balance(self.land, self.blend([1, share * growth], [start.state, played]), guess.regime)

        def keeps(view: View) -> bool:
            return distance(self.place(view.target), self.place(start.target)) == 0

        if self.is_piecewise and not start.slides:
            return Step(growth, after(1, start.target, start), start.target, 0)
        stages = [start, after(0.5, start.target, start)]
        # Along a flat tie, `balance` leaves the weights exactly as they were.
        if self.is_piecewise and keeps(stages[1]) and keeps(end := after(1, start.target, start)):
            return Step(growth, end, start.target, 0)
        for share in (0.5, 1):
            stages.append(after(share, stages[-1].target, stages[-1]))
        played = self.blend([1, 2, 2, 1], [stage.target for stage in stages])
        end = after(1, played, stages[-1])
        return Step(growth, end, played, growth / 6 * distance(self.place(end.target), self.place(stages[-1].target)))

    def _locate(self, start: View, past: Step, gauge: Callable[[View], float]) -> Step:
        """The step to where `gauge`, which is positive at `start` and negative at `past`, reaches 0."""
        tried = {0.0: Step(0, start, start.target, 0), past.growth: past}

        def at(share: float) -> float:
            """In the share of new periods, the state is linear along a straight piece."""
            growth = past.growth if share == last else share / (1 - share)
            if growth not in tried:
                tried[growth] = self._step(start, growth)
            return 0 if abs(value := gauge(tried[growth].view)) < _NOISE / 100 and growth else value

        brentq(at, 0, last := past.growth / (1 + past.growth), xtol=1e-15, disp=False)
        return tried[min(x for x, step in tried.items() if x and gauge(step.view) < _NOISE / 100)]

    def _cut(self, start: View, step: Step) -> tuple[Step, bool, bool]:
        """The step up to its first switch or turning point, and whether it ends at each."""
        floor, switched = np.minimum(start.margins(), 0) - _NOISE, False
        while (broken := step.view.margins() < floor - switched * _NOISE).any():
            shorter = self._locate(start, step, lambda view, at=broken: (view.margins() - floor)[at].min())
            step, switched, same = shorter, True, shorter.growth == step.growth
            if same:
                break
        curves = not self.is_piecewise and self._speed(start) > 1e-4
        if curves and self._heading(start) > _NOISE and self._heading(step.view) < -_NOISE:
            return self._locate(start, step, self._heading), False, True
        return step, switched, False

    def _record(self, walk: Walk, step: Step, switched: bool, turned: bool = False) -> None:
        time = walk.knots[-1].time + math.log1p(step.growth)
        walk.knots.append(Knot(time, step.view, self.place(step.view.state), step.played))
        if switched or turned:
            walk.marks.append(len(walk.knots) - 1)
        if switched:
            walk.switches.append(len(walk.knots) - 1)
            view, only = resolve(self.land, step.view.state, step.view)
            walk.knots[-1], walk.unique = walk.knots[-1]._replace(view=view), walk.unique and only
        elif not turned:
            walk.unique &= not _leaves_a_choice(step.view)

    def _advance(self, walk: Walk, growth: float) -> float:
        """Try one step, and return the size of the next."""
        now = walk.knots[-1]
        speed = self._speed(now.view)
        growth = min(growth, 1, _STRIDE / speed, math.expm1(min(self.horizon - now.time, 1)))
        try:
            step = self._step(now.view, growth)
        except Stuck:
            if growth < 1e-9:
                raise
            return growth / 8
        # An error that is not small beside the motion would keep a stiff path from coming to rest.
        allowed = min(_TOLERANCE, 1e-3 * speed * growth + 1e-11)
        if growth > 1e-4 and walk.unique and not self.is_piecewise and _bounds_met(step.view) != _bounds_met(now.view):
            return growth / 4  # The error estimate does not hold across a kink.
        if step.error <= allowed:
            self._record(walk, *self._cut(now.view, step))
        return growth * min(max(0.85 * (allowed / (step.error + 1e-300)) ** 0.25, 0.1), 5)

    def _switches_late(self, view: View) -> bool:
        """Whether the regime breaks down yet nearer to its target, as when that action tells very little."""
        if not self.is_piecewise or view.slides or self._speed(view) < 1e-12:
            return False
        nearer = look(self.land, self.blend([1e-12 / self._speed(view), 1], [view.state, view.target]), view.regime)
        return bool((nearer.margins() < np.minimum(view.margins(), 0) - _NOISE).any())

    def _has_ended(self, walk: Walk) -> bool:
        now, last = walk.knots[-1], len(walk.knots) - 1
        switched = walk.switches[-1:] == [last]
        if self._speed(now.view) < _AT_REST * (10 if switched else 1) and not self._switches_late(now.view):
            walk.rest, walk.arrival = now.view.target, now.time if switched or not last else math.inf
            walk.unique &= bool(last) or not _leaves_a_choice(now.view)
            return True
        if walk.marks[-1:] == [last]:
            exact = self.is_piecewise and not any(walk.knots[k].view.slides for k in walk.switches[-16:])
            walk.loop = closed_at(walk.knots, walk.marks, 1e-10 if exact else 2e-6)
            if walk.loop is not None:
                walk.arrival = math.inf
                return True
        if switched and (rounds := spiral(self.land, walk.knots, walk.switches)):
            if math.isinf(rounds.growth):
                walk.rest, walk.slack, walk.arrival = rounds.played, rounds.width / 10, math.inf
                return True
            if now.time + math.log1p(rounds.growth) < self.horizon:
                landing = balance(
                    self.land, self.blend([1, rounds.growth], [now.view.state, rounds.played]), now.view.regime
                )
                self._record(walk, Step(rounds.growth, landing, rounds.played, 0), True)
                return self._has_ended(walk)
        return False

    def __call__(self, start: Profile) -> Walk:
        walk, growth = Walk(), 0.05
        try:
            view, walk.unique = resolve(self.land, start)
            walk.knots.append(Knot(0.0, view, self.place(start), start))
            for _ in range(self.steps):
                if self._has_ended(walk):
                    return walk
                if (time := walk.knots[-1].time) >= self.horizon * (1 - 1e-12):
                    raise Stuck(f"it was still moving at the `horizon` of {self.horizon:g}")
                if len(walk.knots) > 100 and time - walk.knots[-100].time < 1e-6:
                    raise Stuck("the reply keeps jumping, as where a whole interval of actions or beliefs is best")
                growth = self._advance(walk, growth)
            raise Stuck(f"it was still moving after {self.steps:,} `steps`")
        except Stuck as reason:
            walk.note = str(reason)
            return walk


def _bounds_met(view: View) -> list[int]:
    """For each choice from a continuous space, how many of its coordinates are on a bound."""
    return [
        int((room(x.atoms) < 1e-9).sum())
        for x, each in zip(view.regime, view.options, strict=True)
        if not each.is_finite
    ]


def _leaves_a_choice(view: View) -> bool:
    """Whether an option that is not taken is as good as those that are."""
    return any(
        x.is_flat or len(x.tied(_NOISE / 10)) > len(picks) for x, picks in zip(view.options, view.picks, strict=True)
    )
