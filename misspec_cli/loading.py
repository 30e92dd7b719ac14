"""A model from the catalogue, or from the user's file."""

import runpy
import sys
import traceback
from pathlib import Path
from typing import Any

from misspec_jax import ModelError, models
from misspec_jax.problem.game import Solvable
from misspec_jax.problem.parameters import override, unknown


def is_own(reference: str) -> bool:
    return ":" in reference or reference.endswith(".py")


def load(reference: str, settings: dict[str, Any]) -> tuple[Solvable, dict[str, Any]]:
    """The model, and the `params` that it does not hold yet. A catalogue entry is built from the settings."""
    if is_own(reference):
        override((model := _own(reference)).params, settings)
        return model, settings
    if reference not in models.__all__:
        raise unknown(reference, models.__all__, "model")
    return getattr(models, reference)(**settings), {}


def _own(reference: str) -> Solvable:
    file, _, name = reference.rpartition(":")
    if not file or not name.isidentifier():
        raise ModelError(f"Name the model inside the file, as in model.py:model, but got {reference!r}.")
    path = Path(file).expanduser()
    if not path.is_file():
        raise ModelError(f"There is no file {file!r}.")
    sys.path.insert(0, str(path.resolve().parent))  # As when the file is run, it may import its neighbours.
    try:
        defined = runpy.run_path(str(path))
        model = defined[name]() if callable(defined.get(name)) else defined.get(name)
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        cause = error if isinstance(error, ModelError) else f"{type(error).__name__}: {error}"
        raise ModelError(f"{file}{f', line {lines[-1]}' if lines else ''}: {cause}") from error
    if name not in defined:
        present = [key for key, value in defined.items() if isinstance(value, Solvable)]
        raise ModelError(f"{file} does not define {name!r}. Its models are: {', '.join(present) or 'none'}.")
    if not isinstance(model, Solvable):
        raise ModelError(f"{reference} must be a Model or a Game, or a function of no arguments that returns one.")
    return model
