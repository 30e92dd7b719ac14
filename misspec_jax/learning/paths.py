"""One learning path: its state, a period, and what is recorded."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from ..equilibrium.plan import Plan
from ..numerics import distributions
from ..numerics.ascent import climb_many
from ..numerics.domain import Domain
from ..numerics.spaces import Params
from ..problem.agent import Agent, Belief, Side
from ..problem.choosers import Problem
from ..problem.mixtures import Mixture, Profile, pure
from .acting import Actor, draw
from .cloud import Learned, least_size, may_hide_peaks, verdict
from .learner import Learner
from .mind import Mind, Placed, Running, Shortcuts, is_lost

BLOCK = 256  # Periods whose normal numbers are drawn together.


@dataclass(frozen=True)
class Design:
    """What is compiled in."""

    problem: Problem
    plan: Plan
    learners: tuple[Learner, ...]  # Of the players who have beliefs.
    anticipates: bool
    horizon: Any  # The kind of forward-looking plan, or None.
    room: int  # For a history, in periods.


class Lane(NamedTuple):
    """What is fixed along one path."""

    swept: dict[str, Any]
    key: Array
    shortcuts: tuple[Shortcuts, ...]
    outlook: Any  # The tables of a forward-looking plan.


class Now(NamedTuple):
    """What changes in each period."""

    minds: tuple[Running, ...]
    last: tuple[Array, ...]  # Each player's action, in unit coordinates.
    totals: tuple[Array, ...]  # Their sums; over a Finite space, the counts.
    knowledge: Any  # The state of a forward-looking plan.
    invalid: Bool[Array, ""]
    signals: Any  # Of the last period.
    state: Any  # Of an MDP.
    aggregates: tuple[dict[str, Array], ...]  # For each learner, their means so far.


def utilities(agent: Agent, learner: Learner, p: Params, z: Array, probes: Any) -> Array:
    """Each probe is the players' strategies and their signals."""
    return jax.vmap(lambda probe: agent.gain(learner.unit(z), *agent.encounter(probe[0], probe[1], p)))(probes)


def true_law(agent: Agent, strategies: Any, signals: Any, p: Params, aggregates: Any = None) -> tuple[Any, Any]:
    """A situation, and the distribution of its outcome. By default it makes the aggregates by itself."""
    us, seen = agent.encounter(strategies, signals, p)
    world = {**p, **(agent.totals(us, seen) if aggregates is None else aggregates)}
    return (situation := agent.situation(us, seen)), agent.law("truth", situation, p=world)


