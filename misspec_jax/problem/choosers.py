"""The form in which the engine sees every problem: a game between choosers.

A chooser picks from a space to maximise an objective that depends on everyone's mixtures. An agent is two of them:
she maximises expected payoff, and her statistician maximises minus the KL divergence. The choosers of actions come
first, in the order of the players.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from ..numerics.ascent import Scalar
from ..numerics.control import is_traced
from ..numerics.domain import Domain, Point
from ..numerics.errors import ModelError
from ..numerics.spaces import Params
from .agent import Agent
from .choice import Choice
from .mixtures import Mixture, Profile, pure
from .parameters import Lookup


@dataclass(frozen=True)
class Chooser:
    seat: int  # Of the agent whom it serves.
    domain: Domain
    choice: Choice | None  # None for a statistician.
    curvature: int = 0  # Of a statistician's objective in play: 0 if linear, 1 if its best fit moves one way, else 2.

    @property
    def concave(self) -> bool:
        return self.choice is not None and self.choice.concave

    @property
    def linear(self) -> bool:
        """Whether its objective is linear in the others' mixtures."""
        return not self.curvature if self.choice is None else self.choice.linear

    @property
    def monotone(self) -> bool:
        """Whether a mixture of two neighbouring points of another chooser pulls it to somewhere between them."""
        return self.linear or self.curvature == 1

    @property
    def has_barrier(self) -> bool:
        """Whether its bounds are only ever reached by underflow."""
        return self.choice is not None and self.choice.full_support


@dataclass(frozen=True, eq=False)
class Problem:
    agents: tuple[Agent, ...]
    choices: tuple[Choice, ...]
    choosers: tuple[Chooser, ...]
    single_peaked: bool  # The user's promise.
    kind: Callable[..., Agent] = Agent  # What built the agents.
    roughness: float = 0  # Whether the user's functions are SMOOTH, or may be KINKED or JUMPY.
    marks: frozenset[str] = frozenset()  # What they hold: "argmax", a "promise" made to one, anything "approximate".
    footprint: int = 1  # The largest array in one evaluation of an objective.
    turns: tuple[int, ...] = ()  # An order in which each chooser depends on earlier ones alone, if there is one.
    compiled: dict[Any, Any] = field(default_factory=dict)  # Programs live and die with the model.

    @property
    def domains(self) -> tuple[Domain, ...]:
        return tuple(chooser.domain for chooser in self.choosers)

    @property
    def is_game(self) -> bool:
        return self.agents[0].in_game

    @property
    def is_finite(self) -> bool:
        """Whether tables say everything."""
        return all(chooser.domain.is_finite and not chooser.curvature for chooser in self.choosers)

    @property
    def is_bimatrix(self) -> bool:
        return len(self.choosers) == 2 and self.is_finite

    @property
    def is_wide(self) -> bool:
        return any(domain.is_wide for domain in self.domains)

    def require_plain(self, verb: str) -> None:
        if not all(agent.is_plain for agent in self.agents):
            raise ModelError(f"{verb} is not available for an MDP, or for a model with a `signal` or `aggregates`.")

    def statistician(self, seat: int) -> int | None:
        """The chooser of an agent's belief. A player with only one possible belief has none."""
        return next((i for i, c in enumerate(self.choosers) if c.choice is None and c.seat == seat), None)

    def held(self, seat: int, profile: Profile) -> Mixture:
        return pure(jnp.zeros(1)) if (i := self.statistician(seat)) is None else profile[i]

    def plays(self, profile: Profile, p: Params) -> Profile:
        """How each agent acts, over her own space of actions."""
        return tuple(self.choices[a.seat].played(profile[a.seat], a.actions.domain, p) for a in self.agents)

    def objective(self, i: int, profile: Profile, p: Params) -> Callable[[Point], Scalar]:
        chooser, plays = self.choosers[i], self.plays(profile, p)
        agent, choice = self.agents[chooser.seat], chooser.choice
        if choice is None:
            divergence = agent.misfits(plays, p)
            return lambda t: -divergence(t)
        return choice.objective(agent, self.held(i, profile), plays, p)

    def welfare(self, profile: Profile, p: Params) -> list[Scalar]:
        """Each agent's payoff under the truth; NaN if the model does not say."""
        return [a.welfare(self.held(a.seat, profile), self.plays(profile, p), p) for a in self.agents]

    def written(self, profile: Profile, p: Params) -> Any:
        """What the user's own functions return, at every combination of atoms."""
        plays = self.plays(profile, p)

        def of(agent: Agent) -> Any:
            held = self.held(agent.seat, profile)
            primitives = agent.everywhere(agent.written, held, plays, p)
            return primitives, self.choices[agent.seat].written(agent, held, plays, p)

        return [of(agent) for agent in self.agents]

    def is_valid(self, p: Params) -> Bool[Array, ""]:
        spaces = [side.space for agent in self.agents for side in (agent.actions, agent.beliefs) if side.space]
        checks = [part.is_valid(p) for part in (*spaces, *self.choices)]
        return jax.tree.reduce(jnp.logical_and, [*checks, *(~jnp.isnan(value).any() for value in p.values())])

    def validate(self, p: Params) -> None:
        for agent, choice in zip(self.agents, self.choices, strict=True):
            with agent.blamed():
                for side in (agent.actions, agent.beliefs):
                    if side.space is not None:
                        side.space.validate(Lookup(p), side.field)
                if not is_traced(valid := choice.is_valid(p)) and not valid:
                    raise ModelError(f"`choice` is not valid. {choice.requirement}")

    def program(self, function: Callable[..., Any], *settings: Any) -> Callable[..., Any]:
        """`function(problem, *settings, ...)`, compiled once for these settings."""
        key = (function, *settings)
        if key not in self.compiled:
            self.compiled[key] = jax.jit(lambda *arguments: function(self, *settings, *arguments))
        return self.compiled[key]
