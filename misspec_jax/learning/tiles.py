"""Run learning paths in compiled tiles, each path in its own lane."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int

from ..numerics.control import Care, care, select, take
from ..numerics.devices import Tiled, breadth
from ..numerics.spaces import Params
from ..problem.choosers import Problem
from .inputs import Settings
from .learner import Learner
from .mind import Shortcuts
from .paths import BLOCK, Design, Lane, Now, Path

MOST_HISTORY = 10**7
_SLOTS = 128  # The least room for recorded times that is compiled.
# The loop runs for long enough to repay full optimisation, whatever the process's own setting.
_RUNS_LONG = {"xla_backend_optimization_level": 3}


def _run_tile(design: Design, fixed: Params, lanes: Lane, times: Int[Array, " time"], count: Array) -> dict[str, Any]:
    """The records at the first `count` of `times`, with axes for the time and then the lane."""

    def each(method: Any, *batched: Any, t: Any = None) -> Any:
        shared = () if t is None else (t,)
        return jax.vmap(lambda lane, *own: method(Path(design, fixed, lane), *own, *shared))(lanes, *batched)

    def renew_all(placed: Any, now: Now, t: Array) -> tuple[Any, Now]:
        needs, placed, minds = each(Path.needs, placed, now, t=t), list(placed), list(now.minds)
        for k in range(len(placed)):
            placed[k], minds[k] = _where_needed(
                lambda lane, own, k=k: Path(design, fixed, lane).renew(k, own[0], own[1], t),
                lanes,
                (placed[k], minds[k]),
                needs[:, k],
            )
        return tuple(placed), now._replace(minds=tuple(minds))

    def stretch(state: Any) -> Any:
        """Renew, record, and run to the next of those or of a block's end."""
        t, slot, placed, now, noise, records = state
        placed, now = renew_all(placed, now, t)

        def write() -> Any:
            return jax.tree.map(lambda x, new: x.at[slot].set(new), records, each(Path.record, placed, now, t=t))

        records, slot = lax.cond(t == times[slot], write, lambda: records), slot + (t == times[slot])
        noise = lax.cond(t % BLOCK == 0, lambda: each(Path.noise, t=t), lambda: noise)
        stop = jnp.where(slot < count, jnp.minimum(times[slot], (t // BLOCK + 1) * BLOCK), t)

        def goes_on(inner: Any) -> Array:
            return (inner[0] < stop) & ((inner[0] == t) | ~each(Path.needs, placed, inner[1], t=inner[0]).any())

        def period(inner: Any) -> Any:
            return inner[0] + 1, each(Path.period, placed, inner[1], noise, t=inner[0])

        t, now = lax.while_loop(goes_on, period, (t, now))
        return t, slot, placed, now, noise, records

    with care(Care(design.plan.level, audit=False)):
        zero, (placed, now) = jnp.zeros((), int), each(Path.blank)
        like = jax.eval_shape(lambda: (each(Path.noise, t=zero), each(Path.record, placed, now, t=zero)))
        noise, records = (
            jax.tree.map(jnp.zeros_like, like[0]),
            jax.tree.map(lambda x: jnp.zeros((len(times), *x.shape), x.dtype), like[1]),
        )
        return lax.while_loop(lambda state: state[1] < count, stretch, (zero, zero, placed, now, noise, records))[-1]


def _where_needed(f: Any, lanes: Lane, values: Any, needed: Bool[Array, " lane"]) -> Any:
    """On a CPU one lane at a time, so that each pays only for its own renewals."""
    if jax.default_backend() != "cpu":
        return lax.cond(
            needed.any(), lambda: jax.vmap(select)(needed, jax.vmap(f)(lanes, values), values), lambda: values
        )

    def one(state: Any) -> Any:
        needed, values = state
        new = f(take(lanes, k := jnp.argmax(needed)), take(values, k))
        return needed.at[k].set(False), jax.tree.map(lambda x, y: x.at[k].set(y), values, new)

    return lax.while_loop(lambda state: state[0].any(), one, (needed, values))[1]


def tile_size(problem: Problem, learners: tuple[Learner, ...], room: int, shortcuts: tuple[Shortcuts, ...]) -> int:
    """As many as keep the particles in a CPU's cache, or fill a GPU. The number of paths has no part in it."""
    ranks = [1 + sum(x.first.shape[-1] for x in own if x is not None) for own in shortcuts]
    load = sum(learner.particles * rank for learner, rank in zip(learners, ranks, strict=True))
    load *= max(1, problem.footprint // 16)  # Such as the nodes of a payoff that needs quadrature.
    each = int(np.clip(2 ** int(np.log2(2**16 / max(load, 1))), 2, 64))
    return min(each * max(1, breadth() // 2), max(1, 4 * MOST_HISTORY // room))


def run_paths(
    settings: Settings, design: Design, by_point: Any, key: Array, paths: int, times: np.ndarray, index: np.ndarray
) -> Any:
    """The records of the paths with these flat indices, along the first axis."""
    problem, size = design.problem, tile_size(design.problem, design.learners, design.room, by_point[0])
    slots = np.resize(times, _SLOTS * 4 ** int(np.ceil(max(np.log2(len(times) / _SLOTS), 0) / 2)))

    def arguments(part: np.ndarray, size: int) -> Any:
        point, path = np.divmod(np.resize(part, size), paths)
        return settings.fixed, settings.swept(point), take(by_point, point), key, path, slots, len(times)

    def tile(fixed: Params, swept: Params, own: Any, key: Array, path: Array, *recording: Array) -> Any:
        return _run_tile(
            design, fixed, Lane(dict(swept), jax.vmap(partial(jax.random.fold_in, key))(path), *own), *recording
        )

    leaves, structure = jax.tree.flatten(arguments(index[:1], size))
    name = (_run_tile, design, structure, *map(np.shape, leaves))
    if name not in problem.compiled:
        problem.compiled[name] = Tiled(tile, partial(arguments, index[:1]), size, cpu_options=_RUNS_LONG)
    size = (program := problem.compiled[name]).size
    records = jax.tree.map(lambda x: np.empty((len(index), len(times), *x.shape[2:]), x.dtype), program.out_info)

    def one_tile(call: Any, start: int) -> None:
        part = index[start : start + size]
        for whole, x in zip(*map(jax.tree.leaves, (records, call(*arguments(part, size)))), strict=True):
            whole[start : start + size] = np.asarray(x)[: len(times), : len(part)].swapaxes(0, 1)

    list(program.map(one_tile, range(0, len(index), size)))
    return records
