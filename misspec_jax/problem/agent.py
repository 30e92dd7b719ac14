"""One agent's expected payoff U(theta, a) and divergence K(theta, a), derived from her primitives."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from ..numerics import distributions
from ..numerics.ascent import Scalar
from ..numerics.distributions import Law
from ..numerics.divergence import kl
from ..numerics.domain import WIDE, Domain, Point
from ..numerics.errors import ModelError
from ..numerics.expectation import integrate
from ..numerics.spaces import Params, Space
from ..numerics.stages import unfold
from .mixtures import Mixture, Profile, average, over_all, pure, replaced
from .parameters import Lookup
from .primitives import Primitives, blame, blame_player, require_same_outcomes

MOST_COORDINATES = 2_000_000
MOST_POINTS = 10_000


def _or_nan(value: Scalar, *laws: Law) -> Scalar:
    return value + sum(jnp.where(distributions.is_valid(law), 0, jnp.nan) for law in laws)


def _expected_payoff(given: Primitives, law: Law, a: Any, p: Params) -> Scalar:
    return _or_nan(integrate(law, lambda y: given.number("payoff", a, y, p=p)), law)


def utility(given: Primitives, theta: Any, a: Any, p: Params) -> Scalar:
    if given.utility is not None:
        return given.number("utility", theta, a, p=p)
    if not given.has_payoff:
        return jnp.array(jnp.nan)
    return _expected_payoff(given, given.outcome(theta, a, p), a, p)


def true_payoff(given: Primitives, theta: Any, a: Any, p: Params) -> Scalar:
    if given.beliefs is None:
        return utility(given, theta, a, p)
    if given.true_utility is not None:
        return given.number("true_utility", a, p=p)
    if given.truth is None or given.payoff is None:
        return jnp.array(jnp.nan)
    return _expected_payoff(given, given.law("truth", a, p=p), a, p)


def divergence(given: Primitives, theta: Any, a: Any, p: Params) -> Scalar:
    if given.beliefs is None:
        return jnp.zeros(())
    if given.divergence is not None:
        return given.number("divergence", theta, a, p=p)
    truth, perceived = given.law("truth", a, p=p), given.law("perceived", theta, a, p=p)
    require_same_outcomes(truth, perceived)
    return _or_nan(kl(truth, perceived), truth, perceived)


def as_written(given: Primitives, theta: Any, a: Any, p: Params) -> list[Any]:
    """What the user's own functions return, without the library's guards around them."""
    laws = [given.law(name, *x, p=p) for name, x in (("truth", [a]), ("perceived", [theta, a])) if getattr(given, name)]
    numbers = [given.number(name, theta, a, p=p) for name in ("utility", "divergence") if getattr(given, name)]
    if given.payoff and laws:
        numbers.append(given.number("payoff", a, unfold(laws[0])[0], p=p))
    laws = [unfold(law)[1] for law in laws]
    return [x for x in jax.tree.leaves((laws, numbers)) if isinstance(x, jax.Array)]


class Belief(NamedTuple):
    """A distribution as the user's rules see it. Over a Finite space every point is listed, in the user's order."""

    points: PyTree
    weights: Float[Array, " point"]
    actions: tuple["Belief", ...] = ()  # In a game, how each player acts.

    @property
    def mean(self) -> PyTree:
        return self.expect(lambda theta: theta)

    def expect(self, g: Callable[[PyTree], PyTree]) -> PyTree:
        return jax.tree.map(lambda x: jnp.tensordot(self.weights, x, 1), jax.vmap(g)(self.points))


class Side(NamedTuple):
    """A space of actions or beliefs, with its unit coordinates."""

    field: str
    space: Space | None  # None for the beliefs of a player who has nothing to learn.
    domain: Domain

    @classmethod
    def nothing(cls, field: str) -> "Side":
        return cls(field, None, Domain((1,)))

    def point(self, u: Point, p: Params) -> PyTree:
        return None if self.space is None else self.space.point(u, p)

    def points(self, atoms: Any, p: Params) -> PyTree:
        return jax.vmap(lambda u: self.point(u, p))(atoms)

    def shown(self, mixture: Mixture, p: Params) -> Belief:
        atoms, weights = over_all(mixture.dense(self.domain.levels[0])) if self.domain.is_finite else mixture
        return Belief(self.points(atoms, p), weights)


def side(given: Primitives, name: str, p: Params) -> Side:
    if (space := getattr(given, name)) is None:
        return Side.nothing(name)
    with blame(name):
        domain = space.domain(Lookup(p))
    if domain.dim > MOST_COORDINATES or max(domain.levels) > MOST_POINTS:
        raise ModelError(
            f"`{name}` is too large: the limits are {MOST_COORDINATES:,} coordinates and {MOST_POINTS:,} points. "
            "Use an Interval for a fine grid."
        )
    if domain.is_wide and not domain.is_box:
        raise ModelError(f"`{name}` is too large: past {WIDE} coordinates it must be a Box, or a Product of boxes.")
    space.validate(Lookup(p), name)
    return Side(name, space, domain)


class Agent:
    """Her methods take `plays`, which is how every player acts: a mixture over each space of actions."""

    def __init__(self, given: Primitives, seat: int, everyone: Sequence[Side], beliefs: Side, in_game: bool):
        self.given, self.seat, self.everyone, self.in_game = given, seat, tuple(everyone), in_game
        self.actions, self.beliefs = everyone[seat], beliefs
        # Jitted so that the user's code is traced once, and each transformation of it is cached.
        self.gain, self.misfit, self.reward, self.written = (
            jax.jit(lambda t, us, p, f=f: f(given, beliefs.point(t, p), self.action(us, p), p))
            for f in (utility, divergence, true_payoff, as_written)
        )

    def blamed(self) -> AbstractContextManager[None]:
        return blame_player(self.seat if self.in_game else None)

    def action(self, us: Sequence[Point], p: Params) -> Any:
        """The `a` that the user's functions receive."""
        points = tuple(side.point(u, p) for side, u in zip(self.everyone, us, strict=True))
        return points if self.in_game else points[0]

    def utility(self, held: Mixture, plays: Profile, p: Params) -> Scalar:
        return held.average(lambda t: average(plays, lambda us: self.gain(t, us, p)))

    def utility_of(self, u: Point, held: Mixture, plays: Profile, p: Params) -> Scalar:
        return self.utility(held, replaced(plays, self.seat, pure(u)), p)

    def divergence(self, t: Point, plays: Profile, p: Params) -> Scalar:
        return average(plays, lambda us: self.misfit(t, us, p))

    def welfare(self, held: Mixture, plays: Profile, p: Params) -> Scalar:
        return average(plays, lambda us: self.reward(held.atoms[0], us, p))

    def belief(self, held: Mixture, plays: Profile, p: Params) -> Belief:
        actions = tuple(side.shown(play, p) for side, play in zip(self.everyone, plays, strict=True) if self.in_game)
        return self.beliefs.shown(held, p)._replace(actions=actions)

    def read_action(self, name: str, value: Any, p: Params) -> Any:
        """What one of the user's rules returned, shaped as an action."""
        with blame(name):
            like = self.actions.point(jnp.zeros(self.actions.domain.dim), p)
            return jax.tree.map(lambda x, given: jnp.asarray(given, float).reshape(x.shape), like, value)
