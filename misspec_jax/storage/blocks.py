"""Cut an array of points into boxes, each a run of consecutive flat indices."""

import math
from dataclasses import dataclass

import numpy as np

_BYTES = 2**27  # Of results in one block. A few blocks are in memory at once.
_COUNT = 64


@dataclass(frozen=True)
class Blocks:
    shape: tuple[int, ...]
    chunks: tuple[int, ...]  # The shape of a block that is not at an edge.

    @classmethod
    def cut(cls, shape: tuple[int, ...], least: int, bytes_each: int, workers: int = 1) -> "Blocks":
        """Enough blocks that a lost one costs little and every worker has several, each of about `least` or more."""
        wanted = min(math.prod(shape) // max(_COUNT, 8 * workers), _BYTES // bytes_each)
        room, chunks = least * max(1, wanted // least), []
        for length in reversed(shape):
            chunks.append(max(1, min(length, room)))
            room //= length
        return cls(shape, tuple(reversed(chunks)))

    @property
    def counts(self) -> tuple[int, ...]:
        return tuple(-(-length // chunk) for length, chunk in zip(self.shape, self.chunks, strict=True))

    def __len__(self) -> int:
        return math.prod(self.counts)

    def place(self, number: int) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(number, self.counts)))

    def region(self, number: int) -> tuple[slice, ...]:
        each = zip(self.place(number), self.chunks, self.shape, strict=True)
        return tuple(slice(k * chunk, min((k + 1) * chunk, length)) for k, chunk, length in each)

    def span(self, number: int) -> range:
        """The flat indices of a block's points."""
        region = self.region(number)
        start = int(np.ravel_multi_index([part.start for part in region], self.shape))
        return range(start, start + math.prod(part.stop - part.start for part in region))
