"""The exact answer for two finite choosers, with or without ties, from the extreme equilibria of their tables."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from ...bimatrix import Extremes, extreme_equilibria
from ...numerics.spaces import Params
from ...problem.choosers import Problem
from ...problem.mixtures import Mixture
from ..judge import Found
from ..status import Coverage, Flag, Stability
from ..tabular import Listing, Tables, as_batch, describe, from_batch, tabulate
from .anchoring import anchor
from .site import Site

_MOST_ANCHORED = 64  # Points of both choosers. In larger games an equilibrium with ties gets no derivatives.


def tables_at(site: Site) -> Any:
    """`Tables`, of NumPy arrays."""
    return site.run(tabulate, site.plan.care)()


def _described(problem: Problem, p: Params, tables: Tables, listing: Listing) -> Any:
    return from_batch(describe(problem, *as_batch((tables, listing))))


def _by_actions(found: Extremes) -> tuple[Extremes, np.ndarray]:
    """One entry for each action mixture, with the centre of the beliefs that support it; and whether that is all."""
    _, first, group = np.unique(found.rows, axis=0, return_index=True, return_inverse=True)
    member = group == np.arange(len(first))[:, None]
    centres = member @ found.columns / member.sum(1, keepdims=True)
    always = ~(member @ ~found.row_replies)
    merged = Extremes._make([*(x[first] for x in found[:-1]), found.complete])._replace(
        columns=centres, row_replies=always
    )
    return merged, member.sum(1) == 1


def _drift_verdict(payoffs: np.ndarray, fits: np.ndarray, weights: np.ndarray, best_fits: np.ndarray) -> Stability:
    """For one agent at an equilibrium with ties, from her replies to the best fits to slightly other actions."""
    used = np.flatnonzero(weights)
    if len(weights) > 2:
        rivals = np.delete(payoffs, used, 0)[:, best_fits]
        strict = (
            len(used) == 1 and (payoffs[used[0], best_fits] > rivals).all() and np.isfinite(fits[:, best_fits]).all()
        )
        return Stability.STABLE if strict else Stability.UNDETERMINED
    verdicts = [1]
    for toward in np.flatnonzero(weights < 1):
        alive = np.isfinite(fits[toward])
        if (best_fits & alive).any():
            pull = np.where(best_fits & alive, fits[toward], -np.inf)
        else:
            pull = np.where(alive, fits[1 - toward], -np.inf)
        after = pull >= pull.max() - 1e-12 * np.abs(pull.max())
        back, on = payoffs[1 - toward, after], payoffs[toward, after]
        verdicts.append(1 if (back > on).all() else -1 if (back < on).all() else 0)
    return Stability(min(verdicts))


def _sets(problem: Problem, tables: Any, found: Extremes, unique: np.ndarray) -> dict[str, Any]:
    isolated = np.bincount(found.component)[found.component] == 1
    regular = found.sign != 0
    # One try of another action may rule a belief out for good, which the index does not know.
    fragile = (not problem.is_game) & ((found.columns > 0) & np.isinf(tables.payoffs[1]).any(0)).any(1)
    decided, stability = ~regular | fragile, np.zeros(len(regular), int)
    for k in np.flatnonzero(decided & isolated & (not problem.is_game)):
        stability[k] = _drift_verdict(tables.payoffs[0], tables.payoffs[1], found.rows[k], found.column_replies[k])
    known = isolated & (found.complete | regular)
    component = np.where(isolated & ~known, -1, found.component)
    return dict(
        regular=regular, isolated=known, unique_belief=unique, component=component, stability=stability, decided=decided
    )


def _with_ends_anchored(site: Site, result: Found, found: Extremes, places: np.ndarray) -> Found:
    """An equilibrium with ties has derivatives if the ties outlast a change of the parameters."""
    anchors, regular = jax.tree.map(np.array, (result.anchors, result.players[0].regular))
    anchors = anchors._replace(rows=np.indices(anchors.free.shape)[1])
    for slot in np.flatnonzero(~regular[: result.size]):
        weights = [m.weights[slot] for m in anchors.profile]
        replies = found.row_replies[places[slot]], found.column_replies[places[slot]]
        tied = [best & (w == 0) for best, w in zip(replies, weights, strict=True)]
        if not result.players[0].unique_belief[slot]:
            tied[1] &= False
        atoms = [np.where(t | (w > 0), np.arange(len(w)), w.argmax()) for t, w in zip(tied, weights, strict=True)]
        profile = tuple(Mixture(a[:, None].astype(float), w) for a, w in zip(atoms, weights, strict=True))
        if moving := anchor(site, profile, tied)[1]:
            regular[slot] = True
            for whole, part in zip(jax.tree.leaves(anchors), jax.tree.leaves(moving), strict=True):
                whole[slot] = part
    return result._replace(players=tuple(replace(x, regular=regular) for x in result.players), anchors=anchors)


def enumerate_exactly(site: Site) -> Found:
    problem = site.problem
    tables = tables_at(site)
    usable = not tables.flags & Flag.INVALID
    found = extreme_equilibria(*(tables.payoffs if usable else np.zeros((2, 1, 1))))
    found, unique = (found, np.ones(len(found.sign), bool)) if problem.is_game else _by_actions(found)
    size = len(found.sign)
    sets = _sets(problem, tables, found, unique) if usable else None
    capacity = max(8, 1 << (size - 1).bit_length())

    def padded(x: np.ndarray, shape: tuple[int, ...] = ()) -> Any:
        full = np.zeros((capacity, *shape), x.dtype)
        full[:size] = x
        return full

    weights = tuple(
        padded(w, (d.levels[0],)) for w, d in zip((found.rows, found.columns), problem.domains, strict=True)
    )
    flags = np.asarray(0 if size or found.complete else int(Flag.UNRESOLVED))
    listing = Listing._make([weights, np.asarray(size), padded(found.sign), flags, jax.tree.map(padded, sets)])
    result, places = site.run(_described)(tables, listing)
    result = result._replace(coverage=np.asarray(int(Coverage.ENUMERATED if found.complete else Coverage.SAMPLED)))
    if site.p and not found.sign.all() and sum(tables.payoffs[0].shape) <= _MOST_ANCHORED:
        return _with_ends_anchored(site, result, found, places)
    return result
