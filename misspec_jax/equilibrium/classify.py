"""Read the regularity, index and stability of an equilibrium from its linearised conditions."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from ..numerics.control import care
from ..numerics.domain import EDGE
from ..numerics.linear import Matrix, finite, invert, restrict, roundness, shortest_step, value_and_jacobian
from ..numerics.spaces import Params
from ..numerics.structure import SMOOTH, switches
from ..problem.choosers import Problem
from ..problem.mixtures import Profile
from ..problem.parameters import shifted
from .conditions import Kinks, Local, conditions, may_nudge
from .plan import Plan, method
from .polish import scaled_system
from .status import Stability

Mask = Bool[Array, " n"]
Truth = Bool[Array, ""]

# The system counts as singular past this amplification. A pair of equilibria 5e-6 apart gives about as much.
_MOST_GAIN = 4e5


class Character(NamedTuple):
    stationary: Truth  # Whether the first-order conditions hold, which values alone test only loosely.
    isolated: Truth
    regular: Truth
    sign: Int[Array, ""]  # The index of the equilibrium: 1 or -1.
    stability: Int[Array, ""]
    free: Mask
    underflows: Truth | bool = False  # Whether a belief turns on how rare the actions are that count as unplayed.


class _Reading(NamedTuple):
    sound: Truth
    sign: Array
    stability: Array
    inverse: Matrix


def _read(problem: Problem, profile: Profile, local: Local, free: Mask) -> _Reading:
    layout, matrix = local.layout, restrict(local.matrix, free)
    inverse, index = invert(matrix)
    # These products do not change when rows or columns are rescaled.
    gains = jnp.abs(inverse * matrix.T).max(1)
    sound = jnp.isfinite(gains).all()
    for mixture, part in zip(profile, layout.atoms, strict=True):
        if part.stop > part.start:
            blocks = np.arange(part.start, part.stop).reshape(len(mixture.weights), -1)
            for b in (slice(block[0], block[-1] + 1) for block in blocks):
                # A narrow ridge in one chooser's objective amplifies too, but is no fold.
                shape = roundness(matrix[b, b], free[b])
                sound &= (shape > 0) & (gains[b].max() * shape < _MOST_GAIN)
    if all(domain.is_finite for domain in problem.domains):
        sound &= gains.max() < _MOST_GAIN
    return _Reading(sound, index, _stability(problem, profile, local, free, matrix, inverse, index), inverse)


def _stability(
    problem: Problem, profile: Profile, local: Local, free: Mask, matrix: Matrix, inverse: Matrix, index: Array
) -> Array:
    """An index of -1 always repels. One of +1 attracts if there is one free direction, or the eigenvalues say so."""
    layout, players = local.layout, len(problem.agents)
    used = jnp.stack([(mixture.weights > 0).sum() for mixture in profile])
    acting, fitting = layout.mask(*layout.atoms[:players]), layout.mask(*layout.atoms[players:])
    freedoms = [
        sum(domain.freedom for domain in part) for part in (problem.domains[:players], problem.domains[players:])
    ]
    if freedoms[0] > 1 and (players > 1 or freedoms[1] > 1):
        own, size = np.ix_(acting, acting), int(acting.sum())
        seats = np.concatenate([np.full(part.stop - part.start, i) for i, part in enumerate(layout.atoms[:players])])
        # The inverse of 1 - (best replies after best fits). Inverting keeps the sign of each real part.
        curvatures = jnp.where(seats[:, None] == seats, matrix[own], 0).reshape(size, size)
        roots = jnp.linalg.eigvals(finite(inverse[own] @ curvatures))
        least = (roots.real / jnp.abs(roots)).min()
        smooth = jnp.where(jnp.abs(least) > 1e-8, jnp.sign(least), 0)
    else:
        smooth = index
    one_direction = ~free[acting].any() | ((players == 1) & (free[fitting].sum() <= 1))
    return mixed_stability(problem, used, index, smooth, one_direction)


def mixed_stability(problem: Problem, used: Array, index: Array, if_pure: Any = 1, one_direction: Any = True) -> Array:
    """From the number of atoms that each chooser uses, along the first axis."""
    players = len(problem.agents)
    played, held = (used[:players] - 1).sum(0), (used[players:] - 1).sum(0)
    two_actions = (played == 1) & ((held == 0) | (players == 1 and problem.domains[0].levels == (2,)))
    # Two players who each mix two actions, and learn nothing, spiral in as in matching pennies.
    pennies = (played == 2) & (used.max(0) == 2) & (len(problem.choosers) == players)
    verdict = jnp.where(played + held == 0, if_pure, (two_actions | pennies) & one_direction)
    return jnp.where(index < 0, int(Stability.UNSTABLE), verdict).astype(int)


def _repels_on_one_side(local: Local, weak: Mask) -> Array:
    """The verdict where leaving a bound is unstable but staying on it is stable."""
    if local.layout.size == 2:
        inward = jnp.where(local.position < 0.5, 1, -1)
        both_can_leave = -local.matrix[1, 0] * inward[0] * inward[1] > 0
        return jnp.where(weak.all() & ~both_can_leave, int(Stability.STABLE), int(Stability.UNSTABLE))
    return jnp.where(weak.sum() == 1, int(Stability.UNSTABLE), int(Stability.UNDETERMINED))


def _is_two_sided(
    problem: Problem, profile: Profile, kinks: Kinks, local: Local, inverse: Matrix, loose: Mask, weak: Mask, p: Params
) -> Truth:
    """Whether a generic move of the parameters keeps the equilibrium on each bound and branch that it touches."""
    layout = local.layout

    def residual(by: Array) -> Array:
        still = layout.split(jnp.zeros(layout.size))
        return conditions(problem, profile, kinks, still, shifted(p, by), may_nudge(problem))[0]

    response = inverse @ jnp.where(loose, jax.jvp(residual, (0.0,), (1.0,))[1], 0)
    stays = (jnp.abs(response) < 1e-9).all(where=weak)
    if problem.roughness <= SMOOTH and "argmax" not in problem.marks:
        return stays
    nudge = jnp.where(local.movable, np.random.default_rng(1).uniform(0.5, 1.5, layout.size), 0)

    def written(by: Array) -> Any:
        """After following the parameters by `by[0]`, and moving off the equilibrium by `by[1]`."""
        return problem.written(layout.move(profile, layout.split(by[0] * response + by[1] * nudge)), shifted(p, by[0]))

    with care(care.value._replace(exposed=True)):
        if (branches := switches(written, jnp.zeros(2))) is None:
            return stays
    gaps, slopes = value_and_jacobian(branches, jnp.zeros(2))
    along, across = jnp.abs(slopes).T
    return stays & ~((jnp.abs(gaps) < 1e-11 * across) & (along > 1e-6 * across)).any()


def touches_a_nested_bound(problem: Problem, profile: Profile, p: Params) -> Truth | bool:
    """Whether an `argmax` inside the model is just at a bound, where it takes care to judge the derivatives."""
    if "argmax" not in problem.marks:
        return False
    with care(care.value._replace(exposed=True)):
        branches = switches(lambda by: problem.written(jax.tree.map(by.__add__, profile), p), jnp.zeros(()))
    return False if branches is None else (jnp.abs(branches(jnp.zeros(()))) < 1e-12).any()


def _turns_on_rare_actions(problem: Problem, local: Local, inverse: Matrix, free: Mask) -> Truth | bool:
    layout = local.layout
    if not layout.barriers.any():
        return False
    response = inverse @ (EDGE * jnp.where(free[:, None] & layout.barriers & local.on_bound, local.matrix, 0))
    return (jnp.abs(response)[layout.mask(*layout.blocks[len(problem.agents) :])] > 1e-7).any()


def classify(problem: Problem, plan: Plan, profile: Profile, kinks: Kinks, local: Local, p: Params) -> Character:
    yes, free = jnp.array(True), local.movable & ~local.on_bound
    if local.layout.size == 0:
        return Character(yes, yes, yes, jnp.ones((), int), jnp.array(int(Stability.STABLE)), free)
    weak = local.is_weak()
    strict = jnp.array([k.strict.all(where=m.weights > 0) for k, m in zip(kinks, profile, strict=True) if k]).all()
    reach = jnp.where(free, jnp.abs(local.matrix), 0).sum(1)
    inward = jnp.where(local.position < 0.5, local.residual, -local.residual)
    # On a bound the value may jump, and then only the values can judge.
    pressing = ~local.on_bound | ~(inward > local.bound_slack()[1]) | (not may_nudge(problem))
    moving = free & (
        jnp.abs(local.residual)
        > (1e-11 if plan.hasty else 1e-7) * reach + 1e-13 * sum(jnp.abs(v).max() for v in local.values)
    )
    stationary = (pressing & ~moving).all()
    held = _read(problem, profile, local, free & ~weak)
    isolated, regular, stability = held.sound & ~weak.any(), held.sound & ~weak.any(), held.stability
    if plan.careful:
        loose = _read(problem, profile, local, free | weak)
        isolated = held.sound & loose.sound & (held.sign == loose.sign)
        regular = isolated & _is_two_sided(problem, profile, kinks, local, loose.inverse, free | weak, weak, p)
        split = jnp.where(loose.sign < 0, _repels_on_one_side(local, weak), int(Stability.UNDETERMINED))
        stability = jnp.where(loose.sound, jnp.where(held.stability == loose.stability, stability, split), 0)
    if method(problem, plan).starts:  # Rounding error in place of a zero can make a singular system look sound.
        firm = ~shortest_step(scaled_system(local, moves := free & ~weak, moves)[0], local.residual, moves)[1]
        isolated, regular, stability = isolated & firm, regular & firm, stability * firm
    stability = jnp.where(held.sound, stability, int(Stability.UNDETERMINED))
    index = jnp.nan_to_num(held.sign).astype(int)
    underflows = _turns_on_rare_actions(problem, local, held.inverse, free & ~weak)
    return Character(stationary, isolated, regular & strict, index, stability, free & ~weak, underflows)
