"""Labels and products as covariates, and ordered outcomes: against R's lm and polr, and indicators made by hand."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from helpers.sweeps import examples
from helpers.world import DATA, bundled, parsed
from hypothesis import given
from hypothesis import strategies as st

import emdsl

LINEAR = "param a : real\nparam b[P] : real\nparam s2 : positive\ndata x[P]\nobserved y ~ Normal(a + b @ x, var=s2)"
LOGISTIC = "param a : real\nparam b : real\ndata w\nobserved y ~ Bernoulli(logistic(a + b * w))"
BREAKS, HOUSING = pd.read_csv(DATA / "warpbreaks.csv"), pd.read_csv(DATA / "housing.csv")
SATISFACTION = {"columns": {"y": "Sat", "x": ["Infl", "Type", "Cont"]}, "weights": "Freq"}
ORDER = ["Low", "Medium", "High"]


def linear(data, *terms, y="breaks", **options):
    return parsed(LINEAR).fit(data, columns={"x": list(terms), "y": y}, restarts=1, **options)


def coefficients(fit):
    return dict(zip(fit.columns["x"], fit.params["b"]))


def test_a_product_with_a_factor_of_numbers_and_gaps_is_rs():
    months = np.repeat([5, 6, 7, 8, 9], [31, 30, 31, 31, 30])
    air = pd.read_csv(DATA / "airquality.csv").assign(Month=months)
    fit = linear(air, "Wind*factor(Month)", "Solar.R", y="Ozone", drop_incomplete=True)
    estimates = coefficients(fit)
    assert (fit.loglik, fit.n, fit.n_params) == (pytest.approx(-493.9561192), 111, 12)
    assert [estimates["Month=7"], estimates["Wind:Month=8"]] == pytest.approx([60.426923208, -6.442334819])
    assert "5 rows with a missing covariate left out" in str(fit) and "37 empty rows skipped" in str(fit)
    with pytest.raises(emdsl.Error, match="row 6, column 'Solar.R'.*--drop-incomplete"):
        linear(air, "Wind:Solar.R", y="Ozone")


@examples(15)
@given(st.integers(0, 10**6), st.integers(2, 4), st.integers(2, 3))
def test_indicators_and_products_are_those_made_by_hand(seed, first, second):
    rng = np.random.default_rng(seed)
    g, h = (rng.permutation(np.arange(120) % count) for count in (first, second))
    frame = pd.DataFrame(
        {"g": np.array(list("pqrs"))[g], "h": 10 * h, "w": rng.normal(size=120), "y": rng.normal(size=120)}
    )
    by_hand = {f"g={label}": g == at for at, label in list(enumerate("pqrs"))[1:first]}
    by_hand |= {f"h={10 * at}": h == at for at in range(1, second)} | {"w": frame.w}
    by_hand |= {f"w:g={label}": frame.w * (g == at) for at, label in list(enumerate("pqrs"))[1:first]}
    design = np.column_stack([np.ones(120), *by_hand.values()])
    expected = np.linalg.lstsq(design, frame.y)[0]
    fit = linear(frame, "g", "factor(h)", "w", "w:g", y="y")
    assert coefficients(fit) == pytest.approx(dict(zip(by_hand, expected[1:])), abs=1e-7)
    few = frame[frame.g == "q"].drop(columns="y")  # one label alone must get the fit's coding
    with pytest.warns(UserWarning, match="no column for y"):
        assert fit.predict(few, fitted=True)["y_mean"] == pytest.approx((design @ expected)[g == 1], abs=1e-7)


def test_terms_in_the_model_are_those_of_the_option():
    text = LINEAR.replace("x[P]", 'x[P] from "the: wool", factor(tension), "the: wool":tension').replace(
        "d y", "d breaks"
    )
    fit = parsed(text).fit(BREAKS.rename(columns={"wool": "the: wool"}))
    assert fit.loglik == pytest.approx(-202.634934)
    assert fit.columns["x"][-2:] == ["the: wool=B:tension=L", "the: wool=B:tension=M"]


@pytest.mark.parametrize("how", ["all", "reference", "categorical"])
def test_the_first_level_is_the_reference(how):
    data = BREAKS.assign(tension=pd.Categorical(BREAKS.tension, list("LMH"), True)) if how == "categorical" else BREAKS
    levels = {"all": {"tension": list("LMH")}, "reference": {"tension": "L"}}.get(how)
    means = BREAKS.groupby("tension").breaks.mean()
    expected = {f"tension={level}": means[level] - means.L for level in "MH"}
    assert coefficients(linear(data, "tension", levels=levels)) == pytest.approx(expected)


def test_a_label_that_only_unused_rows_have_gets_no_indicator():
    data = BREAKS.assign(breaks=BREAKS.breaks.mask(BREAKS.tension == "H"))
    fit = linear(data, "tension")
    assert (fit.columns["x"], fit.warnings) == (["tension=M"], [])
    assert np.isnan(fit.predict(data, fitted=True)["y_mean"]).tolist() == (BREAKS.tension == "H").tolist()


def test_a_product_without_its_margin_is_remarked_on():
    data = BREAKS.assign(age=np.arange(54) % 7)
    assert "age has no effect where wool is A" in linear(data, "wool", "age:wool").warnings[0]
    assert not linear(data, "age*wool").warnings


def test_a_label_of_one_row_is_remarked_on():
    data = BREAKS.assign(tension=BREAKS.tension.mask(BREAKS.index == 3, "<b>L</b>"))
    assert "only one row has '<b>L</b>'" in linear(data, "tension").warnings[0]


def test_a_factor_of_numbers_is_remarked_on():
    data = BREAKS.assign(dose=pd.Categorical([1, 2, 10] * 18, ordered=True))
    assert "write factor(dose)" in linear(data, "dose").warnings[0] and not linear(data, "factor(dose)").warnings


def test_a_binary_outcome_and_one_covariate_may_be_words():
    data = BREAKS.assign(y=np.where(BREAKS.breaks > 25, "many", "few"))
    fit = parsed(LOGISTIC).fit(data, columns={"w": "wool"}, levels={"y": ["few", "many"]})
    odds = (BREAKS.breaks > 25).groupby(BREAKS.wool).mean().map(lambda p: np.log(p / (1 - p)))
    assert [fit.params["a"], fit.params["b"]] == pytest.approx([odds.A, odds.B - odds.A], abs=1e-5)
    drawn = pd.DataFrame(fit.sample(data=data))
    assert set(drawn.y) == {"few", "many"} and drawn.wool.tolist() == BREAKS.wool.tolist()


def test_a_saved_fit_predicts_and_samples_with_its_coding(cli):
    with open("m.em", "w") as file:
        file.write(LINEAR)
    columns = ["--columns", "x=wool*tension", "--columns", "y=breaks", "--levels", "tension=L,M,H"]
    cli("fit", "m.em", DATA / "warpbreaks.csv", *columns, "-o", "fit.json")
    BREAKS[::-1].rename(columns=str.upper).to_csv("new.csv", sep=";", index=False)
    predicted = pd.read_csv(io.StringIO(cli("predict", "fit.json", "new.csv", "--fitted").stdout))
    assert predicted.y_mean[::-1].tolist() == pytest.approx(
        BREAKS.groupby(["wool", "tension"]).breaks.transform("mean")
    )
    cli("sample", "fit.json", "new.csv", "-o", "drawn.csv")
    assert json.loads(cli("fit", "m.em", "drawn.csv", *columns, "--json").stdout)["n_params"] == 7
    BREAKS.replace("H", "X").to_csv("new.csv", index=False)
    assert "'X' is none of the levels L, M, H" in cli("predict", "fit.json", "new.csv", status=1).stderr


@pytest.mark.parametrize(
    "change, terms, options, message",
    [
        ({"tension": lambda d: d.tension.mask(d.index == 3, "l")}, ["tension"], {}, "both 'L' and 'l'"),
        ({"n": ["1", "2", "3+"] * 18}, ["n"], {}, "'3\\+' is not a number. If the column contains labels"),
        ({"name": [f"s{at}" for at in range(54)]}, ["name"], {}, "another label in nearly every row"),
        ({"wool": "A"}, ["wool"], {}, "has 1 label"),
        ({}, ["tension"], {"levels": {"tension": ["Lo"]}}, "has no label 'Lo'"),
        ({}, ["tension"], {"levels": {"wool": ["B"]}}, "does not read as labels"),
        ({}, ["tension"], {"levels": {"tension": ["L", "L"]}}, "repeat a label"),
        ({}, ["tension"], {"levels": {"tension": ["L", "NA"]}}, "read as a missing cell"),
        ({}, ["wool:tenson"], {}, "no column 'tenson'.*tension"),
        ({}, ["wool:tension", "tension:wool"], {}, "twice"),
        ({"n": np.arange(54) % 3}, ["n", "factor(n):wool"], {}, "both as numbers and as labels"),
        ({"n": np.arange(54), "m": np.arange(54)}, ["factor(n):factor(m)"], {}, "2,809 columns"),
    ],
)
def test_refusals(change, terms, options, message):
    with pytest.raises(emdsl.Error, match=message):
        linear(BREAKS.assign(**change), *terms, **options)


@pytest.mark.parametrize(
    "law, loglik, effect, se, first_row",
    [
        ("OrderedLogistic", -1739.57465, 1.288819111, 0.12715614769, [0.3784493545, 0.2876751097, 0.3338755358]),
        ("OrderedProbit", -1739.844421, 0.7829146455, 0.07642620338, [0.3821542085, 0.2830544548, 0.3347913367]),
    ],
)
def test_ordinal_regression_is_polrs(law, loglik, effect, se, first_row):
    model = parsed(bundled("ordinal_regression")._ir.text.replace("~ OrderedLogistic", f"~ {law}"))
    fit = model.fit(HOUSING, levels={"Sat": ORDER, "Infl": ORDER}, se=True, restarts=1, **SATISFACTION)
    assert (fit.loglik, fit.params["b"][1], fit.se["b"][1]) == pytest.approx((loglik, effect, se), rel=1e-5)
    assert fit.table()["label"][:2].tolist() == ["Low|Medium", "Medium|High"]
    predicted = fit.predict(HOUSING, fitted=True)
    assert [predicted[f"y_mean_{level}"][0] for level in ORDER] == pytest.approx(first_row, abs=1e-6)


def test_an_ordinal_outcome_in_words_needs_their_order():
    model = bundled("ordinal_regression")
    for levels in (None, {"Sat": "Low"}):
        with pytest.raises(emdsl.Error, match="need an order"):
            model.fit(HOUSING, levels=levels, **SATISFACTION)
    ordered = HOUSING.assign(Sat=pd.Categorical(HOUSING.Sat, ORDER, ordered=True))
    assert model.fit(ordered, restarts=1, **SATISFACTION).loglik == pytest.approx(-1739.57465)


def test_ordinal_columns_keep_one_scale_where_one_lacks_an_answer():
    model = parsed("param cuts[C] : ordered\nobserved x[d in D] ~ OrderedLogistic(0, cuts)")
    fit = model.fit(pd.DataFrame({"p": [0, 1, 2, 2], "q": [1, 2, 2, 2]}), restarts=1)
    assert fit.params["cuts"] == pytest.approx(np.log([1 / 7, 3 / 5]), abs=1e-5)
    with pytest.raises(emdsl.Error, match="has 2 levels .* make 3"):
        model.fit(pd.DataFrame({"p": list("abcc"), "q": list("xyyy")}), levels={"p": list("abc"), "q": list("xy")})
