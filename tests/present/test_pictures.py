"""The numbers in the charts of a fit, against formulas in its estimates."""

import warnings
from functools import cache

import numpy as np
import pytest
from helpers.world import BUNDLED, DATA, World, bundled, parsed
from matplotlib import pyplot
from pytest import approx
from scipy import special
from scipy.special import softmax

import emdsl

GROWTH = """
param pi[3] : simplex
param m[3, 2] : real
param G[2, 2] : covariance
param v : positive
data t
latent z per subject ~ Categorical(pi)
latent b[2] per subject ~ MvNormal(m[z], G)
observed y ~ Normal(b[1] + b[2] * t, var=v)
"""
INFLATED = """
param a : real
param c : real
param b[P] : real
param g[Q] : real
data x[P] from age
data w[Q] from age
latent zero ~ Bernoulli(logistic(c + g @ w))
observed y ~ Cases(zero + 1, Poisson(exp(a + b @ x)), Point(0))
"""
PRODUCT = """
param a : real
param b[P] : real
param v : positive
data x[P] from {}
observed y ~ Normal(a + b @ x, var=v)
"""
THROUGH_A_LATENT = """
param a : real
param b : real
param s : positive
data age
latent u ~ Normal(a + b * age, var=s)
observed y ~ Poisson(exp(u))
"""
DECAY = """
param top : real
param k : real
param s : positive
param v : positive
data t
latent u per subject ~ Normal(k, var=s)
observed y ~ Normal(top * exp(-exp(u) * t), var=v)
"""
RNG = np.random.default_rng(0)
VISITS = {"subject": np.repeat(np.arange(60), 5), "t": np.tile(np.arange(5.0), 60)}
AGES = {"age": RNG.integers(0, 30, 300) / 10, "wool": RNG.choice(["A", "B", "C"], 300)}


def fitted(text, params, data):
    """Returns a short fit to a table that was drawn from the model, and that table."""
    model = parsed(text)
    table = dict(model.sample(params, data=data, seed=1))
    with warnings.catch_warnings(action="ignore"):
        return model.fit(table, init=params, restarts=1, max_iter=5), table


def panels(fit, truth=None):
    return fit._panels(fit._bound, None, truth)


def lines(chart):
    return {layer.label: layer for layer in chart.layers if layer.kind == "line"}


@cache
def made_up(name, **options):
    world = World(BUNDLED[name].read_text(), count=60, **options)
    return world.model.fit(world.data, init=world.params, restarts=1, max_iter=3)


def test_each_class_has_its_trajectory_though_latents_stand_between():
    params = {"pi": [0.4, 0.3, 0.3], "m": [[0, 0], [5, 2], [10, -2]], "G": [[0.5, 0], [0, 0.05]], "v": 0.3}
    fit, _ = fitted(GROWTH, params, VISITS)
    trend, subjects, *_ = panels(fit)
    assert trend.title == "The mean of y in each class" and len(subjects.charts) == 12
    assert {round(chart.layers[-1].y[0] / 5) for chart in subjects.charts} == {0, 1, 2}
    for (label, line), (k, (start, slope)) in zip(
        lines(trend.charts[0]).items(), enumerate(fit.params["m"]), strict=True
    ):
        assert label.startswith(f"z={k + 1}") and line.y == approx(start + slope * line.x, abs=0.1)


def test_a_covariate_that_two_variables_read_moves_in_both():
    fit, _ = fitted(INFLATED, {"a": 0.5, "c": -2, "b": [0.5], "g": [1.3]}, AGES)
    (chart,) = panels(fit)[0].charts
    counted, zero, whole = lines(chart).values()
    a, c, b, g = fit.params.values()
    assert counted.y == approx(np.exp(a + b * counted.x)) and not zero.y.any()
    assert whole.label == "all classes"
    assert whole.y == approx(counted.y * special.expit(-c - g * whole.x), abs=0.03 * counted.y.max())


