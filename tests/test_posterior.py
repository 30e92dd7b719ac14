import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from helpers import assert_close
from scipy import special, stats

import misspec_jax as mj

effort = mj.models.effort()


def exogenous(perceived, beliefs, truth=None, **fields):
    return mj.Model(
        truth=lambda a, p: truth or dist.Normal(), perceived=lambda t, a, p: perceived(t, p), beliefs=beliefs, **fields
    )


def assert_matches(found, mean, std, slack=1.0):
    """The mean within 0.2 standard deviations and the spread within 15%, or a share of that."""
    assert np.all(found.status == mj.Learned.OK)
    assert np.all(np.abs(found.mean - mean) < 0.2 * slack * std) and np.all(np.abs(found.std / std - 1) < 0.15 * slack)


def on_a_fine_grid(log_density, theta):
    weights = special.softmax(log_density(theta))
    return (mean := weights @ theta), np.sqrt(weights @ (theta - mean) ** 2)


@pytest.mark.parametrize("returns", [2.0, -0.5, 5.0])
def test_100_000_observations_inside_the_space_and_on_its_bounds(returns):
    rng = np.random.default_rng(0)
    a = rng.uniform(0, 2, 100_000)
    y, x = (3 + a) * returns + rng.normal(size=len(a)), 3 + a
    centre, scale = x @ y / (x @ x), (x @ x) ** -0.5
    exact = stats.truncnorm(-centre / scale, (5 - centre) / scale, centre, scale)
    mean, std = (exact.mean(), exact.std()) if returns > 0 else [scale**2 / -centre] * 2
    assert_matches(mj.posterior(effort, a, y), mean, std, 0.05)


def test_ten_dimensions_of_news_bias():
    rng = np.random.default_rng(1)
    precision, errors = rng.uniform(0.3, 3, 13), np.array([-0.5, -1, -3])
    model, covariance = mj.models.news_bias(precision=precision, misperception=errors), np.diag(1 / precision) + 1
    y, inverse = rng.multivariate_normal(np.zeros(13), covariance, 10_000), np.linalg.inv(covariance)
    mean = y.mean(0)[3:] - np.linalg.solve(inverse[3:, 3:], inverse[3:, :3] @ (errors - y.mean(0)[:3]))
    found = mj.posterior(model, {"intercept": 0, "slopes": np.zeros(13)}, y, key=jax.random.key(0))
    assert_matches(found, mean, np.sqrt(np.diag(np.linalg.inv(inverse[3:, 3:])) / len(y)))


def test_both_modes_are_kept_with_their_masses():
    y = 1 + np.random.default_rng(2).normal(size=100_000)
    model = exogenous(lambda t, p: dist.Normal(t**2, 1.0), mj.Interval(-2, 3))
    found = mj.posterior(model, None, y, prior=lambda t, p: jnp.where(t > 0, jnp.log(3), 0))
    assert abs(found.expect(lambda t: t > 0) - 0.75) < 0.005
    plane = exogenous(
        lambda t, p: dist.Normal(jnp.stack([t[0] ** 2, t[0] + t[1]]), 1.0),
        mj.Box([-2, -3], 3),
        dist.Normal(jnp.zeros(2)),
    )
    found = mj.posterior(plane, None, y.reshape(-1, 2))
    assert found.status == mj.Learned.OK and abs(found.expect(lambda t: t[0] > 0) - 0.5) < 0.1


def test_likelihoods_without_sufficient_statistics():
    rng = np.random.default_rng(3)
    y = rng.laplace(0.3, 1, 2000)
    found = mj.posterior(exogenous(lambda t, p: dist.Laplace(t, 1.0), mj.Interval(-5, 5)), None, y)
    assert_matches(found, *on_a_fine_grid(lambda t: -np.abs(t[:, None] - y).sum(1), np.linspace(0, 0.6, 3001)), 0.1)
    y = rng.uniform(0.4, 1.4, 3000)  # Few parameters are possible at all.
    model = exogenous(
        lambda t, p: dist.Uniform(t, t + 1), mj.Interval(-1, 1), dist.Uniform(0.4, 1.4), divergence=lambda t, a, p: t**2
    )
    assert_matches(mj.posterior(model, None, y), (y.max() - 1 + y.min()) / 2, (1 - np.ptp(y)) / 12**0.5, 0.3)
    impossible = mj.posterior(model, None, np.append(y[1:], 1.9))
    assert impossible.status == mj.Learned.IMPOSSIBLE and np.isnan(impossible.mean) and "rules out" in repr(impossible)


