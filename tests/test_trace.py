import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from helpers import assert_close, follow, reduced

import misspec_jax as mj


def roots_of(g, low=-3, high=3, **params):
    """A model whose equilibria inside the bounds are the roots of `g`, stable where it falls."""
    return reduced(follow, lambda t, a, p: t - a - g(a, p) / 10, *[mj.Interval(low, high)] * 2, **params)


# A cubic with these coefficients, plus a multiple of (a + 2) * m**2, which can close a loop.
cubic = roots_of(
    lambda a, p: (
        p["m"] * p["by_m"][0] + a * p["m"] * p["by_m"][1] + jnp.polyval(p["c"], a) - p["loop"] * (a + 2) * p["m"] ** 2
    ),
    m=0.0,
    by_m=[1.0, 0],
    c=[-1.0, 0, 1, 0],
    loop=0.0,
)


def assert_events(diagram, *expected):
    assert diagram.status == mj.Status.OK
    assert [event.kind for event in diagram.events] == [kind for kind, _ in expected]
    np.testing.assert_allclose([event.value for event in diagram.events], [x for _, x in expected], rtol=0, atol=1e-8)


def verdicts(diagram):
    return [[int(x) for x in dict.fromkeys(branch.stability[1:-1]) if x] for branch in diagram.branches]


def test_random_cubics_agree_with_their_roots():
    rng = np.random.default_rng(0)
    for _ in range(12):
        c = -np.poly(rng.uniform(-1, 1, 3) * 10 ** rng.uniform(-1.5, 0))
        turns = np.sort(-np.polyval(c, np.roots(np.polyder(c))))
        diagram = mj.trace(cubic, "m", (-1.5, 1.5), {"c": c})
        assert_events(diagram, *(("fold", x) for x in turns))
        assert [x.branches for x in diagram.events] == [(1, 2), (0, 1)]
        for branch in diagram.branches:
            assert (np.diff(branch.values) > -1e-12).all()
            np.testing.assert_allclose(np.polyval(c, branch.action), -branch.values, atol=1e-10)


def test_a_pitchfork_and_one_that_only_looks_like_it():
    exact = mj.trace(cubic, "m", (-1, 1.3), {"by_m": [0, 1], "c": [-1, 0, -0.2, 0]})
    assert_events(exact, ("branch_point", 0.2))
    assert verdicts(exact) == [[1], [1, -1], [1]]
    imperfect = mj.trace(cubic, "m", (-1, 1.3), {"by_m": [0, 1], "c": [-1, 0, 0, 1e-8]})
    assert_events(imperfect, ("fold", 3 * (1e-8 / 2) ** (2 / 3)))
    assert (imperfect.branches[2].action > 0).all() and imperfect.branches[2].action[-1] > 1


def test_a_loop_born_inside_the_range():
    diagram = mj.trace(cubic, "m", (-1, 1.3), {"by_m": [0, 0], "c": -np.poly([-2, 0.95, 1.05]), "loop": 1})
    assert_events(diagram, ("fold", -0.05), ("fold", 0.05))
    assert verdicts(diagram) == [[1], [-1], [1]]


@pytest.mark.thorough
def test_close_branch_points_and_branches_that_only_touch():
    model = roots_of(
        lambda a, p: a * (p["c"][0] + p["c"][1] * p["m"] ** 2 - p["c"][2] * a - p["c"][3] * a**2),
        -0.5,
        m=0.0,
        c=[0.0, 0, 0, 1],
    )
    for width in (0.05, 0.01):
        diagram = mj.trace(model, "m", (-1, 1), {"c": [width**2, -1, 0, 1]})
        assert_events(diagram, ("branch_point", -width), ("branch_point", width))
        assert [x.branches for x in diagram.events] == [(0, 1, 2)] * 2 and len(diagram.branches) == 3
    diagram = mj.trace(model, "m", (-1, 1.3), {"c": [0, 1, 1, 0]})
    assert_events(diagram, ("branch_point", 0))
    assert_close(sum(np.ptp(branch.values) for branch in diagram.branches), 3 * 2.3)


