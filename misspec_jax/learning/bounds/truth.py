"""Rates of concentration about the beliefs that fit the true distribution best, rather than the sample.

If the sample's average log likelihood on a set N of near-best beliefs beats that on a set C by g, the odds against C
are at least prior(N) exp(g t). In the limit g is the gap in KL divergence. What it falls short by is the `deviation`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ...concepts.fit import kl_gap
from ...concepts.scope import require_distributions
from ...equilibrium.candidate import Given, read_mixture, site_of
from ...numerics.control import Care, care
from ...numerics.divergence import log_joint
from ...numerics.errors import ModelError
from ...numerics.spaces import Finite, Space
from ...problem.model import Model
from ...problem.primitives import blame
from .family import Family, in_chunks
from .positivity import CELLS, charged
from .results import Bound, exact, listing
from .sample import Sample, Setting, number, read
from .search import Function, Points, Values


def with_care(family: Family, key: str, f: Callable[..., Array]) -> Callable[[Points], Array]:
    """`f(rows, p)` compiled, with integrals as fine as `solve` finds that the model needs."""
    level = site_of(family.model, family.p).plan.level
    compiled = family.compiled(key, lambda: f)

    def call(rows: Points) -> Array:
        with care(Care(level, audit=False)):
            return compiled(rows, family.p)

    return call


def _excess(family: Family) -> tuple[Function, float]:
    """The KL divergence from the truth above its least value in the prior's support, and that value."""
    require_distributions(family.model.problem, "A rate of convergence", "truth")
    family.require_action("truth")
    size = family.domain.dim
    misfit = jax.vmap(lambda row, p: family.agent.misfit(row[:size], (row[size:],), p), (0, None))
    f = with_care(family, "divergence", misfit)

    def divergence(x: Points) -> Values:
        values = in_chunks(f, np.hstack([family.unit(x), np.tile(family.action_at, (len(x), 1))]), 256)
        if np.isnan(values).any():
            raise ModelError("The KL divergence is NaN for some beliefs.")
        return values

    least = -family.highest(lambda x: -divergence(x))[1]
    if least == np.inf:
        raise ModelError("The KL divergence is infinite on all of the prior's support, so beliefs have no limit.")
    return lambda x: divergence(x) - least, least


def _deviation(sample: Sample, near: Function, far: Function, gap: float) -> float:
    _ = sample.best
    best_far = sample.family.highest(sample.fit, far)[1]
    worst_near = -sample.family.highest(lambda x: -sample.fit(x), near)[1]
    if best_far == -np.inf:
        return 0.0
    # The searches stop just short of the edges of the sets.
    return max(gap - (worst_near - best_far) + 1e-7 * gap * bool(sample.family.dim), 0.0)


def _log_failure(family: Family, least: float, epsilon: float, kappa: float, size: int) -> float | None:
    """Chernoff's bound on the chance that some frequency is so far off that the deviation can exceed `kappa`."""
    from scipy.special import rel_entr

    if family.outcomes is None or family.agent.given.divergence is not None:
        return None
    law = family.agent.given.law("truth", family.action, p=family.p)
    true = np.exp(jax.vmap(lambda y: log_joint(law, y))(family.outcomes))
    true = true[true > 0]
    surprise = least - true @ np.log(true)
    ends = true * (1 + np.array([[-1], [1]]) * kappa / (2 * surprise + epsilon + kappa))
    exponents = rel_entr(ends, true) + rel_entr(1 - ends, 1 - true)
    return min(float(np.logaddexp.reduce(-size * exponents, axis=None)), 0.0)


def berk(
    model: Model,
    outcomes: Any = None,
    *,
    epsilon: float,
    alpha: float = 0.5,
    observations: int | None = None,
    **setting: Unpack[Setting],
) -> Bound:
    """The library's own rate for Berk's theorem: the odds of the beliefs within `epsilon` of the least true KL.

    With kappa = (1 - alpha) epsilon / 2 they are at least A exp((epsilon - kappa - deviation) t) on every path. For
    finitely many outcomes, the rate is at least alpha epsilon except with probability exp(`log_failure`). That is the
    bound returned for a number of `observations` in place of data.
    """
    epsilon, alpha = number("epsilon", epsilon), number("alpha", alpha, below=1)
    family, sample = read(model, outcomes, setting)
    if (sample is None) == (observations is None):
        raise ModelError("The rate for Berk's theorem needs either data or a number of `observations`.")
    (excess, least), kappa = _excess(family), (1 - alpha) * epsilon / 2
    size = math.ceil(number("observations", observations)) if sample is None else sample.size
    failure = _log_failure(family, least, epsilon, kappa, size)
    if sample is None and failure is None:
        raise ModelError("Without data, the rate for Berk's theorem needs finitely many outcomes. Give the outcomes.")

    def near(x: Points) -> Values:
        return kappa - excess(x)

    deviation = kappa if sample is None else _deviation(sample, near, lambda x: excess(x) - epsilon, epsilon - kappa)
    details = {"divergence": least, "kappa": kappa, "deviation": deviation, "log_failure": failure}
    odds = {"observations": size} | exact(sample, lambda _: lambda x: epsilon - excess(x))
    about = f"the beliefs within {epsilon:g} of the least KL divergence from the truth"
    return Bound("Rate for Berk's theorem", about, family.log_share(near), epsilon - kappa - deviation, details, **odds)


