"""Two finite choosers are a bimatrix game, so a search of their two tables replaces proposing and verifying.

Every array here has the batch of parameter values along its last axis, where the compiler can vectorise over it.
"""

from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ..bimatrix import enumerate_generic, largest_support
from ..numerics.control import Care, care, once, stage
from ..numerics.distributions import weigh
from ..numerics.linear import finite
from ..numerics.spaces import Params
from ..problem.choosers import Problem
from ..problem.mixtures import Mixture, pure
from .classify import mixed_stability
from .conditions import Layout
from .judge import Anchor, Found, accounts, is_self_confirming, mixtures
from .ordering import numbered, order_by
from .plan import Plan
from .results import ACTION_FIELDS, BELIEF_FIELDS, Equilibrium
from .status import Coverage, Flag, Flags, Status, flag, status_of
from .survey import audit_widely

Table = Float[Array, "row column *batch"]
Weights = Float[Array, "slot point *batch"]

_SHORT = 8


class Tables(NamedTuple):
    payoffs: tuple[Table, ...]  # Of the two choosers.
    books: list[dict[str, Table]]  # Each agent's accounts, which like the payoffs are linear in both mixtures.
    outcomes: list[list[Any]]  # Each agent's points, weights and mean, of actions and of beliefs, at each pure choice.
    keys: list[Float[Array, "point entry *batch"]]  # To order by, for each chooser.
    error: Float[Array, "*batch"]
    flags: Flags


def tabulate(problem: Problem, setting: Care, p: Params) -> Tables:
    """At one parameter value."""
    grids, seats = [domain.grid(0) for domain in problem.domains], range(len(problem.agents))

    def entry(*choices: Array) -> Any:
        profile = tuple(map(pure, choices))
        earned = [problem.objective(i, profile, p)(u) for i, u in enumerate(choices)]
        return tuple(earned), [accounts(problem, seat, profile, p, earned) for seat in seats]

    def outcome(seat: int, i: int | None, names: tuple[str, ...]) -> Any:
        def at(u: Array) -> Any:
            fields = mixtures(problem, seat, tuple(pure(u if j == i else 0 * u) for j in (0, 1)), p)
            return [fields[name] for name in names]

        points, weights, means = jax.vmap(at)(grids[0][:1] if i is None else grids[i])
        # Without trembles the weights are the chooser's own, which saves a product.
        trembles = i == seat and problem.agents[seat].given.choice is not None
        return jax.tree.map(lambda x: x[0], points), weights if trembles or i is None else None, means

    with care(setting):
        payoffs, books = jax.vmap(jax.vmap(entry, (None, 0)), (0, None))(*grids)
        error, flags = audit_widely(problem, p, max(map(len, grids)))
    outcomes = [[outcome(k, k, ACTION_FIELDS), outcome(k, problem.statistician(k), BELIEF_FIELDS)] for k in seats]
    spaces = [(a.given.actions, o[0][2]) for a, o in zip(problem.agents, outcomes, strict=True)]
    spaces += [(problem.agents[0].given.beliefs or spaces[0][0], outcomes[0][1][2])]
    keys = [jax.vmap(space.flatten)(means) for space, means in spaces[:2]]
    defined = (payoffs[0] < jnp.inf) & (payoffs[1] < jnp.inf) & problem.is_valid(p)
    return Tables(payoffs, books, outcomes, keys, error, flags | flag(Flag.INVALID, ~defined))


class Listing(NamedTuple):
    """Equilibria in any order, and what the search knows of each."""

    weights: tuple[Weights, ...]
    size: Int[Array, "*batch"]
    sign: Int[Array, "slot *batch"]  # The index, or 0 if there are ties.
    flags: Flags
    sets: dict[str, Any] | None = None  # Fields that say how each lies in a set; None if all are regular.


def _mean(weights: Weights, values: Float[Array, "point ... batch"]) -> Array:
    spread_out = weights.reshape(*weights.shape[:2], *[1] * (values.ndim - 2), -1)
    return _fold(jnp.add, spread_out * values, 1)


def _fold(operation: Any, terms: Array, axis: int) -> Array:
    """Written out when short, so that it fuses with its neighbours."""
    return (
        reduce(operation, jnp.unstack(terms, axis=axis))
        if terms.shape[axis] <= _SHORT
        else operation.reduce(terms, axis)
    )


def _against(table: Table, columns: Weights) -> Weights:
    return _fold(jnp.add, weigh(columns[:, None], table), 2)


def _span(table: Table) -> Array:
    return _fold(jnp.maximum, _fold(jnp.maximum, finite(table), 0), 0) + _fold(
        jnp.maximum, _fold(jnp.maximum, -finite(table), 0), 0
    )


def _regret(table: Table, own: Weights, other: Weights) -> Array:
    values = _against(table, other)
    top, worst = _fold(jnp.maximum, values, 1), _fold(jnp.minimum, jnp.where(own > 0, values, jnp.inf), 1)
    return jnp.where(top > worst, (top - worst) / once(_span(table)), 0)


