"""Programs over tiles of a batch: sized for the device, and spread over all cores or all devices."""

import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from threading import Lock
from typing import Any

import jax

# Full-width vectors, small reductions as plain fused loops, and one core for each tile.
CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_disable_hlo_passes": "tree_reduction_rewriter,cpu-parallel-task-assigner",
}
_BYTES_A_CORE = 2**27  # A GPU with 16 GiB takes tiles 128 times as large as a core's.
_SHARE = 5  # Of a device's memory for one tile. Two searches may be under way, with two tiles each.


def devices() -> list[Any]:
    """All of this process's, unless the user has named one with `jax.default_device`."""
    chosen = jax.config.values["jax_default_device"]
    return [chosen] if chosen is not None and not isinstance(chosen, str) else jax.local_devices(backend=chosen)


def memory() -> int | None:
    """In bytes, of the smallest device; None for a CPU."""
    return min((device.memory_stats() or {}).get("bytes_limit", 0) for device in devices()) or None


def breadth() -> int:
    """How many times a core's tile it takes to fill a device: a power of two."""
    return 2 ** max(0, round(math.log2((memory() or 1) / _BYTES_A_CORE)))


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def threads() -> int:
    """For each accelerator, one prepares a tile while the device works on the other."""
    found = devices()
    return max(cores(), len(found)) if found[0].platform == "cpu" else 2 * len(found)


def _waits_for_threads(compiled: Any) -> bool:
    """Whether it has a LAPACK call with enough work, about 2e5 operations, to be split among XLA's threads."""
    costs = [0]
    for shape, name in re.findall(r'= \(?\w+\[([\d,]+)\].*custom_call_target="lapack_(\w+)', compiled.as_text()):
        sizes, spectral = [*map(int, shape.split(","))], "ev" in name or "sd" in name  # These list a vector first.
        costs.append(math.prod(sizes) * (30 * sizes[-1] ** 2 if spectral else 2 * max(sizes[-2:])))
    return max(costs) > 2e5


class Tiled:
    """A function of one tile, compiled for each device when that first gets a tile.

    Args:
        example: From the size of a tile to arguments of the right shapes.
        size: Of a tile. It is cut until the program fits the device's memory.
        meanwhile: Called between tracing, which needs Python's lock, and compiling, which does not.
    """

    def __init__(
        self,
        f: Callable[..., Any],
        example: Callable[[int], Any],
        size: int,
        meanwhile: Callable[[], Any] = lambda: None,
        cpu_options: Mapping[str, Any] = {},
    ):
        self._f, self._options, self._locks = jax.jit(f), {**CPU_OPTIONS, **cpu_options}, dict[Any, Lock]()
        while True:
            self.size, self._compiled = size, dict[Any, Any]()
            self._shapes = jax.eval_shape(lambda *arguments: arguments, *example(size))
            first = self._on(devices()[0], meanwhile)
            if (limit := memory()) is None or size == 1:
                break
            used = first.memory_analysis()
            excess = (
                _SHARE * (used.temp_size_in_bytes + used.argument_size_in_bytes + used.output_size_in_bytes) / limit
            )
            if excess <= 1:
                break
            size = max(1, size >> math.ceil(math.log2(excess)))
        self.out_info, self._waits = first.out_info, _waits_for_threads(first)

    def _on(self, device: Any, meanwhile: Callable[[], Any] = lambda: None) -> Any:
        with self._locks.setdefault(device, Lock()):
            if device not in self._compiled:
                place = jax.device_put(0, device).sharding
                lowered = self._f.lower(*jax.tree.map(lambda x: x.update(sharding=place), self._shapes))
                meanwhile()
                self._compiled[device] = lowered.compile(self._options if device.platform == "cpu" else None)
        return self._compiled[device]

    def map(self, work: Callable[[Callable[..., Any], Any], Any], items: Iterable[Any], *shared: Any) -> Iterator[Any]:
        """`work(call, item)` for each item, on threads. `call` takes the arguments that follow the `shared` ones."""
        found, idle = devices(), SimpleQueue()
        # A large LAPACK call waits for XLA's threads while it holds one. With a tile on each, none would ever end.
        count = max(1, cores() - 1 if self._waits else threads())
        placed = [(device, jax.device_put(shared, device)) for device in found]
        for k in range(max(count, len(found))):
            idle.put(placed[k % len(found)])

        def one(item: Any) -> Any:
            device, own = place = idle.get()
            try:
                return work(lambda *rest: self._on(device)(*own, *rest), item)
            finally:
                idle.put(place)

        pool = ThreadPoolExecutor(count)
        try:
            yield from pool.map(one, items)
        finally:
            pool.shutdown(cancel_futures=True)
