"""Flat starts, longer lags and equations with no noise, against dense algebra, statsmodels 0.15 and R's arima."""

import numpy as np
import pandas as pd
import pytest
from helpers.sweeps import only
from helpers.world import DATA, bundled, parsed
from pytest import approx
from scipy import stats

import emdsl

NILE = pd.read_csv(DATA / "nile.csv").flow.to_numpy(float)
HURON = pd.read_csv(DATA / "huron.csv").level.to_numpy(float)
AIRLINE = np.log(pd.read_csv(DATA / "airline.csv").passengers.to_numpy(float))
STEPS, UNIT, ONES = np.arange(100), np.eye(100), np.ones((100, 1))
WALK = np.minimum.outer(STEPS, STEPS)
LEVEL = """param q : positive
param r : positive
latent level ~ Markov(Normal(0, sd=inf), Normal(previous(level), var=q))
observed y ~ Normal(level, var=r)"""
COUNTS = LEVEL.replace("param r : positive\n", "").replace("Normal(level, var=r)", "Poisson(exp(level))")


def beside(model, lines, term):
    """Returns the model with more lines, and a term that is added to the level in its outcome."""
    states, outcome = model.split("observed")
    return parsed(f"{states}{lines}\nobserved{outcome.replace('level', f'level + {term}')}")


def with_flat_coefficients(y, covariance, design):
    """Returns the log of the normal density about design @ b, integrated over b."""
    precision = np.linalg.inv(covariance)
    information = design.T @ precision @ design
    mean = design @ np.linalg.solve(information, design.T @ precision @ y)
    return stats.multivariate_normal(mean, covariance).logpdf(y) - np.linalg.slogdet(information / (2 * np.pi))[1] / 2


@pytest.mark.parametrize(("unit", "origin"), [(1, 0), (1, 1e9), (1e-9, 0), (1e12, 0)])
def test_a_level_is_the_same_in_any_units_and_about_any_origin(unit, origin):
    """Durbin and Koopman (2012), section 2.10.3."""
    fit = bundled("local_level").fit({"y": NILE * unit + origin})
    assert [variance / unit**2 for variance in fit.params.values()] == approx([1469.1, 15099], rel=2e-4)
    assert fit.loglik + 99 * np.log(unit) == approx(with_flat_coefficients(NILE, 1469.1 * WALK + 15099 * UNIT, ONES))


@pytest.mark.slow
def test_a_trend_and_a_monthly_season(tmp_path):
    """statsmodels' exact diffuse start, which also counts log(2 pi) / 2 for each of the 13 flat values."""
    bundled("seasonal_trend").fit({"y": AIRLINE}, restarts=1).save(tmp_path / "fit.json")
    fit = emdsl.load_fit(tmp_path / "fit.json")
    assert fit.loglik == approx(229.3666, abs=1e-4)
    assert list(fit.params.values()) == approx([6.985e-4, 0, 6.427e-5, 1.297e-4], rel=5e-3, abs=1e-9)
    columns = fit.predict({"y": AIRLINE}, ahead=2)
    assert [columns[f"y_{end}"][-1] for end in ("lower", "upper")] == approx([5.9915, 6.1749], abs=1e-3)
    assert np.isnan(columns["y_pseudo_residual"][:13]).all() and np.isfinite(columns["y_pseudo_residual"][13])
    assert fit.sample(data={"y": AIRLINE})["y"][:2] == approx(AIRLINE[:2], abs=0.1)
    with pytest.warns(UserWarning, match="a flat distribution cannot be drawn from"):
        fit.sample(1)


@pytest.fixture(scope="module")
def arma():
    return bundled("arma").fit({"y": HURON}, restarts=1, se=True)


