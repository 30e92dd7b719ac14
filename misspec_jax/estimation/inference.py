"""From the ends of the search to estimates with their errors, and every reason to doubt them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ..equilibrium.status import Stability, Status
from ..numerics.control import take
from ..output.cells import show
from .likelihood import SLIP, Height, Likelihood, Shape, Values, is_possible, joined, sums
from .newton import Box, Peak, has_derivatives
from .sample import Index, groups
from .sandwich import Matrix, Precision, sandwich
from .table import Table

_EQUAL = 1e-6  # Log likelihoods this close are a tie.

Finding = tuple[str, str]  # An outcome, and a sentence about it.


class Played(NamedTuple):
    """The markets at the estimate."""

    rows: Float[np.ndarray, " market"]
    equilibria: Index
    allowed: Index  # By the rule.
    equilibrium: Index  # The place in `solve` of the one that is fitted; -1 without any.
    stability: Float[np.ndarray, " market"]
    isolated: Float[np.ndarray, " market"]
    status: Index
    coverage: Index
    log_likelihood: Float[np.ndarray, " market"]
    lead: Float[np.ndarray, " market"]  # Over the next best equilibrium.


class Fit(NamedTuple):
    """Of one data set."""

    x: Float[np.ndarray, " estimated"]
    precision: Precision
    quantile: float  # The half width of an interval, in standard errors.
    log_likelihood: float
    agreeing: int  # The climbs that ended this high.
    played: Played
    remarks: Sequence[str]  # For each parameter.
    findings: list[Finding]  # The gravest first.
    asides: Sequence[str] = ()


def _examine(likelihood: Likelihood, sets: Index, x: Values) -> tuple[Played, np.ndarray, Index]:
    """With the outer products of each data set's clusters, and the number of those."""
    sample, at = likelihood.sample, likelihood.markets(sets, x)
    solved, chosen, fits = at.solved, (at.point, at.chosen), np.sort(at.fits, 1)
    best = np.where(is_possible(fits[:, -1]), fits[:, -1], np.nan)
    played = Played(
        np.add.reduceat(sample.counts.sum(1), sample.blocks[:-1])[at.market],
        solved.equilibria[at.point],
        solved.allowed[at.point].sum(1),
        np.where(solved.allowed[chosen], at.chosen, -1),
        solved.stability[chosen],
        solved.isolated[chosen],
        solved.status[at.point],
        solved.coverage[at.point],
        best,
        best - (fits[:, -2] if fits.shape[1] > 1 else -np.inf),
    )
    if sample.clusters is None or not (tiles := list(likelihood.scores(x, at))):
        return played, np.zeros((*x.shape, x.shape[1])), sample.sizes[sets]
    trial, blocks, scores, _ = joined(tiles)
    cluster, first = groups([trial := trial.repeat(scores.shape[1]), sample.clusters[blocks].ravel()])
    totals = sums(cluster, (scores * sample.counts[blocks, :, None]).reshape(len(trial), -1), len(first))
    meat = np.stack([own.T @ own for own in np.split(totals, np.searchsorted(trial[first], np.arange(1, len(sets))))])
    return played, meat, np.bincount(trial[first], minlength=len(sets))


