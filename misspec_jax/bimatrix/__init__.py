"""All Nash equilibria of two-player games, from plain arrays.

`A[i, j]` is the row player's payoff and `B[i, j]` the column player's. Entries are finite or -inf. A weight of 0 times
-inf is 0, and if every reply is -inf they all tie.
"""

from .extremes import Extremes, extreme_equilibria
from .minors import Generic, enumerate_generic, largest_support, work
from .polytope import vertices
from .sets import TooLarge

__all__ = [
    "Extremes",
    "Generic",
    "TooLarge",
    "enumerate_generic",
    "extreme_equilibria",
    "largest_support",
    "vertices",
    "work",
]
