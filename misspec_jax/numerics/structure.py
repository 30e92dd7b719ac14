"""What a function's trace says about it: whether it is a polynomial, and where it may bend or jump."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal, jaxpr_as_fun, jaxprs_in_params
from jaxtyping import Array, Float

_LINEAR = {
    *("add", "add_any", "sub", "neg", "reduce_sum", "cumsum", "copy", "copy_p", "broadcast_in_dim", "reshape"),
    *("squeeze", "transpose", "rev", "slice", "concatenate", "stack", "unstack", "split", "pad", "tile"),
}
# For primitives that are linear in some arguments only: the positions of the others.
_FIXED = {
    "div": slice(1, 2),
    "select_n": slice(0, 1),
    "triangular_solve": slice(0, 1),
    "gather": slice(1, None),
    "dynamic_slice": slice(1, None),
}
_COMPARISONS = {"lt", "le", "gt", "ge", "max", "min"}
_BENDS = {"max", "min", "abs", "clamp", "sort", "top_k", "reduce_max", "reduce_min", "cummax", "cummin"}
_JUMPS = {
    *("lt", "le", "gt", "ge", "eq", "ne", "sign", "floor", "ceil", "round", "rem", "argmax", "argmin"),
    *("cond", "while", "scan"),
}
_ROUGH = _BENDS | _JUMPS
_SEALED = "sealed_by_misspec"
SMOOTH, KINKED, JUMPY = 1, 2, 3


def mark(name: str) -> Callable[[Any], Any]:
    """An identity function that `marks` finds in a trace."""

    def identity(x: Any) -> Any:
        return x

    identity.__name__ = f"misspec_{name}"
    return jax.jit(identity)


def sealed(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, taken to be smooth whatever branches it uses inside."""

    def call(*arguments: Any) -> Any:
        return f(*arguments)

    call.__name__ = _SEALED
    return jax.jit(call)


def open_closure(traced: ClosedJaxpr) -> tuple[Callable[[list[Any], Array], Array], list[Any]]:
    """A traced function of one array as `call(inputs, x)`, and the `inputs` that it had closed over."""
    jaxpr = traced.jaxpr
    return lambda inputs, x: jaxpr_as_fun(ClosedJaxpr(jaxpr, inputs))(x)[0], list(traced.consts)


