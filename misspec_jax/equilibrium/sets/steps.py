"""Short steps from one equilibrium to the next along a continuum.

A step pins the actions a little further along a direction, lets Newton's method restore the conditions, and asks for
a belief that supports the result.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float

from ...numerics.domain import Domain
from ...numerics.separable import chances
from ...numerics.spaces import Params
from ...problem.choosers import Problem
from ...problem.mixtures import Profile, replaced
from ..polish import polish
from .site import Site, cleaned, mixture, trimmed, with_chances
from .witness import TIE, Support, Verdict, justify

Place = Float[np.ndarray, " feature"]
Move = tuple[Place, Profile | None]  # A direction, and where to start if that needs a new atom.

PROBE, LONGEST = 1e-5, 1 / 32


def features(problem: Problem, profile: Profile) -> Any:
    """Coordinates for the actions that ignore the order of atoms: weights on a finite set, and else two moments."""
    parts = []
    for domain, own in zip(problem.domains[: len(problem.agents)], profile, strict=False):
        mean = own.weights @ own.atoms
        parts += (
            [chances(domain, *own).ravel()] if domain.is_discrete else [mean, own.weights @ (own.atoms - mean) ** 2]
        )
    return parts[0].__array_namespace__().concatenate(parts)


def _pinned(problem: Problem, p: Params, start: Profile, direction: Array, goal: Array) -> Profile:
    return polish(problem, start, p, lambda profile: direction @ features(problem, profile) - goal).profile


def unit(vector: Place) -> Place:
    return vector / np.linalg.norm(vector)


class Spot(NamedTuple):
    verdict: Verdict
    place: Place

    @property
    def profile(self) -> Profile:
        return self.verdict.profile

    def gap(self, other: "Spot") -> float:
        return float(np.linalg.norm(self.place - other.place))


class Walker:
    def __init__(self, site: Site):
        self.site, self.problem, self.players = site, site.problem, len(site.problem.agents)
        self.domains = self.problem.domains[: self.players]
        self.starts = np.cumsum([0, *(d.dim * (max(d.levels) if d.is_discrete else 2) for d in self.domains)])
        self.is_linear = all(chooser.linear for chooser in self.problem.choosers)
        self.is_line = self.players == 1 and (self.domains[0].is_interval or self.domains[0] == Domain((2,)))

    def spot(self, profile: Profile, looseness: float = 1) -> Spot:
        return Spot(justify(self.site, profile, looseness), features(self.problem, profile))

    def tidied(self, spot: Spot) -> Spot:
        """On the bounds and the smaller support that it all but touches, if it is an equilibrium there."""
        pairs = zip(spot.profile, self.problem.choosers, strict=True)
        profile = tuple(given if chooser.has_barrier else cleaned(given, chooser.domain) for given, chooser in pairs)
        if all(np.array_equal(x.atoms, y.atoms) for x, y in zip(profile, spot.profile, strict=True)):
            return spot
        tidy = self.spot(profile)
        return tidy if tidy.verdict.holds else spot

    def on_line(self, place: Place) -> bool:
        """Whether one number says all about these actions."""
        return self.is_line and (self.domains[0].is_finite or place[1] == 0)

    def _moved(self, profile: Profile, direction: Place, step: float) -> Profile:
        place = features(self.problem, profile)
        if self.on_line(place) and self.is_linear:
            if self.domains[0].is_interval:
                return replaced(profile, 0, mixture(np.clip(place[0] + step * np.sign(direction[0]), 0, 1)))
            weight = np.clip(place[1] + step * np.sign(direction[1] - direction[0]), 0, 1)
            return replaced(profile, 0, mixture([0, 1], [1 - weight, weight]))
        for seat, domain in enumerate(self.domains):
            if domain.is_discrete:  # An unused action that the direction calls for needs some weight to begin with.
                own = slice(*self.starts[seat : seat + 2])
                weights = np.where(place[own] > 0, place[own], step * direction[own] * (direction[own] > 1e-3))
                profile = replaced(profile, seat, with_chances(domain, weights.reshape(domain.dim, -1)))
        return trimmed(self.site.run(_pinned)(self.site.shaped(profile), direction, direction @ place + step))

    def attempt(
        self, spot: Spot, direction: Place, step: float, start: Any = None, looseness: float = 1
    ) -> Spot | None:
        """The spot one step on, equilibrium or not; None if there is no such step."""
        profile = self._moved(start or spot.profile, direction, step)
        change = features(self.problem, profile) - spot.place
        if not (direction @ change > step / 100 and np.linalg.norm(change) < min(100 * step, 4 * LONGEST)):
            return None
        return self.spot(profile, looseness)

    def advance(self, spot: Spot, direction: Place, step: float, start: Any = None) -> Spot | None:
        tried = self.attempt(spot, direction, step, start)
        return tried if tried and tried.verdict.holds else None

    def _moves(self, spot: Spot, seat: int, support: Support) -> list[Move]:
        """Along each feature that can change, and toward each action that could come into use."""
        domain, own, first = self.domains[seat], spot.profile[seat], self.starts[seat]
        axes, mixes = np.eye(len(spot.place))[first:], len(own.weights) > 1
        if domain.is_discrete:
            played = chances(domain, *own) > 0
            counts = played.sum(1, keepdims=True)
            used = np.flatnonzero(played & ((counts > 2) | (played.cumsum(1) < counts)))
            # Even a little weight on an action changes the best fits, so the ties under one witness are not enough.
            could_tie = support.targets((support.table(support.points).max(0) > -TIE) | (not support.fits.is_unique))
            moves: list[Move] = [
                (axes[np.argmax((chances(domain, *mixture(atom)) > 0) & ~played)], None) for atom in could_tie
            ]
        else:
            used, moves = np.flatnonzero(np.tile(domain.continuous, 1 + mixes)), []
            for rival in np.unique(support.rivals[[0, -1]], axis=0) if len(support.rivals) else []:
                start = replaced(spot.profile, seat, mixture(np.vstack([own.atoms, rival]), [*own.weights, PROBE]))
                widening = (features(self.problem, start) - spot.place) * axes[domain.dim : 2 * domain.dim].sum(0)
                moves += [(unit(widening), start)] if widening.any() else []
        return moves + [(sign * axes[k], None) for k in used for sign in (1, -1)]

    def neighbours(self, spot: Spot) -> list[Spot]:
        """The equilibria a short step away."""
        moves = [
            move for seat, support in enumerate(spot.verdict.supports) for move in self._moves(spot, seat, support)
        ]
        return [near for direction, start in moves if (near := self.advance(spot, direction, PROBE, start))]
