"""What `simulate` returns, and where its paths end."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import Int

from ..equilibrium.solve import solve
from ..equilibrium.status import Stability, Status
from ..numerics.control import take
from ..numerics.errors import ModelError
from ..output.cells import entries, long_table, named_leaves, show
from ..output.document import Document
from ..output.exportable import Exportable
from ..problem.game import Solvable
from .cloud import Learned
from .inputs import Settings
from .tables import labels, status_names

if TYPE_CHECKING:
    import pandas as pd

_FIELDS = ("actions", "mean_action", "frequencies", "belief_mean", "belief_std", "belief_weights", "ess")


@dataclass(frozen=True, repr=False)
class Simulation(Exportable):
    """Arrays of shape (paths, times, ...), after any axes of parameter values. In a game, each is a tuple.

    They are NaN from the time at which a path's status becomes IMPOSSIBLE or INVALID.
    """

    times: Int[np.ndarray, " time"]
    status: Int[np.ndarray, "*point path"]
    actions: Any  # In each recorded period.
    mean_action: Any  # Over all periods up to it.
    frequencies: Any  # Likewise, of Finite actions; else None.
    belief_mean: Any  # After that period's outcome.
    belief_std: Any
    belief_weights: Any  # Of Finite beliefs; else None.
    ess: Any  # The effective sample size.
    model: Solvable
    settings: Settings

    @classmethod
    def of(cls, model: Solvable, settings: Settings, times: np.ndarray, records: dict[str, Any]) -> "Simulation":
        fields = {name: tuple(own.get(name) for own in records["players"]) for name in _FIELDS}
        fields = fields if model.problem.is_game else {name: x[0] for name, x in fields.items()}
        status = records["status"]
        # What follows a lost belief is no further fault.
        first = np.take_along_axis(status, (status >= Learned.IMPOSSIBLE).argmax(-1)[..., None], -1)[..., 0]
        status = np.where(first >= Learned.IMPOSSIBLE, first, status.max(-1))
        return cls(times=times, status=status, **fields, model=model, settings=settings)

    def _recent(self, mean: np.ndarray) -> np.ndarray:
        """From means since the start to means over about the last nine tenths of the time, which forget the start."""
        before = np.searchsorted(self.times, self.times / 10, "right") - 1
        then = np.where(before >= 0, self.times[before], 0)[:, None]
        return (mean * self.times[:, None] - mean[:, before] * then) / (self.times[:, None] - then)

    def _gaps(self, at: tuple[int, ...], found: Any, p: Any) -> np.ndarray:
        """From each path and time to each equilibrium, against the range of what was played."""
        gaps, shape = [], (self.status.shape[-1], len(self.times), -1)
        for agent in self.model.problem.agents:

            def own(field: Any, seat: int = agent.seat) -> np.ndarray:
                leaves = jax.tree.leaves(take(field[seat] if self.model.problem.is_game else field, at))
                return np.concatenate([x.reshape(shape) for x in leaves], -1)

            domain, has_choice = agent.actions.domain, agent.actions.domain.levels != (1,)
            name = "belief" if not has_choice else "weights" if domain.is_discrete else "action"
            if getattr(found.stacked.players[agent.seat], name) is None:
                continue
            leaves = jax.tree.leaves(getattr(found.stacked.players[agent.seat], name))
            goals = np.concatenate([np.reshape(x, (len(x), -1)) for x in leaves], -1)[: len(found)]
            seen = own({"belief": self.belief_mean, "weights": self.frequencies, "action": self.mean_action}[name])
            if name == "action" and (space := agent.actions.space):
                seen, goals = (space.comparable(x, p) for x in (seen, goals))
            every = np.vstack([seen.reshape(-1, seen.shape[-1]), goals])
            extent = (
                1
                if name == "weights"
                else np.nanmax(every, 0) - np.nanmin(every, 0) + 1e-6 * np.nanmax(np.abs(every)) + 1e-300
            )
            gaps.append((np.abs((self._recent(seen) if has_choice else seen)[:, :, None] - goals) / extent).max(-1))
        return np.max(gaps, 0)

    def _arrivals(self, at: tuple[int, ...], tolerance: float) -> tuple[Any, np.ndarray, np.ndarray]:
        if not 0 < tolerance <= 1:
            raise ModelError(f"`tolerance` must be above 0 and at most 1, not {tolerance!r}.")
        p = self.settings.params(int(np.ravel_multi_index(at, self.settings.shape)) if at else 0)
        gaps = self._gaps(at, found := solve(self.model, p), p)
        nearest = np.nan_to_num(np.dstack([gaps, np.full(gaps.shape[:2], tolerance)]), nan=np.inf).argmin(-1)
        ends = nearest[:, -1]
        stayed = np.logical_and.accumulate((nearest == ends[:, None])[:, ::-1], axis=1).sum(1)
        return found, np.where(ends < len(found), ends, -1), np.where(ends < len(found), self.times[-stayed], np.nan)

    def arrivals(self, tolerance: float = 0.03) -> tuple[np.ndarray, np.ndarray]:
        """For each path, the place in `solve` of the equilibrium at which it ends, or -1; and the time of arrival.

        A path is at the nearest equilibrium if its recent mean action, or its frequencies, are within `tolerance` of
        it, as a share of the range of play. It arrives at the first recorded time from which it stays.
        """
        each = [self._arrivals(at, tolerance)[1:] for at in np.ndindex(self.settings.shape)]
        ends, times = (np.reshape(x, self.status.shape) for x in zip(*each, strict=True))
        return ends, times

    def limits(self, tolerance: float = 0.03) -> "pd.DataFrame":
        """The probability of ending at each equilibrium or at none, its standard error, and the median arrival."""
        import pandas as pd

        frames: Any = {}
        for k, at in enumerate(np.ndindex(self.settings.shape)):
            found, ends, times = self._arrivals(at, tolerance)
            rows = {}
            for label, item in (*enumerate(found), ("none", None)):
                share = (here := ends == (-1 if item is None else label)).mean()
                rows[label] = {
                    "probability": share,
                    "standard_error": np.sqrt(share * (1 - share) / len(ends)),
                    "median_arrival": np.median(times[here]) if here.any() else np.nan,
                    "solve": Status(int(found.status)).name,
                    "stability": "" if item is None else Stability(int(item.stability)).name.lower(),
                    "belief": "" if item is None else show(item.belief),
                    "action": "" if item is None else show(item.action),
                }
            frames[k] = pd.DataFrame.from_dict(rows, orient="index").rename_axis("equilibrium")
        return pd.concat(frames, names=["point"]) if self.settings.shape else frames[0]

    def to_frame(self) -> "pd.DataFrame":
        """A row for each parameter value, path and recorded time."""
        axes = [("path", np.arange(self.status.shape[-1])), ("time", self.times)]
        fields = [("status", status_names(self.status)[..., None]), *((x, getattr(self, x)) for x in _FIELDS)]
        return long_table((*self.status.shape, len(self.times)), [*labels(self.settings.points, axes), *fields])

    def _ends(self) -> "pd.DataFrame":
        """For each parameter value, quantiles at the last period over the paths that last that long."""
        import pandas as pd

        rank = self.status.ndim + 1
        each = [x for name in _FIELDS for leaf in named_leaves(name, getattr(self, name)) for x in entries(*leaf, rank)]
        last = np.stack([x[..., -1] for _, x in each], -2)
        paths, shape = pd.DataFrame(last.reshape(-1, last.shape[-1])), last.shape[:-1]
        levels = {"5%": 0.05, "median": 0.5, "95%": 0.95}
        quantiles = [(name, np.reshape(np.array(paths.quantile(q, axis=1)), shape)) for name, q in levels.items()]
        return long_table(
            shape, [*labels(self.settings.points, [("at the end", [name for name, _ in each])]), *quantiles]
        )

    def _document(self) -> Document:
        kinds, counts = np.unique(self.status, return_counts=True)
        notes = [
            f"{n:,} {Learned(x).name}" + f" ({Learned(x).meaning})" * bool(x)
            for x, n in zip(kinds, counts, strict=True)
        ]
        heading = f"{self.status.size:,} paths of {self.times[-1]:,} periods: {', '.join(notes)}"
        evidence = {"worst_status": Learned(kinds[-1]).name, "periods": int(self.times[-1])}
        return Document(heading, evidence, self.settings.fixed, {"paths": self.to_frame}, {"ends": self._ends})

    def __repr__(self) -> str:
        lines = [self._document().heading]
        for name in (
            ("actions", "belief_mean", "belief_std", "ess") if (alive := self.status < Learned.IMPOSSIBLE).any() else ()
        ):
            middle = jax.tree.map(lambda x: np.median(x[alive][:, -1], 0), getattr(self, name))
            lines.append(f"median {name} at the end: {show(middle)}")
        return "\n".join(lines)
