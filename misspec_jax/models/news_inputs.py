"""The sources and parameters of `news_bias`, and the patterns of misperception in section 5 of the paper."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..numerics.errors import ModelError
from ..problem.parameters import as_array, unknown

_EXAMPLE = {
    "sources": ["left_channel", "right_channel", "own", "left_blog", "right_blog"],
    "bias": [-1.0, 1.0, 0.5, -1.5, 2.0],
    "precision": [2.0, 1.0, 0.5, 4.0, 0.25],
    "misperception": [-0.5, -1.0, -3.0],
}
_BY_SOURCE = {"bias": 0.0, "precision": 1.0, "loading": 1.0}
_OTHERS = ("misperception", "position", "confounding", "error_covariance", "state_covariance", "strength", "radius")


def _toward_the_out_group(bias: np.ndarray, position: np.ndarray, _: float) -> np.ndarray:
    out = bias * position < 0
    return out * ((out * bias).sum(0) / np.maximum(out.sum(0), 1) - bias)


# From the true biases, the reader's position and a radius, to the misperception at a strength of 1.
PATTERNS: dict[str, Callable[[np.ndarray, np.ndarray, float], np.ndarray]] = {
    "left_shift": lambda bias, position, radius: -np.ones_like(bias),
    "false_consensus": lambda bias, position, radius: np.where(np.abs(bias - position) < radius, -bias, bias),
    "group_asymmetry": lambda bias, position, radius: np.sign(bias) * np.where(bias * position < 0, 1, 0.5),
    "outgroup_uniformity": _toward_the_out_group,
}


def _names(sources: Sequence[str] | None, params: Mapping[str, Any]) -> list[str]:
    given = [params[name] for name in (*_BY_SOURCE, "confounding", "error_covariance") if name in params]
    if sources is None:
        first = next((x for x in given if isinstance(x, Mapping) or np.ndim(x)), _EXAMPLE["sources"])
        sources = (
            list(first)
            if isinstance(first, Mapping) or first is _EXAMPLE["sources"]
            else [*map(str, range(len(first)))]
        )
    if (
        not isinstance(sources, Sequence | np.ndarray)
        or isinstance(sources, str)
        or not 0 < len(set(sources)) == len(sources)
    ):
        raise ModelError(f"`sources` must be a list of distinct names, but is {sources!r}.")
    return [str(name) for name in sources]


def _places(names: list[str], chosen: Any) -> np.ndarray:
    index = {**{i: i for i in range(len(names))}, **{name: i for i, name in enumerate(names)}}
    chosen = [chosen] if isinstance(chosen, str) else list(chosen)
    for name in chosen:
        if name not in index:
            raise unknown(name, names[:20], "source")
    places = np.array([index[name] for name in chosen], int)
    if len(set(places)) < len(places):
        raise ModelError("A source is listed twice.")
    return places


def _rows(
    name: str, given: Any, names: list[str], shape: tuple[int, ...] | None, default: float | None = None
) -> np.ndarray:
    """An array with a row for each of `names`, whose rows have the given shape if there is one."""
    if isinstance(given, Mapping):
        found = dict(zip(_places(names, given), given.values(), strict=True))
        if default is None and len(found) < len(names):
            raise ModelError(f"{name!r} needs a value for each of {', '.join(names)}.")
        like = np.full(np.shape(next(iter(found.values()), 0)), default or 0.0)
        given = [found.get(i, like) for i in range(len(names))]
    array = as_array(name, given)
    if not array.ndim or not array.size:
        return np.full((len(names), *(shape or ())), array if array.size else 0.0)
    if len(array) != len(names) or array.shape[1:] not in (array.shape[1:] if shape is None else shape, ()):
        raise ModelError(
            f"{name!r} needs a row for each of {len(names)} sources, with an entry for each issue if there are "
            f"several, but has shape {array.shape}."
        )
    return array


def _require_covariance(name: str, matrix: np.ndarray, shapes: list[tuple[int, ...]]) -> None:
    if matrix.shape not in shapes or not np.allclose(matrix, matrix.mT) or (np.linalg.eigvalsh(matrix) <= 0).any():
        raise ModelError(f"{name!r} must be symmetric and positive definite, of shape {' or '.join(map(str, shapes))}.")


def read_inputs(
    sources: Sequence[str] | None, misspecified: Any, params: Mapping[str, Any]
) -> tuple[list[str], np.ndarray, dict[str, Any]]:
    """The names of the sources, the places of the misspecified ones, and the parameters as arrays."""
    for name in params.keys() - {*_BY_SOURCE, *_OTHERS}:
        raise unknown(name, [*_BY_SOURCE, *_OTHERS])
    names = _names(sources, params)
    given = {**(_EXAMPLE if names == _EXAMPLE["sources"] else {}), **params}
    values = {name: as_array(name, given[name]) for name in ("error_covariance", "state_covariance") if name in given}
    issues = values["state_covariance"].shape[:1] if "state_covariance" in values else ()
    values |= {
        name: _rows(name, given.get(name, x), names, issues if name in given or name == "bias" else (), x)
        for name, x in _BY_SOURCE.items()
    }
    values["bias"] = np.broadcast_to(values["bias"].T, (*issues, len(names))).T
    values["position"], size = as_array("position", given.get("position", 1.0)), values["bias"].size
    if not (values["precision"] > 0).all():
        raise ModelError("Every 'precision' must be positive.")
    if "confounding" in given:
        values["confounding"] = _rows("confounding", given["confounding"], names, None, 0.0)
        if values["confounding"].shape[1 : 1 + len(issues)] != issues:
            raise ModelError("'confounding' needs axes for the source, the issue and, if several, the confounder.")
    if issues:
        _require_covariance("state_covariance", values["state_covariance"], [issues * 2])
    if "error_covariance" in values:
        _require_covariance(
            "error_covariance", values["error_covariance"], [(size, size), *[(len(names), *issues * 2)] * len(issues)]
        )

    errors = given.get("misperception", 0.0)
    if misspecified is None and not isinstance(errors, Mapping) and not np.ndim(errors) and "sources" not in given:
        raise ModelError(
            "Say which sources are misspecified: give `misperception` as a dict by name, or `misspecified`."
        )
    first = (
        errors if isinstance(errors, Mapping) else range(len(errors if np.ndim(errors) else _EXAMPLE["misperception"]))
    )
    wrong = _places(names, first if misspecified is None else misspecified)
    if isinstance(errors, str):
        if errors not in PATTERNS:
            raise unknown(errors, PATTERNS, "pattern")
        errors = given.get("strength", 0.5) * PATTERNS[errors](
            values["bias"][wrong], values["position"], given.get("radius", 1.0)
        )
    elif given.keys() & {"strength", "radius"}:
        raise ModelError(f"`strength` and `radius` go with a pattern as `misperception`: {', '.join(PATTERNS)}.")
    elif isinstance(errors, Mapping):
        errors = dict(zip((names[i] for i in _places(names, errors)), errors.values(), strict=True))
    errors = _rows("misperception", errors, [names[i] for i in wrong], issues)
    return names, wrong, values | {"misperception": np.broadcast_to(errors.T, (*issues, len(wrong))).T}
