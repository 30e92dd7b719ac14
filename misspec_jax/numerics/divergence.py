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
from .censored import Censored, coincide
from .control import care, is_traced
from .distributions import Law, is_a, is_valid, log, log_joint, weigh
from .expectation import integrate, over_censored, over_stages
from .joint import Values, opaque
from .stages import Stages
from .structure import mark

_mark_cliff = mark("cliff")
_GAUSSIAN = dist.MultivariateNormal | dist.LowRankMultivariateNormal


def kl(p: Law, q: Law) -> Scalar:
    """Infinite if `q` rules out something that `p` allows."""
    p, q = distributions.unwrap(p), distributions.unwrap(q)
    if isinstance(p, Stages):
        return _between_stages(p, q)
    if isinstance(p, Censored) and not distributions.is_discrete(p):
        return _between_censored(p, q)
    value = _on_common_support(p, q)
    if distributions.is_discrete(p):
        return value
    return jnp.where(_escapes(p, q), jnp.inf, _with_cliff(value, q))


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


def _between_censored(p: Censored, q: Censored) -> Scalar:
    """The densities between the bounds, and the atoms on them."""
    atoms = p.log_atoms()
    ratios = jnp.where(atoms == -jnp.inf, 0, atoms - q.log_atoms())
    value = over_censored(p, lambda y: log_joint(p.law, y) - log_joint(q.law, y), ratios, care.value.level)[0]
    (low, high), (least, greatest) = p.reach, q.reach
    escapes = ((low < least) & ~coincide(low, least)) | ((high > greatest) & ~coincide(high, greatest))
    return jnp.where(escapes | _misses_an_atom(p, q), jnp.inf, _with_cliff(value, q))


def _misses_an_atom(p: Law, q: Law) -> Array | bool:
    if not isinstance(p, Censored) or distributions.is_discrete(p):
        return False
    apart = ~coincide(jnp.stack(list(p.ends.values())), jnp.stack(list(q.ends.values())))
    return (apart & (p.log_atoms() > -jnp.inf)).any()


def _with_cliff(value: Scalar, q: Law) -> Scalar:
    """The divergence jumps to infinity where a moving support leaves part of the truth out."""
    law = q.law if isinstance(q, Censored) else q
    return _mark_cliff(value) if not distributions.is_discrete(law) and is_traced(distributions.bounds(law)) else value


def _between_stages(p: Stages, q: Stages) -> Scalar:
    """By the chain rule, for each part that both explain by things seen before it. The rest are taken together."""

    def of_part(name: str) -> Scalar:
        def laws(y: Values) -> tuple[Law, Law]:
            return p.given(name, p.unpack(y)), q.given(name, p.unpack(y))

        def term(y: Values) -> Scalar:
            return kl(*(pair := laws(y))) + jnp.where(jnp.stack(list(map(is_valid, pair))).all(), 0, jnp.nan)

        def outline(y: Values) -> Scalar:
            return kl(*laws(y)) if p.parts[name].normal and q.parts[name].normal else opaque(laws(y))

        return over_stages(p, term, outline, care.value.level)[0]

    def is_chained(name: str) -> bool:
        return not p.is_veiled(name) and not q.is_veiled(name) and name not in p.lineage(q.parts[name].parents)

    chained = [name for name in p.parts if name in p.kinds() and is_chained(name)]
    terms, rest = list(map(of_part, chained)), [name for name in p.kinds() if name not in chained]
    terms = jnp.stack([jnp.zeros(()), *terms, *([_together(p, q, rest)] if rest else [])])
    # Given an outcome that `q` rules out, its later parts need not be defined.
    return jnp.where((terms == jnp.inf).any(), jnp.inf, terms.sum())


def _together(p: Stages, q: Stages, names: list[str]) -> Scalar:
    """The expected log ratio of the factors that the named parts give to the two likelihoods."""
    discrete = all(part.discrete for part in p.seen)

    def logs(y: Values) -> Array:
        seen, own = p.unpack(y), p.filled(y)
        mine, theirs = p.log_likelihood(seen, names), q.log_likelihood(seen, names)
        for name in names:
            law = q.given(name, seen)
            theirs = jnp.where(_misses_an_atom(p.given(name, own), law), -jnp.inf, _with_cliff(theirs, law))
        return jnp.stack([mine, theirs] if discrete else [mine - theirs, jnp.zeros(())])

    def outline(y: Values) -> Any:
        return [law.outline(p.unpack(y), names) for law in (p, q)]

    nested = any(law.is_veiled(name) for law in (p, q) for name in names)
    mine, theirs = over_stages(p, logs, outline, care.value.level, int(nested))[0]
    return mine - theirs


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
