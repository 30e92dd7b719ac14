from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close
from paper_values import CASES
from scipy.linalg import block_diag

import misspec_jax as mj

NAMES = {"nu": "precision", "Delta_M": "misperception", "alpha": "loading", "loading": "confounding"}
NAMES |= {"Omega": "error_covariance", "V": "state_covariance"}
HKL = [name for name in CASES if name.startswith("hkl_")]


@cache
def built(learn, **shapes):
    return mj.models.news_bias(
        learn_covariance=learn,
        **{name: np.ones(shape) for name, shape in shapes.items() if "cov" not in name},
        **{name: np.broadcast_to(np.eye(shape[-1]), shape) for name, shape in shapes.items() if "cov" in name},
    )


def from_case(name, learn):
    params = {NAMES[key]: np.array(x, float) for key, x in CASES[name]["inputs"].items()}
    if "precision" in params:  # So that these share a model.
        params = {"loading": np.ones(5), "confounding": np.zeros(5)} | params
    model = built(learn, **{key: x.shape for key, x in sorted(params.items())})
    return model, params | {"bias": np.linspace(-1, 2, model.params["bias"].size).reshape(model.params["bias"].shape)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kind"),
    [(x, kind) for x in HKL for kind in ("known", "learned") if f"{kind}_covariance" in CASES[x]["expected"]],
)
def test_long_run_beliefs_actions_and_welfare(name, kind):
    (model, params), expected = from_case(name, kind == "learned"), CASES[name]["expected"]
    found, known = mj.solve(model, params), expected[f"{kind}_covariance"]
    assert found.status == mj.Status.OK and len(found) == 1 and found[0].stability == 1
    seen = model.outcomes(found[0], params)
    assert_close(seen["bias_error"].ravel(), expected["Delta"])
    assert_close(found[0].action["slopes"], known["weights"])
    assert_close(seen["action_shift"], known["action_shift"])
    assert_close([found[0].divergence, -mj.welfare(model, params).loss[0]], [known["kl"], known["welfare_change"]])
    if kind == "learned":
        np.testing.assert_allclose(found[0].belief["covariance"], known["Sigma_hat"], atol=1e-9)
        assert_close(seen["moderation"], known["delta"])


@pytest.mark.parametrize("name", ["hkl_baseline", "hkl_mixed_signs", "hkl_known_correct_source"])
def test_theorems_2_and_4_by_autodiff(name):
    model, params = from_case(name, True)
    table = mj.statics(model, params, of=[model.outcomes, "loss"], wrt=["misperception", "precision"]).derivatives.loc[
        0
    ]
    rows = {
        "Delta_bar": table.loc["bias_error[4]"],
        "delta*Delta_bar": -table.loc["action_shift"],
        "delta*Delta_bar^2": table.loc["loss"],
    }
    for key, known in CASES[name]["expected"]["derivatives"].items():
        assert_close(rows[key], known["d_Delta_M"] + known["d_nu"], 1e-8)
        assert (rows[key].iloc[len(known["d_Delta_M"]) - 5 :] == 0).all()


def closed_form(errors, precision, learn):
    """The mean shift of the action, by Theorems 1 and 3."""
    nu = precision[: len(errors)]
    mean = nu @ errors / (1 + nu.sum())
    return -mean / (1 + learn * (nu @ errors**2 - mean**2 * (1 + nu.sum())))


@pytest.mark.slow
@pytest.mark.parametrize("learn", [False, True])
def test_second_derivatives_and_the_witnesses_of_ambiguous_signs(learn):
    model = mj.models.news_bias(sources=["a", "b", "c"], misperception={"a": -0.5, "b": -2.0}, learn_covariance=learn)

    def shift(x):
        p = {"misperception": x[:2], "precision": x[2:]}
        return model.outcomes(mj.solve(model, p)[0], p)["action_shift"]

    at = jnp.array([-0.5, -2, 2, 0.5, 3])
    assert_close(jax.hessian(shift)(at), jax.hessian(lambda x: closed_form(x[:2], x[2:], learn))(at), 1e-8)
    seen = mj.signs(model, {"misperception": (-3, -0.1), "precision": (0.2, 4)}, of=model.outcomes, points=32)
    assert seen.holds("bias_error[c]", "misperception[a]", 1) and seen.holds("action_shift", "precision[c]", 0)
    assert seen.holds("action_shift", "misperception[a]", -1) != learn
    for sign in (1, -1):
        witness = seen.witness("action_shift", "precision[a]", sign)
        errors, precision = (jnp.array(witness.params[name]) for name in ("misperception", "precision"))
        assert_close(witness.derivative, jax.grad(closed_form, 1)(errors, precision, learn)[0], 1e-8)
        assert np.sign(witness.derivative) == sign


