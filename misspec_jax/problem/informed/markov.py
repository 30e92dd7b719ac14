"""An agent in a Markov decision problem (Esponda and Pouzo, 2021).

She acts on the state as on a signal. But the signal's distribution is the true stationary one under her policy, and
an action's worth comes from the Bellman equation under the transitions that she believes.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...numerics.distributions import weigh
from ...numerics.domain import Domain, Point, join
from ...numerics.errors import ModelError
from ...numerics.separable import Separable
from ...numerics.spaces import Params
from ..choice import Choice, Logit, Shocks, Trembles, setting
from ..mixtures import Mixture, Profile
from ..primitives import SIGNAL
from .chains import Table, Transitions, best_values, classes, logit_values, stationary
from .signals import Signalled, as_table
from .strategies import Interim, PerSignal, StrategySide

MOST_CLASSES = 16


class Policies(PerSignal):
    """A plain maximiser's policy has one more part: the recurrent class that she lives in, to which she is blind."""

    def __init__(self, inner: Choice, side: StrategySide):
        super().__init__(inner, side)
        if isinstance(inner, Shocks):
            raise ModelError("In an MDP, `choice` must be Logit or Trembles.")
        self.linear, states = False, side.domain.parts
        if type(inner) is Choice:
            self.own = replace(join([self.own, Domain((min(states, MOST_CLASSES),))]), parts=states + 1, spare=1)

    def played(self, mixture: Mixture, actions: Domain, p: Params) -> Mixture:
        if not self.own.spare:
            return super().played(mixture, actions, p)
        return Mixture(mixture.atoms.T[..., None], jnp.broadcast_to(mixture.weights, mixture.atoms.T.shape))

    def objective(self, agent: Any, held: Mixture, plays: Profile, p: Params) -> Separable:
        if not self.own.spare:
            return super().objective(agent, held, plays, p)
        values, width = agent.values(held, p), max(self.own.levels)
        best = values.argmax(1).astype(float)[:, None, None]
        count = classes(agent.kernel(Mixture(best, jnp.ones((len(best), 1))), p))[1].sum()
        values = jnp.pad(values, ((0, 0), (0, width - values.shape[1])), constant_values=-jnp.inf)
        table = jnp.vstack([values, jnp.where(np.arange(width) < count, 0, -jnp.inf)])
        return Separable(lambda s, u: table[s, u[0].astype(int)], self.own)


class Markov(Signalled):
    axis = "state"
    is_linear = False

    def __init__(self, *arguments: Any, states: int, discount: Callable[[Params], Any]):
        super().__init__(*arguments, table=lambda _: jnp.ones(states) / states, shape=(states,))
        self.states, self.discount, self.plan = states, discount, Choice()
        self.values, self.kernel = jax.jit(self.values), jax.jit(self.kernel)
        self.chances = jax.jit(self.chances)

    def choice(self, given: Choice) -> Choice:
        self.plan = given
        return Policies(given, self.everyone[0])

    def _moves(self, law: Callable[[Any, Params], Any], atoms: Float[Array, "state slot 1"], p: Params) -> Transitions:
        def row(s: Array, u: Point) -> Array:
            return as_table(law(self.action([u], seen := {**p, SIGNAL: s}), seen), self.states)

        return jax.vmap(jax.vmap(row, (None, 0)))(jnp.arange(self.states), atoms)

    def kernel(self, play: Mixture, p: Params) -> Float[Array, "state state"]:
        """The true transitions under a policy."""
        moves = self._moves(lambda a, p: self.given.law("truth", a, p=p), play.atoms[: self.states], p)
        return weigh(play.weights[: self.states, :, None], moves).sum(1)

    def chances(self, plays: Profile, p: Params) -> Float[Array, " state"]:
        (play,) = plays
        if len(play.weights) == self.states:
            return stationary(self.kernel(play, p), jnp.ones(1))
        shares = Mixture(play.atoms[-1], play.weights[-1]).dense(min(self.states, MOST_CLASSES))
        return stationary(self.kernel(play, p), shares)

    def _expected(self, held: Mixture, p: Params) -> tuple[Table, Transitions]:
        """The payoffs and transitions of a belief are the means of those of its parameters."""
        every = jnp.broadcast_to(grid := self.plain[0].domain.grid(0), (self.states, *grid.shape))

        def under(t: Point) -> tuple[Table, Transitions]:
            moves = self._moves(lambda a, p: self.given.outcome(self.beliefs.point(t, p), a, p), every, p)
            gain = jax.vmap(jax.vmap(lambda s, u: self.gain(t, (u,), {**p, SIGNAL: s}), (None, 0)))
            return gain(jnp.arange(self.states), every), moves

        each = jax.vmap(under, out_axes=-1)(held.atoms)
        return weigh(held.weights, each[0]).sum(-1), weigh(held.weights, each[1]).sum(-1)

    def values(self, held: Mixture, p: Params) -> Table:
        given, discount = self._expected(held, p), self.discount(p)
        discount += jnp.where((discount >= 0) & (discount < 1), 0, jnp.nan)
        if isinstance(self.plan, Logit):
            return logit_values(*given, discount, jnp.asarray(setting(self.plan.scale, p)))
        size = given[0].shape[1]
        floor = self.plan.floor(size, p) if isinstance(self.plan, Trembles) else jnp.zeros(size)
        return best_values(*given, discount, floor)

    def interim(self, held: Mixture, plays: Profile, p: Params) -> Interim:
        values = self.values(held, dict(p))
        return lambda s, u: values[s, u[0].astype(int)]

    def extras(self, plays: Profile, p: Params) -> dict[str, Any]:
        return {"stationary": self.chances(plays, p)}

    def faults(self, held: Mixture, plays: Profile, p: Params) -> dict[str, Array]:
        discount, (rewards, moves) = self.discount(p), self._expected(held, p)
        states = f"is not a valid distribution over the states 0 to {self.states - 1}, at {{}}."
        return {
            "`discount` must be at least 0 and below 1.": ~((discount >= 0) & (discount < 1)),
            f"`truth` {states}": jnp.isnan(self.kernel(plays[0], p)).any(),
            f"`perceived` {states}": jnp.isnan(moves).any(),
            "In some state, every action has a `payoff` of minus infinity.": (rewards == -jnp.inf).all(1).any(),
            f"The true chain has several recurrent classes. The limit is {MOST_CLASSES}, or 1 with a `choice`.": (
                jnp.isnan(self.chances(plays, p)).any()
            ),
        }
