"""Exports are read back with the standard library, and compared with the result itself."""

import csv
import io
import json
import os

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from helpers import follow, reduced

import misspec_jax as mj
from misspec_jax.batch import tables as sweep_tables
from misspec_jax.exporting import describe
from misspec_jax.output.files import replacing

HOSTILE = '=HYPERLINK("x") <b>50%</b> & \\input{y}_1'
BATTLE = mj.Game.from_payoffs(
    lambda p: jnp.diag(jnp.array([p["stake"], 1.0])), np.diag([1.0, 2.0]), params={"stake": 2.0, HOSTILE: [1.0, np.inf]}
)
BANDIT = mj.Model(
    truth=lambda a, p: dist.Bernoulli(0.5 + p["edge"] * a),
    perceived=lambda theta, a, p: dist.Bernoulli(0.5 + (theta - 0.5) * a),
    payoff=lambda a, y, p: 1.0 * y,
    actions=mj.Finite([0, 1]),
    beliefs=mj.Finite([0.4, 0.8]),
    params={"edge": 0.3, "unused": 7.0},
)


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


def exported(result, path, **options):
    mj.export(result, path, **options)
    return path.read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def found():
    return mj.solve(BATTLE, {"stake": 3.1})


@pytest.fixture(scope="module")
def swept():
    return mj.sweep(BATTLE, grid={"stake": [-1.0, np.nan, 3.1]}, derivatives="stake")


def test_csv_and_json_keep_every_bit_and_the_evidence(found):
    data, table = strict(found.to_json()), rows(found.to_csv())
    weights = [float(player.weights[1]) for item in found for player in item.players]
    assert [row["weights[1]"] for row in data["equilibria"]] == [float(row["weights[1]"]) for row in table] == weights
    assert (data["status"], data["coverage"], data["count"]) == ("OK", "ENUMERATED", 3)
    assert data["parameters"] == {"stake": 3.1, HOSTILE: [1.0, "Infinity"]}
    assert {(row["status"], row["coverage"], row["param_stake"]) for row in table} == {("OK", "ENUMERATED", "3.1")}
    assert table[0][f"param_{HOSTILE}[1]"] == "inf" and float(table[0]["regret"]) == 0


def test_an_empty_flagged_answer_keeps_its_status(found):
    empty = mj.Equilibria(found.stacked, *map(jnp.asarray, (0, mj.Status.INCOMPLETE, mj.Coverage.SAMPLED, 1, 1)))
    (row,) = rows(empty.to_csv())
    assert (row["equilibrium"], row["status"], row["count"]) == ("", "INCOMPLETE", "0")
    assert strict(empty.to_json())["equilibria"] == []
    assert "some may be missing" in empty.to_latex() and "some may be missing" in empty._repr_html_()


def test_names_stay_text(found, tmp_path):
    assert "<b>" not in found._repr_html_() and "&lt;b&gt;50%" in found._repr_html_()
    assert r"$<$b$>$50\%$<$/b$>$ \& \textbackslash{}input\{y\}\_1" in found.to_latex()
    frame = pd.DataFrame({HOSTILE: ["@sum", " -1+1", "θ"], "x": [-1.5e-9, np.nan, -np.inf]}, index=["[a]", "+b", "c"])
    assert list(csv.reader(io.StringIO(exported(frame, tmp_path / "a.csv")))) == [
        ["", f"'{HOSTILE}", "x"],
        ["[a]", "'@sum", "-1.5e-09"],
        ["'+b", "' -1+1", ""],
        ["c", "θ", "-inf"],
    ]
    assert [row["x"] for row in strict(exported(frame, tmp_path / "a.json"))["rows"]] == [-1.5e-9, None, "-Infinity"]
    latex = exported(frame, tmp_path / "a.tex")
    assert r"{[}a{]} & @sum & $-1.5 \times 10^{-9}$ \\" in latex and r"$\theta$" in latex


def test_a_file_is_replaced_only_if_asked_and_only_whole(found, tmp_path):
    (path := tmp_path / "table.CSV").write_text("precious")
    path.chmod(0o600)
    with pytest.raises(FileExistsError, match="overwrite"):
        found.to_csv(path)
    with pytest.raises(OSError, match="disk is full"), replacing(path, True) as draft:
        draft.write_text("half")
        raise OSError("The disk is full")
    assert path.read_text() == "precious" and os.listdir(tmp_path) == [path.name]
    assert len(rows(exported(found, path, overwrite=True))) == 6 and path.stat().st_mode & 0o777 == 0o600
    with pytest.raises(FileExistsError), replacing(raced := tmp_path / "raced.csv", False):
        raced.write_text("another writer's")
    assert raced.read_text() == "another writer's"


def test_bad_requests_name_their_cause(found, swept, tmp_path):
    with pytest.raises(mj.ModelError, match=r"\.csv, \.json, \.tex"):
        mj.export(found, tmp_path / "a.xlsx")
    with pytest.raises(FileNotFoundError, match="no folder"):
        mj.export(found, tmp_path / "missing" / "a.csv")
    with pytest.raises(mj.ModelError, match="The tables are: equilibria"):
        found.to_csv(table="events")
    with pytest.raises(mj.ModelError, match="must keep `status`"):
        mj.export(swept[["action"]], tmp_path / "a.csv")
    batch = jax.tree.map(lambda x: np.stack([x, x]), found)
    with pytest.raises(TypeError, match="vmap"):
        batch.to_json()
    assert batch._repr_html_() is None and not os.listdir(tmp_path)


