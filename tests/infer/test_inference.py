"""Dimension, references, edges and standard errors, against closed forms and likelihoods written out by hand."""

import numpy as np
import pytest
from helpers.sweeps import examples, only
from helpers.world import DATA, bundled, parsed
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import emdsl


def rng(seed=0):
    return np.random.default_rng(seed)


def model(*lines):
    return parsed("\n".join(lines))


def said(fit):
    return " ".join(fit.warnings)


def indicators(codes):
    return 1.0 * (codes[:, None] == np.unique(codes)[1:])


def poisson_regression(design, y):
    """By iteratively reweighted least squares."""
    beta = np.linalg.lstsq(design, np.log(y + 0.5))[0]
    for _ in range(30):
        mean = np.exp(design @ beta)
        vcov = np.linalg.inv(design.T * mean @ design)
        beta = beta + vcov @ design.T @ (y - mean)
    return beta, vcov


def test_two_factors_and_their_interaction_are_coded_as_in_r():
    r = rng()
    g, h, x = r.integers(3, size=300), r.integers(2, size=300), r.normal(1990, 8, 300)
    y = r.poisson(np.exp(1 + 0.3 * g - 0.4 * h + 0.02 * (x - 1990)))
    fit = model(
        "param a : real\nparam f[G] : real\nparam e[H] : real\nparam fe[G, H] : real\nparam b : real",
        "data g in G\ndata h in H\ndata x",
        "observed y ~ Poisson(exp(a + f[g] + e[h] + fe[g, h] + b * x))",
    ).fit({"g": g, "h": h, "x": x, "y": y}, se=True)
    beta, vcov = poisson_regression(np.c_[np.ones(300), indicators(g), h, indicators(g) * h[:, None], x], y)
    table = fit.table()
    free = table["note"] == ""
    assert fit.n_params == 7 and fit.converged and not fit.warnings
    assert set(table["note"][~free]) == {"the reference"} and not table["estimate"][~free].any()
    assert table["estimate"][free] == pytest.approx(beta, rel=1e-4)
    assert fit.vcov[np.ix_(free, free)] == pytest.approx(vcov, rel=2e-3, abs=1e-7) and np.isnan(fit.vcov[~free]).all()
    assert "reference, since only differences matter: f[1], e[1], fe[1, 1]" in str(fit)


@examples(15)
@given(st.integers(0, 10**6))
def test_the_dimension_of_a_linear_model_is_the_rank_of_its_design(seed):
    r = rng(seed)
    g, x = r.integers(r.integers(2, 6), size=60), r.normal(size=(60, 3))
    h = g // 2 if seed % 2 else r.integers(3, size=60)  # nested, or crossed
    x[:, 2] = [x[:, 2], x[:, 0] - 2 * x[:, 1], g == 1][seed % 3]
    x, y = x * 10.0 ** r.integers(-4, 5, 3), r.normal(size=60)
    fit = model(
        "param a : real\nparam f[G] : real\nparam e[H] : real\nparam b[P] : real\nparam s : positive",
        "data g in G\ndata h in H\ndata x[P]",
        "observed y ~ Normal(a + f[g] + e[h] + b @ x, sd=s)",
    ).fit({"g": g, "h": h, "x": x, "y": y})
    design = np.c_[np.ones(60), indicators(g), indicators(h), x / np.abs(x).max(0)]
    residuals, rank = y - design @ np.linalg.lstsq(design, y, 1e-10)[0], np.linalg.matrix_rank(design, 1e-10)
    assert fit.n_params == rank + 1
    assert fit.loglik == pytest.approx(stats.norm.logpdf(residuals, 0, residuals.std()).sum())
    assert ("not identified" in said(fit)) == (rank < design.shape[1])


def test_collinear_covariates_are_named_and_the_rest_keep_their_errors():
    r = rng()
    x = r.normal(size=(200, 3))
    y = r.poisson(np.exp(0.5 + 0.3 * x[:, 2]))
    fit = model("param a : real\nparam b[P] : real\ndata x[P]\nobserved y ~ Poisson(exp(a + b @ x))").fit(
        {"u": x[:, 0], "v": x[:, 1], "w": x[:, 2], "sum": x[:, 0] + x[:, 1], "y": y}, se=True
    )
    se = np.sqrt(poisson_regression(np.c_[np.ones(200), x], y)[1].diagonal())
    assert "'u', 'v', 'sum' are linearly dependent" in said(fit) and "b[1], b[2], b[4] can trade off" in said(fit)
    assert [fit.se["a"], fit.se["b"][2]] == pytest.approx(se[[0, 3]], rel=1e-4) and fit.n_params == 4


