"""Data that break mixture software. Each test stands for a kind."""

import numpy as np
import pytest
from helpers.sweeps import only
from helpers.world import DATA, ZOO, bundled, parsed
from scipy import stats

import emdsl


def rng():
    return np.random.default_rng(0)


def blobs():
    return rng().normal(size=400) + np.repeat([0, 6], 200)


def normal_loglik(x):
    return stats.norm.logpdf(x, np.mean(x), np.std(x)).sum()


def table(name, columns=None):
    return np.genfromtxt(DATA / f"{name}.csv", delimiter=",", skip_header=1, usecols=columns)


def with_groups():
    r = rng()
    batch = np.repeat(np.arange(30), 5)
    return batch, r.normal(size=30)[batch] + r.normal(size=150)


MOVED = [
    (name, shift, scale)
    for name in (
        *("normal_mixture", "gaussian_diag", "gaussian_mixture", "student_t_1d"),
        *("t_mixture", "normal_hmm", "factor_analysis", "random_intercept"),
    )
    for shift, scale in [(1e9, 1), (0, 1e-9), (-3e14, 1e9)]
]


@pytest.mark.parametrize("name, shift, scale", only([MOVED[at] for at in (0, 4, 8, 10, 15, 19, 23)], MOVED))
def test_units_and_origin_change_nothing(name, shift, scale):
    model, options = bundled(name, **({"Q": 1} if name == "factor_analysis" else {})), {"restarts": 3}
    x = {
        "student_t_1d": table("sp500")[:300],
        "factor_analysis": table("airquality"),
        "random_intercept": with_groups()[1],
    }.get(name, blobs())
    x = table("faithful") if name in ("gaussian_mixture", "t_mixture") else x
    units = scale ** np.linspace(1, 0, x.shape[1]) if x.ndim > 1 else scale

    def fit(values):
        return model.fit({"batch": with_groups()[0], "y": values} if name == "random_intercept" else values, **options)

    moved = fit(x * units + shift * (units / scale))
    assert moved.converged
    assert moved.loglik + (~np.isnan(x) * np.log(units)).sum() == pytest.approx(fit(x).loglik, abs=2e-3)


def test_tight_classes_far_apart_are_no_collapse():
    a, b = rng().normal(size=(2, 200)) + [[0], [1e8]]
    want = normal_loglik(a) + normal_loglik(b) + 400 * np.log(0.5)
    assert bundled("normal_mixture").fit(np.r_[a, b]).loglik == pytest.approx(want, abs=1e-4)


@pytest.mark.parametrize("mean", ["a + b * t", "c @ [1, t]", "a + d @ x"])
@pytest.mark.parametrize("law", ["Normal({}, var=1)", "Poisson(exp({}))"])
def test_timestamps_as_covariates(mean, law):
    declared = {"a + b * t": "param a : real\nparam b : real\ndata t", "c @ [1, t]": "param c[2] : real\ndata t"}
    model = parsed(
        declared.get(mean, "param a : real\nparam d[P] : real\ndata x[P]") + f"\nobserved y ~ {law.format(mean)}"
    )
    r = rng()
    t = r.uniform(0, 3600, 200).round()
    y = r.poisson(np.exp(1 + t / 3600))
    small, large = (model.fit({"x" if "x" in mean else "t": u, "y": y}, se=True) for u in (t / 3600, t + 1.7e9))
    slope = list(small.params)[-1]
    assert large.loglik == pytest.approx(small.loglik, abs=1e-5)
    assert 3600 * np.ravel(large.se[slope])[-1] == pytest.approx(np.ravel(small.se[slope])[-1], rel=1e-2)


def test_thousands_of_binary_columns_do_not_underflow():
    r, labels = rng(), np.repeat([0, 1], 50)
    x = 1.0 * (r.random((100, 3000)) < r.uniform(0.3, 0.7, (2, 3000))[labels])
    x[:, 0] = 0
    want = sum(stats.bernoulli.logpmf(x[labels == k], x[labels == k].mean(0)).sum() for k in (0, 1)) + 100 * np.log(0.5)
    assert bundled("bernoulli_mixture").fit(x, restarts=4).loglik == pytest.approx(want)


