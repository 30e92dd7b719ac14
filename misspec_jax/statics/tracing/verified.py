"""Verify and describe traced points as `solve` does, and find where stability changes between them."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from ...equilibrium.judge import Anchor, examine
from ...equilibrium.many.tiles import tile_size
from ...equilibrium.plan import BRISK, Plan, deepen
from ...equilibrium.results import Players
from ...equilibrium.status import Flag
from ...numerics.control import care
from ...numerics.spaces import Params
from ...problem.choosers import Problem
from ...problem.mixtures import Profile
from .arcs import Arc, Tracer
from .rows import Rows

_REGRET = 1e-8


class Verified(NamedTuple):
    players: Players
    holds: Bool[Any, " row"]
    flags: Any


def verify_one(problem: Problem, plan: Plan, profile: Profile, p: Params) -> tuple[Verified, Anchor]:
    with care(plan.care):
        judged, standings = examine(problem, plan, profile, p)
    holds = jnp.array([s.gap <= s.noise + _REGRET * s.scale for s in standings]).all()
    faults = judged.flags & ~int(Flag.DEGENERATE | Flag.UNRESOLVED | Flag.OVERFLOW | Flag.UNDERFLOW)
    players = tuple(replace(x, component=jnp.where(x.isolated, 0, -1)) for x in judged.players)
    return Verified(players, holds & (faults == 0), faults), judged.anchor


def _verify(problem: Problem, plan: Plan, profiles: Profile, fixed: Params, moving: dict[str, Array]) -> Verified:
    return jax.vmap(lambda profile, own: verify_one(problem, plan, profile, {**fixed, **own})[0])(profiles, moving)


def verify(tracer: Tracer, rows: Rows, moving: dict[str, np.ndarray] | None = None) -> Verified:
    """`moving` has the parameters of each row, if they are not those of the tracer's line."""
    line, count = tracer.line, len(rows.t)
    t = np.clip(rows.t, 1e-12, 1 - 1e-12)
    moving = moving or {name: line.start[name] + np.multiply.outer(t, x) for name, x in line.motion.items()}
    size, program = (
        min(128, tile_size(tracer.problem, tracer.plan, count)),
        tracer.problem.program(_verify, tracer.plan),
    )
    chunks = np.resize(np.arange(count), (-(-count // size), size))
    parts = [program(rows.take(at).profile, line.start, {n: x[at] for n, x in moving.items()}) for at in chunks]
    return jax.tree.map(lambda *x: np.concatenate(x)[:count], *parts)


def wider(tracer: Tracer, flags: Any) -> Plan | None:
    """A plan without the assumption that these flags refute."""
    deeper = deepen(tracer.problem, tracer.plan, BRISK, int(np.bitwise_or.reduce(np.ravel(flags))))
    return deeper and replace(deeper[0], capacity=1)


def change_of_stability(tracer: Tracer, arc: Arc, first: int, last: int, before: int) -> Rows:
    """Between two rows of opposite stability. In a narrow band it is undetermined, so both edges are found."""

    def at(share: float) -> Rows:
        row = min(int(place := first + share * (last - first)), last - 1)
        chord = arc.places[row + 1] - arc.places[row]
        foothold = tracer.land(arc.regime, arc.places[row] + (place - row) * chord, chord)[0]
        return tracer.rows(arc.regime, foothold.place[None])

    def edge(threshold: float) -> float:
        low, high = 0.0, 1.0
        for _ in range(32):
            verdict = before * verify(tracer, at(middle := (low + high) / 2)).players[0].stability[0]
            low, high = (middle, high) if verdict > threshold else (low, middle)
        return low

    return at((edge(0.5) + edge(-0.5)) / 2)