def _equations(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from _equations(inner)


def marks(traced: ClosedJaxpr) -> set[str]:
    names = (str(equation.params.get("name")) for equation in _equations(traced.jaxpr))
    return {name.removeprefix("misspec_") for name in names if name.startswith("misspec_")}


def largest_array(traced: ClosedJaxpr) -> int:
    sizes = (math.prod(getattr(v.aval, "shape", ())) for e in _equations(traced.jaxpr) for v in e.outvars)
    return max(sizes, default=1)


def _callee(equation: Any) -> Any:
    """The body of a plain call."""
    if equation.primitive.name in ("jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call"):
        return equation.params.get("jaxpr", equation.params.get("call_jaxpr"))
    return None


def _truncates(equation: Any) -> bool:
    return (
        equation.primitive.name == "convert_element_type"
        and jnp.issubdtype(equation.invars[0].aval.dtype, jnp.number)
        and not jnp.issubdtype(equation.params["new_dtype"], jnp.floating)
    )


def _propagate(jaxpr: Any, inputs: Sequence[float], rule: Callable[[Any, list[float]], float]) -> dict[Any, float]:
    """Give each variable a grade, 0 for those that do not depend on the graded inputs."""
    grades = dict(zip(jaxpr.invars, inputs, strict=True))
    for equation in jaxpr.eqns:
        given = _grades(grades, equation.invars)
        if not any(given):
            continue
        if (callee := _callee(equation)) is None:
            results = [rule(equation, given)] * len(equation.outvars)
        elif equation.params.get("name") == _SEALED:
            results = [rule(None, given)] * len(equation.outvars)
        else:
            results = _grades(_propagate(callee.jaxpr, given, rule), callee.jaxpr.outvars)
        grades.update(zip(equation.outvars, results, strict=True))
    return grades


def _grades(grades: dict[Any, float], variables: Sequence[Any]) -> list[float]:
    return [0 if isinstance(v, Literal) else grades.get(v, 0) for v in variables]


def _highest(traced: ClosedJaxpr, varying: Sequence[bool], rule: Callable[[Any, list[float]], float]) -> float:
    jaxpr = traced.jaxpr
    grades = _propagate(jaxpr, [*varying, *[0] * (len(jaxpr.invars) - len(varying))], rule)
    return max(_grades(grades, jaxpr.outvars), default=0)


def _degree_rule(equation: Any, given: list[float]) -> float:
    name = equation.primitive.name if equation else ""
    if name in _LINEAR or (name == "convert_element_type" and not _truncates(equation)):
        return max(given)
    if name in _FIXED and not any(given[_FIXED[name]]):
        return max(given)
    if name in ("mul", "dot_general"):
        return sum(given)
    if name == "square":
        return 2 * given[0]
    if name == "integer_pow" and equation.params["y"] > 0:
        return equation.params["y"] * given[0]
    if name == "pow" and isinstance(equation.invars[1], Literal) and equation.invars[1].val in (1, 2):
        return float(equation.invars[1].val) * given[0]
    return math.inf


def degree(traced: ClosedJaxpr) -> float:
    """An upper bound on the polynomial degree in the first argument; infinite if it is no polynomial."""
    return _highest(traced, [True], _degree_rule)


def dependence(traced: ClosedJaxpr, argument: int) -> list[bool]:
    """Which results depend on one argument."""
    jaxpr = traced.jaxpr
    grades = _propagate(jaxpr, [i == argument for i in range(len(jaxpr.invars))], lambda *_: 1)
    return list(map(bool, _grades(grades, jaxpr.outvars)))


def _rough_rule(equation: Any, given: list[float]) -> float:
    if equation and (equation.primitive.name in _JUMPS or _truncates(equation)):
        return JUMPY
    return max(*given, KINKED if equation and equation.primitive.name in _BENDS else SMOOTH)


def roughness(traced: ClosedJaxpr, varying: Sequence[bool]) -> float:
    """SMOOTH, or whether the result may be KINKED or JUMPY in the varying arguments, other than from an `argmax`."""
    return _highest(traced, varying, _rough_rule)


def switches(f: Callable[[Array], Any], y: Array) -> Callable[[Array], Float[Array, " switch"]] | None:
    """A function whose entries change sign where `f` changes branch, or None if `f` has no branches."""
    traced = jax.make_jaxpr(f)(y)

    def evaluate(y: Array) -> list[Array]:
        return list(_switches(traced, [y], [1]))

    if not jax.eval_shape(evaluate, y):
        return None
    return lambda y: jnp.concatenate([jnp.ravel(switch).astype(float) for switch in evaluate(y)])


def _live(jaxpr: Any) -> list[Any]:
    needed, live = {v for v in jaxpr.outvars if not isinstance(v, Literal)}, []
    for equation in reversed(jaxpr.eqns):
        if needed.intersection(equation.outvars):
            needed.update(v for v in equation.invars if not isinstance(v, Literal))
            live.append(equation)
    return live


def _switches(traced: Any, arguments: Sequence[Any], varying: Sequence[float]) -> Iterator[Array]:
    jaxpr = traced.jaxpr
    grades = _propagate(jaxpr, varying, _rough_rule)
    sites = [
        equation
        for equation in _live(jaxpr)
        if any(_grades(grades, equation.invars))
        and max(_grades(grades, equation.outvars)) > SMOOTH
        and equation.params.get("name") != _SEALED
        and (_callee(equation) is not None or equation.primitive.name in _ROUGH or _truncates(equation))
    ]
    if not sites:
        return
    operands = [v for equation in sites for v in equation.invars]
    exposed = jaxpr.replace(outvars=operands, debug_info=jaxpr.debug_info._replace(result_paths=None))
    values = iter(jaxpr_as_fun(ClosedJaxpr(exposed, traced.consts))(*arguments))
    for equation in sites:
        name, x = equation.primitive.name, [next(values) for _ in equation.invars]
        if equation.params.get("name") in ("_interp", "searchsorted"):  # Each compares its first two arguments.
            yield jnp.ravel(x[0])[:, None] - jnp.ravel(x[1])
        elif (callee := _callee(equation)) is not None:
            yield from _switches(callee, x, [min(grade, 1) for grade in _grades(grades, equation.invars)])
        elif not jnp.issubdtype(jnp.result_type(x[0]), jnp.floating):
            continue
        elif name in _COMPARISONS:
            yield x[0] - x[1]
        elif name in ("abs", "sign"):
            yield x[0]
        elif name in ("floor", "ceil", "round", "convert_element_type"):
            yield jnp.sin(jnp.pi * (x[0] + 0.5 * (name == "round")))
        elif name == "clamp":
            yield from (x[1] - x[0], x[1] - x[2])
        elif name in ("reduce_max", "reduce_min", "argmax", "argmin", "sort") and x[0].size <= 8:
            first, second = np.triu_indices(x[0].size, 1)
            yield x[0].ravel()[first] - x[0].ravel()[second]
