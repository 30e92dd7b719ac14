import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from helpers import assert_close, column
from scipy import ndimage

import misspec_jax as mj

PARTNERS = mj.models.effort_game()
TRIO = mj.Game.from_payoffs(*(lambda p, i=i: p["u"][i] for i in range(3)), params={"u": np.zeros((3, 2, 2, 2))})
THREE = dict(cost=9, returns=8, ability=0.75, self_image=3.65)


@pytest.mark.parametrize(
    ("params", "efforts", "beliefs", "stability", "slopes"),
    [
        ({}, [0.5436890126920764], [0.7044022574779152], [1], [-0.3656070659365909]),
        (
            THREE,
            [1.0953580307014132, 1.7200524679577172, 3.1845895013408696],
            [4.70479132056144, 5.691240295538335, 6.84925140276815],
            [1, -1, 1],
            [-7.553433469587882, 16.92061747240311, -9.367184002815227],
        ),
    ],
)
def test_effort_game_matches_the_survey(params, efforts, beliefs, stability, slopes):
    found = mj.solve(PARTNERS, params)
    assert found.status == mj.Status.OK
    assert_close(column(found, "action"), np.transpose([efforts] * 2))
    assert_close([each.players[1].belief for each in found], beliefs)
    assert column(found, "stability").tolist() == stability

    def second(x):
        return mj.solve(PARTNERS, params | {"self_image": x}).stacked.players[1].action[: len(efforts)]

    assert_close(jax.jacrev(second)(params.get("self_image", 2.0)), slopes, 1e-7)
    assert mj.check(PARTNERS, (efforts[0], efforts[0]), params=params).is_equilibrium
    assert not mj.check(PARTNERS, (efforts[0], 2.0), params=params).is_equilibrium


@pytest.mark.slow
def test_sweep_of_a_game_has_a_player_axis():
    result = mj.sweep(
        PARTNERS,
        grid={"self_image": [3.0, 3.65]},
        params={k: v for k, v in THREE.items() if k != "self_image"},
        derivatives="cost",
    )
    assert result["count"].values.tolist() == [1, 3]
    assert result.action.dims == ("self_image", "equilibrium", "player")
    assert result.stability.dims == ("self_image", "equilibrium")
    assert result.d_belief.dims == ("self_image", "equilibrium", "player", "wrt")
    assert_close(result.action.sel(self_image=3.65, equilibrium=1), [1.7200524679577172] * 2)


@pytest.mark.slow
def test_a_sweep_of_many_tiles_matches_the_first_order_condition():
    """At an equilibrium, cost * a = (1 + a) (1 + s) / (self_image + s), with s = 2 a + a^2."""
    images = np.linspace(1.5, 3, 64)
    a = mj.sweep(PARTNERS, points={"self_image": images}).action.values[:, 0, 0]
    assert_close(2 * a * (images + 2 * a + a**2), (1 + a) ** 3)


def firm(i, slope):
    return mj.Player(
        truth=lambda a, p: dist.Normal(10 - sum(a)),
        perceived=lambda theta, a, p: dist.Normal(theta - slope * sum(a)),
        payoff=lambda a, y, p: a[i] * (y - 1 - i / 2),
        actions=mj.Interval(0, 8),
        beliefs=mj.Interval(0, 40),
    )


@pytest.mark.slow
def test_cournot_with_three_wrong_slopes_in_either_order():
    """slope_i a_i = price - cost_i."""
    slopes = np.array([0.6, 1.3, 2.0])
    expected = np.linalg.solve(np.diag(slopes) + 1, 9 - np.arange(3) / 2)
    found = mj.solve(mj.Game([firm(i, slope) for i, slope in enumerate(slopes)]))
    assert_close(column(found, "action"), [expected])
    assert (found.status, found[0].stability) == (mj.Status.OK, mj.Stability.STABLE)
    assert found.to_frame().index.names == ["equilibrium", "player"]
    assert_close(found.to_frame().action, expected)


