"""A table with its times must give the fit of the same series written out in order, with a row for each step."""

import csv
import io
import subprocess
import sys
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers.sweeps import examples
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.stats import multivariate_normal

import emdsl
from emdsl.data import binding

LEVEL = """param r : positive
%s
latent level %s ~ Markov(Normal(0, var=25), Normal(previous(level), var=%s))
observed y ~ Normal(level, var=r)"""
ONE, FIRMS = emdsl.parse(LEVEL % ("", "", 1)), emdsl.parse(LEVEL % ("", "per firm", 1))
RNG = np.random.default_rng(0)
Y = (RNG.normal(size=60).cumsum() + RNG.normal(0, 2, 60)).round(2)
KEPT = np.delete(np.arange(60), [7, 30, 31])
SHUFFLED = RNG.permutation(KEPT)


def loglik(fit, steps, y=None):
    """A random walk has the covariance min(s, t)."""
    covariance = 25 + np.minimum.outer(steps, steps) - min(steps) + fit.params["r"] * np.eye(len(steps))
    return multivariate_normal(cov=covariance).logpdf(Y[steps] if y is None else y)


def calendar(frequency, form, start="2019-12-02"):
    return list(pd.date_range(start, periods=62, freq=frequency).strftime(form))


QUARTERS = pd.period_range("1995", periods=62, freq="Q")
SPELLINGS = [
    *(calendar("D", form) for form in ("%Y-%m-%d", "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%y", "%Y/%m/%d", "%Y%m%d")),
    *(calendar("D", form) for form in ("%d-%b-%y", "%b %d, %Y", "%A, %d %B %Y", "%d%b%Y", "%y-%m-%d")),
    *(calendar("MS", form, "1966") for form in ("%Y-%m", "%b %Y", "%b-%y", "%Y%m", "%YM%m", "%m.%Y", "%m/%d/%Y")),
    *(calendar("h", form) for form in ("%Y-%m-%dT%H:%M:%SZ", "%m/%d/%Y %I:%M %p", "%Y-%m-%d %H:%M+05:30")),
    *(calendar("h", form) for form in ("%Y%m%d%H", "%Y-%m-%d %H:%M:%S EST")),
    calendar("30min", "%Y%m%d%H%M"),
    calendar("10min", "%H:%M", "2020-01-01 20:00"),
    calendar("D", "%Y年%m月%d日"),
    calendar("MS", "%d/%m/%y", "1997"),
    calendar("ME", "%Y-%m-%d"),
    calendar("B", "%m/%d/%Y"),
    [str(day.days) for day in pd.bdate_range("2020", periods=62) - pd.Timestamp("1899-12-30")],
    [f"{day.timestamp():.0f}" for day in pd.bdate_range("2020", periods=62)],
    calendar("W", "%Y-%m-%d"),
    calendar("W", "%G-W%V"),
    calendar("YS", "%Y-%m-%d"),
    calendar("15min", "%d.%m.%Y %H:%M", "2020-01-13"),
    list(QUARTERS.strftime("%YQ%q")),
    list(QUARTERS.strftime("Q%q %Y")),
    [str(year) for year in range(1900, 1962)],
    [f"{step / 4:g}" for step in range(62)],
]


@pytest.mark.parametrize("times", SPELLINGS, ids=lambda times: times[1])
def test_each_spelling_is_sorted_filled_and_continued(times, tmp_path):
    pd.DataFrame({"when": np.array(times)[SHUFFLED], "y": Y[SHUFFLED]}).to_csv(path := tmp_path / "a.csv", index=False)
    fit = ONE.fit(path, time="when")
    assert fit.loglik == approx(loglik(fit, KEPT))
    assert list(map(str, fit.predict(path, ahead=2)["when"])) == times


DAYS = pd.date_range("2020-02-20", periods=62)


@pytest.mark.parametrize(
    "times",
    [
        DAYS,
        DAYS.tz_localize("America/New_York"),
        DAYS.date,
        QUARTERS,
        pd.date_range("2020-03-07", periods=62, freq="h", tz="America/New_York"),
    ],
    ids=["stamps", "zoned", "dates", "periods", "zoned hours"],
)
def test_typed_times(times, tmp_path):
    frame = pd.DataFrame({"when": times[SHUFFLED], "y": Y[SHUFFLED]})
    frame.to_parquet(tmp_path / "a.parquet")
    for data in (frame, frame.set_index("when"), tmp_path / "a.parquet"):
        fit = ONE.fit(data, time="when")
        assert fit.loglik == approx(loglik(fit, KEPT))
    assert fit.predict(frame, ahead=2)["when"][[7, -1]].tolist() == [times[7], times[-1]]


