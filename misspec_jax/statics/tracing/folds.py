"""Events as solutions of extended systems: their derivatives, and the curve of a fold in two parameters.

At a fold the equations F(x, t) = 0 hold, and F_x v = 0 for a unit vector v. At a corner or a change of support they
hold together with one more, that the margin is zero.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ...equilibrium.conditions import find_kinks
from ...equilibrium.plan import Plan
from ...equilibrium.status import Status
from ...numerics.argmax import maximise
from ...numerics.continuation import Curve, Stop, Walk, walk
from ...numerics.control import care
from ...numerics.domain import EDGE
from ...numerics.implicit import displacement
from ...numerics.linear import Vector, value_and_jacobian
from ...numerics.spaces import Params
from ...problem.choosers import Problem
from .arcs import Arc, Tracer
from .curve import Chart, Line, Regime, System

_MOST_WALKS = 100


def _equations(system: System, x: Vector, p: Params, motion: Params) -> tuple[Vector, Array, Any]:
    """Just inside the bounds, where they can be differentiated again."""
    position = x * system.regime.scale
    position += jax.lax.stop_gradient(
        jnp.where(system.chart.continuous, jnp.clip(position, EDGE, 1 - EDGE) - position, 0)
    )
    profile, local = system.local(position, p, motion)
    return *system.equations(position, local), (profile, local)


def _at_fold(system: System, x: Vector, v: Vector, p: Params, motion: Params) -> Vector:
    residual, matrix, _ = _equations(system, x, p, motion)
    return jnp.concatenate([residual, matrix[:, :-1] @ v, (1 - v @ v)[None]])


def _shift(problem: Problem, plan: Plan, bends: bool, margin: int | None, arc_end: Any, line: Line) -> Array:
    """Zero, with the derivatives of the event's t."""
    regime, place = arc_end[:2]
    chart, size = Chart(problem, regime.profile), len(place) - 1

    def conditions(step: Vector, inputs: Any) -> Vector:
        (regime, place, tangent, rival), kinks, line = inputs
        system, x, p = (
            System(chart, plan, bends, regime, kinks),
            place[:-1] + step[:size],
            line.at(place[-1] + step[-1]),
        )
        with care(plan.care):
            if margin is None:
                return _at_fold(system, x, tangent[:-1] + step[size:-1], p, line.motion)
            residual, _, (profile, local) = _equations(system, x, p, line.motion)
            if margin < size:
                return jnp.append(residual, jnp.where(regime.held[margin], local.residual[margin], step[margin]))
            i = system.rivals()[margin - size - 1]
            f, domain = problem.objective(i, profile, p), problem.domains[i]
            best = maximise(f, domain, known=rival)
            return jnp.append(residual, f(best) - f(profile[i].atoms[jnp.argmax(profile[i].weights)]))

    with care(plan.care):
        profile = chart.profile(regime.profile, chart.clipped(place[:-1] * regime.scale))
        kinks = find_kinks(problem, profile, jax.lax.stop_gradient(line.at(place[-1])), bends)
        moves = System(chart, plan, bends, regime).moving(place[:-1] * regime.scale)
    free = jnp.concatenate([moves, *[jnp.ones(size, bool)] * (margin is None), jnp.ones(1, bool)])
    return displacement(conditions, free, (arc_end, kinks, line))[-1]


def shift(tracer: Tracer, arc: Arc, line: Line) -> Array | None:
    """For the event at the end of an arc; None if it has no derivatives."""
    ending, size = arc.last, tracer.chart.layout.size
    if ending.kind != "fold" and len(ending.margins) != 1:
        return None
    margin = ending.margins[0] if ending.margins else None
    rival = (
        np.zeros(0)
        if margin is None or margin < size
        else [x for points in ending.rivals for x in points][margin - size - 1]
    )
    program = tracer.problem.program(_shift, tracer.plan, tracer.bends, margin)
    return program((arc.regime, arc.places[-1], arc.tangents[-1], rival), line)


