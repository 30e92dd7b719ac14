"""`solve`: validate, search until nothing is left to try, and attach derivatives."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ..numerics.control import Care, is_traced
from ..numerics.errors import ModelError, require_float64
from ..numerics.spaces import Params
from ..problem.best_reply import require_best_reply
from ..problem.choosers import Problem
from ..problem.model import Model
from ..problem.parameters import Lookup, override, still
from .derivative import attach
from .diagnose import raise_for_flags, raise_for_probe
from .judge import Anchor
from .pipeline import search
from .plan import FINE, MEDIUM_GRID, Plan, deepen, first_plan, method
from .planning import plan_from, probe_finely, promised
from .results import Equilibria, Equilibrium, blank_unless

_CAPACITY = 8


def solve(model: Model, params: Mapping[str, Any] | None = None) -> Equilibria:
    """Every Berk-Nash equilibrium of `model`, with `params` overriding some of its parameters.

    It works under `jit`, `vmap`, `grad`, `jacfwd` and `hessian`. With concrete parameters an invalid model raises,
    and a search that reports trouble is deepened. Under `jit` or `vmap` there is one search, suited to the model's
    own parameters, and `status` tells of both.
    """
    p = checked_params(model, params)
    problem, values = model.problem, still(p)
    if is_traced(values):
        plan = outside_trace(_plan_ahead, model)
        result, anchors, _ = problem.program(_equilibria, plan)(values, FINE)
    else:
        plan, result, anchors = outside_trace(_solve_now, model, values)
    if not is_traced(p):
        return result
    return replace(result, stacked=problem.program(_attach_all, plan.care)(result.stacked, anchors, p))


def checked_params(model: Model, params: Mapping[str, Any] | None) -> dict[str, Any]:
    require_float64()
    if not isinstance(model, Model):
        raise ModelError(f"Expected a Model, but got {model!r}. A catalogue entry must be called: mj.models.effort().")
    return override(model.params, params)


def outside_trace(function: Any, *arguments: Any) -> Any:
    """Run on concrete values even while the caller is being traced: each thread has its own trace."""
    if not is_traced(jnp.zeros(()) + 0):
        return function(*arguments)
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def validated_plan(model: Model, p: Params) -> Plan:
    for chooser in model.problem.choosers:
        chooser.space.validate(Lookup(p), chooser.field)
    method(model.problem, Plan(promised(model.problem), True, _CAPACITY))  # Refuses what is too large.
    seen, level = probe_finely(model.problem, p)
    raise_for_probe(model, level, seen, p)
    plan = plan_from(model.problem, [(seen, level)], _CAPACITY)
    require_best_reply(model.primitives, model.problem, plan.level, plan.resolution, p)
    return plan


def _plan_ahead(model: Model) -> Plan:
    """There is no second try under a trace, so the one search is a careful one, unless speed was asked for."""
    problem, defaults = model.problem, model.params
    if is_traced(dict(defaults)):
        single = promised(problem) if problem.single_peaked else (False, False)
        plan = first_plan(problem, single, _CAPACITY, resolution=MEDIUM_GRID, level=1)
    else:
        plan = plan_from(problem, [probe_finely(problem, dict(defaults))], _CAPACITY)
    return plan if problem.single_peaked else replace(plan, careful=True)


def _solve_now(model: Model, p: Params) -> tuple[Plan, Equilibria, Anchor]:
    plan, effort = validated_plan(model, p), FINE
    while True:
        result, anchors, flags = model.problem.program(_equilibria, plan)(p, effort)
        if (deeper := deepen(model.problem, plan, effort, int(flags))) is None:
            raise_for_flags(model, int(flags))
            return plan, result, anchors
        plan, effort = deeper


def _equilibria(problem: Problem, plan: Plan, p: Params, effort: Array) -> tuple[Equilibria, Anchor, Array]:
    found = search(problem, plan, p, effort)
    stacked = blank_unless(jnp.arange(plan.capacity) < found.size, found.judged.equilibrium)
    settings = map(jnp.asarray, (int(method(problem, plan).coverage), plan.resolution, effort))
    return Equilibria(stacked, found.size, found.status, *settings), found.judged.anchor, found.flags


def _attach_all(problem: Problem, setting: Care, stacked: Equilibrium, anchors: Anchor, p: Params) -> Equilibrium:
    return jax.vmap(lambda equilibrium, anchor: attach(problem, setting, equilibrium, anchor, p))(stacked, anchors)
