"""Maximum likelihood through the equilibrium, against closed forms and nested fixed points written with SciPy."""

import json
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from helpers import assert_close, follow, reduced
from scipy import optimize, special, stats

import misspec_jax as mj

# In equilibrium (self_image + a) a = (ability + a) returns, which is also the mean outcome.
EFFORT = mj.models.effort(self_image=2.0, returns=1.5)
BOUNDS = {"self_image": (1, 6), "returns": (0.5, 4)}
NOISE = (0.01, 2)


def efforts(rows=300, seed=0):
    """From self_image = 3 and returns = 2, where a = 1."""
    shocks = np.random.default_rng(seed).normal(size=(2, rows))
    return pd.DataFrame({"action": 1 + 0.2 * shocks[0], "outcome": 4 + shocks[1]})


def by_moments(data, clusters=None):
    """The model is just identified, so the estimates invert the means, and the errors are the delta method's."""
    (a, y), gaps = data[["action", "outcome"]].mean(), data[["action", "outcome"]] - data[["action", "outcome"]].mean()
    slopes = np.array([[-y / a**2 - 1, 1 / a], [-y / (1 + a) ** 2, 1 / (1 + a)]])
    pulls = (gaps if clusters is None else gaps.groupby(clusters).sum()).to_numpy() @ slopes.T / len(data)
    return np.array([y / a - a, y / (1 + a)]), pulls.T @ pulls * len(pulls) / (len(pulls) - 1)


def values(fit):
    return np.array(list(fit.estimates.values()))


def errors(fit):
    return np.array(list(fit.errors.values()))


def by_scipy(rows, start):
    """Nelder and Mead's maximum of the rows' log likelihoods, and its sandwich from central differences."""
    settings = {"xatol": 1e-9, "fatol": 1e-12, "maxfev": 5000}
    x = optimize.minimize(lambda x: -rows(x).sum(), start, method="Nelder-Mead", options=settings).x
    steps = 1e-4 * np.eye(len(x))

    def scores(x):
        return np.array([rows(x + step) - rows(x - step) for step in steps]) / 2e-4

    bread = np.linalg.inv([(scores(x + step) - scores(x - step)).sum(1) / 2e-4 for step in steps])
    count = len(rows(x))
    return x, bread @ scores(x) @ scores(x).T @ bread * count / (count - 1), rows(x).sum()


def assert_agrees(fit, rows, start):
    x, covariance, height = by_scipy(rows, start)
    assert fit.outcome == "converged"
    np.testing.assert_allclose(values(fit), x, rtol=2e-6)
    np.testing.assert_allclose(fit.covariance, covariance, rtol=2e-4, atol=1e-6 * covariance.max())
    assert_close(fit.log_likelihood, height)


def test_estimates_errors_and_intervals_match_the_closed_form():
    fit = mj.estimate(EFFORT, data := efforts(), BOUNDS, noise=NOISE, level=0.9)
    x, covariance = by_moments(data)
    assert fit.converged and fit.status == mj.Status.OK and not fit.notes
    assert_close(values(fit), [*x, data.action.std(ddof=0)])
    assert_close(fit.covariance[:2, :2], covariance, 1e-8)
    assert_close(fit.intervals["returns"], stats.t(299, x[1], covariance[1, 1] ** 0.5).interval(0.9), 1e-8)
    densities = stats.norm(data.mean(), [data.action.std(ddof=0), 1]).logpdf(data)
    assert_close(fit.log_likelihood, densities.sum())
    assert_close(mj.models.effort(**fit.params).params["returns"], x[1])
    assert list(fit.to_frame().index) == ["self_image", "returns", "noise(action)"]
    assert f"{x[0]:.6g}" in str(fit) and "90% low" in str(fit)
    assert json.loads(fit.to_json())["estimates"][1]["estimate"] == fit.estimates["returns"]


