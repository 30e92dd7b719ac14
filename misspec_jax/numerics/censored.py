"""An outcome that is cut off at a bound, where it has an atom."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import lax
from jax.scipy.special import ndtr
from jax.scipy.stats import norm
from jaxtyping import Array, Bool, Float
from numpyro.distributions import constraints

from . import distributions
from .control import care, is_traced
from .distributions import Law, Structured, is_a
from .errors import ModelError
from .quadrature import Rule, between, joined, locate, rule
from .structure import sealed
from .tails import log_tail

_ROUNDING = 1e-13  # A bound that is computed twice may differ by this share of itself.
_REQUIREMENT = "The bounds of Censored must not be NaN or reversed, and those of a count must be whole numbers."


def coincide(y: Array, end: Array) -> Bool[Array, "..."]:
    return (y == end) | (jnp.abs(y - end) < _ROUNDING * jnp.abs(end))


def _capped_mean(law: Law, cap: Array) -> Array:
    """The mean of min(x, cap)."""
    c, below, above = locate(law, cap)
    if is_a(law, dist.Exponential):
        value = -jnp.expm1(-law.rate * c) / law.rate
    elif is_a(law, dist.Normal):
        z = (c - law.loc) / law.scale
        value = law.loc * ndtr(z) + c * ndtr(-z) - law.scale * norm.pdf(z)
    else:
        z = (jnp.log(c) - law.loc) / law.scale
        value = law.mean * ndtr(z - law.scale) + c * ndtr(-z)
    return jnp.where(below, cap, jnp.where(above, law.mean, value))


class Censored(Structured):
    """The outcome `clip(x, low, high)`, where `x` has a scalar distribution `law`, continuous or over counts.

    The probability beyond a bound sits on that bound. The bounds may depend on the action and the parameters.
    """

    pytree_data_fields = ("law", "low", "high")

    def __init__(self, law: Law, *, low: Any = None, high: Any = None):
        if not isinstance(law, dist.Distribution) or is_a(law, Structured | dist.Delta | dist.FoldedDistribution):
            raise ModelError(
                f"Censored needs a NumPyro distribution other than Delta or a folded one, but got {type(law).__name__}."
            )
        if low is None and high is None:
            raise ModelError("Censored needs a bound: give `low`, `high` or both.")
        try:
            ends = [x if x is None or is_traced(x) else np.asarray(x, float) for x in (low, high)]
        except (TypeError, ValueError) as error:
            raise ModelError(f"The bounds of Censored must be numbers, but are {low!r} and {high!r}.") from error
        if distributions.shape(law) or any(getattr(x, "shape", ()) for x in ends):
            raise ModelError("Censored takes one number, with scalar bounds. For several, give each a part of Stages.")
        self.law: Law = distributions.unwrap(law)
        self.low, self.high = ends
        super().__init__()
        with jax.ensure_compile_time_eval():
            if not all(check for check in self.checks() if not is_traced(check)):
                raise ModelError(f"{_REQUIREMENT} They are {low} and {high}.")

    @property
    def _counts(self) -> bool:
        return distributions.is_discrete(self.law)

    @property
    def ends(self) -> dict[bool, Array]:
        """The bounds that there are, by whether each is the upper one."""
        given = {upper: jnp.asarray(x, float) for upper, x in ((False, self.low), (True, self.high)) if x is not None}
        return {upper: jnp.round(x) for upper, x in given.items()} if self._counts else given

    def checks(self) -> list[Any]:
        low, high = -np.inf if self.low is None else self.low, np.inf if self.high is None else self.high
        whole = [~(jnp.abs(x - jnp.round(x)) > 1e-9) for x in (low, high) if self._counts]
        return [(low <= high) & (low < np.inf) & (high > -np.inf), *whole]

    def kinds(self) -> dict[str, str]:
        if self._counts:
            return {"": "discrete outcomes of shape ()"}
        return {"": f"atoms at {' and '.join(('`low`', '`high`')[upper] for upper in self.ends)} beside a density"}

    def clip(self, x: Array) -> Array:
        return jnp.clip(x, self.ends.get(False), self.ends.get(True)).astype(int if self._counts else float)

    @property
    def reach(self) -> tuple[Array, Array]:
        """The least and the greatest outcome, perhaps infinite."""
        low, high = distributions.bounds(self.law)
        ends = jnp.array([-jnp.inf if low is None else low, jnp.inf if high is None else high], float)
        least, greatest = jnp.clip(ends, self.ends.get(False), self.ends.get(True))
        return least, greatest

    @property
    def support(self) -> Any:  # pyright: ignore[reportIncompatibleVariableOverride]
        if not self._counts:
            return constraints.real  # `log_prob` tests the bounds, and allows for their rounding.
        return constraints.integer_interval(*self.reach)

    @property
    def mean(self) -> Array:
        if not is_a(self.law, dist.Normal | dist.LogNormal | dist.Exponential):
            raise NotImplementedError  # Quadrature gives it.

        @sealed
        def of(law: Law, ends: dict[bool, Array]) -> Array:
            capped = {upper: _capped_mean(law, x) for upper, x in ends.items()}
            raised = jnp.where(ends[False] == -jnp.inf, 0, ends[False] - capped[False]) if False in ends else 0
            return (capped[True] if True in ends else law.mean) + raised

        return of(self.law, self.ends)

    def log_atoms(self) -> Float[Array, " end"]:
        """The log probability of each of `ends`."""
        level = 2 if care.value.level is None else care.value.level

        @sealed
        def tails() -> Array:
            logs = jnp.stack([log_tail(self.law, x, upper, level) for upper, x in self.ends.items()])
            return (
                logs if len(logs) == 1 else jnp.where(self.ends[False] < self.ends[True], logs, np.array([0, -np.inf]))
            )

        return tails()

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        y, ends = jnp.asarray(value), self.ends
        inside = self.law.support(y) & (y > ends.get(False, -jnp.inf)) & (y < ends.get(True, jnp.inf))
        logs = jnp.where(inside, distributions.log_density(self.law, y), -jnp.inf)
        for end, atom in zip(ends.values(), self.log_atoms(), strict=True):
            logs = jnp.where(coincide(y, end) & (atom != -jnp.inf), atom, logs)
        return logs

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.clip(self.law.sample(key, sample_shape))

    def rule(self, f: Callable[[Any], Any], level: int) -> Rule:
        """For a continuous law, the last nodes are `ends`, or stand in for those that have no probability."""
        if self._counts:
            uncensored = rule(self.law, f, level)
            return uncensored._replace(nodes=self.clip(uncensored.nodes))
        inside = between(self.law, f, level, self.ends.get(False), self.ends.get(True))
        atoms = Rule(jnp.stack(list(self.ends.values())), jnp.exp(self.log_atoms()))
        whole = joined([inside, atoms], [1, 1])
        # A node without weight may lie where `f` is not defined.
        stand_in = lax.stop_gradient(whole.nodes[jnp.argmax(whole.weights)])
        return whole._replace(nodes=jnp.where(whole.weights > 0, whole.nodes, stand_in))