def test_arma_has_the_exact_likelihood(arma):
    assert arma.loglik == approx(-103.2452606, abs=1e-6)
    assert list(arma.params.values()) == approx([579.05546, 0.744899, 0.320589, 0.474940], abs=1e-4)
    assert list(arma.se.values())[:3] == approx([0.350099, 0.077651, 0.113530], rel=2e-3)
    without_errors = bundled("arma").fit({"y": HURON}, restarts=1, init=arma.params)  # as R's forecasts are
    columns = without_errors.predict({"y": HURON}, ahead=2)
    assert columns["y_mean"][-2:] == approx([579.733373, 579.560436], abs=1e-4)
    assert (columns["y_upper"] - columns["y_mean"])[-2:] / 1.959964 == approx([0.689159, 1.007037], abs=1e-4)
    assert arma.predict({"y": HURON}, ahead=2)["y_upper"][-1] > columns["y_upper"][-1]


def test_an_outcome_with_no_noise_is_judged_by_its_errors_one_step_ahead(arma):
    deviation, *_ = arma.diagnose({"y": HURON}).to_dict()["residuals"]
    assert deviation["value"] == approx(0.474940**0.5, rel=0.03)


@pytest.mark.exhaustive
def test_arma_with_gaps():
    y = np.where(np.isin(np.arange(98), [0, 10, 11, 50]), np.nan, HURON)
    assert bundled("arma").fit({"y": y}, restarts=1).loglik == approx(-99.782094, abs=1e-5)


def test_a_summed_moving_average_is_a_local_level():
    text = """param theta : interval(-1, 1)
param v : positive
latent e ~ Markov(Normal(0, var=v), Normal(0, var=v))
latent x ~ Markov(Normal(0, sd=inf), Point(previous(x) + e + theta * previous(e)))
observed y ~ Point(x)"""
    fit = parsed(text).fit({"y": NILE}, restarts=1)
    assert fit.loglik == approx(with_flat_coefficients(NILE, 1469.1 * WALK + 15099 * UNIT, ONES))


def test_two_lags_from_a_flat_start_are_least_squares():
    text = """param a[3] : real
param v : positive
latent x ~ Markov(Normal(0, sd=inf), Normal(a[1] + a[2] * previous(x) + a[3] * previous(x, 2), var=v))
observed y ~ Point(x)"""
    slopes, (squares,), *_ = np.linalg.lstsq(np.c_[np.ones(96), HURON[1:-1], HURON[:-2]], HURON[2:])
    fit = parsed(text).fit({"y": HURON})
    assert fit.params["a"] == approx(slopes, rel=1e-4)
    assert fit.loglik == approx(-48 * (np.log(2 * np.pi * squares / 96) + 1))


def test_each_column_has_a_flat_level_of_its_own():
    text = LEVEL.replace("level ~", "level[d in 2] ~").replace("previous(level)", "previous(level)[d]")
    fit = parsed(text.replace("y ~ Normal(level", "y[d in 2] ~ Normal(level[d]")).fit({"y": np.c_[NILE, -NILE]})
    assert fit.loglik == approx(2 * with_flat_coefficients(NILE, 1469.1 * WALK + 15099 * UNIT, ONES))


@pytest.mark.slow
def test_a_flat_coefficient_beside_a_flat_level():
    dam = 1.0 * (STEPS >= 28)
    fit = beside(LEVEL, "data x\nlatent b once ~ Normal(0, sd=inf)", "b * x").fit({"y": NILE, "x": dam}, restarts=1)
    q, r = fit.params.values()
    assert fit.loglik == approx(with_flat_coefficients(NILE, q * WALK + r * UNIT, np.c_[ONES, dam]))


def test_two_lags_from_a_flat_start_crossed_with_weekdays():
    smooth, day = LEVEL.replace("previous(level)", "2 * previous(level) - previous(level, 2)"), STEPS % 7
    model = beside(smooth, "param s : positive\nlatent u per day ~ Normal(0, var=s)", "u")
    fit, bends = model.fit({"y": NILE + 60 * day, "day": day}), np.subtract.outer(STEPS, STEPS[1:-1]).clip(0)
    q, r, s = fit.params.values()
    covariance = q * bends @ bends.T + r * UNIT + s * np.equal.outer(day, day)
    assert fit.loglik == approx(with_flat_coefficients(NILE + 60 * day, covariance, np.c_[ONES, STEPS]))


