import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from helpers import assert_close
from scipy import integrate, stats

import misspec_jax as mj
from misspec_jax.numerics.control import Care, care
from misspec_jax.numerics.divergence import kl

PAIRS = [
    (dist.Normal(1.0, 2.0), stats.norm(1, 2)),
    (dist.StudentT(2.5, 1.0, 0.5), stats.t(2.5, 1, 0.5)),
    (dist.Gamma(0.6, 2.0), stats.gamma(0.6, scale=0.5)),
    (dist.Beta(2.0, 1.5), stats.beta(2, 1.5)),
    (dist.LogNormal(0.0, 1.2), stats.lognorm(1.2)),
    (dist.Laplace(0.3, 1.0), stats.laplace(0.3)),
    (dist.Pareto(0.5, 1.5), stats.pareto(1.5, scale=0.5)),
    (dist.TruncatedNormal(0.0, 1.0, low=-0.5, high=3.0), stats.truncnorm(-0.5, 3)),
]


@pytest.mark.parametrize(("ours", "theirs"), PAIRS)
def test_option_value_and_its_derivatives(ours, theirs):
    def value(strike):
        return mj.expect(ours, lambda y: jnp.maximum(y - strike, 0))

    (price, slope), (_, curve) = jax.jvp(jax.value_and_grad(value), (0.7,), (1.0,))
    expected = integrate.quad(theirs.sf, 0.7, theirs.support()[1], epsabs=1e-12)[0]
    assert_close([price, slope, curve], [expected, -theirs.sf(0.7), theirs.pdf(0.7)], 1e-7)


@pytest.mark.parametrize(
    ("law", "f", "expected"),
    [
        (dist.Poisson(900.0), lambda y: y > 950, stats.poisson(900).sf(950)),
        (dist.Binomial(12, 0.0), lambda y: jnp.log(1 - y), 0.0),
        (dist.NegativeBinomial2(4.0, 3.0), lambda y: y == 2, stats.nbinom(3, 3 / 7).pmf(2)),
        (dist.Normal(1e6, 1e-3), lambda y: y > 1e6, 0.5),
        (dist.Normal(), lambda y: y**2 < 1, stats.chi2(1).cdf(1)),
        (dist.Normal(), lambda y: jnp.exp(12 * y), np.exp(72)),
        (dist.Normal(), lambda y: jnp.abs(y - 0.3) < 1e-4, stats.norm.cdf(0.3001) - stats.norm.cdf(0.2999)),
        (dist.Uniform(0, 3), lambda y: jnp.interp(y, jnp.arange(4.0), jnp.array([0, 0.2, 0.8, 2])), 2 / 3),
        (dist.Uniform(0, 2.5), lambda y: jnp.array([1, 3, 6])[jnp.int32(y)] + jnp.floor(y + 0.3), 2.8 + 2.6 / 2.5),
        (dist.Geometric(0.002), lambda y: y >= 20, 0.998**20),
        (dist.Cauchy(), lambda y: jnp.arctan(y) ** 2, np.pi**2 / 12),
        (dist.MultivariateNormal(jnp.zeros(2), jnp.array([[1, 0.5], [0.5, 1]])), jnp.max, np.sqrt(0.5 / np.pi)),
        (dist.Normal(jnp.arange(50.0), 2.0), lambda y: y @ y, (np.arange(50) ** 2 + 4).sum()),
        (dist.Dirichlet(jnp.array([2.0, 3.0, 4.0])), lambda y: y.prod(), 24 / (9 * 10 * 11)),
    ],
)
def test_expectations(law, f, expected):
    assert_close(mj.expect(law, f), expected, 1e-7)


@pytest.mark.parametrize(("law", "f"), [(dist.Cauchy(), lambda y: y), (dist.StudentT(3.0), lambda y: y**3)])
def test_symmetry_does_not_hide_a_missing_expectation(law, f):
    with pytest.raises(mj.ModelError, match="does not exist"):
        mj.expect(law, f)


def divergence(p, q):
    with care(Care(3)):
        return jax.jit(lambda: kl(p, q))()


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (PAIRS[1], PAIRS[0]),
        (PAIRS[0], PAIRS[1]),
        (PAIRS[0], PAIRS[5]),
        (PAIRS[2], PAIRS[4]),
        (PAIRS[2], (dist.Exponential(3.0), stats.expon(scale=1 / 3))),
        (PAIRS[3], (dist.Beta(0.7, 3.0), stats.beta(0.7, 3))),
    ],
)
def test_continuous_divergences(ours, theirs):
    (p, first), (q, second) = ours, theirs
    low, high = np.clip(
        first.support(), -np.inf if first.dist.name == "t" else -60, np.inf if first.dist.name == "t" else 60
    )
    pieces = [
        integrate.quad(lambda y: first.pdf(y) * (first.logpdf(y) - second.logpdf(y)), *ends, limit=200)[0]
        for ends in ((low, 0.3), (0.3, high))
    ]
    assert_close(divergence(p, q), sum(pieces), 1e-6)


@pytest.mark.parametrize(
    ("p", "q", "expected"),
    [
        (dist.Bernoulli(0.1), dist.Bernoulli(0.0), np.inf),
        (dist.Bernoulli(0.0), dist.Bernoulli(logits=0.0), np.log(2)),
        (dist.Binomial(5, 0.3), dist.Binomial(4, 0.3), np.inf),
        (
            dist.Binomial(5, 0.3),
            dist.Poisson(2.0),
            stats.binom(5, 0.3).expect(lambda k: stats.binom(5, 0.3).logpmf(k) - stats.poisson(2).logpmf(k)),
        ),
        (dist.Normal(50.0), dist.Exponential(1.0), np.inf),
        (dist.Cauchy(), dist.Normal(), np.inf),
        (dist.Pareto(2.0, 3.0), dist.Pareto(1.0, 2.0), np.log(6) - 1 / 3),
        (dist.Normal(jnp.ones(3)), dist.MultivariateNormal(jnp.zeros(3), jnp.eye(3)), 1.5),
    ],
)
def test_other_divergences(p, q, expected):
    assert_close(divergence(p, q), expected)
