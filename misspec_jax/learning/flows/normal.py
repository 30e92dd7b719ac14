"""`normal_flow`: paths, rest points and their kinds, for the mean and precision of a normal posterior."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike, Complex, Float, PyTree
from scipy.integrate import LSODA

from ...equilibrium.candidate import Given, read_plays, site_of
from ...equilibrium.results import Equilibria
from ...equilibrium.sets.site import Site, shaped
from ...equilibrium.solve import checked_params, solve
from ...equilibrium.status import Status
from ...equilibrium.tables import show
from ...numerics.errors import ModelError
from ...problem.choosers import Problem
from ...problem.mixtures import Mixture
from ...problem.model import Model
from .histories import Vector
from .normal_field import Motion, Pairs, Transform, bounds, motion, require_normal, require_normal_outcomes, signal
from .results import Basins, overall, search_notes
from .settings import check_effort, count_starts

_MOST_COORDINATES = 12
_NEAR = 1e-7


@dataclass(frozen=True, eq=False, repr=False)
class NormalRestPoint:
    mean: Float[np.ndarray, " dim"]  # On the scale of `transform`. At a corner it lies outside the space.
    precision: Float[np.ndarray, " entry"]
    belief: PyTree
    action: PyTree
    jacobian: Float[np.ndarray, "state state"]
    eigenvalues: Complex[np.ndarray, " state"]
    kind: str  # "sink", "saddle" or "undetermined".
    equilibrium: Any

    @property
    def state(self) -> Vector:
        return np.append(self.mean, self.precision)

    def __repr__(self) -> str:
        return f"{self.kind} at belief {show(self.belief)}: mean {show(self.mean)}, precision {show(self.precision)}"


@dataclass(frozen=True, eq=False, repr=False)
class NormalPath:
    times: Float[np.ndarray, " time"]
    mean: Float[np.ndarray, "time dim"]
    precision: Float[np.ndarray, "time entry"]
    belief: PyTree
    action: PyTree
    end: int  # Its place in `rest_points`; -1 if that is not settled.
    note: str

    def __repr__(self) -> str:
        fate = f"rest point {self.end}" if self.end >= 0 else f"not settled: {self.note}"
        return f"A path from mean {show(self.mean[0])} to {show(self.mean[-1])} at time {show(self.times[-1])}; {fate}"


class _System:
    def __init__(self, site: Site, transform: Transform):
        self.site, self.pairs = site, require_normal(site, transform)
        placed = site.at(jax.device_put(dict(site.p)))
        self.motion, self.signal = placed.run(motion, transform, self.pairs), placed.run(signal, transform)
        self.low, self.high = placed.run(bounds, transform)()
        self.dim, (self.rows, self.columns) = len(self.low), np.array(self.pairs).T

    def sizes(self, state: Vector) -> Vector:
        """The units in which each entry is judged."""
        mean, diagonal = state[: self.dim], np.abs(state[self.dim : 2 * self.dim])
        reach = np.maximum(np.abs(self.high - self.low), np.abs(mean - self.low))
        return np.append(reach, np.sqrt(diagonal[self.rows] * diagonal[self.columns]))

    def is_valid(self, state: Vector) -> bool:
        if not np.isfinite(state).all() or not (state[self.dim : 2 * self.dim] > 0).all():
            return False
        correlations = np.zeros((self.dim, self.dim))
        correlations[self.columns, self.rows] = (state / self.sizes(state))[self.dim :]
        return bool(np.linalg.eigvalsh(correlations)[0] > 1e-10)

    def read(self, states: Any, axes: int | None = None) -> Float[np.ndarray, "*batch state"]:
        size = self.dim + len(self.pairs)
        try:
            states = np.asarray(states, float)
            fits = states.shape[-1:] == (size,) and states.size and axes in (None, states.ndim)
            if fits and all(map(self.is_valid, states.reshape(-1, size))):
                return states
        except (TypeError, ValueError):
            pass
        raise ModelError(
            f"A state must be {size} finite numbers: the mean of each coordinate, and then the entries "
            f"{', '.join(map(str, self.pairs))} of a precision that is positive definite."
        )

    def after(self, play: Mixture) -> Vector:
        """The state that results from playing one mixture for ever."""
        information, pull = self.signal(shaped(play, self.site.problem.agents[0].actions.domain))
        state = np.append(np.zeros(self.dim), information[self.rows, self.columns])
        state[: self.dim] = np.linalg.solve(information, pull) if self.is_valid(state) else np.nan
        return state

    def spread_out(self, count: int) -> Float[np.ndarray, "start state"]:
        """Means all over the space, with the precision that ordinary actions give."""
        actions = self.site.problem.agents[0].actions.domain
        atoms = actions.grid(0) if actions.is_finite else actions.scatter(12)
        precision = self.after(Mixture(atoms, np.full(len(atoms), 1 / len(atoms))))[self.dim :]
        precision[self.dim :] = 0
        means = self.low + (self.high - self.low) * (0.05 + self.site.problem.domains[1].scatter(count)) / 1.1
        return np.hstack([means, np.tile(precision, (count, 1))])

    def rest_point(self, equilibrium: Any) -> NormalRestPoint | None:
        (play,) = read_plays(self.site, Given(equilibrium))
        if not self.is_valid(state := self.after(play)):
            return None
        at, sizes = self.motion(state), self.sizes(state)
        if len(self.pairs) == self.dim:  # These entries are a drift of 0, up to rounding, over a tiny precision.
            at = at._replace(jacobian=at.jacobian * (1 - np.eye(len(state), k=self.dim)))
        jacobian = at.jacobian * sizes / sizes[:, None]
        if not np.isfinite(jacobian).all() or not np.abs(at.velocity / sizes).max() < 1e-8 * np.abs(jacobian).max():
            return None
        eigenvalues, mean = np.sort_complex(np.linalg.eigvals(jacobian)), state[: self.dim]
        # Where the mean is just on a bound the field has a kink, and the Jacobian is that of one side.
        kinked = (np.abs([mean - self.low, mean - self.high]) < 1e-9 * sizes[: self.dim]).any()
        top = eigenvalues[-1].real
        kind = "undetermined" if kinked or abs(top) < 1e-6 else "sink" if top < 0 else "saddle"
        return NormalRestPoint(
            mean, state[self.dim :], at.belief, at.action, at.jacobian, eigenvalues, kind, equilibrium
        )

    def follow(self, start: Vector, rests: Sequence[NormalRestPoint], horizon: float, steps: int) -> NormalPath:
        # The precision may fall by many orders of magnitude, so only its relative error counts.
        floor = self.sizes(start) * np.where(np.arange(len(start)) // self.dim == 1, 1e-100, 1e-11)
        solver = LSODA(
            lambda _, x: self.motion(x).velocity,
            0,
            start,
            horizon,
            max_step=1,
            rtol=1e-10,
            atol=floor,  # pyright: ignore[reportArgumentType]
            jac=lambda _, x: self.motion(x).jacobian,
        )
        goals = [(rest.state, self.sizes(rest.state)) for rest in rests]
        rows: list[tuple[float, Vector, Motion]] = []
        end, note = -1, ""
        while end < 0 and not note:
            rows.append((solver.t, state := np.array(solver.y), at := self.motion(state)))
            near = [k for k, (goal, sizes) in enumerate(goals) if (np.abs(state - goal) < _NEAR * sizes).all()]
            if near:
                end = near[0]
            elif not self.is_valid(state):
                note = "the precision became singular, as the actions played do not identify the belief"
            elif not np.isfinite(at.velocity).all():
                note = "the field is not finite there"
            elif (np.abs(at.velocity) < 1e-4 * _NEAR * self.sizes(state)).all():
                note = "it came to rest at a point that is not listed"
            elif solver.status == "finished":
                note = f"it was still moving at the `horizon` of {horizon:g}"
            elif len(rows) > steps or solver.step():
                note = f"it was still moving after {len(rows) - 1:,} `steps`. If the best reply jumps, use `flow`"
        times, states, seen = jax.tree.map(lambda *x: np.array(x), *rows)
        return NormalPath(times, states[:, : self.dim], states[:, self.dim :], seen.belief, seen.action, end, note)


@dataclass(frozen=True, eq=False, repr=False)
class NormalFlow(Basins):
    """A state is the mean of each coordinate, and then the `entries` of the precision for each period."""

    paths: Sequence[NormalPath]
    rest_points: Sequence[NormalRestPoint]
    left_out: Sequence[Any]  # Equilibria that are no rest point of the ODE.
    equilibria: Equilibria  # pyright: ignore[reportIncompatibleVariableOverride]
    _system: _System

    @property
    def entries(self) -> Pairs:
        return self._system.pairs

    @property
    def limits(self) -> Sequence[NormalRestPoint]:
        return self.rest_points

    @property
    def sinks(self) -> Sequence[NormalRestPoint]:
        return tuple(rest for rest in self.rest_points if rest.kind == "sink")

    @property
    def saddles(self) -> Sequence[NormalRestPoint]:
        return tuple(rest for rest in self.rest_points if rest.kind == "saddle")

    @property
    def status(self) -> Status:
        return overall(self.equilibria, bool((self.ends >= 0).all()), not self.left_out)

    def _each(self, name: str, states: ArrayLike | Sequence[Any]) -> np.ndarray:
        return np.apply_along_axis(lambda x: getattr(self._system.motion(x), name), -1, self._system.read(states))

    def field(self, states: ArrayLike | Sequence[Any]) -> Float[np.ndarray, "*batch state"]:
        return self._each("velocity", states)

    def jacobian(self, states: ArrayLike | Sequence[Any]) -> Float[np.ndarray, "*batch state state"]:
        return self._each("jacobian", states)

    def __repr__(self) -> str:
        notes = [
            f"The equilibrium at action {show(x.action)} is left out: it is mixed, or does not identify the belief."
            for x in self.left_out
        ]
        return self._text("Flow of a normal posterior", self.status, notes + search_notes(self.equilibria))


def _require_smooth(problem: Problem) -> None:
    if problem.is_game:
        raise ModelError("`normal_flow` is for one agent, so it takes a Model and not a Game. Use `flow`.")
    (agent,), (actions, beliefs) = problem.agents, problem.domains
    if agent.given.truth is None or agent.given.perceived is None or agent.given.divergence is not None:
        raise ModelError("`normal_flow` needs `truth` and `perceived`, and no `divergence` in their place. Use `flow`.")
    if not beliefs.is_box or beliefs.dim > _MOST_COORDINATES:
        raise ModelError(
            f"`normal_flow` needs `beliefs` to be an Interval or Box of up to {_MOST_COORDINATES} coordinates. "
            "Use `flow`."
        )
    if max(actions.levels) > 1:
        raise ModelError("Among Finite actions the best reply jumps, so there is no ODE. Use `flow`, or add Logit.")


def normal_flow(
    model: Model,
    params: Mapping[str, Any] | None = None,
    *,
    transform: Transform = None,
    starts: Any = 32,
    horizon: float = 100.0,
    steps: int = 5000,
) -> NormalFlow:
    """The limiting motion of the mean and precision of a normal posterior, in log time.

    Args:
        transform: A monotone function of each coordinate of the belief, in which the perceived mean is affine.
        starts: A list of states, or how many to spread over the means.
        horizon, steps: The time and the number of steps after which a path is reported as not settled.
    """
    p = checked_params(model, params)
    check_effort(horizon, steps)
    count = count_starts(starts)
    _require_smooth(model.problem)
    require_normal_outcomes(model.problem, p)
    if transform is not None and not callable(transform):
        raise ModelError(f"`transform` must be a function of the belief, such as jnp.square, not {transform!r}.")
    system = _System(site_of(model, params, starts), transform)
    states = system.spread_out(count) if isinstance(starts, Integral) else [system.read([x], 2)[0] for x in starts]
    equilibria = solve(model, params)
    found = [(x, system.rest_point(x)) for x in equilibria]
    rests = tuple(rest for _, rest in found if rest)
    paths = tuple(system.follow(state, rests, horizon, steps) for state in states)
    return NormalFlow(paths, rests, tuple(x for x, rest in found if not rest), equilibria, system)
