"""The space of strategies over finitely many signals or states, and the choice of one."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from ...numerics.ascent import Scalar
from ...numerics.control import take
from ...numerics.domain import Domain, Point
from ...numerics.errors import ModelError
from ...numerics.separable import Separable, chain
from ...numerics.spaces import Params, Space
from ..agent import Belief, Side
from ..choice import Choice, Rule
from ..mixtures import Mixture, Profile, pure
from ..primitives import Primitives

Interim = Callable[[Array, Point], Scalar]  # The expected payoff of an action, given the agent's own signal.


class Strategies(Space):
    """A point of `space` for each of `count` signals, along a leading axis."""

    def __init__(self, space: Space, count: int):
        self.space, self.count = space, count

    def domain(self, p: Params) -> Domain:
        return self.space.domain(p).copies(self.count)

    def point(self, u: Point, p: Params) -> PyTree:
        return jax.vmap(lambda own: self.space.point(own, p))(u.reshape(self.count, -1))

    def coordinates(self, point: PyTree, p: Params) -> Point:
        return jax.vmap(lambda own: self.space.coordinates(own, p))(point).ravel()

    def flatten(self, point: PyTree) -> Float[Array, " entry"]:
        return jax.vmap(self.space.flatten)(point).ravel()

    def is_valid(self, p: Params) -> Bool[Array, ""] | np.bool_:
        return self.space.is_valid(p)

    def validate(self, p: Params, field: str = "") -> None:
        self.space.validate(p, field)


class StrategySide(Side):
    """A play over it is a mixture of plain actions for each signal, along a leading axis."""

    @classmethod
    def over(cls, plain: Side, count: int) -> "StrategySide":
        return cls(plain.field, Strategies(plain.space, count), plain.domain.copies(count))  # pyright: ignore

    @property
    def plain(self) -> Side:
        assert isinstance(self.space, Strategies)
        return Side(self.field, self.space.space, self.domain.part)

    def play(self, mixture: Mixture) -> Mixture:
        atoms = self.domain.by_part(mixture.atoms[:, : self.domain.dim]).swapaxes(0, 1)
        return Mixture(atoms, jnp.broadcast_to(mixture.weights, atoms.shape[:2]))

    def mean(self, mixture: Mixture, p: Params) -> PyTree:
        return jax.vmap(lambda own: self.plain.mean(own, p))(take(mixture, slice(self.domain.parts)))

    def shown(self, mixture: Mixture, p: Params) -> Belief:
        def of(own: Mixture) -> Belief:
            if not self.domain.is_discrete:  # Strategies that differ at one signal agree at the others.
                first = jnp.argmax(jnp.abs(own.atoms[:, None] - own.atoms).max(-1) < 1e-9, 1)
                own = own._replace(weights=jnp.zeros_like(own.weights).at[first].add(own.weights))
            return self.plain.shown(own, p)

        return jax.vmap(of)(take(mixture, slice(self.domain.parts)))


class AtSignal(NamedTuple):
    """What a `Choice` needs of an agent, at one of her signals."""

    given: Primitives
    seat: int
    actions: Side
    payoff: Callable[[Point], Scalar]

    def utility_of(self, u: Point, *_: Any) -> Scalar:
        return self.payoff(u)


class PerSignal(Choice):
    """The same way of choosing at each signal."""

    def __init__(self, inner: Choice, side: StrategySide):
        if isinstance(inner, Rule):
            raise ModelError("With a signal or a state, `choice` must be Logit, Shocks or Trembles, not a function.")
        self.inner, self.side, self.requirement = inner, side, inner.requirement
        self.concave, self.linear, self.full_support = inner.concave, inner.linear, inner.full_support
        self.own = inner.domain(side.domain.part).copies(side.domain.parts)

    def domain(self, actions: Domain) -> Domain:
        return self.own

    def played(self, mixture: Mixture, actions: Domain, p: Params) -> Mixture:
        each = jax.vmap(lambda atoms: self.inner.played(Mixture(atoms, mixture.weights), actions.part, p), 1)
        return each(self.own.by_part(mixture.atoms)[:, : actions.parts])

    def intended(self, play: Mixture, actions: Domain, p: Params) -> tuple[Any, Any]:
        each = [
            Mixture(*map(np.asarray, self.inner.intended(take(play, s), actions.part, p))) for s in range(actions.parts)
        ]
        if self.concave:
            return np.concatenate([own.atoms.ravel() for own in each]), [1]
        shares = np.zeros((self.own.parts, max(len(own.weights) for own in each)))
        for row, own in zip(shares, each, strict=False):
            row[: len(own.weights)] = own.weights / own.weights.sum()
        shares[actions.parts :, 0] = 1
        places, weights = map(np.asarray, chain(shares, 1 + int((shares > 0).sum()) - len(shares)))
        atoms = [own.atoms[at] for own, at in zip(each, places.T.astype(int), strict=False)]
        return np.hstack([*atoms, places[:, actions.parts :]]), weights

    def _at(self, agent: Any, interim: Interim, s: Array) -> Any:
        return AtSignal(agent.given, 0, self.side.plain, partial(interim, s))

    def reported(self, agent: Any, held: Mixture, plays: Profile, p: Params) -> Mixture:
        play = plays[int(agent.seat)]
        if not self.concave:
            return play
        interim = agent.interim(held, plays, p)
        each = jax.vmap(lambda s, own: self.inner.reported(self._at(agent, interim, s), held, (own,), p))
        return each(jnp.arange(self.own.parts), play)

    def objective(self, agent: Any, held: Mixture, plays: Profile, p: Params) -> Separable:
        return self.given_payoffs(agent, agent.interim(held, plays, p), p)

    def given_payoffs(self, agent: Any, interim: Interim, p: Params) -> Separable:
        nothing = pure(jnp.zeros(1))
        return Separable(lambda s, u: self.inner.objective(self._at(agent, interim, s), nothing, (), p)(u), self.own)

    def is_valid(self, p: Params) -> Bool[Array, ""] | np.bool_:
        return self.inner.is_valid(p)