def test_players_adjust_at_equal_speeds():
    """Three players in a ring each reply -k times the next: the roots are -1 - k and -1 + k exp(+-i pi / 3)."""

    def player(i):
        return mj.Player(utility=lambda _, a, p: -((a[i] + p["k"] * a[i - 1]) ** 2), actions=mj.Interval(-1, 1))

    ring = mj.Game([player(i) for i in range(3)], {"k": 1.0})
    assert [column(mj.solve(ring, {"k": k}), "stability").tolist() for k in (1.9, 2.1)] == [[1], [-1]]


@pytest.mark.slow
def test_a_finite_player_mixes_against_a_learner_with_a_continuous_action():
    """The inspector is indifferent at cheating 1 / 2, which takes a believed chance of inspection of 1 / 2 too."""
    inspector = mj.Player(utility=lambda _, a, p: a[0] * (a[1] - p["cost"]), actions=mj.Finite([0, 1]))
    cheat = mj.Player(
        truth=lambda a, p: dist.Bernoulli(0.8 * a[0]),
        perceived=lambda theta, a, p: dist.Bernoulli(theta),
        payoff=lambda a, y, p: a[1] * (1 - y) - a[1] ** 2 / 2,
        actions=mj.Interval(0, 1),
        beliefs=mj.Interval(0.01, 0.99),
    )
    game = mj.Game([inspector, cheat], {"cost": 0.5})
    found = mj.solve(game)
    assert (found.status, len(found)) == (mj.Status.OK, 1)
    assert_close(found[0].players[0].weights, [3 / 8, 5 / 8])
    assert found[0].players[0].belief is None
    result = mj.sweep(game, grid={"cost": [0.4, 0.5]})
    assert_close(result.weights[:, 0], [[[1 / 4, 3 / 4], [1, 0]], [[3 / 8, 5 / 8], [1, 0]]])
    np.testing.assert_allclose(result.belief[:, 0], [[np.nan, 0.6], [np.nan, 0.5]])


@pytest.mark.thorough
def test_a_game_whose_payoffs_jump_never_claims_to_be_complete():
    def share(own, other):
        return jnp.where(own == other, 0.5, jnp.where(own < other, own + other, 2 - own - other) / 2)

    shops = [mj.Player(utility=lambda _, a, p, i=i: share(a[i], a[1 - i]), actions=mj.Interval(0, 1)) for i in (0, 1)]
    found = mj.solve(mj.Game(shops))
    assert found.status == mj.Status.INCOMPLETE
    assert column(found, "action").tolist() == [[0.5, 0.5]]


def test_three_player_coordination():
    """Everyone gains v_a if all pick a. Mixing needs v_0 x^2 = v_1 (1 - x)^2; a lone deviator ties, at 0."""
    payoffs = np.zeros((2, 2, 2))
    payoffs[0, 0, 0], payoffs[1, 1, 1] = 1, 4
    found = mj.solve(TRIO, {"u": [payoffs] * 3})
    assert found.status == mj.Status.OK
    assert_close(column(found, "action"), [[0] * 3, [1 / 3] * 3, [1] * 3])
    assert column(found, "stability").tolist() == [1, -1, 1]


def test_three_player_games_do_not_depend_on_the_order_of_players_or_on_units():
    tables = np.random.default_rng(0).random((8, 3, 2, 2, 2))
    for table in tables:
        found = mj.solve(TRIO, {"u": table})
        turned = mj.solve(
            TRIO, {"u": table[[1, 2, 0]].transpose(0, 2, 3, 1) * np.reshape([1e6, 1, 1e-6], (3, 1, 1, 1))}
        )
        assert found.status == turned.status == mj.Status.OK
        assert len(found) % 2 == 1
        first, second = column(found, "action")[:, [1, 2, 0]], column(turned, "action")
        assert_close(first[np.lexsort(first.round(9).T[::-1])], second)


