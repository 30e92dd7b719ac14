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
from ..numerics.control import batched_like, once, repeat, select
from ..numerics.domain import EDGE, Point
from .plan import FINE
from .status import Flag, Flags, flag

Truth = Bool[Array, ""]

_SHORTEST = 1e-10
# In a wide space, several roots can look like one from afar. So a fine march closes in on each root and end
# geometrically, down to this distance, and leaves it in the same way.
_NEAREST = 1e-6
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
    usable: Truth | bool = True  # Whether the reply is close enough to judge the drift by.
    exact: Truth | bool = True
    switches: Float[Array, " 2"] | None = None  # How far behind and ahead tangents foresee another discrete reply.


class Roots(NamedTuple):
    """At `t`, the reply `before` with weight `1 - share` and `after` with weight `share` leave no drift."""

    t: Float[Array, " root"]
    before: Float[Array, "root dim"]
    after: Float[Array, "root dim"]
    share: Float[Array, " root"]


class Marched(NamedTuple):
    roots: Roots
    size: Int[Array, ""]
    flags: Flags
    flat_ends: Bool[Array, " 2"]


class _State(NamedTuple):
    left: Node  # Everything below this node is settled.
    right: Node  # A node of the other sign, or one with t > 1.
    sign: Scalar  # Of the drift just above `left`; 0 if it vanishes there.
    trial: Scalar  # Negative once finished.
    guess: Point
    tries: Int[Array, ""]  # Rounds since the last root while bracketed; otherwise 1 after a rejected step.
    firmest: Scalar
    strongest: Scalar  # The largest drift so far, if the scan is along an edge.
    result: Marched


def _judge_step(
    left: Node, node: Node, sign: Scalar, at_root: Truth, longest: Scalar, tolerance: Scalar, few: int
) -> tuple[Truth, Truth]:
    """Whether no root can hide between two nodes, and whether the reply or the value jumps between them."""
    h = node.t - left.t
    a0, a1 = jnp.abs(left.drift), jnp.where(at_root, 0, jnp.abs(node.drift))
    b0, b1 = sign * h * left.slope, sign * h * node.slope
    moved = jnp.abs(node.reply - left.reply).max()
    missed = jnp.abs(node.reply - left.reply - h * (left.velocity + node.velocity) / 2).max()
    dead0, dead1 = left.value == -jnp.inf, node.value == -jnp.inf
    jumped = (
        (moved > 4 * longest) | (missed > longest / 4) | ((4 * missed > moved) & (moved > 100 * h)) | (dead0 != dead1)
    )
    reach = jnp.where(jumped, 2, _REACH)
    clear = (a0 + reach * b0 >= 0) & (a1 - reach * b1 >= 0)
    explained = jnp.abs(a1 - a0 - (b0 + b1) / 2) <= tolerance * jnp.minimum(a0 + jnp.abs(b0) / 2, a1 + jnp.abs(b1) / 2)
    explained &= (jnp.abs(_softening(left, node, longest)) <= 1.2) | (h < 1e-7)
    safe = clear & jnp.where(jumped, h <= _JUMP_SHARE * longest, explained)
    if few:  # Each switch moves the drift by little, so far from a root they need not be located.
        slight = (node.reply != left.reply).sum() <= few
        safe |= slight & clear & explained & ~at_root & (sign * node.drift > 0) & ~dead0 & ~dead1
    return safe | (h <= _SHORTEST) | (dead0 & dead1) | (left.flat & node.flat), jumped


def _softening(left: Node, node: Node, longest: Scalar) -> Scalar:
    """By how much the reply's log curvature falls. It falls without limit toward a point with many best replies."""
    fall = jnp.nan_to_num(left.firmness - node.firmness)
    return jnp.where(jnp.minimum(left.t, 1 - node.t) > longest / 8, fall, 0)  # Flat ends are examined separately.


def _next_in_bracket(left: Node, right: Node, node: Node, tries: Array) -> Scalar:
    newton, middle = node.t - node.drift / node.slope, (left.t + right.t) / 2
    secant = left.t + (right.t - left.t) * left.drift / (left.drift - right.drift)
    # Newton's step overshoots for ever if the root is at the very end of the bracket.
    fallback = jnp.where((jnp.abs(right.drift) < 1e-3 * jnp.abs(left.drift)) & ((tries & 1) == 0), secant, middle)
    usable = (newton > left.t) & (newton <= right.t) & (newton != node.t) & ((tries < 8) | ((tries & 1) == 0))
    return jnp.where(usable, newton, fallback)


