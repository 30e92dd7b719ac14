"""Walk from one equilibrium over the connected set that it lies in. Steps shrink where they fail, which finds ends."""

from typing import NamedTuple

import numpy as np

from ..status import Stability
from .site import APART, distances
from .steps import LONGEST, PROBE, Place, Spot, Walker, unit

SAME = 2 * PROBE
_SHORTEST, _MOST_STEPS = 1e-9, 600


class Component(NamedTuple):
    listed: list[Spot]  # A lone point, the ends of a curve, or samples.
    trail: list[Place]
    stability: Stability = Stability.UNDETERMINED

    @property
    def is_point(self) -> bool:
        return len(self.trail) == 1

    def include(self, spot: Spot) -> None:
        if all(spot.gap(other) > SAME for other in self.listed):
            self.listed.append(spot)


def _follow(walker: Walker, start: Spot, spot: Spot) -> tuple[list[Spot], Place | None]:
    """The path from `start` through `spot` as far as it goes, and its last direction; None if it is a loop."""
    path, direction, step = [spot], unit(spot.place - start.place), 16 * PROBE
    streak, furthest = 4, 0.0
    while step >= _SHORTEST and len(path) < _MOST_STEPS:
        if further := walker.advance(path[-1], direction, step):
            if further.gap(path[-1]) > 1e-7:
                direction = unit(further.place - path[-1].place)
            furthest = max(furthest, further.gap(start))
            if further.gap(start) < min(further.gap(path[-1]), furthest / 2):
                return path, None
            path.append(further)
        streak = streak + 1 if further else 0
        step = min(4 * step, LONGEST) if streak > 3 else step / 2  # After a failure, bisect.
    return [*path[:-1], walker.tidied(path[-1])], direction


def explore(walker: Walker, seed: Spot) -> Component:
    visited, stops, ends = [seed], [seed], []
    waiting: list[tuple[Spot, list[Place]]] = [(seed, [])]
    walks, middle, is_region = 4 + 2 * len(seed.place), None, False
    while waiting:
        spot, taken = waiting.pop(0)
        for near in walker.neighbours(spot):
            direction = unit(near.place - spot.place)
            if any(direction @ other > 0.99 for other in taken):
                continue
            taken.append(direction)
            if (walks := walks - 1) >= 0:
                path, arrival = _follow(walker, spot, near)
                if len(visited) == 1 and len(path) > 8 and not walker.on_line(spot.place):
                    # Only from the middle of a path can a region be told from a curve.
                    k = np.clip(np.searchsorted([spot.gap(x) for x in path], spot.gap(path[-1]) / 2), 1, len(path) - 2)
                    along = unit(path[k + 1].place - path[k - 1].place)
                    waiting.append((middle := path[k], [along, -along]))
                visited += path
                if arrival is not None and all(path[-1].gap(other) > SAME / 4 for other in stops):
                    stops.append(path[-1])
                    waiting.append((path[-1], [-arrival]))
        ends += [spot] * (len(taken) == 1)
        is_region |= spot is middle and len(taken) > 2
    if point := seed if len(visited) == 1 else _blurred_point(walker, visited):
        return Component([point], [point.place], _stability(walker, point))
    component = Component([], [spot.place for spot in visited])
    places, is_curve = np.array(component.trail), len(ends) > 1 and walks >= 0 and not is_region
    extremes = [visited[f(x)] for x in places.T if np.ptp(x) > SAME for f in (np.argmin, np.argmax)]
    # Among finite actions the corners of a path are extreme equilibria too.
    corners = stops[1:] if not is_curve or all(domain.is_discrete for domain in walker.domains) else []
    for spot in [*ends, *corners, *([] if is_curve or len(corners) > 1 else extremes)]:
        component.include(spot)
    return component


def _blurred_point(walker: Walker, spots: list[Spot]) -> Spot | None:
    """The lone equilibrium, if a short stretch is only what the tolerances allow around it: looser ones widen it."""
    first = max(spots, key=spots[0].gap)
    last = max(spots, key=first.gap)
    if (width := first.gap(last)) > 1e-2:
        return None
    direction = unit(last.place - first.place)
    beyond = [walker.attempt(x, way, width / 2, looseness=1e4) for x, way in ((first, -direction), (last, direction))]
    if not any(beyond) or not all(tried.verdict.holds for tried in beyond if tried):
        return None
    if not all(beyond):  # It sits on a bound.
        return first if beyond[0] is None else last
    return walker.advance(first, direction, width / 2) or spots[0]


def _stability(walker: Walker, spot: Spot) -> Stability:
    """With one free direction, from the way in which the best deviation points on each side."""
    if not walker.on_line(spot.place):
        return Stability.UNDETERMINED
    verdicts = [1]
    for sign, way in zip((1, -1), [[0, 1], [1, 0]] if walker.domains[0].is_finite else [[1, 0], [-1, 0]], strict=True):
        sides = (walker.attempt(spot, np.array(way, float), PROBE * 10**k) for k in range(4))
        side = next((x for x in sides if x is None or not x.verdict.holds), spot)
        if side and side.verdict.supports:
            support = side.verdict.supports[0]
            least, each = support.table(support.points).min(0), support.deviations
            best = np.argmax(least + 1e5 * (each.is_slope & (least > support.tolerance)))
            verdicts.append((least[best] > support.tolerance) * sign * np.sign(each.base - each.target)[best, 0])
    return Stability(int(min(verdicts)))


def covers(walker: Walker, component: Component, place: Place) -> bool:
    """Whether a place is on what has been walked, without asking whether it is an equilibrium."""
    trail = np.array(component.trail)
    if walker.is_line and all(map(walker.on_line, [place, *trail])):
        return bool(trail[:, 0].min() - SAME <= place[0] <= trail[:, 0].max() + SAME)
    return bool(distances(place[None], trail)[0] < SAME)


def crosses(first: Component, second: Component) -> bool:
    """Whether two walks met between their steps."""
    from scipy.spatial import KDTree

    def dense(component: Component) -> np.ndarray:
        trail = np.array(component.trail)
        steps = np.diff(trail, axis=0)
        steps[np.linalg.norm(steps, axis=1) > 2 * LONGEST] = 0  # From the end of one path to the start of the next.
        return np.vstack([trail, *(trail[:-1] + share * steps for share in np.linspace(0, 1, 128))])

    return bool(np.min(KDTree(dense(first)).query(dense(second), distance_upper_bound=LONGEST)[0]) < LONGEST / 128)


def reaches(walker: Walker, component: Component, spot: Spot) -> bool:
    """Whether an equilibrium is connected to a continuum, by a walk to the nearest known point of it."""
    trail, passed = np.array(component.trail), []
    for _ in range(64):
        passed.append(spot.place)
        way = min(trail - spot.place, key=np.linalg.norm)
        if (left := float(np.linalg.norm(way))) < APART:
            component.trail.extend(passed)
            return True
        # A step that is cut short by the edge of the set may succeed where the whole one fails.
        nearer = next(filter(None, (walker.advance(spot, way / left, min(left, LONGEST) / k) for k in (1, 4))), None)
        if nearer is None or np.linalg.norm(trail - nearer.place, axis=1).min() >= left:
            return False
        spot = nearer
    return False
