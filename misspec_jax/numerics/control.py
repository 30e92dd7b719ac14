"""Control flow that stays cheap under `vmap`, and what is known while tracing."""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
from equinox.internal import unvmap_any
from jax import lax
from jax.core import Tracer
from jaxtyping import Array, ArrayLike, Bool

State = TypeVar("State")
Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")


def repeat(
    step: Callable[[Array, State], State], state: State, active: Callable[[Array, State], Bool[Array, ""]]
) -> State:
    """Apply `step(count, state)` while any member of the batch is `active(count, state)`.

    `vmap` of a plain while loop masks every array in every round. Here `step` must itself leave a finished state
    alone, and the count stays a scalar.
    """
    start = (jnp.zeros((), int), state)
    return lax.while_loop(lambda c: unvmap_any(active(*c)), lambda c: (c[0] + 1, step(*c)), start)[1]


def batched_like(state: State, inputs: Any) -> State:
    """`state`, batched under `vmap` whenever one of the `inputs` is.

    JAX traces a loop again each time it finds that more of its state is batched, and a nested loop many times over.
    """
    probes = [lax.stop_gradient(x).ravel()[0] != 0 for x in jax.tree.leaves(inputs) if isinstance(x, Tracer) and x.size]
    if not probes:
        return state
    never = jax.tree.reduce(jnp.logical_and, probes, False)  # The compiler folds this away.
    return jax.tree.map(lambda x: jnp.where(never, x, x), state)


def select(condition: ArrayLike, chosen: State, otherwise: State) -> State:
    return jax.tree.map(lambda x, y: x if x is y else jnp.where(condition, x, y), chosen, otherwise)


def once(x: Array) -> Array:
    """`x`, computed once. XLA on a CPU repeats cheap arithmetic in every array that uses it, but never a division."""
    number = x.astype(float)
    return (number / jnp.where(jnp.isnan(number), number, 1)).astype(x.dtype)


def stage(f: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Compile `f` apart from its neighbours.

    XLA on a CPU ignores optimisation barriers, and would repeat the work inside each gather that reads it.
    It cannot fuse across a branch, even one that is always taken.
    """

    @wraps(f)
    def staged(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        run = jax.jit(lambda: f(*args, **kwargs))
        if jax.default_backend() != "cpu":
            return lax.optimization_barrier(run())
        probe = jax.tree.leaves(args)[0].ravel()[0]
        always = unvmap_any(~((probe > 2) & (probe * probe == 2)))
        return lax.cond(always, run, lambda: jax.tree.map(jnp.zeros_like, run.eval_shape()))

    return staged


def take(batch: State, index: Any) -> State:
    return jax.tree.map(lambda x: x[index], batch)


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(tree))


class Care(NamedTuple):
    """How the `expect` and `argmax` calls inside a model's functions work while the solver traces them."""

    level: int | None = None  # Fineness of quadrature. None outside a model, where each integral checks itself.
    audit: bool = True  # Whether `argmax` tests a promise of a single peak.
    hasty: bool = False  # Whether `argmax` may try plain Newton steps only, and give NaN if they do not settle.
    exposed: bool = False  # Whether `argmax` shows, as an ordinary kink, where it meets a bound.


# Part of JAX's cache key, so a function that the user has jitted is traced again for each setting.
care = jax.make_user_context(Care())
