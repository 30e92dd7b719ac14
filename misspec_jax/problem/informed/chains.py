"""Finite Markov chains and decision problems, as plain arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import sequential_vmap
from jax.scipy.linalg import lu_factor, lu_solve
from jaxtyping import Array, Bool, Float, Int

from ...numerics.control import batched_like, repeat
from ...numerics.distributions import weigh

Kernel = Float[Array, "state state"]
Table = Float[Array, "state action"]
Transitions = Float[Array, "state action state"]

_UNROLLED, _BATCHED = 4, 24


def _solve_alone(matrix: Kernel, target: Float[Array, " state"]) -> Float[Array, " state"]:
    """One system at a time under `vmap`. Large batches of LAPACK calls can wait for each other's threads for ever."""
    factors = sequential_vmap(lambda x: lu_factor(x))(lax.stop_gradient(matrix))

    def solver(transposed: int) -> Callable[[Any, Array], Array]:
        return lambda _, b: sequential_vmap(lambda *given: lu_solve(*given, trans=transposed))(factors, b)

    return lax.custom_linear_solve(partial(jnp.matmul, matrix), target, solver(0), solver(1))


def _solve(matrix: Kernel, target: Float[Array, " state"]) -> Float[Array, " state"]:
    """Its matrices need no pivoting, and for the smallest a call to LAPACK costs more than the work."""
    if (size := len(target)) > _BATCHED:
        return _solve_alone(matrix, target)
    if size > _UNROLLED:
        return jnp.linalg.solve(matrix, target)
    rows = jnp.column_stack([matrix, target])
    for k in range(size):
        pivot = rows[k] / rows[k, k]
        rows = jnp.where(np.arange(size)[:, None] == k, pivot, rows - rows[:, k, None] * pivot)
    return rows[:, -1]


def classes(kernel: Kernel) -> tuple[Bool[Array, "state state"], Bool[Array, " state"]]:
    """Which states lead to which, and the first state of each recurrent class."""
    size = len(kernel)

    def square(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        further = (steps := state[0].astype(jnp.float32)) @ steps > 0
        return further, (further != state[0]).any() & ~further.all()

    first = (lax.stop_gradient(kernel) > 0) | np.eye(size, dtype=bool)
    leads = repeat(square, (first, ~first.all()), lambda _, state: state[1])[0]
    return leads, (leads <= leads.T).all(1) & (jnp.argmax(leads, 1) == np.arange(size))


def stationary(kernel: Kernel, shares: Float[Array, " class"]) -> Float[Array, " state"]:
    """With these shares on the recurrent classes, in the order of their first states.

    Shares past the last class go to the last. The result is NaN if there are more classes than shares.
    """
    leads, firsts = classes(kernel)
    count, size = firsts.sum(), len(kernel)
    ranks = jnp.minimum(np.arange(len(shares)), count - 1)
    mass = ((jnp.cumsum(firsts) - 1)[:, None] == ranks) @ shares
    # The balance of a class's first state follows from the others, so its row sets the class's total instead.
    # The states that lead into a lone class have their place in that total, for derivatives where they gain mass.
    members = leads | (count == 1)
    leaving = jnp.where(np.eye(size, dtype=bool), 0, kernel)
    balance = jnp.where(firsts[:, None], members, jnp.diag(leaving.sum(1)) - leaving.T)
    last = jnp.argsort(firsts, stable=True)
    solution = _solve(balance[last][:, last], jnp.where(firsts, mass, 0)[last])[jnp.argsort(last)]
    recurrent = (firsts[:, None] & leads & (mass[:, None] > 0)).any(0)
    return solution - lax.stop_gradient(jnp.where(recurrent, jnp.where(count > len(shares), jnp.nan, 0), solution))


def _looking_ahead(rewards: Table, moves: Transitions, discount: Array, policy: Table, bonus: Array) -> Table:
    """What each action is worth if `policy` is followed afterwards, less a constant that patience would make large."""
    kernel, earned = (policy[..., None] * moves).sum(1), weigh(policy, rewards).sum(1) + bonus
    values = _solve(jnp.eye(len(kernel)) - discount * kernel, earned - earned[0])
    return rewards + discount * moves @ (values - values[0])


def best_values(rewards: Table, moves: Transitions, discount: Array, floor: Float[Array, " action"]) -> Table:
    """By policy iteration, for one who slips into each action with the probability `floor`."""

    def worth(best: Int[Array, " state"], *given: Array) -> Table:
        rewards, moves, discount, floor = given
        policy = floor + (1 - floor.sum()) * jax.nn.one_hot(best, len(floor))
        return _looking_ahead(rewards, moves, discount, policy, jnp.zeros(()))

    given = rewards, moves, discount, floor
    still = lax.stop_gradient(given)

    def improve(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        values = worth(state[0], *still)
        top, own = values.max(1), jnp.take_along_axis(values, state[0][:, None], 1)[:, 0]
        gains = top > own + 1e-14 * jnp.abs(top).max()
        return jnp.where(gains, values.argmax(1), state[0]), gains.any()

    start = batched_like((still[0].argmax(1), jnp.array(True)), still)
    best, unfinished = repeat(improve, start, lambda count, state: state[1] & (count < 50 + 10 * len(rewards)))
    return worth(best, *given) + jnp.where(unfinished, jnp.nan, 0)


def logit_values(rewards: Table, moves: Transitions, discount: Array, scale: Array) -> Table:
    """For one who also counts on future Gumbel shocks. Evaluating the logit policy is a step of Newton's method."""

    def step(values: Table, *given: Array) -> Table:
        rewards, moves, discount, scale = given
        logs = jax.nn.log_softmax(jnp.maximum(values / scale, -1e300))
        return _looking_ahead(rewards, moves, discount, jnp.exp(logs), -scale * (jnp.exp(logs) * logs).sum(1))

    given = rewards, moves, discount, scale
    still = lax.stop_gradient(given)

    def improve(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        new = step(state[0], *still)
        change = jnp.abs(new - state[0]).max(where=new > -jnp.inf, initial=0)
        return new, change > 1e-7 * still[3] + 1e-12 * jnp.abs(new.max(1)).max()

    start = batched_like((still[0], jnp.array(True)), still)
    values, unfinished = repeat(improve, start, lambda count, state: state[1] & (count < 50 + 10 * len(rewards)))
    # Two steps from the solution make three orders of derivatives exact.
    return step(step(values, *given), *given) + jnp.where(unfinished, jnp.nan, 0)
