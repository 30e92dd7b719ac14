"""What the library needs from a NumPyro distribution, exact where NumPyro clamps and valid under `jit`."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import lax
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import gammaln
from jaxtyping import Array, Bool, Float
from numpyro.distributions import constraints

from .control import is_traced
from .errors import ModelError
from .structure import sealed

Law = Any  # A NumPyro distribution. Its classes declare few of their attributes.

MIXTURES = (dist.MixtureSameFamily, dist.MixtureGeneral)
UNBOUNDED = (dist.Normal, dist.MultivariateNormal, dist.LowRankMultivariateNormal, dist.StudentT)
_log_sum_exp = sealed(lambda x: jax.nn.logsumexp(x, -1))
_SLACK = 1e-9  # Probabilities such as 1 - p - q miss their bounds by rounding.


class Structured(dist.Distribution):
    """A law of the library's own, made from others."""

    def rule(self, f: Callable[[Any], Any], level: int) -> Any:
        """The `Rule` for the expectation of `f`."""
        raise NotImplementedError

    def checks(self) -> list[Any]:
        """What must hold besides the validity of the laws in it."""
        return []

    def kinds(self) -> dict[str, str]:
        """As the function `kinds`."""
        raise NotImplementedError


def is_a(law: Law, family: Any) -> bool:
    """`isinstance`, without narrowing to NumPyro's loose attribute types."""
    return isinstance(law, family)


def shape(law: Law) -> tuple[int, ...]:
    """The shape of an outcome. A batch of distributions is one outcome with independent entries."""
    return law.batch_shape + law.event_shape


def is_discrete(law: Law) -> bool:
    return bool(unwrap(law).support.is_discrete)


def example(law: Law) -> Array:
    """Of an observation, which is what a likelihood takes."""
    return jnp.zeros(shape(law), int if is_discrete(law) else float)


def kinds(law: Law) -> dict[str, str]:
    """What can be seen, in words, by the name of each part. A plain outcome is one part, with no name."""
    if is_a(law, Structured):
        return law.kinds()
    kind, probabilities = "discrete" if is_discrete(law) else "continuous", table(unwrap(law))
    size = "" if probabilities is None else f" with {probabilities.shape[-1]} values"
    return {"": f"{kind} outcomes of shape {shape(law)}{size}"}


def unwrap(law: Law) -> Law:
    while is_a(law, dist.Independent):
        law = law.base_dist
    for inner in (getattr(law, "base_dist", None), *getattr(law, "_component_distributions", ())):
        if is_a(inner, Structured):
            name = type(inner).__name__
            raise ModelError(f"{name} cannot be put inside {type(law).__name__}. Apply {name} last, or use Stages.")
    return law


def is_valid(law: Law) -> Bool[Array, ""]:
    """Whether the parameters are allowed. NumPyro itself tests only concrete ones."""
    checks, held = [jnp.array(True)], vars(law)
    for name, rule in law.arg_constraints.items():
        value = held.get(name)
        if value is None or constraints.is_dependent(rule) or isinstance(value, dist.Distribution):
            continue
        if rule is constraints.simplex:
            checks += [value >= -_SLACK, jnp.abs(value.sum(-1) - 1) <= 1e-6]
        elif rule is constraints.unit_interval:
            checks += [(value >= -_SLACK) & (value <= 1 + _SLACK)]
        elif rule is constraints.positive_definite:  # Its Cholesky factor is checked too, and costs less.
            checks += [jnp.abs(value - value.mT) <= 1e-6 * jnp.abs(value).max()]
        elif name == "logits":
            checks += [~jnp.isnan(value)]
        elif is_a(law, dist.Poisson):
            checks += [value >= 0]
        else:
            checks += [rule(value)]
    if is_a(law, dist.Uniform):
        checks.append(law.low < law.high)
    if is_a(law, Structured):
        checks += law.checks()
    parts = jax.tree.leaves(list(held.values()), is_leaf=lambda x: isinstance(x, dist.Distribution))
    checks += [is_valid(part) for part in parts if isinstance(part, dist.Distribution)]
    return jax.tree.reduce(jnp.logical_and, [jnp.all(check) for check in checks])


