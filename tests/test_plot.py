"""What each figure draws, against closed forms."""

import importlib
import io
import sys
from dataclasses import replace

import jax.numpy as jnp
import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import pytest
from helpers import follow, reduced
from numpy.testing import assert_allclose

import misspec_jax as mj
from misspec_jax import plot
from misspec_jax.plot.curves import Fault, Samples, sample

matplotlib.use("agg")

# The best reply is a = theta and the best fit 4 (ability + a) / (1 + a), cut to the space: equilibria 0.1, 1 and 2.
EFFORT = mj.Model(
    truth=lambda a, p: dist.Normal((p["ability"] + a) * p["returns"], p["_noise $^$"]),
    perceived=lambda theta, a, p: dist.Normal((1 + a) * theta, p["_noise $^$"]),
    payoff=lambda a, y, p: y - a**2 / 2,
    actions=mj.Interval(0, 6),
    beliefs=mj.Interval(0.1, 5),
    params={"ability": -0.5, "returns": 4.0, "_noise $^$": 1.0},
)
# Each plays 1 if the other does so more often than (x - 3) / (x - 1) for player 0, and 1/3 for player 1.
HUNT = mj.Game.from_payoffs(lambda p: jnp.array([[p["x"], 0], [3, 2]]), np.array([[4, 3], [0, 2]]), params={"x": 5.0})
ABILITY, RETURNS = np.linspace(-0.97, 0.43, 15), np.linspace(1.3, 4.1, 8)


def best_fit(a):
    return np.clip(4 * (a - 0.5) / (1 + a), 0.1, 5)


def beliefs(ability, returns):
    """The unstable and the high equilibrium, NaN if there is none; and whether the lower bound is one."""
    with np.errstate(invalid="ignore"):
        root = np.sqrt((returns - 1) ** 2 + 4 * returns * ability)
    middle, high = (np.where(x > 0.1, x, np.nan) for x in ((returns - 1 - root) / 2, (returns - 1 + root) / 2))
    return middle, high, returns * (ability + 0.1) / 1.1 < 0.1


def lines(ax, label):
    return [line for line in ax.lines if line.get_label() == label]


def drawn(ax, label):
    return np.concatenate([line.get_xydata() for line in lines(ax, label)]).T


def joined(ax, label):
    """The two ends of every stroke of a curve."""
    points = drawn(ax, label).T
    strokes = np.stack([points[:-1], points[1:]], 1)
    return strokes[~np.isnan(strokes).any((1, 2))]


def notes(ax):
    return " ".join(text.get_text().replace("\n", " ") for text in ax.texts if text.get_gid() == "note")


