"""Outcomes drawn in stages, censored, or partly hidden."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from helpers import assert_close, assert_solves
from scipy import stats
from scipy.integrate import quad
from scipy.optimize import brentq
from scipy.special import erf

import misspec_jax as mj
from misspec_jax.numerics.control import Care, care
from misspec_jax.numerics.divergence import kl

newsvendor = mj.models.newsvendor()


def divergence(truth, perceived, level=2):
    """Both are functions of no arguments, so that they are built in one compiled program."""
    with care(Care(level)):
        return jax.jit(lambda: kl(truth(), perceived()))()


def best_fit(stock, scale=10.0):
    """Of an exponential to censored Rayleigh demand: mean sales over the chance of not selling out."""
    return scale * np.sqrt(np.pi) / 2 * erf(stock / scale) / -np.expm1(-((stock / scale) ** 2))


def stock(price=3.0, scale=10.0):
    return brentq(lambda a: best_fit(a, scale) * np.log(price) - a, 1, 40, xtol=1e-14)


def test_the_newsvendor_and_her_derivatives_match_the_closed_form():
    (found,) = assert_solves(newsvendor, [a := stock()], stability=[1])
    assert_close(found.belief, best_fit(a))
    assert_close(found.welfare, 15 * np.sqrt(np.pi) * erf(a / 10) - a)
    slopes = jax.grad(lambda p: mj.solve(newsvendor, p)[0].action)({"price": 3.0, "scale": 10.0})
    assert_close(slopes["price"], (stock(3 + 1e-5) - stock(3 - 1e-5)) / 2e-5, 1e-7)
    assert_close(slopes["scale"], a / 10, 1e-8)


@pytest.mark.thorough
def test_the_newsvendor_is_swept_traced_and_simulated():
    prices = [1.5, 3.0, 8.0]
    assert_close(mj.sweep(newsvendor, grid={"price": prices}).action[:, 0].values, list(map(stock, prices)), 1e-8)
    (corner,) = mj.trace(newsvendor, "price", (20, 200)).events
    assert_close(corner.value, np.exp(40 / best_fit(40)), 1e-7)
    paths = mj.simulate(newsvendor, periods=2000, paths=8, particles=64)
    assert paths.actions[:, -1].mean() == pytest.approx(stock(), abs=0.2)


CONTINUOUS = {
    "normal": (lambda: dist.Normal(2.0, 1.5), stats.norm(2, 1.5)),
    "gamma": (lambda: dist.Gamma(2.5, 1.5), stats.gamma(2.5, scale=1 / 1.5)),
    "student": (lambda: dist.StudentT(1.5, 1.0, 0.5), stats.t(1.5, 1, 0.5)),
    "lognormal": (lambda: dist.LogNormal(0.5, 0.4), stats.lognorm(0.4, scale=np.exp(0.5))),
    "inverse gamma": (lambda: dist.InverseGamma(3.0, 4.0), stats.invgamma(3, scale=4)),
    "uniform": (lambda: dist.Uniform(0.0, 5.0), stats.uniform(0, 5)),
}


@pytest.mark.parametrize(
    ("first", "second"), [("gamma", "student"), ("lognormal", "inverse gamma"), ("uniform", "normal")]
)
def test_the_divergence_of_censored_laws_counts_the_atoms(first, second):
    (truth, p), (perceived, q) = CONTINUOUS[first], CONTINUOUS[second]
    inside = quad(lambda y: p.pdf(y) * (p.logpdf(y) - q.logpdf(y)), 1, 3, epsabs=1e-14)[0]
    atoms = p.cdf(1) * np.log(p.cdf(1) / q.cdf(1)) + p.sf(3) * np.log(p.sf(3) / q.sf(3))
    value = divergence(*(lambda law=law: mj.Censored(law(), low=1, high=3) for law in (truth, perceived)))
    assert_close(value, inside + atoms)


def test_an_atom_far_in_a_tail_keeps_its_digits_and_has_second_derivatives():
    def atom(shape, bound):
        return mj.Censored(dist.Gamma(shape, 1.0), high=bound).log_prob(bound)

    bounds = np.array([1e-3, 2.0, 40.0, 600.0])
    values, bends = jax.jit(jax.vmap(lambda x: (atom(3.0, x), jax.hessian(atom)(3.0, x))))(bounds)
    assert_close(values, stats.gamma(3).logsf(bounds))
    assert_close(bends[1], np.diff(stats.gamma([2.999, 3, 3.001]).logsf(2), 2)[0] / 1e-6, 1e-5)


def test_censored_counts_sum_their_tails():
    p, q, counts = stats.poisson(4), stats.nbinom(3, 3 / 9), np.arange(3, 7)
    masses = [np.array([x.cdf(2), *x.pmf(counts), x.sf(6)]) for x in (p, q)]
    value = divergence(
        lambda: mj.Censored(dist.Poisson(4.0), low=2, high=7),
        lambda: mj.Censored(dist.NegativeBinomial2(6.0, 3.0), low=2, high=7),
        level=1,
    )
    assert_close(value, stats.entropy(*masses))
    assert_close(jax.jit(lambda: mj.Censored(dist.Poisson(4.0), high=80).log_prob(80))(), p.logsf(79))


def test_a_support_or_an_atom_that_the_model_lacks_gives_infinity():
    def between(top, bound):
        return kl(mj.Censored(dist.Exponential(1.0), high=2.0), mj.Censored(dist.Uniform(0.0, top), high=bound))

    with care(Care(1)):
        values = jax.jit(jax.vmap(between))(np.array([4, 1.9, 2, 4, 4]), np.array([2, 2, 2, 1.5, 2.5]))
    out = np.exp(-2)
    assert_close(values, [(1 - out) * np.log(4) - (1 - out) + out * np.log(2), *[np.inf] * 4])


def test_derivatives_hold_where_a_jump_or_a_bound_meets_the_edge_of_a_panel():
    def chances(x):
        root = mj.expect(mj.Censored(dist.Normal(x, 1.0), low=0.0), jnp.sqrt)
        return jnp.append(mj.expect(dist.Normal(x, 1.0), lambda y: jnp.stack([y > 0, y >= 0])), root)

    with care(Care(3)):
        slopes = jax.jit(jax.jacfwd(chances))(0.0)
    assert_close(slopes, [*[stats.norm.pdf(0)] * 2, quad(lambda y: y**1.5 * stats.norm.pdf(y), 0, 40)[0]], 1e-8)


def market(mean, slope):
    return mj.Stages(quality=dist.Normal(mean, 0.5), sales=lambda y: dist.Poisson(jnp.exp(slope * y["quality"])))


def test_expectations_over_stages():
    """Sales are a Poisson mixture over a lognormal rate."""
    value = mj.expect(market(0.2, 1.0), lambda y: jnp.stack([y["sales"] ** 2, y["quality"] * y["sales"]]))
    assert_close(value, [np.exp(0.325) + np.exp(0.9), 0.45 * np.exp(0.325)])


def test_a_kink_in_an_earlier_part_is_found_through_the_later_ones():
    law = mj.Stages(
        x=dist.Normal(0.3, 1.0),
        coin=lambda y: dist.Bernoulli(jnp.where(y["x"] > 0, 0.9, 0.5)),
        noise=lambda y: dist.Normal(0.0, 1.0 + y["coin"]),
    )
    value = mj.expect(law, lambda y: y["noise"] ** 2)
    assert_close(value, 1 + 3 * (0.5 + 0.4 * stats.norm.cdf(0.3)))


def test_a_long_linear_chain_is_exact():
    links = {f"x{k + 1}": lambda y, k=k: dist.Normal(0.5 * y[f"x{k}"], 1.0) for k in range(5)}
    with care(Care(0)):
        value = jax.jit(lambda: mj.expect(mj.Stages(x0=dist.Normal(0.0, 1.0), **links), lambda y: y["x5"] ** 2))()
    assert_close(value, sum(0.25**k for k in range(6)), 1e-13)


def test_the_chain_rule():
    value = divergence(lambda: market(0.2, 1.0), lambda: market(0.5, 0.0), level=1)
    assert_close(value, 0.3**2 / 0.5 + (0.45 - 1) * np.exp(0.325) + 1)


def test_parts_may_be_drawn_in_another_order_or_through_hidden_ones():
    def truth():
        return mj.Stages(
            mood=mj.Hidden(dist.Normal(0.0, 1.0)),
            x=lambda y: dist.Normal(y["mood"], 0.01),
            z=lambda y: dist.Normal(y["mood"] + 1, 0.5),
        )

    def perceived():
        return mj.Stages(z=dist.Normal(0.0, 2.0), x=lambda y: dist.Normal(0.5 * y["z"], 1.0))

    p, q, gap = np.array([[1.0001, 1], [1, 1.25]]), np.array([[2, 2], [2, 4]]), np.array([0, 1])
    expected = (
        np.trace(np.linalg.solve(q, p + np.outer(gap, gap))) - 2 + np.log(np.linalg.det(q) / np.linalg.det(p))
    ) / 2
    assert_close(divergence(truth, perceived, level=0), expected)


def test_a_hidden_value_behind_a_sale_is_integrated_out():
    def trade(mean):
        return mj.Stages(value=mj.Hidden(dist.Normal(mean, 1.0)), sold=lambda y: dist.Bernoulli(1.0 * (y["value"] > 1)))

    chances = [[stats.norm.cdf(x), stats.norm.sf(x)] for x in (1, -0.5)]
    assert_close(divergence(lambda: trade(0.0), lambda: trade(1.5), level=1), stats.entropy(*chances))


def harm(chance):
    """Harm is paid but never seen. It raises the chance of an alarm from 0.2 to 0.7."""
    return {"harm": mj.Hidden(dist.Bernoulli(chance)), "alarm": lambda y: dist.Bernoulli(0.2 + 0.5 * y["harm"])}


factory = mj.Model(
    truth=lambda a, p: mj.Stages(**harm(p["risk"] * a), output=lambda y: dist.Normal(a, 1.0 + y["alarm"])),
    perceived=lambda theta, a, p: mj.Stages(**harm(theta), output=lambda y: dist.Normal(a, 1.0 + y["alarm"])),
    payoff=lambda a, y, p: y["output"] - a * y["harm"] - a**2 / 2,
    actions=mj.Interval(0, 1),
    beliefs=mj.Interval(0, 1),
    params={"risk": 0.5},
)


@pytest.mark.slow
def test_a_model_with_a_hidden_part_is_solved():
    """She infers theta = risk * a from the alarms, and chooses a = 1 - theta."""
    (found,) = assert_solves(factory, [2 / 3])
    assert found.self_confirming
    assert_close(jax.grad(lambda x: mj.solve(factory, {"risk": x})[0].action)(0.5), -4 / 9)


def test_a_posterior_reads_named_parts():
    alarms = np.arange(40) % 3 == 0
    belief = mj.posterior(factory, 0.5, pd.DataFrame({"output": np.linspace(-1, 2, 40), "alarm": alarms}))
    moments = [quad(lambda x, k=k: x**k * stats.binom.pmf(14, 40, 0.2 + 0.5 * x), 0, 1)[0] for k in (0, 1)]
    assert_close(belief.mean, moments[1] / moments[0], 1e-4)


@pytest.mark.slow
def test_learning_from_stages_ends_at_the_equilibrium():
    paths = mj.simulate(factory, periods=3000, paths=8, particles=64)
    assert paths.actions[:, -1].mean() == pytest.approx(2 / 3, abs=0.02)


@pytest.mark.slow
def test_a_posterior_refines_its_integral_for_an_outlier():
    def law(theta):
        return mj.Stages(rate=mj.Hidden(dist.Normal(theta, 0.1)), count=lambda y: dist.Poisson(jnp.exp(y["rate"])))

    model = mj.Model(truth=lambda a, p: law(0.0), perceived=lambda t, a, p: law(t), beliefs=mj.Finite([0.0, 0.01]))

    def likelihood(theta):
        x = np.linspace(0, 3, 30_001)
        return np.exp(stats.norm.logpdf(x, theta, 0.1) + stats.poisson.logpmf(90, np.exp(x))).sum()

    weights = mj.posterior(model, None, {"count": [90]}).weights
    assert_close(weights[1] / weights[0], likelihood(0.01) / likelihood(0), 0.02)


@pytest.mark.thorough
def test_a_newsvendor_with_whole_units():
    """Her geometric fit has mean (mean sales) / P(no sell-out), and she stocks while P(demand >= a) exceeds 1/3."""
    model = mj.Model(
        truth=lambda a, p: mj.Censored(dist.Binomial(8, 0.5), high=a),
        perceived=lambda theta, a, p: mj.Censored(dist.Geometric(1 / (1 + theta)), high=a),
        payoff=lambda a, y, p: 3 * y - a,
        actions=mj.Finite([5, 6]),
        beliefs=mj.Interval(4, 8),
    )
    demand, counts, tie = stats.binom(8, 0.5), np.arange(9), 1 / (3 ** (1 / 6) - 1)
    gaps = [demand.pmf(counts) @ np.minimum(counts, a) - tie * demand.cdf(a - 1) for a in (5, 6)]
    assert_solves(model, [5 + gaps[0] / (gaps[0] - gaps[1])])


def exogenous(truth, perceived=None):
    return mj.Model(
        truth=lambda a, p: truth(1.0), perceived=lambda t, a, p: (perceived or truth)(t), beliefs=mj.Interval(0.5, 2)
    )


normal = dist.Normal(0.0, 1.0)
BAD = {
    "needs a bound": lambda: mj.Censored(normal),
    "reversed": lambda: mj.Censored(normal, low=1, high=0),
    "whole numbers": lambda: mj.Censored(dist.Poisson(1.0), high=2.5),
    "one number": lambda: mj.Censored(normal, high=[1, 2]),
    "Apply Censored last": lambda: mj.expect(mj.Censored(normal, low=0).expand((2,)), jnp.sum),
    "no part 'y', or it is drawn later": lambda: mj.Stages(x=lambda y: dist.Normal(y["y"]), y=normal),
    "sure function": lambda: mj.Stages(x=mj.Hidden(normal), sales=lambda y: jnp.minimum(y["x"], 1)),
    "ignores the censoring": lambda: exogenous(lambda x: mj.Censored(dist.Normal(x), high=1), dist.Normal),
    r"seen parts \['x'\].*seen parts \['z'\]": lambda: exogenous(
        lambda x: mj.Stages(x=dist.Normal(x)), lambda x: mj.Stages(x=mj.Hidden(normal), z=dist.Normal(x))
    ),
    "in part 'x'": lambda: exogenous(lambda x: mj.Stages(x=dist.Normal(x)), lambda x: mj.Stages(x=dist.Poisson(x))),
    "censored at a Hidden part": lambda: exogenous(
        lambda x: mj.Stages(cap=mj.Hidden(normal), sales=lambda y: mj.Censored(dist.Normal(x), high=y["cap"]))
    ),
    "4,000,000 nodes": lambda: mj.expect(
        mj.Stages(**{name: dist.Gamma(2.0) for name in "abcd"}), lambda y: jnp.sin(sum(y.values()))
    ),
    "`truth` gives invalid Stages": lambda: mj.solve(
        exogenous(lambda x: mj.Stages(x=dist.Normal(x), n=lambda y: dist.Poisson(y["x"])))
    ),
    r"with the seen parts \['alarm', 'output'\]": lambda: mj.posterior(factory, 0.5, {"alarm": [1]}),
    r"\['alarm'\]\[1\] is 0.5": lambda: mj.posterior(factory, 0.5, {"alarm": [1, 0.5], "output": [0, 0]}),
    "same rows": lambda: mj.posterior(factory, 0.5, {"alarm": [1], "output": [0, 0]}),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input(message):
    with pytest.raises(mj.ModelError, match=message):
        BAD[message]()