def test_intervals_cover_at_their_rate_over_200_replications_in_one_batch():
    mj.estimate(EFFORT, efforts(), BOUNDS, noise=NOISE)
    programs = len(EFFORT.problem.compiled)
    data = efforts(200 * 256, seed=1).assign(replication=np.tile(np.arange(200), 256))
    fit = mj.estimate(EFFORT, data, BOUNDS, noise=NOISE, by="replication", starts=2)
    assert len(EFFORT.problem.compiled) == programs and fit.converged.all()
    for name, truth in {"self_image": 3, "returns": 2, "noise(action)": 0.2}.items():
        (low, high), found = fit.intervals[name].T, fit.estimates[name]
        assert 0.91 <= ((low < truth) & (truth < high)).mean() <= 0.985  # 2.5 standard deviations around 0.95.
        assert abs(found.mean() - truth) < 3 * found.std() / 200**0.5
        assert fit.errors[name].mean() == pytest.approx(found.std(), rel=0.15)
    assert_close(values(fit[17])[:2], by_moments(data[data.replication == 17])[0])
    assert fit.to_frame().loc[(17, "returns"), "error"] == fit[17].errors["returns"]


def test_clustered_errors_see_shocks_that_rows_share():
    data, firms = efforts(), np.arange(300) % 30
    data["outcome"] += np.random.default_rng(5).normal(size=30)[firms]
    both = pd.concat([data.assign(part="all"), data[:150].assign(part="half")])
    both["firm"] = [f"firm {i}" for i in (*firms, *firms[:150])]
    fit = mj.estimate(EFFORT, both, BOUNDS, noise=NOISE, by="part", cluster="firm", starts=2)
    assert_close(fit["all"].covariance[:2, :2], by_moments(data, firms)[1], 1e-8)
    assert_close(fit["half"].covariance[:2, :2], by_moments(data[:150], firms[:150])[1], 1e-8)
    alone = mj.estimate(EFFORT, data.assign(firm=1), BOUNDS, noise=NOISE, cluster="firm", starts=2)
    assert alone.outcome == "singular" and np.isnan(errors(alone)).all()


def test_a_flat_direction_is_named_and_spoils_only_its_own_errors():
    data = efforts()[["action"]]
    fit, a = mj.estimate(EFFORT, data, BOUNDS, noise=NOISE), data.action.mean()
    assert fit.outcome == "unidentified" and "flat along (self_image +1, returns +0.49" in str(fit)
    assert fit.flat == [{"self_image": 1, "returns": pytest.approx(a / (1 + a))}]
    squares = (data.action - a) ** 2
    assert np.isnan(errors(fit)[:2]).all()
    assert_close(errors(fit)[2], squares.std() / (2 * (300 * squares.mean()) ** 0.5), 1e-7)


def test_an_estimate_on_a_bound_has_no_error():
    fit = mj.estimate(EFFORT, data := efforts(), BOUNDS | {"self_image": (1, 2.8)}, noise=NOISE)

    def loss(a):
        return 150 * np.log(((data.action - a) ** 2).mean()) + ((data.outcome - (2.8 + a) * a) ** 2).sum() / 2

    a = optimize.minimize_scalar(loss, (0.9, 1.1), tol=1e-12).x
    assert fit.outcome == "bound" and fit.to_frame().note["self_image"] == "on its upper bound"
    assert_close(values(fit)[:2], [2.8, (2.8 + a) * a / (1 + a)], 1e-7)
    assert np.isnan(errors(fit)).tolist() == [True, False, False]


def test_a_file_and_a_dict_give_what_the_frame_does(tmp_path):
    data, path = efforts(), tmp_path / "efforts.csv"
    data.rename(columns=str.title).assign(**{"# name": "Ann"}).to_csv(path, sep=";", decimal=",", index=False)
    for given in (path, {name: list(column) for name, column in data.items()}):
        assert_close(values(mj.estimate(EFFORT, given, BOUNDS, noise=NOISE, starts=1))[:2], by_moments(data)[0])


