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
