"""Agents with finitely many private signals, which may be correlated among the players of a game."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ...numerics import distributions
from ...numerics.ascent import Scalar
from ...numerics.control import take
from ...numerics.distributions import weigh
from ...numerics.domain import Point
from ...numerics.spaces import Params
from ..agent import Agent, Expectation
from ..choice import Choice
from ..mixtures import Mixture, Profile, at_every_combination, average, pure, replaced
from ..primitives import SIGNAL
from .strategies import Interim, PerSignal, StrategySide

Table = Callable[[Params], Float[Array, "*player"]]


def as_table(law: Any, size: int) -> Float[Array, " size"]:
    """The probabilities of 0 to `size` - 1; NaN if the distribution is invalid or has other outcomes."""
    law = distributions.unwrap(law)
    if (table := distributions.table(law)) is not None:
        table = jnp.pad(table, (0, max(size - len(table), 0)))[:size]
    else:
        logs, factor = distributions.split_mass(law, outcomes := jnp.arange(size))
        table = jnp.where(law.support(outcomes), jnp.exp(logs) * factor, 0)
    return checked(table) + jnp.where(distributions.is_valid(law), 0, jnp.nan)


def checked(table: Array) -> Array:
    return table + jnp.where((table >= -1e-12).all() & (jnp.abs(table.sum() - 1) <= 1e-9), 0, jnp.nan)


class Signalled(Agent):
    """`table` gives the joint probabilities, with an axis for each player."""

    axis = "signal"

    def __init__(self, *arguments: Any, table: Table, shape: tuple[int, ...]):
        super().__init__(*arguments)
        self.table, self.shape = table, shape
        self.everyone = tuple(map(StrategySide.over, self.plain, shape))
        self.actions = self.everyone[self.seat]
        self.signals = np.indices(shape).reshape(len(shape), -1).T

    def choice(self, given: Choice) -> Choice:
        return PerSignal(given, self.everyone[self.seat])

    def chances(self, plays: Profile, p: Params) -> Float[Array, "*player"]:
        return self.table(p)

    def at(self, signals: Int[Array, " player"], plays: Profile, p: Params) -> tuple[Profile, Params]:
        """The plays and the parameters, given everyone's signals."""
        seen: Any = tuple(signals) if self.in_game else signals[0]
        return tuple(take(play, s) for play, s in zip(plays, signals, strict=True)), {**p, SIGNAL: seen}

    def _given(self, f: Callable[..., Any], signals: Array, plays: Profile, p: Params) -> Scalar:
        plays, p = self.at(signals, plays, p)
        return average(plays, lambda us: f(us, p))

    def expectation(self, plays: Profile, p: Params) -> Expectation:
        chances = self.chances(plays, p).ravel()

        def expect(f: Callable[..., Any], p: Params) -> Scalar:
            return weigh(chances, jax.vmap(lambda s: self._given(f, s, plays, p), out_axes=-1)(self.signals)).sum(-1)

        return expect

    def interim(self, held: Mixture, plays: Profile, p: Params) -> Interim:
        """Conditional on her signal, so that a rare one is judged as finely as a common one."""
        count = self.shape[self.seat]
        joint = jnp.moveaxis(self.table(p), self.seat, 0).reshape(count, -1)
        signals = jnp.asarray(self.signals[np.argsort(self.signals[:, self.seat], kind="stable")])
        totals = joint.sum(1, keepdims=True)
        conditional = joint / jnp.where(totals > 0, totals, 1) if joint.shape[1] > 1 else 1 + 0 * joint

        def payoff(s: Array, u: Point) -> Scalar:
            def given(signals: Array) -> Scalar:
                others, seen = self.at(signals, plays, p)
                own = replaced(others, self.seat, pure(u))
                return held.average(lambda t: average(own, lambda us: self.gain(t, us, seen)))

            return weigh(conditional[s], jax.vmap(given)(signals.reshape(count, -1, len(self.shape))[s])).sum()

        return payoff

    def everywhere(self, f: Callable[..., Any], held: Mixture, plays: Profile, p: Params) -> Any:
        def given(signals: Array, p: Params) -> Any:
            own, seen = self.at(signals, plays, p)
            return at_every_combination([held, *own], lambda x: f(x[0], x[1:], seen))

        values = jax.vmap(given, (0, None))(jnp.asarray(self.signals), self.world(self.expectation(plays, p), p))
        return jax.tree.map(lambda x: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]), values)

    def faults(self, held: Mixture, plays: Profile, p: Params) -> dict[str, Array]:
        return {"The probabilities of `signal` are negative or do not sum to 1.": jnp.isnan(self.table(p)).any()}

    def draw_signals(self, key: Array, p: Params) -> Int[Array, " player"]:
        return jax.random.choice(key, jnp.asarray(self.signals), p=self.table(p).ravel())

    def encounter(self, strategies: Sequence[Point], signals: Array, p: Params) -> tuple[Sequence[Point], Params]:
        plays, p = self.at(
            signals, tuple(side.play(pure(u)) for side, u in zip(self.everyone, strategies, strict=True)), p
        )
        return [play.atoms[0] for play in plays], p
