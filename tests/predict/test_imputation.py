"""Multiple imputation: against the laws that the draws must have, and by Rubin's rules."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from helpers.world import DATA, at, bundled, parsed
from scipy import stats

import emdsl
from emdsl.infer.inference import Inference
from emdsl.predict.completion import completed
from emdsl.predict.conditioning import in_blocks
from emdsl.predict.tables import Predicted

NORMAL = "param m : real\nparam s : positive\nobserved y ~ Normal(m, sd=s)"


def saved(fit):
    return pickle.loads(pickle.dumps(fit))


@pytest.mark.parametrize("how", ["with errors", "in memory", "the fitted table", "another table"])
def test_copies_differ_by_the_uncertainty_of_the_parameters_too(how):
    y = np.r_[stats.norm.ppf(np.arange(1, 41) / 41), [np.nan] * 400]
    fit = parsed(NORMAL).fit({"id": np.arange(440), "y": y}, se=how == "with errors")
    table = {"id": np.arange(440), "y": y} if how != "another table" else {"id": np.arange(400), "y": y[40:]}
    drawn = (fit if how == "in memory" else saved(fit)).impute(table, 150)["y"].reshape(150, -1)[:, -400:]
    assert drawn.mean(1).std() == pytest.approx(fit.params["s"] * np.sqrt(1 / 40 + 1 / 400), rel=0.25)
    assert drawn.std(1).mean() == pytest.approx(fit.params["s"], rel=0.05)


def test_rubins_rules_give_the_error_of_maximum_likelihood():
    air = pd.read_csv(DATA / "airquality.csv")
    fit = bundled("multivariate_normal").fit(air, se=True)
    copies = fit.impute(air, 200).to_pandas()
    assert copies.columns[0] == "imputation" and not copies.isna().any().any()
    assert (copies[copies.imputation == 7].iloc[:, 1:].to_numpy() == air.to_numpy())[air.notna()].all()
    ozone = copies.groupby("imputation").Ozone
    error = np.sqrt(ozone.var().mean() / len(air) + ozone.mean().var() * (1 + 1 / 200))
    assert ozone.mean().mean() == pytest.approx(fit.params["mu"][0], abs=0.3)
    assert error == pytest.approx(fit.se["mu"][0], rel=0.03)


def test_censored_values_come_from_beyond_their_limits(cli):
    y = np.round(stats.norm.ppf(np.arange(1, 401) / 401, 3, 2), 3)
    pd.DataFrame({"id": range(400), "y": [v if v > 2 else "<2" for v in y]}).to_csv("in.csv", index=False)
    fit = parsed(NORMAL.replace("Normal(m, sd=s)", "Censored(Normal(m, sd=s), lower=2)")).fit("in.csv")
    fit.save("fit.json")
    drawn = pd.read_csv(io.StringIO(cli("impute", "fit.json", "in.csv", "-m", 10).stdout)).y.to_numpy().reshape(10, -1)
    assert (drawn[:, y > 2] == y[y > 2]).all() and (drawn[:, y <= 2] < 2).all()
    assert stats.kstest(drawn[:, y <= 2].ravel(), stats.truncnorm(-np.inf, -0.5, 3, 2).cdf).statistic < 0.05
    cli("impute", "fit.json", "in.csv", "-m", 2, "-o", "out.parquet")
    assert pd.read_parquet("out.parquet").y.to_numpy() == pytest.approx(drawn[:2].ravel())


def test_a_gap_in_an_autoregression_agrees_with_the_row_after_it():
    y = np.cumsum(np.random.default_rng(0).normal(size=400))
    y[[0, 200]], y[201:] = np.nan, y[201:] + 2
    fit = parsed("param s : positive\nobserved y ~ Normal(previous(y), sd=s)").fit(
        {"t": np.arange(400), "y": y}, se=True
    )
    with pytest.warns(UserWarning, match="1 cell of y could not be drawn"):
        drawn = fit.impute({"t": np.arange(400), "y": y}, 150)["y"].reshape(150, -1)
    assert np.isnan(drawn[:, 0]).all()
    assert stats.kstest(drawn[:, 200], stats.norm((y[199] + y[201]) / 2, fit.params["s"] / 2**0.5).cdf).pvalue > 0.01


def test_labels_stay_labels_and_latents_follow_their_posterior():
    table = pd.DataFrame({"a": ["no", "yes", "yes", "no", None, "no"] * 20, "b": ["x", "y", "y", "x", "y", "y"] * 20})
    text = "param p : probability\nconst A = [[0.9, 0.1], [0.2, 0.8]]\nlatent z ~ Bernoulli(p)\n"
    fit = parsed(text + "observed a ~ Categorical(A[z + 1])\nobserved b ~ Categorical(A[z + 1])").fit(table)
    copies, shares = fit.impute(table, 100, latents=True).to_pandas(), fit.predict(table)["z_1"]
    assert set(copies.a) == {"no", "yes"}
    assert copies.z.to_numpy().reshape(-1, 6).mean(0) == pytest.approx(shares[:6], abs=0.04)
    assert (copies.a[4::6] == "yes").mean() == pytest.approx(0.1 + 0.7 * shares[4], abs=0.04)


def test_plausible_values_of_a_trait_are_continuous_and_a_seed_repeats_them():
    items = pd.read_csv(DATA / "lsat7.csv")
    fit = bundled("two_parameter_logistic").fit(items, weights=items.columns[-1], restarts=1, se=True)
    with pytest.warns(UserWarning, match="one draw, whatever its count"):
        first, again, other = (fit.impute(items, 2, latents=True, seed=seed) for seed in (0, 0, 1))
    trait = fit._compiler.model.latents[0].name
    assert len(set(first[trait])) == 2 * len(items)
    assert (first[trait] == again[trait]).all() and (first[trait] != other[trait]).all()


@pytest.mark.parametrize("options", [{"m": 0}, {"m": 2.5}, {"m": 10**6}, {"seed": -1}])
def test_bad_options(options):
    with pytest.raises(emdsl.Error, match="m is a number of copies|seed must be"):
        parsed(NORMAL).fit([1.0, 2, 4]).impute([1.0, np.nan], **options)


def completions(text, table, count, **params):
    """Draws at fixed parameters, as [draw, row], from so many copies of one series."""
    panel = {name: np.tile(column, count) for name, column in table.items()}
    panel["g"] = np.repeat(np.arange(count), len(table["y"]))
    fit = at(text, panel, **params)
    (chunk,) = Predicted(fit._fitted, panel).chunks()
    blocks = in_blocks(fit._fitted, chunk.rows, to_draw=True)
    return np.concatenate([completed(block, np.random.default_rng(0))["y"] for block in blocks]).reshape(count, -1)


def test_a_gap_in_an_autoregression_agrees_with_another_outcome_of_its_row():
    text = "param s : positive\nobserved y per g ~ Normal(previous(y), sd=s)\nobserved w ~ Normal(y, sd=s / 2)"
    drawn = completions(text, {"y": [0, 0.5, np.nan, 1], "w": [0, 1, 2, 1]}, 500, s=1)[:, 2]
    assert stats.kstest(drawn, stats.norm((0.5 + 1 + 4 * 2) / 6, 6**-0.5).cdf).pvalue > 0.01


@pytest.mark.slow
def test_many_gaps_within_reach_of_each_other_have_their_joint_law():
    text = "param s : positive\nobserved y per g ~ Normal(0.6 * previous(y) + 0.3 * previous(y, 2), sd=s)"
    y = np.where((np.arange(41) % 2 == 1) & (np.arange(41) > 1), np.nan, 3 * np.sin(np.arange(41.0)))
    residuals, is_gap = (np.eye(41) - 0.6 * np.eye(41, k=-1) - 0.3 * np.eye(41, k=-2))[2:], np.isnan(y)
    covariance = np.linalg.inv(residuals[:, is_gap].T @ residuals[:, is_gap])
    mean = -covariance @ residuals[:, is_gap].T @ residuals[:, ~is_gap] @ y[~is_gap]
    drawn = completions(text, {"y": y}, 30, s=1)[:, is_gap]
    scores = np.linalg.solve(np.linalg.cholesky(covariance), (drawn - mean).T)
    assert stats.kstest(scores.ravel(), "norm").pvalue > 0.01


def test_a_recalled_group_does_not_vary_with_a_mean_that_its_effect_would_follow():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(6), 20)
    text = "param m : real\nparam t : positive\nparam v : positive\nlatent u per g ~ Normal(0, var=t)\n"
    y = 10 * rng.normal(size=6)[g] + rng.normal(size=120)
    fit = parsed(text + "observed y ~ Normal(m + u, var=v)").fit({"g": g, "y": y}, se=True)
    drawn = saved(fit).impute({"g": [0], "y": [np.nan]}, 100)["y"]
    assert stats.kstest(drawn, stats.norm(y[:20].mean(), np.sqrt(1.05 * fit.params["v"])).cdf).pvalue > 0.01


def test_a_cell_that_the_fit_does_not_determine_stays_empty():
    table = pd.read_csv(DATA / "warpbreaks.csv")
    is_unseen = (table.wool == "B") & (table.tension == "H")
    text = "param a : real\nparam b[P] : real\ndata x[P] from wool*tension\nobserved breaks ~ Poisson(exp(a + b @ x))"
    with pytest.warns(UserWarning, match="9 rows left without draws"):
        copy = parsed(text).fit(table[~is_unseen], se=True).impute(table.assign(breaks=np.nan), 1)
    assert np.isnan(copy["breaks"]).tolist() == is_unseen.tolist()


def test_yes_and_no_stay_words():
    table = pd.DataFrame({"id": range(40), "smokes": ["Yes", "No", None, "No"] * 10})
    copy = parsed("param p : probability\nobserved smokes ~ Bernoulli(p)").fit(table).impute(table, 1)["smokes"]
    assert set(copy) == {"Yes", "No"} and copy[:2].tolist() == ["Yes", "No"]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "lines, empty",
    [
        ("observed y ~ Normal(previous(y) / 2 + b * x, sd=1)", [0, 4, 5, 9, 10]),
        ("latent m ~ Markov(Normal(0, sd=9), Normal(previous(m), sd=1))\nobserved y ~ Normal(m + b * x, sd=1)", [4, 9]),
        ("latent z ~ Markov([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]])\nobserved y ~ Poisson(z * exp(b * x))", [4, 9]),
    ],
)
def test_a_step_that_lacks_a_covariate_gets_no_mean_and_no_draw(lines, empty):
    table = {"x": [5, 0, 1, 0, np.nan, 1, 0, 1, 0, np.nan, 1], "y": [9, 4, 3, 2, np.nan, 2, 1, 2] + [np.nan] * 3}
    fit = parsed(f"param b : real\ndata x\n{lines}").fit(table, se=True)
    columns = fit.predict(table, fitted=True)
    assert np.flatnonzero(np.isnan(columns["y_mean"])).tolist() == empty and np.isnan(columns["y_upper"][[4, 9]]).all()
    assert np.isnan(fit.impute(table, 1)["y"][[4, 9]]).all()


def test_a_censored_value_that_opens_an_autoregression_gets_no_mean_and_no_draw():
    table = {"y": [0, 1, 0, 2, 1, 0, 3, 1, 0.5]}
    model = parsed("param a : real\nparam r : real\nobserved y ~ Censored(Normal(a + r * previous(y), sd=1), lower=0)")
    fit = model.fit(table, se=True)
    assert np.isnan(fit.predict(table)["y_expected"]).tolist() == [True] + [False] * 8
    with pytest.warns(UserWarning, match="1 cell of y could not be drawn"):
        first, _, third, *_ = fit.impute(table, 1)["y"]
    assert first == 0 and third < 0


def test_imputing_does_not_wait_for_intervals(monkeypatch):
    monkeypatch.delattr(Inference, "with_intervals")
    table = {"y": np.r_[np.nan, np.random.default_rng(0).normal(size=20)]}
    fit = emdsl.parse("param m : real\nparam v : positive\nobserved y ~ Normal(m, var=v)").fit(table)
    assert np.isfinite(fit.impute(table, 2)["y"]).all()
