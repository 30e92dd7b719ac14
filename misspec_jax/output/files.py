"""Write a file whole or not at all, and never over another unless asked."""

import os
import secrets
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..numerics.errors import ModelError

Location = str | os.PathLike[str]


def suffix_of(path: Location, known: Collection[str]) -> str:
    if (suffix := Path(path).suffix.lower()) not in known:
        raise ModelError(f"The name {os.fspath(path)!r} must end in one of {', '.join(known)}, which sets its format.")
    return suffix


def writable(path: Location, overwrite: bool) -> Path:
    """The file that a path leads to, if it may be written."""
    target = Path(os.path.realpath(Path(path).expanduser()))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {target.parent}.")
    if target.exists() and not target.is_file():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder or a device.")
    if target.exists() and not overwrite:
        raise FileExistsError(f"{path} exists. Choose another name, or ask to overwrite it.")
    if not os.access(target.parent, os.W_OK | os.X_OK) or (target.exists() and not os.access(target, os.W_OK)):
        raise PermissionError(f"Cannot write {path}: it or its folder is read-only.")
    return target


@contextmanager
def replacing(path: Location, overwrite: bool) -> Iterator[Path]:
    """A draft beside `path`, with the same suffix, that takes its place once it is complete."""
    target = writable(path, overwrite)
    draft = target.with_name(f".{secrets.token_hex(8)}.partial{Path(path).suffix}")
    try:
        draft.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, draft)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        target.touch(exist_ok=overwrite)  # This claims the name, in case another writer came in the meantime.
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
