"""A batch of simulated paths that is written to a store, block by block."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from ..equilibrium.many.labels import codes, labelled_dims, point_coordinates
from ..equilibrium.tables import named_leaves
from ..numerics import distributions
from ..numerics.spaces import Params
from ..problem.fingerprint import fingerprint
from ..problem.game import Solvable
from ..storage.blocks import Blocks
from ..storage.manifest import Manifest, describe_inputs
from ..storage.store import open_store
from .acting import draw
from .cloud import Learned
from .inputs import Settings
from .learner import Learner
from .paths import true_law
from .simulation import _FIELDS, Simulation


def _learning(learners: tuple[Learner, ...], p: Params) -> list[Any]:
    """What paths depend on, although equilibria need not: priors, likelihoods and draws."""

    def of(learner: Learner) -> Any:
        agent, z, key = learner.agent, jnp.full(learner.dim, 0.5), jax.random.key(0)
        strategies = [jnp.zeros(side.domain.dim) for side in agent.everyone]
        action, law = true_law(agent, strategies, agent.draw_signals(key, p), p)
        outcome = draw(law, jnp.zeros(distributions.example(law).size), lambda: key)
        return (
            learner.log_prior(z, p),
            learner.from_prior(z[None], key, p),
            learner.log_likelihood(z, (action, outcome), p),
        )

    return list(map(of, learners))


def _leaves(run: Simulation) -> Iterator[tuple[str, np.ndarray, dict[str, Any]]]:
    """The name and the values of each variable, and its place in a Simulation."""
    for field in _FIELDS:
        for path, values in jax.tree.leaves_with_path(value := getattr(run, field)):
            name = next(name for name, x in named_leaves(field, value) if x is values)
            seat = {"player": path[0].idx} if run.model.problem.is_game else {}
            yield name, values, {"field": field, **seat, "parts": [step.key for step in path[len(seat) :]]}


def _fields(data: xr.Dataset, players: int, is_game: bool) -> dict[str, Any]:
    each: list[dict[str, Any]] = [dict.fromkeys(_FIELDS) for _ in range(players)]
    for x in data.drop_vars("status").values():
        node, steps = each[x.attrs.get("player", 0)], [x.attrs["field"], *x.attrs["parts"]]
        for step in steps[:-1]:
            node[step] = node.get(step) or {}
            node = node[step]
        node[steps[-1]] = x.values
    each = [{name: jax.tree.map(np.asarray, x) for name, x in own.items()} for own in each]  # It sorts the parts.
    return {name: tuple(own[name] for own in each) for name in _FIELDS} if is_game else each[0]


def _to_dataset(run: Simulation) -> xr.Dataset:
    """Without coordinates, as `run` may hold only a block of the paths."""
    inner = {
        name: (("time", *(f"{name}_dim{k or ''}" for k in range(x.ndim - run.status.ndim - 1))), x, place)
        for name, x, place in _leaves(run)
    }
    taken = {"status", "path", *inner, *(dim for dims, *_ in inner.values() for dim in dims)}
    outer = (*(labelled_dims(points, taken) if (points := run.settings.points) else ()), "path")
    variables = {name: ((*outer, *dims), *rest) for name, (dims, *rest) in inner.items()}
    return xr.Dataset({"status": (outer, run.status, codes(Learned)), **variables})


def stored_simulation(
    path: Any,
    model: Solvable,
    settings: Settings,
    learners: tuple[Learner, ...],
    times: np.ndarray,
    paths: int,
    options: dict[str, Any],
    run: Callable[[np.ndarray], Any],
    together: int,
) -> Simulation:
    """`run` gives the records of the paths with some flat indices, and is at its best with `together` at once."""
    problem, points, shape = model.problem, settings.points, (*settings.shape, paths)

    def block(blocks: Blocks, number: int) -> tuple[int, xr.Dataset]:
        extent = [part.stop - part.start for part in blocks.region(number)]
        records = jax.tree.map(lambda x: x.reshape(*extent, *x.shape[1:]), run(np.asarray(blocks.span(number))))
        return number, _to_dataset(Simulation.of(model, settings, times, records))

    def labels(data: xr.Dataset) -> xr.Dataset:
        taken = {*data.data_vars, *(dim for x in data.values() for dim in x.dims[len(settings.shape) :])}
        return xr.Dataset(
            coords={**(point_coordinates(points, taken) if points else {}), "path": np.arange(paths), "time": times}
        )

    mark = fingerprint(problem, model.params, partial(_learning, learners))
    inputs = describe_inputs(points, settings.fixed, times=times, paths=paths, **options)
    with open_store(path, Manifest("simulation", mark, inputs), shape) as store:
        if not store.is_finished:
            width = 8 + 2 * sum(domain.dim + domain.levels[0] for domain in problem.domains)
            blocks = store.blocks or Blocks.cut(shape, together, 8 * width * len(times))
            store.fill(blocks, labels, (block(blocks, k) for k in store.missing(blocks)))
            store.finish()
        data = store.read()
        fields = _fields(data, len(problem.agents), problem.is_game)
    return Simulation(times=times, status=data["status"].values, **fields, model=model, settings=settings)
