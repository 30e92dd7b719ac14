from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close, assert_solves, column
from paper_values import CASES
from scipy.optimize import brentq

import misspec_jax as mj

WRT = {"Delta": "misperception", "lambda_E": "lambda_E", "delta": "delta", "c": "c", "kappa": "kappa"}
REGION = {"kappa": (3, 6), "c": (1, 2), "lambda_E": (0.8, 1.2), "delta": (0, 1), "productivity": (1.2, 1.8)}


@cache
def built(preset="linear_quadratic", groups=1, **options):
    return mj.models.assessment(preset=preset, **options, **({"productivity": np.ones(groups)} if groups > 1 else {}))


def from_case(name, **options):
    given = CASES[name]["inputs"]
    groups, power = len(given["shares"]), given["kappa_form"] == "log"
    params = {key: given[key] for key in ("lambda_E", "lambda_A", "delta", "c", "kappa", *["gamma"] * power)}
    params |= dict(zip(("min_belief", "max_belief"), given["box"], strict=True))
    params |= {"productivity": np.squeeze(given["beta_star"]), "misperception": np.squeeze(given.get("Delta", 0.0))}
    model = built("power" if power else "linear_quadratic", groups, **options)
    return model, params | ({"shares": given["shares"]} if groups > 1 else {}), CASES[name]["expected"]


linear = built("linear_quadratic", 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [name for name, case in CASES.items() if "d_beta" in case["expected"].get("equilibria", [{}])[0]]
)
def test_equilibria_and_their_derivatives(name):
    model, params, expected = from_case(name)
    table = mj.statics(model, params, of="belief", wrt=list(WRT.values()))
    assert table.status == mj.Status.OK and len(table.equilibria) == len(expected["equilibria"])
    for k, (found, known) in enumerate(zip(table.equilibria, expected["equilibria"], strict=True)):
        assert_close(np.append(found.belief, found.action), [*known["beta"], known["h"]])
        assert (found.stability, found.self_confirming) == (1 if known["stable"] else -1, known["self_confirming"])
        assert_close(found.divergence, known["kl"])
        assert_close(table.derivatives.loc[k], np.column_stack([known["d_beta"][x] for x in WRT]), 1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["el_lq_fold", "el_power_fold"])
def test_three_equilibria_exactly_between_the_corner_and_the_fold(name):
    model, params, expected = from_case(name)
    corner, fold = mj.trace(model, "misperception", (-0.2, 0.7), params).events
    assert (corner.kind, fold.kind) == ("corner", "fold")
    assert_close([corner.value, fold.value], [expected["Delta_corner"], expected["Delta_fold"]])
    assert_close([fold.equilibrium.belief, fold.equilibrium.action], [expected["beta_fold"], expected["h_fold"]])
    near = [x.value + side * 1e-8 for x in (corner, fold) for side in (-1, 1)]
    results = [mj.solve(model, params | {"misperception": x}) for x in near]
    assert [(len(found), int(found.status)) for found in results] == [(1, 0), (3, 0), (3, 0), (1, 0)]


def test_assessment_on_its_bounds():
    model, params, expected = from_case("el_lq_h_clipped")
    assert_close(assert_solves(model, [expected["h"]], params)[0].belief, expected["beta"][0])
    model, params, expected = from_case("el_power_no_assessment")
    assert abs(model.best_assessment(1.0, params) - expected["h"]) < 1e-8


def test_slopes_of_the_belief_map_and_of_output():
    model, params, expected = from_case("el_lq_slopes")
    p = {name: jnp.asarray(x) for name, x in (model.params | params).items()}

    def fit(beta):
        h = model.best_assessment(beta, params)
        return mj.argmax(
            lambda x: -((model.perceived(x, h, p).loc - model.truth(h, p).loc) ** 2), mj.Interval(0.2, 2.5)
        )

    slopes = jax.jit(
        lambda b: (
            jax.jacfwd(fit)(b),
            jax.jacfwd(lambda x: model.perceived(x, model.best_assessment(b, params), p).loc)(b),
        )
    )
    table = mj.statics(model, params, of="belief", wrt=list(WRT.values()))
    for k, known in enumerate(expected["equilibria"], 1):
        assert_close(slopes(known["beta"]), [known["psi_slope"], known["R_beta"]], 1e-8)
        assert_close(table.derivatives.loc[(k, "belief"), "c"], known["dbeta_dc"], 1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["el_prop1", "el_prop1_no_effort_reward", "el_prop2_counterexample"])
