"""What a fit keeps of its groups, and rows that it cannot predict. The fitted table's own posterior is the oracle."""

import json
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from helpers.world import DATA, EVERY_MODEL, LAYERED, World, at, bundled, parsed
from scipy import stats

import emdsl
from emdsl.data import binding
from emdsl.data.columns.request import Request

pytestmark = pytest.mark.filterwarnings("ignore:.*has no column for")
SLEEP, PASTES = (pd.read_csv(DATA / f"{name}.csv") for name in ("sleepstudy", "pastes"))
NESTED = """param mu : real\nparam v[3] : positive\nlatent b per batch ~ Normal(0, var=v[1])
latent c per batch, cask ~ Normal(0, var=v[2])\nobserved strength ~ Normal(mu + b + c, var=v[3])"""


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name, tolerance",
    [
        *((name, 1e-5) for name in ("raters", "growth_mixture", "shared_frailty", "crossed_intercepts")),
        *((name, 1e-5) for name in ("slopes at two levels", "a column at a time", "a class over normal levels")),
        *((name, 1e-5) for name in ("frailty within a class", "weights beside groups", "one rate for the table")),
        ("logistic_mixed", 0.005),
    ],
)
def test_groups_without_outcomes_keep_their_posterior(name, tolerance):
    world = World((EVERY_MODEL | LAYERED)[name], count=48, spread=0.4, group_size=4)
    bound = world.model._bind(world.data, Request())
    fit = emdsl.Fit(world.compiler.nested(bound.encoder.model.nesting), world.fitted.record, bound)
    blank = world.data | {v.name: np.nan * world.data[v.name] for v in world.ir.observed}
    seen, recalled = (fit.predict(table, fitted=True) for table in (world.data, blank))
    names = [name for name in seen if "_mean" in name or name.startswith(tuple(f"{v.name}_" for v in world.ir.latents))]
    assert names
    for name in names:
        assert recalled[name] == pytest.approx(seen[name], abs=tolerance, rel=tolerance), name


def test_a_saved_fit_tells_known_groups_from_new_ones_and_from_those_with_outcomes():
    fit = bundled("random_slopes").fit(SLEEP, restarts=1)
    group, seen = fit.to_dict()["data"]["groups"], fit.predict(SLEEP, fitted=True)["y_mean"]
    first, second = SLEEP[group][[0, 10]]
    new = pd.DataFrame({group: [first, 99999, second], "t": 0, "y": [np.nan, np.nan, 400]})
    with pytest.warns(UserWarning, match="1 group of .* with no outcome, and not in the fit, taken as new"):
        means = pickle.loads(pickle.dumps(fit)).predict(new, fitted=True)["y_mean"]
    (mean, _), G, noise = (
        *(value for value in fit.params.values() if np.ndim(value)),
        min(fit.params.values(), key=np.ndim),
    )
    assert means == pytest.approx([seen[0], mean, mean + G[0, 0] / (G[0, 0] + noise) * (400 - mean)])


@pytest.mark.filterwarnings("ignore:.*taken as new")
def test_a_new_cask_keeps_its_batch_and_a_label_may_be_retyped(tmp_path):
    parsed(NESTED).fit(PASTES, restarts=1).save(tmp_path / "fit.json")
    fit = emdsl.load_fit(tmp_path / "fit.json")
    seen, (batch, cask) = fit.predict(PASTES, fitted=True), PASTES.loc[0, ["batch", "cask"]]
    new = fit.predict({"batch": [batch.lower()] * 2, "cask": [cask, "new"]}, fitted=True)
    assert new["strength_mean"] == pytest.approx([seen["strength_mean"][0], fit.params["mu"] + seen["b"][0]])
    assert new["c_sd"] == pytest.approx([seen["c_sd"][0], fit.params["v"][1] ** 0.5])
    assert fit.predict({"batch": [batch]}, fitted=True)["strength_mean"] == pytest.approx(new["strength_mean"][1])


