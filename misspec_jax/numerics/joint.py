"""One list of nodes and weights for outcomes that are drawn in turn, each by a rule that suits the later ones."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import lax
from jaxtyping import Array

from . import distributions
from .distributions import Law, is_a, weigh
from .errors import ModelError
from .quadrature import Rule, joined, rule
from .structure import degree, sealed

Values = Mapping[Any, Array]
Step = tuple[Any, Callable[[Values], Law]]  # A name, and the law of that outcome given earlier ones.

MOST_NODES = 4_000_000


def require_few(nodes: int) -> None:
    if nodes > MOST_NODES:
        raise ModelError(
            f"An integral over the parts of Stages needs more than {MOST_NODES:,} nodes to converge. Use fewer parts, "
            "merge a Hidden part into the law of what is seen, or give closed forms as `utility` and `divergence`."
        )


def opaque(*trees: Any) -> Array:
    """In a trace, a smooth function of the leaves that is no polynomial. It stands for an integral that takes them."""
    return sealed(lambda leaves: sum(map(jnp.sum, leaves), jnp.zeros(())))(jax.tree.leaves(trees))


def _outline(steps: Sequence[Step], f: Callable[[Values], Any], y: Values) -> Any:
    """Has the degree and the branches, in `y`, of the expectation of `f` over the steps, and none of a rule's own."""
    if not steps:
        return f(y)
    (name, given), later = steps[0], steps[1:]
    law = distributions.unwrap(given(y))

    def after(x: Array) -> Any:
        return _outline(later, f, {**y, name: x})

    if is_a(law, dist.Normal):
        return opaque(law.scale), after(jnp.asarray(law.loc + law.scale, float))
    if (table := distributions.table(law)) is not None and table.ndim == 1:
        return opaque(law), jax.vmap(after)(jnp.arange(len(table)))
    return opaque(law), after(distributions.example(law) + 1)


def _single(x: Array) -> Rule:
    return Rule(x[None], jnp.ones(1))


def _degree(law: Law, f: Callable[[Array], Any]) -> float:
    return degree(jax.make_jaxpr(f)(distributions.example(law)))


def _of_part(law: Law, f: Callable[[Array], Any], level: int, order: int) -> Rule:
    law = distributions.unwrap(law)
    if is_a(law, dist.Delta):
        return _single(jnp.asarray(law.v, float))
    if (power := _degree(law, f)) == 0:
        return _single(distributions.example(law))
    is_table = distributions.table(law) is not None and not distributions.shape(law)
    if (
        power <= (1 if distributions.shape(law) else 2)
        and not is_table
        and (known := distributions.moments(law, power))
    ):
        mean = known[0] + jnp.where(jnp.isfinite(known[0]), 0, jnp.nan)
        if known[1] is None:
            return _single(mean)
        # Three points have any mean and variance, and unlike two are smooth where the variance is 0.
        variance = known[1][0] + jnp.where(jnp.isfinite(known[1][0]), 0, jnp.nan)
        step = lax.stop_gradient(jnp.where(variance > 0, jnp.sqrt(3 * variance), 1))
        return Rule(
            mean + step * np.array([-1, 0, 1]), jnp.array([0, 1, 0]) + jnp.array([0.5, -1, 0.5]) * variance / step**2
        )
    if is_a(law, distributions.MIXTURES) and not law.batch_shape:
        parts = [_of_part(part, f, level, order) for part in distributions.components(law)]
        return joined(parts, law.mixing_distribution.probs)
    if is_a(law, dist.TransformedDistribution):
        base = _of_part(law.base_dist, lambda z: f(distributions.transformed(law, z)), level, order)
        return base._replace(nodes=jax.vmap(lambda z: distributions.transformed(law, z))(base.nodes))
    if not distributions.shape(law):
        return rule(law, f, level, order)
    scalars, assemble = distributions.factor(law)

    def whole(z: Values) -> Array:
        return assemble([z[k] for k in range(len(scalars))])

    steps = [(k, lambda _, scalar=scalar: scalar) for k, scalar in enumerate(scalars)]
    product = _walk(steps, lambda z: f(whole(z)), level, order)
    return product._replace(nodes=jax.vmap(whole)(product.nodes))


def _walk(steps: Sequence[Step], f: Callable[[Values], Any], level: int, order: int) -> Rule:
    so_far = Rule({}, jnp.ones(1), jnp.zeros(1, bool))
    for k, (name, given) in enumerate(steps):

        def extend(before: Rule, k: int = k, name: Any = name, given: Callable[[Values], Law] = given) -> Rule:
            y, law = before.nodes, given(before.nodes)
            own = _of_part(law, lambda x: _outline(steps[k + 1 :], f, {**y, name: x}), level, order)
            weights = weigh(before.weights, own.weights + jnp.where(distributions.is_valid(law), 0, jnp.nan))
            earlier = jax.tree.map(lambda x: jnp.broadcast_to(x, (len(weights), *x.shape)), y)
            return Rule({**earlier, name: own.nodes}, weights, before.is_remote | own.is_remote)

        so_far = jax.tree.map(lambda x: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]), jax.vmap(extend)(so_far))
        require_few(len(so_far.weights))
    return so_far


def joint_rule(steps: Sequence[Step], f: Callable[[Values], Any], level: int, beside: int = 0) -> Rule:
    """Nodes are dicts. A weight is NaN where a law is invalid.

    Args:
        f: The integrand, or any function with its degree and branches.
        beside: The dimension of any integral that this one lies in, or that lies in this one.
    """

    def count_dimensions() -> None:
        nonlocal beside
        y: dict[Any, Array] = {}
        for k, (name, given) in enumerate(steps):
            law = given(y)
            power = _degree(law, lambda x, k=k, name=name: _outline(steps[k + 1 :], f, {**y, name: x}))
            if power > 2 and not distributions.is_discrete(law):
                beside += math.prod(distributions.shape(law))
            y[name] = distributions.example(law)

    jax.eval_shape(count_dimensions)
    # Past two dimensions, the fine levels must keep to Gauss-Hermite rules, which an order below 20 asks for.
    return _walk(steps, f, level, 20 if beside <= 2 else min(19, int(10_000 ** (1 / beside))))
