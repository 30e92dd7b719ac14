"""Locate a degenerate equilibrium exactly, and find out whether it has derivatives.

The end of a curve satisfies more conditions than it has unknowns: a bound that it touches, or a tie with an unused
atom. If they fix its actions, and still agree when the parameters move either way, then any independent set of them
gives its derivatives.
"""

from typing import Any

import numpy as np
from jaxtyping import Array, Bool

from ...numerics.ascent import room
from ...numerics.spaces import Params
from ...problem.choosers import Problem
from ...problem.mixtures import Profile
from ...problem.parameters import shifted
from ..conditions import Kinks, Layout, Local, find_kinks, linearise
from ..judge import Anchor
from ..polish import scaled_system
from .site import Site, snapped, trimmed
from .steps import features
from .witness import justify

Mask = Bool[Any, " n"]
_SHIFT, _FLAT = 1e-4, 1e-7


def _linearise(problem: Problem, p: Params, profile: Profile, step: Array) -> Any:
    layout = Layout(problem, profile)
    profile = layout.move(profile, layout.split(step))
    kinks = find_kinks(problem, profile, p, True)
    return profile, kinks, linearise(problem, profile, kinks, p)[1:]


def _movable(problem: Problem, p: Params, profile: Profile) -> Array:
    return Layout(problem, profile).movable(profile)


def _local(site: Site, profile: Profile, step: Any = 0) -> tuple[Profile, Kinks, Local]:
    layout = Layout(site.problem, profile)
    moved, kinks, parts = site.run(_linearise)(profile, step + np.zeros(layout.size))
    return moved, kinks, Local(layout, *parts)


def _solve(site: Site, profile: Profile, rows: Mask, columns: Mask) -> Profile | None:
    """The nearest profile at which all the conditions hold."""
    local, error = _local(site, profile)[2], np.inf
    for _ in range(8):
        matrix, residual = scaled_system(local, rows, columns)
        before, error = error, np.abs(residual).max()
        if not np.isfinite(matrix).all() or not error < before / 2 or error < 1e-15:
            break
        profile, _, local = _local(site, profile, np.linalg.lstsq(matrix, residual, rcond=_FLAT)[0] * columns)
    inside = all((m.weights >= 0).all() for m in profile) and (room(local.position)[columns] >= 0).all()
    return profile if error < 1e-12 and inside else None


def _independent(matrix: np.ndarray) -> np.ndarray:
    """The indices of a largest set of independent columns."""
    from scipy.linalg import qr

    factors: Any = qr(matrix, mode="r", pivoting=True)
    return np.sort(factors[1][: (np.abs(np.diag(factors[0])) > _FLAT).sum()])


def _is_equilibrium(site: Site, profile: Profile | None) -> bool:
    return profile is not None and justify(site, trimmed(profile), looseness=10).holds


def anchor(site: Site, profile: Profile, tied: list[Bool[np.ndarray, " slot"]]) -> tuple[Profile, Anchor | None]:
    """The exact profile, and what its derivatives come from if it has any. `tied` marks unused slots that tie."""
    problem = site.problem
    pairs = zip(profile, problem.choosers, strict=True)
    start = tuple(m._replace(atoms=snapped(m.atoms, c.domain, 1e-6 * (not c.has_barrier))) for m, c in pairs)
    if Layout(problem, profile).size == 0:
        return profile, None
    local = _local(site, start)[2]
    layout = local.layout
    # A tied atom has conditions like any other, and a weight that is on its bound.
    active = site.run(_movable)(
        tuple(m._replace(weights=m.weights + 1e-300 * t) for m, t in zip(start, tied, strict=True))
    )
    bound = active & (room(local.position) <= 0)
    pressing = bound & ((np.abs(scaled_system(local, active, active)[1]) > 1e-6) | layout.barriers)
    rows, columns = active & ~pressing, active & ~bound
    matrix = scaled_system(local, rows, columns)[0]
    acting = layout.mask(*layout.blocks[: len(problem.agents)])
    if not np.isfinite(matrix).all():
        return profile, None
    free = _independent(matrix)
    if len(free) != len(_independent(matrix * ~acting)) + (columns & acting).sum():
        return profile, None

    exact = _solve(site, start, rows, columns)
    moves = []
    for near in (site.at(shifted(site.p, by)) for by in (_SHIFT, -_SHIFT)):
        moved = exact and _solve(near, exact, rows, columns)
        if exact is None or moved is None or not _is_equilibrium(near, moved):
            break
        moves.append(features(problem, moved) - features(problem, exact))
    if exact is None or not _is_equilibrium(site, exact):
        return profile, None
    if len(moves) < 2 or np.abs(moves[0] + moves[1]).max() > 0.02 * np.abs(moves[0] - moves[1]).max() + 1e-11:
        return exact, None
    assigned = np.arange(layout.size)
    assigned[free] = _independent(matrix[:, free].T)
    parts: Any = np.isin(np.arange(layout.size), free), assigned
    return exact, Anchor(exact, _local(site, exact)[1], *parts)
