"""The integrals of exp(weight) inside and outside a set, each to a relative accuracy of its own.

The lines are cut at the set's boundary, and all sums are of logarithms, so one side may be e^-1000 of the other.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from .search import WHOLE, Function, Lines, Points, Values, along, between, crossings, highest

Sides = Float[np.ndarray, "... side"]  # Inside, then outside.

_NODES = (1 - np.cos(np.linspace(0, np.pi, 17))) / 2
_PANELS = {1: 256, 2: 8}
_TOLERANCE = {1: 1e-10, 2: 1e-6}
_NARROWEST = 1e-14
_MOST_PANELS = 4000  # On one line.


def _clenshaw_curtis(nodes: Values) -> Values:
    moments = [0 if k % 2 else 1 / (1 - k * k) for k in range(len(nodes))]
    return np.linalg.solve(np.polynomial.chebyshev.chebvander(2 * nodes - 1, len(nodes) - 1).T, moments)


_FINE, _COARSE = _clenshaw_curtis(_NODES), _clenshaw_curtis(_NODES[::2])


class Panels(NamedTuple):
    line: Lines
    low: Values
    high: Values
    log_mass: Sides
    log_error: Sides
    log_hidden: Sides  # What a peak between the nodes could hold.


class Masses(NamedTuple):
    inside: float  # Logarithms, not normalised.
    outside: float
    error: float  # In either of them.

    @property
    def total(self) -> float:
        return float(np.logaddexp(self.inside, self.outside))


_Integrand = Callable[[Lines, Float[np.ndarray, "panel node"]], Float[np.ndarray, "panel node side"]]


@np.errstate(divide="ignore", invalid="ignore")
def _measure(f: _Integrand, line: Lines, low: Values, high: Values) -> Panels:
    values = f(line, between(low, high, _NODES))
    top = np.nan_to_num(values.max(1), neginf=0)
    scaled, scale = np.exp(values - top[:, None]).swapaxes(1, 2), top + np.log(high - low)[:, None]
    mass, error = scaled @ _FINE, np.abs(scaled @ _FINE - scaled[..., ::2] @ _COARSE)
    error = np.where((high - low < _NARROWEST)[:, None], mass, error)
    drop = np.nan_to_num(np.abs(np.diff(values, axis=1)), nan=0, posinf=0)
    hidden = np.where(drop > 3, np.maximum(values[:, 1:], values[:, :-1]) + drop, -np.inf).max(1) - top
    return Panels(line, low, high, np.log(mass) + scale, np.log(error) + scale, hidden + scale)


def _by_line(line: Lines, logs: Sides) -> Sides:
    total = np.full((line.max() + 1, 2), -np.inf)
    np.logaddexp.at(total, line, logs)
    return total


def _refine(f: _Integrand, count: int, cuts: tuple[Lines, Values], dim: int, tolerance: float) -> Panels:
    """Halve panels until none matters to the error of its line. A total can shrink, so each is judged every time."""
    rows, columns = np.indices((count, _PANELS[dim] + 1)).reshape(2, -1)
    line, x = np.concatenate([rows, cuts[0]]), np.concatenate([columns / _PANELS[dim], cuts[1]])
    order = np.lexsort((x, line))
    line, x = line[order], x[order]
    at = np.flatnonzero((line[1:] == line[:-1]) & (x[1:] > x[:-1]))
    panels = _measure(f, line[at], x[at], x[at + 1])
    while True:
        total = _by_line(panels.line, panels.log_mass)
        allowed = total + np.log(tolerance + 1e-14 * np.abs(np.nan_to_num(total, neginf=0)))  # Logarithms round too.
        split = (np.maximum(panels.log_error, panels.log_hidden) > allowed[panels.line]).any(1)
        split &= (panels.high - panels.low >= _NARROWEST) & (np.bincount(panels.line) < _MOST_PANELS)[panels.line]
        if not split.any():
            return panels
        low, high = panels.low[split], panels.high[split]
        middle = (low + high) / 2
        halves = _measure(f, np.tile(panels.line[split], 2), np.append(low, middle), np.append(middle, high))
        panels = Panels(*(np.concatenate([old[~split], new]) for old, new in zip(panels, halves, strict=True)))


def _on_lines(weight: Function, margin: Function | None, leading: Points, dim: int) -> Panels:
    def f(line: Lines, x: np.ndarray) -> np.ndarray:
        middle = x[:, len(_NODES) // 2, None]
        inside = np.ones(middle.shape, bool) if margin is None else along(margin, leading[line], middle) >= 0
        return np.where(np.stack([inside, ~inside], -1), along(weight, leading[line], x)[..., None], -np.inf)

    cuts = (np.zeros(0, int), np.zeros(0)) if margin is None else crossings(margin, leading, dim)
    return _refine(f, len(leading), cuts, dim, _TOLERANCE[dim] / 100 ** (dim - 1))


def masses(weight: Function, margin: Function | None, dim: int) -> Masses:
    """The set is where `margin >= 0`, or everything."""
    if dim == 1:
        panels, lost = _on_lines(weight, margin, WHOLE, dim), None
    else:
        inner_errors: dict[tuple[float, float], Sides] = {}  # By the ends of the panel.

        def f(_: Lines, x: np.ndarray) -> np.ndarray:
            inner = _on_lines(weight, margin, x.reshape(-1, 1), dim)
            errors = _by_line(inner.line, inner.log_error).reshape(*x.shape, 2)
            errors = np.logaddexp.reduce(errors + np.log(np.outer(np.ptp(x, axis=1), _FINE))[..., None], axis=1)
            inner_errors.update(zip(zip(x[:, 0], x[:, -1], strict=True), errors, strict=True))
            return _by_line(inner.line, inner.log_mass).reshape(*x.shape, 2)

        # A small set, or a small hole in it, could lie between the first lines.
        turns = [] if margin is None else [highest(g, dim)[0][0, 0] for g in (margin, lambda x: -margin(x))]
        panels = _refine(f, 1, (np.zeros(len(turns), int), np.array(turns)), dim, _TOLERANCE[dim])
        lost = np.logaddexp.reduce([inner_errors[ends] for ends in zip(panels.low, panels.high, strict=True)])
    total, error = (_by_line(panels.line, logs)[0] for logs in (panels.log_mass, panels.log_error))
    error = error if lost is None else np.logaddexp(error, lost)
    return Masses(float(total[0]), float(total[1]), float(np.exp(error - np.nan_to_num(total, neginf=0)).sum()))


def quadrature(weight: Function) -> tuple[Points, Values]:
    """On an interval, nodes and probabilities for the distribution with density proportional to exp(weight)."""
    panels = _on_lines(weight, None, WHOLE, 1)
    nodes = between(panels.low, panels.high, _NODES).reshape(-1, 1)
    logs = weight(nodes) + np.log(np.outer(panels.high - panels.low, _FINE)).ravel()
    shares = np.exp(logs - logs.max())
    used = shares > 1e-18
    return nodes[used], shares[used] / shares.sum()
