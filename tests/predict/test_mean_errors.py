"""Errors of fitted values against R's glm and glmmTMB and closed forms, and the deviations of latents."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers.world import DATA, at, bundled, parsed
from scipy import stats

import emdsl
from emdsl.predict import groups, mean_errors

pytestmark = pytest.mark.filterwarnings("ignore:.*(no column|taken as new)")
LINE = "param a : real\nparam b[P] : real\n"
FIGURES = ("se", "lower", "upper")


def uncorrected(fit):
    """Returns the fit with the errors of maximum likelihood, as glmmTMB has them."""
    return emdsl.Fit(fit._compiler, replace(fit._record, small_sample={}), fit._bound)


def test_a_poisson_regression_is_glms_from_a_saved_fit_and_in_blocks(tmp_path, monkeypatch):
    data = pd.read_csv(DATA / "warpbreaks.csv")
    model = parsed(LINE + "data x[P] from wool*tension\nobserved breaks ~ Poisson(exp(a + b @ x))")
    model.fit(data, se=True).save(tmp_path / "fit.json")
    monkeypatch.setattr(mean_errors, "HELD", 100)
    table = emdsl.load_fit(tmp_path / "fit.json").predict(data, fitted=True)
    assert [table[f"breaks_mean_{key}"][0] for key in FIGURES] == pytest.approx([2.224994, 40.40127, 49.13701], 1e-3)
    assert table["breaks_mean_se"] == pytest.approx(np.sqrt(table["breaks_mean"] / 9), 1e-3)
    monkeypatch.setattr(mean_errors, "MANY_PARAMETERS", 5)
    monkeypatch.setattr(mean_errors, "MOST_SLOPES", 300)
    with pytest.warns(UserWarning, match="Predict up to 50 rows at a time"):
        assert np.isnan(emdsl.load_fit(tmp_path / "fit.json").predict(data, fitted=True)["breaks_mean_se"]).all()
    assert "breaks_mean_se" not in model.fit(data).predict(data, fitted=True)


def test_a_fitted_group_counts_its_effects_and_a_new_one_does_not():
    data = pd.read_csv(DATA / "sleepstudy.csv")
    fit = uncorrected(bundled("random_slopes").fit(data, se=True, restarts=1))
    assert fit.predict(data, fitted=True)["y_mean_se"][[0, 9, 94]] == pytest.approx([12.94513, 14.2689, 7.887724], 1e-3)
    assert fit.predict(data[["t"]], fitted=True)["y_mean_se"][[0, 9]] == pytest.approx([6.632278, 14.21663], 1e-3)
    recalled = pickle.loads(pickle.dumps(fit)).predict(data[["subject", "t"]], fitted=True)
    assert recalled["y_mean_se"][[0, 9, 94]] == pytest.approx([12.94513, 14.2689, 7.887724], 1e-3)


def test_a_fit_that_is_too_large_for_its_groups_slopes_says_so(monkeypatch):
    monkeypatch.setattr(groups, "MOST_SLOPES", 100)
    data = pd.read_csv(DATA / "sleepstudy.csv")
    with pytest.warns(UserWarning, match="may be too large"):
        bundled("random_slopes").fit(data, se=True, restarts=1).predict(data[["subject", "t"]], fitted=True)


def test_a_forecast_counts_the_parameters():
    flow = pd.read_csv(DATA / "nile.csv")[["flow"]][:30]
    model = parsed(
        "param a : real\nparam b : real\nparam v : positive\nobserved y ~ Normal(a + b * previous(y), var=v)"
    )
    table, plain = (uncorrected(model.fit(flow, se=se, restarts=1)).predict(flow, ahead=2) for se in (True, False))
    y = flow.flow.to_numpy()
    design = np.c_[np.ones(29), y[:-1]]
    (a, b), (squares,), *_ = np.linalg.lstsq(design, y[1:])
    slopes = np.array([[1, y[-1]], [1 + b, a + 2 * b * y[-1]]])
    errors = np.sqrt(np.diag(slopes @ np.linalg.inv(design.T @ design) @ slopes.T) * squares / 29)
    assert table["y_mean_se"][-2:] == pytest.approx(errors, 1e-3)
    noise, doubt = plain["y_upper"] - plain["y_mean"], table["y_mean_upper"] - table["y_mean"]
    assert (table["y_mean"] - table["y_lower"])[-2:] == pytest.approx(np.hypot(noise, doubt)[-2:], 1e-3)


def test_a_mean_keeps_to_its_trials_and_one_at_infinity_has_a_reason():
    data = pd.DataFrame({"g": [1, 2, 3], "n": [4, 9, 5], "y": [3, 4, 5]})
    fit = parsed(LINE + "data n\ndata x[P] from factor(g)\nobserved y ~ Binomial(n, logistic(a + b @ x))").fit(
        data, se=True
    )
    with pytest.warns(UserWarning, match="an estimate that is infinite"):
        table = fit.predict(data, fitted=True)
    ends = stats.logistic.cdf(np.log(3) + stats.norm.ppf([0.025, 0.975]) * np.sqrt(4 / 3))
    assert [table[f"y_mean_{key}"][0] for key in FIGURES] == pytest.approx([np.sqrt(3 / 4), *4 * ends], 1e-3)
    assert np.isnan(table["y_mean_se"][2])


def test_factor_scores_have_lavaans_deviations():
    data = pd.read_csv(DATA / "holzinger.csv").iloc[:, 3:]
    scores = bundled("confirmatory_factors").fit(data, restarts=1).predict(data)
    assert [scores[f"f_{at}_sd"][0] for at in (1, 2, 3)] == pytest.approx([0.5277076, 0.3350918, 0.5289416], 1e-4)


@pytest.mark.parametrize(
    ("lines", "posterior"),
    [
        ("h ~ Gamma(a, rate=2)\nobserved y ~ Poisson(h)", stats.gamma(3 + 4, scale=1 / 3)),
        ("h ~ Beta(a, 2)\nobserved y ~ Binomial(9, h)", stats.beta(3 + 4, 2 + 5)),
        ("h ~ InverseGamma(a, scale=2)\nobserved y ~ Normal(0, var=h)", stats.invgamma(3.5, scale=2 + 8)),
        ("h ~ Exponential(rate=a)\nobserved y ~ Normal(h, sd=1)", stats.truncnorm(-1, np.inf, 1)),
        ("h ~ Normal(a + 1e9, sd=1)\nobserved y ~ Normal(h - 1e9, sd=1)", stats.norm(0, 0.5**0.5)),
    ],
)
def test_every_continuous_latent_has_its_deviation(lines, posterior):
    data = {"y": np.array([4.0, 1, 2])}
    assert at(f"param a : positive\nlatent {lines}", data, a=3).predict(data)["h_sd"][0] == pytest.approx(
        posterior.std()
    )


RNG = np.random.default_rng(0)
X, GROUPS = RNG.normal(size=60), np.repeat(np.arange(10), 6)


def test_a_new_group_beside_flat_coefficients_gets_the_error_of_least_squares():
    text = """param s : positive\ndata x\nlatent b[p in 2] once ~ Normal(0, sd=inf)\nlatent u per g ~ Normal(0, sd=2)
