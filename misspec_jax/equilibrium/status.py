"""The verdicts that results carry, and the findings of a search from which the status is read."""

from enum import IntEnum, IntFlag, auto

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int


class Stability(IntEnum):
    """Under the dynamic in which action frequencies drift toward the best reply to the best fit."""

    UNSTABLE = -1
    UNDETERMINED = 0
    STABLE = 1


class Coverage(IntEnum):
    """How a list of equilibria was made."""

    ENUMERATED = 0  # Every support was tried: a proof.
    SCANNED = 1  # Every one-dimensional family that can hold an equilibrium was followed.
    SAMPLED = 2  # Newton's method ran from many starts.


class Status(IntEnum):
    """Whether a list of equilibria can be taken as complete. Those listed are verified whatever the status."""

    OK = 0
    DEGENERATE = 1
    INCOMPLETE = 2
    CAPACITY = 3
    INTEGRATION = 4
    NOT_SINGLE_PEAKED = 5
    INVALID = 6

    @property
    def meaning(self) -> str:
        return _MEANINGS[self]

    @property
    def note(self) -> str:
        return f"status: {self.name}" + (f". {self.meaning}" if self else "")


_MEANINGS = {
    Status.OK: "Every check passed.",
    Status.DEGENERATE: "A flat direction, tie or tangency is not settled, so there may be other equilibria or beliefs.",
    Status.INCOMPLETE: "The search could not account for every equilibrium, so some may be missing.",
    Status.CAPACITY: "There are more candidates than slots, so some equilibria may be missing.",
    Status.INTEGRATION: "An integral or a nested argmax did not converge.",
    Status.NOT_SINGLE_PEAKED: "A second peak was found although single_peaked=True.",
    Status.INVALID: "A parameter, space or distribution is invalid, or an objective is NaN.",
}


class Flag(IntFlag):
    INVALID = auto()
    NESTED_PEAK = auto()  # A promise made to an `argmax` is broken.
    INTEGRATION = auto()
    OVERFLOW = auto()
    BUDGET = auto()  # A scan ran out of steps.
    UNRESOLVED = auto()  # An optimiser failed, or the indices do not sum to 1.
    DEGENERATE = auto()
    UNDERFLOW = auto()  # A belief turns on the data of actions that are too rare for float64.
    SECOND_PEAK = auto()  # Of a chooser that was taken to have one. Shifted left by the chooser's index.


Flags = Int[Array, ""]


def flag(kind: int, raised: ArrayLike) -> Flags:
    return jnp.where(jnp.any(raised), int(kind), 0)


def status_of(flags: Flags, promised: bool) -> Int[Array, ""]:
    second_peak = flags >= int(Flag.SECOND_PEAK)
    in_order = {
        Status.INVALID: flags & int(Flag.INVALID),
        Status.NOT_SINGLE_PEAKED: (flags & int(Flag.NESTED_PEAK)) | (second_peak & promised),
        Status.INTEGRATION: flags & int(Flag.INTEGRATION),
        Status.DEGENERATE: flags & int(Flag.DEGENERATE | Flag.UNDERFLOW),
        Status.CAPACITY: flags & int(Flag.OVERFLOW),
        Status.INCOMPLETE: flags,
    }
    status = jnp.zeros((), int)
    for value, raised in reversed(in_order.items()):
        status = jnp.where(raised != 0, int(value), status)
    return status
