"""Echenique and Li: an evaluator who misjudges a group's ability learns how productive its effort is."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..equilibrium.results import Equilibrium
from ..equilibrium.solve import solve
from ..equilibrium.status import Stability, Status
from ..numerics.argmax import argmax
from ..numerics.errors import ModelError
from ..numerics.spaces import Box, Interval, Params, Product
from ..problem.agent import Belief
from ..problem.choosers import Problem
from ..problem.model import Model
from ..problem.parameters import Lookup, convert, override, unknown, with_defaults
from .assessment_assumptions import check_assumptions
from .assessment_economy import Economy, presets

if TYPE_CHECKING:
    import pandas as pd

Function = Callable[..., Array]

_LEAST = 1e-9  # At an intensity of 0 there is no signal.
_DEFAULTS = dict(lambda_E=1.0, lambda_A=0.5, delta=0.4, c=1.5, kappa=4.0, productivity=1.5, misperception=0.1)
_LIMITS = dict(ability=0.0, min_belief=0.2, max_belief=2.5, max_effort=100.0)
_BY_GROUP = ("shares", "productivity", "misperception", "ability", "market_misperception")


def _outcomes(_: Problem, economy: Economy, found: Equilibrium, p: Params) -> dict[str, Array]:
    actions, beliefs = Belief(found.actions, found.weights), Belief(found.beliefs, found.belief_weights)
    return actions.expect(lambda action: beliefs.expect(lambda beta: economy.outcomes(beta, action, Lookup(p))))


@dataclass(frozen=True, kw_only=True, eq=False)
class Assessment(Model):
    economy: Economy

    def _params(self, params: Mapping[str, Any] | None) -> Params:
        return Lookup({name: jnp.asarray(x) for name, x in override(self.params, params).items()})

    def outcomes(self, equilibrium: Equilibrium, p: Mapping[str, Any] | None) -> dict[str, Array]:
        """The paper's quantities at an equilibrium of the parameters `p`. It serves as `of` in `statics`."""
        return self.problem.program(_outcomes, self.economy)(equilibrium, dict(self._params(p)))

    def best_assessment(self, belief: Any, params: Mapping[str, Any] | None = None) -> Array:
        """h(beta), on all of [0, 1]."""
        p = self._params(params)

        def best(beta: Array) -> Array:
            return argmax(lambda h: self.economy.evaluator(beta, h, p), Interval(0, 1))

        by_group = p["productivity"].ndim and not self.economy.is_blind
        return jnp.vectorize(best, signature="(group)->()" if by_group else None)(jnp.asarray(belief, float))

    def disparities(
        self, first: Mapping[str, Any], second: Mapping[str, Any], params: Mapping[str, Any] | None = None
    ) -> dict[str, Array]:
        """The outcomes under `second` less those under `first`, each at its least distorted stable equilibrium."""

        def least_distorted(own: Mapping[str, Any]) -> dict[str, Array]:
            found = solve(self, p := {**(params or {}), **own})
            stable = [self.outcomes(x, p) for x in found if x.stability == Stability.STABLE]
            if found.status != Status.OK or not stable:
                raise ModelError(f"With {dict(own)} there is no sure stable equilibrium: {found.heading}.")
            return min(stable, key=lambda x: float(jax.lax.stop_gradient(x["belief_distortion"]).max()))

        return jax.tree.map(jnp.subtract, least_distorted(second), least_distorted(first))

    def assumptions(self, params: Mapping[str, Any] | None = None) -> "pd.DataFrame":
        """Whether each part of Assumptions 1 to 5 holds on a grid, and if not, where it fails."""
        return check_assumptions(self.economy, self._params(params), solve(self, params))


