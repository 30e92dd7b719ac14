"""Smooth arcs of equilibria, and the ways to go on from where one ends."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations, islice
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from ...equilibrium.plan import Plan
from ...numerics.continuation import Foothold, Stop, Walk, land, walk
from ...numerics.control import care
from ...numerics.separable import chain, chances
from ...problem.choosers import Problem
from ...problem.mixtures import Mixture, replaced
from .curve import UNUSED_YET, Chart, Line, Regime, System
from .rows import Measure, Rows

Place = Float[np.ndarray, " unknown"]

_SAME_STOP, _LEAP = 1e-8, 1e-7
_ASTRIDE = (
    5e-3,
    1e-3,
    2e-4,
)  # How far to each side of a branch point to look.
_MOST_WALKS, _MOST_SWITCHES = 200, 32


class Ending(NamedTuple):
    kind: str  # "range", "fold", "corner", "support", "branch_point", "chain", or "stall" for a kink or a jump.
    margins: tuple[int, ...] = ()  # Those that reach zero here.
    rivals: Any = None
    beyond: tuple[Place, Place] | None = None  # A place and tangent on the far side of a branch point.
    regime: Regime | None = None  # Of the arc that ran into it.


@dataclass(frozen=True)
class Arc:
    regime: Regime
    places: Float[np.ndarray, "row unknown"]
    tangents: Float[np.ndarray, "row unknown"]
    first: Ending
    last: Ending

    def reversed(self) -> "Arc":
        return Arc(self.regime, self.places[::-1], -self.tangents[::-1], self.last, self.first)

    def then(self, other: "Arc") -> "Arc":
        places, tangents = np.vstack([self.places, other.places[1:]]), np.vstack([self.tangents, other.tangents[1:]])
        return Arc(self.regime, places, tangents, self.first, other.last)

    @property
    def length(self) -> float:
        return float(np.linalg.norm(np.diff(self.places, axis=0), axis=1).sum())

    @property
    def heading(self) -> int:
        """The way that t goes; 0 on a vertical arc."""
        change = self.places[-1, -1] - self.places[0, -1]
        return int(np.sign(change)) * bool(abs(change) > 1e-10 * self.length + 1e-13)


def _walk(problem: Problem, plan: Plan, bends: bool, regime: Regime, line: Line, start: Array, normal: Array) -> Walk:
    with care(plan.care):
        return walk(System(Chart(problem, regime.profile), plan, bends, regime).curve(line), start, normal)


def _land(problem: Problem, plan: Plan, bends: bool, regime: Regime, line: Line, guess: Array, normal: Array) -> Any:
    with care(plan.care):
        curve = System(Chart(problem, regime.profile), plan, bends, regime).curve(line)
        foothold = land(curve, guess, normal, 1e-13)
        return foothold, curve.linearise(guess)[1], curve.linearise(foothold.place)[1]


@dataclass(frozen=True)
class Tracer:
    measure: Measure
    plan: Plan
    bends: bool
    slots: tuple[int, ...]
    line: Line

    @property
    def problem(self) -> Problem:
        return self.measure.problem

    @cached_property
    def chart(self) -> Chart:
        blank = (
            Mixture(np.zeros((n, d.dim)), np.zeros(n)) for n, d in zip(self.slots, self.problem.domains, strict=True)
        )
        return Chart(self.problem, tuple(blank))

    def along(self, line: Line) -> "Tracer":
        return replace(self, line=line)

    def _vector(self, atoms: list[Any], weights: list[Any]) -> Place:
        vector, layout = np.zeros(self.chart.layout.size), self.chart.layout
        for part, values in zip([*layout.atoms, *layout.weights], [*atoms, *weights], strict=True):
            vector[part] = np.ravel(values)[: part.stop - part.start]
        return vector

    def begin(self, row: Rows) -> tuple[Regime, Place]:
        """From one row, without its leading axis."""
        chart, profile = self.chart, row.profile
        scale = self._vector(
            [np.tile(x, n) for x, n in zip(self.measure.scales, self.slots, strict=True)],
            list(map(np.ones, self.slots)),
        )
        position = self._vector([m.atoms for m in profile], [m.weights for m in profile])
        on_bound = (position <= 0) | ((position >= 1) & ~chart.grouped)
        held = on_bound & chart.continuous & ~chart.layout.barriers & ~chart.layout.mask(*chart.layout.weights)
        return Regime(profile, held, scale), np.append(position / scale, row.t)

    def rows(self, regime: Regime, places: Float[np.ndarray, "row unknown"]) -> Rows:
        """On the bounds and smaller supports that they all but touch."""
        position = self.chart.clipped(places[:, :-1] * regime.scale)
        touches = self.chart.continuous & (np.minimum(position, 1 - position) < 2e-11 * regime.scale)
        profile = self.chart.profile(regime.profile, np.where(touches, position.round(), position))
        return Rows(np.clip(places[:, -1], 0, 1), tuple(Mixture(a, w * (w > UNUSED_YET)) for a, w in profile))

    def land(self, regime: Regime, guess: Place, normal: Place) -> tuple[Foothold, np.ndarray, np.ndarray]:
        """The foothold, and the matrices at the guess and at it."""
        return jax.device_get(self.problem.program(_land, self.plan, self.bends)(regime, self.line, guess, normal))

    def arc(self, regime: Regime, start: Place, normal: Place, first: Ending) -> Arc | None:
        """As far as it is smooth; None if the start is not on the curve."""
        arc = None
        for _ in range(_MOST_WALKS):
            done = self.problem.program(_walk, self.plan, self.bends)(regime, self.line, start, normal)
            done = jax.tree.map(np.asarray, done)
            if done.stop == Stop.INFEASIBLE:
                return arc
            piece = Arc(regime, done.places[: done.size], done.tangents[: done.size], first, self.ending(done, regime))
            arc = piece if arc is None else arc.then(piece)
            start, normal = done.end.place, done.end.tangent
            ahead = float(done.distances[-1])
            if done.stop == Stop.SINGULAR or (piece.last.kind == "stall" and ahead < _ASTRIDE[0]):
                crossing, beyond = self._cross(regime, start + ahead * normal, normal)
                if crossing is not None:
                    inside = 1e-7 < crossing[0][-1] < 1 - 1e-7
                    ending = Ending("branch_point", beyond=beyond) if inside else Ending("range")
                    return arc.then(
                        Arc(regime, np.stack([start, crossing[0]]), np.stack([normal, crossing[1]]), first, ending)
                    )
                if beyond is None or done.stop != Stop.SINGULAR:
                    return arc
                start, normal = beyond
            elif done.stop != Stop.NOT_YET or piece.length < _ASTRIDE[0]:
                return arc
        return arc

    def ending(self, done: Walk, regime: Regime) -> Ending:
        layout, reached = self.chart.layout, np.flatnonzero(done.distances[:-1] < _SAME_STOP)
        margins = tuple(int(k) for k in reached if k < len(done.end.margins))
        weights = layout.mask(*layout.weights)
        if layout.size in margins:
            return Ending("range")
        if not margins:
            return Ending("fold" if len(reached) else "stall", regime=regime)
        if self._rechained(regime, done.end.place, margins) is not None:
            return Ending("chain", margins, regime=regime)
        support = any(k > layout.size or weights[k] for k in margins)
        return Ending("support" if support else "corner", margins, done.end.details, regime=regime)

    def _rechained(self, regime: Regime, place: Place, margins: tuple[int, ...]) -> tuple[Regime, Place] | None:
        """The next chain, if only atoms of strategies run out of weight, and no action at any signal does."""
        layout, position = self.chart.layout, self.chart.clipped(place[:-1] * regime.scale)
        tables = {i: layout.weights[i] for i, domain in enumerate(self.problem.domains) if domain.is_table}
        if not set(margins) <= set(np.flatnonzero(layout.mask(*tables.values()))):
            return None
        profile = list(self.chart.profile(regime.profile, position))
        for i, part in tables.items():
            domain, (atoms, weights) = self.problem.domains[i], profile[i]
            gone = np.isin(np.arange(part.start, part.stop), margins)
            beyond = chances(domain, atoms, np.where(gone, -1e-10, weights))
            if (beyond < 0).any():
                return None
            profile[i] = Mixture(*map(np.asarray, chain(beyond, len(weights)))) if gone.any() else profile[i]
        begun, place = self.begin(Rows(place[-1], tuple(profile)))
        return begun._replace(held=regime.held), place

    def _cross(self, regime: Regime, place: Place, tangent: Place) -> tuple[Any, Any]:
        """The place and tangent at a branch point close by, and beyond it. Either may be None.

        The least singular value falls in a straight line to the branch point, however many curves meet there. It is
        interpolated from both sides, as Newton's method is not exact close by.
        """
        beyond, found, far = None, None, self.land(regime, place - 0.02 * tangent, tangent)[1]
        for width in _ASTRIDE:
            offsets = width * np.array([-2.0, -1, 1, 2])
            landed, _, matrices = zip(*(self.land(regime, place + h * tangent, tangent) for h in offsets), strict=True)
            if not all(x.converged and x.tangent @ tangent > 0.9 for x in landed):
                continue
            beyond = landed[2].place, landed[2].tangent
            # Rows come in different units. One that vanishes at the branch point must still be seen to.
            sizes = np.fmax(np.abs(far).max(1), np.abs(matrices).max((0, 2)))[:, None]
            least = np.linalg.svd(np.array(matrices) / sizes, compute_uv=False)[:, -1]
            # Curves may only touch. And where many meet, one that turns is best placed by its slope.
            slopes = np.array([x.tangent[-1] for x in landed])
            candidates = [np.sign(offsets) * least, np.sign(offsets) * np.sqrt(least)]
            for heights in [*candidates, *[slopes * np.sign(slopes[-1])] * bool(slopes[1] * slopes[2] < 0)]:
                rates = np.diff(heights) / np.diff(offsets)
                if rates.min() > 0.7 * rates.max():
                    roots = np.roots(np.polyfit(offsets / width, heights / heights[-1], 3))
                    powers = roots[np.abs(roots).argmin()].real ** np.arange(4)
                    shares = np.linalg.solve(np.vander(offsets / width, increasing=True).T, powers)
                    places = np.array([x.place for x in landed])
                    found = (shares @ places, shares @ [x.tangent for x in landed]), beyond
                    # Curvature shows in the miss of the two inner points alone. Narrower widths suffer from rounding.
                    miss = np.abs(heights[[2, 1]] * [1, -1] @ places[1:3] / np.ptp(heights[1:3]) - found[0][0]).max()
                    if miss**3 < 2e-11 * width**2:
                        return found
                    break
        return found or (None, beyond)

    def _switched(self, arc: Arc, margins: tuple[int, ...]) -> tuple[Regime, Place] | None:
        """The regime on the far side of these margins."""
        layout, (profile, held, scale) = self.chart.layout, arc.regime
        position, held = self.chart.clipped(arc.places[-1, :-1] * scale), held.copy()
        own = [k for k in margins if k < layout.size]
        position[own], held[own] = position[own].round(), ~held[own]
        profile = list(self.chart.profile(profile, position))
        for i, part in enumerate(layout.weights):
            if held[part].any():
                profile[i], held[part] = profile[i]._replace(weights=profile[i].weights * ~held[part]), False
        mixing = [i for i, single in enumerate(self.plan.single) if not single]
        rivals = [(i, point) for i, points in zip(mixing, arc.last.rivals, strict=True) for point in points]
        for i, point in (rivals[k - layout.size - 1] for k in margins if k > layout.size):
            atoms, weights = map(np.copy, profile[i])
            if (weights > 0).all():
                return None
            slot = np.argmin(weights)
            atoms[slot], weights[slot] = point, UNUSED_YET
            profile = list(replaced(tuple(profile), i, Mixture(atoms, weights)))
            if not self.problem.domains[i].is_discrete:
                part = slice(layout.atoms[i].start + slot * len(point), layout.atoms[i].start + (slot + 1) * len(point))
                held[part] = self.begin(Rows(np.zeros(()), tuple(profile)))[0].held[part]
        regime, place = self.begin(Rows(arc.places[-1, -1], tuple(profile)))
        return regime._replace(held=held), place

    def _starts(self, arc: Arc) -> Iterator[tuple[Regime, Place, Place]]:
        ending, place, tangent = arc.last, arc.places[-1], arc.tangents[-1]
        if ending.beyond is not None:
            yield arc.regime, *ending.beyond
        elif ending.kind == "fold":
            yield arc.regime, place, tangent
        elif ending.kind == "stall":  # The matrix just ahead is that of the far side of a kink.
            matrix = self.land(arc.regime, place + _LEAP * tangent, tangent)[1]
            if np.isfinite(matrix).all():
                turned = np.linalg.svd(matrix / (np.abs(matrix).max(1, keepdims=True) + 1e-300))[2][-1]
                yield from ((arc.regime, place + sign * _LEAP * turned, sign * turned) for sign in (1, -1))
        normal = np.random.default_rng(0).uniform(1, 2, len(place))
        subsets = (x for size in range(len(ending.margins), 0, -1) for x in combinations(ending.margins, size))
        switch = partial(self._switched, arc) if ending.kind != "chain" else partial(self._rechained, arc.regime, place)
        for switched in filter(None, (switch(x) for x in islice(subsets, _MOST_SWITCHES))):
            yield from ((*switched, sign * normal) for sign in (1, -1))

    def onward(self, arc: Arc) -> Iterator[Arc]:
        """The arcs that leave the end of this one, the likeliest first."""
        for regime, start, normal in self._starts(arc):
            new = self.arc(regime, start, normal, arc.last)
            if new is None or new.length < 10 * _LEAP or np.abs(new.places[0] - start).max() > 10 * _LEAP:
                continue
            if arc.last.kind == "stall" and new.tangents[0] @ arc.tangents[-1] < -1 + 1e-9:
                continue  # The way back.
            if arc.last.kind in ("branch_point", "stall"):
                bridge = (
                    np.stack([arc.places[-1], new.places[0]]),
                    np.stack([(arc.tangents[-1] if arc.last.beyond else new.tangents[0]), new.tangents[0]]),
                )
                new = Arc(regime, *bridge, arc.last, arc.last).then(new)
            yield new

    def through(self, row: Rows) -> Arc | None:
        """The whole arc on which an equilibrium lies."""
        regime, place = self.begin(row)
        back, forth = (self.arc(regime, place, sign * np.eye(len(place))[-1], Ending("stall")) for sign in (-1, 1))
        if back is None or forth is None:
            return None
        arc = back.reversed().then(forth)
        return arc if arc.length > 10 * _LEAP else None

    def carry(self, row: Rows) -> tuple[Rows, str]:
        """An equilibrium at t = 0 taken along its branch: where it gets to, and the event if the branch ends first."""
        regime, place = self.begin(row._replace(t=np.zeros(())))
        arc = self.arc(regime, place, np.eye(len(place))[-1], Ending("stall"))
        if arc is None:
            return row._replace(t=np.zeros(())), "end"
        for _ in range(_MOST_WALKS):
            new = None if arc.last.kind == "fold" else next((x for x in self.onward(arc) if x.heading > 0), None)
            if new is None:
                break
            arc = new
        reached = arc.last.kind == "range" and arc.places[-1, -1] > 0.5
        return self.rows(arc.regime, arc.places[-1:]).take(0), "" if reached else arc.last.kind.replace(
            "stall", "end"
        ).replace("chain", "end")
