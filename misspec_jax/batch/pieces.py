"""A sweep in blocks, for a store or a cluster. Every block starts from the search that a whole sweep would."""

from collections.abc import Generator, Sequence
from contextlib import closing
from typing import NamedTuple

import jax
import numpy as np

from ..equilibrium.many.collector import Collector
from ..equilibrium.many.crew import Crew
from ..equilibrium.many.points import Points
from ..equilibrium.many.progress import progress_bar
from ..equilibrium.many.report import Report, Tile
from ..equilibrium.many.search import Search, choose_effort, choose_plan, pilot, search_from, surveyed
from ..equilibrium.many.tiles import Runner
from ..equilibrium.plan import Plan
from ..numerics.devices import threads
from ..numerics.spaces import Params
from ..problem.choosers import Problem
from ..storage.blocks import Blocks


class Job(NamedTuple):
    fixed: Params
    report: Report
    size: int

    def runner(self, problem: Problem, points: Points) -> Runner:
        return Runner(problem, points, self.fixed, self.report, whole=self.size)


def _prepare(problem: Problem, job: Job, points: Points) -> tuple[Plan, int, int, int]:
    """The plan; the points in a tile; the tiles that run at once; and the bytes of results at a point."""
    program = (runner := job.runner(problem, points)).program(plan := choose_plan(runner))
    weight = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(program.out_info))
    return plan, program.size, threads(), weight // program.size


def _effort(problem: Problem, job: Job, points: Points, plan: Plan) -> int:
    return choose_effort(job.runner(problem, points), plan)


def _search(problem: Problem, job: Job, points: Points, first: Search) -> Tile:
    collected = search_from(job.runner(problem, points), first)
    return Tile(collected.summary, collected.finish())


class Pieces:
    """`blocks` are those of a store that is being resumed."""

    def __init__(self, problem: Problem, crew: Crew, points: Points, blocks: Blocks | None = None):
        plan, tile, together, weight = crew.call(_prepare, points.take(surveyed(points.size)))
        self.first = plan, crew.call(_effort, points.take(pilot(problem, points.size, tile)), plan)
        self.crew, self.points = crew, points
        # A tile that is half empty costs little, while a few points that go to the host may take minutes.
        least = min(tile * together, -(-points.size // (4 * crew.size)))
        self.blocks = blocks or Blocks.cut(points.shape, least, weight, crew.size)

    def search(self, numbers: Sequence[int], progress: bool) -> Generator[tuple[int, Tile], None, None]:
        """The number and the results of each of these blocks. The others count as done."""
        blocks = self.blocks
        tasks = ((self.points.within(blocks.region(k)), self.first) for k in numbers)
        with progress_bar(self.points.size, progress) as advance:
            advance(self.points.size - sum(len(blocks.span(k)) for k in numbers))
            for place, tile in self.crew.map(_search, tasks):
                yield numbers[place], tile
                advance(len(blocks.span(numbers[place])))

    def collect(self, progress: bool) -> Collector:
        collected = Collector(self.points.size)
        with closing(self.search(range(len(self.blocks)), progress)) as tiles:
            for number, tile in tiles:
                collected.reserve(tile)
                collected.write(np.asarray(self.blocks.span(number)), tile)
        return collected
