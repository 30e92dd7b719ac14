"""The log likelihood of many data sets, each at parameter values of its own.

Each market is solved once. Its rows are scored at every equilibrium that the rule allows, and the best of those counts.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from ..numerics.control import Care, take
from ..numerics.devices import Tiled
from ..numerics.structure import marks
from .density import IMPOSSIBLE, Block, Layout, derivatives, log_likelihoods
from .sample import Index, Sample, groups, members
from .selection import Solved, Solver

Values = Float[np.ndarray, "trial estimated"]
Matrices = Float[np.ndarray, "trial estimated estimated"]

SLIP = 1e-4  # An error of integration in the log likelihood that is far too small to matter.
_ROWS_A_TILE = 2**13
_NUMBERS_AT_ONCE = 2**23


class Height(NamedTuple):
    value: Float[np.ndarray, " trial"]
    equilibria: Int[np.ndarray, " trial"]  # Of all markets together. It changes at a fold.


class Shape(NamedTuple):
    height: Height
    gradient: Values
    curvature: Matrices  # Minus the Hessian.
    spread: Matrices  # The sum of the outer products of the rows' scores.


class Markets(NamedTuple):
    """Every market of some trials."""

    trial: Index
    market: Index
    point: Index  # In `solved`.
    solved: Solved
    fits: Float[np.ndarray, "item slot"]  # The log likelihood at each equilibrium; -inf if it is not allowed.

    @property
    def chosen(self) -> Index:
        return self.fits.argmax(1)

    @property
    def height(self) -> Height:
        # Having no equilibrium is worse than having any number of impossible rows.
        value = np.bincount(self.trial, np.fmax(self.fits.max(1), 1e9 * IMPOSSIBLE))
        return Height(value, np.bincount(self.trial, self.solved.equilibria[self.point]))


def is_possible(value: Any) -> Any:
    return value > IMPOSSIBLE / 2


def joined(parts: list[Any]) -> Any:
    return jax.tree.map(lambda *x: np.concatenate(x), *parts)


def sums(owners: Index, values: np.ndarray, count: int) -> np.ndarray:
    columns = values.reshape(len(values), np.prod(values.shape[1:], dtype=int)).T
    return np.stack([np.bincount(owners, x, count) for x in columns], 1).reshape(count, *values.shape[1:])


class Likelihood:
    """A trial is the number of a data set, with a value of each estimated parameter."""

    def __init__(self, layout: Layout, sample: Sample, solver: Solver, known_noise: np.ndarray):
        self.layout, self.sample, self.solver = layout, sample, solver
        self._given = dict(solver.p), known_noise
        self.level, self._is_approximate = solver.plan.level, False  # Of the integrals in a row's likelihood.
        self.statuses = [Counter[int]() for _ in sample.labels]  # For each data set, of the worst market of each trial.

    def _tiles(self, f: Callable[..., Any], x: Values, at: Markets, items: Index, slots: Index) -> Iterator[Any]:
        """`f` on these markets' blocks, at these equilibria: each block's place in `items`, number and result."""
        sample, problem, setting = self.sample, self.solver.problem, Care(self.level, audit=False)
        places, blocks = members(sample.blocks, at.market[items])
        plays = at.solved.plays if f is derivatives else jax.tree.map(lambda x: x[..., :1], at.solved.plays)

        def gather(part: Index) -> Block:
            item, block = items[places[part]], blocks[part]
            play = take(plays, (at.point[item], slots[places[part]]))
            covariates = sample.covariates[at.market[item]]
            return Block(x[at.trial[item]], covariates, play, sample.rows[block], sample.counts[block])

        if not len(blocks):
            return
        key = (f, self.layout, setting, *(x.shape for x in jax.tree.leaves((self._given, gather(np.zeros(1, int))))))
        if key not in problem.compiled:
            size = _ROWS_A_TILE // sample.rows.shape[1] // (1 + x.shape[1] ** 2 // 16 * (f is derivatives))
            each = jax.jit(jax.vmap(partial(f, problem, self.layout, setting), (None, 0)))
            program = Tiled(each, lambda size: (self._given, gather(np.zeros(size, int))), max(size, 1))
            traced = jax.make_jaxpr(each)(self._given, gather(np.zeros(program.size, int)))
            problem.compiled[key] = program, "approximate" in marks(traced)
        program, self._is_approximate = problem.compiled[key]

        def one(call: Callable[..., Any], start: int) -> tuple[Index, Index, Any]:
            part = np.arange(start, min(start + program.size, len(blocks)))
            result = jax.device_get(call(gather(np.resize(part, program.size))))
            return places[part], blocks[part], take(result, slice(len(part)))

        yield from program.map(one, range(0, len(blocks), program.size), self._given)

    def markets(self, sets: Index, x: Values) -> Markets:
        trial, market = members(self.sample.markets, sets)
        vectors = np.hstack([x[trial, : self.layout.size], self.sample.covariates[market]])
        point, first = groups(vectors.T)
        solved = self.solver(vectors[first])
        items, slots = np.nonzero(solved.allowed[point])
        at = Markets(trial, market, point, solved, np.where(solved.allowed[point], 0, -np.inf))
        for places, blocks, logs in self._tiles(log_likelihoods, x, at, items, slots):
            np.add.at(at.fits, (items[places], slots[places]), (logs * self.sample.counts[blocks]).sum(1))
        worst = np.maximum.reduceat(solved.status[point], np.searchsorted(trial, np.arange(len(sets))))
        for owner, status in zip(sets[worst > 0].tolist(), worst[worst > 0].tolist(), strict=True):
            self.statuses[owner][status] += 1
        return at

    def scores(self, x: Values, at: Markets) -> Iterator[tuple[Index, Index, np.ndarray, np.ndarray]]:
        """For the blocks of the possible trials: the trial, the block, the score of each row, and their Hessian."""
        items = np.flatnonzero(is_possible(at.height.value)[at.trial])
        for places, blocks, (scores, hessians) in self._tiles(derivatives, x, at, items, at.chosen[items]):
            yield at.trial[items[places]], blocks, scores, hessians

    def impossible_rows(self, x: Values, at: Markets) -> Index:
        """In the table, among the markets that have an equilibrium."""
        items = np.flatnonzero(at.fits.max(1) > -np.inf)
        tiles = self._tiles(log_likelihoods, x, at, items, at.chosen[items])
        return np.unique([row for _, blocks, logs in tiles for row in self.sample.origins[blocks][~is_possible(logs)]])

    def batches(self, sets: Index, estimated: int) -> list[Index]:
        """Runs of trials that fit in memory together."""
        markets, blocks = np.diff(self.sample.markets)[sets], np.diff(self.sample.blocks[self.sample.markets])[sets]
        batch = np.cumsum(markets * 8 * (1 + estimated) ** 2 + blocks) // _NUMBERS_AT_ONCE
        return np.split(np.arange(len(sets)), 1 + np.flatnonzero(np.diff(batch)))

    def height(self, sets: Index, x: Values) -> Height:
        return joined([self.markets(sets[part], x[part]).height for part in self.batches(sets, x.shape[1])])

    def slips(self, x: Values) -> Float[np.ndarray, " set"]:
        """How much a finer rule of integration changes the log likelihood of each data set."""
        if not self._is_approximate:
            return np.zeros(len(x))
        finer, sets = copy(self), np.arange(len(x))
        finer.level += 1
        return np.abs(finer.height(sets, x).value - self.height(sets, x).value)

    def shape(self, sets: Index, x: Values) -> Shape:
        return joined([self._shape(sets[part], x[part]) for part in self.batches(sets, x.shape[1])])

    def _shape(self, sets: Index, x: Values) -> Shape:
        at = self.markets(sets, x)
        gradient, (curvature, spread) = np.zeros(x.shape), np.zeros((2, *x.shape, x.shape[1]))
        with np.errstate(invalid="ignore", over="ignore"):
            for trial, blocks, scores, hessians in self.scores(x, at):
                counted, first = (
                    scores * self.sample.counts[blocks, :, None],
                    np.flatnonzero(np.diff(trial, prepend=-1)),
                )
                for total, each in ((gradient, counted.sum(1)), (curvature, -hessians), (spread, counted.mT @ scores)):
                    total[trial[first]] += np.add.reduceat(each, first)
        return Shape(at.height, gradient, curvature, spread)
