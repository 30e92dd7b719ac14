"""Each concept of the survey, with a case that meets it and one that does not."""

import numpy as np
import numpyro.distributions as dist
import pytest
from degenerate_models import prices, safe_arm, uniform_vs_strict
from helpers import assert_close, assert_solves, column, follow, reduced

import misspec_jax as mj

COIN, SLOW = mj.models.coin(), mj.models.slow_learning()


def test_pseudo_true_values_of_the_coin():
    best = mj.pseudo_true(COIN)
    assert best.points.tolist() == [0.6]
    assert_close(best.divergence, 0.020410997260127565)
    pair = mj.models.coin(candidates=[0.25, 0.75])
    assert mj.pseudo_true(pair).points.tolist() == [0.25, 0.75]
    assert mj.pseudo_true(pair, params={"heads": 0.75, "candidates": [0.6, 0.88]}).points.tolist() == [0.6]
    assert not mj.solve(pair)[0].unique_belief
    assert mj.solve(COIN)[0].belief == 0.6


@pytest.mark.parametrize("among", [[0.3], mj.Finite([0.25, 0.3]), mj.Interval(0, 0.5), lambda theta: theta != 0.6])
def test_kl_gap_of_a_set_of_coins(among):
    assert_close(mj.kl_gap(COIN, among), 0.06676569631226131)


def test_kl_gap_on_an_interval():
    model = mj.Model(
        truth=lambda a, p: dist.Normal(1.0),
        perceived=lambda theta, a, p: dist.Normal(theta),
        beliefs=mj.Interval(-3, 3),
    )
    assert_close(mj.kl_gap(model, [mj.Interval(-9, 0), mj.Interval(1.5, 9)]), 0.125)
    assert_close(mj.kl_gap(model, lambda theta: theta <= 0.5), 0.125)
    assert mj.kl_gap(model, mj.Interval(0, 2)) == 0
    assert mj.kl_gap(model, mj.Interval(4, 5)) == np.inf
    with pytest.raises(mj.ModelError, match="not in `beliefs`"):
        mj.kl_gap(model, [7.0])


def test_best_fits_of_the_monopolist_are_a_segment_at_the_high_price():
    model = mj.models.monopolist()
    segment = mj.pseudo_true(model, 10.0)
    assert_close(segment.points, [[33, 3.1], [37, 3.5]], 1e-7)
    assert not segment.isolated.any()
    for share, theta, kl in [
        (0, [40, 3], 0),
        (0.05, [40, 3.4545454545454546], 0.6909090909090909),
        (0.9, [37.4, 3.5], 0.72),
    ]:
        best = mj.pseudo_true(model, weights=[1 - share, share])
        assert_close(best.points, [theta])
        assert_close(best.divergence, kl)
    assert mj.is_weakly_identified(model, 10.0)


def test_uniform_and_uniformly_strict():
    model = uniform_vs_strict()
    found = assert_solves(model, [-1, 0, 4])
    assert [mj.is_uniform(model, each) for each in found] == [True, False, True]
    assert [mj.is_uniformly_strict(model, each) for each in found] == [True, False, False]
    assert [mj.is_uniformly_stable(model, a) for a in (-1, 4, 1)] == [True, False, False]
    assert [mj.is_positively_attractive(model, each) for each in found] == [True, False, None]
    assert [mj.is_weakly_identified(model, each) for each in found] == [True, False, False]
    assert mj.is_subjectively_exogenous(model)


def test_the_safe_arm_is_uniform_but_not_strict_and_dies_with_trembles():
    model = safe_arm()
    assert not mj.is_subjectively_exogenous(model)
    assert [mj.is_uniform(model, a) for a in (0, 1)] == [True, True]
    assert [mj.is_uniformly_strict(model, a) for a in (0, 1)] == [False, True]
    assert [mj.survives_trembles(model, a) for a in (0, 1)] == [False, True]
    assert mj.survives_trembles(model, weights=[0.3, 0.7], params={"q": 0.5})
    assert mj.is_positively_attractive(model, 1) is None


def test_trembles_spare_a_strict_equilibrium_and_not_a_weakly_dominated_one():
    game = mj.Game.from_payoffs(lambda p: p["u"], lambda p: p["u"], params={"u": np.diag([1e7, 1])})
    assert mj.survives_trembles(game, (1, 1))
    assert not mj.survives_trembles(game, (1, 1), params={"u": np.diag([1, 0])})


def test_a_very_flat_minimum_is_one_point():
    model = mj.Model(
        truth=lambda a, p: dist.Normal(0, 2), perceived=lambda t, a, p: dist.Normal(t**3), beliefs=mj.Interval(-1, 2)
    )
    np.testing.assert_allclose(mj.pseudo_true(model).points, [0], atol=1e-6)
    assert_close(mj.kl_gap(model, lambda t: (t > 1) & (t < 1.001)), 0.5)


