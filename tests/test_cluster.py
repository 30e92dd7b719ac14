import os
import signal
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import cloudpickle
import distributed
import jax.numpy as jnp
import numpy as np
import pytest
from stored_cases import GRID, assert_same, build

import misspec_jax as mj
from misspec_jax.batch import pieces
from misspec_jax.equilibrium.many import tiles
from misspec_jax.equilibrium.plan import first_plan
from misspec_jax.numerics import devices

model = build()


@pytest.fixture(scope="module")
def client():
    """Workers cannot import the tests' modules, so those travel as a script's functions do."""
    sent = [sys.modules[name] for name in (__name__, "stored_cases", "helpers")]
    for module in sent:
        cloudpickle.register_pickle_by_value(module)
    loopback = dict(host="127.0.0.1", scheduler_port=0, dashboard_address=None)
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}  # Its health page needs a port all the same.
    with distributed.Client(n_workers=2, threads_per_worker=2, scheduler_kwargs=quiet, **loopback) as client:
        yield client
    for module in sent:
        cloudpickle.unregister_pickle_by_value(module)


def programs(model):
    """One for each depth of search."""
    return sum(isinstance(x, devices.Tiled) for x in model.problem.compiled.values())


def count_compiles():
    from misspec_jax.numerics.devices import Tiled

    Tiled.made, original = 0, Tiled.__init__

    def counted(*arguments, **options):
        Tiled.made += 1
        original(*arguments, **options)

    Tiled.__init__ = counted


def compiles():
    from misspec_jax.numerics.devices import Tiled

    return Tiled.made


@pytest.mark.slow
def test_workers_give_the_local_dataset_and_compile_once(client, tmp_path):
    client.run(count_compiles)
    fresh = build()
    found = mj.sweep(fresh, grid=GRID, client=client)
    assert not programs(fresh)
    assert_same(found, local := mj.sweep(fresh, grid=GRID))
    assert_same(mj.sweep(build(), grid=GRID, client=client, store=tmp_path / "run.zarr"), local)
    assert all(1 <= count <= programs(fresh) for count in client.run(compiles).values())


@pytest.mark.slow
def test_a_killed_worker_loses_nothing(client, monkeypatch):
    points, span, victims = {"feedback": np.linspace(0, 0.8, 30_000)}, pieces.Blocks.span, []
    processes = client.run(os.getpid)

    def kill_a_worker(blocks, number):
        if not victims:
            victims.append(max(processes, key=lambda x: len(client.processing()[x]) + len(client.has_what()[x])))
            os.kill(processes[victims[0]], signal.SIGKILL)
        return span(blocks, number)

    monkeypatch.setattr(pieces.Blocks, "span", kill_a_worker)
    assert_same(mj.sweep(model, points=points, client=client), mj.sweep(model, points=points))
    assert victims and victims[0] not in client.nthreads()


@pytest.mark.slow
def test_a_model_that_differs_on_the_workers_or_cannot_reach_them_is_refused(client):
    with pytest.raises(mj.ModelError, match="model on a worker differs"):
        mj.sweep(replace(model, utility=lambda theta, a, p: a * (theta - 1 / os.getpid())), grid=GRID, client=client)
    lock = threading.Lock()
    with pytest.raises(mj.ModelError, match="cannot be sent"):
        mj.sweep(replace(model, utility=lambda theta, a, p: a * (theta - lock.locked())), grid=GRID, client=client)


def test_a_client_must_be_one():
    with pytest.raises(mj.ModelError, match="must be an open dask"):
        mj.sweep(model, grid=GRID, client="scheduler")


def test_tiles_are_cut_to_fit_the_memory(monkeypatch):
    def make():
        return devices.Tiled(lambda x: jnp.outer(x, np.arange(128)), lambda size: (np.zeros(size),), 4096)

    assert make().size == 4096
    monkeypatch.setattr(devices, "memory", lambda: 2**20)
    assert make().size == 128  # The largest whose results take no more than a fifth.


def test_tiles_grow_with_the_memory_if_there_are_points_to_fill_them(monkeypatch):
    problem = mj.models.monopolist().problem
    plan = first_plan(problem, (False, False), 4)

    def size(memory, points):
        for module in (devices, tiles):
            monkeypatch.setattr(module, "memory", lambda: memory)
        return tiles.tile_size(problem, plan, points)

    assert size(2**34, 10**8) == 4 * size(2**32, 10**8) == 128 * size(2**34, 1)


@pytest.mark.slow
def test_tiles_are_spread_over_all_devices():
    code = """
import jax, numpy as np, misspec_jax as mj
from stored_cases import assert_same, assert_same_run, build
from misspec_jax.numerics.devices import Tiled
from test_store import learner

used, on = set(), Tiled._on
def watched(self, *arguments):
    def call(*inputs):
        result = program(*inputs)
        used.update(jax.tree.leaves(result)[0].devices())
        return result
    program = on(self, *arguments)
    return program if arguments[1:] else call
Tiled._on = watched

model = build()
for run, compare in (
    (lambda: mj.sweep(model, points={"feedback": np.linspace(0, 0.8, 20_000)}), assert_same),
    (lambda: mj.simulate(learner, periods=20, paths=400), assert_same_run),
):
    used.clear()
    spread = run()
    assert used == set(jax.devices()) and len(used) == 3
    used.clear()
    with jax.default_device(jax.devices()[1]):
        compare(run(), spread)
    assert used == {jax.devices()[1]}
"""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parent, env=environment, check=True, timeout=400)


@pytest.mark.slow
def test_a_plain_sweep_loads_nothing_for_stores_or_clusters():
    code = """
import sys, misspec_jax as mj
assert not {"dask", "xarray"} & set(sys.modules)
mj.sweep(mj.models.coin(), grid={"heads": [0.3]})
assert not {"zarr", "distributed"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=300)
