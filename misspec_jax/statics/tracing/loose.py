"""Branches on which the belief is not unique, or that bound a continuum. No system of equations follows them.

They are linked from one seed to the next, and their ends are found by bisection on whole searches.
"""

from collections.abc import Callable
from functools import cache

import jax
import numpy as np
from jaxtyping import Float

from ...equilibrium.solve import solve_now
from .network import Edge, Network
from .rows import joined
from .seeds import Seeds, describe

_NEAR, _PRECISION = 0.1, 2e-11


def _links(first: Float[np.ndarray, "a feature"], second: Float[np.ndarray, "b feature"]) -> dict[int, int]:
    from scipy.optimize import linear_sum_assignment

    gaps = np.minimum(np.abs(first[:, None, :-1] - second[:, :-1]).max(-1), _NEAR)
    return {int(i): int(j) for i, j in zip(*linear_sum_assignment(gaps), strict=True) if gaps[i, j] < _NEAR}


def _runs(network: Network, seeds: Seeds, values: Float[np.ndarray, " value"]) -> list[list[int]]:
    features, runs, last = network.tracer.measure.actions(seeds.rows), [], []
    for t in values:
        here = np.flatnonzero(seeds.rows.t == t)
        links = {j: i for i, j in _links(features[[run[-1] for run in last]], features[here]).items()}
        last = [last[links[j]] if j in links else [] for j in range(len(here))]
        runs += [run for run in last if not run]
        for run, k in zip(last, here, strict=True):
            run.append(k)
    return runs


def _farthest(network: Network, search: Callable[[float], Seeds], seed: Seeds, limit: float) -> Seeds:
    """The last point of a seed's branch on the way to `limit`."""
    actions = network.tracer.measure.actions
    while abs(limit - (t := float(seed.rows.t[0]))) > _PRECISION:
        found, known = search((t + limit) / 2), search(t)
        own = _links(actions(seed.rows), actions(known.rows)).get(0, -1)
        link = _links(actions(known.rows), actions(found.rows)).get(own)
        seed, limit = (seed, (t + limit) / 2) if link is None else (found.take([link]), limit)
    return seed


def add_loose(network: Network, seeds: Seeds, values: Float[np.ndarray, " value"]) -> None:
    """`values` are all the t that were searched, in order."""
    tracer = network.tracer

    @cache
    def search(t: float) -> Seeds:
        found = solve_now(tracer.problem, tracer.line.at(t))[2]
        fields = {name: x[: int(found.size)] for name, x in jax.device_get(describe(found)).items()}
        listed = Seeds.of(np.full(int(found.size), t), fields).resized(tracer.slots)
        return listed.take(~listed.is_lone | network.uncovered(listed.rows))

    for run in _runs(network, seeds, values):
        parts = [seeds.take(run)]
        for side, end in ((-1, run[0]), (1, run[-1])):
            if 0 <= (k := int(np.searchsorted(values, seeds.rows.t[end])) + side) < len(values):
                parts.insert(len(parts) * (side > 0), _farthest(network, search, seeds.take([end]), values[k]))
        whole: Seeds = joined(parts)
        nodes = network.node(whole.rows.take([0]), True), network.node(whole.rows.take([-1]), True)
        network.edges.append(edge := Edge(whole.rows, nodes, 1, None, whole.traits))
        network.chains.append([edge])