def test_a_level_with_one_row_among_many_counts():
    g = np.r_[rng().integers(2, size=30_000), 2, 3]
    text = "param a : real\nparam f[G] : real\ndata g in G\nobserved y ~ Normal(a + f[g], sd=1)"
    fit = parsed(text).fit({"g": g, "y": rng(1).normal(size=len(g))})
    assert fit.n_params == 4 and not fit.warnings and fit.params["f"][0] == 0


@pytest.mark.parametrize("items, classes, dimension", [(2, 2, 3), (3, 2, 7), (4, 3, 13), (5, 3, 17)])
def test_latent_classes_have_their_known_dimensions(items, classes, dimension):
    """Three classes on four items have 14 parameters and 15 free cells, and yet only 13 dimensions."""
    truth = {"pi": np.full(classes, 1 / classes), "mu": rng().uniform(0.1, 0.9, (classes, items))}
    mixture = bundled("bernoulli_mixture", K=classes)
    fit = mixture.fit(mixture.sample(truth, 60), restarts=2)
    assert fit.n_params == dimension
    assert ("not identified" in said(fit)) == (dimension < classes * (items + 1) - 1)


def test_classes_that_coincide_at_the_estimate_still_count():
    fit = bundled("poisson_mixture").fit(rng().binomial(10, 0.5, 300))
    assert fit.n_params == 3 and "not identified" not in said(fit)


def test_a_prior_settles_a_flat_direction_without_adding_a_dimension():
    fit = model(
        "param a : real\nparam f[G] : real ~ Normal(0, sd=1)\ndata g in G\nobserved y ~ Normal(a + f[g], sd=1)"
    ).fit({"g": [1, 1, 2, 2], "y": [0.0, 1, 4, 5]}, se=True)
    assert fit.n_params == 2 and not fit.warnings and fit.params["f"] == pytest.approx([-4 / 3, 4 / 3])
    assert fit.se["a"] == pytest.approx(np.linalg.inv([[4, 2, 2], [2, 3, 0], [2, 0, 3]])[0, 0] ** 0.5)


def test_two_variances_of_which_only_the_sum_is_known():
    y = rng().normal(3, 2, 80)
    fit = bundled("random_intercept").fit({"batch": np.arange(80), "y": y}, se=True)
    assert fit.n_params == 2 and "tau2, sigma2 can trade off" in said(fit)
    assert fit.se["mu"] == pytest.approx(y.std() / 80**0.5, rel=1e-3)


@pytest.mark.parametrize(
    "lines",
    [
        "latent u ~ Normal(mu, var=tau)\nobserved y ~ Normal(u, var=v)",
        "latent u ~ Normal(0, sd=tau)\nobserved y ~ Normal(mu + u, var=v)",
        "observed y ~ Normal(mu, var=tau + v)",
    ],
)
def test_a_meta_analysis_without_heterogeneity(lines):
    v, y = np.array([0.04, 0.09, 0.05, 0.12, 0.03]), np.array([0.31, 0.25, 0.36, 0.28, 0.30]) + 100
    fit = model("param mu : real\nparam tau : positive\ndata v", lines).fit({"v": v, "y": y}, se=True)
    assert fit.converged and fit.warnings[0].startswith("tau has its maximum at zero")
    assert fit.params["mu"] == pytest.approx(np.average(y, weights=1 / v), abs=1e-4)
    assert fit.se["mu"] == pytest.approx((1 / v).sum() ** -0.5, rel=2e-3)


SLOPES = "param beta[2] : real\nparam G[2, 2] : covariance\nparam sigma2 : positive\ndata t\n"
CENTRED = "latent b[2] per subject ~ MvNormal(beta, G)\nobserved y ~ Normal(b[1] + b[2] * t, var=sigma2)"
ABOUT_ZERO = "latent b[2] per subject ~ MvNormal([0, 0], G)\nobserved y ~ Normal((beta + b) @ [1, t], var=sigma2)"


@pytest.mark.parametrize("lines", [CENTRED, ABOUT_ZERO])
@pytest.mark.parametrize(
    "seed, spread, origin",
    only([(1, 1, 2000), (3, 0, 0)], [(0, 1, 0), (1, 1, 0), (1, 1, 2000), (9, 1, 2000), (3, 0, 0)]),
)
@pytest.mark.slow
def test_beside_a_singular_covariance_errors_are_those_of_generalised_least_squares(lines, seed, spread, origin):
    r, t = rng(seed), np.arange(5.0)
    y = 1 + 0.5 * t + r.normal(0, spread, (20, 1)) + r.normal(0, 1, (20, 5))
    x = np.c_[np.ones(5), t]

    def covariance(p):
        loadings = x @ [[p[0], 0], [p[1], p[2]]]
        return loadings @ loadings.T + p[3] ** 2 * np.eye(5)

    fitted = x @ np.linalg.lstsq(x, y.mean(0))[0]  # balanced, so that weights change nothing
    best = optimize.minimize(
        lambda p: -stats.multivariate_normal(fitted, covariance(p)).logpdf(y).sum(), [1, 0.1, 0.1, 1]
    )
    shifted = np.c_[np.ones(5), t + origin]
    vcov = np.linalg.inv(20 * shifted.T @ np.linalg.solve(covariance(best.x), shifted))
    data = {"subject": np.repeat(np.arange(20), 5), "t": np.tile(t + origin, 20), "y": y.ravel()}
    fit = parsed(SLOPES + lines).fit(data, se=True)
    assert fit.converged and fit.loglik == pytest.approx(-best.fun, abs=2e-4) and "G is singular" in said(fit)
    # Beside calendar years, rounding alone moves a standard error by up to 1%.
    assert fit.vcov[:2, :2] == pytest.approx(vcov, rel=0.04 if origin else 0.02)


