"""The likelihood of rows at a given equilibrium, and its first two derivatives in the estimated parameters.

With atoms a_j and weights w_j, a row with a recorded action r and an outcome y has likelihood

    sum over j of  w_j * K(r | a_j) * truth(y | a_j),

where K is 1 or 0 for Finite actions, and a normal density for continuous ones. What is not recorded has a factor of 1.
If the noise is in the play and not in the record, y follows r. In a game the sum is over profiles, with a factor for
each player. The equilibrium comes as its Taylor expansion of order two, so the chain rule is exact and no row costs a
solve.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Array, Float

from ..numerics import distributions
from ..numerics.ascent import Scalar
from ..numerics.control import Care, care
from ..numerics.distributions import Law, log_joint
from ..numerics.errors import ModelError
from ..numerics.spaces import Params
from ..problem.choosers import Problem
from ..statics.labels import Entry, scattered
from .columns import Seat, Shaped

# Stands for a logarithm of 0, so that a sum still counts the impossible rows and a search can reduce their number.
IMPOSSIBLE = -1e100
_MOST_PROFILES = 4096


class Play(NamedTuple):
    """One agent's mixture. The last axis has a value, its gradient, and its Hessian row by row; or the value alone."""

    weights: Float[Any, "*batch atom expansion"]
    atoms: Float[Any, "*batch atom entry expansion"] | None  # None for a Finite space, all of which is listed.


class Block(NamedTuple):
    """Rows of one market, with parameter values and an equilibrium to score them at."""

    estimates: Float[Any, "*batch estimated"]
    covariates: Float[Any, "*batch covariate"]
    plays: tuple[Play, ...]
    rows: Float[Any, "*batch row column"]  # A Finite action is its place in the space.
    counts: Float[Any, "*batch row"]


@dataclass(frozen=True)
class Layout:
    """What is compiled in."""

    seats: tuple[Seat, ...]
    columns: tuple[str, ...]
    estimated: tuple[Entry, ...]
    size: int  # Of the model's estimated entries. The noise follows them.
    covariates: tuple[Entry, ...]
    noise: tuple[tuple[str, int], ...]
    is_played: bool  # Whether the outcome follows the recorded action, noise and all.


def _at(expansion: Array, step: Array) -> Array:
    if expansion.shape[-1] == 1:
        return expansion[..., 0]
    return (expansion * jnp.concatenate([jnp.ones(1), step, jnp.outer(step, step).ravel() / 2])).sum(-1)


def _log_weight(expansion: Array, step: Array) -> Scalar:
    """Relative changes stay in range where the square of a weight would underflow."""
    return jnp.log(expansion[0]) + (jnp.log(_at(expansion / expansion[0], step)) if len(expansion) > 1 else 0)


def truths(problem: Problem, layout: Layout, points: list[Any], p: Params) -> Iterator[tuple[Shaped, Law]]:
    """Each outcome that the data has, with its law after these actions."""
    for agent, seat in zip(problem.agents, layout.seats, strict=True):
        if seat.outcome and seat.outcome.names[0] in layout.columns:
            yield seat.outcome, agent.given.law("truth", tuple(points) if problem.is_game else points[0], p=p)


def _log_truth(law: Law, y: Any) -> Scalar:
    allowed = distributions.is_valid(law) & (not isinstance(y, jax.Array) or jnp.all(law.support(y)))
    return jnp.where(allowed, log_joint(distributions.unwrap(law), y), -jnp.inf)


def _log_likelihood(
    problem: Problem, layout: Layout, given: tuple[Params, Array], block: Block, row: Array, step: Array
) -> Scalar:
    (fixed, known_noise), x, move = given, block.estimates + step, step[: layout.size]
    p = scattered(fixed, layout.estimated + layout.covariates, jnp.concatenate([x[: layout.size], block.covariates]))
    cells, scales = dict(zip(layout.columns, row, strict=True)), jnp.concatenate([x[layout.size :], known_noise])
    noise = {column: scales[place] for column, place in layout.noise}

    def term(*places: Array) -> Scalar:
        total, points = jnp.zeros(()), []
        for agent, seat, play, place in zip(problem.agents, layout.seats, block.plays, places, strict=True):
            total += _log_weight(play.weights[place], move)
            if play.atoms is None:
                points.append(agent.actions.point(place[None].astype(float), p))
                continue
            atom = dict(zip(seat.action.names, _at(play.atoms[place], move), strict=True))
            total += sum(log_joint(dist.Normal(atom[name], noise[name]), cells[name]) for name in atom if name in cells)
            points.append(seat.action.read(atom | cells if layout.is_played else atom))
        total += sum(_log_truth(law, outcome.read(cells)) for outcome, law in truths(problem, layout, points, p))
        # An infinite density, as at a pole, would be a false maximum.
        return jnp.where(jnp.isfinite(total), total, -jnp.inf)

    options = [
        cells[seat.action.names[0]].astype(int)[None]
        if seat.is_finite and seat.action.names[0] in cells
        else jnp.arange(len(play.weights))
        for seat, play in zip(layout.seats, block.plays, strict=True)
    ]
    if (profiles := math.prod(map(len, options))) > _MOST_PROFILES:
        raise ModelError(
            f"Each row is a sum over {profiles:,} profiles of actions, and the limit is {_MOST_PROFILES:,}. "
            "Add the columns of the Finite actions to the data."
        )
    grids = [grid.ravel() for grid in jnp.meshgrid(*options)]
    return term(*(grid[0] for grid in grids)) if profiles == 1 else jax.nn.logsumexp(jax.vmap(term)(*grids))


def log_likelihoods(problem: Problem, layout: Layout, setting: Care, given: Any, block: Block) -> Float[Array, " row"]:
    def one(row: Array) -> Scalar:
        return _log_likelihood(problem, layout, given, block, row, jnp.zeros(len(block.estimates)))

    with care(setting):
        return jnp.fmax(jax.vmap(one)(block.rows), IMPOSSIBLE)


def derivatives(
    problem: Problem, layout: Layout, setting: Care, given: Any, block: Block
) -> tuple[Float[Array, "row estimated"], Float[Array, "estimated estimated"]]:
    """The score of each row, and the Hessian of them all."""

    def one(row: Array) -> tuple[Array, Array]:
        score = jax.jacfwd(partial(_log_likelihood, problem, layout, given, block, row))
        return jax.jacfwd(lambda step: (score(step),) * 2, has_aux=True)(jnp.zeros(len(block.estimates)))

    with care(setting):
        hessians, scores = jax.vmap(one)(block.rows)
    # A term whose expansion is NaN has been taken for impossible, and its derivative for 0.
    spoiled = jnp.where(jnp.array([_lacks_derivatives(play) for play in block.plays]).any(), jnp.nan, 0)
    return scores + spoiled, (block.counts[:, None, None] * hessians).sum(0) + spoiled


def _lacks_derivatives(play: Play) -> Array:
    numbers = jnp.hstack([x.reshape(len(x), -1) for x in play if x is not None])
    return ((play.weights[:, 0] > 0) & ~jnp.isfinite(numbers).all(1)).any()
