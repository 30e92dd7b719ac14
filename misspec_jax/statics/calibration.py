"""`calibrate`: move parameters, and one equilibrium with them, to optimise a function of it or to hit targets."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..equilibrium.derivative import attach
from ..equilibrium.judge import Anchor
from ..equilibrium.results import Equilibrium, GameEquilibrium, Players, assemble
from ..equilibrium.solve import concrete_params
from ..equilibrium.tables import show
from ..numerics.control import Care
from ..numerics.errors import ModelError
from ..numerics.spaces import Params
from ..problem.choosers import Problem
from ..problem.game import Solvable
from .labels import Entry, gathered, names_of, read_ranges, scattered
from .quantities import Quantities, Quantity, evaluate, flat, read_quantities
from .tracing.follower import Follower, Position

Unit = Float[np.ndarray, " parameter"]  # The parameters, as fractions of their ranges.

_MOST_STEPS, _SHORTEST, _HIT = 500, 1e-11, 1e-8


@dataclass(frozen=True, repr=False)
class Calibration:
    params: dict[str, Any]  # To pass to `solve`.
    equilibrium: Equilibrium | GameEquilibrium
    value: Any  # Of the objective; with targets, the vector of the quantities.
    outcome: str  # "converged", "missed" (the targets), "stalled", or the event at which the branch ends.
    steps: int

    @property
    def converged(self) -> bool:
        return self.outcome == "converged"

    def __repr__(self) -> str:
        known = {
            "converged": "Converged",
            "missed": "The targets are missed, and no step comes closer",
            "stalled": "Stopped short of an optimum",
        }
        verdict = known.get(self.outcome, f"The branch ends ({self.outcome})")
        return f"{verdict}: {show(self.params)}, with value {show(self.value)}\n{self.equilibrium}"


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


class _Trial(NamedTuple):
    x: Unit
    position: Position
    values: np.ndarray
    loss: Any
    gradient: Unit
    ending: str  # Of the branch, if it stopped short.


def _projected(x: Unit, direction: Unit) -> Unit:
    return np.where(((x <= 0) & (direction < 0)) | ((x >= 1) & (direction > 0)), 0, direction)


def _descend(start: _Trial, attempt: Callable[[_Trial, Unit], _Trial]) -> tuple[_Trial, str, int]:
    """L-BFGS within the box. Each trial is reached along the branch, so the line search is ours."""
    import optax

    method = optax.scale_by_lbfgs(scale_init_precond=True)
    here, state, free, ending = start, None, None, None
    for step in range(_MOST_STEPS):
        downhill = _projected(here.x, -here.gradient)
        if not downhill.any():
            return here, "converged", step
        if fresh := state is None or (free != (downhill != 0)).any():
            state, free = method.init(here.x), downhill != 0
        direction, state = _lbfgs(-downhill / np.abs(start.gradient).max(), state, here.x)
        direction = _projected(here.x, -np.asarray(direction) * free)
        if fresh or not direction @ downhill > 0:
            direction = 0.1 * downhill / np.abs(downhill).max()
        length, better = min(1, 1 / np.abs(direction).max()), None
        while better is None and length * np.abs(direction).max() > _SHORTEST:
            trial = attempt(here, np.clip(here.x + length * direction, 0, 1))
            if trial.ending:  # The optimum may lie before the end.
                ending, reach = trial, np.abs(trial.x - here.x).max() / np.abs(direction).max()
                length = 0.9 * min(reach, length)
                continue
            # Near an optimum, values differ by rounding alone and a shrinking slope is the better judge.
            level = trial.loss <= here.loss + 1e-13 * abs(here.loss)
            flatter = np.linalg.norm(_projected(trial.x, -trial.gradient)) < 0.7 * np.linalg.norm(downhill)
            falls = trial.loss < here.loss + 1e-4 * here.gradient @ (trial.x - here.x)
            better, length = (
                trial if np.isfinite(trial.gradient).all() and (falls or (level and flatter)) else None,
                length / 3,
            )
        # Close to the end of a branch there are no derivatives to go on with.
        near = 1e-3 if better is None and fresh and ending is not None and ending.loss < here.loss else 1e-9
        if ending is not None and np.abs(ending.x - here.x).max() < near:
            return ending, ending.ending, step
        if better is None and fresh:
            flat_enough = np.abs(downhill).max() <= 1e-6 * np.abs(start.gradient).max()
            return here, "converged" if flat_enough or _is_on_a_kink(here, attempt) else "stalled", step
        here, state = (here, None) if better is None else (better, state)
    return here, "stalled", _MOST_STEPS


def _is_on_a_kink(here: _Trial, attempt: Callable[[_Trial, Unit], _Trial]) -> bool:
    """Whether some mean of the slopes close by is zero, as at an optimum where the equilibrium turns a corner."""
    from scipy.optimize import nnls

    slopes = [-_projected(here.x, -here.gradient)]
    for _ in range(min(len(here.x), 10) + 2):
        scaled = np.array(slopes) / np.abs(slopes).max()
        mean = nnls(np.vstack([scaled.T, np.ones(len(slopes))]), np.eye(len(here.x) + 1)[-1])[0] @ scaled
        if np.abs(mean).max() < 1e-5:
            return True
        slope = attempt(here, np.clip(here.x - 1e-8 * mean / np.abs(mean).max(), 0, 1)).gradient
        if not np.isfinite(slope).all():
            return False
        slopes.append(-_projected(here.x, -slope))
    return False


@jax.jit
def _lbfgs(gradient: Unit, state: Any, x: Unit) -> Any:
    import optax

    return optax.scale_by_lbfgs().update(gradient, state, x)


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

    def judged(position: Position, ending: str) -> _Trial:
        (values, slopes), x = scored(position), (gathered(position.p, entries) - low) / (high - low)
        errors = (values - wanted) / sizes
        loss, weights = (goal.sense * values[0], [goal.sense]) if goal.sense else (errors @ errors / 2, errors / sizes)
        return _Trial(
            np.where(np.minimum(x, 1 - x) < 1e-14, x.round(), x), position, values, loss, weights @ slopes, ending
        )

    def attempt(here: _Trial, x: Unit) -> _Trial:
        return judged(*follower.move(here.position, scattered(p, entries, (1 - x) * low + x * high)))

    end, outcome, steps = _descend(judged(position, ""), attempt)
    if targets is not None:
        hit = np.abs((end.values - wanted) / sizes).max() < _HIT
        outcome = "converged" if hit else outcome.replace("converged", "missed")
    chosen = {**(params or {}), **{name: end.position.p[name].tolist() for name, _ in entries}}
    value = float(end.values[0]) if goal.sense else end.values
    return Calibration(chosen, assemble(end.position.players, model.problem.is_game), value, outcome, steps)