def test_statics_have_a_row_for_each_derivative():
    table = mj.statics(BATTLE, {"stake": 3.0}, of="action", wrt="stake")
    (row,) = (x for x in rows(table.to_csv()) if (x["equilibrium"], x["quantity"]) == ("1", "action[1]"))
    # Player 1 takes her second action with probability stake / (1 + stake).
    assert [float(row[x]) for x in ("value", "derivative", "param_stake")] == pytest.approx([3 / 4, 1 / 16, 3])
    assert len(strict(table.to_json())["equilibria"]) == 6
    assert "0.0625" in table.to_latex(table="derivatives") and "0.0625" in table._repr_html_()


def test_a_sweep_has_a_row_for_each_equilibrium_and_each_empty_point(swept, tmp_path, monkeypatch):
    table = rows(whole := exported(swept, tmp_path / "whole.csv"))
    first = [(row["stake"], row["equilibrium"], row["status"]) for row in table if row["player"] == "0"]
    assert first == [("-1.0", "0", "OK"), ("", "", "INVALID"), *(("3.1", k, "OK") for k in "012")]
    assert float(table[-3]["d_action[stake]"]) == swept.d_action.values[2, 1, 1, 0] != 0
    monkeypatch.setattr(sweep_tables, "_BLOCK", 1)
    assert exported(swept, tmp_path / "blocks.csv") == whole
    assert len(strict(exported(swept, tmp_path / "a.json"))["equilibria"]) == len(table)
    assert "OK at 2, INVALID at 1" in exported(swept, tmp_path / "a.tex")
    (part,) = rows(exported(swept.isel(stake=2, equilibrium=1, player=1), tmp_path / "part.csv"))
    assert part == table[-3]


def test_simulations_and_posteriors_label_their_axes():
    run = mj.simulate(BANDIT, periods=20, times=[5], paths=3, grid={"edge": [-0.1, 0.3]})
    table = rows(run.to_csv())
    assert [table[-4][x] for x in ("edge", "path", "time", "status", "param_unused")] == ["0.3", "1", "5", "OK", "7.0"]
    assert [float(row["belief_weights[1]"]) for row in table] == run.belief_weights[..., 1].ravel().tolist()
    ends = {(row["edge"], row["at the end"]): row["median"] for row in strict(run.to_json(table="ends"))["ends"]}
    assert ends[0.3, "belief_mean"] == np.median(run.belief_mean[1, :, -1])
    data = strict(mj.posterior(BANDIT, 1, [[1], [0]]).to_json())
    assert [row["weight"] for row in data["particles"]] == pytest.approx([1 / 3, 2 / 3, 3 / 4, 1 / 4])
    assert [(row["history"], row["status"]) for row in data["moments"]] == [(0, "OK"), (1, "OK")]


def every_format(result):
    assert "<table>" in result._repr_html_() and r"\toprule" in result.to_latex()
    data = strict(result.to_json())
    assert len(rows(result.to_csv())) == len(next(x for x in data.values() if isinstance(x, list)))
    return data


@pytest.mark.slow
def test_traces_keep_their_events_and_fixed_parameters():
    # The equilibria solve a**2 = c - k.
    model = reduced(follow, lambda t, a, p: t - a - a**2 + p["c"] - p["k"], *[mj.Interval(-2, 2)] * 2, c=1, k=0.25, z=7)
    diagram = mj.trace(model, "c", (0, 1), seeds=8)
    data = every_format(diagram)
    assert [(x["kind"], x["value"]) for x in data["events"]] == [("fold", pytest.approx(0.25))]
    assert data["parameters"] == {"k": 0.25, "z": 7} and len(data["branches"]) == sum(map(len, diagram.branches))
    data = every_format(mj.trace_fold(diagram.events[0], "k", (0.1, 0.5)))
    assert [x["c"] for x in data["curve"]] == pytest.approx([x["k"] for x in data["curve"]])
    assert data["parameters"] == {"z": 7}


@pytest.mark.slow
def test_the_other_results():
    assert every_format(mj.welfare(BANDIT))["welfare"][0]["loss"] == pytest.approx(0.3)
    verdict = every_format(mj.check(BATTLE, weights=([1, 0], [0, 1])))["check"][0]
    assert (verdict["is_equilibrium"], verdict["best_reply[0]"]) == (False, 1)
    data = every_format(mj.signs(BATTLE, {"stake": (1, 3)}, of="action", points=8))
    assert [(x["positive"], x["negative"], x["lowest"]) for x in data["signs"]] == [(False, False, 0), (True, False, 0)]
    assert (data["unsettled"], data["parameters"]["stake"]) == (0, [1, 3])
    data = every_format(mj.calibrate(BATTLE, {"stake": (1, 5)}, targets={lambda e: e.action[1]: 0.8}, equilibrium=1))
    assert (data["outcome"], data["parameters"]["stake"]) == ("converged", pytest.approx(4))
    flow = mj.flow(BATTLE, starts=[([0.9, 0.1], [0.9, 0.1])])
    data = every_format(flow)
    assert [x["share"] for x in data["limits"]] == [1, 0, 0] and data["parameters"]["stake"] == 2
    assert [x["weights[0][0]"] for x in data["paths"]] == flow.paths[0].weights[0][:, 0].tolist()


def test_a_sweep_exports_a_matrix_that_was_not_swept():
    table = [[2.0, 0.0], [0.0, 1.0]]
    game = mj.Game.from_payoffs(lambda p: p["x"] * p["A"], lambda p: p["A"], params={"x": 1.0, "A": table})
    data = mj.sweep(game, grid={"x": [1.0, 2.0]})
    assert json.loads(data.param_A) == table
    assert describe(data).parameters["A"].tolist() == table
