"""`simulate`: agents who act on their posteriors, see outcomes and update."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from ..equilibrium.many.tiles import CPU_OPTIONS, waits_for_threads, workers
from ..numerics import distributions
from ..numerics.control import Care, care, take
from ..numerics.errors import ModelError
from ..numerics.spaces import Params
from ..problem.choice import Rule
from ..problem.choosers import Problem
from ..problem.game import Solvable
from .acting import draw, pick
from .forward import plan_ahead
from .inputs import Settings, read_key, read_settings
from .learner import Learner
from .mind import Shortcuts
from .paths import Design, Lane, run_tile, utilities
from .posterior import AUDIT_TOLERANCE
from .simulation import Simulation
from .skeleton import SAMPLES, find_skeleton, stacked

MOST_PERIODS, MOST_HISTORY, MOST_RECORDS = 10**9, 10**7, 2 * 10**8
_TIMES, _SLOTS = 8, 128  # Recorded times in each factor of ten; and the least room for them that is compiled.
# The loop runs for long enough to repay full optimisation, whatever the process's own setting.
_RUNS_LONG = {"xla_backend_optimization_level": 3}


def _samples(problem: Problem, learner: Learner, setting: Care, p: Params) -> Any:
    """Log likelihoods of scattered observations, and payoffs at scattered actions, with their arguments."""
    agent, inner, whole = learner.agent, learner.samples(1e-4), learner.samples(1e-15)
    profiles = [side.domain.shuffled(SAMPLES, 7 + seat) for seat, side in enumerate(agent.everyone)]

    def observation(us: Any, key: Array) -> Any:
        law = agent.given.law("truth", action := agent.action(us, p), p=p)
        noise = 2 * jax.random.normal(key, (distributions.example(law).size,))
        if (table := distributions.table(distributions.unwrap(law))) is not None:  # Rare outcomes too.
            return action, pick(1.0 * (table > 0), noise.reshape(table.shape[:-1]) / 2)
        return action, draw(law, noise, lambda: key)

    with care(setting):
        rows = jax.vmap(observation)(profiles, jax.random.split(jax.random.key(0), SAMPLES))
        payoffs = jax.vmap(lambda z: utilities(agent, learner, p, z, profiles))(whole)
        return (learner.table(inner, rows, p), rows, inner), (payoffs, whole, profiles)


def _shortcuts(settings: Settings, learner: Learner, anticipates: bool) -> Shortcuts:
    """With a leading axis of parameter values."""
    agent, problem = learner.agent, settings.problem
    if learner.domain.is_finite:
        return Shortcuts(None, None)
    program = problem.program(_samples, learner, settings.care)
    maximises = agent.given.has_payoff and not isinstance(problem.choices[agent.seat], Rule) and not anticipates
    found: tuple[list[Any], list[Any]] = [], []
    for k in range(settings.size):
        for skeletons, samples, wanted in zip(
            found, jax.device_get(program(settings.params(k))), (True, maximises), strict=True
        ):
            skeletons.append(find_skeleton(*samples) if wanted else None)
    return Shortcuts(*map(stacked, found))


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


def _lanes(design: Design, shortcuts: tuple[Shortcuts, ...]) -> int:
    """As many as keep the particles in a CPU's cache, or fill a GPU. The number of paths has no part in it."""
    ranks = [1 + sum(x.first.shape[-1] for x in own if x is not None) for own in shortcuts]
    load = sum(learner.particles * rank for learner, rank in zip(design.learners, ranks, strict=True))
    lanes = int(np.clip(2 ** int(np.log2(2**16 / max(load, 1))), 2, 64))
    return min(lanes if jax.default_backend() == "cpu" else 64 * lanes, max(1, 4 * MOST_HISTORY // design.room))


def _run(
    settings: Settings, design: Design, by_point: Any, key: Array, paths: int, times: np.ndarray, index: np.ndarray
) -> Any:
    """The records of the paths with these flat indices, along the first axis."""
    problem, size = design.problem, _lanes(design, by_point[0])
    slots = np.resize(times, _SLOTS * 4 ** int(np.ceil(max(np.log2(len(times) / _SLOTS), 0) / 2)))

    def arguments(part: np.ndarray) -> Any:
        point, path = np.divmod(np.resize(part, size), paths)
        return settings.fixed, settings.swept(point), take(by_point, point), key, path, slots, len(times)

    def tile(fixed: Params, swept: Params, own: Any, key: Array, path: Array, *recording: Array) -> Any:
        return run_tile(
            design, fixed, Lane(dict(swept), jax.vmap(partial(jax.random.fold_in, key))(path), *own), *recording
        )

    leaves, structure = jax.tree.flatten(first := arguments(index[:size]))
    name = (run_tile, design, structure, *map(np.shape, leaves))
    if name not in problem.compiled:
        options = {**CPU_OPTIONS, **_RUNS_LONG} if jax.default_backend() == "cpu" else None
        problem.compiled[name] = jax.jit(tile).lower(*first).compile(options)
    program = problem.compiled[name]
    records = jax.tree.map(lambda x: np.empty((len(index), len(times), *x.shape[2:]), x.dtype), program.out_info)

    def one_tile(start: int) -> None:
        part = index[start : start + size]
        for whole, x in zip(*map(jax.tree.leaves, (records, program(*arguments(part)))), strict=True):
            whole[start : start + size] = np.asarray(x)[: len(times), : len(part)].swapaxes(0, 1)

    pool = ThreadPoolExecutor(max(1, workers() - waits_for_threads(program)))
    try:
        list(pool.map(one_tile, range(0, len(index), size)))
    finally:
        pool.shutdown(cancel_futures=True)
    return records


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
) -> Simulation:
    """Paths on which each agent chooses against her whole posterior, sees an outcome, and updates by Bayes' rule.

    Args:
        key: A JAX random key. A path depends on it and on the path's index alone.
        particles, prior: As for `posterior`. In a game, `prior` may be a tuple with one for each player.
        grid, points: Parameter values as for `sweep`, which give the first axes of the result.
        times: The periods to record, by default evenly in log time. The last is always recorded.
        discount: Above 0, the agent also values what she will learn.
        anticipated: Whether she acts as if the parameter of greatest likelihood were true.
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
    shortcuts = tuple(_shortcuts(settings, learner, anticipated) for learner in learners)

    def run(shortcuts: tuple[Shortcuts, ...], index: np.ndarray) -> Any:
        pairs = zip(learners, shortcuts, strict=True)
        if (
            remembers := any(own.likelihood is None and not x.domain.is_finite for x, own in pairs)
        ) and periods > MOST_HISTORY:
            raise ModelError(f"This likelihood has no sufficient statistics, so the limit is {MOST_HISTORY:,} periods.")
        room = 4 ** int(np.ceil(np.log2(max(periods, 1024)) / 2)) if remembers else 1
        design = Design(problem, settings.plan, learners, bool(anticipated), horizon, room)
        return _run(settings, design, (shortcuts, outlooks), key, paths, times, index)

    records = run(shortcuts, index)
    # Where the sufficient statistics failed their audit, the whole history is used.
    if (
        any(own.likelihood for own in shortcuts)
        and (doubtful := np.flatnonzero(~(records["slip"] <= AUDIT_TOLERANCE).all(1))).size
    ):
        again = run(tuple(own._replace(likelihood=None) for own in shortcuts), doubtful)
        for whole, x in zip(*map(jax.tree.leaves, (records, again)), strict=True):
            whole[doubtful] = x
    records = jax.tree.map(lambda x: x.reshape(*settings.shape, paths, *x.shape[1:]), records)
    return Simulation.of(model, settings, times, records)
