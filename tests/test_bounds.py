"""Concentration bounds: published values, every sample path of small cases, closed forms, and refusals."""

import itertools
from collections import Counter

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, special, stats

import misspec_jax as mj
from misspec_jax.learning import bounds


def exogenous(perceived, beliefs, truth=None, **params):
    return mj.Model(
        truth=truth or (lambda a, p: dist.Bernoulli(0.3)), perceived=perceived, beliefs=beliefs, params=params
    )


def urn(support):
    return exogenous(
        lambda theta, a, p: dist.Categorical(theta),
        mj.Finite(lambda p: p["support"]),
        lambda a, p: dist.Categorical(p["support"].mean(0)),
        support=support,
    )


def standard_normal(a, p):
    return dist.Normal(0.0, 1.0)


def compositions(size, parts):
    return [c for c in itertools.product(range(size + 1), repeat=parts) if sum(c) == size]


def log_between(law, low, high):
    """Accurate in either tail of a SciPy distribution."""
    if low >= high:
        return -np.inf
    near, far = (law.logsf(low), law.logsf(high)) if low > law.median() else (law.logcdf(high), law.logcdf(low))
    return near + np.log1p(-np.exp(far - near))


def log_odds_between(law, low, high, ends):
    low, high = max(low, ends[0]), min(high, ends[1])
    return log_between(law, low, high) - np.logaddexp(log_between(law, ends[0], low), log_between(law, high, ends[1]))


BINARY = urn([[0.75, 0.25], [0.5, 0.5], [0.25, 0.75]])
TERNARY = urn([[0.6, 0.3, 0.1], [0.2, 0.5, 0.3], [0.1, 0.2, 0.7], [0.3, 0.4, 0.3]])
COIN = mj.models.coin()
BIAS = exogenous(
    lambda theta, a, p: dist.Bernoulli(theta), mj.Interval(lambda p: p["low"], lambda p: p["high"]), low=0, high=1
)
GAUSS = mj.Model(
    truth=standard_normal,
    perceived=lambda theta, a, p: dist.Normal(theta, p["sd"]),
    payoff=lambda a, y, p: a * y - p["cost"] * a**2 / 2,
    actions=mj.Interval(-3, 3),
    beliefs=mj.Interval(lambda p: -p["reach"], lambda p: p["reach"]),
    params={"sd": 1.0, "cost": 0.5, "reach": 1.0},
)
TWO_MEANS = exogenous(lambda theta, a, p: dist.Normal(theta, 1.0), mj.Finite([-1, 1]), standard_normal)
GEOMETRIC = exogenous(lambda theta, a, p: dist.Geometric(theta), mj.Interval(0, 1), lambda a, p: dist.Geometric(0.3))
STAYS = np.array([[0.9, 0.6], [0.5, 0.5], [0.2, 1.0]])


def sticky(theta, a, p):
    stay = theta[jnp.int32(a)]
    return dist.Bernoulli(jnp.where(a == 1, stay, 1 - stay))


CHAIN = exogenous(sticky, mj.Finite(STAYS))

# The model, prior, epsilon, alpha, (q, radius, A), longest path and worst log ratio; then cases of counts, divergences,
# odds, Theorem 1's bound and the bound for a finite prior.
THEOREM_1 = {
    "fls_thm1_binary": (
        (BINARY, [0.2, 0.5, 0.3], 0.1, 0.5, (0.25, 0.00625, 0.2), 40, 0.7862480242006187),
        ([3, 7], [0.4458463725, 0.0822828785, 0.0064014570], 216.3148148148148, 0.32974425414, 0.67957045711),
        ([10, 30], [0.5493061443, 0.1308120359, 0], 112.35413385568764, 1.47781121978613, 13.649537508286059),
        ([50, 50], [0.1438410362, 0, 0.1438410362], 1765780.963259017, 29.682631820515322, 5506.6164487016795),
    ),
    "fls_thm1_ternary": (
        (TERNARY, [0.1, 0.2, 0.3, 0.4], 0.2, 0.75, (0.1, 0.0025, 0.1), 14, 0.5888917576860406),
        ([5, 3, 2], [0.0474686577, 0.2238046572, 0.675805895, 0.0880151685], 715.83673469, 0.448168907, 0.8210062332),
        ([0, 4, 16], [1.5824602117, 0.601405256, 0.1068251141, 0.6460339663], 16295.937164, 2.008553692, 6.066461115),
        ([30, 10, 20], [0.2121990456, 0.3101634897, 0.5270195818, 0.1446215275], 12337577479.5, 810.308393, 18083.8657),
    ),
}


