"""Esponda and Pouzo, Example 4.1: two overconfident partners learn the returns to their joint effort."""

from typing import Any

import numpyro.distributions as dist

from ..numerics.spaces import Interval
from ..problem.game import Game
from ..problem.model import Player
from ..problem.parameters import with_defaults


def effort_game(**params: Any) -> Game:
    """Each one's output is (ability + a0 + a1 + a0 a1) * returns plus noise, and her effort costs cost * a**2 / 2.

    Both take the ability for `self_image`, and the returns to be at most the true ones.
    """

    def joint(a: Any) -> Any:
        return a[0] + a[1] + a[0] * a[1]

    def player(i: int) -> Player:
        return Player(
            truth=lambda a, p: dist.Normal((p["ability"] + joint(a)) * p["returns"], 1.0),
            perceived=lambda theta, a, p: dist.Normal((p["self_image"] + joint(a)) * theta, 1.0),
            payoff=lambda a, y, p: y - p["cost"] * a[i] ** 2 / 2,
            actions=Interval(0, lambda p: p["max_effort"]),
            beliefs=Interval(0, lambda p: p["returns"]),
        )

    defaults = dict(ability=1.0, self_image=2.0, returns=1.0, cost=2.0, max_effort=10.0)
    return Game([player(0), player(1)], with_defaults(params, **defaults))
