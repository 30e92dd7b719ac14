"""Minimise over a box in which some steps cannot be completed."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

Unit = Float[np.ndarray, " parameter"]  # The parameters, as fractions of their ranges.

_MOST_STEPS, _SHORTEST = 500, 1e-11


class Trial(NamedTuple):
    x: Unit
    position: Any
    values: np.ndarray
    loss: Any
    gradient: Unit
    ending: str  # Of the branch, if it stopped short.


def _projected(x: Unit, direction: Unit) -> Unit:
    return np.where(((x <= 0) & (direction < 0)) | ((x >= 1) & (direction > 0)), 0, direction)


def descend(start: Trial, attempt: Callable[[Trial, Unit], Trial]) -> tuple[Trial, str, int]:
    """L-BFGS within the box. Each trial is reached along the branch, so the line search is ours."""
    import optax

    here, state, free, ending = start, None, None, None
    for step in range(_MOST_STEPS):
        downhill = _projected(here.x, -here.gradient)
        if not downhill.any():
            return here, "converged", step
        if fresh := state is None or (free != (downhill != 0)).any():
            state, free = optax.scale_by_lbfgs().init(here.x), downhill != 0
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


def _is_on_a_kink(here: Trial, attempt: Callable[[Trial, Unit], Trial]) -> bool:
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
