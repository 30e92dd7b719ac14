"""Collect tiles into arrays that grow as needed."""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ...numerics.devices import cores
from ..plan import Plan
from .report import Tile
from .tiles import Index


def _allocate(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Uninitialised. NumPy asks for huge pages only for large blocks, and touching small pages is slow."""
    size = math.prod(shape)
    return np.empty(size if size < 2**17 else max(size, 2**21), dtype)[:size].reshape(shape)


class Collector:
    """Arrays of shape (slots, ..., points). Slots that no point uses are never touched, and so take no memory."""

    def __init__(self, size: int):
        self.size = size
        self.summary = {
            name: np.zeros(size, kind) for name, kind in (("count", "i4"), ("status", "i1"), ("coverage", "i1"))
        }
        self.written = np.zeros(size, "i2")  # How many slots of each point hold values.
        self.arrays: dict[str, np.ndarray] = {}
        self.plans: set[Plan] = set()  # Of the searches that were needed.

    def reserve(self, shapes: Tile) -> None:
        """Make room for a search's tiles, which threads can then write at once."""
        known = (self.arrays.get(name, np.empty(0)).shape[:-1] or (0,) for name in shapes.fields)
        if all(
            np.all(np.greater_equal(old, like.shape[:-1]))
            for old, like in zip(known, shapes.fields.values(), strict=True)
        ):
            return
        used = self.written.max()
        for name, like in shapes.fields.items():
            old = self.arrays.get(name, np.empty((*(0 for _ in like.shape[:-1]), self.size)))
            shape = (*np.maximum(like.shape[:-1], old.shape[:-1]), self.size)
            if shape != old.shape:
                spare = max(0, min(4 * shape[0], 2**28 // math.prod(shape[1:])) - shape[0])  # Saves a copy later.
                grown = self.arrays[name] = _allocate((shape[0] + spare, *shape[1:]), like.dtype)
                grown[:used] = np.nan
                grown[tuple(map(slice, old[:used].shape))] = old[:used]

    def write(self, index: Index, tile: Tile) -> None:
        at = slice(index[0], index[-1] + 1) if index[-1] - index[0] + 1 == len(index) else index
        self.written[at] = slots = tile.summary["count"].max()
        for name, array in self.summary.items():
            array[at] = tile.summary[name]
        for name, values in tile.fields.items():
            array, block = self.arrays[name], values[:slots]
            if block.shape[1:-1] != array.shape[1:-1]:
                array[:slots, ..., at] = np.nan
            array[(*map(slice, block.shape[:-1]), at)] = block

    def finish(self) -> dict[str, np.ndarray]:
        """The arrays, cut to the most equilibria at any point and padded with NaN."""
        width = max(1, self.summary["count"].max())
        empty = self.written <= np.arange(first := self.written.min(), width)[:, None]

        def pad(array: np.ndarray) -> None:
            for block, where in zip(array[first:width], empty, strict=True):
                np.copyto(block, np.nan, where=where)

        with ThreadPoolExecutor(cores()) as pool:
            list(pool.map(pad, self.arrays.values()))
        return {name: array[:width] for name, array in self.arrays.items()}
