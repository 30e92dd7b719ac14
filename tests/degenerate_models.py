"""Models with sets of best fits. Each is built once, so that it is compiled once."""

from functools import cache

import jax.numpy as jnp
import numpyro.distributions as dist

import misspec_jax as mj


@cache
def safe_arm(choice=None):
    return mj.Model(
        truth=lambda a, p: dist.Bernoulli(0.5 + (p["q"] - 0.5) * a),
        perceived=lambda theta, a, p: dist.Bernoulli(0.5 + (theta - 0.5) * a),
        payoff=lambda a, y, p: y,
        actions=mj.Finite([0, 1]),
        beliefs=mj.Interval(0.1, 0.9),
        params={"q": 0.7} | ({"noise": 0.1} if choice else {}),
        choice=choice,
    )


@cache
def dieter():
    """The outcome is 2 * chemical + health. She thinks that the diet acts on health through the chemical."""

    def perceived(theta, a, p):
        c = theta[0] * (1 - a) + theta[1] * a
        return dist.Categorical(
            jnp.array([(1 - c) * (1 - theta[2]), (1 - c) * theta[2], c * (1 - theta[3]), c * theta[3]])
        )

    return mj.Model(
        truth=lambda a, p: dist.Categorical(jnp.array([0.5 * a, 0.5, 0.5 * (1 - a), 0.0])),
        perceived=perceived,
        payoff=lambda a, y, p: y % 2 - p["k"] * a,
        actions=mj.Finite([0, 1]),
        beliefs=mj.Box([0.0] * 4, [1.0] * 4),
        params={"k": 0.35},
    )


@cache
def prices():
    """A monopolist fits a line to one point of a convex demand curve."""
    return mj.Model(
        truth=lambda a, p: dist.Normal(p["A"] * jnp.exp(-a / 4)),
        perceived=lambda theta, a, p: dist.Normal(theta[0] - theta[1] * a),
        payoff=lambda a, y, p: a * y,
        actions=mj.Interval(1, 8),
        beliefs=mj.Box([6, 0.5], [16, 3]),
        params={"A": 12.0},
    )


@cache
def uniform_vs_strict():
    """She matches her action to the mean outcome, which she thinks no action affects."""
    return mj.Model(
        truth=lambda a, p: dist.Normal(jnp.array([-1.5, 0.0, 2.5, 5.0, 0.0, 4.0])[jnp.int32(a) + 1]),
        perceived=lambda theta, a, p: dist.Normal(theta),
        payoff=lambda a, y, p: -((a - y) ** 2),
        actions=mj.Finite([-1, 0, 1, 2, 4]),
        beliefs=mj.Finite([-1, 1, 3, 5]),
    )
