"""Personal equilibria of agents with a wrong causal graph."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from helpers import assert_close, assert_solves, column
from scipy.optimize import brentq, fsolve

import misspec_jax as mj

dieter = mj.models.dieter()
NAMES = ("action", "x", "y", "z")


def test_the_dieter_mixes_and_has_no_other_equilibrium():
    """With weight w on the diet, she thinks that it gains 1 / (2 (1 + w))."""
    (found,) = assert_solves(dieter, [3 / 7], stability=[1])
    assert_close(found.belief["health"], [[0.3, 0.7], [1, 0]])
    assert_close([found.welfare, found.perceived_welfare], [0.35, 0.35])
    assert_close(jax.grad(lambda k: mj.solve(dieter, {"cost": k})[0].weights[1])(0.35), -1 / (2 * 0.35**2))


def test_the_table_of_an_unplayed_action_is_the_limit():
    (always,) = assert_solves(dieter, [1], {"cost": 0.1})
    assert_close(always.belief["chemical"], [[0.5, 0.5], [1, 0]])
    assert_solves(dieter, [0], {"cost": 0.6})
    slopes = jax.grad(lambda k: mj.solve(dieter, {"cost": k})[0].weights[1])
    assert slopes(0.1) == slopes(0.6) == 0


@pytest.mark.slow
def test_the_dieter_is_swept_traced_and_simulated():
    result = mj.sweep(dieter, grid={"cost": [0.2, 0.3, 0.4], "good_health": [0.5, 1.5]})
    assert_close(result.action[:, 0, 0].values, [1, 2 / 3, 1 / 4])
    assert (result.status[:, 1] == mj.Status.INVALID).all()
    assert_close([event.value for event in mj.trace(dieter, "cost", (0.1, 0.6)).events], [0.25, 0.5], 1e-7)
    paths = mj.simulate(dieter, periods=2000, paths=4, particles=64)
    assert_close(paths.mean_action[:, -1], np.full(4, 3 / 7), 0.03)


def brute_payoffs(joint, names, graph, payoffs):
    """By the factorisation formula, cell by cell. `joint` and `payoffs` have an axis for each of `names`."""
    kept = [name for name in names if name in ("signal", "action", *graph, *itertools.chain(*graph.values()))]

    def chance(cell, given):
        return joint[tuple(cell[name] if name in given else slice(None) for name in names)].sum()

    causes = joint.shape[: names.index("action") + 1]
    mass, value = np.zeros(causes), np.zeros(causes)
    for values in itertools.product(*(range(joint.shape[names.index(name)]) for name in kept)):
        cell = dict(zip(kept, values, strict=True))
        weight = np.prod([chance(cell, [x, *graph.get(x, [])]) / chance(cell, graph.get(x, [])) for x in kept])
        mass[values[: len(causes)]] += weight
        value[values[: len(causes)]] += weight * payoffs[tuple(cell.get(name, 0) for name in names)]
    return value / mass


def brute(params, graph, weights):
    return brute_payoffs(np.reshape(weights, (-1, 1, 1, 1)) * params["truth"], NAMES, graph, params["payoffs"])


def random_params(rng, causes):
    truth = rng.dirichlet(np.full(12, 0.4), causes) + 1e-3
    return {
        "truth": (truth / truth.sum(-1, keepdims=True)).reshape(*causes, 2, 3, 2),
        "payoffs": rng.normal(size=(*causes, 2, 3, 2)),
    }


def tabled(graph, params, **options):
    kept = {*graph, *itertools.chain(*graph.values())}
    return mj.causal_model(
        truth=lambda a, p: p["truth"][jnp.int32(a)],
        variables=NAMES[1:],
        graph=graph,
        payoff=lambda a, y, p: p["payoffs"][jnp.int32(a), *(y[x] if x in kept else 0 for x in NAMES[1:])],
        actions=mj.Finite(range(len(params["truth"]))),
        params=params,
        **options,
    )


def random_graph(rng, names):
    order = [str(name) for name in rng.permutation(names) if name == "action" or rng.random() < 0.85]
    return {name: [x for x in order[:k] if rng.random() < 0.6] for k, name in enumerate(order)}


@pytest.mark.parametrize("seed", [0, 1, 2, *(pytest.param(k, marks=pytest.mark.slow) for k in range(3, 8))])
def test_payoffs_follow_the_factorisation_formula(seed):
    rng = np.random.default_rng(seed)
    graph, params = random_graph(rng, NAMES), random_params(rng, (3,))
    model, habits = tabled(graph, params), np.array([rng.dirichlet(np.ones(3)), [0.3, 0.7, 0], [0, 0, 1]])

    def payoffs(u, p):
        return jax.vmap(lambda a: model.utility(model.beliefs.point(u, p), a, p))(jnp.arange(3.0))

    expected = [brute(params, graph, weights + np.array([1e-11, 1e-13, 1e-12])) for weights in habits]
    assert_close(jax.jit(jax.vmap(payoffs, (0, None)))(habits, params), expected, 1e-7)


@pytest.mark.parametrize(
    "graph",
    [
        {"action": ["x"], "y": ["action"], "z": ["x", "y"]},
        pytest.param({"x": ["action"], "y": ["x"]}, marks=pytest.mark.slow),
    ],
)
def test_all_equilibria_of_random_truths_match_a_brute_force(graph):
    rng, counts = np.random.default_rng(0), set()
    model, grid = tabled(graph, random_params(rng, (2,))), np.linspace(1e-12, 1 - 1e-12, 41)
    for _ in range(12):
        params = random_params(rng, (2,))

        def gain(w, params=params):
            return np.diff(brute(params, graph, [1 - w, w]))[0]

        params["payoffs"][1] -= gain(rng.random()) + 1e-3 * rng.normal()  # So that she is close to indifferent.
        gains = np.array(list(map(gain, grid)))
        roots = [brentq(gain, *grid[k : k + 2], xtol=1e-14) for k in np.flatnonzero(gains[1:] * gains[:-1] < 0)]
        counts.add(len(assert_solves(model, [0] * int(gains[0] < 0) + roots + [1] * int(gains[-1] > 0), params)))
    assert counts >= {1, 3}


@pytest.mark.thorough
def test_three_actions_match_a_brute_force():
    rng, graph = np.random.default_rng(3), {"x": ["action"], "y": ["x"], "z": ["y"]}
    params = random_params(rng, (3,))
    params["payoffs"] -= brute(params, graph, [0.2, 0.3, 0.5]).reshape(3, 1, 1, 1)
    expected = []
    for used in (list(x) for size in (1, 2, 3) for x in itertools.combinations(range(3), size)):

        def spread(shares, used=used):
            return np.eye(3)[used].T @ np.array([*shares, 1 - sum(shares)])

        def gaps(shares, used=used, spread=spread):
            return np.diff(brute(params, graph, spread(shares) + 1e-14)[used])

        for start in rng.dirichlet(np.ones(len(used)), 6)[:, 1:]:
            weights = spread(fsolve(gaps, start, full_output=True, xtol=1e-13)[0] if len(start) else [])
            payoffs = brute(params, graph, weights + 1e-14)
            is_new = not any(np.allclose(weights, x, atol=1e-6) for x in expected)
            if is_new and weights.min() >= 0 and payoffs[used].min() > payoffs.max() - 1e-10:
                expected.append(weights)
    found = mj.solve(tabled(graph, params))
    assert found.status == mj.Status.OK
    np.testing.assert_allclose(column(found, "weights"), sorted(expected, key=np.arange(3).dot), atol=1e-8)


def build(truth=((0.1, 0.2), (0.3, 0.4)), actions=(0, 1), **changes):
    given = {"variables": ("x", "y"), "graph": {"x": ["action"], "y": ["x"]}, "payoff": lambda a, y, p: y["y"]}
    truth = truth if callable(truth) else lambda a, p, table=truth: table
    return mj.causal_model(truth=truth, actions=mj.Finite(actions), **given | changes)


def only_after_some_actions(a, p):
    return mj.Stages(x=dist.Bernoulli(a / 4), y=dist.Bernoulli(a / 2))


BAD = {
    "cycle: x -> y -> x": lambda: build(graph={"x": ["y"], "y": ["x"]}),
    "Unknown variable 'acton'. Did you mean 'action'": lambda: build(graph={"y": ["acton"]}),
    "must map each variable": lambda: build(graph=[("x", "y")]),
    "action is number 0, they sum to 1.1": lambda: build([[0.1, 0.2], [0.3, 0.5]]),
    "the least is -0.1": lambda: build([[-0.1, 0.4], [0.3, 0.4]]),
    "action is number 1, some are NaN": lambda: build(
        lambda a, p: mj.Stages(x=dist.Bernoulli(2 * a), y=dist.Bernoulli(0.5))
    ),
    "an axis for each": lambda: build([0.5, 0.5]),
    "`variables` names": lambda: build(variables=None),
    "'action' is taken": lambda: build(variables=("action", "y")),
    "'x' must be one Bernoulli": lambda: build(lambda a, p: mj.Stages(x=dist.Normal())),
    "reads 'y', which is not among": lambda: build(graph={"x": ["action"]}),
    "from 2 to 12": lambda: build(actions=range(13)),
    "limit is 16,384": lambda: build(np.full((100, 100), 1e-4)),
    "'z' is not defined where x = 0, y = 1": lambda: build(
        np.eye(2)[:, :, None] * np.full(2, 0.25), variables=("x", "y", "z"), graph={"z": ["x", "y"]}
    ),
    "'y' where x = 1 has no one limit": lambda: build(only_after_some_actions, range(3)),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input(message):
    with pytest.raises(mj.ModelError, match=message):
        BAD[message]()


def test_trembles_settle_a_table_that_has_no_one_limit():
    model = build(only_after_some_actions, range(3), choice=mj.Trembles(lambda p: p["rate"]), params={"rate": 0.01})
    with pytest.raises(mj.ModelError, match="no one limit"):
        mj.solve(model, {"rate": 0.0})
