"""`check`: judge a candidate that the user brings."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree

from ..numerics.control import Care, care
from ..numerics.peaks import find_peaks
from ..numerics.spaces import Params
from ..output.cells import record, show
from ..output.document import Document
from ..output.exportable import Exportable
from ..problem.choosers import Problem
from ..problem.game import Solvable
from ..problem.mixtures import Profile, pure, replaced
from .candidate import Given, read_actions, read_beliefs, site_of
from .diagnose import raise_for_flags
from .judge import examine, mixtures
from .plan import MEDIUM_GRID, Plan, deepen
from .sets.fits import BestFits
from .sets.witness import Support
from .status import Flag


class Check(eqx.Module, Exportable):
    """How far a candidate is from an equilibrium. The regrets are free of units, and 0 at an equilibrium.

    In a game the regrets are the largest of any player, and the best replies and fits are tuples.
    """

    is_equilibrium: Bool[Array, ""]
    regret: Float[Array, ""]
    fit_regret: Float[Array, ""]
    integration_error: Float[Array, ""]
    best_reply: PyTree  # An action that is best against the belief.
    best_fit: PyTree  # A parameter that fits the actions best.
    params: Params = eqx.field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.is_equilibrium)

    def _document(self) -> Document:
        fields = {name: x for name, x in vars(self).items() if name != "params"}
        return Document(repr(self).partition(":")[0], {}, self.params, {"check": lambda: record(fields)})

    def __repr__(self) -> str:
        return (
            f"{'An' if self else 'Not an'} equilibrium: regret {self.regret:.3g} (best reply {show(self.best_reply)}), "
            f"fit regret {self.fit_regret:.3g} (best fit {show(self.best_fit)})"
        )


def check(
    model: Solvable,
    action: Any = None,
    belief: Any = None,
    *,
    actions: Any = None,
    weights: Any = None,
    beliefs: Any = None,
    belief_weights: Any = None,
    params: Mapping[str, Any] | None = None,
    tolerance: float = 1e-9,
) -> Check:
    """The regrets of a candidate, from a global search of every space.

    Give one `action`, or a mixture as `actions` and `weights`; over a Finite space `weights` alone will do. The same
    goes for the belief. Without a belief, the best fits are searched for the one that supports the actions best.
    In a game, give a tuple with an entry for each player.
    """
    played, held = Given(action, actions, weights), Given(belief, beliefs, belief_weights)
    site = site_of(model, params, played, held, plain=False)
    problem, profile, given = site.problem, read_actions(site, played), read_beliefs(site, held)
    seats = [chooser.seat for chooser in problem.choosers[len(profile) :]]
    profile += tuple(given[k] or Support(BestFits(site, k, profile), profile[k]).belief for k in seats)
    single, resolution = tuple(c.concave for c in problem.choosers), max(site.plan.resolution, MEDIUM_GRID)
    plan = replace(site.plan, single=single, careful=True, resolution=resolution)
    while True:
        result, flags = problem.program(_check, plan)(profile, site.p, tolerance)
        if (deeper := deepen(problem, plan, 0, int(flags))) is None:
            raise_for_flags(problem, int(flags))
            return replace(result, params=dict(site.p))
        plan = deeper[0]


def _check(problem: Problem, plan: Plan, profile: Profile, p: Params, tolerance: Array) -> tuple[Check, Array]:
    def best(seat: int, i: int | None, name: str) -> PyTree:
        if i is None:
            return mixtures(problem, seat, profile, p)[name]
        point = find_peaks(problem.objective(i, profile, p), problem.domains[i], plan.resolution).best
        return mixtures(problem, seat, replaced(profile, i, pure(point)), p)[name]

    with care(Care(plan.level, audit=False)):
        judged, standings = examine(problem, plan, profile, p)
        seats = range(len(problem.agents))
        replies = tuple(best(seat, seat, "action") for seat in seats)
        fits = tuple(best(seat, problem.statistician(seat), "belief") for seat in seats)
    result = Check(
        is_equilibrium=jnp.array([s.gap <= s.noise + tolerance * s.scale for s in standings]).all(),
        regret=jnp.stack([player.regret for player in judged.players]).max(),
        fit_regret=jnp.stack([player.fit_regret for player in judged.players]).max(),
        integration_error=judged.players[0].integration_error,
        best_reply=replies if problem.is_game else replies[0],
        best_fit=fits if problem.is_game else fits[0],
    )
    return result, judged.flags & int(Flag.INVALID | Flag.NESTED_PEAK | Flag.INTEGRATION)
