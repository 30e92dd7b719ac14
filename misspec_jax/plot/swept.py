"""Read the Dataset of a sweep: its axes, one player's variables, and the points that are not results."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from ..equilibrium.status import Status
from ..numerics.errors import ModelError
from ..problem.parameters import unknown
from .canvas import note, require
from .entries import Entry, read_index, whose


def _is_whole(data: xr.Dataset) -> bool:
    """A selection of the equilibria would pass for all of them."""
    needed = {"status", "count", "stability", "isolated", "unique_belief", "component"}
    if not needed <= set(data) or "equilibrium" not in data.dims or "equilibrium" in data.status.dims:
        return False
    size = data.sizes["equilibrium"]
    return np.array_equal(data.equilibrium, range(size)) and not (data["count"] > size).any()


class Swept(NamedTuple):
    data: xr.Dataset
    dims: tuple[str, ...]
    seat: int
    is_game: bool

    @classmethod
    def of(cls, data: Any, count: int, player: Any, first: str | None = None) -> "Swept":
        """`count` is the number of axes that the figure needs, and `first` the one to put in front."""
        require(data, xr.Dataset, "mj.sweep")
        if not _is_whole(data):
            raise ModelError("This figure needs the Dataset of mj.sweep with all its variables and equilibria.")
        single = [dim for dim in data.status.dims if data.sizes[dim] == 1]
        data = data.squeeze(single[: max(data.status.ndim - count, 0)])
        dims = tuple(map(str, data.status.dims))
        if len(dims) != count or not data.status.size:
            raise ModelError(
                f"This figure needs a sweep along {('one axis', 'two axes of a grid')[count - 1]}, but this one has "
                f"{', '.join(dims) or 'none'}. Fix any others with data.sel or data.isel."
            )
        if first is not None and first not in dims:
            raise unknown(first, dims, "axis name")
        seat = read_index(player, data.sizes.get("player", 1), "player")
        data = data.isel(player=seat, missing_dims="ignore")
        seat = int(data.player) if "player" in data.coords else 0
        return cls(data, tuple(sorted(dims, key=lambda dim: dim != first)), seat, "player" in data.coords)

    def values(self, name: str) -> np.ndarray:
        return self.data[name].transpose(*self.dims, ...).to_numpy()

    @property
    def arrays(self) -> dict[str, Any]:
        """The variables of each equilibrium. Those of a stored sweep are not read until they are used."""
        own = {str(name): x for name, x in self.data.items() if "equilibrium" in x.dims and "wrt" not in x.dims}
        return {name: x.transpose(*self.dims, "equilibrium", ...) for name, x in own.items()}

    @property
    def ok(self) -> np.ndarray:
        return self.values("status") == Status.OK

    @property
    def listed(self) -> np.ndarray:
        return self.data.equilibrium.to_numpy() < self.values("count")[..., None]

    def label(self, text: Any) -> str:
        return whose(text, self.seat, self.is_game)

    def axis(self, dim: str, name: str | None = None) -> tuple[str, np.ndarray]:
        """The name and the values of the one number that varies along a dimension; failing that, positions."""
        varying = {}
        for key, coordinate in self.data.coords.items():
            if dim in coordinate.dims and key != "point" and coordinate.dtype.kind in "fiu":
                values, stem = coordinate.transpose(dim, ...).to_numpy(), dim if key == f"{dim}_value" else str(key)
                entries = {str(Entry(stem, at)): values[:, *at] for at in np.ndindex(values.shape[1:])}
                varying |= {label: x for label, x in entries.items() if len(x) == 1 or (x != x[0]).any()}
        if name is not None and name not in varying:
            raise unknown(name, varying, "swept parameter")
        if name is not None or len(varying) == 1:
            return (label := name or next(iter(varying))), varying[label]
        return f"{dim} (position in the sweep)", np.arange(self.data.sizes[dim])

    def annotate(self, ax: Axes) -> None:
        if not (ok := self.ok).all():
            names = {int(status): status.name for status in Status}
            kinds = ", ".join(sorted({names.get(x, "not solved") for x in np.unique(self.values("status")[~ok])}))
            note(ax, f"The status is not OK at {(~ok).sum():,} of {ok.size:,} points: {kinds}.", alarm=True)