class TestSeveralEquilibria:
    """With these parameters a = 0 is an equilibrium, and so is any a at which returns = a (1 + a) / (a - 1/2).

    Those meet in a fold at returns = 2 + sqrt(3). The lower one is unstable.
    """

    def fit(self, means, bounds=(3, 5), **options):
        data = {"action": np.add.outer(means, np.linspace(-0.1, 0.1, 64)).ravel()}
        data |= {"town": np.repeat(range(len(means)), 64)} if "market" in options else {}
        params = {"ability": -0.5, "self_image": 1.0}
        return mj.estimate(EFFORT, data, {"returns": bounds}, params, noise=0.06, starts=3, **options)

    def test_there_is_no_default(self):
        with pytest.raises(mj.ModelError, match=r"returns = 4, there are 3 equilibria\. Say which is played"):
            self.fit([2.0])
        with pytest.raises(mj.ModelError, match="there are 2 equilibria that the rule"):
            self.fit([2.0], equilibrium="stable")

    @pytest.mark.parametrize(("rule", "mean", "place"), [("best", 0.9, 1), ("best", 2.2, 2), ("highest", 2.2, 2)])
    def test_a_rule_picks_its_branch(self, rule, mean, place):
        fit = self.fit([mean], equilibrium=rule)
        assert fit.converged and fit.markets.loc[0, ["equilibria", "equilibrium"]].tolist() == [3, place]
        assert_close(fit.estimates["returns"], mean * (1 + mean) / (mean - 0.5))

    def test_a_corner_says_nothing_about_the_parameter(self):
        fit = self.fit([0.9], equilibrium="lowest")
        assert fit.outcome == "unidentified" and fit.flat == [{"returns": 1}]

    def test_markets_may_play_different_equilibria(self):
        fit = self.fit([2.0, 0.0, 1.0], equilibrium="best", market="town")
        assert fit.converged and fit.markets.equilibrium.tolist() == [2, 0, 1]
        assert_close(fit.estimates["returns"], 4.0)

    def test_a_fold_is_reported(self):
        fit = self.fit([1.0], equilibrium="highest")
        assert fit.outcome == "fold" and np.isnan(fit.errors["returns"])
        assert_close(fit.estimates["returns"], 2 + 3**0.5, 1e-6)
        assert self.fit([1.38], equilibrium="highest").outcome == "near a fold"

    @pytest.mark.slow
    def test_the_users_function_decides(self):
        fit = self.fit([2.2], equilibrium=lambda e: (e.stability == 1) & (e.action > 0))
        assert_close(fit.estimates["returns"], 2.2 * 3.2 / 1.7)
        with pytest.raises(mj.ModelError, match="`equilibrium`: it must return one number"):
            self.fit([2.2], equilibrium=lambda e: jnp.ones(2))


def dieter(choice):
    """She takes her chance of success for the same whether or not she acts, and acting pays 1 on a success."""
    return mj.Model(
        truth=lambda a, p: dist.Bernoulli(logits=p["skill"] - a),
        perceived=lambda theta, a, p: dist.Bernoulli(theta),
        payoff=lambda a, y, p: a * (y - p["cost"]),
        actions=mj.Finite([0, 1]),
        beliefs=mj.Interval(0.01, 0.99),
        choice=choice,
        params={"skill": 0.0, "cost": 0.5, "scale": 0.5},
    )


LOGIT = dieter(mj.Logit(lambda p: p["scale"]))
CHOICE_BOUNDS = {"skill": (-2, 3), "scale": (0.05, 3)}


def acting(skill, scale, cost):
    def excess(w):
        return special.expit(((1 - w) * special.expit(skill) + w * special.expit(skill - 1) - cost) / scale) - w

    return optimize.brentq(excess, 0, 1, xtol=1e-15)