@pytest.mark.parametrize(
    "name", ["normal_mixture", "gaussian_mixture", "gamma_mixture", "von_mises_mixture", "weibull_mixture"]
)
def test_a_spike_on_repeated_values_never_wins(name):
    x = np.r_[rng().uniform(1, 2, 60), np.full(20, 4.1)]
    with pytest.raises(emdsl.Error, match=r"(?s)collapsed.*A prior prevents a collapse: param"):
        bundled(name).fit(x, restarts=1)


def test_the_suggested_prior_prevents_the_collapse():
    text = bundled("gaussian_mixture")._ir.source.text.replace(
        ": covariance", ": covariance ~ InverseWishart(D + 2, scale=0.1)"
    )
    fit = emdsl.parse(text).fit(np.r_[rng().uniform(1, 2, 60), np.full(20, 4.1)])
    assert fit.params["Sigma"][1, 0, 0] == pytest.approx(0.1 / (20 + 3 + 1 + 1))


@pytest.mark.parametrize(
    "second, cause", [(0 * blobs() + 0.1, "'c2' is constant"), (3 * blobs() + 1, "'c1', 'c2' are linearly")]
)
def test_degenerate_columns_are_named(second, cause):
    with pytest.raises(emdsl.Error, match=cause):
        bundled("gaussian_mixture").fit(np.c_[blobs(), second])


def test_nu_below_one():
    x = rng().standard_t(0.5, 500)
    fit = bundled("student_t_1d").fit(x)
    assert fit.params["nu"] < 1
    assert fit.loglik == pytest.approx(stats.t.logpdf(x, *stats.t.fit(x, 0.5, loc=0, scale=1)).sum(), abs=1e-4)


def test_infinite_nu_gives_the_normal_fit():
    x = rng().uniform(-1, 1, 500)
    fit = bundled("student_t_1d").fit(x, se=True)
    assert fit.loglik == pytest.approx(normal_loglik(x), abs=1e-6)
    assert fit.converged and fit.warnings[0].startswith("nu runs to infinity")
    assert np.isnan(fit.se["nu"]) and fit.se["mu"] == pytest.approx(x.std() / 500**0.5, rel=1e-3)


def test_underdispersed_counts_give_the_poisson_fit():
    y = rng().binomial(10, 0.5, 300)
    fit = bundled("negative_binomial").fit(y)
    assert fit.loglik == pytest.approx(stats.poisson.logpmf(y, y.mean()).sum(), abs=1e-5)
    assert fit.converged and fit.warnings[0].startswith("r runs to infinity")


def test_a_variance_with_its_maximum_at_zero():
    y = rng().normal(size=(20, 4))
    y = (y - 0.8 * y.mean(1, keepdims=True)).ravel()
    fit = bundled("random_intercept").fit({"batch": np.repeat(np.arange(20), 4), "y": y})
    assert fit.loglik == pytest.approx(normal_loglik(y), abs=1e-6)
    assert fit.converged and fit.warnings[0].startswith("tau2 has its maximum at zero")


def test_a_singular_covariance_of_random_effects_is_no_collapse():
    r, t = rng(), np.tile(np.arange(5.0) - 2, 30)
    noise = r.normal(size=(30, 5))
    noise -= 0.8 * np.outer(noise @ t[:5] / 10, t[:5])
    fit = bundled("random_slopes").fit(
        {"subject": np.repeat(np.arange(30), 5), "t": t, "y": (noise + r.normal(size=(30, 1))).ravel()}
    )
    assert fit.converged and fit.warnings[0].startswith("G is singular")


def test_a_heywood_case_is_flagged():
    root = np.linalg.cholesky([[1, 0.8, 0.8], [0.8, 1, 0.5], [0.8, 0.5, 1]])
    fit = bundled("factor_analysis", Q=1).fit(rng().normal(size=(300, 3)) @ root.T)
    assert fit.converged and fit.warnings == [
        "psi[1] has its maximum at zero, on the boundary; the value shown only stands for that."
    ]


def test_separation_is_flagged():
    model = parsed("param a : real\nparam b : real\ndata x\nobserved y ~ Bernoulli(logistic(a + b * x))")
    x = np.arange(20.0)
    assert any("b runs to infinity" in warning for warning in model.fit({"x": x, "y": x > 9}).warnings)


def test_an_update_stops_at_the_edge_of_its_domain():
    x = rng().normal(3, 1, 50)
    fit = parsed("param m : interval(0, 2)\nparam v : positive\nobserved x ~ Normal(m, var=v)").fit(x, se=True)
    assert fit.params == {"m": 2, "v": pytest.approx(np.mean((x - 2) ** 2))} and np.isnan(fit.se["m"])


