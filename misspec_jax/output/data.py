"""CSV and JSON: every row, to full precision."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from typing import Any

import numpy as np

from .cells import entries, framed
from .document import Document, blocks

FORMAT = 1
_MOST_REPEATED = 100  # Entries of a parameter that are worth a column each.
_FORMULA = re.compile(r"[\t\r\n]|\s*[-+=@\uff0b\uff0d\uff1d\uff20]")


def _strict(value: Any) -> Any:
    """JSON has no NaN or infinity. The one is a missing value, and the other a word that Python and JavaScript read."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None if math.isnan(value) else "-" * (value < 0) + "Infinity"
    if isinstance(value, Mapping):
        return {str(name): _strict(x) for name, x in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(x) for x in value]
    return _strict(value.tolist()) if hasattr(value, "tolist") else value


def strict_json(value: Any) -> str:
    return json.dumps(_strict(value), allow_nan=False, default=str)


def as_json(document: Document) -> Iterator[str]:
    """An object with the evidence, the parameters, and for each table a list of rows, one to a line."""
    versions = {name: version(name) for name in ("misspec-jax", "jax")}
    head = {"format": FORMAT, **document.evidence, "parameters": document.parameters, "versions": versions}
    yield "{\n" + ",\n".join(f"  {strict_json(name)}: {strict_json(value)}" for name, value in head.items())
    for name, table in document.tables.items():
        yield f",\n  {strict_json(name)}: ["
        comma = ""
        for block in blocks(table):
            names = list(block.columns)
            for row in block.itertuples(index=False, name=None):
                yield f"{comma}\n    {strict_json(dict(zip(names, row, strict=True)))}"
                comma = ","
        yield "\n  ]"
    yield "\n}\n"


def _inert(value: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def as_csv(document: Document) -> Iterator[str]:
    """The main table, with the evidence and the parameters in further columns. Without rows, they get one."""
    for number, block in enumerate(blocks(next(iter(document.tables.values())))):
        block = block if len(block) or number else block.reindex([0])
        columns = [*block.items(), *document.evidence.items()]
        for name, value in document.parameters.items():
            if np.size(value) <= _MOST_REPEATED:
                columns += [(label, float(x)) for label, x in entries(f"param_{name}", value, 0)]
            else:
                columns.append((f"param_{name}", ["" if number else strict_json(value), *[""] * (len(block) - 1)]))
        frame = framed((str(name), x) for name, x in columns)
        for name in frame.select_dtypes(exclude=["number", "bool"]):
            frame[name] = np.array(list(map(_inert, frame[name])), object)
        header = [_inert(name) for name in frame.columns] if not number else False
        yield frame.to_csv(index=False, header=header, lineterminator="\r\n")
