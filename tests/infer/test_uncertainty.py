"""Derived quantities, sandwiches and the bootstrap: against R's pscl and sandwich, and formulas worked by hand."""

import numpy as np
import pandas as pd
import pytest
from helpers.world import DATA, bundled, parsed
from scipy import stats

import emdsl

CHEMISTS, SLEEP = pd.read_csv(DATA / "biochemists.csv"), pd.read_csv(DATA / "sleepstudy.csv")
INFLATED = {"y": "art", "x": ["fem", "mar", "kid5", "phd", "ment"], "w": ["fem", "ment"]}
POISSON = "param a : real\nparam b[P] : real\ndata x[P] from fem, ment\nobserved art ~ Poisson(exp(a + b @ x))"
BY_SUBJECT = bundled("random_intercept")._ir.text.replace("per batch", "per subject")
MEAN = "param mu : real\nparam s : positive\nobserved y ~ Normal(mu, sd=s)"


def inflated(**options):
    return bundled("zero_inflated_regression").fit(CHEMISTS, columns=INFLATED, restarts=1, **options)


def test_z_p_and_rate_ratios_are_pscls():
    table = pd.DataFrame(inflated(se=True).table(derived=True)).set_index(["parameter", "label"])
    women, b, se = table.loc["b", "fem=Women"], -0.208706314968, 0.063117754851
    assert women[["estimate", "se", "z", "p"]].tolist() == pytest.approx([b, se, -3.3066181689, 9.44295e-4], rel=1e-3)
    ratio = table.loc["rate_ratio", "fem=Women"]
    expected = [np.exp(b), np.exp(b) * se, *np.exp(stats.norm.interval(0.95, b, se))]
    assert ratio[["estimate", "se", "low", "high"]].tolist() == pytest.approx(expected, rel=1e-3)
    assert np.isnan(ratio.z)


@pytest.mark.parametrize(
    "options, expected",
    [
        (
            {"robust": True},
            [0.15973585, 0.07985934, 0.0828997, 0.0579831, 0.0437988, 0.00413571, 0.257466, 0.2876432, 0.0571287],
        ),
        (
            {"cluster": "ment"},
            [0.1597923, 0.0850088, 0.0873327, 0.0529728, 0.0424016, 0.00413661, 0.1893533, 0.2981514, 0.0655995],
        ),
    ],
)
def test_the_sandwich_of_a_mixture_is_rs(options, expected):
    assert inflated(**options).table()["se"] == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize(
    "cluster, expected",
    [(None, [0.059205133, 0.070575509, 0.003045072]), ("ment", [0.066411155, 0.063073611, 0.003269085])],
)
@pytest.mark.parametrize("unit", [1, 5000])
def test_sampling_weights_are_rs_in_any_unit(cluster, expected, unit):
    data = CHEMISTS.assign(w=unit * (1 + CHEMISTS.kid5 + CHEMISTS.phd / 2))
    fit = parsed(POISSON).fit(data, sampling_weights="w", cluster=cluster)
    assert fit.table()["estimate"] == pytest.approx([0.33184916775, -0.15427283998, 0.02383647142], rel=1e-5)
    assert fit.table()["se"] == pytest.approx(expected, rel=1e-4)
    assert fit.n == pytest.approx(915)


@pytest.mark.parametrize("options", [{"robust": True}, {"cluster": "mar"}, {"sampling_weights": "v"}])
def test_a_count_is_so_many_rows_and_merging_changes_nothing(options):
    data = CHEMISTS.assign(v=1 + CHEMISTS.kid5, k=np.arange(915) % 3, mar=CHEMISTS.ment % 9)
    spelt_out = data.loc[data.index.repeat(data.k)]
    unmerged = spelt_out.assign(ment=spelt_out.ment + 1e-9)
    fits = (
        parsed(POISSON).fit(data, weights="k", **options),
        *(parsed(POISSON).fit(table, **options) for table in (spelt_out, unmerged)),
    )
    for fit in fits[:2]:
        assert fit.table()["se"] == pytest.approx(fits[2].table()["se"], rel=1e-5)


