"""`flow`: the differential inclusion d sigma / dt in BR(best fits(sigma)) - sigma (Esponda and Pouzo, section 5.2)."""

import math
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

from ...equilibrium.candidate import Given, read_plays, site_of
from ...equilibrium.sets.site import Site
from ...equilibrium.solve import checked_params, solve
from ...equilibrium.status import Stability
from ...numerics.errors import ModelError
from ...problem.game import Solvable
from ...problem.mixtures import Profile
from .histories import Histories, distance
from .options import Landscape
from .probes import verdict
from .readout import as_cycle, as_path, as_rest_point
from .results import Flow
from .settings import check_effort, count_starts
from .walk import Walk, Walker

_MOST_ACTIONS = 1000
_MOST_COMBINATIONS = 250_000
_MOST_VERDICTS = 32
_SAME = 2e-5


def _require_small(histories: Histories) -> None:
    if max(histories.slots) > _MOST_ACTIONS or math.prod(histories.slots) > _MOST_COMBINATIONS:
        raise ModelError(
            f"`flow` takes up to {_MOST_ACTIONS:,} Finite actions and {_MOST_COMBINATIONS:,} combinations of the "
            f"players' atoms, but needs {' by '.join(map(str, histories.slots))}. Use an Interval for a fine grid."
        )


def _read_start(site: Site, histories: Histories, start: Any) -> Profile:
    each, finite = start if site.problem.is_game else [start], [d.is_finite for d in histories.domains]
    try:
        points = [None if is_finite else x for x, is_finite in zip(each, finite, strict=True)]
        weights = [x if is_finite else None for x, is_finite in zip(each, finite, strict=True)]
        given = Given(points, None, weights) if site.problem.is_game else Given(points[0], None, weights[0])
        return histories.read(read_plays(site, given))
    except (TypeError, ValueError) as error:
        raise ModelError(
            "Each of `starts` must be the weights of Finite actions, or one action of another space; in a game, a "
            f"tuple of these. {error if isinstance(error, ModelError) else f'One is {start!r}.'}"
        ) from error


class _Atlas:
    """The distinct limits that are known so far."""

    def __init__(self, histories: Histories, equilibria: Sequence[tuple[Profile, Any]]):
        self.histories, self.rests = histories, list(equilibria)
        self.cycles: list[Walk] = []

    def enter(self, walk: Walk) -> int:
        """Its place among the rest points or among the cycles, to which it is added if it is new."""
        if walk.rest is not None:
            here = self.histories.place(walk.rest)
            gaps = [distance(here, self.histories.place(state)) for state, _ in self.rests]
            if min(gaps, default=math.inf) < _SAME + walk.slack:
                return gaps.index(min(gaps))
            self.rests.append((walk.rest, walk))
            return len(gaps)
        if walk.loop is None:
            return -1
        for k, known in enumerate(self.cycles):
            if any(distance(knot.place, walk.knots[-1].place) < 10 * _SAME for knot in known.knots[known.loop :]):
                return k
        self.cycles.append(walk)
        return len(self.cycles) - 1


def flow(
    model: Solvable,
    params: Mapping[str, Any] | None = None,
    *,
    starts: Any = 32,
    horizon: float = 100.0,
    steps: int = 2000,
    search: bool = True,
) -> Flow:
    """Where the frequencies of actions go in the long run, with time the logarithm of the number of periods.

    Args:
        starts: A list of them, or how many to spread evenly. A start is the weights of Finite actions, or one action
            of another space; in a game, a tuple with an entry for each player.
        horizon, steps: The time and the number of steps after which a path is reported as not settled.
        search: Whether `solve` lists the equilibria. If not, the rest points are those that the paths reach.
    """
    checked_params(model, params)
    check_effort(horizon, steps)
    count, histories = count_starts(starts), Histories(tuple(a.actions.domain for a in model.problem.agents))
    _require_small(histories)
    site = site_of(model, params, starts)
    states = (
        histories.spread_out(count)
        if isinstance(starts, Integral)
        else [_read_start(site, histories, start) for start in starts]
    )
    equilibria = solve(model, params) if search else None
    listed = [] if equilibria is None else [(histories.read(read_plays(site, Given(x))), x) for x in equilibria]
    walker, atlas = Walker(Landscape(site), horizon, steps), _Atlas(histories, listed)
    walks = [walker(state) for state in states]
    ends = [atlas.enter(walk) for walk in walks]

    def probe(state: Profile) -> Walk:
        if (walk := walker(state)).loop is not None:
            atlas.enter(walk)
        return walk

    rest_points = []
    for state, source in atlas.rests:
        known = not isinstance(source, Walk)
        stability = Stability(int(source.stability)) if known else Stability.UNDETERMINED
        if probed := not stability and sum(x.probed for x in rest_points) < _MOST_VERDICTS:
            stability = verdict(histories, probe, state, known and bool(source.isolated))
        rest_points.append(as_rest_point(site, state, source, stability, probed))
    offset = len(rest_points)
    return Flow(
        tuple(as_path(site, x, end + offset * (x.loop is not None)) for x, end in zip(walks, ends, strict=True)),
        tuple(rest_points),
        tuple(as_cycle(site, walk, end) for end, walk in enumerate(atlas.cycles, offset)),
        equilibria,
    )
