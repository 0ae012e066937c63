"""Marginal means and tests. The numbers are those of emmeans, lmerTest and survreg, or come from closed forms."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from helpers.world import DATA, parsed
from scipy import stats
from scipy.special import expit

import emdsl
from emdsl.numerics.ranges import tukey_p
from emdsl.predict import settings

WARP = pd.read_csv(DATA / "warpbreaks.csv")
LINEAR = "param a : real\nparam b[P] : real\ndata x[P] from %s\n"
POISSON = LINEAR + "observed breaks ~ Poisson(exp(a + b @ x))\n"
NORMAL = LINEAR + "param v : positive\nobserved breaks ~ Normal(a + b @ x, var=v)\n"
SCORES, WEIGHTS = np.polynomial.hermite_e.hermegauss(60)


def figures(findings, *names):
    table = findings.table()
    return np.array([table[name] for name in names], float).squeeze()


def close(expected, share=2e-3):
    return pytest.approx(np.array(expected), rel=share, nan_ok=True)


@pytest.fixture(scope="module")
def counts():
    return emdsl.parse(POISSON % "wool*tension" + 'let ratio = exp(b["tension=L"])').fit(WARP, se=True)


def test_means_through_a_link_and_terms_of_type_three_are_those_of_emmeans(counts):
    means = counts.means(WARP, ["wool", "tension"])
    assert " ".join(means.table()["wool"] + means.table()["tension"]) == "AH AL AM BH BL BM"
    assert figures(means, "estimate") == close([24.55556, 44.55556, 24, 18.77778, 28.22222, 28.77778], 1e-6)
    assert figures(means, "se") == close([1.651782, 2.224994, 1.632992, 1.444444, 1.770819, 1.788164])
    tests = counts.test(WARP)
    assert list(tests.table()["term"]) == ["wool", "tension", "wool:tension"]
    assert figures(tests, "statistic", "df") == close([[11.640, 2 * 31.710, 2 * 13.914], [1, 2, 2]])


@pytest.mark.parametrize("options", [{"reml": True}, {"se": True}])
@pytest.mark.slow
def test_an_unbalanced_split_plot_is_that_of_lmertest_and_emmeans(options):
    plots = np.arange(54) // 3
    table = WARP.assign(plot=plots, dose=np.arange(1, 55) % 4, breaks=WARP.breaks + 8 * (plots * 7 % 5))
    table = table.drop([0, 1, 4, 19, 32, 33, 34, 49])
    effect = "param t : positive\nlatent u per plot ~ Normal(0, var=t)\n"
    fit = emdsl.parse(effect + NORMAL.replace("@ x", "@ x + u") % "wool*tension, dose").fit(table, **options)
    tests, means = fit.test(table), fit.means(table, "tension")
    assert figures(tests, "statistic") == close([0.7523626, 1.5429841, 3.0430078, 0.7382373], 0.01)
    assert figures(tests, "p") == close([0.40256667, 0.25329243, 0.08547444, 0.39705008], 0.01)
    assert figures(means, "df") == close([11.51972, 13.82010, 10.75117], 0.01)
    assert figures(means, "low", "high") == close([[28.05517, 40.78458, 30.60217], [51.86895, 65.47753, 54.17560]])
    contrasts = fit.means(table, "tension", contrasts=True)
    assert list(contrasts.table()["contrast"]) == ["L - H", "M - H", "M - L"]
    assert figures(contrasts, "p_adjusted") == close([0.2572163, 0.9459273, 0.3861375], 0.01)
    difference = fit.test(table, 'b["tension=L"] - b["tension=M"]')
    assert figures(difference, "df", "high", "p") == close([12.22756, 53.77181, 0.01995264], 0.01)


def test_an_empty_cell_has_a_reason_and_the_others_the_intervals_of_emmeans(tmp_path):
    table = WARP[(WARP.wool != "A") | (WARP.tension != "H")]
    emdsl.parse(NORMAL % "wool*tension").fit(table, se=True).save(tmp_path / "fit.json")
    means = (fit := emdsl.load_fit(tmp_path / "fit.json")).means(table, ["wool", "tension"])
    assert list(means.table()["note"]) == ["not identified", *[""] * 5] and np.isnan(figures(means, "estimate")[0])
    assert figures(means, "low") == close([np.nan, 37.09848, 16.54292, 11.32070, 20.76514, 21.32070])
    interaction = 'b["wool=B:tension=L"] = b["wool=B:tension=M"]'
    assert figures(fit.test(table, interaction), "statistic", "p") == close([8.1845, 0.006687])
    assert fit.test(table).table()["note"][0] == "not identified"
    with pytest.raises(emdsl.Error, match="cannot test this"):
        fit.test(table, 'b["wool=B"] = 0')


def test_an_entry_is_named_by_its_label_in_a_model_and_in_a_test(counts, tmp_path):
    """In the first wool, the ratio of two totals of nine counts."""
    counts.save(tmp_path / "fit.json")
    saved, expected = emdsl.load_fit(tmp_path / "fit.json"), [401 / 221, 401 / 221 * np.sqrt(1 / 401 + 1 / 221)]
    assert [saved.derived["ratio"], saved.derived_se["ratio"]] == close(expected)
    for text in ("ratio", 'exp(b)["tension=L"]'):
        assert figures(saved.test(WARP, text), "estimate", "se") == close(expected)
    equations = saved.test(WARP, 'b["wool=B:tension=L"] = b["wool=B:tension=M"] = 0, 2 * b[4] = 0')
    assert figures(equations, "statistic", "df") == close([2 * 13.914, 2])
    with pytest.raises(emdsl.Error, match="5:11: b has no entry 'wool=C'"):
        emdsl.parse(POISSON % "wool" + 'let q = b["wool=C"]').check(WARP)


def test_survival_through_a_spline_is_that_of_survreg():
    law = "Censored(Weibull(shape, scale=exp(a + b @ x)), event=status == 2)"
    model = emdsl.parse(LINEAR % "spline(age, 3), sex" + f"param shape : positive\ndata status\nobserved time ~ {law}")
    fit = model.fit(lung := DATA / "lung.csv", se=True)
    curve = fit.means(lung, "sex", at={"age": 55}, above=[100, 365])
    assert figures(curve, "estimate") == close([0.839425, 0.3758185, 0.8990771, 0.5516653], 1e-4)
    assert figures(curve, "se") == close([0.02787704, 0.05450731, 0.02067733, 0.05856668])
    f, df = figures(fit.test(lung), "statistic", "df")[:, 0]
    assert df == 3 and f * df == close(5.326495, 0.02)  # survreg's chi-square has no correction for 165 events
    low, high = figures(fit.means(lung, "age", above=[0.01, 5000]), "low", "high")
    assert len(low) == 2 * 42 and ((low > 0) & (low < high) & (high < 1)).all()


def test_a_group_s_effect_is_integrated_out_and_a_count_stays_below_its_trials():
    law = "latent u per herd ~ Normal(0, var=t)\nobserved incidence ~ Binomial(size, logistic(a + b @ x + u))"
    model = emdsl.parse(LINEAR % "factor(period)" + f"param t : positive\ndata size\n{law}")
    fit = model.fit(herds := pd.read_csv(DATA / "cbpp.csv").eval("incidence = size - incidence"), se=True)
    a, b, t = fit.params.values()
    shares = expit(np.r_[a, a + b][:, None] + np.sqrt(t) * SCORES) @ WEIGHTS / WEIGHTS.sum()
    assert figures(fit.means(herds, "period"), "estimate") == close(herds["size"].mean() * shares, 1e-5)
    one = fit.means(herds, "period", at={"size": 1})
    assert figures(one, "estimate") == close(shares, 1e-5) and figures(one, "high").max() < 1


def test_each_class_has_its_curve_even_where_it_is_most_unlikely():
    rng = np.random.default_rng(0)
    t = rng.normal(size=300)
    table = {"t": t, "y": np.where(rng.random(300) < expit(2 * t), 5 + t, -t) + rng.normal(0, 0.5, 300)}
    declarations = "param g : real\nparam a[2] : real\nparam b[2] : real\nparam v : positive\ndata t\n"
    laws = "latent z ~ Categorical(softmax([0, g * t]))\nobserved y ~ Normal(a[z] + b[z] * t, var=v)"
    fit = emdsl.parse(declarations + laws).fit(table, se=True, restarts=3)
    curves, expected = fit.means(table, ["z", "t"], at={"t": [0, 40]}), fit.test(table, "a", "a + 40 * b")
    assert figures(curves, "estimate") == close((fit.params["a"] + np.outer([0, 40], fit.params["b"])).T.ravel(), 1e-9)
    assert figures(curves, "se") == close(figures(expected, "se")[[0, 2, 1, 3]])
    assert list(fit.test(table).table()["term"]) == ["t (g)", "t (b)"]


def test_entries_of_a_latent_vector_and_a_mediator():
    rng = np.random.default_rng(1)
    g, t = np.repeat(np.arange(30), 5), rng.normal(size=150)
    m = t + rng.normal(size=150)
    table = {
        "g": g,
        "t": t,
        "m": m,
        "y": m + rng.normal(size=30)[g] + rng.normal(size=30)[g] * t + rng.normal(size=150),
    }
    fit = emdsl.parse("""
        param c : real  param b : real  param beta[2] : real  param s[4] : positive  data t
        latent u[j in 2] per g ~ Normal(beta[j], var=[s[1], s[2]][j])
        observed m ~ Normal(c * t, var=s[3])
        observed y ~ Normal(u[1] + u[2] * t + b * m, var=s[4])""").fit(table, se=True)
    c, b, beta, s = fit.params.values()
    chances = [
        stats.norm.sf(1, 2 * c, s[2] ** 0.5),
        stats.norm.sf(1, beta @ [1, 2] + b * m, (s @ [1, 4, 0, 1]) ** 0.5).mean(),
    ]
    above = fit.means(table, at={"t": 2}, above=1)
    assert list(above.table()["outcome"]) == ["m", "y"] and figures(above, "estimate") == close(chances, 1e-5)
    assert list(fit.test(table).table()["term"]) == ["t (c)", "m", "t (beta)"]


def test_a_gap_in_a_covariate_that_has_a_law_is_integrated_out():
    table = {"t": [0, 1, 2, 4, np.nan, np.nan], "y": [0.1, 1.3, 1.9, 4.4, 7, 5]}
    declarations = "param m : real\nparam a : real\nparam b : real\n"
    laws = "observed t ~ Normal(m, sd=1)\nobserved y ~ Normal(a + b * t, sd=1)"
    m, a, b = (fit := emdsl.parse(declarations + laws).fit(table)).params.values()
    assert figures(fit.means(table), "estimate") == close(a + b * (7 + 2 * m) / 6, 1e-6)


def test_a_user_s_density_has_means_and_tails_and_rows_have_their_weights():
    rng = np.random.default_rng(2)
    t, count = rng.integers(0, 3, 40), rng.integers(1, 5, 40)
    table = {"t": t, "count": count, "y": rng.rayleigh(np.exp(t / 2))}
    density = "distribution Ray(x | s : positive) on positive logpdf log(x) - 2 * log(s) - x^2 / (2 * s^2)\n"
    fit = emdsl.parse(density + LINEAR % "t" + "observed y ~ Ray(exp(a + b @ x))").fit(table, weights="count")
    scales = np.exp(fit.params["a"] + fit.params["b"] * t)
    assert figures(fit.means(table), "estimate") == close(np.average(stats.rayleigh.mean(0, scales), weights=count))
    assert figures(fit.means(table, above=2), "estimate") == close(
        np.average(stats.rayleigh.sf(2, 0, scales), weights=count)
    )


def test_a_long_table_is_taken_in_parts_and_its_slopes_from_fewer_rows(monkeypatch):
    rng = np.random.default_rng(3)
    table = {"arm": rng.integers(0, 2, 6000), "t": rng.normal(size=6000), "breaks": rng.poisson(3, 6000)}
    fit = emdsl.parse(POISSON % "arm*t").fit(table, se=True)
    whole = figures(fit.means(table, "arm"), "estimate", "se")
    monkeypatch.setattr(settings, "ROWS_AT_A_TIME", 2500)
    monkeypatch.setattr(settings, "ROUGH_ROWS", 1000)
    estimates, errors = figures(fit.means(table, "arm"), "estimate", "se")
    assert estimates == close(whole[0], 1e-12) and errors == close(whole[1], 0.01)


def test_a_level_with_no_event_has_a_reason_and_a_probability_of_one_its_tail():
    table = WARP.assign(breaks=WARP.breaks * (WARP.tension != "M"))
    fit = emdsl.parse(POISSON % "tension").fit(table, se=True)
    means = fit.means(table, "tension")
    assert list(means.table()["note"]) == ["", "", "infinite"]
    assert figures(means, "se") == close(np.sqrt([390, 655, np.nan]) / 18)
    assert list(fit.test(table).table()["note"]) == ["infinite"]
    table = {"g": ["a", "a", "b", "b"], "y": [1, 1, 0, 1]}
    fit = emdsl.parse("param p[G] : probability\ndata g in G\nobserved y ~ Bernoulli(p[g])").fit(table)
    above = fit.means(table, "g", above=0)
    assert figures(above, "estimate") == close([1, 0.5]) and list(above.table()["note"]) == ["on the boundary", ""]


@pytest.mark.parametrize(("t", "count", "df"), [(2, 3, 5), (3.5, 10, 2), (1, 4, 1), (4.5, 20, np.inf), (5, 100, 12)])
def test_tukey_s_adjustment_is_scipy_s(t, count, df):
    assert tukey_p(np.array([t]), np.array([df]), count) == close([stats.studentized_range.sf(t * 2**0.5, count, df)])


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ('b["wool=C"]', "1:3: b has no entry 'wool=C'"),
        ("b[9]", "sizes here are 9 and 5"),
        ("a * breaks", "breaks is no parameter"),
        ("1 = 2", "does not depend on the parameters"),
        ("a = 0, a = 1", "contradict each other"),
        ("exp(a) = 0", "boundary of the parameters' range"),
        ("a, b[1]", "this is no equation"),
        ("sum(a for j in Q)", "Q is not declared"),
        ('__import__("os")', "is not a function"),
    ],
)
def test_a_bad_expression_is_refused_at_its_place(counts, expression, message):
    with pytest.raises(emdsl.Error, match=message):
        counts.test(WARP, expression)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"by": "wol"}, "Did you mean wool"),
        ({"by": "breaks"}, "no covariate or class"),
        ({"at": {"wool": "C"}}, "has no level 'C'"),
        ({"above": "many"}, "above takes numbers"),
        ({"contrasts": True}, "contrasts need --by"),
    ],
)
def test_a_bad_request_for_means_is_refused(counts, keywords, message):
    with pytest.raises(emdsl.Error, match=message):
        counts.means(WARP, **keywords)


def test_a_state_with_a_free_level_has_no_marginal_mean():
    with pytest.raises(emdsl.Error, match="no parameter sets the level"):
        emdsl.load("local_level").fit(nile := DATA / "nile.csv", columns={"y": "flow"}).means(nile)


def test_the_commands_work_out_errors_guard_labels_and_draw(cli, tmp_path):
    WARP.replace({"A": "=A"}).to_csv("data.csv", index=False)
    WARP.replace({"A": "=A"})[1:].to_csv("other.csv", index=False)
    (tmp_path / "model.em").write_text(POISSON % "wool")
    cli("fit", "model.em", "data.csv", "-o", "fit.json")
    printed = cli("means", "fit.json", "data.csv", "--by", "wool", "--format", "csv", "-o", "means.svg").stdout
    header, first, _ = csv.reader(io.StringIO(printed))
    assert header == ["wool", "estimate", "se", "df", "low", "high"] and first[0] == "'=A"
    assert float(first[2]) == close(838**0.5 / 27) and "<svg" in (tmp_path / "means.svg").read_text()
    assert cli("test", "fit.json", "data.csv", "--format", "csv").stdout.startswith("term,statistic,df,p\nwool,")
    assert "not the one that was fitted" in cli("test", "fit.json", "other.csv", status=1).stderr
    assert "is an input" in cli("means", "fit.json", "data.csv", "-o", "data.csv", status=2).stderr


FRAILTY = """distribution Hazard(t | k : positive, r : positive) on positive
    pdf r * k * t^(k - 1) * exp(-r * t^k)
    cdf 1 - exp(-r * t^k)
