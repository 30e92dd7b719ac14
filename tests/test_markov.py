from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from helpers import assert_close, column
from informed_models import action_values, long_run, mdp_equilibria, mdp_model, mdp_params
from scipy.special import logsumexp, softmax

import misspec_jax as mj
from misspec_jax.problem.informed.chains import stationary

investment = mj.models.investment()
maintenance = mj.models.maintenance()


def test_state_neglect():
    found = mj.solve(investment)
    assert found.status == mj.Status.OK
    assert_close(column(found, "weights")[..., 1], [[0, 0], [16 / 71, 1], [1, 1]])
    assert_close(column(found, "stationary")[:, 0], [0.75, 0.3736842105263158, 0.2])
    assert_close(found[1].belief, [0.1, 0.8407407407407408])
    assert column(found, "unique_belief").tolist() == [False, True, False]
    assert_close(jax.grad(lambda x: mj.solve(investment, {"discount": x})[1].weights[0, 1])(0.9), 5.951200158698671)


@pytest.mark.parametrize("sizes", [(3, 2, 1), pytest.param((3, 2, 2), marks=pytest.mark.slow)])
def test_random_mdps_agree_with_enumeration(sizes):
    rng = np.random.default_rng(1)
    cases = [mdp_params(rng, *sizes) for _ in range(6)]
    model = mdp_model(cases[0])
    for params in cases:
        found = mj.solve(model, params)
        assert found.status == mj.Status.OK
        assert_close(column(found, "weights"), mdp_equilibria(params))
        true = softmax(params["logits"], -1)
        assert_close(column(found, "stationary"), [long_run(true, x.weights) for x in found])


def correct(states, actions):
    params = mdp_params(np.random.default_rng(2), states, actions, 1)
    return params | {"logits": 0.7 * params["loading"][..., 0]}


@pytest.mark.slow
def test_a_correct_agent_has_the_optimal_policy():
    from quantecon.markov import DiscreteDP

    params = correct(30, 3)
    (found,) = mj.solve(mdp_model(params))
    assert_close(found.action, DiscreteDP(params["reward"], softmax(params["logits"], -1), 0.9).solve().sigma)
    assert found.self_confirming


@pytest.mark.slow
def test_logit_counts_on_future_shocks():
    params = correct(3, 2)
    values, moves = params["reward"], softmax(params["logits"], -1)
    for _ in range(400):
        values = params["reward"] + 0.9 * moves @ (0.3 * logsumexp(values / 0.3, 1))
    (found,) = mj.solve(mdp_model(params, choice=mj.Logit(0.3)))
    assert_close(found.weights, softmax(values / 0.3, 1))


def machine(chances, price):
    """The rewards and transitions of `maintenance`."""
    keep = np.diag(1 - chances) + np.eye(4)[[1, 2, 3, 0]] * chances[:, None]
    return np.column_stack([-np.arange(4.0) - [0, 0, 0, 12] * chances, -price * np.ones(4)]), np.stack(
        [keep, np.tile(keep[0], (4, 1))], 1
    )


def assert_maintains(weights, belief, price):
    true, (rewards, moves) = 0.2 + 0.2 * np.arange(4), machine(np.full(4, belief), price)
    values = action_values(rewards, moves, 0.9)
    assert_close((weights * values).sum(1), values.max(1))
    time = long_run(machine(true, price)[1], weights)[:, None] * weights
    assert_close(belief, (time[:, 0] @ true + time[:, 1].sum() * true[0]) / time.sum())


@pytest.mark.slow
def test_sweep_over_an_mdp():
    data = mj.sweep(maintenance, grid={"price": np.linspace(1.1, 14, 24)})
    assert data.weights.dims == ("price", "equilibrium", "state", "atom") and not data.status.any()
    assert (data["count"] % 2 == 1).all() and len(np.unique(data.action.round(6))) > 2
    for point in (data.isel(price=k) for k in range(24)):
        for k in range(int(point["count"])):
            assert_maintains(point.weights.values[k], point.belief.values[k], float(point.price))


