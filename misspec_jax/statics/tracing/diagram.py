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
from ...numerics.structure import JUMPY
from ...problem.choosers import Problem
from .arcs import Tracer
from .curve import Line
from .events import Happening, find_happenings
from .loose import add_loose
from .network import MOST_ARCS, Edge, Network
from .rows import Rows, joined
from .seeds import TRAITS, Seeds, Survey, survey, tracer_for
from .verified import Verified, change_of_stability, verify, wider


class Piece(NamedTuple):
    """A branch: t ascends along it, or stays the same."""

    rows: Rows
    players: Players
    edges: set[object]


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


def _trace(problem: Problem, line: Line, found: Survey, values: np.ndarray) -> Network:
    network = Network(tracer := tracer_for(problem, line, found.plans, found.seeds))
    left = network.cover(found.seeds.resized(tracer.slots))
    searched: set[int] = set()
    # A side branch may be too short to hold a seed.
    while forks := [
        x for x in find_happenings(network) if x.kind in ("branch_point", "end", "jump") and x.nodes - searched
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
            yield Happening("stability", row, set(), {edge.identity})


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
    return Piece(rows.take(index), take(whole.players, index), {edge.identity for edge in run})


def _is_a_stub(run: list[Edge], forks: list[set[int]]) -> bool:
    """Whether it is only rounding error, at a branch point or at an end of the range."""
    t, nodes = np.concatenate([edge.rows.t for edge in run]), {node for edge in run for node in edge.nodes}
    is_short = sum(edge.arc.length if edge.arc else 1 for edge in run) < 2e-2
    return is_short and (any(nodes <= fork for fork in forks) or t.max() < 2e-7 or t.min() > 1 - 2e-7)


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

    happenings = find_happenings(network)
    for edge in edges:
        for change in _changes_of_stability(tracer, edge, verified[edge].players[0].stability):
            if all(np.abs(known - tracer.measure.features(change.row)).max() > 1e-4 for known in network.nodes):
                happenings.append(change)
    happenings.sort(key=lambda x: x.row.t[0])
    described = happenings and verify(tracer, joined([x.row for x in happenings])).players
    forks = [x.nodes for x in happenings if x.kind == "branch_point"]
    pieces = [_piece(run, [verified[edge] for edge in run]) for run in runs if not _is_a_stub(run, forks)]
    pieces = [piece for piece in pieces if len(piece.rows.t)]
    pieces.sort(key=lambda piece: tuple(tracer.measure.mean_actions(piece.rows).round(9)))
    # A lone equilibrium that could not be walked from is linked to its neighbours by nearness alone.
    unwalked = any(edge.traits and Seeds(edge.rows, edge.traits).is_lone[1:-1].any() for edge in edges)
    # A branch of a continuous model cannot just stop.
    walked, is_continuous = {edge.identity for edge in edges if edge.arc}, problem.roughness < JUMPY
    unwalked |= is_continuous and any(x.kind == "end" and x.edges <= walked for x in happenings)
    unwalked |= bool(
        network.uncovered(found.seeds.resized(tracer.slots).rows, nearest_only=False).any(where=found.seeds.is_lone)
    )
    if unwalked or len(network.edges) >= MOST_ARCS or not all(x.holds.all() for x in verified.values()):
        status = Status.INCOMPLETE
    return Diagram(tracer, pieces, happenings, described, status, coverage)