def test_counts_on_a_flat_level():
    """The forward algorithm on a grid."""
    y, (grid, width) = np.round(NILE[:40] / 20), np.linspace(2, 6, 1000, retstep=True)
    fit = parsed(COUNTS).fit({"y": y})
    moves, mass = stats.norm.pdf(grid[:, None], grid, fit.params["q"] ** 0.5) * width, np.full(1000, width)
    for count in y[:-1]:
        mass = moves @ (mass * stats.poisson.pmf(count, np.exp(grid)))
    assert fit.loglik == approx(np.log(mass @ stats.poisson.pmf(y[-1], np.exp(grid))), abs=0.01)


@pytest.mark.slow
def test_models_with_more_flat_states_are_compared_on_the_rows_after_those():
    """A trend's first two rows have a likelihood of one. A level's is that of their difference."""
    table = {"y": NILE * 1000}
    level, trend = (bundled(name).fit(table, restarts=1) for name in ("local_level", "local_trend"))
    second = stats.norm.logpdf((NILE[1] - NILE[0]) * 1000, 0, (level.params["q"] + 2 * level.params["r"]) ** 0.5)
    chosen = emdsl.select(["local_level", "local_trend"], table, restarts=1)
    assert chosen.table()["loglik"] == approx([level.loglik - second, trend.loglik], abs=1e-4)
    assert chosen.table()["bic"] == approx(-2 * chosen.table()["loglik"] + np.log(98) * np.array([2, 3]))
    comparison = level.compare(trend, table)
    assert comparison.to_dict()["lr"] == approx(2 * (trend.loglik - level.loglik + second))
    assert all("after the first 2 values" in " ".join(str(result).split()) for result in (chosen, comparison))


SECOND_LEVEL = "latent other ~ Markov(Normal(0, sd=inf), Normal(previous(other), var=q))"
UNDETERMINED = {
    "too short": lambda: bundled("local_trend").fit({"y": NILE[:1]}),
    "no January": lambda: bundled("seasonal_trend").fit({"y": np.where(np.arange(144) % 12, AIRLINE, np.nan)}),
    "an intercept": lambda: beside(LEVEL, "latent b once ~ Normal(0, sd=inf)", "b").fit({"y": NILE}, restarts=1),
    "two levels in a link": lambda: beside(COUNTS, SECOND_LEVEL, "other").fit({"y": NILE[:20] // 100}, restarts=1),
}


@pytest.mark.parametrize("case", only(["too short", "an intercept"], UNDETERMINED))
def test_flat_values_that_the_data_leave_open_are_refused(case):
    with pytest.raises(emdsl.Error, match="the data do not determine the flat values of"):
        UNDETERMINED[case]()


def test_an_outcome_that_no_noise_reaches_is_refused():
    text = "param a : real\nlatent x ~ Markov(Normal(a, sd=1), Point(previous(x)))\nobserved y ~ Point(x)"
    with pytest.raises(emdsl.Error, match="no new noise of a state reaches it"):
        parsed(text).fit({"y": NILE})


def test_a_link_or_crossed_groups_need_noise():
    with pytest.raises(emdsl.Error, match="other is seen through a link or crossed with groups"):
        beside(COUNTS, "latent other ~ Markov(Normal(0, sd=1), Point(-previous(other)))", "other")
    exact = LEVEL.replace("Normal(level, var=r)", "Point(level)")
    with pytest.raises(emdsl.Error, match="level is seen through a link or crossed with groups"):
        beside(exact, "latent u per day ~ Normal(0, var=r)", "u")
