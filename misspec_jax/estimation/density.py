"""The likelihood of rows at a given equilibrium, and its first two derivatives in the estimated parameters.

With atoms a_j and weights w_j, a row with a recorded action r and an outcome y has likelihood

    sum over j of  w_j * K(r | a_j) * truth(y | a_j),

where K is 1 or 0 for Finite actions, and a normal density for continuous ones. What is not recorded has a factor of 1.
If the noise is in the play and not in the record, y follows r. In a game the sum is over profiles, with a factor for
each player. A signal adds its probability as a factor, and a sum or an integral if it is not recorded. A state adds
nothing: the likelihood is conditional on it. The equilibrium comes as its Taylor expansion of order two, so the chain
rule is exact and no row costs a solve.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.tree_util import Partial
from jaxtyping import Array, Float

from ..numerics import distributions
from ..numerics.ascent import Scalar
from ..numerics.control import Care, care
from ..numerics.distributions import Law, log_joint
from ..numerics.errors import ModelError
from ..numerics.spaces import Params
from ..problem.choosers import Problem
from ..problem.informed.cutoffs import Threshold
from ..problem.informed.signals import Signalled
from ..problem.primitives import SIGNAL
from ..statics.labels import Entry, scattered
from .columns import Seat, Shaped
from .population import Play, expanded, lacks_derivatives, profile, worlds

# Stands for a logarithm of 0, so that a sum still counts the impossible rows and a search can reduce their number.
IMPOSSIBLE = -1e100
_MOST_PROFILES = 4096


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


def _log_weight(expansion: Array, step: Array) -> Scalar:
    """Relative changes stay in range where the square of a weight would underflow."""
    return jnp.log(expansion[0]) + (jnp.log(expanded(expansion / expansion[0], step)) if len(expansion) > 1 else 0)


def truths(
    problem: Problem, layout: Layout, points: Sequence[Any], ps: Sequence[Params]
) -> Iterator[tuple[Shaped, Law]]:
    """Each outcome that the data has, with its law after these actions. Each agent has her own parameters."""
    for agent, seat, p in zip(problem.agents, layout.seats, ps, strict=True):
        if seat.outcome and seat.outcome.names[0] in layout.columns:
            yield seat.outcome, agent.given.law("truth", tuple(points) if problem.is_game else points[0], p=p)


def _log_truth(law: Law, y: Any) -> Scalar:
    allowed = distributions.is_valid(law) & (not isinstance(y, jax.Array) or jnp.all(law.support(y)))
    return jnp.where(allowed, log_joint(distributions.unwrap(law), y), -jnp.inf)


def _log_outcomes(problem: Problem, layout: Layout, cells: Mapping[str, Array], *situation: Any) -> Scalar:
    logs = [_log_truth(law, outcome.read(cells)) for outcome, law in truths(problem, layout, *situation)]
    return sum(logs, jnp.zeros(()))


def _by_cutoffs(problem: Problem, layout: Layout, block: Block, cells: Any, move: Array, p: Params) -> Scalar:
    """An integral over the signals, which are not recorded."""

    def density(us: Sequence[Array], seen: Params) -> Scalar:
        chance, points = jnp.ones(()), []
        for agent, seat, u in zip(problem.agents, layout.seats, us, strict=True):
            chance *= u[0] == cells.get(seat.action.names[0], u[0])
            points.append(agent.single.point(u, p))
        own = [{**world, SIGNAL: seen[SIGNAL]} for world in ps]
        return chance * jnp.exp(_log_outcomes(problem, layout, cells, points, own))

    ps = worlds(problem, block.plays, move, p)
    return jnp.log(problem.agents[0].expectation(profile(problem, block.plays, move), p)(Partial(density), p))


def _log_likelihood(
    problem: Problem, layout: Layout, given: tuple[Params, Array], block: Block, row: Array, step: Array
) -> Scalar:
    (fixed, known_noise), x, move = given, block.estimates + step, step[: layout.size]
    p = scattered(fixed, layout.estimated + layout.covariates, jnp.concatenate([x[: layout.size], block.covariates]))
    cells, scales = dict(zip(layout.columns, row, strict=True)), jnp.concatenate([x[layout.size :], known_noise])
    if isinstance(first := problem.agents[0], Threshold):
        return _by_cutoffs(problem, layout, block, cells, move, p)
    noise, ps = {column: scales[place] for column, place in layout.noise}, worlds(problem, block.plays, move, p)
    seated = list(zip(layout.seats, block.plays, strict=True))

    def term(*places: Array) -> Scalar:
        total, points, signals = jnp.zeros(()), [], places[len(ps) :]
        for agent, (seat, play), place, s in zip(problem.agents, seated, places, signals, strict=False):
            total += _log_weight(play.weights[place, s], move)
            if play.atoms is None:
                points.append(agent.single.point(place[None].astype(float), p))
                continue
            atom = dict(zip(seat.action.names, expanded(play.atoms[place, s], move), strict=True))
            total += sum(log_joint(dist.Normal(atom[name], noise[name]), cells[name]) for name in atom if name in cells)
            points.append(seat.action.read(atom | cells if layout.is_played else atom))
        seen: Any = {SIGNAL: signals if problem.is_game else signals[0]} if first.axis else {}
        if isinstance(first, Signalled) and first.axis == "signal":
            total += jnp.log(first.table(p)[signals])
        total += _log_outcomes(problem, layout, cells, points, [{**world, **seen} for world in ps])
        # An infinite density, as at a pole, would be a false maximum.
        return jnp.where(jnp.isfinite(total), total, -jnp.inf)

    def possible(column: str | None, count: int) -> Array:
        return cells[column].astype(int)[None] if column in cells else jnp.arange(count)

    options = [possible(seat.action.names[0] if seat.is_finite else None, len(play.weights)) for seat, play in seated]
    options += [possible(seat.signal, play.weights.shape[1]) for seat, play in seated]
    if (profiles := math.prod(map(len, options))) > _MOST_PROFILES:
        raise ModelError(
            f"Each row is a sum over {profiles:,} profiles of actions, and the limit is {_MOST_PROFILES:,}. "
            "Add the columns of the Finite actions, or of the signals, to the data."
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
    spoiled = jnp.where(jnp.array([lacks_derivatives(play) for play in block.plays]).any(), jnp.nan, 0)
    return scores + spoiled, (block.counts[:, None, None] * hessians).sum(0) + spoiled
