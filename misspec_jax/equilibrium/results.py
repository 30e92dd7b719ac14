"""What `solve` returns."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree

from ..numerics.control import is_traced
from ..numerics.implicit import without_derivative
from ..output.document import Document
from ..output.exportable import Exportable
from . import tables
from .status import Coverage, Status

if TYPE_CHECKING:
    import pandas as pd


class Equilibrium(eqx.Module):
    """One Berk-Nash equilibrium. Points of a `Product` are dicts of arrays."""

    actions: PyTree  # The atoms of the action mixture; over a Finite space, all its points.
    weights: Float[Array, " atom"]
    beliefs: PyTree
    belief_weights: Float[Array, " belief_atom"]
    action: PyTree  # The mean.
    belief: PyTree
    stability: Int[Array, ""]
    regret: Float[Array, ""]  # What the best action gains over the worst one played, against how much payoffs vary.
    fit_regret: Float[Array, ""]  # The same for the divergence.
    integration_error: Float[Array, ""]  # The change under a finer rule, on the same scales; 0 if all is exact.
    divergence: Float[Array, ""]
    self_confirming: Bool[Array, ""]
    welfare: Float[Array, ""]
    perceived_welfare: Float[Array, ""]
    regular: Bool[Array, ""]  # Whether derivatives exist.
    isolated: Bool[Array, ""]  # Whether no other equilibrium has actions arbitrarily close to these.
    unique_belief: Bool[Array, ""]  # Whether no other belief would support the actions.
    component: Int[Array, ""]  # The same for the listed points of one continuum.
    stationary: Float[Array, " state"] | None = None  # In an MDP, the true distribution of the state.

    @property
    def players(self) -> "Players":
        return (self,)

    def __repr__(self) -> str:
        return _text(self)


Players = tuple[Equilibrium, ...]
ACTION_FIELDS = ("actions", "weights", "action")
BELIEF_FIELDS = ("beliefs", "belief_weights", "belief")
SHARED_FIELDS = ("stability", "integration_error", "regular", "isolated", "component")


class GameEquilibrium(eqx.Module):
    """One equilibrium of a game. A field of an `Equilibrium` gives the profile's value, or a tuple of the players'."""

    players: Players

    def __getattr__(self, name: str) -> Any:
        if name not in Equilibrium.__annotations__:
            raise AttributeError(f"An equilibrium has no field {name!r}.")
        values = tuple(getattr(player, name) for player in self.players)
        return values[0] if name in SHARED_FIELDS else values

    def __repr__(self) -> str:
        return _text(self)


def _text(item: Any) -> str:
    return eqx.tree_pformat(item) if is_traced(item) or item.stability.ndim else tables.text([item])


def assemble(players: Players, is_game: bool) -> Equilibrium | GameEquilibrium:
    return GameEquilibrium(players) if is_game else players[0]


def blank_unless(listed: Bool[Array, "..."], equilibrium: Any) -> Any:
    def blank(x: Array) -> Array:
        fill = jnp.nan if jnp.issubdtype(x.dtype, jnp.floating) else jnp.zeros((), x.dtype)
        return jnp.where(listed.reshape(listed.shape + (1,) * (x.ndim - listed.ndim)), x, fill)

    return jax.tree.map(blank, equilibrium)


@jax.jit
def _item(stacked: Any, count: Array, index: Array) -> Any:
    index, axis = jnp.where(index < 0, index + count, index), count.ndim
    if axis:
        return jax.vmap(_item)(stacked, count, index)
    listed, item = (index >= 0) & (index < count), jax.tree.map(lambda x: x[index], stacked)
    return jax.tree.map(
        lambda x, y: without_derivative(x, ~listed, y) if x.dtype == float else x, blank_unless(listed, item), item
    )


class Equilibria(eqx.Module, Exportable):
    """All equilibria found, by ascending mean action. Indexing past `count` gives NaN."""

    stacked: Equilibrium | GameEquilibrium  # Every field has a leading axis of slots.
    count: Int[Array, ""]
    status: Int[Array, ""]
    coverage: Int[Array, ""]
    resolution: Int[Array, ""]  # Points along an interval in the grid against which each was verified.
    effort: Int[Array, ""]  # The least number of scan steps, or the number of Newton starts.
    params: dict[str, Any] = eqx.field(default_factory=dict)  # All of them; but none under jit, vmap or grad.

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(self)[index]
        if not jnp.issubdtype(jnp.result_type(index), jnp.integer):
            raise TypeError(f"Equilibria are indexed by integers, not by {index!r}.")
        return _item(self.stacked, self.count, index)

    def __len__(self) -> int:
        count = lax.stop_gradient(self.count) if is_traced(self.count) else self.count
        if is_traced(count) or count.ndim:
            raise TypeError(
                "Under jit or vmap the number of equilibria is not one known value. Use `.count`, and index."
            )
        return int(count)

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def to_frame(self) -> "pd.DataFrame":
        """A row for each equilibrium, and in a game each player, with the status and coverage in `attrs`."""
        frame = tables.frame(self.stacked, len(self))
        frame.attrs.update(status=Status(int(self.status)).name, coverage=Coverage(int(self.coverage)).name)
        return frame

    @property
    def heading(self) -> str:
        count, status = len(self), Status(int(self.status))
        title = f"{count} equilibri{'um' if count == 1 else 'a'} ({Coverage(int(self.coverage)).name.lower()})"
        return f"{title}, {status.note}"

    @property
    def _is_concrete(self) -> bool:
        return not is_traced(self) and not self.count.ndim

    def _document(self) -> Document:
        evidence = {
            "status": Status(int(self.status)).name,
            "coverage": Coverage(int(self.coverage)).name,
            **{name: int(getattr(self, name)) for name in ("count", "resolution", "effort")},
        }
        brief = {"equilibria": lambda: tables.readable(list(self))}
        return Document(self.heading, evidence, self.params, {"equilibria": self.to_frame}, brief)

    def __repr__(self) -> str:
        if not self._is_concrete:
            return eqx.tree_pformat(self)
        return self.heading + (f"\n{tables.text(list(self))}" if len(self) else "")
