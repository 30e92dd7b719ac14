"""A folder that takes the results of one call block by block, and lets the same call go on where it stopped.

Every file is written under another name and then renamed. A block's `status` is renamed after its other variables, and
the manifest is saved after that. So whenever the writer dies, a point with a status has all of its results.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import xarray as xr
from filelock import FileLock, Timeout

from ..numerics.errors import ModelError
from . import arrays
from .blocks import Blocks
from .manifest import LOCK, Manifest

_LOADED = 2**28  # Bytes. A smaller result is read into memory, so that it outlives the folder.


class Store:
    """`shape` is that of `status`, with whose axes every variable starts."""

    def __init__(self, folder: Path, manifest: Manifest, shape: tuple[int, ...]):
        self.folder, self.manifest, self.shape = folder, manifest, shape

    @staticmethod
    def part(data: xr.Dataset, blocks: Blocks, number: int) -> xr.Dataset:
        return data.isel(dict(zip(data["status"].dims, blocks.region(number), strict=True)))

    @property
    def blocks(self) -> Blocks | None:
        return Blocks(self.shape, tuple(self.manifest.chunks)) if self.manifest.chunks else None

    def _whole(self) -> set[int]:
        """The finished blocks, but for those that have lost a file since."""
        if (blocks := self.blocks) is None:
            return set()
        return {
            int(number)
            for number, files in self.manifest.files.items()
            if all(
                len(arrays.block_files(self.folder, name, blocks.place(int(number)))) >= n for name, n in files.items()
            )
        }

    def missing(self, blocks: Blocks) -> list[int]:
        return sorted(set(range(len(blocks))) - self._whole())

    @property
    def is_finished(self) -> bool:
        return self.manifest.finished and len(self._whole()) == len(self.manifest.files)

    def _begin(self, blocks: Blocks, labels: xr.Dataset, first: xr.Dataset) -> arrays.Arrays:
        """Clear away what an earlier writer left half done."""
        names, whole = [str(name) for name in first.data_vars], self._whole()
        arrays.require_file_names([*names, *map(str, labels.variables)])
        self.manifest.chunks, self.manifest.finished = list(blocks.chunks), False
        self.manifest.files = {number: x for number, x in self.manifest.files.items() if int(number) in whole}
        self.manifest.save(self.folder)
        if not whole:
            arrays.write_labels(self.folder, labels, names)
        opened = arrays.Arrays(self.folder, blocks)
        for number in set(range(len(blocks))) - whole:
            opened.erase(number, names)
        return opened

    def _put(self, opened: arrays.Arrays, number: int, data: xr.Dataset) -> None:
        variables = {str(name): x.variable for name, x in data.data_vars.items()}
        opened.make_room(variables)
        files = opened.write(number, {name: x.values for name, x in variables.items()})
        self.manifest.files[str(number)] = self.manifest.files.get(str(number), {}) | files
        self.manifest.save(self.folder)

    def fill(
        self, blocks: Blocks, labels: Callable[[xr.Dataset], xr.Dataset], results: Iterable[tuple[int, xr.Dataset]]
    ) -> None:
        """Write numbered blocks on another thread, which Ctrl-C does not stop, while the next is computed.

        `labels` gives the coordinates of the whole from the first block.
        """
        opened, writing = None, list[Future[None]]()
        with ThreadPoolExecutor(1) as pool:
            for number, data in results:
                opened = opened or self._begin(blocks, labels(data), data)
                if writing:
                    writing.pop().result()
                writing.append(pool.submit(self._put, opened, number, data))
            if writing:
                writing.pop().result()

    def finish(self, amend: Callable[[xr.Dataset], xr.Dataset | None] = lambda _: None) -> None:
        """`amend` gets each block, lazily, and returns any variables that should be written again."""
        blocks = Blocks(self.shape, tuple(self.manifest.chunks))
        opened, data = arrays.Arrays(self.folder, blocks), arrays.read(self.folder)
        for number in range(len(blocks)):
            if changed := amend(self.part(data, blocks, number)):
                self._put(opened, number, changed)
        self.manifest.finished = True
        self.manifest.save(self.folder)

    def read(self) -> xr.Dataset:
        data = arrays.read(self.folder)
        return data.load() if data.nbytes <= _LOADED else data


def _read_path(given: Any) -> Path:
    if not isinstance(given, str | os.PathLike) or not str(given) or "://" in str(given):
        raise ModelError(f"`store` must be the path of a folder, such as 'run.zarr', not {given!r}.")
    return Path(given).expanduser().resolve()


@contextmanager
def open_store(given: Any, wanted: Manifest, shape: tuple[int, ...]) -> Iterator[Store]:
    """A new store, or one of the same call. Unless it is finished, it is locked against other writers."""
    folder = _read_path(given)

    def checked() -> Store:
        if (found := Manifest.read(folder)) is not None:
            found.require_same(wanted, folder)
            found.versions += [x for x in wanted.versions if x not in found.versions]
        return Store(folder, found or wanted, shape)

    if (store := checked()).is_finished:
        yield store
        return
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / LOCK, timeout=0):
            yield checked()  # Another writer may have come and gone.
    except Timeout:
        raise ModelError(
            f"Another process or thread is writing to the store {folder}. Nothing was changed. Wait for it, or stop it."
        ) from None
    except OSError as error:
        error.add_note(f"The finished blocks in {folder} are kept, and the same call will go on from them.")
        raise
