"""Apply a costly function only to the slots of a fixed-length list that are in use."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float

from ..numerics.control import repeat, take

Rows = Float[Array, "slot entry"]
_CHUNKS_PER_TILE = 4


def each_slot(
    f: Callable[[Any, Any], Any], slots: Any, shared: Any, wanted: Bool[Array, " slot"]
) -> tuple[Rows, Callable[[Rows], Any]]:
    """`f(slot, shared)` for the wanted slots, packed as rows, and the function that unpacks rows.

    Under `vmap`, the wanted slots of all members of the batch form one list, so each member pays only for its own.
    `f` must not close over traced values. The other rows hold arbitrary numbers.
    """
    unravel = []

    @jax.jit
    def row(slot: Any, shared: Any) -> Array:
        flat, undo = ravel_pytree(f(slot, shared))
        unravel.append(undo)
        return flat

    width, count = row.eval_shape(take(slots, 0), shared).size, len(wanted)

    @custom_vmap
    def rows(slots: Any, shared: Any, wanted: Array) -> Rows:
        last = jnp.where(wanted, np.arange(count), -1).max()
        blank = jnp.zeros((count, width))
        return repeat(lambda k, done: done.at[k].set(row(take(slots, k), shared)), blank, lambda k, _: k <= last)

    @rows.def_vmap
    def batched(size: int, is_batched: list[Any], slots: Any, shared: Any, wanted: Array) -> tuple[Array, bool]:
        def flat(x: Array, has_axis: bool) -> Array:
            return (x if has_axis else jnp.broadcast_to(x, (size, *x.shape))).reshape(
                size * count, *x.shape[1 + has_axis :]
            )

        slots, wanted = jax.tree.map(flat, (slots, wanted), (is_batched[0], is_batched[2]))
        chunk = size // _CHUNKS_PER_TILE if size % _CHUNKS_PER_TILE == 0 and size >= 256 else size
        places = jnp.cumsum(wanted) - 1
        sources = (
            jnp.zeros(size * count, int)
            .at[jnp.where(wanted, places, size * count)]
            .set(np.arange(size * count), mode="drop")
        )
        axes = jax.tree.map(lambda has_axis: 0 if has_axis else None, is_batched[1])

        def fill(k: Array, done: Array) -> Array:
            at = lax.dynamic_slice_in_dim(sources, k * chunk, chunk)
            theirs = jax.tree.map(lambda x, has_axis: x[at // count] if has_axis else x, shared, is_batched[1])
            return lax.dynamic_update_slice_in_dim(
                done, jax.vmap(row, (0, axes))(take(slots, at), theirs), k * chunk, 0
            )

        done = repeat(fill, jnp.zeros((size * count, width)), lambda k, _: k * chunk <= places[-1])
        return done[jnp.maximum(places, 0)].reshape(size, count, width), True

    return rows(slots, shared, wanted), jax.vmap(unravel[0])