param nu : positive
param shape : positive
param a : real
param b[P] : real
data status
data x[P] from factor(sex), age, disease
latent w per id ~ Gamma(nu, rate=nu)
observed time ~ Censored(Hazard(shape, w * exp(a + b @ x)), event=status)
let theta = 1 / nu
let hr[j in P] = exp(b[j])
"""
KIDNEY = pd.read_csv(DATA / "kidney.csv")


@pytest.fixture(scope="module")
def frailty():
    return emdsl.parse(FRAILTY).fit(KIDNEY, se=True)


def test_a_new_quantity_has_the_interval_that_the_fit_would_give_it(frailty):
    low, high = frailty.to_dict()["intervals"]["theta"]
    ratio = np.array(frailty.to_dict()["intervals"]["hr"])[:, -1]
    asked = frailty.test(KIDNEY, "1 / nu", "sqrt(theta)", 'exp(b["disease=PKD"])', 'b["age"]^2')
    assert figures(asked, "low", "high")[:, :3] == close(np.c_[[low, high], np.sqrt([low, high]), ratio], 5e-3)
    assert figures(asked, "low")[3] == pytest.approx(0, abs=1e-8)


def test_a_hypothesis_has_one_answer_however_it_is_written(frailty):
    texts = 'b["disease=PKD"] = 0', 'hr["disease=PKD"] = 1', '1 / hr["disease=PKD"] - 1 = 0'
    assert figures(frailty.test(KIDNEY, *texts), "p") == close([frailty.table()["p"][-1]] * 3, 1e-3)
    with pytest.raises(emdsl.Error, match="impossible"):
        frailty.test(KIDNEY, "theta / (theta + 2) = 1.5")


@pytest.mark.slow
def test_the_intervals_of_means_do_not_depend_on_which_estimates_are_shown(frailty):
    restricted = emdsl.parse(FRAILTY).fit(KIDNEY, se=True, reml=True)
    plain, wanted = (figures(fit.means(KIDNEY, "sex", above=365), "low", "high") for fit in (frailty, restricted))
    assert plain == close(wanted, 0.02)
    assert figures(frailty.means(KIDNEY, above="0..500"), "above") == close(np.arange(0, 501, 10))


@pytest.mark.slow
def test_the_profile_of_a_reciprocal_is_followed_past_its_pole():
    """By a likelihood written in R, the frailty's variance lies between 0 and 1.013."""
    ends = emdsl.parse(FRAILTY).fit(KIDNEY, profile=True).to_dict()["intervals"]["theta"]
    assert ends == pytest.approx([0, 1.013], abs=2e-3)


