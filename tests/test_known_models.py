import jax
import numpy as np
import pytest
from helpers import assert_close
from known_models import CASES

import misspec_jax as mj


@pytest.mark.parametrize("name", CASES)
def test_all_equilibria_and_a_derivative(name):
    fields, expected, slope = CASES[name]
    model = mj.Model(**fields)
    found = mj.solve(model)
    assert found.status == mj.Status.OK
    assert len(found) == len(expected)
    for actual, known in zip(found, expected, strict=True):
        played, held = np.asarray(actual.weights) > 0, np.asarray(actual.belief_weights) > 0
        assert_close(actual.actions[played], known.actions, 1e-7)
        assert_close(actual.weights[played], known.weights, 1e-7)
        assert_close(actual.beliefs[held], known.beliefs, 1e-7)
        assert_close(actual.belief_weights[held], known.belief_weights, 1e-7)
        assert int(actual.stability) in known.stability
        assert max(actual.regret, actual.fit_regret, actual.integration_error) < 1e-8
    if slope:

        def quantity(x):
            return getattr(mj.solve(model, {slope.parameter: x})[slope.equilibrium], slope.field)[slope.atom]

        assert_close(jax.grad(quantity)(fields["params"][slope.parameter]), slope.value, 1e-6)
