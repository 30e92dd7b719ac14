"""The true distribution of a causal model, read from the user's functions as one table."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, Float

from ...numerics import distributions
from ...numerics.ascent import Scalar
from ...numerics.distributions import weigh
from ...numerics.errors import ModelError
from ...numerics.spaces import Params, Space
from ...numerics.stages import Stages
from ...numerics.structure import sealed
from ..informed.reading import read_signal
from ..parameters import Lookup
from ..primitives import blame
from .factorisation import Joint
from .graph import read_graph

MOST_CAUSES = 12


def cells(shape: Sequence[int]) -> Array:
    return jnp.indices(shape).reshape(len(shape), math.prod(shape))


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
    return jax.vmap(chance, 1)(cells(shape)).reshape(shape)


class World:
    """The arguments are those of `causal_model`, and `p` holds the default parameters."""

    def __init__(self, truth: Callable[..., Any], variables: Any, graph: Any, actions: Any, signal: Any, p: Params):
        self.truth, self.actions, self.informed = truth, actions, signal is not None
        with blame("actions"):
            if not isinstance(actions, Space) or not actions.domain(Lookup(p)).is_finite:
                raise ModelError("a causal model needs a Finite space.")
        self._signal = getattr(read_signal(signal, None, p), "keywords", {"shape": (1,)})
        if "shape" not in self._signal:
            raise ModelError("`signal`: a causal model needs a finite one, such as a Categorical.")
        self.causes = (self._signal["shape"][0], actions.domain(Lookup(p)).levels[0])
        if self.causes[1] < 2 or math.prod(self.causes) > MOST_CAUSES:
            raise ModelError(f"A causal model takes from 2 to {MOST_CAUSES} `actions`, counted once for each signal.")
        self.sizes: dict[str, int] = {}
        with blame("truth", self.informed):
            jax.eval_shape(lambda at, p: self.sizes.update(_sizes(self._at(at, p), variables)), np.zeros(2, int), p)
        self.graph = read_graph(graph, self.sizes, self.causes[0] if self.informed else None, self.causes[1])
        ignored = tuple(2 + k for k, name in enumerate(self.sizes) if name not in self.graph.names)
        self._whole = jax.jit(self._whole)
        self._reduced = sealed(lambda x: jnp.where(x < 0, 0, x).sum(ignored))

    def _at(self, cause: Array, p: Params) -> Any:
        a = self.actions.point(1.0 * cause[1:], Lookup(p))
        return self.truth(a, *[cause[0]] * self.informed, Lookup(p))

    def _whole(self, p: Params) -> Joint:
        with blame("truth", self.informed):
            tables = jax.vmap(lambda at: _table(self._at(at, p), self.sizes), 1)(cells(self.causes))
        return tables.reshape(*self.causes, *self.sizes.values())

    def whole(self, p: Params) -> Joint:
        """Over all its variables."""
        return self._whole(dict(p))

    def known(self, p: Params) -> Joint:
        """Over the variables of her graph."""
        return self._reduced(self.whole(p))

    def signals(self, p: Params) -> Float[Array, " signal"]:
        return self._signal["table"](p) if self.informed else jnp.ones(1)