def keys(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def painted(ax):
    """The legend's name for the colour of each cell, with the horizontal axis first."""
    (mesh,) = ax.collections
    names = {patch.get_facecolor(): patch.get_label().split(" (")[0] for patch in ax.patches}
    colours = mesh.to_rgba(mesh.get_array())
    return np.array([[names[tuple(colour)] if colour[3] else "" for colour in row] for row in colours]).T


@pytest.fixture(autouse=True)
def leaves_no_trace():
    before = dict(dict.items(matplotlib.rcParams))
    yield
    plt.close("all")
    assert dict(dict.items(matplotlib.rcParams)) == before


@pytest.fixture(scope="module")
def grid():
    return mj.sweep(EFFORT, grid={"ability": ABILITY, "returns": RETURNS}, derivatives=["ability", "_noise $^$"])


def spoiled(data, **where):
    data = data.copy(deep=True)
    data.status[where] = mj.Status.INCOMPLETE
    return data


@pytest.mark.parametrize(
    ("f", "jumps"),
    [
        (lambda t: np.cbrt(t - 0.3), []),
        (lambda t: np.tanh(1e5 * (t - 0.3)), []),
        (lambda t: t + 0.01 * (t > 0.3), [0.3]),
        (lambda t: 1e6 + 1.0 * (t > 0.3), [0.3]),
        (lambda t: 1e-9 * (t - (t >= 0.5)), [0.5]),
        (lambda t: 1.0 * (t > 0.3) + (t > 0.3001), [0.3, 0.3001]),
    ],
)
def test_jumps_are_told_from_steep_slopes(f, jumps):
    x, y, _ = sample(lambda t: Samples(t, f(t), np.zeros(len(t), int)))
    gaps = np.flatnonzero(np.isnan(y))
    assert len(gaps) == len(jumps)
    assert_allclose([x[gaps - 1], x[gaps + 1]], [jumps, jumps], atol=1e-10)


def test_a_stretch_without_one_value_is_flagged_and_a_lone_tie_is_not():
    def f(t):
        return Samples(t, t, np.select([t == 0.25, (t > 0.6) & (t < 0.7)], [Fault.TIED, Fault.FAILED]))

    x, y, fault = sample(f)
    assert Fault.TIED not in fault
    assert_allclose(x[fault == Fault.FAILED][[0, -1]], [0.6, 0.7], atol=1e-9)
    assert np.isnan(y[fault == Fault.FAILED]).all()


def test_best_reply_best_fit_and_their_maps():
    ax = plot.best_replies(EFFORT)
    a, theta = drawn(ax, "best reply")
    assert_allclose(a, theta, atol=1e-9)
    assert (theta.min(), theta.max()) == (0.1, 5)
    figures = {"best fit": ax, "belief map": plot.belief_map(EFFORT), "action map": plot.action_map(EFFORT)}
    for label, ax in figures.items():
        x, y = drawn(ax, label)
        assert_allclose(y, best_fit(x), atol=1e-9, equal_nan=False)
        assert_allclose(drawn(ax, "stable"), [[0.1, 2]] * 2)
        assert_allclose(drawn(ax, "unstable"), [[1]] * 2)
        assert lines(ax, "unstable")[0].get_markerfacecolor() == "white"


def test_profiles_are_at_the_chosen_equilibrium_of_the_given_parameters():
    ax = plot.kl_profile(EFFORT, {"ability": 0.0, "returns": 4.5}, span=(1, 4))
    theta, kl = drawn(ax, "KL divergence")
    assert_allclose(kl, (4.5 * (theta - 3.5)) ** 2 / 2, atol=1e-9, equal_nan=False)
    assert_allclose([theta.min(), theta.max()], [1, 4])
    assert_allclose(drawn(ax, "believed"), [[3.5], [0]], atol=1e-9)
    ax = plot.payoff_profile(EFFORT, equilibrium=2)
    a, payoff = drawn(ax, "perceived payoff")
    assert_allclose(payoff, 2 * (1 + a) - a**2 / 2, atol=1e-9, equal_nan=False)
    assert "equilibrium 2, one of 3" in notes(ax)


def test_reaction_curves_leave_their_jumps_open():
    ax = plot.best_replies(HUNT)
    for label, reply, threshold in (("best reply of player 0", 0, 1 / 2), ("best reply of player 1", 1, 1 / 3)):
        strokes = joined(ax, label)
        assert (strokes[..., reply] == (strokes[..., 1 - reply] > threshold)).all()
        assert not np.ptp(strokes[..., reply], axis=1).any()
        assert np.ptp(strokes[..., 1 - reply], axis=1).sum() == pytest.approx(1, abs=1e-8)
    assert_allclose(drawn(ax, "unstable, mixed"), [[1 / 3], [1 / 2]])


def test_bifurcation_is_solid_where_stable_and_dashed_where_not():
    diagram = mj.trace(EFFORT, "ability", (-1, 0.5))
    ax = plot.bifurcation(diagram, "belief")
    x, y = drawn(ax, "unstable")
    assert_allclose(y**2 - 3 * y, 4 * x, atol=1e-7)
    assert_allclose([y.min(), y.max()], [0.1, 1.5], atol=1e-3)
    x, y = drawn(ax, "stable")
    assert (np.isclose(y, 0.1) | ((y > 1.499) & np.isclose(y**2 - 3 * y, 4 * x, atol=1e-7))).all()
    assert [{line.get_linestyle() for line in lines(ax, x)} for x in ("stable", "unstable")] == [{"-"}, {"--"}]
    assert_allclose(drawn(ax, "fold"), [[-9 / 16], [1.5]], atol=1e-6)
    assert sorted(keys(ax)) == ["corner", "fold", "stable", "unstable"]
    assert not notes(ax)
    assert "INCOMPLETE" in notes(plot.bifurcation(replace(diagram, status=mj.Status.INCOMPLETE)))


def test_equilibria_of_a_sweep_set_bad_points_apart(grid):
    ax = plot.equilibria(spoiled(grid, ability=6).isel(returns=-1), "belief")
    (middle, high, low), ok = beliefs(ABILITY, RETURNS[-1]), np.arange(15) != 6
    assert_allclose(drawn(ax, "unstable"), np.array([ABILITY, middle])[:, ok & (middle > 0)])
    assert_allclose(np.sort(drawn(ax, "stable")[1]), np.sort([*high[ok & (high > 0)], *[0.1] * (low & ok).sum()]))
    assert drawn(ax, "status not OK")[0].tolist() == [ABILITY[6]]
    assert "1 of 15 points: INCOMPLETE" in notes(ax)


def test_regime_map_follows_the_discriminant_on_axes_in_any_order(grid):
    expected = np.where(beliefs(ABILITY[:, None], RETURNS)[0] > 0, "2 stable, 1 unstable", "1 stable")
    assert len(np.unique(expected)) == 2
    expected[3, 5] = ""
    data = spoiled(grid, ability=3, returns=5)
    ax = plot.regimes(data.isel(returns=np.random.default_rng(0).permutation(8)))
    assert (painted(ax) == expected).all()
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("ability", "returns")
    assert "status not OK" in keys(ax)
    assert ax.lines[0].get_xydata().tolist() == [[ABILITY[3], RETURNS[5]]]
    assert (painted(plot.regimes(data, x="returns")) == expected.T).all()


def test_sign_map_counts_the_equilibria_asked_for(grid):
    middle, high, _ = beliefs(ABILITY[:, None], RETURNS)
    for equilibrium, of_three in (("all", "both signs"), ("stable", "positive or zero"), (-1, "positive"), (0, "zero")):
        expected = np.select([middle > 0, high > 0], [of_three, "positive"], "zero")
        assert (painted(plot.sign_map(grid, "belief", equilibrium=equilibrium)) == expected).all()
    assert (
        painted(plot.sign_map(grid, equilibrium=1)) == np.where(middle > 0, "negative", "no such equilibrium")
    ).all()
    # The noise has no effect, and rounding must not pass for one.
    noisy = grid.assign(d_belief=grid.d_belief + 1e-15)
    assert (painted(plot.sign_map(noisy, "belief", "_noise $^$")) == "zero").all()
    assert (painted(plot.sign_map(grid.assign(d_action=np.nan * grid.d_action))) == "no derivative").all()


def test_bars_are_the_derivatives_and_names_stay_text():
    table = mj.statics(EFFORT, of="action")
    ax = plot.statics(table)
    # From a^2 + a = returns (ability + a).
    expected = [[0, 0, 0], [-4, -0.5, 0], [4, 1.5, 0]]
    assert_allclose([bars.datavalues for bars in ax.containers], expected, atol=1e-9)
    assert [x.get_text() for x in ax.get_yticklabels()] == ["ability", "returns", r"_noise \$^\$"]
    ax.figure.savefig(io.BytesIO())  # Mathtext cannot parse the name.
    assert_allclose(plot.statics(table, elasticities=True, equilibrium=2).containers[0].datavalues, [-1, 3, 0])
    ax = plot.statics(replace(table, derivatives=table.derivatives.assign(returns=np.nan)), equilibrium=2)
    assert len(ax.containers[0]) == 2
    assert drawn(ax, "does not exist")[1] == pytest.approx([1])


def test_fan_chart_has_binomial_quantiles_and_leaves_out_failed_paths():
    run = mj.simulate(mj.models.coin(heads=0.6, candidates=[0.4, 0.6]), periods=4, paths=4000, times=[1, 2, 3, 4])
    ax = plot.fan_chart(run, "belief_weights[1]")
    # The median count of heads is 1, 1, 2 and 2, and each head more than the tails multiplies the odds by 1.5.
    assert_allclose(drawn(ax, "median"), [[1, 2, 3, 4], [0.6, 0.5, 0.6, 0.5]])
    outer = ax.collections[0].get_paths()[0].vertices
    assert_allclose(np.unique(outer[outer[:, 0] == 3, 1]), 1 / (1 + 1.5 ** np.array([3, -3])))
    assert ax.get_xscale() == "log"
    assert drawn(ax, "stable equilibrium")[1, 0] == 1
    lucky = run.belief_weights[:, 0, 1] > 0.5
    ax = plot.fan_chart(replace(run, status=lucky * mj.Learned.COLLAPSED), "belief_weights[1]")
    assert drawn(ax, "median")[1, 0] == pytest.approx(0.4)
    assert f"leave out {lucky.sum():,} of 4,000 paths, which are COLLAPSED" in notes(ax)
    assert_allclose([line.get_ydata()[0] for line in lines(ax, "status not OK")], [0.6] * 20)


def test_portrait_and_basins_of_a_game():
    starts = [(0.1, 0.2), (0.9, 0.8), (0.05, 0.6), (0.7, 0.4)]
    flow = mj.flow(HUNT, starts=[([1 - x, x], [1 - y, y]) for x, y in starts])
    ax = plot.phase_portrait(flow)
    x, y = lines(ax, "path")[0].get_xydata().T
    assert_allclose(y, 2 * x)
    assert_allclose(drawn(ax, "unstable"), [[1 / 3], [1 / 2]])
    arrow = next(text for text in ax.texts if text.get_gid() != "note")
    assert arrow.xy[0] < arrow.xyann[0]
    assert not notes(ax)
    ax = plot.basins(flow)
    assert_allclose(drawn(ax, "ends at rest point 0").T, starts[::2])
    assert_allclose(drawn(ax, "ends at rest point 2").T, starts[1::2])
    lost = replace(flow, paths=[replace(flow.paths[0], end=-1), *flow.paths[1:]])
    assert_allclose(drawn(plot.basins(lost), "not settled").T, starts[:1])
    ax = plot.phase_portrait(lost)
    assert len(lines(ax, "path")) == 3
    assert "1 of 4 paths are not settled" in notes(ax)


def test_bound_lies_under_the_exact_odds():
    coin, t = mj.models.coin(candidates=[0.2, 0.8]), np.array([30, 10, 20])
    results = [mj.bounds.finite_prior(coin, counts=[0, int(n)], epsilon=0.5) for n in t]
    ax = plot.bounds([*results, mj.bounds.finite_prior(coin, counts=[20, 20], epsilon=0.5)])
    assert_allclose(drawn(ax, "exact odds of the 0.5-minimisers")[1], [*np.sort(t) * np.log(4), np.inf])
    assert_allclose(drawn(ax, "Finite prior"), [[10, 20, 30, 40], [5, 10, 15, 20]])
    assert drawn(ax, "infinite odds")[0].tolist() == [40]


@pytest.mark.parametrize("layout", [None, "constrained"])
def test_a_warning_stays_on_the_page_of_the_users_own_axes(grid, layout):
    figure, ax = plt.subplots(figsize=(4, 3), layout=layout)
    assert plot.regimes(spoiled(grid, ability=0), ax=ax) is ax
    figure.canvas.draw()
    for artist in (*ax.texts, ax.get_legend()):
        assert all(figure.bbox.contains(*corner) for corner in artist.get_window_extent().corners())
    assert plt.get_fignums() == [figure.number]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: plot.kl_profile(EFFORT), "there are 3. Choose one"),
        (lambda data: plot.kl_profile(EFFORT, equilibrium=3), "from 0 to 2"),
        (lambda data: plot.kl_profile(EFFORT, equilibrium=0, span=(7, 9)), "within the range of belief, 0.1 to 5"),
        (lambda data: plot.best_replies(EFFORT, player=1), "`player` must be"),
        (lambda data: plot.belief_map(HUNT), "learn nothing"),
        (lambda data: plot.kl_profile(HUNT), "no `beliefs`"),
        (lambda data: plot.equilibria(data), "one axis, but this one has ability, returns"),
        (lambda data: plot.regimes(data.isel(returns=0)), "two axes"),
        (lambda data: plot.regimes(data.isel(equilibrium=[0, 1])), "all its variables and equilibria"),
        (lambda data: plot.regimes(data.where(data.stability == 1)), "all its variables and equilibria"),
        (lambda data: plot.regimes(data, ax=[]), "one matplotlib Axes"),
        (lambda data: plot.sign_map(data, "beleif"), "Did you mean 'belief'"),
        (lambda data: plot.sign_map(data, "belief[1]"), "no entry"),
        (lambda data: plot.sign_map(data, wrt="returns"), "Unknown derivative"),
        (lambda data: plot.sign_map(data.drop_dims("wrt")), "needs derivatives"),
        (lambda data: plot.bifurcation(data), "result of mj.trace"),
        (lambda data: plot.bounds([]), "each with outcomes"),
    ],
)
def test_refusals_say_why_and_leave_no_empty_figure(grid, call, message):
    with pytest.raises(mj.ModelError, match=message):
        call(grid)
    assert not plt.get_fignums()


