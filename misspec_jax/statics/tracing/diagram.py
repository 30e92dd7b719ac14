"""All branches along a line of parameters: seeded by a global search, traced, verified and cut into branches."""

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ...equilibrium.results import Players
from ...equilibrium.solve import solve_now
from ...equilibrium.status import Coverage, Status
from ...equilibrium.tables import show
from ...numerics.control import take
from ...numerics.errors import ModelError
from ...problem.choosers import Problem
from .arcs import Arc, Tracer
from .curve import Line
from .loose import add_loose
from .network import MOST_ARCS, Edge, Network
from .rows import Rows, joined
from .seeds import TRAITS, Seeds, Survey, survey, tracer_for
from .verified import Verified, change_of_stability, verify, wider

_SAME_VALUE = 1e-7
_KINDS = ("branch_point", "support", "corner", "fold", "stall", "range")  # Of several at one node, the first counts.


class Piece(NamedTuple):
    """A branch: t ascends along it, or stays the same."""

    rows: Rows
    players: Players
    nodes: set[int]


class Happening(NamedTuple):
    kind: str
    row: Rows  # Of length 1.
    nodes: set[int]
    arc: Arc | None = None  # One that ends here, if the conditions at its end give the derivatives.

    def is_on(self, piece: Piece) -> bool:
        inside = piece.rows.t[0] < self.row.t[0] < piece.rows.t[-1]
        return self.nodes <= piece.nodes and inside if self.kind == "stability" else bool(self.nodes & piece.nodes)


class Diagram(NamedTuple):
    tracer: Tracer
    pieces: list[Piece]
    happenings: list[Happening]
    described: Any  # The players at each happening.
    status: Status
    coverage: Coverage


def _values(count: int) -> np.ndarray:
    """Off the round numbers at which a model has ties, and close to both ends."""
    return np.concatenate([[1.1e-7], (np.arange(count - 2) + 0.4759) / (count - 2), [1 - 1.3e-7]])


def _ends(network: Network) -> dict[int, list[tuple[Edge, int]]]:
    ends: dict[int, list[tuple[Edge, int]]] = {}
    for edge in network.edges:
        for node, row in zip(edge.nodes, (0, -1), strict=True):
            ends.setdefault(node, []).append((edge, row))
    return ends


def _at_node(network: Network, node: int, ends: list[tuple[Edge, int]]) -> Happening | None:
    def kind(end: tuple[Edge, int]) -> str:
        return "stall" if (arc := end[0].arc) is None else (arc.last if end[1] else arc.first).kind

    edge, row = min(ends, key=lambda end: _KINDS.index(kind(end)))
    name, place, arcs = kind((edge, row)), edge.rows.take([row]), [x.arc for x, _ in ends if x.arc]
    if name == "range" or (len(ends) == 1 and not 2e-7 < place.t[0] < 1 - 2e-7):
        return None
    if len(ends) == 1:
        return Happening("end" if network.uncovered(place, 3e-4, edge)[0] else "branch_point", place, {node})
    if name == "stall":
        directions = [x.directions[r] for x, r in ends if x.directions is not None]
        if len(directions) == 2 and np.abs(sum(directions)).max() < 1e-4:
            return None  # Only the walk stumbled.
        return Happening("corner" if arcs else "end", place, {node})
    # The conditions are those of an arc that ran into the node, and not of one that left it.
    inward = [x.arc if r else x.arc.reversed() for x, r in ends if x.arc]
    return Happening(name, place, {node}, next((x for x in inward if x.last.regime is x.regime), None))


def _happenings(network: Network) -> list[Happening]:
    """Whatever happens along a vertical stretch is one jump, as are the ends of several branches at one value."""
    ends = _ends(network)
    found = {node: x for node, own in ends.items() if (x := _at_node(network, node, own))}
    links = [edge.nodes for edge in network.edges if not edge.heading]
    loose = [node for node, x in found.items() if x.kind == "end"]
    merged = list(found.values())

    def merge(nodes: set[int], kind: str) -> None:
        parts = [x for x in merged if x.nodes & nodes]
        if parts:
            merged[:] = [x for x in merged if not x.nodes & nodes]
            merged.append(Happening(kind, parts[0].row, nodes.union(*(x.nodes for x in parts))))

    def side(node: int) -> int:
        return ends[node][0][0].heading * (1 if ends[node][0][1] else -1)

    for nodes in links:
        merge(set(nodes), "jump")
    for node in loose:
        alike = {other for other in loose if abs(network.nodes[other][-1] - network.nodes[node][-1]) < _SAME_VALUE}
        if len(alike) > 1:
            merge(alike, "jump" if len(set(map(side, alike))) > 1 else "end")
    return merged


