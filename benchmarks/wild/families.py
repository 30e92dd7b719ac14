"""Seeded random models, each as a `Model` and as plain formulas for its payoff and divergence.

The formulas are in coordinates of order 1. The `Model` has random units for actions, beliefs and payoffs.
"""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy.special import expit, ndtr

import misspec_jax as mj


def _log_ratio(true, m):
    return np.exp(true - m) - (true - m) - 1


def _logistic(true, m):
    return np.logaddexp(0, m) - expit(true) * m


# From an index m: the true law, the perceived one if it is another, its mean, and the divergence up to a constant.
NORMAL_TRUTHS = {
    "normal": lambda m: dist.Normal(m, 1.0),
    "student": lambda m: dist.StudentT(5.0, m, 0.6**0.5),
    "laplace": lambda m: dist.Laplace(m, 0.5**0.5),
}
OTHERS = {
    "bernoulli": (lambda m: dist.Bernoulli(logits=m), expit, _logistic),
    "binomial": (lambda m: dist.Binomial(3, logits=m), lambda m: 3 * expit(m), lambda t, m: 3 * _logistic(t, m)),
    "poisson": (lambda m: dist.Poisson(jnp.exp(m)), np.exp, lambda true, m: np.exp(m) - np.exp(true) * m),
    "exponential": (lambda m: dist.Exponential(jnp.exp(-m)), np.exp, _log_ratio),
    "gamma": (lambda m: dist.Gamma(2.5, 2.5 * jnp.exp(-m)), np.exp, lambda true, m: 2.5 * _log_ratio(true, m)),
}


class Space:
    def __init__(self, kind, rng):
        self.kind, self.dim = kind, 2 if kind in ("box", "simplex") else 1
        self.points = np.sort(rng.random(rng.choice([2, 3, 7, 30])))[:, None] if kind == "finite" else None
        self.unit = 1 if kind == "simplex" else 10.0 ** rng.choice([0, 0, -5, -2, 3, 6])
        self.origin = 0 if kind == "simplex" else rng.choice([0, -0.5, 3])

    def place(self, u):
        if self.kind != "simplex":
            return u
        pair = np.clip(u - np.maximum(u.sum(-1, keepdims=True) - 1, 0) / 2, 0, 1)
        return np.concatenate([pair, 1 - pair.sum(-1, keepdims=True)], -1)

    def read(self, x):
        """From the model's units, with a last axis of coordinates."""
        x = x / self.unit - self.origin
        return x if self.dim > 1 else x[..., None]

    def build(self):
        low, high = self.origin * self.unit, (self.origin + 1) * self.unit
        if self.kind == "finite":
            return mj.Finite(low + self.unit * self.points[:, 0])
        return {"interval": mj.Interval(low, high), "box": mj.Box([low] * 2, [high] * 2)}.get(self.kind, mj.Simplex(3))