def test_a_missing_matplotlib_names_the_extra(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ImportError, match=r"misspec-jax\[all\]"):
        patch.setitem(sys.modules, "matplotlib", None)
        patch.delitem(sys.modules, "misspec_jax.plot")
        importlib.import_module("misspec_jax.plot")


@pytest.mark.slow
def test_monopolist_has_a_jump_at_her_mixture_and_a_flat_fit_at_one_end():
    model = mj.models.monopolist()
    ax = plot.action_map(model)
    strokes = joined(ax, "action map")
    assert (strokes[..., 1] == (strokes[..., 0] < 1 / 36)).all()
    assert not np.ptp(strokes[..., 1], axis=1).any()
    assert drawn(ax, "action map: not unique")[0].min() > 0.999
    assert_allclose(drawn(ax, "stable, mixed"), [[1 / 36]] * 2)
    ax = plot.best_replies(model, y="belief[1]")
    high, slope = drawn(ax, "best fit")
    inner = high < 1 / 16
    assert_allclose(slope[inner], ((12 + 368 * high) / (4 + 96 * high))[inner], rtol=1e-7)
    assert "best reply depends on several coordinates" in notes(ax)
    assert_allclose(drawn(plot.payoff_profile(model), "played"), [[2, 10], [200 / 3] * 2])
    with pytest.raises(mj.ModelError, match="one dimension"):
        plot.belief_map(model)