def _group_params(values: dict[str, Any]) -> tuple[dict[str, Any], tuple[int, ...]]:
    shapes = {values[name].shape for name in _BY_GROUP if name in values} - {()}
    if len(shapes) > 1 or any(len(shape) > 1 for shape in shapes):
        raise ModelError(f"Each of {', '.join(_BY_GROUP)} must be a number, or a list with an entry for each group.")
    if not shapes:
        return values, ()
    (shape,) = shapes
    values = {"shares": np.full(shape, 1 / shape[0]), **values}
    if not (values["shares"] > 0).all() or abs(np.broadcast_to(values["shares"], shape).sum() - 1) > 1e-6:
        raise ModelError("The 'shares' must be positive and sum to 1.")
    return {name: np.broadcast_to(x, shape) if name in _BY_GROUP else x for name, x in values.items()}, shape


def assessment(
    *,
    preset: str = "linear_quadratic",
    output: Function | None = None,
    effort_cost: Function | None = None,
    assessment_cost: Function | None = None,
    evaluator_value: Function | None = None,
    market_value: Function | None = None,
    policy: str = "sighted",
    misspecification: str = "baseline",
    groups: list[str] | None = None,
    single_peaked: bool = False,
    extra_params: Mapping[str, Any] | None = None,
    **params: Any,
) -> Assessment:
    """The action is the intensity of assessment h, and the belief is the productivity beta of effort.

    A worker puts in the effort a that maximises h * output - effort_cost. The evaluator sees the output with
    precision h, overrates ability by `misperception`, and maximises evaluator_value - assessment_cost.

    Args:
        preset: "linear_quadratic" or "power", for the functions that are not given.
        output, evaluator_value, market_value: r, v_E and v_M, as functions of (a, beta, p).
        effort_cost, assessment_cost: c and kappa, as functions of (a, p) and (h, p).
        policy: With several groups, "sighted" for a belief about each, or "blind" for one about all.
        misspecification: "baseline", "first_order" or "double", as in section 6.
        groups: Their names. There are several if `shares`, `productivity` or `misperception` is a list.
        extra_params: Parameters that your functions need.
    """
    for given, known, kind in (
        (policy, ("sighted", "blind"), "policy name"),
        (misspecification, ("baseline", "first_order", "double"), "misspecification"),
    ):
        if given not in known:
            raise unknown(given, known, kind)
    (work, upkeep), own = presets(preset)
    if "gamma" in params and "gamma" not in {**own, **(extra_params or {})}:
        raise ModelError('The parameter gamma belongs to preset="power".')
    optional = {name: params[name] for name in ("shares", "market_misperception") if name in params}
    values, shape = _group_params(
        convert(with_defaults(params, **{**_DEFAULTS, **_LIMITS, **own, **optional, **(extra_params or {})}))
    )
    if groups is not None and (len(groups),) != shape:
        raise ModelError("`groups` needs a name for each entry of 'shares', 'productivity' or 'misperception'.")
    r, cost = output or (lambda a, beta, p: beta * a), effort_cost or work
    economy = Economy(
        output=r,
        effort_cost=cost,
        assessment_cost=assessment_cost or upkeep,
        evaluator_value=evaluator_value
        or (
            lambda a, beta, p: (p["lambda_E"] + p["delta"] * p["lambda_A"]) * r(a, beta, p) - p["lambda_A"] * cost(a, p)
        ),
        market_value=market_value or (lambda a, beta, p: p["delta"] * r(a, beta, p)),
        is_concave=single_peaked or (output is None and effort_cost is None),
        is_blind=policy == "blind",
        misspecification=misspecification,
    )
    size = () if economy.is_blind else shape
    beliefs = (Box if size else Interval)(
        *(lambda p, end=end: p[end] + np.zeros(size) for end in ("min_belief", "max_belief"))
    )
    intensities, rows = Interval(_LEAST, 1), [*_BY_GROUP, *Economy.BY_GROUP, *["belief", "market_belief"] * len(size)]
    return Assessment(
        truth=economy.truth,
        perceived=economy.perceived,
        utility=economy.utility,
        true_utility=economy.true_utility,
        actions=Product(assessment=intensities, attributed=beliefs) if misspecification == "double" else intensities,
        beliefs=beliefs,
        params=values,
        labels=dict.fromkeys(rows, groups) if groups else {},
        single_peaked=single_peaked,
        economy=economy,
    )
