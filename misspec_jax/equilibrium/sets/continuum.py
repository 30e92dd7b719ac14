"""Walk from one equilibrium over the connected set that it lies in.

A step pins the actions a little further along a direction, lets Newton's method restore the conditions, and asks for
a belief that supports the result. Steps shrink where that fails, which locates the ends.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float

from ...numerics.spaces import Params
from ...problem.choosers import Problem
from ...problem.mixtures import Profile, replaced
from ..polish import polish
from ..status import Stability
from .site import APART, Site, cleaned, distances, mixture, trimmed
from .witness import TIE, Verdict, justify

Place = Float[np.ndarray, " feature"]

_PROBE, _LONGEST, _SHORTEST = 1e-5, 1 / 32, 1e-9
SAME = 2 * _PROBE
_MOST_STEPS = 600


def features(problem: Problem, profile: Profile) -> Any:
    """Coordinates for the actions that ignore the order of atoms: weights on a finite set, and else two moments."""
    parts = []
    for domain, own in zip(problem.domains[: len(problem.agents)], profile, strict=False):
        mean = own.weights @ own.atoms
        parts += [own.dense(domain.levels[0])] if domain.is_finite else [mean, own.weights @ (own.atoms - mean) ** 2]
    return parts[0].__array_namespace__().concatenate(parts)


def _pinned(problem: Problem, p: Params, start: Profile, direction: Array, goal: Array) -> Profile:
    return polish(problem, start, p, lambda profile: direction @ features(problem, profile) - goal).profile


class Spot(NamedTuple):
    verdict: Verdict
    place: Place

    @property
    def profile(self) -> Profile:
        return self.verdict.profile


class Component(NamedTuple):
    listed: list[Spot]  # A lone point, the ends of a curve, or samples.
    trail: list[Place]
    stability: Stability = Stability.UNDETERMINED

    @property
    def is_point(self) -> bool:
        return len(self.trail) == 1


def _unit(vector: Place) -> Place:
    return vector / np.linalg.norm(vector)


def _gap(first: Spot, second: Spot) -> float:
    return float(np.linalg.norm(first.place - second.place))


class Walker:
    def __init__(self, site: Site):
        self.site, self.problem, self.players = site, site.problem, len(site.problem.agents)
        self.domains = self.problem.domains[: self.players]
        self.starts = np.cumsum([0, *(d.levels[0] if d.is_finite else 2 * d.dim for d in self.domains)])
        self.is_linear = all(chooser.linear for chooser in self.problem.choosers)
        self.is_line = self.players == 1 and (self.domains[0].is_interval or self.domains[0].levels == (2,))

    def spot(self, profile: Profile, looseness: float = 1) -> Spot:
        return Spot(justify(self.site, profile, looseness), features(self.problem, profile))

    def tidied(self, spot: Spot) -> Spot:
        """On the bounds and the smaller support that it all but touches, if it is an equilibrium there."""
        pairs = zip(spot.profile, self.problem.choosers, strict=True)
        profile = tuple(given if chooser.has_barrier else cleaned(given, chooser.domain) for given, chooser in pairs)
        if all(
            np.array_equal(x, y) for pair in zip(profile, spot.profile, strict=True) for x, y in zip(*pair, strict=True)
        ):
            return spot
        tidy = self.spot(profile)
        return tidy if tidy.verdict.holds else spot

    def _is_direct(self, profile: Profile) -> bool:
        """Whether the pin alone fixes the actions."""
        plain = self.domains[0].is_finite or len(profile[0].weights) == 1
        return self.is_line and plain and self.is_linear

    def _moved(self, profile: Profile, direction: Place, step: float) -> Profile:
        place = features(self.problem, profile)
        if self._is_direct(profile) and self.domains[0].is_finite:
            weight = np.clip(place[1] + step * np.sign(direction[1] - direction[0]), 0, 1)
            return replaced(profile, 0, mixture([0, 1], [1 - weight, weight]))
        if self._is_direct(profile):
            return replaced(profile, 0, mixture(np.clip(place[0] + step * np.sign(direction[0]), 0, 1)))
        for seat, domain in enumerate(self.domains):
            if domain.is_finite:  # An unused action that the direction calls for needs some weight to begin with.
                own = slice(*self.starts[seat : seat + 2])
                weights = np.where(place[own] > 0, place[own], step * direction[own] * (direction[own] > 1e-3))
                profile = replaced(profile, seat, mixture(domain.grid(0), weights))
        return trimmed(self.site.run(_pinned)(self.site.shaped(profile), direction, direction @ place + step))

    def _try(self, spot: Spot, direction: Place, step: float, start: Any = None, looseness: float = 1) -> Spot | None:
        """The spot one step on, equilibrium or not; None if there is no such step."""
        profile = self._moved(start or spot.profile, direction, step)
        change = features(self.problem, profile) - spot.place
        if not (direction @ change > step / 100 and np.linalg.norm(change) < min(100 * step, 4 * _LONGEST)):
            return None
        return self.spot(profile, looseness)

    def _advance(self, spot: Spot, direction: Place, step: float, looseness: float = 1) -> Spot | None:
        tried = self._try(spot, direction, step, looseness=looseness)
        return tried if tried and tried.verdict.holds else None

    def _probes(self, spot: Spot) -> list[Spot]:
        """A short step along each feature that can change, and toward each action that could come into use."""
        axes, moves = np.eye(len(spot.place)), []
        for seat, (domain, support) in enumerate(zip(self.domains, spot.verdict.supports, strict=True)):
            own, first = spot.profile[seat], self.starts[seat]
            mixes = len(own.weights) > 1
            if domain.is_finite:
                could_tie = support.targets(support.table(support.points).max(0) > -TIE) if not self.is_line else None
                used = own.atoms[: len(own.weights) - (len(own.weights) <= 2), 0].astype(int)
                entering = 1 - own.atoms[: 1 - mixes] if could_tie is None else could_tie
                moves += [(axes[first + int(atom[0])], None) for atom in entering]
            else:
                used = np.flatnonzero(np.tile(domain.continuous, 1 + mixes))
                for rival in support.rivals[np.unique([0, -1])] if len(support.rivals) else []:
                    wider = mixture(np.vstack([own.atoms, rival]), [*own.weights, _PROBE])
                    start = replaced(spot.profile, seat, wider)
                    change = (features(self.problem, start) - spot.place) * (np.arange(len(axes)) >= first + domain.dim)
                    moves += [(_unit(change), start)] if change.any() else []
            moves += [(sign * axes[first + k], None) for k in used for sign in (1, -1)]
        return [tried for direction, start in moves if (tried := self._try(spot, direction, _PROBE, start))]

    def _follow(self, start: Spot, spot: Spot, trail: list[Place]) -> tuple[Spot, Place]:
        """From `start` through `spot` as far as it goes. Also the direction in which it arrives."""
        direction, step, ceiling = _unit(spot.place - start.place), 16 * _PROBE, _LONGEST
        for count in range(_MOST_STEPS):
            trail.append(spot.place)
            if step < _SHORTEST or (
                count > 20 and _gap(spot, start) < step and distances(spot.place[None], np.array(trail[:-8]))[0] < step
            ):
                break
            if further := self._advance(spot, direction, step):
                direction = _unit(further.place - spot.place) if _gap(further, spot) > 1e-7 else direction
                spot, step = further, min(4 * step, ceiling)
                ceiling = (
                    min(1.1 * ceiling, _LONGEST)
                    if step > 100 * _PROBE
                    else ceiling / 2
                    if ceiling < _LONGEST
                    else ceiling
                )
            else:
                step = ceiling = step / 2
        return self.tidied(spot), direction

    def explore(self, seed: Spot) -> Component:
        trail, stops, ends = [seed.place], [], []
        waiting: list[tuple[Spot, list[Place]]] = [(seed, [])]
        walks = 4 + 2 * len(seed.place)
        while waiting:
            spot, taken = waiting.pop(0)
            probes = self._probes(spot)
            for near in (probe for probe in probes if probe.verdict.holds):
                direction = _unit(near.place - spot.place)
                if any(direction @ other > 0.99 for other in taken):
                    continue
                taken.append(direction)
                if (walks := walks - 1) < 0:
                    continue
                stop, arrival = self._follow(spot, near, trail)
                if all(_gap(stop, other) > SAME / 4 for other in [seed, *stops]):
                    stops.append(stop)
                    waiting.append((stop, [-arrival]))
            if not taken:
                return Component([seed], [seed.place], self._stability(seed, probes))
            ends += [spot] * (len(taken) == 1)
        if point := self._blurred_point([seed, *stops]):
            return Component([point], [point.place], self._stability(point, []))
        return Component(
            ends
            if len(ends) > 1 and walks >= 0
            else [*ends, *(s for s in stops if all(s is not e for e in ends))] or [seed],
            trail,
        )

    def _blurred_point(self, spots: list[Spot]) -> Spot | None:
        """The lone equilibrium, if a short stretch is only what the tolerances allow around it: looser ones widen it."""
        first, last = max(((a, b) for a in spots for b in spots), key=lambda pair: _gap(*pair))
        if not 0 < (width := _gap(first, last)) < 1e-2:
            return spots[0] if width == 0 and len(spots) > 1 else None
        direction = _unit(last.place - first.place)
        beyond = [
            self._try(end, way, width / 2, looseness=1e4) for end, way in ((first, -direction), (last, direction))
        ]
        if not all(tried.verdict.holds for tried in beyond if tried) or not any(beyond):
            return None
        if not all(beyond):  # It sits on a bound.
            return first if beyond[0] is None else last
        return self._advance(first, direction, width / 2) or spots[0]

    def _stability(self, spot: Spot, probes: list[Spot]) -> Stability:
        """With one free direction, from the way in which the best deviation points on each side."""
        if not self.is_line or (self.domains[0].is_interval and len(spot.profile[0].weights) > 1):
            return Stability.UNDETERMINED
        ways = np.eye(2)[[1, 0]] if self.domains[0].is_finite else np.array([[1, 0], [-1, 0]])
        sides = [self._try(spot, way, 100 * _PROBE) for way in ways]
        returns = []
        for sign, side in zip((1, -1), sides, strict=True):
            if side and side.verdict.supports:
                support = side.verdict.supports[0]
                table, each = support.table(support.points), support.deviations
                best = np.argmax(table.min(0) + 1e5 * (each.is_slope & (table.min(0) > support.tolerance)))
                sure = table.min(0)[best] > support.tolerance
                returns.append(sure * -sign * np.sign(each.target[best, 0] - each.base[best, 0]))
        return Stability(int(min(returns, default=1)))

    def reaches(self, spot: Spot, component: Component) -> bool:
        """Whether an equilibrium is connected to a continuum, by a walk to the nearest known point of it."""
        trail = np.array(component.trail)
        goal, passed = trail[np.linalg.norm(trail - spot.place, axis=1).argmin()], []
        for _ in range(64):
            passed.append(spot.place)
            if (left := np.linalg.norm(goal - spot.place)) < APART:
                component.trail.extend(passed)
                return True
            nearer = self._advance(spot, (goal - spot.place) / left, min(float(left), 2 * _LONGEST))
            if nearer is None or np.linalg.norm(goal - nearer.place) >= left:
                return False
            spot = nearer
        return False

    def covers(self, component: Component, place: Place) -> bool:
        """Whether a place is on what has been walked, without asking whether it is an equilibrium."""
        trail = np.array(component.trail)
        if (
            self.is_line
            and not component.is_point
            and (self.domains[0].is_finite or not trail[:, 1].any() | place[1].any())
        ):
            return bool(trail[:, 0].min() - SAME <= place[0] <= trail[:, 0].max() + SAME)
        return bool(distances(place[None], trail)[0] < SAME)