def test_weights_are_repeated_rows():
    y, count = table("deaths").T
    weighted, repeated = (
        bundled("poisson_mixture").fit(y, weights=count),
        bundled("poisson_mixture").fit(np.repeat(y, count.astype(int))),
    )
    assert (weighted.n, weighted.bic) == (1096, pytest.approx(repeated.bic))


def test_classes_come_largest_first_whatever_the_seed():
    x = rng().normal(size=600) + np.repeat([0, 6, 12], [100, 300, 200])
    for seed in range(3):
        assert bundled("normal_mixture", K=3).fit(x, seed=seed, restarts=5).params["mu"].round().tolist() == [6, 12, 0]


def test_superfluous_classes_are_reported():
    warnings = bundled("poisson_mixture").fit(rng().binomial(10, 0.5, 300)).warnings
    assert any("coincide" in warning or "empty" in warning for warning in warnings)


def test_a_state_that_is_never_left():
    fit = bundled("normal_hmm").fit(np.r_[rng().normal(0, 1, 60), rng().normal(30, 1, 40)], restarts=2)
    assert fit.params["A"].tolist() == [[pytest.approx(59 / 60), pytest.approx(1 / 60)], [0, 1]]
    assert "state 2 is never left" in fit.warnings[0]


def test_a_softmax_loses_its_reference_class():
    model = parsed("param a[C] : real\nobserved y ~ Categorical(softmax(a))")
    fit = model.fit(np.repeat([1, 2, 3], [10, 20, 40]), se=True)
    assert fit.n_params == 2 and fit.params["a"] == pytest.approx(np.log([1, 2, 4]))
    assert fit.se["a"][1:] == pytest.approx(np.sqrt([1 / 10 + 1 / 20, 1 / 10 + 1 / 40]), rel=1e-4)


def test_an_interrupted_fit_keeps_its_best_so_far():
    calls = iter(range(60))

    def progress(status):
        if next(calls, None) == 59:
            raise KeyboardInterrupt

    fit = bundled("normal_mixture").fit(blobs(), progress=progress)
    assert not fit.converged and "interrupted" in fit.warnings[0]
    assert fit.loglik > normal_loglik(blobs()) + 100


def test_a_point_mass_takes_the_rows_that_lie_on_it():
    model = parsed(
        "param p : probability\nparam b : positive\nlatent z ~ Bernoulli(p)\n"
        "observed y ~ Cases(z + 1, Exponential(rate=b), Point(0))"
    )
    assert model.fit([0, 0, 0, 1, 3]).params == {"p": pytest.approx(0.6), "b": pytest.approx(0.5)}


@pytest.mark.parametrize(
    "domain, formula, curve, centre",
    [
        ("real", "x - c + abs(x - c)", lambda x: 2 * np.maximum(x - 53, 0), 50),
        ("interval(-PI, PI)", "sin(2 * x + c)", lambda x: np.sin(2 * x + 2.5), 0),
    ],
)
@pytest.mark.slow
def test_knots_and_phases_are_found_wherever_they_lie(domain, formula, curve, centre):
    model = parsed(
        f"param c : {domain}\nparam a : real\nparam b : positive\ndata x\nobserved y ~ Normal(a + b * "
        f"({formula}), sd=1)"
    )
    x, noise = rng().normal(size=(2, 300)) * [[10], [1]] + [[centre], [0]]
    assert model.fit({"x": x, "y": 2 * curve(x) + noise}).loglik > stats.norm.logpdf(noise).sum()


def test_a_vector_autoregression_is_least_squares():
    rng = np.random.default_rng(0)
    before = rng.normal(size=(200, 2))
    x = before @ [[0.5, 0.3], [-0.2, 0.8]] + rng.normal(size=(200, 2)) @ [[1, 0.5], [0, 1]]
    want = np.linalg.lstsq(before, x)[0]
    fit = parsed(ZOO["square_coefficients"]).fit({"before": before, "x": x})
    assert fit.params["B"] == pytest.approx(want.T, abs=1e-6)
    assert fit.params["Sigma"] == pytest.approx((x - before @ want).T @ (x - before @ want) / 200, abs=1e-6)
