"""Take one equilibrium to other parameter values, along its branch."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from ...equilibrium.diagnose import raise_for_flags
from ...equilibrium.judge import Anchor, Found
from ...equilibrium.plan import Plan
from ...equilibrium.results import Players
from ...equilibrium.solve import solve_now
from ...numerics.control import take
from ...numerics.errors import ModelError
from ...problem.choosers import Problem
from .arcs import Tracer
from .curve import Line
from .rows import Rows
from .seeds import Seeds, describe, tracer_for
from .verified import verify_one, wider


class Position(NamedTuple):
    p: dict[str, Any]
    players: Players
    anchor: Anchor

    @classmethod
    def of(cls, p: dict[str, Any], found: Found, slot: int) -> "Position":
        return cls(p, *take(jax.device_get((found.players, found.anchors)), slot))


@dataclass
class Follower:
    problem: Problem
    plan: Plan
    seeds: Seeds | None  # None in a wide problem, which has one equilibrium and so needs no path.

    @classmethod
    def start(cls, problem: Problem, p: dict[str, Any], slot: int | None) -> tuple["Follower", Position]:
        plan, _, found = solve_now(problem, p)
        count = int(found.size)
        if (
            not isinstance(slot := 0 if slot is None and count == 1 else slot, int | np.integer)
            or not -count <= slot < count
        ):
            raise ModelError(
                f"There are {count} equilibria at the start. `equilibrium` must be a place from 0 to {count - 1}."
            )
        fields = {name: x[[slot % count]] for name, x in jax.device_get(describe(found)).items()}
        return cls(problem, plan, None if problem.is_wide else Seeds.of(np.zeros(1), fields)), Position.of(
            p, found, slot % count
        )

    def move(self, position: Position, goal: dict[str, Any]) -> tuple[Position, str]:
        """Where it gets to on the straight way to `goal`, and the event if its branch ends first."""
        if self.seeds is None:
            found = solve_now(self.problem, goal)[2]
            return (Position.of(goal, found, 0), "") if found.size else (position, "end")
        line = Line(position.p, {name: goal[name] - x for name, x in position.p.items() if goal[name] is not x})
        start = Rows(np.zeros(1), jax.tree.map(lambda x: x[None], position.anchor.profile))
        while True:
            seeds = Seeds(start, self.seeds.traits)
            tracer: Tracer = tracer_for(self.problem, line, {self.plan}, seeds)
            row, ending = tracer.carry(start.resized(tracer.slots).take(0))
            p = line.at(row.t) if ending else goal
            verified, anchor = jax.device_get(self.problem.program(verify_one, tracer.plan)(row.profile, p))
            if (plan := wider(tracer, verified.flags)) is None:
                break
            self.plan = plan
        raise_for_flags(self.problem, int(verified.flags))
        return (Position(p, verified.players, anchor), ending) if verified.holds or ending else (position, "end")
