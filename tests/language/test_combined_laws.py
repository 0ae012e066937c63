"""Laws inside Cases, Truncated and Censored, and what follows a fit of them, against SciPy."""

import numpy as np
import pytest
from helpers.world import at, parsed
from pytest import approx
from scipy import stats

import emdsl

CLASS = "latent z ~ Categorical([0.3, 0.7]) "
CHAIN = "latent z ~ Markov([0.3, 0.7], [[0.3, 0.7], [0.3, 0.7]]) "  # whose rows are independent
NORMAL, PROBIT = stats.norm(1), 0.3 * stats.norm.cdf(1) + 0.7 * 0.5
X = np.array([[0.2, 0.8], [0.5, 0.5], [0.9, 0.1]])


@pytest.mark.parametrize(
    "lines, table, densities",
    [
        (
            "observed y ~ Truncated(Truncated(Normal(m, sd=1), lower=1, upper=5), lower=0, upper=2)",
            {"y": [1.5, 1.2]},
            stats.truncnorm.pdf([1.5, 1.2], 0, 1, 1),
        ),
        (
            "data a observed y ~ Truncated(Poisson(m), lower=a)",
            {"y": [3, 4], "a": [1.5, 4]},
            stats.poisson.pmf([3, 4], 1) / stats.poisson.sf([1, 3], 1),
        ),
        ("observed y ~ Truncated(Exponential(rate=m), lower=-1)", {"y": [1.5, 1]}, stats.expon.pdf([1.5, 1])),
        (
            CLASS + "observed y ~ Truncated(Cases(z, Point(0), Normal(m, sd=1)), lower=0)",
            {"y": [0, 1.5]},
            [0.3, 0.7 * NORMAL.pdf(1.5) / NORMAL.sf(0)],
        ),
        (
            "data e observed y ~ Censored(Censored(Normal(m, sd=1), lower=0), event=e, upper=3)",
            {"y": [1.5, 0, 1.9, 3], "e": [1, 1, 0, 1]},
            [NORMAL.pdf(1.5), NORMAL.cdf(0), NORMAL.sf(1.9), NORMAL.sf(3)],
        ),
        (
            CLASS + "observed x[2] ~ Cases(z, MvNormal(m, 1), Uniform(-5, 5))",
            {"x": X},
            0.3 * NORMAL.pdf(X).prod(1) + 0.7 / 100,
        ),
        (
            CLASS + "latent u ~ Point(2 * z) observed y ~ Normal(m + u, sd=1)",
            {"y": [3, 4.5]},
            0.3 * NORMAL.pdf([1, 2.5]) + 0.7 * NORMAL.pdf([-1, 0.5]),
        ),
        (
            CLASS + "latent u ~ Cases(z, Normal(m, sd=1), Normal(0, sd=2)) observed y ~ Point(u > 0)",
            {"y": [1, 0]},
            [PROBIT, 1 - PROBIT],
        ),
        ("observed y ~ Normal(det(diag(m * [1, 2, 3, 4, 5])), sd=1)", {"y": [120, 119]}, stats.norm.pdf([0, 1])),
    ],
)
def test_each_rows_likelihood(lines, table, densities):
    fit = at(f"param m : positive {lines}", table, m=1)
    assert fit.predict(table)["loglik"] == approx(np.log(densities))


@pytest.mark.parametrize(
    "lines, table, column, means",
    [
        ("observed x[2] ~ Multinomial([m, 3] / (m + 3))", {"x": np.array([[1, 3], [6, 2]])}, "x1_mean", [1, 2]),
        ("observed x[2] ~ Dirichlet([m, 3])", {"x": X}, "x2_mean", 0.75),
        ("observed x[2] ~ Uniform([0, 0], [4, 2]) observed y ~ Poisson(m)", {"x": X, "y": [1, 2, 0]}, "x1_mean", 2),
        (
            CLASS + "observed y ~ Cases(z, Categorical([0.2, 0.3, 0.5]), Poisson(m))",
            {"y": [0, 3]},
            "y_prior_mean",
            0.3 * 2.3 + 0.7,
        ),
    ],
)
def test_fitted_means(lines, table, column, means):
    assert at(f"param m : positive {lines}", table, m=1).predict(table, fitted=True)[column] == approx(means)


def test_pseudo_residuals_beside_a_point_mass():
    y = np.array([0, 1, 3, 0, 2])
    fit = at(f"param m : positive {CHAIN} observed y ~ Cases(z, Point(0), Poisson(m))", {"y": y}, m=2)
    below, up_to = (0.3 * (count >= 0) + 0.7 * stats.poisson.cdf(count, 2) for count in (y - 1, y))
    assert fit.predict({"y": y}, fitted=True)["y_pseudo_residual"] == approx(stats.norm.ppf((below + up_to) / 2))


def test_pseudo_residuals_of_a_vector_use_its_margins():
    fit = at(f"param m : real {CHAIN} observed x[2] ~ MvNormal(m * z, precision=[[2, 1], [1, 1]])", {"x": X}, m=1)
    below = stats.norm.cdf(X[:, 1:], [1, 2], np.sqrt(2)) @ [0.3, 0.7]
    assert fit.predict({"x": X}, fitted=True)["x2_pseudo_residual"] == approx(stats.norm.ppf(below))


def test_the_true_value_behind_a_limit_may_be_a_point_mass():
    table = {"y": [1, 2, 3, 2.5]}
    fit = at(
        f"param m : real {CLASS} observed y ~ Censored(Cases(z, Point(0.5), Normal(m, sd=1)), lower=1)", table, m=1
    )
    mean = (0.3 * 0.5 + 0.35 * stats.truncnorm.mean(-np.inf, 0, 1)) / 0.65
    assert fit.predict(table, fitted=True)["y_expected"] == approx([mean, 2, 3, 2.5])


def test_an_imputed_value_keeps_to_its_truncation_and_its_window():
    table = {"y": np.r_[np.ones(20), np.linspace(1.1, 3, 30)]}
    model = parsed("param m : real observed y ~ Censored(Truncated(Normal(m, sd=1), lower=0), lower=1)")
    imputed = model.fit(table).impute(table, m=5)["y"].reshape(5, -1)[:, :20]
    assert 0 < imputed.min() < 0.2 and 0.8 < imputed.max() < 1


def test_a_number_stands_for_a_diagonal():
    text = (
        "param O[2, 2] : orthogonal param U[2, 2] : unit_determinant observed x[2] ~ MvNormal(0, O @ U @ transpose(O))"
    )
    drawn = parsed(text).sample({"O": 1, "U": 1}, 2000)
    assert np.cov(list(drawn.values())) == approx(np.eye(2), abs=0.1)


def test_a_count_past_the_integers_is_its_mean():
    assert parsed("param r : positive observed y ~ Poisson(r)").sample({"r": 1e19}, 2)["y"] == approx(1e19)


@pytest.mark.parametrize(
    "law, message",
    [
        ("Censored(Exponential(rate=m + e), event=e)", "a column that says no more"),
        ("Censored(Normal(m * previous(y), sd=1), event=e)", "later rows need its recorded value"),
    ],
)
def test_censoring_that_cannot_be_drawn(law, message):
    table = {"y": [1, 2, 3, 2], "e": [1, 0, 1, 1]}
    with pytest.raises(emdsl.Error, match=message):
        at(f"param m : positive data e observed y ~ {law}", table, m=1).sample(data=table)
