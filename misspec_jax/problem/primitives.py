"""The user's functions, traced once each and checked before anything is compiled."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.extend.core import ClosedJaxpr

from ..numerics import distributions
from ..numerics.ascent import Scalar
from ..numerics.control import is_traced
from ..numerics.distributions import Law
from ..numerics.errors import ModelError
from ..numerics.spaces import Params, Space
from .parameters import Lookup

SIGNATURES = {
    "truth": "(a, p)",
    "perceived": "(theta, a, p)",
    "payoff": "(a, y, p)",
    "utility": "(theta, a, p)",
    "true_utility": "(a, p)",
    "divergence": "(theta, a, p)",
    "best_reply": "(belief, p)",
    "choice": "(belief, p)",
    "aggregates": "(a, p)",
}
SIGNAL = " s"  # Under this key the parameters carry the signal or the state, which the user's functions get as `s`.


def signature(name: str, informed: bool) -> str:
    plain = SIGNATURES[name]
    return plain.replace("a, y", "a, s, y") if informed and name == "payoff" else plain.replace("p)", "s, p)", informed)


class Primitives(NamedTuple):
    actions: Space
    beliefs: Space | None
    truth: Callable[..., Any] | None
    perceived: Callable[..., Any] | None
    payoff: Callable[..., Any] | None
    utility: Callable[..., Any] | None
    true_utility: Callable[..., Any] | None
    divergence: Callable[..., Any] | None
    best_reply: Callable[..., Any] | None
    choice: Any
    prior: Any
    aggregates: Callable[..., Any] | None

    @property
    def has_payoff(self) -> bool:
        model = self.truth if self.beliefs is None else self.perceived
        return self.utility is not None or (self.payoff is not None and model is not None)

    def outcome(self, theta: Any, a: Any, p: Params) -> Law:
        """The distribution that the agent expects."""
        return self.law("truth", a, p=p) if self.beliefs is None else self.law("perceived", theta, a, p=p)

    def call(self, name: str, *arguments: Any, p: Params) -> Any:
        if not callable(function := getattr(self, name)):
            raise ModelError(f"`{name}` must be a function of {signature(name, SIGNAL in p)}, but is {function!r}.")
        given, at = Lookup(p), 1 if name == "payoff" else len(arguments)
        seen = (given.pop(SIGNAL),) if SIGNAL in p else ()
        with blame(name, bool(seen)):
            return function(*arguments[:at], *seen, *arguments[at:], given)

    def law(self, name: str, *arguments: Any, p: Params) -> Law:
        law = self.call(name, *arguments, p=p)
        if not isinstance(law, dist.Distribution):
            raise ModelError(
                f"`{name}` must return a NumPyro distribution, such as dist.Normal(mean, 1.0), "
                f"but returned {_kind(law)}."
            )
        return law

    def number(self, name: str, *arguments: Any, p: Params) -> Scalar:
        value = self.call(name, *arguments, p=p)
        if not hasattr(value, "dtype") and not isinstance(value, int | float):
            raise ModelError(f"`{name}` must return a number, but returned {_kind(value)}.")
        if jnp.shape(value) or jnp.iscomplexobj(value):
            raise ModelError(f"`{name}` must return one real number, but returned {_kind(value)}. Sum or index it.")
        return jnp.asarray(value, float)


def _kind(value: Any) -> str:
    if hasattr(value, "dtype"):
        return f"an array of {value.dtype} with shape {value.shape}"
    return "None" if value is None else f"a {type(value).__name__}"


@contextmanager
def blame(name: str, informed: bool = False) -> Iterator[None]:
    """Name the field in any error from the user's code."""
    try:
        yield
    except ModelError as error:
        raise ModelError(f"`{name}`: {error}") from error
    except jax.errors.TracerBoolConversionError as error:
        raise ModelError(
            f"`{name}` branches in Python on a traced value (if, and, or, min, max). "
            "Use jnp.where, jnp.minimum or jnp.maximum instead."
        ) from error
    except (
        jax.errors.ConcretizationTypeError,
        jax.errors.TracerArrayConversionError,
        jax.errors.TracerIntegerConversionError,
    ) as error:
        raise ModelError(
            f"`{name}` needs the value of a traced number (math, numpy, float, or an index into a list). "
            "Use jax.numpy instead, and index a jnp.array with jnp.int32(x)."
        ) from error
    except Exception as error:
        called = f", called as {name}{signature(name, informed)}," if name in SIGNATURES else ""
        raise ModelError(f"`{name}`{called} raised {type(error).__name__}: {error}") from error


@contextmanager
def blame_player(seat: int | None) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        if seat is None:
            raise
        raise ModelError(f"Player {seat}: {error}") from error


def trace(function: Callable[..., Any], *arguments: Any) -> ClosedJaxpr:
    traced = jax.make_jaxpr(function)(*arguments)
    if is_traced(traced.consts):
        raise ModelError(
            "A function or space of the model closes over a value that JAX is tracing. "
            "Put that value in `params` and read it from `p`, so that its derivative is right."
        )
    return traced


def require_same_outcomes(truth: Law, perceived: Law) -> None:
    mine, theirs = distributions.kinds(truth), distributions.kinds(perceived)
    differences = [
        (f"{x} in part {name!r}" if name else x, y)
        for name, x in mine.items()
        if not (x.startswith(y := theirs.get(name, "")) or y.startswith(x))
    ]
    if mine.keys() != theirs.keys():
        differences = [[f"the seen parts {list(x)}" if "" not in x else x[""] for x in (mine, theirs)]]
    for first, second in differences:
        raise ModelError(
            f"`truth` and `perceived` must be over the same outcomes, but `truth` ({type(truth).__name__}) has "
            f"{first}, and `perceived` ({type(perceived).__name__}) has {second}."
            + " For an agent who ignores the censoring, give `divergence`."
            * ("atoms" in first + second)
        )
