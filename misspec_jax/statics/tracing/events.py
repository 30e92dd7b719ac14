"""Read the events from the nodes of a network of arcs, each once."""

from typing import NamedTuple

import numpy as np

from .arcs import Arc
from .network import Edge, Network
from .rows import Rows

_SAME_VALUE = 1e-7
_KINDS = ("branch_point", "support", "corner", "fold", "stall", "chain", "range")  # At one node, the first counts.

Ends = list[tuple[Edge, int]]  # The edges at a node, each with its row there.


class Happening(NamedTuple):
    kind: str
    row: Rows  # Of length 1.
    nodes: set[int]
    edges: set[object]  # The identities of those that end here or pass through.
    arc: Arc | None = None  # One that ends here, if the conditions at its end give the derivatives.


def _speed(end: tuple[Edge, int]) -> float:
    """Of t along an edge. A branch point is placed best along a branch that does not turn there."""
    return 0 if end[0].directions is None else abs(end[0].directions[end[1]][-1])


def _at_node(network: Network, node: int, ends: Ends) -> Happening | None:
    def kind(end: tuple[Edge, int]) -> str:
        return "stall" if (arc := end[0].arc) is None else (arc.last if end[1] else arc.first).kind

    edge, row = min(ends, key=lambda end: (_KINDS.index(kind(end)), -_speed(end)))
    name, place, own = kind((edge, row)), edge.rows.take([row]), {x.identity for x, _ in ends}
    if name == "range" or min(place.t[0], 1 - place.t[0]) < (1e-5 if name in ("branch_point", "stall") else 2e-7):
        return None
    # The conditions are those of an arc that ran into the node, and not of one that left it.
    inward = [x.arc if r else x.arc.reversed() for x, r in ends if x.arc]
    arc = next((x for x in inward if x.last.regime is x.regime), None)
    if len(ends) == 1:
        passing = {x.identity for x in network.edges if x is not edge and not network.uncovered(place, 3e-4, [x])[0]}
        return Happening("branch_point" if passing else "end", place, {node}, own | passing)
    if name == "chain":  # The same strategies, mixed from other atoms.
        return None
    if name != "stall":
        return Happening(name, place, {node}, own, arc)
    directions = [x.directions[r] for x, r in ends if x.directions is not None]
    if len(directions) == 2 and np.abs(sum(directions)).max() < 1e-4:
        return None  # Only the walk stumbled.
    return Happening("corner" if inward else "end", place, {node}, own)


def find_happenings(network: Network) -> list[Happening]:
    """Whatever happens along a vertical stretch is one jump, as are the ends of several branches at one value."""
    ends: dict[int, Ends] = {}
    for edge in network.edges:
        for node, row in zip(edge.nodes, (0, -1), strict=True):
            ends.setdefault(node, []).append((edge, row))
    found = {node: x for node, own in ends.items() if (x := _at_node(network, node, own))}
    merged = list(found.values())

    def merge(nodes: set[int], kind: str, first: int) -> None:
        if len(parts := sorted((x for x in merged if x.nodes & nodes), key=lambda x: first not in x.nodes)) > (
            kind != "jump"
        ):
            merged[:] = [x for x in merged if not x.nodes & nodes]
            edges = {identity for x in parts for identity in x.edges}
            merged.append(Happening(kind, parts[0].row, nodes.union(*(x.nodes for x in parts)), edges))

    def near(node: int, kinds: tuple[str, ...], in_value: float, in_all: float = np.inf) -> set[int]:
        gaps = {
            other: np.abs(network.nodes[other] - network.nodes[node]) for other, x in found.items() if x.kind in kinds
        }
        return {other for other, gap in gaps.items() if gap[-1] < in_value and gap.max() < in_all}

    def side(node: int) -> int:
        return ends[node][0][0].heading * (1 if ends[node][0][1] else -1)

    for edge in network.edges:
        if not edge.heading and (
            edge.arc is None or edge.arc.length > 1e-2 or not near(edge.nodes[0], _KINDS[:1], 1e-5, 2e-2)
        ):
            merge(set(edge.nodes), "jump", edge.nodes[0])
    # Rounding can stop or turn a walk just short of a branch point.
    for node in sorted(
        (node for node, x in found.items() if x.kind == "branch_point"), key=lambda node: -max(map(_speed, ends[node]))
    ):
        merge(near(node, ("branch_point", "end", "fold", "corner"), 1e-5, 2e-2), "branch_point", node)
    for node in [node for x in merged if x.kind == "end" for node in x.nodes]:
        if len(alike := near(node, ("end",), _SAME_VALUE)) > 1:
            merge(alike, "jump" if len(set(map(side, alike))) > 1 else "end", node)
    return merged
