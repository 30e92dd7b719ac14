"""`export`: any result as a file."""

from typing import Any

from .batch.tables import sweep_document
from .output.document import Document
from .output.exportable import Exportable, document_of, save
from .output.files import Location


def describe(result: Any) -> Document:
    if isinstance(result, Exportable):
        return document_of(result)
    import pandas as pd
    import xarray as xr

    if isinstance(result, xr.Dataset):
        return sweep_document(result)
    if isinstance(result, pd.DataFrame):
        return Document("", {str(name): x for name, x in result.attrs.items()}, {}, {"rows": lambda: result})
    raise TypeError(f"A {type(result).__name__} cannot be exported. Give a whole result, or a data frame.")


def export(result: Any, path: Location, *, table: str | None = None, overwrite: bool = False) -> None:
    """Write a result, a sweep's Dataset or a data frame, with its evidence, as `.csv`, `.json` or `.tex`.

    Args:
        table: Which of the result's tables. By default CSV has the main one, and JSON has all.
        overwrite: Whether an existing file may be replaced. It is kept until the new one is complete.
    """
    save(describe(result).only(table), path, overwrite)
