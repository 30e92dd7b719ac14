"""The case of Diaconis and Freedman: a prior with full support concentrates about the empirical distribution."""

from typing import Any, Unpack

import numpy as np

from ...equilibrium.tables import show
from ...numerics.errors import ModelError
from ...problem.model import Model
from .family import Family
from .minimisers import entropy
from .positivity import CELLS, Metric, corners, least_ball, likelihood_loss, on_grid, total_variation
from .results import Bound, exact
from .sample import Sample, Setting, all_events, frequencies_of, number, read
from .search import Function

_REFUSAL = "The bound of Diaconis and Freedman needs a prior with full support, but {}. Use `theorem_1`."


def _require_full_support(family: Family, metric: Metric, count: int) -> None:
    from scipy.spatial import KDTree

    if count - 1 > family.dim or not family.dim:
        raise ModelError(_REFUSAL.format(f"{count} outcomes need {count - 1} free coordinates in `beliefs`"))
    cells, dim = CELLS[family.dim][0], family.dim
    table = on_grid(metric.features, dim, cells)
    held = on_grid(family.log_prior, dim, cells) > -np.inf
    reach = float(np.linalg.norm(corners(table, dim, np.maximum) - corners(table, dim, np.minimum), axis=-1).max())
    steps = 4096 if count == 2 else 64
    shares = np.indices((steps + 1,) * (count - 1)).reshape(count - 1, -1).T / steps
    targets = np.column_stack([shares, 1 - shares.sum(1)])[shares.sum(1) <= 1]
    _ = family.normaliser
    gaps = np.asarray(KDTree(table[held]).query(targets)[0])
    likeliest = table.reshape(-1, count).max(0)
    if gaps.max() > reach or likeliest.min() < 1 - 1e-9:
        missed = show(targets[gaps.argmax()] if gaps.max() > reach else np.eye(count)[likeliest.argmin()])
        raise ModelError(_REFUSAL.format(f"no belief in its support has the probabilities {missed}"))


def diaconis_freedman(
    model: Model, outcomes: Any = None, *, epsilon: float, alpha: float = 0.5, **setting: Unpack[Setting]
) -> Bound:
    """Odds of a total-variation ball about the frequencies >= psi(2 (1 - alpha) eps^2) exp(2 alpha eps^2 t)."""
    epsilon, alpha = number("epsilon", epsilon, below=1), number("alpha", alpha, below=1)
    family, sample = read(model, outcomes, setting)
    events = all_events(family, "The bound of Diaconis and Freedman", "Use `proposition_2`.")
    metric = total_variation(family, events)
    _require_full_support(family, metric, len(events.outcomes))
    misfit = 0.0 if sample is None else max(-sample.best[1] - entropy(sample), 0.0)
    if misfit > 1e-7:
        raise ModelError(_REFUSAL.format("no belief in its support matches the frequencies of the data"))
    ball = least_ball(family, likelihood_loss(family, events), 2 * (1 - alpha) * epsilon**2)

    def near(sample: Sample) -> Function:
        frequencies = frequencies_of(sample, events)
        return lambda x: epsilon * (1 + 1e-12) - metric.distance(frequencies, metric.features(x))

    about = f"the distributions within {epsilon:g} of the frequencies"
    rate = 2 * alpha * epsilon**2 - misfit
    return Bound("Diaconis and Freedman", about, ball.log_value, rate, ball.details("psi"), **exact(sample, near))
