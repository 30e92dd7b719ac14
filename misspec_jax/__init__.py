"""Berk-Nash equilibria of models written as JAX functions. Importing this package turns on JAX's 64-bit mode."""

import importlib
from typing import TYPE_CHECKING, Any

import jax

jax.config.update("jax_enable_x64", True)

from . import models
from .batch.sweep import sweep
from .concepts.dominance import belief_stability, kl_dominates, q_dominates, undominated_beliefs
from .concepts.fit import PseudoTrue, kl_gap, pseudo_true
from .concepts.generalized import generalized_equilibria, is_generalized_equilibrium
from .concepts.identification import is_subjectively_exogenous, is_weakly_identified
from .concepts.rationalizability import Rationalizable, rationalizable
from .concepts.trembling import survives_trembles
from .concepts.uniform import is_positively_attractive, is_uniform, is_uniformly_stable, is_uniformly_strict
from .equilibrium.check import Check, check
from .equilibrium.results import Equilibria, Equilibrium, GameEquilibrium
from .equilibrium.solve import solve
from .equilibrium.status import Coverage, Stability, Status
from .estimation.estimate import estimate
from .estimation.results import Estimate
from .exporting import export
from .learning import bounds
from .learning.cloud import Learned
from .learning.flows import Flow, NormalFlow, flow, normal_flow
from .learning.forward import Policy, policy
from .learning.posterior import Posterior, posterior
from .learning.simulate import simulate
from .learning.simulation import Simulation
from .numerics.argmax import argmax
from .numerics.censored import Censored
from .numerics.errors import ModelError
from .numerics.expectation import expect
from .numerics.spaces import Box, Finite, Interval, PositiveDefinite, Product, Simplex, Space
from .numerics.stages import Hidden, Stages
from .problem.causal.build import causal_model
from .problem.choice import Logit, Shocks, Trembles
from .problem.game import Game
from .problem.mdp import MDP
from .problem.model import Model, Player
from .statics.calibration import Calibration, calibrate
from .statics.correct import Welfare, welfare
from .statics.order import Comparison, compare
from .statics.signs import Signs, signs
from .statics.table import Statics, statics
from .statics.tracing.results import Branch, Event, FoldCurve, Trace
from .statics.tracing.trace import trace, trace_fold

__all__ = [
    "MDP",
    "Box",
    "Branch",
    "Calibration",
    "Censored",
    "Check",
    "Comparison",
    "Coverage",
    "Equilibria",
    "Equilibrium",
    "Estimate",
    "Event",
    "Finite",
    "Flow",
    "FoldCurve",
    "Game",
    "GameEquilibrium",
    "Hidden",
    "Interval",
    "Learned",
    "Logit",
    "Model",
    "ModelError",
    "NormalFlow",
    "Player",
    "Policy",
    "PositiveDefinite",
    "Posterior",
    "Product",
    "PseudoTrue",
    "Rationalizable",
    "Shocks",
    "Signs",
    "Simplex",
    "Simulation",
    "Space",
    "Stability",
    "Stages",
    "Statics",
    "Status",
    "Trace",
    "Trembles",
    "Welfare",
    "argmax",
    "belief_stability",
    "bounds",
    "calibrate",
    "causal_model",
    "check",
    "compare",
    "estimate",
    "expect",
    "export",
    "flow",
    "generalized_equilibria",
    "is_generalized_equilibrium",
    "is_positively_attractive",
    "is_subjectively_exogenous",
    "is_uniform",
    "is_uniformly_stable",
    "is_uniformly_strict",
    "is_weakly_identified",
    "kl_dominates",
    "kl_gap",
    "models",
    "normal_flow",
    "policy",
    "posterior",
    "pseudo_true",
    "q_dominates",
    "rationalizable",
    "signs",
    "simulate",
    "solve",
    "statics",
    "survives_trembles",
    "sweep",
    "trace",
    "trace_fold",
    "undominated_beliefs",
    "welfare",
]

if TYPE_CHECKING:
    from . import plot as plot
else:

    def __getattr__(name: str) -> Any:
        """`plot` loads on first use, as it needs matplotlib."""
        if name == "plot":
            return importlib.import_module(".plot", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
