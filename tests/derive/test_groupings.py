"""Nested and crossed groups, against lme4 1.1 by maximum likelihood, and against the formulas of balanced designs."""

import numpy as np
import pandas as pd
import pytest
from helpers.world import DATA, LAYERED, bundled, parsed
from pytest import approx
from scipy import optimize, stats

import emdsl

PASTES, PENICILLIN = (pd.read_csv(DATA / f"{name}.csv") for name in ("pastes", "penicillin"))
AS_CASKS = {"school": "batch", "class": "cask", "y": "strength"}
AS_PLATES = {"rater": "plate", "item": "sample", "y": "diameter"}
ADDED = """
param mu : real
param v[3] : positive
latent b per batch ~ Normal(0, var=v[1])
latent c per cask ~ Normal(0, var=v[2])
observed strength ~ Normal(mu + b + c, var=v[3])
"""


@pytest.fixture(scope="module")
def casks():
    return bundled("nested_intercepts").fit(PASTES, columns=AS_CASKS, se=True)


@pytest.fixture(scope="module")
def plates():
    return bundled("crossed_intercepts").fit(PENICILLIN, columns=AS_PLATES, se=True)


def test_nested_groups_agree_with_lmer(casks):
    assert (casks.loglik, casks.n, casks.n_params) == (approx(-123.9972329, abs=1e-6), 10, 4)
    assert list(casks.params.values()) == approx([60.053333, 1.1991555, 8.4336667, 0.678], rel=2e-4)
    assert casks.se["mu"] == approx(0.6421353, rel=1e-3)
    columns = casks.predict(PASTES, fitted=True)
    assert [columns[name][0] for name in ("u", "w", "y_mean")] == approx([0.6436788, 1.9255869, 62.622599], abs=2e-4)
    assert "school has 10 groups\n  school:class has 30 groups, nested in school" in str(casks.summary())


def test_crossed_groups_agree_with_lmer(plates):
    assert (plates.loglik, plates.n, plates.integration) == (approx(-166.0941743, abs=1e-6), 144, None)
    assert list(plates.params.values()) == approx([22.972222, 0.7149923, 3.1351888, 0.3024254], rel=2e-4)
    assert plates.se["mu"] == approx(0.7445959, rel=1e-3)
    columns = plates.predict(PENICILLIN, fitted=True)
    assert [columns[name][1] for name in ("u", "w", "y_mean")] == approx([0.8044037, -1.0098301, 22.766796], abs=2e-4)
    assert columns["loglik"].sum() == approx(plates.loglik)


@pytest.mark.parametrize("name, table, columns", [("casks", PASTES, AS_CASKS), ("plates", PENICILLIN, AS_PLATES)])
def test_deviations_are_those_of_the_joint_posterior(request, name, table, columns):
    fit, (outer, inner, _) = request.getfixturevalue(name), columns.values()
    groups = [table[outer], table[outer] + table[inner] if name == "casks" else table[inner]]
    designs, (_, *variances, noise) = (
        [1.0 * pd.get_dummies(labels).to_numpy() for labels in groups],
        fit.params.values(),
    )
    prior = np.repeat(variances, [design.shape[1] for design in designs])
    deviations = np.linalg.inv(np.hstack(designs).T @ np.hstack(designs) / noise + np.diag(1 / prior)).diagonal() ** 0.5
    predicted, (first, second) = fit.predict(table), np.split(deviations, [designs[0].shape[1]])
    assert predicted["u_sd"] == approx(designs[0] @ first) and predicted["w_sd"] == approx(designs[1] @ second)


def test_a_crossed_logistic_model_agrees_with_glmer():
    near = {"mu": -0.16261, "v_person": 1.88, "v_item": 1.28}  # plain EM keeps the estimates of Laplace's method
    fit = bundled("crossed_logistic").fit(DATA / "verbagg.csv.gz", se=True, restarts=1, accelerate=False, init=near)
    assert fit.loglik - fit.integration["correction"] == approx(-4101.548807, abs=1e-4)
    assert list(fit.params.values()) == approx([-0.16261, 1.886067, 1.275749], abs=2e-4)
    assert fit.se["mu"] == approx(0.2448796, rel=2e-3) and "Laplace's approximation" in str(fit.summary())
    columns = fit.predict(DATA / "verbagg.csv.gz")
    assert (columns["u"][0], columns["w"][0]) == approx((-0.4577777, 1.3142409), abs=2e-4)


