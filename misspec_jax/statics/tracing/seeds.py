"""The equilibria that a global search finds along a line, from which branches are traced."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ...equilibrium.judge import Found
from ...equilibrium.many.points import Points
from ...equilibrium.many.report import Report
from ...equilibrium.many.search import search_many
from ...equilibrium.many.tiles import Runner
from ...equilibrium.plan import Plan
from ...numerics.control import Care
from ...numerics.spaces import Params
from ...numerics.structure import SMOOTH
from ...problem.choosers import Problem
from ...problem.mixtures import Mixture
from .arcs import Tracer
from .curve import Line
from .rows import Measure, Rows

TRAITS = ("stability", "regular", "isolated", "unique_belief")


@dataclass(frozen=True)
class _Profiles(Report):
    @property
    def differentiates(self) -> bool:
        return False

    def measure(self, problem: Problem, setting: Care, found: Found, p: Params) -> dict[str, Array]:
        return describe(found)


def describe(found: Found) -> dict[str, Any]:
    fields = {name: jnp.stack([getattr(x, name) for x in found.players]).min(0) for name in TRAITS}
    kinks = [(k.offset > 0) | (k.cliff is not None and k.cliff) for k in found.anchors.kinks if k is not None]
    fields["bent"] = jnp.concatenate([fields["regular"][:, None] & False, *kinks], 1).any(1)
    for i, mixture in enumerate(found.anchors.profile):
        fields |= {f"atoms{i}": mixture.atoms, f"weights{i}": mixture.weights}
    return fields


class Seeds(NamedTuple):
    rows: Rows
    traits: dict[str, Float[np.ndarray, " row"]]  # What the search says of each.

    @classmethod
    def of(cls, t: Any, fields: dict[str, Any]) -> "Seeds":
        mixtures = (
            Mixture(fields[f"atoms{i}"], fields[f"weights{i}"]) for i in range(sum("atoms" in x for x in fields))
        )
        return cls(Rows(t, tuple(mixtures)), {name: 1.0 * fields[name] for name in (*TRAITS, "bent")})

    def take(self, index: Any) -> "Seeds":
        return Seeds(self.rows.take(index), {name: x[index] for name, x in self.traits.items()})

    def resized(self, slots: tuple[int, ...]) -> "Seeds":
        return self._replace(rows=self.rows.resized(slots))

    @property
    def is_lone(self) -> Bool[np.ndarray, " row"]:
        """Whether its conditions fix both its actions and its beliefs."""
        return (self.traits["isolated"] == 1) & (self.traits["unique_belief"] == 1)


class Survey(NamedTuple):
    seeds: Seeds
    plans: set[Plan]
    statuses: np.ndarray
    coverages: np.ndarray


def survey(problem: Problem, line: Line, t: Float[np.ndarray, " value"]) -> Survey:
    swept = {name: line.start[name] + np.multiply.outer(t, change) for name, change in line.motion.items()}
    fixed = {name: x for name, x in line.start.items() if name not in swept}
    collected = search_many(Runner(problem, Points(swept, False), fixed, _Profiles(), largest=64))
    fields, summary = collected.finish(), collected.summary
    points, slots = np.nonzero(summary["count"][:, None] > np.arange(len(fields["bent"])))
    seeds = Seeds.of(t[points], {name: np.moveaxis(x, -1, 0)[points, slots] for name, x in fields.items()})
    return Survey(seeds, collected.plans, summary["status"], summary["coverage"])


def tracer_for(problem: Problem, line: Line, plans: set[Plan], seeds: Seeds) -> Tracer:
    """With the assumptions that all the searches could make, and room for more atoms than the seeds use."""
    plan = Plan(
        single=tuple(map(all, zip(*(x.single for x in plans), strict=True))),
        careful=any(x.careful for x in plans),
        capacity=1,
        watchful=False,
        resolution=max(x.resolution for x in plans),
        level=max(x.level for x in plans),
    )
    plan = replace(plan, careful=plan.careful or not all(plan.single))
    used = [int((mixture.weights > 0).sum(1).max(initial=1)) for mixture in seeds.rows.profile]
    slots = tuple(
        1 if single else min(max(n + 1, 3), domain.levels[0] if domain.is_finite else n + 2)
        for single, n, domain in zip(plan.single, used, problem.domains, strict=True)
    )
    bends = problem.roughness > SMOOTH or bool(seeds.traits["bent"].any())
    return Tracer(Measure.of(problem, seeds.rows.resized(slots)), plan, bends, slots, line)
