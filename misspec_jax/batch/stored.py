"""A sweep that writes its blocks to a store."""

from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any

import xarray as xr

from ..equilibrium.many.crew import Crew
from ..equilibrium.many.points import Points
from ..problem.choosers import Problem
from ..problem.fingerprint import fingerprint
from ..storage.blocks import Blocks
from ..storage.manifest import Manifest, describe_inputs
from ..storage.store import Store, open_store
from .dataset import coordinates, in_order, lacks_atoms, repeat_first_atom, to_dataset
from .pieces import Pieces
from .tables import with_fixed

_LEAST = 2**16  # Points in a block, where all are already solved.


def stored_sweep(
    path: Any,
    problem: Problem,
    crew: Crew,
    points: Points,
    p: Mapping[str, Any],
    wrt: tuple[str, ...],
    branches: str | None,
    in_memory: Callable[[], xr.Dataset],
    progress: bool,
) -> xr.Dataset:
    def labels(data: xr.Dataset) -> xr.Dataset:
        axes = xr.Dataset(coords=coordinates(problem, points, p, wrt, list(map(str, data.data_vars))))
        return with_fixed(axes, {name: x for name, x in p.items() if name not in points.values})

    def with_all_atoms(block: xr.Dataset) -> xr.Dataset:
        """A later block may have brought larger mixtures."""
        part = block[lacks_atoms(problem, block)].load()
        repeat_first_atom(problem, part)
        return part

    def fill(store: Store) -> None:
        if branches:  # Labels pass from line to line, so no block is final before all are.
            data = in_memory()
            blocks = store.blocks or Blocks.cut(points.shape, _LEAST, 1 + data.nbytes // points.size)
            store.fill(blocks, labels, ((k, store.part(data, blocks, k)) for k in store.missing(blocks)))
            return
        blocks = (pieces := Pieces(problem, crew, points, store.blocks)).blocks
        with closing(pieces.search(store.missing(blocks), progress)) as tiles:
            results = ((k, to_dataset(problem, points.within(blocks.region(k)), p, wrt, *tile)) for k, tile in tiles)
            store.fill(blocks, labels, results)

    inputs = describe_inputs(points, p, derivatives=list(wrt), branches=branches)
    with open_store(path, Manifest("sweep", fingerprint(problem, p), inputs), points.shape) as store:
        if not store.is_finished:
            fill(store)
            store.finish(with_all_atoms)
        data = store.read()
    return data[in_order(map(str, data.data_vars))].assign_coords(labels(data).coords)