def _next_step(node: Node, sign: Scalar, grown: Scalar, longest: Scalar, nearest: Scalar) -> Scalar:
    """Close in on a root that the tangent foresees, and from near enough step past it."""
    to_root = jnp.where((sign * node.slope < 0) & (node.drift != 0), -node.drift / node.slope, 1)
    to_root *= jnp.where(1.5 * to_root <= nearest, 1.5, 0.7)
    reply_limit = jnp.maximum(3 * longest / jnp.abs(node.velocity).max(), _JUMP_SHARE * longest)
    return jnp.maximum(
        jnp.minimum(jnp.minimum(grown, longest), jnp.minimum(jnp.abs(to_root), reply_limit)), _SHORTEST / 2
    )


def _toward_switch(left: Node, right: Node, node: Node, trial: Scalar, longest: Scalar, few: int) -> Scalar:
    """A better trial than bisection gives: just short of a foreseen switch of the reply, and then just past it."""
    assert left.switches is not None and node.switches is not None
    margin, beyond = _JUMP_SHARE * longest / 4, node.t > left.t
    distance = jnp.where(beyond, -node.switches[0], left.switches[1])
    switch, far = node.t + distance, select(beyond, node, right)
    crossing = jnp.clip(1.5 * (switch - left.t), _SHORTEST, 3 * margin)
    changes = (far.reply != left.reply).sum()
    approach = jnp.where(switch - left.t > 2 * margin, switch - margin, left.t + crossing)
    near = jnp.where(beyond, (changes > 0) & (switch > left.t) & (approach < node.t), approach < trial)
    near &= (not few) | ((far.t <= 1) & (changes <= 2))
    # A root on the switch is pinched from both sides in turn.
    past = switch + jnp.where(beyond, -1, 1) * jnp.maximum(jnp.abs(distance) / 256, 0.4 * ROUNDING * node.t)
    narrow = right.t - left.t <= 4 * margin
    pinches = (changes > 0) & (past > left.t) & (past < far.t)
    return jnp.where(narrow, jnp.where(pinches, past, trial), jnp.where(near, approach, trial))


def _record(result: Marched, emit: Truth, root: Roots) -> Marched:
    here = emit & (np.arange(len(result.roots.t)) == result.size)
    roots = [
        jnp.where(here.reshape(-1, *[1] * jnp.ndim(new)), new, old) for new, old in zip(root, result.roots, strict=True)
    ]
    return result._replace(roots=Roots(*roots), size=result.size + emit)


class _Verdict(NamedTuple):
    """What a new node means."""

    waiting: Truth  # Nothing yet: its reply needs another Newton step, or the march is over.
    level: Truth  # The drift and its slope both vanish.
    accepted: Truth  # It is the new left node.
    crossed: Truth  # It is the new right node.
    converged: Truth  # It is a root.
    at_end: Truth  # It is an end that holds.
    rejected: Truth  # The step to it was too long.
    closing: Truth  # It is at or near a root, which is to be approached in shorter steps.
    jumped: Truth
    untested: Truth  # It starts afresh, as the first node or beside a level stretch.
    rising: Truth


def _verdict(state: _State, node: Node, longest: Scalar, nearest: Scalar, few: int) -> _Verdict:
    left, sign, first, dead = state.left, state.sign, state.left.t < 0, node.value == -jnp.inf
    size = node.size + state.strongest  # On an edge no terms cancel, and the values may be 0 at a tangency.
    level = ~dead & (jnp.abs(node.drift) <= 1e-13 * size) & (jnp.abs(node.slope) <= 1e-6 * size)
    idle = ((node.t == 0) | (node.t == 1)) & (jnp.abs(node.drift) <= node.slack) & ~dead
    # Where the objective is -inf, the drift is toward where it is not: back at first, and then on to the far edge.
    rising = jnp.where(dead, first | (left.value == -jnp.inf), node.drift > 0)
    rising = jnp.where(idle & first, node.slope > 0, rising)
    untested = first | level | (sign == 0)
    crossed = ~untested & ((rising != (sign > 0)) | (~dead & (node.drift == 0)))
    tiny = jnp.abs(node.drift) <= (1e-10 * jnp.abs(node.slope) + ROUNDING * node.size) * room(node.t)
    at_root = ~untested & ~dead & (tiny | idle) & (sign * node.slope < 0) & (crossed | idle | (state.right.t <= 1))
    safe, jumped = _judge_step(left, node, sign, at_root, longest, jnp.where(nearest < 1, 1 / 8, 1 / 2), few)
    closing = (
        safe
        & (at_root | (~crossed & (6 * jnp.abs(node.drift) < jnp.abs(left.drift))))
        & (node.t - left.t > nearest)
        & ~untested
    )
    safe &= ~closing
    converged = at_root & safe
    accepted = untested | (safe & ~crossed) | converged
    at_end = accepted & ~dead & (((node.t == 0) & ~rising) | ((node.t == 1) & rising) | idle)
    ready = (state.trial >= 0) & node.usable & (node.exact | ~(at_root | at_end))
    rejected = ~accepted & (~crossed | at_root)
    findings = [
        ready & x for x in (level, accepted, crossed, converged, at_end, rejected, closing, jumped, untested, rising)
    ]
    # Packed into one number, which is computed once.
    code = once(jnp.asarray(sum(x * 2.0**bit for bit, x in enumerate([~ready, *findings])))).astype(int)
    return _Verdict(*((code & 2**bit) != 0 for bit in range(len(_Verdict._fields))))


