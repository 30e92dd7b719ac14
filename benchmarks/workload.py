"""Echenique and Li's assessment model, with costs that leave no closed form, and the points at which it is solved.

Effort costs c (a^2/2 + a^3/6), and assessment k (-log(1 - h) - h). The evaluator earns beta a less half the cost of
effort, and misjudges ability by d. The true beta is 2. A point has one equilibrium or three.
"""

import numpy as np

TRUE_BELIEF, LOWEST, HIGHEST = 2.0, 0.3, 3.0
NODES = np.linspace(LOWEST, HIGHEST, 33)  # Where the peers look for sign changes.


def points(count):
    rng = np.random.default_rng(0)
    return {"c": rng.uniform(0.8, 1.2, count), "k": rng.uniform(1, 2, count), "d": rng.uniform(-0.5, 0.8, count)}
