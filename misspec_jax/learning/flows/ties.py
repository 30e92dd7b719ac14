"""The regime in which a path leaves a tie: one whose options stay best as the history moves toward them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, combinations, islice, product

import numpy as np

from ...bimatrix import TooLarge, vertices
from ...problem.mixtures import Mixture, Profile
from .histories import distance
from .options import IMPOSSIBLE, Indices, Landscape, Options, Stuck
from .regimes import View, balance, look, rates

TIE = 1e-7
_MOST_REGIMES = 256
_TOO_MANY = f"so many options tie that more than {_MOST_REGIMES} regimes would have to be tried"


def _subsets(items: Indices) -> Iterator[Indices]:
    return map(np.array, chain.from_iterable(combinations(items, size + 1) for size in range(len(items))))


def _evenly(options: Options, picks: Indices) -> Mixture:
    return Mixture(options.points[picks], np.full(len(picks), 1 / len(picks)))


def _stances(
    land: Landscape, state: Profile, fits: Sequence[Options], seat: int, tolerance: float
) -> Iterator[tuple[Mixture, ...]]:
    """For one player, each mixture of actions that some belief on the best fits supports, and that belief."""
    beliefs = [_evenly(options, options.tied(0)[:1]) for options in fits]
    if (i := land.problem.statistician(seat)) is None:
        options = land.replies(state, beliefs)[seat]
        yield from ((_evenly(options, picks),) for picks in _subsets(options.tied(tolerance)))
        return
    own, at, payoffs = fits[i - land.seats], i - land.seats, {}
    for held in _subsets(own.tied(tolerance)):
        belief = beliefs[at] = _evenly(own, held)
        options = land.replies(state, beliefs)[seat]
        if len(held) == 1:
            payoffs[held[0]] = options.values
            yield from ((_evenly(options, picks), belief) for picks in _subsets(options.tied(tolerance)))
        elif not options.is_finite:
            yield from ((_evenly(options, picks), belief) for picks in _subsets(options.tied(np.inf)))
        else:
            table = np.array([payoffs[k] for k in held])
            if not len(possible := np.flatnonzero((table > IMPOSSIBLE).all(0))):
                continue
            weights, best = vertices(table[:, possible])
            for picks in _supports(best):
                if (middle := weights[best[:, picks].all(1)].mean(0)).all():
                    yield _evenly(options, possible[picks]), Mixture(belief.atoms, middle)


def _supports(best: np.ndarray) -> list[Indices]:
    found = {tuple(picks) for row in best for picks in islice(_subsets(np.flatnonzero(row)), _MOST_REGIMES + 1)}
    return [np.array(picks) for picks in sorted(found)]


def _regimes(land: Landscape, state: Profile, tolerance: float) -> list[Profile]:
    fits, limit = land.fits(state), _MOST_REGIMES + 1
    if any(len(options.tied(tolerance)) > 8 for options in fits):
        raise Stuck(_TOO_MANY)
    try:
        each = [list(islice(_stances(land, state, fits, seat, tolerance), limit)) for seat in range(land.seats)]
    except TooLarge as error:
        raise Stuck(_TOO_MANY) from error
    if len(stances := list(islice(product(*each), limit))) == limit:
        raise Stuck(_TOO_MANY)
    return [(*(x[0] for x in stance), *(x[1] for x in stance if len(x) > 1)) for stance in stances]


def _lasts(land: Landscape, view: View, tolerance: float) -> bool:
    if any((mixture.weights < 1e-9).any() for mixture in view.regime):
        return False
    for options, picks, rate in zip(view.options, view.picks, rates(land, view), strict=True):
        tied = options.tied(tolerance)
        if (
            not np.isin(picks, tied).all()
            or rate[np.setdiff1d(tied, picks)].max(initial=-np.inf) > rate[picks].max() + TIE
        ):
            return False
    return True


def _upheaval(land: Landscape, view: View, old: View | None) -> float:
    """The change of belief; at the start, whether the path moves at all."""
    if old is None:
        return distance(land.histories.place(view.target), land.histories.place(view.state)) > TIE
    return sum(
        distance(*(np.bincount(options.nearest(x.atoms), x.weights, len(options.values)) for x in pair))
        for options, *pair in list(zip(view.options, view.regime, old.regime, strict=True))[land.seats :]
    )


def resolve(land: Landscape, state: Profile, old: View | None = None) -> tuple[View, bool]:
    """The regime that follows `old`, and whether it is the only way on.

    Of several it takes the one with the nearest belief, as a posterior passes through those between, and then the
    one that mixes least.
    """
    strays = [np.ptp(x.values[picks]) for x, picks in zip(old.options, old.picks, strict=True)] if old else [0]
    tolerance = TIE + 2 * min(max(strays), 1e-4)
    regimes = _regimes(land, state, tolerance)
    if len(regimes) == 1:
        return look(land, state, regimes[0]), True
    if old and not old.slides and len(regimes) == 3 and all(len(x.weights) == 1 for x in regimes[2][land.seats :]):
        # Two actions tie. If the new one carries the path across, so does any mixture of them.
        for regime in regimes[:2]:
            is_new = any(distance(x.atoms, y.atoms) > 1e-4 for x, y in zip(regime, old.regime, strict=True))
            if is_new and _lasts(land, view := look(land, state, regime), tolerance):
                return view, True
    found = []
    for regime in regimes:
        with suppress(Stuck):
            if _lasts(land, view := balance(land, state, regime), tolerance):
                found.append(view)
    found = [view for view in found if old is None or view.key != old.key] or found
    if not found:
        raise Stuck("no way out of a tie was found")
    best = min(found, key=lambda x: (round(_upheaval(land, x, old), 6), sum(map(len, x.picks))))
    place = land.histories.place
    return best, all(distance(place(view.target), place(best.target)) < 1e-6 for view in found)
