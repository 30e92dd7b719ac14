"""The divergence over beliefs, and the expected payoff over actions, with all else held at an equilibrium."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from matplotlib.axes import Axes

from ..equilibrium.candidate import Given, read_plays
from ..numerics.control import take
from ..numerics.domain import Domain, Point
from ..numerics.errors import ModelError
from ..numerics.spaces import Params
from ..problem.agent import Agent, Side
from ..problem.choosers import Problem
from ..problem.game import Solvable
from ..problem.informed.signals import Signalled
from ..problem.mixtures import Profile
from .canvas import BLUE, INK, axes, legend, note, note_witnesses
from .curves import Fault, Samples, draw, sample
from .entries import find_entry, flattened, read_index, whose
from .scene import Scene, repeated


def _side(agent: Agent, field: str) -> Side:
    return agent.single if field == "actions" and agent.axis else getattr(agent, field)


def _value(problem: Problem, seat: int, field: str, row: int, p: Params, u: Point, profile: Profile) -> Any:
    agent, plays, held = problem.agents[seat], problem.plays(profile, p), problem.held(seat, profile)
    point = flattened({field[:-1]: _side(agent, field).point(u, p)})
    if field == "beliefs":
        return point, agent.divergence(u, plays, p)
    if isinstance(agent, Signalled):
        return point, agent.interim(held, plays, p)(jnp.asarray(row), u)
    return point, agent.utility_of(u, held, plays, p)


def _moved(domain: Domain, atom: np.ndarray, k: int, t: np.ndarray) -> np.ndarray:
    """With coordinate k at each t. The other probabilities of its simplex keep their proportions."""
    points = np.tile(atom, (len(t), 1))
    for start, stop in domain.simplexes:
        if start <= k < stop:
            others = np.arange(start, stop) != k
            rest = atom[start:stop] * others if atom[k] < 1 else 1.0 * others
            points[:, start:stop] = (1 - t)[:, None] * rest / rest.sum()
    points[:, k] = t
    return points


def _window(span: Any, ends: np.ndarray, label: str) -> tuple[float, float]:
    """In unit coordinates, of an entry that runs evenly between these ends."""
    try:
        low, high = np.clip((np.array(ends if span is None else span, float) - ends[0]) / (ends[1] - ends[0]), 0, 1)
    except (TypeError, ValueError):
        low = high = np.nan
    if not low < high:
        raise ModelError(f"`span` must be (low, high) within the range of {label}, {ends[0]:g} to {ends[1]:g}.")
    return low, high


def _profile(
    scene: Scene, field: str, equilibrium: Any, of: str | None, span: Any, ax: Axes | None, row: int = 0
) -> Axes:
    problem, seat, place, noun = scene.problem, scene.seat, scene.place(equilibrium), field[:-1]
    profile, domain = scene.profile(place), _side(agent := problem.agents[seat], field).domain
    used = (
        problem.held(seat, profile) if field == "beliefs" else read_plays(scene.site, Given(scene.found[place]))[seat]
    )
    atoms = np.asarray(used.atoms)
    if field == "actions" and agent.axis:
        atoms = atoms[row][np.asarray(take(used, row).weights) > 0]

    def evaluate(points: np.ndarray) -> tuple[dict[str, Any], np.ndarray]:
        return scene.each(_value, seat, field, row)(points, repeated(profile, len(points)))

    entry = find_entry(evaluate(atoms)[0], of or noun)

    def at(points: np.ndarray) -> Samples:
        shown, y = evaluate(points)
        return Samples(entry.of(shown), y, np.select([np.isnan(y), np.isinf(y)], [Fault.FAILED, Fault.INFINITE]))

    # The coordinate that moves this entry most.
    tops = np.where(domain.continuous, 1, np.array(domain.levels) - 1)
    lows, highs = (at(np.where(np.eye(domain.dim, dtype=bool), end, atoms[0])).x for end in (0, tops))
    k = int(np.abs(highs - lows).argmax())
    if k in domain.unbounded or (not domain.is_finite and highs[k] == lows[k]):
        raise ModelError(f"{entry} has no range of its own to draw along. Choose another entry with `of`.")
    if domain.levels[k] and span is not None:
        raise ModelError(f"`span` is for a continuous entry, and {entry} takes Finite values.")
    low, high = (0, 1) if domain.levels[k] else _window(span, np.array([lows[k], highs[k]]), str(entry))

    def along(atom: np.ndarray, t: np.ndarray) -> Samples:
        return at(_moved(domain, atom, k, low + (high - low) * t))

    name = "KL divergence" if field == "beliefs" else "perceived payoff"
    name += f" at {agent.axis} {row}" * (field == "actions" and agent.axis is not None)
    ax = axes(ax, whose(entry, seat, problem.is_game), name)
    for atom in np.unique([_moved(domain, atom, k, np.zeros(1))[0] for atom in atoms], axis=0):
        if domain.levels[k]:
            curve = along(atom, np.arange(domain.levels[k], dtype=float))
            draw(ax, curve, name, color=BLUE, linestyle="none", marker="o", markersize=5)
        else:
            draw(ax, sample(partial(along, atom)), name, color=BLUE, linewidth=2)
    x, y = np.array(at(atoms)[:2])[:, (span is None) | ((low <= atoms[:, k]) & (atoms[:, k] <= high))]
    ax.plot(x, y, "*", color=INK, markersize=11, zorder=5, label="believed" if field == "beliefs" else "played")
    if domain.dim - len(domain.simplexes) > 1:
        kept = "proportions" if any(start <= k < stop for start, stop in domain.simplexes) else "values"
        note(ax, f"A slice: the other entries keep their equilibrium {kept}.")
    note_witnesses(ax, "belief", vars(scene.found[place].players[seat]))
    scene.annotate(ax, place)
    return legend(ax)


def kl_profile(
    model: Solvable,
    params: Mapping[str, Any] | None = None,
    *,
    equilibrium: int | None = None,
    of: str | None = None,
    span: tuple[float, float] | None = None,
    player: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """The KL divergence of each parameter from the truth, under the actions of an equilibrium.

    Args:
        equilibrium: Its place in `solve`, if there are several.
        of, span: The entry that varies, such as "belief[1]"; and its range, by default all.
    """
    scene = Scene.of(model, params, player)
    if scene.problem.agents[scene.seat].beliefs.space is None:
        raise ModelError(f"Player {scene.seat} has no `beliefs`, and so no divergence. Use payoff_profile.")
    return _profile(scene, "beliefs", equilibrium, of, span, ax)


def payoff_profile(
    model: Solvable,
    params: Mapping[str, Any] | None = None,
    *,
    equilibrium: int | None = None,
    of: str | None = None,
    span: tuple[float, float] | None = None,
    player: int = 0,
    s: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The expected payoff of each action under the belief of an equilibrium. The options are those of `kl_profile`.

    Args:
        s: The finite signal or the state at which she acts. In an MDP the payoff includes her future, less a constant.
    """
    scene = Scene.of(model, params, player)
    if not (agent := scene.problem.agents[scene.seat]).given.has_payoff:
        raise ModelError("There is no payoff to draw: give `payoff` or `utility`, or use kl_profile.")
    if s is not None and not agent.axis:
        raise ModelError("`s` is for a model with a finite signal or states. Leave it out.")
    if s is None and agent.axis:
        raise ModelError(f"Say at which {agent.axis} she acts, as in s=0.")
    row = read_index(s, agent.actions.domain.parts, "s") if agent.axis else 0
    return _profile(scene, "actions", equilibrium, of, span, ax, row)
