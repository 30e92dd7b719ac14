"""Say what is wrong with a model in which a search or a survey met trouble."""

from collections import OrderedDict
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from ..numerics.control import Care, care, take
from ..numerics.errors import ModelError
from ..numerics.expectation import integrate, is_defined
from ..numerics.spaces import Params
from ..problem.agent import divergence, utility
from ..problem.choice import Rule
from ..problem.choosers import Problem
from ..problem.mixtures import Mixture, Profile, pure
from ..problem.primitives import SIGNAL, Primitives
from .status import Flag
from .survey import Probe, Sighting
from .tables import show

_INVALID = "`%s` gives invalid %s parameters at {}. Narrow the spaces, or change the formula, to keep them valid."
_UNDEFINED = "%s is NaN or unbounded at {}. Narrow the spaces, or define it there with jnp.where."
_NAN_PAYOFF = "`payoff` is NaN for some outcomes at {}. Narrow the spaces, or define it with jnp.where."
_NO_EXPECTATION = (
    "The expectation of `payoff` under `perceived` does not exist at {}: its tails are too heavy or it is infinite. "
    "Bound the payoff, or use a distribution with thinner tails."
)
_BAD_RULE = "`choice` gives NaN, an action outside `actions`, or probabilities that are not valid, at {}."
_IMPOSSIBLE = (
    "The KL divergence is infinite for every belief and action: `truth` has outcomes, or tails, that "
    "`perceived` rules out. Put them over the same outcomes, or widen `beliefs`."
)


def _faults(given: Primitives, theta: Any, a: Any, p: Params) -> OrderedDict[str, Any]:
    """Each possible complaint, most specific first, and whether it applies at this point."""
    faults = OrderedDict[str, Any]()
    for name, arguments in (("truth", [a]), ("perceived", [theta, a])):
        if getattr(given, name):
            law = given.law(name, *arguments, p=p)
            faults[_INVALID % (name, type(law).__name__)] = ~is_defined(law)
    if given.utility:
        faults[_UNDEFINED % "`utility`"] = ~(given.number("utility", theta, a, p=p) < jnp.inf)
    elif given.has_payoff:
        law = given.outcome(theta, a, p)
        faults[_NAN_PAYOFF] = integrate(law, lambda y: jnp.isnan(given.number("payoff", a, y, p=p))) > 0
        faults[_NO_EXPECTATION] = ~(utility(given, theta, a, p) < jnp.inf)
    source = "`divergence`" if given.divergence else "The KL divergence of `perceived` from `truth`"
    faults[_UNDEFINED % source] = ~(divergence(given, theta, a, p) > -jnp.inf)
    return faults


def _situation(problem: Problem, seat: int, sighting: Sighting, p: Params) -> tuple[Mixture, Profile, Params]:
    profile = tuple(map(pure, map(jnp.asarray, sighting.points)))
    return problem.held(seat, profile), problem.plays(profile, p), p


def _places(problem: Problem, seat: int, sighting: Sighting, p: Params) -> tuple[Any, Any, Any]:
    """Each `theta`, `a` and `p` that an agent's functions meet at a sighting."""
    agent = problem.agents[seat]
    with care(Care(0, audit=False)):
        return agent.everywhere(
            lambda t, us, p: (agent.beliefs.point(t, p), agent.action(us, p), p),
            *_situation(problem, seat, sighting, p),
        )


def _undefined(problem: Problem, seat: int, level: int, sighting: Sighting, p: Params) -> ModelError:
    agent, places = problem.agents[seat], _places(problem, seat, sighting, p)
    with care(Care(level, audit=False)):
        faults = jax.jit(jax.vmap(partial(_faults, agent.given)))(*places)
        own = agent.faults(*_situation(problem, seat, sighting, p))
    otherwise = _BAD_RULE if isinstance(problem.choices[seat], Rule) else "An objective is NaN at {}."
    message, at = next(((m, where.argmax()) for m, where in (faults | own).items() if where.any()), (otherwise, 0))
    theta, a, seen = take(places, at)
    named = {"theta": theta} if message in (_BAD_RULE, *own) else {"a": a, "s": seen.get(SIGNAL), "theta": theta}
    where = ", ".join(f"{name} = {show(value)}" for name, value in named.items() if value is not None)
    nested = " An `argmax` inside it also gives NaN if it fails." if "argmax" in problem.marks else ""
    return ModelError(message.format(where) + nested)


def _second_peak(problem: Problem, i: int, where: str = "") -> ModelError:
    given = problem.agents[problem.choosers[i].seat].given
    acts = i < len(problem.agents)
    goal, field = ("utility" if given.utility else "payoff", "actions") if acts else ("divergence", "beliefs")
    return ModelError(
        f"single_peaked=True is broken: the {goal} has a second local optimum over `{field}`{where}. "
        "Remove single_peaked, and the search will be global."
    )


def raise_for_probe(problem: Problem, level: int, probe: Probe, p: Params) -> None:
    seats, players = [chooser.seat for chooser in problem.choosers], len(problem.agents)
    for seat, sighting in zip(seats, probe.undefined, strict=True):
        with problem.agents[seat].blamed():
            if sighting.seen:
                raise _undefined(problem, seat, level, sighting, p)
    for i, (seat, sighting) in enumerate(zip(seats, probe.valleys, strict=True)):
        with problem.agents[seat].blamed():
            if probe.impossible[i] and i >= players:
                raise ModelError(_IMPOSSIBLE)
            # A dip along a line through several dimensions need not be a second peak.
            if problem.single_peaked and sighting.seen and problem.domains[i].is_interval:
                theta, a, _ = take(_places(problem, seat, sighting, p), 0)
                where = f" at theta = {show(theta)}" if i < players and theta is not None else f" at a = {show(a)}"
                raise _second_peak(problem, i, where)
    raise_for_flags(problem, int(probe.flags))


def raise_for_flags(problem: Problem, flags: int) -> None:
    if flags & Flag.INVALID:
        rule = any(isinstance(choice, Rule) for choice in problem.choices)
        raise ModelError(
            "The payoff or the divergence is NaN on a small part of `actions` and `beliefs`. Look for invalid "
            "parameters in `truth` and `perceived`, or a NaN in `payoff`, and narrow the spaces to exclude it."
            + (f" Or {_BAD_RULE.format('some mixed belief')}" if rule else "")
        )
    if flags & Flag.NESTED_PEAK:
        raise ModelError(
            "An `argmax` inside the model was called with single_peaked=True, but its function has a second peak or "
            "is NaN somewhere in its space. Remove single_peaked there, or narrow that space."
        )
    for i, chooser in enumerate(problem.choosers):
        with problem.agents[chooser.seat].blamed():
            if problem.single_peaked and flags & (Flag.SECOND_PEAK << i):
                raise _second_peak(problem, i)
    if flags & Flag.INTEGRATION:
        raise ModelError(
            "The expectation of `payoff`, the KL divergence or a nested `argmax` does not converge under the finest "
            "rule: it may not exist. Check the tails, or give closed forms as `utility` and `divergence`."
        )