@pytest.mark.thorough
def test_loadings_confounders_correlated_errors_and_two_issues_together():
    rng, wrong = np.random.default_rng(0), [3, 1]

    def draw():
        blocks = rng.normal(size=(4, 2, 2))
        return dict(
            bias=rng.normal(size=(4, 2)),
            misperception=rng.normal(size=(2, 2)),
            loading=rng.normal(size=4),
            confounding=rng.normal(size=(4, 2, 3)),
            error_covariance=blocks @ blocks.mT + 0.2 * np.eye(2),
            state_covariance=np.cov(rng.normal(size=(2, 6))),
        )

    model = mj.models.news_bias(misspecified=wrong, **draw())
    for p in (draw() for _ in range(5)):
        loadings, shared = np.kron(p["loading"][:, None], np.eye(2)), p["confounding"].reshape(8, 3)
        covariance = (
            block_diag(*p["error_covariance"]) + loadings @ p["state_covariance"] @ loadings.T + shared @ shared.T
        )
        fixed = np.arange(8).reshape(4, 2)[wrong].ravel()
        errors = covariance[:, fixed] @ np.linalg.solve(covariance[np.ix_(fixed, fixed)], p["misperception"].ravel())
        shift = -errors @ np.linalg.solve(covariance, loadings @ p["state_covariance"])
        seen = model.outcomes(mj.solve(model, p)[0], p)
        assert_close(seen["bias_error"].ravel(), errors)
        assert_close(seen["action_shift"], shift)
        assert_close(mj.welfare(model, p).loss[0], shift @ shift)


@pytest.mark.slow
def test_thousands_of_sources_in_very_different_units():
    rng = np.random.default_rng(1)
    wrong, precision, errors = rng.permutation(3000)[:300], 10 ** rng.uniform(-3, 3, 3000), rng.normal(-1, 1, 300)
    model = mj.models.news_bias(
        misspecified=wrong, misperception=errors, precision=precision, bias=rng.normal(size=3000)
    )
    table = mj.statics(
        model, of={"shift": lambda found, p: model.outcomes(found, p)["action_shift"], "loss": "loss"}, wrt="precision"
    )
    shift, slopes = jax.value_and_grad(lambda nu: closed_form(errors, nu[wrong], False))(precision)
    assert table.status == mj.Status.OK
    assert_close(table.values.loc[0], [shift, shift**2])
    np.testing.assert_allclose(table.derivatives.loc[0], [slopes, 2 * shift * slopes], rtol=1e-7, atol=1e-12)
    assert_close(table.equilibria[0].action["slopes"], precision / (1 + precision.sum()), 1e-7)


@pytest.mark.slow
def test_hostile_media_false_polarization_and_fact_checking():
    model = mj.models.news_bias()
    seen, effects = model.outcomes(mj.solve(model)[0], {}), model.fact_checking()
    assert_close(seen["hostility"], [0.5, 1, 3, 7 / 9, 7 / 9])
    assert_close(seen["false_polarization"], (-1 - 3 - 7 / 9) / 3 - (-0.5 - 7 / 9) / 2)
    assert_close(effects.loc["precision[left_blog]"], [1 / 8.75**2, 0])
    assert effects.loc["precision[own]", "welfare"] < 0
    harmless = mj.calibrate(model, {"misperception[left_channel]": (-3, 3)}, targets={"welfare": -1 / 8.75 - 1 / 9})
    assert_close(harmless.params["misperception"], [0.5, -1, -3], 1e-7)


@pytest.mark.parametrize(
    ("pattern", "errors"),
    [
        ("left_shift", [-0.5, -0.5, -0.5, -0.5]),
        ("false_consensus", [-1.5, -0.5, -0.4, 1.5]),
        ("group_asymmetry", [-0.5, -0.5, 0.25, 0.25]),
        ("outgroup_uniformity", [0.5, -0.5, 0, 0]),
    ],
)
def test_patterns_of_misperception(pattern, errors):
    model = mj.models.news_bias(bias=[-3, -1, 0.8, 3, 0], misspecified=range(4), misperception=pattern)
    assert_close(model.params["misperception"], errors)


@pytest.mark.slow
@pytest.mark.parametrize("errors", [{}, {"a": 1.0, "b": -3.0}])
def test_no_source_or_every_source_is_misspecified(errors):
    model = mj.models.news_bias(sources=["a", "b"], misperception=errors)
    assert_close(model.outcomes(mj.solve(model)[0], {})["action_shift"], 2 / 3 * bool(errors))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(misperception={"blog": 1}), "Unknown source 'blog'"),
        (dict(sources=["a", "a"]), "distinct names"),
        (dict(sources=["a", "b"]), "Say which sources"),
        (dict(precision=[1, -1], misperception=[1]), "must be positive"),
        (dict(precision=[1, 1], bias=[1, 2, 3], misperception=[1]), "a row for each"),
        (dict(error_covariance=[[1, 2], [2, 1]], misperception=[1]), "positive definite"),
        (dict(misperception="consensus"), "Did you mean 'false_consensus'"),
        (dict(precison=1), "Did you mean 'precision'"),
    ],
)
def test_bad_inputs(options, message):
    with pytest.raises(mj.ModelError, match=message):
        mj.models.news_bias(**options)
