"""Nodes and weights for the expectation under a scalar distribution.

A continuous one is mapped to the real line, standardised, and compressed by asinh, so that one set of panels reaches
from the centre into the heaviest tails. Each kink or jump of the integrand becomes the edge of a panel.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import lax
from jaxtyping import Array, Bool, Float

from . import distributions
from .control import is_traced
from .distributions import Law, is_a
from .implicit import displacement
from .structure import degree, mark, open_closure, switches

Map = Callable[[Array], Array]

FINEST = 4  # Each level doubles the nodes of a continuous rule, and multiplies those of a count by 8.
mark_approximate = mark("approximate")
_NORMAL_EDGES = np.arcsinh([1.2, 2.4, 3.8, 5.5, 8, 12, 20, 34])
_EDGES = np.array([0.6, 1.2, 1.8, 2.4, 3.1, 4, 5.2, 7])
_HEAVY_EDGES = np.array([*_EDGES, 10, 15, 24, 42, 80, 140, 230])
_NEGLIGIBLE, _REMOTE = -600.0, -450.0  # Log weights: of a node that is dropped, and of one that must not matter.
_MOST_ENUMERATED = 2048
_CLEARANCE = 1e-6


class Rule(NamedTuple):
    nodes: Any  # Along a leading axis.
    weights: Float[Array, " node"]
    remote: Bool[Array, " node"] | None = None  # Nodes that matter only if the integral diverges.

    @property
    def is_remote(self) -> Bool[Array, " node"]:
        return jnp.zeros(self.weights.shape, bool) if self.remote is None else self.remote


def joined(rules: Sequence[Rule], shares: Any) -> Rule:
    """The rule for a mixture."""
    scaled = [Rule(own.nodes, own.weights * shares[k], own.is_remote) for k, own in enumerate(rules)]
    return jax.tree.map(lambda *x: jnp.concatenate(x), *scaled)


def rule(law: Law, f: Callable[[Array], Any], level: int, normal_order: int = 20) -> Rule:
    """A rule for the expectation of `f`, which is inspected for branches."""
    if is_a(law, distributions.Structured):
        return law.rule(f, level)
    if (probabilities := distributions.table(law)) is not None:
        return Rule(jnp.arange(len(probabilities)), probabilities)
    if distributions.is_discrete(law):
        return _counts(law, level)
    if not distributions.is_a(law, dist.Normal):
        return between(law, f, level)
    branches = switches(lambda z: f(law.loc + law.scale * z), jnp.zeros(()))
    if branches is None and (level < 2 or normal_order < 20):
        z, weights = np.polynomial.hermite_e.hermegauss(normal_order + level * max(normal_order**2 // 20, 1))
        standard = Rule(mark_approximate(z), jnp.asarray(weights / weights.sum()))
    else:
        standard = _panels(dist.Normal(), branches, level)
    return standard._replace(nodes=law.loc + law.scale * standard.nodes)


def between(law: Law, f: Callable[[Array], Any], level: int, low: Any = None, high: Any = None) -> Rule:
    """The part of a continuous law from `low` to `high`. The weights sum to its probability."""
    if is_a(law, distributions.MIXTURES):
        parts = [between(part, f, level, low, high) for part in distributions.components(law)]
        return joined(parts, law.mixing_distribution.probs)
    branches = switches(lambda y: (f(y), distributions.log_density(law, y)), jnp.zeros(()))
    return _panels(law, branches, level, low, high)


def count_window(level: int) -> int:
    return 64 * 8**level


def _counts(law: Law, level: int) -> Rule:
    low, high = distributions.bounds(law)
    if low is not None and high is not None and not is_traced((low, high)) and high - low < _MOST_ENUMERATED:
        nodes = jnp.arange(int(low), int(high) + 1)
        logs, factor = distributions.split_mass(law, nodes)
        return Rule(nodes, jnp.exp(logs) * factor)
    size = count_window(level)
    mean = (distributions.moments(law, 1) or (0.0,))[0]
    first = jnp.maximum(jnp.nan_to_num(mean, posinf=0) - size // 2, -jnp.inf if low is None else low)
    nodes = mark_approximate(lax.stop_gradient(first).astype(int) + jnp.arange(size))
    logs, factor = distributions.split_mass(law, nodes)
    return Rule(jnp.where(logs > _NEGLIGIBLE, nodes, nodes[jnp.argmax(logs)]), _weights(logs) * factor, logs < _REMOTE)


def _weights(logs: Array) -> Array:
    return jnp.where(logs > _NEGLIGIBLE, jnp.exp(jnp.where(logs > _NEGLIGIBLE, logs, 0)), 0)


def centre_and_spread(law: Law) -> tuple[Array, Array]:
    base = getattr(law, "base_dist", law)
    centre, spread = getattr(base, "loc", 0.0), getattr(base, "scale", 1.0)
    if hasattr(law, "loc") and hasattr(law, "scale"):
        return law.loc, law.scale
    mean, variance = distributions.moments(law, 2) or (jnp.nan, jnp.nan)
    known = jnp.isfinite(mean) & jnp.isfinite(jnp.sum(jnp.asarray(variance)))
    return jnp.where(known, mean, centre), jnp.where(known, jnp.sqrt(jnp.sum(jnp.asarray(variance))), spread)


def _chart(law: Law) -> tuple[Map, Map, np.ndarray]:
    """An increasing map from the real line onto the support, its inverse, and the panels' edges above 0."""
    if is_a(law, dist.TransformedDistribution):
        (chart, inverse, edges), move = _chart(law.base_dist), distributions.transform(law)
        sign = jnp.sign(lax.stop_gradient(move(chart(jnp.ones(()))) - move(chart(jnp.zeros(())))))
        return lambda t: move(chart(sign * t)), lambda y: sign * inverse(move.inv(y)), edges
    low, high = distributions.bounds(law)
    centre, spread = lax.stop_gradient(centre_and_spread(law))
    if low is None and high is None:
        edges = _NORMAL_EDGES if isinstance(law, dist.Normal) else _HEAVY_EDGES
        return lambda t: centre + spread * jnp.sinh(t), lambda y: jnp.arcsinh((y - centre) / spread), edges

    def distance(gap: Array) -> Array:
        return lax.stop_gradient(jnp.where(gap > 0, gap, spread))

    def stretch(t: Array, width: Array) -> Array:
        return jnp.clip(jnp.minimum(width, 1) * jnp.sinh(t), -230, 230)

    def shrink(x: Array, width: Array) -> Array:
        return jnp.arcsinh(x / jnp.minimum(width, 1))

    if low is None or high is None:
        end, sign = jnp.asarray(low if high is None else high), 1 if high is None else -1
        gap = distance(sign * (centre - end))
        return (
            lambda t: end + sign * gap * jnp.exp(sign * stretch(t, spread / gap)),
            lambda y: shrink(sign * jnp.log(sign * (y - end) / gap), spread / gap),
            _EDGES,
        )
    below, above = distance(centre - low), distance(high - centre)
    odds, width = jnp.log(below / above), spread / below + spread / above
    return (
        lambda t: low + (high - low) * jax.nn.sigmoid(odds + stretch(t, width)),
        lambda y: shrink(jnp.log((y - low) / (high - y)) - odds, width),
        _EDGES,
    )