def test_a_group_is_one_unit_of_the_sandwich():
    fit, means = (
        parsed(BY_SUBJECT).fit(SLEEP[["subject", "y"]], robust=True),
        SLEEP.groupby("subject").y.mean(),
    )
    assert fit.se["mu"] == pytest.approx(means.std(ddof=0) / np.sqrt(18), rel=1e-4)
    wards = SLEEP.assign(ward=SLEEP.subject % 5)
    fit = parsed(BY_SUBJECT).fit(wards[["subject", "y", "ward"]], cluster="ward")
    sums = (means - means.mean()).groupby(means.index % 5).sum()
    assert fit.se["mu"] == pytest.approx(np.sqrt(5 / 4 * (sums**2).sum()) / 18, rel=1e-4)
    assert "only 5 clusters" in fit.warnings[0]


@pytest.mark.parametrize(
    "name, options, message",
    [
        ("random_intercept", {"cluster": "t"}, "a cluster must contain whole groups"),
        ("random_intercept", {"sampling_weights": "t"}, "no term for each row"),
        ("normal_hmm", {"sampling_weights": "t"}, "cannot have weights"),
        ("normal_mixture", {"cluster": "one"}, "one cluster"),
        ("normal_mixture", {"cluster": "gap"}, "row 2, column 'gap'.*names the cluster"),
        ("normal_mixture", {"bootstrap": 1}, "from 2 to"),
    ],
)
def test_refusals(name, options, message):
    model = parsed(BY_SUBJECT) if name == "random_intercept" else bundled(name)
    with pytest.raises(emdsl.Error, match=message):
        data = SLEEP.assign(one=1, gap=SLEEP.t.mask(SLEEP.t == 1))
        model.fit(data, columns={model._ir.observed[0].name: "y"}, restarts=1, **options)


def test_a_dwell_time_has_the_delta_methods_error():
    text = bundled("normal_hmm")._ir.text + "let dwell[k in K] = 1 / (1 - A[k, k])\nlet gap = mu[1] - mu[2]"
    fit = parsed(text).fit(DATA / "sp500.csv", se=True, restarts=2)
    stay, table = fit.params["A"].diagonal(), pd.DataFrame(fit.table())
    assert fit.derived["dwell"] == pytest.approx(1 / (1 - stay))
    assert fit.derived_se["dwell"] == pytest.approx(fit.se["A"].diagonal() / (1 - stay) ** 2, rel=1e-4)
    means = fit.vcov[np.ix_(*[table.parameter == "mu"] * 2)]
    assert fit.derived_se["gap"] == pytest.approx(np.sqrt([1, -1] @ means @ [1, -1]), rel=1e-4)


def test_a_derived_value_has_an_error_only_if_it_is_identified():
    text = "param a : positive\nparam b : positive\nlet rate = a * b\nlet ratio = a / b\nobserved y ~ Poisson(a * b)"
    y = CHEMISTS.art.to_numpy()
    fit = parsed(text).fit(y, se=True)
    assert fit.derived_se["rate"] == pytest.approx(np.sqrt(y.mean() / len(y)), rel=1e-4)
    assert np.isnan(fit.derived_se["ratio"]) and fit.se_notes["ratio"] == "not identified"


def test_a_covariance_has_errors_where_its_loadings_have_none():
    x = np.random.default_rng(0).normal(size=(400, 3)) @ [[3, 1, 0], [0, 2, 1], [0, 0, 0.5]]
    text = bundled("ppca")._ir.text
    fit = emdsl.parse(text + f"let variance[d in D] = W[d] @ W[d] + {bundled('ppca')._ir.params[-1].name}", Q=2).fit(
        x, se=True
    )
    assert np.isnan(fit.se["W"]).all()
    assert fit.derived_se["variance"] == pytest.approx(x.var(0) * np.sqrt(2 / 400), rel=1e-2)  # the model is saturated


