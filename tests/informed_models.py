"""Models with signals and states, in the style of the literature."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

import misspec_jax as mj


def regression_to_mean():
    """Criticise (1) after a poor performance, and praise (0) after a good one."""
    return mj.Model(
        signal=dist.Normal(0.0, 1.0),
        truth=lambda a, s, p: dist.Normal(0.0, 1.0),
        perceived=lambda theta, a, s, p: dist.Normal(s + theta[jnp.int32(a)], 1.0),
        payoff=lambda a, s, y, p: y - p["kappa"] * jnp.maximum((2 * a - 1) * s, 0.0),
        actions=mj.Finite([1, 0]),
        beliefs=mj.Box([-5.0, -5.0], [5.0, 5.0]),
        params={"kappa": 2.0},
    )


def gamblers_fallacy(**changes):
    fields = dict(
        signal=dist.Normal(0.0, 1.0),
        truth=lambda a, s, p: dist.Normal(0.0, 1.0),
        perceived=lambda theta, a, s, p: dist.Normal(a * (theta - p["gamma"] * s), 1.0),
        payoff=lambda a, s, y, p: (1 - a) * s + a * (y - p["cost"]),
        actions=mj.Finite([1, 0]),
        beliefs=mj.Interval(-3.0, 3.0),
        params={"gamma": 0.5, "cost": 0.1},
    )
    return mj.Model(**fields | changes)


def cursed_inspection():
    cheater = mj.Player(actions=mj.Finite([0, 1]), utility=lambda _, a, s, p: a[0] * (1.2 + 0.8 * s[0] - 4.0 * a[1]))
    inspector = mj.Player(
        truth=lambda a, s, p: dist.Bernoulli(probs=a[0]),
        perceived=lambda theta, a, s, p: dist.Bernoulli(probs=theta),
        payoff=lambda a, s, y, p: a[1] * (y * (2.0 + 4.0 * s[0]) - p["k"]),
        actions=mj.Finite([0, 1]),
        beliefs=mj.Interval(0.0, 1.0),
    )
    return mj.Game([cheater, inspector], {"k": 1.0}, signal=np.array([[0.45, 0.15], [0.1, 0.3]]))


def state_neglect(**changes):
    fields = dict(
        states=2,
        truth=lambda a, s, p: dist.Bernoulli(probs=jnp.array([[0.1, 0.4], [0.7, 0.9]])[s, jnp.int32(a)]),
        perceived=lambda theta, a, s, p: dist.Bernoulli(probs=theta[jnp.int32(a)]),
        payoff=lambda a, s, y, p: s - a * (1.6 - 1.4 * s),
        actions=mj.Finite([0, 1]),
        beliefs=mj.Box([0.0, 0.0], [1.0, 1.0]),
        discount=lambda p: p["delta"],
        params={"delta": 0.9},
    )
    return mj.MDP(**fields | changes)
