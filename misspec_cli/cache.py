"""Keep compiled code between commands, in JAX's persistent cache.

An entry's key is a hash of the whole program, with its constants, so an edited model never meets old code.
"""

import os
import shutil
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

_MOST_BYTES = 500 * 2**20


def _private_folder() -> Path:
    """Whoever can write to the folder can run code as this user."""
    folder = user_cache_path("misspec_jax", appauthor=False) / "compiled"
    for level in (folder.parent, folder):
        level.mkdir(0o700, parents=True, exist_ok=True)
        if os.name == "posix" and (level.stat().st_uid != os.getuid() or level.stat().st_mode & 0o022):
            raise PermissionError(f"other users can write to {level}")
    return folder


def _enable() -> Path | None:
    """JAX reads these when it is imported. The user's own cache, or the wish for none, is left alone."""
    is_off = os.environ.get("JAX_ENABLE_COMPILATION_CACHE", "").lower() in ("0", "false")
    if is_off or "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return None
    try:
        folder = _private_folder()
    except OSError as error:
        print(f"Note: compiled code is not kept: {error}.", file=sys.stderr)
        return None
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_MOST_BYTES))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    return folder


@contextmanager
def compiled_code_kept() -> Iterator[None]:
    """JAX compiles afresh past an entry that a crash cut short, but never mends it. So a damaged cache is emptied."""
    folder, faults, show = _enable(), [], warnings.showwarning

    def noted(message: Warning | str, *where: Any, **options: Any) -> None:
        if folder and "persistent compilation cache" in str(message):
            faults.append(message)
        else:
            show(message, *where, **options)

    warnings.showwarning = noted
    try:
        yield
    finally:
        if folder and faults:
            shutil.rmtree(folder, ignore_errors=True)
