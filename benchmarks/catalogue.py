"""Time `solve` and `sweep` on each catalogue model, compiling apart from running: `python benchmarks/catalogue.py`."""

import time
from functools import partial

import numpy as np

import misspec_jax as mj

SWEEPS = {
    "effort": {"self_image": np.linspace(1.1, 5, 100_000)},
    "assessment": {"misperception": np.linspace(-0.3, 0.3, 100_000)},
    "monopolist": {"low_price_sales": np.linspace(33.5, 35, 20_000)},
    "trade": {"buyer_values": np.linspace([2, 4, 7], [2, 4, 11], 2_500)},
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
