"""Orders on parameters, and what they say about the convergence of beliefs (Esponda and Pouzo, section 5.3)."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, PyTree

from ..equilibrium.candidate import Given, read_actions, read_mixture, site_of
from ..equilibrium.plan import MEDIUM_GRID
from ..equilibrium.sets.exact import tables_at
from ..equilibrium.sets.site import Site
from ..equilibrium.sets.witness import least_worst
from ..equilibrium.status import Stability
from ..numerics.control import Care, care
from ..numerics.distributions import unwrap
from ..numerics.divergence import log_joint
from ..numerics.domain import Point
from ..numerics.errors import ModelError
from ..numerics.expectation import integrate
from ..numerics.peaks import find_peaks
from ..numerics.quadrature import FINEST
from ..numerics.spaces import Params
from ..problem.choosers import Problem
from ..problem.game import Solvable
from ..problem.mixtures import Profile, average, over_all, pure
from .scope import require_distributions, require_finite, the_agent

MOST_BELIEFS = 200
_TIE = 1e-13
_SMALL_Q = 1e-4  # Dominance at one q holds at every smaller one, so a small q is the one to try.
_DOUBTS = 10.0 ** -np.arange(2, 10)


def _kl_lead(problem: Problem, p: Params, actions: Profile, t: Point, other: Point) -> Array:
    """Positive if `t` fits better, against the size of the divergences."""
    mine, theirs = (problem.agents[0].divergence(x, problem.plays(actions, p), p) for x in (t, other))
    lead = (theirs - mine) / jnp.minimum(jnp.abs(mine) + jnp.abs(theirs) + 0.1, 1e300)
    return jnp.where(mine == theirs, 0, lead)


def _q_lead(problem: Problem, p: Params, actions: Profile, t: Point, other: Point, q: Array) -> Array:
    """(1 - E (likelihood of `other` / likelihood of `t`)^q) / q, which tends to the lead in KL as q falls."""
    agent = problem.agents[0]

    def excess(us: tuple[Point, ...]) -> Array:
        a = agent.action(us, p)
        mine, theirs = (unwrap(agent.given.outcome(agent.beliefs.point(x, p), a, p)) for x in (t, other))
        truth = agent.given.law("truth", a, p=p)
        return integrate(truth, lambda y: jnp.expm1(q * (log_joint(theirs, y) - log_joint(mine, y))))

    with care(Care(FINEST - 1, audit=False)):
        lead = -average(problem.plays(actions, p), excess) / q
    return jnp.where(jnp.isnan(lead), -jnp.inf, lead)  # The moment diverges, or both rule an outcome out.


def _compare(model: Solvable, pair: Any, action: Any, params: Any, lead: Any, *q: float) -> float:
    site = site_of(model, params, pair, action)
    agent = the_agent(site.problem, "Dominance")
    require_distributions(site.problem, "q-dominance", *["truth", "perceived"] * len(q))
    points = (read_mixture(agent.beliefs, Given(theta), site.p).atoms[0] for theta in pair)
    return float(site.run(lead)(read_actions(site, Given(action)), *points, *q))


def kl_dominates(
    model: Solvable, theta: Any, other: Any, action: Any = None, *, strictly: bool = False, params: Any = None
) -> bool:
    """Whether `theta` fits the outcomes of the action at least as well as `other` does (Definition 5.7)."""
    return _compare(model, (theta, other), action, params, _kl_lead) > (_TIE if strictly else -_TIE)


def q_dominates(
    model: Solvable, theta: Any, other: Any, action: Any = None, *, q: float, strictly: bool = False, params: Any = None
) -> bool:
    """Whether the likelihood ratio of `other` to `theta`, to the power q, has a mean of at most 1 (Definition 5.8)."""
    if not 0 < q < np.inf:
        raise ModelError(f"`q` must be a positive number, not {q!r}.")
    return _compare(model, (theta, other), action, params, _q_lead, float(q)) > (_TIE if strictly else -_TIE)


def _replies(problem: Problem, p: Params, belief: Float[Array, " theta"]) -> tuple[Array, Bool[Array, " reply"]]:
    """The peaks of the payoff, and which are best replies."""
    domain = problem.domains[0]
    f = problem.objective(0, (pure(jnp.zeros(domain.dim)), over_all(belief)), p)
    points, values, *_ = find_peaks(f, domain, MEDIUM_GRID, keep=1 if problem.choosers[0].concave else 3)
    return points, values >= values.max() - _TIE * jnp.abs(values.max())


def _leads_near(problem: Problem, p: Params, t: Point, beliefs: Float[Array, "case theta"]) -> Array:
    """The least q-lead over the best replies to each belief: of `t` over each parameter, and of each over `t`."""

    def at(belief: Array) -> Array:
        def both(u: Point, other: Point) -> Array:
            return jnp.stack(
                [_q_lead(problem, p, (pure(u),), *x, jnp.array(_SMALL_Q)) for x in ((t, other), (other, t))]
            )

        points, best = _replies(problem, p, belief)
        leads = jax.vmap(jax.vmap(both, (None, 0)), (0, None))(points, problem.domains[1].grid(0))
        return jnp.where(best[:, None, None], leads, jnp.inf).min(0)

    return lax.map(at, beliefs)


def _finite_site(model: Solvable, params: Any, concept: str) -> tuple[Site, int]:
    site = site_of(model, params)
    size = the_agent(site.problem, concept).beliefs.domain.levels[0]
    require_finite(site.problem, "beliefs", concept)
    if size > MOST_BELIEFS:
        raise ModelError(f"{concept} is limited to {MOST_BELIEFS} beliefs, and the model has {size:,}.")
    return site, size


def belief_stability(model: Solvable, theta: Any, *, params: Mapping[str, Any] | None = None) -> Stability:
    """The verdict of Proposition 5.7 on being sure of `theta`.

    It is STABLE if `theta` strictly q-dominates every other parameter under the best replies to all nearby beliefs,
    and UNSTABLE if one other parameter so dominates it.
    """
    site, size = _finite_site(model, params, "The stability of a belief")
    require_distributions(site.problem, "The stability of a belief", "truth", "perceived")
    t = read_mixture(site.problem.agents[0].beliefs, Given(theta), site.p).atoms[0]
    others = np.arange(size) != t
    if not others.any():
        return Stability.STABLE
    ways = np.vstack([np.eye(size)[others], np.random.default_rng(0).dirichlet(others + 1e-300, 8) * others])
    beliefs = ~others + _DOUBTS[:, None, None] * (ways - ~others)
    leads = site.run(_leads_near)(t, beliefs.reshape(-1, size)).reshape(*beliefs.shape, 2)
    # A lead may fade below rounding as the doubt does. Its last clear value counts, unless it ends abruptly.
    last = len(_DOUBTS) - 1 - (np.abs(leads) > _TIE)[::-1].argmax(0)
    lead = np.take_along_axis(leads, last[None], 0)[0]
    strict = ((lead > _TIE) & ((last == len(_DOUBTS) - 1) | (lead < 1e4 * _TIE))).all(0)[others]
    return Stability.STABLE if strict[:, 0].all() else Stability(-int(strict[:, 1].any()))


def _divergences(problem: Problem, p: Params, beliefs: Float[Array, "case theta"]) -> tuple[Array, Array]:
    """Of each parameter, under each peak of the payoff against each belief; and which peaks are best replies."""

    def under(u: Point) -> Array:
        plays = problem.plays((pure(u),), p)
        return jax.vmap(lambda t: problem.agents[0].divergence(t, plays, p))(problem.domains[1].grid(0))

    points, best = lax.map(lambda belief: _replies(problem, p, belief), beliefs, batch_size=64)
    if problem.domains[0].is_finite:
        return jax.vmap(under)(points[0]), best
    return jax.vmap(under)(points.reshape(-1, points.shape[-1])), best


def _beliefs_on(site: Site, alive: np.ndarray, size: int) -> Float[np.ndarray, "case theta"]:
    """Point beliefs, mixtures of two and of all; and for Finite actions, the belief kindest to each."""
    rng, corners = np.random.default_rng(0), np.eye(size)[alive]
    pairs = np.resize(rng.permutation([*combinations(range(len(alive)), 2)] or [(0, 0)]), (1536, 2))
    shares = rng.permutation(np.linspace(0.001, 0.999, 1536))[:, None]
    beliefs = [corners, corners[pairs[:, 0]] * shares + corners[pairs[:, 1]] * (1 - shares)]
    beliefs.append(rng.dirichlet(np.ones(len(alive)), 512 + size - len(alive)) @ corners)
    if site.problem.is_bimatrix:
        payoffs = np.maximum(tables_at(site).payoffs[0][:, alive], -1e100)
        gains = ((payoffs - own).T / (np.median(np.abs(payoffs - own)) + 1e-300) for own in payoffs)
        beliefs += [
            least_worst(np.clip(np.delete(x, k, 1), -1e6, 1e6))[0] @ corners
            for k, x in enumerate(gains)
            if len(payoffs) > 1
        ]
    return np.vstack(beliefs)


def undominated_beliefs(model: Solvable, *, weakly: bool = False, params: Mapping[str, Any] | None = None) -> PyTree:
    """The parameters that survive iterated elimination of the KL-dominated ones. Beliefs converge to this set.

    One goes if another survivor fits strictly better under the best replies to every belief on the survivors. With
    `weakly`, a tie under a point belief does not save it.
    """
    site, size = _finite_site(model, params, "Iterated elimination")
    alive = np.arange(size)
    while len(alive) > 1:
        beliefs = _beliefs_on(site, alive, size)
        fits, best = site.run(_divergences)(beliefs)
        doubting = best & ((beliefs.max(1) < 1) | (not weakly))[:, None]
        chosen, strict = (x.any(0) if site.problem.domains[0].is_finite else x.ravel() for x in (best, doubting))
        fits, needed = np.minimum(fits[chosen][:, alive], 1e300), np.where(strict[chosen], _TIE, -_TIE)[:, None]
        beaten = [((own - fits) > needed * (own + fits + 0.1)).all(0).any() for own in fits.T[..., None]]
        if not any(beaten):
            break
        alive = alive[~np.array(beaten)]
    return jax.device_get(site.problem.agents[0].beliefs.points(alive[:, None] * 1.0, site.p))
