"""Read the actions and beliefs that a user brings, into the mixtures of the choosers."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..numerics.control import is_traced
from ..numerics.domain import WIDE
from ..numerics.errors import ModelError
from ..numerics.spaces import Params
from ..problem.agent import Side
from ..problem.game import Solvable
from ..problem.informed.strategies import StrategySide
from ..problem.mixtures import Mixture, Profile
from .results import Equilibrium, GameEquilibrium
from .sets.site import Site, mixture, padded
from .solve import checked_params, validated_plan
from .tables import show


class Given(NamedTuple):
    """One point, or several with weights. In a game, each is a sequence with an entry for each player."""

    point: Any = None
    points: Any = None
    weights: Any = None

    @property
    def is_empty(self) -> bool:
        return all(part is None for part in self)


def site_of(model: Solvable, params: Mapping[str, Any] | None, *values: Any, plain: bool = True) -> Site:
    p = checked_params(model, params)
    if plain:
        model.problem.require_plain("This function")
    if is_traced((p, values)):
        raise ModelError("This function needs concrete values, so call it outside jit, vmap and grad.")
    if model.problem.is_wide:
        raise ModelError(f"This function takes spaces of up to {WIDE} coordinates. For more, use `solve` or `sweep`.")
    return Site(model.problem, validated_plan(model.problem, p), p)


def _read_strategy(side: StrategySide, given: Given, p: Params) -> Mixture:
    def row(part: Any, s: int) -> Any:
        if isinstance(part, Mapping):
            return {name: row(x, s) for name, x in part.items()}
        if part is not None and (not hasattr(part, "__len__") or np.shape(part) == () or len(part) != count):
            raise ModelError(f"A strategy needs an entry for each of the {count} signals or states.")
        return None if part is None else part[s]

    count = side.domain.parts
    rows = [read_mixture(side.plain, Given(*(row(part, s) for part in given)), p) for s in range(count)]
    slots = max(len(own.weights) for own in rows)
    return jax.tree.map(lambda *x: np.stack(x), *(padded(own, slots) for own in rows))


def read_mixture(side: Side, given: Given, p: Params) -> Mixture:
    if isinstance(side, StrategySide):
        return _read_strategy(side, given, p)
    (point, points, weights), (field, space, domain), name = given, side, side.field[:-1]
    if space is None:
        return mixture(0)
    if point is not None and (points is not None or weights is not None):
        raise ModelError(f"Give either one `{name}` or a mixture of `{name}s` with weights, not both.")
    example = space.point(jnp.zeros(domain.dim), p)
    if point is None and points is None and domain.is_finite:
        points = side.points(domain.grid(0), p)
    try:
        values = jax.tree.map(lambda _, x: np.asarray(x, float), example, points if point is None else point)
        values = values if point is None else jax.tree.map(lambda x: x[None], values)
        count = len(jax.tree.leaves(values)[0])
        fits = jax.tree.all(jax.tree.map(lambda e, x: x.shape == (count, *e.shape), example, values))
    except (TypeError, ValueError):
        values, count, fits = None, 0, False
    if not fits:
        raise ModelError(f"Each {name} must be shaped like {show(example)}, a point of `{field}`.")
    weights = np.ones(1) if weights is None else np.asarray(weights, float)
    if weights.shape != (count,) or not (weights >= 0).all() or not abs(weights.sum() - 1) <= 1e-6:
        raise ModelError(
            f"The {count} {name}s need as many weights, none negative and summing to 1, not {show(weights)}."
        )
    values = jax.tree.map(lambda x: x[weights > 0], values)
    raw = jax.vmap(lambda x: space.coordinates(x, p))(values)
    atoms = jax.vmap(domain.clip)(raw)
    nearest, flat = (np.asarray(jax.vmap(space.flatten)(x)) for x in (side.points(atoms, p), values))
    nearest, flat, example = (space.comparable(x, p) for x in (nearest, flat, space.flatten(example)))
    slack = 1e-6 * np.abs(flat).max() + 1e-9 * np.abs(example).max()
    if not ((np.abs(raw - atoms) <= 1e-6).all() and (np.abs(nearest - flat) <= slack).all()):
        raise ModelError(f"The {name} {show(values if point is None else point)} is not in `{field}`.")
    return mixture(atoms, weights[weights > 0])


def _for_each_player(site: Site, given: Given) -> list[Given]:
    count = len(site.problem.agents)
    if not site.problem.is_game:
        return [given]
    if not all(
        part is None or (isinstance(part, Sequence | np.ndarray | jax.Array) and len(part) == count) for part in given
    ):
        raise ModelError(f"In a game, give a tuple with an entry for each of the {count} players.")
    return [Given(*(None if part is None else part[seat] for part in given)) for seat in range(count)]


def read_plays(site: Site, given: Given) -> Profile:
    """How each agent acts. An equilibrium may stand for the action."""
    if isinstance(given.point, Equilibrium | GameEquilibrium):
        given = Given(None, given.point.actions, given.point.weights)
    plays = []
    for agent, own in zip(site.problem.agents, _for_each_player(site, given), strict=True):
        with agent.blamed():
            if own.is_empty and agent.actions.domain.levels != (1,):
                raise ModelError("Give an `action`, or `actions` and `weights`, or an equilibrium.")
            plays.append(mixture(0) if own.is_empty else read_mixture(agent.actions, own, site.p))
    return tuple(plays)


def read_actions(site: Site, given: Given) -> Profile:
    """The mixture of each chooser of actions."""
    problem, actions = site.problem, []
    for agent, choice, play in zip(problem.agents, problem.choices, read_plays(site, given), strict=True):
        with agent.blamed():
            actions.append(mixture(*choice.intended(play, agent.actions.domain, site.p)))
    return tuple(actions)


def read_beliefs(site: Site, given: Given) -> list[Mixture | None]:
    beliefs = []
    for agent, own in zip(site.problem.agents, _for_each_player(site, given), strict=True):
        with agent.blamed():
            beliefs.append(None if own.is_empty else read_mixture(agent.beliefs, own, site.p))
    return beliefs
