"""The ways in which an agent could do better. A mixture is a best reply if none of them gains."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...numerics.domain import EDGE, Domain
from ...numerics.spaces import Params
from ...numerics.structure import JUMPY
from ...problem.choosers import Problem
from ...problem.mixtures import Mixture, Profile, pure, replaced
from ..plan import COARSE_GRID

SPARE = 12  # Slots at the end of a list, for rivals that a search for the best reply turns up.


class Deviations(NamedTuple):
    """From `base` to `target`; or, where `direction` is not zero, the slope at a `target` just beside the base."""

    base: Float[Any, "deviation dim"]
    target: Float[Any, "deviation dim"]
    direction: Float[Any, "deviation dim"]

    @property
    def is_slope(self) -> Any:
        return self.direction.any(-1)

    @property
    def is_real(self) -> Any:
        return (self.base != self.target).any(-1)


def _directions(domain: Domain, u: np.ndarray) -> np.ndarray:
    steps = np.eye(domain.dim)
    for start, stop in domain.simplexes:
        steps[start:stop, start + u[start:stop].argmax()] -= 1
    return np.vstack([steps[domain.continuous], -steps[domain.continuous]])


def deviations(domain: Domain, own: Mixture) -> Deviations:
    """Slopes on each side of each atom, so that a bound or a kink needs no case of its own."""
    atoms = np.asarray(own.atoms)
    main, grid = atoms[own.weights.argmax()], domain.grid(COARSE_GRID)
    if domain.is_table:  # Each option of each part.
        parts, options = np.nonzero(np.arange(max(domain.levels)) < np.array(domain.levels)[:, None])
        grid = np.where(parts[:, None] == np.arange(domain.dim), options[:, None], main)
    mains, targets = np.tile(main, (len(grid) + len(atoms), 1)), np.vstack([grid, atoms])
    steps = np.stack([_directions(domain, u) for u in atoms])
    beside = atoms[:, None] + EDGE * steps
    steps *= np.all((beside >= 0) & (beside <= 1), -1, where=domain.continuous, keepdims=True)
    bases, steps = np.repeat(atoms, steps.shape[1], 0), steps.reshape(-1, domain.dim)
    spare = np.tile(main, (SPARE * (not domain.is_discrete), 1))
    base = np.vstack([bases, mains, atoms, spare])
    target = np.vstack([bases + EDGE * steps, targets, mains[: len(atoms)], spare])
    return Deviations(base, target, np.pad(steps, ((0, len(base) - len(steps)), (0, 0))))


def with_belief(problem: Problem, seat: int, actions: Profile, held: Mixture) -> Profile:
    """A whole profile, of which only this agent's part means anything."""
    profile = (*actions, *(pure(jnp.zeros(domain.dim)) for domain in problem.domains[len(actions) :]))
    return profile if (i := problem.statistician(seat)) is None else replaced(profile, i, held)


def gains(
    problem: Problem, seat: int, p: Params, actions: Profile, held: Mixture, each: Deviations
) -> tuple[Float[Array, " deviation"], Float[Array, " deviation"]]:
    """What each deviation gains under a belief, and the value from which it starts."""
    f, domain = problem.objective(seat, with_belief(problem, seat, actions, held), p), problem.domains[seat]

    def gain(one: Deviations) -> tuple[Array, Array]:
        before, after = f(one.base), f(one.target)
        change = jnp.where(after == before, jnp.nan_to_num(after - before, nan=0), after - before)
        if domain.is_discrete:
            return change, before
        slope = jax.jvp(f, (domain.inside(one.target),), (one.direction,))[1]
        cliff = (problem.roughness == JUMPY) & ~(jnp.abs(change) <= 1e-9 * (jnp.abs(slope) + jnp.abs(before)))
        return jnp.where(one.is_slope & ~cliff, slope, change), before

    return jax.vmap(gain)(each)