def test_a_saved_fit_names_no_group_and_streamed_rows_give_the_same(tmp_path, monkeypatch):
    table = SLEEP.rename(columns={SLEEP.columns.drop(["t", "y"])[0]: "who"}).sample(frac=1, random_state=0)
    table.assign(who=table.who.map("patient {}".format)).to_csv(tmp_path / "in.csv", index=False)
    model = parsed(
        "param m : real\nparam s[2] : positive\nlatent u per who ~ Normal(m, sd=s[1])\nobserved y ~ Normal(u, sd=s[2])"
    )
    kept = []
    for cells in (10**7, 10):
        monkeypatch.setattr(binding, "MAX_CELLS_IN_MEMORY", cells)
        model.fit(tmp_path / "in.csv", restarts=1).save(tmp_path / "fit.json")
        assert "patient" not in (text := (tmp_path / "fit.json").read_text())
        (groups,) = json.loads(text)["groups"]
        kept.append(dict(zip(groups["digests"], groups["means"][0])))
    assert len(kept[0]) == 18 and kept[1] == pytest.approx(kept[0], rel=1e-5)


def test_a_fit_of_an_earlier_release_says_that_it_kept_no_groups():
    fit = emdsl.load_fit(DATA / "saved" / "3217a84_quadrature.json")
    table = pd.read_csv(DATA / fit.to_dict()["data"]["title"])
    outcome = fit._compiler.model.observed[0].name
    with pytest.warns(UserWarning, match="not kept by this fit, taken as new"):
        fit.predict(table.drop(columns=fit.columns[outcome]), fitted=True)


@pytest.mark.parametrize("law", ["Poisson(exp(a + b @ x))", "Normal(a + b @ x, sd=3)"])
def test_a_cell_that_the_fit_never_saw_gets_no_mean(law):
    cells = [(a, b) for a in "ABC" for b in "xy"]
    table = pd.DataFrame(cells[1:] * 4, columns=["time", "lake"]).assign(y=np.arange(20) % 7 + 1)
    fit = parsed(f"param a : real\nparam b[P] : real\ndata x[P] from time*lake\nobserved y ~ {law}").fit(
        table, restarts=1
    )
    with pytest.warns(UserWarning, match="1 row left without fitted values"):
        means = pickle.loads(pickle.dumps(fit)).predict(pd.DataFrame(cells, columns=["time", "lake"]), fitted=True)[
            "y_mean"
        ]
    assert means == pytest.approx([np.nan, *table.groupby(["time", "lake"]).y.mean()], nan_ok=True, rel=1e-4)


def test_keeping_a_long_latent_takes_no_memory_for_each_row():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 60))
    fit = bundled("bayesian_regression").fit({"x": x, "y": x @ rng.normal(size=60) + rng.normal(size=2000)}, restarts=1)
    tracemalloc.start()
    pickle.dumps(fit)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 20e6  # a covariance matrix for each row would take 58 MB


INTERCEPTS = "param t : positive\nlatent u per g ~ Normal(0, var=t)\nobserved y ~ Normal(u, sd=0.01)"


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_labels_that_are_one_number_keep_their_own_groups():
    fit = parsed(INTERCEPTS).fit({"g": ["1.1", "1.10", "1.2"] * 2, "y": [1, 2, 3, 1.01, 2.01, 3.01]})
    assert fit.predict({"g": ["1.10", "1.1", "1.20"]}, fitted=True)["u"] == pytest.approx([2, 1, 0], abs=0.02)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_group_that_is_a_typed_date_is_known_as_text():
    days = ["2020-01-01", "2020-01-02", "2020-01-03"]
    fit = parsed(INTERCEPTS).fit(pd.DataFrame({"g": pd.to_datetime(days * 2), "y": [1, 2, 3, 1.01, 2.01, 3.01]}))
    assert fit.predict({"g": days}, fitted=True)["u"] == pytest.approx([1, 2, 3], abs=0.02)


