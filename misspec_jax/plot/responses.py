"""Best replies and best fits as curves, and the maps that come from taking one after the other."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from matplotlib.axes import Axes

from ..equilibrium.plan import MEDIUM_GRID
from ..equilibrium.tables import show
from ..numerics.control import take
from ..numerics.errors import ModelError
from ..numerics.optimum import find_optimum
from ..numerics.spaces import Params
from ..problem.agent import Side
from ..problem.choosers import Problem
from ..problem.game import Solvable
from ..problem.mixtures import Mixture, Profile, replaced
from .canvas import BLUE, GREY, ORANGE, axes, legend, mark_equilibria, note, note_witnesses
from .curves import Fault, Samples, draw, sample
from .entries import Entry, described, find_entry, flattened, is_mixed, is_surely_not, player_arrays, whose
from .scene import Scene, repeated


def _side(problem: Problem, i: int) -> Side:
    chooser = problem.choosers[i]
    return getattr(problem.agents[chooser.seat], "beliefs" if chooser.choice is None else "actions")


def _optimum(problem: Problem, i: int, resolution: int, p: Params, profile: Profile) -> Any:
    best = find_optimum(problem.objective(i, profile, p), problem.domains[i], resolution)
    sound = best.is_sound | (best.value == -jnp.inf)
    return best.point, jnp.where(sound, jnp.where(best.tied, Fault.TIED, Fault.NONE), Fault.FAILED)


def _shown(problem: Problem, i: int, p: Params, profile: Profile) -> dict[str, Any]:
    side, acts = _side(problem, i), problem.choosers[i].choice is not None
    held = problem.plays(profile, p)[i] if acts else profile[i]
    weights = {"weights" if acts else "belief_weights": side.shown(held, p).weights} if side.domain.is_finite else {}
    return flattened({side.field[:-1]: side.mean(held, p), **weights})


class _Axis(NamedTuple):
    """One chooser, and the entry of her mixture that is shown."""

    scene: Scene
    i: int
    entry: Entry
    label: str
    arrays: dict[str, Any]  # The fields of her equilibria.

    @classmethod
    def of(cls, scene: Scene, i: int, name: str | None) -> "_Axis":
        problem, seat = scene.problem, scene.problem.choosers[i].seat
        side, arrays = _side(problem, i), take(player_arrays(scene.found.stacked, seat), slice(len(scene.found)))
        example = scene.each(_shown, i)(repeated(scene.profile(None), 1))
        noun, weights = side.field[:-1], "weights" if side.field == "actions" else "belief_weights"
        entry = find_entry(example, name or (f"{weights}[1]" if side.domain.levels == (2,) else noun))
        label = described(entry, arrays)
        if entry.name == weights:
            label = f"weight on {noun} {show(side.point(jnp.array(entry.at, float), scene.site.p))}"
        return cls(scene, i, entry, whose(label, seat, problem.is_game), arrays)

    @property
    def is_line(self) -> bool:
        domain = self.scene.problem.domains[self.i]
        is_interval = domain.freedom == 1 and bool(domain.continuous.all()) and not domain.unbounded
        return domain.is_finite or is_interval

    def read(self, profiles: Profile) -> np.ndarray:
        return self.entry.of(self.scene.each(_shown, self.i)(profiles))

    def along(self, t: np.ndarray) -> Mixture:
        domain, both = self.scene.problem.domains[self.i], np.column_stack([1 - t, t])
        if domain.levels == (2,):
            # A point that has no weight is not evaluated.
            return Mixture(np.column_stack([t == 1, t > 0]).astype(float)[..., None], both)
        return Mixture((both if domain.simplexes else t[:, None])[:, None], np.ones((len(t), 1)))


def _curve(start: _Axis, chain: tuple[int, ...], end: _Axis, base: Profile) -> tuple[Samples, dict[str, Any]]:
    """As `start` moves, each chooser of the chain takes her optimum in turn. Also gives the style that suits it."""
    scene, domains = start.scene, start.scene.problem.domains
    resolution = max(scene.site.plan.resolution, MEDIUM_GRID)

    def at(t: np.ndarray) -> Samples:
        profiles = replaced(repeated(base, len(t)), start.i, start.along(t))
        x, fault = start.read(profiles), np.zeros(len(t), int)
        for i in chain:
            points, own = scene.each(_optimum, i, resolution)(profiles)
            profiles = replaced(profiles, i, Mixture(points[:, None], np.ones((len(t), 1))))
            fault = np.where(fault == Fault.NONE, own, fault)
        return Samples(x, end.read(profiles), fault)

    if (size := domains[start.i].levels[0]) not in (0, 2):
        return at(np.arange(size, dtype=float)), dict(linestyle="none", marker="^" if start.i else "v", markersize=9)
    return sample(at, stepwise=any(domains[i].is_discrete for i in chain)), {}


def _pair(scene: Scene) -> tuple[int, int]:
    """The player's two choosers; in a game of two who learn nothing, the players."""
    problem = scene.problem
    if problem.domains[scene.seat].levels == (1,):
        raise ModelError("There is only one action, and so no best reply to draw. Use kl_profile.")
    if len(problem.choosers) == 2:
        return 0, 1
    if (fitter := problem.statistician(scene.seat)) is None:
        raise ModelError(f"Player {scene.seat} learns nothing, and so has no best fit to draw. Use payoff_profile.")
    return scene.seat, fitter


