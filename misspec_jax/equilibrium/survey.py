"""Look at each objective along lines through its space, against scattered opposing points.

The survey finds where a model is undefined, and which choosers never mix. A chooser never mixes if its objective has
one peak against every mixture, or against every point when the others never mix.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..numerics.control import Care, care
from ..numerics.domain import Domain, Point
from ..numerics.linear import finite
from ..numerics.peaks import grid_peaks, has_valley
from ..numerics.spaces import Params
from ..numerics.structure import JUMPY
from ..problem.choosers import Problem
from ..problem.mixtures import Profile, pure
from .plan import COARSE_GRID, FINE_GRID, MEDIUM_GRID, Plan
from .status import Flag, Flags, flag
from .verify import INTEGRATION_TOLERANCE, audit, earnings, totals

RESOLUTIONS = (COARSE_GRID, MEDIUM_GRID, FINE_GRID, 2049)


class Sighting(NamedTuple):
    seen: Bool[Array, ""]
    points: tuple[Point, ...]  # One for each chooser.


class Side(NamedTuple):
    undefined: Sighting
    valley: Sighting
    robust: Bool[Array, ""]  # One peak against every mixture of two of the opposing points.
    hopeless: Bool[Array, ""]  # Against some point, the whole space is -inf.
    values: Float[Array, "row line place"]


def _opposing(domain: Domain, rows: int) -> Float[Any, "row dim"]:
    if domain.is_finite:
        return np.linspace(0, domain.levels[0] - 1, min(rows, domain.levels[0])).round()[:, None]
    return domain.grid(rows) if domain.is_interval else domain.scatter(2 * rows, seed=1)


def _lines(domain: Domain, resolution: int) -> Float[Any, "line place dim"]:
    if domain.is_discrete or domain.is_interval:
        return domain.grid(resolution)[None]
    count, along = min(resolution // 4, 64), np.linspace(0, 1, 9 if resolution < 100 else 17)[:, None]
    start, stop = domain.scatter(count, seed=2)[:, None], domain.scatter(count, seed=3)[:, None]
    return np.where(domain.continuous, (1 - along) * start + along * stop, start)


def _rivals(problem: Problem, i: int, rows: int) -> list[Float[Any, "row dim"]]:
    """Points for every chooser, against which to look at one of them."""
    if len(problem.domains) != 2:
        return [domain.shuffled(2 * rows, seed) for seed, domain in enumerate(problem.domains)]
    other = _opposing(problem.domains[1 - i], rows)
    return [np.zeros((len(other), domain.dim)) if j == i else other for j, domain in enumerate(problem.domains)]


def _at_pure_profiles(problem: Problem, rows: int, f: Callable[[Profile], Any]) -> Any:
    """`f` at every combination of a few points of two choosers, or at as many scattered profiles of more."""
    points = _rivals(problem, 0, rows**2)
    if len(problem.domains) == 2:
        few = [_opposing(domain, rows) for domain in problem.domains]
        points = [x[at] for x, at in zip(few, np.indices([len(x) for x in few]).reshape(2, -1), strict=True)]
    return jax.vmap(lambda choices: f(tuple(map(pure, choices))))(points)


def _mixes_into_a_valley(values: Float[Array, "row line place"]) -> Bool[Array, ""]:
    """Between the peaks of two rows, every mixture has one peak only if the ratio of their slopes is monotone."""
    slopes = jnp.diff(values)
    slopes = jnp.where(jnp.abs(slopes) > 1e-7 * jnp.abs(values[..., 1:]), slopes, 0)
    rising, falling = jnp.maximum(slopes, 0)[:, None], jnp.maximum(-slopes, 0)[None]
    later, earlier = rising[..., 1:] * falling[..., :-1], rising[..., :-1] * falling[..., 1:]
    return ((earlier > 0) & (later > earlier * (1 + 1e-6))).any()


def _look(problem: Problem, i: int, rows: int, resolution: int, p: Params) -> Side:
    lines, others = _lines(problem.domains[i], resolution), _rivals(problem, i, rows)

    def row(choices: list[Point]) -> Array:
        f = problem.objective(i, tuple(map(pure, choices)), p)
        return jax.vmap(f)(lines.reshape(-1, lines.shape[-1])).reshape(lines.shape[:2])

    values = jax.vmap(row)(others)

    def sighting(where: Bool[Array, "row line place"]) -> Sighting:
        # Prefer a place inside the spaces, where the fault is plainest.
        inside = ((lines > 0) & (lines < 1)).all(-1) + sum(((x > 0) & (x < 1)).all(-1)[:, None, None] for x in others)
        r, line, place = jnp.unravel_index(jnp.argmax(where * (1 + inside)), where.shape)
        points = (jnp.asarray(lines)[line, place] if j == i else jnp.asarray(x)[r] for j, x in enumerate(others))
        return Sighting(where.any(), tuple(points))

    undefined = sighting(jnp.isnan(values) | (values == jnp.inf))
    hopeless = (values == -jnp.inf).all((1, 2)).any()
    if (concave := problem.choosers[i].concave) or problem.domains[i].is_discrete:
        return Side(undefined, sighting(jnp.zeros(values.shape, bool)), jnp.array(concave), hopeless, values)
    valley = sighting(jnp.broadcast_to(has_valley(values)[..., None], values.shape))
    robust = (
        ~valley.seen & ~_mixes_into_a_valley(values[:: max(1, len(values) // 8)]) & problem.domains[i].continuous.all()
    )
    return Side(undefined, valley, robust, hopeless, values)


def _single(problem: Problem, sides: list[Side]) -> list[Bool[Array, ""]]:
    # Whoever randomises over finite actions shows the others a mixture, though her chooser is at one point.
    unmixed = [
        side.robust & (chooser.choice is None or not problem.agents[chooser.seat].actions.domain.is_discrete)
        for side, chooser in zip(sides, problem.choosers, strict=True)
    ]
    return [
        side.robust
        | (~side.valley.seen & jnp.array([*unmixed[:i], *unmixed[i + 1 :]]).all() & problem.domains[i].continuous.all())
        for i, side in enumerate(sides)
    ]


def check_plan(problem: Problem, plan: Plan, p: Params) -> Flags:
    """A coarse survey at each parameter value, of what the plan takes for granted."""
    if problem.single_peaked:  # Only whether the model is defined, at the corners and the centre.
        values = _at_pure_profiles(problem, 3, lambda profile: sum(earnings(problem, profile, p)))
        return flag(Flag.INVALID, jnp.isnan(values))
    sides = [_look(problem, i, 5, plan.resolution, p) for i in range(len(problem.choosers))]
    flags = flag(Flag.INVALID, jnp.array([side.undefined.seen for side in sides]))
    if not all(domain.is_discrete for domain in problem.domains[: len(problem.agents)]):
        flags |= flag(Flag.DEGENERATE, jnp.array([side.hopeless for side in sides[len(problem.agents) :]]))
    for i, single in enumerate(_single(problem, sides)):
        flags |= flag(Flag.SECOND_PEAK << i, ~single & plan.single[i])
    return flags


class Probe(NamedTuple):
    undefined: list[Sighting]
    valleys: list[Sighting]
    single: list[Bool[Array, ""]]
    impossible: list[Bool[Array, ""]]  # Whether the objective is -inf everywhere.
    resolution: Int[Array, ""]  # The coarsest grid that sees every peak that the finest does.
    flags: Flags  # Of the audit.
    jumps: Bool[Array, ""]  # Whether a player of a game has a payoff that jumps.


def probe(problem: Problem, level: int, p: Params) -> Probe:
    """A fine survey, from which a plan is made."""
    rows, finest = (
        (17, RESOLUTIONS[-1]) if problem.footprint < 50 else (9, RESOLUTIONS[2 if problem.footprint < 2000 else 0])
    )
    with care(Care(level, audit=False)):
        sides = [_look(problem, i, rows, finest, p) for i in range(len(problem.choosers))]
        flags = audit_widely(problem, p)[1]
    needed = [_resolution(side.values[:, 0]) for side, d in zip(sides, problem.domains, strict=True) if d.is_interval]
    resolution = jnp.array([RESOLUTIONS[0], *needed]).max()
    undefined, valleys = [s.undefined for s in sides], [s.valley for s in sides]
    impossible = [(side.values == -jnp.inf).all() for side in sides]
    players = range(len(problem.agents) * (problem.is_game and problem.roughness == JUMPY))
    jumps = jnp.array([_jumps(sides[i].values) for i in players if not problem.domains[i].is_discrete], bool).any()
    return Probe(undefined, valleys, _single(problem, sides), impossible, resolution, flags, jumps)


def _jumps(values: Float[Array, "row line place"]) -> Bool[Array, ""]:
    """Whether two steps together dwarf those on both sides. The value at a tie may lie between the branches."""
    steps = finite(jnp.abs(jnp.diff(values)))
    beside = steps[..., :-3] + steps[..., 3:] + 1e-6 * finite(jnp.abs(values)).max(-1, keepdims=True)
    return (steps[..., 1:-2] + steps[..., 2:-1] > 20 * beside).any()


def _resolution(values: Float[Array, "row place"]) -> Int[Array, ""]:
    size, needed = values.shape[-1], jnp.array(values.shape[-1])
    peaks = jnp.where(has_valley(values), grid_peaks(values).sum(-1), 0)
    for coarse in reversed([n for n in RESOLUTIONS if n < size]):
        # Half as many points must do, as other parameter values move the peaks against the grid.
        enough = (grid_peaks(values[:, :: 2 * (size - 1) // (coarse - 1)]).sum(-1) >= peaks).mean() > 0.8
        needed = jnp.where(enough & (needed <= 4 * coarse), coarse, needed)
    return needed


def audit_widely(problem: Problem, p: Params, rows: int = 5) -> tuple[Float[Array, ""], Flags]:
    """The largest relative error of an integral. One that is wrong away from the equilibria found could hide others."""
    if not problem.marks & {"approximate", "promise"}:
        return jnp.zeros(()), jnp.zeros((), int)
    values, errors, flags = _at_pure_profiles(
        problem, rows, lambda x: (jnp.stack(totals(problem, x, p)), *audit(problem, x, p))
    )
    sizes = jnp.where(jnp.isfinite(values), jnp.abs(values), 0)
    error = jnp.where(errors > 0, errors / (sizes + jnp.median(sizes, axis=0)), 0)[:, : len(problem.choosers)].max()
    return error, jnp.bitwise_or.reduce(flags) | flag(Flag.INTEGRATION, error > 100 * INTEGRATION_TOLERANCE)