@pytest.mark.slow
def test_slices_of_a_product_with_a_simplex():
    truth = np.array([0.5, 0.3, 0.2])
    model = mj.Model(
        divergence=lambda theta, a, p: truth @ jnp.log(truth / theta["shares"]) + (theta["level"] - 3) ** 2,
        beliefs=mj.Product(shares=mj.Simplex(3), level=mj.Interval(1, 4)),
    )
    ax = plot.kl_profile(model, of="belief_shares[1]")
    share, kl = joined(ax, "KL divergence")[:, 0].T
    assert_allclose(kl, 0.3 * np.log(0.3 / share) + 0.7 * np.log(0.7 / (1 - share)), atol=1e-7)
    assert set(drawn(ax, "KL divergence: infinite")[0]) == {0, 1}
    level, kl = drawn(plot.kl_profile(model, of="belief_level"), "KL divergence")
    assert_allclose(kl, (level - 3) ** 2, atol=1e-9, equal_nan=False)
    with pytest.raises(mj.ModelError, match="only one action"):
        plot.best_replies(model)


@pytest.mark.slow
def test_a_best_fit_that_jumps_between_two_troughs():
    def misfit(theta, a, p):
        return jnp.stack([theta**2 - 1, (theta + a - 0.2) / 2])

    ax = plot.best_replies(reduced(follow, misfit, mj.Interval(-2, 2), mj.Interval(-2, 2)))
    strokes = joined(ax, "best fit")
    assert (np.sign(strokes[..., 1]) == np.sign(0.2 - strokes[..., 0])).all()
    assert np.ptp(strokes[..., 1], axis=1).max() < 0.01
    assert_allclose(drawn(ax, next(x for x in keys(ax) if "mixed" in x)), [[0.2], [0.2]])
    assert ax.get_ylabel() == "mean belief"


