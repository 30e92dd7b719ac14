"""The motion within one regime, in which each chooser keeps to the same options.

A chooser who mixes must stay indifferent. Where her values depend on the history alone, they must change at equal
rates, and the path slides. An agent whose belief is mixed is kept indifferent by the weights of that belief.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from ...problem.mixtures import Mixture, Profile
from .histories import Vector
from .options import Indices, Landscape, Options, Stuck

_AHEAD = 1e-5  # One-sided differences of second order see past a kink, and err by about 1e-10.
_BALANCED = 1e-9
_ROUGHLY_BALANCED = 1e-7


class View(NamedTuple):
    """A regime at one state."""

    state: Profile
    options: list[Options]
    picks: list[Indices]
    regime: Profile  # For each chooser, the points of her picks and their weights.
    target: Profile  # What is played now. The state moves straight toward it.

    @property
    def key(self) -> tuple[tuple[int, ...], ...]:
        return tuple(tuple(picks.tolist()) for picks in self.picks)

    @property
    def slides(self) -> bool:
        return any(len(picks) > 1 for picks in self.picks)

    def margins(self) -> Vector:
        """What must stay positive for the regime to last: the leads over other options, and the weights."""
        parts = []
        for options, picks, mixture in zip(self.options, self.picks, self.regime, strict=True):
            leads = np.minimum(options.values[picks].max() - options.values, 1)
            leads[picks] = 1
            parts += [leads if options.is_finite else leads.min(keepdims=True), mixture.weights]
        return np.concatenate(parts)


def look(land: Landscape, state: Profile, regime: Profile) -> View:
    """The options nearest to those of `regime`, with its weights."""

    def follow(options: list[Options], old: Profile) -> tuple[list[Indices], list[Mixture]]:
        picks = [each.nearest(mixture.atoms) for each, mixture in zip(options, old, strict=True)]
        return picks, [Mixture(x.points[at], y.weights) for x, at, y in zip(options, picks, old, strict=True)]

    fits = land.fits(state)
    held, beliefs = follow(fits, regime[land.seats :])
    replies = land.replies(state, beliefs)
    chosen, actions = follow(replies, regime[: land.seats])
    return View(state, replies + fits, chosen + held, (*actions, *beliefs), land.played(tuple(actions)))


def rates(land: Landscape, view: View) -> list[Vector]:
    """How fast the value of each option changes along the path."""
    near, far = (
        look(land, land.histories.blend([1 - x, x], [view.state, view.target], thin=False), view.regime).options
        for x in (_AHEAD, 2 * _AHEAD)
    )
    return [
        (4 * one.values[one.nearest(now.points)] - two.values[two.nearest(now.points)] - 3 * now.values) / (2 * _AHEAD)
        for now, one, two in zip(view.options, near, far, strict=True)
    ]


def _imbalance(land: Landscape, view: View) -> Vector:
    gaps = []
    for i, (options, picks, rate) in enumerate(zip(view.options, view.picks, rates(land, view), strict=True)):
        fit = land.problem.statistician(i) if i < land.seats else None
        unsure = fit is not None and len(view.picks[fit]) > 1
        # With the values added, a path that strays from a tie is drawn back to it.
        gaps.append(np.diff((options.values + (_AHEAD if unsure else 1) * rate)[picks]))
    return np.concatenate(gaps)


def balance(land: Landscape, state: Profile, regime: Profile) -> View:
    """`look`, with the weights that keep every chooser indifferent. They may be negative."""
    start = look(land, state, regime)
    if not start.slides:
        return start
    ends = np.cumsum([len(picks) - 1 for picks in start.picks])[:-1]
    unsure = any(len(picks) > 1 for picks in start.picks[land.seats :])

    def at(free: Vector) -> tuple[View, Vector]:
        weights = [np.append(1 - part.sum(), part) for part in np.split(free, ends)]
        mixed = tuple(map(Mixture, (x.atoms for x in start.regime), weights))
        view = look(land, state, mixed) if unsure else start._replace(regime=mixed, target=land.played(mixed))
        return view, _imbalance(land, view)

    free, view, gaps = np.concatenate([x.weights[1:] for x in regime]), start, _imbalance(land, start)
    for _ in range(20):
        if np.abs(gaps).max() < _BALANCED * max(1, np.abs(free).max()):
            return view
        shifts = np.diag(np.where(free > 0.5, -1e-4, 1e-4))
        slopes = np.column_stack([(at(free + shift)[1] - gaps) / shift.sum() for shift in shifts])
        step = np.linalg.lstsq(slopes, -gaps, rcond=1e-7)[0]
        step /= max(1, np.abs(step).max() / (1 if unsure else 100))  # Rates are linear in the weights of actions.
        for trial in (free + step, free + step / 4, free + step / 16):
            if np.linalg.norm((found := at(trial))[1]) < 0.99 * np.linalg.norm(gaps):
                free, (view, gaps) = trial, found
                break
        else:
            break
    if np.abs(gaps).max() > _ROUGHLY_BALANCED and len(free) == 1:  # A steep choice rule defeats Newton's method.
        with suppress(ValueError):
            view, gaps = at(np.array([brentq(lambda x: at(np.array([x]))[1][0], 0, 1, disp=False)]))
    if np.abs(gaps).max() > _ROUGHLY_BALANCED:
        raise Stuck("no mixture keeps the tie that the path slides on")
    return view
