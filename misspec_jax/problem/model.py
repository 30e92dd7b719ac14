"""A single agent's problem, and a player's part in a game, as users write them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from types import MappingProxyType
from typing import Any

from ..numerics.errors import ModelError, require_float64
from ..numerics.spaces import Finite, Space
from .agent import Agent
from .choice import Choice, Rule, read_choice
from .choosers import Problem
from .informed.reading import read_signal
from .lowering import lower
from .parameters import convert
from .primitives import Primitives


class Rebuilt:
    """A dataclass that pickles as what the user gave, and is lowered again when it is loaded."""

    def __getstate__(self: Any) -> dict[str, Any]:
        given = {x.name: getattr(self, x.name) for x in fields(self) if x.init}
        return {name: dict(x) if isinstance(x, MappingProxyType) else x for name, x in given.items()}

    def __setstate__(self: Any, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()


@dataclass(frozen=True, kw_only=True, eq=False)
class _Fields:
    actions: Space | None = None
    beliefs: Space | None = None
    truth: Callable[..., Any] | None = None
    perceived: Callable[..., Any] | None = None
    payoff: Callable[..., Any] | None = None
    utility: Callable[..., Any] | None = None
    true_utility: Callable[..., Any] | None = None
    divergence: Callable[..., Any] | None = None
    single_peaked: bool = False
    best_reply: Callable[..., Any] | None = None
    choice: Choice | Callable[..., Any] | None = None
    prior: Any = None
    aggregates: Callable[..., Any] | None = None

    @property
    def primitives(self) -> Primitives:
        given = Primitives(*(getattr(self, name) for name in Primitives._fields))
        return given._replace(actions=Finite([0])) if self.actions is None else given

    def _require(self, *spaces: str) -> None:
        require_float64()
        for name in ("actions", "beliefs"):
            if not isinstance(space := getattr(self, name), Space) and (space is not None or name in spaces):
                raise ModelError(f"`{name}` must be a space such as Interval(0, 1) or Finite([0, 1]), not {space!r}.")
        chooses = self.actions is not None and not isinstance(read_choice(self.choice), Rule)
        if (chooses or self.best_reply is not None) and not self.primitives.has_payoff:
            raise ModelError("The model has no expected payoff. Give `payoff` and `perceived`, or `utility`.")
        if self.beliefs is not None and self.divergence is None and (self.truth is None or self.perceived is None):
            raise ModelError("The model has no KL divergence. Give `truth` and `perceived`, or `divergence`.")


@dataclass(frozen=True, kw_only=True, eq=False)
class Player(_Fields):
    """One player of a `Game`. She has the fields of a `Model` but `params`, and `a` is the tuple of all actions.

    A player without `beliefs` knows the truth: give her `truth` and `payoff`, or `utility`, whose `theta` is None.
    """

    def __post_init__(self) -> None:
        self._require("actions", *["beliefs"] * (self.perceived is not None or self.divergence is not None))


@dataclass(frozen=True, kw_only=True, eq=False)
class Model(_Fields, Rebuilt):
    """An agent who picks an action `a`, sees an outcome `y`, and explains it with a parameter `theta`.

    Attributes:
        actions, beliefs: The spaces of `a` and `theta`. For exogenous data leave out `actions` and the payoff;
            `a` is then 0.
        truth: `(a, p)` to the NumPyro distribution of `y`.
        perceived: `(theta, a, p)` to the distribution of `y` in the agent's model.
        payoff: `(a, y, p)` to a number.
        utility: `(theta, a, p)` to the expected payoff, in place of `payoff`.
        true_utility: `(a, p)` to the expected payoff under the truth, for `welfare`, in place of `payoff`.
        divergence: `(theta, a, p)` to the KL divergence, in place of `truth` and `perceived`.
        params: Scalars or arrays by name, which reach the functions as `p`.
        labels: For a parameter or a quantity that is an array, names for its rows, which tables show.
        single_peaked: A promise that the payoff has one peak against every belief, mixed ones too, and the
            divergence one trough against every action. It buys speed, and a broken promise is an error.
        best_reply: `(belief, p)` to the best action, where `belief.mean` and `belief.expect(g)` are available.
            It is checked against the payoff.
        choice: `Logit`, `Shocks` or `Trembles`; or a rule from `(belief, p)` to an action, which needs no payoff.
        prior: The default for `posterior` and `simulate`. Equilibria do not depend on it.
        signal: The distribution of what she sees before she acts, or a function from `p` to it. Every function then
            takes the signal `s` after `a`.
        aggregates: `(a, p)` to a dict of numbers, whose means under her strategy reach `truth` in `p`.
    """

    signal: Any = None
    params: Mapping[str, Any] = field(default_factory=dict)
    labels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    problem: Problem = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self._require("beliefs", *["actions"] * any(x is not None for x in (self.payoff, self.utility, self.choice)))
        object.__setattr__(self, "params", MappingProxyType(convert(self.params)))
        problem = lower([self.primitives], self.params, bool(self.single_peaked), False, self._kind())
        object.__setattr__(self, "problem", problem)

    def _kind(self) -> Callable[..., Agent]:
        return read_signal(self.signal, None, self.params)
