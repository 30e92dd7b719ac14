"""A cursed inspector, in the style of Eyster and Rabin (2005)."""

from typing import Any

import numpyro.distributions as dist

from ..numerics.spaces import Finite, Interval
from ..problem.game import Game
from ..problem.model import Player
from ..problem.parameters import with_defaults


def inspection(**params: Any) -> Game:
    """Player 0 sees whether the stakes are high, and may cheat. Player 1 has a hint of them, and may inspect at `cost`.

    She believes that he cheats with probability theta, whatever the stakes.
    """
    cheater = Player(actions=Finite([0, 1]), utility=lambda _, a, s, p: a[0] * (1.2 + 0.8 * s[0] - p["fine"] * a[1]))
    inspector = Player(
        truth=lambda a, s, p: dist.Bernoulli(probs=a[0]),
        perceived=lambda theta, a, s, p: dist.Bernoulli(probs=theta),
        payoff=lambda a, s, y, p: a[1] * (y * (2.0 + 4.0 * s[0]) - p["cost"]),
        actions=Finite([0, 1]),
        beliefs=Interval(0.0, 1.0),
    )
    return Game([cheater, inspector], with_defaults(params, cost=1.0, fine=4.0), signal=[[0.45, 0.15], [0.1, 0.3]])
