"""Finite models and two-player games, through every verb, against an independent exact enumeration."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from exact_nash import extreme
from helpers import assert_close, assert_solves, column

import misspec_jax as mj


@cache
def model(n, m):
    return mj.Model(
        utility=lambda theta, a, p: p["U"][jnp.int32(a), jnp.int32(theta)],
        divergence=lambda theta, a, p: p["K"][jnp.int32(a), jnp.int32(theta)],
        actions=mj.Finite(np.arange(n)),
        beliefs=mj.Finite(np.arange(m)),
        params={"U": np.zeros((n, m)), "K": np.zeros((n, m))},
    )


@cache
def game(n, m):
    return mj.Game.from_payoffs(lambda p: p["A"], lambda p: p["B"], params=dict.fromkeys("AB", np.zeros((n, m))))


def as_set(rows):
    return {tuple(np.round(np.asarray(row, float).ravel(), 9) + 0) for row in rows}


def tables(n, m, levels, count):
    return np.random.default_rng(n + levels).integers(levels, size=(2, count, n, m)).astype(float)


@pytest.mark.parametrize("levels", [3, 10**6])
@pytest.mark.parametrize(("n", "m"), [(3, 3), (4, 2)])
def test_sweeps_of_models_agree_with_exact_enumeration(n, m, levels):
    U, K = tables(n, m, levels, 120)
    result = mj.sweep(model(n, m), points={"U": U * np.pi * 1e-6, "K": K / 7})
    assert not result.status.any()
    assert not result.coverage.any()
    for weights, count, *pair in zip(result.weights.values, result["count"].values, U, -K, strict=True):
        expected = as_set(x for x, _ in extreme(*pair))
        assert (as_set(weights[:count]), count) == (expected, len(expected))
    assert float(result.regret.max()) < 1e-12 > float(result.fit_regret.max())
    assert not (result.action.diff("equilibrium") < -1e-9).any()


@pytest.mark.parametrize("levels", [3, 10**6])
def test_games_agree_with_exact_enumeration_in_any_order_of_actions_and_players(levels):
    order = [2, 0, 3, 1]
    for A, B in zip(*tables(4, 4, levels, 25), strict=True):
        expected = [np.array(pair, float) for pair in extreme(A, B)]
        found = mj.solve(game(4, 4), {"A": A, "B": B})
        assert (as_set(column(found, "weights")), len(found)) == (as_set(expected), len(expected))
        swapped = mj.solve(game(4, 4), {"A": 1e6 * B.T[order], "B": A.T[order] / 3e6})
        assert as_set(column(swapped, "weights")) == as_set([y[order], x] for x, y in expected)


def test_derivatives_of_mixing_weights_in_eager_traced_and_swept_calls():
    """The column player's weight on 1 is c / (c + 1)."""

    def weight(c):
        return mj.solve(game(2, 2), {"A": jnp.diag(jnp.array([c, 1.0])), "B": 1 - np.eye(2)})[0].players[1].weights[1]

    assert_close(jax.grad(weight)(3.0), 1 / 16)
    assert_close(jax.jit(jax.vmap(jax.hessian(weight)))(jnp.array([1.0, 3.0])), [-1 / 4, -1 / 32])
    result = mj.sweep(game(2, 2), points={"A": [np.diag([3.0, 1])]}, params={"B": 1 - np.eye(2)}, derivatives="A")
    assert_close(result.d_action.sel(wrt="A[0, 0]")[0, 0], [0, 1 / 16])
    assert result.stability.values.tolist() == [[1]]
    assert "belief" not in result


def test_the_end_of_a_segment_has_a_derivative_only_if_the_tie_lasts():
    """The row player ties against column 0, which is a best reply while her weight on row 0 is at most 2 / (c + 2)."""

    def end(c, payoffs):
        segment = mj.Game.from_payoffs(payoffs, lambda p: jnp.array([[2, 2 + p["c"]], [4, 2]]), params={"c": 5.0})
        return mj.solve(segment, {"c": c})[0].players[0].weights[0]

    assert_close(jax.grad(end)(5.0, [[-3, 3], [-3, 5]]), -2 / 49)
    assert np.isnan(jax.grad(end)(5.0, lambda p: jnp.array([[-3, 3], [p["c"] - 8, 5]])))


def test_ties_keep_their_status_under_jit():
    assert jax.jit(lambda A: mj.solve(game(2, 2), {"A": A}).status)(np.zeros((2, 2))) == mj.Status.DEGENERATE


def test_an_outcome_that_a_belief_rules_out_invents_no_equilibrium():
    refutable = mj.Model(
        truth=lambda a, p: dist.Categorical(jnp.array([[0.6, 0.4, 0.0], [0.2, 0.5, 0.3]])[jnp.int32(a)]),
        perceived=lambda theta, a, p: dist.Categorical(jnp.array([0.6 - theta, 0.4, theta])),
        payoff=lambda a, y, p: p["sign"] * a * ((y == 2) - 0.1),
        actions=mj.Finite([0, 1]),
        beliefs=mj.Finite([0.0, 0.3]),
        params={"sign": 1.0},
    )
    assert_solves(refutable, [0, 1], stability=[-1, 1])
    assert_solves(refutable, [], {"sign": -1})
    result = mj.sweep(refutable, grid={"sign": [1, -1, np.nan]})
    assert result["count"].values.tolist() == [2, 0, 0]
    assert result.status.values.tolist() == [0, 0, mj.Status.INVALID]


def test_a_game_too_large_to_enumerate_is_searched_and_says_so():
    A, B = np.random.default_rng(0).random((2, 40, 40))
    found = mj.solve(mj.Game.from_payoffs(A, B))
    assert (found.status, found.coverage) == (mj.Status.OK, mj.Coverage.SAMPLED)
    assert len(found) > 0
    for x, y in column(found, "weights"):
        assert_close([x @ A @ y, x @ B @ y], [(A @ y).max(), (x @ B).max()])
