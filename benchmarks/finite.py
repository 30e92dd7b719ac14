"""Time all equilibria of random finite models beside QuantEcon, and two large models: `python benchmarks/finite.py`."""

import time
from functools import partial

import jax.numpy as jnp
import numpy as np
from peer_quantecon import support_counts, vertex_counts

import misspec_jax as mj

SIZES = {3: 500_000, 5: 100_000, 8: 20_000}
PEER_SHARE, ROUNDS = 20, 7


def timed(call):
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def table_model(U, K):
    return mj.Model(
        utility=lambda theta, a, p: p["U"][jnp.int32(a), jnp.int32(theta)],
        divergence=lambda theta, a, p: p["K"][jnp.int32(a), jnp.int32(theta)],
        actions=mj.Finite(np.arange(U.shape[0])),
        beliefs=mj.Finite(np.arange(U.shape[1])),
        params={"U": U, "K": K},
    )


def beside_quantecon(size, count):
    U, K = np.random.default_rng(size).random((2, count, size, size))
    ours = partial(mj.sweep, table_model(U[0], K[0]), points={"U": U, "K": K}, progress=False)
    first, result = timed(ours)
    assert not result.status.any()
    few = count // PEER_SHARE
    peers = [partial(peer, U[:few], -K[:few]) for peer in (support_counts, vertex_counts)]
    for peer in peers:
        assert (peer() == result["count"][:few]).all()
    del result
    peer = min(peers, key=lambda peer: timed(peer)[0])
    mine, theirs = np.median([(timed(ours)[0] / count, timed(peer)[0] / few) for _ in range(ROUNDS)], axis=0) * 1e6
    name = peer.func.__name__.split("_")[0]
    print(f"{size} by {size}: {mine:.2f} us, {name} {theirs:.1f} us, {theirs / mine:.1f}x; first {first:.1f} s")


def large_models():
    def wavy(beliefs):
        return mj.Model(
            utility=lambda theta, a, p: theta * a - a**2 / 2,
            divergence=lambda theta, a, p: (theta - a - jnp.sin(9 * a) / 10 - 0.013) ** 2,
            actions=mj.Finite(np.linspace(0, 2, 200)),
            beliefs=beliefs,
        )

    yield "200 actions, an interval", wavy(mj.Interval(-1, 3))
    yield "200 by 200, smooth", wavy(mj.Finite(np.linspace(-0.1, 2.2, 200)))
    yield "200 by 200, random", table_model(*np.random.default_rng(0).random((2, 200, 200)))


if __name__ == "__main__":
    for size, count in SIZES.items():
        beside_quantecon(size, count)
    for name, model in large_models():
        (first, found), (warm, _) = (timed(partial(mj.solve, model)) for _ in range(2))
        assert not found.status
        assert all(max(each.regret, each.fit_regret) < 1e-12 for each in found)
        coverage = mj.Coverage(int(found.coverage)).name.lower()
        print(f"{name}: {len(found)} equilibria, {coverage}; first {first:.1f} s, warm {warm:.3f} s")
