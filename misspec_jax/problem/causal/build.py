"""`causal_model`: personal equilibria as the Berk-Nash equilibria of an ordinary model.

Were her tables free parameters, those of an unplayed action could be anything. Here the parameter is how often she
takes each action, the tables are those that such habits produce, and the best fit is her actual habits. So each table
keeps its limit from fully mixed strategies, and the search is over a few frequencies however large the graph.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array

from ...numerics import distributions
from ...numerics.ascent import Scalar
from ...numerics.distributions import log, weigh
from ...numerics.errors import ModelError
from ...numerics.spaces import Params, Space
from ...numerics.stages import Stages
from ...numerics.structure import sealed
from ..choice import Trembles, read_choice
from ..model import Model
from ..parameters import Lookup, convert, still
from ..primitives import blame
from .beliefs import Fits, habits
from .factorisation import Habits, Joint, fitted, forecast
from .graph import read_graph

MOST_ACTIONS = 12


class _Thought(dict[str, Array]):
    def __missing__(self, name: str) -> Array:
        raise ModelError(
            f"it reads {name!r}, which is not among the variables of `graph`, {list(self)}, so she has no forecast of "
            f"it. If she thinks that nothing causes it, add {name!r}: []."
        )


def _cells(shape: Sequence[int]) -> np.ndarray:
    return np.indices(shape).reshape(len(shape), math.prod(shape))


def _sizes(outcome: Any, variables: Any) -> dict[str, int]:
    """The number of values of each variable."""
    if not isinstance(outcome, Stages):
        names = [variables] if isinstance(variables, str) else list(variables or ())
        if isinstance(outcome, dist.Distribution) or not names or len({*names}) != len(names):
            raise ModelError(
                "it must return Stages, or an array of probabilities whose axes `variables` names once each."
            )
        if len(shape := jnp.asarray(outcome, float).shape) != len(names) or 0 in shape:
            raise ModelError(f"its array needs an axis for each of `variables`, {names}, but has shape {shape}.")
        return dict(zip(names, shape, strict=True))
    tables = {name: distributions.table(outcome.given(name, {})) for name in outcome.parts}
    for name in (name for name, x in tables.items() if x is None or x.ndim > 1 or outcome.parts[name].hidden):
        raise ModelError(
            f"part {name!r} must be one Bernoulli or Categorical, and not Hidden. To hide it, leave it out of `graph`."
        )
    return {name: len(table) for name, table in tables.items() if table is not None}


def _table(outcome: Any, sizes: Mapping[str, int]) -> Array:
    if not isinstance(outcome, Stages):
        return jnp.asarray(outcome, float)

    def chance(cell: Array) -> Scalar:
        y, value = dict(zip(sizes, cell, strict=True)), jnp.ones(())
        for name in sizes:
            law: Any = outcome.given(name, y)
            own = jnp.asarray(distributions.table(law))[y[name]]
            value = weigh(value, own + jnp.where(distributions.is_valid(law), 0, jnp.nan))
        return value

    shape = tuple(sizes.values())
    return jax.vmap(chance, 1)(_cells(shape)).reshape(shape)


def causal_model(
    *,
    truth: Callable[..., Any],
    graph: Mapping[str, Sequence[str]],
    payoff: Callable[..., Any],
    actions: Space,
    variables: Sequence[str] | None = None,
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
        params, choice: As for `Model`.
    """
    defaults = Lookup({name: jnp.asarray(x) for name, x in still(convert(params)).items()})
    with blame("actions"):
        domain = actions.domain(defaults) if isinstance(actions, Space) else None
        if domain is None or not domain.is_finite or not 2 <= (count := domain.levels[0]) <= MOST_ACTIONS:
            raise ModelError(f"a causal model needs Finite actions, from 2 to {MOST_ACTIONS} of them.")
    sizes: dict[str, int] = {}
    with blame("truth"):
        jax.eval_shape(
            lambda u, p: sizes.update(_sizes(truth(actions.point(u, p), Lookup(p)), variables)),
            np.zeros(1),
            dict(defaults),
        )
    drawn, rule = read_graph(graph, sizes, None, count), read_choice(choice)
    ignored = tuple(2 + k for k, name in enumerate(sizes) if name not in drawn.names)

    @jax.jit
    def whole(p: Params) -> Joint:
        with blame("truth"):
            return jax.vmap(lambda u: _table(truth(actions.point(u, p), Lookup(p)), sizes))(domain.grid(0))[None]

    def known(p: Params) -> Joint:
        return sealed(lambda x: jnp.where(x < 0, 0, x).sum(ignored))(whole(dict(p)))

    def trembles(p: Params) -> Any:
        return (rule.floor(count, p) > 0).all() if isinstance(rule, Trembles) else rule.full_support

    def cause(a: Any, p: Params) -> tuple[Any, Array]:
        return 0, actions.coordinates(a, p)[0].astype(int)

    def expected(chances: Joint, a: Any, p: Params) -> Scalar:
        def at(cell: Array) -> Array:
            with blame("payoff"):
                value = jnp.asarray(payoff(a, _Thought(zip(drawn.names[2:], cell, strict=True)), p), float)
                if value.shape:
                    raise ModelError(f"it must return one number, but returned shape {value.shape}.")
            return value

        return sealed(weigh)(chances[cause(a, p)].ravel(), jax.vmap(at, 1)(_cells(drawn.shape[2:]))).sum()

    def of_belief(f: Callable[[Joint, Habits, Any], Joint], theta: Any, p: Params) -> Joint:
        return sealed(lambda *x: f(*x, drawn.parents))(known(p), habits(theta))

    def divergence(theta: Any, a: Any, p: Params) -> Scalar:
        @sealed
        def of(true: Array, believed: Array, own: Habits, at: tuple[Any, Array]) -> Scalar:
            # The last term makes her actual habits the only best fit, even where the tables do not reveal them.
            return (weigh(true, log(true)) - weigh(true, log(believed))).sum() - log(own.actions[at[1]])

        at = cause(a, p)
        return of(known(p)[at], of_belief(fitted, theta, p)[at], habits(theta), at)

    return Model(
        truth=lambda a, p: dist.Categorical(jnp.zeros(drawn.shape).at[cause(a, p)].set(known(p)[cause(a, p)]).ravel()),
        perceived=lambda theta, a, p: dist.Categorical(of_belief(fitted, theta, p).ravel()),
        utility=lambda theta, a, p: expected(of_belief(forecast, theta, p), a, p),
        true_utility=lambda a, p: expected(known(p), a, p),
        divergence=divergence,
        actions=actions,
        beliefs=Fits(drawn, whole, known, trembles),
        params=params or {},
        choice=choice,
    )
