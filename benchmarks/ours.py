"""The workload as a user writes it."""

import jax.numpy as jnp
import numpyro.distributions as dist
from workload import HIGHEST, LOWEST, TRUE_BELIEF

import misspec_jax as mj


def build(single_peaked, concave_effort):
    def cost(a, p):
        return p["c"] * (a**2 / 2 + a**3 / 6)

    def effort(h, beta, p):
        return mj.argmax(lambda a: h * beta * a - cost(a, p), mj.Interval(0, 10), single_peaked=concave_effort)

    def utility(beta, h, p):
        a = effort(h, beta, p)
        return beta * a - cost(a, p) / 2 - p["k"] * (-jnp.log(1 - h) - h)

    return mj.Model(
        truth=lambda h, p: dist.Normal(TRUE_BELIEF * effort(h, TRUE_BELIEF, p), 1 / jnp.sqrt(h)),
        perceived=lambda beta, h, p: dist.Normal(p["d"] + beta * effort(h, beta, p), 1 / jnp.sqrt(h)),
        utility=utility,
        actions=mj.Interval(1e-6, 0.999),
        beliefs=mj.Interval(LOWEST, HIGHEST),
        params={"c": 1.0, "k": 1.5, "d": 0.3},
        single_peaked=single_peaked,
    )


promised = build(True, True)


def beliefs(points, model=promised, derivatives=()):
    data = mj.sweep(model, points=points, derivatives=derivatives, progress=False)
    assert not data.status.any()
    return data.belief.values
