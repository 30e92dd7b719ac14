"""`check`: judge a candidate that the user brings."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from ..numerics.control import Care, care, is_traced
from ..numerics.errors import ModelError
from ..numerics.peaks import find_peaks
from ..numerics.spaces import Params
from ..problem.choosers import ACTION, BELIEF, Chooser, Mixture, Problem, Profile, pure
from ..problem.model import Model
from .diagnose import raise_for_flags
from .judge import examine
from .plan import MEDIUM_GRID, Plan, deepen
from .solve import checked_params, validated_plan
from .status import Flag
from .tables import show


class Check(eqx.Module):
    """How far a candidate is from an equilibrium. The regrets are free of units, and 0 at an equilibrium."""

    is_equilibrium: Bool[Array, ""]
    regret: Float[Array, ""]
    fit_regret: Float[Array, ""]
    integration_error: Float[Array, ""]
    best_reply: PyTree  # An action that is best against the belief.
    best_fit: PyTree  # A parameter that fits the actions best.

    def __bool__(self) -> bool:
        return bool(self.is_equilibrium)

    def __repr__(self) -> str:
        return (
            f"{'An' if self else 'Not an'} equilibrium: regret {self.regret:.3g} (best reply {show(self.best_reply)}), "
            f"fit regret {self.fit_regret:.3g} (best fit {show(self.best_fit)})"
        )


def check(
    model: Model,
    action: Any = None,
    belief: Any = None,
    *,
    actions: Any = None,
    weights: Any = None,
    beliefs: Any = None,
    belief_weights: Any = None,
    params: Mapping[str, Any] | None = None,
    tolerance: float = 1e-9,
) -> Check:
    """The regrets of a candidate, from a global search of both spaces.

    Give one `action`, or a mixture as `actions` and `weights`; over a Finite space `weights` alone will do. The same
    goes for the belief. Without a belief, one best fit to the actions is used.
    """
    p = checked_params(model, params)
    if is_traced((p, action, belief, actions, weights, beliefs, belief_weights)):
        raise ModelError("check needs concrete values, so call it outside jit, vmap and grad.")
    problem = model.problem
    plan = validated_plan(model, p)
    plan = replace(plan, single=(False, False), careful=True, resolution=max(plan.resolution, MEDIUM_GRID))
    played = _mixture(problem.choosers[ACTION], "action", action, actions, weights, p)
    held = _mixture(problem.choosers[BELIEF], "belief", belief, beliefs, belief_weights, p)
    if played is None:
        raise ModelError("check needs an `action`, or `actions` and `weights`.")
    while True:
        result, flags = problem.program(_check, plan)(played, held, p, tolerance)
        if (deeper := deepen(problem, plan, 0, int(flags))) is None:
            raise_for_flags(model, int(flags))
            return result
        plan = deeper[0]


def _mixture(chooser: Chooser, name: str, point: Any, points: Any, weights: Any, p: Params) -> Mixture | None:
    space, domain = chooser.space, chooser.domain
    if point is not None and (points is not None or weights is not None):
        raise ModelError(f"Give either one `{name}` or a mixture of `{name}s` with weights, not both.")
    if point is None and points is None and weights is None:
        return None
    example = space.point(jnp.zeros(domain.dim), p)
    if point is None and points is None and domain.is_finite:
        points = jax.vmap(lambda u: space.point(u, p))(domain.grid(0))
    try:
        given = jax.tree.map(lambda _, x: np.asarray(x, float), example, points if point is None else point)
        given = given if point is None else jax.tree.map(lambda x: x[None], given)
        count = len(jax.tree.leaves(given)[0])
        fits = jax.tree.all(jax.tree.map(lambda e, x: x.shape == (count, *e.shape), example, given))
    except (TypeError, ValueError):
        given, count, fits = None, 0, False
    if not fits:
        raise ModelError(f"Each {name} must be shaped like {show(example)}, a point of `{chooser.field}`.")
    weights = np.ones(1) if weights is None else np.asarray(weights, float)
    if weights.shape != (count,) or not (weights >= 0).all() or not abs(weights.sum() - 1) <= 1e-6:
        raise ModelError(
            f"The {count} {name}s need as many weights, none negative and summing to 1, not {show(weights)}."
        )
    given = jax.tree.map(lambda x: x[weights > 0], given)
    raw = jax.vmap(lambda x: space.coordinates(x, p))(given)
    atoms = jax.vmap(domain.clip)(raw)
    nearest = jax.vmap(lambda u: space.flatten(space.point(u, p)))(atoms)
    flat = jax.vmap(space.flatten)(given)
    if (
        not (jnp.abs(raw - atoms) <= 1e-6).all()
        or not (
            jnp.abs(nearest - flat) <= 1e-6 * jnp.abs(flat).max() + 1e-9 * jnp.abs(space.flatten(example)).max()
        ).all()
    ):
        raise ModelError(
            f"The candidate's {name} {show(given if point is None else point)} is not in `{chooser.field}`."
        )
    return Mixture(atoms, jnp.asarray(weights[weights > 0] / weights.sum()))


def _check(
    problem: Problem, plan: Plan, played: Mixture, held: Mixture | None, p: Params, tolerance: Array
) -> tuple[Check, Array]:
    def best(i: int, profile: Profile) -> Array:
        return find_peaks(problem.objective(i, profile, p), problem.domains[i], plan.resolution).best

    with care(Care(plan.level, audit=False)):
        fit = best(BELIEF, (played, played))
        profile = (played, pure(fit) if held is None else held)
        judged, standings = examine(problem, plan, profile, p)
        reply = best(ACTION, profile)
    result = Check(
        is_equilibrium=jnp.array([s.gap <= s.noise + tolerance * s.scale for s in standings]).all(),
        regret=judged.equilibrium.regret,
        fit_regret=judged.equilibrium.fit_regret,
        integration_error=judged.equilibrium.integration_error,
        best_reply=problem.choosers[ACTION].space.point(reply, p),
        best_fit=problem.choosers[BELIEF].space.point(fit, p),
    )
    return result, judged.flags & int(Flag.INVALID | Flag.NESTED_PEAK | Flag.INTEGRATION)
