"""What a search assumes and how hard it works, and how both change when it reports trouble."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..numerics.control import Care
from ..numerics.errors import ModelError
from ..numerics.quadrature import FINEST
from ..numerics.structure import SMOOTH
from ..problem.choosers import Problem
from .status import Coverage, Flag

# The effort of a search is a number of scan steps, or of Newton starts. Changing it needs no compile.
BRISK, FINE, EXHAUSTIVE = 24, 128, 1024
COARSE_GRID, MEDIUM_GRID, FINE_GRID = 33, 129, 513
MOST_EQUILIBRIA = 1024
MOST_TABLE_ENTRIES = 250_000
MOST_FINITE_SPACES = 12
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
    jumps: bool = False  # Whether this is a game in which a payoff jumps, so that no search can be called complete.
    in_turn: bool = False  # Whether each chooser takes her optimum in turn, which covers everything but ties.
    watchful: bool = True  # Whether a search that is not careful still looks for one-sided derivatives.
    hasty: bool = False  # Whether Newton steps go unguarded, so that any trouble at all needs a second search.

    @property
    def care(self) -> Care:
        return Care(self.level, audit=False, hasty=self.hasty)


class Method(NamedTuple):
    scans: tuple[int, ...]  # The choosers whose spaces are scanned.
    starts: bool
    slots: tuple[int, ...]  # Atoms in each chooser's mixture.
    in_turn: bool = False

    @property
    def coverage(self) -> Coverage:
        if self.starts:
            return Coverage.SAMPLED
        return Coverage.SCANNED if self.scans or self.in_turn else Coverage.ENUMERATED


def first_plan(
    problem: Problem, single: tuple[bool, ...], capacity: int, resolution: int = COARSE_GRID, level: int = 0
) -> Plan:
    single = tuple(one or chooser.concave for one, chooser in zip(single, problem.choosers, strict=True))
    plain = len(single) == 2 and not any(chooser.concave for chooser in problem.choosers)
    lean = plain and all(single) and all(d.is_interval for d in problem.domains) and problem.roughness <= SMOOTH
    plan = Plan(single, not lean, capacity, resolution, level)
    # A second search for want of slots is costly, and larger games have more equilibria.
    combinations = math.prod(d.levels[0] for d in problem.domains) if len(single) > 2 and problem.is_finite else 1
    least = 16 if combinations <= 32 else 64 if combinations <= 200 else 256
    if not problem.is_wide and not method(problem, plan).starts:
        return plan
    return replace(plan, capacity=max(capacity, least), in_turn=bool(problem.turns) and not problem.is_finite)


def method(problem: Problem, plan: Plan) -> Method:
    """The cheapest proposers that cover every kind of equilibrium that the plan allows."""
    domains, single = problem.domains, plan.single
    sizes = [d.levels[0] if d.is_finite else math.inf for d in domains]
    longest = [1 + sum(d.levels) - d.dim if d.is_discrete else math.inf for d in domains]

    def slots(*wanted: float) -> tuple[int, ...]:
        return tuple(1 if one else int(min(n, size)) for one, n, size in zip(single, wanted, longest, strict=True))

    if problem.is_bimatrix:
        return Method((), False, slots(*sizes))
    if plan.in_turn:
        return Method((), False, (1,) * len(domains), True)
    if len(domains) != 2:
        # Every objective is a sum over all combinations of atoms, and there should be a few thousand at most.
        most = max(2, int(4096 ** (1 / max(1, sum(d.is_discrete for d in domains)))))
        return Method(
            (),
            True,
            slots(
                *(
                    (most if problem.is_finite else min(most, plan.atoms + 1 + d.is_table))
                    if d.is_discrete
                    else plan.atoms
                    for d in domains
                )
            ),
        )
    # The one edge of a single point has two ends.
    sizes, longest = ([max(size, 2) for size in own] for own in (sizes, longest))
    # A scan reads a jump of the reply as a mixture, which takes an objective that is monotone in its weight.
    sides = [i for i in (1, 0) if problem.choosers[i].monotone or single[1 - i]]
    for i in sorted(sides, key=lambda i: not problem.choosers[i].concave):
        if (domains[i].is_interval and single[i]) or sizes[i] <= 2:
            return Method((i,), False, slots(2, 2))
    most_points = _EDGES_BESIDE_A_SCAN if any(d.is_interval for d in domains) else MOST_EDGE_POINTS
    scans = tuple(i for i in sorted(sides) if domains[i].is_interval or sizes[i] <= most_points)
    # Against a single point with k degrees of freedom, k + 1 atoms are the most that can tie.
    ties = [domains[1 - i].freedom + 1 if single[1 - i] else math.inf for i in (0, 1)]
    wanted = [min(n, plan.atoms + domains[i].is_discrete + domains[i].is_table) for i, n in enumerate(ties)]
    chosen = slots(*wanted)
    covered = any(domains[i].is_finite and single[1 - i] and chosen[i] <= 2 for i in scans)
    return Method(scans, not covered, chosen)


def require_searchable(problem: Problem) -> None:
    sizes = [domain.levels[0] for domain in problem.domains if domain.is_finite]
    sizes += [a.actions.domain.levels[0] for a, c in zip(problem.agents, problem.choices, strict=True) if c.concave]
    sizes = [size for size in sizes if size > 1]
    if len(sizes) > MOST_FINITE_SPACES:
        raise ModelError(f"The game has {len(sizes)} Finite spaces, and the limit is {MOST_FINITE_SPACES}.")
    if (problem.is_finite or problem.is_game) and math.prod(sizes) > MOST_TABLE_ENTRIES:
        raise ModelError(
            f"The Finite `actions` and `beliefs` have {' by '.join(f'{n:,}' for n in sizes)} points, and the limit is "
            f"{MOST_TABLE_ENTRIES:,} combinations. Use an Interval for a fine grid."
        )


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
    if problem.is_wide:
        return None
    if plan.in_turn and not any(multiple):
        return replace(plan, in_turn=False), effort
    if any(multiple):
        single = tuple(one and not more for one, more in zip(plan.single, multiple, strict=True))
        return _widened(plan, single, MEDIUM_GRID), effort
    if flags & Flag.BUDGET and effort < FINE:
        return plan, FINE
    if flags & (Flag.UNRESOLVED | Flag.DEGENERATE) and not plan.careful:
        return replace(plan, careful=True), max(effort, FINE)
    if flags & Flag.OVERFLOW and plan.capacity < MOST_EQUILIBRIA:
        return replace(plan, capacity=min(4 * plan.capacity, MOST_EQUILIBRIA)), effort
    if flags & (Flag.DEGENERATE | Flag.OVERFLOW | Flag.UNDERFLOW) or problem.is_bimatrix:
        return None
    if problem.is_finite and effort >= FINE:  # The starts went on for as long as they found anything.
        return (
            (plan, EXHAUSTIVE)
            if effort < EXHAUSTIVE and math.prod(d.levels[0] for d in problem.domains) <= 32
            else None
        )
    if effort < EXHAUSTIVE:
        return plan, FINE if effort < FINE else EXHAUSTIVE
    if flags & Flag.UNRESOLVED and plan.single != (concave := tuple(c.concave for c in problem.choosers)):
        return _widened(plan, concave, MEDIUM_GRID), FINE
    if flags & Flag.UNRESOLVED and plan.atoms < 6:
        return replace(_widened(plan, plan.single, FINE_GRID), atoms=6), effort
    return None


def needs_host(problem: Problem, flags: int) -> bool:
    """Whether the search on the host can settle what the deepest compiled one left open."""
    open_questions = (
        Flag.DEGENERATE | Flag.UNRESOLVED | Flag.BUDGET | Flag.UNDERFLOW | (Flag.OVERFLOW if problem.is_bimatrix else 0)
    )
    wanted = flags & (open_questions if problem.is_bimatrix else Flag.DEGENERATE)
    return bool(wanted) and not flags & ~int(open_questions) and not problem.is_wide


def _widened(plan: Plan, single: tuple[bool, ...], resolution: int) -> Plan:
    return replace(
        plan, single=single, careful=True, resolution=max(plan.resolution, resolution), capacity=max(plan.capacity, 16)
    )
