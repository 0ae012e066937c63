"""States in time and earlier rows, against statsmodels 0.15 with known starts, least squares, and closed forms."""

import numpy as np
import pandas as pd
import pytest
from helpers.sweeps import only
from helpers.world import DATA, LAYERED, bundled, parsed
from pytest import approx
from scipy import stats

import emdsl

NILE = pd.read_csv(DATA / "nile.csv").flow.to_numpy(float)
GAPPED = np.where((np.arange(100) >= 20) & (np.arange(100) < 30), np.nan, NILE)
LEVEL = """
param q : positive
param r : positive
latent level ~ Markov(Normal(1000, sd=1000), Normal(previous(level), var=q))
observed y ~ Normal(level, var=r)
"""
AUTOREGRESSION = "param b[2] : real\nparam s : positive\nobserved y ~ Normal(b[1] + b[2] * previous(y), sd=s)"


@pytest.fixture(scope="module")
def level():
    return parsed(LEVEL).fit({"y": GAPPED}, se=True)


def test_a_local_level_with_gaps(level):
    assert (level.loglik, level.bic_n) == (approx(-574.0562708, abs=1e-6), 90)
    assert list(level.params.values()) == approx([514.73985, 16107.135], rel=2e-4)
    assert list(level.se.values()) == approx([368.17325, 2642.7153], rel=2e-3)
    assert set(level.updates.values()) == {"closed-form"} and not level.warnings


def test_states_are_smoothed_filtered_and_forecast():
    """The fit has no errors, since those would widen the intervals, and statsmodels takes its estimates as known."""
    columns = parsed(LEVEL).fit({"y": GAPPED}).predict({"y": GAPPED}, ahead=3)
    assert columns["level"][[0, 25, 99]] == approx([1098.84995, 930.52999, 834.56942], rel=1e-5)
    assert columns["level_sd"][[0, 25, 99]] == approx([51.271287, 52.223229, 51.317798], rel=1e-4)
    assert columns["level_filtered"][[5, 25]] == approx([1132.37353, 1035.55733], rel=1e-5)
    assert columns["y_pseudo_residual"][[5, 31]] == approx([0.2450515, -1.9280160], abs=1e-4)
    assert columns["loglik"][5] == approx(-5.91092, abs=1e-4)
    assert columns["y_lower"][100:] == approx([562.59737, 558.98614, 555.42161], rel=1e-4)
    assert columns["y_upper"][100:] == approx([1106.54146, 1110.15270, 1113.71722], rel=1e-4)


def test_a_trend_whose_slope_does_not_move():
    fit = emdsl.load("local_trend", spread=1000).fit({"y": NILE}, se=True)
    assert fit.converged and fit.loglik == approx(-646.1537396, abs=1e-5)
    assert (fit.params["q_level"], fit.params["r"]) == approx((1754.006, 14676.257), rel=1e-3)
    assert fit.se_notes["q_slope"] == "on the boundary" and np.isfinite(fit.se["q_level"])


def test_an_autoregression_seen_with_noise():
    fit = bundled("noisy_autoregression").fit({"y": NILE})
    assert fit.loglik == approx(-637.0387845, abs=1e-5)
    assert list(fit.params.values()) == approx([920.69462, 0.8610329, 4396.5209, 11959.480], rel=1e-3)


def test_each_group_is_a_series_of_its_own():
    """Two copies of one series, with their rows dealt in turn, have twice its log-likelihood."""
    table = {"y": np.repeat(GAPPED, 2), "river": np.tile(["a", "b"], 100)}
    fit = parsed(LEVEL.replace("level ~", "level per river ~")).fit(table)
    assert fit.loglik == approx(2 * -574.0562708, abs=1e-5)
    assert fit.predict(table, ahead=1)["y_lower"][-2:] == approx([562.59737] * 2, rel=1e-4)


@pytest.mark.parametrize("spread", only([1e10], [1e5, 1e10]))
def test_a_very_wide_start_keeps_the_digits_of_a_vector_state(spread):
    """In the limit it is statsmodels' exact diffuse start, less the log of the spread for each state."""
    fit = emdsl.load("local_trend", spread=spread).fit({"y": NILE / 100})
    assert fit.loglik + 2 * np.log(spread) == approx(-180.404011, abs=1e-5)


