"""Intervals in small samples, REML and profiles. The numbers are those of R's lm, nls, lme4, lmerTest and metafor."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers.world import DATA, bundled, parsed
from pytest import approx
from scipy import stats

import emdsl

SLEEP, CBPP = pd.read_csv(DATA / "sleepstudy.csv"), pd.read_csv(DATA / "cbpp.csv")
UNBALANCED = SLEEP.iloc[[at for at in range(70) if at % 7 != 3 and at % 11 != 0 and not 24 < at < 30]]
LINE = "param a : real\nparam b[P] : real\nparam v : positive\ndata x[P] from t\n"
INTERCEPTS = (
    LINE + "param tau2 : positive\nlatent u per subject ~ Normal(0, var=tau2)\n"
    "observed y ~ Normal(a + b @ x + u, var=v)\nlet share = tau2 / (tau2 + v)"
)
MEAN = "param m : real\nparam v : positive\nobserved y ~ Normal(m, var=v)"


def table_of(fit):
    return pd.DataFrame(dict(fit.table(derived=True))).set_index("parameter")


@pytest.mark.parametrize("count, origin", [(5, 0), (180, 0), (180, 1.7e9)])
def test_plain_regression_has_students_intervals(count, origin):
    rows = SLEEP.iloc[:count]
    fit = parsed(LINE + "observed y ~ Normal(a + b @ x, var=v)").fit(rows.assign(t=rows.t + origin), se=True)
    line, slope = stats.linregress(rows.t, rows.y), table_of(fit).loc["b"]
    assert [slope.low, slope.high] == approx(
        stats.t.interval(0.95, count - 2, line.slope, line.stderr), abs=1e-3 * line.stderr
    )
    assert np.log(slope.p) == approx(np.log(line.pvalue), rel=1e-3) and fit.df["b"] == approx([count - 2], rel=1e-3)
    assert slope.se == approx(line.stderr * np.sqrt(1 - 2 / count), rel=1e-4) and fit.to_dict()["df"]["v"] is None


def test_a_row_with_a_weight_of_three_is_three_rows():
    fit = parsed(MEAN).fit({"y": [1, 2, 4.0], "w": [2, 1, 3]}, weights="w", se=True)
    assert fit.intervals["m"] == approx(stats.ttest_1samp([1, 1, 2, 4, 4, 4], 0).confidence_interval(), rel=1e-3)


def test_by_default_an_unbalanced_mixed_model_has_lmertests_tests():
    fit = parsed(INTERCEPTS).fit(UNBALANCED, se=True)
    assert fit.table()["z"][:2] == approx([11.9965, 5.36777], rel=1e-4)
    assert [fit.df["a"], *fit.df["b"]] == approx([8.46413, 42.1374], rel=1e-3)
    assert fit.loglik == approx(-255.3372, abs=1e-4) and "Satterthwaite" in str(fit)


@pytest.mark.parametrize(
    "rows, loglik, se, df",
    [(SLEEP, -871.8141, [6.8246, 1.5458], [17, 17]), (UNBALANCED, -247.2084, [15.5816, 3.15943], [5.39511, 5.34493])],
)
def test_reml_with_random_slopes_is_lmertests(rows, loglik, se, df):
    fit = bundled("random_slopes").fit(rows, reml=True, se=True)
    assert fit.loglik == approx(loglik, abs=5e-4)
    assert fit.se["beta"] == approx(se, rel=1e-3) and fit.df["beta"] == approx(df, rel=5e-3)


def test_reml_with_crossed_groups_is_lmertests():
    effects = "latent u per plate ~ Normal(0, var=v[1])\nlatent w per sample ~ Normal(0, var=v[2])\n"
    text = f"param m : real\nparam v[3] : positive\n{effects}observed diameter ~ Normal(m + u + w, var=v[3])"
    fit = parsed(text).fit(DATA / "penicillin.csv", reml=True, se=True)
    assert [fit.loglik, fit.se["m"], fit.df["m"]] == approx([-165.4303, 0.80859, 5.4866], rel=3e-4)
    assert fit.params["v"] == approx([0.71691, 3.73113, 0.30241], rel=3e-4)


@pytest.mark.parametrize("gap, variance", [(0.5, 0), (2.3, 2.3**2 / 2 - 2)])
def test_reml_finds_a_variance_that_maximum_likelihood_puts_at_zero(gap, variance):
    """Two groups of two: the mean square between them is the gap squared, and that within them is 4."""
    data = {"batch": [1, 1, 2, 2], "y": np.array([-1, 1, -1, 1]) * 2**0.5 + [0, 0, gap, gap]}
    text = "param m : real\nparam v[2] : positive\nlatent u per batch ~ Normal(0, var=v[1])\n"
    model = parsed(text + "observed y ~ Normal(m + u, var=v[2])")
    plain, restricted = model.fit(data, se=True), model.fit(data, reml=True)
    assert plain.se_notes["v"][0] == "on the boundary" and plain.df["m"] == approx(1 if variance else 3, rel=0.01)
    assert restricted.params["v"][0] == approx(variance, abs=1e-4)
    assert any("maximum at zero" in warning for warning in restricted.warnings) == (not variance)
    assert plain.intervals["v"][0, 0] == 0 and 10 < plain.intervals["v"][1, 0] < np.inf


def test_a_meta_analysis_has_metafors_variance_and_its_profile_interval():
    """The BCG trials, against latitude."""
    y = [-0.889311, -1.585389, -1.348073, -1.441551, -0.217547, -0.786116, -1.620898, 0.011952, -0.469418, -1.371345]
    known = [0.325585, 0.194581, 0.415368, 0.02001, 0.05121, 0.006906, 0.223017, 0.003962, 0.056434, 0.073025]
    data = {
        "y": [*y, -0.339359, 0.445913, -0.017314],
        "known": [*known, 0.012412, 0.532506, 0.071405],
        "t": [44, 55, 42, 52, 13, 44, 19, 13, 27, 42, 18, 33, 33],
    }
    text = LINE + "data known\nlatent u ~ Normal(0, var=v)\nobserved y ~ Normal(a + b @ x + u, var=known)"
    fit = parsed(text).fit(data, reml=True, se=True)
    assert [fit.loglik, fit.params["v"], *fit.se["b"]] == approx([-13.282463, 0.076348, 0.0071953], rel=2e-4)
    assert fit.intervals["v"] == approx([0.00582, 0.44322], abs=1e-4)


def test_a_nonlinear_mean_has_the_residual_degrees_of_freedom():
    t = np.repeat([0.02, 0.06, 0.11, 0.22, 0.56, 1.1], 2)
    y = [76, 47, 97, 107, 123, 139, 159, 152, 191, 201, 207, 200]
    text = "param top : real init 200\nparam k : positive\nparam s : positive\ndata t\n"
    fit = parsed(text + "observed y ~ Normal(top * t / (k + t), sd=s)").fit({"t": t, "y": y}, se=True)
    assert [fit.df["top"], fit.df["k"]] == approx([10, 10], rel=1e-3)
    assert fit.table()["z"][0] == approx(30.61, rel=0.04)  # nls leaves the residuals out of the information


def test_profiles_through_a_link_are_lme4s():
    text = "param a : real\nparam b[P] : real\nparam s : positive\ndata size\ndata x[P] from factor(period)\n"
    text += "latent u per herd ~ Normal(0, sd=s)\nobserved incidence ~ Binomial(size, logistic(a + b @ x + u))\n"
    table = parsed(text + "let variance = s^2").fit(CBPP, profile=True).table(derived=True)
    assert table["low"] == approx([-1.90468, -1.61608, -1.80041, -2.50019, 0.3488, 0.3488**2], abs=3e-4)
    assert table["high"] == approx([-0.94621, -0.40661, -0.51045, -0.79959, 1.1113, 1.1113**2], abs=3e-4)


def test_the_profile_of_a_share_is_that_of_the_binomial_likelihood():
    fit = parsed("param p : probability\nobserved y ~ Bernoulli(p)").fit([1] + [0] * 29, profile=True)
    losses = stats.binom.logpmf(1, 30, 1 / 30) - stats.binom.logpmf(1, 30, fit.intervals["p"])
    assert losses == approx([1.9207, 1.9207], abs=2e-3) and fit.intervals["p"][0] < 1 / 30 < fit.intervals["p"][1]


def test_a_ratio_whose_denominator_may_be_zero_has_no_ends_and_a_square_reaches_zero():
    text = "param a : real\nparam b : real\ndata x\nobserved y ~ Bernoulli(logistic(a + b * x))\n"
    model, data = parsed(text + "let half = -a / b\nlet square = a^2"), {"x": range(8), "y": [0, 1, 0, 0, 1, 0, 1, 1]}
    profiled, plain = model.fit(data, profile=True), model.fit(data, se=True)
    assert profiled.intervals["half"].tolist() == [-np.inf, np.inf]
    for fit in (profiled, plain):
        assert fit.intervals["square"] == approx([0, fit.intervals["a"][0] ** 2], abs=0.01)


def test_a_survival_probability_has_survregs_interval_on_the_scale_of_its_log_hazard():
    text = "param a : real\nparam k : positive\ndata died\n"
    text += "observed time ~ Censored(Weibull(k, scale=exp(a)), event=died)\nlet dead = 1 - exp(-(1500 / exp(a))^k)"
    lung = pd.read_csv(DATA / "lung.csv")
    fit = parsed(text).fit({"time": lung.time, "died": lung.status - 1}, se=True)
    assert -np.log1p(-fit.intervals["dead"]) == approx([4.17848, 6.93603], rel=0.03)


def test_a_correlation_stays_within_one():
    text = bundled("random_slopes")._ir.text + "let rho = G[1, 2] / sqrt(G[1, 1] * G[2, 2])"
    low, high = parsed(text).fit(UNBALANCED, se=True).intervals["rho"]
    assert -1 <= low < 0 < high <= 1


def test_where_one_outcome_fills_anothers_gaps_the_variances_count_in_the_means_error():
    y = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], 300)
    y[y[:, 0] > 0, 1] = np.nan
    fit = bundled("multivariate_normal").fit(y, se=True)
    assert np.ptp(fit.intervals["mu"], axis=0) == approx(2 * 1.96 * fit.se["mu"], rel=0.02)


def test_a_variance_that_the_coefficients_use_up_is_not_taken_as_zero():
    model = parsed(INTERCEPTS.replace("from t", "from factor(subject)"))
    fit = model.fit(UNBALANCED, se=True)
    assert fit.intervals["a"].tolist() == [-np.inf, np.inf] and any("no ends" in text for text in fit.warnings)
    with pytest.raises(emdsl.Error, match="use up"):
        model.fit(UNBALANCED, reml=True)


def test_reml_fits_compare_only_if_their_coefficients_are_the_same():
    line, curve = parsed(INTERCEPTS), parsed(INTERCEPTS.replace("from t", "from t^2"))
    fit = line.fit(SLEEP, reml=True)
    assert fit.compare(bundled("random_slopes").fit(SLEEP, reml=True), SLEEP).lr == approx(42.837, abs=2e-3)
    with pytest.raises(emdsl.Error, match=r"\(for t\) and the other 2 coefficients \(for t\^2\)"):
        fit.compare(curve.fit(SLEEP, reml=True), SLEEP)
    with pytest.raises(emdsl.Error, match="the other was not"):
        fit.compare(line.fit(SLEEP), SLEEP)
    with pytest.raises(emdsl.Error, match="REML integrates"):
        emdsl.select([line, curve], SLEEP, reml=True)


@pytest.mark.parametrize("options", [{"reml": True, "bootstrap": 9}, {"profile": True, "robust": True}])
def test_options_that_contradict_each_other_are_refused(options):
    with pytest.raises(emdsl.Error, match="cannot go with"):
        parsed(MEAN).fit([1, 2, 4.0], **options)


def test_a_saved_fit_keeps_its_correction_and_names_damage_to_it(tmp_path):
    fit, path = parsed(INTERCEPTS).fit(UNBALANCED, reml=True, se=True), tmp_path / "fit.json"
    fit.save(path)
    assert str(emdsl.load_fit(path)) == str(fit)
    saved = json.loads(path.read_text("utf-8"))
    damages = [("small_sample", key, [1.0]) for key in saved["small_sample"]]
    for key, part, value in [
        *damages,
        ("small_sample", "changes", 1.0),
        ("df", "b", 1.0),
        ("reml", "adjustment", None),
    ]:
        path.write_text(json.dumps(saved | {key: saved[key] | {part: value}}), "utf-8")
        with pytest.raises(emdsl.Error, match=f"damaged: {key}"):
            emdsl.load_fit(path)
