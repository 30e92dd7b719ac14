import jax
import jax.numpy as jnp
import pytest
from helpers import assert_close

import misspec_jax as mj

LINE = mj.Interval(-2, 2)


def two_wells(x):
    return 0.1 * x - (x**2 - 1) ** 2


@pytest.mark.parametrize("single_peaked", [False, True])
def test_derivatives_inside_and_on_a_moving_bound(single_peaked):
    def best(x):
        return mj.argmax(lambda a: x[0] * jnp.log(a) - a, mj.Interval(0, x[1]), single_peaked)

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(best)))(jnp.array([[1e-4, 5.0], [7.0, 5.0]]))
    assert_close(values, [1e-4, 5])
    assert_close(slopes, [[1, 0], [0, 1]])


def test_search_is_global():
    assert 1 < mj.argmax(two_wells, LINE) < 1.1
    assert_close(mj.argmax(lambda x: two_wells(x).sum(), mj.Box([-2, -2], [2, 2])), [mj.argmax(two_wells, LINE)] * 2)
    assert mj.argmax(two_wells, mj.Finite([-1, 0, 1, 2])) == 1


def test_kink_and_simplex():
    assert_close(jax.grad(lambda k: mj.argmax(lambda x: -jnp.abs(x - k**2), LINE))(1.1), 2.2, 1e-7)
    shares = jax.jacfwd(lambda w: mj.argmax(lambda x: w @ jnp.log(x), mj.Simplex(3)))(jnp.array([1.0, 2.0, 5.0]))
    assert_close(shares, jax.jacfwd(lambda w: w / w.sum())(jnp.array([1.0, 2.0, 5.0])))


def test_failures_raise_eagerly_and_are_nan_under_jit():
    with pytest.raises(mj.ModelError, match="second peak"):
        mj.argmax(two_wells, LINE, single_peaked=True)
    with pytest.raises(mj.ModelError, match="NaN"):
        mj.argmax(jnp.sqrt, LINE)
    assert jnp.isnan(jax.jit(lambda k: mj.argmax(lambda x: k * two_wells(x), LINE, single_peaked=True))(1.0))
