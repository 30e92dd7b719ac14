"""First-order conditions derived by hand, solved with Optimistix in tiles on every core."""

import os
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import optimistix as optx
from workload import LOWEST, NODES, TRUE_BELIEF

jax.config.update("jax_enable_x64", True)
CORES = len(os.sched_getaffinity(0))


def root(f, start, args, steps=256, **bounds):
    found = optx.root_find(f, optx.Newton(1e-10, 1e-10), jnp.float64(start), args, bounds, max_steps=steps, throw=False)
    return found.value


def effort(wage, c):
    return root(lambda a, given: given[0] - given[1] * (a + a * a / 2), 1, (wage, c))


def gain_from_assessing(h, given):
    beta, p = given
    a = effort(h * beta, p["c"])
    return (beta - p["c"] * (a + a * a / 2) / 2) * beta / (p["c"] * (1 + a)) - p["k"] * h / (1 - h)


def forecast_error(beta, p):
    h = root(gain_from_assessing, 0.5, (beta, p), lower=1e-9, upper=0.999)
    return p["d"] + beta * effort(h * beta, p["c"]) - TRUE_BELIEF * effort(h * TRUE_BELIEF, p["c"])


def at_point(p):
    nodes = jnp.asarray(NODES)
    errors = jax.vmap(lambda beta: forecast_error(beta, p))(nodes)
    (cells,) = jnp.nonzero(errors[:-1] * errors[1:] < 0, size=2, fill_value=-2)

    def inside(low, high):
        return root(forecast_error, (low + high) / 2, p, 8, lower=low, upper=high)

    interior = jnp.where(cells >= 0, jax.vmap(inside)(nodes[cells], nodes[cells + 1]), jnp.nan)
    return jnp.sort(jnp.append(interior, jnp.where(errors[0] >= 0, LOWEST, jnp.nan)))


tiled = jax.jit(lambda p: jax.lax.map(at_point, p, batch_size=256))


def beliefs(points):
    shares = [{name: np.array_split(x, CORES)[i] for name, x in points.items()} for i in range(CORES)]
    with ThreadPoolExecutor(CORES) as pool:
        return np.concatenate(list(pool.map(lambda share: np.asarray(tiled(share)), shares)))
