"""An outcome with named parts, each drawn given the earlier ones, of which some may never be seen.

A payoff takes a dict of all the parts. An observation is the parts that are seen, as one vector in the order of their
names, so two models that draw them in different orders agree on it.
"""

import math
from collections.abc import Callable, Collection, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.tree_util import Partial
from jaxtyping import Array, Float
from numpyro.distributions import constraints

from . import distributions
from .censored import Censored
from .control import care
from .distributions import Law, Structured, is_a, log_joint, log_sum
from .errors import ModelError
from .joint import Values, joint_rule, opaque
from .quadrature import Rule
from .structure import degree, dependence

MOST_PARTS = 12
_NOTHING: Values = MappingProxyType({})


class Hidden:
    """A part of `Stages` that the agent never sees: a distribution, or a function of earlier parts that returns one."""

    def __init__(self, law: Any):
        self.law = law


class Part(NamedTuple):
    name: str
    shape: tuple[int, ...]
    discrete: bool
    normal: bool
    hidden: bool
    kind: str
    parents: frozenset[str]  # The parts that its law reads.

    @property
    def example(self) -> Array:
        return jnp.zeros(self.shape, int if self.discrete else float) + 0  # Traced, so that NumPyro does not judge it.


class Named(dict[str, Any]):
    """Parts as the user's functions see them."""

    def __missing__(self, name: str) -> Any:
        known = f"The parts that can be read here are: {', '.join(self)}." if self else "This part is the first."
        raise ModelError(f"There is no part {name!r}, or it is drawn later. {known}")


def _reads(f: Callable[[Values], Any], parts: Collection[Part]) -> frozenset[str]:
    names = [part.name for part in parts]
    traced = jax.make_jaxpr(lambda *x: f(dict(zip(names, x, strict=True))))(*(part.example for part in parts))
    return frozenset(name for k, name in enumerate(names) if any(dependence(traced, k)))


def _inspect(name: str, given: Any, hidden: bool, earlier: list[Part]) -> Part:
    found = []

    def build(y: Values) -> Any:
        law = given if isinstance(given, dist.Distribution) or not callable(given) else given(Named(y))
        if isinstance(law, Hidden):
            raise ModelError(
                f"Part {name!r} of Stages returns Hidden. Wrap the function instead: Hidden(lambda y: ...)."
            )
        if not isinstance(law, dist.Distribution) or is_a(law, Stages) or (is_a(law, dist.Delta) and not hidden):
            raise ModelError(
                f"Part {name!r} of Stages must be a NumPyro distribution, Censored, or a function of earlier parts "
                f"that returns one, but gave {type(law).__name__}. A sure function of other parts has no likelihood: "
                "compute it in `payoff`; or to see a minimum use Censored, and to see an event Bernoulli(1.0 * event)."
            )
        form = distributions.shape(law), distributions.is_discrete(law), is_a(distributions.unwrap(law), dist.Normal)
        found.extend([*form, hidden, distributions.kinds(law)[""]])
        return jax.tree.leaves(law)

    parents = _reads(build, earlier)
    return Part._make([name, *found, parents])


def glance(law: Law, x: Array) -> Any:
    """Has the degree and the branches of the log density, without those of the guards in it."""
    if is_a(law, dist.Normal):
        return log_joint(law, x)
    return opaque(law, x), [] if distributions.is_discrete(law) else log_joint(
        law.law if is_a(law, Censored) else law, x
    )


def _likelihood(law: Law, x: Array) -> tuple[Array, Array]:
    """As `exp(first) * second`."""
    if (table := distributions.table(law)) is not None and table.ndim == 1:
        return jnp.zeros(()), jnp.where(jnp.arange(len(table)) == x, table, 0).sum()
    if is_a(law, distributions.UNBOUNDED):
        return log_joint(law, x), jnp.ones(())
    return jnp.where(jnp.all(law.support(x)), log_joint(law, x), -jnp.inf), jnp.ones(())


