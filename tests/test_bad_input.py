import math

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

import misspec_jax as mj

GOOD = dict(
    truth=lambda a, p: dist.Normal(p["level"] + a / 2, 1.0),
    perceived=lambda theta, a, p: dist.Normal(theta, 1.0),
    payoff=lambda a, y, p: a * y - a**2 / 2,
    actions=mj.Interval(0, 4),
    beliefs=mj.Interval(0, 4),
    params={"level": 1.0},
)


def wiggle(x):
    return jnp.cos(6 * x)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: mj.Interval(2, 1), "low below high"),
        (lambda: mj.Interval(0, np.inf), "finite"),
        (lambda: mj.Interval([0, 0], [1, 1]), "Use Box"),
        (lambda: mj.Box([0, 0], [1, 1, 1]), "one shape"),
        (lambda: mj.Finite([]), "empty"),
        (lambda: mj.Finite([1, 1]), "distinct"),
        (lambda: mj.Finite(["low", "high"]), "real numbers"),
        (lambda: mj.Simplex(0), "at least 2"),
        (lambda: mj.Product(), "named spaces"),
        (lambda: mj.models.effort(abilty=1), "Did you mean 'ability'"),
        (lambda: mj.solve(mj.models.effort), "must be called"),
    ],
)
def test_bad_spaces_and_calls(build, message):
    with pytest.raises(mj.ModelError, match=message):
        build()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (dict(actions=[0, 1]), "`actions` must be a space"),
        (dict(beliefs=mj.Interval(2, lambda p: p["level"])), r"`beliefs`: Interval\(2.0, 1.0\)"),
        (dict(beliefs=mj.Simplex(201)), "`beliefs` is too large"),
        (dict(payoff=None), "Give `payoff`"),
        (dict(params={"level": np.nan}), "'level' is NaN"),
        (dict(params={"level": "high"}), "'level' must be a real number"),
        (dict(params={"levels": 1}), "`truth`.*Did you mean 'levels'"),
        (dict(truth=lambda a, p: a), "`truth` must return a NumPyro distribution"),
        (dict(truth=lambda a: dist.Normal(a)), r"called as truth\(a, p\)"),
        (dict(payoff=lambda a, y, p: jnp.ones(2) * y), "`payoff` must return one real number"),
        (dict(payoff=lambda a, y, p: y if a > 1 else 0), "`payoff` branches in Python.*jnp.where"),
        (dict(perceived=lambda t, a, p: dist.Normal(math.log(t))), "`perceived` needs the value.*jax.numpy"),
        (dict(truth=lambda a, p: dist.Poisson(1 + a)), "same outcomes"),
        (dict(truth=lambda a, p: dist.Normal(jnp.ones(2))), "same outcomes"),
    ],
)
def test_faults_found_on_building(change, message):
    with pytest.raises(mj.ModelError, match=message):
        mj.Model(**GOOD | change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (dict(truth=lambda a, p: dist.Normal(0.0, 3 - a)), "`truth` gives invalid Normal parameters at a = 3"),
        (
            dict(truth=lambda a, p: dist.Bernoulli(0.5), perceived=lambda t, a, p: dist.Bernoulli(t)),
            "`perceived` gives invalid Bernoulli",
        ),
        (dict(payoff=lambda a, y, p: y + jnp.sqrt(3 - a)), "`payoff` is NaN"),
        (dict(payoff=lambda a, y, p: jnp.log(y)), "`payoff` is NaN"),
        (dict(perceived=lambda t, a, p: dist.Cauchy(t)), "`payoff`.*does not exist"),
        (dict(payoff=lambda a, y, p: a * y - a**2 + wiggle(a), single_peaked=True), "single_peaked.*`actions`"),
        (dict(perceived=lambda t, a, p: dist.Normal(wiggle(t) + t), single_peaked=True), "single_peaked.*`beliefs`"),
        (dict(payoff=lambda a, y, p: y - mj.argmax(lambda x: a * x + wiggle(x), mj.Interval(0, 4), True)), "`argmax`"),
        (dict(perceived=lambda t, a, p: dist.Exponential(1 + t)), "infinite for every belief"),
        (dict(best_reply=lambda belief, p: belief.mean / 2), "`best_reply` disagrees"),
    ],
)
def test_faults_found_on_solving(change, message):
    model = mj.Model(**GOOD | change)
    with pytest.raises(mj.ModelError, match=message):
        mj.solve(model)


@pytest.mark.parametrize(
    ("params", "message"),
    [({"levle": 1}, "Did you mean 'level'"), ({"level": np.nan}, "NaN"), ({"level": [1, 2]}, "use `sweep`")],
)
def test_bad_overrides(params, message):
    with pytest.raises(mj.ModelError, match=message):
        mj.solve(mj.Model(**GOOD), params)


def test_a_right_best_reply_is_accepted():
    model = mj.Model(**GOOD, best_reply=lambda belief, p: belief.expect(lambda theta: theta))
    assert mj.solve(model)[0].action == pytest.approx(2)


def test_a_closed_over_tracer_is_refused():
    def action(level):
        return mj.solve(mj.Model(**GOOD | {"truth": lambda a, p: dist.Normal(level)}))[0].action

    with pytest.raises(mj.ModelError, match="Put that value in `params`"):
        jax.grad(action)(1.0)


def test_single_precision_is_refused():
    model = mj.Model(**GOOD)
    with jax.enable_x64(False), pytest.raises(mj.ModelError, match="64-bit"):
        mj.solve(model)