def test_a_derived_value_on_an_edge_says_so():
    text = "param p : probability\nparam q : probability\nlet gap = p - q\nlet twice = 2 * q\n"
    fit = parsed(text + "observed x ~ Bernoulli(p)\nobserved y ~ Bernoulli(q)").fit(
        {"x": [0] * 8, "y": [0, 1] * 4}, se=True
    )
    assert fit.se_notes["gap"] == "on the boundary" and fit.derived_se["twice"] == pytest.approx(8**-0.5, rel=1e-4)


@pytest.mark.slow
def test_the_bootstrap_of_a_mean_has_its_known_spread(tmp_path):
    y = np.random.default_rng(1).exponential(size=200)
    parsed(MEAN + "\nlet twice = 2 * mu").fit(y, bootstrap=400).save(tmp_path / "fit.json")
    fit = emdsl.load_fit(tmp_path / "fit.json")
    expected = stats.bootstrap([y], np.mean, method="percentile", rng=0)
    assert fit.se["mu"] == pytest.approx(expected.standard_error, rel=0.12)
    assert fit.intervals["mu"] == pytest.approx(expected.confidence_interval, abs=0.4 * expected.standard_error)
    assert fit.intervals["twice"] == pytest.approx(2 * fit.intervals["mu"])
    assert fit.se["s"] > 1.5 * y.std() / np.sqrt(400)  # twice the normal theory's, for an exponential
    assert [fit.table()["low"][0], fit.table()["high"][0]] == fit.intervals["mu"].tolist()


@pytest.mark.slow
def test_the_bootstrap_draws_whole_groups_and_clusters():
    spread = SLEEP.groupby("subject").y.mean().std(ddof=0) / np.sqrt(18)
    assert parsed(BY_SUBJECT).fit(SLEEP[["subject", "y"]], bootstrap=60).se["mu"] == pytest.approx(spread, rel=0.25)
    ends = parsed(MEAN).fit(SLEEP[["subject", "y"]], cluster="subject", bootstrap=150).intervals["mu"]
    assert np.ptp(ends) == pytest.approx(2 * 1.96 * spread, rel=0.25)


@pytest.mark.slow
def test_classes_of_one_size_keep_their_places_in_the_bootstrap():
    rng = np.random.default_rng(0)
    w = rng.normal(size=300)
    z = rng.random(300) < 1 / (1 + np.exp(-w))
    text = (
        "param a[2] : real\nparam b[2] : real\nparam mu[2] : real\ndata w\nlatent z ~ Categorical(softmax(a + b * w))\n"
    )
    fit = parsed(text + "observed y ~ Normal(mu[z], sd=1)").fit({"w": w, "y": rng.normal(8 * z)}, bootstrap=30, se=True)
    assert fit.se_method == {"kind": "information", "replicates": 30}
    for name, at in (("mu", 0), ("mu", 1), ("b", 1)):
        assert np.ptp(fit.intervals[name][:, at]) == pytest.approx(4 * fit.se[name][at], rel=0.5)
    assert np.isnan(fit.intervals["b"][:, 0]).all()


def test_an_angle_near_the_end_of_its_turn_has_a_short_interval():
    model = parsed("param m : real\nparam k : positive\nobserved y ~ VonMises(m, concentration=k)")
    y = np.random.default_rng(0).vonmises(np.pi, 6, 200)
    fit = model.fit(y, bootstrap=40, se=True)
    assert np.ptp(fit.intervals["m"]) == pytest.approx(4 * fit.se["m"], rel=0.5)
    assert "as degrees would" in model.fit(np.degrees(y)).warnings[0]


@pytest.mark.slow
def test_a_replicate_that_lacks_a_level_is_left_out():
    model = parsed("param a : real\nparam b : real\ndata g\nobserved y ~ Normal(a + b * g, sd=1)")
    fit = model.fit({"g": ["common"] * 59 + ["rare"], "y": np.sin(np.arange(60))}, bootstrap=60)
    assert fit.se_method["replicates"] == pytest.approx(60 * (1 - np.exp(-1)), abs=10)
    assert any("lacked a level" in warning for warning in fit.warnings)
