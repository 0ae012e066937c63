"""Built-in laws: their maxima against SciPy's, their refusals, and users' own names for them."""

import numpy as np
import pytest
from helpers.world import bundled, parsed
from scipy import stats

import emdsl

POSITIVE = "param a : positive\nparam s : positive\n"


@pytest.mark.parametrize(
    "law, peer", [("Weibull(a, scale=s)", stats.weibull_min), ("LogLogistic(a, scale=s)", stats.fisk)]
)
@pytest.mark.parametrize("unit", [1e-6, 1e7])
def test_a_lifetimes_maximum_is_scipys_in_any_unit(law, peer, unit):
    y = peer(2.5).rvs(300, random_state=0)
    shape, _, scale = peer.fit(y, floc=0)
    fit = parsed(f"{POSITIVE}observed y ~ {law}").fit(unit * y)
    assert [fit.params["a"], fit.params["s"] / unit] == pytest.approx([shape, scale], rel=1e-3)


def test_an_angle_may_be_in_any_turn():
    rng = np.random.default_rng(0)
    y = rng.vonmises(3, 4, 200)
    kappa, mean, _ = stats.vonmises.fit(y, fscale=1)
    model = parsed("param m : real\nparam k : positive\nobserved y ~ VonMises(m, concentration=k)")
    fit = model.fit(y + 2 * np.pi * rng.integers(-3, 4, 200))
    assert [np.cos(fit.params["m"] - mean), fit.params["k"]] == pytest.approx([1, kappa], rel=1e-5)


def test_counts_with_given_totals():
    counts = np.random.default_rng(0).multinomial(np.arange(1, 41), [0.5, 0.3, 0.2])
    fit, shares = bundled("multinomial_mixture", K=1).fit(counts), counts.sum(0) / counts.sum()
    assert fit.loglik == pytest.approx(stats.multinomial.logpmf(counts, counts.sum(1), shares).sum())
    assert sum(fit.sample(data=counts).values()).tolist() == counts.sum(1).tolist()
    with pytest.raises(emdsl.Error, match="takes the totals of x as given"):
        fit.sample(5)
    with pytest.raises(emdsl.Error, match="row 2.*Write 0 for none"):
        bundled("multinomial_mixture").fit([[1, 2], [np.nan, 3]])


def test_counts_may_all_be_missing_beside_another_outcome():
    text = "param p[2] : simplex\nparam m : real\nobserved x[2] ~ Multinomial(p)\nobserved y ~ Normal(m, sd=1)"
    fit = emdsl.parse(text).fit({"x": np.array([[1, 2], [np.nan] * 2, [np.nan] * 2, [0, 1]]), "y": [1, 5, np.nan, 3]})
    assert [*fit.params["p"], fit.params["m"], fit.n] == pytest.approx([0.25, 0.75, 3, 3])


def test_an_ordinal_outcome_keeps_its_digits_far_out_in_the_tails():
    model = parsed("param b : real\ndata w\nobserved y ~ OrderedProbit(b * w, [-1, 1])")
    fit = model.fit({"w": [0, 1, -1, 1, 0], "y": [2, 3, 1, 2, 1]})
    loglik = fit.predict({"w": np.array([30, -30]) / fit.params["b"], "y": [2, 2]})["loglik"]
    assert loglik == pytest.approx(stats.norm.logsf(29), rel=1e-9)


def test_each_factor_of_a_pattern_has_positive_loadings():
    values = {"mu": 0, "w": [1, 1, 1, -1, -2, -1], "psi": 0.3, "C": [[1, 0.5], [0.5, 1]]}
    model = emdsl.load("confirmatory_factors", F=2, D=6, factor=[1, 1, 1, 2, 2, 2])
    fit = model.fit(model.sample(values, 2000), init=values, restarts=1, tol=1e-4)
    assert [*fit.params["w"], fit.params["C"][0, 1]] == pytest.approx([1, 1, 1, 1, 2, 1, -0.5], abs=0.1)


@pytest.mark.parametrize("name", ["Weibull", "OrderedLogistic", "Multinomial", "Uniform"])
def test_a_users_own_law_wins(name):
    text = f"distribution {name}(x | r) on positive pdf r * exp(-r * x)\nparam r : positive\nobserved y ~ {name}(r)"
    assert parsed(text).fit([1.0, 3.0]).params["r"] == pytest.approx(0.5)


def test_a_users_own_const_or_column_wins():
    model = parsed("const levels = 1\nparam b : real\ndata w from factor\nobserved y ~ Normal(b * w, sd=levels)")
    assert model.select({"factor": [1, 2, 3], "y": [5, -2, 9]}, levels=[1, 5]).best == {"levels": 5}


@pytest.mark.parametrize(
    "text, message",
    [
        ("param c[2] : real\nobserved y ~ OrderedLogistic(0, c)", "do not always increase"),
        ("param c : real\nobserved y ~ OrderedProbit(0, c)", "cuts must be a vector"),
        ("param h[2] : positive\nobserved x[2] ~ Uniform([0, 0], h)", "depend on a parameter"),
        ("param m : real\nobserved y ~ Normal(m, sd=1)\nobserved x[2] ~ Uniform([0, 2], [1, 1])", "lower bound"),
        ("param p[2] : probability\nobserved x[2] ~ Multinomial(p)", "do not always sum to 1"),
        ("param p[2] : simplex\nlatent x[2] ~ Multinomial(p)\nobserved y ~ Poisson(x[1])", "an observed variable"),
        (POSITIVE + "observed y ~ NegativeBinomial(a, s)", "must be named"),
        ("param b : real\ndata w from ln(age)\nobserved y ~ Normal(b * w, sd=1)", "2:13: ln is not a function"),
        ("param b : real\ndata w from spline(a, 1.5)\nobserved y ~ Normal(b * w, sd=1)", "whole number of columns"),
        ("param b : real\nobserved y ~ Normal(b, sd=1) from log(wage)", "LogNormal"),
        ('param b : real\nobserved y ~ Normal("b", sd=1)', "a quoted name cannot stand here"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(emdsl.Error, match=message):
        emdsl.parse(text)


INFLATED = "pdf p * {}^x + (1 - p) * exp(x * log(m) - m - lgamma(x + 1))"


@pytest.mark.parametrize(
    ("pdf", "lines"),
    [
        (INFLATED.format(0), "observed y ~ Own(p, m, 1)"),
        (INFLATED.format("q"), "observed y ~ Own(p, m, 0)"),
        ("pdf m^x * exp(-m - lgamma(x + 1))", "latent z ~ Bernoulli(1 - p)\nobserved y ~ Own(p, z * m, 0)"),
    ],
)
def test_zero_to_the_power_of_a_count_is_one_at_zero(pdf, lines):
    y = np.array([0] * 12 + [1, 2, 2, 3, 4, 4, 5, 7])
    head = f"distribution Own(x | p : probability, m, q) on counts\n{pdf}\nparam p : probability\nparam m : positive"
    p, m = emdsl.parse(f"{head}\n{lines}").fit({"y": y}).params.values()
    assert (p + (1 - p) * np.exp(-m), (1 - p) * m) == pytest.approx((0.6, y.mean()), abs=1e-4)