def log(x: Array) -> Array:
    """The logarithm, -inf with a zero derivative at and below 0."""
    return jnp.where(x > 0, jnp.log(jnp.where(x > 0, x, 1)), -jnp.inf)


def weigh(weight: Any, value: Any) -> Array:
    """`weight * value`, where what never happens counts for nothing even if its value is infinite or undefined."""
    finite = jnp.isfinite(value)
    # Finite values stay in the product at zero weight: they are its derivative in the weight.
    return weight * jnp.where(finite, value, 0) + lax.stop_gradient(
        jnp.where(finite | (weight == 0), 0, weight * value)
    )


def log_sum(weights: Array, logs: Array) -> Array:
    """The logarithm of `weights @ exp(logs)`. Unlike `logsumexp`, it has the right derivative in a zero weight."""
    top = lax.stop_gradient(jnp.where(weights > 0, logs, -jnp.inf).max(-1, keepdims=True))
    top = jnp.where(top == -jnp.inf, 0, top)
    total = weigh(weights, jnp.exp(jnp.where(logs - top > 600, 600, logs - top))).sum(-1)
    return jnp.where(jnp.isnan(total), jnp.nan, log(total) + top[..., 0])


def _log_success_and_failure(law: Law) -> tuple[Array, Array]:
    if "logits" in law.arg_constraints:
        return jax.nn.log_sigmoid(law.logits), jax.nn.log_sigmoid(-law.logits)
    return log(law.probs), log(1 - law.probs)


def table(law: Law) -> Float[Array, "*batch outcome"] | None:
    """The probabilities of 0, 1, ..., if the distribution is given by them."""
    if is_a(law, dist.BernoulliProbs | dist.BernoulliLogits):
        probs = jnp.stack([1 - law.probs, law.probs], -1)
        probs = jax.nn.sigmoid(jnp.stack([-law.logits, law.logits], -1)) if "logits" in law.arg_constraints else probs
    elif is_a(law, dist.CategoricalProbs | dist.CategoricalLogits):
        probs = jnp.asarray(law.probs, float)
    else:
        return None
    return jnp.where(probs < 0, 0, probs)


def log_density(law: Law, y: Array) -> Array:
    """Like `log_prob`, but -inf for an impossible outcome and free of `betaln`, which is off by up to 1e-6."""
    if is_a(law, dist.BernoulliProbs | dist.BernoulliLogits | dist.BinomialProbs | dist.BinomialLogits):
        n, (success, failure) = getattr(law, "total_count", 1), _log_success_and_failure(law)
        k = jnp.where(y <= n, y, 0)
        ways = gammaln(n + 1.0) - gammaln(k + 1.0) - gammaln(n - k + 1.0) if hasattr(law, "total_count") else 0
        return jnp.where((y >= 0) & (y <= n), ways + weigh(k, success) + weigh(n - k, failure), -jnp.inf)
    if is_a(law, dist.CategoricalProbs | dist.CategoricalLogits):
        logs = jax.nn.log_softmax(law.logits) if is_a(law, dist.CategoricalLogits) else log(law.probs)
        return jnp.where((y >= 0) & (y < logs.shape[-1]), logs[y], -jnp.inf)
    if is_a(law, dist.Poisson):
        return jnp.where(y >= 0, weigh(y, log(law.rate)) - law.rate - gammaln(y + 1.0), -jnp.inf)
    if is_a(law, dist.GammaPoisson):
        r, rate = law.concentration, law.rate
        return gammaln(r + y) - gammaln(r) - gammaln(y + 1.0) + r * jnp.log(rate) - (r + y) * jnp.log1p(rate)
    if is_a(law, dist.BetaBinomial):
        n, a, b = law.total_count, law.concentration1, law.concentration0
        k = jnp.where(y <= n, y, 0)
        ways = gammaln(n + 1.0) - gammaln(k + 1.0) - gammaln(n - k + 1.0)
        return jnp.where(y <= n, ways + _log_beta(k + a, n - k + b) - _log_beta(a, b), -jnp.inf)
    if is_a(law, dist.Normal):  # Without a test of the support, a trace shows it to be a polynomial.
        return -(((y - law.loc) / law.scale) ** 2) / 2 - jnp.log(law.scale * math.sqrt(2 * math.pi))
    if is_a(law, dist.MultivariateNormal) and not law.batch_shape:
        z = solve_triangular(law.scale_tril, y - law.loc, lower=True)
        return log_density(dist.Normal(), z).sum() - jnp.log(jnp.diag(law.scale_tril)).sum()
    if is_a(law, dist.StudentT):
        df, z = law.df, (y - law.loc) / law.scale
        return -(df + 1) / 2 * jnp.log1p(z**2 / df) - _log_beta(df / 2, 0.5) - jnp.log(law.scale * jnp.sqrt(df))
    if is_a(law, dist.Beta):
        a, b = law.concentration1, law.concentration0
        return (a - 1) * jnp.log(y) + (b - 1) * jnp.log1p(-y) - _log_beta(a, b)
    if is_a(law, dist.MultinomialProbs):
        return gammaln(law.total_count + 1.0) + (weigh(y, log(law.probs)) - gammaln(y + 1.0)).sum(-1)
    if is_a(law, MIXTURES) and not law.batch_shape:
        parts = jnp.stack(
            [
                log_density(part, y).sum(tuple(range(-len(part.batch_shape), 0)))
                for part in map(unwrap, components(law))
            ],
            -1,
        )
        return _log_sum_exp(parts + log(law.mixing_distribution.probs))
    return law.log_prob(y)


