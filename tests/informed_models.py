"""Random models with signals or states, and a solver for them that shares no code with the library."""

from itertools import combinations, product

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy.optimize import root
from scipy.special import softmax

import misspec_jax as mj

WIDTH = 30.0  # Of the beliefs, which keeps the best fits inside.


def signal_params(rng, signals, actions, dim):
    shape = (signals, actions)
    tables = {name: rng.normal(size=shape) for name in ("mean", "cost")}
    return tables | {"loading": rng.normal(size=(*shape, dim)), "odds": rng.dirichlet(3 * np.ones(signals))}


def signal_model(params, **changes):
    _, actions, dim = params["loading"].shape
    fields = dict(
        signal=lambda p: dist.Categorical(probs=p["odds"]),
        truth=lambda a, s, p: dist.Normal(2 * p["mean"][s, jnp.int32(a)], 1.0),
        perceived=lambda theta, a, s, p: dist.Normal(p["loading"][s, jnp.int32(a)] @ jnp.ravel(theta), 1.0),
        payoff=lambda a, s, y, p: y - p["cost"][s, jnp.int32(a)],
        actions=mj.Finite(range(actions)),
        beliefs=mj.Box(-WIDTH * np.ones(dim), WIDTH) if dim > 1 else mj.Interval(-WIDTH, WIDTH),
        params=params,
    )
    return mj.Model(**fields | changes)


def signal_equilibria(p):
    def fit(policy, theta):
        return np.einsum("s,sa,sa,sak->k", p["odds"], policy, 2 * p["mean"] - p["loading"] @ theta, p["loading"])

    return by_supports(lambda theta: p["loading"] @ theta - p["cost"], fit, *p["loading"].shape)


def mdp_params(rng, states, actions, dim):
    shape = (states, actions, states)
    params = {"logits": 1.5 * rng.normal(size=shape), "loading": rng.normal(size=(*shape, dim)), "discount": 0.9}
    return params | {"reward": rng.normal(size=(states, 1)) + 0.3 * rng.normal(size=shape[:2])}


def mdp_model(params, **changes):
    states, actions, _, dim = params["loading"].shape
    fields = dict(
        states=states,
        truth=lambda a, s, p: dist.Categorical(logits=p["logits"][s, jnp.int32(a)]),
        perceived=lambda theta, a, s, p: dist.Categorical(logits=p["loading"][s, jnp.int32(a)] @ jnp.ravel(theta)),
        payoff=lambda a, s, y, p: p["reward"][s, jnp.int32(a)],
        actions=mj.Finite(range(actions)),
        beliefs=mj.Box(-WIDTH * np.ones(dim), WIDTH) if dim > 1 else mj.Interval(-WIDTH, WIDTH),
        discount=lambda p: p["discount"],
        params=params,
    )
    return mj.MDP(**fields | changes)


def long_run(moves, policy):
    kernel = np.einsum("sa,say->sy", policy, moves)
    return np.linalg.solve(np.eye(len(kernel)) - kernel.T + 1, np.ones(len(kernel)))


def action_values(reward, moves, discount):
    """The best of all pure policies, each evaluated exactly."""
    states = np.arange(len(reward))
    policies = np.array(list(np.ndindex(*[reward.shape[1]] * len(states))))
    values = np.linalg.solve(np.eye(len(states)) - discount * moves[states, policies], reward[states, policies, None])
    return reward + discount * moves @ values[..., 0].max(0)


def mdp_equilibria(p):
    true = softmax(p["logits"], -1)

    def fit(policy, theta):
        gaps = true - softmax(p["loading"] @ theta, -1)
        return np.einsum("s,sa,say,sayk->k", long_run(true, policy), policy, gaps, p["loading"])

    def values(theta):
        return action_values(p["reward"], softmax(p["loading"] @ theta, -1), p["discount"])

    return by_supports(values, fit, *p["reward"].shape, p["loading"].shape[-1])


def by_supports(values, fit, states, actions, dim):
    """Policies at which `fit`, the slope of a concave likelihood, is 0 and no action beats those played."""
    subsets = [s for size in range(1, dim + 2) for s in combinations(range(actions), size)]
    rng, found = np.random.default_rng(0), []
    for support in product(subsets, repeat=states):
        first, extra = [s[0] for s in support], [(k, a) for k, s in enumerate(support) for a in s[1:]]
        if len(extra) > dim:
            continue

        def policy(x, first=first, extra=extra):
            weights = np.eye(actions)[first]
            for (k, a), share in zip(extra, x[dim:], strict=True):
                weights[k, [a, first[k]]] += share, -share
            return weights

        def conditions(x, first=first, extra=extra, policy=policy):
            table = values(x[:dim])
            return [*fit(policy(x), x[:dim]), *(table[k, a] - table[k, first[k]] for k, a in extra)]

        for _ in range(1 + 4 * bool(extra)):
            shares = rng.random(len(extra))
            theta = root(lambda t, shares=shares: fit(policy([*t, *shares]), t), np.zeros(dim)).x
            x = root(conditions, [*theta, *shares], tol=1e-13).x
            weights, table = policy(x), values(x[:dim])
            is_best = (table >= table.max(1, keepdims=True) - 1e-9)[weights != 0].all()
            if is_best and np.abs(conditions(x)).max() < 1e-10 and weights.min() >= 0 and abs(x).max() < WIDTH:
                found += [weights] * all(np.abs(weights - other).max() > 1e-6 for other in found)
    return sorted(found, key=lambda weights: tuple((weights @ np.arange(actions)).round(9)))
