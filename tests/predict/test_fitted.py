"""Fitted values and forecasts: against R's pscl and lme4, and against means and filters written by hand."""

import io

import numpy as np
import pandas as pd
import pytest
from helpers.sweeps import examples, standing
from helpers.world import DATA, EVERY_MODEL, World, at, bundled, parsed
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import emdsl
from emdsl.predict.conditioning import in_blocks
from emdsl.predict.fitted import fitted_mean, true_mean

pytestmark = pytest.mark.filterwarnings("ignore:.*has no column for")
SLEEP = pd.read_csv(DATA / "sleepstudy.csv")


def test_without_the_outcome_the_mean_is_pscls():
    data = pd.read_csv(DATA / "biochemists.csv")
    columns = {"y": "art", "x": ["fem", "mar", "kid5", "phd", "ment"], "w": ["fem", "ment"]}
    fit = bundled("zero_inflated_regression").fit(data, columns=columns, restarts=1)
    predicted = fit.predict(data.drop(columns="art")[:3], fitted=True)
    assert predicted["y_mean"] == pytest.approx([2.006248523, 1.343851105, 1.328212030], rel=1e-4)
    assert "y_residual" not in predicted
    assert fit.predict(data[:3], fitted=True)["y_prior_mean"] == pytest.approx(predicted["y_mean"])
    with pytest.raises(emdsl.Error, match="no column 'art'"):
        fit.predict(data.drop(columns="art"))


def test_a_mixed_models_are_lme4s():
    fit = bundled("random_slopes").fit(SLEEP)
    columns = fit.predict(SLEEP, fitted=True)
    assert columns["y_mean"][:3] == pytest.approx([254.2208939, 273.7636866, 293.3064793], abs=2e-3)
    assert columns["y_residual"] == pytest.approx(SLEEP.y - columns["y_mean"])
    line = np.polyval(np.polyfit(SLEEP.t, SLEEP.y, 1), SLEEP.t)  # the design is balanced
    assert fit.predict(SLEEP[["t"]], fitted=True)["y_mean"] == pytest.approx(line, abs=1e-3)
    assert fit.predict(SLEEP.drop(columns="y"), fitted=True)["y_mean"] == pytest.approx(columns["y_mean"])


def test_a_mixture_of_regressions_weighs_its_lines_by_the_posterior():
    x, y = np.linspace(0, 3, 20), np.sin(np.arange(20)) * 3
    values = {"pi": [0.3, 0.7], "alpha": [1, -1], "beta": [[0.5], [-0.2]], "sigma2": [1, 4]}
    lines = np.array([1 + 0.5 * x, -1 - 0.2 * x])
    joint = np.array([[0.3], [0.7]]) * stats.norm.pdf(y, lines, [[1], [2]])
    columns = at(EVERY_MODEL["regression_mixture"], {"x": x, "y": y}, **values).predict({"x": x, "y": y}, fitted=True)
    assert columns["y_mean"] == pytest.approx((joint * lines).sum(0) / joint.sum(0))


def test_a_missing_cell_gets_its_regression_on_the_others():
    air = pd.read_csv(DATA / "airquality.csv")
    fit = bundled("multivariate_normal").fit(air)
    mu, sigma, row = fit.params["mu"], fit.params["Sigma"], air.iloc[9].to_numpy()
    expected = mu[0] + sigma[0, 1:] @ np.linalg.solve(sigma[1:, 1:], row[1:] - mu[1:])
    assert np.isnan(row[0]) and fit.predict(air, fitted=True)["Ozone_mean"][9] == pytest.approx(expected)


OWN_LAWS = """
distribution Lomax(x | a, s) on positive pdf a / s * (1 + x / s)^(-a - 1)
distribution Gumbel(x | m, s) on real logpdf -log(s) - (x - m) / s - exp((m - x) / s)
"""