def test_a_new_rater_is_judged_on_the_items_as_they_were_fitted():
    text = """param m : real\nlatent r per rater ~ Normal(0, sd=1)\nlatent e per item ~ Normal(0, sd=2)
observed y ~ Normal(m + r + e, sd=1)"""
    rater, item = np.divmod(np.arange(24), 4)
    table = {"rater": rater, "item": item, "y": 2.0 * item + np.sin(np.arange(24))}
    fit = at(text, table, recalls=True, m=3)
    covariance = (rater[:, None] == rater) + 4 * (item[:, None] == item) + np.eye(24)
    link = 4.0 * (item == 3)
    mean, variance = link @ np.linalg.solve(covariance, table["y"] - 3), 4 - link @ np.linalg.solve(covariance, link)
    scored = fit.predict({"rater": [9, 8], "item": [3, 7], "y": [5, 5]})
    assert scored["r"] == pytest.approx([(5 - 3 - mean) / (2 + variance), (5 - 3) / (2 + 4)])
    with pytest.warns(UserWarning, match="only the outcomes in this table are used") as told:
        assert fit.predict({"rater": [0], "item": [3], "y": [5]})["r"] == pytest.approx(2 / 6)
    assert len(told) == 2


def test_a_forecast_from_the_last_row_keeps_the_effect_of_its_group():
    text = "param b : real\nlatent u per firm ~ Normal(0, sd=1)\nobserved y ~ Normal(u + b * previous(y), sd=1)"
    fit = at(text, {"firm": [1, 1, 1, 2, 2], "y": [2.0, 4, 5, 0, 1]}, recalls=True, b=0.5)
    u = ((4 - 1) + (5 - 2)) / 3
    assert fit.predict({"firm": [1], "y": [5]}, ahead=1)["y_mean"][1] == pytest.approx(u + 2.5)


@pytest.mark.parametrize(
    "lines, options, notice",
    [
        ("data x\nlatent u per g ~ Normal(m * x, sd=1)", {}, "another value of x does not change"),
        ("latent u per g ~ Markov(Normal(m, sd=1), Normal(previous(u), sd=1))", {}, "2 series with no outcome began"),
        ("latent u per g ~ Normal(m, sd=1)", {"weights": "w"}, "no column for the weights 'w'"),
    ],
)
def test_what_a_new_table_cannot_use_is_told(lines, options, notice):
    table = {"g": [1, 1, 2, 2], "x": [1, 1, 2, 2], "w": [1, 2, 1, 2], "y": [1.0, 2, 4, 3]}
    fit = parsed(f"param m : real\n{lines}\nobserved y ~ Normal(u, sd=1)").fit(table, **options)
    with pytest.warns(UserWarning, match=notice):
        fit.predict({"g": [1, 2], "x": [3, 3]}, fitted=True)


def test_beta_and_dirichlet_posteriors_are_recalled():
    text = "param a : positive\nlatent p per g ~ Beta(a, 2)\nobserved y ~ Binomial(9, p)"
    recalled = at(text, {"g": [1, 1, 2], "y": [3, 5, 1]}, recalls=True, a=3).predict({"g": [1]}, fitted=True)
    assert [*recalled["p"], *recalled["p_sd"]] == pytest.approx([stats.beta(11, 12).mean(), stats.beta(11, 12).std()])
    text = "param a[3] : positive\nlatent p[3] per g ~ Dirichlet(a)\nobserved y ~ Categorical(p)"
    recalled = at(text, {"g": [1, 1, 1, 2], "y": [1, 1, 2, 3]}, recalls=True, a=[1, 2, 3]).predict(
        {"g": [1]}, fitted=True
    )
    assert [recalled[f"y_mean_{level}"][0] for level in (1, 2, 3)] == pytest.approx([1 / 3] * 3)
    assert recalled["p_1_sd"] == pytest.approx(stats.beta(3, 6).std())


