"""`calibrate`: move parameters, and one equilibrium with them, to optimise a function of it or to hit targets."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..equilibrium import tables
from ..equilibrium.derivative import attach
from ..equilibrium.judge import Anchor
from ..equilibrium.results import Equilibrium, GameEquilibrium, Players, assemble
from ..equilibrium.solve import concrete_params
from ..numerics.control import Care
from ..numerics.errors import ModelError
from ..numerics.spaces import Params
from ..output.cells import entries as columns
from ..output.cells import show
from ..output.document import Document
from ..output.exportable import Exportable
from ..problem.choosers import Problem
from ..problem.game import Solvable
from .descent import Trial, Unit, descend
from .labels import Entry, gathered, names_of, read_ranges, scattered
from .quantities import Quantities, Quantity, evaluate, flat, read_quantities
from .tracing.follower import Follower, Position

_HIT = 1e-8


@dataclass(frozen=True, repr=False)
class Calibration(Exportable):
    """Where `calibrate` stopped, and why."""

    params: dict[str, Any]  # To pass to `solve`.
    equilibrium: Equilibrium | GameEquilibrium
    value: Any  # Of the objective; with targets, the vector of the quantities.
    outcome: str  # "converged", "missed" (the targets), "stalled", or the event at which the branch ends.
    steps: int
    _p: Params  # All parameters, where `params` has those that were given or moved.

    @property
    def converged(self) -> bool:
        return self.outcome == "converged"

    def _document(self) -> Document:
        known = {
            "converged": "Converged",
            "missed": "The targets are missed, and no step comes closer",
            "stalled": "Stopped short of an optimum",
        }
        verdict = known.get(self.outcome, f"The branch ends ({self.outcome})")
        return Document(
            f"{verdict}: {show(self.params)}, with value {show(self.value)}",
            {"outcome": self.outcome, "steps": self.steps} | {k: float(x) for k, x in columns("value", self.value, 0)},
            self._p,
            {"equilibria": lambda: tables.frame_of([self.equilibrium])},
            {"equilibria": lambda: tables.readable([self.equilibrium])},
        )

    def __repr__(self) -> str:
        return f"{self._document().heading}\n{self.equilibrium}"


class _Goal(NamedTuple):
    of: Quantities
    entries: tuple[Entry, ...]
    sense: int  # 1 to minimise, -1 to maximise, 0 to hit targets.


def _score(problem: Problem, setting: Care, goal: _Goal, players: Players, anchor: Anchor, p: Params) -> Any:
    """The quantities, and their Jacobian in the entries."""

    def values(vector: Array) -> Any:
        moved = scattered(p, goal.entries, vector)
        named = evaluate(problem, setting, goal.of, attach(problem, setting, players, anchor, moved), moved)
        return (flat(named),) * 2

    return (jax.jacrev if goal.sense else jax.jacfwd)(values, has_aux=True)(jnp.asarray(gathered(p, goal.entries)))[
        ::-1
    ]


def calibrate(
    model: Solvable,
    bounds: Mapping[str, Any],
    params: Mapping[str, Any] | None = None,
    *,
    maximize: Quantity | None = None,
    minimize: Quantity | None = None,
    targets: Mapping[Quantity, Any] | None = None,
    equilibrium: int | None = None,
) -> Calibration:
    """A local optimum along the branch of one equilibrium, starting from the model's parameters and `params`.

    Args:
        bounds: (low, high) for each parameter, or entry of one, that may change.
        maximize, minimize: A quantity as in `statics`, which must be one number.
        targets: Values by quantity, in place of an objective. Errors count in proportion to the targets.
        equilibrium: Its place in `solve(model, params)`. It may be left out if there is only one.
    """
    p, (entries, low, high) = concrete_params(model, params, "calibrate"), read_ranges(model, bounds, "bounds")
    if sum(x is not None for x in (maximize, minimize, targets)) != 1 or not isinstance(targets, Mapping | None):
        raise ModelError("calibrate needs exactly one of `maximize`, `minimize` and `targets`, which is a dict.")
    asked: Any = list(targets) if targets is not None else [maximize or minimize]
    goal = _Goal(read_quantities(asked), entries, (minimize is not None) - (maximize is not None))
    start = (gathered(p, entries) - low) / (high - low)
    for name in np.array(names_of(model, entries))[(start < 0) | (start > 1)]:
        raise ModelError(f"Parameter {str(name)!r} starts outside its bounds. Give a start in `params`.")
    follower, position = Follower.start(model.problem, p, equilibrium)

    def scored(position: Position) -> tuple[np.ndarray, np.ndarray]:
        program = model.problem.program(_score, follower.plan.care, goal)
        values, slopes = jax.device_get(program(position.players, position.anchor, position.p))
        return values, slopes * (high - low)

    values, slopes = scored(position)
    wanted = (
        np.zeros(1)
        if targets is None
        else np.concatenate([np.ravel(x) for x in jax.tree.leaves(list(targets.values()))])
    )
    if wanted.shape != values.shape or not np.isfinite(wanted).all():
        raise ModelError(
            f"The quantities have {len(values)} entries, but need {len(wanted)}, with a finite target for each or none."
        )
    if not np.isfinite(slopes).all() or not np.isfinite(values).all():
        raise ModelError("At the start the objective is NaN or has no derivative. Start elsewhere, with `params`.")
    sizes = np.where(wanted != 0, np.abs(wanted), np.maximum(np.abs(values), np.abs(slopes).max(1)) + 1e-300)

    def judged(position: Position, ending: str) -> Trial:
        (values, slopes), x = scored(position), (gathered(position.p, entries) - low) / (high - low)
        errors = (values - wanted) / sizes
        loss, weights = (goal.sense * values[0], [goal.sense]) if goal.sense else (errors @ errors / 2, errors / sizes)
        return Trial(
            np.where(np.minimum(x, 1 - x) < 1e-14, x.round(), x), position, values, loss, weights @ slopes, ending
        )

    def attempt(here: Trial, x: Unit) -> Trial:
        return judged(*follower.move(here.position, scattered(p, entries, (1 - x) * low + x * high)))

    end, outcome, steps = descend(judged(position, ""), attempt)
    if targets is not None:
        hit = np.abs((end.values - wanted) / sizes).max() < _HIT
        outcome = "converged" if hit else outcome.replace("converged", "missed")
    chosen = {**(params or {}), **{name: end.position.p[name].tolist() for name, _ in entries}}
    value = float(end.values[0]) if goal.sense else end.values
    reached = assemble(end.position.players, model.problem.is_game)
    return Calibration(chosen, reached, value, outcome, steps, end.position.p)
