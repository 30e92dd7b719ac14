"""Simulated paths of learning, as a fan chart in log time."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ..equilibrium.solve import solve
from ..equilibrium.status import Stability
from ..learning.cloud import Learned
from ..learning.simulation import Simulation
from ..numerics.control import take
from ..numerics.errors import ModelError
from .canvas import ALARM, BLUE, DASHES, INK, axes, legend, note, note_status, require
from .entries import Entry, find_entry, flattened, is_surely_not, player_arrays, read_index, whose

_BANDS = {"middle 90% of paths": (0.05, "#D3E6F3"), "middle 50% of paths": (0.25, "#94C2E0")}
_MOST_FAILED = 20
# The field of an equilibrium that each record would settle at.
_LIMITS = {
    "belief_mean": "belief",
    "belief_weights": "belief_weights",
    "mean_action": "action",
    "actions": "action",
    "frequencies": "weights",
    "belief_std": None,
    "ess": None,
}


def _place(run: Simulation, point: Any) -> tuple[int, ...]:
    shape, at = run.settings.shape, () if point is None else point if isinstance(point, tuple) else (point,)
    if len(at) != len(shape):
        raise ModelError(f"The run's parameter values have shape {shape}, and `point` must be an index into that.")
    return tuple(read_index(k, size, "point") for k, size in zip(at, shape, strict=True))


def _draw_equilibria(ax: Axes, run: Simulation, at: tuple[int, ...], seat: int, entry: Entry) -> None:
    field = next(name for name in _LIMITS if entry.name.startswith(name))
    if (limit := _LIMITS[field]) is None:
        return
    found = solve(run.model, run.settings.params(int(np.ravel_multi_index(at, run.settings.shape)) if at else 0))
    arrays, own = player_arrays(found.stacked, seat), entry._replace(name=limit + entry.name.removeprefix(field))
    if own.name in arrays and np.ndim(arrays[own.name]) == 1 + len(own.at):
        for k, level in enumerate(own.of(arrays)[: len(found)]):
            kind = Stability(int(arrays["stability"][k]))
            label = f"{kind.name.lower()} equilibrium" + ", in a continuum" * int(is_surely_not(arrays, "isolated")[k])
            ax.axhline(level, color=INK, linestyle=DASHES[kind], linewidth=0.8, label=label)
    note_status(ax, found.status)


def fan_chart(
    run: Simulation,
    of: str | None = None,
    *,
    paths: int = 12,
    equilibria: bool = True,
    point: int | tuple[int, ...] | None = None,
    player: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """Quantiles of the paths of `simulate` at each time. Those whose status is not OK are left out, and marked.

    Args:
        of: A field of the run or one entry of it, such as "frequencies[1]". By default, the mean of the belief.
        paths: How many single paths to add. They show when the bands span two limits with nothing between.
        equilibria: Whether to solve the model, and draw a line at each equilibrium.
        point: In a run over several parameter values, the index of one.
    """
    require(run, Simulation, "mj.simulate")
    problem, at = run.model.problem, _place(run, point)
    seat = read_index(player, len(problem.agents), "player")
    if not isinstance(paths, int | np.integer) or paths < 0:
        raise ModelError(f"`paths` must be a whole number, 0 or more, not {paths!r}.")
    fields = {name: getattr(run, name)[seat] if problem.is_game else getattr(run, name) for name in _LIMITS}
    arrays = take(flattened(fields), at)
    entry = find_entry(arrays, of or ("mean_action" if fields["belief_mean"] is None else "belief_mean"), 2)
    values, status = entry.of(arrays), np.asarray(run.status[at])
    sound, failed = values[status == Learned.OK], values[status != Learned.OK]

    ax = axes(ax, "period", whose(entry, seat, problem.is_game))
    ax.set_xscale("log")
    if len(sound):

        def quantile(share: float) -> np.ndarray:
            """A value that some path has, and not one between two limits."""
            return np.quantile(sound, share, 0, method="inverted_cdf")

        for label, (tail, colour) in _BANDS.items():
            ax.fill_between(run.times, quantile(tail), quantile(1 - tail), color=colour, linewidth=0, label=label)
        for path in sound[:paths]:
            ax.plot(run.times, path, color="#4D4D4D", linewidth=0.4, alpha=0.6, label="single paths")
        ax.plot(run.times, quantile(0.5), color=BLUE, linewidth=2.2, label="median", marker="o" * (len(run.times) == 1))
    for path in failed[:_MOST_FAILED]:
        last = np.flatnonzero(np.isfinite(path))[-1:].tolist()
        ax.plot(run.times, path, ":x", color=ALARM, linewidth=0.8, markevery=last, label="status not OK")
    if len(failed):
        kinds = ", ".join(Learned(x).name for x in np.unique(status[status != Learned.OK]))
        note(ax, f"The bands leave out {len(failed):,} of {len(values):,} paths, which are {kinds}.", alarm=True)
    if equilibria:
        _draw_equilibria(ax, run, at, seat, entry)
    ax.margins(x=0)
    return legend(ax, beside=True)
