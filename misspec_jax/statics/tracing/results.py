"""What `trace` and `trace_fold` return."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import Float

from ...equilibrium import tables
from ...equilibrium.results import Equilibrium, GameEquilibrium
from ...equilibrium.status import Coverage, Stability, Status
from ...numerics.control import is_traced
from ...output.cells import framed, show
from ...output.document import Document
from ...output.exportable import Exportable

if TYPE_CHECKING:
    import pandas as pd

_SHOWN = 11  # Points of a fold's curve, in a table for readers.


@dataclass(frozen=True, repr=False)
class Event:
    """A fold, a corner or another change on a branch, at a `value` of the parameter."""

    kind: str  # "fold", "corner", "support", "branch_point", "jump", "stability" or "end"; on a fold curve, "cusp".
    value: Any  # Of the parameter.
    equilibrium: Equilibrium | GameEquilibrium
    branches: tuple[int, ...] = ()  # Those that meet here.
    origin: Any = field(default=None, compare=False)  # What `trace_fold` starts from.

    def __repr__(self) -> str:
        if is_traced(self.value):
            return f"{self.kind} at {self.value}"
        return f"{self.kind} at {self.value:.10g}, with action {show(self.equilibrium.action)}"


def _events(events: Sequence[Event]) -> "pd.DataFrame":
    if not events:
        return framed([("kind", []), ("value", [])])
    frame = tables.frame_of([x.equilibrium for x in events]).rename_axis(index={"equilibrium": "event"})
    each = [events[k] for k in frame.index.get_level_values("event")]
    frame.insert(0, "branches", [" ".join(map(str, x.branches)) for x in each])
    frame.insert(0, "value", [float(x.value) for x in each])
    frame.insert(0, "kind", [x.kind for x in each])
    return frame


def _brief_events(events: Sequence[Event], name: str) -> "pd.DataFrame":
    means = ((side, [show(getattr(x.equilibrium, side)) for x in events]) for side in ("action", "belief"))
    return framed([("kind", [x.kind for x in events]), (name, [x.value for x in events]), *means])


@dataclass(frozen=True, repr=False)
class Branch:
    """One equilibrium as the parameter rises. Each field of an equilibrium is an array with a row for each value."""

    values: Float[np.ndarray, " row"]
    equilibria: Equilibrium | GameEquilibrium

    def __getattr__(self, name: str) -> Any:
        if name not in (*Equilibrium.__annotations__, "players"):
            raise AttributeError(f"A branch has no field {name!r}.")
        return getattr(self.equilibria, name)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, row: int) -> Any:
        return jax.tree.map(lambda x: x[row], self.equilibria)

    def to_frame(self, name: str = "value") -> "pd.DataFrame":
        frame = tables.frame(self.equilibria, len(self))
        values = self.values[frame.index.get_level_values("equilibrium")]
        frame.insert(0, f"param_{name}" if name in frame else name, values)
        return frame.rename_axis(index={"equilibrium": "row"})

    def _summary(self) -> dict[str, str]:
        # Stability is undetermined in a narrow band around each event.
        unknown = np.diff(self.values)[(self.stability[1:] == 0) & (self.stability[:-1] == 0)].sum()
        inner = self.stability[1:-1] if len(self) > 2 else self.stability
        inner = inner if unknown >= 0.02 * np.ptp(self.values) or not inner.any() else inner[inner != 0]
        kinds = ", then ".join(Stability(int(x)).name.lower() for x in inner[np.diff(inner, prepend=9) != 0][:4])
        actions = " to ".join(show(self[row].action) for row in (0, -1))
        return {"from": show(self.values[0]), "to": show(self.values[-1]), "action": actions, "stability": kinds}

    def __repr__(self) -> str:
        return "from {from} to {to}, action {action}: {stability}".format_map(self._summary())


@dataclass(frozen=True, repr=False)
class Trace(Exportable):
    """The branches of equilibria over a range of one parameter, and their events."""

    name: str
    branches: tuple[Branch, ...]  # By ascending mean action.
    events: tuple[Event, ...]  # By ascending value.
    status: Status
    coverage: Coverage
    params: dict[str, Any] = field(default_factory=dict)  # Those that stay fixed.

    def to_frame(self) -> "pd.DataFrame":
        """A row for each point of each branch, with the status in `attrs`."""
        import pandas as pd

        parts: Any = {k: branch.to_frame(self.name) for k, branch in enumerate(self.branches)}
        frame = pd.concat(parts, names=["branch"]) if parts else pd.DataFrame(columns=pd.Index([self.name]))
        frame.attrs.update(status=self.status.name, coverage=self.coverage.name)
        return frame

    def _document(self) -> Document:
        import pandas as pd

        count = len(self.branches)
        title = f"{count} branch{'es' * (count != 1)} in {self.name} ({self.coverage.name.lower()}), {self.status.note}"
        brief = {
            "branches": lambda: pd.DataFrame([x._summary() for x in self.branches]).rename_axis("branch"),
            "events": lambda: _brief_events(self.events, self.name),
        }
        full = {"branches": self.to_frame, "events": lambda: _events(self.events)}
        return Document(title, {"status": self.status.name, "coverage": self.coverage.name}, self.params, full, brief)

    def __repr__(self) -> str:
        branches = (f"{k}  {branch}" for k, branch in enumerate(self.branches))
        return "\n".join([self._document().heading, *branches, *map(repr, self.events)])


@dataclass(frozen=True, repr=False)
class FoldCurve(Exportable):
    """Where a fold lies in two parameters, in order along the curve."""

    values: dict[str, Float[np.ndarray, " row"]]
    equilibria: Equilibrium | GameEquilibrium
    events: tuple[Event, ...]  # Its cusps, and its ends inside the ranges. Their values are of the second parameter.
    status: Status
    params: dict[str, Any] = field(default_factory=dict)  # Those that stay fixed.

    def to_frame(self) -> "pd.DataFrame":
        (first, along), (second, across) = self.values.items()
        frame = Branch(across, self.equilibria).to_frame(second)
        frame.insert(0, f"param_{first}" if first in frame else first, along[frame.index.get_level_values("row")])
        return frame

    def _document(self) -> Document:
        spans = " and ".join(f"{name} from {x.min():.6g} to {x.max():.6g}" for name, x in self.values.items())
        full = {"curve": self.to_frame, "events": lambda: _events(self.events)}
        rows = np.unique(np.linspace(0, len(self.equilibria.stability) - 1, _SHOWN).round().astype(int))
        brief = {
            "curve": lambda: framed((name, x[rows]) for name, x in self.values.items()),
            "events": lambda: _brief_events(self.events, list(self.values)[1]),
        }
        return Document(
            f"A fold with {spans}, {self.status.note}", {"status": self.status.name}, self.params, full, brief
        )

    def __repr__(self) -> str:
        return "\n".join([self._document().heading, *map(repr, self.events)])