def test_the_data_decide_between_nested_and_crossed():
    model, unique = parsed(ADDED), PASTES.assign(cask=PASTES.batch + PASTES.cask)
    crossed, nested = model.fit(PASTES), model.fit(unique.sample(frac=1, random_state=0))
    assert (crossed.loglik, nested.loglik) == approx((-151.278869, -123.9972329), abs=1e-5)
    assert "cask is crossed with batch. If only its labels recur in each batch, write: per batch, cask" in " ".join(
        str(model.check(PASTES)).split()
    )
    assert "cask has 30 groups, nested in batch" in str(model.check(unique))
    with pytest.raises(emdsl.Error, match="cask 'a' is found in batch 'A' and in batch 'B'"):
        nested.predict(PASTES)


def test_the_inner_grouping_may_be_declared_first():
    lines = ADDED.splitlines()
    model = parsed("\n".join([*lines[:3], lines[4], lines[3], lines[5]]))
    assert model.fit(PASTES.assign(cask=PASTES.batch + PASTES.cask)).loglik == approx(-123.9972329, abs=1e-6)


@pytest.mark.parametrize(
    "text",
    [
        ADDED.replace("cask ~ Normal(0", "cask ~ Normal(b").replace("b + c", "c"),
        ADDED.replace("~ Normal(0, var=v[1])", "~ Bernoulli(logistic(v[1]))"),
    ],
    ids=["by its law", "as a class"],
)
def test_recurring_labels_in_a_model_that_must_be_nested(text):
    with pytest.raises(emdsl.Error, match="write: per batch, cask"):
        parsed(text).fit(PASTES)


@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize("level", ["batch", "cask"])
def test_a_variance_at_zero_leaves_the_fit_with_one_level(level, centred):
    table = PASTES.rename(columns={"strength": "y"})
    means = [table.groupby(keys).y.transform("mean") for keys in ("batch", ["batch", "cask"])]
    table["y"] += table.y.mean() - means[0] if level == "batch" else means[0] - means[1]
    table["group"] = table.batch + table.cask if level == "batch" else table.batch
    text = LAYERED["centred levels"]
    text = text if centred else text.replace("Normal(u,", "Normal(0,").replace("Normal(c,", "Normal(u + c,")
    fit = parsed(text).fit(table, se=True)
    gone, kept = "ab" if level == "batch" else "ba"
    lines = ["param mu : real", f"param {kept} : positive", "param v : positive"]
    lines += [f"latent u per group ~ Normal(mu, var={kept})", "observed y ~ Normal(u, var=v)"]
    one = parsed("\n".join(lines)).fit(table, se=True)
    assert fit.converged and fit.loglik == approx(one.loglik, abs=1e-5) and fit.se_notes[gone] == "on the boundary"
    assert [fit.se[name] for name in one.se] == approx(list(one.se.values()), rel=5e-3)


def test_a_crossed_variance_at_zero():
    table = PENICILLIN.assign(diameter=PENICILLIN.diameter - PENICILLIN.groupby("plate").diameter.transform("mean"))
    fit = bundled("crossed_intercepts").fit(table, columns=AS_PLATES, se=True)
    within = ((table.diameter - table.groupby("sample").diameter.transform("mean")) ** 2).sum() / 138
    assert fit.converged and fit.se_notes["v_rater"] == "on the boundary"
    assert (fit.params["v"], fit.se["v"]) == approx((within, within * (2 / 138) ** 0.5), rel=1e-3)


@pytest.mark.parametrize("name", ["nested_intercepts", "crossed_intercepts"])
def test_a_weight_counts_a_row_so_many_times(name):
    table, columns = (PASTES, AS_CASKS) if "nested" in name else (PENICILLIN, AS_PLATES)
    times = 1 + np.arange(len(table)) % 3
    weighted = bundled(name).fit(table, columns=columns, weights=times)
    assert weighted.loglik == approx(bundled(name).fit(table.loc[table.index.repeat(times)], columns=columns).loglik)


def test_saved_fits_and_compiled_modules_keep_the_nesting(casks, plates, tmp_path):
    for fit, table, columns in ((casks, PASTES, AS_CASKS), (plates, PENICILLIN, AS_PLATES)):
        fit.save(tmp_path / "fit.json")
        assert emdsl.load_fit(tmp_path / "fit.json").predict(table)["loglik"].sum() == approx(fit.loglik)
        exec(bundled(fit.model).source(), module := {})
        data = {name: table[column].to_numpy() for name, column in columns.items()}
        assert module["fit"](data, fit.params, 1)[1] == approx(fit.loglik)


