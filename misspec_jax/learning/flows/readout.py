"""From the unit coordinates of a walk to the user's points."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from ...equilibrium.sets.site import Site
from ...equilibrium.status import Stability
from ...numerics.spaces import Params
from ...problem.choosers import Problem
from ...problem.mixtures import Mixture, Profile
from .limits import Knot
from .results import Cycle, Path, RestPoint
from .walk import Walk

_CHUNK = 1024  # Points are converted in blocks of one size, so that one program serves every path.


def _points(problem: Problem, seat: int, field: str, p: Params, atoms: Any) -> PyTree:
    return getattr(problem.agents[seat], field).points(atoms, p)


def _means(site: Site, seat: int, field: str, mixtures: Sequence[Mixture]) -> PyTree:
    dim = getattr(site.problem.agents[seat], field).domain.dim
    atoms = np.concatenate([np.zeros((0, dim)), *(x.atoms[x.weights != 0] for x in mixtures)])
    weights = [x.weights[x.weights != 0] for x in mixtures]
    blocks = np.resize(atoms, (len(atoms) // _CHUNK + 1, _CHUNK, dim))
    rows = np.repeat(np.arange(len(weights)), np.array([len(x) for x in weights], int))

    def average(*parts: np.ndarray) -> np.ndarray:
        points = np.concatenate(parts)[: len(atoms)]
        means = np.zeros((len(weights), *points.shape[1:]))
        np.add.at(means, rows, (np.concatenate([[], *weights]) * points.T).T)
        return means

    return jax.tree.map(average, *map(site.run(_points, seat, field), blocks))


def _by_player(site: Site, values: list[Any]) -> Any:
    return tuple(values) if site.problem.is_game else values[0]


def _actions(site: Site, states: Sequence[Profile]) -> PyTree:
    seats = range(len(site.problem.agents))
    return _by_player(site, [_means(site, seat, "actions", [x[seat] for x in states]) for seat in seats])


def _weights(site: Site, states: Sequence[Profile]) -> PyTree:
    domains = [agent.actions.domain for agent in site.problem.agents]
    return _by_player(
        site,
        [
            np.reshape([x[seat].weights for x in states], (-1, d.levels[0])) if d.is_finite else None
            for seat, d in enumerate(domains)
        ],
    )


def _beliefs(site: Site, knots: Sequence[Knot]) -> PyTree:
    def of(seat: int) -> PyTree:
        nothing, i = Mixture(np.zeros((1, 1)), np.ones(1)), site.problem.statistician(seat)
        return _means(site, seat, "beliefs", [nothing if i is None else knot.view.regime[i] for knot in knots])

    return _by_player(site, [of(seat) for seat in range(len(site.problem.agents))])


def as_path(site: Site, walk: Walk, end: int, first: int = 0) -> Path:
    knots = walk.knots[first:]
    states = [knot.view.state for knot in knots]
    return Path(
        times=np.array([knot.time - knots[0].time for knot in knots]),
        weights=_weights(site, states),
        action=_actions(site, states),
        reply=_actions(site, [knot.view.target for knot in knots]),
        belief=_beliefs(site, knots),
        sliding=np.array([knot.view.slides for knot in knots], bool),
        switches=np.array([k - first for k in walk.switches if k > first], int),
        end=end,
        arrival=walk.arrival,
        unique=walk.unique,
        note=walk.note,
        limit=None if walk.rest is None else _at_rest(site, walk.rest, walk.knots[-1]),
    )


def _at_rest(site: Site, state: Profile, last: Knot) -> dict[str, PyTree]:
    found = {"weights": _weights(site, [state]), "action": _actions(site, [state]), "belief": _beliefs(site, [last])}
    return jax.tree.map(lambda x: x[0], found)


def as_cycle(site: Site, walk: Walk, end: int) -> Cycle:
    path = as_path(site, walk, end, walk.loop or 0)
    is_finite = all(agent.actions.domain.is_finite for agent in site.problem.agents)
    vertices = jax.tree.map(lambda x: x[path.switches], path.weights if is_finite else path.action)
    return Cycle(float(path.times[-1]), vertices, path)


def as_rest_point(site: Site, state: Profile, source: Any, stability: Stability, probed: bool) -> RestPoint:
    """`source` is an equilibrium, or the walk that found the point."""
    if isinstance(source, Walk):
        return RestPoint(
            **_at_rest(site, state, source.knots[-1]), stability=stability, probed=probed, equilibrium=None
        )
    weights = jax.tree.map(lambda x: x[0], _weights(site, [state]))
    return RestPoint(weights, jax.device_get(source.action), jax.device_get(source.belief), stability, probed, source)