@pytest.mark.slow
def test_a_players_curves_hold_the_other_at_the_equilibrium():
    game = mj.Game(
        [
            mj.Player(
                utility=lambda theta, a, p, i=i: (i + 1) * theta * a[i] - a[i] ** 2 / 2,
                divergence=lambda theta, a, p, i=i: (theta - 1 - a[i] / 4 - i * a[0]) ** 2,
                actions=mj.Interval(0, 30),
                beliefs=mj.Interval(0, 12),
            )
            for i in range(2)
        ]
    )
    ax = plot.best_replies(game, player=1)
    a, theta = drawn(ax, "best fit")
    assert_allclose(theta, 1 + a / 4 + 4 / 3, equal_nan=False)
    a, theta = drawn(ax, "best reply")
    assert_allclose(a, 2 * theta, atol=1e-9, equal_nan=False)
    assert ax.get_xlabel() == "action of player 1"
    assert "other players are held" in notes(ax)


@pytest.mark.slow
def test_simplex_keeps_barycentric_coordinates_and_draws_shapleys_cycle():
    payoffs = np.roll(np.eye(3), 1, axis=1)
    flow = mj.flow(mj.Game.from_payoffs(payoffs, payoffs.T), starts=[([0.7, 0.2, 0.1], [0.1, 0.3, 0.6])])
    ax = plot.phase_portrait(flow, player=1)
    assert_allclose(drawn(ax, "path")[:, 0], [0.6, 0.6 * np.sqrt(3) / 2])
    assert_allclose(drawn(ax, "unstable"), [[0.5], [np.sqrt(3) / 6]])
    assert_allclose(drawn(ax, "cycle")[:, 0], drawn(ax, "cycle")[:, -1], atol=1e-4)
    assert "projection" in notes(ax)


