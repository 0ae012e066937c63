"""Multiple imputation: against the laws that the draws must have, and by Rubin's rules."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from helpers.world import DATA, bundled, parsed
from scipy import stats

import emdsl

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
