"""Choose the first search for a model from fine surveys at some parameter values."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax

from ..numerics.quadrature import FINEST
from ..numerics.spaces import Params
from ..problem.choosers import Problem
from .plan import COARSE_GRID, FINE_GRID, MEDIUM_GRID, Plan, first_plan
from .status import Flag
from .survey import Probe, probe


def promised(problem: Problem) -> tuple[bool, ...]:
    return tuple(bool(domain.continuous.all()) for domain in problem.domains)


def wide_plan(problem: Problem) -> Plan:
    """A wide space cannot be surveyed, so any other gets a fine grid."""
    return first_plan(
        problem, promised(problem), 1, FINE_GRID if any(d.is_interval for d in problem.domains) else COARSE_GRID
    )


def probe_finely(problem: Problem, p: Params) -> tuple[Probe, int]:
    """A survey at the coarsest level of integration that is accurate, and that level."""
    level = 0
    while True:
        seen: Any = jax.device_get(problem.program(probe, level)(p))
        if not seen.flags & Flag.INTEGRATION or any(s.seen for s in seen.undefined) or level + 1 == FINEST:
            return seen, level
        level += 1


def plan_from(problem: Problem, probes: Sequence[tuple[Probe, int]], capacity: int) -> Plan:
    """A plan that suits every surveyed parameter value at which the model is defined."""
    usable = [(seen, level) for seen, level in probes if not seen.flags and not any(s.seen for s in seen.undefined)]
    single = tuple(map(all, zip(promised(problem), *(seen.single for seen, _ in usable), strict=True)))
    if problem.single_peaked and not all(d.is_interval for d in problem.domains):
        single = promised(problem)
    resolution = max((int(seen.resolution) for seen, _ in usable), default=COARSE_GRID)
    if any(d.is_interval and not one for d, one in zip(problem.domains, single, strict=True)):
        resolution = max(resolution, MEDIUM_GRID)
    level = max((level for _, level in usable), default=0)
    plan = first_plan(problem, single, capacity, resolution=resolution, level=level)
    return replace(plan, jumps=any(bool(seen.jumps) for seen, _ in usable))
