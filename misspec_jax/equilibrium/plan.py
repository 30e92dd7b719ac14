"""What a search assumes and how hard it works, and how both change when it reports trouble."""

import math
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple

from ..numerics.control import Care
from ..numerics.errors import ModelError
from ..numerics.quadrature import FINEST
from ..numerics.structure import SMOOTH
from ..problem.choosers import ACTION, BELIEF, Problem
from .status import Coverage, Flag

# The effort of a search is a number of scan steps, or of Newton starts. Changing it needs no compile.
BRISK, FINE, EXHAUSTIVE = 24, 128, 1024
COARSE_GRID, MEDIUM_GRID, FINE_GRID = 33, 129, 513
MOST_EQUILIBRIA = 1024
MOST_SUPPORTS = 200_000
MOST_TABLE_ENTRIES = 250_000
MOST_EDGE_POINTS = 256
_EDGES_BESIDE_A_SCAN = 16


@dataclass(frozen=True)
class Plan:
    """The settings that are compiled in."""

    single: tuple[bool, ...]  # Which choosers are taken to have one peak, and so never to mix.
    careful: bool  # Whether kinks, ties at a corner and flat optima are handled, or only flagged.
    capacity: int
    resolution: int = COARSE_GRID
    level: int = 0  # Of quadrature, and of the grids of nested `argmax` calls.
    atoms: int = 3  # The largest mixture that Newton starts try.
    hasty: bool = False  # Whether Newton steps go unguarded, so that any trouble at all needs a second search.

    @property
    def care(self) -> Care:
        return Care(self.level, audit=False, hasty=self.hasty)


class Method(NamedTuple):
    scans: tuple[int, ...]  # The choosers whose spaces are scanned.
    support: int  # The largest support that is enumerated.
    starts: bool
    slots: tuple[int, ...]  # Atoms in each chooser's mixture.

    @property
    def coverage(self) -> Coverage:
        return Coverage.SAMPLED if self.starts else Coverage.SCANNED if self.scans else Coverage.ENUMERATED


def first_plan(
    problem: Problem, single: tuple[bool, ...], capacity: int, resolution: int = COARSE_GRID, level: int = 0
) -> Plan:
    lean = all(single) and all(d.is_interval for d in problem.domains) and problem.roughness <= SMOOTH
    plan = Plan(single, not lean, capacity, resolution, level)
    return replace(plan, capacity=max(capacity, 16)) if method(problem, plan).starts else plan


def method(problem: Problem, plan: Plan) -> Method:
    """The cheapest proposers that cover every kind of equilibrium that the plan allows."""
    domains, single = problem.domains, plan.single
    sizes = [d.levels[0] if d.is_finite else math.inf for d in domains]

    def slots(*wanted: float) -> tuple[int, ...]:
        return tuple(1 if one else int(min(n, size)) for one, n, size in zip(single, wanted, sizes, strict=True))

    if all(d.is_finite for d in domains):
        support = _enumerable_support(*(d.levels[0] for d in domains))
        partial = support < min(sizes)
        return Method((), support, partial, slots(*[max(support, plan.atoms * partial)] * 2))
    for i in (BELIEF, ACTION):
        if (domains[i].is_interval and single[i]) or sizes[i] <= 2:
            return Method((i,), 0, False, slots(2, 2))
    most_points = _EDGES_BESIDE_A_SCAN if any(d.is_interval for d in domains) else MOST_EDGE_POINTS
    scans = tuple(i for i, d in enumerate(domains) if d.is_interval or sizes[i] <= most_points)
    # Against a single point with k degrees of freedom, k + 1 atoms are the most that can tie.
    ties = [domains[1 - i].freedom + 1 if single[1 - i] else math.inf for i in (ACTION, BELIEF)]
    wanted = [min(n, plan.atoms + domains[i].is_finite) for i, n in enumerate(ties)]
    chosen = slots(*wanted)
    covered = any(domains[i].is_finite and single[1 - i] and chosen[i] <= 2 for i in scans)
    return Method(scans, 0, not covered, chosen)


def _enumerable_support(n: int, m: int) -> int:
    if n * m > MOST_TABLE_ENTRIES:
        raise ModelError(
            f"`actions` and `beliefs` have {n:,} by {m:,} points, and the limit is {MOST_TABLE_ENTRIES:,} pairs. "
            "Use an Interval for a fine grid."
        )
    totals = accumulate(math.comb(n, k) * math.comb(m, k) for k in range(1, min(n, m) + 1))
    return max(1, sum(total <= MOST_SUPPORTS for total in totals))


def deepen(problem: Problem, plan: Plan, effort: int, flags: int) -> tuple[Plan, int] | None:
    """The search to try next, or None if a deeper one would not help."""
    multiple = [bool(flags & (Flag.SECOND_PEAK << i)) for i in range(len(plan.single))]
    if flags and plan.hasty:
        more_steps = flags == Flag.BUDGET and effort < FINE
        if flags != Flag.OVERFLOW:
            return (plan, FINE) if more_steps else (replace(plan, hasty=False), effort)
    if not flags or flags & (Flag.INVALID | Flag.NESTED_PEAK) or (any(multiple) and problem.single_peaked):
        return None
    if flags & Flag.INTEGRATION:
        return (replace(plan, level=plan.level + 1), effort) if plan.level + 1 < FINEST else None
    if any(multiple):
        single = tuple(one and not more for one, more in zip(plan.single, multiple, strict=True))
        return _widened(plan, single, MEDIUM_GRID), effort
    if flags & Flag.BUDGET and effort < FINE:
        return plan, FINE
    if flags & (Flag.UNRESOLVED | Flag.DEGENERATE) and not plan.careful:
        return replace(plan, careful=True), max(effort, FINE)
    if flags & Flag.OVERFLOW and plan.capacity < (64 if flags & Flag.DEGENERATE else MOST_EQUILIBRIA):
        return replace(plan, capacity=min(4 * plan.capacity, MOST_EQUILIBRIA)), effort
    if flags & (Flag.DEGENERATE | Flag.OVERFLOW):
        return None
    if effort < EXHAUSTIVE:
        return plan, FINE if effort < FINE else EXHAUSTIVE
    if flags & Flag.UNRESOLVED and any(plan.single):
        return _widened(plan, (False,) * len(plan.single), MEDIUM_GRID), FINE
    if flags & Flag.UNRESOLVED and plan.atoms < 6:
        return replace(_widened(plan, plan.single, FINE_GRID), atoms=6), effort
    return None


def _widened(plan: Plan, single: tuple[bool, ...], resolution: int) -> Plan:
    return replace(
        plan, single=single, careful=True, resolution=max(plan.resolution, resolution), capacity=max(plan.capacity, 16)
    )
