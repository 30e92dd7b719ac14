"""Models with all their equilibria, each found from a closed form, and one derivative."""

from typing import NamedTuple

import jax.numpy as jnp
import numpyro.distributions as dist

from misspec_jax import Box, Finite, Interval, Simplex


class Known(NamedTuple):
    actions: list
    weights: list
    beliefs: list
    belief_weights: list
    stability: tuple  # The verdicts that are right.


class Slope(NamedTuple):
    equilibrium: int
    field: str
    atom: int  # Among the used ones.
    parameter: str
    value: float


STABLE, UNSTABLE, OPEN = (1,), (-1,), (0,)

THREE_ACTIONS = dict(
    truth=lambda a, p: dist.MultivariateNormal(jnp.eye(3)[jnp.int32(a)], covariance_matrix=jnp.eye(3)),
    perceived=lambda theta, a, p: dist.MultivariateNormal(theta, covariance_matrix=jnp.eye(3)),
    payoff=lambda a, y, p: (
        jnp.array([[0.0, -2.0, p["win"]], [p["win"], 0.0, -3.0], [-1.5, p["win"], 0.0]])[jnp.int32(a)] @ y
    ),
    actions=Finite([0, 1, 2]),
    beliefs=Box([-1.0] * 3, [2.0] * 3),
)

