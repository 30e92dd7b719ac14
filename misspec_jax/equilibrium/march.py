"""Find every sign change of a drift r(t) on [0, 1], by marching with an adaptive step.

r depends on t and on a reply y(t), which may jump. A step is accepted only if the tangents at both of its ends stay
on one side of zero, if they explain the change in r, and if y moved little. So the step shrinks wherever a close pair
of roots could hide, however close. A sign change is narrowed by Newton's method or, at a jump, by bisection.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..numerics.ascent import ROUNDING, Scalar, room
from ..numerics.control import repeat, select
from ..numerics.domain import EDGE, Point
from .status import Flag, Flags, flag

Truth = Bool[Array, ""]

_SHORTEST = 1e-10
_JUMP_SHARE = 1 / 256  # Of the longest step: how closely a jump that keeps the sign is located.
_REACH = 0.6  # How far along a step its tangents must keep their sign. Above 1/2, that is proof for a parabola.


class Node(NamedTuple):
    t: Scalar
    drift: Scalar
    slope: Scalar
    reply: Point
    velocity: Point
    value: Scalar  # The scanned chooser's objective; where it is -inf there is no drift.
    size: Scalar  # Of the terms that cancel in the drift and its slope.
    slack: Scalar  # The drift that counts as zero at an end.
    flat: Truth  # Whether the reply is one of several.
    firmness: Scalar  # The log curvature of the reply's objective.
    flags: Flags


class Roots(NamedTuple):
    """At `t`, the reply `before` with weight `1 - share` and `after` with weight `share` leave no drift."""

    t: Float[Array, " root"]
    before: Float[Array, "root dim"]
    after: Float[Array, "root dim"]
    share: Float[Array, " root"]


class Marched(NamedTuple):
    roots: Roots
    count: Int[Array, ""]
    flags: Flags
    flat_ends: Bool[Array, " 2"]


class _State(NamedTuple):
    left: Node  # Everything below this node is settled.
    right: Node  # A node of the other sign, or one with t > 1.
    sign: Scalar  # Of the drift just above `left`; 0 if it vanishes there.
    trial: Scalar  # NaN once finished.
    guess: Point
    tries: Int[Array, ""]  # Rounds since the last root while bracketed; otherwise 1 after a rejected step.
    result: Marched


def _judge_step(left: Node, node: Node, sign: Scalar, at_root: Truth, longest: Scalar) -> tuple[Truth, Truth]:
    """Whether no root can hide between two nodes, and whether the reply or the value jumps between them."""
    h = node.t - left.t
    a0, a1 = jnp.abs(left.drift), jnp.where(at_root, 0, jnp.abs(node.drift))
    b0, b1 = sign * h * left.slope, sign * h * node.slope
    moved = jnp.abs(node.reply - left.reply).max()
    missed = jnp.abs(node.reply - left.reply - h * (left.velocity + node.velocity) / 2).max()
    dead0, dead1 = left.value == -jnp.inf, node.value == -jnp.inf
    jumped = (moved > 4 * longest) | (missed > longest / 4) | ((4 * missed > moved) & (moved > 100 * h)) | (dead0 != dead1)
    reach = jnp.where(jumped, 2, _REACH)
    clear = (a0 + reach * b0 >= 0) & (a1 - reach * b1 >= 0)
    explained = jnp.abs(a1 - a0 - (b0 + b1) / 2) <= jnp.minimum(a0 + jnp.abs(b0) / 2, a1 + jnp.abs(b1) / 2) / 2
    explained &= ~_softens(left, node, longest) | (h < 1e-7)
    safe = clear & jnp.where(jumped, h <= _JUMP_SHARE * longest, explained)
    return safe | (h <= _SHORTEST) | (dead0 & dead1) | (left.flat & node.flat), jumped


def _softens(left: Node, node: Node, longest: Scalar) -> Truth:
    """Whether the reply's curvature changes fast, as it does around a point where the reply is not unique."""
    return (jnp.abs(node.firmness - left.firmness) > 1.2) & (jnp.minimum(left.t, 1 - node.t) > longest / 8)


def _next_in_bracket(left: Node, right: Node, node: Node, tries: Array) -> Scalar:
    newton, middle = node.t - node.drift / node.slope, (left.t + right.t) / 2
    secant = left.t + (right.t - left.t) * left.drift / (left.drift - right.drift)
    # Newton's step overshoots for ever if the root is at the very end of the bracket.
    fallback = jnp.where((jnp.abs(right.drift) < 1e-3 * jnp.abs(left.drift)) & (tries % 2 == 0), secant, middle)
    usable = (newton > left.t) & (newton <= right.t) & (newton != node.t) & ((tries < 8) | (tries % 2 == 0))
    return jnp.where(usable, newton, fallback)


def _next_step(node: Node, sign: Scalar, grown: Scalar, longest: Scalar) -> Scalar:
    """Step past a root that the tangent foresees, so as to bracket it closely."""
    to_root = jnp.where((sign * node.slope < 0) & (node.drift != 0), -1.5 * node.drift / node.slope, 1)
    reply_limit = jnp.maximum(3 * longest / jnp.abs(node.velocity).max(), _JUMP_SHARE * longest)
    return jnp.maximum(jnp.minimum(jnp.minimum(grown, longest), jnp.minimum(jnp.abs(to_root), reply_limit)), _SHORTEST / 2)


def _record(result: Marched, emit: Truth, root: Roots) -> Marched:
    here = emit & (np.arange(len(result.roots.t)) == result.count)
    roots = [jnp.where(here.reshape(-1, *[1] * jnp.ndim(new)), new, old) for new, old in zip(root, result.roots, strict=True)]
    return result._replace(roots=Roots(*roots), count=result.count + emit)


