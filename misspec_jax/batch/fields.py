"""The variables of a sweep's Dataset, as flat, named arrays."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..equilibrium.derivative import attach
from ..equilibrium.judge import Anchor, Found
from ..equilibrium.many.report import Report, each_equilibrium
from ..equilibrium.results import SHARED_FIELDS, Players
from ..equilibrium.tables import named_leaves
from ..numerics.control import Care
from ..numerics.spaces import Params
from ..problem.choosers import Problem
from ..statics.tracing.seeds import describe


def _by_player(values: list[Array | None], trailing: int) -> Array:
    """Along a new axis after the slots, padded with NaN where the players' spaces differ."""
    known = [x if x.dtype == float else x.astype(jnp.float32) for x in values if x is not None]
    rank = max(x.ndim for x in known)

    def widened(x: Array) -> Array:
        return jnp.expand_dims(x.astype(known[0].dtype), tuple(range(x.ndim - trailing, rank - trailing)))

    shape = np.max([widened(x).shape for x in known], axis=0)
    blanks = [jnp.full(shape, jnp.nan, known[0].dtype) if x is None else widened(x) for x in values]
    return jnp.stack([jnp.pad(x, [(0, n) for n in shape - x.shape], constant_values=jnp.nan) for x in blanks], 1)


@dataclass(frozen=True)
class Fields(Report):
    """Every field of each equilibrium, and the derivatives of its mean action and belief."""

    wrt: tuple[str, ...]
    profiles: bool = False  # Whether to add what places each on a branch, under names that start with a space.

    @property
    def differentiates(self) -> bool:
        return bool(self.wrt)

    def _slopes(
        self, problem: Problem, setting: Care, found: Players, anchor: Anchor, p: Params
    ) -> list[dict[str, Any]]:
        def means(*values: Array) -> list[dict[str, Any]]:
            players = attach(problem, setting, found, anchor, {**p, **dict(zip(self.wrt, values, strict=True))})
            return [{"d_action": player.action, "d_belief": player.belief} for player in players]

        def along_wrt(parts: tuple[Array, ...]) -> Array:
            flat = [x.reshape(*x.shape[: x.ndim - p[n].ndim], -1) for n, x in zip(self.wrt, parts, strict=True)]
            return jnp.concatenate(flat, -1)

        columns = jax.jacfwd(means, range(len(self.wrt)))(*(p[name] for name in self.wrt))
        return jax.tree.map(along_wrt, columns, is_leaf=lambda x: isinstance(x, tuple))

    def measure(self, problem: Problem, setting: Care, found: Found, p: Params) -> Any:
        slopes = each_equilibrium(partial(self._slopes, problem, setting), found, p) if self.wrt else None
        return slopes or [{} for _ in found.players], describe(found) if self.profiles else {}

    def fields(self, problem: Problem, found: Found, measured: Any) -> dict[str, Array]:
        values = [vars(player) | own for player, own in zip(found.players, measured[0], strict=True)]
        each = [{name: x for item in own.items() for name, x in named_leaves(*item)} for own in values]
        leaves = dict(each[0])
        for name in {name for own in each for name in own if problem.is_game and name not in SHARED_FIELDS}:
            leaves[name] = _by_player([own.get(name) for own in each], found.size.ndim + name.startswith("d_"))
        return leaves | {f" {name}": x for name, x in measured[1].items()}
