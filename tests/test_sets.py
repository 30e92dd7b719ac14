"""Flat best fits, tangencies and continua. Each expected value is a closed form, derived in the test's docstring."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from degenerate_models import dieter, prices, safe_arm
from helpers import assert_close, assert_solves, column, follow, reduced
from scipy.optimize import brentq

import misspec_jax as mj


def test_an_untried_action_is_supported_by_any_gloomy_belief():
    found = assert_solves(safe_arm(), [0, 1], stability=[-1, 1])
    assert found[0].belief <= 0.5
    assert column(found, "unique_belief").tolist() == [False, True]
    assert column(found, "isolated").all()
    assert mj.check(safe_arm(), action=0.0).is_equilibrium
    assert jax.grad(lambda q: mj.solve(safe_arm(), {"q": q})[0].action)(0.7) == 0
    assert np.isnan(jax.grad(lambda q: mj.solve(safe_arm(), {"q": q})[0].belief)(0.7))


def test_equal_arms_give_one_continuum_and_a_sweep_settles_each_point():
    result = mj.sweep(safe_arm(), grid={"q": [0.3, 0.5, 0.7]}, derivatives="q")
    assert result.status.values.tolist() == [0, 0, 0]
    np.testing.assert_array_equal(result.action, [[0, np.nan], [0, 1], [0, 1]])
    np.testing.assert_array_equal(result.isolated, [[1, np.nan], [0, 0], [1, 1]])
    np.testing.assert_array_equal(result.component, [[0, np.nan], [0, 0], [0, 1]])
    assert_close(result.d_belief[2, 1, 0], 1)


def test_under_jit_a_flat_fit_keeps_its_status():
    assert jax.jit(lambda q: mj.solve(safe_arm(), {"q": q}).status)(0.7) == mj.Status.DEGENERATE


@pytest.mark.slow
def test_both_pure_diets_survive_on_unidentified_parameters():
    """Inside, the gain from the diet is 1 / (2 (1 + w)) - k."""
    found = assert_solves(dieter(), [0, 3 / 7, 1], stability=[-1, 1, -1])
    assert found[0].belief[1] >= 0.5 - 0.35
    assert_close(found[1].belief, [0.5, 0, 0.7, 0])
    assert [mj.survives_trembles(dieter(), each) for each in found] == [False, True, False]


@pytest.mark.slow
def test_a_curve_of_prices_is_listed_by_its_ends_which_have_derivatives():
    """The belief must be (2 D, D / a), with D = A exp(-a / 4), and lie in the box."""

    def lowest(size):
        return brentq(lambda a: size * np.exp(-a / 4) / a - 3, 1, 8, xtol=1e-14)

    found = assert_solves(prices(), [lowest(12), 4 * np.log(4)])
    assert column(found, "isolated").tolist() == [False, False]
    assert column(found, "component").tolist() == [0, 0]
    assert "in continuum 0" in repr(found)
    slopes = jax.jacfwd(lambda size: mj.solve(prices(), {"A": size}).stacked.action[:2])(12.0)
    assert_close(slopes, [(lowest(12 + 1e-5) - lowest(12 - 1e-5)) / 2e-5, 4 / 12], 1e-7)
    assert mj.check(prices(), action=4.0).is_equilibrium
    assert not mj.check(prices(), action=6.0).is_equilibrium


@pytest.fixture(scope="module")
def polynomial():
    """The drift is c0 + c1 x + c2 x^2 + c3 x^3 with x = a - 0.3, and 0 where |x| < level."""

    def misfit(theta, a, p):
        x = a - 0.3
        x = x - jnp.clip(x, -p["level"], p["level"])
        return theta - a - jnp.polyval(p["c"][::-1], x)

    return reduced(follow, misfit, mj.Interval(0, 1), mj.Interval(-2, 3), c=np.zeros(4), level=0.0)


@pytest.mark.parametrize(
    ("c", "level", "actions", "stability", "isolated"),
    [
        ([0, 0, -1, 0], 0, [0, 0.3], [1, -1], [True, True]),
        ([0, 0, 0, -1], 0, [0.3], [1], [True]),
        ([0, 0, 0, 1], 0, [0, 0.3, 1], [1, -1, 1], [True] * 3),
        ([0, 1, 0, 0], 0.1, [0, 0.2, 0.4, 1], [1, 0, 0, 1], [True, False, False, True]),
        ([0, -1, 0, 0], 0.001, [0.299, 0.301], [0, 0], [False, False]),
        ([0, 0, 0, 0], 0, [0, 1], [0, 0], [False, False]),
    ],
)
def test_tangencies_are_points_and_level_stretches_are_not(polynomial, c, level, actions, stability, isolated):
    found = mj.solve(polynomial, {"c": c, "level": level})
    assert found.status == mj.Status.OK
    np.testing.assert_allclose(column(found, "action"), actions, atol=1e-6)
    assert column(found, "stability").tolist() == stability
    assert column(found, "isolated").tolist() == isolated
    if level == 0 and any(c):
        assert not found[actions.index(0.3)].regular


def test_mixtures_of_two_tied_fits_support_an_interval_of_actions():
    """Only theta^2 = 1 + a / 2 is identified, so the mean belief is anything up to its root: |a| <= sqrt(1 + a / 2)."""
    model = reduced(follow, lambda t, a, p: t**2 - 1 - a / 2, mj.Interval(-1.5, 2), mj.Interval(-2, 2))
    found = assert_solves(model, [(1 - 17**0.5) / 4, (1 + 17**0.5) / 4])
    assert column(found, "component").tolist() == [0, 0]
    best = mj.pseudo_true(model, 0.0)
    assert_close(best.points, [-1, 1])
    assert best.isolated.all()


def test_one_action_that_identifies_nothing_is_found_wherever_it_lies():
    model = mj.Model(
        truth=lambda a, p: dist.Normal(a),
        perceived=lambda theta, a, p: dist.Normal(theta[0] * a, theta[1]),
        payoff=lambda a, y, p: y - a**2 / 2,
        actions=mj.Interval(lambda p: p["low"], 2),
        beliefs=mj.Box([-1, 0.5], [2, 2]),
        params={"low": -1.0},
    )
    for low in [*np.linspace(-1.5, -0.5, 12), 0]:
        found = mj.solve(model, {"low": low})
        assert found.status == mj.Status.OK
        np.testing.assert_allclose(column(found, "action"), [0, 1], atol=1e-7)
        assert column(found, "isolated").all()


BANDIT = mj.Model(
    truth=lambda a, p: dist.Normal(p["means"][jnp.int32(a)]),
    perceived=lambda theta, a, p: dist.Normal(p["traits"][jnp.int32(a)] @ theta),
    payoff=lambda a, y, p: p["stakes"][jnp.int32(a)] * y + p["bonus"] * (a == 2),
    actions=mj.Finite([0, 1, 2]),
    beliefs=mj.Box(lambda p: p["low"], 1),
    params={"means": [0.4, 0.6, 0.8], "traits": np.eye(3), "stakes": np.ones(3), "bonus": 0.0, "low": [0.3, 0, 0]},
)


@pytest.mark.slow
def test_every_arm_of_a_bandit_can_be_stuck_on_and_equal_arms_can_be_mixed():
    assert column(assert_solves(BANDIT, [0, 1, 2]), "isolated").all()
    assert_solves(BANDIT, [0, 2], {"means": [0.4, 0.2, 0.8]})  # No belief about arm 0 is as low as 0.2.
    assert column(assert_solves(BANDIT, [0, 1, 2], {"means": [0.5, 0.5, 0.8]}), "component").tolist() == [0, 0, 2]


def test_an_action_that_only_a_corner_of_its_best_fits_supports():
    """Arm 1 shows that t0 + t1 + 2 t2 = 0, and is as good as arm 2 only if t0 + t2 <= -1."""
    traits = [[2, 0, 0], [1, 1, 2], [-1, 0, -1]]
    params = {"means": [3, 0, -2], "traits": traits, "stakes": [2, -1, -1], "bonus": 1, "low": [-1, -1, -1]}
    np.testing.assert_allclose(assert_solves(BANDIT, [0, 1], params)[1].belief, [-1, 1, 0], atol=1e-12)


def test_beliefs_that_one_try_rules_out_give_two_equilibria_or_none():
    """The best fit is 1 at a = 0, and 2 as soon as a = 1 is ever played."""
    model = mj.Model(
        truth=lambda a, p: dist.Uniform(0, 1 + a),
        perceived=lambda theta, a, p: dist.Uniform(0, theta),
        payoff=lambda a, y, p: p["sign"] * a * (y - 0.7),
        actions=mj.Finite([0, 1]),
        beliefs=mj.Interval(0.5, 3),
        params={"sign": 1.0},
    )
    assert_close(column(assert_solves(model, [0, 1]), "belief"), [1, 2])
    assert_solves(model, [], {"sign": -1})


def link(i):
    return mj.Player(
        utility=lambda _, a, p: jnp.minimum(*a) - p["linear"] * a[i] - p["square"] * a[i] ** 2,
        actions=mj.Interval(0, 1),
    )


WEAKEST_LINK = mj.Game([link(0), link(1)], {"linear": 0.0, "square": 1.0})


@pytest.mark.parametrize(("linear", "square", "highest"), [(0, 1, 0.5), (0.3, 0, 1), (0.7, 0, 1)])
def test_a_continuum_along_a_kink(linear, square, highest):
    """Each matches the other, up to the effort that she would choose alone."""
    found = mj.solve(WEAKEST_LINK, {"linear": linear, "square": square})
    np.testing.assert_allclose(column(found, "action"), [[0, 0], [highest, highest]], atol=1e-7)
    assert column(found, "component").tolist() == [0, 0]


def test_a_loop_is_listed_by_samples():
    """The best reply to the best fit is a / sqrt(|a|^2 + 3/4), which fixes the origin and a circle of radius 1/2."""
    model = reduced(follow, lambda t, a, p: t - a / jnp.sqrt(a @ a + 0.75), mj.Box(-1, [1, 1]), mj.Box(-2, [2, 2]))
    found = mj.solve(model)
    radii, isolated = np.linalg.norm(column(found, "action"), axis=1), column(found, "isolated")
    np.testing.assert_allclose(radii, np.where(isolated, 0, 0.5), atol=1e-9)
    assert (isolated.sum(), len(set(column(found, "component")))) == (1, 2)


def test_a_reply_that_ties_at_one_belief_alone_gives_one_equilibrium():
    """The best fit is the weight on action 1, which gains (theta - 0.6)^2 + lead."""
    model = mj.Model(
        utility=lambda theta, a, p: 1 + a * ((theta - 0.6) ** 2 + p["lead"]),
        divergence=lambda theta, a, p: (theta - a) ** 2,
        actions=mj.Finite([0, 1]),
        beliefs=mj.Interval(0, 1),
        params={"lead": 0.0},
    )
    for lead, actions, stability in (
        (0, [0.6, 1], [-1, 1]),
        (1e-10, [1], [1]),
        (-1e-10, [0.59999, 0.60001, 1], [1, -1, 1]),
    ):
        found = mj.solve(model, {"lead": lead})
        assert found.status == mj.Status.OK and column(found, "stability").tolist() == stability
        assert_close(column(found, "action"), actions, 1e-6)