def test_a_workbook_and_polars(cli):
    frame = pd.DataFrame({"when": DAYS[SHUFFLED], "y": Y[SHUFFLED]})
    frame.to_excel("a.xlsx", index=False)
    for data in ("a.xlsx", pl.from_pandas(frame)):
        (fit := ONE.fit(emdsl.read(data, time="when"))).save("fit.json")
        assert fit.loglik == approx(loglik(fit, KEPT))
    for output in ("out.xlsx", "out.parquet"):
        cli("predict", "fit.json", "a.xlsx", "--ahead", 2, "-o", output)
    assert list(pd.read_excel("out.xlsx")["when"]) == list(pd.read_parquet("out.parquet")["when"]) == list(DAYS)


def test_a_prediction_keeps_each_rows_index():
    frame = pd.DataFrame({"t": np.arange(60)[::-1], "y": Y[::-1]})
    assert ONE.fit(frame, time="t").predict(frame).to_pandas()["y"].sort_index().tolist() == frame["y"].tolist()


@examples(15)
@given(st.permutations(range(30)), st.integers(18, 30))
def test_any_order_of_any_rows_of_two_firms(order, count):
    rows = np.random.default_rng(count).permutation(np.union1d(order[:count], [0, 1, 2, 3, 4, 15, 16]))
    fit = FIRMS.fit({"firm": rows // 15, "year": 2000 + rows % 15, "y": Y[rows]}, time="year")
    assert fit.loglik == approx(loglik(fit, rows[rows < 15]) + loglik(fit, rows[rows >= 15]))


def panel(rows):
    return pd.DataFrame({"firm": np.where(rows < 20, "a", "b"), "day": DAYS[rows].strftime("%m/%d/%Y"), "y": Y[rows]})


def test_streamed_and_on_dask(tmp_path, monkeypatch):
    panel(SHUFFLED).to_csv(path := tmp_path / "a.csv", index=False)
    monkeypatch.setattr(binding, "MAX_CELLS_IN_MEMORY", 10)
    fit = FIRMS.fit(path, time="day")
    assert fit.loglik == approx(loglik(fit, KEPT[KEPT < 20]) + loglik(fit, KEPT[KEPT >= 20]))
    later = fit.predict(path, ahead=1)
    assert [*later["firm"][-2:], *later["day"][-2:]] == ["b", "a", "04/20/2020", "03/11/2020"]
    fit = FIRMS.fit(dd.from_pandas(panel(np.arange(60)), 3), time="day")
    assert fit.loglik == approx(loglik(fit, np.arange(20)) + loglik(fit, np.arange(20, 60)))
    for time, cause in (("day", "on Dask cannot be sorted"), (None, "say --time day")):
        with pytest.raises(emdsl.Error, match=cause):
            FIRMS.fit(dd.from_pandas(panel(np.r_[:58, 59, 58]), 3), time=time)


@pytest.mark.parametrize("time", ["t", "day"])
@pytest.mark.parametrize(("data", "variance"), [("t", "t - previous(t)"), ("dt", "dt")])
def test_a_model_that_reads_its_steps_gets_no_gaps(data, variance, time):
    frame = pd.DataFrame({"t": KEPT, "day": DAYS[KEPT], "dt": np.diff(KEPT, prepend=np.nan), "y": Y[KEPT]})
    fit = emdsl.parse(LEVEL % (f"data {data}", "", variance)).fit(frame[::-1], time=time)
    assert fit.loglik == approx(loglik(fit, KEPT)) and not fit.warnings


def test_two_firms_are_not_one_series_with_steps_of_zero():
    with pytest.raises(emdsl.Error, match="also the time of row 1.*`per`"):
        emdsl.parse(LEVEL % ("data t", "", "t - previous(t)")).check({"t": np.arange(60) % 30, "y": Y}, time="t")


def test_a_trend_is_carried_through_the_gaps():
    model = emdsl.parse((LEVEL % ("data t param b : real", "", 1)).replace("(level, ", "(level + b * t, "))
    fit = model.fit({"t": SHUFFLED, "y": Y[SHUFFLED]}, time="t")
    assert fit.loglik == approx(loglik(fit, KEPT, Y[KEPT] - fit.params["b"] * KEPT))


@pytest.mark.slow
def test_a_fit_keeps_its_times_for_every_command(cli):
    Path("m.em").write_text(LEVEL % ("", "", 1))
    pd.DataFrame({"Tag": DAYS[KEPT].strftime("%d.%m.%Y"), "y": Y[KEPT]})[::-1].to_csv("a.csv", index=False)
    assert "say --time Tag" in cli("fit", "m.em", "a.csv", status=1).stderr
    assert "3 absent steps" in cli("fit", "m.em", "a.csv", "--time", "Tag", "-o", "fit.json").stdout
    for command in (["diagnose"], ["compare", "fit.json"], ["report", "-o", "a.html"], ["sample"]):
        cli(*command, "fit.json", "a.csv")
    Path("new.csv").write_text("Tag,y\n01.05.2020,1\n04.05.2020,2\n")
    rows = csv.DictReader(io.StringIO(cli("predict", "fit.json", "new.csv", "--ahead", 1).stdout))
    assert [row["Tag"] for row in rows] == [f"0{day}.05.2020" for day in range(1, 6)]
    cli("fit", "m.em", "a.csv", "--time", "none", "-o", "filed.json")
    assert (fit := emdsl.load_fit("filed.json")).loglik == approx(loglik(fit, np.arange(57), Y[KEPT][::-1]))
    cli("predict", "filed.json", "a.csv")
    script = "import sys, emdsl; emdsl.load('m.em').fit('a.csv', time='Tag', na=[-9, '?'])"
    script += "; assert 'pandas' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("times", "cause"),
    [
        (["01/02/2020", "03/01/2020", "02/07/2020"], "can be read month first or day first"),
        (["2020-01-01", "2020-01-02", "2020-01-01"], "row 3.* also the time of row 1.*`per`"),
        (["2020-01-01", "2020-01-02", "2200-01-03"], "row 3.* the limit for this table is 1,000"),
        (["2020-01-01", "2020-02-30", "2020-01-03"], "row 2.*'2020-02-30' is no time"),
        (["Dec 30", "Dec 31", "Jan 1"], "is no time"),
        (["2020-01-01", "", "2020-01-03"], "row 2 has an outcome, but no time"),
        ([202051, 202052, 202101], "may be a code"),
        ([2020.51, 2020.52, 2021.01], "may be a code"),
        ([640, 650, 700], "may be a code"),
        (["Nov-29", "Nov-30", "Dec-01"], "is no time"),
    ],
)
def test_times_that_are_refused(times, cause):
    with pytest.raises(emdsl.Error, match=cause):
        ONE.check({"when": times, "y": Y[:3]}, time="when")


@pytest.mark.parametrize("times", SPELLINGS, ids=lambda times: times[1])
def test_without_the_option_only_rows_in_order_are_taken(times):
    assert "warning" not in str(ONE.check({"Zeit": times[:60], "y": Y}))
    with pytest.raises(emdsl.Error, match="say --time Zeit"):
        ONE.check({"rownames": np.arange(60), "Zeit": times[59::-1], "y": Y})


@pytest.mark.parametrize(
    "times",
    [
        [f"{year}/{(year + 1) % 100:02}" for year in range(1960, 2020)],
        [f"{year} [YR{year}]" for year in range(1960, 2020)],
        list(pd.period_range("2020", periods=60, freq="W").astype(str)),
    ],
)
def test_a_period_is_placed_by_its_beginning(times):
    table = {"when": np.array(times)[SHUFFLED], "y": Y[SHUFFLED]}
    fit = ONE.fit(table, time="when")
    assert fit.loglik == approx(loglik(fit, KEPT))
    with pytest.raises(emdsl.Error, match="say --time when"):
        ONE.check({"when": times[::-1], "y": Y})


def test_hours_may_begin_again_where_the_day_rises_and_a_stamp_may_be_in_any_order():
    assert "warning" not in str(ONE.check({"day": np.arange(60) // 24, "time": np.arange(60) % 24, "y": Y}))
    stamps = np.array(DAYS[:60])[RNG.integers(60, size=60)]
    assert "warning" not in str(ONE.check({"year": 1900 + np.arange(60), "updated": stamps, "y": Y}))
    with pytest.raises(emdsl.Error, match="say --time year"):
        ONE.check({"year": 1960 - np.arange(60), "loaded": DAYS[:60], "y": Y})


def test_a_first_column_without_a_name_is_the_index(tmp_path):
    pd.DataFrame({"y": Y}, pd.date_range("2020", periods=60))[::-1].to_csv(path := tmp_path / "prices.csv")
    with pytest.raises(emdsl.Error, match="say --time index"):
        ONE.check(path)
    fit = ONE.fit(path, time="index")
    assert fit.loglik == approx(loglik(fit, np.arange(60)))


def test_dates_that_read_alike_both_ways_are_not_continued():
    table = {"when": [f"01/{day:02}/2020" for day in range(12, 0, -1)], "y": Y[11::-1]}
    fit = ONE.fit(table, time="when")
    assert fit.loglik == approx(loglik(fit, np.arange(12)))
    with pytest.warns(UserWarning, match="get no date"):
        assert fit.predict(table, ahead=1)["when"][-1] is None


@pytest.mark.parametrize("times", [[2021] * 3 + [2020] * 3, ["Dez 2020", "Okt 2020", "Mai 2020"] * 2])
def test_short_tables_that_go_back(times):
    with pytest.raises(emdsl.Error, match="goes back"):
        ONE.check({"Zeit": times, "y": Y[:6]})


def test_a_late_fault_and_a_dated_index_are_seen():
    hours = pd.date_range("2020", periods=5000, freq="h")[np.r_[:4998, 4999, 4998]]
    with pytest.raises(emdsl.Error, match="first in row 5000.*--time index"):
        ONE.check(pd.DataFrame({"y": np.resize(Y, 5000)}, hours))


def test_unrelated_columns_are_no_times():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        others = {"rank": rng.permutation(60), "built": rng.integers(1950, 2000, 60), "time": rng.gamma(2, size=60)}
        others |= {
            "month": np.arange(60) % 12 + 1,
            "debt": -rng.gamma(1, size=60).cumsum(),
            "born": ["1970-01-01"] * 60,
        }
        others["stock"] = 2200 - rng.integers(1, 12, 60).cumsum()
        assert "warning" not in str(ONE.check({"y": Y, **others, "price": 1800 + rng.normal(0, 9, 60).cumsum()}))
    ONE.check({"y": Y, "day": DAYS[:60], "left": np.arange(60)[::-1], "revised": DAYS[:60][::-1]})


@pytest.mark.parametrize("per", ["", "per firm"])
def test_a_first_row_needs_no_covariate_of_the_moves(per):
    dt, rows = np.diff(KEPT, prepend=np.nan), np.argsort(np.r_[:57, :57], kind="stable")
    table = (
        {"dt": np.r_[dt, dt][rows], "y": np.r_[Y[KEPT], Y[KEPT]][rows], "firm": rows // 57}
        if per
        else {"dt": dt, "y": Y[KEPT]}
    )
    model = emdsl.parse(LEVEL % ("data dt", per, "dt"))
    for drop in (False, True):
        fit = model.fit(table, drop_incomplete=drop)
        assert fit.loglik == approx(loglik(fit, KEPT) * (2 if per else 1))
    assert np.isfinite(fit.predict(table, fitted=True)["level"]).all() and len(fit.sample(data=table)["y"]) == len(
        table["y"]
    )
    table["dt"][5] = np.nan
    with pytest.raises(emdsl.Error, match="row 6, column 'dt'"):
        model.fit(table)


def test_a_line_that_looks_back_needs_no_covariate_before_it_begins():
    model = emdsl.parse(
        "param a : real param b : real param s : positive data x observed y ~ Normal(a * previous(y, 2) + b * x, sd=s)"
    )
    x = np.r_[np.nan, np.nan, np.sin(np.arange(58))]
    fit = model.fit({"x": x, "y": Y})
    assert [fit.params["a"], fit.params["b"]] == approx(np.linalg.lstsq(np.c_[Y[:-2], x[2:]], Y[2:])[0])


@pytest.mark.slow
def test_a_transition_needs_no_covariate_in_the_first_row():
    model = emdsl.parse("""param b : real param mu[2] : ordered data x
        latent z ~ Markov([0.5, 0.5], [[logistic(b * x), 1 - logistic(b * x)], [0.3, 0.7]])
        observed y ~ Normal(mu[z], sd=2)""")
    empty, filled = (model.fit({"x": np.r_[first, np.sin(np.arange(59))], "y": Y}, restarts=2) for first in (np.nan, 9))
    assert empty.loglik == approx(filled.loglik)
