"""Figures of models and results. Each function takes an optional `ax`, and returns the axes that it drew on."""

from importlib.util import find_spec

if find_spec("matplotlib") is None:
    raise ModuleNotFoundError('Figures need matplotlib. Install it with: pip install "misspec-jax[all]"')

from .bars import statics
from .branches import bifurcation, equilibria
from .fan import fan_chart
from .maps import regimes, sign_map
from .odds import bounds
from .portraits import basins, phase_portrait
from .profiles import kl_profile, payoff_profile
from .responses import action_map, belief_map, best_replies

__all__ = [
    "action_map",
    "basins",
    "belief_map",
    "best_replies",
    "bifurcation",
    "bounds",
    "equilibria",
    "fan_chart",
    "kl_profile",
    "payoff_profile",
    "phase_portrait",
    "regimes",
    "sign_map",
    "statics",
]
