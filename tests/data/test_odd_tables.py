"""Rare forms of a table give the fit of its plain form, or a message that names the cause."""

import os
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers.files import NORMAL, X, lines, written
from helpers.world import parsed
from pytest import approx

import emdsl

LINEAR = "param b[P] : real data x[P] observed y ~ Normal(b @ x, sd=1)"
LAGGED = "param c : real observed y ~ Normal(c * previous(y), sd=1)"
TABLE = {"a": [3, 2, 0.5, 4], "b": [2, 1, 1, 5], "g": list("pqrp"), "y": [1, 2, 2, 4]}


@pytest.mark.parametrize(
    "table", [pa.table({"x": np.array([*X, -99], np.float16)}), {"x": np.array([*X, "Unknown"], object)}]
)
def test_named_gaps_in_rare_types(table):
    assert parsed(NORMAL).fit(table, na=[-99, "unknown"]).params == approx({"mu": np.mean(X), "s2": np.var(X)})


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="needs a path for a pipe")
def test_a_path_that_names_a_new_pipe_is_read_anew():
    with open(os.devnull) as placeholder:
        for values in (X, [100, 200, 600]):
            reading, writing = os.pipe()
            os.write(writing, lines("x", *values).encode())
            os.dup2(reading, placeholder.fileno())
            os.close(writing)
            os.close(reading)
            assert parsed(NORMAL).fit(f"/dev/fd/{placeholder.fileno()}").params["mu"] == approx(np.mean(values))


def test_a_columns_name_may_look_like_too_long_a_product():
    fit = parsed(LINEAR).fit({"a*b*c*d*e*f*g": [1, 2], "y": [3, 6]}, columns={"x": "a*b*c*d*e*f*g"})
    assert fit.params["b"] == approx(3)


def test_a_declared_level_that_no_row_has_keeps_its_place():
    frame = pd.DataFrame({"y": pd.Categorical(["low", "high", "high"], ["low", "middle", "high"], ordered=True)})
    assert parsed("param p[3] : simplex observed y ~ Categorical(p)").fit(frame).params["p"] == approx(
        [1 / 3, 0, 2 / 3]
    )


def test_a_step_without_its_covariate_is_a_gap():
    text = "param b : real param c : real data w observed y ~ Normal(b * w + c * previous(y), sd=1)"
    fit = parsed(text).fit({"w": [1, 2, np.nan, 4, 5, 1], "y": [1, 2, 3, 5, 4, 2]}, drop_incomplete=True)
    assert list(fit.params.values()) == approx(np.linalg.lstsq([[2, 1], [5, 5], [1, 4]], [2, 4, 2])[0])


def test_a_series_is_drawn_without_a_column_of_events():
    text = "param b : real data w data e observed y ~ Censored(Normal(b * previous(w), sd=0.001), event=e)"
    drawn = parsed(text).sample({"b": 2}, data={"w": [1, 2, 3], "y": [">1", "2", "3"]})
    assert [*drawn["y"][1:], *drawn["e"]] == approx([2, 4, 1, 1, 1], abs=0.01)


def test_files_whose_times_differ_in_type(tmp_path):
    pq.write_table(pa.table({"t": [3, 1, 2], "y": [1, 2, 4]}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"t": [6.0, 4.0, 5.0], "y": [2, 3, 1]}), tmp_path / "2.parquet")
    y = np.array([2, 4, 1, 3, 1, 2])
    assert parsed(LAGGED).fit(tmp_path / "*.parquet", time="t").params["c"] == approx(y[1:] @ y[:-1] / (y @ y - 4))


def test_a_working_week_from_sunday_to_thursday():
    days = pd.bdate_range("2024-01-07", periods=31, freq="C", weekmask="Sun Mon Tue Wed Thu").strftime("%Y-%m-%d")
    table = {"t": days[:30].delete(7), "y": np.cos(np.arange(29))}
    assert list(parsed(LAGGED).fit(table, time="t").predict(table, ahead=1)["t"]) == list(days)


@pytest.mark.parametrize(
    "times",
    [
        [date(1400, 12, day) for day in range(26, 31)],
        [f"2500-12-{day}" for day in range(26, 31)],
        [f"9999-12-{day}" for day in range(26, 31)],
        [f"20{year}/{year + 1}" for year in range(10, 15)],
    ],
)
def test_a_forecast_has_no_time_where_none_can_be_written(times):
    table = pa.table({"t": times, "y": X})
    assert parsed(LAGGED).fit(table, time="t").predict(table, ahead=1)["t"][-1] is None


@pytest.mark.parametrize(
    "text, columns, message",
    [
        (LINEAR, {"x": "a:b:a:b:a:b:a"}, "up to 6 columns"),
        (LINEAR, {"x": "a:"}, "no column 'a:'"),
        ("param m[G] : real data g in G observed y ~ Normal(m[g], sd=1)", {"g": "factor(g)"}, "takes no product"),
        ("param m : real data g observed y ~ Normal(m * g, sd=1)", {}, "needs 1 column, but reads 2"),
        ("param p[2] : simplex observed g ~ Categorical(p)", {}, "has 3 different values"),
        ("param m : positive data w from log(a) observed y ~ Poisson(m * w)", {}, "row 3, column 'a'"),
        ("param m : real data w from log(a) observed y ~ Censored(Normal(m, sd=1), lower=w)", {}, "cannot be a func"),
        (LINEAR.replace("b[P]", "b[3]"), {"x": ["a", "b"]}, "needs 3 columns, but reads 2"),
    ],
)
def test_columns_that_do_not_suit_the_model(text, columns, message):
    with pytest.raises(emdsl.Error, match=message):
        parsed(text).check(TABLE, columns=columns)


def test_shares_must_add_up_to_one():
    with pytest.raises(emdsl.Error, match="row 2.* sum to 0.9, not 1"):
        parsed("param a[2] : positive observed x[2] ~ Dirichlet(a)").check([[0.5, 0.5], [0.2, 0.7]])


@pytest.mark.parametrize(
    "second, message", [(lines("w", *X), "2.csv has the columns w"), (lines("x", *X, "q1", 8), "2.csv, line 7")]
)
def test_a_fault_among_several_files_names_its_file(second, message, tmp_path):
    written(tmp_path, lines("x", *X), "1.csv")
    written(tmp_path, second, "2.csv")
    with pytest.raises(emdsl.Error, match=message):
        parsed(NORMAL).check(tmp_path / "*.csv")