def test_group_outcomes_and_disparities(name):
    model, params, expected = from_case(name)
    names = {"beta": "belief", "h": "assessment", "welfare": "worker_welfare"}
    groups = [{"misperception": CASES[name]["inputs"][f"Delta_{group}"]} for group in "mw"]
    for group, own in zip("mw", groups, strict=True):
        found = model.outcomes(mj.solve(model, params | own)[-1], params | own)
        for key in expected[group].keys() - {"welfare_with_perceived_cost"}:
            assert_close(found[names.get(key, key)], expected[group][key])
    at = {key: float(params[key]) for key in expected["d_gap"]}
    slopes = jax.jacfwd(lambda p: model.disparities(*groups, params | p))(at)
    for parameter, gaps in expected["d_gap"].items():
        assert_close([slopes[names.get(key, key)][parameter] for key in gaps], list(gaps.values()), 1e-8)


def test_a_blind_evaluator_sees_one_pooled_worker():
    model, params, expected = from_case("el_blind_heterogeneous", policy="blind")
    assert_close(column(mj.solve(model, params), "belief"), expected["beta"])
    pooled = {"productivity": expected["beta_star_effective"], "misperception": 0.05}
    assert_close(column(mj.solve(linear, pooled), "belief"), expected["beta"])


def test_first_order_misspecification_distorts_more():
    model, params, expected = from_case("el_first_order", misspecification="first_order")
    for known in expected["by_Delta"]:
        found, baseline = (mj.solve(x, params | {"misperception": known["Delta"]})[-1] for x in (model, linear))
        assert_close([found.belief, found.action], [known["beta_first_order"], known["h_first_order"]])
        assert_close((found.belief - 1.5) / (baseline.belief - 1.5), known["distortion_ratio"], 1e-8)


@pytest.mark.slow
def test_double_misspecification_has_the_same_equilibria():
    found, known = mj.solve(built(misspecification="double")), CASES["el_lq_three"]["expected"]["equilibria"]
    assert_close(column(found, "belief"), [x["beta"][0] for x in known])
    assert_close([x.action["assessment"] for x in found], [x["h"] for x in known])


@pytest.mark.slow
def test_a_market_with_its_own_prior_and_the_voters_payoff():
    model = mj.models.assessment(lambda_A=0, misperception=-0.1, market_misperception=0.05, ability=3.0)
    (found,) = mj.solve(model)
    h, seen = float(found.action), model.outcomes(found, {})
    assert_close(seen["market_belief"], np.sqrt(1.5**2 - 0.05 * 1.5 / h))
    assert_close(seen["voter_payoff"], -0.05 - 0.4 * h * (seen["market_belief"] ** 2 - 1.5**2) / 1.5)


def test_theorem_1_on_random_parameters():
    rng = np.random.default_rng(0)
    points = {name: rng.uniform(*ends, 500) for name, ends in (REGION | {"misperception": (-0.3, 0.2)}).items()}
    data = mj.sweep(linear, points=points)
    under, listed = data.misperception < 0, data.belief.notnull()
    assert (data.status == 0).all() and (data["count"] % 2 == 1).all() and (data["count"][under] == 1).all()
    assert (data["count"] == 3).any()
    assert ((data.belief > data.productivity) == under).where(listed, True).all()
    assert (data.stability == (-1) ** data.equilibrium).where(listed, True).all()
    assert (data.self_confirming == ((data.belief > 0.2) & (data.belief < 2.5))).where(listed, True).all()


def distortion(found, p):
    return jnp.abs(found.belief - p["productivity"])


def is_stable_and_interior(found):
    return (found.stability == 1) & found.self_confirming


