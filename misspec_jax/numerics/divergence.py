"""The Kullback-Leibler divergence E[log p(y) - log q(y)] under p, for any two distributions over the same outcomes."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import digamma, gammaln
from jaxtyping import Array

from . import distributions
from .ascent import Scalar
from .control import is_traced
from .distributions import Law, is_a, log, log_density, weigh
from .expectation import integrate
from .structure import mark

_mark_cliff = mark("cliff")
_GAUSSIAN = dist.MultivariateNormal | dist.LowRankMultivariateNormal


def kl(p: Law, q: Law) -> Scalar:
    """Infinite if `q` rules out something that `p` allows."""
    p, q = distributions.unwrap(p), distributions.unwrap(q)
    value = _on_common_support(p, q)
    if distributions.is_discrete(p):
        return value
    return jnp.where(_escapes(p, q), jnp.inf, _mark_cliff(value) if is_traced(distributions.bounds(q)) else value)


def _on_common_support(p: Law, q: Law) -> Scalar:
    if (exact := _closed_form(p, q)) is not None:
        return exact.sum()
    if p.batch_shape and p.batch_shape == q.batch_shape:
        first, second = distributions.entries(p), distributions.entries(q)
        return jax.vmap(lambda i: kl(first(i), second(i)))(jnp.arange(math.prod(p.batch_shape))).sum()
    if is_a(q, dist.Normal | _GAUSSIAN) and (known := distributions.moments(p, 2)) is not None:
        return _gaussian_surprise(q, *known) + integrate(p, lambda y: log_joint(p, y))
    if is_a(q, dist.Exponential) and not q.batch_shape and (known := distributions.moments(p, 1)) is not None:
        return q.rate * known[0] - jnp.log(q.rate) + integrate(p, lambda y: log_joint(p, y))
    if distributions.is_discrete(p):  # An outcome of probability 0 still has a surprise, which its derivative needs.
        return integrate(p, lambda y: log_joint(p, y)) - integrate(p, lambda y: log_joint(q, y))
    return integrate(p, lambda y: log_joint(p, y) - log_joint(q, y))


def log_joint(law: Law, y: Array) -> Scalar:
    if law.batch_shape and distributions.table(law) is not None:
        entry = distributions.entries(law)
        return jax.vmap(lambda i: log_density(entry(i), y.ravel()[i]))(jnp.arange(y.size)).sum()
    return log_density(law, y).sum()


def _escapes(p: Law, q: Law) -> Array | bool:
    """Whether a continuous `p` reaches beyond the support of `q`, by however little."""
    escapes = False
    for sign, mine, theirs in zip((1, -1), distributions.bounds(p), distributions.bounds(q), strict=True):
        if theirs is not None:
            escapes |= True if mine is None else jnp.any(sign * mine < sign * theirs)
    return escapes


def _relative_entropy(p: Array, log_q: Array) -> Array:
    return weigh(p, log(p)) - weigh(p, log_q)


def _closed_form(p: Law, q: Law) -> Array | None:
    def both(kind: type) -> bool:
        return is_a(p, kind) and is_a(q, kind)

    if both(dist.Normal) or both(dist.LogNormal):
        ratio = p.scale / q.scale
        return ((p.loc - q.loc) / q.scale) ** 2 / 2 + ((ratio**2 - 1) / 2 - jnp.log(ratio))
    if (first := _low_rank(p)) is not None and (second := _low_rank(q)) is not None:
        return _between_low_ranks(p.loc - q.loc, *first, *second)
    if is_a(p, _GAUSSIAN) and is_a(q, _GAUSSIAN) and not p.batch_shape + q.batch_shape:
        whiten = _whitener(q)
        ratio = whiten @ p.scale_tril
        return ((whiten @ (p.loc - q.loc)) ** 2 + ((ratio**2).sum(1) - 1)) / 2 - jnp.log(jnp.diag(ratio))
    if (first := distributions.table(p)) is not None and (second := distributions.table(q)) is not None:
        if is_a(q, dist.CategoricalLogits):
            return _relative_entropy(first, jax.nn.log_softmax(q.logits))
        if is_a(q, dist.BernoulliLogits):
            return _relative_entropy(first, jax.nn.log_sigmoid(jnp.stack([-q.logits, q.logits], -1)))
        return _relative_entropy(first, log(second))
    if both(dist.MultinomialProbs):
        value = p.total_count * _relative_entropy(p.probs, log(q.probs)).sum(-1)
        return jnp.where(p.total_count == q.total_count, value, jnp.inf)
    if both(dist.Poisson):
        return _relative_entropy(p.rate, log(q.rate)) + q.rate - p.rate
    if both(dist.Uniform):
        return jnp.log((q.high - q.low) / (p.high - p.low))
    if both(dist.Exponential):
        return q.rate / p.rate - 1 - jnp.log(q.rate / p.rate)
    if is_a(p, dist.Gamma | dist.Exponential) and is_a(q, dist.Gamma | dist.Exponential):
        a, b, ratio = getattr(p, "concentration", 1.0), getattr(q, "concentration", 1.0), q.rate / p.rate
        return (a - b) * digamma(a) - gammaln(a) + gammaln(b) - b * jnp.log(ratio) + a * (ratio - 1)
    if both(dist.Dirichlet):
        return _between_dirichlets(p.concentration, q.concentration)
    if both(dist.Beta):
        a, b = (jnp.stack(jnp.broadcast_arrays(x.concentration1, x.concentration0), -1) for x in (p, q))
        return _between_dirichlets(a, b)
    return None


def _low_rank(law: Law) -> tuple[Array, Array] | None:
    """The variances D and the rows of W', if the law is normal with covariance D + W W'."""
    if is_a(law, dist.LowRankMultivariateNormal) and not law.batch_shape:
        return law.cov_diag, law.cov_factor.T
    if is_a(law, dist.Normal) and len(law.batch_shape) == 1:
        return jnp.broadcast_to(law.scale**2, law.batch_shape), jnp.zeros((1, *law.batch_shape))
    return None


def _between_low_ranks(gap: Array, true: Array, true_factors: Array, variances: Array, factors: Array) -> Scalar:
    """By Woodbury's identity, in time linear in the dimension."""

    def capacitance(variances: Array, factors: Array) -> Array:
        return jnp.linalg.cholesky(jnp.eye(len(factors)) + (factors / variances) @ factors.T)

    root, true_root, ratio = capacitance(variances, factors), capacitance(true, true_factors), true / variances
    whiten = solve_triangular(root, jnp.eye(len(factors)), lower=True)
    whitened = whiten @ (factors / variances)
    regress = whiten.T @ whitened

    def distance(x: Array) -> Scalar:
        """What the factors explain and what they leave. Their sum, unlike Woodbury's difference, does not cancel."""
        scores = regress @ x
        return ((x - scores @ factors) ** 2 / variances).sum() + scores @ scores

    spread = (ratio - 1 - jnp.log(ratio)).sum() + jax.vmap(distance)(true_factors).sum() - (whitened**2 * true).sum()
    return (distance(gap) + spread) / 2 + jnp.log(jnp.diag(root)).sum() - jnp.log(jnp.diag(true_root)).sum()


def _between_dirichlets(a: Array, b: Array) -> Array:
    each = gammaln(b) - gammaln(a) + (a - b) * (digamma(a) - digamma(a.sum(-1, keepdims=True)))
    return each.sum(-1) + gammaln(a.sum(-1)) - gammaln(b.sum(-1))


def _whitener(q: Law) -> Array:
    if is_a(q, dist.Normal):
        return jnp.diag(1 / jnp.broadcast_to(q.scale, q.batch_shape).ravel())
    return solve_triangular(q.scale_tril, jnp.eye(q.event_shape[0]), lower=True)


def _gaussian_surprise(q: Law, mean: Array, spread: Any) -> Scalar:
    """-E log q(y), which depends on two moments of y only, and is infinite without them."""
    whiten = _whitener(q)
    covariance = jnp.diag(spread) if spread.ndim == 1 else spread
    squares = ((whiten @ (mean - q.loc).ravel()) ** 2).sum() + ((whiten @ covariance) * whiten).sum()
    value = (squares + mean.size * math.log(2 * math.pi)) / 2 - jnp.log(jnp.diag(whiten)).sum()
    return jnp.where(jnp.isfinite(spread).all(), value, jnp.inf)
