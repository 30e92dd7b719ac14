"""The optimality conditions of a profile, as one square system in its atoms and weights.

Each used atom has a zero gradient, and all used atoms of a chooser have one value. The unknowns are a step away from
the profile; coordinates on a bound are not free. Scanning, Newton's method, classifying and differentiating all
linearise this system.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..numerics.ascent import room
from ..numerics.domain import EDGE, Domain
from ..numerics.linear import Matrix, Vector, finite, value_and_jacobian
from ..numerics.spaces import Params
from ..numerics.stationarity import Kink, find_kink, value_and_condition
from ..numerics.structure import JUMPY, SMOOTH
from ..problem.choosers import Problem
from ..problem.mixtures import Mixture, Profile

Kinks = tuple[Kink | None, ...]  # For each chooser, batched over its atoms; None where there can be none.


def over_atoms(f: Callable[..., Any], *batched: Any) -> Any:
    if len(batched[0]) > 1:
        return jax.vmap(f)(*batched)
    return jax.tree.map(lambda x: x[None], f(*jax.tree.map(lambda x: x[0], batched)))


def _simplex(slots: int) -> Domain:
    return Domain((0,) * slots, simplexes=((0, slots),))


class Layout:
    """Where each chooser's atoms and weights stand in the vector of unknowns."""

    def __init__(self, problem: Problem, profile: Profile):
        self.domains = problem.domains
        self.atoms, self.weights, self.blocks, at = [], [], [], 0
        for domain, mixture in zip(self.domains, profile, strict=True):
            middle = at + (0 if domain.is_discrete else mixture.atoms.size)
            end = middle + (len(mixture.weights) if len(mixture.weights) > 1 else 0)
            self.atoms.append(slice(at, middle))
            self.weights.append(slice(middle, end))
            self.blocks.append(slice(at, end))
            at = end
        self.size = at
        self.barriers = self.mask(*(b for b, c in zip(self.blocks, problem.choosers, strict=True) if c.has_barrier))

    def mask(self, *parts: slice) -> Bool[np.ndarray, " n"]:
        mask = np.zeros(self.size, bool)
        for part in parts:
            mask[part] = True
        return mask

    def join(self, atoms: list[Array], weights: list[Array]) -> Array:
        parts = zip(self.atoms, atoms, self.weights, weights, strict=True)
        kept = [x.ravel() for a, atom, w, weight in parts for at, x in ((a, atom), (w, weight)) if at.stop > at.start]
        return jnp.concatenate(kept) if kept else jnp.zeros(0, weights[0].dtype)

    def split(self, v: Vector) -> list[Vector]:
        return [v[block] for block in self.blocks]

    def position(self, profile: Profile) -> Vector:
        return self.join([m.atoms for m in profile], [m.weights for m in profile])

    def movable(self, profile: Profile) -> Bool[Array, " n"]:
        atoms = [
            over_atoms(d.movable, m.atoms) & (m.weights[:, None] > 0)
            for d, m in zip(self.domains, profile, strict=True)
        ]
        return self.join(atoms, [_simplex(len(m.weights)).movable(m.weights) & (m.weights > 0) for m in profile])

    def atom_steps(self, i: int, mixture: Mixture, step: Vector) -> Float[Array, "slot dim"]:
        size = self.atoms[i].stop - self.atoms[i].start
        return step[:size].reshape(mixture.atoms.shape) if size else jnp.zeros_like(mixture.atoms)

    def move(self, profile: Profile, steps: list[Vector], inside: bool = False) -> Profile:
        """With `inside`, atoms on a bound are first nudged off it."""
        moved = []
        for i, (domain, mixture, step) in enumerate(zip(self.domains, profile, steps, strict=True)):
            atoms, weights = mixture
            if not domain.is_discrete:
                start = domain.inside(atoms) if inside else atoms
                atoms = over_atoms(domain.move, start, self.atom_steps(i, mixture, step))
            if len(weights) > 1:
                weights = _simplex(len(weights)).move(weights, step[-len(weights) :])
            moved.append(Mixture(atoms, weights))
        return tuple(moved)


def may_nudge(problem: Problem) -> bool:
    """Whether derivatives may be taken just inside a bound, where they are finite. Not if a value jumps there."""
    return problem.roughness < JUMPY


