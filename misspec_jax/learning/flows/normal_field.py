"""The ODE of a normal posterior (Echenique and Li, equations 19 and 25), derived from a model's distributions.

The perceived outcome is normal, with a known variance and a mean that is affine in x = transform(theta). An action
then gives the information I about x, and the best fit psi with no bounds. The posterior is a normal distribution with
mean m and precision xi for each period, cut to the space, and

    dm / dt = xi^-1 I (psi - m),    dxi / dt = I - xi.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float, PyTree

from ...equilibrium.sets.site import Site
from ...numerics import distributions
from ...numerics.argmax import maximise
from ...numerics.domain import Point
from ...numerics.errors import ModelError
from ...numerics.spaces import Params
from ...problem.choosers import Problem
from ...problem.mixtures import Mixture, pure
from ...problem.primitives import blame

Transform = Callable[[PyTree], PyTree] | None
Pairs = tuple[tuple[int, int], ...]  # The entries of the precision that are in the state, the diagonal first.
Matrix = Float[Array, "dim dim"]

_SAMPLES = 16
_AFFINE = 1e-8


def _scaled(problem: Problem, transform: Transform, p: Params, u: Point) -> Point:
    if (space := problem.agents[0].beliefs.space) is None:
        return u
    theta = space.point(u, p)
    with blame("transform"):
        x = space.flatten(transform(theta) if transform else theta)
        if x.shape != u.shape:
            raise ModelError(f"it must return a number for each of the {len(u)} coordinates of a belief, not {len(x)}.")
    return x.astype(float)


def bounds(problem: Problem, transform: Transform, p: Params) -> tuple[Point, Point]:
    """x at the lower corner of the beliefs, and at the upper one."""
    dim = problem.domains[1].dim
    return _scaled(problem, transform, p, jnp.zeros(dim)), _scaled(problem, transform, p, jnp.ones(dim))


def _perceived(problem: Problem, p: Params, u: Point, a: Any) -> tuple[Array, Array]:
    """The mean, and a square root of the covariance."""
    agent = problem.agents[0]
    whole = agent.given.law("perceived", agent.beliefs.point(u, p), a, p=p)
    law, shape = distributions.unwrap(whole), distributions.shape(whole)
    law = law.base_dist if distributions.is_a(law, dist.ExpandedDistribution) else law
    if distributions.is_a(law, dist.Normal):
        return jnp.broadcast_to(law.loc, shape).ravel(), jnp.broadcast_to(law.scale, shape).ravel().astype(float)
    if distributions.is_a(law, dist.MultivariateNormal) and len(shape) == 1:
        return jnp.broadcast_to(law.loc, shape), law.scale_tril
    raise ModelError(
        f"A normal posterior needs `perceived` to be a Normal or one MultivariateNormal, not {type(law).__name__}. "
        "Use `flow`."
    )


def _whitened(root: Array, x: Array) -> Array:
    return (x.T / root).T if root.ndim == 1 else solve_triangular(root, x, lower=True)


def _line(problem: Problem, transform: Transform, p: Params, a: Any) -> tuple[Array, Array, Array]:
    """The mean at the lower corner, its slopes in x, and the noise. Secants are exact, as the mean is affine."""
    low, high = bounds(problem, transform, p)
    means, roots = jax.vmap(lambda u: _perceived(problem, p, u, a))(jnp.eye(len(low) + 1, len(low), -1))
    return means[0], (means[1:] - means[0]).T / (high - low), roots[0]


def signal(problem: Problem, transform: Transform, p: Params, play: Mixture) -> tuple[Matrix, Point]:
    """I and I @ psi, on average over the actions played."""
    agent, low = problem.agents[0], bounds(problem, transform, p)[0]

    def of(u: Point) -> tuple[Matrix, Point]:
        base, slopes, root = _line(problem, transform, p, a := agent.action([u], p))
        truth = agent.given.law("truth", a, p=p)
        with blame("truth"):
            mean = jnp.broadcast_to(truth.mean, distributions.shape(truth)).ravel()
        design = _whitened(root, slopes)
        return design.T @ design, design.T @ _whitened(root, mean - base + slopes @ low)

    return jax.tree.map(lambda x: jnp.tensordot(play.weights, x, 1), jax.vmap(of)(play.atoms))


def _unscaled(problem: Problem, transform: Transform, p: Params, x: Point) -> Point:
    """The unit coordinates of the belief that is nearest to x, one coordinate at a time."""
    low, high = bounds(problem, transform, p)
    share = (x - low) / (high - low)

    def reached(u: Point) -> Point:
        return (_scaled(problem, transform, p, u) - low) / (high - low)

    def halve(k: Array, u: Point) -> Point:
        return u + jnp.where(reached(u) < lax.stop_gradient(share), 0.25, -0.25) * 0.5**k

    u = lax.fori_loop(0, 60, halve, jnp.full_like(low, 0.5))
    inside, slope = (share > 0) & (share < 1), jax.jvp(reached, (u,), (jnp.ones_like(u),))[1]
    return jnp.where(inside, u + (share - lax.stop_gradient(share)) / jnp.where(inside, slope, 1), share >= 1)


class Motion(NamedTuple):
    velocity: Any
    jacobian: Any
    belief: PyTree
    action: PyTree  # The mean.


def motion(problem: Problem, transform: Transform, pairs: Pairs, p: Params, state: Point) -> Motion:
    agent, choice, (actions, beliefs) = problem.agents[0], problem.choices[0], problem.domains
    (rows, columns), dim, (low, high) = np.array(pairs).T, beliefs.dim, bounds(problem, transform, p)

    def field(state: Point) -> tuple[Point, tuple[Point, Point, Mixture]]:
        mean = nearest = state[:dim]
        precision = jnp.zeros((dim, dim)).at[rows, columns].set(state[dim:]).at[columns, rows].set(state[dim:])
        if len(pairs) > dim:  # The mode of a correlated posterior is not the nearest point in each coordinate.

            def height(v: Point) -> Array:
                return -(gap := low + v * (high - low) - mean) @ precision @ gap

            nearest = low + maximise(height, beliefs) * (high - low)
        held = _unscaled(problem, transform, p, nearest)
        objective = problem.objective(0, (pure(jnp.zeros(actions.dim)), pure(held)), p)
        play = choice.played(pure(maximise(objective, actions)), agent.actions.domain, p)
        information, pull = signal(problem, transform, p, play)
        drift = pull - information @ mean
        drift = jnp.linalg.solve(precision, drift) if len(pairs) > dim else drift / state[dim:]
        velocity = jnp.concatenate([drift, information[rows, columns] - state[dim:]])
        return velocity, (velocity, held, play)

    jacobian, (velocity, held, play) = jax.jacfwd(field, has_aux=True)(state)
    return Motion(velocity, jacobian, agent.beliefs.point(held, p), agent.actions.shown(play, p).mean)


def _survey(problem: Problem, transform: Transform, p: Params, actions: Array, beliefs: Array) -> tuple[Array, ...]:
    low, high = bounds(problem, transform, p)

    def at_action(u: Point) -> tuple[Array, ...]:
        base, slopes, root = _line(problem, transform, p, a := problem.agents[0].action([u], p))
        means, roots = jax.vmap(lambda t: _perceived(problem, p, t, a))(beliefs)
        size = jnp.abs(slopes) @ jnp.abs(high - low) + 1e-5 * jnp.abs(base)
        bent = ~(jnp.abs(means - base - (points - low) @ slopes.T) <= _AFFINE * size)
        design = _whitened(root, slopes)
        return bent.any(), (jnp.abs(roots - root) > _AFFINE * jnp.abs(root).max()).any(), design.T @ design

    scaled = jax.vmap(lambda u: _scaled(problem, transform, p, u))
    points, diagonal = scaled(beliefs), scaled(jnp.linspace(0, 1, 129)[:, None] + 0 * low)
    alone = jax.vmap(lambda u: jnp.diag(scaled(jnp.diag(u))))(beliefs)
    monotone = (jnp.diff(diagonal, axis=0) / (high - low) > 0).all() & (
        jnp.abs(alone - points) <= _AFFINE * jnp.abs(high - low)
    ).all()
    return monotone, *jax.vmap(at_action)(actions)


def require_normal_outcomes(problem: Problem, p: Params) -> None:
    """This needs a trace alone, so it comes before anything is compiled."""
    agent = problem.agents[0]
    anywhere = [np.zeros(side.domain.dim) for side in (agent.beliefs, agent.actions)]
    jax.eval_shape(lambda t, u, p: _perceived(problem, p, t, agent.action([u], p)), *anywhere, p)


def require_normal(site: Site, transform: Transform) -> Pairs:
    """Refuse a model whose posterior is not normal in x. Otherwise, the entries of its precision that are not 0."""
    actions, beliefs = site.problem.agents[0].actions.domain, site.problem.domains[1]
    monotone, bent, noisy, information = site.run(_survey, transform)(
        actions.grid(0) if actions.is_finite else actions.scatter(_SAMPLES), beliefs.scatter(_SAMPLES, 1)
    )
    if not monotone:
        raise ModelError("`transform` must be finite and strictly monotone, and act on each coordinate separately.")
    if noisy.any():
        raise ModelError(
            "The variance of `perceived` depends on the belief, so the posterior is not normal. Use `flow`."
        )
    if bent.any():
        raise ModelError(
            f"The mean of `perceived` is not affine in {'`transform` of ' * bool(transform)}the belief, so the "
            "posterior is not normal. Give the change of variable, such as transform=jnp.square, or use `flow`."
        )
    sizes = np.sqrt(np.einsum("aii->ai", information))
    if not (sizes > 0).any(0).all():
        raise ModelError("No action tells anything about one coordinate of the belief. Take it out of `beliefs`.")
    linked = (np.abs(information) > 1e-10 * sizes[:, None] * sizes[:, :, None]).any(0)
    return (*((j, j) for j in range(beliefs.dim)), *((int(j), int(k)) for j, k in np.argwhere(np.triu(linked, 1))))
