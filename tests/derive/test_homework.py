"""Thresholds, sums of counts and truncated rows: the textbook's updates, and likelihoods written with SciPy."""

import numpy as np
import pytest
from helpers.world import ZOO, at, bundled, parsed
from scipy import optimize, stats

import emdsl
from emdsl.codegen.numpy.module import load

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 2))
ANSWERS, COUNTS, RATES = 1.0 * (X[:, 0] + RNG.normal(size=60) > 0), RNG.poisson(3, 60), RNG.uniform(0.5, 2, 60)
UTILITY = "param a : real\nlatent u ~ Normal(a, sd=1)\n"
SOURCES = "param r : positive\nlatent s ~ Poisson(r)\nlatent e ~ Poisson(1)\n"


def assert_step(model, data, start, expected):
    """Of plain EM, and of the short code."""
    fit = model.fit(data, init=start, restarts=1, accelerate=False, max_iter=1)
    assert set(fit.updates.values()) == {"closed-form"}
    for params in (fit.params, load(model.source(short=True)).fit(data, start, max_iter=1)[0]):
        for name, value in expected.items():
            np.testing.assert_allclose(params[name], value, 1e-9)


def test_probit_regresses_the_mean_utility():
    mean, side = 0.2 + X @ [0.5, -0.3], 2 * ANSWERS - 1
    utility = mean + side * stats.norm.pdf(mean) / stats.norm.cdf(side * mean)
    a, *b = np.linalg.lstsq(np.c_[np.ones(60), X], utility)[0]
    assert_step(bundled("probit"), {"x": X, "y": ANSWERS}, {"a": 0.2, "b": [0.5, -0.3]}, {"a": a, "b": b})


def test_a_signal_takes_its_share_of_each_count():
    expected = {"lambda": np.mean(COUNTS * 2 / (2 + RATES))}
    assert_step(bundled("poisson_signal"), {"b": RATES, "y": COUNTS}, {"lambda": 2}, expected)


def test_tomography_takes_the_step_of_shepp_and_vardi():
    a, start = np.abs(X) * (X > -0.5), np.array([1.0, 3])
    expected = {"lambda": start * (a.T @ (COUNTS / (a @ start + 0.5))) / a.sum(0)}
    assert_step(parsed(ZOO["tomography"]), {"a": a, "y": COUNTS}, {"lambda": start}, expected)


def test_unseen_zeros_are_missing_data():
    model, y = bundled("truncated_poisson"), COUNTS[COUNTS > 0]
    assert_step(model, {"y": y}, {"lambda": 2}, {"lambda": y.mean() * (1 - np.exp(-2))})
    assert "= (1 − exp(−λ^old)) ∑_n y_n / N" in str(model.derive())
    root = optimize.brentq(lambda rate: rate - y.mean() * (1 - np.exp(-rate)), 1, 9)
    assert model.fit({"y": y}).params["lambda"] == pytest.approx(root, 1e-6)


def test_a_truncated_normal_gets_its_tail_back():
    hidden, tail = 60 * stats.norm.cdf(-1 / 2) / stats.norm.sf(-1 / 2), stats.truncnorm(-np.inf, -1 / 2, 1, 2)
    mu = (RATES.sum() + hidden * tail.mean()) / (60 + hidden)
    squares = ((RATES - mu) ** 2).sum() + hidden * (tail.var() + (tail.mean() - mu) ** 2)
    expected = {"mu": mu, "sigma": np.sqrt(squares / (60 + hidden))}
    assert_step(parsed(ZOO["truncated_normal"]), {"y": RATES}, {"mu": 1, "sigma": 2}, expected)


@pytest.mark.slow
def test_a_default_fit_of_a_truncated_normal_keeps_its_digits_far_from_zero():
    near = parsed(ZOO["truncated_normal"]).fit({"y": RATES})
    far = parsed(ZOO["truncated_normal"].replace("lower=0", "lower=1e8")).fit({"y": 1e8 + RATES})
    assert far.loglik == pytest.approx(near.loglik, abs=1e-4)


def test_bayesian_regression_takes_bishops_step():
    model = parsed(
        "param alpha : positive\nparam beta : positive\ndata x[M]\n"
        "latent w[M] once ~ MvNormal(0, precision=alpha)\nobserved t ~ Normal(w @ x, precision=beta)"
    )
    covariance = np.linalg.inv(2 * np.eye(2) + 3 * X.T @ X)
    mean = 3 * covariance @ X.T @ RATES
    squares = ((RATES - X @ mean) ** 2).sum() + np.trace(X.T @ X @ covariance)
    expected = {"alpha": 2 / (mean @ mean + np.trace(covariance)), "beta": 60 / squares}
    assert_step(model, {"x": X, "t": RATES}, {"alpha": 2, "beta": 3}, expected)


