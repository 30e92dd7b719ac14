"""QuantEcon's two enumerations, through the compiled cores beneath its public functions, which are slower."""

from types import SimpleNamespace

import numba
import numpy as np
from quantecon.game_theory.support_enumeration import _support_enumeration_gen
from quantecon.game_theory.vertex_enumeration import _BestResponsePolytope, _ints_arr_to_bits, _vertex_enumeration_gen


@numba.njit
def _count_supports(own, rival):
    counts = np.zeros(len(own), np.int64)
    for game in range(len(own)):
        for _ in _support_enumeration_gen((own[game], rival[game])):
            counts[game] += 1
    return counts


@numba.njit
def _count_vertices(labels, equations, shifts):
    count = 0
    for _ in _vertex_enumeration_gen(labels, equations, shifts):
        count += 1
    return count


def support_counts(A, B):
    """The number of equilibria of each game, for arrays of shape (games, n, m). The whole loop is compiled."""
    return _count_supports(np.ascontiguousarray(A), np.ascontiguousarray(B.swapaxes(1, 2)))


def vertex_counts(A, B):
    """The same by vertex enumeration, whose calls to Qhull keep the loop in Python."""

    def count(a, b):
        players = (SimpleNamespace(num_opponents=1, payoff_array=table) for table in (b.T, a))
        p, q = (_BestResponsePolytope(player, idx=i) for i, player in enumerate(players))
        labels = _ints_arr_to_bits(p.labelings), _ints_arr_to_bits(q.labelings)
        return _count_vertices(labels, (p.equations, q.equations), (p.trans_recip, q.trans_recip))

    return np.array([count(a, b) for a, b in zip(A, B, strict=True)])
