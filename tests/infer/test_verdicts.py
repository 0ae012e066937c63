"""What is said of a fit beside its estimates: its count of parameters, what is infinite, and which fit is better."""

import numpy as np
import pytest
from helpers.sweeps import only
from pytest import approx
from scipy.special import expit

import emdsl

TWO_PARAMETERS = """
    param a[D] : real
    param b[D] : real
    latent ability ~ Normal(0, var=1)
    observed x[d in D] ~ Bernoulli(logistic(b[d] + a[d] * ability))
"""
BY_PERSON = """
    param mu : real
    param v_person : positive
    latent u per person ~ Normal(0, var=v_person)
    observed y ~ Bernoulli(logistic(mu + u))
"""


def answers(seed, *cuts):
    rng = np.random.default_rng(seed)
    trait = rng.normal(size=250)
    return np.transpose([np.digitize(1.3 * trait + rng.logistic(size=250), item) for item in cuts])


@pytest.mark.parametrize("per", ["", "per g"])
def test_the_predictors_of_a_single_class_are_not_counted(per):
    rng, g = np.random.default_rng(0), np.arange(90) // 3
    fit = emdsl.parse(f"""
        const K = 1
        param a[K] : real
        param c[K] : real
        param mu[K] : real
        param s : positive
        data w
        latent z {per} ~ Categorical(softmax(a + c * w))
        observed y ~ Normal(mu[z], sd=s)
    """).fit({"g": g, "w": rng.normal(size=30)[g], "y": rng.normal(size=90)})
    assert (fit.n_params, fit.converged, fit.warnings) == (2, True, [])


@pytest.mark.parametrize("codes", only([[1, 4], [2, 3]], [[1, 2], [3, 4], [1, 4], [2, 3]]))
@pytest.mark.slow
def test_an_item_has_no_cuts_for_the_levels_that_it_lacks(codes):
    """However its two answers are coded, it is the same item."""
    table = answers(1, [0], *[[-1.3, 0, 1.3]] * 3) + 1
    usual = emdsl.load("graded_response").fit(table, restarts=1)
    table[:, 0] = np.array(codes)[table[:, 0] - 1]
    fit = emdsl.load("graded_response").fit(table, se=True)
    assert (fit.n_params, fit.converged, fit.warnings) == (4 + 1 + 3 * 3, True, [])
    assert fit.loglik == approx(usual.loglik, abs=1e-4)
    assert np.isfinite(fit.se["cuts"][0]).sum() == 1 and np.isfinite(fit.se["a"]).all()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("every", [1, 10])
def test_an_item_that_all_got_right_is_infinite_and_leaves_the_others_alone(every, seed):
    table = answers(2, [-1], [-0.5], [0], [0.5], [1])
    without = emdsl.parse(TWO_PARAMETERS).fit(table, restarts=1)
    fit = emdsl.parse(TWO_PARAMETERS).fit(np.c_[table, np.where(np.arange(250) % every, np.nan, 1)], seed=seed)
    assert not fit.converged and "b[6] runs to infinity" in " ".join(fit.warnings)
    assert fit.params["a"][:5] == approx(without.params["a"], abs=0.01) and (without.params["a"] > 0).all()


@pytest.mark.parametrize("is_crossed", [False, True])
@pytest.mark.slow
def test_answers_that_are_alike_within_each_person_have_no_finite_variance(is_crossed):
    rng = np.random.default_rng(3)
    table = {"person": (person := rng.integers(15, size=200)), "item": rng.integers(10, size=200), "y": person % 2}
    fit = (emdsl.load("crossed_logistic") if is_crossed else emdsl.parse(BY_PERSON)).fit(table, se=True, restarts=2)
    assert not fit.converged and fit.se_notes["v_person"] == "infinite" and np.isnan(fit.se["mu"])


def test_with_a_fixed_variance_such_answers_have_finite_estimates():
    text = "param a : real\nlatent u per g ~ Normal(0, var=9)\nobserved y ~ Bernoulli(logistic(a + u))"
    fit = emdsl.parse(text).fit({"g": np.arange(160) // 16, "y": np.arange(160) < 80})
    assert fit.converged and fit.params["a"] == approx(0, abs=1e-3)  # by symmetry


def test_a_slope_that_has_run_far_hides_no_parameter():
    text = """
        param pi[2] : simplex
        param a : real
        param b : real
        param c : real
        data x
        latent z ~ Categorical(pi)
        observed y ~ Bernoulli(logistic(a + b * x + [0, c][z]))
    """
    x = np.arange(120) % 12 / 4
    start = {"a": -300, "b": 200, "c": 1e4, "pi": [0.7, 0.3]}
    assert emdsl.parse(text).fit({"x": x, "y": (x > 1.6) | (np.arange(120) < 36)}, init=start, restarts=1).n_params == 4


def test_a_function_of_a_runaway_is_no_constant():
    fit = emdsl.parse("""
        param a : real
        param b : real
        data x
        observed y ~ Bernoulli(logistic(a + b * x))
        let at_zero = logistic(a)
    """).fit({"x": np.arange(20), "y": 1 * (np.arange(20) > 9)}, se=True)
    assert fit.se_notes["at_zero"] == "infinite"


@pytest.mark.slow
def test_a_fit_by_quadrature_is_compared_with_one_by_laplaces_method():
    """With 40 nodes for each person, and Laplace's method for the ten items alone, SciPy finds -1854.165."""
    rng = np.random.default_rng(5)
    person, item = np.repeat(np.arange(1000), 3), rng.integers(10, size=3000)
    y = rng.binomial(1, expit(2 * rng.normal(size=1000)[person] + 0.45 * rng.normal(size=10)[item]))
    table = {"person": person, "item": item, "y": y}
    less, more = (model.fit(table, restarts=1) for model in (emdsl.parse(BY_PERSON), emdsl.load("crossed_logistic")))
    assert more.loglik == approx(-1854.165, abs=0.05)
    lr = 2 * (-1854.165 - less.loglik)
    assert [less.compare(more, table).lr, more.compare(less, table).lr] == approx([lr] * 2, abs=0.1)


def test_a_disease_that_fits_as_well_upside_down_is_warned_of():
    """Hui and Walter's two tests in two regions."""
    rng, region = np.random.default_rng(0), np.arange(2000) % 2
    is_ill = rng.random((2000, 1)) < np.array([0.1, 0.5])[region, None]
    table = {"region": region, "y": 1 * (rng.random((2000, 2)) < np.where(is_ill, 0.9, 0.05))}
    model = emdsl.parse("""param share[R] : probability param se[2] : probability param sp[2] : probability
        data region in R latent d ~ Bernoulli(share[region])
        observed y[j in 2] ~ Bernoulli(d * se[j] + (1 - d) * (1 - sp[j]))""")
    assert "can change places" in " ".join(model.fit(table).warnings)
    chosen = model.fit(table, init={"se": 0.8, "sp": 0.8})
    assert chosen.params["se"] == approx([0.9, 0.9], abs=0.05) and not chosen.warnings
