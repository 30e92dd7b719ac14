"""`causal_model`: personal equilibria as the Berk-Nash equilibria of an ordinary model.

Were her tables free parameters, those of an unplayed action could be anything. Here the parameter is how often she
takes each action, the tables are those that such habits produce, and the best fit is her actual habits. So each table
keeps its limit from fully mixed strategies, and the search is over a few frequencies however large the graph.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Array

from ...numerics.ascent import Scalar
from ...numerics.distributions import Law, log, weigh
from ...numerics.errors import ModelError
from ...numerics.spaces import Space
from ...numerics.structure import sealed
from ..choice import read_choice
from ..model import Model
from ..parameters import convert, still
from ..primitives import blame
from .beliefs import Fits, habits
from .factorisation import Habits, Joint, forecast
from .world import World, cells


class _Thought(dict[str, Array]):
    def __missing__(self, name: str) -> Array:
        raise ModelError(
            f"it reads {name!r}, which is not among the variables of `graph`, {list(self)}, so she has no forecast of "
            f"it. If she thinks that nothing causes it, add {name!r}: []."
        )


@sealed
def _mean(chances: Array, values: Array) -> Scalar:
    return weigh(chances.ravel(), values).sum()


@sealed
def _misfit(true: Joint, believed: Joint, signals: Array, own: Habits, cause: tuple[Array, Array]) -> Scalar:
    s, a = cause
    misfit = (weigh(true[s, a], log(true[s, a])) - weigh(true[s, a], log(believed[s, a]))).sum() + log(signals[s])
    # This term makes her actual habits the only best fit, even where the tables do not reveal them.
    return misfit - log(own.actions[a] * own.signals[a, s] / signals[s])


class _Primitives:
    """The fields of her `Model`. Each takes the signal, if there is one, and then `p`.

    An outcome is the place of the signal, the action and the variables in the joint table, as she explains them all.
    """

    def __init__(self, world: World, fits: Fits, payoff: Callable[..., Any]):
        self.world, self.fits, self.payoff = world, fits, payoff
        self._forecast = sealed(partial(forecast, graph=world.graph.parents))

    def _cause(self, a: Any, *rest: Any) -> tuple[Array, Array]:
        return jnp.asarray(rest[0] if self.world.informed else 0), self.world.actions.coordinates(a, rest[-1])[
            0
        ].astype(int)

    def _expected(self, chances: Joint, a: Any, *rest: Any) -> Scalar:
        names, shape, _ = self.world.graph

        def at(cell: Array) -> Array:
            with blame("payoff", self.world.informed):
                y = _Thought(zip(names[2:], cell, strict=True))
                if (value := jnp.asarray(self.payoff(a, *rest[:-1], y, rest[-1]), float)).shape:
                    raise ModelError(f"it must return one number, but returned shape {value.shape}.")
            return value

        return _mean(chances[self._cause(a, *rest)], jax.vmap(at, 1)(cells(shape[2:])))

    def truth(self, a: Any, *rest: Any) -> Law:
        known, cause = self.world.known(rest[-1]), self._cause(a, *rest)
        return dist.Categorical(jnp.zeros_like(known).at[cause].set(known[cause]).ravel())

    def perceived(self, theta: Any, a: Any, *rest: Any) -> Law:
        return dist.Categorical(self.fits.joint(theta, rest[-1]).ravel())

    def utility(self, theta: Any, a: Any, *rest: Any) -> Scalar:
        return self._expected(self._forecast(self.world.known(rest[-1]), habits(theta)), a, *rest)

    def true_utility(self, a: Any, *rest: Any) -> Scalar:
        return self._expected(self.world.known(rest[-1]), a, *rest)

    def divergence(self, theta: Any, a: Any, *rest: Any) -> Scalar:
        world, p = self.world, rest[-1]
        return _misfit(
            world.known(p), self.fits.joint(theta, p), world.signals(p), habits(theta), self._cause(a, *rest)
        )


def causal_model(
    *,
    truth: Callable[..., Any],
    graph: Mapping[str, Sequence[str]],
    payoff: Callable[..., Any],
    actions: Space,
    variables: Sequence[str] | None = None,
    signal: Any = None,
    params: Mapping[str, Any] | None = None,
    choice: Any = None,
) -> Model:
    """A `Model` whose equilibria are the personal equilibria of an agent who fits `graph` to her data.

    Args:
        truth: `(a, p)` to `Stages` of Bernoulli and Categorical parts, or to an array of joint probabilities.
        graph: The parents of each variable, as she sees them. Her action is "action". She ignores the unnamed.
        payoff: `(a, y, p)` to a number, where `y` is a dict of the graph's variables.
        actions: A Finite space.
        variables: The names of the axes of `truth`, if it is an array.
        signal: The finite distribution of a variable that she sees before she acts, which `graph` calls "signal".
            `truth` and `payoff` then take `s` after `a`.
        params, choice: As for `Model`.
    """
    defaults = {name: jnp.asarray(x) for name, x in still(convert(params)).items()}
    world = World(truth, variables, graph, actions, signal, defaults)
    own = _Primitives(world, fits := Fits(world, read_choice(choice)), payoff)
    return Model(
        truth=own.truth,
        perceived=own.perceived,
        utility=own.utility,
        true_utility=own.true_utility,
        divergence=own.divergence,
        actions=actions,
        beliefs=fits,
        signal=signal,
        params=params or {},
        choice=choice,
    )
