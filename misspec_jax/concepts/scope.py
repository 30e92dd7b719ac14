"""Refuse a model for which a concept is not defined."""

from ..numerics.errors import ModelError
from ..problem.agent import Agent
from ..problem.choosers import Problem


def the_agent(problem: Problem, concept: str) -> Agent:
    if problem.is_game:
        raise ModelError(f"{concept} is defined for one agent, so it takes a Model and not a Game.")
    return problem.agents[0]


def require_maximisers(problem: Problem, concept: str) -> None:
    if any(agent.given.choice is not None for agent in problem.agents):
        raise ModelError(f"{concept} is defined for plain best replies. Leave `choice` out.")


def require_finite(problem: Problem, field: str, concept: str) -> None:
    if not all(getattr(agent, field).domain.is_finite for agent in problem.agents):
        raise ModelError(f"{concept} needs Finite `{field}`. Use a grid, such as Finite(np.linspace(0, 1, 21)).")


def require_distributions(problem: Problem, concept: str, *names: str) -> None:
    for agent in problem.agents:
        for name in names:
            if agent.beliefs.space is not None and getattr(agent.given, name) is None:
                raise ModelError(f"{concept} compares distributions, so the model needs `{name}`.")
