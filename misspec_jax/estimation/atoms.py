"""A censored outcome has an atom at its bound. Likelihoods can be compared only if that atom stays in one place."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..numerics import distributions
from ..numerics.censored import Censored
from ..numerics.control import Care, care
from ..numerics.errors import ModelError
from ..numerics.spaces import Params
from ..numerics.stages import Stages
from ..problem.choosers import Problem
from ..statics.labels import scattered
from .columns import as_row, some_parameters
from .density import Layout, truths


def _ends(law: Any) -> list[Array]:
    if isinstance(law, Stages):
        ones = {name: x + 1 for name, x in law.filled({}).items()}
        return [end for part in law.seen for end in _ends(law.given(part.name, ones))]
    return list(law.ends.values()) if isinstance(law, Censored) and not distributions.is_discrete(law) else []


def _places(problem: Problem, layout: Layout, fixed: Params, vectors: Array, us: list[Array]) -> list[Array]:
    """Of the atoms at each vector, with the actions that the data gives held at those of the first."""

    def one(vector: Array, us: list[Array], draw: Array) -> list[Array]:
        points = []
        p, first = (scattered(fixed, layout.estimated + layout.covariates, x) for x in (vector, vectors[0]))
        for agent, seat, u in zip(problem.agents, layout.seats, us, strict=True):
            known = np.isin(seat.action.names, layout.columns) & (seat.is_finite or layout.is_played)
            held = as_row(agent.single.point(agent.single.domain.scatter(2)[1], first))
            points.append(seat.action.build(jnp.where(known, held, as_row(agent.single.point(u, p)))))
        key = jax.random.key(draw * any(seat.signal not in layout.columns for seat in layout.seats))
        ps = [some_parameters(agent, key, p) for agent in problem.agents]
        return [end for _, law in truths(problem, layout, points, ps) for end in _ends(law)]

    with care(Care(0, audit=False)):
        return jax.vmap(one)(vectors, us, jnp.arange(len(vectors)))


def require_fixed_atoms(problem: Problem, layout: Layout, p: Params, vectors: Float[np.ndarray, "trial entry"]) -> None:
    """The `vectors` differ in the estimated entries alone."""
    places = problem.program(_places, layout)
    arguments = dict(p), vectors, [agent.single.domain.scatter(len(vectors)) for agent in problem.agents]
    if jax.eval_shape(places, *arguments) and any(np.nanmax(x) > np.nanmin(x) for x in places(*arguments)):
        raise ModelError(
            "`truth` is censored at a bound that the data does not fix, so its likelihood is not defined. The bound "
            "must not move with an estimated parameter. If it moves with the action, give the column `action`, and "
            "for a continuous one noise_in='play'."
        )
