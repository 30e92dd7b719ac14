import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from helpers import assert_close, follow, reduced

import misspec_jax as mj

effort, monopolist = mj.models.effort(), mj.models.monopolist()


def test_derivatives_elasticities_and_functions_of_ones_own():
    def surplus(found, p):
        return found.action * p["returns"]

    table = mj.statics(
        effort,
        of=["action", surplus, "loss", lambda x: {"pair": jnp.stack([x.belief, 2.0])}],
        wrt=["self_image", "returns"],
    )
    assert list(table.derivatives.loc[0].index) == ["action", "surplus", "loss", "pair[0]", "pair[1]"]
    assert_close(table.values, [1, 2, 0.5, 1, 2])
    assert_close(table.derivatives, [[-1 / 3, 2 / 3], [-2 / 3, 7 / 3], [1 / 3, 1 / 3], [-1 / 3, 2 / 3], [0, 0]])
    assert_close(table.elasticities.loc[(0, "action")], [-1, 4 / 3])
    assert_close(table.to_frame().loc[(0, "surplus", "returns")], [2, 7 / 3, 7 / 3])
    assert "-0.333333" in repr(table)


def test_the_default_table_has_mixing_weights_and_every_parameter():
    slopes = mj.statics(monopolist).derivatives.loc[0]
    assert_close(slopes.loc["weights[1]", ["low_price_sales", "high_price_sales"]], [35 / 864, 5 / 864])
    assert_close(slopes.loc["belief[0]", "max_belief[0]"], 1.0)
    assert slopes.shape[1] == 8 and {"action", "welfare", "divergence"} < set(slopes.index)


def test_what_does_not_exist_is_nan_and_noise_is_zero():
    model = reduced(follow, lambda t, a, p: t - p["m"], mj.Interval(0, 1), mj.Interval(-1, 2), m=0.0)
    assert np.isnan(mj.statics(model).derivatives.loc[(0, "action"), "m"])
    assert (mj.statics(effort, {"self_image": 2.3}, of="divergence").derivatives == 0).all(axis=None)
    seen = mj.signs(model, {"m": (-1, 1.5)}, of="action", points=64)
    assert set(seen.table.loc["action", "m"]) >= {"+", "0"} and not seen.holds("action", "m", 1)


def test_signs_with_witnesses():
    seen = mj.signs(effort, {"self_image": (0.5, 3), "returns": (1, 2)}, of=["action", "loss"], points=64)
    assert seen.table.to_numpy().tolist()[0] == ["-", "+"] and seen.holds("action", "returns", 1)
    assert seen.witness("action", "returns", -1) is None and not seen.holds("loss", "self_image", 1, strict=False)
    for sign in (1, -1):  # The loss rises with the distance from the true ability, 1.
        witness = seen.witness("loss", "self_image", sign)
        assert np.sign(witness.params["self_image"] - 1) == sign == np.sign(witness.derivative)
    doubtful = mj.signs(effort, {"self_image": (0.5, 3), "max_returns": (-1, 5)}, of="action", points=64)
    assert doubtful.unsettled and not doubtful.holds("action", "self_image", -1, strict=False)


def test_the_weak_set_order():
    def cubic(t, a, p):
        return t - a + (a - p["low"]) * (a - 0.1) * (a - p["high"]) / 30

    model = reduced(follow, cubic, mj.Interval(-3, 3), mj.Interval(-3, 3), low=-1.0, high=1.0)
    changes = {"higher": (-0.5, 1), "lower": (-2, 0.5), "unordered": (-2, 2), "equivalent": (-1, 1)}
    for verdict, (low, high) in changes.items():
        result = mj.compare(model, None, {"low": low, "high": high})
        assert result.verdict == verdict
        assert_close(result.after[:, 0], [low, high])
    assert mj.compare(model, None, {"low": -0.5}, of=["action", lambda x: -x.action]).verdict == "unordered"
    assert mj.compare(mj.models.coin(), None, {"heads": 0.3}, of="belief").falls


def test_welfare_against_the_correct_agent():
    found = mj.welfare(effort)
    assert_close(found.to_frame().loc[0], [1, 2, -1, 3.5, 4, 0.5])
    assert_close(jax.grad(lambda s: mj.welfare(effort, {"self_image": s}).loss[0])(3.0), 1 / 3)
    mixed = mj.welfare(monopolist)
    assert_close([mixed.correct_action[0], mixed.loss[0]], [2, 68 - 200 / 3])
    tied = mj.welfare(monopolist, {"high_price_sales": 6.8})
    assert np.isnan(tied.distortion[0]) and abs(tied.loss[0]) < 1e-9


def test_the_correct_agent_chooses_with_the_same_noise():
    model = mj.Model(
        truth=lambda a, p: dist.Normal(a, 1.0),
        perceived=lambda t, a, p: dist.Normal(a * t, 1.0),
        payoff=lambda a, y, p: y,
        actions=mj.Finite([0, 1]),
        beliefs=mj.Interval(-1, 0.5),
        choice=mj.Logit(0.5),
    )
    assert_close(mj.welfare(model).loss, [jax.nn.sigmoid(2.0) - jax.nn.sigmoid(1.0)])


