"""Whether an equilibrium is a limit of equilibria in which every action is tried now and then."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..equilibrium.candidate import Given, read_actions, site_of
from ..equilibrium.polish import polish
from ..equilibrium.sets.fits import BestFits
from ..equilibrium.sets.site import Site, trimmed
from ..equilibrium.sets.witness import Support, justify
from ..equilibrium.solve import solve
from ..equilibrium.status import Status
from ..numerics.errors import ModelError
from ..numerics.spaces import Params
from ..problem.choice import Trembles
from ..problem.choosers import Problem
from ..problem.game import Game, Solvable
from ..problem.mixtures import Profile
from .scope import require_finite, require_maximisers

_RATE = "rate of trembles"


def _trembling(model: Solvable) -> Solvable:
    if (key := (_trembling,)) not in model.problem.compiled:
        choice, params = Trembles(lambda p: p[_RATE]), {**model.params, _RATE: 0.0}
        model.problem.compiled[key] = (
            Game([replace(player, choice=choice) for player in model.players], params)
            if isinstance(model, Game)
            else replace(model, choice=choice, params=params)
        )
    return model.problem.compiled[key]


def _polished(problem: Problem, p: Params, start: Profile) -> Profile:
    return polish(problem, start, p).profile


def _weights(site: Site, profile: Profile) -> np.ndarray:
    return np.concatenate([profile[a.seat].dense(a.actions.domain.levels[0]) for a in site.problem.agents])


def _distance(model: Solvable, params: dict[str, Any], actions: Profile) -> float:
    """To the nearest equilibrium of the trembling model."""
    site = site_of(model, params)
    if justify(site, actions).holds:
        return 0
    found = solve(model, params)
    if found.status != Status.OK:
        raise ModelError(f"With trembles the model has status {Status(int(found.status)).name}, so this is undecided.")
    places = [np.concatenate([player.weights for player in each.players]) for each in found]
    if not all(each.isolated for each in found):  # Of a continuum only some points are listed.
        seats = [chooser.seat for chooser in site.problem.choosers[len(actions) :]]
        start = (*actions, *(Support(BestFits(site, k, actions), actions[k]).belief for k in seats))
        near = trimmed(site.run(_polished)(site.shaped(start)))
        places += [_weights(site, near)] * justify(site, near).holds
    return min((np.abs(place - _weights(site, actions)).max() for place in places), default=np.inf)


def survives_trembles(
    model: Solvable, action: Any = None, *, actions: Any = None, weights: Any = None, params: Any = None
) -> bool:
    """Whether equilibria with uniform trembles tend to these actions as the trembles vanish."""
    site = site_of(model, params, played := Given(action, actions, weights))
    require_maximisers(site.problem, "Surviving trembles")
    require_finite(site.problem, "actions", "Surviving trembles")
    profile = read_actions(site, played)
    rates = (1e-7, 1e-9) if site.problem.is_bimatrix else (1e-4, 1e-6)
    far, near = (_distance(_trembling(model), {**site.p, _RATE: rate}, profile) for rate in rates)
    # A hundredth of the rate gives a hundredth of the distance, or a tenth beside a fold.
    return bool(near < 0.02 and near <= far / 3 + 3 * rates[1])
