"""One period's action from a posterior, and the outcome that follows."""

from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import ndtr
from jaxtyping import Array, Float

from ..equilibrium.plan import Plan
from ..numerics import distributions
from ..numerics.ascent import Objective, climb_many, climb_smooth
from ..numerics.censored import Censored
from ..numerics.domain import Domain, Point
from ..numerics.optimum import is_quadratic
from ..numerics.peaks import find_peaks
from ..numerics.separable import Separable
from ..numerics.spaces import Params
from ..numerics.stages import Part, Stages
from ..numerics.structure import SMOOTH
from ..problem.agent import Agent, Belief
from ..problem.choice import Choice, Rule
from ..problem.choosers import Problem
from ..problem.informed.strategies import Interim, PerSignal
from ..problem.mixtures import Mixture, Profile, pure

_NORMALS = dist.Normal | dist.MultivariateNormal | dist.LowRankMultivariateNormal


def pick(probabilities: Float[Array, "*batch outcome"], noise: Float[Array, "*batch"]) -> Array:
    """An index, from a standard normal number. One of probability 0 is never drawn."""
    mass = jnp.cumsum(probabilities, -1)
    return (mass < jnp.clip(ndtr(noise), 1e-300, 1 - 1e-15)[..., None] * mass[..., -1:]).sum(-1)


def draw(law: Any, noise: Float[Array, " entry"], key: Any) -> Array:
    """From normal numbers where it can, as hashing a key costs more than a period. `key()` serves other laws."""
    law, shape = distributions.unwrap(law), distributions.shape(law)
    if isinstance(law, Censored):
        return law.clip(draw(law.law, noise, key))
    if isinstance(law, Stages):
        return law.pack(law.draw(partial(_draw_part, law, noise, key)))
    if distributions.is_a(law, dist.Normal):
        return law.loc + law.scale * noise.reshape(shape)
    if distributions.is_a(law, _NORMALS) and not law.batch_shape:
        return law.loc + law.scale_tril @ noise
    if (table := distributions.table(law)) is not None:
        return pick(table, noise.reshape(shape))
    return jnp.asarray(law.sample(key())).astype(distributions.example(law).dtype)


def _picked(chances: Float[Array, " action"], noise: Array) -> Point:
    valid = (chances >= -1e-9).all() & (jnp.abs(chances.sum() - 1) <= 1e-9)
    return jnp.where(valid, pick(chances, noise), jnp.nan)[None]


def _draw_part(whole: Stages, noise: Float[Array, " entry"], key: Any, part: Part, law: Any) -> Array:
    """There are normal numbers only for the parts that are seen."""
    first, second = jax.random.split(jax.random.fold_in(key(), list(whole.parts).index(part.name)))
    own = jax.random.normal(first, part.shape) if part.hidden else whole.split(noise)[part.name]
    return draw(law, own.ravel(), lambda: second)


@dataclass(frozen=True)
class Actor:
    problem: Problem
    plan: Plan
    agent: Agent
    p: Params

    def _best(self, f: Objective, last: Point) -> Point:
        problem, domain = self.problem, self.agent.actions.domain
        is_vector = domain.continuous.all() and not domain.is_interval
        if is_vector and (problem.single_peaked or (self.plan.single[self.agent.seat] and is_quadratic(f, domain))):
            point, converged = climb_many(f, domain, domain.clip(last))
            return jnp.where(converged, point, jnp.nan)
        if domain.is_interval and problem.single_peaked and problem.roughness <= SMOOTH:
            return climb_smooth(f, last[0])[None]
        rough = problem.roughness > SMOOTH or "argmax" in problem.marks
        peaks = find_peaks(f, domain, self.plan.resolution, rough=rough)
        return jnp.where(jnp.isnan(peaks.grid_values).any() | ~peaks.converged, jnp.nan, peaks.best)

    def _from_user(self, name: str, belief: Belief) -> Point:
        agent, p = self.agent, self.p
        action = agent.read_action(name, agent.given.call(name, belief, p=p), p)
        u = agent.given.actions.coordinates(action, p)
        inside = agent.actions.domain.clip(u)
        return inside if name == "best_reply" else jnp.where(jnp.abs(u - inside).max() <= 1e-9, inside, jnp.nan)

    def act(self, held: Mixture, belief: Belief, plays: Profile, last: Point, noise: Array, bonus: Any = None) -> Point:
        """In unit coordinates; NaN if the choice is not defined.

        `held` has the payoffs of `belief`, in fewer atoms. `bonus` is the value of what each action would teach.
        """
        agent, p, choice = self.agent, self.p, self.problem.choices[self.agent.seat]
        domain: Domain = agent.actions.domain
        if domain.levels == (1,):
            return jnp.zeros(1)
        if isinstance(choice, PerSignal):
            return self._strategy(choice.inner, cast(Any, agent).interim(held, plays, p), last, noise)
        belief = belief._replace(actions=agent.belief(pure(held.atoms[0]), plays, p).actions)

        def payoff(u: Point) -> Array:
            value = agent.utility_of(u, held, plays, p)
            if bonus is None:
                return value
            return value + (
                bonus[u[0].astype(int)] if domain.is_finite else jnp.interp(u[0], np.linspace(0, 1, len(bonus)), bonus)
            )

        if isinstance(choice, Rule) and not domain.is_finite:
            return self._from_user("choice", belief)
        if isinstance(choice, Rule):
            chances = jnp.asarray(agent.given.call("choice", belief, p=p), float)
        elif choice.full_support:
            chances = choice.chances(jax.vmap(payoff)(domain.grid(0)), p)
        else:
            best = (
                self._from_user("best_reply", belief)
                if agent.given.best_reply and bonus is None
                else self._best(payoff, last)
            )
            if agent.given.choice is None:
                return best
            chances = choice.played(pure(best), domain, p).weights + 0 * best[0]
        return _picked(chances, noise)

    def _strategy(self, choice: Choice, interim: Interim, last: Point, noise: Array) -> Point:
        """Only one signal will be seen, so one random number serves them all."""
        domain = self.agent.actions.domain
        if type(choice) is Choice:
            return self._best(Separable(interim, domain), last)

        def at(s: Array) -> Point:
            payoffs = jax.vmap(lambda u: interim(s, u))(domain.part.grid(0))
            if choice.full_support:
                return _picked(choice.chances(payoffs, self.p), noise)
            best = pure(payoffs.argmax(keepdims=True).astype(float))
            return _picked(choice.played(best, domain.part, self.p).weights + 0 * payoffs.max(), noise)

        return jax.vmap(at)(jnp.arange(domain.parts)).ravel()
