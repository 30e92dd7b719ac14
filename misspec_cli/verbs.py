"""What each command computes, prints and draws. Each returns whether its answer is complete."""

import inspect
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from itertools import islice
from typing import Any

import misspec_jax as mj
from misspec_jax.exporting import describe
from misspec_jax.output.cells import aligned, show
from misspec_jax.output.data import strict_json
from misspec_jax.output.document import Document
from misspec_jax.output.typeset import rows_of
from misspec_jax.problem.game import Solvable

from .loading import is_own, load
from .request import Request
from .values import read_names, read_span

Words = Sequence[str] | None
_SHOWN = 30  # Rows of a sweep on the terminal.


def _source(name: str) -> str:
    return " ".join(
        inspect.cleandoc(inspect.getmodule(getattr(mj.models, name)).__doc__ or "").split("\n\n")[0].split()
    )


def models(model: str | None, as_json: bool) -> bool:
    if model is None:
        sources = {name: _source(name) for name in mj.models.__all__}
        print(strict_json(sources) if as_json else aligned(list(sources.items())))
        return True
    with redirect_stdout(sys.stderr):
        params = dict(load(model, {})[0].params)
    about = "" if is_own(model) else f"{_source(model)}\n\n{inspect.getdoc(getattr(mj.models, model))}"
    table = aligned([("parameter", "value"), *((name, show(x)) for name, x in params.items())])
    text = f"{about}\n\n{table if params else 'It has no parameters.'}".lstrip()
    print(strict_json({"model": model, "about": about, "parameters": params}) if as_json else text)
    return True


def _picture(model: Solvable, params: dict[str, Any]) -> Any:
    """The best reply and best fit; if the spaces give no such curves, a profile."""
    faults = []
    for figure in (mj.plot.best_replies, mj.plot.kl_profile, mj.plot.payoff_profile):
        try:
            return figure(model, params)
        except mj.ModelError as error:
            faults.append(str(error))
    raise mj.ModelError(" ".join(dict.fromkeys(faults)))


def solve(**shared: Any) -> bool:
    request = Request(**shared)
    found = request.compute(mj.solve)
    request.deliver(found, lambda: _picture(request.model, request.params))
    return not found.status


def statics(of: Words, wrt: Words, **shared: Any) -> bool:
    request = Request(**shared)
    table = request.compute(mj.statics, of=read_names(of), wrt=read_names(wrt))
    request.deliver(table, lambda: mj.plot.statics(table))
    return not table.status


def _excerpt(document: Document) -> str:
    (table,) = document.readable.values()
    rows = list(islice(rows_of(table), _SHOWN + 2))
    more = ["... For every row and field, add --output or --json."] * (len(rows) > _SHOWN + 1)
    return "\n".join([document.heading, aligned(rows[: _SHOWN + 1]), *more])


def sweep(grid: Words, points: str | None, decimal: str | None, derivatives: Words, store: Any, **shared: Any) -> bool:
    request = Request(**shared)
    where = request.swept(grid, points, decimal)
    axes = sum(len(values) > 1 for values in where.get("grid", {}).values())
    if request.plot and axes > 2:
        raise mj.ModelError(f"--plot draws a grid of one or two axes, but this one has {axes}.")
    data = request.compute(mj.sweep, **where, derivatives=read_names(derivatives), store=store)
    request.deliver(
        data, lambda: (mj.plot.regimes if axes == 2 else mj.plot.equilibria)(data), lambda: _excerpt(describe(data))
    )
    return bool((data["status"] == mj.Status.OK).all())


def trace(span: str, seeds: int | None, **shared: Any) -> bool:
    name, ends = read_span(span)
    request = Request(**shared)
    request.evidence["span"] = span
    diagram = request.compute(mj.trace, name, ends, seeds=seeds)
    request.deliver(diagram, lambda: mj.plot.bifurcation(diagram))
    return not diagram.status


def simulate(grid: Words, points: str | None, decimal: str | None, store: Any, seed: int, **options: Any) -> bool:
    own = {name: options.pop(name) for name in ("periods", "paths", "particles", "discount", "anticipated")}
    request = Request(**options)
    request.evidence |= {"seed": seed} | {
        name: own[name] for name in ("particles", "discount", "anticipated") if own[name]
    }
    where = request.swept(grid, points, decimal)
    run = request.compute(mj.simulate, key=seed, store=store, **where, **own)

    def text() -> str:
        return _excerpt(describe(run)) if where else f"{run}\n{aligned(list(rows_of(run.limits)))}"

    request.deliver(run, lambda: mj.plot.fan_chart(run), text)
    return not run.status.any()
