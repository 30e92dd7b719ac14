"""`solve`: validate, search until nothing is left to try, and attach derivatives."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ..numerics.control import Care, is_traced
from ..numerics.errors import ModelError, require_float64
from ..numerics.spaces import Params
from ..problem.best_reply import require_best_replies
from ..problem.choosers import Problem
from ..problem.game import Game, Solvable
from ..problem.model import Model
from ..problem.parameters import override, still
from . import tabular
from .derivative import attach
from .diagnose import raise_for_flags, raise_for_probe
from .judge import Anchor, Found
from .pipeline import search
from .plan import FINE, MEDIUM_GRID, Plan, deepen, first_plan, needs_host, require_searchable
from .planning import plan_from, probe_finely, promised, wide_plan
from .results import Equilibria, Players, assemble, blank_unless
from .sets.exact import enumerate_exactly
from .sets.settle import settle
from .sets.site import Site

_CAPACITY = 8


def solve(model: Solvable, params: Mapping[str, Any] | None = None) -> Equilibria:
    """Every Berk-Nash equilibrium of a model or game, with `params` overriding some of its parameters.

    It works under `jit`, `vmap`, `grad`, `jacfwd` and `hessian`. With concrete parameters an invalid model raises,
    and a search that reports trouble is deepened. Under `jit` or `vmap` there is one search, suited to the model's
    own parameters, and `status` tells of both.
    """
    p = checked_params(model, params)
    problem, values = model.problem, still(p)
    if is_traced(values):
        plan, effort = outside_trace(_plan_ahead, problem, dict(model.params)), FINE
        found = _compiled_search(problem, plan, values, effort)
    else:
        plan, effort, found = outside_trace(solve_now, problem, values)
    finish = as_equilibria if is_traced(found) else partial(outside_trace, as_equilibria)
    result = finish(problem, plan, effort, found)
    if not is_traced(p):
        return replace(result, params=p)
    players = problem.program(_attach_all, plan.care)(result.stacked.players, found.anchors, p)
    return replace(result, stacked=assemble(players, problem.is_game))


def checked_params(model: Solvable, params: Mapping[str, Any] | None) -> dict[str, Any]:
    require_float64()
    if not isinstance(model, Model | Game):
        raise ModelError(
            f"Expected a Model or a Game, but got {model!r}. A catalogue entry must be called: mj.models.effort()."
        )
    require_searchable(model.problem)
    return override(model.params, params)


def concrete_params(model: Solvable, params: Mapping[str, Any] | None, verb: str) -> dict[str, Any]:
    if is_traced(p := checked_params(model, params)):
        raise ModelError(f"{verb} needs concrete parameters. Inside jit, vmap or grad, use solve.")
    return p


def outside_trace(function: Any, *arguments: Any) -> Any:
    """Run on concrete values even while the caller is being traced: each thread has its own trace."""
    if not is_traced(jnp.zeros(()) + 0):
        return function(*arguments)
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def validated_plan(problem: Problem, p: Params) -> Plan:
    problem.validate(p)
    if problem.is_wide:
        return wide_plan(problem)
    if (
        problem.is_bimatrix
        and not problem.marks
        and not any(a.beliefs.space or a.given.best_reply for a in problem.agents)
    ):
        return first_plan(problem, promised(problem), _CAPACITY)  # Two tables, in which there is nothing to survey.
    seen, level = probe_finely(problem, p)
    raise_for_probe(problem, level, seen, p)
    plan = plan_from(problem, [(seen, level)], _CAPACITY)
    require_best_replies(problem, plan.level, plan.resolution, p)
    return plan


def _plan_ahead(problem: Problem, defaults: Params) -> Plan:
    """There is no second try under a trace, so the one search is a careful one, unless speed was asked for."""
    if problem.is_wide:
        return wide_plan(problem)
    if is_traced(defaults):
        single = promised(problem) if problem.single_peaked else (False,) * len(problem.choosers)
        plan = first_plan(problem, single, _CAPACITY, resolution=MEDIUM_GRID, level=1)
    else:
        plan = plan_from(problem, [probe_finely(problem, defaults)], _CAPACITY)
    return plan if problem.single_peaked else replace(plan, careful=True)


def _compiled_search(problem: Problem, plan: Plan, p: Params, effort: int) -> Found:
    return problem.program(tabular.search, plan)(p) if problem.is_bimatrix else problem.program(search, plan)(p, effort)


def search_on_host(problem: Problem, plan: Plan, p: Params, found: Found | None = None) -> Found:
    site = Site(problem, plan, p)
    if problem.is_bimatrix:
        return enumerate_exactly(site)
    return settle(site, found or _compiled_search(problem, plan, p, FINE))


def solve_now(problem: Problem, p: Params) -> tuple[Plan, int, Found]:
    plan, effort = validated_plan(problem, p), FINE
    while True:
        found = search_on_host(problem, plan, p) if problem.is_bimatrix else _compiled_search(problem, plan, p, effort)
        if (deeper := deepen(problem, plan, effort, int(found.flags))) is None:
            break
        plan, effort = deeper
    if not problem.is_bimatrix and needs_host(problem, int(found.flags)):
        found = search_on_host(problem, plan, p, found)
    raise_for_flags(problem, int(found.flags))
    return plan, effort, found


def as_equilibria(problem: Problem, plan: Plan, effort: int, found: Found) -> Equilibria:
    return problem.program(_equilibria)(found, plan.resolution, effort)


def _equilibria(problem: Problem, found: Found, resolution: Array, effort: Array) -> Equilibria:
    players = blank_unless(jnp.arange(len(found.players[0].regular)) < found.size, found.players)
    return Equilibria(assemble(players, problem.is_game), found.size, found.status, found.coverage, resolution, effort)


def _attach_all(problem: Problem, setting: Care, players: Players, anchors: Anchor, p: Params) -> Players:
    return jax.vmap(lambda each, anchor: attach(problem, setting, each, anchor, p))(players, anchors)
