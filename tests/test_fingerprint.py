import os
import pickle
import subprocess
import sys
from dataclasses import replace

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from helpers import follow, reduced

import misspec_jax as mj
from misspec_jax.problem.fingerprint import fingerprint

SHIFT = 1.0
ZEROS = np.zeros(2000)
SPIKE = np.where(np.arange(2000) == 1000, 1e-300, 0)


def mark(model):
    return fingerprint(model.problem, model.params)


def build(slope=0.5, table=ZEROS, rule=1.0, law=dist.Normal, kink=0.25, **fields):
    @jax.custom_jvp
    def identity(x):
        return x

    identity.defjvp(lambda x, dx: (x[0], rule * dx[0]))

    def mean(a, p):
        loop = jax.lax.fori_loop(0, 2, lambda _, x: x + jnp.where(a > kink, 1e-9, 0), 0.0)
        return SHIFT + slope * a + jnp.sum(table * p["c"]) + loop

    defaults = dict(
        truth=lambda a, p: law(mean(a, p), 1.0),
        perceived=lambda theta, a, p: dist.Normal(identity(theta), 1.0),
        payoff=lambda a, y, p: a * y - a**2 / 2,
        actions=mj.Finite([0, 1]),
        beliefs=mj.Interval(0, 3),
        params={"c": 1.0},
    )
    return mj.Model(**defaults | fields)


def test_every_change_of_behaviour_changes_the_fingerprint(monkeypatch):
    changes = [
        {},
        dict(slope=np.nextafter(0.5, 1)),
        dict(table=SPIKE),
        dict(rule=2.0),
        dict(law=dist.Laplace),
        dict(kink=0.26),
        dict(actions=mj.Finite([0, 2])),
        dict(beliefs=mj.Interval(0, 4)),
        dict(choice=mj.Logit(0.1)),
        dict(choice=mj.Logit(0.2)),
        dict(choice=mj.Trembles(0.1)),
        dict(single_peaked=True),
        dict(best_reply=lambda belief, p: 1.0),
        dict(true_utility=lambda a, p: a),
        dict(params={"c": np.ones(2000)}),
    ]
    marks = [mark(build(**change)) for change in changes]
    assert mark(build(params={"c": 2.0})) == marks[0]
    monkeypatch.setitem(globals(), "SHIFT", 2.0)
    assert len({*marks, mark(build())}) == len(changes) + 1


def test_a_global_that_changes_under_a_built_model_is_refused(monkeypatch):
    model = build()
    monkeypatch.setitem(globals(), "SHIFT", 2.0)
    with pytest.raises(mj.ModelError, match="changed since the model was built"):
        mark(model)


def test_a_callback_is_refused():
    def welfare(a, p):
        return jax.pure_callback(np.sin, jax.ShapeDtypeStruct((), float), a)

    with pytest.raises(mj.ModelError, match="calls back to Python"):
        mark(build(true_utility=welfare))


def test_models_and_games_pickle():
    model = reduced(follow, lambda t, a, p: t - p["c"], mj.Finite([0, 1]), mj.Interval(0, 3), c=1.0)
    game = mj.Game.from_payoffs(np.eye(2), -np.eye(2))
    for given in (replace(model, choice=mj.Shocks(dist.Normal(0, 1))), game, mj.models.assessment()):
        loaded = pickle.loads(cloudpickle.dumps(given))
        assert type(loaded) is type(given) and loaded.params == given.params and mark(loaded) == mark(given)


@pytest.mark.slow
def test_the_catalogue_has_the_same_fingerprints_in_another_process_on_one_core():
    code = """
import misspec_jax as mj
from misspec_jax.problem.fingerprint import fingerprint
models = [getattr(mj.models, name)() for name in ("effort", "assessment", "monopolist", "trade", "effort_game")]
marks = [fingerprint(model.problem, model.params) for model in models]
"""
    exec(code, here := {})
    pin = "import os; hasattr(os, 'sched_setaffinity') and os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    command = [sys.executable, "-c", f"{pin}\n{code}\nprint(*marks)"]
    there = subprocess.check_output(command, text=True, env=os.environ | {"PYTHONHASHSEED": "7"}, timeout=300)
    assert there.split() == here["marks"]
