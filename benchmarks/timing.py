"""Time functions in turn, and print them beside the first."""

import statistics
import time

import jax


def timed(runs, rounds=7):
    """For each function its first time, its median time and its result. They take turns."""
    times, results = {name: [] for name in runs}, {}
    for _ in range(rounds + 1):
        for name, run in runs.items():
            start = time.perf_counter()
            results[name] = jax.block_until_ready(run())
            times[name].append(time.perf_counter() - start)
    return {name: (own[0], statistics.median(own[1:]), results[name]) for name, own in times.items()}


def report(title, timings):
    print(title)
    ours = next(iter(timings.values()))[1]
    for name, (first, warm, _) in timings.items():
        print(f"  {name:48} first {first:7.2f} s   warm {warm * 1e3:9.2f} ms   {warm / ours:8.2f} times ours")
