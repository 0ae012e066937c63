"""Codes for missing cells, signs before numbers, and numbers that are labels."""

import json
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

import emdsl
from emdsl.data import binding

TEXT = "param mu : real param s : positive %s observed y ~ %s"
NORMAL = emdsl.parse(TEXT % ("", "Normal(mu, sd=s)"))
LINE = emdsl.parse(TEXT % ("param b[P] : real data x[P]", "Normal(mu + b @ x, sd=s)"))
Y = np.random.default_rng(0).normal(20, 3, 40).round(2)


def written(tmp_path, sep=",", **columns):
    pd.DataFrame(columns).to_csv(path := tmp_path / "a.csv", sep=sep, index=False)
    return path


@pytest.mark.parametrize(
    ("cell", "na"), [("-999.0", -999), ("-99.99", "-99.990"), (" ?", "?"), ("[Not Known]", ["x", "[not known]"])]
)
def test_a_named_cell_is_missing_wherever_it_stands(cell, na, tmp_path):
    for cells in ([*Y, cell, cell], [cell, *Y, cell]):
        path = written(tmp_path, y=cells)
        with pytest.raises(emdsl.Error):
            NORMAL.fit(path)
        fit = NORMAL.fit(path, na=na)
        assert [fit.n, fit.params["mu"]] == approx([40, Y.mean()])


@pytest.mark.parametrize("code", [-9, -99, -99.99, -999, 99, 999, 999.9, 9999])
def test_a_usual_code_is_refused_until_it_is_settled(code, tmp_path, monkeypatch):
    frame = pd.DataFrame({"y": np.r_[code, Y, code]})
    monkeypatch.setattr(binding, "MAX_CELLS_IN_MEMORY", 10)
    for data in (frame, frame.astype("float32"), written(tmp_path, **frame), dd.from_pandas(frame, 3)):
        with pytest.raises(emdsl.Error, match=f"say --na {code}\\. .* --na none"):
            NORMAL.check(data)
        assert NORMAL.fit(data, na=code).params["mu"] == approx(Y.mean())
    assert NORMAL.fit(frame, na="none").params["mu"] == approx(frame["y"].mean())


def test_codes_in_covariates_in_scales_and_side_by_side():
    with pytest.raises(emdsl.Error, match="column 'age' has 999 in 2 rows"):
        LINE.check({"y": Y, "age": np.r_[998, 999, 999, 20:57], "sex": ["f", "m"] * 20}, columns={"x": ["age", "sex"]})
    scale = emdsl.parse("param cuts[C - 1] : ordered observed y ~ OrderedLogistic(0, cuts)")
    with pytest.raises(emdsl.Error, match="say --na -9"):
        scale.check({"y": [1, 2, 3, 4, -9] * 4})
    with pytest.raises(emdsl.Error, match="is impossible.* say --na -9"):
        emdsl.parse("param r : positive observed y ~ Poisson(r)").check({"y": [1, 2, -9]})
    assert "--na -999" in NORMAL.fit({"y": np.r_[Y, -999]}).warnings[0]


@given(st.integers(0, 10**6), st.sampled_from([20, 300]))
def test_clean_columns_are_not_refused(seed, n):
    rng = np.random.default_rng(seed)
    columns = [
        rng.standard_cauchy(n),
        rng.lognormal(3, 1.5, n),
        rng.poisson(80, n),
        np.r_[99, 99, rng.integers(18, 90, n)],
    ]
    for column in (*columns, [99, 100] * 9, np.r_[999, 999, rng.normal(1015, 3, n)]):
        NORMAL._bind({"y": np.round(column)}, binding.Request())


def test_bands_with_signs_stay_labels():
    table = {"y": Y, "age": ["<18", "18-64", ">64", "<18"] * 10}
    assert LINE.fit(table, columns={"x": "age"}).columns["x"] == ["age=<18", "age=>64"]


