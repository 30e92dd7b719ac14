"""Run a job's tasks on the workers of a dask.distributed cluster."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from threading import Lock
from typing import Any

import cloudpickle
from distributed import Client, as_completed

from ...numerics.errors import ModelError
from ...problem.fingerprint import fingerprint
from ...problem.game import Solvable
from .crew import Crew

_KEPT = 4
# On a worker, the latest models by fingerprint, with their compiled code.
_MODELS: dict[str, Solvable] = {}
# One task fills a worker's cores or devices, and two at once would both compile.
_BUSY = Lock()


def _work(parcel: bytes, task: bytes) -> Any:
    expected, pickled, job = pickle.loads(parcel)
    with _BUSY:
        if (model := _MODELS.pop(expected, None)) is None:
            model = pickle.loads(pickled)
            if fingerprint(model.problem, model.params) != expected:
                raise ModelError(
                    "The model on a worker differs from the one here. Give the workers the same versions of JAX, "
                    "NumPyro, misspec_jax and your own modules, and restart them after editing a module."
                )
        _MODELS[expected] = model
        for old in list(_MODELS)[:-_KEPT]:
            del _MODELS[old]
        function, arguments = pickle.loads(task)
        return function(model.problem, pickle.loads(job), *arguments)


class Cluster(Crew):
    """Everything is sent as tasks, which the scheduler runs again if their worker dies."""

    def __init__(self, model: Solvable, job: Any, client: Any):
        if not isinstance(client, Client) or client.asynchronous or client.status != "running":
            raise ModelError(f"`client` must be an open dask.distributed.Client, not asynchronous, but is {client!r}.")
        expected = fingerprint(model.problem, model.params)
        try:
            self._parcel = pickle.dumps((expected, cloudpickle.dumps(model), cloudpickle.dumps(job)))
        except (pickle.PicklingError, TypeError) as error:
            raise ModelError(f"The model holds something that cannot be sent to the workers: {error}") from error
        self._client: Any = client

    @property
    def size(self) -> int:
        return max(1, len(self._client.nthreads()))

    def map(self, function: Callable[..., Any], tasks: Iterable[tuple[Any, ...]]) -> Iterator[tuple[int, Any]]:
        client, waiting, sent, done = self._client, enumerate(tasks), {}, as_completed(loop=self._client.loop)
        parcel = client.submit(bytes, self._parcel, pure=False)

        def send() -> None:
            """Only a few for each worker, so that results never pile up there."""
            for place, arguments in islice(waiting, max(0, 4 + 3 * self.size - len(sent))):
                sent[future := client.submit(_work, parcel, pickle.dumps((function, arguments)), pure=False)] = place
                done.add(future)

        try:
            send()
            for future in done:
                result, place = future.result(), sent.pop(future)
                future.release()
                send()
                yield place, result
        finally:
            for future in (*sent, parcel):
                future.release()
