"""Random parameters against slow, obvious solvers that share no code with the library."""

import itertools

import jax.numpy as jnp
import numpy as np
from helpers import assert_close, column, follow, reduced
from hypothesis import given, settings
from hypothesis import strategies as st

import misspec_jax as mj

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)
seeds = st.integers(0, 2**32)

polynomial = reduced(
    follow,
    lambda t, a, p: t - a + jnp.prod(a - p["roots"]) / 10,
    mj.Interval(-1, 1),
    mj.Interval(-9, 9),
    roots=np.zeros(5),
)


@seeded
@given(seeds, st.floats(-3.5, -1))
def test_every_root_is_found_however_close(seed, log_gap):
    rng = np.random.default_rng(seed)
    roots = np.linspace(-0.75, 0.75, 4) + rng.uniform(-0.1, 0.1, 4)
    roots = np.sort([*roots, rng.choice(roots) + 10**log_gap])
    found = mj.solve(polynomial, {"roots": roots})
    assert_close(column(found, "action"), roots, 1e-6)
    assert column(found, "stability").tolist() == [1, -1, 1, -1, 1]


scaled = mj.Model(
    utility=lambda t, a, p: p["payoff"] * follow(t / p["belief"], a / p["action"], p),
    divergence=lambda t, a, p: p["fit"] * (t / p["belief"] - jnp.tanh(2 * a / p["action"]) - p["shift"]) ** 2,
    actions=mj.Interval(lambda p: -p["action"], lambda p: 2 * p["action"]),
    beliefs=mj.Interval(lambda p: -2 * p["belief"], lambda p: 0.9 * p["belief"]),
    params=dict(payoff=1.0, fit=1.0, action=1.0, belief=1.0, shift=0.0),
)


@seeded
@given(st.floats(-0.5, 0.5), st.tuples(*[st.sampled_from([1e-6, 1.0, 1e6])] * 4))
def test_nothing_depends_on_units(shift, factors):
    units = dict(zip(("payoff", "fit", "action", "belief"), factors, strict=True))
    plain, found = mj.solve(scaled, {"shift": shift}), mj.solve(scaled, {"shift": shift, **units})
    assert found.status == plain.status
    np.testing.assert_allclose(column(found, "action") / units["action"], column(plain, "action"), atol=1e-10)
    for field in ("stability", "regular", "self_confirming"):
        assert column(found, field).tolist() == column(plain, field).tolist()


tables = mj.Model(
    utility=lambda t, a, p: p["U"][jnp.int32(a), jnp.int32(t)],
    divergence=lambda t, a, p: p["K"][jnp.int32(a), jnp.int32(t)],
    actions=mj.Finite(range(4)),
    beliefs=mj.Finite(range(3)),
    params={"U": np.zeros((4, 3)), "K": np.zeros((4, 3))},
)


def equalising(table, rows, columns):
    """Weights on `columns` that make `rows` the best rows, or None."""
    size = len(rows)
    system = np.block([[table[np.ix_(rows, columns)], -np.ones((size, 1))], [np.ones(size), 0]])
    *weights, value = np.linalg.solve(system, np.eye(size + 1)[-1])
    full = np.zeros(table.shape[1])
    full[list(columns)] = weights
    return full if min(weights) > 0 and (table @ full).max() < value + 1e-10 else None


@seeded
@given(seeds)
def test_finite_models_match_plain_enumeration(seed):
    payoffs, divergences = np.random.default_rng(seed).random((2, 4, 3))
    expected = [
        weights
        for size in (1, 2, 3)
        for played, held in itertools.product(
            itertools.combinations(range(4), size), itertools.combinations(range(3), size)
        )
        if equalising(payoffs, played, held) is not None
        and (weights := equalising(-divergences.T, held, played)) is not None
    ]
    found = mj.solve(tables, {"U": payoffs, "K": divergences})
    assert found.status == mj.Status.OK
    assert_close(column(found, "weights"), sorted(expected, key=lambda w: w @ np.arange(4)))


envelope = mj.Model(
    utility=lambda t, a, p: p["lines"][jnp.int32(a)] @ jnp.array([1, t]),
    divergence=lambda t, a, p: (t - p["means"][jnp.int32(a)]) ** 2,
    actions=mj.Finite(range(6)),
    beliefs=mj.Interval(-2, 2),
    params={"lines": np.zeros((6, 2)), "means": np.zeros(6)},
)


@seeded
@given(seeds)
def test_finite_actions_match_the_upper_envelope(seed):
    rng = np.random.default_rng(seed)
    slopes, means = rng.uniform(-1, 1, (2, 6))
    lines = np.transpose([-(slopes**2) / 2 + rng.normal(0, 0.02, 6), slopes])

    def is_best(i, theta):
        return lines[i] @ [1, theta] >= (lines @ [1, theta]).max() - 1e-12

    expected = [means[i] for i in range(6) if is_best(i, means[i])]
    for i, j in itertools.combinations(range(6), 2):
        tie = (lines[i, 0] - lines[j, 0]) / (lines[j, 1] - lines[i, 1])
        expected += [tie] * bool(is_best(i, tie) and (means[i] - tie) * (means[j] - tie) < 0)
    found = mj.solve(envelope, {"lines": lines, "means": means})
    assert found.status == mj.Status.OK
    assert_close(np.sort(column(found, "belief")), np.sort(expected))