@dataclass(frozen=True, repr=False)
class Decay:
    """posterior(C) <= exp(log_constant - (rate / 2 - deviation) t) on every path. The last fields need data."""

    rate: float  # At which log posterior(C) falls in the limit.
    log_constant: float
    observations: int | None = None
    deviation: float | None = None
    log_bound: float | None = None
    log_probability: float | None = None  # Exact.
    log_odds: float | None = None  # Exact, of C against the rest.

    def __repr__(self) -> str:
        return listing("Esponda and Pouzo, Proposition 2.1: the posterior probability of a set", vars(self).items())


def _membership(family: Family, among: Any) -> Function:
    """The margin of a set, in the forms that `kl_gap` takes."""
    if isinstance(among, list | tuple) and all(isinstance(part, Space) for part in among):
        parts = [_membership(family, part) for part in among]
        return lambda x: np.max([part(x) for part in parts], axis=0)
    if isinstance(among, Finite):
        among = jax.vmap(lambda u: among.point(u, family.p))(among.domain(family.p).grid(0))
    if isinstance(among, Space) and not among.domain(family.p).is_box:
        raise ModelError("Give `among` as a list of points, as intervals or boxes, or as a test.")
    if not (isinstance(among, Space) or callable(among)):
        if family.dim:
            raise ModelError("Single points have no probability among continuous `beliefs`. Give `among` as a space.")
        count = len(np.atleast_1d(next(iter(among.values())) if isinstance(among, dict) else among))
        atoms = np.asarray(read_mixture(family.side, Given(None, among, np.full(count, 1 / count)), family.p).atoms)
        return lambda x: np.isin(x[:, 0], atoms[:, 0]) - 0.5

    def margin(u: Array) -> Array:
        theta = family.side.point(u, family.p)
        with blame("among"):
            if isinstance(among, Space):
                return 0.5 + 1e-12 - jnp.abs(among.coordinates(theta, family.p) - 0.5).max()
            passed: Any = among(theta)
            return jnp.all(passed) - 0.5

    f = jax.jit(jax.vmap(margin))
    return lambda x: in_chunks(f, family.unit(x), 256)


def decay(model: Model, outcomes: Any = None, *, among: Any, **setting: Unpack[Setting]) -> Decay:
    """How fast a closed set with no minimiser of the true KL divergence loses belief (Esponda and Pouzo, 2.1).

    `among` is as for `kl_gap`. The constant is one over the prior probability of the beliefs within half the gap.
    """
    family, sample = read(model, outcomes, setting)
    full = charged(family, CELLS[family.dim][0]).all() if family.dim else len(family.atoms) == family.domain.levels[0]
    if not full:
        raise ModelError("Proposition 2.1 needs a prior with full support. Narrow `beliefs` to the prior's support.")
    inside, (excess, _) = _membership(family, among), _excess(family)
    rate = kl_gap(model, among, None if model.actions is None else family.action, params=setting.get("params"))
    if not 0 < rate < np.inf:
        cause = "holds a minimiser of the KL divergence" if rate == 0 else "is empty, or the truth rules all of it out"
        raise ModelError(f"Proposition 2.1 needs a set with a positive and finite gap, but `among` {cause}.")

    def near(x: Points) -> Values:
        return rate / 2 - excess(x)

    constant = -family.log_share(near)
    if sample is None:
        return Decay(rate, constant)
    deviation, found = _deviation(sample, near, inside, rate / 2), sample.posterior(inside)
    bound = constant - sample.size * (rate / 2 - deviation)
    return Decay(
        rate, constant, sample.size, deviation, bound, found.inside - found.total, found.inside - found.outside
    )
