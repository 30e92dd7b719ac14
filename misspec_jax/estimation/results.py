"""What `estimate` returns."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..equilibrium.status import Coverage, Status
from ..numerics.spaces import Params
from ..output.cells import cell, framed
from ..output.document import Document
from ..output.exportable import Exportable
from ..statics.labels import Entry
from .inference import Fit
from .selection import spread

if TYPE_CHECKING:
    import pandas as pd

_MOST_NOTES = 6


@dataclass(frozen=True, repr=False)
class Estimate(Exportable):
    """Estimates with their errors. With `by`, each field has a first axis of data sets, and `[label]` picks one."""

    names: Sequence[str]  # Of the estimated parameters, and then the estimated noise.
    level: float
    rule: str
    by: str | None
    labels: Sequence[Any]
    _fits: Sequence[Fit]
    _markets: Sequence[Mapping[str, np.ndarray]]  # What tells the markets of each data set apart.
    _entries: tuple[Entry, ...]
    _given: Mapping[str, Any]
    _p: Params  # But for those that a column sets.

    def __getitem__(self, label: Any) -> "Estimate":
        if self.by is None or label not in self.labels:
            raise KeyError(f"There is no data set {label!r}." + " Give `by` to estimate several." * (self.by is None))
        at = slice(place := self.labels.index(label), place + 1)
        return replace(self, by=None, labels=self.labels[at], _fits=self._fits[at], _markets=self._markets[at])

    def __iter__(self) -> Iterator["Estimate"]:
        return iter([self]) if self.by is None else (self[label] for label in self.labels)

    def _each(self, f: Callable[[Fit], Any], joined: Callable[[list[Any]], Any] = np.array) -> Any:
        return f(self._fits[0]) if self.by is None else joined([f(fit) for fit in self._fits])

    def _named(self, f: Callable[[Fit], np.ndarray]) -> dict[str, Any]:
        values = np.moveaxis(self._each(f), int(self.by is not None), 0)
        return {name: x if x.ndim else float(x) for name, x in zip(self.names, values, strict=True)}

    @property
    def estimates(self) -> dict[str, Any]:
        return self._named(lambda fit: fit.x)

    @property
    def errors(self) -> dict[str, Any]:
        return self._named(lambda fit: fit.precision.errors)

    @property
    def intervals(self) -> dict[str, Any]:
        return self._named(_interval)

    @property
    def covariance(self) -> np.ndarray:
        """In the order of `names`."""
        return self._each(lambda fit: fit.precision.covariance)

    @property
    def params(self) -> dict[str, Any]:
        """To pass to `solve`. With `by`, only those that were estimated, to pass to `sweep` as `points`."""
        moved = spread(self._p, self._entries, np.array([fit.x for fit in self._fits]))
        return {**self._given, **{name: x[0].tolist() for name, x in moved.items()}} if self.by is None else moved

    @property
    def flat(self) -> Any:
        """The directions in which the likelihood does not change, each a dict of steps by name."""

        def named(steps: np.ndarray) -> dict[str, float]:
            return {name: float(step) for name, step in zip(self.names, steps, strict=True) if step}

        return self._each(lambda fit: list(map(named, fit.precision.flat)), list)

    @property
    def log_likelihood(self) -> Any:
        return self._each(lambda fit: fit.log_likelihood)

    @property
    def outcome(self) -> Any:
        """The gravest reason for doubt, or "converged" without any."""
        return self._each(_outcome)

    @property
    def converged(self) -> Any:
        return self.outcome == "converged"

    @property
    def status(self) -> Any:
        """The worst of `solve`, over the markets at the estimate."""
        return self._each(lambda fit: Status(int(fit.played.status.max())))

    @property
    def notes(self) -> Any:
        return self._each(_notes, list)

    def _stacked(self, parts: Sequence[Mapping[str, Any]], index: int) -> "pd.DataFrame":
        """The first `index` columns, after the data set's label, become the index."""
        columns = [(name, np.concatenate([part[name] for part in parts])) for name in parts[0]]
        sizes = [len(next(iter(part.values()))) for part in parts]
        frame = framed([(self.by, np.repeat(self.labels, sizes)), *columns] if self.by is not None else columns)
        keys = list(frame.columns[: index + (self.by is not None)])
        return frame.set_index(keys) if keys else frame

    def to_frame(self) -> "pd.DataFrame":
        """A row for each data set and parameter."""

        def columns(fit: Fit) -> dict[str, Any]:
            low, high = _interval(fit).T
            numbers = {"estimate": fit.x, "error": fit.precision.errors, "low": low, "high": high}
            return {"parameter": self.names, **numbers, "note": fit.remarks, "outcome": [_outcome(fit)] * len(low)}

        return self._stacked(list(map(columns, self._fits)), 1)

    @property
    def fits(self) -> "pd.DataFrame":
        """A row for each data set."""
        return self._stacked([{name: [x] for name, x in _evidence(fit).items()} for fit in self._fits], 0)

    @property
    def markets(self) -> "pd.DataFrame":
        """A row for each market, with the place in `solve` of the equilibrium that is fitted there."""

        def columns(fit: Fit, keys: Mapping[str, np.ndarray]) -> dict[str, Any]:
            played = fit.played._replace(rows=fit.played.rows.astype(int))
            shown = ("rows", "equilibria", "equilibrium", "stability", "status", "log_likelihood")
            own = {name: getattr(played, name) for name in shown}
            return {name + "_" * (name in own): x for name, x in keys.items()} | own

        return self._stacked([columns(*pair) for pair in zip(self._fits, self._markets, strict=True)], 0)

    def _document(self) -> Document:
        evidence: dict[str, Any] = {"level": self.level, "equilibrium": self.rule}
        if self.by is None:
            evidence |= {name: x for name, x in _evidence(self._fits[0]).items() if x != ""}
            heading = "Maximum likelihood on {rows:,} rows: {outcome}, with log likelihood {log_likelihood:.8g}"
            heading = heading.format(**evidence)
        else:
            counts = zip(*np.unique(self.outcome, return_counts=True), strict=True)
            heading = f"Maximum likelihood on {len(self.labels):,} data sets: "
            heading += ", ".join(f"{count:,} {outcome}" for outcome, count in counts)
        moved = {name for name, at in self._entries if not at}
        tables = {"estimates": self.to_frame, "fits": lambda: self.fits, "markets": lambda: self.markets}
        brief = {"estimates": lambda: self.to_frame().drop(columns=["outcome"] * (self.by is None))}
        fixed = {name: x for name, x in self._p.items() if name not in moved} | (
            {name: x for name, x in self.params.items() if name not in moved and name in self._p} if not self.by else {}
        )
        return Document(heading, evidence, fixed, tables, brief)

    def __repr__(self) -> str:
        document = self._document()
        frame: Any = document.readable["estimates"]()
        frame = frame.drop(columns=["note"] * (not frame["note"].any()))
        frame = frame.rename(columns={end: f"{100 * self.level:g}% {end}" for end in ("low", "high")})
        text = frame.to_string(float_format="{:.6g}".format, max_rows=24, index_names=self.by is not None)
        notes = [
            f"{self.by} {cell(label)}: " * (self.by is not None) + note
            for label, fit in zip(self.labels, self._fits, strict=True)
            for note in _notes(fit)
        ]
        if self.by is not None and len(notes) > _MOST_NOTES:
            notes[_MOST_NOTES:] = [f"... and {len(notes) - _MOST_NOTES:,} more, in `notes`."]
        return "\n".join([document.heading, *map(str.rstrip, text.splitlines()), *notes])


def _interval(fit: Fit) -> np.ndarray:
    return fit.x[:, None] + np.outer(fit.precision.errors, [-fit.quantile, fit.quantile])


def _outcome(fit: Fit) -> str:
    return fit.findings[0][0] if fit.findings else "converged"


def _notes(fit: Fit) -> list[str]:
    return [*(note for _, note in fit.findings), *fit.asides]


def _evidence(fit: Fit) -> dict[str, Any]:
    return {
        "outcome": _outcome(fit),
        "rows": int(fit.played.rows.sum()),
        "market_count": len(fit.played.rows),
        "log_likelihood": fit.log_likelihood,
        "agreeing_starts": fit.agreeing,
        "status": Status(int(fit.played.status.max())).name,
        "coverage": Coverage(int(fit.played.coverage.max())).name,
        "notes": " ".join(_notes(fit)),
    }
