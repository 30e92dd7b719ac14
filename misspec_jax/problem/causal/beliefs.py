"""The space of a causal agent's beliefs: the tables that she would fit under each way of acting."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ...numerics.control import is_traced
from ...numerics.domain import Domain, Point
from ...numerics.errors import ModelError
from ...numerics.spaces import Interval, Params, Product, Simplex, Space
from ...numerics.structure import sealed
from ..choice import Choice, Trembles
from . import factorisation
from .factorisation import ACTION, SIGNAL, Habits, Joint
from .graph import FREQUENCIES, SIGNALS
from .world import World

_UNDEFINED = (
    "The table of {child!r} is not defined where {row}: that never happens, but her graph gives it a positive "
    "probability. Give it a small true probability, or link these parents in `graph`."
)
_AMBIGUOUS = (
    "The table of {child!r} where {row} has no one limit: that happens only after some actions, and the table depends "
    "on which of them she slips into. Give it a small true probability after every action, or say how she slips with "
    "choice=Trembles(rates)."
)


def habits(theta: Mapping[str, Array]) -> Habits:
    return Habits(theta[FREQUENCIES], theta.get(SIGNALS, jnp.ones((len(theta[FREQUENCIES]), 1))))


class Fits(Space):
    """Its coordinates are her habits. A point is a dict of those, and of the table that each variable then has."""

    def __init__(self, world: World, choice: Choice):
        self.world, self.graph, self.choice = world, world.graph, choice
        signals, actions = world.causes
        self._tables = sealed(partial(factorisation.tables, graph=world.graph.parents))
        sizes = [actions] + [signals] * actions * (signals > 1)
        # Of two probabilities the second says all, and an interval can be scanned.
        self.shares = Product(**{str(k): Interval(0, 1) if n == 2 else Simplex(n) for k, n in enumerate(sizes)})
        self._faults = jax.jit(self._faults)

    def domain(self, p: Params) -> Domain:
        return self.shares.domain(p)

    def point(self, u: Point, p: Params) -> dict[str, Array]:
        first, *rest = (x if x.ndim else jnp.stack([1 - x, x]) for x in self.shares.point(u, p).values())
        own = {FREQUENCIES: first} | ({SIGNALS: jnp.stack(rest)} if rest else {})
        graph, tables = self.graph, self._tables(self.world.known(p), habits(own))
        return own | {
            name: jnp.einsum(table, range(table.ndim), [*parents, k])
            for k, (name, parents, table) in enumerate(zip(graph.names, graph.parents, tables, strict=True))
            if k > ACTION or parents
        }

    def joint(self, theta: Mapping[str, Array], p: Params) -> Joint:
        return jnp.asarray(math.prod(self._tables(self.world.known(p), habits(theta))))

    def coordinates(self, point: Mapping[str, Array], p: Params) -> Point:
        return jnp.concatenate([x[1:] if len(x) == 2 else x for x in (point[FREQUENCIES], *point.get(SIGNALS, ()))])

    def flatten(self, point: Mapping[str, Array]) -> Float[Array, " entry"]:
        return jnp.concatenate([jnp.ravel(point[name]) for name in (FREQUENCIES, SIGNALS) if name in point])

    def _faults(self, p: Params) -> tuple[Array, Array, list[Array], list[Array]]:
        whole, truth, choice = self.world.whole(p), self.world.known(p), self.choice
        entries = whole.reshape(*whole.shape[:2], -1)
        improper = ~((entries >= -1e-12).all(-1) & (jnp.abs(entries.sum(-1) - 1) <= 1e-9))
        slips = (choice.floor(whole.shape[1], p) > 0).all() if isinstance(choice, Trembles) else choice.full_support
        ambiguous = [x & ~jnp.asarray(slips) for x in factorisation.ambiguous(truth, self.graph.parents)]
        return ~(self.world.signals(p) > 0), improper, factorisation.undefined(truth, self.graph.parents), ambiguous

    def is_valid(self, p: Params) -> Bool[Array, ""]:
        return ~jnp.stack([x.any() for x in jax.tree.leaves(self._faults(dict(p)))]).any()

    def _where(self, axes: Any, at: Any) -> str:
        return ", ".join(f"{self.graph.names[k]} {'is number' if k == ACTION else '='} {at[k]}" for k in axes)

    def validate(self, p: Params, field: str = "") -> None:
        if is_traced(faults := self._faults(dict(p))):
            return
        unseen, improper, *others = jax.device_get(faults)
        if unseen.any():
            raise ModelError("The probabilities of `signal` must be positive, and sum to 1.")
        for at in np.argwhere(improper)[:1]:
            entries = np.asarray(self.world.whole(p)[*at])
            fault = (
                "some are NaN, or a part of Stages has invalid parameters"
                if np.isnan(entries).any()
                else f"they sum to {entries.sum():.10g} and the least is {entries.min():.6g}"
            )
            where = self._where([SIGNAL, ACTION][len(improper) == 1 :], at)
            raise ModelError(f"`truth` must give probabilities that sum to 1, but where {where}, {fault}.")
        for message, each in zip((_UNDEFINED, _AMBIGUOUS), others, strict=True):
            for child, parents, bad in zip(self.graph.names, self.graph.parents, each, strict=True):
                for at in np.argwhere(bad)[:1]:
                    raise ModelError(message.format(child=child, row=self._where(parents, at)))
