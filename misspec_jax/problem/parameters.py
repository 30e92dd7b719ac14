"""Parameters: their names, types and shapes, checked where they enter."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from ..numerics.control import is_traced
from ..numerics.errors import ModelError


def unknown(name: Any, known: Iterable[str], kind: str = "parameter") -> ModelError:
    names = {str(n).lower(): n for n in known}
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1, cutoff=0.4)
    hint = f" Did you mean {names[nearest[0]]!r}?" if nearest else ""
    listed = f"The {kind}s are: {', '.join(known)}." if names else "The model has none: declare them in `params`."
    return ModelError(f"Unknown {kind} {name!r}.{hint} {listed}")


def as_array(name: str, value: Any) -> Any:
    if is_traced(value):
        return jnp.asarray(value, float)
    try:
        array = np.asarray(value)
        if value is None or array.dtype.kind not in "biufO":
            raise TypeError
        return array.astype(float)
    except (TypeError, ValueError) as error:
        raise ModelError(f"Parameter {name!r} must be a real number or an array of them, but is {value!r}.") from error


def convert(params: Mapping[str, Any] | None) -> dict[str, Any]:
    """Float64 arrays, with no NaN among those that are concrete."""
    if params is None:
        return {}
    if not isinstance(params, Mapping) or not all(isinstance(name, str) for name in params):
        raise ModelError(f"`params` must be a dict from names to numbers or arrays, but is {params!r}.")
    arrays = {name: as_array(name, value) for name, value in params.items()}
    for name, value in still(arrays).items():
        if not is_traced(value) and np.isnan(value).any():
            raise ModelError(f"Parameter {name!r} is NaN. Give it a number.")
    return arrays


def still(params: Mapping[str, Any]) -> dict[str, Any]:
    """The values without their derivatives. They are concrete in an eager `grad`, but not under `jit` or `vmap`."""
    return {name: lax.stop_gradient(value) if is_traced(value) else value for name, value in params.items()}


def override(defaults: Mapping[str, Any], params: Mapping[str, Any] | None) -> dict[str, Any]:
    given = convert(params)
    for name, value in given.items():
        if name not in defaults:
            raise unknown(name, defaults)
        require_shape(name, value.shape, defaults[name].shape)
    return {**defaults, **given}


def require_shape(name: str, shape: tuple[int, ...], expected: tuple[int, ...]) -> None:
    if shape != expected:
        raise ModelError(
            f"Parameter {name!r} has shape {expected} in the model, but a value of shape {shape} was given. "
            "To try many values use `sweep`; to change the shape, build a new model."
        )


class Lookup(dict[str, Any]):
    """Parameters as the user's functions see them: a misspelt name gets a suggestion."""

    def __missing__(self, name: str) -> Any:
        raise unknown(name, self)


def with_defaults(params: Mapping[str, Any], /, **defaults: Any) -> dict[str, Any]:
    """For building a model, so the shapes may differ from those of the defaults."""
    for name in params.keys() - defaults.keys():
        raise unknown(name, defaults)
    return {**defaults, **params}


def shifted(params: Mapping[str, Any], by: Any) -> dict[str, Any]:
    """All entries moved at once, in proportion to their sizes, along one direction that is not special."""
    rng = np.random.default_rng(0)
    return {name: x + by * (x + (x == 0)) * rng.uniform(0.5, 1.5, x.shape) for name, x in params.items()}
