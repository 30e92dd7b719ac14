"""The equilibria of a batch of generic games, from the signs of minors.

Let D(I, J) = det [B[I, J]; 1 ... 1], where J has one more member than I. For supports of equal size, the row mixture
on I that ties the columns J has weights (-1)^s D(I - I_s, J), and column j falls short of them by -(-1)^t D(I, J + j),
where t is its place in J + j, all up to one factor. So the basis (I, J) is feasible if these share a sign, and it is an
equilibrium if it is feasible for both tables. Laplace expansion gives each level of minors from the one before.

Every extreme equilibrium has a basis with no opposing signs on either side, so only such a basis with a zero casts
doubt. Neighbouring vertices share a minor. Hence, if no basis mixes one clear sign with zeros, the polytope is simple,
and bases with nothing but zeros, as in a table of low rank, are not vertices.
"""

from collections.abc import Callable
from functools import cache, reduce
from itertools import combinations
from math import comb
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, Shaped, UInt8

from ..numerics.control import stage

Tables = Float[Array, "own other batch"]
Codes = UInt8[Array, "own other batch"]
Places = Int[np.ndarray, "subset member"]

_PAIRS, _MINORS = 200_000, 2_000_000
_TOLERANCE = 1e-9  # For minors of a table whose entries span 1.
_POSITIVE, _NEGATIVE, _ZERO = 1, 2, 4
# What a pair of supports shows. A side is unsure if it has zeros but no opposing signs, and a tie if it has a sign too.
_FOUND, _REVERSED, _ROW_TIE, _COLUMN_TIE, _ROW_UNSURE, _COLUMN_UNSURE, _BOTH_UNSURE = (1 << bit for bit in range(7))


class Generic(NamedTuple):
    """Regular equilibria. They are all there are, unless the game is `doubtful` or `size` exceeds the capacity."""

    rows: Float[Array, "capacity n batch"]
    columns: Float[Array, "capacity m batch"]
    sign: Int[Array, "capacity batch"]  # The index, and 0 in an unused slot.
    size: Int[Array, " batch"]
    doubtful: Bool[Array, " batch"]


def _counts(n: int, m: int, largest: int) -> tuple[int, int]:
    """How many pairs of supports, and how many minors, there are up to a size."""
    sizes = range(1, largest + 1)
    minors = sum(comb(n, k) * comb(m, k + 1) + comb(m, k) * comb(n, k + 1) for k in sizes)
    return sum(comb(n, k) * comb(m, k) for k in sizes), minors if largest > 1 else 0


def largest_support(n: int, m: int) -> int:
    """The size up to which supports are enumerated. Below min(n, m), every game is doubtful."""
    for k in range(2, min(n, m) + 1):
        pairs, minors = _counts(n, m, k)
        if pairs > _PAIRS or minors > _MINORS:
            return k - 1
    return min(n, m)


def work(n: int, m: int) -> int:
    """About how many floats one game holds at once."""
    pairs, minors = _counts(n, m, largest_support(n, m))
    return 3 * n * m + 2 * minors + pairs // 2


@cache
def _subsets(n: int, k: int) -> Places:
    """In colexicographic order, which `_rank` inverts."""
    return np.array(list(combinations(range(n)[::-1], k)), np.int32).reshape(comb(n, k), k)[::-1, ::-1]


def _rank(subsets: np.ndarray, n: int) -> np.ndarray:
    k = subsets.shape[-1]
    binomials = np.array([[comb(i, s + 1) for s in range(k)] for i in range(n)], np.int32).reshape(n, k)
    return binomials[subsets, np.arange(k)].sum(-1, dtype=np.int32)


def _without(n: int, k: int) -> Places:
    """The rank of each subset less each of its members."""
    return np.stack([_rank(np.delete(_subsets(n, k), s, 1), n) for s in range(k)], 1)


def _with(n: int, k: int) -> tuple[Places, Places]:
    """The rank of each subset plus each outsider, and the place that the outsider takes."""
    return np.divmod(np.argsort(_without(n, k + 1).ravel()).astype(np.int32).reshape(comb(n, k), n - k), k + 1)


def _take(x: Array, index: np.ndarray | Array, axis: int = 0) -> Array:
    return x.at[(slice(None),) * axis + (index,)].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _union(codes: Array, axis: int) -> Array:
    return jnp.bitwise_or.reduce(codes, axis=axis)


def _bits(*flags: tuple[int, Array | bool]) -> Codes:
    return reduce(jnp.bitwise_or, (jnp.where(on, np.uint8(bit), np.uint8(0)) for bit, on in flags))


