"""Generalized Berk-Nash equilibrium (Definition 3.4): each action played may have a best-fitting belief of its own."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from ..bimatrix import TooLarge, vertices
from ..equilibrium.candidate import Given, read_actions, site_of
from ..equilibrium.sets.exact import tables_at
from ..equilibrium.sets.fits import BestFits
from ..equilibrium.sets.site import Site, mixture
from ..equilibrium.sets.witness import Support
from ..numerics.errors import ModelError
from ..problem.game import Solvable
from .scope import require_finite, require_maximisers, the_agent


def is_generalized_equilibrium(
    model: Solvable, action: Any = None, *, actions: Any = None, weights: Any = None, params: Any = None
) -> bool:
    """Whether each action played is a best reply to some belief on the best fits to the whole mixture."""
    site = site_of(model, params, played := Given(action, actions, weights))
    profile = read_actions(site, played)
    each = ((BestFits(site, seat, profile), own) for seat, own in enumerate(profile))
    return all(Support(fits, mixture(atom)).holds for fits, own in each for atom in own.atoms)


def justified_at_vertices(site: Site) -> tuple[Float[np.ndarray, "vertex action"], Bool[np.ndarray, "vertex action"]]:
    """The action mixtures at which the set of best fits is largest, and the actions that a belief on it supports."""
    payoffs, fits = map(np.asarray, tables_at(site).payoffs)
    (mixtures, best_fits), (beliefs, best_replies) = vertices(fits), vertices(payoffs.T)
    fitting = ~best_fits * 1.0 @ (beliefs > 0).T == 0
    return mixtures, fitting * 1.0 @ best_replies > 0


def generalized_equilibria(
    model: Solvable, *, params: Mapping[str, Any] | None = None
) -> Float[np.ndarray, "equilibrium action"]:
    """The weights of every extreme generalized equilibrium of a finite model, a row for each."""
    site, concept = site_of(model, params), "The list of generalized equilibria"
    the_agent(site.problem, concept)
    require_maximisers(site.problem, concept)
    for field in ("actions", "beliefs"):
        require_finite(site.problem, field, concept)
    try:
        mixtures, justified = justified_at_vertices(site)
    except TooLarge as error:
        raise ModelError(
            f"{concept} is limited to about 12 actions by 12 beliefs. Test a mixture with is_generalized_equilibrium."
        ) from error
    return np.unique(mixtures[(justified | (mixtures == 0)).all(1)], axis=0)[::-1]
