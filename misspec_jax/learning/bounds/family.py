"""The agent's distributions and her prior, evaluated at many beliefs at once.

A belief is a row `x`: the index of a Finite point, or a point of the unit interval or square.
"""

import copy
import itertools
import math
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, Float, PyTree

from ...concepts.scope import require_distributions, the_agent
from ...equilibrium.candidate import Given, read_mixture
from ...equilibrium.solve import checked_params
from ...equilibrium.tables import show
from ...numerics import distributions
from ...numerics.control import is_traced
from ...numerics.distributions import Law
from ...numerics.divergence import log_joint
from ...numerics.domain import Point
from ...numerics.errors import ModelError
from ...numerics.spaces import Params, Space
from ...numerics.structure import dependence
from ...problem.agent import Agent
from ...problem.model import Model
from ..prior import Prior
from . import search
from .mass import Masses, masses
from .search import Function, Points, Values

MOST_OUTCOMES = 1024
WORST_ERROR = 1e-3
_ROWS, _COLUMNS = 2048, 1024
_INSET = 2.0**-52  # A density may be infinite or undefined on the edge itself.
_BARRED = -1e100


class Events(NamedTuple):
    """Outcomes, each with the action (or the previous state) under which it is drawn."""

    actions: PyTree
    outcomes: np.ndarray

    def take(self, index: Any) -> "Events":
        return jax.tree.map(lambda x: x[index], self)


def log_probability(agent: Agent, u: Point, a: Any, y: Array, p: Params) -> Array:
    law = agent.given.law("perceived", agent.beliefs.point(u, p), a, p=p)
    value = jnp.where(jnp.all(law.support(y)), log_joint(law, y), -jnp.inf)
    return jnp.where(distributions.is_valid(law), value, jnp.nan)


def in_chunks(f: Callable[[Points], Any], u: Points, rows: int = _ROWS) -> np.ndarray:
    """Every call has one shape, so `f` compiles once."""
    padded = np.concatenate([u, np.repeat(u[:1], -len(u) % rows, axis=0)])
    return np.concatenate([np.asarray(f(padded[at : at + rows])) for at in range(0, len(u), rows)])[: len(u)]