CASES = {
    "tax_average_rate": (
        dict(
            truth=lambda a, p: dist.Normal(a - p["lam"] * a ** (1 - p["tau"]), 0.1),
            perceived=lambda theta, a, p: dist.Normal(theta * a, 0.1),
            payoff=lambda a, y, p: a - y - a ** (1 + 1 / p["eps"]) / (1 + 1 / p["eps"]),
            actions=Interval(0.2, 2.0),
            beliefs=Interval(-0.5, 0.9),
            params={"lam": 0.8, "tau": 0.18, "eps": 0.5},
        ),
        [Known([0.9027050366013262], [1], [0.18512361689459844], [1], STABLE)],
        Slope(0, "actions", 0, "tau", 0.04238549104798494),
    ),
    "monetary_phillips": (
        dict(
            truth=lambda a, p: dist.MultivariateNormal(
                jnp.array([a, p["u"]]),
                covariance_matrix=jnp.array(
                    [[0.25, -0.25 * p["lam"]], [-0.25 * p["lam"], 0.25 * p["lam"] ** 2 + 0.09]]
                ),
            ),
            perceived=lambda theta, a, p: dist.MultivariateNormal(
                jnp.array([a, theta[0] - theta[1] * a]),
                covariance_matrix=jnp.array(
                    [[0.25, -0.25 * theta[1]], [-0.25 * theta[1], 0.25 * theta[1] ** 2 + 0.09]]
                ),
            ),
            payoff=lambda a, y, p: -(y[0] ** 2 + y[1] ** 2),
            actions=Interval(0.0, 8.0),
            beliefs=Box([0.0, 0.0], [15.0, 2.0]),
            params={"u": 5.0, "lam": 0.7},
        ),
        [Known([3.5], [1], [[7.45, 0.7]], [1], STABLE)],
        Slope(0, "actions", 0, "lam", 5.0),
    ),
    "trade_five_equilibria": (
        dict(
            truth=lambda a, p: dist.Categorical(
                probs=jnp.array([[0.7, 0.21, 0.06, 0.03], [0.3, 0.29, 0.22, 0.19], [0.0, 0.305, 0.265, 0.43]])[
                    jnp.int32(a) - 1
                ]
            ),
            perceived=lambda theta, a, p: dist.Categorical(
                probs=jnp.array([0.3, 0.7, 1.0])[jnp.int32(a) - 1] * jnp.array([-1.0, theta[0], theta[1], theta[2]])
                + jnp.array([1.0, 0.0, 0.0, 0.0])
            ),
            payoff=lambda a, y, p: (y > 0) * (jnp.array([0.0, 1.0, 4.0, p["vh"]])[jnp.int32(y)] - a),
            actions=Finite([1, 2, 3]),
            beliefs=Simplex(3),
            params={"vh": 10.0},
        ),
        [
            Known([1], [1], [[0.7, 0.2, 0.1]], [1], STABLE),
            Known(
                [1, 2],
                [0.9385245901639344, 0.06147540983606557],
                [[0.6621212121212121, 0.21515151515151515, 0.12272727272727273]],
                [1],
                UNSTABLE,
            ),
            Known([2], [1], [[0.4142857142857143, 0.3142857142857143, 0.2714285714285714]], [1], STABLE),
            Known(
                [2, 3],
                [0.3333333333333333, 0.6666666666666666],
                [[0.3333333333333333, 0.2777777777777778, 0.3888888888888889]],
                [1],
                UNSTABLE,
            ),
            Known([3], [1], [[0.305, 0.265, 0.43]], [1], STABLE),
        ],
        Slope(1, "weights", 1, "vh", -0.03265251276538565),
    ),
    "delegation_overconfident": (
        dict(
            truth=lambda a, p: dist.LogNormal(p["abil"] * jnp.sqrt(a) + p["phi"] * jnp.sqrt(1 - a), 0.5),
            perceived=lambda theta, a, p: dist.LogNormal(p["self"] * jnp.sqrt(a) + theta * jnp.sqrt(1 - a), 0.5),
            payoff=lambda a, y, p: y,
            actions=Interval(0.01, 0.99),
            beliefs=Interval(0.2, 4.0),
            params={"abil": 1.0, "phi": 2.0, "self": 1.4},
        ),
        [
            Known([0.414670016771568], [1], [1.66332495807108], [1], STABLE),
            Known([0.945329983228432], [1], [0.33667504192892], [1], UNSTABLE),
            Known([0.98], [1], [0.2], [1], STABLE),
        ],
        Slope(0, "beliefs", 0, "self", -1.3568010505999364),
    ),
    "delegation_underconfident": (
        dict(
            truth=lambda a, p: dist.LogNormal(p["abil"] * jnp.sqrt(a) + p["phi"] * jnp.sqrt(1 - a), 0.5),
            perceived=lambda theta, a, p: dist.LogNormal(p["self"] * jnp.sqrt(a) + theta * jnp.sqrt(1 - a), 0.5),
            payoff=lambda a, y, p: y,
            actions=Interval(0.01, 0.99),
            beliefs=Interval(0.2, 4.0),
            params={"abil": 1.0, "phi": 2.0, "self": 0.6},
        ),
        [Known([0.07457885097359825], [1], [2.113552872566004], [1], STABLE)],
        Slope(0, "beliefs", 0, "self", -0.08980265101338746),
    ),
    "fold_pair": (
        dict(
            truth=lambda a, p: dist.Normal(-0.5 * a**2, 1.0),
            perceived=lambda theta, a, p: dist.Normal(p["bias"] + theta - 0.5 * (a - theta) ** 2, 1.0),
            payoff=lambda a, y, p: y,
            actions=Interval(-1.5, 0.3),
            beliefs=Interval(-1.5, 0.3),
            params={"bias": 0.49999999875},
        ),
        [
            Known([-1.5], [1], [-1.5], [1], STABLE),
            Known([-1.00005], [1], [-1.00005], [1], UNSTABLE),
            Known([-0.99995], [1], [-0.99995], [1], STABLE),
        ],
        Slope(2, "actions", 0, "bias", -20000.0),
    ),
    "fold_ghost": (
        dict(
            truth=lambda a, p: dist.Normal(-0.5 * a**2, 1.0),
            perceived=lambda theta, a, p: dist.Normal(p["bias"] + theta - 0.5 * (a - theta) ** 2, 1.0),
            payoff=lambda a, y, p: y,
            actions=Interval(-1.5, 0.3),
            beliefs=Interval(-1.5, 0.3),
            params={"bias": 0.50000000125},
        ),
        [Known([-1.5], [1], [-1.5], [1], STABLE)],
        None,
    ),
    "poisson_overshoot": (
        dict(
            truth=lambda a, p: dist.Poisson(jnp.exp(2.0 - p["b"] * a**4)),
            perceived=lambda theta, a, p: dist.Poisson(jnp.exp(2.0 + p["bias"] - theta * a)),
            payoff=lambda a, y, p: (a - p["c"]) * y,
            actions=Interval(0.2, 2.0),
            beliefs=Interval(0.3, 6.0),
            params={"b": 0.5, "bias": 0.2, "c": 0.1},
        ),
        [Known([1.1565657754110594], [1], [0.9464626086444525], [1], STABLE)],
        Slope(0, "actions", 0, "bias", -0.31409732271160984),
    ),
    "two_point_mixed_belief": (
        dict(
            truth=lambda a, p: dist.Bernoulli(probs=p["q0"] + (p["q1"] - p["q0"]) * a),
            perceived=lambda theta, a, p: dist.Bernoulli(probs=theta),
            payoff=lambda a, y, p: a * (y - p["c"]),
            actions=Finite([0, 1]),
            beliefs=Finite([0.3, 0.8]),
            params={"q0": 0.7, "q1": 0.2, "c": 0.45},
        ),
        [Known([0, 1], [0.7217472521909828, 0.2782527478090172], [0.3, 0.8], [0.7, 0.3], STABLE + OPEN)],
        Slope(0, "weights", 1, "q1", 0.5565054956180344),
    ),
    "three_action_cycle": (
        dict(
            **THREE_ACTIONS,
            params={"win": 1.0},
        ),
        [
            Known(
                [0, 1, 2],
                [0.43478260869565216, 0.30434782608695654, 0.2608695652173913],
                [[0.43478260869565216, 0.30434782608695654, 0.2608695652173913]],
                [1],
                UNSTABLE + OPEN,
            )
        ],
        Slope(0, "weights", 0, "win", -0.01890359168241966),
    ),
    "three_action_spiral": (
        dict(
            **THREE_ACTIONS,
            params={"win": 2.2},
        ),
        [
            Known(
                [0, 1, 2],
                [0.4120982986767486, 0.29867674858223064, 0.2892249527410208],
                [[0.4120982986767486, 0.29867674858223064, 0.2892249527410208]],
                [1],
                STABLE + OPEN,
            )
        ],
        Slope(0, "weights", 0, "win", -0.01697392447854317),
    ),
    "kl_minimiser_jumps": (
        dict(
            truth=lambda a, p: dist.MultivariateNormal(
                jnp.array([0.2 * (p["a0"] - a), p["m"]]), covariance_matrix=jnp.eye(2)
            ),
            perceived=lambda theta, a, p: dist.MultivariateNormal(
                jnp.array([theta, theta**2]), covariance_matrix=jnp.eye(2)
            ),
            payoff=lambda a, y, p: -((a - y[0]) ** 2),
            actions=Interval(-2.0, 2.0),
            beliefs=Interval(-2.0, 2.0),
            params={"a0": 0.3, "m": 1.5},
        ),
        [Known([0.3], [1], [-1.0, 1.0], [0.35, 0.65], OPEN)],
        Slope(0, "belief_weights", 1, "m", -0.075),
    ),
    "best_reply_jumps": (
        dict(
            truth=lambda a, p: dist.Exponential(jnp.exp(a) / p["m"]),
            perceived=lambda theta, a, p: dist.Exponential(theta),
            payoff=lambda a, y, p: a * (y - p["t"]) - 4 * (a - 0.5) ** 2 * (a - 2) ** 2,
            actions=Interval(0.0, 2.5),
            beliefs=Interval(0.2, 5.0),
            params={"m": 3.0, "t": 1.0},
        ),
        [Known([0.5, 2], [0.42020372011607976, 0.5797962798839202], [1.0], [1], STABLE)],
        Slope(0, "weights", 1, "t", -0.7074206369049479),
    ),
    "badly_scaled": (
        dict(
            truth=lambda a, p: dist.Bernoulli(probs=p["q"] + 3e-4 / (1 + (a / 1e6) ** 4)),
            perceived=lambda theta, a, p: dist.Bernoulli(probs=theta),
            payoff=lambda a, y, p: 4 * a - 1e4 * a * y - a**2 / 1e6,
            actions=Interval(0.0, 2e6),
            beliefs=Interval(1e-5, 1e-3),
            params={"q": 6e-05},
        ),
        [
            Known([202518.97715281497], [1], [0.000359496204569437], [1], STABLE),
            Known([1130957.5373802579], [1], [0.0001738084925239484], [1], UNSTABLE),
            Known([1363086.666873704], [1], [0.0001273826666252592], [1], STABLE),
        ],
        Slope(2, "actions", 0, "q", -21423540021.11546),
    ),
    "heavy_tail": (
        dict(
            truth=lambda a, p: dist.StudentT(p["df"], 1.0 - 0.2 * a, 0.3 * (1 + a)),
            perceived=lambda theta, a, p: dist.Normal(theta[0], theta[1]),
            payoff=lambda a, y, p: a * y - 0.25 * (a * y) ** 2,
            actions=Interval(0.0, 3.0),
            beliefs=Box([0.0, 0.1], [2.0, 5.0]),
            params={"df": 2.5},
        ),
        [Known([0.7857358847015284], [1], [[0.8428528230596943, 1.1979080484160034]], [1], STABLE)],
        Slope(0, "actions", 0, "df", 0.5091401603763099),
    ),
    "newsvendor": (
        dict(
            truth=lambda a, p: dist.Gamma(3.0, 3.0 / (2.0 + p["k"] * jnp.sqrt(a))),
            perceived=lambda theta, a, p: dist.Exponential(theta),
            payoff=lambda a, y, p: p["price"] * jnp.minimum(a, y) - a,
            actions=Interval(0.5, 20.0),
            beliefs=Interval(0.05, 1.0),
            params={"k": 1.5, "price": 3.0},
        ),
        [Known([6.349774507454346], [1], [0.17301595314579896], [1], STABLE)],
        Slope(0, "actions", 0, "price", 2.862643304815262),
    ),
}
