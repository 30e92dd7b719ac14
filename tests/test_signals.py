from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from helpers import assert_close, column
from informed_models import signal_equilibria, signal_model, signal_params
from scipy import stats
from scipy.optimize import brentq, fsolve
from scipy.special import expit, softmax

import misspec_jax as mj

jobs = mj.Model(
    signal=dist.Bernoulli(0.5),
    truth=lambda a, s, p: dist.Normal(a * (2 - 2 * s), 1.0),
    perceived=lambda theta, a, s, p: dist.Normal(a * theta, 1.0),
    payoff=lambda a, s, y, p: y - a * jnp.where(s == 1, p["hard"], 0.5),
    actions=mj.Finite([0, 1]),
    beliefs=mj.Interval(0.6, 3),
    params={"hard": 1.5},
)

gambler = mj.Model(
    signal=dist.Normal(0.0, 1.0),
    truth=lambda a, s, p: dist.Normal(0.0, 1.0),
    perceived=lambda theta, a, s, p: dist.Normal(a * (theta - p["gamma"] * s), 1.0),
    payoff=lambda a, s, y, p: (1 - a) * s + a * (y - p["cost"]),
    actions=mj.Finite([1, 0]),
    beliefs=mj.Interval(-3.0, 3.0),
    params={"gamma": 0.5, "cost": 0.1},
)


def only(model, params=None):
    found = mj.solve(model, params)
    assert found.status == mj.Status.OK and len(found) == 1
    return found[0]


def hard_share(cost):
    """At which the mean pay, 2 / (1 + share), is the cost."""
    return np.clip(2 / cost - 1, 0, 1)


def test_a_strategy_has_a_row_for_each_signal():
    found = only(jobs)
    assert_close(found.weights, [[0, 1], [2 / 3, 1 / 3]])
    assert_close([found.belief, found.welfare, found.perceived_welfare], [1.5, 0.5, 0.5])
    assert "s = 1: 1 with weight 0.333333" in repr(found)
    assert mj.check(jobs, found) and mj.check(jobs, weights=found.weights) and not mj.check(jobs, [1, 0])


def test_sweep_over_a_signal_model():
    costs = np.array([0.7, 1.2, 1.7, 2.5])
    data = mj.sweep(jobs, grid={"hard": costs}, derivatives="hard").squeeze()
    assert data.weights.dims == ("hard", "signal", "atom") and not data.status.any()
    assert_close(data.action.sel(signal=1), hard_share(costs))
    assert_close(data.d_action.sel(signal=1), np.where((costs > 1) & (costs < 2), -2 / costs**2, 0))


@pytest.mark.slow
def test_trace_and_welfare_of_a_signal_model():
    diagram = mj.trace(jobs, "hard", (0.7, 2.5))
    assert len(diagram.branches) == 1 and [x.kind for x in diagram.events] == ["support"] * 2
    assert_close([x.value for x in diagram.events], [1, 2])
    assert_close(mj.welfare(jobs).loss, [0.25])


def test_learning_with_a_signal():
    run = mj.simulate(jobs, periods=4000, paths=8, particles=128, params={"hard": 0.7})
    assert not run.status.any() and run.limits().probability[0] == 1
    assert_close(run.belief_mean[:, -1].mean(), 1, 0.03)
    with pytest.raises(mj.ModelError, match=r"`signals`\[1\] is 2"):
        mj.posterior(jobs, 1, [0.0, 1.0], signals=[0, 2])


def test_one_signal_is_the_plain_model():
    plain = mj.models.monopolist()
    lifted = replace(
        plain,
        signal=[1.0],
        truth=lambda a, s, p: plain.truth(a, p),
        perceived=lambda theta, a, s, p: plain.perceived(theta, a, p),
        payoff=lambda a, s, y, p: plain.payoff(a, y, p),
    )
    found = only(lifted)
    assert_close(found.weights, [[35 / 36, 1 / 36]])
    assert_close(found.belief, [40, 10 / 3])


@pytest.mark.parametrize("sizes", [(3, 3, 1), pytest.param((4, 2, 2), marks=pytest.mark.slow)])
def test_random_signal_models_agree_with_enumeration(sizes):
    rng = np.random.default_rng(1)
    cases = [signal_params(rng, *sizes) for _ in range(8)]
    model = signal_model(cases[0])
    for params in cases:
        found = mj.solve(model, params)
        assert found.status == mj.Status.OK
        assert_close(column(found, "weights"), signal_equilibria(params))