def test_a_class_of_a_group_is_recalled_whether_or_not_it_had_its_label():
    text = "param s : positive\nobserved z per g ~ Categorical([0.5, 0.5])\nobserved y ~ Normal([0, 2][z], sd=s)"
    fit = at(text, {"g": [1, 2, 3, 3], "z": ["ill", "well", None, None], "y": [2.0, 2, 1.5, 1]}, recalls=True, s=1)
    fit = pickle.loads(pickle.dumps(fit))
    assert fit.predict({"g": [1, 3]}, fitted=True)["y_mean"] == pytest.approx([0, 2 * stats.logistic.cdf(1)])
    assert fit.predict({"g": [3], "z": ["ill"]}, fitted=True)["y_mean"] == pytest.approx(0)


def test_a_covariate_with_a_law_is_no_outcome_of_the_group():
    text = """param b : real\nobserved x per g ~ Normal(0, sd=1)\nlatent u per g ~ Normal(0, sd=1)
observed y ~ Normal(b * x + u, sd=1)"""
    fit = at(text, {"g": [1, 1, 2, 2], "x": [1.0, 1, 2, 2], "y": [5.0, 5, 0, 1]}, recalls=True, b=2)
    assert fit.predict({"g": [1], "x": [1]}, fitted=True)["y_mean"] == pytest.approx(2 + 6 / 3)
    with pytest.warns(UserWarning, match="1 fitted group of g with no x taken as new"):
        assert fit.predict({"g": [1]}, fitted=True)["y_mean"] == pytest.approx(0)


def test_rows_with_no_column_of_groups_are_new_though_the_fit_numbers_its_own():
    text = "param t : positive\ndata x\nlatent u per g ~ Normal(0, var=t)\nobserved y ~ Normal(u + x, sd=1)"
    fit = at(text, {"g": [0, 1, 2], "x": [0, 0, 1], "y": [5.0, -3, 2]}, recalls=True, t=1)
    assert fit.predict({"x": [1, 1, 1]}, fitted=True)["y_mean"] == pytest.approx(1)


def test_a_pupil_in_another_school_is_new():
    text = """param v : positive\nlatent u per school ~ Normal(0, sd=1)\nlatent w per pupil ~ Normal(0, sd=1)
observed y ~ Normal(u + w, var=v)"""
    fit = at(text, {"school": [1, 1, 2, 2], "pupil": [1, 2, 3, 4], "y": [9.0, 3, -4, -4]}, recalls=True, v=1)
    with pytest.warns(UserWarning, match="1 group of pupil with no outcome, and not in the fit"):
        assert fit.predict({"school": [2], "pupil": [1]}, fitted=True)["y_mean"] == pytest.approx(-2)
    assert fit.predict({"pupil": [1]}, fitted=True)["y_mean"] == pytest.approx(0)


def test_the_rows_of_new_groups_do_not_hide_that_a_fitted_one_lacks_its_own():
    fit = parsed(INTERCEPTS).fit({"g": [1, 1, 2], "y": [1.0, 1.01, 3]})
    with pytest.warns(UserWarning, match="for 1 fitted group of g, only the outcomes in this table"):
        fit.predict({"g": [1, 7, 8, 9], "y": [1.0, 2, 3, 4]})


@pytest.mark.parametrize("absent, notice", [("item", "for item"), ("g", "for g"), ("t", "for the times 't'")])
def test_a_crossed_series_may_lack_a_column(absent, notice):
    text = """param v : positive\nlatent e per item ~ Normal(0, sd=1)
latent s per g ~ Markov(Normal(0, sd=1), Normal(previous(s), sd=1))\nobserved y ~ Normal(s + e, var=v)"""
    table = {"g": [1, 1, 1, 2, 2, 2], "item": [1, 2, 3, 3, 1, 2], "t": [1, 2, 3] * 2, "y": [0.0, 4, -3, 5, 1, 9]}
    with pytest.warns(UserWarning, match=f"no column {notice}"):
        parsed(text).fit(table, time="t").predict({name: cells[:3] for name, cells in table.items() if name != absent})
