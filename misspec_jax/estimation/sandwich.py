"""The covariance A^-1 B A^-1 of an estimate (White, 1982), and the directions in which it has none.

A is minus the Hessian, and B sums the outer products of the scores of rows or of clusters. A parameter is locally
identified if it does not move along any direction in which every row's score is 0 (Rothenberg, 1971).
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from .likelihood import Shape
from .newton import Box, outer, sensitivity

Matrix = Float[np.ndarray, "estimated estimated"]

_FLAT = 1e-11  # An eigenvalue, when each parameter has unit information. Rounding gives about 1e-16.
_MOVES = 1e-5  # A parameter's part in a flat direction of unit length.


class Precision(NamedTuple):
    covariance: Matrix  # All NaN if there is a `fault`.
    inverse: Matrix  # Of the curvature, in the directions that are not flat and that no bound holds.
    flat: Float[np.ndarray, "direction estimated"]
    fault: str = ""

    @classmethod
    def unknown(cls, size: int, fault: str = "") -> "Precision":
        return cls(np.full((size, size), np.nan), np.zeros((size, size)), np.zeros((0, size)), fault)

    def without(self, parameters: Bool[np.ndarray, " estimated"]) -> "Precision":
        return self._replace(covariance=np.where(outer(~parameters), self.covariance, np.nan))

    @property
    def errors(self) -> Float[np.ndarray, " estimated"]:
        return np.sqrt(np.diag(self.covariance))


def _simplest(directions: np.ndarray) -> np.ndarray:
    """Another basis, in which each direction has a parameter of its own."""
    from scipy.linalg import qr

    pivots = np.sort(qr(directions, pivoting=True)[-1][: len(directions)])
    basis = np.linalg.solve(directions[:, pivots], directions)
    return np.where(np.abs(basis) > _MOVES, basis, 0)


def sandwich(x: np.ndarray, shape: Shape, meat: Matrix, box: Box) -> Precision:
    """At one maximum. Parameters that press on a bound are held there."""
    scale, size = 1 / sensitivity(shape, box), len(x)
    # One that only touches a bound may have slid there along a ridge, which holding it would hide.
    free = (scale > 0) & ~(box.blocks(x, shape.gradient) & (np.abs(shape.gradient * scale) > _MOVES))
    inert, chart = np.eye(size)[scale == 0], np.diag(scale)[:, free]
    curvature = chart.T @ shape.curvature @ chart
    values, vectors = np.linalg.eigh(chart.T @ shape.spread @ chart)
    null, rest = vectors[:, values <= _FLAT], vectors[:, values > _FLAT]
    if np.abs(curvature @ null).max(initial=0) > 1e-4:
        return Precision.unknown(size, "The rows' scores do not vary in every direction")
    if np.linalg.eigvalsh(curvature := rest.T @ curvature @ rest).min(initial=1) <= _FLAT / 10:
        return Precision.unknown(size, "The likelihood does not curve downward in every direction")
    inverse = chart @ rest @ np.linalg.solve(curvature, (chart @ rest).T)
    flat = np.vstack([inert, *(_simplest(null.T) @ chart.T if null.size else ())])
    flat /= flat[np.arange(len(flat)), (flat != 0).argmax(1), None]
    covariance = inverse @ meat @ inverse
    if (np.diag(covariance) < _FLAT * np.diag(inverse @ shape.spread @ inverse)).any():
        return Precision.unknown(size, "The clusters' scores do not vary in every direction")
    return Precision((covariance + covariance.T) / 2, inverse, flat).without(
        flat.any(0) | (x <= box.low) | (x >= box.high)
    )
