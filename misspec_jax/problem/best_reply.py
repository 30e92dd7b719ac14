"""A closed-form best reply: the belief that it is given, and its test against the payoff."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from ..numerics.control import Care, care
from ..numerics.errors import ModelError
from ..numerics.peaks import find_peaks
from ..numerics.spaces import Params
from .choosers import ACTION, BELIEF, Mixture, Problem
from .primitives import Primitives, blame


class Belief(NamedTuple):
    """A distribution over the agent's parameter."""

    points: PyTree
    weights: Float[Array, " point"]

    @property
    def mean(self) -> PyTree:
        return self.expect(lambda theta: theta)

    def expect(self, g: Callable[[PyTree], PyTree]) -> PyTree:
        return jax.tree.map(lambda x: jnp.tensordot(self.weights, x, 1), jax.vmap(g)(self.points))


def _shortfalls(problem: Problem, given: Primitives, level: int, resolution: int, p: Params) -> Any:
    """Against point beliefs and mixtures of two: the share of the payoff's range that `best_reply` gives up."""
    actions, beliefs = problem.choosers[ACTION], problem.choosers[BELIEF]

    def against(held: Mixture) -> tuple[Array, Any, Any, Any]:
        belief = Belief(jax.vmap(lambda t: beliefs.space.point(t, p))(held.atoms), held.weights)
        f = problem.objective(ACTION, (held, held), p)
        peaks = find_peaks(f, actions.domain, resolution)
        best, claimed = actions.space.point(peaks.best, p), given.call("best_reply", belief, p=p)
        with blame("best_reply"):
            claimed = jax.tree.map(lambda b, c: jnp.asarray(c, float).reshape(b.shape), best, claimed)
        u = actions.domain.clip(actions.space.coordinates(claimed, p))
        top, values = peaks.values.max(), peaks.grid_values
        spread = top - jnp.nanmedian(jnp.where(jnp.isfinite(values), values, jnp.nan)) + 1e-3 * jnp.abs(top)
        return ~(top - f(u) <= 1e-9 * spread), belief.mean, claimed, best

    atoms = np.stack([beliefs.domain.scatter(32, seed) for seed in (0, 1)], 1)
    shares = np.tile([0, 0.3], 16)
    with care(Care(level, audit=False)):
        return jax.vmap(against)(Mixture(jnp.asarray(atoms), jnp.stack([1 - shares, shares], 1)))


def require_best_reply(given: Primitives, problem: Problem, level: int, resolution: int, p: Params) -> None:
    if given.best_reply is None:
        return
    wrong, *details = jax.device_get(problem.program(_shortfalls, given, level, resolution)(p))
    if wrong.any():
        mean, claimed, best = jax.tree.map(lambda x: x[wrong.argmax()], details)
        raise ModelError(
            f"`best_reply` disagrees with the payoff: for a belief with mean {mean} it gives {claimed}, "
            f"but {best} is better. Correct it, or leave it out."
        )
