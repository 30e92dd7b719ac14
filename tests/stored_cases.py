"""A sweep whose last points alone have three equilibria, one of them mixed, so that a store must grow for them."""

import jax
import numpy as np
import xarray as xr
from helpers import reduced

import misspec_jax as mj


def build(slope=1.0):
    return reduced(
        lambda theta, a, p: a * (theta - p["cost"]),
        lambda theta, a, p: theta - p["base"] - slope * p["feedback"] * a,
        mj.Finite([0, 1]),
        mj.Finite([0, 1]),
        cost=0.4,
        base=0.1,
        feedback=0.0,
    )


GRID = {"feedback": [0.0, 0.1, 0.2, 0.8], "base": np.linspace(0.05, 0.15, 5)}


def assert_same(found, expected):
    xr.testing.assert_identical(found, expected)
    assert list(found.data_vars) == list(expected.data_vars)
    assert {n: x.dtype for n, x in found.variables.items()} == {n: x.dtype for n, x in expected.variables.items()}


def assert_same_run(found, expected):
    names = ("status", "actions", "mean_action", "frequencies", "belief_mean", "belief_std", "belief_weights", "ess")
    for name in names:
        jax.tree.map(
            lambda x, y: np.testing.assert_array_equal(x, y, strict=True), getattr(found, name), getattr(expected, name)
        )
