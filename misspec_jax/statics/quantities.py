"""The numbers that a user asks about an equilibrium, and their derivatives."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..equilibrium.derivative import attach
from ..equilibrium.judge import Anchor, Found
from ..equilibrium.many.report import Report, each_equilibrium
from ..equilibrium.results import ACTION_FIELDS, BELIEF_FIELDS, Players, assemble
from ..equilibrium.tables import named_leaves
from ..numerics.control import Care, care
from ..numerics.errors import ModelError
from ..numerics.linear import finite
from ..numerics.spaces import Params
from ..problem.choosers import Problem
from ..problem.game import Solvable
from ..problem.mixtures import Mixture
from ..problem.parameters import Lookup, unknown
from ..problem.primitives import blame
from . import correct
from .labels import Entry, entry_names, gathered, scattered

Quantity = str | Callable[..., Any]  # A field's name, or a function of an equilibrium and optionally `p`.
Asked = Quantity | Sequence[Quantity] | Mapping[str, Quantity]
Quantities = tuple[tuple[str, Quantity], ...]

_FIELDS = (*ACTION_FIELDS, *BELIEF_FIELDS, "stationary", "welfare", "perceived_welfare", "divergence", *correct.NAMES)
_MOST_DERIVATIVES = 20_000_000
_NUDGE = 3e-13  # About thirty times the error of an equilibrium.


def read_quantities(asked: Asked) -> Quantities:
    named: Any
    if isinstance(asked, Mapping):
        named = tuple(asked.items())
    else:
        named = tuple(
            (x if isinstance(x, str) else "", x) for x in (asked if isinstance(asked, list | tuple) else [asked])
        )
    for _, quantity in named:
        if not callable(quantity) and quantity not in _FIELDS:
            raise unknown(quantity, _FIELDS, "quantity name")
    if not named:
        raise ModelError("`of` must name at least one quantity.")
    return named


def call(f: Callable[..., Any], field: str, equilibrium: Any, p: Params) -> Any:
    """One of the user's functions, which may leave out `p`."""
    with blame(field):
        needs_p = [x for x in inspect.signature(f).parameters.values() if x.default is x.empty or x.name == "p"]
        return f(equilibrium, Lookup(p)) if len(needs_p) > 1 else f(equilibrium)


def evaluate(problem: Problem, setting: Care, of: Quantities, players: Players, p: Params) -> dict[str, Array]:
    """Arrays by name. Each name is prefixed with its place, as JAX sorts dicts."""
    equilibrium, values = assemble(players, problem.is_game), {}
    with care(setting):
        compared = correct.against_correct(problem, players, p) if {x for _, x in of} & set(correct.NAMES) else {}
    for name, quantity in of:
        if isinstance(quantity, str):
            value = compared[quantity] if quantity in compared else getattr(equilibrium, quantity)
        else:
            value = call(quantity, "of", equilibrium, p)
            own = getattr(quantity, "__name__", "f").replace("<lambda>", "f")
            name = name or ("" if isinstance(value, Mapping) else own)
        for label, leaf in named_leaves(name, value):
            with blame("of"):
                values[label + f"_{len(values)}" * (label in values)] = jnp.asarray(leaf, float)
    if not values:
        raise ModelError("`of` gives no number for this model.")
    return {f"{place:06} {name}": x for place, (name, x) in enumerate(values.items())}


def flat(values: Mapping[str, Array]) -> Array:
    return jnp.concatenate([x.ravel() for x in values.values()])


@dataclass(frozen=True)
class Slopes(Report):
    """For each quantity, its value and then its derivatives along one more axis. A derivative that is noise is 0."""

    of: Quantities
    wrt: tuple[Entry, ...]
    where: Callable[..., Any] | None = None

    def _of_one(self, problem: Problem, setting: Care, players: Players, anchor: Anchor, p: Params) -> dict[str, Array]:
        def at(vector: Array, nudge: Array) -> tuple[dict[str, Array], dict[str, Array]]:
            moved = scattered(p, self.wrt, vector)
            values = evaluate(
                problem,
                setting,
                self.of,
                attach(problem, setting, players, _nudged(problem, anchor, nudge), moved),
                moved,
            )
            return values, values

        vector = jnp.asarray(gathered(p, self.wrt))
        size = sum(x.size for x in jax.eval_shape(lambda: evaluate(problem, setting, self.of, players, p)).values())
        if size * len(vector) > _MOST_DERIVATIVES:
            raise ModelError(
                f"That is {size:,} quantities by {len(vector):,} parameters, and the limit is {_MOST_DERIVATIVES:,} "
                "derivatives. Ask for fewer with `of` or `wrt`."
            )
        jacobian = (jax.jacrev if 8 * size < len(vector) else jax.jacfwd)(at, has_aux=True)
        slopes, values = jax.vmap(jacobian, (None, 0))(vector, jnp.array([0, _NUDGE]))

        def row(value: Array, slope: Array) -> Array:
            # What moves with the last digits of the equilibrium has no sign.
            noise = 0.03 * finite(jnp.abs(slope[1] - slope[0])) + finite(1e-13 * jnp.abs(value[0][..., None] / vector))
            return jnp.concatenate([value[0][..., None], jnp.where(jnp.abs(slope[0]) <= noise, 0, slope[0])], -1)

        kept = True if self.where is None else call(self.where, "where", assemble(players, problem.is_game), p)
        return jax.tree.map(row, values, slopes) | {"kept": jnp.all(kept)}

    def measure(self, problem: Problem, setting: Care, found: Found, p: Params) -> dict[str, Array]:
        return each_equilibrium(lambda *one: self._of_one(problem, setting, *one), found, p)


def _nudged(problem: Problem, anchor: Anchor, by: Array) -> Anchor:
    rng = np.random.default_rng(0)

    def inward(x: Array, movable: Any) -> Array:
        return x + by * movable * 4 * x * (1 - x) * rng.uniform(0.5, 1, x.shape)

    pairs = zip(anchor.profile, problem.domains, strict=True)
    return anchor._replace(
        profile=tuple(Mixture(inward(m.atoms, d.continuous), inward(m.weights, 1)) for m, d in pairs)
    )


def tabulated(model: Solvable, fields: Mapping[str, Any], leading: int, trailing: int) -> tuple[list[str], np.ndarray]:
    """The names of all entries of the quantities, and their arrays joined along the axis after the `leading` ones."""
    named = {key.partition(" ")[2]: np.asarray(fields[key]) for key in sorted(fields) if key != "kept"}
    shapes = {name: x.shape[leading : x.ndim - trailing] for name, x in named.items()}
    parts = [
        x.reshape(*x.shape[:leading], np.prod(shapes[n], dtype=int), *x.shape[x.ndim - trailing :])
        for n, x in named.items()
    ]
    return [label for name in named for label in entry_names(model, name, shapes[name])], np.concatenate(parts, leading)