def march(
    evaluate: Callable[[Scalar, Point], Node],
    guess: Point,
    effort: Array,
    budget: Array,
    capacity: int,
    hasty: bool,
    few: int,
    foresees: bool,
    edge: bool,
) -> Marched:
    """All roots, and each end at which the drift points outward.

    `evaluate(t, guess)` finds the reply near `guess`. A hasty march expects no jumps, and stops at the first trouble.
    Up to `few` parts of a strategy may switch within one step. With `foresees`, the nodes have `switches`.
    """
    longest, fatal = 1 / effort, -1 if hasty else int(Flag.INVALID)
    nearest = jnp.where(effort >= FINE, _NEAREST, 2)

    def step(_: Array, state: _State) -> _State:
        result, active = state.result, state.trial >= 0
        node = evaluate(jnp.abs(state.trial), state.guess)
        if hasty:  # These are the same constants at every node, which the compiler cannot see across rounds.
            state = state._replace(left=state.left._replace(value=node.value, flat=node.flat, firmness=node.firmness))
        seen, h = _verdict(state, node, longest, nearest, few), node.t - state.left.t
        flags = result.flags | jnp.where(active, node.flags | _degeneracy(state, node, seen, longest), 0)
        flat_ends = result.flat_ends | (active & node.flat & (node.t == np.array([0, 1])))

        on_root = seen.converged | (seen.at_end & (jnp.abs(node.drift) <= node.slack))
        left = select(seen.accepted, node._replace(drift=jnp.where(on_root, 0, node.drift)), state.left)
        right = select(seen.crossed, node, state.right)
        shift = jnp.where(seen.converged & ~seen.at_end, -node.drift / node.slope, 0)
        reply = node.reply + shift * node.velocity
        root, passed = Roots(node.t + shift, reply, reply, jnp.zeros(())), seen.converged
        grazes = False
        if not hasty:
            narrow = (right.t - left.t <= ROUNDING * right.t) | (right.t <= 4 * EDGE)
            pinched = active & ~passed & ~seen.untested & (right.t <= 1) & narrow
            root, left, passed = (
                select(pinched, _between(left, right), root),
                select(pinched, right, left),
                passed | pinched,
            )
            # The drift may jump to zero and turn back. The far side stands for the jump, and will be rejected.
            near, far = jnp.abs(node.drift), jnp.abs(state.left.drift)
            sudden = (h <= _SHORTEST) & (jnp.minimum(near, far) < 1e-6 * jnp.maximum(near, far)) & (far > 0)
            grazes = seen.accepted & ~seen.untested & ~passed & sudden
            root = select(grazes, _between(*[select(near > far, node, state.left)] * 2), root)
            touches = active & ~passed & _touches(state.left, node)
            root, grazes = select(touches, _between(node, node), root), grazes | touches
            flags |= flag(Flag.DEGENERATE, touches)
        begins_level = seen.level & ((state.left.t < 0) | (state.sign != 0))
        result = _record(
            result._replace(flags=flags, flat_ends=flat_ends), passed | seen.at_end | begins_level | grazes, root
        )

        sign = jnp.where(seen.level, 0, jnp.where(seen.rising, 1, -1))
        sign = jnp.where(seen.untested, sign, jnp.where(passed, -state.sign, state.sign))
        right = right._replace(t=jnp.where(passed | seen.untested, 2, right.t))
        bracketed, rejected = right.t <= 1, seen.rejected & ~passed
        grown = jnp.where(seen.untested | seen.jumped, longest, jnp.where(state.tries > 0, h, 2 * h))
        softening = _softening(state.left, node, longest)
        grown = jnp.where((softening > 0) & (h > 1e-7), jnp.minimum(grown, 0.7 * h / softening), grown)
        grown = jnp.where(passed | (state.left.t < 0), nearest, grown)
        last = jnp.where(1 - left.t <= nearest, 1, 1 - (1 - left.t) / 4)
        onward = jnp.minimum(left.t + _next_step(left, sign, grown, longest, nearest), last)
        back = jnp.where(seen.closing, 1 / 4, 1 / 2)
        trial = jnp.where(bracketed, _next_in_bracket(left, right, node, state.tries), onward)
        trial = jnp.where(seen.waiting, state.trial, jnp.where(rejected, node.t - back * (node.t - left.t), trial))
        if node.switches is not None:  # Should tangents mislead for long, every other trial in a bracket ignores them.
            heeded = ~bracketed | (state.tries < 16) | ((state.tries & 1) == 0)
            trial = jnp.where(heeded, _toward_switch(left, right, node, trial, longest, few), trial)
        trial = once(jnp.where((left.t < 1) & (flags & fatal == 0), trial, -1))
        tries = jnp.where(seen.waiting, state.tries, jnp.where(bracketed, state.tries + 1, rejected))
        guess = node.reply + jnp.where(trial >= 0, (trial - node.t) * node.velocity, 0)
        strongest = jnp.maximum(state.strongest, jnp.abs(node.drift) * (jnp.abs(node.drift) < 1e300)) if edge else zero
        firmest = jnp.fmax(state.firmest, node.firmness)
        return _State(left, right, sign, trial, guess, tries, firmest, strongest, result)

    zero, none, no = jnp.zeros(()), jnp.zeros((), int), jnp.array(False)
    blank = Node(zero - 1, zero, zero, guess, 0 * guess, zero, zero, zero, no, zero, none, no, no)
    blank = blank._replace(switches=jnp.zeros(2) if foresees else None)
    points = jnp.tile(guess, (capacity, 1))
    result = Marched(Roots(jnp.zeros(capacity), points, points, jnp.zeros(capacity)), none, none, jnp.zeros(2, bool))
    start = _State(blank, blank._replace(t=zero + 2), zero, zero, guess, none, zero - jnp.inf, zero, result)
    end = repeat(step, batched_like(start, guess), lambda count, state: (state.trial >= 0) & (count < budget))
    trouble = flag(Flag.BUDGET, (end.left.t < 1) & (end.result.flags & fatal == 0))
    trouble |= flag(Flag.OVERFLOW, end.result.size > capacity)
    return end.result._replace(flags=end.result.flags | trouble)