def test_beside_a_heywood_case_loadings_have_the_errors_of_a_regression():
    """With no noise of its own the first column is the factor."""
    x = rng().normal(size=(300, 3)) @ np.linalg.cholesky([[1, 0.8, 0.8], [0.8, 1, 0.5], [0.8, 0.5, 1]]).T
    fit = bundled("factor_analysis", Q=1).fit(x, se=True)
    w, psi = fit.params["W"][:, 0], fit.params["psi"] * [0, 1, 1]
    assert fit.se["W"][:, 0] == pytest.approx(np.sqrt((psi + w**2 / 2) / 300), rel=0.01)
    assert fit.se["mu"] == pytest.approx(x.std(0) / 300**0.5, rel=0.01)


def test_one_separated_level_leaves_the_others_their_errors():
    g, y = np.repeat([1, 2, 3], 20), np.r_[[0] * 5, [1] * 15, [0] * 10, [1] * 10, [0] * 20]
    text = "param a : real\nparam f[G] : real\ndata g in G\nobserved y ~ Bernoulli(logistic(a + f[g]))"
    fit = parsed(text).fit({"g": g, "y": y}, se=True)
    assert not fit.converged and "f[3] runs to infinity" in said(fit) and "f[2]" not in said(fit)
    assert [fit.se["a"], fit.se["f"][1]] == pytest.approx(np.sqrt([1 / 5 + 1 / 15, 1 / 5 + 1 / 15 + 2 / 10]), rel=1e-3)
    fit = parsed(text).fit({"g": 4 - g, "y": y})  # now it is the reference that is separated
    assert not fit.converged and "a runs to infinity, f[2] runs to infinity, f[3] runs to infinity" in said(fit)


SATURATING = [
    ("param top : positive\nparam half : positive", "top * x / (half + x)", ["top", "half"]),
    ("param top : real\nparam k : positive", "top * (1 - exp(-k * x))", ["top", "k runs to zero"]),
]


@pytest.mark.parametrize("declared, mean, names", only(SATURATING[:1], SATURATING))
def test_a_saturating_curve_on_convex_data_runs_away(declared, mean, names):
    x = np.linspace(1, 10, 60)
    y = x + 0.02 * x**2 + rng().normal(0, 0.2, 60)
    fit = model(declared, "param s : positive\ndata x", f"observed y ~ Normal({mean}, sd=s)").fit({"x": x, "y": y})
    residuals = y - x * (x @ y) / (x @ x)  # the limit is a line through the origin
    assert fit.loglik == pytest.approx(stats.norm.logpdf(residuals, 0, np.sqrt(np.mean(residuals**2))).sum(), abs=1e-3)
    assert not fit.converged and all(name in said(fit) for name in names)


def test_a_peak_that_starts_outside_the_data_has_not_converged():
    text = "param a : positive\nparam c : real\ndata x\nobserved y ~ Poisson(5 + a * exp(-(x - c)^2))"
    x = np.linspace(100, 120, 200)
    data = {"x": x, "y": rng().poisson(5 + 20 * np.exp(-((x - 111) ** 2)))}
    fit = parsed(text).fit(data, init={"a": 1, "c": 0}, restarts=1)
    assert not fit.converged and fit.n_params == 2 and "does not depend on a, c" in said(fit)


def test_a_coefficient_that_is_exactly_zero_is_ordinary():
    text = "param a : real\nparam b : real\ndata x\nobserved y ~ Bernoulli(logistic(a + b * x))"
    fit = parsed(text).fit({"x": [-1, -1, 1, 1] * 5, "y": [0, 1, 0, 1] * 5}, se=True)
    assert fit.converged and not fit.warnings and fit.vcov == pytest.approx(np.eye(2) / 5, abs=1e-6)