@pytest.mark.parametrize(("steps", "level"), [(100, 1e6), (25, 52_000), (6, 1e9)])
@pytest.mark.slow
def test_a_start_far_from_the_data_is_refused_however_the_variances_swell(steps, level):
    with pytest.raises(emdsl.Error, match="deviations from the chain's start.*--set spread=") as refusal:
        emdsl.load("local_level", spread=1000).fit({"y": NILE[:steps] + level})
    advised = emdsl.load("local_level", spread=str(refusal.value).rpartition("=")[2].rstrip("."))
    near = emdsl.load("local_level", spread=1e7).fit({"y": NILE[:steps]})
    assert advised.fit({"y": NILE[:steps] + level}).params["r"] == approx(near.params["r"], rel=1e-3)


@pytest.mark.slow
def test_so_is_a_slope_far_from_its_start():
    with pytest.raises(emdsl.Error, match="the first value of slope 30 standard deviations"):
        emdsl.load("local_trend", spread=1000).fit({"y": NILE[:40] + 30_000 * np.arange(40)})


@pytest.mark.slow
def test_hamiltons_model():
    """statsmodels reaches this maximum from a start nearby, and -174.19 from its own."""
    fit = bundled("switching_autoregression").fit({"y": NILE / 100})
    assert fit.loglik == approx(-168.7990510, abs=1e-5)
    assert sorted(fit.params["mu"]) == approx([8.503293, 10.963346], abs=1e-3)
    means = fit.predict({"y": NILE / 100}, fitted=True)["y_mean"]
    assert np.isnan(means[0]) and means[[1, 28, 61]] == approx([10.996535, 8.688395, 8.390963], abs=1e-3)


def test_an_outlier_does_not_look_like_an_impossible_move():
    values = {"A": [[0.9, 0.1], [0.1, 0.9]], "mu": [0, 0], "phi": 0, "sigma": 0.01}
    exec(bundled("switching_autoregression").source(), module := {})
    expected = -(NILE[1:] ** 2 / 2e-4 + np.log(2e-4 * np.pi) / 2).sum()
    assert module["fit"]({"y": NILE}, values, 0)[1] == approx(expected, rel=1e-12)


@pytest.mark.parametrize("y", [NILE, GAPPED], ids=["whole", "with a gap"])
def test_an_autoregression_is_least_squares_on_the_pairs_that_were_seen(y):
    fit, is_pair = parsed(AUTOREGRESSION).fit({"y": y}), np.isfinite(y[1:] + y[:-1])
    assert fit.params["b"] == approx(np.polyfit(y[:-1][is_pair], y[1:][is_pair], 1)[::-1])
    assert fit.loglik == approx(-is_pair.sum() * (np.log(2 * np.pi * fit.params["s"] ** 2) + 1) / 2)
    assert any("has gaps" in warning for warning in fit.warnings) == (y is GAPPED)


def test_an_autoregression_is_forecast_by_its_paths():
    fit = parsed(AUTOREGRESSION).fit({"y": NILE})
    (c, phi), s, steps = fit.params["b"], fit.params["s"], np.arange(1, 5)
    mean = c / (1 - phi) + phi**steps * (NILE[-1] - c / (1 - phi))
    reach, columns = 1.96 * s * np.sqrt(np.cumsum(phi ** (2 * steps - 2))), fit.predict({"y": NILE}, ahead=4)
    assert columns["y_mean"][100] == approx(mean[0]) and columns["y_mean"][100:] == approx(mean, abs=s / 50)
    assert columns["y_lower"][100:] == approx(mean - reach, abs=s / 20)
    assert columns["y_upper"][100:] == approx(mean + reach, abs=s / 20)


def test_an_earlier_row_is_never_that_of_another_group():
    rng, model = np.random.default_rng(0), parsed(LAYERED["a panel with its past"])
    y, firm = rng.normal(size=(20, 6)) + rng.normal(size=(20, 1)), np.indices((20, 6))[0]
    by_hand = parsed(LAYERED["a panel with its past"].replace("previous(y)", "x").replace("latent", "data x\nlatent"))
    expected = by_hand.fit({"y": y[:, 1:].ravel(), "x": y[:, :-1].ravel(), "firm": firm[:, 1:].ravel()})
    assert model.fit({"y": y.T.ravel(), "firm": firm.T.ravel()}).loglik == approx(expected.loglik)


