"""Time `simulate` and `posterior` beside their peers: `python benchmarks/learning.py [part ...]`."""

import resource
import subprocess
import sys
from dataclasses import replace
from functools import partial

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from timing import report, timed

import misspec_jax as mj

PATHS, PERIODS, PARTICLES = 128, 500, 1024

effort = mj.Model(
    truth=lambda a, p: dist.Normal((1 + a) * 1.5, 1.0),
    perceived=lambda theta, a, p: dist.Normal((2 + a) * theta, 1.0),
    payoff=lambda a, y, p: y - a**2 / 2,
    actions=mj.Interval(0, 4),
    beliefs=mj.Interval(0, 3),
)


def last_actions(model, **options):
    run = mj.simulate(model, **{"periods": PERIODS, "paths": PATHS, **options})
    assert not run.status.any()
    return run.actions[:, -1]


def updates():
    from peer_learning import in_jax, in_numba, in_numpy

    closed = replace(effort, best_reply=lambda belief, p: belief.mean)
    shocks = np.random.default_rng(0).standard_normal((PATHS, PERIODS))
    timings = timed(
        {
            "simulate, with best_reply": partial(last_actions, closed, particles=PARTICLES),
            "simulate, from the payoff": partial(last_actions, effort, particles=PARTICLES),
            "simulate, from the payoff, default particles": partial(last_actions, effort),
            **{peer.__name__: partial(peer, shocks) for peer in (in_numpy, in_numba, in_jax)},
        }
    )
    np.testing.assert_allclose([np.mean(x) for *_, x in timings.values()], 1, atol=0.006)
    report(f"{PATHS} paths of {PERIODS} periods with {PARTICLES} particles", timings)
    print("  ns an update: " + ", ".join(f"{x[1] / (PATHS * PERIODS * PARTICLES) * 1e9:.2f}" for x in timings.values()))


def growth():
    heavy = replace(
        effort, perceived=lambda t, a, p: dist.Laplace((2 + a) * t, 1.0), divergence=lambda t, a, p: (t - 1) ** 2
    )
    payoffs = jnp.array([[0, -2, 1], [1, 0, -3], [-1.5, 1, 0]])
    cycle = mj.Model(
        truth=lambda a, p: dist.Normal(jnp.eye(3)[jnp.int32(a)], 1.0),
        perceived=lambda theta, a, p: dist.Normal(theta, 1.0),
        payoff=lambda a, y, p: payoffs[jnp.int32(a)] @ y,
        actions=mj.Finite([0, 1, 2]),
        beliefs=mj.Box(-np.ones(3), 2),
    )
    for name, model in {"effort": effort, "no sufficient statistics": heavy, "a cycle of three actions": cycle}.items():
        runs = {f"{n:,} periods": partial(last_actions, model, periods=n, paths=16) for n in (2_000, 20_000)}
        report(f"Ten times the periods: {name}", timed(runs, rounds=1))


def memory():
    for paths in (1_000, 30_000):
        subprocess.run([sys.executable, __file__, str(paths)], check=True)


def memory_of(paths):
    last_actions(effort, paths=paths, times=[PERIODS])
    print(f"{paths:,} paths: peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB")


def posteriors():
    from peer_posterior import by_blackjax
    from regressions import CASES, ERRORS, INPUTS, OUTPUTS, PRECISION, SIGNALS, errors

    def ours(*arguments):
        found = mj.posterior(*arguments)
        return found.mean, found.std

    news, rule = mj.models.news_bias(precision=PRECISION, misperception=ERRORS), {"intercept": 0, "slopes": 0}
    for name, given in zip(CASES, [(effort, INPUTS - 2, OUTPUTS), (news, rule, SIGNALS)], strict=True):
        density, mean, _ = CASES[name]
        timings = timed({"posterior": partial(ours, *given), "BlackJAX, NUTS": by_blackjax(density, mean.size)})
        report(name, timings)
        misses = [errors(name, *result) for *_, result in timings.values()]
        print("  errors of the mean and the spread:", np.round(misses, 3).tolist())
        assert misses[0][0] < 0.2 and misses[0][1] < 0.15


def theorem_4():
    """On the catalogue's model, with its nested argmax."""
    run = mj.simulate(mj.models.assessment(), periods=100_000, paths=256, particles=128)
    beliefs = run.belief_mean[:, -1]
    above, near = (beliefs > 0.652458).mean(), (abs(beliefs - 1.3273) < 0.05).mean()
    print(f"Above the unstable belief: {above:.2f}; near 1.3273: {near:.2f}")


PARTS = {part.__name__: part for part in (updates, growth, memory, posteriors, theorem_4)}

if __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        memory_of(int(name)) if name.isdigit() else PARTS[name]()