def test_conjugate_priors_on_a_simplex_and_a_covariance():
    counts = np.array([700, 280, 20])
    model = exogenous(lambda t, p: dist.Categorical(t), mj.Simplex(3), dist.Categorical(jnp.ones(3) / 3))
    exact = stats.dirichlet(counts + np.array([50, 1, 5]))
    found = mj.posterior(model, None, np.repeat(range(3), counts), prior=dist.Dirichlet(jnp.array([50.0, 1, 5])))
    assert_matches(found, exact.mean(), np.sqrt(exact.var()))
    y = np.random.default_rng(4).multivariate_normal([0, 0], [[4, 1], [1, 0.5]], 20)
    model = exogenous(
        lambda t, p: dist.MultivariateNormal(jnp.zeros(2), t),
        mj.PositiveDefinite(2),
        dist.MultivariateNormal(jnp.zeros(2), jnp.eye(2)),
    )
    exact = stats.invwishart(5 + 20, np.eye(2) + y.T @ y)
    found = mj.posterior(
        model, None, y, prior=lambda t, p: -4 * jnp.linalg.slogdet(t)[1] - jnp.trace(jnp.linalg.inv(t)) / 2
    )
    assert_matches(found, exact.mean(), np.sqrt(exact.var()))
    with pytest.raises(mj.ModelError, match="needs a prior"):
        mj.posterior(model, None, y)


def test_finite_beliefs_are_exact_and_batched():
    coin, flips = mj.models.coin(), np.random.default_rng(5).integers(2, size=(3, 40))
    candidates = np.array([[0.25, 0.3, 0.6, 0.9], [0, 0.5, 0.6, 1]])
    found = mj.posterior(coin, None, flips, prior=[1, 2, 3, 0], points={"candidates": candidates})
    heads = flips.sum(1)[:, None]
    exact = np.array([1, 2, 3, 0]) * candidates[:, None] ** heads * (1 - candidates[:, None]) ** (40 - heads)
    assert_close(found.weights, exact / exact.sum(-1, keepdims=True))
    assert_close(mj.posterior(coin, None, []).mean, candidates[0].mean())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mj.posterior(effort, None, [1.0]), "The model has actions"),
        (lambda: mj.posterior(effort, [1, 2], [1.0, 2, 3]), "a row for each period"),
        (lambda: mj.posterior(effort, 1, [1.0, np.nan]), r"`outcomes`\[1\] is nan"),
        (lambda: mj.posterior(effort, 1, [1.0], prior=[1, 2]), "`prior`: it must be"),
        (lambda: mj.posterior(effort, 1, [1.0], particles=3), "from 32"),
        (lambda: mj.posterior(effort, 1, [1.0], key="0"), "one random key"),
        (lambda: mj.posterior(mj.models.coin(), None, [0.5]), "whole number"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(mj.ModelError, match=message):
        call()


@pytest.mark.thorough
def test_posteriors_that_pile_up_on_faces():
    counts = np.array([100, 60, 40, *[0] * 7])
    model, exact = (
        exogenous(lambda t, p: dist.Categorical(t), mj.Simplex(10), dist.Categorical(jnp.ones(10) / 10)),
        stats.dirichlet(counts + 0.5),
    )
    found = mj.posterior(model, None, np.repeat(range(10), counts), prior=dist.Dirichlet(jnp.full(10, 0.5)))
    assert_matches(found, exact.mean(), np.sqrt(exact.var()))
    y = np.random.default_rng(6).poisson(np.geomspace(0.01, 100, 20), (30, 20))
    model = exogenous(lambda t, p: dist.Poisson(t), mj.Box(np.zeros(20), 200), dist.Poisson(jnp.ones(20)))
    assert_matches(
        mj.posterior(model, None, y, prior=dist.Gamma(1.0, 0.1)), (1 + y.sum(0)) / 30.1, np.sqrt(1 + y.sum(0)) / 30.1
    )


@pytest.mark.thorough
def test_narrow_and_mixed_priors():
    line, halves = (
        exogenous(lambda t, p: dist.Normal(t, 1.0), mj.Interval(-100, 100)),
        dist.Categorical(jnp.ones(2) / 2),
    )
    assert_matches(mj.posterior(line, None, [], prior=dist.Uniform(0.31, 0.41)), 0.36, 0.1 / 12**0.5, 0.2)
    spike = mj.posterior(line, None, [2.0], prior=dist.MixtureSameFamily(halves, dist.Normal(0, jnp.array([1e-4, 10]))))
    slab = special.softmax(stats.norm.logpdf(2, 0, [1, 101**0.5]))[1]
    assert_matches(spike, slab * 200 / 101, np.sqrt(slab * (100 / 101 + (1 - slab) * (200 / 101) ** 2)), 0.2)
    assert mj.posterior(line, None, [2.0], prior=dist.Uniform(200, 201)).status == mj.Learned.INVALID
    plane = exogenous(lambda t, p: dist.Normal(t, 1.0), mj.Box([-9, -9], 9), dist.Normal(jnp.zeros(2)))
    centres = jnp.array([[-4.0, -4], [4, 4]])
    for parts in (dist.Normal(centres, 0.5).to_event(1), dist.MultivariateNormal(centres, jnp.eye(2) / 4)):
        assert_matches(
            mj.posterior(plane, None, np.full((4, 2), 4), prior=dist.MixtureSameFamily(halves, parts)), 4, 8**-0.5
        )
        assert_close(mj.expect(dist.MixtureSameFamily(halves, parts), lambda y: y[0] * y[1]), 16.0)
    with pytest.raises(mj.ModelError, match="a distribution over points of `beliefs`"):
        mj.posterior(line, None, [2.0], prior=dist.Normal(jnp.zeros(2)))
