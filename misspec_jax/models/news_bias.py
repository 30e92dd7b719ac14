"""Hu, Kovach and Li: a reader who is wrong about some news sources learns the biases of the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from ..equilibrium.results import Equilibrium
from ..numerics.domain import WIDE
from ..numerics.errors import ModelError
from ..numerics.spaces import Box, Finite, Params, PositiveDefinite, Product, Space
from ..problem.model import Model
from ..problem.parameters import override
from ..statics.table import statics
from .news_inputs import read_inputs

if TYPE_CHECKING:
    import pandas as pd

Vector = Float[Array, " signal"]  # A signal for each source and issue, source by source.


@dataclass(frozen=True)
class _Signals:
    """X = bias + loading * state + confounding @ confounders + error."""

    p: Params

    def flat(self, x: Array) -> Vector:
        """From an entry for each source, or for each source and issue."""
        shape = self.p["bias"].shape
        return jnp.broadcast_to(x.reshape(x.shape + (1,) * (len(shape) - x.ndim)), shape).ravel()

    @property
    def state(self) -> Float[Array, "issue issue"]:
        given = self.p.get("state_covariance", jnp.ones((1, 1)))
        return (given + given.T) / 2

    @property
    def loadings(self) -> Float[Array, "issue signal"]:
        return self.flat(self.p["loading"]) * jnp.tile(jnp.eye(len(self.state)), len(self.p["bias"]))

    @property
    def factors(self) -> Float[Array, "factor signal"]:
        own = jnp.linalg.cholesky(self.state).T @ self.loadings if "state_covariance" in self.p else self.loadings
        return jnp.vstack([own, self.p["confounding"].reshape(own.shape[1], -1).T]) if "confounding" in self.p else own

    @property
    def errors(self) -> Array:
        """Their variances, or their covariance matrix if one was given."""
        variances = 1 / self.flat(self.p["precision"])
        if (given := self.p.get("error_covariance")) is None:
            return variances
        if given.ndim == 3:
            given = jnp.einsum("ij,ikl->ikjl", jnp.eye(len(given)), given).reshape(len(variances), -1)
        return (given + given.T) / 2 * jnp.sqrt(variances[:, None] * variances)

    def law(self, mean: Vector, covariance: Array | None = None) -> Any:
        if covariance is None and self.errors.ndim == 1:
            return dist.LowRankMultivariateNormal(mean, self.factors.T, self.errors)
        return dist.MultivariateNormal(
            mean, self.errors + self.factors.T @ self.factors if covariance is None else covariance
        )

    def utility(self, rule: Mapping[str, Array], mean: Vector, covariance: Array | None = None) -> Array:
        """-E |intercept + slopes' X - state|^2. The covariance of X with the state is known."""
        slopes, noise = rule["slopes"].reshape(len(mean), -1).T, self.errors if covariance is None else covariance
        spread = (slopes * (slopes * noise if noise.ndim == 1 else slopes @ noise)).sum()
        spread += ((slopes @ self.factors.T) ** 2).sum() if covariance is None else 0
        tracking = (self.state * (slopes @ self.loadings.T)).sum()
        return 2 * tracking - spread - jnp.trace(self.state) - ((rule["intercept"] + slopes @ mean) ** 2).sum()

    def reaches(self, wrong: np.ndarray) -> tuple[Vector, Vector, Array]:
        """Bounds that cannot bind, by Cauchy-Schwarz: on the error in a learned bias, a slope and the intercept."""
        errors, state = self.errors, jnp.sqrt(jnp.trace(self.state))
        variances = errors if errors.ndim == 1 else jnp.diag(errors)
        # The trace of the inverse correlation matrix bounds its largest eigenvalue, and is smooth.
        most = 1 if errors.ndim == 1 else (jnp.diag(jnp.linalg.inv(errors)) * variances).sum()
        misfit = jnp.sqrt(1 + most * (self.p["misperception"].ravel() ** 2 / variances[wrong]).sum())
        intercept = state * (misfit + jnp.sqrt(1 + most * (self.p["bias"].ravel() ** 2 / variances).sum()))
        sharp = jnp.sqrt(most / variances)
        return 2 * misfit * jnp.sqrt(variances + (self.factors**2).sum(0)), 2 * state * sharp, 2 * intercept


