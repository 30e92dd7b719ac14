"""What a result says about itself, from which every format is written."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from ..numerics.errors import ModelError
from .cells import cell, flat, show

if TYPE_CHECKING:
    import pandas as pd

# A table is made when it is asked for. A large one comes in blocks of rows, which have the same columns.
Table = Callable[[], "pd.DataFrame | Iterable[pd.DataFrame]"]


class Document(NamedTuple):
    heading: str
    evidence: Mapping[str, Any]  # Numbers and words that hold for the whole result, such as its status.
    parameters: Mapping[str, Any]  # Those that do not vary by row.
    tables: Mapping[str, Table]  # For programs, in full. The first is the main one.
    brief: Mapping[str, Table] | None = None  # For readers, if they get other tables.

    @property
    def readable(self) -> Mapping[str, Table]:
        return self.tables if self.brief is None else self.brief

    @property
    def notes(self) -> list[str]:
        evidence = ", ".join(f"{name} = {cell(x)}" for name, x in self.evidence.items())
        parameters = ", ".join(f"{name} = {show(x)}" for name, x in self.parameters.items())
        return [f"{title}: {text}." for title, text in (("Evidence", evidence), ("Parameters", parameters)) if text]

    def only(self, table: str | None) -> "Document":
        if table is None:
            return self
        if table not in (known := {**self.readable, **self.tables}):
            raise ModelError(f"There is no table {table!r}. The tables are: {', '.join(known)}.")
        return self._replace(tables={table: known[table]}, brief={table: self.readable.get(table, known[table])})


def blocks(table: Table) -> Iterable["pd.DataFrame"]:
    import pandas as pd

    made = table()
    return map(flat, [made] if isinstance(made, pd.DataFrame) else made)