class Judge(NamedTuple):
    likelihood: Likelihood
    table: Table
    box: Box
    names: Sequence[str]
    level: float

    def describe(self, values: np.ndarray, chosen: np.ndarray | None = None) -> str:
        pairs = zip(self.names, values, np.ones(len(values)) if chosen is None else chosen, strict=True)
        return ", ".join(f"{name} = {show(value)}" for name, value, shown in pairs if shown)

    def _named(self, chosen: np.ndarray) -> str:
        return ", ".join(np.array(self.names)[chosen])

    @property
    def _drop(self) -> float:
        """Of a quadratic log likelihood, at the end of an interval."""
        from scipy.special import ndtri

        return ndtri((1 + self.level) / 2) ** 2 / 2

    def fits(self, peaks: Peak) -> list[Fit]:
        likelihood, x = self.likelihood, peaks.x[:, 0]
        sets, starts = np.arange(len(x)), likelihood.sample.markets
        asides = list(map(_passed_over, likelihood.statuses))
        played, meats, clusters = joined([_examine(likelihood, i, x[i]) for i in likelihood.batches(sets, x.shape[1])])
        fits = [
            self._fit(i, take(peaks, i), take(played, slice(*starts[i : i + 2])), meats[i], int(clusters[i]))
            for i in range(len(x))
        ]
        for fit, slip in zip(fits, likelihood.slips(x), strict=True):
            if slip > SLIP:
                fit.findings.append(("unsettled", f"An integral in `truth` moves the log likelihood by {slip:.2g}."))
        return [fit._replace(asides=aside) for fit, aside in zip(self._probed(fits), asides, strict=True)]

    def _fit(self, number: int, ends: Peak, played: Played, meat: Matrix, clusters: int) -> Fit:
        from scipy.special import stdtrit

        (x, shape, converged), size = take(ends, 0), len(self.names)
        value, precision, findings = float(shape.height.value), Precision.unknown(size), []
        if not is_possible(value):
            findings = [("impossible", self._why_impossible(number, x, played))]
            return Fit(x * np.nan, precision, np.nan, -np.inf, 0, played, [""] * size, findings)
        if (played.isolated == 0).any():
            findings.append(
                ("continuum", "The fitted equilibrium may lie in a continuum, of which few points are tried.")
            )
        elif not converged:
            findings.append(self._why_stuck(number, x, shape))
        else:
            meat = shape.spread if self.likelihood.sample.clusters is None else meat
            precision = sandwich(x, shape, meat * clusters / max(clusters - 1, 1), self.box)
        if precision.fault:
            findings.append(
                ("singular", f"{precision.fault}, so there are no errors. The data may be too few or alike.")
            )
        for direction in precision.flat:
            steps = ", ".join(f"{name} {step:+.4g}" for name, step in zip(self.names, direction, strict=True) if step)
            findings.append(("unidentified", f"The likelihood is flat along ({steps}), so these are not identified."))
        ends_at = np.where(
            x <= self.box.low, "on its lower bound", np.where(x >= self.box.high, "on its upper bound", "")
        )
        remarks = np.where(flat := precision.flat.any(0), "not identified", ends_at)
        quantile = float(stdtrit(max(clusters - 1, 1), (1 + self.level) / 2))
        agreeing = int((ends.shape.height.value > value - _EQUAL).sum())
        fit = Fit(x, precision, quantile, value, agreeing, played, remarks.tolist(), findings)
        fit = self._with_rivals(fit, ends) if converged else fit
        if (held := (ends_at != "") & ~flat).any():
            findings.append(("bound", f"On a bound: {self._named(held)}. Other errors take that as known."))
        findings.extend(self._doubts(played))
        return fit

    def _why_impossible(self, number: int, x: np.ndarray, played: Played) -> str:
        start = f"No values within `bounds` were found that make the data possible. At {self.describe(x)}, "
        if (empty := played.equilibrium < 0).any():
            status = Status(int(played.status[empty.argmax()]))
            return start + f"there is no equilibrium that the rule allows ({status.note})."
        at = self.likelihood.markets(np.array([number]), x[None])
        rows = self.likelihood.impossible_rows(x[None], at)
        return start + (
            f"the fewest rows have likelihood 0, and the first is {self.table.place(rows[0])}. Its outcome is outside "
            "the support of `truth`, or its action is never played, which Logit or Trembles as `choice` would mend."
        )

    def _why_stuck(self, number: int, x: np.ndarray, shape: Shape) -> Finding:
        steps = np.diag(1e-6 * self.box.width)
        around = self.likelihood.height(np.full(2 * len(x), number), np.clip([*x + steps, *x - steps], *self.box))
        if (around.equilibria != shape.height.equilibria).any():
            return "fold", "The fit improves up to a fold, where the equilibria change, so there are no errors."
        cause = "on a kink or a jump" if has_derivatives(shape) else "where there are no derivatives"
        return "kink", f"The search ended {cause}, so there are no errors."

    def _with_rivals(self, fit: Fit, ends: Peak) -> Fit:
        """Identification is also a global matter: another climb may have ended as high, somewhere else."""
        errors, gaps = fit.precision.errors, fit.log_likelihood - ends.shape.height.value
        margins = np.where(np.isnan(errors), 1e-3 * self.box.width, errors)
        distances = np.abs(ends.x - fit.x) / margins * ~fit.precision.flat.any(0)
        tied = (gaps < _EQUAL)[:, None] & (distances > 0.05)
        near = (gaps < self._drop)[:, None] & (distances > fit.quantile) & ~np.isnan(errors)
        if not (apart := tied if tied.any() else near).any():
            return fit
        rival = int(apart.any(1).argmax())
        if not tied.any():
            note = f"Outside the intervals, the log likelihood is only {gaps[rival]:.2g} lower at "
            fit.findings.append(("ambiguous", f"{note}{self.describe(ends.x[rival])}."))
            return fit
        fit.findings.append(("unidentified", f"The likelihood is as high at {self.describe(ends.x[rival])}."))
        return _unidentified(fit, np.asarray(tied.any(0)))

    def _doubts(self, played: Played) -> Iterator[Finding]:
        def where(chosen: np.ndarray) -> str:
            return f" in {chosen.sum():,} of {len(chosen):,} markets" * (len(chosen) > 1)

        if (unsettled := played.status != Status.OK).any():
            yield "unsettled", f"At the estimate{where(unsettled)}, {Status(int(played.status.max())).note}"
        if self.likelihood.solver.rule == "stable" and (unknown := played.stability != Stability.STABLE).any():
            yield "unsettled", f"The fitted equilibrium's stability is undetermined{where(unknown)}."
        if (close := played.lead < self._drop).any():
            yield "ambiguous", f"Another equilibrium fits almost as well{where(close)}. The errors ignore that choice."

    def _probed(self, fits: list[Fit]) -> list[Fit]:
        """Errors rest on a quadratic log likelihood. Compare it with the true one at the ends of each interval."""
        sets, which = np.nonzero([np.isfinite(fit.precision.errors) for fit in fits])
        if not len(sets):
            return fits
        x, inverse = np.array([fit.x for fit in fits]), np.array([fit.precision.inverse for fit in fits])
        steps = inverse[sets, which] * np.sqrt(2 * self._drop / inverse[sets, which, which])[:, None]
        sets, which, steps = np.tile(sets, 2), np.tile(which, 2), np.vstack([steps, -steps])
        probes, share = self.box.advance(x[sets], steps)
        seen: Height = self.likelihood.height(sets, probes)
        expected = self._drop * share**2
        drop = np.array([fit.log_likelihood for fit in fits])[sets] - seen.value
        level = (drop < 0.05 * expected) & (expected > 1e-10)
        changed = seen.equilibria != np.array([fit.played.equilibria.sum() for fit in fits])[sets]
        broken = changed & (np.abs(drop - expected) > 0.5 * expected + _EQUAL) & (share == 1)
        for i in np.unique(sets[level | broken]):
            fit, (flat, near) = fits[i], (np.isin(range(x.shape[1]), which[(sets == i) & k]) for k in (level, broken))
            if flat.any():
                note = f"The likelihood hardly falls on one side of {self._named(flat)}, so no interval holds."
                fits[i] = _unidentified(fit._replace(findings=[("unidentified", note), *fit.findings]), flat)
            else:
                note = (
                    f"The number of equilibria changes within the interval of {self._named(near)}: do not rely on it."
                )
                fits[i] = fit._replace(findings=[*fit.findings, ("near a fold", note)])
        return fits


def _unidentified(fit: Fit, chosen: np.ndarray) -> Fit:
    remarks = np.where(chosen, "not identified", fit.remarks).tolist()
    return fit._replace(precision=fit.precision.without(chosen), remarks=remarks)


def _passed_over(statuses: Mapping[int, int]) -> list[str]:
    counts = ", ".join(f"{Status(status).name} at {count:,}" for status, count in sorted(statuses.items()))
    return [f"A better fit could be missed at the trial values where the status was not OK: {counts}."] * bool(counts)
