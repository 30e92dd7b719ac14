"""From primitives to choosers. Everything is traced here once, so that a fault is found before any compiling."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr

from ..numerics import structure
from ..numerics.control import Care, care
from ..numerics.domain import WIDE
from ..numerics.errors import ModelError
from ..numerics.spaces import Params
from .agent import Agent, side
from .choice import Choice, read_choice
from .choosers import Chooser, Problem
from .mixtures import pure
from .parameters import still
from .primitives import Primitives, blame_player, trace


def lower(
    players: Sequence[Primitives],
    params: Params,
    single_peaked: bool,
    in_game: bool,
    kind: Callable[..., Agent] = Agent,
) -> Problem:
    """`kind` builds each agent."""
    p = {name: jnp.asarray(value) for name, value in still(params).items()}
    actions, beliefs, choices, acting = [], [], [], []
    for seat, given in enumerate(players):
        with blame_player(seat if in_game else None):
            actions.append(side(given, "actions", p))
            beliefs.append(side(given, "beliefs", p))
    agents = tuple(kind(given, seat, actions, beliefs[seat], in_game) for seat, given in enumerate(players))
    for agent, plain in zip(agents, actions, strict=True):
        with agent.blamed():
            choice = read_choice(agent.given.choice)
            choices.append(choice := agent.choice(Choice() if plain.domain.levels == (1,) else choice))
            acting.append(Chooser(agent.seat, choice.domain(agent.actions.domain), choice))
            if (choice.concave or agent.axis) and acting[-1].domain.is_wide:
                raise ModelError(f"With this `choice` or signal, the limit is {WIDE} actions or coordinates in all.")
            if agent.given.best_reply and type(agent) is not Agent:
                raise ModelError("With a signal, `best_reply` is not used. Leave it out.")
    fitting = [
        Chooser(a.seat, a.beliefs.domain, None, 2 if a.given.aggregates else int(not a.is_linear))
        for a in agents
        if a.beliefs.domain.levels != (1,) or not in_game
    ]
    problem = Problem(agents, tuple(choices), (*acting, *fitting), single_peaked, kind)
    problem.validate(p)
    with care(Care(0, audit=False)):
        problem = _with_structure(problem, jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, float), p))
    if problem.is_wide and (not problem.turns or any(given.best_reply for given in players)):
        raise ModelError(
            f"`actions` or `beliefs` is too large. Past {WIDE} coordinates, the data must not depend on the actions, "
            "nor the players on each other, and `best_reply` is not used."
        )
    return problem


def _turns(objectives: ClosedJaxpr, count: int) -> tuple[int, ...]:
    """From a trace whose first arguments are the choosers' points, and whose first results are their objectives."""
    moves = [structure.dependence(objectives, j) for j in range(count)]
    try:
        return tuple(
            TopologicalSorter(
                {i: [j for j in range(count) if j != i and moves[j][i]] for i in range(count)}
            ).static_order()
        )
    except CycleError:
        return ()


def _with_structure(problem: Problem, p: Params) -> Problem:
    points = tuple(jax.ShapeDtypeStruct((domain.dim,), float) for domain in problem.domains)

    def everything(points: tuple[jax.Array, ...], p: Params) -> list[jax.Array]:
        profile, values, objectives = tuple(map(pure, points)), [], {}
        plays = problem.plays(profile, p)
        for agent in problem.agents:
            held = problem.held(agent.seat, profile)
            with agent.blamed():
                objectives[problem.statistician(agent.seat)] = agent.divergence(held.atoms[0], plays, p)
                values += [agent.utility(held, plays, p), agent.welfare(held, plays, p)]
                objectives[agent.seat] = problem.objective(agent.seat, profile, p)(points[agent.seat])
        return [*(objectives.pop(i) for i in range(len(points))), *objectives.values(), *values]

    whole = trace(everything, points, p)
    written = trace(lambda points, p: problem.written(tuple(map(pure, points)), p), points, p)
    marks, varying = frozenset(structure.marks(whole)), [not domain.is_discrete for domain in problem.domains]
    return replace(
        problem,
        roughness=structure.JUMPY if "cliff" in marks else structure.roughness(written, varying),
        marks=marks,
        footprint=structure.largest_array(whole),
        turns=_turns(whole, len(points)) if all(agent.is_plain for agent in problem.agents) else (),
    )