def test_logit_choice_with_a_covariate_matches_a_nested_fixed_point():
    """The data is not from the model, so that the equilibrium's second derivatives count in the sandwich."""
    rng, costs = np.random.default_rng(0), np.array([0.2, 0.5, 0.9])
    market = rng.integers(3, size=900)
    a = rng.random(900) < np.array([0.9, 0.35, 0.3])[market]
    y = rng.random(900) < special.expit(1 - a)

    def rows(x):
        chances = np.array([acting(*x, cost) for cost in costs])[market]
        return stats.bernoulli.logpmf(a, chances) + stats.bernoulli.logpmf(y, special.expit(x[0] - a))

    fit = mj.estimate(LOGIT, {"action": a, "outcome": y, "cost": costs[market]}, CHOICE_BOUNDS)
    assert_agrees(fit, rows, [1.0, 0.3])
    assert fit.markets.set_index("cost").rows[costs].tolist() == np.bincount(market).tolist()


def test_one_bad_data_set_does_not_spoil_a_batch():
    """Choices that the cost predicts perfectly drive the scale to 0, and an outcome of 2 is impossible."""
    rng, cost = np.random.default_rng(0), np.repeat([0.1, 0.9], 100)
    good = pd.DataFrame({"action": rng.random(200) < 1 - cost, "outcome": rng.integers(2, size=200), "cost": cost})
    sets = {"good": good, "separated": good.assign(action=cost < 0.5), "impossible": good.copy()}
    sets["impossible"].loc[7, "outcome"] = 2
    data = pd.concat(sets, names=["set"]).reset_index(0).reset_index(drop=True)
    fit = mj.estimate(LOGIT, data, bounds := CHOICE_BOUNDS | {"scale": (1e-3, 3)}, by="set", starts=2)
    assert fit.outcome[0] == "converged" and fit.outcome[2] == "impossible" and "row 407" in fit.notes[2][0]
    assert not fit["separated"].converged and np.isnan(fit.errors["scale"]).tolist() == [False, True, True]
    assert_close(values(fit["good"]), values(mj.estimate(LOGIT, good, bounds)), 1e-8)


def test_a_game_of_payoff_tables_matches_the_closed_form():
    """Each player mixes so that the other is indifferent: P(a1 = 0) = 1 / (1 + x), and P(a0 = 0) = 1 / (1 + y)."""
    tables = (lambda p: jnp.diag(jnp.array([p["stakes"][0], 1])), lambda p: -jnp.diag(jnp.array([p["stakes"][1], 1])))
    game = replace(mj.Game.from_payoffs(*tables, params={"stakes": [1, 1]}), labels={"stakes": ["row", "column"]})
    actions = np.random.default_rng(0).random((500, 2)) < [0.4, 0.75]
    fit, shares = mj.estimate(game, {"action": actions}, {"stakes": (0.1, 10)}), actions.mean(0)[::-1]
    assert fit.names == ["stakes[row]", "stakes[column]"] and fit.converged
    assert_close(fit.params["stakes"], shares / (1 - shares))
    assert_close(errors(fit), (shares * (1 - shares) / 499) ** 0.5 / (1 - shares) ** 2, 1e-8)


@pytest.mark.slow
def test_a_mixed_equilibrium_is_summed_over_actions_that_are_not_recorded():
    """The belief is (40, 10/3) while she mixes, and it fits best if w 10 (20/3 - high) = (1 - w) 2 (low - 100/3)."""
    rng = np.random.default_rng(0)
    high = rng.random(2000) < 1 / 36
    sales = np.where(high, 2, 34) + rng.normal(size=2000)

    def rows(x):
        w = 1 / (1 + 5 * (20 / 3 - x[1]) / (x[0] - 100 / 3))
        return np.logaddexp(*(np.log([1 - w, w]) + stats.norm.logpdf(sales[:, None], x)).T)

    model, bounds = mj.models.monopolist(), {"low_price_sales": (33.5, 36), "high_price_sales": (0, 5)}
    for data in ({"outcome": sales}, {"action": np.where(high, 10, 2), "outcome": sales}):
        assert_agrees(mj.estimate(model, data, bounds, starts=2), rows, [34.0, 2.0])


