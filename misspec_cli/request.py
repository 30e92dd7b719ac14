"""What all commands share: a model with its settings, and the places where the answer goes."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from importlib.util import find_spec
from typing import Any

from misspec_jax import ModelError
from misspec_jax.exporting import describe
from misspec_jax.output.data import as_json
from misspec_jax.output.exportable import FORMATS, save
from misspec_jax.output.files import replacing, suffix_of, writable

from .loading import load
from .values import read_settings, read_sweep, with_entries

_FIGURES = (".png", ".pdf", ".svg")


class Request:
    """Every path is checked before anything is computed."""

    def __init__(
        self,
        model: str,
        settings: Sequence[str] | None,
        outputs: Sequence[str] | None,
        plot: str | None,
        as_json: bool,
        overwrite: bool,
        table: str | None = None,
    ):
        self.outputs, self.plot, self.as_json, self.overwrite, self.table = (
            outputs or (),
            plot,
            as_json,
            overwrite,
            table,
        )
        self._targets = []
        for path, suffixes in (*((x, FORMATS) for x in self.outputs), *([] if plot is None else [(plot, _FIGURES)])):
            suffix_of(path, suffixes)
            try:
                target = writable(path, overwrite)
            except FileExistsError as error:
                raise ModelError(f"{path} exists. Choose another name, or add --overwrite.") from error
            if target in self._targets:
                raise ModelError(f"{path} is named twice.")
            self._targets.append(target)
        if plot and not find_spec("matplotlib"):
            raise ModelError('--plot needs matplotlib. Install it with: pip install "misspec-jax[all]"')
        self._settings = read_settings(settings)
        self.evidence: dict[str, Any] = {"model": " --set ".join([model, *(settings or ())])}
        with redirect_stdout(sys.stderr):  # What the user's code prints is no part of the answer.
            self.model, whole = load(model, {name: x for name, x in self._settings.items() if "[" not in name})
        self.params = with_entries(self.model, whole, {name: x for name, x in self._settings.items() if "[" in name})

    def swept(self, grid: Sequence[str] | None, points: str | None, decimal: str | None) -> dict[str, Any]:
        where = read_sweep(self.model, grid, points, decimal)
        if points and any(x.exists() and x.samefile(os.path.expanduser(points)) for x in self._targets):
            raise ModelError(f"{points} holds the points, so it cannot take the results too.")
        for name in (name for axes in where.values() for name in axes if name in {*self._settings, *self.params}):
            # Setting an array of a catalogue model gives it its shape, and the entries that are not swept.
            if name in self.params or not self.model.params[name].ndim:
                raise ModelError(f"Parameter {name!r} is both swept and fixed by --set. Remove one of the two.")
        return where

    def compute(self, verb: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        with redirect_stdout(sys.stderr):
            given = {name: x for name, x in options.items() if x is not None}
            return verb(self.model, *arguments, params=self.params, **given)

    def deliver(self, result: Any, draw: Callable[[], Any], text: Callable[[], str] | None = None) -> None:
        """A file that cannot be written costs neither the other files nor the printed answer."""
        document = describe(result).only(self.table)
        document, faults = document._replace(evidence={**self.evidence, **document.evidence}), []
        for path in (*self.outputs, *filter(None, [self.plot])):
            try:
                self._draw(path, draw) if path == self.plot else save(document, path, self.overwrite)
            except (ModelError, OSError) as error:
                faults.append(f"{path} was not written: {error}")
        try:
            with redirect_stdout(sys.stderr):
                pieces = as_json(document) if self.as_json else [text() if text else repr(result), "\n"]
            sys.stdout.writelines(pieces)
            sys.stdout.flush()
        finally:
            if faults:
                raise ModelError("\n".join(faults))

    def _draw(self, path: str, draw: Callable[[], Any]) -> None:
        import matplotlib

        matplotlib.use("agg")
        with redirect_stdout(sys.stderr), replacing(path, self.overwrite) as draft:
            draw().figure.savefig(draft, dpi=200, bbox_inches="tight")
