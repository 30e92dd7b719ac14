"""The kernels for bimatrix games, against exact enumeration and against the definition of an equilibrium."""

import itertools

import jax
import numpy as np
import pytest
from exact_nash import extreme
from exact_nash import vertices as exact_vertices

from misspec_jax.bimatrix import TooLarge, enumerate_generic, extreme_equilibria, largest_support, vertices
from misspec_jax.bimatrix.search import search_pairs
from misspec_jax.bimatrix.tables import read

NEVER = -np.inf
compiled = jax.jit(enumerate_generic, static_argnums=2)


def games(count, n, m, values, seed=0):
    """Whole payoffs, with fewer ties as `values` grows."""
    return np.random.default_rng(seed).integers(0, values, (count, 2, n, m)).astype(float)


def generic(stack, capacity=16):
    found = jax.device_get(compiled(*np.moveaxis(stack, 0, -1), capacity))
    return [jax.tree.map(lambda x, k=k: x[..., k], found) for k in range(len(stack))]


def profiles(found):
    return np.hstack([found.rows, found.columns])[: getattr(found, "size", None)]


def exact(A, B):
    return np.array([x + y for x, y in extreme(A, B)], float)


def assert_same(found, expected, tolerance=1e-9):
    near = np.abs(found[:, None] - expected).max(2) < tolerance
    same_support = ((found > 0)[:, None] == (expected > 0)).all(2)
    assert len(found) == len(expected)
    assert ((near & same_support).sum(0) == 1).all()


def replies(weights, table):
    values = np.where((weights > 0) @ np.isinf(table), NEVER, weights @ np.nan_to_num(table, neginf=0))
    return values >= values.max(-1, keepdims=True) - 1e-9


def answers(A, B, rows, columns):
    """Whether each row mixture and each column mixture form an equilibrium."""
    return ~((rows > 0) @ ~replies(columns, A.T).T | ~replies(rows, B) @ (columns > 0).T)


def assert_equilibria(A, B, found):
    assert answers(A, B, found.rows, found.columns).diagonal().all()
    assert (found.row_replies == replies(found.columns, A.T)).all()
    assert (found.column_replies == replies(found.rows, B)).all()
    assert np.allclose([found.rows.sum(1), found.columns.sum(1)], 1)
    assert len(np.unique(profiles(found).round(9), axis=0)) == len(found.rows)
    assert len(np.unique(found.rows.round(9), axis=0)) == len(np.unique(found.rows, axis=0))


@pytest.mark.parametrize("shape", [(1, 1), (1, 3), (2, 2), (3, 3), (4, 2), (4, 4), (2, 18)])
def test_both_kernels_agree_with_exact_enumeration(shape):
    stack = np.concatenate([games(6 if max(shape) > 4 else 15, *shape, values) for values in (2, 4, 12, 10**6)])
    for (A, B), fast in zip(stack, quick := generic(stack), strict=True):
        found, expected = extreme_equilibria(A, B), exact(A, B)
        assert found.complete
        assert_same(profiles(found), expected)
        assert_equilibria(A, B, found)
        for profile, sign in zip(profiles(fast), fast.sign, strict=False):
            assert sign == found.sign[np.abs(profiles(found) - profile).max(1) < 1e-9].item() != 0
        if not fast.doubtful:
            assert_same(profiles(fast), expected)
            assert fast.sign.sum() == 1
    assert not any(fast.doubtful for fast in quick[-6:])


def test_the_kernels_agree_on_larger_games():
    stack = np.random.default_rng(1).normal(size=(8, 2, 8, 7))
    for (A, B), fast in zip(stack, generic(stack, 32), strict=True):
        found = extreme_equilibria(A, B)
        assert not fast.doubtful
        assert_same(profiles(fast), profiles(found))
        assert fast.sign.sum() == found.sign.sum() == 1


@pytest.mark.parametrize(("unit", "offset"), [(1 / 3, 0), (0.1, 0.2), (1e-12, 0), (np.pi, 1e5), (1e200, 0), (1, 1e14)])
def test_units_offsets_and_order_change_nothing(unit, offset):
    stack = np.concatenate([games(30, 4, 4, values, seed=2) for values in (3, 6)])
    moved = stack[..., ::-1, ::-1] * unit + offset
    for (A, B), game, fast in zip(stack, moved, generic(moved), strict=True):
        expected = profiles(extreme_equilibria(A, B))[:, [3, 2, 1, 0, 7, 6, 5, 4]]
        assert_same(profiles(extreme_equilibria(*game)), expected)
        if not fast.doubtful:
            assert_same(profiles(fast), expected)


def test_ties_survive_noise_in_each_entry():
    noise = np.random.default_rng(3).normal(size=(60, 2, 4, 4))
    for game, error in zip(games(60, 4, 4, 4, seed=3), noise, strict=True):
        found = extreme_equilibria(*(game + 1e-15 * error))
        assert_same(profiles(found), profiles(extreme_equilibria(*game)))


@pytest.mark.parametrize("huge", [1e15, -1e15])
def test_one_huge_payoff_makes_no_tie(huge):
    stack = np.random.default_rng(4).normal(size=(60, 2, 3, 3))
    stack[:, :, 0, 1] = huge
    for (A, B), fast in zip(stack, generic(stack), strict=True):
        assert_same(profiles(extreme_equilibria(A, B)), exact(A, B))
        if not fast.doubtful:
            assert_same(profiles(fast), exact(A, B))


def test_a_huge_payoff_blurs_no_comparison_between_other_replies():
    A, B = np.array([[0.0, 1, 0], [0, 0, 1]]), np.array([[1e15, 0.1, 1.1], [-2e15, 1.1, 0.1]])
    assert_same(profiles(extreme_equilibria(A, B)), exact(A, B))