@pytest.mark.parametrize("terms, has_intercepts", [("age*wool", True), ("age, age:wool", False)])
def test_a_product_moves_with_its_covariate_and_each_level_has_a_line(terms, has_intercepts):
    fit, _ = fitted(PRODUCT.format(terms), {"a": 1, "b": [1, *[2, -2] * has_intercepts, 1, -3], "v": 0.2}, AGES)
    panel = panels(fit)[0]
    assert panel.title == "The mean of y" and [chart.x.label for chart in panel.charts] == ["age"]
    assert list(lines(panel.charts[0])) == ["wool=A", "wool=B", "wool=C"]
    b = dict(zip(fit._record.columns["x"], fit.params["b"]))
    for level, line in lines(panel.charts[0]).items():
        slope = b["age"] + b.get(f"age:{level}", 0)
        assert line.y == approx(fit.params["a"] + b.get(level, 0) + slope * line.x)


def test_a_covariate_acts_through_a_latent():
    fit, _ = fitted(THROUGH_A_LATENT, {"a": 0.5, "b": 0.7, "s": 0.2}, AGES)
    (line,) = lines(panels(fit)[0].charts[0]).values()
    a, b, s = fit.params.values()
    assert line.y == approx(np.exp(a + b * line.x + s / 2), rel=0.04)


def test_each_subject_has_its_curve():
    fit, table = fitted(DECAY, {"top": 10, "k": -1, "s": 0.3, "v": 0.1}, VISITS)
    trend, subjects, *_ = panels(fit)
    (top, k, s, v), grid = fit.params.values(), np.linspace(-5, 3, 4001)[:, None]
    for chart, row in ((subjects.charts[0], 0), (subjects.charts[-1], -1)):
        (line,) = lines(chart).values()
        visits = table["subject"] == table["subject"][row]
        logs = -((table["y"][visits] - top * np.exp(-np.exp(grid) * table["t"][visits])) ** 2).sum(1) / (2 * v)
        weights = softmax(logs - (grid[:, 0] - k) ** 2 / (2 * s))
        assert line.y == approx(weights @ (top * np.exp(-np.exp(grid) * line.x)), rel=3e-3)  # by 100 draws
        assert table["y"][row] in chart.layers[0].y
    (mean,) = lines(trend.charts[0]).values()
    u = RNG.normal(fit.params["k"], fit.params["s"] ** 0.5, (50_000, 1))
    assert mean.y == approx(fit.params["top"] * np.exp(-np.exp(u) * mean.x).mean(0), abs=0.15)


@pytest.mark.parametrize("name", ["rasch", "random_slopes", "factor_analysis", "tobit"])
def test_without_classes_nothing_speaks_of_them(name):
    for panel in panels(made_up(name)):
        assert "class" not in " ".join([panel.title, *(note for chart in panel.charts for note in chart.notes)])


@pytest.mark.parametrize("name", ["normal_hmm", "survival_mixture", "rasch", "local_level", "regression_mixture"])
def test_several_lines_have_a_legend(name):
    figure = made_up(name).plot()
    for part, panel in zip(figure.subfigs, panels(made_up(name))):
        if any(sum(layer.kind == "line" for layer in chart.layers) > 1 for chart in panel.charts):
            assert any(axes.get_legend() for axes in part.axes), panel.title
    pyplot.close(figure)


def test_the_paths_end_at_the_estimates_that_they_are_named_for():
    fit = bundled("normal_mixture").fit(DATA / "geyser_waiting.csv", restarts=2)
    (chart,) = (chart for chart in panels(fit)[-1].charts if chart.title == "mu")
    ends = {label: line.y[-1] for label, line in lines(chart).items()}
    assert ends == approx(dict(zip(["z=1", "z=2"], fit.params["mu"])), abs=0.01)


def test_a_run_that_never_moved_has_no_trace(tmp_path):
    fit = bundled("multivariate_normal").fit(DATA / "faithful.csv")
    assert [panel.title for panel in panels(fit)] == ["The rows, and the region that contains 95% of the fit"]
    fit.save(tmp_path / "fit.json")
    with pytest.raises(emdsl.Error, match="needs its data"):
        emdsl.load_fit(tmp_path / "fit.json").plot()


def test_labels_have_their_probabilities_along_a_covariate():
    text = "param b : real\nparam cuts[2] : ordered\ndata age\nobserved y ~ OrderedLogistic(b * age, cuts)"
    fit, _ = fitted(text, {"b": 1.5, "cuts": [1, 3]}, AGES)
    low, middle, high = lines(panels(fit)[1].charts[0]).values()
    assert low.y == approx(special.expit(fit.params["cuts"][0] - fit.params["b"] * low.x))
    assert low.y + middle.y + high.y == approx(1)


