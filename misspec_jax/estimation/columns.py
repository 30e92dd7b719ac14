"""The columns that a model's data may have, and which of them it has."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PyTree

from ..numerics.control import Care, care
from ..numerics.errors import ModelError
from ..numerics.spaces import Params
from ..numerics.stages import seen_example
from ..output.cells import entries, named_leaves
from ..problem.agent import Agent
from ..problem.choosers import Problem
from ..problem.game import Solvable
from ..problem.mixtures import pure
from ..statics.labels import Entry, read_entry


class Shaped(NamedTuple):
    """An action or an outcome as a row of numbers."""

    names: tuple[str, ...]
    tree: Any
    leaves: tuple[jax.ShapeDtypeStruct, ...]

    @classmethod
    def of(cls, name: str, example: PyTree) -> "Shaped":
        names = [label for part, x in named_leaves(name, example) for label, _ in entries(part, np.empty(x.shape), 0)]
        leaves, tree = jax.tree.flatten(example)
        return cls(tuple(names), tree, tuple(leaves))

    @property
    def whole(self) -> list[str]:
        """The names of the entries that are integers."""
        is_whole = [x.dtype != float for x in self.leaves for _ in range(x.size)]
        return [name for name, chosen in zip(self.names, is_whole, strict=True) if chosen]

    def read(self, cells: Mapping[str, Array]) -> PyTree:
        return self.build(jnp.stack([cells[name] for name in self.names]))

    def build(self, row: Float[Array, " entry"]) -> PyTree:
        parts = jnp.split(row, np.cumsum([x.size for x in self.leaves])[:-1])
        return self.tree.unflatten(x.reshape(y.shape).astype(y.dtype) for x, y in zip(parts, self.leaves, strict=True))


def as_row(point: PyTree) -> Float[Array, " entry"]:
    return ravel_pytree(point)[0]


class Seat(NamedTuple):
    """One agent's columns."""

    action: Shaped
    outcome: Shaped | None  # None without `truth`.
    is_finite: bool
    signal: str | None  # The column of a finite signal, or of the state.


def some_parameters(agent: Agent, key: Array, p: Params) -> Params:
    """With a signal and aggregates that may occur."""
    strategies = [jnp.full(side.domain.dim, 0.5) * side.domain.continuous for side in agent.everyone]
    plays = tuple(side.play(pure(u)) for side, u in zip(agent.everyone, strategies, strict=True))
    return agent.encounter(strategies, agent.draw_signals(key, p), agent.world(agent.expectation(plays, p), p))[1]


def seats_of(problem: Problem, p: Params) -> tuple[Seat, ...]:
    def examples(p: Params) -> list[tuple[Any, Any]]:
        us = [jnp.zeros(agent.single.domain.dim) for agent in problem.agents]
        with care(Care(0, audit=False)):
            ps = [some_parameters(agent, jax.random.key(0), p) for agent in problem.agents]
            return [
                (
                    agent.single.point(u, p),
                    agent.given.truth and seen_example(agent.given.law("truth", agent.action(us, p), p=own)),
                )
                for agent, u, own in zip(problem.agents, us, ps, strict=True)
            ]

    seats = []
    for agent, (action, outcome) in zip(problem.agents, jax.eval_shape(examples, dict(p)), strict=True):
        tag = f"[{agent.seat}]" * problem.is_game
        seen = Shaped.of(f"outcome{tag}", outcome) if jax.tree.leaves(outcome) else None
        signal = agent.axis and agent.axis + tag
        seats.append(Seat(Shaped.of(f"action{tag}", action), seen, agent.single.domain.is_finite, signal))
    return tuple(seats)


def observable(seats: Sequence[Seat]) -> list[str]:
    names = [name for seat in seats for part in (seat.action, seat.outcome) if part for name in part.names]
    return names + [seat.signal for seat in seats if seat.signal]


def observed(problem: Problem, seats: Sequence[Seat], present: Collection[str]) -> tuple[str, ...]:
    """The columns of actions and outcomes that the data has, if a likelihood can be formed from them."""
    for agent, seat in zip(problem.agents, seats, strict=True):
        for part in (seat.action if seat.is_finite else None, seat.outcome):
            if part and 0 < len(absent := [x for x in part.names if x not in present]) < len(part.names):
                raise ModelError(f"The data lacks the column {absent[0]!r}. Give all of {part.names}, or none.")
        if agent.axis == "state" and seat.signal not in present:
            raise ModelError("The data of an MDP needs the column 'state'. Its 'outcome' is the next state.")
        domain = agent.single.domain
        if not seat.is_finite and not domain.continuous.all() and set(seat.action.names) & set(present):
            raise ModelError("estimate needs observed `actions` that are all Finite or all continuous.")
    names = tuple(name for name in observable(seats) if name in present)
    if not set(names) - {seat.signal for seat in seats}:
        raise ModelError(f"The data has no actions and no outcomes. Their columns are: {', '.join(observable(seats))}.")
    return names


def covariates(model: Solvable, columns: Sequence[str], estimated: Sequence[Entry], params: Any) -> tuple[Entry, ...]:
    """The entries that the columns set. No entry may be set twice."""
    taken: dict[str, list[tuple[int, ...]]] = {}
    varied = tuple(read_entry(model, column) for column in columns)
    for name, at in (*estimated, *varied):
        if any(at == other or not at or not other for other in taken.setdefault(name, [])):
            label = f"{name}{list(at) or ''}"
            raise ModelError(f"Parameter {label!r} is named twice among `bounds` and the columns of the data.")
        taken[name].append(at)
    for name, at in varied:
        if not at and name in (params or {}):
            raise ModelError(f"Parameter {name!r} is both a column and fixed in `params`. Remove one of the two.")
    return varied
