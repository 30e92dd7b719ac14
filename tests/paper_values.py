"""Equilibria of the papers' examples, computed from primitives at 50 digits."""

import json
from pathlib import Path

# Parameters, then (action, belief, stable, d action / d self_image, divergence) for each equilibrium.
EFFORT = {
    "quadratic": (
        {"cost_power": 2, "returns": 2, "ability": 1, "self_image": 3, "max_returns": 5},
        [(1.0, 1.0, True, -0.3333333333333333, 0.0)],
    ),
    "quadratic_irrational": (
        {"cost_power": 2, "returns": 1, "ability": 1, "self_image": 2, "max_returns": 5},
        [(0.6180339887498949, 0.6180339887498949, True, -0.276393202250021, 0.0)],
    ),
    "three": (
        {"cost_power": 1.5, "returns": 6, "ability": 1, "self_image": 11, "max_returns": 10},
        [(1.0, 1.0, True, -1.0, 0.0), (4.0, 2.0, False, 8.0, 0.0), (9.0, 3.0, True, -9.0, 0.0)],
    ),
    "negative_ability": (
        {"cost_power": 2, "returns": 4, "ability": -0.5, "self_image": 1, "max_returns": 5},
        [(0.0, 0.0, True, 0.0, 2.0), (1.0, 1.0, False, 1.0, 0.0), (2.0, 2.0, True, -2.0, 0.0)],
    ),
}

# Inputs and expected values for Echenique and Li (el_) and for Hu, Kovach and Li (hkl_), in the papers' symbols.
CASES = json.loads(Path(__file__).with_name("paper_cases.json").read_text())
