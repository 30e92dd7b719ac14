import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from helpers import assert_close, reduced
from scipy.optimize import lsq_linear

import misspec_jax as mj
from misspec_jax.numerics.divergence import kl

SIZE = 300
rng = np.random.default_rng(0)
TARGET, WIDE = rng.normal(size=SIZE), mj.Box(np.full(SIZE, -5.0), 5)


def test_the_structured_divergence_matches_the_dense_formula():
    structured = jax.jit(lambda p, q: kl(dist.LowRankMultivariateNormal(*p), dist.LowRankMultivariateNormal(*q)))
    for _ in range(10):
        p, q = ((rng.normal(size=7), rng.normal(size=(7, rank)), rng.lognormal(size=7)) for rank in (2, 3))
        first, second = (np.diag(d) + w @ w.T for _, w, d in (p, q))
        ratio, gap = np.linalg.solve(second, first), p[0] - q[0]
        assert_close(
            structured(p, q),
            (np.trace(ratio) - 7 - np.linalg.slogdet(ratio)[1] + gap @ np.linalg.solve(second, gap)) / 2,
        )
    plain = dist.Normal(q[0], np.sqrt(q[2]))
    assert_close(kl(dist.LowRankMultivariateNormal(*p), plain), structured(p, (q[0], 0 * q[1], q[2])))


def test_a_users_own_factor_model_with_finite_actions():
    factors = rng.normal(size=(SIZE + 1, 2))
    covariance = np.eye(SIZE + 1) + factors @ factors.T
    model = mj.Model(
        truth=lambda a, p: dist.LowRankMultivariateNormal(jnp.zeros(SIZE + 1), factors, jnp.ones(SIZE + 1)),
        perceived=lambda t, a, p: dist.LowRankMultivariateNormal(
            jnp.append(p["error"], t), factors, jnp.ones(SIZE + 1)
        ),
        payoff=lambda a, y, p: a * (y[0] - 0.4),
        actions=mj.Finite([0, 1]),
        beliefs=WIDE,
        params={"error": 0.5},
    )
    data = mj.sweep(model, grid={"error": [0.3, 0.4, 0.5]}, derivatives="error")
    assert data.status.values.tolist() == [0, mj.Status.DEGENERATE, 0]
    assert_close(data.action[::2, 0], [0, 1])
    assert_close(data.belief[2, 0], 0.5 * covariance[1:, 0] / covariance[0, 0])
    assert_close(data.d_belief[2, 0, :, 0], covariance[1:, 0] / covariance[0, 0])
    assert_close(
        mj.calibrate(model, {"error": (0.45, 1)}, targets={"perceived_welfare": 0.3}).params["error"], 0.7, 1e-7
    )


def test_a_dense_quadratic_with_bounds_that_bind():
    design, wanted = rng.normal(size=(2 * SIZE, SIZE)), rng.normal(size=2 * SIZE)
    found = mj.argmax(lambda x: -((design @ x - wanted) ** 2).sum(), mj.Box(np.zeros(SIZE), 1))
    np.testing.assert_allclose(found, lsq_linear(design, wanted, (0, 1), method="bvls").x, atol=1e-10)


def test_a_fit_that_is_not_quadratic_and_its_second_derivative():
    model = mj.Model(
        truth=lambda a, p: dist.Poisson(p["rate"] * np.exp(TARGET)),
        perceived=lambda t, a, p: dist.Poisson(jnp.exp(t)),
        utility=lambda t, a, p: a * t[0] - a**2 / 2,
        actions=mj.Interval(-9, 9),
        beliefs=WIDE,
        params={"rate": 2.0},
    )
    found = mj.solve(model)
    assert (found.status, found.coverage) == (mj.Status.OK, mj.Coverage.SAMPLED)
    assert_close(found[0].belief, TARGET + np.log(2))
    assert_close(jax.hessian(lambda rate: mj.solve(model, {"rate": rate})[0].action)(2.0), -0.25)


@pytest.mark.parametrize(
    ("divergence", "status"),
    [
        (lambda t, a, p: ((jnp.diff(t) - TARGET[1:] / 50) ** 2).sum(), mj.Status.DEGENERATE),
        (lambda t, a, p: ((t - TARGET) ** 2).sum() - 3 * t[0] ** 2, mj.Status.INCOMPLETE),
        (lambda t, a, p: ((t**2 - 4) ** 2 + t / 10).sum(), mj.Status.INCOMPLETE),
    ],
)
def test_a_ridge_a_saddle_and_many_peaks_are_not_passed_off(divergence, status):
    found = mj.solve(mj.Model(divergence=divergence, beliefs=WIDE))
    assert (found.status, len(found)) == (status, 0)


def test_limits():
    with pytest.raises(mj.ModelError, match="the data must not depend on the actions"):
        reduced(lambda t, a, p: -((a - t) ** 2).sum(), lambda t, a, p: t - a / 2, WIDE, WIDE)
    with pytest.raises(mj.ModelError, match="degree 2 in 3,000 outcomes"):
        mj.expect(dist.Normal(jnp.zeros(3000), 1), lambda y: y @ y)
    with pytest.raises(mj.ModelError, match="up to 200 coordinates"):
        mj.check(mj.Model(divergence=lambda t, a, p: t @ t, beliefs=WIDE), belief=TARGET)
