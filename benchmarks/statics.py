"""News bias against SciPy, assessment with 100 groups, and a bifurcation diagram against continuation packages."""

import os
import resource
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import brentq, minimize
from timing import report, timed

import misspec_jax as mj

FOLD = 0.1545701420095339


def news(size):
    rng = np.random.default_rng(0)
    precision, errors = np.exp(rng.uniform(-1.4, 1.4, size)), rng.normal(-0.5, 1, size // 10)
    model = mj.models.news_bias(precision=precision, misperception=errors, bias=rng.normal(size=size))
    p, nu = jax.device_put(dict(model.params)), precision[: len(errors)]

    def shift(p):
        found = mj.solve(model, p)
        return model.outcomes(found[0], p)["action_shift"], found

    compiled = jax.jit(jax.value_and_grad(shift, has_aux=True))

    def check(result):
        (value, found), slopes = result
        assert found.status == 0
        np.testing.assert_allclose(value, -nu @ errors / (1 + nu.sum()), rtol=1e-9)
        np.testing.assert_allclose(slopes["misperception"], -nu / (1 + nu.sum()), rtol=1e-6)

    return model, (lambda: compiled(p)), check


def dense_fit(precision, errors):
    """The inverse is formed once, and each evaluation is one product with it."""
    inverse = cho_solve(cho_factor(np.diag(1 / precision) + 1), np.eye(len(precision)))

    def divergence(free):
        pull = inverse @ (gaps := np.concatenate([errors, free]))
        return gaps @ pull / 2, pull[len(errors) :]

    start = np.zeros(len(precision) - len(errors))
    return minimize(divergence, start, jac=True, method="L-BFGS-B", options={"ftol": 0, "gtol": 1e-8}).x


def news_against_scipy():
    model, ours, check = news(1000)
    peer = model.params["precision"], model.params["misperception"]
    timings = timed(
        {
            "solve and the gradient, under jit": ours,
            "SciPy, the solution alone": lambda: dense_fit(*peer),
            "an eager solve": lambda: mj.solve(model),
        }
    )
    first, second, _ = (result for *_, result in timings.values())
    check(first)
    np.testing.assert_allclose(second, -first[0][0], atol=1e-5)
    report("News bias, 1,000 sources", timings)


def news_alone(size):
    _, ours, check = news(size)
    ((first, warm, result),) = timed({"": ours}).values()
    check(result)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"  {size:9,} sources   first {first:5.1f} s   warm {warm * 1e3:8.1f} ms   peak {peak:.2f} GB")


def groups():
    rng = np.random.default_rng(0)
    true, errors = rng.uniform(1, 2, 100), rng.uniform(-0.05, 0.05, 100)
    model = mj.models.assessment(productivity=true, misperception=errors)

    def drift(h):
        squares = np.clip(true**2 - 1.5 * errors / h, 0.2**2, 2.5**2).mean()
        return 1.2 * squares / (0.5 * squares + 6) - h

    timings = timed(
        {
            "solve": lambda: mj.solve(model),
            "statics, 100 beliefs by 100 misperceptions": lambda: (
                mj.statics(model, of="belief", wrt="misperception").status
            ),
            "SciPy, one root of the closed form": lambda: brentq(drift, 1e-3, 1, xtol=1e-14),
        },
        rounds=3,
    )
    found, _, root = (result for *_, result in timings.values())
    np.testing.assert_allclose([x.action for x in found], [root], rtol=1e-9)
    report("Colour-sighted assessment, 100 groups", timings)


def residual(u, misperception, _=None):
    """Derived by hand, for the interior branch."""
    return 1.2 * u**2 / (0.5 * u**2 + 6) * (2.25 - u**2) / 1.5 - misperception


def diagram():
    import jaxcont
    import pycont

    model, steps = mj.models.assessment(), 70
    settings = jaxcont.ContinuationPar(ds=0.02, ds_max=0.02, max_steps=steps, newton_tol=1e-10)

    def with_jaxcont(start, events=()):
        problem = jaxcont.bif_problem(residual, u0=start, p0=0.0)
        return jaxcont.continuation(problem, p_span=(0.0, 0.2), settings=settings, events=events)

    bare, start = jax.jit(lambda start: with_jaxcont(start).branch.params), jnp.array([1.5])
    options = {
        "initial_directions": "increase_p",
        "analyze_stability": False,
        "bifurcation_detection": False,
        "param_min": -0.01,
    }

    def with_pycont():
        found = pycont.arclengthContinuation(residual, np.array([1.5]), 0.0, 1e-6, 0.02, 0.02, steps, options, "off")
        return next(event.p for event in found.events if event.kind == "LP")

    timings = timed(
        {
            "trace": lambda: mj.trace(model, "misperception", (0, 0.2)).events[1].value,
            "JaxCont, with its fold": lambda: with_jaxcont(start, [jaxcont.Fold()]).events[0].p,
            "PyCont-Lite, with its fold": with_pycont,
            "JaxCont under jit, which locates no event": lambda: bare(start).max(),
        }
    )
    report("Bifurcation diagram", timings)
    errors = [abs(float(result) - FOLD) for *_, result in timings.values()]
    assert errors[0] < 1e-9 and max(errors) < 1e-3
    print("  errors in the fold: " + ", ".join(f"{error:.0e}" for error in errors))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        news_alone(int(sys.argv[1]))
    elif "OPENBLAS_NUM_THREADS" not in os.environ:  # On few cores, BLAS threads slow SciPy down several times over.
        subprocess.run([sys.executable, __file__], env={**os.environ, "OPENBLAS_NUM_THREADS": "1"}, check=True)
    else:
        news_against_scipy()
        for size in (10_000, 100_000, 300_000):
            subprocess.run([sys.executable, __file__, str(size)], check=True)
        groups()
        diagram()