@stage
def _measure(table: Tables) -> tuple[Float[Array, "own 1 batch"], Array, Array]:
    """Each row's best entry, one over the widest gap to it, and the rounding error of entries in that unit."""
    best, least = table.max(1), jnp.where(table > -jnp.inf, table, jnp.inf).min(1)
    spread, size = (best - least).max(0), jnp.maximum(best, -least).max(0)
    scale = jnp.where(spread > 1e-300, 1 / spread, 0)
    return best[:, None], scale, jnp.where(scale > 0, 4e-15 * size * scale, 0)


@stage
def _centre(table: Tables, best: Array, scale: Array) -> Tables:
    return jnp.where(table == best, 0, jnp.where(table > -jnp.inf, (table - best) * scale, -1))


@stage
def _pure_signs(table: Tables, tolerance: Array) -> Codes:
    best = table >= -tolerance
    return _bits((_POSITIVE, True), (_NEGATIVE, ~best), (_ZERO, best.sum(1, keepdims=True) > 1))


@stage
def _expand(table: Tables, minors: Tables, k: int) -> Tables:
    """The minors with k rows, along their first."""
    n, m = table.shape[:2]
    first, rest = _subsets(n, k)[:, 0], _without(n, k)[:, 0]
    places = zip(_subsets(m, k + 1).T, _without(m, k + 1).T, strict=True)
    table, minors = _take(table, first), _take(minors, rest)
    terms = [_take(table, column, 1) * _take(minors, others, 1) for column, others in places]
    return reduce(lambda total, term: term - total, terms[::-1])


@stage
def _code(minors: Tables, tolerance: Array) -> Codes:
    """The sign in the low four bits, and the sign of the negative in the high four."""
    codes = np.array([_POSITIVE | _NEGATIVE << 4, _NEGATIVE | _POSITIVE << 4, _ZERO | _ZERO << 4], np.uint8)
    return jnp.where(minors > tolerance, codes[0], jnp.where(minors < -tolerance, codes[1], codes[2]))


@stage
def _mixed_signs(codes: list[Codes], n: int, m: int, k: int) -> Codes:
    """The signs among the weights and shortfalls of each basis of size k."""
    low, high = np.uint8(0x0F), np.uint8(0xF0)
    halves = np.where(np.arange(k) % 2, high, low)[:, None, None, None]
    signs = _union(_take(codes[0], _without(n, k).T) & halves, 0)
    if k < m:
        larger, place = _with(m, k)
        signs |= _union(_take(codes[1], larger.T, 1) & np.where(place.T % 2, low, high)[..., None], 1)
    return (signs | signs >> 4) & 7


def _side(table: Tables, largest: int) -> tuple[list[Tables], list[Codes]]:
    """For each size of support, the minors that are weights, and the signs that occur in each basis."""
    n, m, batch = table.shape
    best, scale, rounding = _measure(table)
    table = _centre(table, best, scale)
    minors, codes = [jnp.ones((1, m, batch))], []
    for k in range(1, min(largest, m - 1) + 1 if largest > 1 else 0):
        minors.append(_expand(table, minors[-1], k))
        codes.append(_code(minors[-1], _TOLERANCE + k * (k + 1) * rounding))
    mixed = [_mixed_signs(codes[k - 2 : k], n, m, k) for k in range(2, largest + 1)]
    return minors[:largest], [_pure_signs(table, _TOLERANCE + 2 * rounding), *mixed]


@stage
def _verdict(row: Codes, transposed: Codes, k: int, finite: Bool[Array, " batch"]) -> Codes:
    column = transposed.swapaxes(0, 1)
    sure = [(code == _POSITIVE) | (code == _NEGATIVE) for code in (row, column)]
    unsure = [(code >= _ZERO) & (code < 7) for code in (row, column)]
    return _bits(
        (_FOUND, sure[0] & sure[1] & (finite | (k == 1))),
        (_REVERSED, (row == column) == (k % 2 == 0)),
        (_ROW_TIE, unsure[0] & (row != _ZERO)),
        (_COLUMN_TIE, unsure[1] & (column != _ZERO)),
        (_ROW_UNSURE, unsure[0] & sure[1]),
        (_COLUMN_UNSURE, sure[0] & unsure[1]),
        (_BOTH_UNSURE, unsure[0] & unsure[1]),
    )


@stage
def _in_words(parts: list[Array]) -> Shaped[Array, "word 16 batch"]:
    """The parts end to end, padded with zeros."""
    flat = jnp.concatenate([part.ravel() for part in parts])
    batch = parts[0].shape[-1]
    return jnp.pad(flat, (0, -len(flat) % (16 * batch))).reshape(-1, 16, batch)


def _fold(reduction: Callable[[Array, int], Array], x: Array) -> Array:
    """Reduce the first axis, where zeros change nothing. XLA vectorises only the short loops that it unrolls."""
    while len(x) > 16:
        x = stage(reduction)(_in_words([x]), 1)
    return reduction(x, 0)


