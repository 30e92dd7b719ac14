import jax
import jax.numpy as jnp
import numpyro.distributions as dist
import pytest
from helpers import assert_close, assert_solves, column
from paper_values import EFFORT

import misspec_jax as mj

effort = mj.models.effort()


@pytest.mark.parametrize("name", EFFORT)
def test_effort(name):
    params, expected = EFFORT[name]
    actions, beliefs, stable, slopes, divergences = map(list, zip(*expected, strict=True))
    found = assert_solves(effort, actions, params, [1 if x else -1 for x in stable])
    assert_close(column(found, "belief"), beliefs)
    assert_close(column(found, "divergence"), divergences)
    assert column(found, "self_confirming").tolist() == [x == 0 for x in divergences]
    moved = jax.jacfwd(lambda x: mj.solve(effort, params | {"self_image": x}).stacked.action)(
        float(params["self_image"])
    )
    assert_close(moved[: len(found)], slopes, 1e-7)


def test_effort_with_zero_ability_has_an_unstable_corner():
    found = mj.solve(effort, {"ability": 0, "self_image": 1, "returns": 4})
    assert_close(column(found, "action"), [0.0, 3.0])
    assert column(found, "stability").tolist() == [-1, 1]


def test_three_equilibria_in_a_millionth_of_the_space():
    assert_solves(effort, [1, 4, 9], EFFORT["three"][0] | {"max_returns": 1e4})


def test_monopolist():
    model = mj.models.monopolist()
    (found,) = assert_solves(model, [2 + 8 / 36], stability=[1])
    assert_close(found.weights, [35 / 36, 1 / 36])
    assert_close(found.belief, [40, 10 / 3])
    assert_close([found.divergence, found.welfare, found.perceived_welfare], [14 / 27, 200 / 3, 200 / 3])
    slopes = jax.grad(lambda p: mj.solve(model, p)[0].weights[1])({"low_price_sales": 34.0, "high_price_sales": 2.0})
    assert_close([slopes["low_price_sales"], slopes["high_price_sales"]], [35 / 864, 5 / 864])


@pytest.mark.slow
def test_trade():
    found = assert_solves(mj.models.trade(), [1, 1 + 5 / 244, 2], stability=[1, -1, 1])
    assert_close(found[1].belief, [0.7813829787234042, 0.14042553191489363, 0.07819148936170213])
    assert_close(column(found, "perceived_welfare"), [0.5, 0.525, 1.72])


def test_trade_with_a_continuous_price():
    model = mj.Model(
        truth=lambda a, p: dist.Categorical(jnp.array([1 - a, a - a**2 / 2, a**2 / 2])),
        perceived=lambda theta, a, p: dist.Categorical(jnp.array([1 - a, a * (1 - theta), a * theta])),
        payoff=lambda a, y, p: (y > 0) * (p["values"][y - 1] - a),
        actions=mj.Interval(0, 1),
        beliefs=mj.Interval(0, 1),
        params={"values": [0.5, 1.5]},
    )
    assert_close(assert_solves(model, [1 / 3])[0].welfare, 1 / 9)
    assert_close(jax.grad(lambda v: mj.solve(model, {"values": v})[0].action)(jnp.array([0.5, 1.5])), [5 / 9, 1 / 9])