def test_samples_have_the_shape_of_the_design(casks, plates):
    nested, crossed = pd.DataFrame(casks.sample(600, latents=True)), pd.DataFrame(plates.sample(latents=True))
    assert nested.groupby("batch").cask.nunique().eq(3).all() and nested.groupby("cask").w.nunique().eq(1).all()
    assert crossed[["plate", "u", "sample", "w"]].nunique().tolist() == [24, 24, 6, 6]


def test_one_more_level_is_tested_by_the_mixture_of_two_laws(casks):
    text = "param mu : real\nparam v[2] : positive\nlatent c per batch, cask ~ Normal(mu, var=v[1])\n"
    fewer = parsed(text + "observed strength ~ Normal(c, var=v[2])").fit(PASTES)
    comparison = fewer.compare(casks, PASTES)
    assert comparison.p is None and "even mixture of chi-square distributions with 0 and 1" in comparison.notes[-2]


def test_crossed_groups_have_no_sandwich():
    model = bundled("crossed_intercepts")
    with pytest.raises(emdsl.Error, match="a sandwich needs independent groups"):
        model.fit(PENICILLIN, columns=AS_PLATES, robust=True)


@pytest.mark.exhaustive
def test_too_many_linked_effects_are_refused():
    model = bundled("crossed_intercepts")
    rater, item = np.random.default_rng(0).integers(30_000, size=(2, 300_000))
    with pytest.raises(emdsl.Error, match="effects that are all linked; the limit is 12,000"):
        model.fit({"y": np.sin(rater + item), "rater": rater, "item": item})


