"""The form in which the engine sees every problem: a game between choosers.

A chooser picks from a space to maximise an objective that depends on everyone's mixtures. A single agent is two of
them: the agent maximises expected payoff, and her statistician maximises minus the KL divergence.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ..numerics.ascent import Scalar
from ..numerics.distributions import weigh
from ..numerics.domain import Domain, Point
from ..numerics.spaces import Params, Space


class Mixture(NamedTuple):
    """Atoms in unit coordinates. A slot that is not used has weight 0 and repeats a used atom."""

    atoms: Float[Array, "slot dim"]
    weights: Float[Array, " slot"]

    def average(self, f: Callable[[Point], Scalar]) -> Scalar:
        if len(self.weights) == 1:
            return f(self.atoms[0])
        return weigh(self.weights, jax.vmap(f)(self.atoms)).sum()

    def padded(self, slots: int) -> "Mixture":
        extra = slots - len(self.weights)
        if not extra:
            return self
        return Mixture(jnp.pad(self.atoms, ((0, extra), (0, 0)), mode="edge"), jnp.pad(self.weights, (0, extra)))


Profile = tuple[Mixture, ...]


def pure(point: Point) -> Mixture:
    return Mixture(point[None], jnp.ones(1))


@dataclass(frozen=True)
class Chooser:
    field: str  # What the user called the space.
    goal: str  # What the user called the objective.
    space: Space
    domain: Domain
    objective: Callable[[Point, Profile, Params], Scalar]


@dataclass(frozen=True, eq=False)
class Problem:
    choosers: tuple[Chooser, ...]
    welfare: Callable[[Profile, Params], Scalar]  # The payoff under the truth; NaN if the model does not say.
    written: Callable[[tuple[Point, ...], Params], Any]  # What the user's own functions return at pure choices.
    single_peaked: bool  # The user's promise.
    roughness: float  # Whether the user's functions are SMOOTH, or may be KINKED or JUMPY.
    marks: frozenset[str]  # What they contain: "argmax", a "promise" made to one, or anything "approximate".
    footprint: int  # The largest array in one evaluation of an objective.
    compiled: dict[Any, Any] = field(default_factory=dict)  # Programs live and die with the model.

    @property
    def domains(self) -> tuple[Domain, ...]:
        return tuple(chooser.domain for chooser in self.choosers)

    def objective(self, i: int, profile: Profile, p: Params) -> Callable[[Point], Scalar]:
        return lambda u: self.choosers[i].objective(u, profile, p)

    def is_valid(self, p: Params) -> Bool[Array, ""]:
        checks = [chooser.space.is_valid(p) for chooser in self.choosers]
        return jax.tree.reduce(jnp.logical_and, [*checks, *(~jnp.isnan(value).any() for value in p.values())])

    def program(self, function: Callable[..., Any], *settings: Any) -> Callable[..., Any]:
        """`function(problem, *settings, ...)`, compiled once for these settings."""
        key = (function, *settings)
        if key not in self.compiled:
            self.compiled[key] = jax.jit(lambda *arguments: function(self, *settings, *arguments))
        return self.compiled[key]


ACTION, BELIEF = 0, 1