@pytest.mark.parametrize("name", THEOREM_1)
def test_theorem_1_has_the_reference_values_and_holds_on_every_path(name):
    (model, prior, epsilon, alpha, constants, longest, worst), *cases = THEOREM_1[name]
    given, support = {"epsilon": epsilon, "prior": prior}, model.params["support"]
    for counts, kl, odds, bound, finite in cases:
        found = bounds.theorem_1(model, counts=counts, alpha=alpha, **given)
        assert [found.details[k] for k in ("q", "radius", "phi")] == approx(constants)
        assert np.exp([found.log_odds, found.log_bound]) == approx([odds, bound], rel=1e-8)
        assert np.exp(bounds.finite_prior(model, counts=counts, **given).log_bound) == approx(finite, rel=1e-8)
        near = bounds.epsilon_minimisers(model, counts=counts, **given)
        assert near.gaps + near.divergence == approx(kl, abs=1e-9)
        assert near.members.tolist() == [k <= min(kl) + epsilon for k in kl]
        assert near.log_posterior == approx(special.log_softmax(np.log(prior) + np.log(support) @ counts))
    sharper = bounds.theorem_1(model, alpha=alpha, sharp=True, **given), bounds.finite_prior(model, **given)
    ratios = []
    for size in range(1, longest + 1):
        for counts in compositions(size, support.shape[1]):
            found = bounds.theorem_1(model, counts=counts, alpha=alpha, **given)
            ratios.append(found.log_odds - found.log_bound)
            assert all(found.log_odds >= other.log_constant + other.rate * size for other in sharper)
    assert min(ratios) == approx(worst)


@pytest.mark.parametrize("size, gap", [(1, 1.0986122887), (3, 0.3662040962), (11, 0.0998738444), (101, 0.0108773494)])
def test_fls_example_1_does_not_concentrate_on_the_exact_minimiser(size, gap):
    near = bounds.epsilon_minimisers(BINARY, np.arange(1, size + 1) % 2, epsilon=0.05, prior=[1, 0, 1])
    assert np.exp(near.log_posterior[2] - near.log_posterior[0]) == approx(3)
    assert near.gaps[0] == approx(gap)
    assert near.members.tolist() == [size == 101, False, True]


def test_fls_lemma_1():
    support = [[0.6, 0.3, 0.1], [0.58, 0.31, 0.11], [0.2, 0.5, 0.3], [0.1, 0.2, 0.7]]
    given = {"counts": [12, 5, 3], "epsilon": 0.3, "prior": [0.1, 0.2, 0.3, 0.4], "params": {"support": support}}
    found = bounds.lemma_1(TERNARY, kappa=0.1, epsilon_prime=0.01, centre=support[0], **given)
    assert [found.details[k] for k in ("R", "radius", "phi")] == approx([1.5, 1 / 30, 0.3])
    assert np.exp([found.log_odds, found.log_bound]) == approx([1575.3811498192765, 13.410355347990247])
    with pytest.raises(mj.ModelError, match="above `epsilon_prime`"):
        bounds.lemma_1(TERNARY, kappa=0.1, epsilon_prime=0.001, centre=support[0], **given)


