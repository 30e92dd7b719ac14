"""`trace` and `trace_fold`: bifurcation diagrams in one parameter, and a fold in two."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ...equilibrium.results import assemble
from ...equilibrium.solve import checked_params, outside_trace
from ...equilibrium.status import Status
from ...numerics.control import is_traced, take
from ...numerics.domain import WIDE
from ...numerics.errors import ModelError
from ...numerics.implicit import without_derivative
from ...problem.game import Solvable
from ...problem.parameters import still
from ..labels import Entry, gathered, read_ranges, scattered
from .arcs import Arc, Tracer
from .curve import Line
from .diagram import Diagram, draw
from .folds import follow_fold, shift
from .results import Branch, Event, FoldCurve, Trace
from .rows import joined
from .verified import verify

SEEDS, _MOST_SEEDS = 128, 100_000


class Axis(NamedTuple):
    name: str
    entry: Entry
    low: float
    high: float

    def line(self, p: Mapping[str, Any]) -> Line:
        name, zero = self.entry[0], {self.entry[0]: np.zeros(np.shape(p[self.entry[0]]))}
        low = jnp.array([self.low]) if is_traced(p) else np.array([self.low])
        return Line(
            scattered(p, [self.entry], low),
            {name: scattered(zero, [self.entry], np.array([self.high - self.low]))[name]},
        )

    def value(self, t: Any) -> Any:
        """The ends are met exactly."""
        t = np.where(np.minimum(t, 1 - t) < 1e-11, np.round(t), t)
        return (1 - t) * self.low + t * self.high


class _Origin(NamedTuple):
    model: Solvable
    axis: Axis
    tracer: Tracer
    arc: Arc


def read_axis(model: Solvable, name: str, span: Any) -> Axis:
    if model.problem.is_wide:
        raise ModelError(f"Branches are traced in spaces of up to {WIDE} coordinates. For more, use `sweep`.")
    entries, low, high = read_ranges(model, {name: span}, "span")
    if len(low) != 1:
        raise ModelError(f"Parameter {name!r} is an array. Name one entry, as in '{name}[0]'.")
    return Axis(name, entries[0], float(low[0]), float(high[0]))


def _fixed(p: Mapping[str, Any], *axes: Axis) -> dict[str, Any]:
    """A traced entry of an array is NaN."""
    blanked = scattered(p, [axis.entry for axis in axes], np.full(len(axes), np.nan))
    return {name: x for name, x in blanked.items() if not np.isnan(x).all()}


def _described(model: Solvable, axis: Axis, diagram: Diagram) -> Trace:
    is_game, happenings, tracer = model.problem.is_game, diagram.happenings, diagram.tracer
    branches = tuple(Branch(axis.value(x.rows.t), assemble(x.players, is_game)) for x in diagram.pieces)
    events = tuple(
        Event(
            x.kind,
            float(axis.value(x.row.t[0])),
            assemble(take(diagram.described, k), is_game),
            tuple(j for j, piece in enumerate(diagram.pieces) if x.edges & piece.edges),
            x.arc and _Origin(model, axis, tracer, x.arc),
        )
        for k, x in enumerate(happenings)
    )
    return Trace(axis.name, branches, events, diagram.status, diagram.coverage, _fixed(tracer.line.start, axis))


def trace(
    model: Solvable,
    name: str,
    span: tuple[float, float],
    params: Mapping[str, Any] | None = None,
    *,
    seeds: int = SEEDS,
) -> Trace:
    """Every branch of equilibria as one parameter, or one entry such as "cost[0]", runs over `span`.

    A global search at `seeds` values finds the branches, so a closed loop between two of them can be missed. In an
    eager `grad`, the values of folds, corners and changes of support have their derivatives in `params`.
    """
    p, axis = checked_params(model, params), read_axis(model, name, span)
    if is_traced(values := still(p)):
        raise ModelError("trace needs concrete parameters. It works in an eager grad, but not under jit or vmap.")
    if not isinstance(seeds, int | np.integer) or not 4 <= seeds <= _MOST_SEEDS:
        raise ModelError(f"`seeds` must be a whole number from 4 to {_MOST_SEEDS:,}, not {seeds!r}.")
    line = axis.line({name: np.asarray(x) for name, x in values.items()})
    result = _described(model, axis, outside_trace(draw, model.problem, line, int(seeds)))
    if not is_traced(p):
        return result

    def spoiled(tree: Any) -> Any:
        return jax.tree.map(
            lambda x: (
                without_derivative(x, jnp.ones(np.shape(x), bool), p)
                if jnp.issubdtype(jnp.result_type(x), jnp.floating)
                else x
            ),
            tree,
        )

    def moving(event: Event) -> Event:
        change = event.origin and shift(event.origin.tracer, event.origin.arc, axis.line(p))
        value = spoiled(event.value) if change is None else event.value + (axis.high - axis.low) * change
        return replace(event, value=value, equilibrium=spoiled(event.equilibrium))

    branches = tuple(Branch(spoiled(x.values), spoiled(x.equilibria)) for x in result.branches)
    return replace(result, branches=branches, events=tuple(map(moving, result.events)))


def trace_fold(fold: Event, name: str, span: tuple[float, float]) -> FoldCurve:
    """The curve on which a fold of `trace` lies, as a second parameter runs over `span` and the first over its own."""
    if not isinstance(fold, Event) or fold.kind != "fold" or fold.origin is None or is_traced(fold.value):
        raise ModelError(f"trace_fold needs an event of kind 'fold' from an eager `trace`, but got {fold!r}.")
    model, first, tracer, arc = fold.origin
    second = read_axis(model, name, span)
    if second.entry == first.entry:
        raise ModelError(f"The fold was traced in {name!r}. Name a second parameter.")
    value = float(gathered(tracer.line.start, [second.entry])[0])
    if not second.low <= value <= second.high:
        raise ModelError(f"The fold was found at {name} = {value:g}, so the range must include that, but is {span!r}.")
    start, across = second.line(tracer.line.start)
    tracer = tracer.along(Line(start, tracer.line.motion))
    path = follow_fold(tracer, arc, across, (value - second.low) / (second.high - second.low))
    rows = tracer.rows(arc.regime, path.places)
    each = [
        Line(Line(start, across).at(s), tracer.line.motion).at(t)
        for t, s in np.clip([rows.t, path.across], 1e-12, 1 - 1e-12).T
    ]
    verified = verify(
        tracer, rows, joined([{key: p[key][None] for key in {*across, *tracer.line.motion}} for p in each])
    )

    def described(index: Any) -> Any:
        return assemble(take(verified.players, index), model.problem.is_game)

    events = tuple(
        Event(kind, float(second.value(path.across[row])), described(row))
        for kind, row in path.marks
        if verified.holds[row]
    )
    values = {first.name: first.value(rows.t)[verified.holds], name: second.value(path.across)[verified.holds]}
    status = path.status if verified.holds.all() else Status.INCOMPLETE
    return FoldCurve(values, described(verified.holds), events, status, _fixed(start, first, second))
