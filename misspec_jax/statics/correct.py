"""`welfare`: how an agent's action and payoff compare with those of one who knows the truth."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PyTree

from ..equilibrium.plan import COARSE_GRID, FINE_GRID
from ..equilibrium.results import Equilibria, Equilibrium, Players
from ..equilibrium.solve import checked_params, solve
from ..equilibrium.status import Status
from ..numerics.argmax import maximise
from ..numerics.control import Care, care, is_traced
from ..numerics.errors import ModelError
from ..numerics.implicit import without_derivative
from ..numerics.optimum import find_optimum
from ..numerics.quadrature import FINEST
from ..numerics.spaces import Params
from ..output.cells import named_leaves
from ..output.document import Document
from ..output.exportable import Exportable
from ..problem.agent import Agent, Side
from ..problem.choice import Choice, Rule, read_choice
from ..problem.choosers import Problem
from ..problem.game import Solvable
from ..problem.informed.strategies import StrategySide
from ..problem.mixtures import Mixture, Profile, pure, replaced
from .labels import entry_names

if TYPE_CHECKING:
    import pandas as pd

NAMES = ("correct_action", "distortion", "correct_welfare", "loss")


def _informed(problem: Problem, agent: Agent) -> Agent:
    given = agent.given
    if given.beliefs is not None and not given.true_utility and not (given.truth and given.payoff):
        raise ModelError("Welfare needs the payoff under the truth. Give `truth` and `payoff`, or `true_utility`.")
    if given.beliefs is not None:
        true = given.true_utility and (lambda _, *rest: cast(Any, agent.given.true_utility)(*rest))
        given = given._replace(beliefs=None, perceived=None, divergence=None, utility=true, aggregates=None)
    return problem.kind(given, agent.seat, agent.plain, Side.nothing("beliefs"), agent.in_game)


class Shown(NamedTuple):
    actions: PyTree
    weights: Array


def _play(side: Side, player: Equilibrium | Shown, p: Params) -> Mixture:
    if side.domain.is_discrete or side.space is None:
        return side.with_weights(player.weights)
    if isinstance(side, StrategySide):
        return jax.vmap(lambda own: _play(side.plain, own, p))(Shown(player.actions, player.weights))
    return Mixture(jax.vmap(partial(side.space.coordinates, p=p))(player.actions), player.weights)


def _against_correct(problem: Problem, seat: int, player: Equilibrium, plays: Profile, p: Params) -> dict[str, Any]:
    with problem.agents[seat].blamed():
        agent, nothing = _informed(problem, own := problem.agents[seat]), pure(jnp.zeros(1))
    choice = read_choice(own.given.choice)
    choice = agent.choice(Choice() if isinstance(choice, Rule) or own.plain[seat].domain.levels == (1,) else choice)
    if own.given.aggregates:  # She alone would not move them.
        with care(Care(care.value.level or 0, audit=False)):
            p = own.world(own.expectation(plays, p), p)
    domain, level = choice.domain(agent.actions.domain), min(care.value.level or 0, FINEST - 2) + 1

    def earned(u: Array, level: int) -> Array:
        with care(Care(level, audit=False)):
            return agent.utility(nothing, replaced(plays, seat, choice.played(pure(u), agent.actions.domain, p)), p)

    with care(Care(level, audit=False)):
        still = choice.objective(agent, nothing, lax.stop_gradient(plays), lax.stop_gradient(dict(p)))
        best = find_optimum(still, domain, FINE_GRID if domain.is_interval else COARSE_GRID)
        u = maximise(choice.objective(agent, nothing, plays, p), domain, known=best.point)
    action, value = agent.actions.mean(choice.played(pure(u), agent.actions.domain, p), p), earned(u, level)
    sound = best.is_sound & ~(best.tied & (agent.axis == "state"))  # Tied policies may earn different means.
    if "approximate" in problem.marks:
        sound &= jnp.abs(earned(best.point, level + 1) - value) <= 1e-8 * (jnp.abs(value) + jnp.abs(player.welfare))

    def checked(x: Array, known: Array, smooth: Array) -> Array:
        return without_derivative(x + jnp.where(known, 0, jnp.nan), ~known | ~smooth, dict(p))

    action = jax.tree.map(lambda x: checked(x, sound & ~best.tied, best.strict), action)
    value = checked(value, sound, ~best.tied)
    fields = action, jax.tree.map(jnp.subtract, player.action, action), value, value - player.welfare
    return dict(zip(NAMES, fields, strict=True))


def against_correct(problem: Problem, players: Players, p: Params) -> dict[str, Any]:
    """The quantities in `NAMES`. In a game each is a tuple, for a player who alone learns the truth."""
    plays = tuple(_play(agent.actions, player, p) for agent, player in zip(problem.agents, players, strict=True))
    each = [_against_correct(problem, seat, player, plays, p) for seat, player in enumerate(players)]
    return {name: tuple(own[name] for own in each) for name in NAMES} if problem.is_game else each[0]


class Welfare(eqx.Module, Exportable):
    """Each field has a row for each equilibrium of `solve`. In a game it is a tuple of the players'."""

    action: PyTree
    correct_action: PyTree  # NaN if several are best.
    distortion: PyTree  # `action - correct_action`
    welfare: Float[Array, " equilibrium"]
    correct_welfare: Float[Array, " equilibrium"]
    loss: Float[Array, " equilibrium"]  # `correct_welfare - welfare`
    status: Int[Array, ""]
    equilibria: Equilibria
    model: Solvable = eqx.field(static=True)

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        parts = [
            leaf
            for name in ("action", *NAMES[:2], "welfare", *NAMES[2:])
            for leaf in named_leaves(name, getattr(self, name))
        ]
        columns = [label for name, x in parts for label in entry_names(self.model, name, x.shape[1:])]
        values = np.hstack([np.reshape(x, (len(x), np.prod(x.shape[1:], dtype=int))) for _, x in parts])
        return pd.DataFrame(values, columns=pd.Index(columns)).rename_axis("equilibrium")

    @property
    def _is_concrete(self) -> bool:
        return not is_traced(self) and not self.status.ndim

    def _document(self) -> Document:
        found = self.equilibria._document()
        tables = {"welfare": lambda: self.to_frame().iloc[: len(self.equilibria)]}
        return found._replace(tables=tables | dict(found.tables), brief={**found.readable, **tables})

    def __repr__(self) -> str:
        if not self._is_concrete:
            return eqx.tree_pformat(self)
        return f"{Status(int(self.status)).note}\n{self.to_frame().T!r}"


def _each(problem: Problem, players: Players, p: Params) -> dict[str, Any]:
    return jax.vmap(lambda one: against_correct(problem, one, p))(players)


def welfare(model: Solvable, params: Mapping[str, Any] | None = None) -> Welfare:
    """The distortion of the action and the loss of payoff at each equilibrium, against an agent who knows the truth.

    She chooses with the same noise or trembles. It is differentiable, and works under `jit` and `vmap` as `solve` does.
    """
    p, found = checked_params(model, params), solve(model, params)
    stacked = found.stacked
    if not is_traced(count := lax.stop_gradient(found.count)):
        stacked = jax.tree.map(lambda x: x[: int(count)], stacked)
    compared = model.problem.program(_each)(stacked.players, p)
    return Welfare(
        action=stacked.action, welfare=stacked.welfare, **compared, status=found.status, equilibria=found, model=model
    )
