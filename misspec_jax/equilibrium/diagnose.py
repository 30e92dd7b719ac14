"""Say what is wrong with a model in which a search or a survey met trouble."""

from collections import OrderedDict
from typing import Any

import jax
import jax.numpy as jnp

from ..numerics import distributions
from ..numerics.control import Care, care
from ..numerics.errors import ModelError
from ..numerics.expectation import integrate
from ..numerics.spaces import Params
from ..problem import lowering
from ..problem.choosers import ACTION, BELIEF
from ..problem.model import Model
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


def _points(model: Model, sighting: Sighting, p: Params) -> tuple[Any, Any]:
    return model.beliefs.point(sighting.points[BELIEF], p), model.actions.point(sighting.points[ACTION], p)


def _faults(model: Model, theta: Any, a: Any, p: Params) -> OrderedDict[str, Any]:
    """Each possible complaint, most specific first, and whether it applies at this point."""
    given, faults = model.primitives, OrderedDict[str, Any]()
    for name, arguments in (("truth", [a]), ("perceived", [theta, a])):
        if getattr(given, name):
            law = given.law(name, *arguments, p=p)
            faults[_INVALID % (name, type(law).__name__)] = ~distributions.is_valid(law)
    if given.utility:
        faults[_UNDEFINED % "`utility`"] = ~(given.number("utility", theta, a, p=p) < jnp.inf)
    else:
        law = given.law("perceived", theta, a, p=p)
        faults[_NAN_PAYOFF] = integrate(law, lambda y: jnp.isnan(given.number("payoff", a, y, p=p))) > 0
        faults[_NO_EXPECTATION] = ~(lowering.utility(given, theta, a, p) < jnp.inf)
    source = "`divergence`" if given.divergence else "The KL divergence of `perceived` from `truth`"
    faults[_UNDEFINED % source] = ~(lowering.divergence(given, theta, a, p) > -jnp.inf)
    return faults


def _undefined(model: Model, level: int, sighting: Sighting, p: Params) -> ModelError:
    theta, a = _points(model, sighting, p)
    with care(Care(level, audit=False)):
        faults = jax.jit(lambda *x: _faults(model, *x))(theta, a, p)
    message = next((m for m, applies in faults.items() if applies), "An objective is NaN at {}.")
    nested = " An `argmax` inside it also gives NaN if it fails." if "argmax" in model.problem.marks else ""
    return ModelError(message.format(f"a = {show(a)}, theta = {show(theta)}") + nested)


def _second_peak(model: Model, i: int, where: str = "") -> ModelError:
    chooser = model.problem.choosers[i]
    return ModelError(
        f"single_peaked=True is broken: the {chooser.goal} has a second local optimum over `{chooser.field}`{where}. "
        "Remove single_peaked, and the search will be global."
    )


def raise_for_probe(model: Model, level: int, probe: Probe, p: Params) -> None:
    for sighting in probe.undefined:
        if sighting.seen:
            raise _undefined(model, level, sighting, p)
    if probe.impossible:
        raise ModelError(
            "The KL divergence is infinite for every belief and action: `truth` has outcomes, or tails, that "
            "`perceived` rules out. Put them over the same outcomes, or widen `beliefs`."
        )
    for i, sighting in enumerate(probe.valleys):
        # A dip along a line through several dimensions need not be a second peak.
        if model.single_peaked and sighting.seen and model.problem.domains[i].is_interval:
            theta, a = _points(model, sighting, p)
            raise _second_peak(model, i, f" at theta = {show(theta)}" if i == ACTION else f" at a = {show(a)}")
    raise_for_flags(model, int(probe.flags))


def raise_for_flags(model: Model, flags: int) -> None:
    if flags & Flag.INVALID:
        raise ModelError(
            "The payoff or the divergence is NaN on a small part of `actions` and `beliefs`. Look for invalid "
            "parameters in `truth` and `perceived`, or a NaN in `payoff`, and narrow the spaces to exclude it."
        )
    if flags & Flag.NESTED_PEAK:
        raise ModelError(
            "An `argmax` inside the model was called with single_peaked=True, but its function has a second peak or "
            "is NaN somewhere in its space. Remove single_peaked there, or narrow that space."
        )
    for i in (ACTION, BELIEF):
        if model.single_peaked and flags & (Flag.SECOND_PEAK << i):
            raise _second_peak(model, i)
    if flags & Flag.INTEGRATION:
        raise ModelError(
            "The expectation of `payoff`, the KL divergence or a nested `argmax` does not converge under the finest "
            "rule: it may not exist. Check the tails, or give closed forms as `utility` and `divergence`."
        )