def _trace(problem: Problem, line: Line, found: Survey, values: np.ndarray) -> Network:
    network = Network(tracer := tracer_for(problem, line, found.plans, found.seeds))
    left = network.cover(found.seeds.resized(tracer.slots))
    searched: set[int] = set()
    # A side branch may be too short to hold a seed.
    while forks := [
        x for x in _happenings(network) if x.kind in ("branch_point", "end", "jump") and x.nodes - searched
    ]:
        searched = searched.union(*(x.nodes for x in forks))
        near = np.concatenate([x.row.t + np.array([-1e-3, -3e-5, 3e-5, 1e-3]) for x in forks])
        if (near := near[(near > 0) & (near < 1)]).size and not len(left.rows.t):
            network.cover(survey(problem, line, near).seeds.resized(tracer.slots))
    if len(left.rows.t):
        add_loose(network, left.take(network.uncovered(left.rows)), values)
    return network


def _raise_for(problem: Problem, line: Line, t: float) -> None:
    """The error of a single solve names the cause."""
    try:
        solve_now(problem, line.at(t))
    except ModelError as error:
        where = ", ".join(f"{name} = {show(line.at(t)[name])}" for name in line.motion)
        raise ModelError(f"At {where}: {error}") from error


def _changes_of_stability(tracer: Tracer, edge: Edge, verdicts: Any) -> Iterator[Happening]:
    known = np.flatnonzero(verdicts[1:-1]) + 1
    for k in np.flatnonzero(np.diff(verdicts[known])):
        if edge.arc:
            row = change_of_stability(tracer, edge.arc, known[k], known[k + 1], verdicts[known[k]])
            yield Happening("stability", row, set(edge.nodes))


def _verified(network: Network, edges: list[Edge]) -> list[Verified]:
    whole, parts, start = verify(network.tracer, joined([edge.rows for edge in edges])), [], 0
    for edge in edges:
        part = take(whole, np.s_[start : (start := start + len(edge.rows.t))])
        if edge.traits:
            for player, name in product(part.players, TRAITS):
                getattr(player, name)[:] = edge.traits[name]
        else:  # An end is the limit of its neighbours, and where everything ties there is no scale for a regret.
            part.holds[[0, -1]] |= part.holds[[1, -2]]
        parts.append(part)
    return parts


def _piece(run: list[Edge], verified: list[Verified]) -> Piece:
    rows, whole = joined([edge.rows for edge in run]), joined(verified)
    repeated = np.cumsum([len(edge.rows.t) for edge in run])[:-1]
    index = np.setdiff1d(np.flatnonzero(whole.holds), repeated)
    return Piece(rows.take(index), take(whole.players, index), {node for edge in run for node in edge.nodes})


def draw(problem: Problem, line: Line, count: int) -> Diagram:
    values = _values(count)
    found = survey(problem, line, values)
    if (invalid := np.flatnonzero(found.statuses >= Status.INTEGRATION)).size:
        _raise_for(problem, line, float(values[invalid[len(invalid) // 2]]))
    status, coverage = Status(found.statuses.max()), Coverage(max(found.coverages.max(), Coverage.SCANNED))
    while True:
        network = _trace(problem, line, found, values)
        tracer, runs = network.tracer, network.runs()
        if not (edges := [edge for run in runs for edge in run]):
            return Diagram(tracer, [], [], None, status, coverage)
        verified = dict(zip(edges, _verified(network, edges), strict=True))
        if (plan := wider(tracer, np.concatenate([x.flags for x in verified.values()]))) is None:
            break
        found = found._replace(plans={*found.plans, plan})

    happenings = _happenings(network)
    for edge in edges:
        for change in _changes_of_stability(tracer, edge, verified[edge].players[0].stability):
            if all(np.abs(known - tracer.measure.features(change.row)).max() > 1e-4 for known in network.nodes):
                happenings.append(change)
    happenings.sort(key=lambda x: x.row.t[0])
    described = happenings and verify(tracer, joined([x.row for x in happenings])).players
    pieces = [piece for run in runs if len((piece := _piece(run, [verified[edge] for edge in run])).rows.t)]
    pieces.sort(key=lambda piece: tuple(tracer.measure.mean_actions(piece.rows).round(9)))
    # A lone equilibrium that could not be walked from is linked to its neighbours by nearness alone.
    unwalked = any(edge.traits and Seeds(edge.rows, edge.traits).is_lone[1:-1].any() for edge in edges)
    if unwalked or len(network.edges) >= MOST_ARCS or not all(x.holds.all() for x in verified.values()):
        status = Status.INCOMPLETE
    return Diagram(tracer, pieces, happenings, described, status, coverage)
