"""`signs`: whether each derivative keeps its sign over a region of parameters."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float

from ..equilibrium.many.points import Points
from ..equilibrium.many.search import search_many
from ..equilibrium.many.tiles import Runner
from ..equilibrium.solve import concrete_params
from ..equilibrium.status import Status
from ..numerics.domain import Domain
from ..numerics.errors import ModelError
from ..output.document import Document
from ..output.exportable import Exportable
from ..problem.game import Solvable
from ..problem.parameters import unknown
from .labels import names_of, read_entries, read_ranges, scattered
from .quantities import Asked, Slopes, read_quantities, tabulated
from .table import usual_quantities

if TYPE_CHECKING:
    import pandas as pd

_MOST_POINTS, _MOST_RANGES = 1_000_000, 10_000


class Witness(NamedTuple):
    params: dict[str, Any]  # To pass to `solve` or `statics`.
    equilibrium: int
    derivative: float


@dataclass(frozen=True, repr=False)
class Signs(Exportable):
    """`table` has a row for each quantity and a column for each parameter.

    A cell lists the signs that were seen, among "+", "-" and "0", and "?" if a derivative was NaN somewhere.
    """

    table: "pd.DataFrame"
    points: int
    unsettled: list[dict[str, Any]]  # The points whose status was not OK, at which equilibria may be missing.
    _slopes: Float[np.ndarray, "point equilibrium quantity parameter"]
    _params: Callable[[int], dict[str, Any]]
    _region: dict[str, Any]  # The parameters that are fixed, and (low, high) of the others.

    def _cell(self, quantity: str, parameter: str, sign: int) -> tuple[int, int]:
        if sign not in (-1, 0, 1):
            raise ModelError(f"`sign` must be 1, -1 or 0, not {sign!r}.")
        rows, columns = list(self.table.index), list(self.table.columns)
        for label, known, kind in ((quantity, rows, "quantity name"), (parameter, columns, "parameter")):
            if label not in known:
                raise unknown(label, known, kind)
        return rows.index(quantity), columns.index(parameter)

    def holds(self, quantity: str, parameter: str, sign: int, strict: bool = True) -> bool:
        """Whether every point was settled and every derivative had this sign, or was 0 if not `strict`."""
        seen = set(self.table.to_numpy()[self._cell(quantity, parameter, sign)])
        return bool(seen) and not self.unsettled and seen <= {"0+-"[sign], *["0"] * (not strict)}

    def witness(self, quantity: str, parameter: str, sign: int) -> Witness | None:
        """Where the derivative has this sign most clearly; None if it never had."""
        slopes = self._slopes[:, :, *self._cell(quantity, parameter, sign)]
        clarity = np.where(np.sign(slopes) == sign, np.abs(slopes), -1)
        point, slot = map(int, np.unravel_index(clarity.argmax(), clarity.shape))
        return Witness(self._params(point), slot, float(slopes[point, slot])) if clarity.max() >= 0 else None

    def to_frame(self) -> "pd.DataFrame":
        """A row for each quantity and parameter, with the signs that were seen and the range of the derivative."""
        cells: Any = self.table.stack()
        seen = {"positive": "+", "negative": "-", "zero": "0", "undefined": "?"}
        frame = cells.to_frame().iloc[:, :0].assign(**{name: [x in c for c in cells] for name, x in seen.items()})
        ends = {"lowest": np.fmin, "highest": np.fmax}
        return frame.assign(
            **{name: f.reduce(self._slopes, (0, 1), initial=np.nan).ravel() for name, f in ends.items()}
        )

    def _document(self) -> Document:
        doubt = f"; {len(self.unsettled):,} are unsettled, so no sign is established" * bool(self.unsettled)
        heading, evidence = (
            f"Signs at {self.points:,} points{doubt}",
            {"points": self.points, "unsettled": len(self.unsettled)},
        )
        return Document(heading, evidence, self._region, {"signs": self.to_frame}, {"signs": lambda: self.table})

    def __repr__(self) -> str:
        return f"{self._document().heading}\n{self.table!r}"


def signs(
    model: Solvable,
    region: Mapping[str, Any],
    params: Mapping[str, Any] | None = None,
    *,
    of: Asked | None = None,
    wrt: Sequence[str] | str | None = None,
    where: Callable[..., Any] | None = None,
    points: int = 1024,
) -> Signs:
    """The signs of derivatives at every equilibrium of many points of a region, with a witness of each.

    Args:
        region: (low, high) by parameter. The points are quasi-random, and some are on its faces.
        of, wrt: As for `statics`. `wrt` defaults to the parameters of the region.
        where: A function `f(equilibrium, p)` that says which equilibria count, such as the stable ones.
    """
    import pandas as pd

    p, (varied, low, high) = concrete_params(model, params, "signs"), read_ranges(model, region, "region")
    if not isinstance(points, int | np.integer) or not 0 < points <= _MOST_POINTS or len(low) > _MOST_RANGES:
        raise ModelError(f"`points` must be from 1 to {_MOST_POINTS:,}, over at most {_MOST_RANGES:,} ranges.")
    entries = varied if wrt is None else read_entries(model, wrt)
    report = Slopes(read_quantities(usual_quantities(model.problem) if of is None else of), entries, where)
    places = Domain((0,) * len(low)).scatter(int(points))
    each = [scattered(p, varied, vector) for vector in (1 - places) * low + places * high]
    swept = {name: np.stack([one[name] for one in each]) for name, _ in varied}
    collected = search_many(
        Runner(model.problem, Points(swept, False), {n: x for n, x in p.items() if n not in swept}, report)
    )
    fields = {name: np.moveaxis(x, -1, 0) for name, x in collected.finish().items()}
    names, rows = tabulated(model, fields, 2, 1)
    kept = (fields["kept"] == 1)[..., None, None]
    shown = (~np.isnan(rows[..., 0])).any((0, 1)) | (of is not None)
    slopes = np.where(kept, rows[:, :, shown, 1:], np.nan)
    seen = {"+": slopes > 0, "-": slopes < 0, "0": slopes == 0, "?": kept & np.isnan(slopes)}
    cells = np.sum([np.where(x.any((0, 1)), sign, "").astype(object) for sign, x in seen.items()], 0)
    table = pd.DataFrame(
        cells, pd.Index(np.array(names)[shown], name="quantity"), pd.Index(names_of(model, entries), name="parameter")
    )

    def params_at(point: int) -> dict[str, Any]:
        return {**(params or {}), **{name: x[point].tolist() for name, x in swept.items()}}

    unsettled = [params_at(int(point)) for point in np.flatnonzero(collected.summary["status"] != Status.OK)]
    ends = [scattered(p, varied, end) for end in (low, high)]
    ranges = {name: np.stack([end[name] for end in ends]) for name in swept}
    return Signs(table, int(points), unsettled, slopes, params_at, {**p, **ranges})