@pytest.mark.thorough
def test_thirteen_branches_of_a_symmetric_game_meet_at_one_point():
    def player(i):
        return mj.Player(
            utility=lambda _, a, p: a[i] * jnp.tanh(p["b"] * (sum(a) - a[i]) / 2) - a[i] ** 2 / 2,
            actions=mj.Interval(-2, 2),
        )

    diagram = mj.trace(mj.Game([player(i) for i in range(3)], params={"b": 0.0}), "b", (-4, 0), seeds=8)
    assert_events(diagram, ("branch_point", -2))
    assert diagram.events[0].branches == tuple(range(13))


@pytest.mark.slow
def test_curved_branches_that_cross():
    model = roots_of(lambda a, p: (a - jnp.sin(p["m"])) * (p["m"] - 0.3 - a + jnp.sin(p["m"])), -1.5, m=0.0)
    assert_events(mj.trace(model, "m", (0, 0.6)), ("branch_point", 0.3))


@pytest.mark.slow
def test_derivatives_of_a_fold_and_its_curve_in_two_parameters():
    def folds(slope):
        return jnp.array(
            [x.value for x in mj.trace(cubic, "m", (-1.5, 1.5), {"c": jnp.array([-1, 0, slope, 0])}).events]
        )

    sides = np.array([-1, 1])
    assert_close(jax.jacfwd(folds)(0.75), sides * 0.5)
    assert_close(jax.hessian(folds)(0.75), sides / 3, 1e-8)
    assert np.isnan(jax.grad(lambda x: mj.trace(cubic, "m", (-1, 1), {"loop": x}).branches[0].action[3])(0.0))
    curve = mj.trace_fold(mj.trace(cubic, "m", (-1.5, 1.5)).events[1], "c[2]", (-1, 2))
    m, slope = curve.values["m"], curve.values["c[2]"]
    assert_events(curve, ("cusp", 0))
    np.testing.assert_allclose(27 * m**2, 4 * slope**3, atol=1e-9)
    assert_close(np.sort(m[[0, -1]]), sides * 2 * (2 / 3) ** 1.5)
    assert list(curve.to_frame().columns[:3]) == ["m", "c[2]", "action"]


def test_the_logit_fold_of_a_coordination_game():
    table = np.array([[4.0, 0], [3, 2]])
    game = mj.Game.from_payoffs(
        table, table.T, choice=mj.Logit(lambda p: 1 / p["precision"]), params={"precision": 1.0}
    )
    diagram = mj.trace(game, "precision", (0, 60))
    assert_events(diagram, ("fold", 3.112973926))
    assert [branch.values[0] for branch in diagram.branches] == [*[diagram.events[0].value] * 2, 0]
    assert verdicts(diagram) == [[1], [-1], [1]] and all(branch.values[-1] == 60 for branch in diagram.branches)
    assert diagram.to_frame().index.names == ["branch", "row", "player"]


def test_a_mixture_opens_and_closes_and_its_ends_have_derivatives():
    def two_plants(t, a, p):
        return a * (t - p["cost"]) - (a - 0.5) ** 2 * (a - 2) ** 2

    model = reduced(
        two_plants, lambda t, a, p: t - p["k"] + a, mj.Interval(0, 2.5), mj.Interval(-3, 2.2), k=2.0, cost=1.0
    )
    diagram = mj.trace(model, "k", (0, 4))
    assert_events(diagram, ("support", 1.5), ("support", 3))
    (branch,) = diagram.branches
    mixed = (branch.values > 1.5) & (branch.values < 3)
    assert_close(branch.action[mixed], branch.values[mixed] - 1)
    assert_close(jax.jacfwd(lambda c: [x.value for x in mj.trace(model, "k", (0, 4), {"cost": c}).events])(1.0), [1, 1])


def test_corners_on_bounds_and_kinks():
    def sticky(t, a, p):
        return t * a - a**2 / 2 - 0.3 * jnp.abs(a - 1)

    model = reduced(
        sticky,
        lambda t, a, p: t - p["k"] - jnp.maximum(a, 0.4) / 2,
        mj.Interval(-1, lambda p: p["cap"]),
        mj.Interval(-3, 4),
        k=1.0,
        cap=3.0,
    )
    assert_events(mj.trace(model, "k", (-0.5, 2)), *(("corner", x) for x in (-0.1, 0.2, 0.8, 1.8)))
    assert_close(jax.grad(lambda x: mj.trace(model, "k", (-0.5, 2), {"cap": x}).events[-1].value)(3.0), 0.5)


