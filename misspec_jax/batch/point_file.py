"""The points of a sweep, from a file with a column for each parameter and a row for each point."""

from os import PathLike

import numpy as np
from jaxtyping import Float

from ..numerics.errors import ModelError
from ..problem.game import Solvable
from ..problem.sheets import read_sheet
from ..statics.labels import column_names, read_entry


def read_point_file(
    model: Solvable, path: str | PathLike[str], decimal: str | None = None
) -> dict[str, Float[np.ndarray, "point ..."]]:
    """A column may name one entry of an array, as "cost[0]" does. The other entries keep the model's values."""
    expected = [*model.params, *column_names(model)]
    points, seen = {}, {}
    for label, column in read_sheet(path, dict.fromkeys(expected), "parameter").numbers(decimal=decimal).items():
        name, at = entry = read_entry(model, label)
        if (default := model.params[name]).ndim and not at:
            first = f"{name}{[0] * default.ndim}"
            raise ModelError(f"{path}: {name!r} is an array. Give a column for each entry, such as {first!r}.")
        if seen.setdefault(entry, label) != label:
            raise ModelError(f"{path}: the columns {seen[entry]!r} and {label!r} are the same entry.")
        if name not in points:
            points[name] = np.repeat(default[None], len(column), 0)
        points[name][:, *at] = column
    return points
