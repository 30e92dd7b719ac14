import errno
import json
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr
from helpers import reduced
from stored_cases import GRID, assert_same, assert_same_run, build
from zarr.storage import LocalStore

import misspec_jax as mj
from misspec_jax.batch import pieces
from misspec_jax.batch.fields import Fields
from misspec_jax.equilibrium.many import search
from misspec_jax.equilibrium.many.crew import Crew
from misspec_jax.equilibrium.many.points import read_points
from misspec_jax.equilibrium.plan import BRISK, FINE
from misspec_jax.learning import simulate as simulating
from misspec_jax.storage import store as storing

model = build()


@pytest.fixture(scope="module")
def expected():
    data = mj.sweep(model, grid=GRID)
    assert data["count"].max("base").values.tolist() == [1, 1, 1, 3]
    return data


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    mj.sweep(model, grid=GRID, store=(path := tmp_path_factory.mktemp("stores") / "run.zarr"))
    return path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.zarr"


def contents(folder):
    return {x: x.read_bytes() for x in folder.rglob("*") if x.is_file()}


def spy(monkeypatch, module, name, before=lambda calls: None):
    calls, original = [], getattr(module, name)

    def counted(*arguments):
        before(len(calls))
        calls.append(arguments)
        return original(*arguments)

    monkeypatch.setattr(module, name, counted)
    return calls


def interrupt(at):
    return lambda calls: calls == at and signal.raise_signal(signal.SIGINT)


def assert_partial(path, expected, rows):
    data = xr.open_zarr(path).load()
    done, rest = data.isel(feedback=slice(rows)), data.isel(feedback=slice(rows, None))
    xr.testing.assert_identical(done.isel(equilibrium=0), expected.isel(feedback=slice(rows), equilibrium=0))
    assert all((x == -1).all() if x.dtype.kind == "i" else x.isnull().all() for x in rest.values())


def test_a_stored_sweep_is_the_local_one_and_is_not_solved_twice(expected, finished, monkeypatch):
    before, searches = contents(finished), spy(monkeypatch, pieces, "_search")
    assert_same(mj.sweep(build(), grid=GRID, store=str(finished)), expected)
    xr.testing.assert_identical(xr.open_zarr(finished), expected)
    assert not searches and contents(finished) == before


def test_the_format_is_the_one_in_the_manual(finished):
    """Stores that users hold must stay readable: a change here needs a new format number, and a reader for this one."""
    manifest = json.loads((finished / "misspec.json").read_text())
    assert {"misspec-jax", "jax", "zarr", "python"} < manifest.pop("versions")[0].keys()
    assert len(manifest.pop("fingerprint")) == 64 and manifest.pop("files")["3"]["action"] == 3
    assert manifest == {
        "kind": "sweep",
        "format": 1,
        "inputs": {
            "axes": {"dims": ["feedback", "base"], "index": None},
            "swept values": {"feedback": "[0.0, 0.1, 0.2, 0.8]", "base": str(GRID["base"].tolist())},
            "parameters": {"cost": "0.4"},
            "options": {"derivatives": [], "branches": None},
        },
        "chunks": [1, 5],
        "finished": True,
    }


def test_only_a_large_result_stays_on_disk(expected, finished, path, monkeypatch):
    small = mj.sweep(model, grid=GRID, store=shutil.copytree(finished, path))
    monkeypatch.setattr(storing, "_LOADED", 0)
    large = mj.sweep(model, grid=GRID, store=path)
    assert_same(large.copy(deep=True), expected)
    shutil.rmtree(path / "action" / "c")
    assert_same(small, expected)
    assert large.action.isnull().all()


def test_ctrl_c_keeps_the_finished_blocks(expected, path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        spy(patch, pieces, "_search", interrupt(2))
        mj.sweep(model, grid=GRID, store=path)
    assert_partial(path, expected, 2)
    searches = spy(monkeypatch, pieces, "_search")
    assert_same(mj.sweep(model, grid=GRID, store=path), expected)
    assert len(searches) == 2


@pytest.mark.parametrize(
    ("key", "rows"), [("base/c/0", 0), ("regret/c/1/0/0", 1), ("status/c/2/0", 2), ("welfare/zarr.json", 3)]
)
def test_a_full_disk_leaves_no_half_block(expected, path, monkeypatch, key, rows):
    original = LocalStore.set

    async def write(self, name, value):
        if name == key and (rows < 3 or (path / "status/c/2/0").exists()):  # The last fails as the arrays grow.
            raise OSError(errno.ENOSPC, "No space left on device")
        await original(self, name, value)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="the same call will go on"):
        patch.setattr(LocalStore, "set", write)
        mj.sweep(model, grid=GRID, store=path)
    if rows:
        assert_partial(path, expected, rows)
    assert_same(mj.sweep(model, grid=GRID, store=path), expected)
    xr.testing.assert_identical(xr.open_zarr(path), expected)


