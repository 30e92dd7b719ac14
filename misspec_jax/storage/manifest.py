"""`misspec.json`: whose results a store holds, and which blocks of them are finished."""

import json
import os
import platform
import textwrap
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from ..equilibrium.many.points import Points
from ..numerics.digest import array_digest
from ..numerics.errors import ModelError

FORMAT = 1
MANIFEST, DRAFT, LOCK = "misspec.json", "misspec.json.partial", "misspec.lock"
_LISTED = 1000
_REMEDY = "Nothing was changed. Give `store` a new path, or read what it holds with xarray.open_zarr."


def _describe(value: Any) -> str:
    """Text that is equal only for equal arrays: the numbers themselves, or a hash if they are many."""
    array = np.asarray(value)
    if array.size <= _LISTED:
        return repr(array.tolist())
    return f"shape {array.shape}, from {array.flat[0]} to {array.flat[-1]}, hash {array_digest(array)}"


def _numbers_or_text(labels: Any) -> np.ndarray:
    array = np.asarray(labels)
    return array if array.dtype.kind in "biuf" else np.array([str(x) for x in array])


def _versions() -> dict[str, str]:
    names = ("misspec-jax", "jax", "jaxlib", "numpyro", "numpy", "xarray", "zarr")
    return {name: version(name) for name in names} | {"python": platform.python_version()}


def _contrast(old: Any, new: Any) -> str:
    """Both values; long ones from where they first differ."""
    words = [("not given" if x is None else str(x)).split() for x in (old, new)]
    same = next((k for k, (x, y) in enumerate(zip(*words, strict=False)) if x != y), min(map(len, words)) - 1)
    start = same if same > 10 else 0
    shown = ("... " * (start > 0) + textwrap.shorten(" ".join(x[start:]), 140, placeholder=" ...") for x in words)
    return "{} there, and {} here".format(*shown)


@dataclass
class Manifest:
    kind: str  # "sweep" or "simulation".
    fingerprint: str
    inputs: dict[str, dict[str, Any]]  # By section, and then by name.
    format: int = FORMAT
    versions: list[dict[str, str]] = field(default_factory=lambda: [_versions()])  # Of all that have written to it.
    chunks: list[int] = field(default_factory=list)
    files: dict[str, dict[str, int]] = field(default_factory=dict)  # For each finished block, of each variable.
    finished: bool = False

    @classmethod
    def read(cls, folder: Path) -> "Manifest | None":
        """None where a new store may be made."""
        if not (folder / MANIFEST).is_file():
            if folder.exists() and (
                not folder.is_dir() or {x.name for x in folder.iterdir()} - {LOCK, DRAFT, MANIFEST}
            ):
                raise ModelError(
                    f"{folder} exists, and is not a store of misspec_jax. Nothing was changed. Give `store` a new path."
                )
            return None
        try:
            fields = json.loads((folder / MANIFEST).read_bytes())
            found = None if fields["format"] > FORMAT else cls(**fields)
        except (ValueError, KeyError, TypeError) as error:
            raise ModelError(f"{folder / MANIFEST} is damaged, or is not a file of misspec_jax. {_REMEDY}") from error
        if found is None:
            raise ModelError(
                f"The store {folder} has format {fields['format']}, and this release knows formats up to {FORMAT}. "
                "Upgrade misspec_jax."
            )
        return found

    def save(self, folder: Path) -> None:
        with (folder / DRAFT).open("w") as file:
            file.write(json.dumps(asdict(self), indent=1))
            file.flush()
            os.fsync(file.fileno())
        (folder / DRAFT).replace(folder / MANIFEST)

    def _difference(self, wanted: "Manifest") -> str | None:
        if self.kind != wanted.kind:
            return f"holds a {self.kind}, and not a {wanted.kind}."
        for section, new in wanted.inputs.items():
            old = self.inputs.get(section, {})
            for name in old | new:
                if old.get(name) != new.get(name):
                    return f"was written with other {section}: `{name}` is {_contrast(old.get(name), new.get(name))}."
        then, now = self.versions[0], wanted.versions[0]
        moved = " ".join(f"{x}=={then[x]}" for x in ("misspec-jax", "jax", "numpyro") if then[x] != now[x])
        if self.fingerprint != wanted.fingerprint:
            doubt = f" Or it is the same model, traced differently by other versions: to resume, install {moved}."
            return "was written with another model: a function, constant, space, choice or prior differs." + (
                doubt if moved else ""
            )
        if not self.finished and then["misspec-jax"] != now["misspec-jax"]:
            return f"was begun by another release, whose results may differ. To resume, install {moved}."
        return None

    def require_same(self, wanted: "Manifest", folder: Path) -> None:
        if difference := self._difference(wanted):
            raise ModelError(f"The store {folder} {difference} {_REMEDY}")


def describe_inputs(points: Points | None, p: Mapping[str, Any], **options: Any) -> dict[str, dict[str, Any]]:
    swept = {name: _describe(x) for name, x in points.values.items()} if points else {}
    labels = None if points is None or points.labels is None else _describe(_numbers_or_text(points.labels))
    return {
        "axes": {"dims": list(points.dims) if points else [], "index": labels},
        "swept values": swept,
        "parameters": {name: _describe(x) for name, x in p.items() if name not in swept},
        "options": {name: _describe(x) if isinstance(x, np.ndarray) else x for name, x in options.items()},
    }