def test_classes_have_their_probabilities_along_a_covariate():
    fit = made_up("latent_class_regression")
    (panel,) = (panel for panel in panels(fit) if panel.title == "The probability of each value of z")
    _, second = lines(panel.charts[0]).values()
    assert second.y == approx(special.expit(fit.params["a"] + fit.params["b"] * second.x))


def test_a_stray_row_is_counted_and_left_off_the_axis_but_a_small_class_is_not():
    x = np.r_[RNG.normal(size=200), 1e4, 1e4 + 1, 1e4 + 2]
    (chart,) = panels(bundled("student_t_1d").fit({"x": x}, restarts=1))[0].charts
    assert chart.x.span[1] < 10 and "Off the axis: 3 rows." in chart.notes
    start = {"pi": [0.9, 0.1], "mu": [0, 1e4], "sigma": 1}
    (chart,) = panels(bundled("normal_mixture").fit({"x": x}, init=start, restarts=1))[0].charts
    assert chart.x.span[1] > 1e4
    (chart,) = panels(bundled("student_t").fit({"x": np.c_[x, RNG.normal(size=203)]}, restarts=1))[0].charts
    assert chart.x.span[1] < 10 and "Off the axis: 3 rows." in chart.notes


def test_a_fit_without_classes_has_the_datas_means_beside_its_own():
    fit = bundled("rasch").fit(DATA / "lsat7.csv", weights="freq", restarts=1)
    data, model = panels(fit)[1].charts[0].layers
    assert (data.label, model.label) == ("the data", "the fit") and model.y == approx(data.y, abs=0.015)


def test_survival_has_a_curve_for_each_level_of_a_factor():
    text = "param a : real\nparam b[P] : real\ndata x[P] from wool\ndata event\n"
    text += "observed time ~ Censored(Exponential(rate=exp(a + b @ x)), event=event)"
    rates = np.array([{"A": 1, "B": 2, "C": 4}[wool] for wool in AGES["wool"]])
    fit = parsed(text).fit(AGES | {"time": RNG.exponential(1 / rates), "event": np.ones(300)}, restarts=1)
    curves = lines(panels(fit)[0].charts[0])
    for wool, b in zip("ABC", [0, *fit.params["b"]]):
        curve = curves[f"the fit, wool={wool}"]
        assert curve.y == approx(np.exp(-np.exp(fit.params["a"] + b) * curve.x), abs=0.015)


def test_residuals_stand_beside_the_pattern_that_a_right_model_gives():
    fit, table = fitted(BUNDLED["meta_analysis"].read_text(), {"mu": 0, "tau2": 1}, {"v": np.ones(200)})
    _, drawn, data = fit.diagnose(table)._panels[0].charts[0].layers
    assert (drawn.label, data.label) == ("a drawn table", "the data")
    assert np.polyfit(drawn.x, drawn.y, 1) == approx(np.polyfit(data.x, data.y, 1))


def test_an_autoregression_is_drawn_on_from_the_first_values_of_the_data():
    text = "param b[3] : real\ndata t\nobserved y per subject ~ Normal(b[1] + b[2] * previous(y) + b[3] * t, sd=1)"
    fit, table = fitted(text, {"b": [10, 0.9, 0.2]}, VISITS | {"y": np.full(300, 100.0)})
    histogram, in_order, *_ = panels(fit)
    density, means = lines(histogram.charts[0])["the fit"], lines(in_order.charts[0])["mean, given the past"]
    assert np.average(density.x, weights=density.y) == approx(table["y"].mean(), abs=0.4)
    assert means.y[means.x == 2] == approx(fit.params["b"] @ [1, 100, 1])


def test_a_series_that_stops_at_a_death_agrees_with_its_own_moves():
    table = {"id": [1, 1, 1, 1, 2, 2, 3, 3, 3], "y": [1, 1, 1, 2, 1, 2, 1, 1, 1]}
    fit = parsed("param p : probability\nobserved y per id ~ Categorical([[1 - p, p], [0, 1]][previous(y)])").fit(table)
    assert lines(panels(fit)[0].charts[0])["the fit, given the past"].y[[0, 3]] == approx([7 / 9, 2 / 9], 1e-4)