@pytest.mark.slow
def test_normal_flow_rests_where_the_precision_is_the_information():
    ax = plot.phase_portrait(mj.normal_flow(EFFORT, starts=[[3.0, 1.0]]))
    assert_allclose(drawn(ax, "stable"), [[-1.6 / 1.1, 2], [1.21, 9]])
    assert_allclose(drawn(ax, "unstable"), [[1], [4]])
    assert_allclose(drawn(ax, "path")[:, [0, -1]], [[3, 2], [1, 9]], rtol=1e-5)
    assert (ax.get_xlabel(), ax.get_ylabel(), ax.get_yscale()) == ("mean", "precision", "log")


@pytest.mark.slow
def test_figures_of_a_strategy():
    """She takes easy jobs above theta = 0.5 and hard ones above 1.5. They pay 2 and 0."""
    jobs = mj.Model(
        signal=dist.Bernoulli(0.5),
        truth=lambda a, s, p: dist.Normal(a * (2 - 2 * s), 1.0),
        perceived=lambda theta, a, s, p: dist.Normal(a * theta, 1.0),
        payoff=lambda a, s, y, p: y - a * (0.5 + s),
        actions=mj.Finite([0, 1]),
        beliefs=mj.Interval(0.6, 3),
    )
    theta, fitted = drawn(plot.belief_map(jobs), "belief map")
    away = np.abs(theta - 1.5) > 1e-6
    assert_allclose(fitted[away], np.where(theta < 1.5, 2, 1)[away])
    action, theta = drawn(plot.best_replies(jobs, x="action[1]"), "best reply")
    away = np.abs(theta - 1.5) > 1e-6
    assert_allclose(action[away], theta[away] > 1.5)
    theta, kl = drawn(plot.kl_profile(jobs), "KL divergence")
    assert_allclose(kl, (theta - 2) ** 2 / 4 + theta**2 / 12)
    assert_allclose(drawn(plot.payoff_profile(jobs, s=0), "perceived payoff at signal 0"), [[0, 1], [0, 1]], atol=1e-9)
    with pytest.raises(mj.ModelError, match="at which signal"):
        plot.payoff_profile(jobs)
