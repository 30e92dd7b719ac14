"""Games, in which each player learns with her own model and knows how the others act."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..numerics.control import is_traced
from ..numerics.errors import ModelError
from ..numerics.spaces import Finite, Given, Params
from .choosers import Problem
from .informed.reading import read_signal
from .lowering import lower
from .model import Model, Player, Rebuilt
from .parameters import Lookup, convert, still
from .primitives import blame, blame_player

MOST_PLAYERS = 16


@dataclass(frozen=True, eq=False)
class Game(Rebuilt):
    """Players who mix independently (Esponda and Pouzo, Definition 4.1). `params` reaches all of them as `p`."""

    players: Sequence[Player]
    params: Mapping[str, Any] = field(default_factory=dict)
    labels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    signal: Any = None  # The joint distribution of the players' private signals, or a function from `p` to it.
    problem: Problem = field(init=False, repr=False)

    def __post_init__(self) -> None:
        players = self.players
        if not isinstance(players, Sequence) or not players or not all(isinstance(x, Player) for x in players):
            raise ModelError("Game needs a list of one or more mj.Player(...). Parameters go in the Game's `params`.")
        if len(players) > MOST_PLAYERS:
            raise ModelError(f"The game has {len(players)} players, and the limit is {MOST_PLAYERS}.")
        object.__setattr__(self, "players", tuple(players))
        object.__setattr__(self, "params", MappingProxyType(convert(self.params)))
        promise = all(player.single_peaked for player in players)
        kind = read_signal(self.signal, len(players), self.params)
        object.__setattr__(self, "problem", lower([x.primitives for x in players], self.params, promise, True, kind))

    @classmethod
    def from_payoffs(cls, *payoffs: Given, choice: Any = None, params: Mapping[str, Any] | None = None) -> "Game":
        """A finite game that everyone understands, whose equilibria are Nash's. Actions are 0, 1, and so on.

        Args:
            payoffs: For each player an array, or a function from `p` to one, with an axis for each player's action.
            choice: As for a `Model`, or a list with one for each player.
        """
        p, seats = still(convert(params)), range(len(payoffs))
        tables = [_table(seat, given, p) for seat, given in enumerate(payoffs)]
        shapes = [jax.eval_shape(table, p).shape for table in tables]
        if not shapes or len(set(shapes)) > 1 or len(shapes[0]) != len(payoffs) or 0 in shapes[0]:
            raise ModelError(
                "from_payoffs needs one array for each player, all of one shape, with an axis for each player: "
                f"from_payoffs(A, B), with player 0's actions along the rows of both. It got the shapes {shapes}."
            )
        choices = choice if isinstance(choice, list | tuple) else [choice] * len(payoffs)
        if len(choices) != len(payoffs):
            raise ModelError(f"`choice` lists {len(choices)} ways to choose for {len(payoffs)} players.")

        def player(seat: int) -> Player:
            return Player(
                actions=Finite(np.arange(shapes[0][seat])),
                utility=lambda _, a, p: tables[seat](p)[tuple(x.astype(int) for x in a)],
                choice=choices[seat],
            )

        return cls([player(seat) for seat in seats], params or {})


def _table(seat: int, given: Given, defaults: Params) -> Any:
    """A function from the parameters to one player's payoffs."""

    def read(value: Any) -> Any:
        return jnp.asarray(value, float) if is_traced(value) else np.array(value, float)

    with blame_player(seat), blame("payoffs"):
        first = read(given(Lookup(defaults)) if callable(given) else given)
        if not is_traced(first) and not (first < np.inf).all():
            raise ModelError(f"the entry at {np.argwhere(~(first < np.inf))[0].tolist()} is NaN or infinitely good.")
    return lambda p: jnp.asarray(read(given(Lookup(p))) if callable(given) else first)


Solvable = Model | Game