def _is_doubtful(verdicts: Codes) -> Bool[Array, " batch"]:
    seen = _fold(_union, stage(_union)(verdicts, 1))
    cases = (_ROW_TIE | _ROW_UNSURE, _COLUMN_TIE | _COLUMN_UNSURE, _ROW_TIE | _COLUMN_TIE | _BOTH_UNSURE)
    return reduce(jnp.logical_or, (seen & case == case for case in cases))


@stage
def _pack(verdicts: Codes) -> Int[Array, "word batch"]:
    return _union((verdicts & _FOUND).astype(jnp.int32) << np.arange(15, -1, -1, dtype=np.int32)[:, None], 1)


def _first_found(words: Int[Array, "word batch"], capacity: int) -> Int[Array, "capacity batch"]:
    """The places of the first set bits, and then zeros."""
    end = 16 * len(words)
    starts = np.arange(0, end, 16, dtype=np.int32)[:, None]

    def following(last: Array, _: None) -> tuple[Array, Array]:
        left = words & (0xFFFF >> jnp.clip(last + 1 - starts, 0, 16))
        place = end - _fold(jnp.max, jnp.where(left != 0, end + 16 - starts - lax.clz(left), 0))
        return place, jnp.where(place < end, place, 0)

    return lax.scan(following, jnp.full(words.shape[1], -1, jnp.int32), length=capacity)[1]


@stage
def _pick(x: Array, places: Int[Array, "... batch"]) -> Array:
    """Each game's own entries, counting through all axes of `x` but the last."""
    batch = x.shape[-1]
    return _take(x.ravel(), places * batch + np.arange(batch, dtype=np.int32))


def _weights(minors: list[Tables], n: int, own: Array, other: Array) -> Float[Array, "capacity n batch"]:
    """The mixtures on the supports numbered `own` among all sizes, against those numbered `other` within the size."""
    if len(minors) == 1:  # The table below would be n by n.
        return (own[:, None] == np.arange(n, dtype=np.int32)[:, None]).astype(float)
    zeros = jnp.zeros((max(level.shape[1] for level in minors), own.shape[1]))
    starts, offset = [], len(zeros)
    for k, level in enumerate(minors, 1):
        starts.append(np.zeros((comb(n, k), n), np.int32))
        np.put_along_axis(starts[-1], _subsets(n, k), offset + _without(n, k) * level.shape[1], 1)
        offset += level.shape[0] * level.shape[1]
    start = stage(_take)(jnp.concatenate(starts).ravel(), own[:, None] * n + np.arange(n, dtype=np.int32)[:, None])
    sizes = jnp.abs(_pick(_in_words([zeros, *minors]), start + other[:, None]))
    return sizes / sizes.sum(1, keepdims=True)


def _numbers(n: int, m: int, largest: int) -> Int[np.ndarray, "4 pair"]:
    """For each pair, the numbers of its two supports among all sizes, and then within their size."""
    shapes = np.array([(comb(n, k), comb(m, k)) for k in range(1, largest + 1)])
    within = [np.indices(shape).reshape(2, -1) for shape in shapes]
    among = [x + before[:, None] for x, before in zip(within, shapes.cumsum(0) - shapes, strict=True)]
    return np.vstack([np.hstack(among), np.hstack(within)]).astype(np.int32)


def enumerate_generic(A: Float[Array, "n m batch"], B: Float[Array, "n m batch"], capacity: int) -> Generic:
    """Equilibria in order of support size. A game with -inf is doubtful, and only its strict pure ones are listed."""
    n, m, _ = A.shape
    largest = largest_support(n, m)
    finite = ((jnp.abs(A) < 1e300) & (jnp.abs(B) < 1e300)).all(0).all(0)  # So that differences are finite too.
    (row_minors, row_signs), (column_minors, column_signs) = _side(B, largest), _side(A.swapaxes(0, 1), largest)
    verdicts = _in_words([_verdict(row_signs[k], column_signs[k], k + 1, finite) for k in range(largest)])
    words = _pack(verdicts)
    places, size = _first_found(words, capacity), _fold(jnp.sum, lax.population_count(words))
    row, column, row_within, column_within = stage(_take)(jnp.asarray(_numbers(n, m, largest)), places, 1)
    return Generic(
        _weights(row_minors, n, row, column_within),
        _weights(column_minors, m, column, row_within),
        jnp.where(np.arange(capacity)[:, None] < size, jnp.where(_pick(verdicts, places) & _REVERSED, -1, 1), 0),
        size,
        _is_doubtful(verdicts) | ~finite | (largest < min(n, m)),
    )
