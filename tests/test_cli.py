import pytest
from typer.testing import CliRunner

from misspec_jax.cli import app

OWN = """
import misspec_jax as mj
model = mj.Model(
    utility=lambda t, a, p: a * (t - p["cost"]),
    divergence=lambda t, a, p: (t - 1) ** 2,
    actions=mj.Finite([0, 7]),
    beliefs=mj.Finite([1, 2]),
    params={"cost": 0.0},
)
"""


def run(*arguments):
    return CliRunner().invoke(app, ["solve", *arguments])


def test_catalogue_model_to_six_digits():
    result = run("effort", "--set", "self_image=2", "--set", "returns=1")
    assert result.exit_code == 0
    assert result.output.splitlines()[2].split()[:4] == ["0", "0.618034", "0.618034", "stable"]


def test_own_model_with_a_continuum(tmp_path):
    (tmp_path / "my model.py").write_text(OWN)
    result = run(f"{tmp_path / 'my model.py'}:model", "--set", "cost=1")
    assert result.exit_code == 0
    assert result.output.count("in continuum 0") == 2
    assert "Its models are: model" in run(f"{tmp_path / 'my model.py'}:other").output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["efort"], "Did you mean 'effort'"),
        (["effort", "--set", "abilty=1"], "Did you mean 'ability'"),
        (["effort", "--set", "ability=1,5"], "KEY=VALUE"),
        (["missing.py:model"], "no file"),
        (["missing.py"], "model.py:model"),
    ],
)
def test_errors_are_one_clear_line(arguments, message):
    result = run(*arguments)
    assert result.exit_code == 1
    assert message in result.output and len(result.output.splitlines()) == 1