def _held(scene: Scene, equilibrium: Any) -> int | None:
    if len(scene.problem.choosers) > 2:
        return scene.place(equilibrium)
    if equilibrium is not None:
        raise ModelError("`equilibrium` says where other players are held, and this figure holds none. Leave it out.")
    return None


def _finish(ax: Axes, across: _Axis, up: _Axis, other: _Axis, place: int | None) -> Axes:
    rows, arrays = slice(None) if place is None else [place], across.arrays
    mixed = is_mixed(arrays, "weights", "belief_weights") | is_mixed(other.arrays, "weights")
    columns = (
        across.entry.of(arrays),
        up.entry.of(up.arrays),
        arrays["stability"],
        is_surely_not(arrays, "isolated"),
        mixed,
    )
    mark_equilibria(ax, *(np.asarray(x)[rows] for x in columns))
    note_witnesses(ax, up.label, up.arrays, rows)
    across.scene.annotate(ax, place, "The other players are held")
    return legend(ax)


def best_replies(
    model: Solvable,
    params: Mapping[str, Any] | None = None,
    *,
    x: str | None = None,
    y: str | None = None,
    player: int = 0,
    equilibrium: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The best reply to each belief and the best fit to each action, which cross at the pure equilibria.

    A curve is drawn if its argument has one dimension. Two players who learn nothing get their reaction curves.

    Args:
        x, y: The entries of the action and of the belief that are shown, such as "belief[1]".
        player, equilibrium: In a game, whose curves; and the place in `solve` at which the others are held.
    """
    scene = Scene.of(model, params, player)
    across, up = (_Axis.of(scene, i, name) for i, name in zip(_pair(scene), (x, y), strict=True))
    if not across.is_line and not up.is_line:
        raise ModelError("Both sides have several dimensions, so neither gives a curve. Use the profiles.")
    base = scene.profile(place := _held(scene, equilibrium))
    rivals = scene.problem.choosers[up.i].choice is not None
    names = ("best reply of player 0", "best reply of player 1") if rivals else ("best reply", "best fit")
    ax = axes(ax, across.label, up.label)
    looks = (dict(color=BLUE, linestyle="-"), dict(color=ORANGE, linestyle="-."))
    for start, end, name, look in zip((up, across), (across, up), names, looks, strict=True):
        if start.is_line:
            curve, style = _curve(start, (end.i,), end, base)
            draw(ax, curve, name, turned=start is up, linewidth=2, **(look | style))
        else:
            note(ax, f"The {name} depends on several coordinates, and is not drawn.")
    return _finish(ax, across, up, up, place)


def _map(scene: Scene, of_beliefs: bool, of: str | None, equilibrium: Any, ax: Axes | None) -> Axes:
    pair = _pair(scene)
    rivals = scene.problem.choosers[pair[1]].choice is not None
    if rivals and of_beliefs:
        raise ModelError("The players learn nothing, so there is no belief map. Use action_map or best_replies.")
    i, j = pair[::-1] if of_beliefs or (rivals and scene.seat) else pair
    own, noun = _Axis.of(scene, i, of), "belief" if of_beliefs else "action"
    if not own.is_line:
        other = "action_map" if of_beliefs else "belief_map"
        raise ModelError(f"This map needs the {noun} to have one dimension. Try {other}, or the profiles.")
    curve, style = _curve(own, (j, i), own, scene.profile(place := _held(scene, equilibrium)))
    steps = "best fit to the best reply" if of_beliefs else f"best reply to the best {'reply' if rivals else 'fit'}"
    ax, ends = axes(ax, own.label, steps), [np.nanmin(curve.x), np.nanmax(curve.x)]
    ax.plot(ends, ends, color=GREY, linestyle=":", linewidth=1, label="45° line")
    draw(ax, curve, f"{noun} map", color=BLUE, linewidth=2, **style)
    return _finish(ax, own, own, _Axis.of(scene, j, None), place)


def belief_map(
    model: Solvable,
    params: Mapping[str, Any] | None = None,
    *,
    of: str | None = None,
    player: int = 0,
    equilibrium: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """From a belief of one dimension to the best fit to its best reply. The options are those of `best_replies`."""
    return _map(Scene.of(model, params, player), True, of, equilibrium, ax)


def action_map(
    model: Solvable,
    params: Mapping[str, Any] | None = None,
    *,
    of: str | None = None,
    player: int = 0,
    equilibrium: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """From an action of one dimension to the best reply to its best fit. The options are those of `best_replies`."""
    return _map(Scene.of(model, params, player), False, of, equilibrium, ax)
