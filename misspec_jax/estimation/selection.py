"""All equilibria at many parameter values: which of them a rule allows, and how each moves with the parameters."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..equilibrium.derivative import attach
from ..equilibrium.judge import Anchor, Found
from ..equilibrium.many.points import Points
from ..equilibrium.many.report import Report, each_equilibrium
from ..equilibrium.many.search import choose_plan, search_from, surveyed
from ..equilibrium.many.tiles import Runner
from ..equilibrium.plan import FINE
from ..equilibrium.results import Equilibrium, Players, assemble
from ..equilibrium.status import Stability
from ..numerics.control import Care, care
from ..numerics.errors import ModelError
from ..numerics.spaces import Params
from ..problem.agent import Agent
from ..problem.choosers import Problem
from ..problem.parameters import unknown
from ..problem.primitives import blame
from ..statics.labels import Entry, gathered, scattered
from ..statics.quantities import call
from .columns import as_row
from .population import Play, has_aggregates

Rule = str | Callable[..., Any] | None
RULES = ("best", "stable", "lowest", "highest")
_TILE = 32
_TIE = 1e-9


def read_rule(rule: Any) -> Rule:
    if rule is None or callable(rule) or (isinstance(rule, str) and rule in RULES):
        return rule
    raise ModelError(f"`equilibrium`: {unknown(rule, RULES, 'rule')} Or give a function of an equilibrium.")


def _play(agent: Agent, player: Equilibrium, with_units: bool, p: Params) -> Play:
    side: Any = agent.single if agent.axis else agent.actions
    weights, actions = jax.tree.map(
        lambda x: x.swapaxes(0, 1) if agent.axis else x[:, None], (player.weights, player.actions)
    )
    if side.domain.is_finite:
        return Play(weights, None, None)
    atoms, units = jax.vmap(jax.vmap(lambda a: (as_row(a), side.space.coordinates(a, p))))(actions)
    has_cutoffs = agent.single.domain.is_finite
    return Play(weights, None if has_cutoffs else atoms, units if with_units or has_cutoffs else None)


@dataclass(frozen=True)
class _Expansions(Report):
    """Each agent's mixture, to second order in the estimated entries."""

    wrt: tuple[Entry, ...]
    rank: Callable[..., Any] | None

    def _rank(self, problem: Problem, setting: Care, players: Players, p: Params) -> Array:
        with care(setting):
            value = call(self.rank, "equilibrium", assemble(players, problem.is_game), p) if self.rank else 0.0
        with blame("equilibrium"):
            if (value := jnp.asarray(value)).shape:
                raise ModelError(f"it must return one number, or true or false, but gave shape {value.shape}.")
        return jnp.where(value, 0.0, -jnp.inf) if value.dtype == bool else value.astype(float)

    def _of_one(self, problem: Problem, setting: Care, players: Players, anchor: Anchor, p: Params) -> dict[str, Array]:
        def mixtures(vector: Array) -> tuple[dict[str, Array], dict[str, Array]]:
            fields, moved = {}, scattered(p, self.wrt, vector)
            for agent, player in zip(problem.agents, attach(problem, setting, players, anchor, moved), strict=True):
                play = _play(agent, player, has_aggregates(problem), moved)._asdict()
                fields |= {f"{name} {agent.seat}": x for name, x in play.items() if x is not None}
            return fields, fields

        def slopes(vector: Array) -> tuple[Any, Any]:
            first, values = jax.jacfwd(mixtures, has_aux=True)(vector)
            return first, (values, first)

        def joined(value: Array, first: Array, second: Array) -> Array:
            return jnp.concatenate([value[..., None], first, second.reshape(*value.shape, -1)], -1)

        second, lower = jax.jacfwd(slopes, has_aux=True)(jnp.asarray(gathered(p, self.wrt)))
        traits = {name: getattr(players[0], name) for name in ("stability", "isolated")}
        return jax.tree.map(joined, *lower, second) | traits | {"rank": self._rank(problem, setting, players, p)}

    def measure(self, problem: Problem, setting: Care, found: Found, p: Params) -> dict[str, Array]:
        return each_equilibrium(lambda *one: self._of_one(problem, setting, *one), found, p)