class Path:
    """One lane's functions."""

    def __init__(self, design: Design, fixed: Params, lane: Lane):
        self.design, self.lane, self.p = design, lane, {**fixed, **lane.swept}
        self.agents = design.problem.agents
        self.minds = [
            Mind(x, own, self.p, design.anticipates) for x, own in zip(design.learners, lane.shortcuts, strict=True)
        ]

    def _signals(self, t: Any) -> Any:
        return None if type(self.agents[0]) is Agent else self.agents[0].draw_signals(self._key_at(2**20, t), self.p)

    def _example(self, learner: Learner) -> Any:
        strategies = [jnp.full(x.actions.domain.dim, 0.0) for x in self.agents]
        situation, law = true_law(learner.agent, strategies, self._signals(0), self.p)
        return situation, distributions.example(law)

    def blank(self) -> tuple[tuple[Placed, ...], Now]:
        minds = [mind.blank(self._example(mind.learner), self.design.room) for mind in self.minds]
        last = tuple(d.clip(jnp.where(d.continuous, 0.5, 0)) for d in (x.actions.domain for x in self.agents))
        totals = tuple(0 * agent.actions.tally(u) for agent, u in zip(self.agents, last, strict=True))
        knowledge, signals = self.design.horizon and self.design.horizon.start(), self._signals(0)
        means = tuple((x := mind.learner.agent).totals(*x.encounter(last, signals, self.p)) for mind in self.minds)
        invalid, state = ~self.design.problem.is_valid(self.p), signals if self.agents[0].axis == "state" else None
        now = Now(
            tuple(x[1] for x in minds),
            last,
            totals,
            knowledge,
            invalid,
            signals,
            state,
            jax.tree.map(jnp.zeros_like, means),
        )
        return tuple(x[0] for x in minds), now

    def noise(self, t: Array) -> Any:
        """For the block that starts at `t`: a number for each player's choice, and some for each learner's outcome."""
        sizes = [math.prod(self._example(mind.learner)[1].shape) for mind in self.minds]
        block = jax.random.normal(self._key_at(0, t // BLOCK), (BLOCK, len(self.agents) + sum(sizes)))
        return jnp.split(block, np.cumsum([len(self.agents), *sizes])[:-1], axis=1)

    def _key_at(self, purpose: int, t: Any) -> Array:
        return jax.random.fold_in(jax.random.fold_in(self.lane.key, purpose), t)

    def _forecast(self, now: Now, t: Array) -> Profile:
        """How each player has acted so far: her frequencies, or over a continuous space her mean."""

        def of(side: Side, last: Array, total: Array) -> Mixture:
            if side.domain.is_discrete:
                return side.with_weights(jnp.where(t > 0, total / t, 1 / total.shape[-1]))
            return side.play(pure(jnp.where(side.domain.continuous & (t > 0), total / t, last)))

        return tuple(map(of, (agent.actions for agent in self.agents), now.last, now.totals))

    def _estimate(self, mind: Mind, placed: Placed, running: Running, t: Array) -> Array:
        """The parameter of greatest likelihood: the best particle, refined if there are sufficient statistics."""
        learner, z = mind.learner, placed.cloud.z
        fits = jnp.where(running.log_weights > -jnp.inf, running.log_weights - placed.offsets, -jnp.inf)
        best = z[jnp.argmax(fits)]
        if mind.shortcuts.likelihood is not None and not learner.domain.simplexes:
            data = mind.data(placed, running, t)
            best = climb_many(
                lambda x: learner.log_likelihoods(x[None], data, self.p)[1, 0], Domain((0,) * learner.dim), best
            )[0]
        # With no data every parameter fits alike, and she starts from the prior's centre.
        centre = running.weights @ z / running.total
        return jnp.where(t > 0, best, z[jnp.argmin(jnp.abs(z - centre).sum(1))])

    def _belief(self, seat: int, placed: tuple[Placed, ...], now: Now, t: Array) -> tuple[Mixture, Belief]:
        """As a mixture with its payoffs, and as the user's rules see it."""
        k = next((k for k, mind in enumerate(self.minds) if mind.learner.agent.seat == seat), None)
        if k is None:
            return pure(jnp.zeros(1)), Belief(None, jnp.ones(1))
        mind, running, z = self.minds[k], now.minds[k], placed[k].cloud.z
        learner, weights, payoff = mind.learner, running.weights / running.total, mind.shortcuts.payoff
        if self.design.anticipates:
            best = self._estimate(mind, placed[k], running, t)
            z, weights = (z, 1.0 * (z == best).all(1)) if learner.domain.is_finite else (best[None], jnp.ones(1))
        held = Mixture(jax.vmap(learner.unit)(z), weights)
        if payoff is not None:
            held = Mixture(
                jax.vmap(learner.unit)(payoff.rows), (placed[k].payoffs * running.weights).sum(1) / running.total
            )
        return held, Belief(jax.vmap(lambda x: learner.theta(x, self.p))(z), weights)

    def period(self, placed: tuple[Placed, ...], now: Now, noise: Any, t: Array) -> Now:
        design, plays, us = self.design, self._forecast(now, t), []
        choosing, *outcomes = (x[t % BLOCK] for x in noise)
        for agent in self.agents:
            held, belief = self._belief(agent.seat, placed, now, t)
            bonus = design.horizon and design.horizon.bonus(self.lane.outlook, now.knowledge, belief.weights)
            with agent.blamed():
                actor = Actor(design.problem, design.plan, agent, self.p)
                us.append(actor.act(held, belief, plays, now.last[agent.seat], choosing[agent.seat], bonus))
        invalid, minds, knowledge = now.invalid | jnp.isnan(jnp.concatenate(us)).any(), [], now.knowledge
        us = [jnp.where(invalid, last, u) for last, u in zip(now.last, us, strict=True)]
        signals, state, means = self._signals(t) if now.state is None else now.state, now.state, []
        for k, mind in enumerate(self.minds):
            added = (agent := mind.learner.agent).totals(*agent.encounter(us, signals, self.p))
            means.append(jax.tree.map(lambda mean, new: mean + (new - mean) / (t + 1), now.aggregates[k], added))
            situation, law = true_law(agent, us, signals, self.p, means[k])
            row = situation, draw(law, outcomes[k], partial(self._key_at, 2 + 2 * k, t))
            state = state if state is None else row[1][None].astype(state.dtype)
            minds.append(mind.observe(placed[k], now.minds[k], row, t))
            invalid |= ~distributions.is_valid(law)
            knowledge = design.horizon and design.horizon.update(
                self.lane.outlook, knowledge, mind.learner, row, self.p
            )
        # An MDP's states depend on past actions, so an action counts only where it is taken, if it ever is.
        share = 1 if state is None else 1e-12 + (signals == np.arange(len(now.totals[0])))[:, None]
        totals = tuple(
            x + share * agent.actions.tally(u) for x, u, agent in zip(now.totals, us, self.agents, strict=True)
        )
        # A belief that is lost makes the next action NaN, which is no further fault.
        lost = jnp.array(
            [jnp.isnan(x.total) for x in now.minds] + [is_lost(x.cloud.status) for x in placed], bool
        ).any()
        invalid = jnp.where(lost, now.invalid, invalid)
        return Now(tuple(minds), tuple(us), totals, knowledge, invalid, signals, state, tuple(means))

    def needs(self, placed: tuple[Placed, ...], now: Now, t: Array) -> Bool[Array, " learner"]:
        def of(mind: Mind, placed: Placed, running: Running) -> Array:
            learner, status = mind.learner, placed.cloud.status
            if learner.domain.is_finite:
                return t == 0
            stale = ~(running.size >= least_size(learner)) & (t > placed.time) & ~is_lost(status) & ~now.invalid
            due = (t >= placed.scouted) & may_hide_peaks(learner, self._example(learner), self.p) & ~is_lost(status)
            # Particles that have collapsed would be renewed in every period.
            return (t == 0) | due | (stale & ((status == 0) | (t > 1.05 * placed.time)))

        return jnp.array(list(map(of, self.minds, placed, now.minds)), bool)

    def renew(self, k: int, placed: Placed, running: Running, t: Array) -> tuple[Placed, Running]:
        mind, key = self.minds[k], self._key_at(1 + 2 * k, t)
        return mind.renew(placed, running, t, key, partial(utilities, mind.learner.agent, mind.learner, self.p))

    def _misjudges(self, mind: Mind, placed: Placed, now: Now) -> Bool[Array, ""]:
        """Whether the payoff's skeleton is off at the last actions, for a few particles."""
        if (payoff := mind.shortcuts.payoff) is None:
            return jnp.array(False)
        learner, some = mind.learner, np.linspace(0, mind.learner.particles - 1, 7).astype(int)[1:-1]
        points = jnp.vstack([payoff.rows, placed.cloud.z[some]])
        met = learner.agent.encounter(now.last, now.signals, self.p)
        values = jax.vmap(lambda z: learner.agent.gain(learner.unit(z), *met))(points)
        terms = values[: len(payoff.rows), None] * placed.payoffs[:, some]
        return (jnp.abs(terms.sum(0) - values[len(payoff.rows) :]) > 1e-7 * jnp.abs(values).max()).any()

    def record(self, placed: tuple[Placed, ...], now: Now, t: Array) -> dict[str, Any]:
        statuses = [jnp.maximum(x.cloud.status, verdict(y.log_weights)) for x, y in zip(placed, now.minds, strict=True)]
        status = jnp.stack([jnp.where(now.invalid, int(Learned.INVALID), 0), *statuses]).max()
        players = []
        for agent, u, total in zip(self.agents, now.last, now.totals, strict=True):
            side = agent.actions
            own = {"actions": side.point(u, self.p)}
            if side.domain.is_discrete:
                shares = total / total.sum(-1, keepdims=True)
                own |= {"frequencies": shares, "mean_action": side.mean(side.with_weights(shares), self.p)}
            else:
                own["mean_action"] = side.point(jnp.where(side.domain.continuous, total / t, u), self.p)
            players.append(own)
        for mind, one, running in zip(self.minds, placed, now.minds, strict=True):
            learner, weights = mind.learner, running.weights / running.total
            mean, std = learner.moments(one.cloud.z, weights, self.p)
            players[learner.agent.seat] |= {
                "belief_mean": mean,
                "belief_std": std,
                "ess": running.size * one.cloud.distinct,
            }
            players[learner.agent.seat] |= {"belief_weights": weights} if learner.domain.is_finite else {}
        slip = jnp.array([0, *(jnp.ptp(x.slips) for x in now.minds)]).max()
        return {
            "players": jax.tree.map(lambda x: jnp.where(is_lost(status), jnp.nan, x), players),
            "status": status,
            "slip": slip,
            "misjudged": jnp.array(
                [self._misjudges(*x, now) for x in zip(self.minds, placed, strict=True)], bool
            ).any(),
        }
