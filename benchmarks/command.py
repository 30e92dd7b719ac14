"""Time the first and a repeated run of each command, from an empty cache: `python benchmarks/command.py`."""

import os
import subprocess
import sys
import tempfile
import time

COMMANDS = [
    "--help",
    "models",
    "solve effort",
    "statics effort",
    "sweep effort --grid self_image=1:5:1000",
    "trace effort self_image=1:5",
    "simulate effort",
]


def timed(command, home):
    """The wall time, the CPU time and the output."""
    variables = {name: x for name, x in os.environ.items() if "COMPILATION_CACHE" not in name}
    variables |= {"HOME": home, "XDG_CACHE_HOME": home}
    wall, cpu = time.perf_counter(), sum(os.times()[2:4])
    output = subprocess.check_output([sys.executable, "-m", "misspec_cli", *command.split()], env=variables)
    return time.perf_counter() - wall, sum(os.times()[2:4]) - cpu, output


print(f"{'misspec':42}{'first (CPU)':>20}{'repeated (CPU)':>20}")
for command in COMMANDS:
    with tempfile.TemporaryDirectory() as home:
        runs = [timed(command, home) for _ in range(2)]
    assert runs[0][2] == runs[1][2]
    print(f"{command:42}" + "".join(f"{wall:10.1f} s ({cpu:4.1f}) " for wall, cpu, _ in runs), flush=True)
