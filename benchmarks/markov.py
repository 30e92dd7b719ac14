"""Time MDPs beside a loop of DiscreteDP and SciPy, which finds one belief: `python benchmarks/markov.py`."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from quantecon.markov import DiscreteDP
from scipy.optimize import brentq
from scipy.special import softmax
from timing import report, timed

import misspec_jax as mj


def one_belief(rewards, moves, true, score, bounds):
    """Where the slope of the likelihood, under the policy that is optimal for the belief, changes sign."""
    states = np.arange(len(true))

    def slope(theta):
        policy = DiscreteDP(rewards(theta), believed := moves(theta), 0.9).solve("policy_iteration").sigma
        kernel = true[states, policy]
        time = np.linalg.solve(np.eye(len(states)) - kernel.T + 1, np.ones(len(states)))
        return time @ score(theta, policy, kernel, believed[states, policy])

    return brentq(slope, *bounds, xtol=1e-10)


def small(points=4096, sample=256):
    model, prices, wear = mj.models.maintenance(), np.linspace(1.1, 14, points), 0.2 + 0.2 * np.arange(4)

    def moves(chance):
        keep = np.diag((1 - chance) * np.ones(4)) + (np.eye(4)[[1, 2, 3, 0]].T * chance).T
        return np.stack([keep, np.tile(keep[0], (4, 1))], 1)

    def peer(price):
        def rewards(theta):
            return np.column_stack([-np.arange(4.0) - [0, 0, 0, 12 * theta], np.full(4, -price)])

        return one_belief(rewards, moves, moves(wear), lambda t, a, *_: np.where(a, wear[0], wear) - t, (0.01, 0.99))

    every = points // sample
    timings = timed(
        {
            f"sweep, {points:,} points": lambda: mj.sweep(model, grid={"price": prices}),
            f"DiscreteDP and SciPy, {sample} points": lambda: np.array(list(map(peer, prices[::every]))),
        }
    )
    (_, ours, data), (_, theirs, beliefs) = timings.values()
    assert not data.status.any() and (np.nanmin(abs(data.belief.values[::every] - beliefs[:, None]), 1) < 1e-8).all()
    report(f"Four states, with up to {int(data['count'].max())} equilibria", timings)
    print(f"  us a point: {ours / points * 1e6:.0f} and {theirs / sample * 1e6:.0f}")


def large(states=200, actions=5):
    rng, shape = np.random.default_rng(0), (states, actions, states)
    loading, reward = rng.normal(size=shape), rng.normal(size=(states, 1)) + 0.1 * rng.normal(size=shape[:2])
    logits = loading + rng.normal(size=shape)
    model = mj.MDP(
        states=states,
        truth=lambda a, s, p: dist.Categorical(logits=p["logits"][s, jnp.int32(a)]),
        perceived=lambda theta, a, s, p: dist.Categorical(logits=theta * p["loading"][s, jnp.int32(a)]),
        payoff=lambda a, s, y, p: p["reward"][s, jnp.int32(a)],
        actions=mj.Finite(range(actions)),
        beliefs=mj.Interval(0, 3),
        discount=0.9,
        params={"logits": logits, "loading": loading, "reward": reward},
    )

    def score(_, policy, true, believed):
        return ((true - believed) * loading[np.arange(states), policy]).sum(1)

    arguments = lambda _: reward, lambda theta: softmax(theta * loading, -1), softmax(logits, -1), score, (0, 3)
    timings = timed(
        {"solve": lambda: mj.solve(model), "DiscreteDP and SciPy": lambda: one_belief(*arguments)}, rounds=3
    )
    (*_, found), (*_, belief) = timings.values()
    assert found.status == mj.Status.OK and min(abs(x.belief - belief) for x in found) < 1e-8
    report(f"{states} states and {actions} actions: {found.heading}", timings)


if __name__ == "__main__":
    small()
    large()
