"""A user's directed acyclic graph, checked and turned into axes."""

import math
from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from ...numerics.errors import ModelError
from ..parameters import unknown
from .factorisation import Parents

FREQUENCIES, SIGNALS = "frequencies", "signals"  # The parts of a belief that are not tables.
EVIDENCE = ("signal", "action")
MOST_CELLS = 16_384


class Graph(NamedTuple):
    names: tuple[str, ...]  # The signal, the action, and the variables that she thinks about.
    shape: tuple[int, ...]
    parents: Parents


def read_graph(given: Any, variables: Mapping[str, int], signals: int | None, actions: int) -> Graph:
    """`variables` gives the number of values of each variable of the truth."""
    for name in variables.keys() & {*EVIDENCE, FREQUENCIES, SIGNALS}:
        raise ModelError(f"The name {name!r} is taken. Give that variable of `truth` another.")
    if not isinstance(given, Mapping) or not all(isinstance(x, Iterable) for x in given.values()):
        raise ModelError(f'`graph` must map each variable to its parents, as {{"health": ["action"]}}, not {given!r}.')
    parents = {child: [x] if isinstance(x, str) else list(x) for child, x in given.items()}
    known, named = [*EVIDENCE[signals is None :], *variables], [*parents, *(x for own in parents.values() for x in own)]
    for name in (name for name in named if name not in known):
        raise ModelError(f"`graph`: {unknown(name, known, 'variable')}")
    try:
        TopologicalSorter(parents).prepare()
    except CycleError as error:
        raise ModelError(f"`graph` has a cycle: {' -> '.join(error.args[1])}. Remove one of its links.") from None
    names = (*EVIDENCE, *(name for name in variables if name in named))
    shape = (signals or 1, actions, *(variables[name] for name in names[2:]))
    if (cells := math.prod(shape[:2]) * math.prod(variables.values())) > MOST_CELLS:
        raise ModelError(f"The variables and actions have {cells:,} combinations, and the limit is {MOST_CELLS:,}.")
    return Graph(names, shape, tuple(tuple(map(names.index, dict.fromkeys(parents.get(x, ())))) for x in names))
