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
    isolated: Bool[Array, ""]

    def __repr__(self) -> str:
        if is_traced(self) or self.stability.ndim:
            return eqx.tree_pformat(self)
        return tables.text([self])


def blank_unless(listed: Bool[Array, "..."], equilibrium: Equilibrium) -> Equilibrium:
    def blank(x: Array) -> Array:
        fill = jnp.nan if jnp.issubdtype(x.dtype, jnp.floating) else jnp.zeros((), x.dtype)
        return jnp.where(listed.reshape(listed.shape + (1,) * (x.ndim - listed.ndim)), x, fill)

    return jax.tree.map(blank, equilibrium)


@jax.jit
def _item(stacked: Equilibrium, count: Array, index: Array) -> Equilibrium:
    index, axis = jnp.where(index < 0, index + count, index), count.ndim
    if axis:
        return jax.vmap(_item)(stacked, count, index)
    listed, item = (index >= 0) & (index < count), jax.tree.map(lambda x: x[index], stacked)
    return jax.tree.map(
        lambda x, y: without_derivative(x, ~listed, y) if x.dtype == float else x, blank_unless(listed, item), item
    )


class Equilibria(eqx.Module):
    """All equilibria found, by ascending mean action. Indexing past `count` gives NaN."""

    stacked: Equilibrium  # Every field has a leading axis of slots.
    count: Int[Array, ""]
    status: Int[Array, ""]
    coverage: Int[Array, ""]
    resolution: Int[Array, ""]  # Points along an interval in the grid against which each was verified.
    effort: Int[Array, ""]  # The least number of scan steps, or the number of Newton starts.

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

    def __iter__(self) -> Iterator[Equilibrium]:
        return (self[i] for i in range(len(self)))

    def to_frame(self) -> "pd.DataFrame":
        """A row for each equilibrium, with the status and coverage in `attrs`."""
        frame = tables.frame(self.stacked, len(self))
        frame.attrs.update(status=Status(int(self.status)).name, coverage=Coverage(int(self.coverage)).name)
        return frame

    def __repr__(self) -> str:
        if is_traced(self) or self.count.ndim:
            return eqx.tree_pformat(self)
        count, status = len(self), Status(int(self.status))
        title = f"{count} equilibri{'um' if count == 1 else 'a'} ({Coverage(int(self.coverage)).name.lower()})"
        note = f"status: {status.name}" + (f". {status.meaning}" if status else "")
        return f"{title}, {note}" + (f"\n{tables.text(list(self))}" if count else "")