def test_the_covariance_of_proportions_is_multinomial_and_survives_saving(tmp_path):
    fit = parsed("param p[C] : simplex\nobserved y ~ Categorical(p)").fit(np.repeat([1, 2, 3], [10, 30, 60]), se=True)
    p = np.array([0.1, 0.3, 0.6])
    fit.save(tmp_path / "fit.json")
    assert emdsl.load_fit(tmp_path / "fit.json").vcov == pytest.approx((np.diag(p) - np.outer(p, p)) / 100, rel=1e-4)


def test_bic_counts_the_steps_of_chains_and_the_groups_that_were_seen():
    y = np.r_[rng().poisson(np.repeat([2, 9, 2, 9], 25)), np.nan, 3]
    text = bundled("poisson_hmm")._ir.source.text.replace("s ~ Markov", "s per series ~ Markov")
    fit = parsed(text).fit({"series": np.arange(102) // 51, "y": y}, restarts=1)
    assert (fit.n, fit.bic_n) == (2, 101) and fit.bic == pytest.approx(-2 * fit.loglik + 5 * np.log(101))
    fit = bundled("random_intercept").fit({"batch": np.r_[np.arange(100) // 10, 10, 9], "y": y})
    assert fit.n == fit.bic_n == 10


@pytest.mark.parametrize("seed", range(3))
def test_class_k_of_the_raters_is_rating_k(seed):
    raters, design = bundled("raters", K=3), {"item": np.repeat(np.arange(80), 4), "rater": np.tile(list("abcd"), 80)}
    confusion = np.broadcast_to(0.1 + 0.7 * np.eye(3), (4, 3, 3))
    table = raters.sample({"pi": [0.15, 0.55, 0.3], "confusion": confusion}, data=design, seed=seed)
    assert raters.fit(table, seed=seed, restarts=3).params["confusion"].mean(0).argmax(1).tolist() == [0, 1, 2]


def test_saved_fits_without_the_newer_keys_keep_their_bic():
    fit = emdsl.load_fit(DATA / "saved" / "format1_groups.json")
    assert (fit.bic_n, fit.vcov) == (18, None) and fit.bic == pytest.approx(1769.2815750105744)


def test_errors_on_a_large_table_whose_sample_lacks_a_level():
    r = rng()
    g, x = np.r_[r.integers(2, size=30_000), [2] * 3], r.normal(size=30_003)
    y = r.poisson(np.exp(1 + 0.2 * g + 0.3 * x))
    text = "param a : real\nparam f[G] : real\nparam b : real\ndata g in G\ndata x\n"
    fit = parsed(text + "observed y ~ Poisson(exp(a + f[g] + b * x))").fit({"g": g, "x": x, "y": y}, se=True)
    beta, vcov = poisson_regression(np.c_[np.ones(len(g)), indicators(g), x], y)
    table = fit.table()
    assert np.delete(table["estimate"], 1) == pytest.approx(beta, rel=1e-4) and not fit.warnings
    assert np.delete(table["se"], 1) == pytest.approx(np.sqrt(vcov.diagonal()), rel=1e-3)


def test_a_cubic_in_calendar_years_is_identified():
    t = np.arange(1990.0, 2021)
    y = ((t - 2005) / 8) ** 3 + rng().normal(size=31)
    text = "param b[4] : real\nparam s : positive\ndata t\nobserved y ~ Normal(b @ [1, t, t^2, t^3], sd=s)"
    fit, design = parsed(text).fit({"t": t, "y": y}, se=True), np.vander(t - 2005, 4)
    residuals = y - design @ np.linalg.lstsq(design, y)[0]
    assert fit.n_params == 5 and not fit.warnings
    assert fit.se["b"][3] == pytest.approx(residuals.std() * np.linalg.inv(design.T @ design)[0, 0] ** 0.5, rel=0.01)


def test_the_errors_of_random_slopes_do_not_depend_on_the_origin_of_time():
    data = np.genfromtxt(DATA / "sleepstudy.csv", delimiter=",", names=True)
    days, years = (
        bundled("random_slopes").fit({"subject": data["subject"], "t": data["t"] + origin, "y": data["y"]}, se=True)
        for origin in (0, 2010)
    )
    assert years.se["beta"][1] == pytest.approx(1.5022, rel=1e-3)  # lme4
    assert [years.se["G"][1, 1], years.se["sigma2"]] == pytest.approx([days.se["G"][1, 1], days.se["sigma2"]], rel=0.01)


def test_complete_separation_leaves_no_error_at_all():
    x = np.arange(1980.0, 2020)
    text = "param a : real\nparam b : real\ndata x\nobserved y ~ Bernoulli(logistic(a + b * x))"
    fit = parsed(text).fit({"x": x, "y": x > 2003}, se=True)
    assert not fit.converged and np.isnan(fit.vcov).all() and set(fit.table()["note"]) == {"infinite"}
