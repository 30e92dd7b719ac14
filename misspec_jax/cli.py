"""The `misspec` command."""

import ast
import runpy
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from . import models
from .equilibrium.solve import solve
from .numerics.errors import ModelError
from .problem.game import Solvable
from .problem.parameters import unknown

INVALID, FLAGGED = 1, 3  # Exit codes. A malformed command line exits with 2.

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.callback()
def main() -> None:
    """Berk-Nash equilibria of misspecified models."""


@app.command("solve")
def solve_command(
    name: Annotated[str, typer.Argument(help=f"One of {', '.join(models.__all__)}; or path.py:name for your own.")],
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Set a parameter to a number, or to a list such as [1,2]."),
    ] = None,
) -> None:
    """Print every equilibrium of a model. Exits with 3 if the status is not OK."""
    try:
        params = dict(map(_setting, settings or []))
        found = solve(_own(name), params) if ":" in name or name.endswith(".py") else solve(_catalogued(name, params))
    except ModelError as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(INVALID) from error
    typer.echo(found)
    raise typer.Exit(FLAGGED if found.status else 0)


def _setting(text: str) -> tuple[str, Any]:
    key, _, value = text.partition("=")
    try:
        parsed = ast.literal_eval(value.strip())
    except (ValueError, SyntaxError):
        parsed = None
    if not isinstance(parsed, int | float | list):
        raise ModelError(f"--set needs KEY=VALUE with a number or a list, as in c=1.5 or v=[1,2], but got {text!r}.")
    return key.strip(), parsed


def _catalogued(name: str, params: dict[str, Any]) -> Solvable:
    if name not in models.__all__:
        raise unknown(name, models.__all__, "model")
    return getattr(models, name)(**params)


def _own(reference: str) -> Solvable:
    file, _, name = reference.rpartition(":")
    if not file or not name.isidentifier():
        raise ModelError(f"Name the model inside the file, as in model.py:model, but got {reference!r}.")
    path = Path(file).expanduser()
    if not path.is_file():
        raise ModelError(f"There is no file {file!r}.")
    sys.path.insert(0, str(path.resolve().parent))  # As when the file is run, it may import its neighbours.
    defined = runpy.run_path(str(path))
    if name not in defined:
        present = [key for key, value in defined.items() if isinstance(value, Solvable)]
        raise ModelError(f"{file} does not define {name!r}. Its models are: {', '.join(present) or 'none'}.")
    model = defined[name]() if callable(defined[name]) else defined[name]
    if not isinstance(model, Solvable):
        raise ModelError(f"{reference} must be a Model or a Game, or a function of no arguments that returns one.")
    return model
