"""The user's data as columns of finite numbers and of labels. Every fault is named with its row."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from ..numerics.control import is_traced
from ..numerics.errors import ModelError
from ..output.cells import entries, named_leaves
from ..problem.parameters import unknown
from ..problem.sheets import read_sheet

MOST_ROWS = 5_000_000


class Table(NamedTuple):
    source: str
    rows: Sequence[Any]  # As the user knows them: the index of a data frame, or a spreadsheet's numbers.
    numbers: dict[str, Float[np.ndarray, " row"]]
    labels: dict[str, np.ndarray]

    def place(self, row: int) -> str:
        return f"{self.source}, row {np.asarray(self.rows[row : row + 1]).tolist()[0]!r}"

    def refuse(self, column: str, bad: Bool[np.ndarray, " row"], cause: Callable[[int], str]) -> None:
        if bad.any():
            others = f" In all, {bad.sum():,} rows have such a fault." * int(bad.sum() > 1)
            raise ModelError(f"{self.place(row := int(bad.argmax()))}, column {column!r}: {cause(row)}{others}")


def read_table(data: Any, numeric: Collection[str], labelling: Collection[str], decimal: str | None) -> Table:
    """Any of the `numeric` columns and all of the `labelling` ones. Another is an error, unless it starts with "#"."""
    import pandas as pd

    known = dict.fromkeys([*labelling, *numeric])
    if isinstance(data, str | PathLike):
        sheet = read_sheet(data, known)
        columns = {name: _whole_if_plain(cells) for name, cells in sheet.columns.items() if name in labelling}
        numbers = sheet.numbers([name for name in sheet.columns if name in numeric], decimal)
        table = Table(str(sheet.path), sheet.rows, numbers, {})
    else:
        columns = _columns(data, known)
        index = getattr(data, "index", None)
        rows: Any = index if index is not None and index.is_unique else range(len(next(iter(columns.values()))))
        table = Table("`data`" + " (counting from 0)" * (index is not None and rows is not index), rows, {}, {})
    if not 0 < len(table.rows) <= MOST_ROWS:
        raise ModelError(f"The data must have from 1 to {MOST_ROWS:,} rows, but has {len(table.rows):,}.")
    for name, cells in columns.items():
        table.refuse(name, pd.isna(cells), lambda _: "the value is missing. Fill it in, or remove the row yourself.")
        if name in numeric and name not in table.numbers:
            table.numbers[name] = _as_numbers(table, name, cells)
    for name, values in table.numbers.items():
        table.refuse(name, ~np.isfinite(values), lambda row, x=values: f"{x[row]} is not a finite number.")
    for name in labelling:
        if name not in columns:
            raise ModelError(f"The data has no column {name!r}, which `by`, `market` or `cluster` names.")
        table.labels[name] = columns[name]
    return table


def _whole_if_plain(cells: list[str]) -> np.ndarray:
    """Labels such as 7 become numbers, but 07 stays apart from 7."""
    if all(cell.isdecimal() and len(cell) < 19 and str(int(cell)) == cell for cell in cells):
        return np.array(cells, int)
    return np.array([cell or None for cell in cells], object)


def _as_numbers(table: Table, name: str, cells: np.ndarray) -> Float[np.ndarray, " row"]:
    import pandas as pd

    values: Any = np.full(len(cells), np.nan) if cells.dtype.kind in "mM" else pd.to_numeric(cells, errors="coerce")
    table.refuse(name, pd.isna(values) | np.iscomplex(values), lambda row: f"'{cells[row]}' is not a real number.")
    return values.real.astype(float)


def _flattened(name: str, given: Any) -> Iterator[tuple[str, np.ndarray]]:
    """A dict has named parts, a tuple of arrays has the players', and the later axes of an array are its entries."""
    if isinstance(given, Mapping) or (isinstance(given, tuple) and given and np.ndim(given[0])):
        for label, part in named_leaves(name, _listless(given)):
            yield from _flattened(label, part)
        return
    if np.ma.is_masked(given):
        given = np.where(given.mask, None, given.data)  # type: ignore
    try:
        cells = np.asarray(given)
        cells = np.array(list(cells)) if cells.dtype == object and cells.size and np.ndim(cells.flat[0]) else cells
    except (TypeError, ValueError):
        cells = np.zeros(())
    if not cells.ndim:
        raise ModelError(
            f"Column {name!r} must have a value, all of one shape, for each row. Put a constant in `params`."
        )
    # NumPy would turn a NaN among words into a word.
    yield from entries(name, np.array(given, object) if cells.dtype.kind == "U" else cells)


def _listless(parts: Any) -> Any:
    """A list is a column, which must not be taken for a tuple of players."""
    if isinstance(parts, Mapping):
        return {name: _listless(part) for name, part in parts.items()}
    return tuple(map(_listless, parts)) if isinstance(parts, tuple) else np.array(parts, object)


def _columns(data: Any, known: Collection[str]) -> dict[str, np.ndarray]:
    if not hasattr(data, "items"):
        raise ModelError(
            f"`data` must be a pandas data frame, a dict of arrays or the path of a CSV file: {type(data)}."
        )
    if isinstance(data, Mapping) and is_traced(list(data.values())):
        raise ModelError("estimate needs concrete data. For many data sets use `by`, and not jit or vmap.")
    columns = {}
    for header, given in data.items():
        for name, cells in () if str(header).startswith("#") else _flattened(str(header), given):
            if name not in known:
                hint = "To skip a column, leave it out or start its name with #."
                raise ModelError(f"{unknown(name, list(known)[:100], 'column')} {hint}")
            if name in columns:
                raise ModelError(f"The data has two columns for {name!r}.")
            columns[name] = cells
    if len(set((lengths := {name: len(cells) for name, cells in columns.items()}).values())) != 1:
        raise ModelError(f"The data needs columns of one length, but has {lengths or 'none'}.")
    return columns