@pytest.mark.parametrize(
    "power, mean, sd, size, epsilon, log_odds, phi, log_bound",
    [
        pytest.param(0, 0.2, 1, 50, 0.5, 7.806427180415256, 0.0625, 1.91491127776, id="fls_gauss_uniform_interior"),
        pytest.param(0, 1, 1, 50, 0.5, 7.806408237882375, 0.0625, 1.91491127776, id="fls_gauss_uniform_mle_at_edge"),
        pytest.param(0, 1.3, 1, 50, 0.5, 14.6032857676959, 0.0625, 1.91491127776, id="fls_gauss_uniform_mean_outside"),
        pytest.param(0, 0, 2, 200, 0.5, 7.806408241660363, 0.0625, 1.91491127776, id="fls_gauss_cor1_fails"),
        pytest.param(4, 0, 1, 1000, 0.9, 396.275150857945, 0.000576650390625, 296.2917256, id="fls_gauss_prop2_fails"),
    ],
)
def test_proposition_2_and_corollary_1_as_corrected(power, mean, sd, size, epsilon, log_odds, phi, log_bound):
    outcomes = mean + stats.zscore(np.random.default_rng(0).normal(size=size))
    prior = (lambda theta, p: power * jnp.log(jnp.abs(theta))) if power else None
    for bound in (bounds.proposition_2, bounds.corollary_1):
        found = bound(GAUSS, outcomes, epsilon=epsilon, prior=prior, params={"sd": sd})
        assert found.log_odds == approx(log_odds, rel=1e-8)
        assert found.details["estimate"] == approx(min(mean, 1), abs=1e-7)
        assert phi * (1 - 2e-3) <= found.details["phi"] <= phi
        assert log_bound - 2e-3 <= found.log_bound <= log_bound


def test_fls_gauss_nonconvex_is_refused_and_a_finite_prior_serves():
    for bound in (bounds.proposition_2, bounds.corollary_1, bounds.parametric):
        with pytest.raises(mj.ModelError, match="convex"):
            bound(TWO_MEANS, {0.01: 100}, epsilon=0.5)
    found = bounds.finite_prior(TWO_MEANS, {0.01: 100}, epsilon=0.015)
    assert (found.log_odds, found.log_bound) == approx((2, 1.5))


def test_ep_prop_2_1():
    found = bounds.decay(COIN, counts=[40, 60], among=[0.3])
    assert (found.rate, np.exp(found.log_constant)) == approx((0.06676569631226131, 4))
    assert found.log_probability <= found.log_bound
    candidates = COIN.params["candidates"]
    for size, chances in {100: (0.38217671720, 0.24205920625), 1000: (0.46221282207, 0.04096935089)}.items():
        heads = np.arange(size + 1)
        logs = special.log_softmax(stats.binom.logpmf(heads[:, None], size, candidates), axis=1)[:, 1]
        exceeds = [logs > found.log_constant - size * found.rate / k for k in (1, 2)]
        assert exceeds @ stats.binom.pmf(heads, size, 0.5) == approx(chances)
    # A path on which the bound without the deviation fails.
    unlucky = bounds.decay(COIN, counts=[550, 450], among=lambda theta: jnp.abs(theta - 0.3) < 0.01)
    assert unlucky.log_probability == approx(logs[450])
    assert found.log_constant - 1000 * found.rate / 2 < unlucky.log_probability <= unlucky.log_bound


def test_rates_about_the_truth_match_the_normal_posterior():
    posterior = stats.norm(0.05, 1 / np.sqrt(2000))
    found = bounds.decay(GAUSS, {0.05: 2000}, among=[mj.Interval(-1, -0.6), mj.Interval(0.6, 1)])
    assert found.log_odds == approx(-log_odds_between(posterior, -0.6, 0.6, (-1, 1)))
    assert (found.rate, found.log_constant) == approx((0.18, -np.log(np.sqrt(0.18))))
    assert found.deviation == approx(0.05 * (0.6 + np.sqrt(0.18)), rel=1e-5)
    assert found.log_probability <= found.log_bound < -50
    found = bounds.berk(GAUSS, {0.05: 2000}, epsilon=0.18)
    assert found.log_odds == approx(log_odds_between(posterior, -0.6, 0.6, (-1, 1)))
    assert (found.log_constant, found.rate) == approx((np.log(0.3), 0.135 - 0.05 * 0.9), rel=1e-5)


