import csv
import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from misspec_cli import request
from misspec_cli.app import app

OWN = """
import jax.numpy as jnp, numpy as np, numpyro.distributions as dist
import misspec_jax as mj
print("Loading my models")
model = mj.Model(
    utility=lambda t, a, p: a * (t - p["cost"]),
    divergence=lambda t, a, p: (t - 1) ** 2,
    actions=mj.Finite([0, 7]),
    beliefs=mj.Finite([1, 2]),
    params={"cost": 0.0, "spare": [1.0, 2.0]},
)
battle = mj.Game.from_payoffs(
    lambda p: jnp.diag(jnp.array([p["stake"], 1.0])), np.diag([1.0, 2.0]), params={"stake": 2.0}
)
def bandit():
    return mj.Model(
        truth=lambda a, p: dist.Bernoulli(p["chance"]),
        perceived=lambda theta, a, p: dist.Bernoulli(theta),
        payoff=lambda a, y, p: a * (y - 0.3),
        actions=mj.Finite([0, 1]),
        beliefs=mj.Finite([0.0, 1.0]),
        params={"chance": 1.0},
    )
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("own.py").write_text(OWN)


def run(command, code=0):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def rows(path):
    with open(path) as file:
        return list(csv.DictReader(file))


def test_catalogue_model_to_six_digits():
    result = run("solve effort --set self_image=2 --set returns=1")
    assert result.stdout.splitlines()[2].split()[:4] == ["0", "0.618034", "0.618034", "stable"]


def test_models_and_their_parameters():
    assert "Example 3.3" in json.loads(run("models --json").stdout)["monopolist"]
    assert ["self_image", "3"] in [line.split() for line in run("models effort").stdout.splitlines()]
    assert json.loads(run("models own.py:battle --json").stdout)["parameters"] == {"stake": 2}


def test_own_model_to_json_and_files():
    Path("a.csv").write_text("old")
    data = json.loads(run("solve own.py:model --set cost=1 --json -o a.csv -o a.tex --overwrite").stdout)
    assert [x["action"] for x in data["equilibria"]] == [float(x["action"]) for x in rows("a.csv")] == [0, 7]
    assert (data["model"], data["parameters"]["cost"]) == ("own.py:model --set cost=1", 1)
    assert Path("a.tex").read_text().count("in continuum 0") == 2


def test_statics_of_named_quantities():
    data = json.loads(run("statics own.py:battle --of action,welfare --wrt stake --json").stdout)
    slopes = {x["quantity"]: x["derivative"] for x in data["statics"] if x["equilibrium"] == 1}
    assert slopes == pytest.approx({"action[0]": 0, "action[1]": 1 / 9, "welfare[0]": 1 / 9, "welfare[1]": 0})


def test_a_file_of_points_is_the_same_sweep_as_a_grid():
    entry = json.loads(run("solve own.py:model --set spare=[3,4] --set spare[1]=7 --json").stdout)
    assert entry["parameters"]["spare"] == [3, 7]
    run("sweep own.py:model --grid cost=0.5:1.5:2 --set spare=[3,4] -o grid.csv --plot grid.png")
    Path("points.csv").write_text("My costs\nCost;\n0,5;\n1,5;\n", "utf-16")
    assert "2 points" in run("sweep own.py:model --points points.csv --set spare=[3,4] -o listed.csv").stdout
    for table in map(rows, ("grid.csv", "listed.csv")):
        assert [(x["cost"], x["action"], x["param_spare[1]"]) for x in table] == [
            ("0.5", "7.0", "4.0"),
            ("1.5", "0.0", "4.0"),
        ]
    assert Path("grid.png").read_bytes().startswith(b"\x89PNG")


def test_an_incomplete_answer_is_delivered_with_its_own_code():
    run("sweep own.py:battle --grid stake=[1,1e999] --derivatives stake -o a.csv", code=3)
    table = rows("a.csv")
    assert (float(table[3]["d_action[stake]"]), table[-1]["status"]) == (pytest.approx(1 / 4), "INVALID")
    # Neither a certain success nor a certain failure explains a fair coin.
    result = run("simulate own.py:bandit --grid chance=[1,0.5] --periods 50 --paths 2 --seed 4 --json", code=3)
    assert [json.loads(result.stdout)[x] for x in ("worst_status", "seed")] == ["IMPOSSIBLE", 4]


def test_a_failed_write_loses_no_other_output(monkeypatch):
    def save(document, path, overwrite, real=request.save):
        if path == "a.csv":
            raise OSError(errno.ENOSPC, "No space left on device")
        real(document, path, overwrite)

    monkeypatch.setattr(request, "save", save)
    result = run("solve own.py:battle -o a.csv -o b.csv", code=1)
    assert "3 equilibria" in result.stdout and "a.csv was not written" in result.stderr and len(rows("b.csv")) == 6


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("solve efort", "Did you mean 'effort'"),
        ("solve effort --set abilty=1", "Did you mean 'ability'"),
        ("solve effort --set ability=1,5", "a number such as 1.5"),
        ("solve effort --set ability=high", "must be a real number"),
        ("solve effort --set ability=1 --set ability=2", "twice"),
        ("solve assessment --set preset=powr", "Did you mean 'power'"),
        ("solve missing.py:model", "no file"),
        ("solve missing.py", "model.py:model"),
        ("solve own.py:other", "Its models are: model, battle"),
        ("solve quits.py:model", "quits.py, line 2: SystemExit"),
        ("solve quits.py:model -o taken.csv", "add --overwrite"),
        ("solve quits.py:model -o a.xlsx", ".csv, .json, .tex"),
        ("solve quits.py:model --plot missing/a.png", "no folder"),
        ("sweep effort --points taken.csv -o taken.csv --overwrite", "holds the points"),
        ("sweep effort --points missing.csv", "Cannot read missing.csv"),
        ("sweep effort --grid returns=1:2:0.1", "not a step"),
        ("sweep effort --grid returns=1:2", "LOW:HIGH:COUNT"),
        ("sweep effort --grid returns=1:2:3 --set returns=1", "both swept and fixed"),
        ("sweep own.py:model --grid spare[0]=1:2:2 --grid spare[1]=1:2:2", "use --points"),
        ("sweep effort --grid returns=1:2:2 --grid ability=1:2:2 --grid self_image=1:2:2 --plot a.png", "has 3"),
        ("trace effort returns", "NAME=LOW:HIGH"),
    ],
)
def test_errors_are_one_clear_line(command, message):
    Path("quits.py").write_text("import sys\nsys.exit(0)")
    Path("taken.csv").write_text("returns\n1\n")
    result = run(command, code=1)
    assert message in result.stderr.splitlines()[-1] and not result.stdout
    assert Path("taken.csv").read_text() == "returns\n1\n"


def test_a_malformed_command():
    assert "either --grid or --points" in run("sweep effort", code=2).stderr


def process(*arguments, **variables):
    variables |= {"HOME": os.getcwd(), "XDG_CACHE_HOME": os.path.abspath("cache")}
    inherited = {name: x for name, x in os.environ.items() if "COMPILATION_CACHE" not in name}
    command = [sys.executable, "-m", "misspec_cli", *arguments]
    return subprocess.run(command, env=inherited | variables, capture_output=True, text=True, check=True)


def test_help_does_not_import_jax():
    result = process("sweep", "--help", PYTHONPROFILEIMPORTTIME="1")
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "--grid" in result.stdout and "typer" in imported and not imported & {"jax", "numpy"}


@pytest.mark.skipif(sys.platform != "linux", reason="The folder is elsewhere")
def test_a_cache_that_others_can_write_is_not_used():
    (shared := Path("cache/misspec_jax")).mkdir(parents=True)
    shared.chmod(0o777)
    assert "other users can write" in process("--help").stderr and not os.listdir(shared)


@pytest.mark.slow
def test_compiled_code_is_reused_but_never_stale():
    def solved():
        result = process("solve", "own.py:battle", "--json", JAX_EXPLAIN_CACHE_MISSES="1")
        mixed = json.loads(result.stdout)["equilibria"][2]
        return mixed["weights[0]"], "PERSISTENT COMPILATION CACHE MISS" in result.stderr

    assert [solved(), solved()] == [(pytest.approx(2 / 3), True), (pytest.approx(2 / 3), False)]
    Path("own.py").write_text(OWN.replace("[1.0, 2.0]),", "[1.0, 3.0]),"))
    assert solved() == (pytest.approx(3 / 4), True)
    entries = list(Path().rglob("*-cache"))
    assert entries[0].parent.stat().st_mode & 0o777 == 0o700
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:50])
    assert solved()[0] == pytest.approx(3 / 4) and not entries[0].exists()


@pytest.mark.slow
def test_traces_simulations_stores_and_figures():
    run("trace own.py:battle stake=-1:2 --seeds 8 --table events -o events.csv --plot trace.svg")
    assert [float(x["value"]) for x in rows("events.csv")][:1] == pytest.approx([0], abs=1e-8)
    assert "median_arrival" in run("simulate own.py:bandit --periods 20 --paths 2 --plot fan.pdf").stdout
    grid = "--grid cost=0.5:1.5:2 --grid spare[1]=[5,6] --store run.zarr"
    run(f"sweep own.py:model {grid} --plot map.png -o a.csv")
    assert [x["spare_value[1]"] for x in rows("a.csv")] == ["5.0", "6.0"] * 2 and Path("run.zarr").is_dir()
    run("solve own.py:model --plot solve.png")
    run("statics own.py:battle --plot statics.png")
    assert all(Path(x).stat().st_size > 1000 for x in ("trace.svg", "fan.pdf", "map.png", "solve.png", "statics.png"))