@examples(8)
@given(st.floats(1.5, 30), st.floats(-6, 6))
@pytest.mark.parametrize(
    "law, peer",
    [
        ("Weibull(a, scale=s)", lambda a, s: stats.weibull_min(a, scale=s)),
        ("LogLogistic(a, scale=s)", lambda a, s: stats.fisk(a, scale=s)),
        ("LogNormal(log(s), sd=1 / a)", lambda a, s: stats.lognorm(1 / a, scale=s)),
        ("StudentT(a, 1000 * s, scale=s)", lambda a, s: stats.t(a, 1000 * s, s)),
        ("Laplace(-a * s, scale=s)", lambda a, s: stats.laplace(-a * s, s)),
        ("Lomax(a, s)", lambda a, s: stats.lomax(a, scale=s)),
        ("Gumbel(1000 * a * s, s)", lambda a, s: stats.gumbel_r(1000 * a * s, s)),
    ],
)
def test_a_mean_without_a_formula_is_scipys(law, peer, a, log_s):
    s, text = 10**log_s, f"{OWN_LAWS}param a : positive\nparam s : positive\nobserved y ~ {law}"
    y = peer(a, s).rvs(30, random_state=0)
    assert at(text, y, a=a, s=s).predict(y, fitted=True)["y_mean"][0] == pytest.approx(peer(a, s).mean(), rel=1e-5)


def test_a_law_with_no_mean_gets_none():
    y = np.linspace(-3, 3, 9)
    with pytest.warns(UserWarning, match="y has no mean"):
        columns = at("param m : real\nobserved y ~ StudentT(1, m, scale=1)", y, m=0).predict(y, fitted=True)
    assert np.isnan(columns["y_mean"]).all()


@pytest.mark.parametrize("name", standing(EVERY_MODEL, 3))
def test_residuals_have_mean_zero_under_the_model(name):
    """By the tower rule, for a mean over a posterior as for one over the prior."""
    with np.errstate(all="ignore"):
        world = World(EVERY_MODEL[name], count=1500, spread=0.3)
        parts = list(in_blocks(world.fitted, world.rows, is_fine=True))
    for variable in world.ir.observed:
        mean, cells = (np.concatenate([of(part, variable) for part in parts], -1) for of in (fitted_mean, true_mean))
        if variable.censoring and not np.isfinite(mean).all():  # some never have the event
            continue
        cells = cells if variable.levels is None else cells == np.arange(1, len(mean) + 1)[:, None, None]
        cells, mean = (table[..., world.rows.steps(world.ir.series) > variable.reach] for table in (cells, mean))
        residuals = cells - mean
        assert np.isfinite(mean).all() or variable.law.name in ("VonMises", "Cauchy")
        assert not (np.abs(residuals.mean(-1)) > 5 * residuals.std(-1) / np.sqrt(1500) + 1e-3).any()


CHAIN = "param start[2] : simplex\nparam A[2, 2] : simplex\nparam m[2] : positive\n"
HIDDEN = {"start": [0.9, 0.1], "A": [[0.8, 0.2], [0.3, 0.7]]}


def by_hand(densities):
    """The state's probabilities given the rows before, and given this row too."""
    predicted, steps = np.array(HIDDEN["start"]), []
    for density in densities:
        filtered = predicted * density / (predicted @ density)
        steps.append((predicted, filtered))
        predicted = filtered @ HIDDEN["A"]
    return np.swapaxes(steps, 0, 1)


