"""Expectations: exact from moments or sums where possible, and otherwise by quadrature that is checked."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import lax
from jaxtyping import Array, Float

from . import distributions
from .censored import Censored
from .control import Care, care, is_traced, take
from .distributions import Law, weigh
from .errors import ModelError, require_float64
from .joint import require_few
from .quadrature import FINEST, Rule, rule
from .stages import Stages
from .structure import degree, largest_array

Integrand = Callable[[Any], Any]

ACCURACY = 1e-9  # What two successive levels must agree to.
MOST_DIMENSIONS = 8
_MOST_NODES = 20_000_000
_MOST_SQUARED = 2_000


def expect(distribution: Law, f: Integrand) -> Array:
    """The expectation of `f(y)`, differentiable in the distribution's parameters and all that `f` depends on.

    `f` takes one outcome, which for `Stages` is a dict, and may return an array. If the expectation does not exist, or
    no rule reaches it, an eager call raises and a traced one gives NaN.
    """
    require_float64()
    if not isinstance(distribution, dist.Distribution):
        raise ModelError(f"expect needs a NumPyro distribution, but got {type(distribution).__name__}.")
    invalid = jnp.where(distributions.is_valid(distribution), 0, jnp.nan)
    if care.value.level is not None:  # Inside a model, where the solver compares levels itself.
        return integrate(distribution, f) + invalid

    def at(level: int) -> Float[Array, "2 ..."]:
        with care(Care(level)):
            return _integrate(distribution, lambda y: jnp.asarray(f(y), float), level)

    def checked(level: int) -> Array:
        (coarse, _), (value, size) = at(level), at(level + 1)
        agreed = (jnp.abs(value - coarse) <= ACCURACY * size) | (value == coarse)
        return (value + invalid) * jnp.where(agreed, 1, jnp.nan)

    for level in range(1, FINEST):
        value = jax.jit(checked, static_argnums=0)(level)
        settled = lax.stop_gradient(value)
        if is_traced(settled) or not jnp.isnan(settled).any():
            return value
    raise ModelError(
        "expect failed: the expectation does not exist or converges too slowly, "
        "the function is NaN for some outcomes, or the distribution's parameters are invalid."
    )


def integrate(law: Law, f: Integrand) -> Array:
    """The expectation at the current level of care; NaN if its absolute value diverges."""
    return _integrate(law, lambda y: jnp.asarray(f(y), float), care.value.level)[0]


def is_defined(law: Law) -> Array:
    """Whether its parameters are valid; for Stages, those of each part wherever the earlier parts fall."""
    if not isinstance(law, Stages):
        return distributions.is_valid(law)
    return ~jnp.isnan(law.rule_over(list(law.parts), lambda _: (), care.value.level).weights).any()


def over_stages(law: Stages, f: Integrand, outline: Integrand, level: int, beside: int = 0) -> tuple[Array, Array]:
    """As `_integrate`, by a rule that is made for `outline`: a function with the degree and the branches of `f`."""
    nodes = law.rule(outline, level, beside)
    if len(nodes.weights) > 1:
        require_few(
            len(nodes.weights) * largest_array(jax.make_jaxpr(lambda y: f(law.filled(y)))(take(nodes.nodes, 0)))
        )
    return _by_rule(nodes, jax.vmap(lambda y, _: f(law.filled(y)), out_axes=-1)(nodes.nodes, nodes.weights), level)


def over_censored(law: Censored, f: Integrand, at_ends: Array, level: int) -> tuple[Array, Array]:
    """As `_integrate`, for a continuous law, with the values at its atoms given along a last axis."""
    nodes = law.rule(f, level)
    inside = jax.vmap(f, out_axes=-1)(nodes.nodes[: -len(law.ends)])
    return _by_rule(nodes, jnp.concatenate([inside, at_ends], -1), level)


def _integrate(law: Law, f: Integrand, level: int) -> Any:
    """The expectation of `f`, and a size against which to judge its error."""
    law = distributions.unwrap(law)
    if isinstance(law, Stages):
        return over_stages(law, f, f, level)
    if isinstance(law, dist.Delta):
        return (value := f(jnp.asarray(law.v, float))), jnp.abs(value)
    if distributions.table(law) is None or distributions.shape(law):
        order = degree(jax.make_jaxpr(f)(distributions.example(law)))
        if order == 0:
            return (value := f(distributions.example(law))), jnp.abs(value)
        if order == 2 and (size := math.prod(distributions.shape(law))) > _MOST_SQUARED:
            raise ModelError(
                f"A function of degree 2 in {size:,} outcomes is past the limit of {_MOST_SQUARED:,}. Give its "
                "expectation in closed form, as `utility` or `divergence`."
            )
        if order <= 2 and (known := distributions.moments(law, order)) is not None:
            return (value := _from_moments(f, *known)), jnp.abs(value)
    if isinstance(law, Censored) and not distributions.is_discrete(law):
        # Apart from the nodes, a fixed bound has no tangent to meet an infinite slope, such as a square root's at 0.
        return over_censored(law, f, jnp.stack([f(end) for end in law.ends.values()], -1), level)
    if isinstance(law, distributions.MIXTURES) and not law.batch_shape:
        parts = jnp.array([_integrate(part, f, level) for part in distributions.components(law)])
        return weigh(law.mixing_distribution.probs, jnp.moveaxis(parts, 0, -1)).sum(-1)
    if isinstance(law, dist.TransformedDistribution):
        return _integrate(law.base_dist, lambda z: f(distributions.transformed(law, z)), level)
    return _from_rules(law, f, level)


def _from_moments(f: Integrand, mean: Array, spread: Array | None) -> Array:
    value, exists = f(mean), jnp.isfinite(mean).all()
    if spread is not None:
        hessian = jax.jacfwd(jax.jacfwd(lambda y: f(y.reshape(mean.shape))))(mean.ravel())
        value += (hessian * (jnp.diag(spread) if spread.ndim == 1 else spread)).sum((-1, -2)) / 2
        exists &= jnp.isfinite(spread).all()
    return value + jnp.where(exists, 0, jnp.nan)


def _from_rules(law: Law, f: Integrand, level: int) -> tuple[Array, Array]:
    """Integrate over independent scalars, one inside another."""
    parts, assemble = distributions.factor(law)
    count = len(parts)
    order = min(20, int(10_000 ** (1 / count)))
    typical = [(distributions.moments(part, 1) or (1.0,))[0] for part in parts[1:]]
    typical = [jnp.nan_to_num(x).astype(distributions.example(law).dtype) for x in typical]

    def sums(known: list[Array], nodes_so_far: int) -> tuple[Array, Array, Array, Array]:
        """The integrals of f, |f|, |f| over remote nodes, and 1."""
        if len(known) == count:
            value = f(assemble(known))
            return value, jnp.abs(value), jnp.zeros_like(value), jnp.ones(())
        nodes, weights, remote = rule(
            parts[len(known)], lambda y: f(assemble([*known, y, *typical[len(known) :]])), level, order
        )
        if nodes_so_far * len(nodes) > _MOST_NODES or (count > MOST_DIMENSIONS and remote is not None):
            raise ModelError(
                f"An integral over {count} outcomes needs more than {_MOST_NODES:,} nodes. Give it in closed form, as "
                "`utility` or `divergence`, or take `expect` over the one combination of outcomes that matters."
            )
        value, size, tail, mass = jax.vmap(lambda y: sums([*known, y], nodes_so_far * len(nodes)), out_axes=-1)(nodes)
        tail = tail if remote is None else jnp.where(remote, size, tail)
        value, size, tail, mass = (weigh(weights, x).sum(-1) for x in (value, size, tail, mass))
        return value, size, tail, mass

    return _judged(*sums([], 1), level=level)


def _by_rule(nodes: Rule, values: Float[Array, "... node"], level: int) -> tuple[Array, Array]:
    terms = values, jnp.abs(values), jnp.where(nodes.is_remote, jnp.abs(values), 0), 1.0
    return _judged(*(weigh(nodes.weights, x).sum(-1) for x in terms), level=level)


def _judged(value: Array, size: Array, tail: Array, mass: Array, *, level: int) -> tuple[Array, Array]:
    diverges = tail > ACCURACY * size
    # Probability that a rule misses may be missed by the next one too. Scaling by the level makes them disagree.
    missed = lax.stop_gradient(jnp.where(jnp.abs(mass - 1) > 1e-6, jnp.abs(mass - 1), 0))
    blur = jnp.where(missed > 0, missed * (level + 1) * lax.stop_gradient(jnp.where(size > 0, size, 1)), 0)
    return value + blur + jnp.where(diverges, jnp.nan, 0), size