def locate(law: Law, y: Array) -> tuple[Array, Bool[Array, ""], Bool[Array, ""]]:
    """`y`, or the centre if `y` is not strictly inside a continuous support; and whether it is below, or above."""
    low, high = distributions.bounds(law)
    below, above = y <= (-jnp.inf if low is None else low), y >= (jnp.inf if high is None else high)
    return jnp.where(below | above, lax.stop_gradient(_chart(law)[0](jnp.zeros(()))), y), below, above


def _subdivide(edges: np.ndarray, parts: int) -> np.ndarray:
    return np.interp(np.arange((len(edges) - 1) * parts + 1) / parts, np.arange(len(edges)), edges)


def _panels(law: Law, branches: Map | None, level: int, low: Any = None, high: Any = None) -> Rule:
    chart, inverse, half = _chart(law)
    fixed = _subdivide(np.concatenate([-half[::-1], [0], half]), 2**level)
    edges = jnp.asarray(fixed)
    if branches is not None:
        if degree(jax.make_jaxpr(branches)(jnp.zeros(()))) <= 1:
            roots = _roots_of_lines(branches, chart, inverse, half[-1])
        else:
            roots = _roots(lambda t: branches(chart(t)), _subdivide(fixed, 2), 2 ** (level + 1))
        # A panel of no width still has a derivative, and its nodes could fall on the wrong side of a jump.
        crowded = (jnp.abs(edges[:, None] - roots) < _CLEARANCE).any(1) & (fixed > fixed[0])
        edges = jnp.sort(jnp.concatenate([edges + 2 * _CLEARANCE * crowded, roots]))

    def place(end: Array) -> Array:
        inner, below, above = locate(law, end)
        return jnp.where(below, fixed[0], jnp.where(above, fixed[-1], jnp.clip(inverse(inner), fixed[0], fixed[-1])))

    if low is not None or high is not None:
        first, last = fixed[0] if low is None else place(low), fixed[-1] if high is None else place(high)
        near = jnp.minimum(1e-12, (last - first) / 3)
        edges = jnp.where(edges <= first + near, first, jnp.where(edges >= last - near, last, edges))
    t, sizes, nodes, logs = _fill(law, chart, edges, level)
    remote = (logs < _REMOTE) | (jnp.abs(t) > half[-2] + 0.5 * np.diff(half)[-1])
    return Rule(nodes, _weights(logs) * sizes, remote)