@pytest.mark.slow
def test_trace_over_an_mdp():
    diagram = mj.trace(maintenance, "price", (1.1, 14))
    assert diagram.status == mj.Status.OK and diagram.events
    for event in diagram.events:
        assert_maintains(np.asarray(event.equilibrium.weights), float(event.equilibrium.belief), event.value)


@pytest.mark.slow
def test_learning_in_an_mdp():
    run = mj.simulate(maintenance, periods=3000, paths=8, particles=128, params={"price": 2.0})
    assert not run.status.any() and run.limits().probability[0] == 1
    assert_close(run.belief_mean[:, -1].mean(), 0.2, 0.04)  # Three standard errors.


@pytest.mark.slow
def test_several_recurrent_classes():
    """States 0 and 2 absorb, and she believes in one chance of the top state. Acting pays if that is over 0.4."""
    model = mj.MDP(
        states=3,
        truth=lambda a, s, p: dist.Categorical(jnp.array([[1, 0, 0], [0.5, 0, 0.5], [0, 0, 1]])[s]),
        perceived=lambda theta, a, s, p: dist.Categorical(jnp.array([1 - theta, 0, theta])),
        payoff=lambda a, s, y, p: a * jnp.where(s == 1, (y == 2) - 0.4, -1),
        actions=mj.Finite([0, 1]),
        beliefs=mj.Interval(0.1, 0.9),
        discount=0.5,
    )
    found = mj.solve(model)
    assert found.status == mj.Status.OK and not column(found, "isolated").any()
    ends = sorted((float(x.action[1]), float(x.stationary[2])) for x in found)
    assert_close(ends, [(0, 0), (0, 0.4), (1, 0.4), (1, 1)], 1e-6)


@pytest.mark.parametrize("size", [2, 4, 7])
def test_stationary_distributions_of_sparse_chains(size):
    rng = np.random.default_rng(size)
    kernels = rng.random((200, size, size)) * (rng.random((200, size, size)) < 1.2 / size)
    kernels += np.eye(size) * (kernels.sum(-1, keepdims=True) == 0)
    kernels /= kernels.sum(-1, keepdims=True)
    found = np.asarray(jax.jit(jax.vmap(lambda x: jax.vmap(lambda w: stationary(x, w))(jnp.eye(size))))(kernels))
    assert_close(found @ kernels, found)
    assert_close(found.sum(-1), np.ones((200, size)))
    assert (found >= 0).all()
    np.testing.assert_array_equal(
        np.linalg.matrix_rank(found), size - np.linalg.matrix_rank(kernels - np.eye(size), 1e-9)
    )


@pytest.mark.parametrize(
    "changes, message",
    [
        (dict(states=0), "number of states"),
        (dict(states=2000), "limit is 2,000,000"),
        (dict(actions=mj.Interval(0, 1)), "Finite `actions`"),
        (dict(discount=1.0), "below 1"),
        (dict(states=1), "states 0 to 0"),
        (dict(choice=mj.Shocks(dist.Normal())), "Logit or Trembles"),
    ],
)
def test_bad_mdps(changes, message):
    with pytest.raises(mj.ModelError, match=message):
        mj.solve(replace(investment, **changes))


def test_a_long_chain_has_exact_derivatives_in_a_batch():
    """On a ladder with a chance x of rising and 1 - x of falling to the bottom, that rung's share is 1 - x."""
    rungs = np.eye(40)

    def bottom(x):
        return stationary(x * rungs[np.minimum(np.arange(1, 41), 39)] + (1 - x) * rungs[0], jnp.ones(1))[0] ** 2

    found = jax.jit(jax.vmap(lambda x: (bottom(x), jax.grad(bottom)(x), jax.hessian(bottom)(x))))(np.array([0.2, 0.7]))
    assert_close(found, [[0.64, 0.09], [-1.6, -0.6], [2, 2]])
