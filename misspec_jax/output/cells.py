"""Numbers as text, and named arrays as the columns of a table."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

_LONGEST = 12


def show(point: Any) -> str:
    """A number, or an array, tuple or dict of them, to six significant digits."""
    if point is None:
        return "none"
    if isinstance(point, dict):
        return "{" + ", ".join(f"{name}: {show(part)}" for name, part in point.items()) + "}"
    if not isinstance(point, tuple) and np.ndim(point) and len(point) > _LONGEST:
        return f"{show(point[:3])[:-1]}, ... {len(point):,} in all)"
    if isinstance(point, tuple) or np.ndim(point):
        return "(" + ", ".join(map(show, point)) + ")"
    return f"{np.asarray(point) + 0.0:.6g}"


def cell(value: Any) -> str:
    """For a reader. NaN is spelt out, as a blank could be taken for 0."""
    return show(value).replace("nan", "NaN") if isinstance(value, float | np.floating) else str(value)


def aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def named_leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """A dict's parts get names such as `belief_slope`, and a tuple's, which are players', such as `action[0]`."""
    if isinstance(value, Mapping):
        for key, part in value.items():
            yield from named_leaves(f"{name}_{key}" if name else str(key), part)
    elif isinstance(value, tuple | list):
        for seat, part in enumerate(value):
            yield from named_leaves(f"{name}[{seat}]", part)
    elif value is not None:
        yield name, value


def entries(name: str, values: Any, leading: int = 1) -> Iterator[tuple[str, np.ndarray]]:
    """An array for each entry past the leading axes, under a name such as `action[0]`."""
    values = np.asarray(values)
    return ((f"{name}{list(at) or ''}", values[..., *at]) for at in np.ndindex(values.shape[leading:]))


def framed(columns: Iterable[tuple[str, Any]]) -> "pd.DataFrame":
    """A user's name may be one of ours, so a repeated name gets an underscore."""
    import pandas as pd

    named: dict[str, Any] = {}
    for name, values in columns:
        while name in named:
            name += "_"
        named[name] = values
    return pd.DataFrame(named, copy=False)


def long_table(shape: tuple[int, ...], fields: Iterable[tuple[str, Any]]) -> "pd.DataFrame":
    """A row for each place in `shape`. Each field is a tree of arrays whose first axes broadcast to that."""
    return framed(
        (label, np.broadcast_to(x, shape).ravel())
        for field in fields
        for leaf in named_leaves(*field)
        for label, x in entries(*leaf, len(shape))
    )


def record(fields: Mapping[str, Any]) -> "pd.DataFrame":
    """A table of one row."""
    return long_table((), fields.items())


def flat(frame: "pd.DataFrame") -> "pd.DataFrame":
    """The named levels of the index become columns, and a column of arrays becomes one for each entry."""
    import pandas as pd

    def columns() -> Iterator[tuple[str, Any]]:
        for level, name in enumerate(frame.index.names):
            if name is not None or not isinstance(frame.index, pd.RangeIndex):
                yield str(name or ""), frame.index.get_level_values(level).to_numpy()
        for name, column in frame.items():
            values = column.to_numpy()
            if values.dtype == object and any(isinstance(x, np.ndarray) for x in values):
                ragged = pd.DataFrame([dict(entries(str(name), x, 0)) if np.ndim(x) else {name: x} for x in values])
                yield from (
                    (str(label), x.to_numpy(float)) for label, x in ragged.items() if label != name or x.count()
                )
            else:
                yield str(name), values

    return framed(columns())
