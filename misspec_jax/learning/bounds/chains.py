"""The library's own bound for data that the agent takes to be a Markov chain."""

import itertools
from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np

from ...numerics.errors import ModelError
from ...problem.model import Model
from .family import Events
from .minimisers import of_minimisers
from .positivity import least_ball, likelihood_loss
from .results import Bound
from .sample import Sample, Setting, all_events, number, numbers, read_counts, read_family

MOST_STATES = 32


def _transitions(path: Any, counts: Any, states: int) -> np.ndarray:
    if isinstance(counts, Mapping):
        pairs = list(itertools.product(range(states), repeat=2))
        for stray in counts.keys() - pairs:
            raise ModelError(f"`counts` must be keyed by pairs of states from 0 to {states - 1}, not by {stray!r}.")
        return read_counts([counts.get(pair, 0) for pair in pairs])
    if path is None:
        if (table := read_counts(counts)).shape != (states, states):
            raise ModelError(f"`counts` must be a {states} by {states} table, from the row's state to the column's.")
        return table.ravel()
    path = numbers("path", path, whole=True)
    if path.ndim != 1 or len(path) < 2 or path.min() < 0 or path.max() >= states:
        raise ModelError(f"`path` must be a sequence of at least two states, each from 0 to {states - 1}.")
    return np.bincount(path[:-1] * states + path[1:], minlength=states**2).astype(float)


def markov(model: Model, path: Any = None, *, epsilon: float, alpha: float = 0.5, **setting: Unpack[Setting]) -> Bound:
    """Odds of the epsilon-minimisers >= psi((1 - alpha) epsilon) exp(alpha epsilon t), after t transitions.

    The states are the outcomes 0, 1, ..., and `perceived` receives the previous one as `a`. The first is a given.
    """
    epsilon, alpha = number("epsilon", epsilon), number("alpha", alpha, below=1)
    family, path, counts = read_family(model, path, setting)
    states = all_events(family, "The Markov bound", "Group the states.").outcomes
    if len(states) > MOST_STATES or not np.array_equal(states, np.arange(len(states))):
        raise ModelError(f"The states must be the outcomes 0, 1, ..., and at most {MOST_STATES} of them.")
    actions = family.agent.actions
    is_exogenous = model.actions is None
    if family.has_action or not (
        is_exogenous
        or (actions.domain.is_finite and np.array_equal(actions.points(actions.domain.grid(0), family.p), states))
    ):
        raise ModelError("Here `a` is the previous state. Give no `action`, and as `actions` only the states, if any.")
    events = Events(np.repeat(states, len(states)).astype(float), np.tile(states, len(states)))
    sample = (
        None if path is None and counts is None else Sample(family, events, _transitions(path, counts, len(states)))
    )
    ball = least_ball(family, likelihood_loss(family, events, len(states)), (1 - alpha) * epsilon)
    return of_minimisers("Markov bound", sample, epsilon, ball.log_value, alpha * epsilon, ball.details("psi"))