def log_joint(law: Law, y: Any) -> Array:
    """The log density of one whole observation."""
    if law.batch_shape and table(law) is not None:
        entry = entries(law)
        return jax.vmap(lambda i: log_density(entry(i), y.ravel()[i]))(jnp.arange(y.size)).sum()
    return log_density(law, y).sum()


def split_mass(law: Law, k: Array) -> tuple[Array, Array]:
    """The probability of `k` as `exp(first) * second`.

    Low powers of a parameter stay out of the logarithm, so that derivatives are right where the parameter is 0.
    """

    def power(base: Array, exponent: Array) -> tuple[Array, Array]:
        first, second, third = (jnp.where(exponent > i, base, 1) for i in range(3))
        return weigh(jnp.maximum(exponent - 3, 0), log(base)), first * second * third

    if is_a(law, dist.Poisson):
        high, low = power(law.rate, k)
        return high - law.rate - gammaln(k + 1.0), low
    if is_a(law, dist.BinomialProbs):
        n = law.total_count
        ways = log_density(dist.BinomialProbs(0.5, n), k) + n * math.log(2)
        (high, low), (high_rest, low_rest) = power(law.probs, k), power(1 - law.probs, n - k)
        return ways + high + high_rest, low * low_rest
    return log_density(law, k), jnp.ones(k.shape)


def _log_beta(a: Any, b: Any) -> Array:
    return gammaln(a) + gammaln(b) - gammaln(a + b)


def bounds(law: Law) -> tuple[Any, Any]:
    """The ends of a scalar distribution's support, None where it has none."""
    support = law.support
    if support is constraints.boolean:
        return 0, 1
    ends = getattr(support, "lower_bound", None), getattr(support, "upper_bound", None)
    low, high = (None if end is None or (not is_traced(end) and np.isinf(end).all()) else end for end in ends)
    return low, high


def transform(law: Law) -> Any:
    """From the base of a TransformedDistribution to its outcomes."""
    return dist.transforms.ComposeTransform(law.transforms)


def transformed(law: Law, z: Array) -> Array:
    return _off_the_ends(law, jnp.asarray(transform(law)(z)))


