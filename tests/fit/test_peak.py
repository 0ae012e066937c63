"""The curvature at a maximum, and the effort that a search spends once it knows that."""

import numpy as np
import pytest
from scipy import special, stats

import emdsl

REGRESSION = "param a : real\nparam b[P] : real\ndata x[P]\n"
LOGISTIC = REGRESSION + "observed y ~ Bernoulli(logistic(a + b @ x))"
MIXED = REGRESSION + "param v : positive\nlatent u per g ~ Normal(0, var=v)\nobserved y ~ Normal(a + b @ x + u, var=1)"


@pytest.mark.parametrize("seed", range(4))
def test_a_concave_likelihood_needs_one_start_and_has_the_textbooks_errors(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(300, 3)) * 10.0 ** rng.integers(-3, 4, 3)
    y = rng.random(300) < special.expit(x @ (1 / x.std(0)) / 2)
    fit = emdsl.parse(LOGISTIC).fit({"x": x, "y": 1 * y}, se=True)
    design = np.c_[np.ones(300), x]
    p = special.expit(design @ np.r_[fit.params["a"], fit.params["b"]])
    covariance = np.linalg.inv(design.T * (p * (1 - p)) @ design)
    assert fit.starts["tried"] == 1 and fit.starts["moves"] == 0
    assert (y - p) @ design @ covariance @ design.T @ (y - p) < 1e-9
    assert np.r_[fit.se["a"], fit.se["b"]] == pytest.approx(np.sqrt(covariance.diagonal()), rel=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_a_ridge_is_never_taken_for_a_regular_maximum(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(200, 2))
    table = {"x": np.c_[x, x @ rng.normal(size=2)], "g": np.arange(200) // 5}
    table["y"] = x[:, 0] + rng.normal(size=40)[table["g"]] + rng.normal(size=200)
    fit = emdsl.parse(MIXED).fit(table)
    assert fit.n_params == 4 and fit.warnings


def test_a_variance_that_could_be_zero_is_tried_there():
    rng = np.random.default_rng(0)
    x, groups, noise = rng.normal(size=60), np.arange(60) // 6, rng.normal(size=(10, 6))
    y = x + (noise - 0.9 * noise.mean(1, keepdims=True)).ravel()
    fit = emdsl.parse(MIXED).fit({"x": x, "g": groups, "y": y})
    residuals = y - np.polyval(np.polyfit(x, y, 1), x)
    assert fit.loglik == pytest.approx(stats.norm.logpdf(residuals).sum(), abs=1e-5)


def test_a_second_mode_that_opens_during_the_fit_gets_its_nodes():
    rng = np.random.default_rng(0)
    y = rng.normal(0.5, 1, 80) ** 2 + rng.normal(0, 0.2, 80)
    text = "param m : real init 4\nlatent u ~ Normal(m, sd=1)\nobserved y ~ Normal(u^2, sd=0.2)"
    fit, u = emdsl.parse(text).fit({"y": y}, restarts=1), np.linspace(-8, 8, 16001)[:, None]
    joint = stats.norm.pdf(u, fit.params["m"]) * stats.norm.pdf(y, u**2, 0.2)
    assert fit.loglik == pytest.approx(np.log(joint.sum(0) * 0.001).sum(), abs=1e-3)
    assert abs(fit.params["m"]) < 1
