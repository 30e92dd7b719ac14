"""Names for the entries of parameters and quantities, such as `precision[CNN]`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..numerics.errors import ModelError
from ..problem.game import Solvable
from ..problem.parameters import unknown

_MOST_COLUMNS = 20_000  # More than a spreadsheet has.

Entry = tuple[str, tuple[int, ...]]  # A parameter, and an index that is empty for all of it.


def entry_names(model: Solvable, name: str, shape: tuple[int, ...]) -> list[str]:
    if not shape:
        return [name]
    rows = model.labels.get(name, range(shape[0]))
    if len(rows) != shape[0]:
        raise ModelError(f"`labels` has {len(rows)} names for {name!r}, which has {shape[0]} rows.")
    return [f"{name}[{', '.join(map(str, (row, *at)))}]" for row in rows for at in np.ndindex(shape[1:])]


def column_names(model: Solvable) -> list[str]:
    """The names by which a column of a table sets a scalar parameter, or an entry of an array."""
    names = []
    for name, value in model.params.items():
        if not value.ndim:
            names.append(name)
        elif value.size <= _MOST_COLUMNS:
            names += [*entry_names(model, name, value.shape), *(f"{name}{list(at)}" for at in np.ndindex(value.shape))]
    return list(dict.fromkeys(names))


def read_entry(model: Solvable, label: Any) -> Entry:
    if isinstance(label, str) and label in model.params:
        return label, ()
    name = str(label).partition("[")[0]
    if name not in model.params:
        raise unknown(label, model.params)
    shape = model.params[name].shape
    for names in (entry_names(model, name, shape), [f"{name}{list(at)}" for at in np.ndindex(shape)]):
        if shape and label in names:
            return name, tuple(map(int, np.unravel_index(names.index(label), shape)))
    raise unknown(label, entry_names(model, name, shape)[:20], "entry name")


def read_entries(model: Solvable, labels: Sequence[str] | str | None) -> tuple[Entry, ...]:
    """All parameters, if none is named."""
    labels = list(model.params) if labels is None else [labels] if isinstance(labels, str) else labels
    entries = tuple(dict.fromkeys(read_entry(model, label) for label in labels))
    if not sum(model.params[name][at].size for name, at in entries):
        raise ModelError("There is no parameter to vary. Declare some in the model's `params`, and name at least one.")
    return entries


def names_of(model: Solvable, entries: Sequence[Entry]) -> list[str]:
    def own(name: str, at: tuple[int, ...]) -> list[str]:
        names = entry_names(model, name, shape := model.params[name].shape)
        return [names[np.ravel_multi_index(at, shape)]] if at else names

    return [label for entry in entries for label in own(*entry)]


def gathered(p: Mapping[str, Any], entries: Sequence[Entry]) -> Any:
    """The entries as one vector."""
    parts = [p[name][at].reshape(-1) for name, at in entries]
    return next((x for x in parts if not isinstance(x, np.ndarray)), parts[0]).__array_namespace__().concat(parts)


def scattered(p: Mapping[str, Any], entries: Sequence[Entry], vector: Any) -> dict[str, Any]:
    """The parameters, with the entries read from a vector."""
    xp, changed, start = vector.__array_namespace__(), dict(p), 0
    for name, at in entries:
        old = changed[name]
        if at:
            place = np.arange(old.size).reshape(old.shape) == np.ravel_multi_index(at, old.shape)
            changed[name], start = xp.where(place, vector[start], old), start + 1
        else:
            changed[name], start = vector[start : start + old.size].reshape(old.shape), start + old.size
    return changed


def read_ranges(model: Solvable, ranges: Any, field: str) -> tuple[tuple[Entry, ...], np.ndarray, np.ndarray]:
    """From a dict of (low, high) by parameter: the entries, and their bounds as vectors."""
    if not isinstance(ranges, Mapping) or not ranges:
        raise ModelError(f"`{field}` must be a dict from parameter names to (low, high), but is {ranges!r}.")
    entries, ends = tuple(read_entry(model, label) for label in ranges), []
    for (label, given), (name, at) in zip(ranges.items(), entries, strict=True):
        try:
            low, high = (np.broadcast_to(np.asarray(x, float), model.params[name][at].shape).ravel() for x in given)
        except (TypeError, ValueError):
            low = high = np.array([np.nan])
        if not (np.isfinite(high - low) & (low < high)).all():
            raise ModelError(
                f"The range of {label!r} must be (low, high), finite and with low below high, not {given!r}."
            )
        ends.append([low, high])
    low, high = np.concatenate(ends, 1)
    return entries, low, high