observed y ~ Normal(b[1] + b[2] * x + u, var=s)"""
    fit = parsed(text).fit({"g": GROUPS, "x": X, "y": X + 2 * np.sin(GROUPS) + np.cos(np.arange(60))}, se=True)
    design, covariance = np.c_[np.ones(60), X], 4 * (GROUPS[:, None] == GROUPS) + fit.params["s"] * np.eye(60)
    variance = [1, 3] @ np.linalg.solve(design.T @ np.linalg.solve(covariance, design), [1, 3])
    assert fit.predict({"g": [99], "x": [3]}, fitted=True)["y_mean_se"] == pytest.approx(variance**0.5, 1e-3)


@pytest.mark.parametrize("law", ["Normal(m[z] + w * x, sd=1)", "Poisson(exp(m[z] + w * x))"])
def test_a_rows_own_class_adds_nothing_to_the_error_of_its_mean(law):
    text = f"param m[2] : real\ndata x\nlatent z ~ Categorical([0.5, 0.5])\n{{}}\nobserved y ~ {law}"
    table = dict(parsed(text.format("const w = 0.4")).sample({"m": [0, 3]}, data={"x": np.tile(X, 5)}))
    fits = (parsed(text.format(w)).fit(table, se=True) for w in ("param w : real", "latent w once ~ Normal(0, sd=9)"))
    as_parameter, as_latent = (uncorrected(fit).predict({"x": [2]}, fitted=True)["y_mean_se"] for fit in fits)
    assert as_latent == pytest.approx(as_parameter, 0.02)


@pytest.mark.parametrize("law", ["Normal([0, 1][z], var=v)", "Cases(z, Normal(0, var=v), Normal(1, var=v))"])
def test_the_class_of_a_group_adds_its_posterior_variance(law):
    table = {"g": GROUPS, "y": 0.5 + X - X.reshape(10, 6).mean(1)[GROUPS]}  # each group lies halfway
    fit = parsed(f"param v : positive\nlatent z per g ~ Categorical([0.5, 0.5])\nobserved y ~ {law}").fit(
        table, se=True
    )
    assert fit.predict(table, fitted=True)["y_mean_se"] == pytest.approx(0.5)


def test_a_covariate_with_a_law_tells_nothing_of_a_group_and_adds_no_variance():
    text = "param b : real\n{}\nlatent u per g ~ Normal(0, sd=1)\nobserved y ~ Normal(u + b * x, sd=1)"
    table = {"g": GROUPS, "x": X, "y": 2 * X + np.sin(GROUPS) + np.cos(np.arange(60))}
    given, with_law = (parsed(text.format(x)).fit(table, se=True) for x in ("data x", "observed x ~ Normal(1, sd=1)"))
    expected = given.predict({"g": [99, 0], "x": [3, 1]}, fitted=True)["y_mean_se"]
    assert with_law.predict({"g": [99, 0], "x": [3, np.nan]}, fitted=True)["y_mean_se"] == pytest.approx(expected, 1e-3)


def test_a_row_whose_class_is_plain_has_the_error_of_that_class_effect():
    text = """param v : positive\nlatent z ~ Categorical([0.5, 0.5])\nlatent u[k in 2] per g ~ Normal(0, sd=1)
observed y ~ Normal([0, 50][z] + u[z], var=v)"""
    table = {"g": GROUPS, "y": np.tile([0, 0, 0, 0, 0, 50], 10) + X}
    fit = parsed(text).fit(table, se=True)
    predicted = fit.predict(table, fitted=True)
    assert predicted["y_mean_se"][[0, 5]] == pytest.approx((1 + np.array([5, 1]) / fit.params["v"]) ** -0.5, 0.02)
