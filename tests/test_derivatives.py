import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close, follow, reduced

import misspec_jax as mj


def closed_form(x):
    """a = theta solves theta (self_image + a) = returns (1 + a)."""
    image, returns = x
    return (returns - image + jnp.sqrt((image - returns) ** 2 + 4 * returns)) / 2


def cost_minimiser(theta):
    return mj.argmax(lambda a: theta * a - a**2 / 2, mj.Interval(-9, 9), single_peaked=True)


nested = reduced(
    lambda t, a, p: -((a - cost_minimiser(t)) ** 2),
    lambda t, a, p: (p["x"][0] + a) * t - (1 + a) * p["x"][1],
    mj.Interval(0, 6),
    mj.Interval(0, 5),
    single_peaked=True,
    x=[3.0, 2.0],
)
X = jnp.array([3.5, 1.7])


def action(x):
    return mj.solve(nested, {"x": x})[0].action


@pytest.mark.parametrize("transform", [jax.grad, jax.jacfwd, jax.hessian, lambda f: jax.jacrev(jax.jacrev(f))])
def test_orders_and_modes_through_a_nested_argmax(transform):
    assert_close(transform(action)(X), transform(closed_form)(X))


def test_one_bad_item_does_not_spoil_a_batch():
    batch = jnp.array([X, [jnp.nan, 1.0], 1.1 * X])
    slopes = jax.jit(jax.vmap(jax.grad(action)))(batch)
    assert np.isnan(slopes[1]).all()
    assert_close(slopes[::2], jax.vmap(jax.grad(closed_form))(batch[::2]))


def test_results_under_jit_and_vmap():
    found = jax.jit(jax.vmap(lambda x: mj.solve(nested, {"x": x})))(jnp.array([X, [jnp.nan, 1.0]]))
    assert found.count.tolist() == [1, 0]
    assert found.status.tolist() == [mj.Status.OK, mj.Status.INVALID]
    assert_close(found[0].action, [closed_form(X), np.nan])
    assert np.isnan(found[1].action).all() and np.isnan(found[99].action).all()
    with pytest.raises(TypeError, match="count"):
        len(found)


def test_welfare_and_divergence_have_total_derivatives():
    model = mj.models.effort(max_returns=0.8)  # The belief, and so the action, is held at 0.8.

    def outputs(top):
        found = mj.solve(model, {"max_returns": top})[0]
        return jnp.stack([found.belief, found.welfare, found.perceived_welfare, found.divergence])

    def expected(a):
        return jnp.stack([a, 2 * (1 + a) - a**2 / 2, (3 + a) * a - a**2 / 2, ((3 + a) * a - 2 * (1 + a)) ** 2 / 2])

    assert_close(jax.jacrev(outputs)(0.8), jax.jacrev(expected)(0.8))


def test_a_one_sided_derivative_is_nan():
    model = reduced(follow, lambda t, a, p: t - p["k"], mj.Interval(0, 1), mj.Interval(-1, 1), k=0.0)
    slopes = [jax.grad(lambda k: mj.solve(model, {"k": k})[0].action)(k) for k in (-0.1, 0.0, 0.1)]
    assert_close(slopes, [0, np.nan, 1])


def test_new_values_do_not_trace_again():
    traces = []

    def misfit(theta, a, p):
        traces.append(1)
        return theta - p["k"]

    model = reduced(follow, misfit, mj.Interval(0, 1), mj.Interval(0, 1), k=0.5)
    mj.solve(model)
    before = len(traces), len(model.problem.compiled)
    chex.assert_trees_all_close(
        [mj.solve(model, {"k": k})[0].action for k in (np.float32(0.25), jnp.array(0.7))], [0.25, 0.7]
    )
    assert (len(traces), len(model.problem.compiled)) == before
    assert all(program._cache_size() == 1 for program in model.problem.compiled.values())
