"""Sweeps at scale: `python benchmarks/scale.py gpu | store | cluster`.

gpu      The rates of a sweep and of learning on all of JAX's accelerators, against two cores of the same machine.
store    The time and the peak memory of ten million points, written to a store in a temporary folder.
cluster  A sweep on two local workers, against the same sweep without them.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

TARGET = 100
POINTS, PATHS = {"cpu": 200_000, "device": 8_000_000}, {"cpu": 256, "device": 32_768}


def rates(kind):
    """Points a second, and periods of a path a second. Compiling is not counted."""
    if kind == "cpu":
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    import jax
    import learning
    import ours
    from timing import timed
    from workload import points

    if kind == "device" and jax.default_backend() == "cpu":
        raise SystemExit('JAX sees no GPU, so there is nothing to measure. Install it with: pip install "jax[cuda12]"')
    runs = {
        "sweep": partial(ours.beliefs, points(POINTS[kind])),
        "learning": partial(learning.last_actions, learning.effort, paths=PATHS[kind]),
    }
    timings, work = timed(runs, rounds=3), {"sweep": POINTS[kind], "learning": PATHS[kind] * learning.PERIODS}
    if abs(timings["learning"][2].mean() - 1) > 0.006:
        raise SystemExit("The paths do not end at the equilibrium.")
    found = {name: work[name] / warm for name, (_, warm, _) in timings.items()}
    checked = ours.beliefs(points(2000))
    print(json.dumps({"devices": [x.device_kind for x in jax.devices()], "rates": found, "beliefs": checked.tolist()}))


def gpu():
    import numpy as np

    def measure(kind, **environment):
        done = subprocess.run(
            [sys.executable, __file__, "rates", kind], env=os.environ | environment, stdout=subprocess.PIPE
        )
        return sys.exit(done.returncode) if done.returncode else json.loads(done.stdout)

    device, cpu = measure("device"), measure("cpu", JAX_PLATFORMS="cpu")
    np.testing.assert_allclose(device["beliefs"], cpu["beliefs"], atol=1e-8, rtol=0)
    print(", ".join(device["devices"]))
    for name, rate in device["rates"].items():
        slow = cpu["rates"][name]
        print(
            f"  {name:9}{rate:15,.0f} a second, against {slow:,.0f} on two cores: {rate / slow:.0f}x (target {TARGET}x)"
        )


def store():
    import numpy as np
    import ours

    grid = {"c": np.linspace(0.8, 1.2, 100), "k": np.linspace(1, 2, 100), "d": np.linspace(-0.5, 0.8, 1000)}
    with tempfile.TemporaryDirectory() as folder:
        for call in ("first call, compiling included", "second call"):
            start = time.perf_counter()
            data = ours.mj.sweep(ours.promised, grid=grid, store=Path(folder, "run.zarr"), progress=False)
            print(f"{call}: {time.perf_counter() - start:.1f} s")
        assert not data.status.any()
        sizes = [x.stat().st_size for x in Path(folder).rglob("*") if x.is_file()]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"{data.status.size:,} points: peak memory {peak / 1e9:.2f} GB, Dataset {data.nbytes / 1e9:.2f} GB")
    print(f"on disk {sum(sizes) / 1e9:.2f} GB in {len(sizes):,} files")


def cluster():
    import ours
    from distributed import Client
    from timing import report, timed
    from workload import points

    sweep = partial(ours.mj.sweep, ours.build(False, True), points=points(200_000), progress=False)
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        timings = timed({"in this process": sweep, "on two workers": partial(sweep, client=client)}, rounds=3)
    assert timings["in this process"][2].identical(timings["on two workers"][2])
    report("200,000 points, with the global search", timings)


if __name__ == "__main__":
    parts = {"gpu": gpu, "store": store, "cluster": cluster, "rates": rates}
    if len(sys.argv) < 2 or sys.argv[1] not in parts:
        raise SystemExit(__doc__)
    parts[sys.argv[1]](*sys.argv[2:])
