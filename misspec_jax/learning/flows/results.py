"""What `flow` returns. Arrays are NumPy's; in a game, each quantity of a player is a tuple of the players'."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Int, PyTree

from ...equilibrium.results import Equilibria
from ...equilibrium.status import Stability, Status
from ...numerics.errors import ModelError
from ...output.cells import framed, long_table, record, show
from ...output.document import Document
from ...output.exportable import Exportable

if TYPE_CHECKING:
    import pandas as pd

_STATE = ("weights", "action", "reply", "belief", "mean", "precision", "sliding")  # Each kind of flow has some.


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _actions(weights: PyTree, action: PyTree) -> str:
    parts = weights if isinstance(weights, tuple) else (weights,)
    return f"action {show(action)}" if any(part is None for part in parts) else f"weights {show(weights)}"


@dataclass(frozen=True, eq=False, repr=False)
class Path:
    """One solution, in log time. Over Finite actions it is straight between its rows, unless it slides on a curve."""

    times: Float[np.ndarray, " time"]
    weights: PyTree  # The frequency of each Finite action; None for other spaces.
    action: PyTree  # The mean of all actions so far.
    reply: PyTree  # The mean of what is played from each time on.
    belief: PyTree  # The mean.
    sliding: Bool[np.ndarray, " time"]
    switches: Int[np.ndarray, " switch"]  # The rows at which the regime changes.
    end: int  # Its place in `Flow.limits`; -1 if that is not settled.
    arrival: float  # When it gets there: infinite if only in the limit, NaN if not settled.
    unique: bool  # False if ties left a choice, so that other solutions may share its start.
    note: str  # Why it is not settled.
    limit: dict[str, PyTree] | None  # The weights, action and belief at which it rests.

    def time_within(self, distance: float, of: str = "belief") -> float:
        """The time from which every entry of `of` stays within `distance` of where the path rests.

        It is NaN for a path that does not rest, or whose rows end before it is that near.
        """
        if of not in ("belief", "action", "weights") or not (leaves := jax.tree.leaves(getattr(self, of))):
            raise ModelError(f"`of` must be one of belief, action and weights that the path has, not {of!r}.")
        if not isinstance(distance, Real) or not float(distance) > 0:
            raise ModelError(f"`distance` must be positive, not {distance!r}. For the point itself, read `arrival`.")
        if self.limit is None:
            return np.nan
        pairs = zip(leaves, jax.tree.leaves(self.limit[of]), strict=True)
        gaps = np.hstack([np.abs(x - y).reshape(len(x), -1) for x, y in pairs]).max(1)
        if gaps[-1] > distance:
            return np.nan
        if not len(outside := np.flatnonzero(gaps > distance)):
            return 0.0
        k = outside[-1]
        share = (gaps[k] - distance) / (gaps[k] - gaps[k + 1])
        # Frequencies are linear in exp(-t).
        return float(self.times[k] - np.log1p(share * np.expm1(self.times[k] - self.times[k + 1])))

    def __repr__(self) -> str:
        if not len(self.times):
            return f"A path that could not start: {self.note}"
        first, last = (_actions(*jax.tree.map(lambda x, k=k: x[k], (self.weights, self.action))) for k in (0, -1))
        fate = (
            f"limit {self.end}, reached at time {show(self.arrival)}" if self.end >= 0 else f"not settled: {self.note}"
        )
        return f"A path from {first} to {last} at time {show(self.times[-1])}; {fate}" + "; not unique" * (
            not self.unique
        )


@dataclass(frozen=True, eq=False, repr=False)
class RestPoint:
    weights: PyTree
    action: PyTree
    belief: PyTree
    stability: Stability
    probed: bool  # Whether the verdict comes from paths that start beside it, and not from `solve`.
    equilibrium: Any  # From `solve`; None for a point that only a path found.

    def __repr__(self) -> str:
        belief = f", belief {show(self.belief)}" if jax.tree.leaves(self.belief) else ""
        source = " by probing" * self.probed + "; found by a path" * (self.equilibrium is None)
        return f"rest point at {_actions(self.weights, self.action)}{belief}: {self.stability.name.lower()}{source}"


@dataclass(frozen=True, eq=False, repr=False)
class Cycle:
    period: float  # In log time: each round multiplies the number of periods by exp(period).
    vertices: PyTree  # The weights at its switches, in order; for continuous actions, the mean actions.
    path: Path  # One round.

    def __repr__(self) -> str:
        corners = f" through {show(self.vertices)}" if len(self.path.switches) else ", smooth"
        return f"cycle of period {show(self.period)}{corners}"


class Basins(Exportable):
    """Where a list of paths ends."""

    paths: Sequence[Any]
    equilibria: Equilibria | None

    @property
    def limits(self) -> Sequence[Any]:
        raise NotImplementedError

    @property
    def status(self) -> Status:
        raise NotImplementedError

    @property
    def ends(self) -> Int[np.ndarray, " path"]:
        return np.array([path.end for path in self.paths], int)

    @property
    def shares(self) -> Float[np.ndarray, " limit"]:
        """The share of the starts that goes to each limit. Paths that are not settled make up the rest."""
        return np.bincount(self.ends + 1, minlength=len(self.limits) + 1)[1:] / len(self.paths)

    def to_frame(self) -> "pd.DataFrame":
        """A row for each path and time. A path that could not start has one, for its note."""
        import pandas as pd

        def rows(number: int, path: Any) -> "pd.DataFrame":
            whole = {name: getattr(path, name, None) for name in ("end", "arrival", "unique", "note")}
            fields = [("time", path.times), *((name, getattr(path, name, None)) for name in _STATE)]
            frame = long_table(path.times.shape, fields) if len(path.times) else framed([("time", [np.nan])])
            return frame.assign(**{name: x for name, x in whole.items() if x is not None}).set_index(
                pd.Index([number] * len(frame), name="path")
            )

        return pd.concat([rows(*each) for each in enumerate(self.paths)])

    def _limits(self) -> "pd.DataFrame":
        import pandas as pd

        def row(share: float, limit: Any) -> "pd.DataFrame":
            kind = "cycle" if isinstance(limit, Cycle) else getattr(limit, "kind", "rest point")
            fields = {name: getattr(limit, name, None) for name in ("stability", "probed", "period", *_STATE)}
            return record({"kind": kind, "share": share, **fields})

        rows = [row(*each) for each in zip(self.shares, self.limits, strict=True)] or [framed([("kind", [])])]
        return pd.concat(rows, ignore_index=True).rename_axis("limit")

    def _document(self) -> Document:
        heading, *lines = repr(self).splitlines()
        found = None if self.equilibria is None else self.equilibria._document()
        evidence = {"status": self.status.name, "starts": len(self.paths), "unsettled": int((self.ends < 0).sum())}
        evidence["coverage"] = found.evidence["coverage"] if found else "PATHS"
        limits = [("limit", range(len(self.limits))), ("share", self.shares), ("", list(map(repr, self.limits)))]
        brief = {"limits": lambda: framed(limits), "notes": lambda: framed([("", lines[len(self.limits) :])])}
        tables = {"limits": self._limits, "paths": self.to_frame, **(found.tables if found else {})}
        return Document(heading, evidence, found.parameters if found else {}, tables, brief)

    def _text(self, heading: str, status: Status, notes: Sequence[str]) -> str:
        rows = [
            f"{k}  {share:4.0%}  {limit}" for k, (share, limit) in enumerate(zip(self.shares, self.limits, strict=True))
        ]
        unsettled = Counter(path.note for path in self.paths if path.end < 0)
        rows += [f"{_count(count, 'path')} not settled: {note}" for note, count in unsettled.items()]
        return "\n".join([f"{heading} from {_count(len(self.paths), 'start')}, status: {status.name}", *rows, *notes])


def overall(equilibria: Equilibria | None, settled: bool, regular: bool) -> Status:
    found = Status.OK if equilibria is None else Status(int(equilibria.status))
    return found or (Status.INCOMPLETE if not settled else Status.OK if regular else Status.DEGENERATE)


def search_notes(equilibria: Equilibria | None) -> list[str]:
    if equilibria is None:
        return ["There was no search, so only the rest points that paths reach are listed."]
    return [f"In the search for equilibria, {Status(int(equilibria.status)).note}"] * bool(equilibria.status)


@dataclass(frozen=True, eq=False, repr=False)
class Flow(Basins):
    """The paths of the limiting dynamics, with their rest points and cycles."""

    paths: Sequence[Path]
    rest_points: Sequence[RestPoint]  # Those of `solve` first, in its order.
    cycles: Sequence[Cycle]
    equilibria: Equilibria | None

    @property
    def limits(self) -> Sequence[RestPoint | Cycle]:
        return (*self.rest_points, *self.cycles)

    @property
    def attractors(self) -> Sequence[RestPoint | Cycle]:
        return (*(x for x in self.rest_points if x.stability == Stability.STABLE), *self.cycles)

    @property
    def _has_strays(self) -> bool:
        """Whether a path rests where `solve` found neither an equilibrium nor a continuum."""
        unlisted = any(rest.equilibrium is None for rest in self.rest_points)
        return unlisted and self.equilibria is not None and all(x.isolated for x in self.equilibria)

    @property
    def status(self) -> Status:
        """INCOMPLETE if a path is not settled, and DEGENERATE if ties left one a choice."""
        settled = bool((self.ends >= 0).all()) and not self._has_strays
        return overall(self.equilibria, settled, all(path.unique for path in self.paths))

    def __repr__(self) -> str:
        tied = sum(not path.unique for path in self.paths)
        notes = [f"Ties left {_count(tied, 'path')} a choice, so other solutions may end elsewhere."] * bool(tied)
        notes += ["A path stopped where `solve` lists no equilibrium. It may only be very slow."] * self._has_strays
        return self._text("Flow of action frequencies", self.status, notes + search_notes(self.equilibria))