def test_tables_of_low_rank_are_not_doubtful():
    action, belief, fit = np.random.default_rng(5).random((3, 60, 4))
    stack = -(np.stack([action[..., None] - belief[:, None], fit[..., None] - belief[:, None]], 1) ** 2)
    for (A, B), fast in zip(stack, generic(stack), strict=True):
        assert not fast.doubtful
        assert_same(profiles(fast), profiles(extreme_equilibria(A, B)))


def test_size_counts_past_the_capacity_under_vmap():
    stack = np.stack([np.eye(3), np.diag([1.0, 2, 3])])[..., None]
    found = jax.jit(jax.vmap(lambda table: enumerate_generic(table, table, 4)))(stack)
    assert (found.size == 7).all()
    assert (found.sign[..., 0] == np.array([1, 1, 1, -1])).all()
    assert not found.doubtful.any()


def test_a_partial_enumeration_is_doubtful():
    assert [largest_support(*shape) for shape in [(10, 10), (200, 2), (200, 200), (500, 500)]] == [10, 2, 1, 1]
    (found,) = generic(np.array([[np.eye(200)] * 2]))
    assert found.doubtful
    assert found.size == 200
    assert (found.rows == np.eye(16, 200)).all()


def test_components_and_indices():
    coordination = extreme_equilibria(np.eye(2), np.eye(2))
    assert sorted(coordination.sign) == [-1, 1, 1]
    assert len(set(coordination.component)) == 3
    entry = extreme_equilibria(np.array([[0.0, 0], [-1, 1]]), np.array([[2.0, 2], [-1, 1]]))
    stays_out = entry.rows[:, 0] == 1
    assert (entry.sign == ~stays_out).all()
    assert sorted(np.bincount(entry.component)[entry.component]) == [1, 2, 2]


def test_vertices():
    for _, B in games(10, 4, 3, 3):
        weights, best = vertices(B)
        assert_same(weights, np.array(list(exact_vertices(B.astype(int).tolist())), float))
        assert (best == replies(weights, B)).all()
    assert_same(vertices(np.array([[0, -1], [NEVER, 0]]))[0], np.eye(2))
    with pytest.raises(TooLarge):
        vertices(games(1, 200, 200, 1000)[0, 0])


def test_infinity_is_not_clamped():
    assert not len(extreme_equilibria(1 - np.eye(2), np.array([[0, -1], [NEVER, 0]])).rows)


def test_an_open_end_is_replaced_by_an_inner_point():
    found = extreme_equilibria(np.array([[0.0, 0], [1, 0]]), np.array([[0, -1], [NEVER, 0]]))
    assert_same(profiles(found), np.array([[0, 1, 0, 1], [0.75, 0.25, 0, 1]]))
    assert (found.component == 0).all()


def test_with_infinities_every_equilibrium_on_a_grid_joins_a_listed_one():
    grid = np.array([x for x in itertools.product(range(13), repeat=3) if sum(x) == 12]) / 12
    stack = games(240, 3, 3, 4, seed=6)
    stack[np.random.default_rng(6).random(stack.shape) < np.linspace(0.05, 0.4, 240)[:, None, None, None]] = NEVER
    for (A, B), fast in zip(stack, generic(stack), strict=True):
        found = extreme_equilibria(A, B)
        assert_equilibria(A, B, found)
        assert fast.doubtful or np.isfinite([A, B]).all()
        assert answers(A, B, fast.rows, fast.columns).diagonal()[: fast.size].all()
        i, j = np.nonzero(answers(A, B, grid, grid))
        joined = answers(A, B, grid[i], found.columns) & answers(A, B, found.rows, grid[j]).T
        same = np.abs(np.hstack([grid[i], grid[j]])[:, None] - profiles(found)).max(2) < 1e-9
        shared = np.bincount(found.component)[found.component] > 1
        assert (same | joined & shared).any(1).all()


def test_the_search_finds_every_generic_equilibrium_on_two_actions():
    for A, B in games(5, 6, 5, 10**6):
        x, y, _ = search_pairs(read(A.T), read(B))
        found, expected = np.hstack([x.weights, y.weights]), profiles(extreme_equilibria(A, B))
        assert_same(*(both[(both > 0).sum(1) <= 4] for both in (found, expected)))


def test_a_long_table_is_enumerated():
    points = np.random.default_rng(7).normal(size=(2, 3, 150))
    A, B = points / np.linalg.norm(points, axis=1, keepdims=True)  # On a sphere, so no column of B is dominated.
    found = extreme_equilibria(A, B)
    assert found.complete
    assert found.sign.sum() == 1
    assert_equilibria(A, B, found)


def large(kind):
    A, B = np.random.default_rng(8).normal(size=(2, 60, 60))
    a = np.linspace(0, 1, 100)
    cycle = np.roll(np.eye(41), 1, 1)
    return {
        "random": (A, B),
        "zero-sum": (A, -A),
        "skewed": (np.exp(4 * A), -np.exp(4 * A)),
        "tied": (np.sign(A), -np.sign(A)),
        "cyclic": (cycle - cycle.T, cycle.T - cycle),
        "flat": (np.zeros((70, 70)), np.zeros((70, 70))),
        "smooth": (-((a[:, None] - a) ** 2), -((a - 0.5 - 0.45 * np.sin(9 * a[:, None])) ** 2)),
        "impossible": (A, np.where(A > 2, NEVER, B)),
    }[kind]


@pytest.mark.parametrize("kind", ["random", "zero-sum", "skewed", "tied", "cyclic", "flat", "smooth", "impossible"])
def test_a_large_game_gives_some_equilibria(kind):
    found = extreme_equilibria(*large(kind))
    assert 0 < len(found.rows) <= 1024
    assert_equilibria(*large(kind), found)