class Stages(Structured):
    """Named parts, drawn in the order given. Each is a distribution, or a function from a dict of earlier parts to one.

    `payoff` and `expect` receive a dict of all the parts. The agent learns from those that are not `Hidden`.
    """

    pytree_data_fields = ("_laws",)
    pytree_aux_fields = ("_parts",)
    support: Any = constraints.real_vector  # `log_prob` tests each part's own.

    def __init__(self, /, **parts: Any):
        if not 1 <= len(parts) <= MOST_PARTS:
            raise ModelError(f"Stages takes from 1 to {MOST_PARTS} named parts, as in Stages(price=dist.Normal(0, 1)).")
        self._laws, inspected = {}, []
        for name, given in parts.items():
            law = given.law if isinstance(given, Hidden) else given
            inspected.append(_inspect(name, law, isinstance(given, Hidden), inspected))
            self._laws[name] = law if isinstance(law, dist.Distribution) else Partial(law)
        self._parts = tuple(inspected)
        super().__init__(event_shape=(sum(math.prod(part.shape) for part in self.seen),))

    @property
    def parts(self) -> dict[str, Part]:
        return {part.name: part for part in self._parts}

    @property
    def seen(self) -> list[Part]:
        return sorted(part for part in self._parts if not part.hidden)

    def kinds(self) -> dict[str, str]:
        return {part.name: part.kind for part in self.seen}

    def filled(self, y: Values) -> Named:
        """With a zero for each part that `y` lacks."""
        return Named({part.name: y.get(part.name, part.example) for part in self._parts})

    def given(self, name: str, y: Values) -> Law:
        """The law of one part. `y` holds at least its parents."""
        if isinstance(law := self._laws[name], Partial):
            whole = self.filled(y)
            law = law(Named({earlier: whole[earlier] for earlier in list(whole)[: list(whole).index(name)]}))
        return distributions.unwrap(law)

    def lineage(self, names: Collection[str], known: Collection[str] = ()) -> list[str]:
        """These parts and all that they descend from, in order, short of the `known` ones."""
        needed = set(names)
        for part in reversed(self._parts):
            needed |= part.parents - {*known} if part.name in needed else set()
        return [name for name in self.parts if name in needed and name not in known]

    def is_veiled(self, name: str) -> bool:
        """Whether its law reads a hidden part."""
        return any(self.parts[parent].hidden for parent in self.parts[name].parents)

    def rule_over(
        self, names: Collection[str], f: Callable[[Values], Any], level: int, beside: int = 0, known: Values = _NOTHING
    ) -> Rule:
        """For the named parts, given the `known` ones. `f` receives both; the nodes hold only the first."""
        steps = [(name, lambda y, name=name: self.given(name, {**known, **y})) for name in names]
        return joint_rule(steps, lambda y: f(self.filled({**known, **y})), level, beside)

    def rule(self, f: Callable[[Any], Any], level: int, beside: int = 0) -> Rule:
        """The nodes hold only the parts that matter to `f`."""
        return self.rule_over(self.lineage(_reads(lambda y: f(Named(y)), self._parts)), f, level, beside)

    def draw(self, each: Callable[[Part, Law], Array]) -> dict[str, Array]:
        y: dict[str, Array] = {}
        for part in self._parts:
            y[part.name] = each(part, self.given(part.name, y)).astype(part.example.dtype)
        return y

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Any:
        """A dict of all the parts."""

        def one(key: Array) -> dict[str, Array]:
            keys = dict(zip(self.parts, jax.random.split(key, len(self._parts)), strict=True))
            return self.draw(lambda part, law: jnp.asarray(law.sample(keys[part.name])))

        drawn = jax.vmap(one)(jax.random.split(key, math.prod(sample_shape)))
        return jax.tree.map(lambda x: x.reshape((*sample_shape, *x.shape[1:])), drawn)

    def pack(self, y: Values) -> Float[Array, " entry"]:
        return jnp.concatenate([jnp.zeros(0), *(jnp.ravel(y[part.name]) for part in self.seen)])

    def split(self, packed: Float[Array, " entry"]) -> dict[str, Array]:
        pieces = jnp.split(packed, np.cumsum([math.prod(part.shape) for part in self.seen]))
        return {part.name: x.reshape(part.shape) for part, x in zip(self.seen, pieces, strict=False)}

    def unpack(self, y: Values | Array) -> dict[str, Array]:
        """What is seen, from a packed observation or from a dict that may hold more."""
        if isinstance(y, Mapping):
            return {part.name: jnp.asarray(y[part.name]) for part in self.seen}
        return {name: x.astype(self.parts[name].example.dtype) for name, x in self.split(y).items()}

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        """Of one observation, as a dict or packed, with the hidden parts integrated out."""
        return self.log_likelihood(self.unpack(value), [part.name for part in self.seen])

    def log_likelihood(self, y: Values, names: Collection[str]) -> Array:
        """The factors of the named parts, which include all that read a hidden one or none. `y` is what is seen."""
        plain = self._factors(y, [name for name in names if not self.is_veiled(name)])
        value = plain[0] + distributions.log(plain[1])
        if not (veiled := [name for name in names if self.is_veiled(name)]):
            return value
        return jnp.where(value == -jnp.inf, value, value + self._integrated(y, veiled))

    def _factors(self, y: Values, names: Collection[str]) -> tuple[Array, Array]:
        logs, factor = jnp.zeros(()), jnp.ones(())
        for name in names:
            more = _likelihood(law := self.given(name, y), y[name])
            invalid = jnp.where(distributions.is_valid(law), 0, jnp.nan)
            # What follows an impossible part need not be defined.
            impossible = (logs == -jnp.inf) | (factor == 0)
            logs, factor = (
                logs + jnp.where(impossible & jnp.isnan(more[0] + invalid), 0, more[0] + invalid),
                factor * more[1],
            )
        return logs, factor

    def _integrated(self, seen: Values, veiled: list[str]) -> Array:
        """The log likelihood of the parts that read hidden ones."""
        for name in veiled:
            ends = _reads(lambda y, name=name: getattr(self.given(name, y), "ends", ()), self._parts)
            if not self.parts[name].discrete and any(self.parts[parent].hidden for parent in ends):
                raise ModelError(
                    f"Part {name!r} is censored at a Hidden part, which the likelihood cannot integrate out. "
                    "Let the bound be seen, or give the law of what is seen."
                )
        hidden = self.lineage({parent for name in veiled for parent in self.parts[name].parents}, seen)

        def linear(y: Values, names: list[str]) -> Callable[[Array], tuple[Array, Values]]:
            """The log likelihood in the standard normal numbers behind the named hidden parts."""

            def of(z: Array) -> tuple[Array, Values]:
                whole = dict(y)
                for name in names:
                    law, size = self.given(name, whole), math.prod(self.parts[name].shape)
                    whole[name], z = law.loc + law.scale * z[:size].reshape(self.parts[name].shape), z[size:]
                return jnp.stack([log_joint(self.given(name, whole), seen[name]) for name in veiled]).sum(), whole

            return of

        def origin(names: list[str]) -> Array:
            return jnp.zeros(sum(math.prod(self.parts[name].shape) for name in names))

        def is_gaussian(names: list[str]) -> bool:
            if not all(self.parts[name].normal for name in (*names, *veiled)):
                return False
            traced = jax.make_jaxpr(lambda z, y: linear(y, names)(z)[0])(origin(names), dict(self.filled(seen)))
            return degree(traced) <= 2

        exact = next((hidden[k:] for k in range(len(hidden)) if is_gaussian(hidden[k:])), [])

        def at(y: Values) -> tuple[Array, Array]:
            if not exact:
                return self._factors(y, veiled)
            of, zero = linear(y, exact), origin(exact)
            slope = jax.grad(lambda z: of(z)[0])
            precision = jnp.eye(len(zero)) - jax.jacfwd(slope)(zero)
            mode = jnp.linalg.solve(precision, slope(zero)) if len(zero) > 1 else slope(zero) / precision[0]
            volume = jnp.linalg.slogdet(precision)[1] if len(zero) > 1 else jnp.log(precision[0, 0])
            value, whole = of(mode)
            valid = jnp.stack([distributions.is_valid(self.given(name, whole)) for name in (*exact, *veiled)]).all()
            return value - (mode @ mode + volume) / 2 + jnp.where(valid, 0, jnp.nan), jnp.ones(())

        rest = hidden[: len(hidden) - len(exact)]
        level = 2 if care.value.level is None else care.value.level
        rule = self.rule_over(rest, lambda y: self.outline(y, veiled, rest), level, 2, seen)
        logs, factors = jax.vmap(lambda y, _: at({**seen, **y}))(rule.nodes, rule.weights)
        return log_sum(rule.weights * factors, logs)

    def outline(self, y: Values, names: Collection[str], integrated: Collection[str] = ()) -> Any:
        """Has the degree and the branches of the likelihood of the named parts."""
        parents = {parent for name in names if self.is_veiled(name) for parent in (name, *self.parts[name].parents)}
        whole = self.filled(y)
        behind = [self.given(name, whole) for name in self.lineage(parents) if self.parts[name].hidden]
        blurred = opaque(behind, [whole[name] for name in (*sorted(parents), *integrated)])
        return blurred, [glance(self.given(name, whole), whole[name]) for name in names]


def seen_example(law: Law) -> Any:
    """Of an observation as users give it: for Stages, a dict."""
    return law.unpack(law.filled({})) if isinstance(law, Stages) else distributions.example(law)


def unfold(law: Law) -> tuple[Any, list[Law]]:
    """An example of what a payoff receives, and the laws that are met on the way to it."""
    if not isinstance(law, Stages):
        return distributions.example(law), [law]
    return law.filled({}), [law.given(name, {}) for name in law.parts]
