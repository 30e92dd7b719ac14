"""Time `solve` and `sweep` on each catalogue model, compiling apart from running: `python benchmarks/catalogue.py`."""

import time
from functools import partial

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

import misspec_jax as mj

SWEEPS = {
    "effort": {"self_image": np.linspace(1.1, 5, 100_000)},
    "assessment": {"misperception": np.linspace(-0.3, 0.3, 100_000)},
    "monopolist": {"low_price_sales": np.linspace(33.5, 35, 20_000)},
    "effort_game": {"self_image": np.linspace(1.5, 3, 200)},
    "trade": {"buyer_values": np.linspace([2, 4, 7], [2, 4, 11], 500)},
}


def first_and_warm(call, repeats):
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        assert not np.any(call().status)
        times.append(time.perf_counter() - start)
    return times[0], np.median(times[1:])


print(f"{'Model':12}{'first solve':>14}{'warm solve':>14}{'first sweep':>14}{'warm, a point':>16}")
for name, points in SWEEPS.items():
    model, count = getattr(mj.models, name)(), len(*points.values())
    solves = first_and_warm(partial(mj.solve, model), 9)
    sweeps = first_and_warm(partial(mj.sweep, model, points=points, progress=False), 3)
    print(
        f"{name:12}{solves[0]:12.1f} s{solves[1] * 1e3:11.1f} ms{sweeps[0]:12.1f} s{sweeps[1] / count * 1e6:13.1f} us"
    )

print("Degenerate points, which the host settles one at a time")
DEGENERATE = {
    "3 by 3 table of small integers": (
        mj.Game.from_payoffs(lambda p: p["A"], lambda p: p["B"], params=dict.fromkeys("AB", np.eye(3))),
        dict(zip("AB", np.random.default_rng(0).integers(3, size=(2, 500, 3, 3)), strict=True)),
    ),
    "A safe arm that teaches nothing": (
        mj.Model(
            truth=lambda a, p: dist.Bernoulli(0.5 + (p["q"] - 0.5) * a),
            perceived=lambda theta, a, p: dist.Bernoulli(0.5 + (theta - 0.5) * a),
            payoff=lambda a, y, p: y,
            actions=mj.Finite([0, 1]),
            beliefs=mj.Interval(0.1, 0.9),
            params={"q": 0.7},
        ),
        {"q": np.linspace(0.55, 0.85, 100)},
    ),
    "A curve of prices": (
        mj.Model(
            truth=lambda a, p: dist.Normal(p["size"] * jnp.exp(-a / 4)),
            perceived=lambda theta, a, p: dist.Normal(theta[0] - theta[1] * a),
            payoff=lambda a, y, p: a * y,
            actions=mj.Interval(1, 8),
            beliefs=mj.Box([6, 0.5], [16, 3]),
            params={"size": 12.0},
        ),
        {"size": np.linspace(10, 13, 10)},
    ),
}
for name, (model, points) in DEGENERATE.items():
    first, warm = first_and_warm(partial(mj.sweep, model, points=points, progress=False), 3)
    print(f"{name:34}{first:8.1f} s{warm / len(next(iter(points.values()))) * 1e3:10.1f} ms a point")
