"""Hashes of arrays, and of what a traced function computes.

Each value of a trace is hashed from the operation that made it and the hashes of its operands. So names, the order of
independent steps, dead code and the boundaries of `jit` play no part.
"""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from .errors import ModelError
from .structure import _callee

_INCIDENTAL = re.compile("name|debug_info|.*sharding.*")  # Settings of an operation that do not affect its value.


def text_digest(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def array_digest(value: Any) -> str:
    if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        return text_digest(str(value.dtype), array_digest(jax.random.key_data(value)))
    array = np.asarray(value, order="C")
    return text_digest(array.dtype.name, array.shape, hashlib.sha256(array.reshape(-1).view(np.uint8).data).hexdigest())


def _setting(value: Any, known: dict[Any, Any]) -> Any:
    if isinstance(value, ClosedJaxpr | Jaxpr):
        inputs: Any = (value.jaxpr if isinstance(value, ClosedJaxpr) else value).invars
        return _results(value, [text_digest(k, getattr(v.aval, "shape", ())) for k, v in enumerate(inputs)], known)
    if isinstance(value, tuple | list):
        return [_setting(x, known) for x in value]
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, np.ndarray | jax.Array):
        return array_digest(value)
    return re.sub(" at 0x[0-9a-fA-F]+", "", str(value))


def _literal(variable: Any) -> str:
    return array_digest(np.asarray(variable.val, variable.aval.dtype))


def _require_visible(equation: Any) -> None:
    if equation.primitive.name in ("pure_callback", "io_callback"):
        function = equation.params["callback"].callback_func
        if not getattr(function, "__module__", "").startswith("equinox."):  # Those only raise errors.
            raise ModelError(
                f"The model calls back to Python through {equation.primitive.name}, so a change in it could not be "
                "seen. `store` and `client` need a model that is written in JAX throughout."
            )


def _results(traced: Any, inputs: Sequence[str], known: dict[Any, Any]) -> list[str]:
    if (key := (id(traced), *inputs)) in known:
        return known[key]
    jaxpr, constants = (traced.jaxpr, traced.consts) if isinstance(traced, ClosedJaxpr) else (traced, ())
    values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*map(array_digest, constants), *inputs), strict=True))

    def read(variables: Sequence[Any]) -> list[str]:
        return [_literal(v) if isinstance(v, Literal) else values[v] for v in variables]

    for equation in jaxpr.eqns:
        _require_visible(equation)
        if (callee := _callee(equation)) is not None:
            results = _results(callee, read(equation.invars), known)
        else:
            settings = [
                (name, _setting(x, known))
                for name, x in sorted(equation.params.items())
                if x is not None and not _INCIDENTAL.fullmatch(name)
            ]
            step = text_digest(equation.primitive.name, settings, read(equation.invars))
            results = [f"{step}.{k}" for k in range(len(equation.outvars))]
        values.update(zip(equation.outvars, results, strict=True))
    known[key] = read(jaxpr.outvars)
    return known[key]


def digest(f: Any, *arguments: Any) -> str:
    """Of what `f` computes from arguments of these shapes, with every constant that it reads."""
    traced, results = jax.make_jaxpr(lambda *x: f(*x), return_shape=True)(*arguments)
    names = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path((arguments, results))]
    return text_digest(names, _setting(traced, {}))
