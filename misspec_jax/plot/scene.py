"""A model at one parameter value, with its equilibria, for the figures that evaluate its objectives."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import lax
from matplotlib.axes import Axes

from ..equilibrium.candidate import Given, read_actions, read_beliefs, site_of
from ..equilibrium.results import Equilibria
from ..equilibrium.sets.site import Site, mixture
from ..equilibrium.solve import solve
from ..numerics.errors import ModelError
from ..numerics.spaces import Params
from ..problem.choosers import Problem
from ..problem.game import Solvable
from ..problem.mixtures import Profile
from .canvas import note, note_status
from .entries import read_index

_CHUNK = 64  # Points are evaluated in blocks of one size, so that one program serves any number.


def _each(problem: Problem, function: Callable[..., Any], settings: tuple, p: Params, rows: Any) -> Any:
    return lax.map(lambda row: function(problem, *settings, p, *row), rows)


def repeated(tree: Any, count: int) -> Any:
    return jax.tree.map(lambda x: np.broadcast_to(np.asarray(x, float), (count, *np.shape(x))), tree)


@dataclass(frozen=True)
class Scene:
    site: Site
    found: Equilibria
    seat: int

    @classmethod
    def of(cls, model: Solvable, params: Mapping[str, Any] | None, player: Any) -> "Scene":
        site = site_of(model, params, plain=False)
        seat = read_index(player, len(site.problem.agents), "player")
        return cls(site, solve(model, params), seat)

    @property
    def problem(self) -> Problem:
        return self.site.problem

    def place(self, equilibrium: Any) -> int:
        """Of the chosen equilibrium in `solve`. Where there is only one, none need be chosen."""
        count = len(self.found)
        if not count or (equilibrium is None and count > 1):
            advice = "Choose one by its place in `solve`, as in equilibrium=0." if count else "It cannot be drawn."
            raise ModelError(f"This figure is drawn at an equilibrium, and there are {count}. {advice}")
        return read_index(0 if equilibrium is None else equilibrium, count, "equilibrium")

    def profile(self, place: int | None) -> Profile:
        """Every chooser's mixture at an equilibrium; without one, placeholders."""
        if place is None:
            return tuple(mixture(domain.scatter(1)) for domain in self.problem.domains)
        item = self.found[place]
        actions = read_actions(self.site, Given(item))
        beliefs = read_beliefs(self.site, Given(None, item.beliefs, item.belief_weights))
        extras = self.problem.agents[0].extras(self.problem.plays(actions, self.site.p), self.site.p)
        if not all(np.allclose(x, getattr(item, name), atol=1e-6) for name, x in extras.items()):
            raise ModelError("Of several recurrent classes, a profile can show only the one with the lowest state.")
        return (*actions, *(beliefs[chooser.seat] or mixture(0) for chooser in self.problem.choosers[len(actions) :]))

    def each(self, function: Callable[..., Any], *settings: Any) -> Callable[..., Any]:
        """`function(problem, *settings, p, ...)`, mapped over the first axis of its arguments."""
        program = self.site.run(_each, function, settings)

        def mapped(*rows: Any) -> Any:
            count = len(jax.tree.leaves(rows)[0])
            blocks = np.minimum(np.arange(count + -count % _CHUNK), count - 1).reshape(-1, _CHUNK)
            parts = [program(jax.tree.map(lambda x, at=at: x[at], rows)) for at in blocks]
            return jax.tree.map(lambda *x: np.concatenate(x)[:count], *parts)

        return mapped

    def annotate(self, ax: Axes, place: int | None, held: str = "") -> None:
        if place is not None and (held or len(self.found) > 1):
            note(
                ax,
                f"{held or 'Drawn'} at equilibrium {place}"
                + f", one of {len(self.found)}" * (len(self.found) > 1)
                + ".",
            )
        note_status(ax, self.found.status)