def _walk(problem: Problem, plan: Plan, bends: bool, regime: Regime, lines: tuple[Line, Params], *start: Array) -> Walk:
    """The unknowns are x, v, t and the second parameter's own fraction s."""
    system, size, (line, across) = System(Chart(problem, regime.profile), plan, bends, regime), len(regime.held), lines

    def line_at(s: Array) -> Line:
        return Line(Line(line.start, dict(across)).at(s), line.motion)

    def place_of(z: Vector) -> Vector:
        return jnp.append(z[:size], z[-2])

    @jax.jit
    def linearise(z: Vector) -> Any:
        def residual(z: Vector) -> Vector:
            return _at_fold(system, z[:size], z[size:-2], line_at(z[-1]).at(z[-2]), line.motion)

        inside = z.at[-2:].set(jnp.clip(z[-2:], EDGE, 1 - EDGE))
        values, slopes = value_and_jacobian(residual, inside)
        rests = jnp.pad(~system.moving(z[:size] * regime.scale), (0, size + 2))
        matrix = jnp.where(rests[:-1, None], jnp.eye(2 * size + 2)[:-1], jnp.where(rests, 0, -slopes))
        return values - matrix @ (z - inside), matrix, system.linearise(place_of(z), line_at(inside[-1]))[2]

    def margins(z: Vector, seen: Any) -> tuple[Vector, Any]:
        own, details = system.margins(place_of(z), seen)
        return jnp.append(own, jnp.minimum(z[-1], 1 - z[-1])), details

    def move(z: Vector, step: Vector) -> Vector:
        return (z + step).at[:size].set(system.move(place_of(z), place_of(step))[:-1])

    with care(plan.care):
        return walk(Curve(linearise, margins, move), *start)


class FoldPath(NamedTuple):
    places: np.ndarray  # Of the equilibria, as on an arc.
    across: np.ndarray  # The second parameter's fraction.
    marks: list[tuple[str, int]]  # Events, by row.
    status: Status


def _one_way(
    tracer: Tracer, regime: Regime, across: Params, start: np.ndarray, normal: np.ndarray
) -> tuple[np.ndarray, list[tuple[str, int]], str]:
    rows, marks, turns, size = [start[None]], [], [], len(regime.held)
    for _ in range(_MOST_WALKS):
        program = tracer.problem.program(_walk, tracer.plan, tracer.bends)
        done = jax.device_get(program(regime, (tracer.line, across), start, normal))
        if done.stop == Stop.INFEASIBLE:
            break
        rows.append(done.places[1 : done.size])
        start, normal, row = done.end.place, done.end.tangent, sum(map(len, rows)) - 1
        ending = tracer.ending(
            done._replace(
                end=done.end._replace(margins=done.end.margins[:-1]), distances=np.delete(done.distances, -3)
            ),
            regime,
        )
        if done.distances[-3] < 1e-8 or ending.kind == "range":
            return np.vstack(rows), marks, "range"
        if done.stop == Stop.MARGIN and ending.kind == "fold":
            if any(np.abs(np.delete(start - turn, np.s_[size:-2])).max() < 1e-6 for turn in turns):
                return np.vstack(rows), marks, "closed"
            turns.append(start)
            marks += [("cusp", row)] * bool(abs(normal[-2]) < 1e-6)
        elif done.stop != Stop.NOT_YET:
            kind = "branch_point" if done.stop == Stop.SINGULAR else ending.kind.replace("stall", "end")
            return np.vstack(rows), [*marks, (kind, row)], kind
    return np.vstack(rows), marks, "lost"


def follow_fold(tracer: Tracer, arc: Arc, across: Params, s: float) -> FoldPath:
    """Both ways from the fold at the end of an arc. The tracer's line starts where the second parameter is lowest."""
    place, tangent = arc.places[-1], arc.tangents[-1]
    start, size = np.concatenate([place[:-1], tangent[:-1], [place[-1], s]]), len(place) - 1
    forth, marks, outcome = _one_way(tracer, arc.regime, across, start, np.eye(len(start))[-1])
    outcomes = {outcome}
    if outcome == "closed":  # It has gone on from the start to its first turn twice.
        first = int(np.abs(np.delete(forth[:-1] - forth[-1], np.s_[size:-2], 1)).max(1).argmin())
        forth, marks = forth[first:], [(kind, row - first) for kind, row in marks]
    else:
        back, earlier, outcome = _one_way(tracer, arc.regime, across, start, -np.eye(len(start))[-1])
        shifted = len(back) - 1
        marks = [
            *((kind, shifted - row) for kind, row in earlier[::-1]),
            *((kind, shifted + row) for kind, row in marks),
        ]
        forth, outcomes = np.vstack([back[:0:-1], forth]), {*outcomes, outcome}
    status = Status.INCOMPLETE if outcomes & {"lost", "end"} else Status.OK
    return FoldPath(np.column_stack([forth[:, :size], forth[:, -2]]), np.clip(forth[:, -1], 0, 1), marks, status)