def test_a_generalized_equilibrium_that_is_not_berk_nash():
    model, weights = uniform_vs_strict(), [5 / 8, 0, 3 / 8, 0, 0]
    assert mj.is_generalized_equilibrium(model, weights=weights)
    assert not mj.check(model, weights=weights).is_equilibrium
    assert not mj.is_generalized_equilibrium(model, weights=[0.5, 0, 0.5, 0, 0])
    every = mj.generalized_equilibria(model)
    assert np.abs(every - weights).max(1).min() < 1e-12
    assert all(mj.is_generalized_equilibrium(model, weights=row) for row in every)


def test_slow_learning_has_one_equilibrium_with_two_point_beliefs():
    found = assert_solves(SLOW, [0])
    assert not found[0].unique_belief
    assert found[0].isolated
    assert [mj.belief_stability(SLOW, theta) for theta in (0.2, 0.6)] == [mj.Stability.UNSTABLE, mj.Stability.STABLE]
    assert mj.undominated_beliefs(SLOW).tolist() == [0.2, 0.6]
    assert mj.undominated_beliefs(SLOW, weakly=True).tolist() == [0.6]
    assert mj.belief_stability(uniform_vs_strict(), 3) == mj.Stability.UNDETERMINED


@pytest.mark.parametrize(
    ("a", "q_max"), [(0.01, 44.960389598472375), (0.1, 3.7866674430954004), (0.4, 0.2782638951663265)]
)
def test_q_dominance_holds_up_to_the_root_of_the_moment(a, q_max):
    assert mj.q_dominates(SLOW, 0.6, 0.2, a, q=q_max * (1 - 1e-7), strictly=True)
    assert not mj.q_dominates(SLOW, 0.6, 0.2, a, q=q_max * (1 + 1e-7))
    assert not mj.q_dominates(SLOW, 0.2, 0.6, a, q=0.01)


def test_kl_dominance_turns_at_the_tie():
    tie = 0.514363373298376
    assert [mj.kl_dominates(SLOW, 0.6, 0.2, a) for a in (0, tie - 1e-8, tie + 1e-8)] == [True, True, False]
    assert not mj.kl_dominates(SLOW, 0.6, 0.2, 0, strictly=True)


def test_elimination_takes_several_rounds():
    """The best fit to a is the point nearest a / 2 + 2.1, so the survivors close in on 4 from both sides."""
    grid = mj.Finite(np.arange(12))
    model = reduced(follow, lambda t, a, p: t - a / 2 - p["c"], grid, grid, c=2.1)
    assert mj.undominated_beliefs(model).tolist() == [4, 5]
    assert mj.undominated_beliefs(model, params={"c": 1.9999}).tolist() == [3, 4]
    assert mj.rationalizable(model).points.tolist() == [4, 5]
    assert mj.rationalizable(model).coverage == mj.Coverage.ENUMERATED


def test_rationalizable_interval_shrinks_to_a_point_or_keeps_a_cycle():
    model = reduced(follow, lambda t, a, p: t - 1 - p["slope"] * a, mj.Interval(-3, 3), mj.Interval(-2, 2.5), slope=0.5)
    assert_close(mj.rationalizable(model)[1:3], [2, 2])
    assert_close(mj.rationalizable(model, params={"slope": -2})[1:3], [-2, 2.5])


def test_rationalizable_prices_include_what_only_a_mixture_justifies():
    assert mj.rationalizable(mj.models.monopolist()).points.tolist() == [2, 10]
    assert mj.rationalizable(safe_arm()).points.tolist() == [0, 1]
    bounds = mj.rationalizable(prices())
    assert 1 <= bounds.low <= 2.2686
    assert 5.5451 <= bounds.high < 8


def test_rationalizable_in_a_game_drops_what_a_mixture_dominates():
    first, second = mj.rationalizable(mj.Game.from_payoffs([[3, 0], [0, 3], [1, 1]], [[0, 1], [1, 0], [9, 0]]))
    assert (first.points.tolist(), second.points.tolist()) == ([0, 1], [0, 1])


def test_concepts_refuse_models_outside_their_definition():
    game = mj.Game.from_payoffs(np.eye(2), np.eye(2))
    with pytest.raises(mj.ModelError, match="one agent"):
        mj.is_uniform(game, (0, 0))
    with pytest.raises(mj.ModelError, match="Finite `actions`"):
        mj.survives_trembles(prices(), 3.0)
    with pytest.raises(mj.ModelError, match="Finite `beliefs`"):
        mj.belief_stability(safe_arm(), 0.5)
    with pytest.raises(mj.ModelError, match="Give an `action`"):
        mj.pseudo_true(safe_arm())
    assert column(mj.solve(game), "stability").tolist() == [1, -1, 1]


def test_the_gap_of_a_product_of_finite_sets():
    def grid(first, second):
        return mj.Product(x=mj.Finite(first), y=mj.Finite(second))

    model = mj.Model(divergence=lambda t, a, p: t["x"] + 10 * t["y"], beliefs=grid([0, 1, 2], [0, 1, 2]))
    assert mj.kl_gap(model, grid([2, 1], [2, 1])) == 11