@pytest.mark.parametrize(
    "law, peer, y",
    [
        ("Normal(m[z], sd=1)", stats.norm([1, 6]), [0.5, 7, np.nan, 30, 2, -8]),
        ("Poisson(m[z])", stats.poisson([1, 6]), [0, 7, np.nan, 40, 2, 1]),
    ],
)
def test_a_chain_is_filtered_and_its_pseudo_residuals_keep_their_tails(law, peer, y):
    text = f"{CHAIN}latent z ~ Markov(start, A)\nobserved y ~ {law}"
    columns, y = at(text, y, m=[1, 6], **HIDDEN).predict(y, fitted=True, ahead=3), np.r_[y, [np.nan] * 3][:, None]
    atom = peer.pmf(y) if hasattr(peer.dist, "pmf") else 0
    predicted, filtered = by_hand(np.nan_to_num(atom if np.ndim(atom) else peer.pdf(y), nan=1))
    below, above = ((predicted * tail).sum(1) for tail in (peer.cdf(y) - atom / 2, peer.sf(y) + atom / 2))
    expected = np.where(below < above, stats.norm.ppf(below), stats.norm.isf(above))
    assert columns["z_filtered_2"] == pytest.approx(filtered[:, 1])
    assert columns["y_pseudo_residual"] == pytest.approx(expected, abs=1e-5, nan_ok=True)
    assert columns["ahead"].tolist() == [0] * 6 + [1, 2, 3]
    assert columns["y_mean"][6:] == pytest.approx(predicted[6:] @ [1, 6])


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_each_series_is_continued(cli, suffix):
    data = pd.DataFrame({"who": list("abab"), "y": [0, 9, 1, 7], "note": ["x", "", "", "y"]})
    data.to_csv("in.csv", index=False)
    at(CHAIN + "latent z per who ~ Markov(start, A)\nobserved y ~ Poisson(m[z])", data, m=[1, 6], **HIDDEN).save(
        "f.json"
    )
    columns = pd.read_csv(io.StringIO(cli("predict", "f.json", "in.csv", "--ahead", 2).stdout))
    assert columns.who.tolist() == list("ababaabb") and columns.y[4:].isna().all()
    expected = by_hand([*stats.poisson.pmf([[9], [7]], [1, 6]), [1, 1], [1, 1]])[0][2:, 0]
    assert columns.z_1[6:].tolist() == pytest.approx(expected)
    cli("predict", "f.json", "in.csv", "--ahead", 2, "-o", f"out.{suffix}")
    assert len(emdsl.load_fit("f.json").predict(f"out.{suffix}")["y"]) == 8


def test_only_a_series_without_covariates_is_continued():
    with pytest.raises(emdsl.Error, match="no Markov chain"):
        bundled("random_slopes").fit(SLEEP, restarts=1).predict(SLEEP, ahead=1)
    text = CHAIN + "data t\nlatent z ~ Markov(start, A)\nobserved y ~ Normal(m[z] * t, sd=99)"
    with pytest.raises(emdsl.Error, match="the future of t"):
        at(text, emdsl.read(SLEEP[["t", "y"]], time="none"), m=[1, 6], **HIDDEN).predict(SLEEP, ahead=1)


def test_a_row_of_shares_is_predicted_from_its_covariates_alone():
    text = "param b[3] : real\ndata x\nobserved y[3] ~ Dirichlet(exp(b * x))"
    shares = np.array([[0.2, 0.3, 0.5], [0.1, 0.3, 0.6], [0.3, 0.3, 0.4]])
    fit = at(text, {"x": [1, 2, 3], "y": shares}, b=np.log([1, 2, 3]))
    means = [
        line[0]
        for name, line in fit.predict({"x": [2], "y": np.nan * shares[:1]}, fitted=True).items()
        if name.endswith("_mean")
    ]
    assert means == pytest.approx([1 / 14, 4 / 14, 9 / 14])
    with pytest.raises(emdsl.Error, match="needs all the shares of y, or none"):
        fit.predict({"x": [2], "y": np.array([[0.2, np.nan, 0.5]])})


def test_counts_with_no_total_are_a_gap_and_get_no_values():
    text = """param p[2, 2] : simplex\nlatent z ~ Markov([1, 0], [[0, 1], [1, 0]])
observed y[2] ~ Multinomial(p[z]) from a, b"""
    table = {"a": [9, np.nan, 7, 2], "b": [1, np.nan, 3, 8]}
    fit = parsed(text).fit(table)
    assert fit.params["p"] == pytest.approx(np.array([[0.8, 0.2], [0.2, 0.8]]))
    with pytest.warns(UserWarning, match="has no total"):
        assert fit.predict(table, ahead=1)["a_mean"] == pytest.approx([8, np.nan, 8, 2, np.nan], nan_ok=True)
    with pytest.warns(UserWarning, match="could not be drawn"):
        assert fit.impute(table, 1)["a"] == pytest.approx(table["a"], nan_ok=True)