def outward(law: Law, y: Array, level: int) -> tuple[Array, Array, Bool[Array, ""]]:
    """For the tail from `y` away from the centre: weights, the log densities that they weigh, and whether it is up."""
    chart, inverse, _ = _chart(law)
    start = inverse(y)
    # The panels shrink to the distance over which the density falls by a factor of e.
    decay = lax.stop_gradient(jnp.abs(jax.grad(lambda t: _charted(law, chart, t)[1])(lax.stop_gradient(start))))
    steps = _subdivide(np.array([0, *_HEAVY_EDGES[:-2]]), 2**level) / jnp.fmax(decay, 1)
    _, sizes, _, logs = _fill(law, chart, start + jnp.where(start > 0, steps, -steps), level, -jnp.inf)
    return jnp.abs(sizes), logs, start > 0


def _charted(law: Law, chart: Map, t: Array) -> tuple[Array, Array]:
    """The outcome at `t`, and the log density of `t`."""
    y, slope = jax.jvp(chart, (t,), (jnp.ones_like(t),))
    return y, distributions.log_density(law, y) + jnp.log(slope)


def _fill(law: Law, chart: Map, edges: Array, level: int, least: float = _NEGLIGIBLE) -> tuple[Array, ...]:
    """Gauss-Legendre points on each panel: their places, weights, outcomes and log densities."""
    x, w = np.polynomial.legendre.leggauss(8 if level < 2 else 14)
    x, w = (x + 1) / 2, w / 2
    if level >= 2:  # Crowding the nodes toward the edges integrates a root such as sqrt(y - kink) as well.
        x, w = x**2 * (3 - 2 * x), w * 6 * x * (1 - x)
    widths = jnp.diff(edges)[:, None]
    t = (edges[:-1, None] + widths * x).ravel()
    node = jax.vmap(lambda t: _charted(law, chart, t))
    # Where a node underflows or rounds onto the end of the support, its derivatives would be NaN.
    logs = lax.stop_gradient(node(t)[1])
    live = jnp.isfinite(logs) & (logs > least)
    nodes, logs = node(jnp.where(live, t, 0))
    return t, (widths * w).ravel(), mark_approximate(nodes), jnp.where(live, mark_approximate(logs), -jnp.inf)


def _roots_of_lines(f: Map, chart: Map, inverse: Map, reach: float) -> Float[Array, " root"]:
    centre = lax.stop_gradient(chart(jnp.zeros(())))
    values, slopes = jax.jvp(f, (centre,), (jnp.ones(()),))
    found = jnp.abs(inverse(lax.stop_gradient(centre - values / slopes))) < reach
    return jnp.where(found, inverse(centre - jnp.where(found, values, 0) / jnp.where(found, slopes, 1)), -reach)


def _crossings(f: Map, points: Float[Array, " point"], most: int) -> tuple[Float[Array, " most"], Bool[Array, " most"]]:
    """The first sign changes of a scalar function between sorted points, by bisection, and which of them are real."""
    values = jax.vmap(f)(points)
    above = values > 0
    changes = (above[1:] != above[:-1]) & ~jnp.isnan(values[1:] + values[:-1])
    hits = changes & (jnp.cumsum(changes) == np.arange(1, most + 1)[:, None])
    cells, found = jnp.argmax(hits, 1), hits.any(1)

    def halve(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        same = (jax.vmap(f)(middle) > 0) == above[cells]
        return jnp.where(same, middle, ends[0]), jnp.where(same, ends[1], middle)

    return jnp.where(found, lax.fori_loop(0, 50, halve, (points[cells], points[cells + 1]))[0], 0), found


def _roots(f: Map, grid: np.ndarray, most: int) -> Float[Array, " root"]:
    """Up to `most` sign changes of each entry of `f`, differentiable. Spare slots hold the grid's first point."""
    call, inputs = open_closure(jax.make_jaxpr(f)(jnp.zeros(())))
    still = lax.stop_gradient(inputs)

    def of_entry(entry: Array) -> Array:
        def value(t: Array) -> Array:
            return call(still, t)[entry]

        def slope(t: Array) -> Array:
            return jax.jvp(value, (t,), (jnp.ones(()),))[1]

        def attach(t: Array, found: Array) -> Array:
            moves = found & (slope(t) != 0) & jnp.isfinite(slope(t))
            step = displacement(lambda v, q: call(q[2], q[0] + v[0])[q[1]][None], moves[None], (t, entry, inputs))
            return jnp.where(found, t + step[0], grid[0])

        # Two roots in one cell, as around a narrow band, have a turning point between them.
        turns, _ = _crossings(slope, jnp.asarray(grid), most)
        return jax.vmap(attach)(*_crossings(value, jnp.sort(jnp.concatenate([grid, turns])), most))

    return jax.vmap(of_entry)(jnp.arange(len(jax.eval_shape(f, jnp.zeros(()))))).ravel()