@pytest.mark.slow
def test_logit_and_continuous_actions_at_each_signal():
    theta = brentq(lambda t: 2 * expit(t - 0.5) / (expit(t - 0.5) + expit(t - 1.5)) - t, 0, 3)
    assert_close(only(replace(jobs, choice=mj.Logit(1.0))).weights, softmax([[0, theta - 0.5], [0, theta - 1.5]], 1))
    effort = replace(jobs, actions=mj.Interval(0, 4), payoff=lambda a, s, y, p: y - (1 + s) * a**2 / 2)
    assert_close(only(effort).action, [1.6, 0.8])  # a = theta / (1 + s), and theta = 2 / (1 + 1 / 4).


def test_cursed_inspection():
    game = mj.models.inspection()
    cheater, inspector = only(game).players
    assert_close(cheater.weights, [[7 / 18, 11 / 18], [1, 0]])
    assert_close(inspector.weights, [[14 / 15, 1 / 15], [0, 1]])
    assert_close(inspector.belief, 11 / 30)
    assert_close(jax.grad(lambda k: mj.solve(game, {"cost": k})[0].weights[0][0, 1])(1.0), 11 / 18)


@pytest.mark.slow
def test_gamblers_fallacy():
    found = only(gambler)
    assert_close([found.action, found.belief], [-0.4301209193209054, -0.5451813789813581])
    assert found.stability == mj.Stability.STABLE and mj.check(gambler, found.action)
    assert_close(jax.grad(lambda x: mj.solve(gambler, {"gamma": x})[0].action)(0.5), -0.5791348974218548)


@pytest.mark.slow
def test_regression_to_the_mean():
    mentor = mj.models.mentor()
    found = only(mentor)
    assert_close([found.action, *found.belief], [0.8825058697168533, -1.4318628551870782, 0.3331488842466284])
    assert_close(jax.grad(lambda x: mj.solve(mentor, {"kappa": x})[0].action)(2.0), -0.5452985873214761)


@pytest.mark.thorough
def test_learning_reaches_a_cutoff():
    run = mj.simulate(gambler, periods=2000, paths=8, particles=64)
    assert not run.status.any()
    ends = run.actions[:, -1]
    assert abs(ends.mean() + 0.43012) < 3 * ends.std() / 8**0.5 < 0.1


def test_actions_out_of_order_are_an_error():
    with pytest.raises(mj.ModelError, match="not a cutoff rule at theta"):
        mj.solve(replace(gambler, actions=mj.Finite([0, 1])))


@pytest.mark.thorough
def test_cutoffs_of_correlated_players():
    def player(i):
        return mj.Player(
            actions=mj.Finite([0, 1]), utility=lambda _, a, s, p: a[i] * (s[i] + 0.8 * a[1 - i] - 0.1 - 0.3 * i)
        )

    def gains(c):
        return c + 0.8 * stats.norm.sf(c[::-1], 0.5 * c, 0.75**0.5) - [0.1, 0.4]

    signal = dist.MultivariateNormal(jnp.zeros(2), jnp.array([[1, 0.5], [0.5, 1]]))
    assert_close(only(mj.Game([player(0), player(1)], signal=signal)).action, fsolve(gains, [0.0, 0.0], xtol=1e-13))


@pytest.mark.slow
def test_a_truth_that_depends_on_the_strategy():
    model = mj.Model(
        aggregates=lambda a, p: {"share": a},
        truth=lambda a, p: dist.Normal((p["share"] - p["low"]) * (0.8 - p["share"]), 1.0),
        perceived=lambda theta, a, p: dist.Normal(theta, 1.0),
        payoff=lambda a, y, p: a * y,
        actions=mj.Finite([0, 1]),
        beliefs=mj.Interval(-2, 3),
        params={"low": 0.3},
    )
    found = mj.solve(model)
    assert_close(column(found, "action"), [0, 0.3, 0.8])
    assert column(found, "stability").tolist() == [1, -1, 1]
    assert_close(jax.jacfwd(lambda x: mj.solve(model, {"low": x}).stacked.action[:3])(0.3), [0, 1, 0])


