"""Berk-Nash equilibria of models written as JAX functions. Importing this package turns on JAX's 64-bit mode."""

import jax

jax.config.update("jax_enable_x64", True)

from . import models
from .batch.sweep import sweep
from .equilibrium.check import Check, check
from .equilibrium.results import Equilibria, Equilibrium
from .equilibrium.solve import solve
from .equilibrium.status import Coverage, Stability, Status
from .numerics.argmax import argmax
from .numerics.errors import ModelError
from .numerics.expectation import expect
from .numerics.spaces import Box, Finite, Interval, PositiveDefinite, Product, Simplex, Space
from .problem.model import Model

__all__ = [
    "Box",
    "Check",
    "Coverage",
    "Equilibria",
    "Equilibrium",
    "Finite",
    "Interval",
    "Model",
    "ModelError",
    "PositiveDefinite",
    "Product",
    "Simplex",
    "Space",
    "Stability",
    "Status",
    "argmax",
    "check",
    "expect",
    "models",
    "solve",
    "sweep",
]