def test_a_lost_file_is_made_again(expected, finished, path, monkeypatch):
    (shutil.copytree(finished, path) / "action/c/3/0/2").unlink()
    (path / "count/c/0/0").write_bytes(b"")
    searches = spy(monkeypatch, pieces, "_search")
    assert_same(mj.sweep(model, grid=GRID, store=path), expected)
    assert len(searches) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (dict(model=build(1.0 + 1e-12)), "another model"),
        (dict(grid=GRID | {"feedback": [0.0, 0.1, 0.3, 0.8]}), r"`feedback` is \[0.0, 0.1, 0.2, 0.8\] there"),
        (dict(grid=dict(reversed(GRID.items()))), "other axes"),
        (dict(grid=None, points={"base": [0.1]}), "other axes"),
        (dict(params={"cost": 0.45}), "`cost` is 0.4 there, and 0.45 here"),
        (dict(derivatives="cost"), "`derivatives`"),
        (dict(branches=True), "`branches`"),
    ],
)
def test_another_call_is_refused(finished, arguments, message):
    before = contents(finished)
    with pytest.raises(mj.ModelError, match=message):
        mj.sweep(**dict(model=model, grid=GRID, store=finished) | arguments)
    assert contents(finished) == before


@pytest.mark.parametrize(
    ("change", "release", "message"),
    [
        (dict(format=2), {}, "format 2.*Upgrade"),
        (dict(format=None), {}, "damaged"),
        (dict(fingerprint="0"), {"jax": "0.9"}, "install jax==0.9"),
        (dict(finished=False), {"misspec-jax": "0.0.1"}, "install misspec-jax==0.0.1"),
    ],
)
def test_stores_of_other_releases(finished, path, change, release, message):
    manifest = json.loads((file := shutil.copytree(finished, path) / "misspec.json").read_text())
    file.write_text(json.dumps(manifest | change | {"versions": [manifest["versions"][0] | release]}))
    with pytest.raises(mj.ModelError, match=message):
        mj.sweep(model, grid=GRID, store=path)


def test_what_is_not_ours_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").write_text("Chapter 1")
    for store, message in (
        (tmp_path, "not a store"),
        (tmp_path / "thesis.tex", "not a store"),
        (3, "must be the path"),
    ):
        with pytest.raises(mj.ModelError, match=message):
            mj.sweep(model, grid=GRID, store=store)
    assert contents(tmp_path) == {tmp_path / "thesis.tex": b"Chapter 1"}


def test_a_second_writer_is_refused(expected, path, monkeypatch):
    def intrude(calls):
        with pytest.raises(mj.ModelError, match="Another process or thread is writing"):
            mj.sweep(model, grid=GRID, store=path)

    searches = spy(monkeypatch, pieces, "_search", intrude)
    assert_same(mj.sweep(model, grid=GRID, store=path), expected)
    assert searches


@pytest.mark.parametrize("index", [list("abc"), pd.date_range("2020", periods=3), [(0, "a"), (0, "b"), (1, "a")]])
def test_a_data_frame_keeps_its_index(path, index):
    frame = pd.DataFrame({"feedback": [0.8, np.nan, 0.0], "base": 0.1}, pd.Index(index))
    assert_same(mj.sweep(model, points=frame, store=path), mj.sweep(model, points=frame))
    np.testing.assert_array_equal(xr.open_zarr(path).coords["feedback"], frame.feedback)
    with pytest.raises(mj.ModelError, match="`index`"):
        mj.sweep(model, points=frame.reset_index(drop=True), store=path)


def test_names_that_would_share_a_folder_are_refused(path):
    clashing = replace(model, params={**model.params, "Base": 0.0})
    with pytest.raises(mj.ModelError, match="'Base' and 'base' would share"):
        mj.sweep(clashing, grid={"base": [0.1], "Base": [0.1]}, store=path)


@pytest.mark.thorough
def test_earlier_blocks_are_padded_for_a_later_mixture(path):
    def plants(theta, a, p):
        return a * (theta - 1) - p["bump"] * (a - 0.5) ** 2 * (a - 2) ** 2 - (1 - p["bump"]) * a**2

    mixing = reduced(plants, lambda t, a, p: t - 2 + a, mj.Interval(0, 2.5), mj.Finite([0.9, 1, 1.1]), bump=0.0)
    points = {"bump": [0.0, 0.0, 0.0, 1.0]}
    local = mj.sweep(mixing, points=points)
    assert local.sizes["atom"] == 2 and (local.weights[0, 0] == [1, 0]).all()
    assert_same(mj.sweep(mixing, points=points, store=path), local)