def test_a_segment_of_equilibria_among_three_players_is_listed_by_its_ends():
    """Player 0 is indifferent. Players 1 and 2 both pick 0 only if her weight on 1 is between 1/4 and 2/3."""
    x, y, z = np.indices((2, 2, 2))
    tables = (y + z) * (2 * x - 1) * (y - z), y * (1 / 4 - x) - 0.1 * y * z, z * (x - 2 / 3) - 0.1 * y * z
    found = mj.solve(TRIO, {"u": np.array(tables)})
    quiet = [each for each in found if each.action[1] == each.action[2] == 0]
    assert found.status == mj.Status.OK
    assert_close([each.action[0] for each in quiet], [1 / 4, 2 / 3])
    assert quiet[0].component == quiet[1].component


@pytest.mark.parametrize("case", [27, 37, 53, 69, 80, *range(8)])
def test_three_player_games_with_ties_agree_with_a_grid(case):
    """Every patch of near-equilibria that holds an exact one is one component. The first five are the hardest."""
    tables = np.random.default_rng(5).integers(0, 3, (120, 3, 2, 2, 2))[case]
    x = np.linspace(0, 1, 121)
    mix, regret = np.stack([1 - x, x], 1), np.zeros((121,) * 3)
    for i, table in enumerate(tables):
        lead = np.expand_dims(mix @ np.diff(table, axis=i).squeeze() @ mix.T, i)
        own = np.moveaxis(x[:, None, None], 0, i)
        regret = np.maximum(regret, np.maximum(lead * (1 - own), -lead * own))
    patches = ndimage.label(regret < 2.1 / 120, np.ones((3, 3, 3)))[0]
    found = mj.solve(TRIO, {"u": tables})
    ours = patches[*np.round(column(found, "action") * 120).astype(int).T]
    assert found.status == mj.Status.OK
    assert set(patches[regret < 1e-12]) <= set(ours) - {0}
    assert len(set(zip(ours, column(found, "component"), strict=True))) == len(set(ours))


@pytest.mark.thorough
def test_a_larger_table_is_searched_without_trying_every_support():
    """In a pure coordination game on the diagonal, each set of actions is the support of one symmetric equilibrium."""
    payoffs = np.zeros((4, 4, 4))
    payoffs[*np.diag_indices(4, 3)] = [1, 4, 9, 16]
    noise = 1e-9 * np.random.default_rng(0).random((3, 4, 4, 4))
    found = mj.solve(mj.Game.from_payoffs(*(payoffs + noise)))
    weights = [
        x for x, y, z in column(found, "weights") if np.allclose(x, y, atol=1e-6) and np.allclose(x, z, atol=1e-6)
    ]
    assert found.coverage == mj.Coverage.SAMPLED
    assert len({tuple(x > 1e-3) for x in weights}) == 15
    assert min(np.abs(x - np.array([12, 6, 4, 3]) / 25).max() for x in weights) < 1e-6


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: mj.Game([]), "one or more"),
        (lambda: mj.Game([mj.models.effort()]), "mj.Player"),
        (lambda: mj.Game([firm(0, 1.0)] * 17), "limit is 16"),
        (lambda: mj.Game([firm(0, 1.0), firm(2, 1.0)]), "Player 1: `payoff`"),
        (lambda: mj.Game.from_payoffs(np.eye(2), np.ones((2, 3))), "all of one shape"),
        (lambda: mj.Game.from_payoffs(np.eye(2)), "axis for each player"),
        (lambda: mj.Game.from_payoffs(np.eye(2), [[0, np.nan], [1, 1]]), r"Player 1: `payoffs`.*\[0, 1\]"),
        (lambda: mj.solve(mj.Game.from_payoffs(*np.zeros((2, 600, 600)))), "limit is 250,000"),
        (lambda: mj.check(PARTNERS, 1.0), "each of the 2 players"),
        (lambda: mj.Player(payoff=lambda a, y, p: jnp.sum(y), actions=mj.Finite([0, 1])), "no expected payoff"),
    ],
)
def test_bad_games_are_named(build, message):
    with pytest.raises(mj.ModelError, match=message):
        build()