@pytest.mark.parametrize(
    "value, cuts, levels",
    [
        ("u <= 0.5", [0.5], [1, 0]),
        ("2 * u + a > 1", [0.35], [0, 1]),
        ("1 + (u >= -1) + (a < u)", [-1, 0.3], [1, 2, 3]),
        ("1 + sum(u + 1 > [0, 2][j] for j in 2)", [-1, 1], [1, 2, 3]),
    ],
)
def test_a_threshold_has_the_probabilities_and_the_means_of_its_windows(value, cuts, levels):
    y, ends = np.r_[levels, levels], np.r_[-np.inf, cuts, np.inf] - 0.3
    table = at(f"{UTILITY}observed y ~ Point({value})", {"y": y}, a=0.3).predict({"y": np.r_[levels, np.nan]})
    inside = stats.truncnorm(ends[:-1], ends[1:], 0.3)
    np.testing.assert_allclose(table["loglik"][:-1], np.log(np.diff(stats.norm.cdf(ends))))
    np.testing.assert_allclose([table["u"], table["u_sd"]], [[*inside.mean(), 0.3], [*inside.std(), 1]])


def test_the_parts_of_a_sum_are_binomial_and_their_draws_add_up():
    fit, data = at(f"{SOURCES}observed y ~ Point(s + e)", {"y": COUNTS}, r=3), {"y": COUNTS}
    table, drawn = fit.predict(data), fit.sample(4000, latents=True)
    np.testing.assert_allclose(table["loglik"], stats.poisson.logpmf(COUNTS, 4))
    np.testing.assert_allclose([table["s"], table["e_sd"] ** 2], stats.binom.stats(COUNTS, 0.75))
    assert (drawn["s"] + drawn["e"] == drawn["y"]).all() and abs(np.corrcoef(drawn["s"], drawn["e"])[0, 1]) < 0.06
    assert [drawn["s"].mean(), drawn["s"].var()] == pytest.approx([3, 3], 0.1)


def test_drawn_utilities_are_normal_and_agree_with_the_answers():
    drawn = bundled("probit").sample({"a": 0.5, "b": [1]}, data={"x": np.zeros((2000, 1))}, latents=True)
    assert ((drawn["u"] > 0) == drawn["y"]).all() and stats.kstest(drawn["u"] - 0.5, "norm").pvalue > 0.01


def test_separated_answers_are_reported():
    fit = bundled("probit").fit({"x": X[:20, :1], "y": 1.0 * (X[:20, 0] > 0)})
    assert not fit.converged and "infinity" in " ".join(fit.warnings)


def test_a_background_cannot_be_negative():
    with pytest.raises(emdsl.Error, match=r"row 2.*Poisson\(b\) must be 0 or more"):
        bundled("poisson_signal").fit({"b": [1, -1, 2], "y": [3, 4, 5]})


@pytest.mark.parametrize(
    "text, cause",
    [
        (f"{UTILITY}observed y ~ Point(abs(u) > 1)", "no threshold of u"),
        (f"{UTILITY}observed y ~ Point(1 + sum(u < [0, 1][j] for j in 2))", "no threshold of u"),
        (f"{UTILITY}observed y ~ Point(1 + (u > 1) + (u > 0))", "do not always increase"),
        (f"{UTILITY}observed y ~ Point(u > 0)\nobserved w ~ Point(u > 1)", "no other line uses"),
        (f"{UTILITY}observed y ~ Point(u > 0)\nobserved w ~ Normal(u, sd=1)", "no other line can use"),
        (f"{UTILITY}observed y[d in 2] ~ Point(u > 0)", "for each cell"),
        (f"{UTILITY}observed y per g ~ Point(u > 0)", "shared between rows"),
        ("param a : real\nlatent u ~ Laplace(a, scale=1)\nobserved y ~ Point(u > 0)", "needs a Normal latent"),
        ("param a : real\ndata x\nobserved y ~ Point(a > x)", "a comparison takes data"),
        (f"{SOURCES}latent f ~ Poisson(2)\nobserved y ~ Point(s + e)\nobserved w ~ Point(s + f)", "Bound each count"),
        (f"{SOURCES}observed y ~ Point(s + 2 * e)", "no fixed upper bound"),
        (f"{SOURCES}latent g ~ Geometric(0.5)\nobserved y ~ Point(s + e + g)", "no fixed upper bound"),
    ],
)
def test_what_cannot_be_integrated_out_is_refused(text, cause):
    with pytest.raises(emdsl.Error, match=cause):
        emdsl.parse(text)