def _reordered(places: Int[Array, "slot batch"], x: Array) -> Array:
    """A gather does not vectorise, so a short list is reordered by selects."""
    places = places.reshape(len(places), *[1] * (x.ndim - 2), -1)
    if len(x) > _SHORT:
        return jnp.take_along_axis(x, places, 0, mode="promise_in_bounds")
    return reduce(lambda chosen, k: jnp.where(places == k, x[k], chosen), range(1, len(x)), x[:1])


def _anchor(problem: Problem, weights: tuple[Array, ...]) -> Anchor:
    atoms = [jnp.where(w > 0, np.arange(len(w)), jnp.argmax(w))[:, None].astype(float) for w in weights]
    profile = tuple(map(Mixture, atoms, weights))
    return Anchor(profile, (None, None), Layout(problem, profile).movable(profile))


def describe(problem: Problem, tables: Tables, listing: Listing) -> tuple[Found, Int[Array, "slot *batch"]]:
    """The equilibria in order, and where each stood in the listing."""
    capacity, flags = len(listing.sign), tables.flags | listing.flags
    flags |= jnp.where(listing.size > capacity, int(Flag.OVERFLOW), 0)
    status = status_of(flags, False)
    size = jnp.where(status < int(Status.INTEGRATION), jnp.minimum(listing.size, capacity), 0)
    keys = [key for w, k in zip(listing.weights, tables.keys, strict=True) for key in jnp.unstack(_mean(w, k), axis=1)]
    places = order_by(keys, jnp.arange(capacity)[:, None] < size)
    weights, sign, sets = stage(partial(jax.tree.map, partial(_reordered, places)))(
        (listing.weights, listing.sign, listing.sets)
    )
    regrets = _regret(tables.payoffs[0], *weights), _regret(tables.payoffs[1].swapaxes(0, 1), *weights[::-1])
    stability = mixed_stability(
        problem, jnp.stack([_fold(jnp.add, (w > 0).astype(jnp.int32), 1) for w in weights]), sign
    )
    yes, zero = jnp.ones(sign.shape, bool), jnp.zeros(sign.shape)
    shared = dict(
        stability=stability, regular=yes, isolated=yes, unique_belief=yes, component=jnp.indices(sign.shape)[0]
    )
    if sets is not None:
        stability = jnp.where(sets.pop("decided"), sets["stability"], stability)
        shared = sets | dict(stability=stability, component=numbered(sets["component"]))

    def player(seat: int) -> Equilibrium:
        fields, fitter = {}, problem.statistician(seat)
        for i, names, (points, mixed, means) in zip(
            (seat, fitter), (ACTION_FIELDS, BELIEF_FIELDS), tables.outcomes[seat], strict=True
        ):
            own = yes[:, None] * 1.0 if i is None else weights[i]
            listed = jax.tree.map(lambda x: jnp.broadcast_to(x, (capacity, *x.shape)), points)
            shown = None if points is None else own if mixed is None else _mean(own, mixed)
            fields |= dict(zip(names, (listed, shown, jax.tree.map(partial(_mean, own), means)), strict=True))
        books = {
            k: _fold(jnp.add, weigh(weights[0], _against(x, weights[1])), 1) for k, x in tables.books[seat].items()
        }
        scale = once(_span(tables.books[seat]["divergence"]))
        return Equilibrium(
            **fields,
            **books,
            **shared,
            regret=regrets[seat],
            fit_regret=zero if fitter is None else regrets[fitter],
            integration_error=zero + tables.error,
            self_confirming=is_self_confirming(books["divergence"], scale, tables.error),
        )

    anchors = jax.vmap(jax.vmap(partial(_anchor, problem)), -1, -1)(weights)
    coverage = jnp.full(size.shape, int(Coverage.ENUMERATED))
    return Found(tuple(map(player, range(len(problem.agents)))), anchors, size, flags, status, coverage), places


def search_tables(problem: Problem, plan: Plan, tables: Tables) -> Found:
    """Complete unless there are ties, or supports too large to try, which it flags."""
    tables = tables._replace(payoffs=stage(lambda x: x)(tables.payoffs))
    found, shape = enumerate_generic(tables.payoffs[0], tables.payoffs[1], plan.capacity), tables.payoffs[0].shape[:2]
    doubt = Flag.DEGENERATE if largest_support(*shape) == min(shape) else Flag.UNRESOLVED
    listing = Listing((found.rows, found.columns), found.size, found.sign, jnp.where(found.doubtful, int(doubt), 0))
    result = describe(problem, tables, listing)[0]
    # Minors near their tolerance give weights that are not exact enough.
    regrets = [jnp.maximum(player.regret, player.fit_regret) for player in result.players]
    loose = _fold(
        jnp.maximum, (reduce(jnp.maximum, regrets) > 1e-12) & (np.arange(plan.capacity)[:, None] < result.size), 0
    )
    flags = result.flags | jnp.where(loose, int(doubt), 0)
    return result._replace(flags=flags, status=status_of(flags, False))


def as_batch(tree: Any) -> Any:
    return jax.tree.map(lambda x: x[..., None], tree)


def from_batch(tree: Any) -> Any:
    return jax.tree.map(lambda x: x[..., 0], tree)


def search(problem: Problem, plan: Plan, p: Params) -> Found:
    return from_batch(search_tables(problem, plan, as_batch(tabulate(problem, plan.care, p))))