@pytest.mark.parametrize("side", [1, -1])
def test_theorem_2_by_autodiff(side):
    region = REGION | {"misperception": sorted([side * 0.01, side * 0.15]), "productivity": (1.2, 1.8)}
    seen = mj.signs(linear, region, of=distortion, where=is_stable_and_interior, points=128)
    wanted = {"misperception": side, "lambda_E": -1, "delta": -1, "c": 1, "kappa": 1}
    assert all(seen.holds("distortion", name, sign) for name, sign in wanted.items())


def test_theorem_2_in_the_weak_set_order_and_proposition_1():
    rng = np.random.default_rng(1)
    for _ in range(10):
        p = {name: rng.uniform(*ends) for name, ends in (REGION | {"misperception": (0.005, 0.15)}).items()}
        assert mj.compare(linear, p, p | {"misperception": 1.2 * p["misperception"]}, of=distortion).rises
        assert mj.compare(linear, p, p | {"kappa": 0.8 * p["kappa"]}, of=distortion).falls
        gap = linear.disparities({"misperception": 0.01}, {"misperception": -p["misperception"]}, p)
        assert min(gap["belief"], gap["assessment"]) > 0 and gap["perceived_effort"] > gap["true_effort"] > 0


def test_theorem_3_as_corrected():
    model, rng = built("linear_quadratic", 3), np.random.default_rng(2)
    for _ in range(8):
        errors, true = rng.uniform(0.002, 0.02, 3) * [1, -1, 1], rng.uniform(1.2, 1.8, 3)
        p = {"misperception": errors, "productivity": true, "shares": rng.dirichlet([5, 5, 5])}
        table = mj.statics(model, p, of="belief", wrt=list(WRT.values()))
        (found,), slopes = table.equilibria, table.derivatives.to_numpy()
        assert (
            found.stability == 1 and found.self_confirming and (np.sign(true - found.belief) == np.sign(errors)).all()
        )
        assert (np.diag(slopes) < 0).all() and (slopes[:, :3] != 0).all()
        assert (np.sign(slopes[:, 3]) == np.sign(errors)).all()


def test_primitives_of_ones_own():
    model = mj.models.assessment(
        output=lambda a, beta, p: beta * jnp.log1p(a),
        evaluator_value=lambda a, beta, p: p["stake"] * beta * a,
        market_value=lambda a, beta, p: a,
        extra_params={"stake": 2.0},
        misperception=-0.1,
        single_peaked=True,
    )

    def effort(h, beta):
        return (np.sqrt(1 + 4 * h * beta / 1.5) - 1) / 2

    def best(beta):
        return brentq(lambda h: 2 * beta**2 / 1.5 / (1 + 2 * effort(h, beta)) - 4 * h, 0, 2, xtol=1e-15)

    def misfit(beta):
        return -0.1 + beta * np.log1p(effort(best(beta), beta)) - 1.5 * np.log1p(effort(best(beta), 1.5))

    belief = brentq(misfit, 1.5, 2.5, xtol=1e-15)
    (found,) = assert_solves(model, [best(belief)])
    assert_close(model.outcomes(found, {})["reward"], -0.1 + effort(best(belief), belief))
    holds = model.assumptions()["holds"]
    assert list(holds.index[~holds]) == ["3(ii)", "4(i)", "4(ii)", "5"]


@pytest.mark.thorough
def test_the_power_preset_meets_every_assumption_unless_gamma_is_below_2():
    model = built("power", 1)
    assert model.assumptions()["holds"].all()
    holds = model.assumptions({"gamma": 1.5, "kappa": 2.0})["holds"]
    assert not holds["4(i)"] and not holds["1(iii)"] and holds["5"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(preset="cubic"), "Unknown preset"),
        (dict(policy="colour_blind"), "Did you mean 'blind'"),
        (dict(shares=[0.5, 0.6]), "sum to 1"),
        (dict(shares=[0.5, 0.5], productivity=[1, 2, 3]), "an entry for each group"),
        (dict(groups=["m", "w"]), "a name for each"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(mj.ModelError, match=message):
        mj.models.assessment(**options)