class Family:
    def __init__(self, model: Model, prior: Any, action: Any, params: Mapping[str, Any] | None):
        self.model, self.p = model, checked_params(model, params)
        model.problem.require_plain("A bound")
        self.agent = the_agent(model.problem, "A concentration bound")
        require_distributions(model.problem, "A concentration bound", "perceived")
        if is_traced((self.p, action)):
            raise ModelError("A concentration bound needs concrete values, so call it outside jit, vmap and grad.")
        self.side, self.prior = self.agent.beliefs, Prior(self.agent.beliefs, prior)
        self.space, self.domain = cast(Space, self.side.space), self.side.domain
        self.space.validate(self.p, "beliefs")
        self.dim = self.domain.freedom
        if not self.domain.is_finite and (self.dim > 2 or self.domain.unbounded or any(self.domain.levels)):
            raise ModelError(
                "Exact odds need `beliefs` that are Finite, or made of intervals and simplexes with at most 2 free "
                "coordinates. Use a Finite grid of up to 10,000 points."
            )
        actions = self.agent.actions
        self.has_action = action is not None
        self.action_at = (
            np.asarray(read_mixture(actions, Given(action), self.p).atoms[0])
            if self.has_action
            else np.asarray(actions.domain.grid(3)[0])
        )
        self.action = jax.device_get(actions.point(jnp.asarray(self.action_at), self.p))

    def compiled(self, key: Any, build: Callable[[], Callable[..., Any]]) -> Callable[..., Any]:
        store = self.model.problem.compiled
        if ("bounds", key) not in store:
            store["bounds", key] = jax.jit(build())
        return store["bounds", key]

    def responds_to_action(self, name: str) -> bool:
        before = [self.theta(self.middle)] * (name == "perceived")
        traced = jax.make_jaxpr(lambda a: self.agent.given.law(name, *before, a, p=self.p))(self.action)
        return any(any(dependence(traced, k)) for k in range(len(traced.jaxpr.invars)))

    def require_action(self, name: str) -> None:
        if not self.has_action and self.agent.actions.domain.levels != (1,) and self.responds_to_action(name):
            raise ModelError(f"`{name}` depends on the action, so give the `action` under which the data is drawn.")

    @property
    def middle(self) -> Points:
        return np.full((1, self.dim), 0.5) if self.dim else np.zeros((1, 1))

    def unit(self, x: Points) -> Points:
        """The space's own coordinates. A simplex is charted by breaking a stick."""
        for start, stop in self.domain.simplexes:
            shares, one = x[:, start : stop - 1], np.ones((len(x), 1))
            pieces = np.hstack([shares, one]) * np.hstack([one, np.cumprod(1 - shares, axis=1)])
            x = np.hstack([x[:, :start], pieces, x[:, stop - 1 :]])
        return x

    def theta(self, x: Points) -> PyTree:
        """The user's point for the first row."""
        point = self.compiled("point", lambda: self.side.point)
        return jax.tree.map(lambda leaf: np.asarray(leaf)[()], point(self.unit(x)[0], self.p))

    def flat(self, x: Points) -> Float[np.ndarray, "point entry"]:
        """Points as vectors, between which distance is Euclidean."""
        f = self.compiled("flat", lambda: jax.vmap(lambda u, p: self.space.flatten(self.side.point(u, p)), (0, None)))
        return in_chunks(lambda u: f(u, self.p), self.unit(x))

    @cached_property
    def law(self) -> Law:
        return self.agent.given.law("perceived", self.theta(self.middle), self.action, p=self.p)

    @cached_property
    def outcomes(self) -> np.ndarray | None:
        """Every outcome, or None if there are infinitely many or more than the limit."""
        law, shape = distributions.unwrap(self.law), distributions.shape(self.law)
        if not distributions.is_discrete(law):
            return None
        low, high = distributions.bounds(law)
        low = 0 if low is None else int(np.min(low))
        if high is None or (int(np.max(high)) - low + 1) ** math.prod(shape) > MOST_OUTCOMES * (64 if shape else 1):
            return None
        listed = np.array(list(itertools.product(range(low, int(np.max(high)) + 1), repeat=math.prod(shape))))
        listed = listed.reshape(-1, *shape)
        listed = listed[np.asarray(law.support(listed)).reshape(len(listed), -1).all(1)]
        return listed if len(listed) <= MOST_OUTCOMES else None

    def events(self, outcomes: np.ndarray) -> Events:
        return Events(jax.tree.map(lambda a: np.broadcast_to(a, (len(outcomes), *a.shape)), self.action), outcomes)

    def table(
        self,
        x: Points,
        events: Events,
        reduce: Callable[[np.ndarray], np.ndarray] = lambda logs: logs,
        entry: Callable[..., Array] = log_probability,
    ) -> np.ndarray:
        """`entry` at each belief and event. `reduce` takes some rows at a time, so the whole is never held."""
        count = len(events.outcomes)
        width = min(4 ** math.ceil(math.log(max(count, 2), 4)), _COLUMNS)
        blocks = [events.take(np.minimum(np.arange(at, at + width), count - 1)) for at in range(0, count, width)]
        f = self.compiled(
            entry, lambda: jax.vmap(jax.vmap(partial(entry, self.agent), (None, 0, 0, None)), (0, None, None, None))
        )

        def some(u: Points) -> np.ndarray:
            values = np.concatenate([f(u, *block, self.p) for block in blocks], axis=1)[:, :count]
            if entry is log_probability and not (values < np.inf).all():
                theta = self.side.point(jnp.asarray(u[np.argmin((values < np.inf).all(1))]), self.p)
                raise ModelError(f"`perceived` is invalid, or its density is infinite, at theta = {show(theta)}.")
            return reduce(values)

        return in_chunks(some, self.unit(x), max(_ROWS * 4 // width, 32) if self.dim else 64)

    @cached_property
    def _prior(self) -> Callable[..., Any]:
        """The model keeps the latest prior compiled, unless it is one that can change between calls."""
        given, store = self.prior.given, self.model.problem.compiled
        if isinstance(given, list | tuple | np.ndarray | jax.Array):
            key = repr(np.asarray(given, object).tolist())
        else:
            key = given if given is None or isinstance(given, dist.Distribution) else object()
        if (kept := store.get(("bounds", "prior"))) is None or kept[0] != key:
            frozen = Prior(self.side, copy.deepcopy(given)) if isinstance(key, str) else self.prior
            kept = store["bounds", "prior"] = key, jax.jit(jax.vmap(frozen.log_density, (0, None)))
        return kept[1]

    @cached_property
    def _log_weights(self) -> Values:
        return np.asarray(self._prior(self.domain.grid(0), self.p))

    def log_prior(self, x: Points) -> Values:
        """Not normalised."""
        if self.dim:
            x = np.clip(x, _INSET, 1 - _INSET)
            values = in_chunks(lambda u: self._prior(u, self.p), self.unit(x))
            values = values + np.log1p(-x[:, 0]) if self.domain.simplexes == ((0, 3),) else values
        else:
            values = self._log_weights[x[:, 0].astype(int)]
        if not (values < np.inf).all():
            raise ModelError(f"The `prior` is NaN or infinite at theta = {show(self.theta(x[~(values < np.inf)]))}.")
        return values

    @cached_property
    def atoms(self) -> Points:
        """The support of a prior on Finite beliefs."""
        return np.flatnonzero(self.log_prior(self.domain.grid(0)) > -np.inf)[:, None].astype(float)

    @cached_property
    def normaliser(self) -> Masses:
        found = self.masses(None)
        if found.total == -np.inf:
            raise ModelError("The `prior` puts no weight on `beliefs`, or on too narrow a part of it to be found.")
        return found

    def masses(self, margin: Function | None, log_likelihood: Function | None = None) -> Masses:
        """The weight of the beliefs with `margin >= 0`, and of the rest."""

        def weight(x: Points) -> Values:
            return self.log_prior(x) + (0 if log_likelihood is None else log_likelihood(x))

        if not self.dim:
            if not len(self.atoms):
                return Masses(-np.inf, -np.inf, 0.0)
            logs = weight(self.atoms)
            inside = np.ones(len(logs), bool) if margin is None else margin(self.atoms) >= 0
            return Masses(float(np.logaddexp.reduce(logs[inside])), float(np.logaddexp.reduce(logs[~inside])), 0.0)
        found = masses(weight, margin, self.dim)
        if not found.error <= WORST_ERROR:
            raise ModelError(
                f"An integral over `beliefs` has a relative error of {found.error:.2g}: the prior, the posterior or "
                "the set is too narrow for float64, or the prior is improper. Narrow `beliefs`, or use a Finite grid."
            )
        return found

    def log_share(self, margin: Function) -> float:
        """A lower bound on the log prior probability of a set."""
        found = self.masses(margin)
        return found.inside - found.total - 2 * found.error

    def highest(self, f: Function, margin: Function | None = None) -> tuple[Points, float]:
        """The maximum over the prior's support, where `margin >= 0`. It is -inf if there is no such belief."""

        def ranked(x: Points) -> Values:
            # Outside the set the search climbs the margin, which leads it into a set narrower than its grid.
            values, room = np.maximum(f(x), _BARRED), 0 if margin is None else margin(x)
            values = np.where(room >= 0, values, _BARRED * (2 - 1e100 * np.clip(room, -1e100, 0)))
            return np.where(self.log_prior(x) > -np.inf, values, -np.inf)

        _ = self.normaliser
        if self.dim:
            x = search.highest(ranked, self.dim)[0]
            x = search.polished(ranked, x) if margin is None else x
        else:
            x = self.atoms[[ranked(self.atoms).argmax()]]
        value = float(ranked(x)[0])
        return x, value if value > _BARRED else -np.inf
