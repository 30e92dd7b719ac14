"""Compare `solve` and `sweep` with a brute force on random models: `python benchmarks/wild [first seed] [last seed]`.

Each family is solved at 20 parameter values. Where its equilibria change in number, eight of them are close to that.
"""

import sys
import time
from collections import Counter
from functools import partial

import brute
import jax
import numpy as np
from families import Family

import misspec_jax as mj

FIELDS = ("actions", "weights", "beliefs", "belief_weights")


def expected(family, along):
    p = family.params(along)
    utility, fit = partial(family.utility, p=p), partial(family.fit, p=p)
    own, theirs = (fit, utility) if family.scans_beliefs else (utility, fit)
    return brute.equilibria(own, lambda x, y: theirs(y, x), family.actions if family.scans_beliefs else family.beliefs)


def cases(family):
    known = {x: expected(family, x) for x in np.sort(family.rng.uniform(-1, 1, 12))}
    places, rest = list(known), family.rng.uniform(-1, 1, 8)
    if (changes := np.flatnonzero(np.diff([len(x) for x in known.values()]))).size:
        low, high = places[changes[0] : changes[0] + 2]
        count = len(known[low])
        for _ in range(16):
            middle = (low + high) / 2
            low, high = (middle, high) if len(expected(family, middle)) == count else (low, middle)
        rest = np.ravel([[low - gap, high + gap] for gap in (1e-6, 1e-5, 1e-4, 1e-3)])
    return known | {x: expected(family, x) for x in rest}


def answers(family, places, by_sweep):
    """At each place, the status and each equilibrium's `FIELDS`."""
    model = family.model()
    if not by_sweep:
        each = [mj.solve(model, family.params(x)) for x in places]
        return [(x.status, [[np.asarray(getattr(e, name)) for name in FIELDS] for e in x]) for x in each]
    data = mj.sweep(model, points=family.params(np.array(places)), progress=False)
    listed = [
        [[data[name].values[i, k] for name in FIELDS] for k in range(n)] for i, n in enumerate(data["count"].values)
    ]
    return list(zip(data.status.values, listed, strict=True))


def verdicts(family, along, known, status, listed):
    p, means = family.params(along), []
    for actions, weights, beliefs, belief_weights in listed:
        x, w = family.actions.read(actions[weights > 0]), weights[weights > 0]
        t, v = family.beliefs.read(beliefs[belief_weights > 0]), belief_weights[belief_weights > 0]
        acting = brute.regret(partial(family.utility, p=p), family.actions, x, t, v)
        if max(acting, brute.regret(partial(family.fit, p=p), family.beliefs, t, x, w)) > 1e-8:
            yield "false"
        means.append([*v @ t, *w @ x] if family.scans_beliefs else [*w @ x, *v @ t])
    if status != mj.Status.OK:
        yield mj.Status(int(status)).name
    elif any(not means or np.abs(row - np.array(means)).max(1).min() > 2e-4 for row in known):
        yield "missed"


def main(first=0, last=99):
    total = Counter()
    for seed in range(first, last + 1):
        family, start = Family(seed), time.perf_counter()
        known = cases(family)
        found = answers(family, list(known), by_sweep=seed % 2)
        faults = [
            (float(x), y) for x, own in zip(known, found, strict=True) for y in verdicts(family, x, known[x], *own)
        ]
        total.update(
            {"cases": len(known), "equilibria": sum(len(own[1]) for own in found)} | Counter(y for _, y in faults)
        )
        print(seed, family, f"{time.perf_counter() - start:.0f} s", *faults[:4], flush=True)
        jax.clear_caches()
    print(dict(total))
    flagged = sum(total[status.name] for status in mj.Status)
    return total["false"] or total["missed"] or flagged >= 0.01 * total["cases"]


sys.exit(bool(main(*map(int, sys.argv[1:]))))