class Family:
    """Either the divergence is convex in a scalar belief, or the payoff is concave in a scalar action."""

    def __init__(self, seed):
        rng = self.rng = np.random.default_rng(seed)
        self.scans_beliefs = bool(rng.random() < 0.6)
        kinds = ["interval", "interval", "finite", "finite", "box", "simplex"]
        reply = str(rng.choice(kinds if self.scans_beliefs else kinds[:-1]))
        self.actions = Space(reply if self.scans_beliefs else "interval", rng)
        self.beliefs = Space("interval" if self.scans_beliefs else reply, rng)
        laws = [*NORMAL_TRUTHS, "normal", *[*OTHERS] * (self.beliefs.dim == 1)]
        self.law, self.money = str(rng.choice(laws)), 10.0 ** rng.choice([0, 0, -6, 6])
        normal = self.law in NORMAL_TRUTHS
        self.reward = str(rng.choice(["linear", "quadratic", "option"])) if normal else "linear"
        costs = ["convex", *["kinked"] * (self.actions.dim == 1), *["wavy"] * (2 * self.scans_beliefs)]
        self.cost_kind = str(rng.choice(costs))
        self.wobble = rng.uniform(0.2, 0.6) * (normal and not self.scans_beliefs)
        self.feedback, self.wave, self.pace = rng.uniform(-1, 4), rng.uniform(0, 0.5), rng.uniform(4, 14)
        self.slope, self.tilt = rng.uniform(-0.5, 0.5, 2) * self.scans_beliefs
        self.steepness, self.ripple, self.knee = rng.uniform(0.1, 0.8), rng.uniform(5, 16), rng.uniform(0.2, 0.8)
        self.loadings = {"box": np.array([0.7, 0.3]), "simplex": np.array([0, 0.4, 1])}.get(reply, np.ones(1))
        self.loadings = self.loadings if self.scans_beliefs else np.ones(1)
        self.usual = float(self._worth(np.full(self.beliefs.dim, 0.5), 0.5))

    def __str__(self):
        return f"{self.actions.kind} by {self.beliefs.kind}, {self.law}, {self.reward} payoff, {self.cost_kind} cost"

    def params(self, along):
        """A line through the parameters, for `along` from -1 to 1."""
        return {"shift": 1.2 * along, "price": 0.2 * along}

    def _true_index(self, e, p, xp):
        return p["shift"] + self.feedback * (e - 0.5) + self.wave * xp.sin(self.pace * e)

    def _index(self, t, e):
        return self.slope * e + (1 + self.tilt * e) * 4 * (t[..., 0] - 0.5)

    def _spread(self, t, xp):
        """With one coordinate, this can give the divergence several troughs."""
        return xp.exp(self.wobble * xp.sin(self.ripple * t[..., 0]) if self.beliefs.dim == 1 else t[..., 1] - t[..., 0])

    def _cost(self, x, p, xp):
        e = x @ self.loadings
        bend = {"convex": 0, "kinked": 0.15 * xp.abs(e - self.knee), "wavy": 0.05 * xp.sin(self.ripple * e)}
        balance = 0.3 * ((x - self.knee) ** 2).sum(-1) * (self.actions.dim > 1)
        return (self.usual + p["price"]) * e + self.steepness * (e - 0.5) ** 2 + bend[self.cost_kind] + balance

    def _worth(self, t, e):
        m, sd = self._index(t, e), self._spread(t, np)
        if self.reward == "option":
            return m * ndtr(m / sd) + sd * np.exp(-((m / sd) ** 2) / 2) / np.sqrt(2 * np.pi)
        return OTHERS[self.law][1](m) if self.law in OTHERS else m - 0.1 * (m**2 + sd**2) * (self.reward != "linear")

    def utility(self, x, t, p):
        return (e := x @ self.loadings) * self._worth(t, e) - self._cost(x, p, np)

    def fit(self, t, x, p):
        true, m = self._true_index(e := x @ self.loadings, p, np), self._index(t, e)
        if self.law in OTHERS:
            return -OTHERS[self.law][2](true, m)
        return -np.log(sd := self._spread(t, np)) - (1 + (true - m) ** 2) / (2 * sd**2)

    def model(self):
        law = OTHERS[self.law][0] if self.law in OTHERS else NORMAL_TRUTHS[self.law]

        def effort(a):
            return self.actions.read(a) @ self.loadings

        def perceived(theta, a, p):
            m = self._index(t := self.beliefs.read(theta), effort(a))
            return law(m) if self.law in OTHERS else dist.Normal(m, self._spread(t, jnp))

        def payoff(a, y, p):
            worth = jnp.maximum(y, 0) if self.reward == "option" else y if self.reward == "linear" else y - 0.1 * y**2
            return self.money * (effort(a) * worth - self._cost(self.actions.read(a), p, jnp))

        return mj.Model(
            truth=lambda a, p: law(self._true_index(effort(a), p, jnp)),
            perceived=perceived,
            payoff=payoff,
            actions=self.actions.build(),
            beliefs=self.beliefs.build(),
            params=self.params(0.0),
        )
