"""The methods by which a result is exported, and shown in a notebook."""

from .data import as_csv, as_json
from .document import Document
from .files import Location, replacing, suffix_of
from .typeset import as_html, as_latex

FORMATS = {".csv": as_csv, ".json": as_json, ".tex": as_latex}


def save(document: Document, path: Location, overwrite: bool, suffix: str | None = None) -> None:
    pieces = FORMATS[suffix or suffix_of(path, FORMATS)](document)
    with replacing(path, overwrite) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        file.writelines(pieces)


class Exportable:
    """Each method returns its text, or writes it to `path`, which must not exist unless `overwrite` is true."""

    @property
    def _is_concrete(self) -> bool:
        """False under `jit`, and for a batch from `vmap`."""
        return True

    def _document(self) -> Document:
        raise NotImplementedError

    def _export(self, suffix: str, path: Location | None, table: str | None, overwrite: bool) -> str | None:
        document = document_of(self).only(table)
        return "".join(FORMATS[suffix](document)) if path is None else save(document, path, overwrite, suffix)

    def to_csv(self, path: Location | None = None, *, table: str | None = None, overwrite: bool = False) -> str | None:
        """The main table, or `table`, to full precision, with the evidence and the parameters as columns."""
        return self._export(".csv", path, table, overwrite)

    def to_json(self, path: Location | None = None, *, table: str | None = None, overwrite: bool = False) -> str | None:
        """The evidence, the parameters and every table, or only `table`, to full precision."""
        return self._export(".json", path, table, overwrite)

    def to_latex(
        self, path: Location | None = None, *, table: str | None = None, overwrite: bool = False
    ) -> str | None:
        """Tables for a paper, with the evidence and the parameters below them."""
        return self._export(".tex", path, table, overwrite)

    def _repr_html_(self) -> str | None:
        return "".join(as_html(self._document())) if self._is_concrete else None


def document_of(result: Exportable) -> Document:
    if not result._is_concrete:
        raise TypeError("A result under jit, or a batch from vmap, cannot be exported. For many points use `sweep`.")
    return result._document()
