import numpy as np

import misspec_jax as mj


def reduced(utility, misfit, actions, beliefs, single_peaked=False, **params):
    """A model whose divergence is the square of `misfit`."""
    return mj.Model(
        utility=utility,
        divergence=lambda theta, a, p: (misfit(theta, a, p) ** 2).sum(),
        actions=actions,
        beliefs=beliefs,
        params=params,
        single_peaked=single_peaked,
    )


def follow(theta, a, p):
    """A utility whose best reply is the mean belief."""
    return (theta * a - a**2 / 2).sum()


def column(found, field):
    return np.array([getattr(equilibrium, field) for equilibrium in found])


def assert_close(actual, desired, tolerance=1e-9):
    np.testing.assert_allclose(actual, desired, rtol=tolerance, atol=tolerance * 1e-3)
    assert np.shape(actual) == np.shape(desired)


def assert_solves(model, actions, params=None, stability=None):
    found = mj.solve(model, params)
    assert found.status == mj.Status.OK
    np.testing.assert_allclose(column(found, "action"), actions, rtol=1e-8, atol=1e-10)
    assert len(found) == len(actions)
    if stability is not None:
        assert column(found, "stability").tolist() == stability
    return found
