"""Means over the posterior against closed forms and SciPy's integrals, and draws against the models' own tables."""

import gc
import tracemalloc

import numpy as np
import pytest
from helpers.calibration import Calibration
from helpers.sweeps import examples, only
from helpers.world import EVERY_MODEL, LAYERED, World, at
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit, ndtr

from emdsl.numerics import quantiles
from emdsl.numerics.expectations import mixture_quantile, normal_mean
from emdsl.rows.handling import marked, take

MODELS = {name: text for name, text in (EVERY_MODEL | LAYERED).items() if not name.startswith("clusters_")}
ONE_OF_EACH_KIND = [
    *("t_mixture", "multivariate_normal", "random_slopes", "two_parameter_logistic", "poisson_hmm", "local_trend"),
    *("tobit", "nested_logistic", "crossed_intercepts", "bayesian_regression", "panel_frontier"),
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", only(ONE_OF_EACH_KIND, MODELS))
@pytest.mark.slow
def test_draws_and_forecasts_are_calibrated(name):
    with np.errstate(all="ignore"):
        world = World(MODELS[name], count=60, gaps=True, spread=0.4, group_size=6)
        rows = take(world.rows, np.arange(6)) if world.rows.first is None else marked(world.rows, np.arange(60) < 12)
        Calibration(world.fitted, rows, 100 if world.ir.is_one_unit else 200).check_ranks()
        if world.ir.is_series:
            Calibration(world.fitted, rows, 60, seed=1).check_forecasts()


def test_the_check_of_calibration_notices_latents_that_are_drawn_apart(monkeypatch):
    world = World(EVERY_MODEL["random_slopes"], count=60, spread=0.4, group_size=6)
    apart = lambda covariance, scores: np.sqrt(np.einsum("ii...->i...", covariance)) * scores  # noqa: E731
    monkeypatch.setattr("emdsl.derive.elimination.normal.blocks.correlated", apart)
    with pytest.raises(AssertionError, match="the ranks of sum"):
        Calibration(world.fitted, marked(world.rows, np.arange(60) < 12), 400).check_ranks()


@examples(10)
@given(st.floats(0.05, 50), st.floats(0.1, 10), st.floats(-4, 4))
def test_quantiles_are_scipys(a, b, z):
    pairs = [
        (quantiles.gamma(np.array([z]), a, b), stats.gamma(a, scale=1 / b), 1e-9),
        (quantiles.beta(np.array([z]), a, b), stats.beta(a, b), 1e-7),
        (
            quantiles.positive_normal(np.array([z]), a, 3 - b),
            stats.truncnorm((b - 3) * a**0.5, np.inf, 3 - b, a**-0.5),
            1e-5,
        ),
    ]
    for value, law, tolerance in pairs:
        assert value[0] == pytest.approx(law.ppf(ndtr(z)), rel=tolerance)
    value = quantiles.generalised_inverse_gaussian(np.array([z]), np.array(b - 3), np.array(a), np.array(b))
    assert stats.geninvgauss(b - 3, (a * b) ** 0.5, scale=(b / a) ** 0.5).cdf(value[0]) == pytest.approx(
        ndtr(z), abs=2e-3
    )


def test_a_normal_that_is_cut_off_far_in_its_tail_is_exponential():
    z = np.array([-2.0, 0, 3])
    assert quantiles.positive_normal(z, 1e-100, -2e100) == pytest.approx(stats.expon.ppf(ndtr(z)) / 2)


def test_means_of_functions_of_normal_scores():
    spreads = np.array([0.1, 1, 4, 8])
    means = normal_mean(lambda at, z: expit(1 + spreads[at] * z[0]), 1, 4)
    assert means == pytest.approx([stats.norm.expect(lambda z, s=s: expit(1 + s * z)) for s in spreads], abs=2e-4)
    assert normal_mean(lambda at, z: np.exp(z.sum(0) / 4), 6, 1) == pytest.approx(np.exp(6 / 32), rel=2e-3)


def test_quantiles_of_a_mixture():
    weights, means, deviations = np.array([[[0.3], [0.7]], [[-2], [5]], [[1], [0.5]]])
    end = mixture_quantile(0.025, weights, means, deviations)
    assert (weights * stats.norm.cdf(end, means, deviations)).sum() == pytest.approx(0.025)


GROUP = np.repeat(np.arange(6), 3)
Y = np.exp(np.sin(np.arange(18)) + GROUP / 3)


@pytest.mark.parametrize("nu", [0.7, 1.2, 4])
def test_a_mean_life_is_averaged_over_its_frailty(nu):
    text = "param nu : positive\nlatent w per g ~ Gamma(nu, rate=nu)\nobserved y ~ Exponential(rate=w)"
    columns = at(text, {"g": GROUP, "y": Y}, nu=nu).predict({"g": GROUP, "y": Y}, fitted=True)
    assert columns["y_mean"] == pytest.approx((nu + np.bincount(GROUP, Y))[GROUP] / (nu + 2), rel=1e-5)
    assert columns["y_prior_mean"][0] == pytest.approx(nu / (nu - 1) if nu > 1 else np.inf, rel=1e-4)


def test_a_log_normal_mean_counts_the_posterior_variance():
    text = "param t : positive\nlatent u per g ~ Normal(0, var=t)\nobserved y ~ LogNormal(u, var=2)"
    columns = at(text, {"g": GROUP, "y": Y}, t=1.5).predict({"g": GROUP, "y": Y}, fitted=True)
    variance = 1 / (1 / 1.5 + 3 / 2)
    assert columns["y_mean"] == pytest.approx(np.exp(variance * (np.bincount(GROUP, np.log(Y)) + 1) / 2 + 1)[GROUP])
    assert columns["y_prior_mean"] == pytest.approx(np.exp(1.75))


def test_crossed_effects_are_averaged_with_their_covariance():
    text = "param t : positive\nlatent u per g ~ Normal(0, var=t)\nlatent w per h ~ Normal(0, var=1)\n"
    table = {"g": GROUP, "h": np.arange(18) % 4, "y": Y}
    design = np.c_[np.eye(6)[GROUP], np.eye(4)[table["h"]]]
    spread = design @ np.linalg.inv(design.T @ design + np.diag([0.5] * 6 + [1] * 4)) @ design.T
    columns = at(text + "observed y ~ LogNormal(u + w, var=1)", table, t=2).predict(table, fitted=True)
    assert columns["y_mean"] == pytest.approx(np.exp(spread @ np.log(Y) + (spread.diagonal() + 1) / 2))


def test_an_autoregression_is_forecast_exactly():
    text = "param c[2] : real\nobserved y ~ Normal(1 + c[1] * previous(y) + c[2] * previous(y, 2), sd=2)"
    columns = at(text, {"y": Y}, c=[0.5, 0.3]).predict({"y": Y}, ahead=30)
    means, weights = list(Y[-2:]), [0, 1]
    for _ in range(30):
        means.append(1 + 0.5 * means[-1] + 0.3 * means[-2])
        weights.append(0.5 * weights[-1] + 0.3 * weights[-2])
    assert columns["y_mean"][18:] == pytest.approx(means[2:])
    reach = stats.norm.ppf(0.975) * 2 * np.sqrt(np.cumsum(np.square(weights[1:-1])))
    assert columns["y_upper"][18:] == pytest.approx(means[2:] + reach)


def test_a_vector_autoregression_is_forecast_exactly():
    text = "param A[2, 2] : real\nparam S[2, 2] : covariance\nobserved y[2] ~ MvNormal(A @ previous(y), S)"
    table, A, S = {"y1": Y, "y2": Y[::-1]}, np.array([[0.5, 0.2], [-0.3, 0.8]]), np.array([[1, 0.6], [0.6, 2]])
    columns, mean, spread = at(text, table, A=A, S=S).predict(table, ahead=4), np.array([Y[-1], Y[0]]), 0 * S
    for _ in range(4):
        mean, spread = A @ mean, A @ spread @ A.T + S
    assert columns["y2_lower"][-1] == pytest.approx(stats.norm.ppf(0.025, mean[1], spread[1, 1] ** 0.5))


def test_a_panels_forecast_counts_what_is_unknown_of_each_firm():
    text = "param t : positive\nlatent u per g ~ Normal(0, var=t)\nobserved y ~ Normal(u + previous(y) / 2, var=1)"
    columns = at(text, {"g": GROUP, "y": Y}, t=4).predict({"g": GROUP, "y": Y}, ahead=2)
    steps, variance = Y.reshape(6, 3), 1 / (1 / 4 + 2)
    effect = variance * (steps[:, 1:] - steps[:, :-1] / 2).sum(1)
    assert columns["y_upper"][18::2] == pytest.approx(
        stats.norm.ppf(0.975, effect + steps[:, -1] / 2, (1 + variance) ** 0.5)
    )
    second = stats.norm(1.5 * effect + steps[:, -1] / 4, (1.25 + 2.25 * variance) ** 0.5)
    assert columns["y_mean"][19::2] == pytest.approx(second.mean(), abs=0.03)
    assert columns["y_upper"][19::2] == pytest.approx(second.ppf(0.975), abs=0.08)


@pytest.mark.parametrize(
    "text",
    [
        "latent u per g ~ Normal(0, sd=s)\nobserved y ~ Normal(u + previous(y) / 2, sd=s)",
        "latent u per g ~ Normal(0, sd=s)\nobserved y ~ Normal(u + logistic(previous(y)), sd=s)",
        "latent z per g ~ Markov([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]])\nobserved y ~ Laplace(z, scale=s)",
    ],
)
@pytest.mark.slow
def test_paths_leave_no_arrays_for_the_collector(text):
    table = {"g": np.repeat(np.arange(20), 5), "y": np.random.default_rng(0).normal(size=100)}
    fit = at(f"param s : positive\n{text}", table, s=1)
    fit.predict(table, ahead=2)
    gc.disable()
    tracemalloc.start()
    try:
        fit.predict(table, ahead=3)
        left, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert left < 8e6  # the paths themselves take 25 MB
