"""How an agent turns a belief into actions: by a plain maximum, with payoff shocks or trembles, or by her own rule.

Each way is a chooser. Where the rule gives probabilities, the chooser picks a point of a simplex, and its objective
has its one peak at those probabilities.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import lax
from jaxtyping import Array, Bool, Float

from ..numerics import distributions
from ..numerics.ascent import Objective, Scalar
from ..numerics.control import Care, care
from ..numerics.distributions import log, weigh
from ..numerics.domain import EDGE, Domain, Point
from ..numerics.errors import ModelError
from ..numerics.expectation import integrate
from ..numerics.quadrature import centre_and_spread
from ..numerics.spaces import Given, Params
from ..numerics.structure import sealed
from .agent import Agent
from .mixtures import Mixture, Profile, over_all
from .parameters import Lookup, as_array
from .primitives import blame

Weights = Float[Array, " action"]


class Choice:
    """A plain maximum of expected payoff."""

    requirement = ""
    concave = False  # Whether the objective has one peak by construction.
    linear = True  # Whether it is linear in the belief.
    full_support = False  # Whether every action is played, however rarely.

    def domain(self, actions: Domain) -> Domain:
        return actions

    def played(self, mixture: Mixture, actions: Domain, p: Params) -> Mixture:
        """The actions that result from the chooser's mixture."""
        return mixture

    def intended(self, play: Mixture, actions: Domain, p: Params) -> tuple[Any, Any]:
        """The inverse of `played`, as atoms and weights."""
        if not (self.concave and actions.is_finite):
            return play
        return play.dense(actions.levels[0])[actions.levels == (2,) :], [1]

    def reported(self, agent: Agent, held: Mixture, plays: Profile, p: Params) -> Mixture:
        return plays[agent.seat]

    def objective(self, agent: Agent, held: Mixture, plays: Profile, p: Params) -> Objective:
        return lambda u: agent.utility_of(u, held, plays, p) if agent.given.has_payoff else jnp.zeros(())

    def chances(self, payoffs: Weights, p: Params) -> Weights:
        """Of each action, for a choice with full support."""
        raise NotImplementedError

    def written(self, agent: Agent, held: Mixture, plays: Profile, p: Params) -> Any:
        """What a rule of the user's returns."""
        return []

    def is_valid(self, p: Params) -> Bool[Array, ""] | np.bool_:
        return np.True_

    def _size(self, actions: Domain) -> int:
        if not actions.is_finite:
            raise ModelError(f"{type(self).__name__} needs Finite `actions`. Use a grid, as Finite(np.linspace(...)).")
        return actions.levels[0]


def setting(given: Given, p: Params) -> Any:
    with blame("choice"):
        return as_array("choice", given(Lookup(p)) if callable(given) else given)


class Trembles(Choice):
    """With probability `rate` the action is drawn uniformly, and otherwise it is a best reply.

    An array gives instead the probability of slipping into each action. `rate` may be a function of `p`.
    """

    requirement = "The rates of Trembles must not be negative, and must sum to less than 1."

    def __init__(self, rate: Given):
        self.rate = rate

    def domain(self, actions: Domain) -> Domain:
        return Domain((self._size(actions),))

    def floor(self, size: int, p: Params) -> Weights:
        rate = setting(self.rate, p)
        if rate.shape not in ((), (size,)):
            raise ModelError(f"Trembles needs one rate, or one for each of {size} actions, not shape {rate.shape}.")
        return jnp.asarray(rate) if rate.ndim else jnp.full(size, rate / size)

    def played(self, mixture: Mixture, actions: Domain, p: Params) -> Mixture:
        floor = self.floor(actions.levels[0], p)
        return over_all(floor + (1 - floor.sum()) * mixture.dense(len(floor)))

    def intended(self, play: Mixture, actions: Domain, p: Params) -> tuple[Any, Any]:
        excess = play.dense(actions.levels[0]) - np.asarray(self.floor(actions.levels[0], p))
        if (excess < -1e-12).any():
            raise ModelError("With Trembles, each action needs at least the weight that its trembles give it.")
        return actions.grid(0), excess * (excess > 1e-12)

    def is_valid(self, p: Params) -> Bool[Array, ""] | np.bool_:
        rate = setting(self.rate, p)
        return (rate >= 0).all() & (rate.sum() < 1)


