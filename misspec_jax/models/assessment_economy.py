"""The worker, the evaluator and the market of `assessment`, for any primitives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Array

from ..numerics.argmax import argmax
from ..numerics.spaces import Interval, Params
from ..problem.parameters import unknown

Function = Callable[..., Array]

# The costs of effort and of assessment, and the parameters that differ from the defaults.
_PRESETS: dict[str, tuple[tuple[Function, Function], dict[str, float]]] = {
    "linear_quadratic": ((lambda a, p: p["c"] * a**2 / 2, lambda h, p: p["kappa"] * h**2 / 2), {}),
    "power": (
        (lambda a, p: p["c"] * a ** p["gamma"] / p["gamma"], lambda h, p: p["kappa"] * (-jnp.log1p(-h) - h)),
        {"gamma": 3.0, "kappa": 1.0},
    ),
}


def presets(name: str) -> tuple[tuple[Function, Function], dict[str, float]]:
    if name not in _PRESETS:
        raise unknown(name, _PRESETS, "preset")
    return _PRESETS[name]


def _each(f: Function, p: Params, *arguments: Any) -> Array:
    """The user's functions take numbers, and are applied to each group in turn."""
    return jnp.vectorize(lambda *x: jnp.asarray(f(*x, p), float))(*arguments)


def _mean(x: Array, p: Params) -> Array:
    return (p["shares"] * x).sum() / p["shares"].sum() if jnp.ndim(x) else x


@dataclass(frozen=True)
class Economy:
    output: Function
    effort_cost: Function
    assessment_cost: Function
    evaluator_value: Function
    market_value: Function
    is_concave: bool  # The worker's problem.
    is_blind: bool
    misspecification: str

    BY_GROUP: ClassVar = ("belief_distortion", "true_effort", "reward", "worker_welfare", "voter_payoff")

    def effort(self, h: Array, beta: Array, p: Params) -> Array:
        def best(h: Array, beta: Array, p: Params) -> Array:
            efforts = Interval(0, p["max_effort"])
            return argmax(lambda a: h * self.output(a, beta, p) - self.effort_cost(a, p), efforts, self.is_concave)

        return _each(best, p, h, beta)

    def _intensity(self, action: Any) -> Array:
        return action["assessment"] if isinstance(action, dict) else action

    def perceived_effort(self, beta: Array, action: Any, p: Params) -> Array:
        """Under double misspecification, society holds on to the effort that it attributes to the worker."""
        theirs = p["productivity"] if self.misspecification == "first_order" else beta
        return self.effort(self._intensity(action), action["attributed"] if isinstance(action, dict) else theirs, p)

    def _signal(self, mean: Array, action: Any, p: Params) -> dist.Distribution:
        return dist.Normal(_mean(mean, p) if self.is_blind else mean, 1 / jnp.sqrt(self._intensity(action)))

    def true_mean(self, action: Any, p: Params) -> Array:
        """Of the outcome, less the true ability."""
        return _each(self.output, p, self.effort(self._intensity(action), p["productivity"], p), p["productivity"])

    def perceived_mean(self, beta: Array, action: Any, error: Array, p: Params) -> Array:
        return error + _each(self.output, p, self.perceived_effort(beta, action, p), beta)

    def truth(self, action: Any, p: Params) -> dist.Distribution:
        return self._signal(p["ability"] + self.true_mean(action, p), action, p)

    def perceived(self, beta: Array, action: Any, p: Params) -> dist.Distribution:
        return self._signal(p["ability"] + self.perceived_mean(beta, action, p["misperception"], p), action, p)

    def evaluator(self, beta: Array, h: Array, p: Params) -> Array:
        return _mean(_each(self.evaluator_value, p, self.perceived_effort(beta, h, p), beta), p) - self.assessment_cost(
            h, p
        )

    def utility(self, beta: Array, action: Any, p: Params) -> Array:
        value = self.evaluator(beta, self._intensity(action), p)
        return value - ((action["attributed"] - beta) ** 2).sum() if isinstance(action, dict) else value

    def true_utility(self, action: Any, p: Params) -> Array:
        return self.evaluator(p["productivity"], self._intensity(action), p)

    def _market_belief(self, action: Any, p: Params) -> Array:
        """The market learns passively, with its own prior."""

        def best_fit(misfit: Function) -> Array:
            return argmax(lambda beta: -(misfit(beta) ** 2), Interval(p["min_belief"], p["max_belief"]))

        def gaps(beta: Array) -> Array:
            return self.perceived_mean(beta, h, p["market_misperception"], p) - self.true_mean(h, p)

        h = self._intensity(action)
        if self.is_blind or not p["productivity"].ndim:
            return best_fit(lambda beta: _mean(gaps(beta), p))
        return jax.vmap(lambda j: best_fit(lambda beta: gaps(beta)[j]))(jnp.arange(len(p["productivity"])))

    def outcomes(self, beta: Array, action: Any, p: Params) -> dict[str, Array]:
        h, true, is_apart = self._intensity(action), p["productivity"], "market_misperception" in p
        held, error = (
            (self._market_belief(action, p), p["market_misperception"]) if is_apart else (beta, p["misperception"])
        )
        effort, expected = self.effort(h, true, p), self.perceived_effort(held, h, p)
        # A blind market takes every worker for the average one.
        pooled = (lambda x: _mean(x, p)) if self.is_blind else (lambda x: x)
        prior, mean = pooled(p["ability"] + error), pooled(p["ability"] + self.perceived_mean(held, h, error, p))
        surprise = p["ability"] + self.true_mean(h, p) - mean
        reward = prior + h * surprise + pooled(_each(self.market_value, p, expected, held))
        return {
            "assessment": h,
            "belief": beta,
            "belief_distortion": jnp.abs(beta - true),
            "true_effort": effort,
            "perceived_effort": self.perceived_effort(beta, h, p),
            "reward": reward,
            "worker_welfare": reward - _each(self.effort_cost, p, effort),
            "voter_payoff": p["ability"] + _each(self.market_value, p, effort, true) - reward,
        } | ({"market_belief": held} if is_apart else {})
