"""`simulate`: agents who act on their posteriors, see outcomes and update."""

from collections.abc import Mapping
from functools import partial
from os import PathLike
from typing import Any

import jax
import numpy as np

from ..numerics.devices import threads
from ..numerics.errors import ModelError
from ..problem.game import Solvable
from .forward import plan_ahead
from .inputs import read_key, read_settings
from .learner import Learner
from .mind import Shortcuts
from .paths import Design
from .posterior import AUDIT_TOLERANCE
from .shortcuts import find_shortcuts
from .simulation import Simulation
from .tiles import MOST_HISTORY, run_paths, tile_size

MOST_PERIODS, MOST_RECORDS = 10**9, 2 * 10**8
_TIMES = 8  # Recorded in each factor of ten.


def _read_times(periods: Any, times: Any) -> np.ndarray:
    if times is None:
        return np.unique(
            np.round([*np.logspace(0, np.log10(periods), int(_TIMES * np.log10(periods)) + 1), periods])
        ).astype(int)
    given = np.ravel(times)
    if given.dtype.kind not in "iuf" or not ((given >= 1) & (given <= periods) & (given % 1 == 0)).all():
        raise ModelError(f"`times` must be whole numbers from 1 to `periods`, which is {periods:,}.")
    return np.unique([*given, periods]).astype(int)


def _whole(name: str, value: Any, most: int) -> int:
    if (
        not isinstance(value, int | float | np.number)
        or isinstance(value, bool)
        or float(value) % 1
        or not 1 <= value <= most
    ):
        raise ModelError(f"`{name}` must be a whole number from 1 to {most:,}, not {value!r}.")
    return int(value)


def simulate(
    model: Solvable,
    *,
    key: Any = None,
    periods: int = 1000,
    paths: int = 100,
    particles: int | None = None,
    prior: Any = None,
    params: Mapping[str, Any] | None = None,
    grid: Mapping[str, Any] | None = None,
    points: Any = None,
    times: Any = None,
    discount: float = 0.0,
    anticipated: bool = False,
    store: str | PathLike[str] | None = None,
) -> Simulation:
    """Paths on which each agent chooses against her whole posterior, sees an outcome, and updates by Bayes' rule.

    Args:
        key: A JAX random key. A path depends on it and on the path's index alone.
        particles, prior: As for `posterior`. In a game, `prior` may be a tuple with one for each player.
        grid, points: Parameter values as for `sweep`, which give the first axes of the result.
        times: The periods to record, by default evenly in log time. The last is always recorded.
        discount: Above 0, the agent also values what she will learn.
        anticipated: Whether she acts as if the parameter of greatest likelihood were true.
        store: A folder for a zarr store, written block by block. The same call resumes it, and any other is refused.
    """
    settings, problem, key = read_settings(model, params, grid, points, "simulate"), model.problem, read_key(key)
    periods, paths = _whole("periods", periods, MOST_PERIODS), _whole("paths", paths, MOST_RECORDS)
    times, index = _read_times(periods, times), np.arange(settings.size * paths)
    if len(index) * len(times) > MOST_RECORDS:
        raise ModelError(
            f"That is {len(index) * len(times):,} records, and the limit is {MOST_RECORDS:,}. Use fewer `times`."
        )
    priors = prior if problem.is_game and isinstance(prior, tuple) else (prior,) * len(problem.agents)
    if len(priors) != len(problem.agents):
        raise ModelError(f"`prior` has {len(priors)} entries for {len(problem.agents)} players.")
    learners = tuple(
        Learner.of(a, x, particles) for a, x in zip(problem.agents, priors, strict=True) if a.given.beliefs
    )
    horizon, outlooks = plan_ahead(settings, learners, discount, anticipated)
    shortcuts = tuple(find_shortcuts(settings, learner, anticipated) for learner in learners)

    def run(shortcuts: tuple[Shortcuts, ...], index: np.ndarray) -> Any:
        pairs = zip(learners, shortcuts, strict=True)
        if (
            remembers := any(own.likelihood is None and not x.domain.is_finite for x, own in pairs)
        ) and periods > MOST_HISTORY:
            raise ModelError(f"This likelihood has no sufficient statistics, so the limit is {MOST_HISTORY:,} periods.")
        room = 4 ** int(np.ceil(np.log2(max(periods, 1024)) / 2)) if remembers else 1
        design = Design(problem, settings.plan, learners, bool(anticipated), horizon, room)
        records = run_paths(settings, design, (shortcuts, outlooks), key, paths, times, index)
        # Where a skeleton fails its audit, all particles' payoffs or the whole history are used.
        failures = {"payoff": lambda: records["misjudged"], "likelihood": lambda: ~(records["slip"] <= AUDIT_TOLERANCE)}
        for name, failed in failures.items():
            if any(getattr(own, name) for own in shortcuts) and (doubtful := np.flatnonzero(failed().any(1))).size:
                again = run(tuple(own._replace(**{name: None}) for own in shortcuts), index[doubtful])
                for whole, x in zip(*map(jax.tree.leaves, (records, again)), strict=True):
                    whole[doubtful] = x
        return records

    if store is None:
        records = jax.tree.map(lambda x: x.reshape(*settings.shape, paths, *x.shape[1:]), run(shortcuts, index))
        return Simulation.of(model, settings, times, records)
    from .stored import stored_simulation

    options = {
        "key": f"{key.dtype} {jax.random.key_data(key).tolist()}",
        "jax_threefry_partitionable": jax.config.values["jax_threefry_partitionable"],
        "particles": [learner.particles for learner in learners],
        "discount": float(discount),
        "anticipated": bool(anticipated),
    }
    together = tile_size(settings.problem, learners, 1, shortcuts) * threads()
    return stored_simulation(store, model, settings, learners, times, paths, options, partial(run, shortcuts), together)