@pytest.mark.slow
def test_a_game_with_beliefs_and_continuous_actions():
    def player(i):
        return mj.Player(
            truth=lambda a, p: dist.Normal(p["demand"] - a[0] - a[1], 1.0),
            perceived=lambda theta, a, p: dist.Normal(theta - p["slopes"][i] * (a[0] + a[1]), 1.0),
            payoff=lambda a, y, p: a[i] * (y - 1),
            actions=mj.Interval(0, 8),
            beliefs=mj.Interval(0, 30),
            single_peaked=True,
        )

    rng = np.random.default_rng(0)
    a, price = rng.normal([4, 2], [0.3, 0.1], (200, 2)), rng.normal(3.5, 1, 200)

    def rows(x):  # Each makes slope * a = price - 1.
        margin = (x[0] - 1) / (1 + 1 / x[1] + 1 / 1.3)
        return stats.norm.logpdf(a, margin / np.array([x[1], 1.3]), [0.3, x[2]]).sum(1) + stats.norm.logpdf(
            price, 1 + margin
        )

    game = mj.Game([player(0), player(1)], {"demand": 9.0, "slopes": [1.0, 1.3]})
    data, noise = {"action": (a[:, 0], a[:, 1]), "outcome[1]": price}, {"action[0]": 0.3, "action[1]": (0.01, 1)}
    fit = mj.estimate(game, data, {"demand": (7, 11), "slopes[0]": (0.4, 1.5)}, noise=noise, starts=2)
    assert_agrees(fit, rows, [9.0, 0.6, 0.1])


def placed(where, **params):
    """Her action is `where(p)`."""
    wide = mj.Interval(lambda p: -20 * p["unit"], lambda p: 20 * p["unit"])
    return reduced(follow, lambda theta, a, p: (theta - where(p)) / p["unit"], wide, wide, True, unit=1.0, **params)


@pytest.mark.slow
def test_the_search_is_global_and_free_of_units():
    """The likelihood of a frequency has many peaks, and the model's own value is at a wrong one."""
    model = placed(lambda p: p["unit"] * jnp.sin(p["frequency"] * p["time"]), frequency=1.0, time=0.0)
    rng = np.random.default_rng(0)
    time = rng.uniform(0, 5, 40)
    action = np.sin(7.3 * time) + 0.3 * rng.normal(size=40)
    expected = by_scipy(lambda x: stats.norm.logpdf(action, np.sin(x[0] * time), x[1]), [7.3, 0.3])
    for unit in (1, 1e-6, 1e6):
        data, bounds = {"action": action * unit, "time": time / unit}, {"frequency": (0, 12 * unit)}
        fit = mj.estimate(model, data, bounds, {"unit": unit, "frequency": unit}, noise=(1e-3 * unit, 10 * unit))
        assert fit.converged
        assert_close(values(fit) / unit, expected[0], 1e-6)
        assert_close(errors(fit) / unit, np.diag(expected[1]) ** 0.5, 1e-4)
    mirrored = mj.estimate(model, {"action": action, "time": 0 * time + 1}, {"frequency": (1, 8)}, noise=(0.1, 2))
    assert mirrored.outcome == "unidentified" and "as high at" in mirrored.notes[0] and not mirrored.flat
    assert np.isnan(errors(mirrored)).tolist() == [True, False]


@pytest.mark.slow
def test_a_support_that_moves_and_a_parameter_that_does_nothing():
    model = mj.Model(
        truth=lambda a, p: dist.Uniform(0, p["top"]),
        perceived=lambda theta, a, p: dist.Normal(theta, 1.0),
        beliefs=mj.Interval(0, lambda p: p["cap"]),
        params={"top": 1.0, "cap": 10.0},
    )
    y = np.random.default_rng(0).uniform(0, 3, 100)
    fit = mj.estimate(model, {"outcome": y}, {"top": (-1, 5)}, starts=2)
    assert fit.outcome == "kink" and np.isnan(fit.errors["top"]) and "INVALID" in fit.notes[-1]
    assert_close(fit.estimates["top"], y.max(), 1e-5)
    with pytest.raises(mj.ModelError, match=f"the first is `data`, row {y.argmax()}"):
        mj.estimate(model, {"outcome": y}, {"top": (1, np.sort(y)[-2:].mean())}, starts=2)
    with pytest.raises(mj.ModelError, match="`truth` gives invalid Uniform"):
        mj.estimate(model, {"outcome": y}, {"top": (-3, -1)}, starts=2)


