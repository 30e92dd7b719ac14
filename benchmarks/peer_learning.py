"""Learning in the effort model on a fixed grid of beliefs, by hand, with the best reply in closed form."""

import jax
import jax.numpy as jnp
import numba
import numpy as np

GRID = np.linspace(0, 3, 1024)


def in_numpy(shocks):
    logs = np.zeros((len(shocks), len(GRID)))
    for shock in shocks.T:
        weights = np.exp(logs - logs.max(1, keepdims=True))
        effort = weights @ GRID / weights.sum(1)
        logs -= ((1.5 * (1 + effort) + shock)[:, None] - np.outer(2 + effort, GRID)) ** 2 / 2
    return effort


@numba.njit(parallel=True, fastmath=True)
def in_numba(shocks):
    efforts = np.empty(len(shocks))
    for path in numba.prange(len(shocks)):
        logs, peak = np.zeros(len(GRID)), 0.0
        for shock in shocks[path]:
            total = first = 0.0
            for k in range(len(GRID)):
                weight = np.exp(logs[k] - peak)
                total += weight
                first += weight * GRID[k]
            efforts[path] = effort = first / total
            output, peak = 1.5 * (1 + effort) + shock, -1e300
            for k in range(len(GRID)):
                logs[k] -= (output - (2 + effort) * GRID[k]) ** 2 / 2
                peak = max(peak, logs[k])
    return efforts


@jax.jit
@jax.vmap
def in_jax(shocks):
    def step(logs, shock):
        weights = jnp.exp(logs - logs.max())
        effort = (weights * GRID).sum() / weights.sum()
        return logs - (1.5 * (1 + effort) + shock - (2 + effort) * GRID) ** 2 / 2, effort

    return jax.lax.scan(step, jnp.zeros(len(GRID)), shocks)[1][-1]
