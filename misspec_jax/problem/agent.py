"""One agent's expected payoff U(theta, a) and divergence K(theta, a), derived from her primitives."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.tree_util import Partial
from jaxtyping import Array, Float, PyTree

from ..numerics import distributions
from ..numerics.ascent import Scalar
from ..numerics.distributions import Law, weigh
from ..numerics.divergence import kl
from ..numerics.domain import WIDE, Domain, Point
from ..numerics.errors import ModelError
from ..numerics.expectation import integrate
from ..numerics.spaces import Params, Space
from ..numerics.stages import unfold
from .mixtures import Mixture, Profile, at_every_combination, average, over_all, pure, replaced
from .parameters import Lookup
from .primitives import SIGNAL, Primitives, blame, blame_player, require_same_outcomes

MOST_COORDINATES = 2_000_000
MOST_POINTS = 10_000

# From a function of the players' actions and the parameters, and those parameters, to its mean over play.
Expectation = Callable[[Callable[[Any, Params], Scalar], Params], Scalar]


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

    def play(self, mixture: Mixture) -> Mixture:
        """A mixture of its points, in the form that an agent's methods take."""
        return mixture

    def tally(self, u: Point) -> Array:
        """What is summed over periods: the point, or over a discrete space a count of 1 for it."""
        if not self.domain.is_discrete:
            return u
        counts = 1.0 * (u[:, None] == np.arange(self.domain.levels[0]))
        return counts if self.domain.parts else counts[0]

    def with_weights(self, weights: Float[Array, "*part point"]) -> Mixture:
        """The play with these weights on the points of a discrete space."""
        return Mixture(jnp.broadcast_to(jnp.arange(weights.shape[-1], dtype=float), weights.shape)[..., None], weights)

    def mean(self, mixture: Mixture, p: Params) -> PyTree:
        def of(x: Array) -> Array:
            return x[0] if len(x) == 1 else weigh(mixture.weights, jnp.moveaxis(x, 0, -1)).sum(-1)

        return jax.tree.map(of, self.points(mixture.atoms, p))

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

    axis: str | None = None  # What the rows of her strategy are, if it has rows.
    is_linear = True  # Whether the divergence is linear in how she acts.

    def __init__(self, given: Primitives, seat: int, everyone: Sequence[Side], beliefs: Side, in_game: bool):
        self.given, self.seat, self.everyone, self.in_game = given, seat, tuple(everyone), in_game
        self.actions, self.beliefs = everyone[seat], beliefs
        self.plain = tuple(everyone)  # The spaces of single actions, where `everyone` has those of strategies.
        # Jitted so that the user's code is traced once, and each transformation of it is cached.
        self.gain, self.misfit, self.reward, self.written = (
            jax.jit(lambda t, us, p, f=f: f(given, beliefs.point(t, p), self.action(us, p), p))
            for f in (utility, divergence, true_payoff, as_written)
        )

    def blamed(self) -> AbstractContextManager[None]:
        return blame_player(self.seat if self.in_game else None)

    def action(self, us: Sequence[Point], p: Params) -> Any:
        """The `a` that the user's functions receive."""
        points = tuple(side.point(u, p) for side, u in zip(self.plain, us, strict=True))
        return points if self.in_game else points[0]

    @property
    def single(self) -> Side:
        """The space of one action, where `actions` may be that of strategies."""
        return self.plain[self.seat]

    @property
    def is_plain(self) -> bool:
        """Whether an outcome depends on nothing but the actions."""
        return type(self) is Agent and self.given.aggregates is None

    def choice(self, given: Any) -> Any:
        """How she chooses a whole strategy, from how she chooses one action."""
        return given

    def expectation(self, plays: Profile, p: Params) -> Expectation:
        return lambda f, p: average(plays, lambda us: f(us, p))

    def encounter(self, strategies: Sequence[Point], signals: Any, p: Params) -> tuple[Sequence[Point], Params]:
        """The actions that pure strategies give at these signals, and the parameters with the signals in them."""
        return strategies, p

    def draw_signals(self, key: Array, p: Params) -> Any:
        """Everyone's; of an MDP, any state."""
        return None

    def situation(self, us: Sequence[Point], p: Params) -> Any:
        """All that an outcome's distribution depends on: `a`, or with a signal the pair of `a` and `s`."""
        return (self.action(us, p), p[SIGNAL]) if SIGNAL in p else self.action(us, p)

    def law(self, name: str, *arguments: Any, p: Params) -> Law:
        """`truth` or `perceived`, whose last argument is a situation."""
        if type(self) is Agent:
            return self.given.law(name, *arguments, p=p)
        *theta, (a, seen) = arguments
        return self.given.law(name, *theta, a, p={**p, SIGNAL: seen})

    def totals(self, us: Sequence[Point], p: Params) -> dict[str, Array]:
        """What one encounter adds to the aggregates."""
        if self.given.aggregates is None:
            return {}
        values = self.given.call("aggregates", self.action(us, p), p=p)
        if not isinstance(values, dict) or values.keys() & p.keys():
            raise ModelError("`aggregates` must return a dict of numbers, with names that no parameter has.")
        with blame("aggregates"):
            return {name: jnp.asarray(x, float) for name, x in values.items()}

    def world(self, expect: Expectation, p: Params) -> Params:
        """The parameters that the truth depends on: those given, and the aggregates of play."""
        if self.given.aggregates is None:
            return p
        names = {}

        def flat(us: Any, p: Params) -> Array:
            vector, names["unravel"] = ravel_pytree(self.totals(us, p))
            return vector

        means = expect(Partial(flat), p)
        return {**p, **names["unravel"](means)}

    def utility(self, held: Mixture, plays: Profile, p: Params) -> Scalar:
        expect = self.expectation(plays, p)
        return held.average(lambda t: expect(Partial(self.gain, t), p))

    def utility_of(self, u: Point, held: Mixture, plays: Profile, p: Params) -> Scalar:
        return self.utility(held, replaced(plays, self.seat, self.actions.play(pure(u))), p)

    def misfits(self, plays: Profile, p: Params) -> Callable[[Point], Scalar]:
        """The divergence as a function of the parameter."""
        world = self.world(expect := self.expectation(plays, p), p)
        return lambda t: expect(Partial(self.misfit, t), world)

    def divergence(self, t: Point, plays: Profile, p: Params) -> Scalar:
        return self.misfits(plays, p)(t)

    def welfare(self, held: Mixture, plays: Profile, p: Params) -> Scalar:
        expect = self.expectation(plays, p)
        return expect(Partial(self.reward, held.atoms[0]), self.world(expect, p))

    def extras(self, plays: Profile, p: Params) -> dict[str, Any]:
        """Further fields of an equilibrium."""
        return {}

    def everywhere(self, f: Callable[..., Any], held: Mixture, plays: Profile, p: Params) -> Any:
        """`f(t, us, p)` wherever the user's functions are called, along a leading axis."""
        world = self.world(self.expectation(plays, p), p)
        return at_every_combination([held, *plays], lambda x: f(x[0], x[1:], world))

    def faults(self, held: Mixture, plays: Profile, p: Params) -> dict[str, Array]:
        """Complaints of her own kind, and whether each applies."""
        return {}

    def belief(self, held: Mixture, plays: Profile, p: Params) -> Belief:
        actions = tuple(side.shown(play, p) for side, play in zip(self.everyone, plays, strict=True) if self.in_game)
        return self.beliefs.shown(held, p)._replace(actions=actions)

    def read_action(self, name: str, value: Any, p: Params) -> Any:
        """What one of the user's rules returned, shaped as an action."""
        with blame(name):
            like = self.actions.point(jnp.zeros(self.actions.domain.dim), p)
            return jax.tree.map(lambda x, given: jnp.asarray(given, float).reshape(x.shape), like, value)
