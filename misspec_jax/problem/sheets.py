"""Tables as people and spreadsheets save them: cells of text under known column names, and the numbers in them."""

import csv
import io
import json
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from os import PathLike
from pathlib import Path

import numpy as np
from jaxtyping import Float

from ..numerics.errors import ModelError
from .parameters import unknown

_SEPARATORS = "\t;,|"  # The comma is late, so that a lone column keeps its decimal commas.
_HEADER_ROWS = 100
_MARKS = {".": "point", ",": "comma"}
_NUMBERS = {
    mark: re.compile(
        rf"(?P<sign>[-+]?)(?=[{mark}]?\d)"
        rf"(?P<whole>\d*|[1-9]\d{{0,2}}(?P<group>[{other}'\u2019 \xa0\u2009\u202f])\d{{3}}(?:(?P=group)\d{{3}})*)"
        rf"(?:[{mark}](?P<fraction>\d*))?(?:[eE](?P<power>[-+]?\d{{1,4}}))?(?P<percent>\s?%)?"
    )
    for mark, other in (".,", ",.")
}


def _number(text: str, mark: str) -> float | None:
    """The value of a cell if `mark` is the decimal mark, or None if it then is no number."""
    text = text.replace("\u2212", "-")
    if not (parts := _NUMBERS[mark].fullmatch(text)):
        return float(text) if re.fullmatch("[-+]?inf(inity)?", text.lower()) else None
    whole, power = parts["whole"].replace(parts["group"] or " ", ""), int(parts["power"] or 0)
    value = float(f"{parts['sign']}{whole}.{parts['fraction'] or 0}e{power - 2 * bool(parts['percent'])}")
    return value if math.isfinite(value) else None


def _is_number(text: str) -> bool:
    return any(_number(text, mark) is not None for mark in _MARKS)


def _fault(path: Path, row: int, column: str, cause: str) -> ModelError:
    hint = " The file is in an older encoding: save it as CSV UTF-8." * ("\ufffd" in cause)
    return ModelError(f"{path}, row {row}, column {column}: {cause}{hint}")


@dataclass(frozen=True)
class Sheet:
    path: Path
    columns: dict[str, list[str]]  # By the expected name that each header stands for.
    rows: list[int]  # The number of each row, as a spreadsheet shows it.
    has_semicolons: bool  # As where the decimal mark is a comma.

    def _cells(self, names: Iterable[str]) -> Iterator[tuple[str, int, str]]:
        return ((name, row, x) for name in names for row, x in zip(self.rows, self.columns[name], strict=True))

    def _fault(self, name: str, row: int, cause: str) -> ModelError:
        return _fault(self.path, row, repr(name), cause)

    def _mark(self, names: Sequence[str]) -> str:
        """The decimal mark that the cells themselves show. A cell such as 1,234 shows none, and needs the others."""
        shown: dict[str, tuple[str, int, str]] = {}
        doubtful: dict[str, tuple[str, int, str]] = {}
        is_grouped = False
        for cell in self._cells(names):
            fits = [mark for mark in _MARKS if _number(cell[2], mark) is not None]
            present = [mark for mark in _MARKS if mark in cell[2]]
            if len(fits) == 1:
                shown.setdefault(fits[0], cell)
                is_grouped |= present != fits
            elif fits and present:
                doubtful.setdefault(present[0], cell)
        if len(shown) > 1:
            (mark, (name, row, text)), (other, second) = shown.items()
            cause = f"{second[2]!r} has a decimal {_MARKS[other]}, but {text!r} in row {row}, column {name!r}, has a "
            raise self._fault(*second[:2], f"{cause}decimal {_MARKS[mark]}. Use one of them throughout.")
        mark = next(iter(shown), None if self.has_semicolons else ".")
        for seen, (name, row, text) in doubtful.items():
            if seen != mark and not is_grouped:
                cause = f"{text!r} could be {text.replace(seen, '.')} or {text.replace(seen, '')}."
                raise self._fault(name, row, f"{cause} Name the decimal mark: --decimal point, or --decimal comma.")
        return mark or "."

    def numbers(
        self, names: Sequence[str] | None = None, decimal: str | None = None
    ) -> dict[str, Float[np.ndarray, " row"]]:
        """These columns, or all, as numbers. `decimal` is "." or ",", and is by default read from the cells."""
        if decimal not in (None, *_MARKS):
            raise ModelError(f"`decimal` must be '.' or ',', not {decimal!r}.")
        names = list(self.columns) if names is None else names
        mark = decimal or self._mark(names)

        def read(name: str, row: int, text: str) -> float:
            if (value := _number(text, mark)) is None:
                cause = f"{text!r} is not a number" + f" with a decimal {_MARKS[mark]}" * _is_number(text)
                raise self._fault(name, row, f"{cause}." if text else "the cell is empty. Give it a number.")
            return value

        return {name: np.array([read(*cell) for cell in self._cells([name])]) for name in names}


