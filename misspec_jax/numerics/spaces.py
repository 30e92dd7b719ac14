"""Spaces of actions and beliefs, each a chart from unit coordinates to the user's points."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from .control import is_traced
from .domain import Domain, Point, join
from .errors import ModelError

Params = Mapping[str, Array]
Given = Any | Callable[[Params], Any]  # Numbers, or a function of the parameters that returns them.


def _resolve(given: Given, p: Params) -> Any:
    """A float64 array; a NumPy one where possible, so that constants can be checked even while tracing."""
    value = given(p) if callable(given) else given
    try:
        return jnp.asarray(value, float) if is_traced(value) else np.asarray(value, float)
    except (TypeError, ValueError) as error:
        raise ModelError(f"A space is made of real numbers, in arrays of one shape, but got {value!r}.") from error


class Space(ABC):
    """A set to choose from. Its bounds or points may be functions of the parameters `p`."""

    requirement = ""

    @abstractmethod
    def domain(self, p: Params) -> Domain: ...

    @abstractmethod
    def point(self, u: Point, p: Params) -> PyTree:
        """The user's point at unit coordinates `u`."""

    @abstractmethod
    def coordinates(self, point: PyTree, p: Params) -> Point:
        """The inverse of `point`, for points of the space."""

    def flatten(self, point: PyTree) -> Float[Array, " entry"]:
        return jnp.ravel(point)

    def comparable(self, points: Any, p: Params) -> Any:
        """Flattened points, on a scale on which distances are finite."""
        return points

    def log_volume(self, u: Point, p: Params) -> Array:
        """How much the chart stretches volume at `u`, up to a constant."""
        return jnp.zeros(())

    def is_valid(self, p: Params) -> Bool[Array, ""] | np.bool_:
        return np.True_

    def describe(self, p: Params) -> str:
        return repr(self)

    def validate(self, p: Params, field: str = "") -> None:
        valid = self.is_valid(p)
        if not is_traced(valid) and not valid:
            raise ModelError(f"{field and f'`{field}`: '}{self.describe(p)} is not valid. {self.requirement}")

    def _validate_constants(self, *given: Given) -> None:
        if not any(map(callable, given)):
            self.domain({})
            self.validate({})


class Finite(Space):
    """A list of numbers, or of vectors of one length."""

    requirement = "Its points must be finite and distinct."

    def __init__(self, points: Given):
        self.points = points
        self._validate_constants(points)

    def domain(self, p: Params) -> Domain:
        points = _resolve(self.points, p)
        if points.ndim == 0 or points.size == 0:
            raise ModelError("Finite is empty: give it a list of at least one point, such as Finite([0, 1]).")
        return Domain((len(points),))

    def point(self, u: Point, p: Params) -> Array:
        return jnp.asarray(_resolve(self.points, p))[u[0].astype(int)]

    def coordinates(self, point: Array, p: Params) -> Point:
        points = _resolve(self.points, p)
        return jnp.argmin(jnp.abs(points - point).reshape(len(points), -1).sum(1)).astype(float)[None]

    def is_valid(self, p: Params) -> Bool[Array, ""] | np.bool_:
        points = _resolve(self.points, p)
        xp = points.__array_namespace__()
        rows = points.reshape(len(points), -1)
        rows = rows[xp.lexsort(rows.T)]
        return xp.isfinite(rows).all() & (rows[1:] != rows[:-1]).any(1).all()

    def describe(self, p: Params) -> str:
        return f"Finite({np.array2string(_resolve(self.points, p), threshold=12, separator=', ')})"


class Box(Space):
    """Arrays with `low <= x <= high` in every entry."""

    requirement = "Bounds must be finite, with low below high. For no limit, use a bound that cannot bind."

    def __init__(self, low: Given, high: Given):
        self.low, self.high = low, high
        self._validate_constants(low, high)

    def _bounds(self, p: Params) -> tuple[Any, Any, tuple[int, ...]]:
        low, high = _resolve(self.low, p), _resolve(self.high, p)
        if (low.shape != high.shape and low.ndim and high.ndim) or 0 in (low.size, high.size):
            raise ModelError(f"Box needs non-empty bounds of one shape, but got {low.shape} and {high.shape}.")
        return low, high, low.shape or high.shape

    def domain(self, p: Params) -> Domain:
        return Domain((0,) * math.prod(self._bounds(p)[2]))

    def point(self, u: Point, p: Params) -> Array:
        low, high, shape = self._bounds(p)
        u = u.reshape(shape)
        # Both ends are met exactly, which low + u * (high - low) does not do.
        return u * high if not is_traced(low) and not low.any() else (1 - u) * low + u * high

    def coordinates(self, point: Array, p: Params) -> Point:
        low, high, _ = self._bounds(p)
        return jnp.ravel((point - low) / (high - low))

    def is_valid(self, p: Params) -> Bool[Array, ""] | np.bool_:
        low, high, _ = self._bounds(p)
        return ((low < high) & (low > -np.inf) & (high < np.inf)).all()

    def describe(self, p: Params) -> str:
        low, high, _ = self._bounds(p)
        shown = (x.tolist() if x.size <= 12 else np.array2string(np.asarray(x), threshold=12) for x in (low, high))
        return "{}({}, {})".format(type(self).__name__, *shown)


class Interval(Box):
    """Numbers with `low <= x <= high`."""

    def domain(self, p: Params) -> Domain:
        if shape := self._bounds(p)[2]:
            raise ModelError(f"Interval needs scalar bounds, but got shape {shape}. Use Box for a vector.")
        return Domain((0,))