def test_a_jump_in_the_truth_is_not_bridged():
    diagram = mj.trace(roots_of(lambda a, p: jnp.where(p["m"] > 0.4, 0.01, 0) - a, m=0.0), "m", (-1, 1.3))
    assert_events(diagram, ("jump", 0.4))
    assert_close([np.ptp(branch.action) for branch in diagram.branches], [0, 0])


def test_finite_games_with_a_continuum_and_with_a_double_tie():
    game = mj.Game.from_payoffs(
        lambda p: jnp.diag(jnp.array([p["x"], 1])),
        lambda p: jnp.diag(jnp.array([p["y"] + p["both"] * p["x"], 1])),
        params={"x": 1.0, "y": 1.0, "both": 0.0},
    )
    diagram = mj.trace(game, "x", (-1, 2))
    assert_events(diagram, ("jump", 0))
    assert_close([np.ptp(branch.values) for branch in diagram.branches], [2, 0, 2, 3], 1e-7)
    mixed = diagram.branches[2]
    np.testing.assert_allclose(mixed.action[1], mixed.values / (1 + mixed.values), atol=1e-10)
    assert_events(mj.trace(game, "x", (-1, 2), {"y": 0, "both": 1}), ("support", 0))


@pytest.mark.slow
def test_a_safe_arm_that_teaches_nothing():
    model = mj.Model(
        truth=lambda a, p: dist.Normal(a, 1.0),
        perceived=lambda t, a, p: dist.Normal(a * t, 1.0),
        payoff=lambda a, y, p: y + (1 - a) * p["safe"],
        actions=mj.Finite([0, 1]),
        beliefs=mj.Interval(0.2, 2),
        params={"safe": 0.5},
    )
    diagram = mj.trace(model, "safe", (0, 1.5), seeds=16)
    assert_events(diagram, ("end", 0.2), ("jump", 1))
    assert verdicts(diagram) == [[-1, 1], [], [1]]


def test_stability_is_lost_where_a_spiral_unwinds():
    def spiral(t, a, p):
        return t - jnp.array([[p["m"], -1], [1, p["m"]]]) @ a / (1 + a @ a)

    box = mj.Box([-1, -1], [1, 1])
    diagram = mj.trace(reduced(follow, spiral, box, box, True, m=0.0), "m", (0.3, 1.6), seeds=8)
    assert_events(diagram, ("stability", 1))
    assert verdicts(diagram) == [[1, -1]]


def test_sweeps_carry_branch_labels_across_a_grid():
    m, shift = np.linspace(1, -1, 21), [0, 0.05, 0.1]
    data = mj.sweep(cubic, grid={"loop": shift, "m": m}, branches="m")
    assert (data.branch.notnull() == data.action.notnull()).all()
    for label, inside in enumerate([lambda a: a < -0.55, lambda a: abs(a) < 0.6, lambda a: a > 0.55]):
        assert (
            inside(data.action).where(data.branch == label, True).all()
            and (data.branch == label).any(["m", "equilibrium"]).all()
        )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mj.trace(cubic, "c", (0, 1)), "Name one entry"),
        (lambda: mj.trace(cubic, "n", (0, 1)), "Unknown parameter"),
        (lambda: mj.trace(cubic, "m", (1, 0)), "low below high"),
        (lambda: jax.jit(lambda x: mj.trace(cubic, "m", (0, 1), {"loop": x}))(0.0), "not under jit"),
        (lambda: mj.trace(mj.models.effort(), "max_returns", (-1, 1)), "At max_returns = -0.*not valid"),
        (lambda: mj.trace_fold(mj.trace(cubic, "m", (-1.5, 1.5)).events[0], "loop", (1, 2)), "must include"),
        (lambda: mj.sweep(cubic, points={"m": [0, 1]}, branches=True), "needs a `grid`"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(mj.ModelError, match=message):
        call()
