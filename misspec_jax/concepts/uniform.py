"""Refinements that say whether play can settle on one action (Esponda and Pouzo, section 5.1)."""

from typing import Any

import numpy as np

from ..equilibrium.candidate import Given, read_actions, site_of
from ..equilibrium.sets.fits import BestFits
from ..equilibrium.sets.site import mixture
from ..equilibrium.sets.witness import Support
from ..problem.game import Solvable
from .identification import is_subjectively_exogenous, predicts_alike
from .scope import require_distributions, require_finite, require_maximisers, the_agent

_MOST_TEMPTATIONS = 32


def _tempted(model: Solvable, action: Any, params: Any, concept: str) -> Support | None:
    """For a pure equilibrium, its support among best fits that include those kindest to each deviation."""
    site = site_of(model, params, action)
    the_agent(site.problem, concept)
    require_maximisers(site.problem, concept)
    profile = read_actions(site, Given(action))
    support = Support(fits := BestFits(site, 0, profile).stretch(), profile[0])
    if len(profile[0].weights) > 1 or not support.holds:
        return None
    temptation = np.where(support.deviations.is_real, support.table(fits.points).max(0), -np.inf)
    for k in np.argsort(-temptation)[: min(_MOST_TEMPTATIONS, support.deviations.is_real.sum())]:
        fits.push(support.tilt(-1.0 * (np.arange(len(temptation)) == k)))
    return support


def is_uniform(model: Solvable, action: Any, *, params: Any = None) -> bool:
    """Whether, in each class of best fits that predict alike under the action, some belief supports it.

    Play can converge only to such an action.
    """
    if (support := _tempted(model, action, params, "Uniform equilibrium")) is None:
        return False
    require_distributions(model.problem, "Uniform equilibrium", "perceived")
    fits, left = support.fits, support.points
    while len(left):
        if not Support(fits, support.own, among=lambda points, x=left[0]: predicts_alike(fits, x, points)).holds:
            return False
        left = left[1:][~predicts_alike(fits, left[0], left)[1:]]
    return True


def is_uniformly_strict(model: Solvable, action: Any, *, params: Any = None) -> bool:
    """Whether the action is the only best reply to every belief on its best fits (Definition 5.1)."""
    support = _tempted(model, action, params, "Uniformly strict equilibrium")
    return support is not None and all(support.accepts(mixture(t)) and support.is_strict for t in support.points)


def is_uniformly_stable(model: Solvable, action: Any, *, params: Any = None) -> bool:
    """Whether play from beliefs near the action's best fits converges to it with probability near 1.

    By Proposition 5.1, for Finite actions that is so exactly when it is uniformly strict.
    """
    require_finite(site_of(model, params).problem, "actions", "Uniform stability")
    return is_uniformly_strict(model, action, params=params)


def is_positively_attractive(model: Solvable, action: Any, *, params: Any = None) -> bool | None:
    """Whether play converges to the action with positive probability from every prior of full support.

    True by Proposition 5.2, False if it is not a uniform equilibrium, and None where the theory does not say.
    """
    require_finite(site_of(model, params).problem, "actions", "Positive attraction")
    if not is_uniform(model, action, params=params):
        return False
    return (
        is_subjectively_exogenous(model, params=params) and is_uniformly_strict(model, action, params=params)
    ) or None