def find_kinks(problem: Problem, profile: Profile, p: Params, careful: bool) -> Kinks:
    possible = careful and (problem.roughness > SMOOTH or "argmax" in problem.marks)

    def of(i: int) -> Kink:
        return over_atoms(
            lambda u: find_kink(problem.objective(i, profile, p), u, problem.roughness == JUMPY), profile[i].atoms
        )

    bent = [possible and chooser.domain.is_interval and not chooser.concave for chooser in problem.choosers]
    return tuple(of(i) if may_bend else None for i, may_bend in enumerate(bent))


def conditions(
    problem: Problem, profile: Profile, kinks: Kinks, steps: list[Vector], p: Params, inside: bool
) -> tuple[Vector, list[Float[Array, " slot"]]]:
    """The residual after the steps, and the value of each chooser's atoms."""
    layout = Layout(problem, profile)
    moved = layout.move(profile, steps, inside)

    def of(i: int) -> tuple[Array, Array]:
        f, mixture, kink = problem.objective(i, moved, p), profile[i], kinks[i]
        values, gradients = over_atoms(
            lambda u, step, kink: value_and_condition(f, problem.domains[i], u, step, kink),
            mixture.atoms,
            layout.atom_steps(i, mixture, steps[i]),
            kink,
        )
        # A gradient is taken just inside a bound, but indifference is between the atoms themselves.
        exact = len(values) == 1 or inside or problem.domains[i].is_discrete
        return (values if exact else jax.vmap(f)(moved[i].atoms)), gradients

    values, gradients = zip(*map(of, range(len(profile))), strict=True)
    gains = [v - v[jnp.argmax(m.weights)] for v, m in zip(values, profile, strict=True)]
    return layout.join(list(gradients), gains), list(values)


class Local(NamedTuple):
    layout: Layout
    position: Vector
    movable: Bool[Array, " n"]
    residual: Vector
    matrix: Matrix  # Minus the Jacobian: a chooser's own block is positive definite at a strict optimum.
    values: list[Float[Array, " slot"]]
    sensitivities: list[Float[Array, "slot n"]]
    push: Any = None  # The slope of the residual along a motion of the parameters.

    @property
    def on_bound(self) -> Bool[Array, " n"]:
        return self.movable & (room(self.position) <= 0)

    def bound_slack(self) -> tuple[Vector, Vector]:
        """How large a gradient may be, inward and outward, at a bound where it is truly zero."""
        own, entries = jnp.diag(self.matrix), jnp.abs(finite(self.matrix))
        cross = 1e-11 * jnp.where(np.eye(self.layout.size, dtype=bool), 0, entries).sum(1)
        nudge = EDGE * jnp.where(own > 0, own, 0)
        return 0.5 * nudge + cross, 4 * nudge + cross

    def is_weak(self) -> Bool[Array, " n"]:
        """Which coordinates touch a bound without pressing on it."""
        idle = self.on_bound & (jnp.abs(self.residual) <= self.bound_slack()[1])
        return (idle | (self.movable & ~self.on_bound & (room(self.position) < 1e-14))) & ~self.layout.barriers


def linearise(problem: Problem, profile: Profile, kinks: Kinks, p: Params, motion: Params | None = None) -> Local:
    layout = Layout(problem, profile)
    zero = jnp.zeros(layout.size)
    still = layout.split(zero)

    def at(steps: list[Vector], inside: bool) -> tuple[Vector, list[Array]]:
        return conditions(problem, profile, kinks, steps, p, inside)

    # A slope on a bound may be infinite. That is harmless in a column of its own, but not times a zero tangent.
    if layout.size == 0:
        exact = at(still, False)
        slopes = jax.tree.map(lambda x: jnp.zeros((*x.shape, 0)), exact)
    elif may_nudge(problem) and (len(still) > 2 or any(len(step) > 1 for step in still)):
        exact, slopes = at(still, False), value_and_jacobian(lambda v: at(layout.split(v), True), zero)[1]
    else:
        blocks = [
            value_and_jacobian(lambda v, i=i: at([*still[:i], v, *still[i + 1 :]], False), step)
            for i, step in enumerate(still)
            if len(step)
        ]
        exact = blocks[0][0]
        slopes = jax.tree.map(lambda *x: jnp.concatenate(x, -1), *(block[1] for block in blocks))
    local = Local(layout, layout.position(profile), layout.movable(profile), exact[0], -slopes[0], exact[1], slopes[1])
    if motion is None:
        return local

    def moved(changed: Params) -> Vector:
        return conditions(problem, profile, kinks, still, {**p, **changed}, may_nudge(problem))[0]

    return local._replace(push=jax.jvp(moved, ({name: jnp.asarray(p[name]) for name in motion},), (dict(motion),))[1])
