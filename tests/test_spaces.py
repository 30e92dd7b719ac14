"""Solving over each kind of space, and mixtures that no scan can find."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from helpers import assert_close, assert_solves, column, follow, reduced
from scipy.optimize import brentq

import misspec_jax as mj


@pytest.mark.parametrize(
    "space",
    [
        mj.Interval(-2, 3),
        mj.Box(np.zeros((2, 2)), 4),
        mj.Finite([[1, 2], [0, 5], [3, 3]]),
        mj.Simplex(4),
        mj.PositiveDefinite(3),
        mj.Product(x=mj.Finite([3, 1]), y=mj.Finite([7, 8, 9])),
        mj.Product(x=mj.Finite([3, 1]), y=mj.Simplex(2), z=mj.Interval(1, 2)),
    ],
)
def test_coordinates_invert_points(space):
    domain = space.domain({})
    u = np.where(domain.continuous, 0.1 + 0.8 * domain.scatter(8), domain.scatter(8))
    u = jax.vmap(domain.clip)(u)
    assert_close(jax.jit(jax.vmap(lambda u: space.coordinates(space.point(u, {}), {})))(u), u, 1e-7)


def test_all_27_equilibria_of_three_bistable_coordinates():
    box, root = mj.Box([-2] * 3, [2] * 3), brentq(lambda x: np.tanh(2 * x) - x, 0.1, 2)
    expected = list(itertools.product([-root, 0, root], repeat=3))
    model = reduced(follow, lambda t, a, p: t - jnp.tanh(2 * a), box, box)
    found = assert_solves(model, expected, stability=[1 if all(x) else -1 for x in expected])
    assert found.coverage == mj.Coverage.SAMPLED


def test_stability_follows_the_real_parts_of_eigenvalues():
    box = mj.Box([-1, -1], [1, 1])
    model = reduced(follow, lambda t, a, p: t - p["map"] @ a, box, box, map=np.eye(2))
    assert_solves(model, [[0, 0]], {"map": [[0.9, -3], [3, 0.9]]}, stability=[1])
    assert_solves(model, [[0, 0]], {"map": [[1.1, -3], [3, 1.1]]}, stability=[-1])


def test_face_of_a_simplex():
    model = reduced(
        lambda t, a, p: a @ t - a @ a / 4,
        lambda t, a, p: t - p["r"] + a / 2,
        mj.Simplex(3),
        mj.Box([-2] * 3, 2),
        r=[1, 0.9, 0],
    )
    assert_solves(model, [[0.55, 0.45, 0]])
    slopes = jax.jacrev(lambda r: mj.solve(model, {"r": r})[0].action)(model.params["r"])
    assert_close(slopes, [[0.5, -0.5, 0], [-0.5, 0.5, 0], [0, 0, 0]])


def test_learning_a_covariance():
    model = mj.Model(
        truth=lambda a, p: dist.MultivariateNormal(jnp.array([a, 0]), jnp.array([[2, 0.5], [0.5, 1]])),
        perceived=lambda theta, a, p: dist.MultivariateNormal(jnp.zeros(2), theta),
        payoff=lambda a, y, p: a - a**2 * (y @ y) / 2,
        actions=mj.Interval(0, 3),
        beliefs=mj.PositiveDefinite(2),
    )
    a = brentq(lambda a: a * (3 + a**2) - 1, 0, 1)
    assert_close(assert_solves(model, [a])[0].belief, [[2 + a**2, 0.5], [0.5, 1]])


def test_product_of_a_finite_and_a_continuous_choice():
    actions = mj.Product(enter=mj.Finite([0, 1]), size=mj.Interval(0, 4))
    model = reduced(
        lambda t, a, p: a["enter"] * (t * a["size"] - 0.2) - a["size"] ** 2 / 2,
        lambda t, a, p: t - 1 - a["size"] / 4,
        actions,
        mj.Interval(0, 3),
    )
    frame = mj.solve(model).to_frame()
    assert_close(frame[["action_enter", "action_size", "belief"]], [[1, 4 / 3, 4 / 3]])


def test_two_hundred_actions_mix_two_neighbours():
    points = np.linspace(0, 2, 200)
    (found,) = assert_solves(reduced(follow, lambda t, a, p: t - 2 + a, mj.Finite(points), mj.Interval(0, 3)), [1])
    assert_close(found.weights[99:101], [0.5, 0.5])


def test_both_sides_mix_points_of_intervals():
    def wells(x):
        return 4 * (x**2 - 1) ** 2

    line = mj.Interval(-2, 2)
    model = mj.Model(
        utility=lambda t, a, p: a * (t - 0.2) - wells(a),
        divergence=lambda t, a, p: p["sign"] * (a + 0.4) * t + wells(t),
        actions=line,
        beliefs=line,
        params={"sign": 1.0},
    )
    (found,) = assert_solves(model, [-0.4])
    assert_close([found.actions[:2], found.weights[:2], found.belief_weights[:2]], [[-1, 1], [0.7, 0.3], [0.4, 0.6]])
    assert column(mj.solve(model, {"sign": -1.0}), "stability").tolist() == [1, -1, 1]