@pytest.mark.slow
def test_entry_with_private_tastes():
    cutoff = brentq(lambda c: 2 - 2 * expit(-c / 0.5) + c - 1.5, -5, 5, xtol=1e-14)
    assert_close(only(mj.models.entry()).action, cutoff)


@pytest.mark.parametrize(
    "changes, message",
    [
        (dict(signal=dist.Poisson(2.0)), "values 0, 1"),
        (dict(signal=np.ones((2, 2)) / 4), "an axis for each"),
        (dict(signal=[0.5, 0.6]), "do not sum to 1"),
        (dict(signal=dist.Normal(), actions=mj.Interval(0, 1)), "Finite `actions`"),
        (dict(truth=lambda a, p: dist.Normal()), r"called as truth\(a, s, p\)"),
        (dict(choice=lambda belief, p: 0), "not a function"),
        (dict(aggregates=lambda a, s, p: {"hard": a}), "no parameter has"),
    ],
)
def test_bad_signal_models(changes, message):
    with pytest.raises(mj.ModelError, match=message):
        mj.solve(replace(jobs, **changes))


@pytest.mark.parametrize("verb", [mj.flow, mj.rationalizable, lambda model: mj.simulate(model, discount=0.5)])
def test_verbs_without_signals_refuse_them(verb):
    with pytest.raises(mj.ModelError, match="not available"):
        verb(jobs)


@pytest.mark.thorough
def test_two_signals_mix_at_once_and_cross():
    """Two separate markets like `jobs`, of which the hard jobs are signals 2 and 3."""
    model = mj.Model(
        signal=np.full(4, 0.25),
        truth=lambda a, s, p: dist.Normal(a * jnp.where(s < 2, 2, 0), 1.0),
        perceived=lambda theta, a, s, p: dist.Normal(a * theta[s % 2], 1.0),
        payoff=lambda a, s, y, p: y - a * jnp.array([0.5, 0.5, 1.5, p["hard"]])[s],
        actions=mj.Finite([0, 1]),
        beliefs=mj.Box([0.6, 0.6], 3),
        params={"hard": 1.5},
    )
    assert_close(only(model).action, [1, 1, 1 / 3, 1 / 3])
    assert_close(jax.jacfwd(lambda x: mj.solve(model, {"hard": x})[0].action)(1.5), [0, 0, 0, -2 / 1.5**2])
    diagram = mj.trace(model, "hard", (1.2, 2.3))
    assert len(diagram.branches) == 1 and diagram.status == mj.Status.OK
    assert_close([x.value for x in diagram.events], [2.0])


@pytest.mark.slow
def test_an_action_that_is_never_taken_has_its_cutoff_at_the_end_of_the_support():
    """With tastes uniform on (0, 1), the cutoff c solves 2 c + c - price = 0, if that is inside."""
    market = replace(mj.models.entry(), signal=dist.Uniform(0.0, 1.0))
    data = mj.sweep(market, grid={"price": [-0.5, 1.5, 2.4, 3.5]}, derivatives="price")
    assert (data.status == mj.Status.OK).all() and (data["count"] == 1).all()
    assert_close(data.action.values.ravel(), [0, 0.5, 0.8, 1])
    assert_close(data.d_action.values.ravel(), [0, 1 / 3, 1 / 3, 0])


@pytest.mark.slow
@pytest.mark.parametrize(("beliefs", "cost"), [(mj.Finite([-1, 1]), 0.2), (mj.Interval(-2, 3), 0)])
def test_a_share_at_which_the_truth_only_touches_indifference_is_listed(beliefs, cost):
    model = mj.Model(
        aggregates=lambda a, p: {"share": a},
        truth=lambda a, p: dist.Normal(10 * (p["share"] - 0.2) * (p["share"] - 0.6) ** 2, 1.0),
        perceived=lambda theta, a, p: dist.Normal(theta, 1.0),
        payoff=lambda a, y, p: a * (y - cost),
        actions=mj.Finite([0, 1]),
        beliefs=beliefs,
    )
    found = mj.solve(model)
    assert found.status == mj.Status.OK
    assert_close(column(found, "action"), [0, 0.2, 0.6, 1], 1e-5)