@pytest.mark.slow
def test_blocks_start_from_the_search_with_which_a_local_sweep_ends(monkeypatch):
    """The first search is brisk, unless a fine one finds more at the pilot's points."""
    effort, points = mj.models.effort(), {"ability": np.linspace(0.5, 1, 17_000)}
    where = read_points(effort.params, None, points, None)
    fixed = {name: x for name, x in effort.params.items() if name not in points}
    crew = Crew(effort, pieces.Job(fixed, Fields(()), where.size))
    for extra, wanted in ((0, BRISK), (1, FINE)):
        monkeypatch.setattr(search, "_fine_counts", lambda _, __, index, n=1 + extra: np.full(len(index), n))
        searches = spy(monkeypatch, search, "search_from")
        mj.sweep(effort, points=points)
        local = searches[-1][1]
        assert pieces.Pieces(effort.problem, crew, where).first == local and local[1] == wanted


learner = mj.Model(
    truth=lambda a, p: dist.Bernoulli(p["time"]),
    perceived=lambda theta, a, p: dist.Bernoulli(theta["low"] + theta["gain"] * a),
    payoff=lambda a, y, p: y - 0.15 * a,
    actions=mj.Finite([0, 1]),
    beliefs=mj.Product(low=mj.Finite([0.2, 0.4]), gain=mj.Finite([0.1, 0.3])),
    params={"time": 0.5},
)


def test_simulations_resume_and_refuse(path, finished, monkeypatch):
    call = dict(periods=30, paths=1100, grid={"time": [0.3, 0.6]}, times=[5])
    monkeypatch.setattr(simulating, "threads", lambda: 8)
    local = mj.simulate(learner, **call)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        spy(patch, simulating, "run_paths", interrupt(3))
        mj.simulate(learner, **call, store=path)
    assert xr.open_zarr(path).status.max("path").values.tolist() == [0, -1]
    runs = spy(monkeypatch, simulating, "run_paths")
    assert_same_run(mj.simulate(learner, **call, store=path), local)
    assert sum(len(arguments[-1]) for arguments in runs) == 1100
    np.testing.assert_array_equal(
        xr.open_zarr(path).belief_mean_low.sel(param_time=0.6, time=5), local.belief_mean["low"][1, :, 0]
    )
    for change, message in (
        (dict(key=1), "`key`"),
        (dict(periods=31), "`times`"),
        (dict(paths=1101), "`paths`"),
        (dict(anticipated=True), "`anticipated`"),
        (dict(prior=[1, 2, 3, 4]), "another model"),
        (dict(store=finished), "holds a sweep"),
    ):
        with pytest.raises(mj.ModelError, match=message):
            mj.simulate(learner, **call | {"store": path} | change)


@pytest.mark.slow
def test_a_game_with_derivatives_and_an_array_parameter(path):
    game = mj.Game.from_payoffs(
        lambda p: jnp.diag(p["stakes"]) @ np.eye(2, 3), [[1, 0, 0.1], [0, 1, 0.1]], params={"stakes": [1, 1]}
    )
    call = dict(grid={"stakes": [[1, -1], [2, -1], [1, 2]]}, derivatives="stakes")
    assert_same(mj.sweep(game, **call, store=path), local := mj.sweep(game, **call))
    xr.testing.assert_identical(xr.open_zarr(path), local)


@pytest.mark.slow
def test_branch_labels_are_stored(path):
    effort, call = mj.models.effort(), dict(grid={"ability": [0.5, 1.0]}, branches=True)
    assert_same(mj.sweep(effort, **call, store=path), mj.sweep(effort, **call))


@pytest.mark.slow
def test_a_simulated_game_is_stored(path):
    game, call = mj.models.effort_game(), dict(periods=5, paths=3, particles=32)
    assert_same_run(mj.simulate(game, **call, store=path), mj.simulate(game, **call))


@pytest.mark.slow
def test_a_killed_writer_holds_its_lock_no_longer_and_loses_one_block(expected, path, monkeypatch):
    code = """
import sys, pathlib, stored_cases, misspec_jax as mj
rename = pathlib.Path.replace
def stalling(source, target):
    if target == pathlib.Path(sys.argv[1], "regret/c/2/0/0").resolve():
        print(flush=True)
        sys.stdin.read()
    return rename(source, target)
pathlib.Path.replace = stalling
mj.sweep(stored_cases.build(), grid=stored_cases.GRID, store=sys.argv[1])
"""
    pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", code, path], cwd=Path(__file__).parent, **pipes) as writer:
        assert writer.stdout.readline()
        with pytest.raises(mj.ModelError, match="Another process"):
            mj.sweep(model, grid=GRID, store=path)
        writer.kill()
    for name in ("status", "count"):
        assert (xr.open_zarr(path)[name] < 0).all("base").values.tolist() == [False, False, True, True]
    searches = spy(monkeypatch, pieces, "_search")
    assert_same(mj.sweep(model, grid=GRID, store=path), expected)
    assert len(searches) == 2
