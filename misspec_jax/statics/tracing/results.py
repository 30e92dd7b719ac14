"""What `trace` and `trace_fold` return."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import Float

from ...equilibrium import tables
from ...equilibrium.results import Equilibrium, GameEquilibrium
from ...equilibrium.status import Coverage, Stability, Status
from ...numerics.control import is_traced

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class Event:
    kind: str  # "fold", "corner", "support", "branch_point", "jump", "stability" or "end"; on a fold curve, "cusp".
    value: Any  # Of the parameter.
    equilibrium: Equilibrium | GameEquilibrium
    branches: tuple[int, ...] = ()  # Those that meet here.
    origin: Any = field(default=None, compare=False)  # What `trace_fold` starts from.

    def __repr__(self) -> str:
        if is_traced(self.value):
            return f"{self.kind} at {self.value}"
        return f"{self.kind} at {self.value:.10g}, with action {tables.show(self.equilibrium.action)}"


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

    def __repr__(self) -> str:
        # Stability is undetermined in a narrow band around each event.
        unknown = np.diff(self.values)[(self.stability[1:] == 0) & (self.stability[:-1] == 0)].sum()
        inner = self.stability[1:-1] if len(self) > 2 else self.stability
        inner = inner if unknown >= 0.02 * np.ptp(self.values) or not inner.any() else inner[inner != 0]
        kinds = ", then ".join(Stability(int(x)).name.lower() for x in inner[np.diff(inner, prepend=9) != 0][:4])
        ends = (tables.show(self[row].action) for row in (0, -1))
        return "from {:.6g} to {:.6g}, action {} to {}: {}".format(self.values[0], self.values[-1], *ends, kinds)


@dataclass(frozen=True, repr=False)
class Trace:
    name: str
    branches: tuple[Branch, ...]  # By ascending mean action.
    events: tuple[Event, ...]  # By ascending value.
    status: Status
    coverage: Coverage

    def to_frame(self) -> "pd.DataFrame":
        """A row for each point of each branch, with the status in `attrs`."""
        import pandas as pd

        parts: Any = {k: branch.to_frame(self.name) for k, branch in enumerate(self.branches)}
        frame = pd.concat(parts, names=["branch"]) if parts else pd.DataFrame(columns=pd.Index([self.name]))
        frame.attrs.update(status=self.status.name, coverage=self.coverage.name)
        return frame

    def __repr__(self) -> str:
        count = len(self.branches)
        title = f"{count} branch{'es' * (count != 1)} in {self.name} ({self.coverage.name.lower()}), {self.status.note}"
        return "\n".join(
            [title, *(f"{k}  {branch}" for k, branch in enumerate(self.branches)), *map(repr, self.events)]
        )


@dataclass(frozen=True, repr=False)
class FoldCurve:
    """Where a fold lies in two parameters, in order along the curve."""

    values: dict[str, Float[np.ndarray, " row"]]
    equilibria: Equilibrium | GameEquilibrium
    events: tuple[Event, ...]  # Its cusps, and its ends inside the ranges. Their values are of the second parameter.
    status: Status

    def to_frame(self) -> "pd.DataFrame":
        (first, along), (second, across) = self.values.items()
        frame = Branch(across, self.equilibria).to_frame(second)
        frame.insert(0, f"param_{first}" if first in frame else first, along[frame.index.get_level_values("row")])
        return frame

    def __repr__(self) -> str:
        spans = " and ".join(f"{name} from {x.min():.6g} to {x.max():.6g}" for name, x in self.values.items())
        return "\n".join([f"A fold with {spans}, {self.status.note}", *map(repr, self.events)])