def _simplex(size: int) -> Domain:
    """Of two probabilities the second says all, and an interval can be scanned."""
    return Domain((0,)) if size == 2 else Domain((0,) * size, simplexes=((0, size),))


def _probabilities(u: Point, size: int) -> Weights:
    return u if size > 2 else jnp.concatenate([1 - u, u])


class _Random(Choice):
    """Maximises the mean of `scores` plus entropy, whose peak is their softmax. No exponential is ever formed."""

    concave = full_support = True

    def scores(self, payoffs: Weights, p: Params) -> Weights:
        raise NotImplementedError

    def domain(self, actions: Domain) -> Domain:
        return _simplex(self._size(actions))

    def played(self, mixture: Mixture, actions: Domain, p: Params) -> Mixture:
        # An action that is rarer than the coordinates can say is still played, so its data must count.
        weights = _probabilities(mixture.atoms[0], actions.levels[0])
        return over_all(weights + lax.stop_gradient(jnp.maximum(EDGE - weights, 0)))

    def chances(self, payoffs: Weights, p: Params) -> Weights:
        return jax.nn.softmax(self._finite_scores(payoffs, p))

    def _scores(self, agent: Agent, held: Mixture, plays: Profile, p: Params) -> Weights:
        payoffs = jax.vmap(lambda u: agent.utility_of(u, held, plays, p))(agent.actions.domain.grid(0))
        return self._finite_scores(payoffs, p)

    def _finite_scores(self, payoffs: Weights, p: Params) -> Weights:
        possible = payoffs != -jnp.inf
        scores = self.scores(jnp.where(possible, payoffs, -1e300), dict(p))
        return jnp.where(possible, scores, lax.stop_gradient(scores.min(where=possible, initial=0)) - 1e3)

    def reported(self, agent: Agent, held: Mixture, plays: Profile, p: Params) -> Mixture:
        weights = plays[agent.seat].weights
        return over_all(jnp.where(weights < 1e-4, jax.nn.softmax(self._scores(agent, held, plays, p)), weights))

    def objective(self, agent: Agent, held: Mixture, plays: Profile, p: Params) -> Objective:
        scores = self._scores(agent, held, plays, p)

        def value(u: Point) -> Scalar:
            weights = _probabilities(u, len(scores))
            return weights @ scores - weigh(weights, log(weights)).sum()

        return value


class Logit(_Random):
    """Each action is played in proportion to exp(expected payoff / scale). `scale` may be a function of `p`."""

    requirement = "The scale of Logit must be one positive, finite number. For no noise, leave `choice` out."

    def __init__(self, scale: Given):
        self.scale = scale

    def scores(self, payoffs: Weights, p: Params) -> Weights:
        return payoffs / setting(self.scale, p)

    def is_valid(self, p: Params) -> Bool[Array, ""] | np.bool_:
        scale = setting(self.scale, p)
        return ((scale > 0) & (scale < np.inf)).all() & (scale.ndim == 0)


