"""Search the mixtures over the set of best fits for a belief that supports given actions.

This is a linear programme: weights on best fits such that no deviation gains. Its dual says which best fits are still
wanted, and a search for the best reply says which deviations are.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from ...numerics.control import take
from ...numerics.peaks import Peaks, find_peaks
from ...numerics.spaces import Params
from ...problem.choosers import Problem
from ...problem.mixtures import Mixture, Profile, pure
from .deviations import SPARE, Deviations, deviations, gains, with_belief
from .fits import TILTED, BestFits, Tilt
from .site import APART, Points, Site, distances, distinct, mixture, shaped

TOLERANCE = 1e-11
TIE = 1e-6
_CHUNK, _SAMPLE, _ROUNDS = 32, 8, 24
Table = Float[np.ndarray, "belief deviation"]


def _table(problem: Problem, seat: int, p: Params, actions: Profile, points: Array, each: Deviations) -> Any:
    return jax.vmap(lambda t: gains(problem, seat, p, actions, pure(t), each))(points)


def _replies(problem: Problem, seat: int, resolution: int, p: Params, actions: Profile, held: Mixture) -> Peaks:
    f = problem.objective(seat, with_belief(problem, seat, actions, held), p)
    return find_peaks(f, problem.domains[seat], resolution, keep=4)


def least_worst(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """The weights on the rows that make the largest column least, and the weights on the columns that prove it."""
    from scipy.optimize import linprog

    rows, columns = table.shape
    # The solver's tolerance is absolute, and at its tightest still wider than ours.
    bounded = np.hstack([1e3 * table.T, -np.ones((columns, 1))])
    cost, ranges = np.append(np.zeros(rows), 1), [(0, None)] * rows + [(None, None)]
    tight = dict(primal_feasibility_tolerance=1e-10, dual_feasibility_tolerance=1e-10)
    for options in (tight, {}):
        result: Any = linprog(cost, bounded, np.zeros(columns), [1 - cost], [1], ranges, options=options)
        if result.success:
            weights = np.maximum(result.x[:-1], 0)
            return weights / weights.sum(), np.maximum(-result.ineqlin.marginals, 0)
    return np.eye(rows)[table.max(1).argmin()], np.eye(columns)[table.min(0).argmax()]


class Support:
    """Whether some belief on the best fits makes the mixture `own` a best reply, and the best such belief.

    `among` narrows the best fits. `hint` is a belief to try first.
    """

    def __init__(
        self,
        fits: BestFits,
        own: Mixture,
        hint: Mixture | None = None,
        among: Callable[[Points], Bool[np.ndarray, " point"]] | None = None,
    ):
        site = fits.site
        self.fits, self.own, self.among, self.chooser = fits, own, among, site.problem.choosers[fits.seat]
        self.deviations = deviations(self.chooser.domain, shaped(own, self.chooser.domain))
        self.tolerance, self.rivals, self._added = TOLERANCE * fits.looseness, np.asarray(own.atoms)[:0], 0
        self._scale = None
        if hint is not None and among is None and fits.contains(hint) and self.accepts(hint):
            return
        for _ in range(_ROUNDS):
            points = self.points
            table, before = self.table(points), self._added
            weights, proof = self._best_weights(table)
            if self.accepts(self._simplest(mixture(points, weights))):
                return
            if self._added == before and not self._find_better(proof, (table @ proof).min()):
                return

    @property
    def points(self) -> Points:
        points = self.fits.points
        return points if self.among is None else points[self.among(points)]

    @property
    def holds(self) -> bool:
        return bool(self.gains.max(initial=0) <= self.tolerance)

    def _raw(self, points: Points) -> tuple[Table, Table]:
        table = self.fits.site.run(_table, self.fits.seat)
        chunks = np.resize(points, (-(-len(points) // _CHUNK), _CHUNK, points.shape[1]))
        parts = zip(*(table(self.fits.actions, chunk, self.deviations) for chunk in chunks), strict=True)
        changes, values = (np.vstack(part)[: len(points)] for part in parts)
        return changes, values

    def _scaled(self, changes: np.ndarray) -> np.ndarray:
        return np.clip(np.nan_to_num(changes / self._scale, nan=1, posinf=1e4, neginf=-1e4), -1e4, 1e4)

    def table(self, points: Points) -> Table:
        """What each deviation gains under each point belief, against what it typically gains or loses."""
        if self._scale is not None:
            return self._scaled(self._raw(points)[0])
        changes, values = self._raw(np.vstack([self.fits.domain.scatter(_SAMPLE), points]))
        sizes, level = (np.nan_to_num(np.abs(x[:_SAMPLE]), posinf=0) for x in (changes, values))
        typical = np.median(sizes, 0)
        usual = np.median(typical[typical > 0].tolist() or 0) + self._stakes()
        self._scale = typical + 1e-2 * usual + 1e-3 * np.median(level) + 1e-300
        return self._scaled(changes[_SAMPLE:])

    def _stakes(self) -> float:
        """How much her payoff varies when the others act at random. As they do act, it may not vary at all."""
        site, seat = self.fits.site, self.fits.seat
        if site.problem.is_game and (Support, seat) not in site.memo:
            points, table = self.fits.domain.scatter(_CHUNK), site.run(_table, seat)
            sizes = np.abs([table(actions, points, self.deviations)[0] for actions in site.ordinary_actions()])
            site.memo[Support, seat] = np.median(sizes[np.isfinite(sizes) & (sizes > 0)].tolist() or 0)
        return site.memo.get((Support, seat), 0)

    def _gains(self, belief: Mixture) -> np.ndarray:
        linear = np.asarray(belief.weights) @ self.table(np.asarray(belief.atoms))
        if self.chooser.linear or len(belief.weights) == 1:
            return linear
        held = shaped(belief, self.fits.domain)
        return self._scaled(self.fits.site.run(gains, self.fits.seat)(self.fits.actions, held, self.deviations)[0])

    def _best_weights(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        real = self.deviations.is_real
        worst = table.max(1, where=real, initial=-np.inf)
        if worst.min() <= self.tolerance or len(table) == 1 or not self.chooser.linear:
            return np.eye(len(table))[worst.argmin()], np.eye(len(real))[table[worst.argmin()].argmax()]
        proof = np.zeros(len(real))
        if table.min(0).max() > 1e-3:  # One deviation beats the actions under every point so far.
            proof[table.min(0).argmax()] = 1
            return np.eye(len(table))[worst.argmin()], proof
        weights, proof[real] = least_worst(table[:, real])
        return weights, proof

    def _simplest(self, belief: Mixture) -> Mixture:
        """Its mean, if that is a best fit and does as well."""
        if len(belief.weights) == 1 or self.among or not self.fits.domain.continuous.all():
            return belief
        mean = mixture(belief.weights @ belief.atoms)
        return mean if self._gains(mean).max() <= self.tolerance and self.fits.admits(mean.atoms[0]) else belief

    def accepts(self, belief: Mixture) -> bool:
        """Make this the belief, and say whether it supports the actions."""
        self.belief, self.gains = belief, self._gains(belief)
        fits, domain, site = self.fits, self.chooser.domain, self.fits.site
        if not self.holds or self.chooser.concave:
            return self.holds
        if not (domain.is_discrete or (site.plan.single[fits.seat] and len(belief.weights) == 1)):
            peaks = site.run(_replies, fits.seat, fits.resolution)(fits.actions, shaped(belief, fits.domain))
            found = peaks.points[peaks.values > -np.inf]
            for rival in found[domain.distance(found, self.own.atoms) > APART]:
                self._added += 1
                self.deviations.target[-1 - self._added % SPARE], self._scale = rival, None
            self.gains = self._gains(belief)
        self.rivals = self.targets(self.gains > -TIE)
        return self.holds

    @property
    def is_strict(self) -> bool:
        """Whether every other action does worse under the belief."""
        return self.holds and not len(self.targets(self.gains > -100 * self.tolerance))

    def targets(self, chosen: Bool[np.ndarray, " deviation"]) -> Points:
        """The unused actions that these deviations lead to."""
        targets = self.deviations.target[chosen]
        return distinct(targets[self.chooser.domain.distance(targets, self.own.atoms) > APART], APART)

    def tilt(self, weights: np.ndarray) -> Tilt:
        top = np.resize(np.argsort(-np.abs(weights))[:TILTED], TILTED)
        scaled = np.where(np.arange(TILTED) < len(weights), (weights / self._scale)[top], 0)
        return Tilt(np.zeros(self.fits.domain.dim), take(self.deviations, top), scaled)

    def _find_better(self, proof: np.ndarray, least: float) -> bool:
        """Whether there is a best fit under which the proof of failure is weaker than under those known."""
        known = len(self.points)
        self.fits.push(self.tilt(proof))
        return len(self.points) > known and (self.table(self.points) @ proof).min() < least - 1e-9 * abs(least) - 1e-13

    @property
    def is_unique(self) -> bool:
        """Whether no other belief would do."""
        points, real = self.points, self.deviations.is_real
        if self.fits.is_unique:
            return True
        table = self.table(points)[:, real]
        others = distances(points, self.belief.atoms) > APART
        if (table[others].max(1, initial=0) <= self.tolerance).any():
            return False
        if not self.chooser.linear:
            return True
        # Another belief differs in some moment. Ask for a shift in one, and see whether that can be had for nothing.
        moment = (points + points**2) @ np.random.default_rng(0).uniform(1, 2, points.shape[1])
        nearest = np.abs(self.belief.atoms[:, None] - points).max(-1).argmin(1)
        shift = moment - self.belief.weights @ moment[nearest]
        asked = (np.column_stack([table, 1e-5 + sign * shift]) for sign in (1, -1))
        return not any((least_worst(x)[0] @ x).max() <= self.tolerance for x in asked)


class Verdict(NamedTuple):
    holds: bool
    profile: Profile  # The actions, with the best beliefs found for them.
    supports: list[Support]  # Of each agent, up to the first who has none.


def justify(site: Site, profile: Profile, looseness: float = 1) -> Verdict:
    """Whether the actions of a profile are those of an equilibrium. Its beliefs, if it has any, are hints."""
    problem, supports = site.problem, []
    actions, beliefs = profile[: len(problem.agents)], []
    for seat, own in enumerate(actions):
        i = problem.statistician(seat)
        hint = profile[i] if i is not None and i < len(profile) else None
        fits = BestFits(site, seat, actions, hint and hint.atoms, looseness)
        if not fits.is_defined:
            return Verdict(False, profile, supports)
        supports.append(support := Support(fits, own, hint))
        if not support.holds:
            return Verdict(False, profile, supports)
        beliefs += [support.belief] * (i is not None)
    return Verdict(True, (*actions, *beliefs), supports)
