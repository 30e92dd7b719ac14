from dataclasses import replace
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from helpers import assert_close
from scipy import stats

import misspec_jax as mj

effort, coin = mj.models.effort(), mj.models.coin()


def test_each_action_is_the_best_reply_to_the_whole_posterior():
    run = mj.simulate(effort, periods=300, paths=3, times=range(1, 129))
    assert (run.status == mj.Learned.OK).all() and run.actions.shape == (3, 129) and run.times[-1] == 300
    assert_close(run.actions[:, 0], [2.5] * 3)
    assert_close(run.actions[:, 1:128], run.belief_mean[:, :127])
    assert_close(run.mean_action[:, 127], run.actions[:, :128].mean(1))
    # Away from the bounds, the precision is the sum of the squared regressors.
    assert_close(run.belief_std[:, 127], ((3 + run.actions[:, :128]) ** 2).sum(1) ** -0.5, 0.01)


def test_a_path_depends_on_the_key_and_its_index_alone():
    few = mj.simulate(effort, key=jax.random.key(3), periods=600, paths=2, times=[100])
    many = mj.simulate(effort, key=3, periods=700, paths=70, times=[10, 100, 600])
    np.testing.assert_array_equal(few.actions, many.actions[:2, 1:3])
    assert len(np.unique(many.actions[:, -1])) == 70
    swept = mj.simulate(effort, key=3, periods=600, paths=2, times=[100], grid={"max_returns": [-1, 5, 0.5]})
    assert swept.status[:, 0].tolist() == [mj.Learned.INVALID, 0, 0] and np.isnan(swept.actions[0]).all()
    assert_close(swept.actions[1:, :, -1], np.array([few.actions[:, -1], [0.5, 0.5]]), 1e-3)


def test_limits_are_equilibria():
    run = mj.simulate(effort, periods=20_000, paths=16)
    table = run.limits()
    assert table.probability.tolist() == [1, 0] and table.standard_error.tolist() == [0, 0]
    assert (run.arrivals()[0] == 0).all() and 1 < table.median_arrival[0] < 2000
    assert abs(run.actions[:, -1].mean() - 1) < 0.003 and run.ess.min() >= 16


def test_the_tied_coin_changes_leader_on_four_paths_in_five():
    run = mj.simulate(mj.models.coin(candidates=[0.25, 0.75]), periods=10_000, paths=256, times=range(1000, 10_001, 2))
    odds = np.sign(run.belief_weights[..., 1] - 0.5)
    assert abs((np.ptp(odds, axis=1) > 0).mean() - (1 - 2 / np.pi * np.arcsin(0.1**0.5))) < 0.08


def test_the_monopolist_charges_the_high_price_once_in_36():
    run = mj.simulate(mj.models.monopolist(), periods=10_000, paths=2, particles=256)
    assert (run.status == 0).all() and (np.abs(run.frequencies[:, -1, 1] - 1 / 36) < 0.004).all()


def test_slow_learning_ends_at_the_wrong_parameter():
    run = mj.simulate(mj.models.slow_learning(), periods=20_000, paths=32)
    assert np.median(run.belief_weights[:, -1, 1]) > 0.99 and (run.belief_mean[:, -1] > 0.5).all()


def test_two_learners_reach_the_equilibrium_of_the_effort_game():
    run = mj.simulate(mj.models.effort_game(), periods=5000, paths=4)
    assert (run.status == 0).all() and np.abs(np.array(run.actions)[..., -1] - 0.543689).max() < 0.02


def test_the_particles_keep_up_in_the_monetary_model():
    def covariance(slope):
        return jnp.array([[0.25, -0.25 * slope], [-0.25 * slope, 0.25 * slope**2 + 0.09]])

    model = mj.Model(
        truth=lambda a, p: dist.MultivariateNormal(jnp.array([a, 5.0]), covariance(0.7)),
        perceived=lambda t, a, p: dist.MultivariateNormal(jnp.array([a, t[0] - t[1] * a]), covariance(t[1])),
        payoff=lambda a, y, p: -(y @ y),
        actions=mj.Interval(0, 8),
        beliefs=mj.Box([0, 0], [15, 2]),
    )
    run = mj.simulate(model, periods=2000, paths=16, particles=1000)
    # The same agent with her exact posterior: a regression of unemployment on inflation, with a normal prior.
    rng, moments, action = np.random.default_rng(0), np.zeros((200, 3, 3)), np.full(200, 3.0)
    for _ in range(2000):
        surprise = 0.5 * rng.normal(size=200)
        row = np.column_stack([np.ones(200), -action - surprise, 5 - 0.7 * surprise + 0.3 * rng.normal(size=200)])
        moments += row[:, :, None] * row[:, None]
        inverse = np.linalg.inv(moments[:, :2, :2] + 0.09 * np.diag([12 / 15**2, 3]))
        (level, slope), spread = (
            (inverse @ (moments[:, :2, 2:] + 0.09 * np.array([[0.4], [3]])))[..., 0].T,
            0.09 * inverse,
        )
        action = np.clip((level * slope + spread[:, 0, 1]) / (1 + slope**2 + spread[:, 1, 1]), 0, 8)
    assert (run.status == 0).all() and run.ess.min() > 400
    assert abs(run.actions[:, -1].mean() - action.mean()) < action.std()
    assert_close(run.belief_std[:, -1, 1].mean(), np.sqrt(spread[:, 1, 1]).mean(), 0.1)