class Shocks(_Random):
    """Each action's payoff gets an independent shock from `distribution`, which may be a function of `p`."""

    requirement = "The distribution of Shocks has invalid parameters."
    linear = False

    def __init__(self, distribution: Any):
        self.distribution = distribution
        self.scores = jax.jit(self.scores)  # Traced once.

    def _law(self, p: Params) -> Any:
        with blame("choice"):
            law = self.distribution
            law = law if isinstance(law, dist.Distribution) or not callable(law) else law(Lookup(p))
            if not isinstance(law, dist.Distribution) or distributions.is_discrete(law) or distributions.shape(law):
                raise ModelError("Shocks needs a continuous NumPyro distribution of one number, as dist.Normal(0, 1).")
        return law

    def scores(self, payoffs: Weights, p: Params) -> Weights:
        law, others = self._law(p), ~np.eye(len(payoffs), dtype=bool)
        centre, spread = centre_and_spread(law)
        leads = jnp.clip(payoffs[:, None] - payoffs, -1e100 * spread, 1e100 * spread)

        @sealed
        def below(x: Array) -> Array:
            """Far in a tail the distribution function is 0 or 1, and its own derivative may be NaN."""
            value = lax.stop_gradient(law.cdf(x))
            inside = (value > 1e-100) & (value < 1)
            return jnp.where(inside, law.cdf(jnp.where(inside, x, centre)), value)

        def wins(shock: Scalar) -> Weights:
            x = jnp.clip(shock + leads, *distributions.bounds(law))
            if distributions.is_a(law, dist.Laplace | dist.AsymmetricLaplace):  # Quadrature must see the kink.
                x += 0 * jnp.abs(x - centre)
            with blame("choice"):
                return below(x).prod(1, where=others)

        # The integrand is bounded, so one rule serves. Comparing two would judge the logs of negligible chances.
        with care(Care(level=1 + (len(payoffs) > 4), audit=False)):
            chances = integrate(law, wins)
        # Far below 1e-16 the scores follow a line through the origin, which leads Newton's method back to a tie.
        remote, seen = -37 * jnp.hypot(1, jax.nn.log_softmax(payoffs / spread) / 10), chances > 1e-100
        return jnp.where(seen, jnp.logaddexp(jnp.log(jnp.where(seen, chances, 1)), remote), remote)

    def is_valid(self, p: Params) -> Bool[Array, ""] | np.bool_:
        return distributions.is_valid(self._law(p))


class Rule(Choice):
    """The user's own function from a belief to an action, or to the probabilities of Finite actions."""

    concave, linear = True, False

    def domain(self, actions: Domain) -> Domain:
        if not actions.is_finite and not actions.continuous.all():
            raise ModelError("A rule given as `choice` needs `actions` that are all Finite or all continuous.")
        return _simplex(actions.levels[0]) if actions.is_finite else actions

    def played(self, mixture: Mixture, actions: Domain, p: Params) -> Mixture:
        return over_all(_probabilities(mixture.atoms[0], actions.levels[0])) if actions.is_finite else mixture

    def written(self, agent: Agent, held: Mixture, plays: Profile, p: Params) -> Any:
        return agent.given.call("choice", agent.belief(held, plays, p), p=p)

    def objective(self, agent: Agent, held: Mixture, plays: Profile, p: Params) -> Objective:
        wanted, (_, space, actions) = self.written(agent, held, plays, p), agent.actions
        if space is not None and not actions.is_finite:
            wanted = space.coordinates(agent.read_action("choice", wanted, p), p)
            return lambda u: (
                -((u - wanted) ** 2).sum() / 2 + jnp.where((jnp.abs(wanted - 0.5) > 0.5 + 1e-9).any(), jnp.nan, 0)
            )
        with blame("choice"):
            if (wanted := jnp.asarray(wanted, float)).shape != actions.levels:
                raise ModelError(
                    f"over Finite actions it must return {actions.levels[0]} probabilities, but gave shape "
                    f"{wanted.shape}. For a sure action, use jax.nn.one_hot."
                )
        valid = (wanted >= -1e-9).all() & (jnp.abs(wanted.sum() - 1) <= 1e-9)
        return lambda u: -((_probabilities(u, len(wanted)) - wanted) ** 2).sum() / 2 + jnp.where(valid, 0, jnp.nan)


def read_choice(given: Any) -> Choice:
    if given is None or isinstance(given, Choice):
        return given or Choice()
    if not callable(given) or isinstance(given, type):
        raise ModelError(
            f"`choice` must be Logit(scale), Shocks(distribution), Trembles(rate) or a function of (belief, p), "
            f"not {given!r}."
        )
    return Rule()
