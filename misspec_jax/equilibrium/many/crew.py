"""Who does the tasks of a large job: this process, or a cluster."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ...problem.game import Solvable


class Crew:
    """This process. A task is `function(problem, job, *arguments)`, where `job` is what all tasks share."""

    def __init__(self, model: Solvable, job: Any):
        self._problem, self._job = model.problem, job

    @property
    def size(self) -> int:
        return 1

    def map(self, function: Callable[..., Any], tasks: Iterable[tuple[Any, ...]]) -> Iterator[tuple[int, Any]]:
        """Each task's place in `tasks` and its result, in any order."""
        for place, arguments in enumerate(tasks):
            yield place, function(self._problem, self._job, *arguments)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        ((_, result),) = self.map(function, [arguments])
        return result


def hire(model: Solvable, job: Any, client: Any) -> Crew:
    if client is None:
        return Crew(model, job)
    from .cluster import Cluster

    return Cluster(model, job, client)
