"""A single agent's problem, as users write it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

from ..numerics.errors import ModelError, require_float64
from ..numerics.spaces import Space
from .choosers import Problem
from .lowering import lower
from .parameters import convert
from .primitives import Primitives


@dataclass(frozen=True, kw_only=True, eq=False)
class Model:
    """An agent who picks an action `a`, sees an outcome `y`, and explains it with a parameter `theta`.

    Attributes:
        actions, beliefs: The spaces of `a` and `theta`.
        truth: `(a, p)` to the NumPyro distribution of `y`.
        perceived: `(theta, a, p)` to the distribution of `y` in the agent's model.
        payoff: `(a, y, p)` to a number.
        utility: `(theta, a, p)` to the expected payoff, in place of `payoff`.
        divergence: `(theta, a, p)` to the KL divergence, in place of `truth` and `perceived`.
        params: Scalars or arrays by name, which reach the functions as `p`.
        single_peaked: A promise that the payoff has one peak against every belief, mixed ones too, and the
            divergence one trough against every action. It buys speed, and a broken promise is an error.
        best_reply: `(belief, p)` to the best action, where `belief.mean` and `belief.expect(g)` are available.
            It is checked against the payoff.
    """

    actions: Space
    beliefs: Space
    truth: Callable[..., Any] | None = None
    perceived: Callable[..., Any] | None = None
    payoff: Callable[..., Any] | None = None
    utility: Callable[..., Any] | None = None
    divergence: Callable[..., Any] | None = None
    params: Mapping[str, Any] = field(default_factory=dict)
    single_peaked: bool = False
    best_reply: Callable[..., Any] | None = None
    problem: Problem = field(init=False, repr=False)

    def __post_init__(self) -> None:
        require_float64()
        for name in ("actions", "beliefs"):
            if not isinstance(space := getattr(self, name), Space):
                raise ModelError(f"`{name}` must be a space such as Interval(0, 1) or Finite([0, 1]), not {space!r}.")
        if self.utility is None and (self.payoff is None or self.perceived is None):
            raise ModelError("The model has no expected payoff. Give `payoff` and `perceived`, or `utility`.")
        if self.divergence is None and (self.truth is None or self.perceived is None):
            raise ModelError("The model has no KL divergence. Give `truth` and `perceived`, or `divergence`.")
        object.__setattr__(self, "params", MappingProxyType(convert(self.params)))
        object.__setattr__(self, "problem", lower(self.primitives, self.params, bool(self.single_peaked)))

    @property
    def primitives(self) -> Primitives:
        return Primitives(*(getattr(self, name) for name in Primitives._fields))
