"""Settings, ranges and grids, from the words of a command."""

import ast
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from misspec_jax import ModelError
from misspec_jax.batch.point_file import read_point_file
from misspec_jax.batch.sweep import MOST_POINTS
from misspec_jax.problem.game import Solvable
from misspec_jax.problem.parameters import as_array
from misspec_jax.statics.labels import read_entry, scattered


def _pairs(texts: Sequence[str] | None, option: str, form: str) -> dict[str, str]:
    pairs = {}
    for text in texts or ():
        name, _, value = map(str.strip, text.partition("="))
        if not name or not value:
            raise ModelError(f"{option} needs {form}, but got {text!r}.")
        if name in pairs:
            raise ModelError(f"{option} names {name!r} twice.")
        pairs[name] = value
    return pairs


def _literal(text: str) -> Any:
    """None unless it is a number, a word, or a list or dict. A bare 1,5 may be a decimal comma, and is no list."""
    if re.fullmatch(r"[-+]?inf", text):
        return float(text)
    try:
        value = ast.literal_eval(text.title() if text in ("true", "false") else text)
    except (ValueError, SyntaxError, TypeError):
        return text if text.isidentifier() else None
    return value if isinstance(value, int | float | str | list | dict) else None


def read_settings(texts: Sequence[str] | None) -> dict[str, Any]:
    settings = {}
    for name, text in _pairs(texts, "--set", "NAME=VALUE").items():
        if (value := _literal(text)) is None:
            raise ModelError(f"--set needs NAME=VALUE with a number such as 1.5 or a list such as [1,2], not {text!r}.")
        settings[name] = value
    return settings


def with_entries(model: Solvable, params: dict[str, Any], entries: dict[str, Any]) -> dict[str, Any]:
    """`params`, with single entries of arrays set, as by cost[0]=2."""
    params = dict(params)
    for label, value in entries.items():
        name, at = read_entry(model, label)
        if name in params and np.shape(params[name]) != model.params[name].shape:
            raise ModelError(f"--set gives {name!r} the wrong shape. It has {model.params[name].shape}.")
        if (number := as_array(label, value)).ndim:
            raise ModelError(f"--set {label} is one entry, and needs one number.")
        params |= scattered({name: as_array(name, params.get(name, model.params[name]))}, [(name, at)], number[None])
    return params


def read_names(texts: Sequence[str] | None) -> list[str] | None:
    """Commas part names, but not inside brackets, as in cost[0, 1]."""
    return [name.strip() for text in texts for name in re.split(r",(?![^\[]*\])", text)] if texts else None


def _numbers(text: str, count: int, form: str) -> list[float]:
    try:
        numbers = [float(part) for part in text.split(":")]
    except ValueError:
        numbers = []
    if len(numbers) != count or not all(map(math.isfinite, numbers)):
        raise ModelError(f"Expected {form}, with finite numbers, but got {text!r}.")
    return numbers


def read_span(text: str) -> tuple[str, tuple[float, float]]:
    ((name, ends),) = _pairs([text], "trace", "NAME=LOW:HIGH").items()
    low, high = _numbers(ends, 2, "NAME=LOW:HIGH")
    return name, (low, high)


def _axis(name: str, text: str) -> np.ndarray:
    if isinstance(listed := _literal(text), list):
        return as_array(name, listed)
    low, high, count = _numbers(text, 3, "--grid NAME=LOW:HIGH:COUNT or NAME=[1,2,5]")
    if count % 1 or not 1 + (low != high) <= count <= MOST_POINTS:
        raise ModelError(f"In --grid {name}={text}, the last number is a count from 2 to {MOST_POINTS:,}, not a step.")
    return np.linspace(low, high, int(count))


def read_sweep(model: Solvable, grid: Sequence[str] | None, points: str | None, decimal: str | None) -> dict[str, Any]:
    """`grid` or `points` for `sweep` and `simulate`, or neither."""
    if points is not None:
        return {"points": read_point_file(model, points, decimal and {"point": ".", "comma": ","}[decimal])}
    axes = {}
    for label, text in _pairs(grid, "--grid", "NAME=LOW:HIGH:COUNT").items():
        (name, at), values = read_entry(model, label), _axis(label, text)
        if name in axes:
            raise ModelError(f"A grid has one axis for {name!r}. To vary several of its entries, use --points.")
        axes[name] = [scattered(model.params, [(name, at)], x[None])[name] for x in values] if at else values
    return {"grid": axes} if axes else {}
