"""Kinks, cliffs, narrow peaks, infinities and ties."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from helpers import assert_close, assert_solves, column, follow, reduced
from known_models import CASES

import misspec_jax as mj

A, B = mj.Interval(0, 5), mj.Interval(0, 3)


def rising(theta, a, p):
    return theta - 1 - a / 4


def slope(model, field="action"):
    return jax.jacfwd(lambda k: getattr(mj.solve(model, {"k": k})[0], field))(model.params["k"])


def test_optimum_on_a_kink_moves_with_it():
    model = reduced(lambda t, a, p: t * jnp.minimum(a, p["k"] ** 2) - 0.1 * a**2, rising, A, B, k=1.1)
    assert_solves(model, [1.21], stability=[1])
    assert_close(slope(model), 2.2, 1e-12)


def test_a_kink_that_meets_a_bound_has_no_derivative():
    model = reduced(
        lambda t, a, p: t * jnp.minimum(a, p["k"]) + a / 10 - a**2 / 10, rising, mj.Interval(0, 1), B, k=1.0
    )
    assert not assert_solves(model, [1.0])[0].regular
    assert np.isnan(slope(model))


def test_optimum_on_a_cliff_moves_with_it():
    model = reduced(lambda t, a, p: t * (a >= p["k"]) - a**2 / 2, rising, A, B, k=1.1)
    assert_solves(model, [1.1])
    assert_close(slope(model, "belief"), 0.25)


def test_fixed_cost_mixes_the_corner_with_an_interior_point():
    model = reduced(lambda t, a, p: follow(t, a, p) - p["k"] * (a > 0), lambda t, a, p: t - 2 + a, A, B, k=9 / 8)
    (found,) = assert_solves(model, [0.5], stability=[1])
    assert_close(found.actions, [0, 1.5])
    assert_close(slope(model), -2 / 3)  # The mean action is 2 - sqrt(2 k).


def test_belief_at_the_edge_of_infinite_divergence():
    model = mj.Model(
        truth=lambda a, p: dist.Uniform(0, p["k"] + a / 2),
        perceived=lambda theta, a, p: dist.Uniform(0, theta),
        payoff=lambda a, y, p: a * y - a**2 / 2,
        actions=B,
        beliefs=mj.Interval(0.1, 5),
        params={"k": 1.0},
    )
    assert_solves(model, [2 / 3])
    assert_close(slope(model), 2 / 3)


def test_infinite_slope_at_a_corner():
    model = reduced(follow, lambda t, a, p: t - p["k"] - jnp.sqrt(a), A, mj.Interval(-1, 3), k=-0.16)
    assert_solves(model, [0, 0.04, 0.64], stability=[1, -1, 1])
    assert_close(slope(model, "belief"), 1.0)


def test_narrow_peak_is_found():
    def utility(theta, a, p):
        return -((a - theta) ** 2) / 10 + jnp.exp(-(((a - 0.8123) / 0.004) ** 2))

    found = mj.solve(reduced(utility, lambda t, a, p: t - 0.3, mj.Interval(0, 1), mj.Interval(0, 1)))
    assert_close(column(found, "action"), [0.8123], 1e-5)


def test_three_roots_that_look_like_one_from_afar():
    wide = mj.Interval(-1e4, 1e4)
    model = reduced(follow, lambda t, a, p: t - p["k"] - 2 * jnp.tanh(a - p["k"]), wide, wide, k=0.0)
    for centre in np.linspace(0, 7, 29):
        assert_solves(model, centre + 1.9150080481545375 * np.array([-1, 0, 1]), {"k": centre})


def test_two_equilibria_beside_a_step_in_the_truth():
    assert_solves(reduced(follow, lambda t, a, p: t - jnp.where(a > 1, 1.001, 0.999), B, B), [0.999, 1.001])


def test_derivative_in_a_probability_of_zero():
    model = mj.Model(
        truth=lambda a, p: dist.Binomial(3, p["k"] + a / 2),
        perceived=lambda theta, a, p: dist.Binomial(3, theta),
        payoff=lambda a, y, p: -((a - y) ** 2),
        actions=mj.Finite([0, 1]),
        beliefs=mj.Interval(0.01, 0.99),
        params={"k": 0.0},
    )
    # The mixed equilibrium has theta = 1/6 = k + weight / 2.
    assert_close(jax.grad(lambda k: mj.solve(model, {"k": k})[1].action)(0.0), -2.0)


def test_capacity_grows_eagerly_and_is_reported_under_jit():
    model = reduced(
        follow, lambda t, a, p: t - a - jnp.sin(p["k"] * a) / 10, mj.Interval(0.1, 10), mj.Interval(0, 11), True, k=10.0
    )
    assert_solves(model, np.pi * np.arange(1, 32) / 10)
    assert jax.jit(lambda k: mj.solve(model, {"k": k}).status)(10.0) == mj.Status.CAPACITY


def test_tangency_is_settled_and_has_no_derivative():
    model = mj.Model(**CASES["fold_pair"][0])
    found = mj.solve(model, {"bias": 0.5})
    assert found.status == mj.Status.OK
    assert_close(column(found, "action"), [-1.5, -1], 1e-6)
    slopes = [jax.grad(lambda x, i=i: mj.solve(model, {"bias": x})[i].action)(0.5) for i in range(3)]
    np.testing.assert_array_equal(slopes, [0, np.nan, np.nan])


def test_exogenous_data_whose_fit_is_not_convex():
    model = mj.Model(
        truth=lambda a, p: dist.StudentT(5.0, 1.0),
        perceived=lambda t, a, p: dist.Normal(1 / t, 1.0),
        beliefs=mj.Interval(0.5, 2),
    )
    assert_close(column(mj.solve(model), "belief"), [1.0])