@pytest.mark.slow
@pytest.mark.parametrize(("learn", "shift"), [(False, 1.0), (True, 1 / 3)])
def test_learning_reaches_the_long_run_of_news_bias(learn, shift):
    model = mj.models.news_bias(sources=["a", "b"], misperception={"a": -2.0}, learn_covariance=learn)
    run = mj.simulate(model, periods=3000, paths=2, particles=512)
    bias = run.belief_mean["bias"] if learn else run.belief_mean
    assert (run.status == 0).all() and np.abs(bias[:, -1] + 1).max() < 0.1
    assert np.abs(run.actions["intercept"][:, -1] - shift).max() < 0.06


def assessment(groups=()):
    """The linear-quadratic case in closed form, with the belief on the scale of beta**2."""
    errors = np.array([0.05, -0.04]) if groups else 0.1
    return mj.Model(
        truth=lambda h, p: dist.Normal(h * np.square(groups or 1.5) / 1.5, h**-0.5),
        perceived=lambda t, h, p: dist.Normal(errors + h * t / 1.5, h**-0.5),
        utility=lambda t, h, p: (1.2 * h - 0.25 * h**2) * t.mean() / 1.5 - 2 * h**2,
        best_reply=lambda belief, p: 1.2 * belief.mean.mean() / (0.5 * belief.mean.mean() + 6),
        actions=mj.Interval(1e-9, 1),
        beliefs=mj.Box(np.full(np.shape(errors), 0.2**2), 2.5**2),
    )


def uniform_in_beta(t, p):
    return -jnp.log(t) / 2


def test_theorem_4_most_paths_reach_the_high_equilibrium():
    beliefs = np.sqrt(
        mj.simulate(assessment(), periods=100_000, paths=192, particles=64, prior=uniform_in_beta).belief_mean[:, -1]
    )
    above = beliefs > 0.652458
    assert abs(above.mean() - 0.87) < 0.07 and (np.abs(beliefs[above] - 1.3273) < 0.05).mean() > 0.93


def test_theorem_6_a_concentrated_prior_leads_to_the_sighted_equilibrium():
    goal = np.square([1.424, 1.367])
    run = mj.simulate(
        assessment((1.5, 1.3)), periods=20_000, paths=4, particles=256, prior=dist.Normal(goal + 0.1, 0.2)
    )
    assert (np.abs(run.belief_mean[:, -1] - goal) < 4 * run.belief_std[:, -1]).all() and run.belief_std[
        :, -1
    ].max() < 0.07


def test_a_mode_that_fell_out_of_favour_comes_back():
    """The best fit is near the action's own side, and the agent goes to the other."""
    model = mj.Model(
        truth=lambda a, p: dist.Normal(jnp.array([1.0, 0.2 * a]), jnp.array([0.05, 1.0])),
        perceived=lambda t, a, p: dist.Normal(jnp.stack([t**2, t]), jnp.array([0.05, 1.0])),
        utility=lambda t, a, p: -a * t,
        actions=mj.Finite([-1, 1]),
        beliefs=mj.Interval(-2, 3),
    )
    run = mj.simulate(model, periods=20_000, paths=4)
    assert (run.status == 0).all() and np.abs(run.frequencies[:, -1] - 0.5).max() < 0.06


def bandit(law=dist.Bernoulli, **fields):
    return mj.Model(
        truth=lambda a, p: law(jnp.where(a == 1, 0.7, 0.5)),
        perceived=lambda t, a, p: law(jnp.where(a == 1, t, 0.5)),
        payoff=lambda a, y, p: 1.0 * y,
        **{"actions": mj.Finite([0, 1]), "beliefs": mj.Finite([0.2, 0.7]), **fields},
    )


def test_logit_and_trembles_draw_with_their_probabilities():
    for choice, chance in ((mj.Logit(0.2), 1 / (1 + np.exp(-1))), (mj.Trembles(0.3), 0.85)):
        run = mj.simulate(bandit(choice=choice), periods=4000, paths=16)
        assert abs(run.frequencies[:, -1, 1].mean() - chance) < 0.015
        assert run.limits(0.05).probability.tolist() == [1, 0]


def test_anticipated_utility_acts_on_the_likeliest_parameter():
    run = mj.simulate(effort, periods=50, paths=2, times=range(1, 51), anticipated=True, prior=dist.Normal(3.0, 0.5))
    precision = np.cumsum((3 + run.actions) ** 2, 1)
    likeliest = (run.belief_mean * (precision + 4) - 3 * 4) / precision
    np.testing.assert_allclose(run.actions[:, 10:], likeliest[:, 9:-1], atol=1e-3)


