"""A hash that changes when a model's behaviour does, and is the same in every process."""

from collections.abc import Callable
from itertools import count
from typing import Any

import jax
from jaxtyping import Array

from ..numerics.control import Care, care
from ..numerics.digest import digest, text_digest
from ..numerics.errors import ModelError
from ..numerics.spaces import Params
from .choosers import Problem
from .mixtures import pure

# Part of JAX's cache key. Under a new value, every function is traced again and reads its globals as they are now.
_reading = jax.make_user_context(0)
_READINGS = count(1)


def _values(problem: Problem, points: tuple[Array, ...], p: Params) -> list[Any]:
    profile = tuple(map(pure, points))
    plays, values = problem.plays(profile, p), [problem.is_valid(p), problem.welfare(profile, p)]
    for agent in problem.agents:
        held = problem.held(agent.seat, profile)
        belief = agent.belief(held, plays, p)
        values += [agent.utility(held, plays, p), agent.actions.shown(plays[agent.seat], p), belief]
        values += [agent.given.call("best_reply", belief, p=p)] if agent.given.best_reply else []
    return [*values, _objectives(problem, points, p)]


def _objectives(problem: Problem, points: tuple[Array, ...], p: Params) -> list[Array]:
    return [problem.objective(i, tuple(map(pure, points)), p)(point) for i, point in enumerate(points)]


def fingerprint(problem: Problem, p: Params, more: Callable[[Params], Any] = lambda _: None) -> str:
    """It covers the shapes of the parameters, but not their values. `more` returns whatever else should count."""
    points = tuple(jax.ShapeDtypeStruct((domain.dim,), float) for domain in problem.domains)
    shapes = {name: jax.ShapeDtypeStruct(x.shape, float) for name, x in p.items()}
    form = problem.domains, problem.single_peaked, problem.is_game, [type(x).__name__ for x in problem.choices]

    def values() -> str:
        return digest(lambda *at: _values(problem, *at), points, shapes)

    def slopes(*at: Any) -> Any:
        """A rule for a derivative is no part of the trace of the values."""
        return jax.jvp(lambda *x: _objectives(problem, *x), at, at)

    with care(Care(0, audit=False)):
        if fingerprint not in problem.compiled:
            problem.compiled[fingerprint] = values()  # From the traces that were made when the model was built.
        with _reading(next(_READINGS)):
            if (now := values()) != problem.compiled[fingerprint]:
                raise ModelError(
                    "A variable or array that the model's functions read has changed since the model was built, and "
                    "compiled code may hold either value. Put the value in `params`, or call jax.clear_caches() and "
                    "build the model again."
                )
            return text_digest(form, now, digest(slopes, points, shapes), digest(more, shapes))
