"""From primitives to choosers: derive the expected payoff U(theta, a) and the divergence K(theta, a)."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from ..numerics import distributions, structure
from ..numerics.ascent import Scalar
from ..numerics.control import Care, care
from ..numerics.distributions import Law
from ..numerics.divergence import kl
from ..numerics.domain import Domain, Point
from ..numerics.errors import ModelError
from ..numerics.expectation import integrate
from ..numerics.spaces import Params
from .choosers import ACTION, BELIEF, Chooser, Problem, Profile
from .parameters import Lookup, still
from .primitives import Primitives, blame, require_same_outcomes, trace

MOST_COORDINATES = 200
MOST_POINTS = 10_000


def _or_nan(value: Scalar, *laws: Law) -> Scalar:
    return value + sum(jnp.where(distributions.is_valid(law), 0, jnp.nan) for law in laws)


def expected_payoff(given: Primitives, law: Law, a: Any, p: Params) -> Scalar:
    return _or_nan(integrate(law, lambda y: given.number("payoff", a, y, p=p)), law)


def utility(given: Primitives, theta: Any, a: Any, p: Params) -> Scalar:
    if given.utility is not None:
        return given.number("utility", theta, a, p=p)
    return expected_payoff(given, given.law("perceived", theta, a, p=p), a, p)


def true_payoff(given: Primitives, theta: Any, a: Any, p: Params) -> Scalar:
    if given.truth is None or given.payoff is None:
        return jnp.array(jnp.nan)
    return expected_payoff(given, given.law("truth", a, p=p), a, p)


def divergence(given: Primitives, theta: Any, a: Any, p: Params) -> Scalar:
    if given.divergence is not None:
        return given.number("divergence", theta, a, p=p)
    truth, perceived = given.law("truth", a, p=p), given.law("perceived", theta, a, p=p)
    require_same_outcomes(truth, perceived)
    return _or_nan(kl(truth, perceived), truth, perceived)


def _domain(given: Primitives, name: str, p: Params) -> Domain:
    space = getattr(given, name)
    with blame(name):
        domain = space.domain(Lookup(p))
    if domain.dim > MOST_COORDINATES or max(domain.levels) > MOST_POINTS:
        raise ModelError(
            f"`{name}` is too large: the limits are {MOST_COORDINATES} coordinates and {MOST_POINTS:,} points. "
            "Use an Interval for a fine grid."
        )
    space.validate(Lookup(p), name)
    return domain


def lower(given: Primitives, params: Params, single_peaked: bool) -> Problem:
    defaults = {name: jnp.asarray(value) for name, value in still(params).items()}
    actions, beliefs = _domain(given, "actions", defaults), _domain(given, "beliefs", defaults)

    def in_coordinates(f: Callable[..., Any]) -> Callable[[Point, Point, Params], Any]:
        # Jitted so that the user's code is traced once, and each transformation of it is cached.
        return jax.jit(lambda t, u, p: f(given, given.beliefs.point(t, p), given.actions.point(u, p), p))

    gain, misfit, reward = in_coordinates(utility), in_coordinates(divergence), in_coordinates(true_payoff)

    as_written = in_coordinates(_as_written)

    def act(u: Point, profile: Profile, p: Params) -> Scalar:
        return profile[BELIEF].average(lambda t: gain(t, u, p))

    def fit(t: Point, profile: Profile, p: Params) -> Scalar:
        return -profile[ACTION].average(lambda u: misfit(t, u, p))

    def welfare(profile: Profile, p: Params) -> Scalar:
        return profile[ACTION].average(lambda u: reward(profile[BELIEF].atoms[0], u, p))

    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, float), defaults)
    arguments = (jax.ShapeDtypeStruct((beliefs.dim,), float), jax.ShapeDtypeStruct((actions.dim,), float), shapes)
    with care(Care(0, audit=False)):
        whole = trace(lambda *x: (misfit(*x), gain(*x), reward(*x)), *arguments)
        written = trace(as_written, *arguments)
    marks, varying = frozenset(structure.marks(whole)), [not beliefs.is_finite, not actions.is_finite]
    return Problem(
        choosers=(
            Chooser("actions", "utility" if given.utility else "payoff", given.actions, actions, act),
            Chooser("beliefs", "divergence", given.beliefs, beliefs, fit),
        ),
        welfare=welfare,
        written=lambda choices, p: as_written(choices[BELIEF], choices[ACTION], p),
        single_peaked=single_peaked,
        roughness=structure.JUMPY if "cliff" in marks else structure.roughness(written, varying),
        marks=marks,
        footprint=structure.largest_array(whole),
    )


def _as_written(given: Primitives, theta: Any, a: Any, p: Params) -> list[Any]:
    """What the user's own functions return, without the library's guards around them."""
    laws = [given.law(name, *x, p=p) for name, x in (("truth", [a]), ("perceived", [theta, a])) if getattr(given, name)]
    numbers = [given.number(name, theta, a, p=p) for name in ("utility", "divergence") if getattr(given, name)]
    if given.payoff and laws:
        numbers.append(given.number("payoff", a, distributions.example(laws[0]), p=p))
    return [x for x in jax.tree.leaves((laws, numbers)) if isinstance(x, jax.Array)]