def test_a_fit_keeps_its_codes_and_spares_ids(cli):
    pd.DataFrame({"id": 980 + np.arange(42) // 2, "y": np.r_[Y, 999, 999]}).to_csv("a.csv", index=False)
    Path("m.em").write_text(TEXT % ("latent u per id ~ Normal(0, sd=1)", "Normal(mu + u, sd=s)"))
    assert (
        json.loads(cli("fit", "m.em", "a.csv", "--na", 999, "--na", "?", "-o", "fit.json", "--json").stdout)["n"] == 20
    )
    assert [line.split(",")[:2] for line in cli("predict", "fit.json", "a.csv").stdout.split()[-3:]] == [
        ["999", str(Y[-1])],
        ["1000", ""],
        ["1000", ""],
    ]
    Path("b.csv").write_text(Path("a.csv").read_text().replace(",999.0", ",-99"))
    assert "--na -99" in cli("predict", "fit.json", "b.csv", status=1).stderr


def test_a_const_called_na_or_time_is_still_varied():
    model = emdsl.parse(TEXT % ("const na = 1 const time = 1", "Normal(mu, sd=s * na * time)"))
    assert len(model.select({"y": Y}, na=[1, 2], time=[1, 2]).fits) == 4
    assert model.select({"y": [*Y, "?"]}, {"time": [1, 2]}, na=["?"]).fit.n == 40


def test_a_third_label_among_events():
    table = {"time": Y, "event": ["alive", "dead"] * 19 + ["dead", "[Not Available]"]}
    model, how = emdsl.load("censored_exponential"), {"levels": {"event": ["alive", "dead"]}, "drop_incomplete": True}
    with pytest.raises(emdsl.Error, match=r"say --na '\[Not Available\]'"):
        model.fit(table, **how)
    assert model.fit(table, na="[Not Available]", **how).params["lambda"] == approx(20 / Y[:-1].sum())


LOW, HIGH = np.resize([17.5, 18.5], 40), np.resize([22.5, 23.5], 40)


@pytest.mark.parametrize("comma", [False, True])
@pytest.mark.parametrize(
    ("data", "form", "low", "high", "others"),
    [
        ("", "Censored(%s, lower=17.5, upper=22.5)", 17.5, 22.5, {}),
        ("data a data b", "Censored(%s, lower=a, upper=b)", LOW, HIGH, {"a": LOW, "b": HIGH}),
        ("data a", "Censored(%s, lower=a)", LOW, np.inf, {"a": np.where(Y < LOW, np.nan, 1)}),
        ("data e", "Censored(%s, event=e)", -np.inf, HIGH, {"e": 1 * (Y < HIGH)}),
        ("data e", "Censored(%s, event=e, lower=17.5)", 17.5, HIGH, {"e": np.where(Y < HIGH, 1, np.nan)}),
        ("", "IntervalCensored(%s)", LOW, HIGH, {}),
    ],
)
def test_a_sign_censors_at_its_value(data, form, low, high, others, comma, tmp_path):
    low, high = np.broadcast_arrays(low, high, Y)[:2]
    signs = [("<", "> "), ("≤ ", ">="), ("<=", "≥")] * 14
    cells = [
        f"{a}{lo}" if y < lo else f"{b}{hi}" if y > hi else str(y) for y, lo, hi, (a, b) in zip(Y, low, high, signs)
    ]
    path = written(tmp_path, ";", y=cells[::-1], **{name: column[::-1] for name, column in others.items()})
    path.write_text(path.read_text().replace(".", "," if comma else "."))
    fit = emdsl.parse(TEXT % (data, form % "Normal(mu, sd=s)")).fit(
        path := emdsl.read(path, decimal="," if comma and not others else None)
    )
    law = stats.norm(fit.params["mu"], fit.params["s"])
    assert fit.loglik == approx(np.select([low > Y, high < Y], [law.logcdf(low), law.logsf(high)], law.logpdf(Y)).sum())
    assert fit.predict(path)["loglik"].sum() == approx(fit.loglik)


def test_signs_of_counts_and_of_two_ends():
    counts = emdsl.parse("param r : positive observed y ~ IntervalCensored(Poisson(r))")
    fit = counts.fit({"y": ["<5", "<=5", ">7", ">=7", "6"]})
    law = stats.poisson(fit.params["r"])
    assert fit.loglik == approx(law.logcdf([4, 5]).sum() + law.logsf([7, 6]).sum() + law.logpmf(6))
    bins = emdsl.parse(TEXT % ("", "IntervalCensored(Normal(mu, sd=s)) from a, b"))
    fit = bins.fit({"a": ["<1", "1", ">2", "", "<1"], "b": ["", "<2", "", ">3", "<1"]})
    law = stats.norm(fit.params["mu"], fit.params["s"])
    assert fit.loglik == approx(np.log(law.cdf([1, 2, np.inf, np.inf, 1]) - law.cdf([-np.inf, 1, 2, 3, -np.inf])).sum())


@pytest.mark.parametrize(
    ("law", "cell", "cause"),
    [
        ("%s", "<1", r"Censored\(LAW, lower=LIMIT\)"),
        ("Censored(%s, lower=2)", "<1", "has lower=2 there. With IntervalCensored"),
        ("Censored(%s, lower=2)", ">9", "has no upper=. With IntervalCensored"),
        ("Censored(%s, event=e)", "<1", "has no lower=. With IntervalCensored"),
        ("Censored(%s, event=e)", ">9", "does not agree with the row's event"),
        ("Censored(%s, lower=2)", "ND", "as in <0.5"),
        ("Censored(%s, lower=e)", "", "the row has a limit.* say --na ''"),
    ],
)
def test_cells_that_a_model_cannot_take(law, cell, cause):
    model = emdsl.parse(TEXT % ("data e" * ("=e" in law), law % "Normal(mu, sd=s)"))
    with pytest.raises(emdsl.Error, match=f"row 3, column 'y'.*{cause}"):
        model.fit({"y": ["3", "4", cell, "6"], "e": [1] * 4})


def test_blanks_that_were_not_measured(tmp_path):
    fit = emdsl.load("detection_limit").fit(written(tmp_path, y=[*Y, ""], limit=[1] * 41), na="")
    assert [fit.n, fit.params["mu"]] == approx([40, np.log(Y).mean()])


@pytest.mark.parametrize(
    ("name", "effects", "warns"),
    [
        ("site", [0, 0, 0], True),
        ("Clinic_ID", [0, 1, 2, 3], True),
        ("Ort", [0, 5, -3, 6, 0], True),
        ("site", [0, 5], False),
        ("dose", [0, 4, 8, 9, 4], False),
        ("visit", [0, 0, 0, 0, 0], False),
        ("age", range(12), False),
    ],
)
def test_codes_that_are_read_as_numbers(name, effects, warns):
    codes = np.repeat(np.arange(len(effects)), 20)
    table = {name: codes, "y": np.array(effects)[codes] + np.random.default_rng(1).normal(size=len(codes))}
    assert (f"factor({name})" in str(LINE.check(table))) == warns
    assert "warning" not in str(LINE.check(table, columns={"x": f"factor({name})"}))
