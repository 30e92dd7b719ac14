"""Settle a parameter value that the compiled search flagged as degenerate.

Seeds are its candidates, the corners of the spaces, and where Newton's method ends from scattered starts. Each is
asked for a supporting belief, and one that has it is explored. What is listed is then verified like any other.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, product
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from ...numerics.control import take
from ...numerics.spaces import Params
from ...problem.choosers import Problem
from ...problem.mixtures import Mixture, Profile
from ..judge import Anchor, Judged, examine
from ..ordering import numbered, order
from ..pipeline import Found
from ..plan import MEDIUM_GRID, MOST_EQUILIBRIA, Method, Plan, method
from ..polish import polish
from ..seeds import count_seeds, scatter, supports_to_try
from ..status import Coverage, Flag, Status, status_of
from .anchoring import anchor
from .continuum import Component, covers, explore, reaches
from .site import APART, Site, cleaned, distances, padded, trimmed
from .steps import LONGEST, Spot, Walker, features
from .witness import TIE

_BATCH, _LEAST_STARTS, _MOST_CORNERS, _SAMPLES = 32, 64, 1024, 8


def _polished(problem: Problem, how: Method, p: Params, batch: Array) -> Any:
    starts = take(scatter(problem, how, generic=False).profile, batch * _BATCH + np.arange(_BATCH))
    ends = jax.vmap(lambda start: polish(problem, start, p))(starts)
    return ends.profile, ends.misfit


def _examined(problem: Problem, plan: Plan, p: Params, profile: Profile) -> Judged:
    return examine(problem, plan, profile, p)[0]


def _corners(problem: Problem) -> Iterator[Profile]:
    """Every pure profile of finite actions, and the ends of intervals."""
    each = [d.grid(2) if d.is_finite or d.is_interval else [] for d in problem.domains[: len(problem.agents)]]
    return (trimmed(tuple(Mixture(u, np.ones(1)) for u in points)) for points in islice(product(*each), _MOST_CORNERS))  # pyright: ignore


class _Search:
    def __init__(self, site: Site, known: list[Profile]):
        self.site, self.walker = site, Walker(site)
        self.components = [Component([], [features(site.problem, profile)]) for profile in known]
        self.tried, self.flags = set(), 0

    @property
    def is_on_line(self) -> bool:
        return self.walker.is_line and all(self.walker.on_line(x) for c in self.components for x in c.trail)

    def _is_repeat(self, profile: Profile, place: np.ndarray) -> bool:
        """A rule that is not linear in the belief is tried with each belief that is offered."""
        beliefs = [m.weights @ m.atoms for m in profile[self.walker.players :] if not self.walker.is_linear]
        key, known = np.concatenate([place, *beliefs]).round(10).tobytes(), len(self.tried)
        self.tried.add(key)
        return len(self.tried) == known

    def consider(self, profile: Profile, extreme: bool = False) -> bool:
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
        known, continua = len(self.components), [c for c in self.components if not c.is_point]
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
        if extreme and not home.is_point:
            home.include(spot)
        return len(self.components) > known

    def _rests_on_underflow(self, spot: Spot) -> bool:
        """Whether the belief is open only because an action is played too rarely for float64 to count its data."""
        problem = self.site.problem
        rare = [np.minimum(m.atoms, 1 - m.atoms).min() < 1e-9 for m in spot.profile]
        underflow = any(c.has_barrier and tiny for c, tiny in zip(problem.choosers, rare, strict=True))
        return underflow and not all(support.fits.is_unique for support in spot.verdict.supports)

    def scatter(self) -> None:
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
                latest = batch + 1 if self.consider(tidy) else latest
        self.flags |= Flag.UNRESOLVED * (4 * latest > 3 * most)


class _Entry(NamedTuple):
    profile: Profile
    ties: list[Any]  # For each chooser, the unused points that do as well.
    fields: dict[str, Any] | None  # What the walk found out; None if the compiled search had it right.
    unique: Any  # For each agent, whether no other belief would do.


def _entry(problem: Problem, spot: Spot, component: Component, label: int) -> _Entry:
    supports, ties = spot.verdict.supports, []
    for i, (chooser, own) in enumerate(zip(problem.choosers, spot.profile, strict=True)):
        support = supports[chooser.seat]
        near = support.rivals if i < len(supports) else support.fits.within(TIE)
        near = near[distances(near, own.atoms) > APART]
        ties.append(near if len(near) <= (8 if chooser.domain.is_finite else 2) else near[:0])  # Not of a flat top.
    fields = dict(isolated=component.is_point, stability=component.stability, component=label)
    return _Entry(spot.profile, ties, fields, tuple(support.is_unique for support in supports))


def _with_ties(entry: _Entry, slots: list[int]) -> tuple[Profile, list[np.ndarray]]:
    profile, tied = [], []
    for own, ties, size in zip(entry.profile, entry.ties, slots, strict=True):
        used, wide = len(own.weights), padded(own, size)
        wide.atoms[used : used + len(ties)] = ties  # pyright: ignore
        profile.append(wide)
        tied.append((np.arange(size) >= used) & (np.arange(size) < used + len(ties)))
    return tuple(profile), tied


def _judge(site: Site, entry: _Entry, label: int, slots: list[int]) -> tuple[Any, Anchor, int]:
    """The equilibrium, its anchor, and what is wrong with it."""
    single = tuple(one and n == 1 for one, n in zip(site.plan.single, slots, strict=True))
    plan = Plan(single, True, 1, max(site.plan.resolution, MEDIUM_GRID), site.plan.level)
    profile, tied = _with_ties(entry, slots)
    profile, moving = (profile, None) if entry.fields is None else anchor(site, profile, tied)
    judged = site.run(_examined, plan)(profile)
    fields, held = {"component": label}, judged.anchor._replace(rows=np.arange(len(judged.anchor.free)))
    if entry.fields is not None and not (entry.fields["isolated"] and judged.players[0].isolated):
        fields, held = entry.fields | {"regular": moving is not None}, moving or held
    changes = [jax.tree.map(np.asarray, fields | {"unique_belief": unique}) for unique in entry.unique]
    players = tuple(replace(player, **own) for player, own in zip(judged.players, changes, strict=True))
    verified = max(max(player.regret, player.fit_regret) for player in players) <= 1e-9
    fatal = int(judged.flags) & (Flag.INVALID | Flag.INTEGRATION | Flag.NESTED_PEAK)
    return players, held, fatal | (int(judged.flags) & Flag.UNDERFLOW if verified or judged.passed else Flag.UNRESOLVED)


def settle(site: Site, found: Found) -> Found:
    problem, how = site.problem, method(site.problem, site.plan)
    found = jax.device_get(found)
    candidates = [trimmed(take(found.anchors.profile, k)) for k in range(found.size)]
    known = [x for x, isolated in zip(candidates, found.players[0].isolated, strict=False) if isolated]
    search = _Search(site, known)
    for profile in _corners(problem):
        search.consider(profile, extreme=all(domain.is_finite for domain in search.walker.domains))
    search.scatter()
    for profile in candidates:
        search.consider(profile)

    unique = np.transpose([player.unique_belief[found.players[0].isolated] for player in found.players])
    continua = [c for c in search.components if not c.is_point]
    lone = [not any(covers(search.walker, c, features(problem, x)) for c in continua) for x in known]
    entries = [(_Entry(x, [m.atoms[:0] for m in x], None, unique[k]), k) for k, x in enumerate(known) if lone[k]]
    entries += [(_entry(problem, s, c, k), k) for k, c in enumerate(search.components) for s in c.listed]
    needed = [[len(m.weights) + len(t) for m, t in zip(e.profile, e.ties, strict=True)] for e, _ in entries]
    slots = np.max([how.slots, *needed], axis=0).tolist()
    judged = [_judge(site, entry, label, slots) for entry, label in entries]
    flags = np.bitwise_or.reduce(
        [search.flags, *(x[2] for x in judged), Flag.OVERFLOW * (len(entries) > MOST_EQUILIBRIA)]
    )
    scanned = search.is_on_line and how.coverage == Coverage.SCANNED and found.flags == Flag.DEGENERATE
    listed = [x[:2] for x in judged if not x[2] & ~int(Flag.UNDERFLOW)]
    blank = (take(found.players, 0), take(found.anchors, 0))
    return stack(site, listed, blank, int(flags), Coverage.SCANNED if scanned else Coverage.SAMPLED)


def _ordered(problem: Problem, p: Params, players: Any, anchors: Anchor, size: Array, flags: Array) -> Any:
    status = status_of(flags, problem.single_peaked)
    size = size * (status < int(Status.INTEGRATION))
    places = order(problem, players, np.arange(len(players[0].regular)) < size)
    return take(players, places), take(anchors, places), size, flags, status


def stack(site: Site, listed: list[Any], blank: Any, flags: int, coverage: Coverage) -> Found:
    capacity = max(8, 1 << (len(listed) - 1).bit_length())
    stacked = jax.tree.map(
        lambda *x: np.stack(x), *listed, *[listed[0] if listed else blank] * (capacity - len(listed))
    )
    players, *rest = site.run(_ordered)(*stacked, len(listed), flags)
    component = numbered(players[0].component)
    return Found(tuple(replace(player, component=component) for player in players), *rest, np.asarray(int(coverage)))