def test_a_history_serves_where_no_statistic_does_and_impossible_data_is_named():
    model = mj.Model(
        truth=lambda a, p: dist.Uniform(0, p["top"]),
        perceived=lambda t, a, p: dist.Uniform(0, t),
        beliefs=mj.Interval(0.5, 2),
        params={"top": 1.0},
    )
    run = mj.simulate(model, periods=1000, paths=8, points={"top": [1, 2.1]})
    assert (run.status[0] == 0).all() and (run.status[1] == mj.Learned.IMPOSSIBLE).all() and "rules out" in repr(run)
    assert_close(run.belief_std[0, :, -1], [1e-3] * 8, 0.1)
    assert np.isnan(run.belief_mean[1, :, -1]).all()


@pytest.mark.parametrize("candidates", [(0.2, 0.7), (0.1, 0.45, 0.8)])
def test_the_forward_looking_agent_matches_backward_induction(candidates):
    theta, policy = np.array(candidates), mj.policy(bandit(beliefs=mj.Finite(candidates)), 0.7)
    for prior in np.random.default_rng(0).dirichlet(np.ones(len(theta)), 5):

        @cache
        def values(wins, losses, left, prior=tuple(prior)):
            if not left:
                return 0, 0
            weights = prior * theta**wins * (1 - theta) ** losses
            chance = weights @ theta / weights.sum()
            won, lost = max(values(wins + 1, losses, left - 1)), max(values(wins, losses + 1, left - 1))
            return 0.5 + 0.7 * max(values(wins, losses, left - 1)), chance + 0.7 * (chance * won + (1 - chance) * lost)

        np.testing.assert_allclose(
            policy.action_values(prior), values(0, 0, 45), atol=1e-5 if len(theta) == 2 else 1e-3
        )


def test_she_experiments_where_the_myopic_agent_does_not():
    model = bandit()
    myopic, patient = (mj.simulate(model, periods=300, paths=32, discount=x) for x in (0, 0.95))
    assert (myopic.actions == 0).all() and (patient.actions[:, 0] == 1).all() and patient.actions[:, -1].mean() > 0.5
    assert patient.limits(0.1).probability["none"] < 0.1


def test_with_a_normal_posterior_she_follows_the_gittins_index():
    """At a discount of 0.9, an arm with the variance of one observation is worth 0.7466 standard deviations more."""
    model = replace(bandit(lambda mean: dist.Normal(mean, 1.0), beliefs=mj.Interval(-6, 6)), params={"mean": 0.0})
    prior = lambda t, p: -((t - p["mean"]) ** 2) / 2  # noqa: E731
    run = mj.simulate(model, periods=1, paths=1, discount=0.9, prior=prior, points={"mean": 0.5 - np.array([0.7, 0.8])})
    assert run.actions[:, 0, 0].tolist() == [1, 0]


def test_a_forward_looking_evaluator_assesses_more_at_first():
    model = assessment()
    myopic, patient = (mj.simulate(model, periods=20_000, paths=8, particles=64, discount=x) for x in (0, 0.95))
    assert 1.01 < patient.actions[0, 0] / myopic.actions[0, 0] < 1.5
    mean = patient.belief_mean[:, -1]
    assert stats.trim_mean(np.abs(patient.actions[:, -1] - 1.2 * mean / (0.5 * mean + 6)), 0.2) < 2e-3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(periods=0), "`periods` must be a whole number"),
        (dict(times=[5000]), "from 1 to `periods`"),
        (dict(paths=10**8), "the limit is"),
        (dict(discount=1.0), "from 0 to"),
        (dict(discount=0.5, anticipated=True), "whole posterior"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(mj.ModelError, match=message):
        mj.simulate(effort, **options)


def test_actions_that_matter_in_a_small_part_of_their_space():
    model = mj.Model(
        truth=lambda a, p: dist.Exponential(1.0),
        perceived=lambda t, a, p: dist.Exponential(t),
        utility=lambda t, a, p: -jnp.expm1(-t * a) / t - 0.2 * a,
        actions=mj.Interval(0, 5000),
        beliefs=mj.Interval(1e-6, 12),
    )
    assert_close(
        mj.simulate(model, periods=1, paths=1, prior=dist.Gamma(3.0, 3.0)).actions[0, 0], 3 * (5 ** (1 / 3) - 1), 1e-3
    )


def test_particles_keep_their_spread_when_the_data_lie_far_from_the_prior():
    model = mj.Model(
        truth=lambda a, p: dist.Normal(jnp.array([40.0, -30.0]), 1.0),
        perceived=lambda t, a, p: dist.Normal(t, 1.0),
        beliefs=mj.Box([-50, -50], 50),
    )
    run = mj.simulate(model, periods=4, paths=20, times=[1, 2, 3], prior=dist.Normal(jnp.zeros(2), 3.0))
    np.testing.assert_allclose(run.belief_std * np.sqrt(1 / 9 + run.times)[:, None], 1, atol=0.15)
