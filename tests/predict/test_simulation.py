"""Drawing from chosen values, and predicting rows that cannot happen."""

import io

import numpy as np
import pandas as pd
import pytest
from helpers.world import DATA, bundled, parsed
from scipy import stats

import emdsl

SLOPES = ["random_slopes", "--param", "beta=250,10", "--param", "G=[[600,0],[0,30]]", "--param", "sigma2=1e-6"]


def frame(result):
    return pd.read_csv(io.StringIO(result.stdout))


def test_rows_follow_the_chosen_values(cli):
    rows = frame(cli("sample", "coins", "--set", "M=7", "--param", "theta=0.2,0.9", "-n", 4000, "--latents"))
    assert list(rows) == ["heads", "z"]
    for z, theta in ((1, 0.2), (2, 0.9)):
        heads = rows.heads[rows.z == z]
        assert stats.binomtest(heads.sum(), 7 * len(heads), theta).pvalue > 0.01


def test_a_groups_latent_stands_beside_each_of_its_rows(cli):
    pd.read_csv(DATA / "sleepstudy.csv").sample(frac=1, random_state=0).to_csv("design.csv", index=False)
    rows, design = frame(cli("sample", *SLOPES, "--data", "design.csv", "--latents")), pd.read_csv("design.csv")
    assert (
        rows[["subject", "t"]].equals(design[["subject", "t"]]) and (rows.groupby("subject").b_1.nunique() == 1).all()
    )
    assert rows.y.to_numpy() == pytest.approx(rows.b_1 + rows.b_2 * rows.t, abs=0.01)


def test_a_sample_can_be_fitted_as_it_stands():
    model = parsed(
        'param f[G] : real\nparam m[D] : real\ndata g in G from "the group"\n'
        "observed x[d in D] ~ Normal(f[g] * m[d], sd=0.01) from q08..q10"
    )
    rows = model.sample({"f": [1, 2], "m": [1, 3, 5]}, 50, data={"the group": ["b", "a"]})
    assert list(rows) == ["the group", "q08", "q09", "q10"] and rows["q09"][:2] == pytest.approx([6, 3], abs=0.05)
    assert model.fit(rows).n_params == 4


@pytest.mark.parametrize(
    "arguments, status, message",
    [
        (["coins"], 2, "no value is given for theta"),
        (["coins", "--param", "thetta=0.5"], 2, "Did you mean theta"),
        (["coins", "--param", "theta=0.5,1.5"], 2, "theta is outside its domain"),
        (["coins", "--param", "theta=0.1,0.2,0.3"], 2, "shape [2]"),
        (["multivariate_normal", "--param", "mu=0", "--param", "Sigma=1"], 1, "sets the size D"),
        (SLOPES, 2, "--data FILE"),
        ([DATA / "saved" / "format1_survey.json", "--param", "pi=1"], 2, "a saved fit has its own"),
    ],
)
def test_bad_values_are_refused(cli, arguments, status, message):
    assert message in cli("sample", *arguments, status=status).stderr


def test_a_table_with_fewer_levels_than_values_is_refused():
    model = parsed("param f[G] : real\ndata g in G\nobserved y ~ Normal(f[g], sd=1)")
    with pytest.raises(emdsl.Error, match="2 levels of g, but the values given are for 3"):
        model.sample({"f": [1, 2, 3]}, data={"g": ["b", "c"]})


def test_an_impossible_row_gets_no_posterior_and_its_column_is_named():
    x = np.c_[np.random.default_rng(0).poisson(np.repeat([1, 9], 50)), np.zeros(100)]
    text = "param w[2] : simplex\nparam rate[2, D] : positive\nlatent z ~ Categorical(w)\n"
    fit = parsed(text + "observed x[d in D] ~ Poisson(rate[z, d])").fit(pd.DataFrame(x, columns=["often", "never"]))
    with pytest.warns(UserWarning, match="row 2 cannot happen under this fit, because of the column 'never'"):
        columns = fit.predict({"often": [9, 9, 900], "never": [0, 1, 0]})
    assert np.isnan(columns["z_1"]).tolist() == [False, True, False] and columns["z"][1] is None
    assert columns["loglik"][1] == -np.inf and -np.inf < columns["loglik"][2] < -2000


def test_an_impossible_step_leaves_the_rest_of_its_chain():
    text = "param A[2, 2] : simplex\nparam p[2, 2] : probability\nlatent s ~ Markov([1/2, 1/2], A)\n"
    x = np.c_[np.random.default_rng(0).random(80) < np.repeat([0.1, 0.9, 0.1, 0.9], 20), np.zeros(80)]
    fit = parsed(text + "observed x[d in 2] ~ Bernoulli(p[s, d])").fit(x, restarts=2)
    with pytest.warns(UserWarning, match="'c2'"):
        columns = fit.predict([[1, 0], [1, 1], [0, 0]])
    gap = fit.predict([[1, 0], [np.nan, np.nan], [0, 0]])
    assert np.isnan(columns["s_1"][1]) and columns["s_1"][[0, 2]] == pytest.approx(gap["s_1"][[0, 2]])


def test_a_group_with_an_impossible_rating_gets_no_posterior():
    ratings = {"item": [1, 1, 2, 2, 3, 3], "rater": list("ababab"), "rating": [1, 1, 2, 1, 2, 1]}
    fit = bundled("raters", K=1).fit(ratings)
    with pytest.warns(UserWarning, match="2 rows, of which row 3 is the first, cannot happen.*'rating'"):
        columns = fit.predict({"item": [1, 1, 2, 2], "rater": list("abab"), "rating": [1, 1, 1, 2]})
    assert np.isnan(columns["z_1"]).tolist() == [False, False, True, True]


def test_a_sample_has_the_times_of_its_steps():
    table = {"g": ["a", "a", "a", "b", "b"], "year": [2004, 2001, 2002, 2001, 2002], "y": [1.0, 3, 2, 5, 4]}
    text = """param m : real\nlatent u per g ~ Markov(Normal(m, sd=1), Normal(previous(u), sd=1))
observed y ~ Normal(u, sd=1)"""
    drawn = parsed(text).fit(table, time="year").sample(data=table)
    assert list(drawn) == ["g", "year", "y"] and drawn["year"].tolist() == [2001, 2002, 2003, 2004, 2001, 2002]


def test_a_few_rows_of_censored_groups_have_as_many_labels():
    table = {"g": [1, 1, 2, 2, 3, 3], "y": [1.0, 3, 2, 5, 4, 1], "seen": [1, 0, 1, 1, 0, 1]}
    text = """param r : positive\ndata seen\nlatent h per g ~ Gamma(2, rate=2)
observed y ~ Censored(Exponential(rate=r * h), event=seen)"""
    assert list(map(len, parsed(text).fit(table).sample(3, data=table).values())) == [3, 3, 3]
