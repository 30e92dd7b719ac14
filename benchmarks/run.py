"""Print each measure of the sweep beside its peer: `python benchmarks/run.py`. It needs the extra `bench`."""

import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import jax
import numpy as np
import ours
import peer_optimistix
import peer_scalar
from workload import NODES, points

POINTS, SCIPY_POINTS, ROUNDS = 102_400, 300, 7
MEMORY = """
import ours, workload
def peak():
    return int(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1]) * 1024
data = ours.mj.sweep(ours.promised, points=workload.points(1_000_000), progress=False)
print(peak(), data.nbytes)
"""


def in_new_process(code):
    start = time.perf_counter()
    output = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parent, check=True, stdout=subprocess.PIPE)
    return time.perf_counter() - start, output.stdout.split()


def require_equal(name, found, reference):
    """The peers miss two equilibria that lie in one cell of their scan. Nothing else may differ."""
    cells = np.searchsorted(NODES, reference)
    hidden = (cells[:, 1] == cells[:, 2]) & ~np.isnan(reference[:, 2])
    same = np.isclose(found, reference, atol=1e-8, rtol=0, equal_nan=True).all(1)
    if not (same | hidden).all():
        raise SystemExit(f"{name} disagrees at {(~same & ~hidden).sum()} points")
    return (~same).sum()


def time_sweeps():
    """Microseconds a point: the median of rounds in which every solver takes its turn, after one that compiles."""
    solvers = {
        "single_peaked": (ours.beliefs, POINTS),
        "with derivatives": (partial(ours.beliefs, derivatives=("c", "k", "d")), POINTS),
        "global": (partial(ours.beliefs, model=ours.build(False, True)), POINTS),
        "global, in argmax too": (partial(ours.beliefs, model=ours.build(False, False)), POINTS),
        "Optimistix": (peer_optimistix.beliefs, POINTS),
        "Numba": (peer_scalar.with_numba, POINTS),
        "SciPy": (peer_scalar.with_scipy, SCIPY_POINTS),
    }
    everything, times = points(POINTS), {name: [] for name in solvers}
    reference = ours.beliefs(everything)
    for turn in range(ROUNDS + 1):
        for name, (solver, count) in solvers.items():
            part = {key: x[:count] for key, x in everything.items()}
            start = time.perf_counter()
            found = solver(part)
            times[name].append((time.perf_counter() - start) / count * 1e6)
            missed = require_equal(name, found, reference[:count])
            if turn == 0 and missed:
                print(f"{name} misses a close pair at {missed} of {count:,} points")
    return {name: np.median(x[1:]) for name, x in times.items()}


def count_recompiles():
    compiles = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, _, **__: compiles.append(event) if event.endswith("backend_compile_duration") else None
    )
    for count in (7, 3_000, 50_001):
        ours.beliefs({name: 0.99 * x for name, x in points(count).items()})
    return len(compiles)


def main():
    def report(measure, mine, peer, theirs, ratio, target):
        print(f"{measure:36}{mine:>10}   {peer:18}{theirs:>10}   {ratio:>7}   {target}")

    print(f"JAX {jax.__version__} on {jax.default_backend()}, {peer_optimistix.CORES} cores, {POINTS:,} points")
    us = time_sweeps()
    fastest = min("Optimistix", "Numba", key=us.get)
    report("Measure", "Ours", "Peer", "Theirs", "Ratio", "Target")
    for name, peer, target in (
        ("single_peaked", fastest, "2x"),
        ("single_peaked", "Numba", ""),
        ("global", "SciPy", "50x"),
        ("global, in argmax too", "SciPy", "50x"),
    ):
        report(
            f"Sweep, {name}", f"{us[name]:.2f} us", peer, f"{us[peer]:.2f} us", f"{us[peer] / us[name]:.2f}x", target
        )
    plain, sloped = us["single_peaked"], us["with derivatives"]
    report(
        "Sweep with all derivatives",
        f"{sloped:.2f} us",
        "the sweep without",
        f"{plain:.2f} us",
        f"{sloped / plain:.2f}",
        "at most 1.5",
    )

    first = "import {0}, workload; {0}.beliefs(workload.points({1}))"
    runs = [[in_new_process(first.format(name, POINTS))[0] for name in ("ours", "peer_optimistix")] for _ in range(3)]
    mine, theirs = np.median(runs, axis=0)
    report(
        "First answer in a new process", f"{mine:.1f} s", "Optimistix", f"{theirs:.1f} s", f"{theirs / mine:.2f}x", "1x"
    )
    report("Compiles for new values and sizes", count_recompiles(), "", "", "", "0")
    peak, result = (int(x) / 1e9 for x in in_new_process(MEMORY)[1])
    report(
        "Peak memory, a million points",
        f"{peak:.2f} GB",
        "the result",
        f"{result:.2f} GB",
        f"+{peak - result:.2f}",
        "at most +1",
    )


if __name__ == "__main__":
    main()
