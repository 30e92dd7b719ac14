"""A Markov decision problem whose transitions the agent misperceives."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from ..numerics.errors import ModelError
from ..numerics.spaces import Params
from .agent import Agent
from .informed.markov import Markov
from .model import Model
from .parameters import Lookup
from .primitives import blame

MOST_TRANSITIONS = 2_000_000


@dataclass(frozen=True, kw_only=True, eq=False)
class MDP(Model):
    """An agent who sees a state `s`, picks one of her Finite actions, and explains the next state `y` with `theta`.

    Her policy is optimal under the transitions that she believes, and her belief fits best where the true chain
    spends its time. The other fields are a `Model`'s.

    Attributes:
        states: Their number. `s` and `y` are integers from 0.
        truth: `(a, s, p)` to the NumPyro distribution of `y`.
        perceived: `(theta, a, s, p)` to the distribution of `y` in the agent's model.
        payoff: `(a, s, y, p)` to a number, or to minus infinity for an action that the state does not allow.
        discount: At least 0 and below 1, or a function from `p` to that.
    """

    states: int
    discount: Any

    def _discount(self, p: Params) -> Array:
        with blame("discount"):
            return jnp.asarray(self.discount(Lookup(p)) if callable(self.discount) else self.discount, float).reshape(
                ()
            )

    def _kind(self) -> Callable[..., Agent]:
        if not isinstance(self.states, Integral) or self.states < 1:
            raise ModelError(f"`states` must be the number of states, not {self.states!r}.")
        for name in ("truth", "perceived", "actions"):
            if getattr(self, name) is None:
                raise ModelError(f"An MDP needs `{name}`.")
        for name in ("signal", "aggregates"):
            if getattr(self, name) is not None:
                raise ModelError(f"An MDP takes no `{name}`. Make it a part of the state.")
        with blame("actions"):
            domain = self.primitives.actions.domain(Lookup(self.params))
        if not domain.is_finite:
            raise ModelError("An MDP needs Finite `actions`. Use a grid, such as Finite(np.linspace(0, 1, 21)).")
        if (size := self.states**2 * domain.levels[0]) > MOST_TRANSITIONS:
            raise ModelError(f"States by actions by states is {size:,}, and the limit is {MOST_TRANSITIONS:,}.")
        return partial(Markov, states=int(self.states), discount=self._discount)