def test_berk_fails_less_often_than_it_says():
    size, given = 40_000, {"epsilon": 0.1, "alpha": 0.2}
    promise = bounds.berk(COIN, observations=size, **given)
    assert promise.rate == approx(0.02) and promise.log_odds is None
    assert np.exp(promise.details["log_failure"]) < 1e-3
    heads = np.arange(size + 1)
    logs = stats.binom.logpmf(heads[:, None], size, COIN.params["candidates"])
    fails = special.logsumexp(logs[:, 1:3], 1) - special.logsumexp(logs[:, [0, 3]], 1) < promise.log_bound
    assert special.logsumexp(stats.binom.logpmf(heads[fails], size, 0.5)) < promise.details["log_failure"]


def test_bounds_with_constants_of_the_sample_hold_on_every_path():
    for counts in (c for size in range(1, 7) for c in compositions(size, 3)):
        given = {"counts": counts, "epsilon": 0.2, "prior": [0.1, 0.2, 0.3, 0.4]}
        for found in (bound(TERNARY, **given) for bound in (bounds.lemma_1, bounds.lemma_2)):
            assert -np.inf < found.log_bound <= found.log_odds
    for counts in compositions(12, 2):
        found = bounds.berk(COIN, counts=counts, epsilon=0.1)
        assert -np.inf < found.log_bound <= found.log_odds


def test_bounds_on_an_interval_hold_on_every_path_beside_the_beta_posterior():
    prior, epsilon = dist.Beta(2.0, 0.5), 0.3
    for tails, heads in compositions(2, 2):
        given = {"counts": [tails, heads], "epsilon": epsilon, "prior": prior}
        posterior, f = stats.beta(2 + heads, 0.5 + tails), heads / (heads + tails)
        ((low, high),) = bounds.epsilon_minimisers(BIAS, **given).intervals
        for end in (x for x in (low, high) if 0 < x < 1):
            assert stats.entropy([f, 1 - f], [end, 1 - end]) == approx(epsilon)
        for ends, some in {
            (low, high): (bounds.theorem_1, bounds.lemma_1, bounds.lemma_2),
            (f - epsilon, f + epsilon): (bounds.diaconis_freedman, bounds.proposition_2, bounds.parametric),
        }.items():
            for found in (bound(BIAS, **given) for bound in some):
                assert found.log_odds == approx(log_odds_between(posterior, *ends, (0, 1)), abs=1e-5)
                assert found.log_bound <= found.log_odds and found.rate > 0


def test_constants_err_on_the_valid_side():
    def assert_just_below(found, exact):
        assert exact * 0.995 <= found <= exact

    assert_just_below(bounds.phi(BIAS, 0.1, prior=dist.Beta(3.0, 1.0)).value, 0.1**3)
    assert_just_below(bounds.phi(BIAS, 0.1, prior=dist.Uniform(0.25, 0.75)).value, 0.2)
    assert_just_below(np.exp(bounds.theorem_1(BIAS, epsilon=0.2).log_constant), 1 - np.exp(-0.1))
    assert_just_below(bounds.proposition_2(BIAS, epsilon=0.1).details["m"], 1)
    assert_just_below(bounds.proposition_2(BIAS, [0, 1], epsilon=0.1).details["m"], 4)
    inner = {"params": {"low": 0.2, "high": 0.7}}
    found = bounds.theorem_1(BIAS, epsilon=0.2, **inner)
    assert_just_below(found.details["q"], 0.2)
    assert_just_below(found.details["phi"], 0.01 / 0.5)
    assert_just_below(0.5 / 0.4, bounds.lemma_1(BIAS, [0, 1], epsilon=0.2, **inner).details["R"])
    rare = bounds.theorem_1(BIAS, epsilon=0.2, params={"low": 1e-4, "high": 0.5})
    assert_just_below(rare.details["psi"], (1 - np.exp(-0.1)) * 0.5 / 0.4999)
    tail = bounds.phi(GAUSS, 0.1, metric="parameter", prior=dist.Normal(0.0, 0.02)).log_value
    assert -0.2 < tail - log_between(stats.norm(0, 0.02), 0.9, 1) <= 0


