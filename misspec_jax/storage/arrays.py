"""The zarr arrays of a store. A block is one chunk along the axes of the points, so it has a folder in each array."""

import shutil
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr
from zarr.codecs import ZstdCodec
from zarr.storage import LocalStore, StorePath

from ..numerics.errors import ModelError
from .blocks import Blocks
from .manifest import DRAFT, LOCK, MANIFEST

UNFINISHED = -1  # In the arrays of integers. The others hold NaN.
_ASIDE = "misspec.partial"
_SLOTS = "equilibrium"  # The one labelled axis that grows.


@contextmanager
def _quietly() -> Iterator[None]:
    """Zarr warns that gathered metadata, and our own files, are no part of its standard."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata is|Object at .* is not recognized")
        yield


def require_file_names(names: list[str]) -> None:
    """Each variable is a folder, also on systems that take K for k."""
    taken = {x: x for x in ("zarr.json", MANIFEST, DRAFT, LOCK, _ASIDE)}
    for name in names:
        if not name.strip(".") or name.startswith("__") or {"/", "\\"} & set(name):
            raise ModelError(f"{name!r} cannot name a folder of the store. Rename that parameter or part.")
        if (other := taken.setdefault(name.casefold(), name)) != name:
            raise ModelError(f"{name!r} and {other!r} would share a folder of the store on some systems. Rename one.")


def _erase(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def _block_path(folder: Path, name: str, place: tuple[int, ...]) -> Path:
    return folder.joinpath(name, "c", *map(str, place))


def block_files(folder: Path, name: str, place: tuple[int, ...]) -> list[Path]:
    """Without any that a power cut has left empty."""
    path = _block_path(folder, name, place)
    return [x for x in (path, *path.rglob("*")) if x.name.isdigit() and x.is_file() and x.stat().st_size]


def read(folder: Path) -> xr.Dataset:
    """Lazily, without dask."""
    return xr.open_zarr(folder, chunks=None, decode_timedelta=False).drop_encoding()


def write_labels(folder: Path, labels: xr.Dataset, names: list[str]) -> None:
    """Start afresh, for variables of these names. Text of any length is the only kind that zarr's standard has."""
    texts = {
        name: x.copy(data=np.array([str(label) for label in x.values], object))
        for name, x in labels.variables.items()
        if x.dtype.kind in "OUS"
    }
    for name in ("zarr.json", *names, *labels.variables):
        _erase(folder / str(name))
    with _quietly():
        labels.assign_coords(texts).to_zarr(folder, mode="a", consolidated=False, zarr_format=3)


class Arrays:
    """Readers see the shapes that were last published, so they never meet arrays that are half way through growing."""

    def __init__(self, folder: Path, blocks: Blocks):
        self.folder, self.blocks, self._rank = folder, blocks, len(blocks.shape)
        self._group = zarr.open_group(folder, mode="r+", use_consolidated=False)
        with _quietly():
            self._arrays: dict[str, Any] = dict(self._group.arrays())
        self._published = False

    def _create(self, name: str, like: xr.Variable) -> Any:
        inner = [-(-n // 4) if dim == _SLOTS else n for dim, n in list(like.sizes.items())[self._rank :]]
        return self._group.create_array(
            name,
            shape=(*self.blocks.shape, *like.shape[self._rank :]),
            chunks=(*self.blocks.chunks, *inner),
            dtype=like.dtype,
            fill_value=np.nan if like.dtype.kind == "f" else UNFINISHED,
            compressors=ZstdCodec(level=1, checksum=True),
            dimension_names=[str(dim) for dim in like.dims],
            attributes=like.attrs,
        )

    def make_room(self, variables: Mapping[str, xr.Variable]) -> None:
        """Create and widen arrays, so that they can take a block."""
        for name in variables.keys() - self._arrays.keys():
            self._arrays[name], self._published = self._create(name, variables[name]), False
        sizes: dict[Any, int] = {}
        stored = (zip(x.metadata.dimension_names, x.shape, strict=True) for x in self._arrays.values())
        for pairs in (*stored, *(x.sizes.items() for x in variables.values())):
            sizes |= {dim: max(n, sizes.get(dim, 0)) for dim, n in pairs}
        for array in self._arrays.values():
            if array.shape != (shape := tuple(sizes[dim] for dim in array.metadata.dimension_names)):
                array.resize(shape)
                self._published = False
        if not self._published:
            if width := sizes.get(_SLOTS):
                index = self._group.require_array(
                    _SLOTS, shape=(width,), dtype="i8", chunks=(1024,), dimension_names=[_SLOTS]
                )
                self._arrays[_SLOTS], index[:] = index, np.arange(width)
            with _quietly():
                zarr.consolidate_metadata(self._group.store)
            self._published = True

    def write(self, number: int, variables: Mapping[str, np.ndarray]) -> dict[str, int]:
        """Write a block aside, then rename its files into place, `status` last. It counts each array's files."""
        aside, place = self.folder / _ASIDE, self.blocks.place(number)
        _erase(aside)
        for name, values in variables.items():
            copy = zarr.Array.from_dict(StorePath(LocalStore(aside), name), self._arrays[name].metadata.to_dict())
            at = (*self.blocks.region(number), *map(slice, values.shape[self._rank :]))
            copy.with_config({"write_empty_chunks": True})[at] = values  # A missing file is then a lost one.
        names = sorted(variables, key=lambda name: (name == "status", variables[name].dtype.kind != "f"))
        moves = {x: self.folder / x.relative_to(aside) for name in names for x in block_files(aside, name, place)}
        for target in moves.values():
            target.parent.mkdir(parents=True, exist_ok=True)
        for source, target in moves.items():
            source.replace(target)
        _erase(aside)
        return {name: len(block_files(self.folder, name, place)) for name in names}

    def erase(self, number: int, names: list[str]) -> None:
        for name in sorted(names, key=lambda name: name != "status"):
            _erase(_block_path(self.folder, name, self.blocks.place(number)))