def _touches(left: Node, node: Node) -> Truth | bool:
    """Whether a switch that was foreseen very near did not come: another reply ties at one point, or all but does."""
    if left.switches is None:
        return False
    h, inside = node.t - left.t, (left.t > 1e-4) & (node.t < 1 - 1e-4)
    return inside & (h > 1.4 * left.switches[1]) & (h > 1e-9) & (h < 1e-6) & (node.reply == left.reply).all()


def _degeneracy(state: _State, node: Node, seen: _Verdict, longest: Scalar) -> Flags:
    left, h = state.left, node.t - state.left.t
    flat_stretch = left.flat & node.flat & (h > 1e-6)
    # A curvature that only jumps, at a kink, stays within reach of its other values.
    flat_point = (_softening(left, node, longest) > 0.1) & (h < 1e-6) & (node.firmness < state.firmest - 18)
    return flag(Flag.DEGENERATE, seen.level | (seen.accepted & (left.t >= 0) & (flat_stretch | flat_point)))


def _between(left: Node, right: Node) -> Roots:
    """The root inside a bracket that cannot be narrowed further: a kink, a cliff, or a jump of the reply."""
    apart = jnp.abs(left.reply - right.reply).max() > 1e-7
    share = jnp.where(apart, jnp.clip(jnp.nan_to_num(left.drift / (left.drift - right.drift)), 0, 1), 0)
    higher = select(right.value > left.value, right, left)
    return Roots(higher.t, jnp.where(apart, left.reply, higher.reply), right.reply, share)