def test_in_a_game_one_player_learns_the_truth_at_a_time():
    def player(i):
        return mj.Player(
            utility=lambda t, a, p: a[i] * (t + a[1 - i] / 2) - a[i] ** 2 / 2,
            true_utility=lambda a, p: a[i] * (1 + a[1 - i] / 2) - a[i] ** 2 / 2,
            divergence=lambda t, a, p: (t - 1 - p["bias"][i]) ** 2,
            actions=mj.Interval(0, 9),
            beliefs=mj.Interval(0, 3),
        )

    game = mj.Game([player(0), player(1)], params={"bias": [0.6, -0.3]}, labels={"bias": ["ann", "bo"]})
    table = mj.statics(game, of=["action", "distortion", "loss"], wrt="bias[ann]")
    assert_close(table.values.loc[0], [2.6, 2, 0.6, -0.3, 0.18, 0.045])
    assert_close(table.derivatives["bias[ann]"], [4 / 3, 2 / 3, 1, 0, 0.6, 0])


def test_calibrate_recovers_known_optima_and_targets():
    best = mj.calibrate(effort, {"self_image": (0.2, 5)}, maximize="welfare")
    assert best.converged and abs(best.params["self_image"] - 1) < 1e-8
    bound = mj.calibrate(effort, {"self_image": (2, 5)}, maximize="welfare")
    assert bound.converged and bound.params["self_image"] == 2
    bounds = {"self_image": (0.2, 5), "returns": (1, 3)}
    fitted = mj.calibrate(effort, bounds, targets={"action": 1.5, "welfare": 5.125})
    assert fitted.converged
    assert_close([fitted.params["returns"], fitted.params["self_image"]], [2.5, 8 / 3], 1e-7)
    assert mj.calibrate(effort, bounds, targets={"action": 5.5, "welfare": 1.0}).outcome == "missed"


def test_calibrate_stays_on_its_branch_and_stops_at_a_fold():
    model = reduced(follow, lambda t, a, p: t - a - (p["m"] + a - a**3 / 3) / 9, *[mj.Interval(-3, 3)] * 2, m=0.0)
    ended = mj.calibrate(model, {"m": (-2, 2)}, minimize="action", equilibrium=2)
    assert ended.outcome == "fold" and "The branch ends (fold)" in repr(ended)
    assert_close([ended.params["m"], ended.equilibrium.action], [-2 / 3, 1], 1e-8)
    for start, goal in ((2, 1.01), (1, 0.5)):  # Close to the fold, and on the unstable branch.
        near = mj.calibrate(model, {"m": (-2, 2)}, targets={"action": goal}, equilibrium=start)
        assert near.converged
        assert_close(near.params["m"], goal**3 / 3 - goal, 1e-7)


def test_calibrate_finds_an_optimum_on_a_corner():
    model = reduced(follow, lambda t, a, p: t - p["m"], mj.Interval(0, 1), mj.Interval(-1, 3), m=0.2)
    best = mj.calibrate(model, {"m": (0, 2)}, maximize=lambda x, p: x.action - p["m"] / 3)
    assert best.converged and abs(best.params["m"] - 1) < 1e-8


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mj.statics(effort, of="acton"), "Did you mean 'action'"),
        (lambda: mj.statics(monopolist, wrt="max_belief[2]"), "Unknown entry name"),
        (lambda: mj.statics(effort, of=lambda x: x.effort), "`of` raised AttributeError"),
        (lambda: mj.signs(effort, {"returns": (2, 1)}), "low below high"),
        (lambda: mj.welfare(mj.models.coin()), "needs the payoff under the truth"),
        (lambda: mj.calibrate(effort, {"returns": (1, 3)}), "exactly one of"),
        (lambda: mj.calibrate(effort, {"returns": (3, 4)}, maximize="action"), "starts outside"),
        (lambda: mj.calibrate(effort, {"returns": (1, 3)}, maximize="action", equilibrium=1), "There are 1"),
        (lambda: mj.calibrate(monopolist, {"low_price": (1, 3)}, maximize="belief"), "2 entries"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(mj.ModelError, match=message):
        call()


@pytest.mark.thorough
def test_a_nested_argmax_that_just_meets_its_bound_has_no_derivative():
    def follower(wage):
        return mj.argmax(lambda z: wage * z - z**2 / 2, mj.Interval(0, 1))

    model = reduced(follow, lambda t, a, p: t - p["x"] - follower(a) / 2, mj.Interval(-5, 5), mj.Interval(-9, 9), x=0.5)
    values = [0.5 - 1e-6, 0.5, 0.5 + 1e-6]
    assert_close([mj.statics(model, {"x": x}, of="action").derivatives.iloc[0, 0] for x in values], [2, np.nan, 1])
    assert_close(mj.sweep(model, grid={"x": values}, derivatives="x").d_action[:, 0, 0], [2, np.nan, 1])
