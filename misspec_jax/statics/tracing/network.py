"""Join arcs into a network whose nodes are the events, until it passes through every seed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from .arcs import Arc, Tracer
from .rows import Rows
from .seeds import Seeds

_SAME_NODE, _NEAR = 2e-6, 0.03
MOST_ARCS = 2000


@dataclass(frozen=True, eq=False)
class Edge:
    """A stretch of equilibria between two nodes. One that was not walked has no arc, and the traits of its seeds."""

    rows: Rows
    nodes: tuple[int, int]
    heading: int
    arc: Arc | None = None
    traits: dict[str, np.ndarray] | None = None
    directions: Float[Any, "2 feature"] = None  # Into it, from each node.
    identity: object = field(default_factory=object)  # Shared with its reverse.

    def reversed(self) -> "Edge":
        directions = None if self.directions is None else self.directions[::-1]
        arc = self.arc and self.arc.reversed()
        return Edge(
            self.rows.take(np.s_[::-1]),
            (self.nodes[1], self.nodes[0]),
            -self.heading,
            arc,
            None,
            directions,
            self.identity,
        )


@dataclass
class Network:
    tracer: Tracer
    nodes: list[Float[np.ndarray, " feature"]] = field(default_factory=list)
    chains: list[list[Edge]] = field(default_factory=list)  # Each edge goes on from the one before.
    edges: list[Edge] = field(default_factory=list)

    def node(self, row: Rows, any_belief: bool = False, is_fork: bool = False) -> int:
        """The node at one row. With `any_belief` only its actions count. A branch point is placed less exactly."""
        features, acting = self.tracer.measure.features(row)[0], self.tracer.measure.actions(row).shape[1]
        compared = np.r_[: acting - 1, -1] if any_belief else np.s_[:]
        slack = np.append(np.full(len(features) - 1, 500), 5) if is_fork else 1
        gaps = [(np.abs(known - features) / slack)[compared].max() for known in self.nodes]
        if min(gaps, default=1) > _SAME_NODE:
            self.nodes.append(features)
            return len(gaps)
        return int(np.argmin(gaps))

    def _add(self, arc: Arc) -> Edge | None:
        """None if it is known already. One that runs on past the end of a known edge takes its place."""
        measure, rows = self.tracer.measure, self.tracer.rows(arc.regime, arc.places)
        ends, inward = arc.places[[0, -1]], arc.tangents[[0, -1]] * [[1], [-1]]
        near = measure.features(self.tracer.rows(arc.regime, np.vstack([ends + 1e-9 * inward, ends + 1e-7 * inward])))
        directions = (near[2:] - near[:2]) / 0.99e-7
        first, last = (
            self.node(rows.take([k]), is_fork=x.kind == "branch_point") for k, x in ((0, arc.first), (-1, arc.last))
        )
        edge = Edge(rows, (first, last), arc.heading, arc, None, directions)
        for known in list(self.edges):
            gaps = np.abs(known.directions[:, None] - directions).max(-1)
            gaps = np.where(np.equal.outer(known.nodes, edge.nodes), gaps, np.inf)
            same_ends = min(np.diag(gaps).max(), np.diag(gaps[::-1]).max()) < 0.02
            if not same_ends and gaps.min() > 1e-5:
                continue
            is_longer = not same_ends and known.arc is not None and arc.length > known.arc.length
            short, long = (known, edge) if is_longer else (edge, known)
            # Branches that touch share a direction too.
            if edge.heading and self.uncovered(short.rows.take([len(short.rows.t) * 2 // 3]), 3e-3, [long])[0]:
                continue
            if not is_longer:
                return None
            self.edges.remove(known)
        self.edges.append(edge)
        return edge

    def runs(self) -> list[list[Edge]]:
        """The longest stretches along which t rises, or stays the same."""
        current, runs = {edge.identity for edge in self.edges}, []
        for chain in self.chains:
            for heading, group in groupby(chain, lambda edge: edge.heading if edge.identity in current else None):
                if heading is not None and (run := list(group)):
                    runs.append([edge.reversed() for edge in run[::-1]] if heading < 0 else run)
        for node, degree in Counter(node for edge in self.edges for node in edge.nodes).items():
            before = [run for run in runs if run[0].heading and run[-1].nodes[1] == node]
            after = [run for run in runs if run[0].heading and run[0].nodes[0] == node]
            if degree == 2 and before and after and before[0] is not after[0]:
                before[0] += after[0]
                runs.remove(after[0])
        return runs

    def _extend(self, chain: list[Edge]) -> list[Edge]:
        while len(self.edges) < MOST_ARCS and (arc := chain[-1].arc):
            if (edge := next(filter(None, map(self._add, self.tracer.onward(arc))), None)) is None:
                break
            chain.append(edge)
        return chain

    def uncovered(
        self, seeds: Rows, within: float = _NEAR, by: Sequence[Edge] | None = None, nearest_only: bool = True
    ) -> Bool[np.ndarray, " row"]:
        """A seed is covered if it and a crossing of its t by the network are each other's nearest."""
        alone, measure = np.ones(len(seeds.t), bool), self.tracer.measure
        lines = [measure.actions(edge.rows) for edge in by or self.edges if edge.heading]
        if not lines:
            return alone
        start, stop = np.vstack([x[:-1] for x in lines]), np.vstack([x[1:] for x in lines])
        low, high = np.minimum(start[:, -1], stop[:, -1]), np.maximum(start[:, -1], stop[:, -1])
        seed, step = np.nonzero((low <= seeds.t[:, None]) & (seeds.t[:, None] < high))
        share = ((seeds.t[seed] - start[step, -1]) / (stop[step, -1] - start[step, -1]))[:, None]
        gaps = np.abs((1 - share) * start[step] + share * stop[step] - measure.actions(seeds)[seed]).max(1)
        crossing = np.unique(seeds.t, return_inverse=True)[1][seed] * len(start) + step
        order = np.argsort(gaps, kind="stable")
        nearest = [order[np.unique(x[order], return_index=True)[1]] for x in (seed, crossing)]
        mutual = np.intersect1d(nearest[0], nearest[1]) if nearest_only else order
        alone[seed[mutual[gaps[mutual] < within]]] = False
        return alone

    def cover(self, seeds: Seeds) -> Seeds:
        """Trace from each seed that needs it. Returns those from which no arc leads."""
        waiting, failed = self.uncovered(seeds.rows), np.zeros(len(seeds.is_lone), bool)
        while (ready := np.flatnonzero(waiting & seeds.is_lone & ~failed)).size and len(self.edges) < MOST_ARCS:
            k = ready[len(ready) // 2]
            if (arc := self.tracer.through(seeds.rows.take(k))) is None:
                failed[k] = True
                continue
            waiting[k] = False
            if (edge := self._add(arc)) is not None:
                forth, back = self._extend([edge]), self._extend([edge.reversed()])
                self.chains.append([*(x.reversed() for x in back[:0:-1]), *forth])
                waiting &= self.uncovered(seeds.rows)
        return seeds.take(waiting)
