"""Test a profile against a global search of each chooser's space."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..numerics.ascent import Scalar
from ..numerics.control import Care, care
from ..numerics.distributions import weigh
from ..numerics.linear import finite
from ..numerics.peaks import find_peaks, has_valley
from ..numerics.separable import mixed_options
from ..numerics.spaces import Params
from ..problem.choosers import Problem
from ..problem.mixtures import Profile
from .conditions import Local
from .plan import Plan
from .status import Flag, Flags, flag

INTEGRATION_TOLERANCE = 1e-9


class Standing(NamedTuple):
    """How one chooser's mixture compares with the rest of its space."""

    value: Scalar
    gap: Scalar  # What the best point gains over the worst used atom.
    noise: Scalar  # The gap that rounding explains.
    scale: Scalar  # How much the objective varies, which makes a gap free of units.
    tied: Bool[Array, ""]  # Whether a point that is not used does as well.
    flags: Flags

    @property
    def regret(self) -> Scalar:
        return jnp.where(self.gap > 0, jnp.where(jnp.isinf(self.gap), jnp.inf, self.gap / self.scale), self.gap)


def _yardsticks(i: int, local: Local, used: Array, top: Scalar, spread: Scalar) -> tuple[Scalar, Scalar]:
    """The noise and the scale. They are local, as the range of an objective can be vast far from its peak."""
    mine = local.layout.mask(local.layout.blocks[i])
    # Rounding in the others' choices moves the value, though not in those that sit exactly on a bound.
    felt = jnp.where(used[:, None], finite(jnp.abs(local.sensitivities[i])), 0).max(0) * (local.movable & ~mine)
    free = local.layout.mask(local.layout.atoms[i]) & local.movable & ~local.on_bound
    curved = jnp.where(free, finite(jnp.abs(jnp.diag(local.matrix))), 0).sum()
    own = jnp.where(curved > 0, jnp.minimum(curved, spread), spread)
    cross = (felt * jnp.where(local.on_bound, 1e-3, 1)).sum()
    return 1e-13 * finite(jnp.abs(top)) + 1e-11 * cross + 1e-14 * own, own + cross


def _stand_hastily(i: int, x: Scalar, value: Scalar, others: Float[Array, " grid"], local: Local) -> Standing:
    """In one pass: the values must rise strictly up to `x`, fall strictly after it, and never exceed its own."""
    value = jnp.where(x <= 0, others[0], jnp.where(x >= 1, others[-1], value))  # It was taken just inside a bound.
    places, spread = np.linspace(0, 1, len(others)), finite(value - jnp.minimum(others[1], others[-2]))
    noise, scale = _yardsticks(i, local, jnp.ones(1, bool), value, spread)
    before, after = others[:-1], others[1:]
    ordered = ((places[1:] > x) | (before < after)) & ((places[:-1] < x) | (before > after))
    excess = jnp.where(ordered, jnp.maximum(before, after) - value, jnp.inf).max()
    return Standing(
        value, jnp.maximum(excess, 0), noise, scale, jnp.array(False), flag(Flag.SECOND_PEAK << i, ~(excess <= noise))
    )


def stand(problem: Problem, plan: Plan, i: int, profile: Profile, local: Local, p: Params, error: Scalar) -> Standing:
    """`error` is that of integrating the objective."""
    f, domain, (atoms, weights) = problem.objective(i, profile, p), problem.domains[i], profile[i]
    grid, used, slots = domain.grid(plan.resolution), weights > 0, len(weights)
    peaks = None
    if plan.hasty:  # An even number of points fills whole vector registers.
        return _stand_hastily(i, atoms[0, 0], local.values[i][0], jax.vmap(f)(domain.grid(plan.resolution - 1)), local)
    if plan.single[i] and domain.is_interval:
        both = jax.vmap(f)(jnp.concatenate([atoms, grid]))
        values, others = both[:slots], both[slots:]
    else:
        peaks = find_peaks(f, domain, plan.resolution, keep=slots + 1)
        values, others = jax.vmap(f)(atoms), peaks.grid_values
    top = jnp.maximum(jnp.where(used, values, -jnp.inf).max(), others.max())
    top = top if peaks is None else jnp.maximum(top, peaks.values.max())
    worst = jnp.where(used, values, jnp.inf).min()
    spread = finite(top - jnp.where(jnp.isfinite(others), others, jnp.inf).min())
    noise, scale = _yardsticks(i, local, used, top, spread)
    noise += 10 * error

    def ties(points: Array | np.ndarray, heights: Array, apart: float) -> Bool[Array, ""]:
        distance = domain.distance(points, jnp.where(used[:, None], atoms, jnp.inf))
        return ((distance > apart) & (heights >= worst - noise)).any()

    tied = ties(grid, others, 0.25 / plan.resolution)
    flags = flag(Flag.INVALID, jnp.isnan(top) | jnp.isnan(worst))
    if peaks is None:
        flags |= flag(Flag.SECOND_PEAK << i, has_valley(others))
    else:
        tied |= ties(peaks.points, peaks.values, 1e-4)
        if domain.is_table:  # With too few atoms, the conditions would not let each part mix by itself.
            tied |= mixed_options(domain, atoms, weights) >= used.sum()
        flags |= flag(Flag.UNRESOLVED, ~peaks.converged & (top > -jnp.inf))
        if plan.single[i]:
            lower = peaks.settled & (peaks.values > -jnp.inf) & (peaks.values < top - 1e-6 * scale - noise)
            flags |= flag(Flag.SECOND_PEAK << i, lower)
    if problem.choosers[i].concave:  # Whatever suggests otherwise is rounding.
        tied, flags = jnp.array(False), flags & int(Flag.INVALID)
    gap = jnp.where(top == worst, 0, top - worst)
    return Standing(weigh(weights, values).sum(), gap, noise, scale, tied, flags)


def earnings(problem: Problem, profile: Profile, p: Params) -> list[Scalar]:
    return [mixture.average(problem.objective(i, profile, p)) for i, mixture in enumerate(profile)]


def totals(problem: Problem, profile: Profile, p: Params) -> list[Scalar]:
    """What each chooser's mixture earns, and then each agent's welfare."""
    return [*earnings(problem, profile, p), *problem.welfare(profile, p)]


def audit(problem: Problem, profile: Profile, p: Params) -> tuple[Float[Array, " total"], Flags]:
    """How far the `totals` move when the integrals and searches inside them are finer, and whether these fail."""
    errors, flags = jnp.zeros(len(profile) + len(problem.agents)), jnp.zeros((), int)
    if not problem.marks & {"approximate", "promise"}:
        return errors, flags
    plain, setting = jnp.stack(totals(problem, profile, p)), care.value

    def again(setting: Care) -> tuple[Array, Array]:
        with care(setting):
            values = jnp.stack(totals(problem, profile, p))
        return values, (jnp.isnan(values) & ~jnp.isnan(plain))[: len(profile)]

    if "approximate" in problem.marks:
        finer, lost = again(setting._replace(level=(setting.level or 0) + 1))
        errors = jnp.where((finer == plain) | jnp.isnan(plain), 0, jnp.nan_to_num(jnp.abs(finer - plain), nan=jnp.inf))
        flags |= flag(Flag.INTEGRATION, lost)
    if "promise" in problem.marks:
        flags |= flag(Flag.NESTED_PEAK, again(setting._replace(audit=True))[1])
    return errors, flags
