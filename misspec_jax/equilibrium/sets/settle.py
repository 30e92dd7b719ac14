"""Settle a parameter value that the compiled search flagged as degenerate: discover, verify and list."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ...numerics.control import take
from ...numerics.spaces import Params
from ...numerics.structure import JUMPY
from ...problem.agent import Agent
from ...problem.choosers import Problem
from ...problem.mixtures import Mixture, Profile
from ..judge import Anchor, Found, Judged, examine
from ..ordering import numbered, order
from ..plan import MEDIUM_GRID, MOST_EQUILIBRIA, Plan, method
from ..status import Coverage, Flag, Status, status_of
from .anchoring import anchor
from .continuum import Component, covers
from .discovery import Discovery
from .fits import BestFits
from .site import APART, Site, distances, padded, trimmed
from .steps import Spot, features
from .witness import TIE


def _examined(problem: Problem, plan: Plan, p: Params, profile: Profile) -> Judged:
    return examine(problem, plan, profile, p)[0]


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
        ties.append(near if len(near) <= (8 if chooser.domain.is_discrete else 2) else near[:0])  # Not of a flat top.
    fields = dict(isolated=component.is_point, stability=component.stability, component=label)
    return _Entry(spot.profile, ties, fields, tuple(support.is_unique for support in supports))


def _with_ties(entry: _Entry, slots: list[int]) -> tuple[Profile, list[np.ndarray]]:
    profile, tied = [], []
    for own, ties, size in zip(entry.profile, entry.ties, slots, strict=True):
        used, wide = len(own.weights), padded(own, size)
        wide.atoms[used : used + len(ties)] = ties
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


def _must_have_one(site: Site) -> bool:
    """An equilibrium exists unless the model jumps, or a belief can be ruled out."""
    each = (BestFits(site, a.seat, actions) for a in site.problem.agents for actions in site.ordinary_actions())
    return site.problem.roughness < JUMPY and not any(fits.rules_some_out for fits in each)


def _rounded(problem: Problem, p: Params, profiles: Profile) -> Profile:
    def of(agent: Agent) -> Mixture:
        own, (_, space, domain) = profiles[agent.seat], agent.actions
        if space is None or not domain.is_interval:
            return own
        points = jax.vmap(lambda u: space.point(u, p))(own.atoms.reshape(-1, 1))
        unit = 10 ** (6 - jnp.floor(jnp.log10(space.point(jnp.ones(1), p) - space.point(jnp.zeros(1), p))))
        atoms = jax.vmap(lambda x: domain.clip(space.coordinates(x, p)))(jnp.round(points * unit) / unit)
        return own._replace(atoms=atoms.reshape(own.atoms.shape))

    return tuple(map(of, problem.agents))


def _on_jumps(site: Site, candidates: Profile) -> list[Profile]:
    """The actions of rejected candidates. A jump is mostly at a round number, which rounding error just misses."""
    rounded = site.run(_rounded)(candidates)
    usable = np.all([np.isfinite(m.atoms).all((1, 2)) & (m.weights.sum(1) > 0) for m in rounded], axis=0)
    return [trimmed(take(rounded, k)) for k in np.flatnonzero(usable)]


def settle(site: Site, found: Found) -> Found:
    problem, how = site.problem, method(site.problem, site.plan)
    found = jax.device_get(found)
    candidates = [trimmed(take(found.anchors.profile, k)) for k in range(found.size)]
    known = [x for x, isolated in zip(candidates, found.players[0].isolated, strict=False) if isolated]
    search = Discovery(site, known)
    search.run(candidates + (_on_jumps(site, found.anchors.profile) if problem.roughness == JUMPY else []))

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
    flags |= Flag.UNRESOLVED * (site.plan.jumps or (not listed and _must_have_one(site)))
    blank = (take(found.players, 0), take(found.anchors, 0))
    return _stack(site, listed, blank, int(flags), Coverage.SCANNED if scanned else Coverage.SAMPLED)


def _ordered(problem: Problem, p: Params, players: Any, anchors: Anchor, size: Array, flags: Array) -> Any:
    status = status_of(flags, problem.single_peaked)
    size = size * (status < int(Status.INTEGRATION))
    places = order(problem, players, jnp.arange(len(players[0].regular)) < size)
    return take(players, places), take(anchors, places), size, flags, status


def _stack(site: Site, listed: list[Any], blank: Any, flags: int, coverage: Coverage) -> Found:
    capacity = max(8, 1 << (len(listed) - 1).bit_length())
    stacked = jax.tree.map(
        lambda *x: np.stack(x), *listed, *[listed[0] if listed else blank] * (capacity - len(listed))
    )
    players, *rest = site.run(_ordered)(*stacked, len(listed), flags)
    component = numbered(players[0].component)
    return Found._make([tuple(replace(x, component=component) for x in players), *rest, np.asarray(int(coverage))])