def _off_the_ends(law: Law, y: Array) -> Array:
    """Move an outcome that has rounded onto an end of the support back inside it."""

    def nudge(y: Array, end: Array, inward: float) -> Array:
        return y + lax.stop_gradient(jnp.where(inward * (y - end) <= 0, end + inward * 1e-15 * jnp.abs(end) - y, 0))

    for end, inward in zip(bounds(law), (1.0, -1.0), strict=True):
        y = y if end is None else sealed(nudge)(y, end, inward)
    return y


def moments(law: Law, order: float) -> tuple[Array, Array | None] | None:
    """The mean and, for order 2, the variances or the covariance matrix; None if NumPyro lacks them."""
    law = unwrap(law)
    if is_a(law, dist.CategoricalProbs | dist.CategoricalLogits):  # NumPyro gives NaN.
        return None
    try:
        mean = jnp.broadcast_to(jnp.asarray(law.mean, float), shape(law))
        if order < 2:
            return mean, None
        if not law.event_shape:
            return mean, jnp.broadcast_to(law.variance, mean.shape).ravel()
    except NotImplementedError:
        return None
    if law.batch_shape or not is_a(law, dist.MultivariateNormal | dist.LowRankMultivariateNormal):
        return None
    return mean, jnp.asarray(law.covariance_matrix)


def entries(law: Law) -> Callable[[Any], Law]:
    """For a batch of distributions, a function from a flat index to that entry's distribution."""
    law = unwrap(law)
    batch = law.batch_shape
    while is_a(law, dist.ExpandedDistribution):
        law = unwrap(law.base_dist)
    names = {name: rule.event_dim for name, rule in law.arg_constraints.items() if name in vars(law)}
    names = {"loc": 1, "scale_tril": 2} if is_a(law, dist.MultivariateNormal) else names

    def entry(index: Any) -> Law:
        arguments = {}
        for name, event_dim in names.items():
            value = jnp.asarray(getattr(law, name))
            event = value.shape[value.ndim - event_dim :]
            arguments[name] = jnp.broadcast_to(value, batch + event).reshape(math.prod(batch), *event)[index]
        try:
            return type(law)(**arguments) if law.batch_shape else law
        except TypeError as error:
            raise ModelError(f"A batch of {type(law).__name__} distributions is not supported.") from error

    return entry


def components(mixture: Law) -> list[Law]:
    if isinstance(mixture, dist.MixtureGeneral):
        return list(mixture.component_distributions)
    each = unwrap(mixture.component_distribution)
    places = np.arange(math.prod(each.batch_shape)).reshape(each.batch_shape)  # A component may be a batch itself.
    return list(map(entries(each), places))


def factor(law: Law) -> tuple[list[Law], Callable[[list[Array]], Array]]:
    """Independent scalar distributions, and the function of them that has the given law."""
    law = unwrap(law)
    if not shape(law):
        return [law], lambda z: z[0]
    size = math.prod(shape(law))
    if not law.event_shape:
        return list(map(entries(law), range(size))), lambda z: jnp.stack(z).reshape(shape(law))
    normals = [dist.Normal()] * size
    if not law.batch_shape and is_a(law, dist.MultivariateNormal | dist.LowRankMultivariateNormal):
        return normals, lambda z: law.loc + law.scale_tril @ jnp.stack(z)
    if not law.batch_shape and is_a(law, dist.MultivariateStudentT):
        return [
            dist.Chi2(law.df),
            *normals,
        ], lambda z: law.loc + law.scale_tril @ jnp.stack(z[1:]) * jnp.sqrt(law.df / z[0])
    if not law.batch_shape and is_a(law, dist.Dirichlet):
        alpha = law.concentration

        def break_stick(z: list[Array]) -> Array:
            shares, one = jnp.stack(z), jnp.ones(1)
            return jnp.concatenate([shares, one]) * jnp.concatenate([one, jnp.cumprod(1 - shares)])

        return [dist.Beta(alpha[i], alpha[i + 1 :].sum()) for i in range(size - 1)], break_stick
    raise ModelError(
        f"No integration rule is known for {type(law).__name__} of shape {shape(law)}. "
        "Give the expected payoff as `utility` and the KL divergence as `divergence`."
    )