class _Sized(Space):
    smallest = 1

    def __init__(self, n: int):
        if not isinstance(n, Integral) or n < self.smallest:
            raise ModelError(f"{type(self).__name__} needs a whole number of at least {self.smallest}, but got {n!r}.")
        self.n = int(n)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.n})"


class Simplex(_Sized):
    """Vectors of `n` probabilities."""

    smallest = 2

    def domain(self, p: Params) -> Domain:
        return Domain((0,) * self.n, simplexes=((0, self.n),))

    def point(self, u: Point, p: Params) -> Array:
        return u

    def coordinates(self, point: Array, p: Params) -> Point:
        return point


class PositiveDefinite(_Sized):
    """Covariance matrices of size `n`, charted by log standard deviations and partial correlations."""

    _LOG_REACH = math.log(1e9)
    _CORRELATION_REACH = 1 - 1e-6
    _FLOOR = 1e-12  # The least eigenvalue of a correlation matrix, which keeps a Cholesky factor within reach.
    _STRETCH = 4.0  # Puts most of the chart at moderate scales.

    def domain(self, p: Params) -> Domain:
        dim = self.n * (self.n + 1) // 2
        return Domain((0,) * dim, unbounded=tuple(range(dim)), sizes=tuple(range(self.n)))

    def point(self, u: Point, p: Params) -> Float[Array, "n n"]:
        n, signed = self.n, 2 * u - 1
        scales = jnp.exp(self._LOG_REACH * jnp.sinh(self._STRETCH * signed[:n]) / math.sinh(self._STRETCH))
        partial = jnp.zeros((n, n)).at[np.tril_indices(n, -1)].set(self._CORRELATION_REACH * signed[n:])
        unexplained = jnp.cumprod(1 - partial**2, axis=1) / (1 - partial**2)
        factor = scales[:, None] * (partial + jnp.eye(n)) * jnp.sqrt(unexplained)
        return (1 - self._FLOOR) * factor @ factor.T + self._FLOOR * jnp.diag(scales**2)

    def log_volume(self, u: Point, p: Params) -> Array:
        # Each entry of the lower triangle depends only on the scales and on correlations that come before it.
        rows, columns = np.tril_indices(self.n, -1)
        entries = np.concatenate([np.arange(self.n), rows]), np.concatenate([np.arange(self.n), columns])
        return jnp.log(jnp.abs(jnp.diag(jax.jacfwd(lambda u: self.point(u, p)[entries])(u)))).sum()

    def coordinates(self, point: Array, p: Params) -> Point:
        scales = jnp.sqrt(jnp.diag(point))
        factor = jnp.linalg.cholesky(
            (point / scales / scales[:, None] - self._FLOOR * np.eye(self.n)) / (1 - self._FLOOR)
        )
        partial = factor / jnp.sqrt(1 - jnp.cumsum(factor**2, axis=1) + factor**2)
        logs = jnp.arcsinh(jnp.log(scales) / self._LOG_REACH * math.sinh(self._STRETCH)) / self._STRETCH
        return (jnp.concatenate([logs, partial[np.tril_indices(self.n, -1)] / self._CORRELATION_REACH]) + 1) / 2


class Product(Space):
    """Named parts, each from its own space. Points are dicts."""

    def __init__(self, **parts: Space):
        if not parts or not all(isinstance(part, Space) for part in parts.values()):
            raise ModelError("Product needs named spaces, such as Product(mean=Interval(0, 1), scale=Interval(1, 2)).")
        self.parts = parts

    def _joined(self, p: Params) -> Domain:
        return join([part.domain(p) for part in self.parts.values()])

    def domain(self, p: Params) -> Domain:
        joined = self._joined(p)
        return Domain((math.prod(joined.levels),)) if all(joined.levels) else joined

    def point(self, u: Point, p: Params) -> dict[str, PyTree]:
        if all(levels := self._joined(p).levels):
            u = jnp.stack(jnp.unravel_index(u[0].astype(int), levels)).astype(float)
        ends = np.cumsum([part.domain(p).dim for part in self.parts.values()])
        pieces = zip(self.parts.items(), jnp.split(u, ends[:-1]), strict=True)
        return {name: part.point(piece, p) for (name, part), piece in pieces}

    def coordinates(self, point: Mapping[str, PyTree], p: Params) -> Point:
        u = jnp.concatenate([part.coordinates(point[name], p) for name, part in self.parts.items()])
        if all(levels := self._joined(p).levels):
            return jnp.ravel_multi_index(tuple(u.astype(int)), levels, mode="clip").astype(float)[None]
        return u

    def log_volume(self, u: Point, p: Params) -> Array:
        if all(self._joined(p).levels):
            return jnp.zeros(())
        ends = np.cumsum([part.domain(p).dim for part in self.parts.values()])
        pieces = zip(self.parts.values(), jnp.split(u, ends[:-1]), strict=True)
        return jnp.stack([part.log_volume(piece, p) for part, piece in pieces]).sum()

    def flatten(self, point: Mapping[str, PyTree]) -> Float[Array, " entry"]:
        return jnp.concatenate([part.flatten(point[name]) for name, part in self.parts.items()])

    def is_valid(self, p: Params) -> Bool[Array, ""]:
        return jax.tree.reduce(lambda x, y: x & y, [part.is_valid(p) for part in self.parts.values()])

    def validate(self, p: Params, field: str = "") -> None:
        for name, part in self.parts.items():
            part.validate(p, f"{field}.{name}".lstrip("."))