def test_a_label_that_chooses_from_a_list_is_tested_and_a_variance_is_named():
    model = emdsl.parse("""param a : real param gap : real param v[2] : positive data wool in 2
        observed breaks ~ Normal(a + [0, gap][wool], var=v[wool])""")
    tests = model.fit(WARP, se=True).test(WARP).table()
    assert list(tests["term"]) == ["wool (gap)", "wool (v)"]
    welch = stats.ttest_ind(*(part for _, part in WARP.groupby("wool")["breaks"]), equal_var=False)
    assert tests["p"][0] == pytest.approx(welch.pvalue, rel=0.01)


def test_each_series_of_counts_begins_anew():
    text = """param a : real\nlatent s per id ~ Markov(Normal(a, var=0.1), Normal(previous(s), var=0.1))
observed y ~ Poisson(exp(s))"""
    table = {"id": np.repeat(np.arange(10), 3), "y": np.arange(30) % 7}
    fit = parsed(text).fit(table, se=True)
    assert fit.means(table).table()["estimate"] == pytest.approx(np.exp(fit.params["a"] + [0.05, 0.1, 0.15]).mean())


@pytest.mark.parametrize("ages", [[1, 1, 1, 2, 4], [1, np.nan, np.nan, 2, 4]])
def test_an_outcome_of_a_group_counts_once_in_its_mean(ages):
    text = """param b[2] : real\ndata t\ndata age\nobserved y ~ Normal(b[1] * t, sd=1)
observed o per id ~ Normal(b[2] * age, sd=1)"""
    table = {"id": [1, 1, 1, 2, 3], "t": range(5), "age": ages, "y": range(5), "o": 3 * np.array(ages)}
    assert parsed(text).fit(table, se=True).means(table).table()["estimate"] == pytest.approx([2, 7])


def test_gaps_in_a_mediator_do_not_mix_the_direct_effect_with_the_total():
    text = """param b[3] : real\ndata x\nobserved m ~ Normal(b[1] * x, sd=1)
observed y ~ Normal(b[2] * x + b[3] * m, sd=1)"""
    table = dict(parsed(text).sample({"b": [2, 1, 3]}, data={"x": np.arange(40) % 2}))
    table["m"][:10] = np.nan
    fit = parsed(text).fit(table, se=True)
    assert fit.means(table, "x", contrasts=True).table()["estimate"] == pytest.approx(fit.params["b"][:2])


def test_a_ratio_has_no_bounds_if_its_denominator_may_be_zero():
    table = {"x": np.array([[4.0, 0.1]] * 4) + [[1], [-1], [1], [-1]]}
    fit = parsed("param m[2] : real\nobserved x[d in 2] ~ Normal(m[d], sd=1)").fit(table, se=True)
    found = fit.test(table, "m[1] / m[2]", "m[2] / m[1]").table()
    assert (found["low"][0], found["high"][0]) == (-np.inf, np.inf) and -0.3 < found["low"][1] < found["high"][1] < 0.3
