"""A check of Echenique and Li's Assumptions 1 to 5, on grids. A limit at infinity is judged from far points."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..equilibrium.results import Equilibria
from ..equilibrium.status import Stability, Status
from ..numerics.argmax import argmax
from ..numerics.spaces import Interval, Params
from .assessment_economy import Economy

if TYPE_CHECKING:
    import pandas as pd

_POINTS, _ROUNDING = 25, 1e-9
_FAR, _NEAR_ONE = np.array([1e6, 1e12]), 1 - np.array([1e-6, 1e-12])


def _slope(f: Callable[..., Any], *arguments: int) -> Callable[..., Any]:
    for argument in arguments:
        f = jax.jacfwd(f, argument)
    return f


def _vanishes(f: Callable[[Array], Array], typical: Array) -> Array:
    return jnp.abs(f(jnp.zeros(()))) <= _ROUNDING * jnp.abs(typical).max()


def _fits(columns: list[Array], values: Array) -> tuple[Array, Array]:
    """The least-squares coefficients, and where the fit is exact."""
    design = jnp.stack([x.ravel() for x in columns], 1)
    coefficients = jnp.linalg.lstsq(design, values.ravel())[0]
    return coefficients, jnp.abs(design @ coefficients - values.ravel()).reshape(values.shape) <= _ROUNDING * jnp.abs(
        values
    ).max()


def _conditions(economy: Economy, p: Params) -> dict[tuple[str, str], tuple[Array, dict[str, Array]]]:
    """By assumption and statement: where it holds, and the variables at those places."""
    each = jnp.vectorize
    r, v = (lambda a, beta, f=f: 1.0 * f(a, beta, p) for f in (economy.output, economy.evaluator_value))
    c, kappa = (lambda x, f=f: 1.0 * f(x, p) for f in (economy.effort_cost, economy.assessment_cost))
    beta = jnp.linspace(p["min_belief"], p["max_belief"], _POINTS)
    h = jnp.linspace(0.02, 0.98, _POINTS)[:, None]
    with_zeros = economy.effort(jnp.append(0, h)[:, None], jnp.append(0, beta), p)
    a, outputs = with_zeros[1:, 1:], each(r)(with_zeros, jnp.append(0, beta))
    best = jax.vmap(lambda b: argmax(lambda h: economy.evaluator(b, h, p), Interval(0, 1)))(jnp.append(0, beta))
    big_r, by_h, by_a, far = outputs[1:, 1:], {"h": h, "beta": beta}, {"a": a, "beta": beta}, _FAR[:, None]
    c1, c2, c3 = (each(_slope(c, *[0] * n))(a) for n in (1, 2, 3))
    k1, k2 = (each(_slope(kappa, *[0] * n))(h) for n in (1, 2))

    def slope(f: Callable[..., Any], *arguments: int, at: Any = a) -> Array:
        return each(_slope(f, *arguments))(at, beta)

    def maps(name: str, x: Array) -> dict[str, Any]:
        edges = jnp.append(x[0], x[:, 0])
        return {
            f"{name} is 0 if h or beta is": (jnp.abs(edges) <= _ROUNDING * jnp.abs(x).max(), {}),
            f"{name} rises in h": (jnp.diff(x, axis=0)[:, 1:] > 0, by_h),
            f"{name} rises in beta": (jnp.diff(x, axis=1)[1:] > 0, by_h),
        }

    def concave(name: str, f: Callable[..., Any]) -> dict[str, Any]:
        return {
            f"{name} is concave in a": (slope(f, 0, 0) * a <= _ROUNDING * jnp.abs(slope(f, 0)), by_a),
            f"{name} has increasing differences": (slope(f, 0, 1) > 0, by_a),
            f"{name} rises in a at 0": (slope(f, 0, at=0.0) > 0, {"beta": beta}),
        }

    def grows(f: Callable[[Array], Array], places: np.ndarray) -> Array:
        near, distant = each(f)(places)
        return (distant > 1.2 * near) | (near == jnp.inf)

    (first, second, _), is_linear = _fits([each(r)(a, beta), -each(c)(a), jnp.ones_like(a)], each(v)(a, beta))
    gains = big_r[:, 1:] - big_r[:, :1]
    ratios = slope(r, 0, at=far) / each(_slope(c, 0))(far)
    parts = {
        "1(i)": maps("a", with_zeros),
        "1(ii)": maps("R", outputs)
        | {"R has increasing differences": (jnp.diff(jnp.diff(outputs, axis=0), axis=1) > 0, by_h)},
        "1(iii)": {
            "h(0) is 0": (best[0] <= _ROUNDING, {}),
            "h(beta) is inside (0, 1)": ((best[1:] > 0) & (best[1:] < 1), {"beta": beta}),
            "h(beta) rises": (jnp.diff(best) > 0, {"beta": beta}),
        },
        "3(i)": {
            "c is rising and convex": ((c1 > 0) & (c2 > 0), {"a": a}),
            "c'(0) is 0": (_vanishes(_slope(c, 0), c1), {}),
            "c' grows without bound": (grows(_slope(c, 0), _FAR), {}),
        },
        "3(ii)": {
            "kappa is rising and convex": ((k1 > 0) & (k2 > 0), {"h": h}),
            "kappa'(0) is 0": (_vanishes(_slope(kappa, 0), k1), {}),
            "kappa' grows without bound toward 1": (grows(_slope(kappa, 0), _NEAR_ONE), {}),
        },
        "3(iii)": concave("r", r)
        | {
            "r is 0 if a or beta is": ((each(r)(0.0, beta) == 0) & (each(r)(a, 0.0) == 0), by_a),
            "r_a / c' tends to 0": ((1.2 * ratios[1] < ratios[0]) | (ratios[1] == 0), {"beta": beta}),
        },
        "3(iv)": concave("v_E", v) | {"v_E rises in a and beta": ((slope(v, 0) > 0) & (slope(v, 1) > 0), by_a)},
        "4(i)": {
            "r is beta * a": (jnp.abs(big_r - beta * a) <= _ROUNDING * beta * a, by_a),
            "c''' is from 0 to c''^2 / c'": (jnp.abs(c3 * c1 - c2**2 / 2) <= (0.5 + _ROUNDING) * c2**2, {"a": a}),
        },
        "4(ii)": {"v_E is lambda_1 r - lambda_2 c": (is_linear & (first > 0) & (second >= -_ROUNDING * first), by_a)},
        "5": {
            "R is g1(beta) g2(h) + g3(h)": (
                jnp.abs(gains * gains[-1, -1] - gains[:, -1:] * gains[-1]) <= 1e-7 * gains[-1, -1] ** 2,
                {"h": h, "beta": beta[1:]},
            ),
            "g1 and g2 rise": ((jnp.diff(big_r[-1]) > 0).all() & (jnp.diff(gains[:, -1]) > 0).all(), {}),
        },
    }
    return OrderedDict(((part, statement), x) for part, own in parts.items() for statement, x in own.items())


def check_assumptions(economy: Economy, p: Params, found: Equilibria) -> "pd.DataFrame":
    import pandas as pd

    baseline, failures = replace(economy, misspecification="baseline"), {}
    for (part, statement), (holds, places) in jax.device_get(jax.jit(lambda: _conditions(baseline, p))()).items():
        at = np.unravel_index(np.argmin(holds), holds.shape)
        where = ", ".join(f"{name} = {np.broadcast_to(x, holds.shape)[at]:.4g}" for name, x in places.items())
        failures.setdefault(part, []).extend([statement + f" (at {where})" * bool(where)] * (not holds.all()))
    crosses = found.status == Status.OK and all(
        x.isolated and x.stability != Stability.UNDETERMINED and x.regular for x in found
    )
    failures["2"] = ["the belief map crosses the diagonal strictly"] * (not crosses)
    rows = {part: (not failed, "; ".join(failed)) for part, failed in sorted(failures.items())}
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="assumption"), pd.Index(["holds", "fails"]))
