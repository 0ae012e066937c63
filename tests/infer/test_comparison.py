"""Two fits compared: against R's lmtest, pscl and lme4, and on pairs of which it is known whether they are nested."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from helpers.world import DATA, bundled, parsed
from scipy import stats

import emdsl

CHEMISTS, SLEEP = pd.read_csv(DATA / "biochemists.csv"), pd.read_csv(DATA / "sleepstudy.csv")
ALL = "fem, mar, kid5, phd, ment"


@cache
def counts(law="Poisson({})", terms=ALL, more="", names="ab"):
    a, b = names
    text = f"{more}\nparam {a} : real\nparam {b}[P] : real\ndata x[P] from {terms}\n"
    return parsed(text + "observed art ~ " + law.format(f"exp({a} + {b} @ x)")).fit(CHEMISTS, restarts=1)


@cache
def inflated(x=ALL, w="fem, ment"):
    columns = {"y": "art", "x": x.split(", "), "w": w.split(", ")}
    return bundled("zero_inflated_regression").fit(CHEMISTS, columns=columns, restarts=1)


def negative_binomial():
    return counts("NegativeBinomial(mean={}, size=r)", more="param r : positive")


def test_nested_regressions_get_lmtests_p(cli):
    inflated("fem, mar, kid5, ment", "ment").save("a.json"), inflated().save("b.json")
    for order in ("ab", "ba"):
        printed = json.loads(
            cli("compare", *(f"{name}.json" for name in order), DATA / "biochemists.csv", "--json").stdout
        )
        assert [printed["lr"], printed["df"], printed["p"]] == pytest.approx([0.22897, 2, 0.89182], abs=1e-4)


def test_vuongs_test_is_pscls():
    figures = inflated().compare(counts(), CHEMISTS).to_dict()
    assert [figures[key] for key in ("vuong", "vuong_aic", "vuong_bic")] == pytest.approx(
        [4.1325085, 3.8595082, 3.2017241], abs=1e-3
    )
    assert figures["p"] is None and "number of classes" in figures["notes"][0]
    assert negative_binomial().loglik == pytest.approx(-1560.958338)
    assert inflated().compare(negative_binomial(), CHEMISTS).vuong == pytest.approx(-2.621767554, abs=1e-3)


@pytest.mark.parametrize(
    "small, large, objection",
    [
        ({"terms": "fem, kid5"}, {"terms": "fem, factor(kid5)", "names": "uv"}, None),
        ({"terms": "fem, ment"}, {"terms": "fem*ment, phd", "names": "uv"}, None),
        ({"terms": "fem, phd"}, {"terms": "fem, ment, kid5"}, "seem not to be nested"),
        ({"terms": "fem"}, {"terms": "mar"}, "neither has more"),
        ({}, {"law": "NegativeBinomial(mean={}, size=r)", "more": "param r : positive"}, "on the boundary"),
        (
            {"law": "NegativeBinomial(mean={}, size=1)"},
            {"law": "NegativeBinomial(mean={}, size=r)", "more": "param r : positive"},
            None,
        ),
    ],
)
def test_there_is_a_p_only_where_the_law_holds(small, large, objection):
    small, large = counts(**small), counts(**large)
    comparison = small.compare(large, CHEMISTS)
    if objection:
        assert comparison.p is None and objection in comparison.notes[0]
    else:
        assert comparison.p == pytest.approx(
            stats.chi2.sf(2 * (large.loglik - small.loglik), large.n_params - small.n_params)
        )


def test_a_variance_at_zero_gets_the_mixtures_p():
    line = "param a : real\nparam b : real\nparam s : positive\ndata t\n{}\nobserved y ~ Normal(a + b * t {}, sd=s)"
    plain = parsed(line.format("", "")).fit(SLEEP)
    level = parsed(line.format("param v : positive\nlatent u per subject ~ Normal(0, var=v)", "+ u")).fit(SLEEP)
    comparison = level.compare(bundled("random_slopes").fit(SLEEP), SLEEP)
    assert (comparison.lr, comparison.df, comparison.p) == (pytest.approx(2 * (897.0393215 - 875.9696722)), 2, None)
    assert "variance at zero" in comparison.notes[0] and "1 and 2 degrees" in comparison.notes[0]
    comparison = plain.compare(level, SLEEP)
    assert (
        comparison.table()["bic"][1] == pytest.approx(2 * 897.0393215 + 4 * np.log(180))
        and "0 and 1 degrees" in comparison.notes[1]
    )


def test_fits_to_different_data_are_refused():
    model = parsed("param a : real\nparam b : real\ndata w\nobserved y ~ Poisson(exp(a + b * w))")
    normal = parsed("param a : real\nparam s : positive\nobserved art ~ Normal(a, sd=s)")
    data = CHEMISTS.assign(gappy=CHEMISTS.phd.mask(CHEMISTS.index < 9), k=2)

    def fit(table=data, y="art", w="ment", **options):
        return model.fit(table, columns={"y": y, "w": w}, restarts=1, **options)

    for other, message in [
        (fit(data[1:]), "was not fitted to"),
        (fit(y="kid5"), "one explains art, and the other kid5"),
        (fit(w="gappy", drop_incomplete=True), "different rows, 915 and 906"),
        (fit(weights="k"), "different weights"),
        (normal.fit(data), "a probability, and the other a density"),
    ]:
        with pytest.raises(emdsl.Error, match=message):
            fit().compare(other, data)


def test_other_groups_are_not_nested():
    text = "param a : real\nparam s : positive\nparam v : positive\n{}\n"
    text += "latent u per {} ~ Normal(0, var=v)\nobserved y ~ Normal(a + u {}, sd=s)"
    small, large = (
        parsed(text.format(*blanks)).fit(SLEEP)
        for blanks in (("", "t", ""), ("param b : real\ndata t", "subject", "+ b * t"))
    )
    assert "seem not to be nested" in small.compare(large, SLEEP).notes[1]


def test_a_few_rows_can_keep_two_models_apart():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(20_000, 3)), columns=list("yvw")).assign(rare=np.arange(20_000) % 5000 == 7)
    data["y"] += data.v + 3 * data.rare
    model = parsed("param a : real\nparam b[P] : real\ndata x[P]\nobserved y ~ Normal(a + b @ x, sd=1)")
    small, large, largest = (
        model.fit(data, columns={"x": columns}) for columns in (["rare"], ["v", "w"], ["w", "rare"])
    )
    assert small.compare(large, data).p is None and small.compare(largest, data).p is not None


@pytest.mark.slow
def test_an_edge_that_both_share_is_no_obstacle_but_a_chains_start_is():
    text = "param A[2, 2] : simplex\nparam m[2] : real\nparam s[{}] : positive\n{}\n"
    text += "latent z ~ Markov({}, A)\nobserved y ~ Normal(m[z], sd=s[{}])"
    free, data = "param start[2] : simplex", pd.read_csv(DATA / "faithful.csv").waiting.to_numpy()
    ways = (1, "", "stationary(A)", 1), (1, free, "start", 1), (2, free, "start", "z")
    settled, one, two = (parsed(text.format(*blanks)).fit(data, restarts=3) for blanks in ways)
    assert one.compare(two, data).p == pytest.approx(stats.chi2.sf(2 * (two.loglik - one.loglik), 1))
    assert "a chain's start" in settled.compare(one, data).notes[0]


def test_a_selection_takes_only_models_of_the_same_data():
    counted, measured = (
        parsed(f"param m : positive\nobserved art ~ {law}") for law in ("Poisson(m)", "Normal(m, sd=1)")
    )
    geometric = parsed("param p : probability\nobserved art ~ Geometric(p)")
    assert emdsl.select([counted, geometric], CHEMISTS).best == {"model": "model 2"}
    with pytest.raises(emdsl.Error, match="BIC cannot compare.*as counts"):
        emdsl.select([counted, measured], CHEMISTS)
