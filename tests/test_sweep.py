import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, column, follow, reduced

import misspec_jax as mj

effort = mj.models.effort(cost_power=2.0, max_returns=9.0)


def test_grid_and_derivatives_match_the_closed_form():
    image, returns = np.linspace(1.1, 5, 170), np.linspace(1, 3, 130)
    data = mj.sweep(effort, grid={"self_image": image, "returns": returns}, derivatives=("self_image", "ability"))
    root = np.sqrt((image[:, None] - returns) ** 2 + 4 * returns)
    action = (returns - image[:, None] + root) / 2
    assert data.action.dims == ("self_image", "returns", "equilibrium")
    assert (data.status == mj.Status.OK).all() and (data["count"] == 1).all() and (data.stability == 1).all()
    assert_close(data.action[..., 0], action)
    assert_close(data.d_belief.sel(equilibrium=0, wrt="self_image"), -action / root)
    assert_close(data.d_action.sel(equilibrium=0, wrt="ability"), returns / root)
    compiled = len(effort.problem.compiled)
    mj.sweep(effort, grid={"self_image": [2, 3], "returns": [1.5]}, derivatives=("self_image", "ability"))
    assert len(effort.problem.compiled) == compiled


def test_bad_points_get_a_status_and_the_others_finish():
    frame = pd.DataFrame({"max_returns": [5, -1, np.nan, 0.5]}, index=list("abcd"))
    data = mj.sweep(effort, points=frame)
    assert data.status.values.tolist() == [mj.Status.OK, mj.Status.INVALID, mj.Status.INVALID, mj.Status.OK]
    assert_close(data.action.sel(equilibrium=0), [1, np.nan, np.nan, 0.5])
    assert data.point.values.tolist() == list("abcd")


def test_counts_change_exactly_at_the_corner_and_the_fold():
    corner, fold = 0.01174750830564784, 0.1545701420095339
    near = np.geomspace(1e-9, 1e-2, 50)
    values = np.concatenate(
        [np.linspace(-0.3, 0.3, 20_000), *(x + side * near for x in (corner, fold) for side in (-1, 1))]
    )
    data = mj.sweep(mj.models.assessment(single_peaked=True), points={"misperception": values})
    assert (data.status == mj.Status.OK).all()
    np.testing.assert_array_equal(data["count"], np.where((values > corner) & (values < fold), 3, 1))
    np.testing.assert_array_equal(data.action.notnull().sum("equilibrium"), data["count"])


def two_plants(theta, a, p):
    return a * (theta - 1) - p["bump"] * (a - 0.5) ** 2 * (a - 2) ** 2 - (1 - p["bump"]) * a**2


def test_points_that_need_a_deeper_search_agree_with_solve():
    model = reduced(two_plants, lambda t, a, p: t - 2 + a, mj.Interval(0, 2.5), mj.Interval(0, 3), bump=0.0)
    bumps = np.zeros(500)
    bumps[7] = 1  # Not among the surveyed points.
    data = mj.sweep(model, points={"bump": bumps})
    assert (data.status == mj.Status.OK).all()
    assert_close(data.weights[[0, 7], 0], [[1, 0], [2 / 3, 1 / 3]])
    assert_close(data.actions[[0, 7], 0], [[1 / 3, 1 / 3], [0.5, 2]])
    assert_close(data.action[7], column(mj.solve(model, {"bump": 1.0}), "action"))


def test_a_broken_promise_is_a_status():
    model = reduced(two_plants, lambda t, a, p: t - 1.1, mj.Interval(0, 2.5), mj.Interval(0, 3), True, bump=0.0)
    data = mj.sweep(model, points={"bump": [0.0, 1.0]})
    assert data.status.values.tolist() == [mj.Status.OK, mj.Status.NOT_SINGLE_PEAKED]


def test_array_parameters_and_named_parts():
    beliefs = mj.Product(u=mj.Interval(-9, 9), v=mj.Interval(-9, 9))
    model = reduced(
        lambda t, a, p: follow(t["u"] + 2 * t["v"], a, p),
        lambda t, a, p: jnp.stack([t["u"], t["v"]]) - p["count"] * p["means"],
        mj.Interval(-30, 30),
        beliefs,
        means=[0.0, 0.0],
        count=1.0,
    )
    data = mj.sweep(model, grid={"means": [[1, 2], [3, -1], [0, 1]], "count": [1, 2]}, derivatives="means")
    assert_close(data.action.sel(param_count=2, equilibrium=0), [10, 2, 4])
    assert_close(data.d_action.sel(param_count=2, equilibrium=0)[0], [2, 4])
    assert_close(data.d_belief_v.sel(param_count=1, equilibrium=0, wrt="means[1]"), [1, 1, 1])
    assert_close(data.means_value[1], [3, -1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (dict(), "exactly one"),
        (dict(grid={"return": [1]}), "Did you mean 'returns'"),
        (dict(grid={"returns": 1}), "a list"),
        (dict(points={"returns": [1], "ability": [1, 2]}), "one length"),
        (dict(grid={"returns": [1]}, derivatives="abilty"), "Did you mean 'ability'"),
        (dict(grid={"returns": [1]}, params={"returns": 2}), "both swept and fixed"),
        (dict(grid={"returns": np.ones(10_000), "ability": np.ones(10_000)}), "limit"),
    ],
)
def test_bad_sweeps(arguments, message):
    with pytest.raises(mj.ModelError, match=message):
        mj.sweep(effort, **arguments)


def test_progress_shows_only_on_a_terminal(monkeypatch, capsys):
    mj.sweep(effort, points={"max_returns": [5.0]})
    assert not capsys.readouterr().err
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    mj.sweep(effort, points={"max_returns": [5.0]})
    assert "1/1" in capsys.readouterr().err


def test_tiles_with_large_batched_factorisations_do_not_deadlock():
    def misfit(theta, a, p):
        return theta - a / 2 - jnp.linalg.solve(p["c"] * jnp.eye(48), jnp.ones(48)).mean()

    model = reduced(follow, misfit, mj.Interval(0, 3), mj.Interval(0, 3), True, c=1.0)
    costs = np.linspace(1, 2, 64)
    assert_close(mj.sweep(model, points={"c": costs}).action[:, 0], 2 / costs)
