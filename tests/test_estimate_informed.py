"""Estimation with signals, states and aggregates, against nested fixed points written with SciPy."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import optimize, special, stats
from test_estimate import assert_agrees

import misspec_jax as mj

JOBS = mj.Model(
    signal=lambda p: dist.Bernoulli(p["hard"]),
    truth=lambda a, s, p: dist.Normal(a * p["pay"] * (1 - s), 1.0),
    perceived=lambda theta, a, s, p: dist.Normal(a * theta, 1.0),
    payoff=lambda a, s, y, p: y - a * (0.5 + s),
    actions=mj.Finite([0, 1]),
    beliefs=mj.Interval(-1, 5),
    choice=mj.Logit(1.0),
    params={"hard": 0.5, "pay": 2.0},
)
TRUE_MOVES = np.array([[0.1, 0.4], [0.7, 0.9]])
FIRM = mj.MDP(
    states=2,
    truth=lambda a, s, p: dist.Bernoulli(probs=p["luck"] * jnp.array(TRUE_MOVES)[s, jnp.int32(a)]),
    perceived=lambda theta, a, s, p: dist.Bernoulli(probs=theta + 0.3 * a),
    payoff=lambda a, s, y, p: 2 * s - a * p["cost"] * (2 - s),
    actions=mj.Finite([0, 1]),
    beliefs=mj.Interval(0.01, 0.69),
    discount=0.9,
    choice=mj.Logit(1.0),
    params={"cost": 0.5, "luck": 0.9},
)


def takes(hard, pay):
    """The chance that she takes each kind of job."""

    def gap(theta):
        taken = np.array([1 - hard, hard]) * special.expit(theta - np.array([0.5, 1.5]))
        return pay * taken[0] / taken.sum() - theta

    return special.expit(optimize.brentq(gap, -1, 5, xtol=1e-14) - np.array([0.5, 1.5]))


@pytest.mark.slow
@pytest.mark.parametrize("recorded", [True, False])
def test_a_finite_signal_is_a_factor_or_is_summed_over(recorded):
    rng = np.random.default_rng(0)
    s = 1 * (rng.random(400) < 0.4)
    a = 1 * (rng.random(400) < takes(0.4, 2.5)[s])
    y = rng.normal(a * 2.5 * (1 - s))

    def rows(x):
        chance = takes(*x)[:, None]
        joint = np.array([[1 - x[0]], [x[0]]]) * np.where(a, chance, 1 - chance)
        joint *= stats.norm.pdf(y, a * x[1] * np.array([[1], [0]]))
        return np.log(joint[s, np.arange(len(s))] if recorded else joint.sum(0))

    data = {"action": a, "outcome": y} | ({"signal": s} if recorded else {})
    assert_agrees(mj.estimate(JOBS, data, {"hard": (0.1, 0.9), "pay": (1, 4)}), rows, [0.4, 2.5])


def policy(cost, luck):
    """The chance of investing in each state. As she neglects the state, investing is worth 0.3 of the gap in values."""
    costs, gap = cost * np.array([2, 1]), 0.0
    for _ in range(200):
        gap = 2 + np.diff(np.logaddexp(0, 0.9 * 0.3 * gap - costs))[0]
    return special.expit(0.9 * 0.3 * gap - costs)


@pytest.mark.slow
def test_an_mdp_is_fitted_to_its_transitions():
    rng = np.random.default_rng(1)
    s = rng.integers(2, size=600)
    a = 1 * (rng.random(600) < policy(0.7, 0.8)[s])
    y = 1 * (rng.random(600) < 0.8 * TRUE_MOVES[s, a])

    def rows(x):
        return stats.bernoulli.logpmf(a, policy(*x)[s]) + stats.bernoulli.logpmf(y, x[1] * TRUE_MOVES[s, a])

    fit = mj.estimate(FIRM, {"state": s, "action": a, "outcome": y}, {"cost": (0.1, 2), "luck": (0.5, 1)})
    assert_agrees(fit, rows, [0.7, 0.8])


@pytest.mark.slow
def test_cutoffs_and_aggregates_are_integrated_over_the_private_signal():
    def share(best, price):
        return optimize.brentq(lambda q: special.expit((best - 2 * q - price) / 0.5) - q, 0, 1, xtol=1e-15)

    rng = np.random.default_rng(2)
    a, y = 1 * (rng.random(300) < share(2.2, 1.2)), rng.normal(2.2 - 2 * share(2.2, 1.2), 1, 300)

    def rows(x):
        return stats.bernoulli.logpmf(a, share(*x)) + stats.norm.logpdf(y, x[0] - 2 * share(*x))

    fit = mj.estimate(mj.models.entry(), {"action": a, "outcome": y}, {"best": (1, 4), "price": (0, 3)})
    assert_agrees(fit, rows, [2.2, 1.2])


@pytest.mark.slow
def test_aggregates_of_a_continuous_action_move_the_truth():
    crowd = mj.Model(
        aggregates=lambda a, p: {"mean": a},
        truth=lambda a, p: dist.Normal(p["best"] - p["mean"], 1.0),
        perceived=lambda theta, a, p: dist.Normal(theta, 1.0),
        payoff=lambda a, y, p: a * y - a**2 / 2,
        actions=mj.Interval(0, 5),
        beliefs=mj.Interval(-5, 5),
        params={"best": 2.0},
    )
    y = np.random.default_rng(3).normal(1.5, 1, 100)  # The mean is half of `best`.
    assert_agrees(mj.estimate(crowd, {"outcome": y}, {"best": (1, 5)}), lambda x: stats.norm.logpdf(y, x / 2), [3])


def test_a_bad_or_missing_state_is_named():
    for data, message in (
        ({"action": [0, 1]}, "needs the column 'state'"),
        ({"state": [0, 1]}, "no actions and no outcomes"),
        ({"action": [0, 1], "state": [0, 2]}, "row 1, column 'state': 2 is not a state"),
    ):
        with pytest.raises(mj.ModelError, match=message):
            mj.estimate(FIRM, data, {"cost": (0.1, 2)})
