"""What a scan sees at one place: the other chooser's best reply, and the drift and its slope under it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..numerics.ascent import Objective, Scalar, climb_many, climb_smooth, is_held, room, value_and_slope
from ..numerics.control import once
from ..numerics.domain import EDGE, Domain, Point
from ..numerics.linear import FLAT, finite, restrict, roundness, uphill
from ..numerics.peaks import find_peaks, spread
from ..numerics.separable import options
from ..numerics.spaces import Params
from ..problem.choosers import Problem
from ..problem.mixtures import Mixture, Profile, pure
from .conditions import find_kinks, linearise
from .march import Node, Roots
from .plan import Plan
from .status import Flag, flag

Edge = Float[Array, " 2"] | None  # The indices of two points of a finite set.


class Scan(NamedTuple):
    problem: Problem
    plan: Plan
    side: int
    p: Params

    @property
    def other(self) -> int:
        return 1 - self.side

    @property
    def domain(self) -> Domain:
        """Of the reply."""
        return self.problem.domains[self.other]

    @property
    def is_listed(self) -> bool:
        """Whether a reply is the best of a few options, or that in each part of a strategy."""
        return self.domain.is_finite or self.domain.is_table

    def profile(self, edge: Edge, t: Scalar, reply: Mixture) -> Profile:
        own = pure(t[None]) if edge is None else Mixture(edge[:, None], jnp.stack([1 - t, t]))
        return (own, reply) if self.side == 0 else (reply, own)

    def reply_objective(self, edge: Edge, t: Scalar) -> Objective:
        if edge is not None:  # A point that has no weight is not evaluated.
            edge = jnp.where(jnp.stack([t < 1, t > 0]), edge, edge[::-1])
        return self.problem.objective(self.other, self.profile(edge, t, pure(jnp.zeros(self.domain.dim))), self.p)

    def first_guess(self, edge: Edge) -> Point:
        if self.domain.is_interval or not self.plan.single[self.other]:
            return jnp.where(self.domain.continuous, 0.5, 0)
        grid = jnp.asarray(self.domain.grid(self.plan.resolution))
        return grid[jnp.argmax(jax.vmap(self.reply_objective(edge, jnp.zeros(())))(grid))]

    def reply(self, f: Objective, guess: Point) -> tuple[Point, Array, Array]:
        """The best reply, whether another ties with it, and what went wrong."""
        no, domain = jnp.array(False), self.domain
        if not self.plan.careful:
            return climb_smooth(f, jnp.nan_to_num(guess[0], nan=0.5))[None], no, flag(0, no)
        if self.plan.single[self.other] and not domain.is_interval:
            point, converged = climb_many(f, domain, domain.clip(jnp.nan_to_num(guess, nan=0.5)))
            return point, no, flag(Flag.UNRESOLVED, ~converged)
        peaks = find_peaks(f, domain, self.plan.resolution, keep=1 if self.plan.single[self.other] else 2)
        top = peaks.values.max()
        tied = (peaks.values >= top - 1e-13 * jnp.abs(top)).sum() > 1
        failed = flag(Flag.UNRESOLVED, ~peaks.converged & (top > -jnp.inf))
        return peaks.best, tied | (top == -jnp.inf), failed | flag(Flag.INVALID, jnp.isnan(peaks.grid_values))

    def listed_reply(self, edge: Edge, t: Scalar) -> tuple[Point, Array, Array, Float[Array, " 2"]]:
        """As `reply`, and how far behind and ahead another option would overtake it, at their present slopes."""
        values, slopes = jax.jvp(lambda t: options(self.reply_objective(edge, t), self.domain), (t,), (jnp.ones(()),))
        best, tops = values.argmax(1), values.max(1)
        gaps, top = tops[:, None] - values, tops.sum()
        own = jnp.where(best[:, None] == np.arange(values.shape[1]), slopes, 0).sum(1, keepdims=True)
        growth = jnp.where(jnp.abs(own - slopes) > 1e-9 * jnp.abs(own), own - slopes, 0)
        switches = [jnp.where((x > 0) & (x + gaps < jnp.inf), gaps / x, 2).min() for x in (growth, -growth)]
        tied = ((gaps <= 1e-13 * jnp.abs(top)).sum() > len(best)) | (top == -jnp.inf)
        return best.astype(float), tied, flag(Flag.INVALID, jnp.isnan(values)), jnp.stack(switches)

    def node(self, edge: Edge, t: Scalar, guess: Point) -> Node:
        if self.plan.hasty:
            return self.hasty_node(t, guess)
        if self.is_listed:
            reply, tied, flags, switches = self.listed_reply(edge, t)
        else:
            (reply, tied, flags), switches = self.reply(self.reply_objective(edge, t), guess), None
        profile = self.profile(edge, t, pure(reply))
        kinks = find_kinks(self.problem, profile, self.p, self.plan.careful)
        if (own_kink := kinks[self.side]) is not None:  # Held on a kink, the scanned chooser is content at any slope.
            tied |= (own_kink.offset[0] > 0) & own_kink.strict[0]
        kinks = tuple(kink if i == self.other else None for i, kink in enumerate(kinks))
        local = linearise(self.problem, profile, kinks, self.p)
        mine, theirs = local.layout.blocks[self.side], local.layout.blocks[self.other]
        # The step in the scanned chooser's unknowns that raises t by 1. The heavier point's weight is not one of them.
        along = jnp.ones(1) if edge is None else jnp.where(t <= 0.5, np.array([0.0, 1.0]), np.array([-1.0, 0.0]))

        def project(rows: Array) -> Array:
            return jnp.where(along != 0, rows * along, 0).sum(-1)

        values = local.values[self.side]
        drift, own = project(local.residual[mine]), -project(project(local.matrix[mine, mine]))
        velocity, indirect, firmness = jnp.zeros(self.domain.dim), jnp.zeros(()), jnp.zeros(())
        if not self.domain.is_discrete:
            free = (local.movable & ~local.on_bound)[theirs]
            curvature = restrict(local.matrix[theirs, theirs], free)
            coupling = jnp.where(free, -project(local.matrix[mine, theirs].T), 0)
            step, pivots = _solve(curvature, jnp.where(free, -project(local.matrix[theirs, mine]), 0))
            velocity, indirect = self.domain.move(reply, step) - reply, (coupling * step).sum()
            tied |= roundness(local.matrix[theirs, theirs], free | local.is_weak()[theirs]) == 0
            if self.plan.careful and edge is None:
                firmness = jnp.where(free.any() & ~tied, jnp.log(jnp.where(free, pivots, jnp.inf).min()), jnp.nan)
        if self.plan.careful:  # No climb settles on a top that is all but flat, and flat ends are examined separately.
            flags &= ~flag(Flag.UNRESOLVED, tied & (room(t) < 1e-9))
        value = values.max()
        own, indirect, velocity = map(finite, (own, indirect, velocity))
        rounding = 0 if edge is None else finite(jnp.abs(values)).sum()
        undefined = jnp.isnan(drift) & (value > -jnp.inf)
        flags |= flag(
            Flag.INVALID, jnp.isnan(values).any() | (not self.is_listed and jnp.isnan(local.values[self.other]).any())
        )
        flags |= flag(Flag.UNRESOLVED, undefined)
        if not self.plan.careful:
            flags |= flag(Flag.UNRESOLVED, tied | jnp.isinf(value) | jnp.isinf(local.values[self.other]))
        slack = jnp.abs(project(local.bound_slack()[0][mine])) + 1e-13 * rounding
        size = jnp.abs(own) + jnp.abs(indirect) + rounding
        drift, slope = jnp.nan_to_num(drift), own + indirect
        return Node(t, drift, slope, reply, velocity, value, size, slack, tied, firmness, flags, switches=switches)

    def hasty_node(self, t: Scalar, guess: Point) -> Node:
        """For two smooth choosers on intervals: one Newton step on the reply comes free with the slope."""
        y = jnp.clip(guess[0], 0, 1)

        def gradients(t: Scalar, y: Scalar) -> list[Scalar]:
            profile = self.profile(None, t, pure(y[None]))
            return [
                value_and_slope(self.problem.objective(i, profile, self.p), x)[1]
                for i, x in ((self.side, t), (self.other, y))
            ]

        # Both objectives are read at one point, so that XLA can share what they have in common.
        at, one = jnp.clip(t, EDGE, 1 - EDGE), jnp.ones(())
        near = jnp.clip(y, EDGE, 1 - EDGE)
        (drift, pull), (own, push) = jax.jvp(lambda t: gradients(t, near), (at,), (one,))
        coupling, curve = jax.jvp(lambda y: gradients(at, y), (near,), (one,))[1]
        held = is_held(y, pull)
        step = once(jnp.where(held, 0, pull / jnp.maximum(-curve, 0)))
        velocity = once(jnp.where(held, 0, -push / curve))
        coupling, own = once(jnp.where(held, 0, coupling)), once(own)
        # The step's error is of second order: its length, against the room it has, times what it changes.
        error = once(jnp.abs(step) / room(near))
        drift = once(drift + coupling * step)
        usable = (error <= 1e-7) | ((error <= 0.2) & (error * jnp.abs(coupling * step) <= 0.05 * jnp.abs(drift)))
        # A long step stops short of a bound, which may be a barrier.
        reply = jnp.clip(y + step, jnp.where(y < 1e-3, 0, y / 16), jnp.where(y > 1 - 1e-3, 1, 1 - (1 - y) / 16))
        indirect, zero = coupling * velocity, jnp.zeros(())
        return Node(
            t=t,
            drift=drift,
            slope=own + indirect,
            reply=reply[None],
            velocity=velocity[None],
            value=zero,
            size=jnp.abs(own) + jnp.abs(indirect),
            slack=jnp.maximum(-own, 0) * EDGE / 2 + 1e-11 * jnp.abs(coupling),
            flat=jnp.array(False),
            firmness=zero,
            flags=flag(Flag.UNRESOLVED, jnp.isnan(drift + step + own + indirect)),
            usable=usable,
            exact=error <= 1e-7,
        )

    def is_refuted(self, edge: Edge, end: Scalar) -> Bool[Array, ""]:
        """Whether the drift points away from an end of the scan for every one of several best replies.

        The reply that is best after a slight tilt toward holding the end holds it at least as well as any of them.
        """

        def hold(reply: Point) -> Scalar:
            f = self.problem.objective(self.side, self.profile(edge, end, pure(reply)), self.p)
            inside = self.problem.domains[self.side].inside(end[None])[0]
            return (2 * end - 1) * (value_and_slope(f, inside)[1] if edge is None else f(edge[1:]) - f(edge[:1]))

        f = self.reply_objective(edge, end)
        fits, holds = (spread(jax.vmap(g)(self.domain.grid(self.plan.resolution))) for g in (f, hold))
        tilt = jnp.where(holds > 0, jnp.where(fits > 0, 1e-6 * fits, 1) / holds, 1)
        peaks = find_peaks(lambda u: f(u) + tilt * hold(u), self.domain, self.plan.resolution)
        return peaks.converged & (hold(peaks.best) < -1e-9 * holds)

    def mixture(self, root: Roots) -> Mixture:
        if self.plan.hasty:
            return pure(jnp.clip(root.before, 0, 1))
        if self.plan.single[self.other]:
            # With one peak the reply can only jump across a flat top, and then the point between is a reply too.
            return pure(self.domain.clip(root.before + root.share * (root.after - root.before)))
        return Mixture(jnp.stack([root.before, root.after]), jnp.stack([1 - root.share, root.share]))


def _solve(curvature: Array, push: Array) -> tuple[Array, Array]:
    """Like a linear solve, but finite along flat directions."""
    if len(push) == 1:
        return jnp.where(curvature[0] > 0, push / curvature[0], 0), curvature[0]
    small = 1e-30
    step, pivots = uphill(curvature, small * push)
    return jnp.where((pivots > FLAT * jnp.abs(jnp.diag(curvature))).all(), step / small, 0), pivots
