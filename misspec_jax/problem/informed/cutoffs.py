"""Agents with a continuous signal, who take their Finite actions in turn as it rises.

The chooser's coordinates are the probabilities of the actions, so that no cutoff is too remote to reach.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import lax
from jaxtyping import Array, Bool, Float

from ...numerics import distributions
from ...numerics.ascent import Objective, Scalar
from ...numerics.distributions import Law, weigh
from ...numerics.domain import Domain, Point
from ...numerics.errors import ModelError
from ...numerics.expectation import integrate
from ...numerics.quadrature import centre_and_spread, locate
from ...numerics.spaces import Params, Space
from ...numerics.structure import degree, sealed
from ..agent import Agent, Expectation, Side
from ..choice import Choice
from ..mixtures import Mixture, Profile, at_every_combination, average, pure, replaced
from ..primitives import SIGNAL

_REMOTE = 10.0 ** -np.array([9, 6, 4, 3, 2])
_PROBES = np.concatenate([_REMOTE, np.linspace(0, 1, 27)[1:-1], 1 - _REMOTE[::-1]])
_NO_QUANTILES = dist.Gamma | dist.Beta | dist.StudentT


def _quantile(law: Law, q: Scalar) -> Scalar:
    if not distributions.is_a(law, _NO_QUANTILES):
        return law.icdf(q)
    (low, high), (centre, spread), still = (
        distributions.bounds(law),
        centre_and_spread(law),
        lax.stop_gradient((law, q)),
    )

    def chart(t: Scalar) -> Scalar:
        if low is None:
            return centre + spread * jnp.sinh(t)
        return centre * jnp.exp(t) if high is None else jax.nn.sigmoid(t)

    def halve(k: Array, t: Scalar) -> Scalar:
        return t + jnp.where(still[0].cdf(lax.stop_gradient(chart(t))) < still[1], 1, -1) * 2.0 ** (6 - k)

    x = lax.stop_gradient(chart(lax.fori_loop(0, 50, halve, 0 * still[1])))
    for _ in range(2):  # Newton's steps carry the derivatives.
        x -= (law.cdf(x) - q) / jnp.exp(distributions.log_density(law, x))
    return x


class Cutoffs(Space):
    """The signals at which one action gives way to the next: a number for two actions, and else a vector."""

    def __init__(self, actions: Space, count: int, law: Callable[[Params], Law]):
        self.actions, self.count, self.law = actions, count, law

    def domain(self, p: Params) -> Domain:
        return Domain((0,)) if self.count == 2 else Domain((0,) * self.count, simplexes=((0, self.count),))

    def point(self, u: Point, p: Params) -> Array:
        def cutoffs(u: Point, law: Law) -> Array:
            q, (low, high) = jnp.cumsum(u[: self.count - 1]), distributions.bounds(law)
            q = jnp.where(jnp.cumsum(u[::-1])[-2::-1] > 0, q, 1) if self.count > 2 else q
            inside = jax.vmap(partial(_quantile, law))(jnp.where((q > 0) & (q < 1), q, 0.5))
            ends = jnp.where(q <= 0, -jnp.inf if low is None else low, jnp.inf if high is None else high)
            return jnp.where((q > 0) & (q < 1), inside, ends)

        return sealed(cutoffs)(u, self.law(p)).reshape(() if self.count == 2 else -1)

    def _share_below(self, point: Array, p: Params) -> Array:
        law = self.law(p)
        return jnp.where(jnp.isinf(point), point > 0, law.cdf(jnp.clip(point, *distributions.bounds(law))))

    def coordinates(self, point: Array, p: Params) -> Point:
        q = self._share_below(point, p).ravel()
        return q if self.count == 2 else jnp.diff(q, prepend=0.0, append=1.0)

    def comparable(self, points: Any, p: Params) -> Any:
        return np.asarray(self._share_below(points, p))

    def is_valid(self, p: Params) -> Bool[Array, ""]:
        return self.actions.is_valid(p) & distributions.is_valid(self.law(p))

    def validate(self, p: Params, field: str = "") -> None:
        self.actions.validate(p, field)


class InTurn(Choice):
    """The objective is NaN against a belief under which cutoffs are not a best reply."""

    def objective(self, agent: Any, held: Mixture, plays: Profile, p: Params) -> Objective:
        spoiled = jnp.where(agent.is_out_of_turn(held, plays, dict(p)), jnp.nan, 0)
        return lambda u: agent.utility_of(u, held, plays, p) + spoiled


def marginal(law: Law, seat: int) -> Law:
    if distributions.is_a(law, dist.MultivariateNormal):
        return dist.Normal(law.loc[seat], jnp.sqrt((law.scale_tril[seat] ** 2).sum()))
    return distributions.entries(law)(seat) if distributions.shape(law) else law


def _slivers(each: Callable[[Scalar], Array], law: Law, cutoffs: Float[Array, " cutoff"]) -> Array:
    """Zero, with the first eight derivatives of what moving the cutoffs adds to the expectation (Leibniz's rule)."""
    nodes, weights = np.polynomial.legendre.leggauss(4)

    def of(k: Array, cutoff: Scalar) -> Array:
        start, below, above = sealed(locate)(law, cutoff)
        width = sealed(jnp.where)(below | above, 0, start - lax.stop_gradient(start))

        def gain(node: Scalar) -> Array:
            values = each(s := lax.stop_gradient(start) + width * (node + 1) / 2)
            step = (values[..., k] - values[..., k + 1]) * jnp.exp(sealed(distributions.log_density)(law, s))
            return sealed(lambda x: jnp.where(jnp.isfinite(x), x, 0))(step)

        return width * (jax.vmap(gain, out_axes=-1)(jnp.asarray(nodes)) * weights / 2).sum(-1)

    return jax.vmap(of)(jnp.arange(len(cutoffs)), cutoffs).sum(0)


class Threshold(Agent):
    """`law` gives the distribution of the signal; in a game, of the vector of the players' signals."""

    def __init__(self, *arguments: Any, law: Callable[[Params], Law]):
        super().__init__(*arguments)
        plain, seat = self.plain, self.seat
        if not all(side.domain.is_finite and side.domain.levels[0] > 1 for side in plain):
            raise ModelError(
                "A continuous `signal` needs two or more Finite `actions`. For other actions, use a finite signal."
            )
        self.law_of_signals = law
        spaces = [
            Cutoffs(side.space, side.domain.levels[0], lambda p, k=k: marginal(law(p), k))  # pyright: ignore
            for k, side in enumerate(plain)
        ]
        self.everyone = tuple(Side("actions", space, space.domain({})) for space in spaces)
        self.actions, self.is_out_of_turn = self.everyone[seat], jax.jit(self.is_out_of_turn)
        self._over_signals = jax.jit(self._over_signals)

    def choice(self, given: Choice) -> Choice:
        if type(given) is not Choice:
            raise ModelError("With a continuous `signal` the agent uses cutoffs, so `choice` must be left out.")
        return InTurn()

    def _cutoffs(self, strategies: Sequence[Point], p: Params) -> list[Array]:
        return [side.point(u, p).ravel() for side, u in zip(self.everyone, strategies, strict=True)]

    def _seen(self, signals: Any, p: Params) -> Params:
        seen: Any = tuple(signals) if self.in_game else signals
        return {**p, SIGNAL: seen}

    def draw_signals(self, key: Array, p: Params) -> Array:
        return self.law_of_signals(p).sample(key)

    def encounter(self, strategies: Sequence[Point], signals: Any, p: Params) -> tuple[Sequence[Point], Params]:
        pairs = zip(jnp.ravel(signals), self._cutoffs(strategies, p), strict=True)
        return tuple((s >= own).sum(keepdims=True, dtype=float) for s, own in pairs), self._seen(signals, p)

    def _taken(self, f: Callable[..., Any], cutoffs: Sequence[Array], signals: Any, p: Params) -> Array:
        """`f` at the actions that the signals lead to. Quadrature sees the cutoffs, as the actions are constants."""
        plays = []
        for side, s, own in zip(self.plain, jnp.ravel(signals), cutoffs, strict=True):
            passed = jnp.concatenate([jnp.ones(1), jnp.where(s >= own, 1.0, 0), jnp.zeros(1)])
            plays.append(Mixture(side.domain.grid(0), -jnp.diff(passed)))
        values = at_every_combination(plays, lambda us: f(us, self._seen(signals, p)))
        shares = reduce(jnp.kron, [play.weights for play in plays])
        return sealed(lambda w, x: weigh(w, jnp.moveaxis(x, 0, -1)).sum(-1))(shares, values)

    def _over_signals(self, f: Callable[..., Any], p: Params, strategies: Sequence[Point]) -> Scalar:
        law, cutoffs = self.law_of_signals(p), self._cutoffs(strategies, p)
        if self.in_game:
            return integrate(law, lambda signals: self._taken(f, cutoffs, signals, p))

        def each(s: Scalar) -> Float[Array, "... action"]:
            return jax.vmap(lambda u: f((u,), self._seen(s, p)), out_axes=-1)(self.single.domain.grid(0))

        (u,) = strategies
        if degree(jax.make_jaxpr(each)(jnp.zeros(()))) == 0:
            shares = u if len(u) > 1 else jnp.concatenate([u, 1 - u])
            return sealed(weigh)(shares, each(jnp.zeros(()))).sum(-1)
        # With the cutoffs held still in the integral, a derivative in them needs no quadrature.
        held = lax.stop_gradient(cutoffs)
        return integrate(law, lambda s: self._taken(f, held, s, p)) + _slivers(each, law, cutoffs[0])

    def expectation(self, plays: Profile, p: Params) -> Expectation:
        return lambda f, p: average(plays, partial(self._over_signals, f, dict(p)))

    def _given_own(self, own: Scalar, f: Callable[[Any], Array], p: Params) -> Array:
        """The expectation of `f(signals)`, given the agent's own."""
        law, seat = self.law_of_signals(p), self.seat
        if len(self.everyone) == 1:
            return f(own[None] if self.in_game else own)
        rest = np.delete(np.arange(len(self.everyone)), seat)
        if distributions.is_a(law, dist.MultivariateNormal):
            covariance = law.scale_tril @ law.scale_tril.T
            slopes = covariance[rest, seat] / covariance[seat, seat]
            left = covariance[np.ix_(rest, rest)] - jnp.outer(slopes, covariance[seat, rest])
            others = dist.MultivariateNormal(law.loc[rest] + slopes * (own - law.loc[seat]), left)
        else:
            others = distributions.entries(law)(rest)
        return integrate(others, lambda s: f(jnp.insert(s, seat, own)))

    def is_out_of_turn(self, held: Mixture, plays: Profile, p: Params) -> Bool[Array, ""]:
        """Whether, on a grid of signals, the best actions beat the best ones that keep their order."""
        held, plays, p = lax.stop_gradient((held, plays, p))
        options = self.plain[seat := self.seat].domain.grid(0)

        def payoffs(own: Scalar, strategies: Sequence[Point]) -> Array:
            cutoffs = self._cutoffs(strategies, p)

            def each(us: Any, seen: Params) -> Array:
                mine = jax.vmap(lambda u: held.average(lambda t: self.gain(t, (*us[:seat], u, *us[seat + 1 :]), seen)))
                return mine(options)

            return self._given_own(own, lambda signals: self._taken(each, cutoffs, signals, p), p)

        rivals = replaced(plays, self.seat, pure(plays[self.seat].atoms[0]))
        signals = jax.vmap(partial(_quantile, marginal(self.law_of_signals(p), self.seat)))(jnp.asarray(_PROBES))
        table = jax.vmap(lambda s: average(rivals, partial(payoffs, s)))(signals)
        top = table.max(1, keepdims=True)
        is_best = table >= top - (1e-6 if self.in_game else 1e-10) * (
            jnp.abs(top) + jnp.abs(table[len(table) // 2]).max()
        )
        # The earliest best action that keeps the order, at each signal in turn.
        order = np.arange(len(options))
        last = lax.scan(
            lambda k, row: (jnp.where(row & (order >= k), order, len(order)).min(), None), jnp.zeros((), int), is_best
        )[0]
        return (last == len(order)) & ~jnp.isnan(table).any()

    def everywhere(self, f: Callable[..., Any], held: Mixture, plays: Profile, p: Params) -> Any:
        """Below the first cutoff with the first actions, and above it with the last."""
        world, law = self.world(self.expectation(plays, p), p), self.law_of_signals(p)

        def near(x: Sequence[Point], shift: Scalar) -> Any:
            places = [1e-3 + 0.998 * (u[0] + shift * u[0] * (1 - u[0])) for u in x[1:]]
            signals = jnp.stack([sealed(_quantile)(marginal(law, k), q) for k, q in enumerate(places)])
            us = tuple(jnp.where(shift > 0, side.domain.levels[0] - 1.0, jnp.zeros(1)) for side in self.plain)
            return f(x[0], us, self._seen(signals if self.in_game else signals[0], world))

        values = at_every_combination([held, *plays], lambda x: jax.vmap(partial(near, x))(jnp.array([-0.9, 0.9])))
        return jax.tree.map(lambda x: x.reshape(x.shape[0] * 2, *x.shape[2:]), values)

    def faults(self, held: Mixture, plays: Profile, p: Params) -> dict[str, Array]:
        return {
            "The distribution of `signal` has invalid parameters.": ~distributions.is_valid(self.law_of_signals(p)),
            "The best reply is not a cutoff rule at {}. List `actions` in the order in which they are taken as the "
            "signal rises. If that order depends on the belief, narrow `beliefs` or use a finite signal.": (
                self.is_out_of_turn(held, plays, dict(p))
            ),
        }