def _plain(name: str) -> str:
    """Without case, spaces, hyphens and underscores, which people vary."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def _records(text: str, separator: str, strict: bool = False) -> Iterator[list[str]]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True, strict=strict)
    return ([cell.strip() for cell in record] for record in reader)


def _find_header(text: str, known: dict[str, list[str]]) -> tuple[str, int]:
    """The separator and the row that give the most expected names; without any, the most cells of text."""

    def merit(cells: list[str]) -> tuple[int, int]:
        matches = sum(_plain(cell) in known for cell in cells)
        others = sum(bool(cell) and not _is_number(cell) for cell in cells) - matches
        return matches, -others if matches else others * (not any(map(_is_number, cells)))

    top = text[: csv.field_size_limit()]
    merits = {
        (separator, index): merit(cells)
        for separator in _SEPARATORS
        for index, cells in enumerate(islice(_records(top, separator), _HEADER_ROWS))
        if any(cells)
    }
    return max(merits, key=lambda place: (merits[place], -place[1]))


def _column_name(header: str, known: dict[str, list[str]], kind: str) -> str:
    meant = known.get(_plain(header), [])
    if not meant:
        raise unknown(header, [name for names in known.values() for name in names][:100], kind)
    if header not in meant and len(meant) > 1:
        raise ModelError(f"{header!r} could be {' or '.join(map(repr, meant))}. Spell it exactly.")
    return header if header in meant else meant[0]


def _read_records(path: Path, known: dict[str, list[str]]) -> tuple[list[list[str]], str, int]:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}.") from error
    # UTF-8, 16 or 32. The letters of an older encoding do no harm in a title or a note.
    if "\0" in (text := data.decode(json.detect_encoding(data), "replace")):
        raise ModelError(f"{path} is not a text file. In a spreadsheet, save it as CSV UTF-8.")
    if not re.search(r"\w", text):
        raise ModelError(f"{path} is empty.")
    separator, top = _find_header(text, known)
    records: list[list[str]] = []
    try:
        records.extend(_records(text, separator, strict=True))
    except csv.Error as error:
        raise ModelError(f"{path}, row {len(records) + 1}: a quotation mark is out of place ({error}).") from error
    return records, separator, top


def read_sheet(path: str | PathLike[str], expected: Iterable[str], kind: str = "column") -> Sheet:
    """The table under the row that names the most of `expected`. Any other column is an error.

    Skipped are titles above the header, empty rows and columns, columns whose name starts with "#", and a first column
    without a name that counts the rows, as pandas and R write.
    """
    path, known = Path(path).expanduser(), {}
    for name in expected:
        known.setdefault(_plain(name), []).append(name)
    records, separator, top = _read_records(path, known)
    header, body = records[top], {row: cells for row, cells in enumerate(records[top + 1 :], top + 2) if any(cells)}
    if all(_is_number(cell) for cell in header if cell):
        raise ModelError(f"{path} has no header. Put the name of each {kind} in a row above the numbers.")
    for row, cells in enumerate(records[:top], 1):
        if any(map(_is_number, cells)) and all(_is_number(x) or _plain(x) in known for x in cells if x):
            raise ModelError(f"{path}, row {row}: there are values above the header, which is in row {top + 1}.")
    columns = {}
    for place in range(max(map(len, records[top:]))):
        name, cells = "".join(header[place : place + 1]), ["".join(x[place : place + 1]) for x in body.values()]
        if not name:
            counts = place == 0 and any(cells == [str(k + start) for k in range(len(cells))] for start in (0, 1))
            for row, cell in ((row, cell) for row, cell in zip(body, cells, strict=True) if cell and not counts):
                hint = " Name the column, or put a number with a comma in quotes." * (separator == ",")
                raise ModelError(f"{path}, row {row}: {cell!r} is in column {place + 1}, which has no name.{hint}")
        elif name.startswith("#") and not place and _plain(name[1:]) in known:  # NumPy marks its headers so.
            raise _fault(path, top + 1, "1", f"{name!r} may be a header or a note. Remove the #, or the column.")
        elif not name.startswith("#") or _plain(name) in known:
            try:
                name = _column_name(name, known, kind)
            except ModelError as error:
                hint = "To skip a column, start its name with #."
                raise _fault(path, top + 1, str(place + 1), f"{error} {hint}") from error
            if name in columns:
                raise ModelError(f"{path}, row {top + 1}: there are two columns for {name!r}.")
            columns[name] = cells
    if not body or not columns:
        raise ModelError(f"{path} has no values under its header, which is in row {top + 1}.")
    return Sheet(path, columns, list(body), separator == ";")