def test_random_normal_cases_are_exact_and_bounded_in_any_units():
    rng = np.random.default_rng(5)
    for _ in range(12):
        unit, size = 10.0 ** rng.choice([-6, 0, 6]), int(10 ** rng.uniform(0, 7))
        mean, sd, epsilon = rng.uniform([-1.5, 0.3, 0.02], [1.5, 3, 0.9])
        params = {"sd": sd * unit, "reach": unit}
        found = bounds.proposition_2(GAUSS, {mean * unit: size}, epsilon=epsilon * unit, params=params)
        centre, posterior = np.clip(mean, -1, 1), stats.norm(mean, sd / np.sqrt(size))
        assert found.log_odds == approx(log_odds_between(posterior, centre - epsilon, centre + epsilon, (-1, 1)))
        assert found.rate == approx(3 * epsilon**2 / (8 * sd**2))
        assert found.log_bound <= found.log_odds


def test_random_urns_with_impossible_outcomes_obey_the_bounds():
    rng = np.random.default_rng(7)
    for _ in range(40):
        support = rng.dirichlet(np.ones(3), 4)
        support[0] = np.roll([0, support[0, 0], 1 - support[0, 0]], rng.integers(3))
        counts, epsilon = rng.multinomial(rng.integers(1, 500), support[rng.integers(4)]), rng.uniform(0.01, 0.9)
        given = {"counts": counts, "epsilon": epsilon, "params": {"support": support}}
        logs = special.xlogy(counts, support).sum(1)
        inside = logs >= logs.max() - epsilon * counts.sum()
        odds = np.logaddexp.reduce(logs[inside]) - np.logaddexp.reduce(logs[~inside])
        alpha = rng.uniform(0.1, 0.99)
        for found in bounds.theorem_1(TERNARY, alpha=alpha, sharp=True, **given), bounds.finite_prior(TERNARY, **given):
            assert found.log_odds == approx(odds) and found.log_bound <= odds


def test_two_modes_give_two_intervals_and_no_concavity():
    model = exogenous(lambda theta, a, p: dist.Bernoulli(theta**2), mj.Interval(-1, 1))
    near = bounds.epsilon_minimisers(model, counts=[750_000, 250_000], epsilon=1e-8)
    assert near.intervals.mean(1) == approx([-0.5, 0.5])
    assert near.log_odds == approx(special.logit(stats.chi2.cdf(0.02, 1)), abs=1e-4)
    # The second derivative is negative wherever it exists.
    with pytest.raises(mj.ModelError, match=r"strongly concave.*kink"):
        bounds.proposition_2(model, [1, 1], epsilon=0.1)


def test_a_parametric_family_in_two_dimensions_is_exact_at_large_odds():
    model = exogenous(
        lambda theta, a, p: dist.Normal(jnp.stack([theta["x"], theta["y"]]), 1.0),
        mj.Product(x=mj.Interval(-2, 2), y=mj.Interval(-1, 3)),
        lambda a, p: dist.Normal(jnp.zeros(2), 1.0),
    )
    found = bounds.parametric(model, {(0.1, 0.7): 1000}, epsilon=0.8)
    assert found.log_odds == approx(1000 * 0.8**2 / 2, abs=1e-4)
    assert (found.rate, found.log_constant) == approx((0.16, np.log(np.pi * 0.32 / 16)), rel=1e-4)
    with pytest.raises(mj.ModelError, match="one dimension"):
        bounds.proposition_2(model, [[0, 0]], epsilon=0.1)


