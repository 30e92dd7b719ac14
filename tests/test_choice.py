"""Equilibria in intended strategies, with trembles, and under the user's own rule."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from degenerate_models import safe_arm
from helpers import assert_close, assert_solves, column, follow, reduced
from scipy.optimize import brentq
from scipy.special import expit, ndtr, softmax

import misspec_jax as mj

LOGIT = mj.Logit(lambda p: p["noise"])


def noisy(model, choice):
    return replace(model, choice=choice, params={**model.params, "noise": 1.0})


MONOPOLIST = noisy(mj.models.monopolist(), LOGIT)
STAG = np.array([[4.0, 0], [3, 2]])


@pytest.mark.parametrize(
    ("noise", "share", "slope"),
    [
        (10, 0.16798161486607552, 0),
        (1, 0.03303267012890745, 0.04118087529184287),
        (0.1, 0.028293211874301828, 0.040571610689239396),
    ],
)
def test_logit_monopolist_matches_the_survey(noise, share, slope):
    def high(sales):
        return mj.solve(MONOPOLIST, {"noise": noise, "low_price_sales": sales})[0].weights[1]

    assert_solves(MONOPOLIST, [2 + 8 * share], {"noise": noise}, [1])
    assert_close(jax.grad(high)(34.0), slope, 1e-7)


@pytest.mark.parametrize(("noise", "share"), [(1e-9, 1 / 36), (1e-15, 1 / 36), (1e-300, 1 / 36), (1e12, 1 / 2)])
def test_any_noise_scale(noise, share):
    assert_solves(MONOPOLIST, [2 + 8 * share], {"noise": noise})


def test_an_action_too_rare_to_count_still_refutes_a_gloomy_belief():
    for noise in (0.1, 0.01, 1e-3, 1e-9):
        found = assert_solves(safe_arm(LOGIT), [expit(0.2 / noise)], {"noise": noise})
        np.testing.assert_allclose(found[0].weights[0], expit(-0.2 / noise), rtol=1e-7)
        assert found[0].regular


def fixed_points(response):
    grid = np.linspace(0, 1, 2001)
    signs = np.sign(response(grid) - grid)
    return [brentq(lambda x: response(x) - x, *grid[k : k + 2], xtol=1e-15) for k in np.flatnonzero(np.diff(signs))]


@pytest.mark.parametrize(
    ("choice", "chance"),
    [
        (LOGIT, expit),
        (mj.Shocks(lambda p: dist.Gumbel(0, p["noise"])), expit),
        (mj.Shocks(lambda p: dist.Normal(0, p["noise"] / 2**0.5)), ndtr),
    ],
)
def test_all_branches_of_a_stag_hunt(choice, chance):
    """With weight x on action 1, it gains 3 x - 1. The logit fold is at precision 3.112973926."""
    game = mj.Game.from_payoffs(STAG, STAG.T, choice=choice, params={"noise": 1.0})
    for precision in (1, 3.11, 3.115, 5):
        expected = fixed_points(lambda x, b=precision: chance(b * (3 * x - 1)))
        found = mj.solve(game, {"noise": 1 / precision})
        assert found.status == mj.Status.OK
        np.testing.assert_allclose(column(found, "action"), np.transpose([expected] * 2), atol=1e-8)
    found = mj.solve(game, {"noise": 1e-7})
    np.testing.assert_allclose(column(found, "action")[:, 0], [0, 1 / 3, 1], atol=1e-6)
    assert column(found, "stability").tolist() == [1, -1, 1]


def test_logit_with_three_actions_has_a_branch_for_each_nash_equilibrium():
    payoffs = np.diag([1.0, 2, 3])
    game = mj.Game.from_payoffs(payoffs, payoffs, choice=LOGIT, params={"noise": 1.0})
    for noise, count in [(5, 1), (0.05, 7), (1e-6, 7)]:
        found = mj.solve(game, {"noise": noise})
        assert (found.status, len(found)) == (mj.Status.OK, count)
        for first, second in column(found, "weights"):
            np.testing.assert_allclose(first, softmax(payoffs @ second / noise), atol=1e-7)


def test_trembles_set_a_floor_and_remove_the_safe_arm():
    found = assert_solves(safe_arm(mj.Trembles(lambda p: p["noise"])), [0.95])
    assert_close(found[0].welfare, 0.69)
    game = mj.Game.from_payoffs([[1, 0], [0, 0]], [[1, 0], [0, 0]], choice=mj.Trembles([0.01, 0.02]))
    assert_close(column(mj.solve(game), "weights"), [[[0.98, 0.02]] * 2])
    assert mj.check(game, weights=([0.98, 0.02], [0.98, 0.02])).is_equilibrium


def test_own_rule_needs_no_payoff_and_has_derivatives():
    """a = sqrt(theta) and theta = a + c."""
    model = mj.Model(
        divergence=lambda theta, a, p: (theta - a - p["c"]) ** 2,
        choice=lambda belief, p: jnp.sqrt(belief.mean),
        actions=mj.Interval(0, 4),
        beliefs=mj.Interval(0.1, 9),
        params={"c": 2.0},
    )
    assert np.isnan(assert_solves(model, [2], stability=[1])[0].perceived_welfare)
    assert_close(jax.grad(lambda c: mj.solve(model, {"c": c})[0].action)(2.0), 1 / 3)


def test_own_rule_that_is_not_linear_in_a_mixed_belief():
    """The two beliefs tie at a = 0.2, which the rule gives at two weights; below that it is sure of 1, and a = 0."""
    model = mj.Model(
        divergence=lambda theta, a, p: (theta - 0.7 + a) ** 2,
        choice=lambda belief, p: belief.weights.prod(),
        actions=mj.Interval(0, 1),
        beliefs=mj.Finite([0, 1]),
    )
    found = assert_solves(model, [0, 0.2])
    assert_close(found[1].belief_weights.prod(), 0.2)
    assert not found[1].unique_belief


def test_a_threshold_rule_has_an_equilibrium_on_the_closed_side_of_its_jump():
    model = mj.Model(
        divergence=lambda theta, a, p: (theta - a) ** 2,
        choice=lambda belief, p: jnp.where(belief.mean < p["threshold"], 0.2, p["high"]),
        actions=mj.Interval(0, 1),
        beliefs=mj.Interval(0, 1),
        params={"threshold": 0.5, "high": 0.5},
    )
    assert_solves(model, [0.2, 0.5])
    assert_solves(model, [0.2, 0.8], {"high": 0.8})
    assert_solves(model, [0.2], {"high": 0.45})


def test_own_rule_gives_probabilities_of_finite_actions():
    model = mj.Model(
        divergence=lambda theta, a, p: (theta - 0.8 + 0.6 * a) ** 2,
        choice=lambda belief, p: jnp.array([1 - belief.mean, belief.mean]),
        actions=mj.Finite([0, 1]),
        beliefs=mj.Interval(0, 1),
    )
    assert_solves(model, [0.5])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (dict(choice=mj.Logit(0)), "positive"),
        (dict(choice=mj.Trembles(1.5)), "less than 1"),
        (dict(choice=mj.Shocks(dist.Poisson(1.0))), "continuous"),
        (dict(choice="logit"), "`choice` must be"),
        (dict(choice=mj.Logit(1), actions=mj.Interval(0, 1)), "Finite `actions`"),
        (dict(choice=lambda belief, p: belief.mean), "2 probabilities"),
        (dict(choice=lambda belief, p: 3 * belief.mean, actions=mj.Interval(0, 1)), "outside `actions`"),
    ],
)
def test_bad_choice_is_named(fields, message):
    with pytest.raises(mj.ModelError, match=message):
        mj.solve(replace(reduced(follow, lambda t, a, p: t - a, mj.Finite([0, 1]), mj.Interval(0, 1)), **fields))
