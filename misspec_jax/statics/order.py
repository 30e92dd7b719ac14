"""`compare`: the stable equilibria at two parameter values, in the weak set order."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from ..equilibrium.results import Players
from ..equilibrium.solve import concrete_params, solve_now
from ..equilibrium.status import Stability, Status
from ..numerics.control import Care
from ..numerics.spaces import Params
from ..output.cells import show
from ..problem.choosers import Problem
from ..problem.game import Solvable
from .quantities import Asked, Quantities, evaluate, flat, read_quantities

Values = Float[np.ndarray, "equilibrium entry"]


@dataclass(frozen=True, repr=False)
class Comparison:
    """One set is higher if each of its points is above some point of the other, and each of the other's below one."""

    verdict: str  # That `after` is "higher", "lower", "equivalent" (both) or "unordered" (neither); or "unknown".
    before: Values
    after: Values
    reason: str = ""  # Why it is unknown.

    @property
    def rises(self) -> bool:
        return self.verdict in ("higher", "equivalent")

    @property
    def falls(self) -> bool:
        return self.verdict in ("lower", "equivalent")

    def __repr__(self) -> str:
        before, after = (", ".join(show(row.squeeze()) for row in x) for x in (self.before, self.after))
        return f"{self.verdict.capitalize()}: from {{{before}}} to {{{after}}}. {self.reason}".rstrip()


def _values(problem: Problem, setting: Care, of: Quantities, players: Players, p: Params) -> Any:
    return jax.vmap(lambda one: flat(evaluate(problem, setting, of, one, p)))(players)


def _stable_set(model: Solvable, params: Mapping[str, Any] | None, of: Quantities) -> tuple[Values, str]:
    p = concrete_params(model, params, "compare")
    plan, _, found = solve_now(model.problem, p)
    stability = np.asarray(found.players[0].stability)[: int(found.size)]
    values = np.asarray(model.problem.program(_values, plan.care, of)(found.players, p))[: len(stability)]
    values = values[stability == Stability.STABLE]
    doubts = {
        f"the status is {Status(int(found.status)).name}": found.status != Status.OK,
        "the stability of an equilibrium is undetermined": (stability == Stability.UNDETERMINED).any(),
        "no equilibrium is stable": not len(values),
        "a quantity is NaN": np.isnan(values).any(),
    }
    return values, next((doubt for doubt, applies in doubts.items() if applies), "")


def compare(
    model: Solvable, before: Mapping[str, Any] | None, after: Mapping[str, Any] | None, *, of: Asked = "action"
) -> Comparison:
    """How the stable equilibria move when the parameters go from `before` to `after`.

    `of` is as for `statics`. Vectors are compared entry by entry, and to a relative 1e-10.
    """
    (old, first), (new, second) = (_stable_set(model, params, read_quantities(of)) for params in (before, after))
    if first or second:
        return Comparison("unknown", old, new, f"Before, {first}." if first else f"After, {second}.")
    slack = 1e-10 * np.nan_to_num(np.abs(np.vstack([old, new])), posinf=0).max(0)

    def is_below(low: Values, high: Values) -> bool:
        pairs = (low[:, None] <= high + slack).all(-1)
        return bool(pairs.any(0).all() and pairs.any(1).all())

    verdicts = ("unordered", "lower"), ("higher", "equivalent")
    return Comparison(verdicts[is_below(old, new)][is_below(new, old)], old, new)
