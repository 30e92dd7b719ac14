"""The logarithm of the probability that a scalar outcome is at or beyond a point, with derivatives of every order.

NumPyro's `cdf` is missing for many families, rounds to 1 in the upper tail, and for a gamma has no second derivative.
Without a closed form, the tail that points away from the centre is summed in logarithms, and the other is the rest.
"""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import log_ndtr
from jaxtyping import Array

from . import distributions
from .distributions import Law, is_a, log, log_density, log_sum
from .quadrature import count_window, locate, mark_approximate, outward


def log_tail(law: Law, x: Array, upper: bool, level: int) -> Array:
    """log P(y >= x) if `upper`, and otherwise log P(y <= x)."""
    if is_a(law, distributions.MIXTURES):
        parts = [log_tail(part, x, upper, level) for part in distributions.components(law)]
        return log_sum(law.mixing_distribution.probs, jnp.stack(parts))
    if distributions.is_discrete(law):
        return _of_counts(law, x, upper, level)
    x, below, above = locate(law, x)
    if (value := _closed_form(law, x, upper)) is None:
        weights, logs, upward = outward(law, x, level)
        value = _or_rest(log_sum(weights, logs), upward == upper)
    return jnp.where(below | above, jnp.where(below == upper, 0, -jnp.inf), value)


def _or_rest(value: Array, itself: Array | bool) -> Array:
    return jnp.where(itself, value, log(-jnp.expm1(jnp.where(itself, -1, value))))


def _closed_form(law: Law, x: Array, upper: bool) -> Array | None:
    sign = -1 if upper else 1
    if is_a(law, dist.Normal | dist.LogNormal):
        return log_ndtr(sign * ((x if is_a(law, dist.Normal) else jnp.log(x)) - law.loc) / law.scale, 6)
    if is_a(law, dist.Logistic):
        return jax.nn.log_sigmoid(sign * (x - law.loc) / law.scale)
    if is_a(law, dist.Uniform):
        return jnp.log((law.high - x if upper else x - law.low) / (law.high - law.low))
    if is_a(law, dist.Exponential):
        return _or_rest(-law.rate * x, upper)
    if is_a(law, dist.Weibull):
        return _or_rest(-((x / law.scale) ** law.concentration), upper)
    return None


def _of_counts(law: Law, x: Array, upper: bool, level: int) -> Array:
    if (probabilities := distributions.table(law)) is not None:
        counts = np.arange(len(probabilities))
        return log(jnp.where(counts >= x if upper else counts <= x, probabilities, 0).sum())
    mean = jnp.nan_to_num((distributions.moments(law, 1) or (0.0,))[0], posinf=1e15)
    upward = x > mean if upper else x >= mean
    first = jnp.clip(x + jnp.where(upward == upper, 0, -1 if upper else 1), -1e15, 1e15).astype(int)
    counts = mark_approximate(first + jnp.where(upward, 1, -1) * jnp.arange(count_window(level)))
    possible = law.support(counts)
    logs = log_density(law, jnp.where(possible, counts, mean.astype(int)))
    return _or_rest(log_sum(1.0 * possible, logs), upward == upper)
