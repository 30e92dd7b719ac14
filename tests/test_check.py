import pytest
from helpers import assert_close
from known_models import CASES

import misspec_jax as mj

effort = mj.models.effort()


def test_each_side_has_its_own_regret():
    assert mj.check(effort, 1.0, 1.0).is_equilibrium
    assert mj.check(effort, 1.0).is_equilibrium
    lazy = mj.check(effort, 0.5, 6 / 7)
    assert not lazy and lazy.regret > 1e-4 and lazy.fit_regret < 1e-12
    assert_close(lazy.best_reply, 6 / 7)
    deluded = mj.check(effort, 2.0, 2.0)
    assert not deluded and deluded.regret < 1e-12 and deluded.fit_regret > 1e-4
    assert_close(deluded.best_fit, 1.2)


def test_a_root_of_the_first_order_conditions_is_not_enough():
    model, root = mj.Model(**CASES["kl_minimiser_jumps"][0]), 0.9649302208162411
    assert not mj.check(model, root, root)
    assert mj.check(model, 0.3, beliefs=[-1, 1], belief_weights=[0.35, 0.65])


def test_weights_over_a_finite_space():
    model = mj.models.monopolist()
    assert mj.check(model, weights=[35 / 36, 1 / 36], belief=[40, 10 / 3])
    assert not mj.check(model, weights=[0.9, 0.1], belief=[40, 10 / 3])
    with pytest.raises(mj.ModelError, match="not in `actions`"):
        mj.check(model, 3.0)


@pytest.mark.parametrize(
    ("candidate", "message"),
    [
        (dict(), "Give an `action`"),
        (dict(action=99.0), "not in `actions`"),
        (dict(action=1.0, belief=[1.0, 2.0]), "shaped like"),
        (dict(actions=[1, 2], weights=[0.5, 0.6]), "summing to 1"),
    ],
)
def test_bad_candidates(candidate, message):
    with pytest.raises(mj.ModelError, match=message):
        mj.check(effort, **candidate)