def test_a_gap_in_a_covariate_that_a_later_row_needs_is_refused():
    with pytest.raises(emdsl.Error, match="'x' is missing in step 21 of the series. A later row depends on it"):
        parsed(LAYERED["two lags"]).fit({"y": GAPPED, "x": GAPPED[::1] ** 0.5})


def test_series_that_are_all_too_short_for_the_lag_are_refused():
    model = parsed(
        "param b : real\nlatent u per firm ~ Normal(0, sd=1)\nobserved y ~ Normal(u + b * previous(y), sd=1)"
    )
    with pytest.raises(emdsl.Error, match="looks 1 row back, and no series is longer"):
        model.fit({"y": NILE, "firm": np.arange(100)})


def test_a_chain_per_year_is_said_to_run_within_each_year():
    text = LEVEL.replace("level ~", "level per year ~")
    panel = {"y": NILE, "year": np.arange(100) % 25, "firm": np.arange(100) // 25}
    assert "each year are steps in time: 25 series of up to 4 rows" in str(parsed(text).fit(panel).summary())
    text = text.replace("observed y ~ Normal(", "latent u per firm ~ Normal(0, sd=1)\nobserved y ~ Normal(u + ")
    with pytest.raises(emdsl.Error, match="give each year a row and each firm a column"):
        parsed(text).fit(panel)


def test_samples_have_the_autocorrelation_of_the_model():
    values = {"mu": 3, "phi": 0.8, "q": 0.36, "r": 1}
    y = bundled("noisy_autoregression").sample(values, 4000)["y"]
    assert (y.mean(), y.var(), np.corrcoef(y[1:], y[:-1])[0, 1]) == approx((3, 2, 0.4), abs=0.15)


def test_previous_may_be_a_name_of_the_users():
    model = parsed(AUTOREGRESSION.replace("previous(y)", "previous").replace("observed", "data previous\nobserved"))
    fit = model.fit({"y": NILE[1:], "previous": NILE[:-1]})
    assert fit.loglik == approx(parsed(AUTOREGRESSION).fit({"y": NILE}).loglik)


OF_ORDER_P = """const P = 1
const none = 0
param c : real
param b[P] : real
param v : positive
observed y ~ Normal(c + sum(b[k] * previous(y, k) for k in P){}, var=v)"""


def least_squares(lags, skipped):
    """The log-likelihood of an autoregression of the Nile's flow, on the rows after the first few."""
    design = np.column_stack([np.ones(100 - skipped), *(NILE[skipped - k : -k] for k in range(1, lags + 1))])
    squares = np.linalg.lstsq(design, NILE[skipped:])[1][0]
    return -len(design) / 2 * (np.log(2 * np.pi * squares / len(design)) + 1)


def test_a_sum_runs_over_lags_and_a_long_one_is_like_a_short_one():
    fit = emdsl.parse(OF_ORDER_P.format(""), P=14).fit({"y": NILE})
    assert fit.loglik == approx(least_squares(14, 14))


def test_orders_are_compared_only_on_the_same_rows():
    uneven = parsed(OF_ORDER_P.format(""))
    with pytest.raises(emdsl.Error, match="given the first row, but .* given the first 2 rows. Give both the same"):
        uneven.select({"y": NILE}, P=[1, 2])
    short, long = (emdsl.parse(OF_ORDER_P.format(""), P=P).fit({"y": NILE}) for P in (1, 2))
    with pytest.raises(emdsl.Error, match="cannot be compared: one explains the rows, given the first row"):
        short.compare(long, {"y": NILE})
    chosen = parsed(OF_ORDER_P.format(" + none * previous(y, 3)")).select({"y": NILE}, P=[1, 2, 3])
    assert chosen.table()["loglik"] == approx([least_squares(lags, 3) for lags in (1, 2, 3)])


def test_nothing_is_forecast_from_a_gap_and_a_sample_begins_as_its_table_does():
    fit = emdsl.parse(OF_ORDER_P.format(""), P=2).fit({"y": NILE})
    for y in (np.r_[NILE, np.nan, 900], NILE[:1]):
        with pytest.warns(UserWarning) as caught:
            assert np.isnan(fit.predict({"y": y}, ahead=2)["y_mean"][-2:]).all()
        assert any("has no forecast" in str(warning.message) for warning in caught)
    drawn = fit.sample(data={"y": NILE})["y"]
    assert list(drawn[:2]) == list(NILE[:2]) and drawn[2] != NILE[2]
    with pytest.warns(UserWarning, match="does not explain the first values of y"):
        fit.sample(1)


def test_an_intercept_with_autoregressive_errors_is_exact():
    """Each series is one multivariate normal, whose covariance is written out here."""
    y, lags = NILE.reshape(10, 10) / 100, np.abs(np.subtract.outer(range(10), range(10)))
    fit = parsed(LAYERED["states about an intercept"].replace("per school", "per child")).fit(
        {"y": y.ravel(), "child": np.repeat(range(10), 10)}, restarts=1
    )
    mu, a, phi, q, r = fit.params.values()
    variances = phi ** (2 * np.arange(10)) + q * (1 - phi ** (2 * np.arange(10))) / (1 - phi**2)
    covariance = a + phi**lags * variances[np.minimum.outer(range(10), range(10))] + r * np.eye(10)
    assert fit.loglik == approx(stats.multivariate_normal(np.full(10, mu), covariance).logpdf(y).sum())
    assert not fit.to_dict().get("integration")


def test_a_tiny_variance_gives_the_smooth_trend():
    text = """param q : positive
param r : positive
latent slope ~ Markov(Normal(0, sd=1e5), Normal(previous(slope), var=q))
latent level ~ Markov(Normal(0, sd=1e5), Normal(previous(level) + previous(slope), var=1e-8))
observed y ~ Normal(level, var=r)"""
    assert parsed(text).fit({"y": NILE / 100}).loglik + 2 * np.log(1e5) == approx(-182.72227, abs=1e-4)


def test_a_forecast_of_a_frame_is_a_frame():
    frame = pd.DataFrame({"y": NILE}, index=range(1871, 1971))
    fit = bundled("local_level").fit(frame, restarts=1)
    assert list(fit.predict(frame, ahead=2).to_pandas()["ahead"][-3:]) == [0, 1, 2]
    assert fit.predict(frame).to_pandas().index[0] == 1871


FIRMS = {"y": NILE / 100, "firm": np.arange(100) // 4}


def test_per_on_an_observed_line_makes_a_series_of_each_group():
    fit, later = parsed(AUTOREGRESSION.replace("y ~", "y per firm ~")).fit(FIRMS), np.flatnonzero(np.arange(100) % 4)
    assert fit.params["b"] == approx(np.polyfit(FIRMS["y"][later - 1], FIRMS["y"][later], 1)[::-1])
    with pytest.raises(emdsl.Error, match="given the first row of each of 25 series, and the other"):
        fit.compare(parsed(AUTOREGRESSION).fit(FIRMS), FIRMS)


def with_an_effect(lines):
    """A fit of an autoregression about each firm's own level, and its prediction two steps ahead."""
    fit = parsed(f"{lines}\nobserved y ~ Normal(own + previous(y) / 2, sd=2)").fit(FIRMS)
    return fit, pd.DataFrame(dict(fit.predict(FIRMS, ahead=2)))


def test_a_forecast_averages_over_the_class_of_a_series():
    fit, columns = with_an_effect("param a : real\nlatent z per firm ~ Bernoulli(0.5)\nlet own = a + 2 * z")
    last = columns[columns.ahead == 2]
    wanted = 1.5 * (fit.params["a"] + 2 * last.z_1.to_numpy()) + FIRMS["y"][3::4] / 4
    assert last.y_mean.to_numpy() == approx(wanted, abs=0.06)
    assert columns.loglik[columns.ahead == 0].sum() == approx(fit.loglik)


def test_a_forecast_counts_the_doubt_about_an_intercept():
    _, columns = with_an_effect("param a : real\nlatent own per firm ~ Normal(a, sd=3)")
    widths = (columns.y_upper - columns.y_lower)[columns.ahead == 2]
    assert widths.mean() == approx(2 * 1.96 * np.sqrt(4 * 1.25 + 1.5**2 / (1 / 9 + 3 / 4)), rel=0.01)


def test_later_rows_are_drawn_from_what_was_recorded():
    model = parsed("param a : real\nobserved y ~ Censored(Normal(a + previous(y) * 0.8, sd=1), lower=0)")
    y = model.sample({"a": -1}, 4000, data={"y": np.zeros(4000)})["y"]
    assert (y[1:][y[:-1] == 0] == 0).mean() == approx(stats.norm.cdf(1), abs=0.025)
    fit = model.fit({"y": np.r_[y[:300], 0]})
    a, mean = fit.params["a"], fit.predict({"y": np.r_[y[:300], 0]}, ahead=2)["y_mean"][-1]
    assert mean == approx(a + 0.8 * (a * stats.norm.cdf(a) + stats.norm.pdf(a)), abs=0.02)


def test_a_state_beside_an_earlier_value_is_forecast():
    fit = parsed(LEVEL.replace("Normal(level,", "Normal(level + previous(y) / 2,")).fit({"y": NILE})
    columns, (q, r) = fit.predict({"y": NILE}, ahead=2), fit.params.values()
    mean = 1.5 * columns["level"][99] + NILE[-1] / 4
    reach = 1.96 * np.sqrt(1.5**2 * (columns["level_sd"][99] ** 2 + q) + q + 1.25 * r)
    assert [columns[f"y_{figure}"][-1] for figure in ("lower", "mean", "upper")] == approx(
        [mean - reach, mean, mean + reach], abs=8
    )


@pytest.mark.slow
def test_a_chain_that_moves_by_an_outcome_has_a_report_but_no_forecast(tmp_path):
    fit = parsed(LEVEL.replace("previous(level)", "previous(level) / 2 + previous(y) / 2")).fit({"y": NILE}, restarts=1)
    with pytest.raises(emdsl.Error, match="the moves of level need the future of y"):
        fit.predict({"y": NILE}, ahead=1)
    fit.report(tmp_path / "fit.html")
    assert "The smoothed level" in (tmp_path / "fit.html").read_text("utf-8")


def test_a_threshold_autoregression_is_a_regression():
    fit = parsed(AUTOREGRESSION.replace("previous(y)", "(previous(y) > 900)")).fit({"y": NILE})
    assert fit.params["b"] == approx(np.polyfit(1.0 * (NILE[:-1] > 900), NILE[1:], 1)[::-1])


YEARS = 1871 + np.arange(100)


@pytest.mark.parametrize(
    ("name", "times", "doubt"),
    [
        ("Year", YEARS, ""),
        ("year", YEARS // 4, ""),
        ("period", 200001 + YEARS // 12 * 100 + YEARS % 12, ""),
        ("year", YEARS + (YEARS > 1900), "'year' is out of step with the rows, first in row 31"),
        ("year", np.where(YEARS == 1900, np.nan, YEARS), ""),
        ("year", np.insert(1.0 * YEARS[:-1], 5, np.nan), "'year' is out of step with the rows, first in row 7"),
        ("date", list(pd.bdate_range("2020-01-01", periods=100).astype(str)), ""),
        ("date", list(pd.bdate_range("2020-01-01", periods=100).strftime("%d/%m/%Y")), ""),
    ],
)
def test_a_column_of_times_shows_rows_that_are_out_of_step(name, times, doubt):
    doubts = parsed(AUTOREGRESSION).fit({name: times, "y": NILE}).warnings
    assert [warning[: len(doubt)] for warning in doubts] == [doubt] * bool(doubt)


def test_times_begin_again_in_each_series():
    panel = {"y": NILE, "firm": np.arange(100) // 20, "wave": np.arange(100) % 20}
    assert not parsed(AUTOREGRESSION.replace("y ~", "y per firm ~")).fit(panel).warnings
    with pytest.raises(emdsl.Error, match="name each series with `per`"):
        parsed(AUTOREGRESSION).fit(panel)