def test_full_support_on_a_simplex_matches_the_dirichlet_posterior():
    model = exogenous(
        lambda theta, a, p: dist.Categorical(theta), mj.Simplex(3), lambda a, p: dist.Categorical(jnp.ones(3) / 3)
    )
    # The ball about a vertex is where that outcome's probability is at least 1 - epsilon.
    found = bounds.diaconis_freedman(model, counts=[0, 200, 0], epsilon=0.5, alpha=0.3)
    assert found.log_odds == approx(log_odds_between(stats.beta(201, 2), 0.5, 1, (0, 1)), abs=1e-4)
    assert found.log_constant <= 2 * np.log(1 - np.exp(-0.35))
    assert 0 < found.log_bound < found.log_odds
    centre, prior = [0.25, 0.35, 0.4], dist.Dirichlet(jnp.full(3, 2.0))
    found = bounds.lemma_2(model, counts=[0, 9, 0], epsilon=1.5, kappa=0.1, centre=centre, prior=prior)
    assert (found.rate, found.details["R"]) == approx((1.4 + np.log(0.35), 4), rel=1e-5)
    assert found.log_odds == approx(log_odds_between(stats.beta(11, 4), np.exp(-1.5), 1, (0, 1)), abs=1e-4)
    assert found.log_constant == approx(log_between(stats.beta(2, 4), 0.325, 0.375), abs=1e-4)


def test_the_markov_bound_holds_on_every_path():
    prior = np.array([0.5, 0.3, 0.2])
    for path in (np.array(path) for size in range(2, 8) for path in itertools.product([0, 1], repeat=size)):
        stay = STAYS[:, path[:-1]]
        likelihood = np.where(path[1:] == path[:-1], stay, 1 - stay).prod(1)
        inside = likelihood >= likelihood.max() * np.exp(-0.2 * (len(path) - 1))
        found = bounds.markov(CHAIN, path, epsilon=0.2, prior=prior)
        assert special.expit(found.log_odds) == approx(prior @ (likelihood * inside) / (prior @ likelihood))
        assert found.log_odds >= found.log_bound == approx(np.log(0.2) + 0.1 * (len(path) - 1))
    same = [([0, 0, 1, 1, 1], {}), (None, {"counts": [[1, 1], [0, 2]]}), ({(0, 0): 1, (0, 1): 1, (1, 1): 2}, {})]
    assert len({bounds.markov(CHAIN, path, epsilon=0.2, **given).log_odds for path, given in same}) == 1


def test_the_markov_bound_on_an_interval():
    model = exogenous(lambda theta, a, p: sticky(jnp.full(2, theta), a, p), mj.Interval(0, 1))
    found = bounds.markov(model, counts=[[500, 100], [100, 300]], epsilon=0.1)
    alike = bounds.theorem_1(BIAS, counts=[200, 800], epsilon=0.1)
    assert (found.log_odds, found.log_bound) == approx((alike.log_odds, alike.log_bound))


def test_the_sample_size_is_enough_on_every_path():
    prior = [0.2, 0.5, 0.3]
    size = bounds.sample_size(BINARY, epsilon=0.1, probability=0.95, prior=prior)
    assert size == np.ceil(np.log(19 * 4) / 0.1)
    for counts in compositions(size, 2):
        assert bounds.epsilon_minimisers(BINARY, counts=counts, epsilon=0.1, prior=prior).log_odds >= np.log(19)
    size = bounds.sample_size(GAUSS, epsilon=0.5, probability=0.99, bound=bounds.corollary_1)
    assert size == np.ceil(np.log(99 * 16) / (3 / 32))
    size = bounds.sample_size(BIAS, epsilon=0.1, probability=0.99)
    assert size == np.ceil(np.log(99 / (1 - np.exp(-0.01))) / 0.09)