@dataclass(frozen=True)
class _Reader:
    wrong: np.ndarray  # The signals of the misspecified sources.
    learned: np.ndarray
    learns_covariance: bool

    def believed(self, theta: Any, p: Params) -> tuple[Vector, Array | None]:
        """The biases of all sources, and the covariance if it is learned."""
        biases = (theta.get("bias") if self.learns_covariance else theta) if len(self.learned) else jnp.zeros(0)
        joined = jnp.concatenate([p["bias"].ravel()[self.wrong] + p["misperception"].ravel(), biases.ravel()])
        order = np.argsort(np.concatenate([self.wrong, self.learned]))
        return joined if (np.diff(order) > 0).all() else joined[order], theta[
            "covariance"
        ] if self.learns_covariance else None

    def _box(self, part: int, shape: tuple[int, ...]) -> Box:
        def end(sign: int, p: Params) -> Array:
            p = {name: jnp.asarray(x) for name, x in p.items()}
            reach = _Signals(p).reaches(self.wrong)[part]
            if part == 0:
                return (p["bias"].ravel() + sign * reach)[self.learned].reshape(shape)
            return sign * jnp.broadcast_to(reach.reshape(reach.shape + (1,) * (part == 1 and len(shape) - 1)), shape)

        return Box(lambda p: end(-1, p), lambda p: end(1, p))

    def spaces(self, issues: tuple[int, ...]) -> tuple[Space, Space]:
        size = len(self.wrong) + len(self.learned)
        rules = Product(intercept=self._box(2, issues), slopes=self._box(1, (size, *issues)))
        parts: dict[str, Space] = {"bias": self._box(0, (-1, *issues))} if len(self.learned) else {}
        if self.learns_covariance and size * (size + 1) // 2 + len(self.learned) > WIDE:
            raise ModelError(f"A learned covariance takes up to 18 signals, and this model has {size}.")
        if self.learns_covariance:
            return rules, Product(**parts, covariance=PositiveDefinite(size))
        return rules, parts.get("bias", Finite([0]))


def _covariance_prior(covariance: Array, p: Params) -> Array:
    """Inverse Wishart, with the fewest degrees of freedom that give it a mean, which is the true variances."""
    variances = jnp.diag(_Signals(p).law(p["bias"].ravel()).covariance_matrix)
    root = jnp.linalg.cholesky(covariance)
    spread = (solve_triangular(root, jnp.diag(jnp.sqrt(variances)), lower=True) ** 2).sum()
    return -(2 * len(root) + 3) * jnp.log(jnp.diag(root)).sum() - spread / 2


@dataclass(frozen=True, kw_only=True, eq=False)
class NewsBias(Model):
    reader: _Reader

    def outcomes(self, equilibrium: Equilibrium, p: Mapping[str, Any] | None) -> dict[str, Array]:
        """The paper's quantities at an equilibrium of the parameters `p`. It serves as `of` in `statics`."""
        p = {name: jnp.asarray(x) for name, x in override(self.params, p).items()}
        bias, (believed, covariance) = p["bias"], self.reader.believed(equilibrium.belief, p)
        believed, rule = believed.reshape(bias.shape), equilibrium.action
        error = believed - bias
        values = {
            "believed_bias": believed,
            "bias_error": error,
            "action_shift": rule["intercept"] + bias.ravel() @ rule["slopes"],  # The correct action has mean 0.
            "hostility": -jnp.sign(p["position"]) * error,
            "false_polarization": error.mean(0, where=bias > 0) - error.mean(0, where=bias < 0),
        }
        if covariance is not None:
            true = _Signals(p).law(bias.ravel()).covariance_matrix
            values["moderation"] = jnp.exp(jnp.linalg.slogdet(true)[1] - jnp.linalg.slogdet(covariance)[1])
        return values

    def fact_checking(self, params: Mapping[str, Any] | None = None) -> "pd.DataFrame":
        """For each source, how welfare and the loss from misspecification respond to its precision."""
        table = statics(self, params, of=["welfare", "loss"], wrt="precision")
        if not len(table.equilibria):
            raise ModelError(f"No equilibrium was found: the status is {table.status.name}.")
        return table.derivatives.loc[0].T


def news_bias(
    *,
    sources: Sequence[str] | None = None,
    misspecified: Sequence[str | int] | None = None,
    learn_covariance: bool = False,
    **params: Any,
) -> NewsBias:
    """The action is the `intercept` and `slopes` of a linear rule in the signals, and the belief the other biases.

    Args:
        sources: Their names. A parameter with a row for each source may be a dict by name.
        misspecified: The sources that `misperception` is about; by default its keys, or the first sources.
        learn_covariance: Whether the belief is a `bias` and a `covariance`.
        params: `misperception` may also name a pattern, with its `strength` and `radius`.
    """
    names, wrong, values = read_inputs(sources, misspecified, params)
    issues, signals = values["bias"].shape[1:], np.arange(values["bias"].size).reshape(len(names), -1)
    learned = np.setdiff1d(np.arange(len(names)), wrong)
    reader = _Reader(signals[wrong].ravel(), signals[learned].ravel(), learn_covariance)
    actions, beliefs = reader.spaces(issues)
    rows = ["bias", "precision", "loading", "confounding", "believed_bias", "bias_error", "hostility"]
    rows += [] if issues else ["action_slopes", "correct_action_slopes", "distortion_slopes"]
    labels = dict.fromkeys(rows, names) | {"misperception": [names[i] for i in wrong]}
    if len(learned):
        labels["belief_bias" if learn_covariance else "belief"] = [names[i] for i in learned]
    return NewsBias(
        truth=lambda a, p: _Signals(p).law(p["bias"].ravel()),
        perceived=lambda theta, a, p: _Signals(p).law(*reader.believed(theta, p)),
        utility=lambda theta, a, p: _Signals(p).utility(a, *reader.believed(theta, p)),
        true_utility=lambda a, p: _Signals(p).utility(a, p["bias"].ravel()),
        actions=actions,
        beliefs=beliefs,
        prior={"covariance": _covariance_prior} if learn_covariance else None,
        params=values,
        labels=labels,
        reader=reader,
    )
