"""`posterior`: an agent's belief after given actions and outcomes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from ..equilibrium.many.points import Points
from ..numerics.control import Care, care, take
from ..numerics.errors import ModelError
from ..numerics.quadrature import FINEST
from ..numerics.spaces import Params
from ..numerics.stages import seen_example
from ..output.cells import long_table, show
from ..output.document import Document
from ..output.exportable import Exportable
from ..problem.agent import Agent
from ..problem.choosers import Problem
from ..problem.game import Solvable
from .cloud import Learned, blank_cloud, renewed
from .inputs import Settings, read_key, read_settings
from .learner import CHUNK, Data, Learner
from .observations import integration_slip, read_outcomes, read_signals, require_numbers
from .paths import true_law
from .skeleton import SAMPLES, Skeleton, find_skeleton
from .tables import labels, status_names

if TYPE_CHECKING:
    import pandas as pd

AUDIT_TOLERANCE = 0.02  # In log likelihood, between particles.
_MOST_OBSERVATIONS = 50_000_000


@dataclass(frozen=True, repr=False)
class Posterior(Exportable):
    """Weighted particles. Each field has a leading axis for each of the parameters' and the outcomes' own."""

    mean: PyTree  # NaN if the status is IMPOSSIBLE or INVALID.
    std: PyTree
    points: PyTree  # Over a Finite space, all its points in order.
    weights: Float[np.ndarray, "*batch particle"]
    ess: Float[np.ndarray, "*batch"]  # The effective sample size.
    status: Int[np.ndarray, "*batch"]
    params: Params  # Those that are not swept.
    _swept: Points | None

    def expect(self, g: Any) -> PyTree:
        """The posterior mean of `g(theta)`."""

        def one(points: PyTree, weights: Array) -> PyTree:
            return jax.tree.map(lambda x: jnp.tensordot(weights, 1.0 * x, 1), jax.vmap(g)(points))

        for _ in range(self.status.ndim):
            one = jax.vmap(one)
        return one(self.points, jnp.asarray(self.weights))

    def _table(self, shape: tuple[int, ...], fields: dict[str, Any]) -> "pd.DataFrame":
        names = ["history"] * self.status.ndim + ["particle"]
        axes = [(name, np.arange(size)) for name, size in zip(names, shape, strict=False)]
        return long_table(
            shape, [*labels(self._swept, axes[len(self._swept.shape) if self._swept else 0 :]), *fields.items()]
        )

    def to_frame(self) -> "pd.DataFrame":
        """A row for each parameter value and history."""
        fields = {"mean": self.mean, "std": self.std, "ess": self.ess, "status": status_names(self.status)}
        return self._table(self.status.shape, fields)

    def _document(self) -> Document:
        particles = {"belief": self.points, "weight": self.weights}
        tables = {"moments": self.to_frame, "particles": lambda: self._table(self.weights.shape, particles)}
        evidence = {"worst_status": Learned(self.status.max()).name}
        return Document("Posterior", evidence, self.params, tables, {"moments": self.to_frame})

    def __repr__(self) -> str:
        worst = Learned(self.status.max())
        note = f"status: {worst.name}" + f". {worst.meaning}" * bool(worst)
        return (
            f"Posterior with mean {show(self.mean)} and std {show(self.std)}; effective size {show(self.ess)}, {note}"
        )


def _table(_: Problem, learner: Learner, setting: Care, z: Array, rows: Any, p: Params) -> Array:
    with care(setting):
        return learner.table(z, rows, p)


def _posterior(
    _: Problem, learner: Learner, setting: Care, history: Data, skeleton: Skeleton | None, p: Params, key: Array
) -> tuple[Any, Array, Array]:
    """The fields of a `Posterior`; and at a few particles, the errors of the sufficient statistics and of integrals."""
    with care(setting):
        data = history
        if skeleton is not None:
            data = Data(skeleton.rows, skeleton.weights(learner.log_likelihoods(skeleton.probes, history, p)))
        cloud = renewed(learner, blank_cloud(learner), data, p, key, True)
        weights, slip = cloud.weights, jnp.zeros(())
        some = cloud.z[jnp.searchsorted(jnp.cumsum(weights), np.linspace(0.02, 0.98, 6))]
        blur = integration_slip(learner, cloud.z if learner.domain.is_finite else some, history, p)
        if skeleton is not None:
            slip = jnp.ptp((learner.log_likelihoods(some, history, p) - learner.log_likelihoods(some, data, p))[1])
            slip += jnp.where(cloud.status >= Learned.IMPOSSIBLE, jnp.inf, 0)
        weights = jnp.where(cloud.status >= Learned.IMPOSSIBLE, jnp.nan, weights)
        points = jax.vmap(lambda z: learner.theta(z, p))(cloud.z)
        size = jnp.where(cloud.status >= Learned.IMPOSSIBLE, 0, cloud.size)
        return (*learner.moments(cloud.z, weights, p), points, weights, size, cloud.status), slip, blur


def _of_one(settings: Settings, learner: Learner, rows: Any, p: Params, key: Array) -> Any:
    problem, count = settings.problem, len(rows[1])
    # A few lengths of padding serve all histories, so that each is not compiled for.
    length = CHUNK * 4 ** math.ceil(math.log(max(count, 16 * CHUNK) / CHUNK, 4) - 1e-9)
    padded = jax.tree.map(lambda x: np.concatenate([x, np.zeros((length - count, *x.shape[1:]), x.dtype)]), rows)
    history, skeleton = Data(padded, np.outer([0.0, 1.0], np.arange(length) < count), count), None
    if count > CHUNK and not learner.domain.is_finite:
        some, probes = take(rows, np.random.default_rng(0).integers(count, size=SAMPLES)), learner.samples(1e-4)
        skeleton = find_skeleton(
            np.asarray(problem.program(_table, learner, settings.care)(probes, some, p)), some, probes
        )
    program = problem.program(_posterior, learner, settings.care)
    fields, slip, blur = program(history, skeleton, p, key)
    if not slip <= AUDIT_TOLERANCE:
        fields, _, blur = program(history, None, p, key)
    if not blur > AUDIT_TOLERANCE:
        return fields
    if (level := settings.plan.level + 1) == FINEST:
        raise ModelError(
            "The likelihood of these outcomes needs an integral that does not converge. Look for outliers."
        )
    return _of_one(settings._replace(plan=replace(settings.plan, level=level)), learner, rows, p, key)


def _read_rows(learner: Learner, actions: Any, outcomes: Any, signals: Any, p: Params) -> tuple[Any, tuple[int, ...]]:
    """Actions and outcomes with the same leading axes, which are any of a batch and then time."""
    agent = learner.agent

    def example(p: Params) -> Any:
        strategies = [jnp.zeros(side.domain.dim) for side in agent.everyone]
        situation, law = true_law(agent, strategies, agent.draw_signals(jax.random.key(0), p), p)
        return situation, seen_example(law)

    (like, seen), informed = jax.eval_shape(example, p), type(agent) is not Agent
    like, signal = like if informed else (like, None)
    if informed == (signals is None):
        raise ModelError("Give `signals`, the signal or state of each period, if and only if the model has them.")
    if actions is None and any(side.domain.levels != (1,) for side in agent.plain):
        raise ModelError("The model has actions, so give them: one for each outcome, or one for all.")
    y, leading = read_outcomes(seen, outcomes)
    try:
        given = agent.action([jnp.zeros(1)] * len(agent.everyone), p) if actions is None else actions
        a = jax.tree.map(lambda _, x: np.asarray(x, float), like, tuple(given) if agent.in_game else given)
        a = jax.tree.map(lambda own, x: np.broadcast_to(x, leading + own.shape), like, a)
    except (TypeError, ValueError) as error:
        raise ModelError(f"`actions` and `outcomes` must be numbers, with a row for each period: {error}") from error
    for x in jax.tree.leaves(a):
        require_numbers("`actions`", x)
    if leading[-1] > _MOST_OBSERVATIONS:
        raise ModelError(f"There are {leading[-1]:,} observations, and the limit is {_MOST_OBSERVATIONS:,}.")
    for side, own in zip(agent.plain, a if agent.in_game else [a], strict=True):
        if side.domain.is_finite and not isinstance(own, dict):  # An index into a table would be clamped.
            points = np.asarray(side.points(side.domain.grid(0), p)).reshape(side.domain.levels[0], -1)
            for row in np.unique(own.reshape(-1, points.shape[1]), axis=0):
                if not np.isclose(points, row, rtol=1e-9, atol=0).all(1).any():
                    raise ModelError(f"The action {show(row.squeeze())} is not in `actions`.")
    return ((a, read_signals(agent, signals, signal, leading)) if informed else a, y), leading[:-1]


def posterior(
    model: Solvable,
    actions: Any,
    outcomes: Any,
    *,
    signals: Any = None,
    key: Any = None,
    particles: int | None = None,
    prior: Any = None,
    params: Mapping[str, Any] | None = None,
    grid: Mapping[str, Any] | None = None,
    points: Any = None,
    player: int = 0,
) -> Posterior:
    """The belief after these data. It is exact over a Finite space, and otherwise held by particles.

    Args:
        actions: One for each outcome or one for all; None if the model has none. In a game, a tuple of the players'.
        outcomes: With a row for each period. Further leading axes are separate histories.
        signals: The signal or state of each period, if the model has them. In a game, a tuple of the players'.
        key: A JAX random key, for beliefs of several dimensions.
        prior: A NumPyro distribution, weights for Finite points, a dict of these for a Product, or a log density
            `f(theta, p)`. By default the model's own, or else uniform.
        grid, points: Parameter values as for `sweep`, which give the first axes of the result.
    """
    settings = read_settings(model, params, grid, points, "posterior")
    if player not in range(len(agents := model.problem.agents)) or agents[player].given.beliefs is None:
        raise ModelError(f"There is no player {player!r} with `beliefs`.")
    learner, key = Learner.of(agents[player], prior, particles), read_key(key)
    rows, batch = _read_rows(learner, actions, outcomes, signals, settings.params(0))
    each = [
        _of_one(settings, learner, take(rows, at), settings.params(k), key)
        for k in range(settings.size)
        for at in np.ndindex(batch)
    ]
    fields = jax.tree.map(lambda *x: np.stack(x).reshape(settings.shape + batch + x[0].shape), *each)
    return Posterior(*fields, params=settings.fixed, _swept=settings.points)