@pytest.mark.parametrize("types", [1, 2])
def test_types_that_make_no_difference_take_no_other_parameter_off_the_count(types):
    """With one class of pupils, the model is five independent items."""
    x, school = np.random.default_rng(0).integers(2, size=(300, 5)), np.arange(300) // 10
    fit = bundled("nested_latent_classes", T=types, K=1).fit({"x": x, "school": school, "region": school // 6})
    assert fit.n_params == 5


def test_a_normal_of_the_group_over_one_of_the_row_has_its_deviation():
    text = """param m : real
param s[3] : positive
latent u per g ~ Normal(m, var=s[1])
latent e ~ Normal(u, var=s[2])
observed y[d in 2] ~ Normal(e, var=s[3])"""
    model = parsed(text)
    table = model.sample({"m": 0, "s": 1}, 60)
    fit = model.fit(table, restarts=1)
    between, within, noise = fit.params["s"]
    assert fit.predict(table)["u_sd"] == approx((1 / between + 10 / (within + noise / 2)) ** -0.5)


@pytest.mark.slow
def test_a_weighted_crossed_table_is_bootstrapped_as_its_rows_would_be():
    table = PENICILLIN[:48].assign(times=4)
    fit = bundled("crossed_intercepts").fit(table, columns=AS_PLATES, weights="times", bootstrap=40)
    assert fit.se["v"] == approx(fit.params["v"] * np.sqrt(2 / (4 * 48 - 13)), rel=0.3)  # of a scaled chi-square


@pytest.mark.slow
def test_a_sandwich_over_few_groups_is_warned_of_and_over_one_refused():
    model = bundled("nested_intercepts")
    assert "only 10 groups of school" in model.fit(PASTES, columns=AS_CASKS, robust=True).warnings[0]
    alone = PASTES.assign(cask=PASTES.batch + PASTES.cask, batch="A")
    with pytest.raises(emdsl.Error, match="all rows lie in one"):
        model.fit(alone, columns=AS_CASKS, robust=True)
    drawn = model.fit(alone, columns=AS_CASKS, bootstrap=30)
    assert drawn.se["mu"] == approx(alone.groupby("cask").strength.mean().std(ddof=0) / np.sqrt(30), rel=0.35)


def test_the_interval_of_a_share_of_the_variance_stays_between_0_and_1():
    """The batches' variance may well be zero, as lme4's profile shows."""
    model = parsed(ADDED.replace("per cask", "per batch, cask") + "let share = v[1] / (v[1] + v[2] + v[3])")
    row = pd.DataFrame(dict(model.fit(PASTES, se=True).table(derived=True))).iloc[-1]
    levels = [pd.get_dummies(labels).to_numpy(float) for labels in (PASTES.batch, PASTES.batch + PASTES.cask)]

    def restricted(v):
        precision = np.linalg.inv(sum(size * z @ z.T for size, z in zip(v, [*levels, np.eye(60)])))
        gaps = PASTES.strength - (precision @ PASTES.strength).sum() / precision.sum()
        return (np.linalg.slogdet(precision)[1] - np.log(precision.sum()) - gaps @ precision @ gaps) / 2

    odds = row.high / (1 - row.high)
    held = optimize.minimize(lambda u: -restricted([odds * np.exp(u).sum(), *np.exp(u)]), [2, 0])
    assert row.low == 0 and restricted([1.6573, 8.4337, 0.678]) + held.fun == approx(3.8415 / 2, abs=5e-3)


WITH_TAILS = """
param mu : real
param v[2] : positive
param s : positive
latent u per plate ~ Normal(0, var=v[1])
latent w per sample ~ Normal(0, var=v[2])
observed diameter ~ StudentT(4, mu + u + w, scale=s)
"""


@pytest.mark.slow
def test_the_mode_is_found_where_the_log_joint_is_not_concave():
    table = PENICILLIN[:60].assign(diameter=PENICILLIN.diameter[:60] + np.sin(np.arange(60)) + 8 * (np.arange(60) == 7))
    fit = parsed(WITH_TAILS).fit(table, restarts=2)
    design, (mu, v, s) = pd.get_dummies(table[["plate", "sample"]]).to_numpy(float), fit.params.values()
    gaps, variances = table.diameter.to_numpy() - mu, np.repeat(v, [10, 6])

    def height(u):
        return stats.t.logpdf(gaps - design @ u, 4, scale=s).sum() + stats.norm.logpdf(u, 0, variances**0.5).sum()

    mode = optimize.minimize(lambda u: -height(u), np.linalg.lstsq(design, gaps)[0]).x
    squares = (gaps - design @ mode) ** 2
    precision = design.T * 5 * (4 * s**2 - squares) / (4 * s**2 + squares) ** 2 @ design + np.diag(1 / variances)
    by_laplace = height(mode) - np.linalg.slogdet(precision / (2 * np.pi))[1] / 2
    assert fit.loglik - fit.integration["correction"] == approx(by_laplace, abs=1e-4)


def test_a_corner_in_crossed_latents_is_refused():
    with pytest.raises(emdsl.Error, match="need a density that is smooth in them"):
        parsed(WITH_TAILS.replace("StudentT(4, ", "Laplace(")).fit(PENICILLIN)


def test_a_sample_keeps_the_size_of_groups_that_cross_within_others():
    text = ADDED.replace("per cask", "per batch, cask").replace("mu + b + c", "mu + b + c + d")
    model = parsed(text.replace("observed", "latent d per batch, assay ~ Normal(0, sd=1)\nobserved"))
    drawn = pd.DataFrame(dict(model.fit(PASTES.assign(assay=np.arange(60) % 2), restarts=1).sample(60)))
    assert [drawn.groupby(keys).ngroups for keys in ("batch", ["batch", "cask"], ["batch", "assay"])] == [10, 30, 20]


def test_products_of_latents_are_warned_of():
    table = PENICILLIN[:60].assign(
        grade=np.digitize(PENICILLIN.diameter[:60] + 2 * np.sin(np.arange(60)), [22, 24]) + 1
    )
    head = "param cuts[2] : ordered\nlatent u per plate ~ Normal(0, sd=1)\nlatent w per sample ~ Normal(0, sd=0.3)\n"
    fit = parsed(head + "observed grade ~ OrderedLogistic(u + w, cuts)").fit(table, restarts=1)
    assert not fit.warnings
    fit = parsed(head + "observed grade ~ OrderedLogistic(u * exp(w), cuts)").fit(table, restarts=1)
    assert "crossed latents multiply each other" in fit.warnings[0]


def test_a_large_crossed_table_is_diagnosed():
    rng = np.random.default_rng(0)
    rater, item = rng.integers([[60], [20]], size=(2, 3500))
    y = rng.normal(size=60)[rater] + rng.normal(size=20)[item] + rng.normal(size=3500)
    table = {"y": y, "rater": rater, "item": item}
    residuals = bundled("crossed_intercepts").fit(table, restarts=1).diagnose(table).to_dict()["residuals"]
    assert residuals[0]["value"] == approx(1, abs=0.05)
