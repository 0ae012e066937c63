"""Functions of columns and splines as covariates: against R's lm with splines::ns, and columns made by hand."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers.world import DATA, parsed

import emdsl
from emdsl.api.cli.options import _terms
from emdsl.data import binding

LINEAR = (
    "param a : real\nparam b[P] : real\nparam s2 : positive\ndata x[P] {}\nobserved Ozone ~ Normal(a + b @ x, var=s2)"
)
TERMS = ["spline(Temp, 3)*(Wind > 10)", "log(Wind / Temp)", "(Wind - 10)^2"]
AIR = pd.read_csv(DATA / "airquality.csv").assign(Month=np.repeat([5, 6, 7, 8, 9], [31, 30, 31, 31, 30]))
NEW = pd.DataFrame({"Temp": [40, 80, 110], "Wind": [5, 12, 8], "Ozone": np.nan})


def linear(*terms, data=AIR, **options):
    return parsed(LINEAR.format("")).fit(data, columns={"x": list(terms)}, restarts=1, **options)


@pytest.fixture(scope="module")
def curved():
    return parsed(LINEAR.format("from " + ", ".join(TERMS))).fit(AIR, restarts=1)


def test_the_coefficients_are_those_of_ns(curved):
    slopes = [35.774526, 15.406704, 43.163171, 12.284454, -36.199068, 24.956972, 57.711859, -36.521868, 0.24887093]
    assert curved.params["b"] == pytest.approx(slopes)
    assert curved.loglik == pytest.approx(-499.226573538)
    assert curved.columns["x"][3:5] == ["(Wind > 10)", "spline(Temp, 3)[1]:(Wind > 10)"]
    assert linear(*TERMS).columns == curved.columns


def test_a_spline_of_a_function_for_each_level():
    fit = linear("factor(Month)*spline(log(Wind), 2)")
    estimates = dict(zip(fit.columns["x"], fit.params["b"]))
    assert fit.loglik == pytest.approx(-514.780116164)
    assert estimates["Month=7:spline(log(Wind), 2)[2]"] == pytest.approx(14.1602707288)


def test_a_saved_fit_keeps_its_knots_and_goes_on_straight(curved, tmp_path):
    curved.save(path := tmp_path / "fit.json")
    fit, means = emdsl.load_fit(path), [51.3572362075, 25.3594214704, 84.1603773642]
    assert fit.predict(NEW, fitted=True)["Ozone_mean"] == pytest.approx(means)
    renamed = NEW.rename(columns={"Temp": "heat"})
    assert fit.predict(renamed, fitted=True, columns={"x": ["heat", "Wind"]})["Ozone_mean"] == pytest.approx(means)
    with pytest.raises(emdsl.Error, match=r"does not make x by 'log\(heat\)'"):
        fit.predict(renamed, fitted=True, columns={"x": ["log(heat)", "Wind"]})
    assert list(fit.sample(data=NEW)["Temp"]) == [40, 80, 110]
    for key, value in (("knots", [56, 82, 74, 97]), ("text", "log("), ("sources", [0, 1])):
        saved = json.loads(path.read_text())
        saved["designs"]["x"]["functions"][0][key] = value
        (damaged := tmp_path / "damaged.json").write_text(json.dumps(saved))
        with pytest.raises(emdsl.Error, match=r"damaged: designs.x.functions\[0\]"):
            emdsl.load_fit(damaged)


def test_knots_count_weights_and_all_the_parts(tmp_path, monkeypatch):
    counts = np.random.default_rng(0).integers(4, size=len(AIR))
    spelt_out = AIR.loc[AIR.index.repeat(counts)]
    fit = linear("spline(Wind, 4)", weights=counts)
    assert fit._record.designs["x"]["functions"][0]["knots"] == pytest.approx(spelt_out.Wind.quantile(np.arange(5) / 4))
    for at, part in enumerate([spelt_out[:100], spelt_out[100:]]):
        part.to_csv(tmp_path / f"{at}.csv", index=False)
    monkeypatch.setattr(binding, "MAX_CELLS_IN_MEMORY", 10)
    assert linear("spline(Wind, 4)", data=str(tmp_path / "*.csv")).params["b"] == pytest.approx(fit.params["b"])


def test_functions_are_the_columns_made_by_hand():
    air = AIR.dropna().assign(**{"log(Temp)": lambda air: air.Temp % 7})
    by_hand = {
        "sqrt(Solar.R)": np.sqrt(air["Solar.R"]),
        '"Solar.R"^-1': 1 / air["Solar.R"],
        "log((Wind - 10.01)^2)": np.log((air.Wind - 10.01) ** 2),
        "cos(2 * PI * Month / 12):max(Temp - 80, 0)": np.cos(np.pi * air.Month / 6) * (air.Temp - 80).clip(0),
        "log(Temp)": air.Temp % 7,  # a column's own name comes first
    }
    slopes = np.linalg.lstsq(np.column_stack([np.ones(len(air)), *by_hand.values()]), air.Ozone)[0][1:]
    assert linear(*by_hand, data=air).params["b"] == pytest.approx(slopes)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("log(Temp - 60)", r"row 5, column 'Temp': the value '56' leaves log\(Temp - 60\) undefined"),
        ("log(Tmp)", r"no column 'Tmp' for log\(Tmp\). Did you mean Temp"),
        ("log(season)", "needs numbers, but 'season' contains labels"),
        ("spline(Month, 5)", "only 5 different numbers"),
        ("spline(max(Temp, 85), 2)", "so many equal values"),
        ("spline(Temp)", r"Write spline\(age, 3\)"),
        ("Temp^2 + Wind", "with commas between terms"),
        ("poly(Temp, 2)", r"A function of columns is written as"),
        ("log(Solar.R)", "row 6, column 'Solar.R'.*--drop-incomplete"),
    ],
)
def test_refusals(term, message):
    with pytest.raises(emdsl.Error, match=message):
        linear(term, data=AIR.assign(season=np.where(AIR.Month > 6, "late", "early")))


def test_the_option_keeps_brackets_whole():
    assert _terms(["a", "spline(max(b", "0)", "3)*c", "size (cm"]) == ["a", "spline(max(b, 0), 3)*c", "size (cm"]