def march(evaluate: Callable[[Scalar, Point], Node], guess: Point, effort: Array, budget: Array, capacity: int) -> Marched:
    """All roots, and each end at which the drift points outward. `evaluate(t, guess)` finds the reply near `guess`."""
    longest = 1 / effort

    def step(count: Array, state: _State) -> _State:
        left, right, sign, result = state.left, state.right, state.sign, state.result
        active, first = ~jnp.isnan(state.trial), count == 0
        node = evaluate(jnp.where(active, state.trial, 1), state.guess)
        h, dead = node.t - left.t, node.value == -jnp.inf

        level = ~dead & (jnp.abs(node.drift) <= 1e-13 * node.size) & (jnp.abs(node.slope) <= 1e-6 * node.size)
        idle = ((node.t == 0) | (node.t == 1)) & (jnp.abs(node.drift) <= node.slack) & ~dead
        # Where the objective is -inf, the drift is toward where it is not.
        heading = jnp.where(dead, jnp.where(first, 1, jnp.where(left.value == -jnp.inf, sign, -1)), jnp.sign(node.drift))
        heading = jnp.where(level, 0, jnp.where(idle & first, jnp.where(node.slope > 0, 1, -1), heading))
        untested = first | level | (sign == 0)
        crossed = ~untested & (heading != sign)
        correction = -node.drift / node.slope
        tiny = (jnp.abs(correction) <= 1e-10 * room(node.t)) | (jnp.abs(node.drift) <= ROUNDING * node.size * room(node.t))
        at_root = ~untested & (tiny | idle) & (sign * node.slope < 0) & (crossed | idle | (right.t <= 1))
        safe, jumped = _judge_step(left, node, sign, at_root, longest)
        converged = at_root & safe
        accepted = untested | (safe & ~crossed) | converged

        result = result._replace(flags=result.flags | jnp.where(active, node.flags | _degeneracy(left, node, level, accepted & ~first, longest), 0))
        result = result._replace(flat_ends=result.flat_ends | (active & node.flat & (node.t == np.array([0, 1]))))
        right = select(crossed, node, right)
        left = select(accepted, node._replace(drift=jnp.where(converged | idle, 0, node.drift)), left)
        pinched = ~converged & ~untested & (right.t <= 1) & ((right.t - left.t <= ROUNDING * right.t) | (right.t <= 4 * EDGE))

        shift = jnp.where(converged & ~idle, correction, 0)
        reply = node.reply + shift * node.velocity
        root = select(pinched, _between(left, right), Roots(node.t + shift, reply, reply, jnp.zeros(())))
        at_end = accepted & ~dead & (((node.t == 0) & (heading < 0)) | ((node.t == 1) & (heading > 0)) | idle)
        result = _record(result, active & (converged | pinched | at_end | (level & (first | (sign != 0)))), root)

        left = select(pinched, right, left)
        passed = converged | pinched
        sign = jnp.where(untested, heading, jnp.where(passed, -sign, sign))
        right = right._replace(t=jnp.where(passed | untested, 2, right.t))
        bracketed, rejected = right.t <= 1, ~accepted & ~pinched & (~crossed | at_root)
        grown = jnp.where(first | passed | jumped, longest, jnp.where(state.tries > 0, h, 2 * h))
        onward = jnp.minimum(left.t + _next_step(left, sign, grown, longest), 1)
        trial = jnp.where(bracketed, _next_in_bracket(left, right, node, state.tries), onward)
        trial = jnp.where(rejected, (left.t + node.t) / 2, trial)
        trial = jnp.where(active & (left.t < 1) & (result.flags & int(Flag.INVALID) == 0), trial, jnp.nan)
        tries = jnp.where(bracketed, state.tries + 1, rejected)
        return _State(left, right, sign, trial, node.reply + (trial - node.t) * node.velocity, tries, result)

    zero, none, points = jnp.zeros(()), jnp.zeros((), int), jnp.tile(guess, (capacity, 1))
    blank = Node(zero, zero, zero, guess, 0 * guess, zero, zero, zero, jnp.array(False), zero, none)
    result = Marched(Roots(jnp.zeros(capacity), points, points, jnp.zeros(capacity)), none, none, jnp.zeros(2, bool))
    start = _State(blank, blank._replace(t=zero + 2), zero, zero, guess, none, result)
    end = repeat(step, start, lambda count, state: ~jnp.isnan(state.trial) & (count < budget))
    trouble = flag(Flag.BUDGET, ~jnp.isnan(end.trial)) | flag(Flag.OVERFLOW, end.result.count > capacity)
    return end.result._replace(flags=end.result.flags | trouble)


def _degeneracy(left: Node, node: Node, level: Truth, accepted: Truth, longest: Scalar) -> Flags:
    h = node.t - left.t
    flat_stretch = left.flat & node.flat & (h > 1e-6)
    # A curvature that only jumps, at a kink, is finite on both sides. One that vanishes makes the reply race.
    flat_point = _softens(left, node, longest) & (h < 1e-7) & (node.firmness < -20)
    return flag(Flag.DEGENERATE, level | (accepted & (flat_stretch | flat_point)))


def _between(left: Node, right: Node) -> Roots:
    """The root inside a bracket that cannot be narrowed further: a kink, a cliff, or a jump of the reply."""
    apart = jnp.abs(left.reply - right.reply).max() > 1e-7
    share = jnp.where(apart, jnp.clip(jnp.nan_to_num(left.drift / (left.drift - right.drift)), 0, 1), 0)
    higher = select(right.value > left.value, right, left)
    return Roots(higher.t, jnp.where(apart, left.reply, higher.reply), right.reply, share)