GOOD = {"action": [0, 1, 1], "outcome": [1, 0, 1]}


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (GOOD | {"outcome": [1, np.nan, None]}, {}, r"row 1, column 'outcome': the value is missing.* 2 rows"),
        (pd.DataFrame(GOOD | {"action": [0, 1, "n/a"]}, list("xyz")), {}, "row 'z', column 'action': 'n/a' is not"),
        (GOOD | {"action": np.ma.array([0, 1, 1], mask=[0, 0, 1])}, {}, "row 2, column 'action': the value is missing"),
        (GOOD | {"cost": [0, np.inf, 1]}, {}, "row 1, column 'cost': inf is not a finite number"),
        (GOOD | {"cost": pd.date_range("2020", periods=3)}, {}, "row 0, column 'cost': .* is not a real number"),
        (GOOD | {"action": [0, 1, 0.5]}, {}, r"row 2, column 'action': 0.5 is not among the actions, which are \(0, 1"),
        (GOOD | {"outcome": [1, 0.5, 1]}, {}, "row 1, column 'outcome': 0.5 is not a whole number"),
        (GOOD | {"set": ["a", np.nan, "b"]}, {"by": "set"}, "row 1, column 'set': the value is missing"),
        (GOOD | {"costs": [1, 2, 3]}, {}, "Unknown column 'costs'. Did you mean 'cost'"),
        (GOOD | {"cost": [1, 2]}, {}, "columns of one length"),
        (GOOD | {"cost": 0.5}, {}, "Put a constant in `params`"),
        (GOOD | {"skill": [1, 2, 3]}, {}, "'skill' is named twice"),
        (GOOD | {"cost": [1, 2, 3]}, {"params": {"cost": 1}}, "both a column and fixed"),
        ({"cost": [1, 2, 3]}, {}, "no actions and no outcomes"),
        ({"action": []}, {}, "from 1 to"),
        ([[0, 1]], {}, "must be a pandas data frame"),
        (GOOD, {"cluster": "firm"}, "no column 'firm'"),
        (GOOD, {"noise": 0.1}, "`noise` is for continuous actions"),
        (GOOD, {"equilibrium": "high"}, "Did you mean 'highest'"),
        (GOOD, {"level": 95}, "`level` must be between 0 and 1"),
        (GOOD, {"starts": 0}, "`starts` must be"),
    ],
)
def test_bad_data_and_options_are_named(data, options, message):
    with pytest.raises(mj.ModelError, match=message):
        mj.estimate(LOGIT, data, CHOICE_BOUNDS, **options)


def test_what_has_no_likelihood_is_refused(tmp_path):
    for noise, message in ((None, "no density. Give `noise`"), ((0, 1), "0 < low < high"), ({"effort": 1}, "Unknown")):
        with pytest.raises(mj.ModelError, match=message):
            mj.estimate(EFFORT, efforts(), BOUNDS, noise=noise)
    with pytest.raises(mj.ModelError, match="move with an estimated parameter"):
        mj.estimate(mj.models.monopolist(), {"action": [2, 10]}, {"high_price": (8, 12)})
    (path := tmp_path / "choices.csv").write_text("action,outcome\n0,1\n\n3,0\n")
    with pytest.raises(mj.ModelError, match=r"choices\.csv, row 4, column 'action': 3 is not among"):
        mj.estimate(LOGIT, path, CHOICE_BOUNDS)
