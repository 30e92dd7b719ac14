"""Find the connected sets of equilibria at one parameter value.

Seeds are the corners of the spaces, where Newton's method ends from scattered starts, and the candidates of the
compiled search. Each is asked for a supporting belief, and one that has it is explored.
"""

import math
from collections.abc import Iterator
from itertools import islice, product
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from ...numerics.control import take
from ...numerics.domain import Domain
from ...numerics.spaces import Params
from ...numerics.structure import JUMPY
from ...problem.choosers import Problem
from ...problem.mixtures import Profile
from ..plan import MOST_EQUILIBRIA, Method, method
from ..polish import polish
from ..seeds import count_seeds, scatter, supports_to_try
from ..status import Flag
from .continuum import SAME, Component, covers, crosses, explore, reaches
from .site import Site, cleaned, distances, mixture, trimmed
from .steps import LONGEST, Spot, Walker, features

_BATCH, _LEAST_STARTS, _MOST_CORNERS, _MOST_STRATEGIES, _SAMPLES = 32, 64, 10_000, 256, 8


def _polished(problem: Problem, how: Method, p: Params, batch: Array) -> Any:
    starts = take(scatter(problem, how, generic=False).profile, batch * _BATCH + np.arange(_BATCH))
    ends = jax.vmap(lambda start: polish(problem, start, p))(starts)
    return ends.profile, ends.misfit


def _corners(problem: Problem) -> Iterator[Profile]:
    """Every pure profile of finite actions, and the ends of intervals."""

    def of(d: Domain) -> Any:
        if d.is_table and math.prod(sizes := d.levels[: d.dim - d.spare]) <= _MOST_STRATEGIES:
            return [(*each, *[0] * d.spare) for each in np.ndindex(sizes)]
        return d.grid(2) if d.is_discrete or d.is_interval else []

    each = map(of, problem.domains[: len(problem.agents)])
    return (tuple(map(mixture, points)) for points in product(*each))


class Discovery:
    def __init__(self, site: Site, known: list[Profile]):
        self.site, self.walker = site, Walker(site)
        self.components = [Component([], [features(site.problem, profile)]) for profile in known]
        self.tried, self.flags = set(), 0

    def run(self, candidates: list[Profile]) -> None:
        corners = _corners(self.site.problem)
        for profile in islice(corners, _MOST_CORNERS):
            self._consider(profile, extreme=all(domain.is_discrete for domain in self.walker.domains))
        self.flags |= Flag.UNRESOLVED * any(corners)
        self._scatter()
        for profile in candidates:
            self._consider(profile)

    @property
    def is_on_line(self) -> bool:
        return self.walker.is_line and all(self.walker.on_line(x) for c in self.components for x in c.trail)

    def _is_repeat(self, profile: Profile, place: np.ndarray) -> bool:
        """A rule that is not linear in the belief is tried with each belief that is offered."""
        beliefs = [m.weights @ m.atoms for m in profile[self.walker.players :] if not self.walker.is_linear]
        digits = 17 if self.site.problem.roughness == JUMPY else 10
        key, known = np.concatenate([place, *beliefs]).round(digits).tobytes(), len(self.tried)
        self.tried.add(key)
        return len(self.tried) == known

    def _consider(self, profile: Profile, extreme: bool = False) -> bool:
        """Whether the actions lead to equilibria that are new. An `extreme` point of a known continuum is listed."""
        walker, place = self.walker, features(self.site.problem, profile)
        home = next((c for c in self.components if covers(walker, c, place)), None)
        if (home and (home.is_point or not extreme)) or self._is_repeat(profile, place):
            return False
        if len(self.components) > MOST_EQUILIBRIA or not (spot := walker.spot(profile)).verdict.holds:
            return False
        if self._rests_on_underflow(spot):
            self.flags |= Flag.UNDERFLOW
            return False
        latest, continua = self.components[-1:], [c for c in self.components if not c.is_point]
        gaps = [distances(place[None], np.array(c.trail))[0] for c in continua]
        if not home and (home := next((c for c in continua if reaches(walker, c, spot)), None)):
            # Far from where the walk went, the set is more than a curve.
            extreme |= min(gaps) > 2 * LONGEST and len(home.listed) < _SAMPLES
        elif not home:
            new = explore(walker, walker.tidied(spot))
            rivals = self.components if new.is_point else continua
            if home := next((c for c in rivals if any(covers(walker, c, x.place) for x in new.listed)), None):
                home.trail.extend(new.trail * (not new.is_point))
            else:
                self.components.append(home := new)
                self._absorb_into(new)
        if extreme and not home.is_point:
            home.include(spot)
        return all(c is not self.components[-1] for c in latest)

    def _absorb_into(self, new: Component) -> None:
        """Curves that cross are one component, and so is a point from which no walk could start."""
        points = [c for c in self.components[:-1] if c.is_point and c.listed and covers(self.walker, new, c.trail[0])]
        self.components = [c for c in self.components if not any(c is point for point in points)]
        for old in [c for c in self.components[:-1] if not (c.is_point or new.is_point) and crosses(c, new)]:
            new.trail.extend(old.trail)
            new.listed.extend(x for x in old.listed if all(x.gap(other) > SAME for other in new.listed))
            self.components = [c for c in self.components if c is not old]

    def _rests_on_underflow(self, spot: Spot) -> bool:
        """Whether the belief is open only because an action is played too rarely for float64 to count its data."""
        problem = self.site.problem
        rare = [np.minimum(m.atoms, 1 - m.atoms).min() < 1e-9 for m in spot.profile]
        underflow = any(c.has_barrier and tiny for c, tiny in zip(problem.choosers, rare, strict=True))
        return underflow and not all(support.fits.is_unique for support in spot.verdict.supports)

    def _scatter(self) -> None:
        """Newton starts, until the later half of them finds nothing new."""
        site = self.site
        how = Method((), True, method(site.problem, site.plan).slots)
        cycle = len(supports_to_try(site.problem, how))
        least = max(_LEAST_STARTS * (1 if self.walker.is_line else 4), cycle + _BATCH) // _BATCH
        most, latest = count_seeds(cycle) // _BATCH, 0
        for batch in range(most):
            if batch >= max(least, 2 * latest):
                return
            profiles, misfits = site.run(_polished, how)(batch)
            for k in np.argsort(misfits)[: (misfits < 1e-9).sum()]:
                profile = trimmed(take(profiles, k))
                tidy = tuple(cleaned(m, d, 1e-12) for m, d in zip(profile, site.problem.domains, strict=True))
                latest = batch + 1 if self._consider(tidy) else latest
        self.flags |= Flag.UNRESOLVED * (4 * latest > 3 * most)