@pytest.mark.parametrize(
    "times, first, last, scale",
    [(np.arange(1990, 2010), 1990, 2009, "linear"), ([f"1970-02-{day:02}" for day in range(1, 21)], 31, 50, "dates")],
)
def test_a_series_runs_along_its_times(times, first, last, scale):
    kept = np.r_[19:8:-1, :7]
    fit = bundled("local_level").fit({"when": np.array(times)[kept], "y": np.sin(kept)}, time="when")
    (chart,) = panels(fit)[0].charts
    assert (chart.x.label, chart.x.scale) == ("when", scale)
    assert lines(chart)["smoothed mean"].x[1:] == approx(np.arange(first, last + 1))
    assert lines(chart)["forecast"].x == approx(last + np.arange(1, 4))


def test_groups_are_shown_by_their_labels():
    table = {"subject": np.tile(["low", "high", "mid"], 4), "t": np.repeat(np.arange(4.0), 3)}
    table["y"] = np.tile([0, 20, 10], 4) + np.sin(np.arange(12))
    text = (
        "param b[2] : real\ndata t\nlatent u per subject ~ Normal(b[1], sd=9)\nobserved y ~ Normal(u + b[2] * t, sd=1)"
    )
    _, subjects, effects, *_ = panels(parsed(text).fit(table))
    assert {chart.title: round(chart.layers[-1].y.mean(), -1) for chart in subjects.charts} == {
        "low": 0,
        "high": 20,
        "mid": 10,
    }
    assert effects.charts[0].x.ticks == [(1, "low"), (2, "mid"), (3, "high")]


def test_a_censored_time_has_the_residual_of_its_expected_value():
    table = {"y": np.arange(1.0, 21), "seen": np.arange(20) % 2}
    fit = parsed("param r : positive\ndata seen\nobserved y ~ Censored(Exponential(rate=r), event=seen)").fit(table)
    dots = fit.diagnose(table)._panels[0].charts[0].layers[-1]
    assert dots.y == approx(table["y"] - table["seen"] * 21, abs=1e-3)


def test_an_outcome_of_a_group_is_pictured_once_for_each_group():
    table = {"id": np.r_[[0] * 30, 1:10], "x": np.r_[[1] * 30, [0] * 9], "y": np.sin(np.arange(39))}
    text = """param m : real\ndata x\nobserved y ~ Normal(m, sd=1)
observed o per id ~ Categorical([0.99 - 0.98 * x, 0.01 + 0.98 * x])"""
    (chart,) = panels(parsed(text).fit(table | {"o": table["x"] + 1}))[1].charts
    assert lines(chart)["the fit, simulated"].y[[0, 3]] == approx([0.892, 0.108], abs=0.01)


def test_the_iterations_end_at_the_estimates_though_a_level_is_set_to_zero():
    text = """param a : real\nparam d[W] : real\ndata wool in W\nlatent z ~ Bernoulli(0.5)
observed y ~ Normal(a + d[wool] + 3 * z, sd=1)"""
    fit = parsed(text).fit(parsed(text).sample({"a": 5, "d": [0, 1, 2]}, data=AGES))
    assert fit._record.iterates[-1]["d"] == approx(fit.params["d"], abs=1e-3) and fit.params["d"][0] == 0


def test_strengths_are_those_of_the_whole_table_though_a_sample_is_pictured(monkeypatch):
    monkeypatch.setattr("emdsl.api.fit.PLOTTED_ROWS", 50)
    text = """param s : positive\ndata wool in W\nlatent u[w in W] once ~ Normal(0, sd=1)
observed y ~ Normal(u[wool], var=s)"""
    table = {"wool": AGES["wool"], "y": AGES["age"]}
    fit = parsed(text).fit(table)
    means = [table["y"][rows].sum() / (rows.sum() + fit.params["s"]) for rows in table["wool"] == [["A"], ["B"], ["C"]]]
    assert panels(fit)[1].charts[0].layers[-1].y == approx(sorted(means))


def test_a_time_that_may_never_come_has_no_residuals():
    text = """param r : positive\ndata seen\nlatent z ~ Categorical([0.3, 0.7])
observed y ~ Censored(Cases(z, Point(inf), Exponential(rate=r)), event=seen)"""
    table = {"y": np.arange(1.0, 21), "seen": np.arange(20) < 12}
    assert "residuals" not in parsed(text).fit(table).diagnose(table).to_dict()