def test_anticipated_utility_is_within_epsilon_from_the_horizon_on():
    prior = dist.Normal(-1.0, 0.1)
    periods = bounds.horizon(GAUSS, epsilon=0.2, prior=prior).periods
    assert periods < 100_000
    for size, mean in [(20, 0.5), (periods, 0.9), (periods, 1.2)]:
        found = bounds.horizon(GAUSS, {mean: size}, epsilon=0.2, prior=prior)
        centre, sd = (size * mean - 100) / (size + 100), 1 / np.sqrt(size + 100)
        posterior = stats.truncnorm((-1 - centre) / sd, (1 - centre) / sd, centre, sd)
        assert (found.bayesian_action, found.anticipated_action) == approx((2 * posterior.mean(), 2 * min(mean, 1)))
        assert (abs(found.bayesian_action - found.anticipated_action) <= 0.2) == (size == found.periods)
        assert found.radius + 2 * (1 - found.probability) == approx(0.1)
    with pytest.raises(mj.ModelError, match="strictly concave in the action"):
        bounds.horizon(GAUSS, epsilon=0.2, params={"cost": -1.0})


def test_data_in_any_form_gives_one_answer_that_prints():
    flips = [1, 0, 1, 1, 0, 1, 1]
    forms = [flips, np.array(flips, bool), jnp.array(flips, float), pd.Series(flips), Counter(flips)]
    found = [bounds.theorem_1(COIN, form, epsilon=0.1) for form in forms]
    found += [bounds.theorem_1(COIN, counts=c, epsilon=0.1) for c in ([2, 5], pd.Series(flips).value_counts())]
    assert len(set(map(repr, found))) == 1
    assert f"exact log odds  {found[0].log_odds:.6g}" in repr(found[0])
    assert "log odds" not in repr(bounds.theorem_1(COIN, epsilon=0.1))


def test_a_prior_that_is_edited_between_calls_is_read_again():
    prior = [1, 1, 1]
    assert bounds.phi(BINARY, 0.25, prior=prior).value == approx(2 / 3)
    prior[0] = 8
    assert bounds.phi(BINARY, 0.25, prior=prior).value == approx(0.2)


def test_an_action_sets_how_informative_the_data_is():
    model, given = mj.models.effort(), {"outcomes": {4.0: 30}, "epsilon": 0.2}
    low, high = (bounds.proposition_2(model, action=a, **given).details for a in (1.0, 3.0))
    assert low["m"] / high["m"] == approx((high["estimate"] / low["estimate"]) ** 2) != approx(1)
    with pytest.raises(mj.ModelError, match="give the `action`"):
        bounds.proposition_2(model, **given)
    with pytest.raises(mj.ModelError, match="action does not affect"):
        bounds.horizon(model, **given)


def test_example_6_has_no_uniform_constant_but_a_bound_for_each_sample():
    for bound in (bounds.theorem_1, bounds.lemma_1, bounds.diaconis_freedman):
        with pytest.raises(mj.ModelError, match="Example 6"):
            bound(GEOMETRIC, [40], epsilon=0.5)
    found, posterior = bounds.lemma_2(GEOMETRIC, counts=[10, 0, 0, 10], epsilon=0.5, kappa=0.01), stats.beta(21, 31)
    ends = [optimize.brentq(lambda x: posterior.logpdf(0.4) - posterior.logpdf(x) - 10, 0.4, e) for e in (0.01, 0.99)]
    assert found.log_odds == approx(log_odds_between(posterior, *ends, (0, 1)))
    assert 0 < found.log_bound < found.log_odds


def gap(theta, p):
    return jnp.where(jnp.abs(theta) > 0.2, 0.0, -jnp.inf)


def normal_model(law, beliefs):
    return exogenous(lambda theta, a, p: law(theta), beliefs, standard_normal)


