"""The rows of a table, sorted into data sets and their markets, and cut into blocks of one size."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from ..numerics.errors import ModelError
from ..numerics.spaces import Params
from ..output.cells import show
from ..problem.choosers import Problem
from .columns import as_row
from .density import Layout
from .selection import spread
from .table import Table

Index = Int[np.ndarray, " item"]

_BLOCKS = (1, 4, 16, 64)
_MATCH = 1e-4  # Of the least gap between Finite actions, which forgives rounding in a file.
_AT_ONCE = 2**21


def groups(columns: Iterable[np.ndarray]) -> tuple[Index, Index]:
    """The group of each row, numbered in order of appearance, and the first row of each group."""
    import pandas as pd

    group: Any = 0
    for column in columns:
        codes, seen = pd.factorize(column)
        group = pd.factorize(group * len(seen) + codes)[0]
    return group, np.unique(group, return_index=True)[1]


def members(starts: Index, owners: Index) -> tuple[Index, Index]:
    """The runs `starts[i]:starts[i + 1]` of the `owners`, joined: the place of each item's owner, and the item."""
    sizes = starts[owners + 1] - starts[owners]
    place = np.repeat(np.arange(len(owners)), sizes)
    return place, np.arange(len(place)) + (starts[owners] - (np.cumsum(sizes) - sizes))[place]


def _starts(sizes: np.ndarray) -> Index:
    return np.concatenate([[0], np.cumsum(sizes)])


class Sample(NamedTuple):
    """A market is the rows of a data set that play one equilibrium. Equal rows are kept once, with their count."""

    labels: np.ndarray  # Of the data sets.
    sizes: Index  # Their numbers of rows.
    markets: Index  # Where the markets of each data set start.
    covariates: Float[np.ndarray, "market covariate"]
    blocks: Index  # Where the blocks of each market start.
    rows: Float[np.ndarray, "block row column"]
    counts: Float[np.ndarray, "block row"]
    origins: Int[np.ndarray, "block row"]  # In the table.
    clusters: Int[np.ndarray, "block row"] | None


def arrange(table: Table, rows: np.ndarray, covariates: np.ndarray, by: Any, market: Any, cluster: Any) -> Sample:
    sets, markets, clusters = (table.labels.get(name, np.zeros(len(rows), int)) for name in (by, market, cluster))
    sets, first_of_set = groups([sets])
    order = np.argsort(sets, kind="stable")
    markets, first_of_market = groups(x[order] for x in (sets, markets, *covariates.T))
    order, markets = order[by_market := np.argsort(markets, kind="stable")], markets[by_market]
    first_of_market = order[np.searchsorted(markets, np.arange(len(first_of_market)))]
    kinds, first_of_kind = groups([markets, clusters[order], *rows[order].T])
    lengths = np.bincount(markets[first_of_kind])
    # A block costs about as much to prepare as four rows do to score.
    width = min(_BLOCKS, key=lambda width: (-(-lengths // width)).sum() * (width + 4))
    blocks = _starts(-(-lengths // width))
    owner, place = members(blocks * width, np.arange(len(lengths)))
    place -= blocks[owner] * width
    kind = (_starts(lengths)[owner] + np.minimum(place, lengths[owner] - 1)).reshape(-1, width)
    origins = order[first_of_kind[kind]]
    return Sample(
        table.labels[by][first_of_set] if by is not None else np.zeros(1, int),
        np.bincount(sets),
        _starts(np.bincount(sets[first_of_market])),
        covariates[first_of_market],
        blocks,
        rows[origins],
        np.bincount(kinds)[kind] * (place < lengths[owner]).reshape(-1, width).astype(float),
        origins,
        None if cluster is None else groups([clusters])[0][origins],
    )


def coded_rows(
    problem: Problem, layout: Layout, table: Table, p: Params, covariates: np.ndarray, probes: np.ndarray
) -> Float[np.ndarray, "row column"]:
    """The actions and outcomes, with a Finite action as its place. `probes` are two values of the estimates."""
    columns = {name: table.numbers[name] for name in layout.columns}
    for agent, seat in zip(problem.agents, layout.seats, strict=True):
        for name in (name for name in (seat.outcome.whole if seat.outcome else ()) if name in columns):
            x = columns[name]
            bad = (x != x.round()) | (np.abs(x) > 2**53)
            table.refuse(name, bad, lambda row, x=x: f"{x[row]} is not a whole number, and `truth` is discrete.")
        if seat.signal in columns:
            x, count = columns[seat.signal], agent.actions.domain.parts
            cause = f"is not a {agent.axis}, which is a whole number from 0 to {count - 1}."
            table.refuse(seat.signal, ~np.isin(x, range(count)), lambda row, x=x, cause=cause: f"{x[row]:g} {cause}")
        if seat.is_finite and seat.action.names[0] in columns:
            columns[seat.action.names[0]] = _places(problem, agent.seat, layout, table, p, covariates, probes)
    return np.stack(list(columns.values()), 1, dtype=float)


def _points(problem: Problem, seat: int, fixed: Params, swept: Params) -> Float[Array, "row point entry"]:
    side = problem.agents[seat].single
    return jax.vmap(lambda own: jax.vmap(as_row)(side.points(side.domain.grid(0), {**fixed, **own})))(swept)


def _places(
    problem: Problem, seat: int, layout: Layout, table: Table, p: Params, covariates: np.ndarray, probes: np.ndarray
) -> Index:
    names, size = layout.seats[seat].action.names, problem.agents[seat].single.domain.levels[0]
    seen = np.stack([table.numbers[name] for name in names], 1)
    kinds, first = groups([*seen.T, *covariates.T])

    def points(rows: Index, probe: np.ndarray) -> np.ndarray:
        vectors = np.hstack([np.tile(probe, (len(rows), 1)), covariates[rows]])
        swept = spread(p, layout.estimated + layout.covariates, vectors)
        return np.asarray(problem.program(_points, seat)(dict(p), swept))

    def match(rows: Index) -> Index:
        listed = points(rows, probes[0])
        if not np.array_equal(listed, points(rows, probes[1]), equal_nan=True):
            raise ModelError(
                "The Finite `actions` move with an estimated parameter, so no recorded one can be matched."
            )
        gaps = np.diff(np.sort(listed, 1), axis=1)
        least = gaps.min(1, where=gaps > 0, initial=np.inf, keepdims=True)
        slack = _MATCH * np.where(least < np.inf, least, np.abs(listed[:, :1]))
        equal = np.asarray((np.abs(listed - seen[rows, None]) <= slack).all(2))
        return np.where(equal.any(1), equal.argmax(1), -1)

    def cause(row: int) -> str:
        def shown(x: np.ndarray) -> str:
            return show(x if len(names) > 1 else x[..., 0])

        return f"{shown(seen[row])} is not among the actions, which are {shown(points(np.array([row]), probes[0])[0])}."

    step = max(1, _AT_ONCE // (size * len(names)))
    places = np.concatenate([match(first[start : start + step]) for start in range(0, len(first), step)])[kinds]
    table.refuse(", ".join(names), places < 0, cause)
    return places