class Solved(NamedTuple):
    equilibria: Int[np.ndarray, " point"]
    status: Int[np.ndarray, " point"]
    coverage: Int[np.ndarray, " point"]
    allowed: Bool[np.ndarray, "point slot"]
    stability: Float[np.ndarray, "point slot"]
    isolated: Float[np.ndarray, "point slot"]
    plays: tuple[Play, ...]  # Batched over points and slots.


class Solver:
    """The search of `sweep`, with one plan for all calls so that it compiles once.

    A point is a vector of the `estimated` entries and then the `covariates`. The plan suits those of `typical`.
    """

    def __init__(
        self,
        problem: Problem,
        p: Params,
        estimated: tuple[Entry, ...],
        covariates: tuple[Entry, ...],
        rule: Rule,
        typical: Float[np.ndarray, "point entry"],
    ):
        self.problem, self.p, self.entries, self.rule = problem, p, estimated + covariates, rule
        self._report = _Expansions(estimated, rule if callable(rule) else None)
        self.plan = replace(choose_plan(self._runner(typical[surveyed(len(typical))])), hasty=False)

    def _runner(self, vectors: Float[np.ndarray, "point entry"]) -> Runner:
        swept = spread(self.p, self.entries, vectors)
        fixed = {name: x for name, x in self.p.items() if name not in swept}
        return Runner(self.problem, Points(swept, False), fixed, self._report, largest=_TILE)

    def __call__(self, vectors: Float[np.ndarray, "point entry"]) -> Solved:
        collected = search_from(self._runner(vectors), (self.plan, FINE))
        fields = {name: np.moveaxis(x, -1, 0) for name, x in collected.finish().items()}
        count, status, coverage = (collected.summary[name] for name in ("count", "status", "coverage"))
        plays = tuple(_trimmed(fields, agent.seat) for agent in self.problem.agents)
        return Solved(
            count, status, coverage, self._allowed(fields, count), fields["stability"], fields["isolated"], plays
        )

    def _allowed(self, fields: dict[str, np.ndarray], count: np.ndarray) -> Bool[np.ndarray, "point slot"]:
        rank, slots = fields["rank"], np.arange(fields["rank"].shape[1])
        listed = slots < count[:, None]
        if self.rule in ("lowest", "highest"):
            return listed & (slots == (0 if self.rule == "lowest" else count[:, None] - 1))
        if self.rule == "stable":  # One whose stability is not known cannot be ruled out.
            return listed & (fields["stability"] != Stability.UNSTABLE)
        if np.isnan(rank[listed]).any():
            raise ModelError("The function given as `equilibrium` is NaN at some equilibrium. Define it everywhere.")
        top = np.where(listed, rank, -np.inf).max(1, keepdims=True)
        return listed & (rank > -np.inf) & np.isclose(rank, top, rtol=_TIE, atol=0)


def _trimmed(fields: dict[str, np.ndarray], seat: int) -> Play:
    """Without the atoms that no equilibrium uses."""
    play = Play(fields[f"weights {seat}"], fields.get(f"atoms {seat}"), fields.get(f"units {seat}"))
    if play.atoms is None and play.units is None:
        return play
    used = 1 + np.flatnonzero((play.weights[..., 0] > 0).any((0, 1, 3))).max(initial=0)
    return jax.tree.map(lambda x: x[:, :, :used], play)


def spread(p: Params, entries: tuple[Entry, ...], vectors: Float[np.ndarray, "point entry"]) -> dict[str, np.ndarray]:
    """The parameters that the entries belong to, at each of many vectors."""
    unset = {name: np.full(p[name].shape, -1) for name, _ in entries}
    places = scattered(unset, entries, np.arange(vectors.shape[1]))
    return {name: np.where(at < 0, p[name], vectors[:, at]) for name, at in places.items()}