REFUSALS = {
    "support has a gap": lambda: bounds.proposition_2(GAUSS, [0.5], epsilon=0.1, prior=gap),
    "strongly concave": lambda: bounds.proposition_2(
        normal_model(lambda theta: dist.Cauchy(theta, 1.0), mj.Interval(-5, 5)), [-3, 3], epsilon=0.1
    ),
    "a known scale": lambda: bounds.corollary_1(BIAS, [1], epsilon=0.1),
    "depends on the data. Give": lambda: bounds.proposition_2(GEOMETRIC, epsilon=0.1),
    "need 1 free": lambda: bounds.diaconis_freedman(COIN, [1], epsilon=0.1),
    r"the probabilities \(0, 1\)": lambda: bounds.diaconis_freedman(BIAS, [0], epsilon=0.1, params={"high": 0.9}),
    "R is infinite": lambda: bounds.lemma_1(BIAS, counts=[99, 1], epsilon=0.1),
    "must not exceed": lambda: bounds.lemma_1(COIN, [1], epsilon=0.1, kappa=0.2),
    "no whole cell": lambda: bounds.phi(BIAS, 1e-9),
    "improper": lambda: bounds.phi(BIAS, 0.1, prior=lambda theta, p: -jnp.log(theta)),
    "no weight": lambda: bounds.phi(BIAS, 0.1, prior=dist.Uniform(2.0, 3.0)),
    "rules this data out": lambda: bounds.markov(CHAIN, [1, 0], epsilon=0.1, prior=[0, 0, 1]),
    "holds a minimiser": lambda: bounds.decay(COIN, among=[0.6]),
    "prior with full support": lambda: bounds.decay(COIN, among=[0.3], prior=[1, 1, 0, 1]),
    "as a list of points": lambda: bounds.decay(COIN, among=mj.Product(x=mj.Finite([0.3]))),
    "needs Finite": lambda: bounds.finite_prior(BIAS, epsilon=0.1),
    "convex set of `actions`": lambda: bounds.horizon(BIAS, epsilon=0.1),
    "at most 2 free": lambda: bounds.phi(normal_model(lambda t: dist.Normal(t.sum()), mj.Box([0] * 3, 1)), 0.1),
    "distinct outcomes": lambda: bounds.lemma_2(GAUSS, np.linspace(0, 1, 30_000), epsilon=0.1),
    "not a Game": lambda: bounds.phi(mj.Game.from_payoffs(np.eye(2), np.eye(2)), 0.1),
    "`epsilon` must be": lambda: bounds.theorem_1(COIN, [1], epsilon=0),
    "`alpha` must be": lambda: bounds.theorem_1(COIN, [1], epsilon=0.1, alpha=1),
    "`probability` must be": lambda: bounds.sample_size(COIN, epsilon=0.1, probability=95),
    "give them as `counts`": lambda: bounds.theorem_1(COIN, [3, 7], epsilon=0.1),
    "each of the 2": lambda: bounds.theorem_1(COIN, counts=[1, 2, 3], epsilon=0.1),
    "whole numbers": lambda: bounds.theorem_1(COIN, counts=[0.3, 0.7], epsilon=0.1),
    "negative": lambda: bounds.theorem_1(COIN, counts=[-1, 2], epsilon=0.1),
    "not both": lambda: bounds.theorem_1(COIN, [1], counts=[1, 2], epsilon=0.1),
    "from 1 to": lambda: bounds.theorem_1(COIN, [], epsilon=0.1),
    "NaN": lambda: bounds.proposition_2(GAUSS, [0.0, np.nan], epsilon=0.1),
    "has shape": lambda: bounds.proposition_2(GAUSS, [[0.0, 1.0]], epsilon=0.1),
    "`perceived`": lambda: bounds.theorem_1(BIAS, [1], epsilon=0.1, params={"high": 1.2}),
    "each from 0 to 1": lambda: bounds.markov(CHAIN, [1, 2], epsilon=0.1),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_refusal_names_its_cause(cause):
    with pytest.raises(mj.ModelError, match=cause):
        REFUSALS[cause]()
