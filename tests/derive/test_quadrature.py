"""Latents that are integrated numerically, against lme4, mirt and integrals on fine grids."""

import tracemalloc

import numpy as np
import pytest
from helpers.sweeps import examples
from helpers.world import DATA, bundled, parsed
from hypothesis import example, given
from hypothesis import strategies as st
from pytest import approx
from scipy import optimize, special, stats

import emdsl
from emdsl.codegen.runtime.quadrature import LADDERS, around_modes, standard_rule
from emdsl.numerics.frames import adapted, unit_frame


@examples(40)
@given(st.integers(1, 4), st.integers(0, 10**6))
@example(2, 3)  # so far off that rounding makes the curvature swing
@example(2, 53)
@example(2, 66)
def test_a_frame_finds_a_normal_posterior_of_any_place_and_size(size, seed):
    rng = np.random.default_rng(seed)
    scales, mixing = 10.0 ** rng.uniform(-4, 2, size), np.eye(size) + np.tril(rng.normal(size=(size, size)), -1)
    root, centre = scales[:, None] * mixing, rng.normal(size=size) * 10.0 ** rng.uniform(-2, 3)

    def log_at(points):
        return -(np.linalg.solve(root, points - centre[:, None]) ** 2).sum(1) / 2

    frame = adapted(log_at, unit := unit_frame(size, 1), unit)
    points, log_weights = around_modes(frame, *standard_rule(size, LADDERS[size][1], False), 1)
    wanted = np.log(scales).sum() + size * np.log(2 * np.pi) / 2
    assert special.logsumexp(log_at(points) + log_weights) == approx(wanted, abs=2e-5)


def on_grid(logs, grid, groups=None):
    """The log-likelihood from logs [row, point], whose last line is the prior's."""
    *_, prior = logs
    rows = logs[:-1] if groups is None else np.add.reduceat(logs[:-1], np.flatnonzero(np.diff(groups, prepend=-1)))
    return special.logsumexp(rows + prior + np.log(np.gradient(grid)), 1).sum()


def normal(grid, sd, mean=0):
    return stats.norm.logpdf(grid, mean, sd)[None]


# Each gives a model's text, a table, its log-likelihood, and a start for that.


def very_narrow(rng):
    y = rng.poisson(np.exp(rng.normal(9, 2.5, 40)))[:, None]
    grid = np.log(y + 0.5) + np.linspace(-12, 12, 301) / np.sqrt(y + 0.5)

    def loglik(mu, sigma2):
        logs = stats.poisson.logpmf(y, np.exp(grid)) + stats.norm.logpdf(grid, mu, np.sqrt(sigma2))
        return special.logsumexp(logs + np.log(np.gradient(grid, axis=1)), 1).sum()

    return bundled("poisson_lognormal")._ir.text, {"y": y[:, 0]}, loglik, [9, 6]


def skewed(rng):
    group, grid = np.arange(240) // 3, np.linspace(-60, 60, 1201)
    y = rng.random(240) < special.expit(-2 + rng.normal(0, 5, 80)[group])
    text = "param a : real\nparam s : positive\nlatent u per g ~ Normal(a, sd=s)\nobserved y ~ Bernoulli(logistic(u))"
    logs = special.log_expit((2 * y[:, None] - 1) * grid)
    return text, {"y": y, "g": group}, lambda a, s: on_grid(np.r_[logs, normal(grid, s, a)], grid, group), [-2, 5]


def two_modes(rng):
    y, grid = rng.normal(rng.normal(1.2, 0.8, 80) ** 2, 0.1), np.linspace(-8, 8, 6001)
    text = "param m : positive\nparam s : positive\nlatent u ~ Normal(m, sd=s)\nobserved y ~ Normal(u^2, sd=0.1)"
    logs = stats.norm.logpdf(y[:, None], grid**2, 0.1)
    return text, {"y": y}, lambda m, s: on_grid(np.r_[logs, normal(grid, s, m)], grid), [1.2, 0.8]


def t_errors_in_groups(rng):
    group, grid = np.arange(120) // 4, np.linspace(-15, 15, 1201)
    y = rng.normal(0, 2, 30)[group] + 0.5 * rng.standard_t(3, 120)
    text = """param m : real param tau : positive param s : positive
        latent b per g ~ Normal(m, sd=tau) latent h ~ Gamma(1.5, rate=1.5) observed y ~ Normal(b, var=s^2 / h)"""

    def loglik(m, tau, s):
        return on_grid(np.r_[stats.t.logpdf(y[:, None], 3, grid, s), normal(grid, tau, m)], grid, group)

    return text, {"y": y, "g": group}, loglik, [0, 2, 0.5]


def tobit_in_groups(rng):
    group, x, grid = np.arange(200) // 5, rng.normal(size=200), np.linspace(-12, 12, 601)
    y = (x + rng.normal(0, 1.5, 40)[group] + rng.normal(size=200)).clip(0)
    text = """param a : real param b : real param tau : positive param s : positive data x
        latent u per g ~ Normal(0, sd=tau) observed y ~ Censored(Normal(a + b * x + u, sd=s), lower=0)"""

    def loglik(a, b, tau, s):
        law = stats.norm(a + b * x[:, None] + grid, s)
        logs = np.where(y[:, None] > 0, law.logpdf(y[:, None]), law.logcdf(0))
        return on_grid(np.r_[logs, normal(grid, tau)], grid, group)

    return text, {"y": y, "x": x, "g": group}, loglik, [0, 1, 1.5, 1]


def gamma_frailty_in_intervals(rng):
    group, grid = np.arange(240) // 4, np.linspace(-25, 4, 701)
    low = np.floor(rng.exponential(2 / rng.gamma(1.5, 1 / 1.5, 60)[group])).clip(None, 6)
    high = np.where(low < 6, low + 1, np.inf)
    text = """param nu : positive param r : positive latent w per g ~ Gamma(nu, rate=nu)
        observed t ~ IntervalCensored(Exponential(rate=r * w)) from low, high"""

    def loglik(nu, r):
        rate = r * np.exp(grid)
        logs = -low[:, None] * rate + np.log(-np.expm1(-(high - low)[:, None] * rate))
        return on_grid(np.r_[logs, stats.gamma.logpdf(np.exp(grid), nu, scale=1 / nu)[None] + grid], grid, group)

    return text, {"low": low, "high": high, "g": group}, loglik, [1.5, 0.5]


def a_share_seen_with_noise(rng):
    y, grid = rng.normal(rng.beta(2, 4, 150), 0.05), np.linspace(-14, 10, 801)
    text = "param a : positive\nparam b : positive\nlatent p ~ Beta(a, b)\nobserved y ~ Normal(p, sd=0.05)"
    logs = stats.norm.logpdf(y[:, None], special.expit(grid), 0.05)

    def loglik(a, b):
        prior = a * special.log_expit(grid) + b * special.log_expit(-grid) - special.betaln(a, b)
        return on_grid(np.r_[logs, prior[None]], grid)

    return text, {"y": y}, loglik, [2, 4]


def heavy_tailed_effects(rng):
    y, grid = rng.normal(rng.standard_t(2, 100), 1), np.linspace(-150, 150, 3001)
    text = "param m : real\nparam s : positive\nlatent u ~ StudentT(2, m, scale=s)\nobserved y ~ Normal(u, sd=1)"
    logs = stats.norm.logpdf(y[:, None], grid)
    return text, {"y": y}, lambda m, s: on_grid(np.r_[logs, stats.t.logpdf(grid, 2, m, s)[None]], grid), [0, 1]


def zeros_inside_groups(rng):
    group, grid = np.arange(300) // 6, np.linspace(-6, 8, 501)
    y = rng.poisson(np.exp(rng.normal(1, 0.7, 50)[group])) * (rng.random(300) < 0.7)
    y = np.where(np.arange(300) % 11 == 0, np.nan, y)
    text = """param p : probability param m : real param s : positive latent u per g ~ Normal(m, sd=s)
        latent z ~ Bernoulli(p) observed y ~ Cases(z + 1, Point(0), Poisson(exp(u)))"""

    def loglik(p, m, s):
        chances = (1 - p) * (y[:, None] == 0) + p * stats.poisson.pmf(y[:, None], np.exp(grid))
        return on_grid(np.r_[np.log(np.nan_to_num(chances, nan=1) + 1e-300), normal(grid, s, m)], grid, group)

    return text, {"y": y, "g": group}, loglik, [0.7, 1, 0.7]


def a_long_test(rng):
    easiness, grid = np.linspace(-2, 2, 300), np.linspace(-12, 12, 1201)
    x = 1.0 * (rng.random((60, 300)) < special.expit(easiness + rng.normal(0.3, 1.5, (60, 1))))
    text = f"const b = {easiness.tolist()}\nparam m : real\nparam s : positive\nlatent u ~ Normal(m, sd=s)\n"
    text += "observed x[d in 300] ~ Bernoulli(logistic(b[d] + u))"
    logs = x @ special.log_expit(easiness[:, None] + grid) + (1 - x) @ special.log_expit(-easiness[:, None] - grid)
    return text, {"x": x}, lambda m, s: on_grid(np.r_[logs, normal(grid, s, m)], grid), [0.3, 1.5]


def an_effect_for_each_row_and_each_group(rng):
    group, outer, (inner, weights) = np.arange(60) // 4, np.linspace(-4, 6, 101), special.roots_hermitenorm(80)
    y = rng.poisson(np.exp(rng.normal(rng.normal(1, 0.8, 15)[group], 0.5)))
    text = """param m : real param tau : positive param s : positive
        latent b per g ~ Normal(m, sd=tau) latent u ~ Normal(0, sd=s) observed y ~ Poisson(exp(b + u))"""

    def loglik(m, tau, s):
        chances = stats.poisson.pmf(y[:, None, None], np.exp(outer[:, None] + s * inner)) @ weights / weights.sum()
        return on_grid(np.r_[np.log(chances + 1e-300), normal(outer, tau, m)], outer, group)

    return text, {"y": y, "g": group}, loglik, [1, 0.8, 0.5]


@pytest.mark.parametrize(
    "case",
    [
        very_narrow,
        skewed,
        two_modes,
        t_errors_in_groups,
        tobit_in_groups,
        gamma_frailty_in_intervals,
        a_share_seen_with_noise,
        heavy_tailed_effects,
        zeros_inside_groups,
        a_long_test,
        an_effect_for_each_row_and_each_group,
    ],
)
def test_a_fit_is_the_maximum_of_its_integral_on_a_grid(case):
    text, table, loglik, start = case(np.random.default_rng(1))
    fit = emdsl.parse(text).fit(table, restarts=1)
    estimates = list(map(float, fit.params.values()))
    with np.errstate(all="ignore"):
        assert fit.loglik == approx(loglik(*estimates), abs=1e-4) and fit.integration["error"] < 1e-4
        best = optimize.minimize(
            lambda x: -np.nan_to_num(loglik(*x), nan=-1e9, posinf=-1e9), start, method="L-BFGS-B", tol=1e-10
        )
    assert fit.loglik > -best.fun - 1e-4 and fit.converged and not fit.warnings


HERDS = """param a : real param b[P] : real param tau : positive data size data x[P] from factor(period)
    latent u per herd ~ Normal(0, sd=tau) observed incidence ~ Binomial(size, logistic(a + b @ x + u))"""


@pytest.mark.parametrize("backend", ["numpy", "fast"])
@pytest.mark.slow
def test_a_logistic_mixed_model_agrees_with_glmer(backend):
    """lme4 1.1: glmer(cbind(incidence, size - incidence) ~ period + (1 | herd), cbpp, binomial, nAGQ = 25)."""
    fit = parsed(HERDS).fit(DATA / "cbpp.csv", se=True, restarts=1, backend=backend)
    assert np.hstack(list(fit.params.values())) == approx([-1.39922, -0.99141, -1.12781, -1.57948, 0.64752], abs=1e-4)
    assert [fit.se["a"], *fit.se["b"]] == approx([0.233511, 0.306768, 0.326767, 0.427596], rel=2e-4)


def test_a_poisson_mixed_model_agrees_with_glmer():
    """glmer(y ~ trt + lbase + (1 | subject), epil, poisson, nAGQ = 25)."""
    fit = bundled("poisson_mixed").fit(DATA / "epil.csv", columns={"x": ["trt", "lbase"], "group": "subject"}, se=True)
    assert np.hstack(list(fit.params.values())) == approx([1.803213, -0.334509, 1.010486, 0.52447**2], abs=1e-4)
    assert [fit.se["a"], *fit.se["b"]] == approx([0.108245, 0.151601, 0.101109], rel=5e-4)
    assert fit.iterations < 30 and f"{fit.integration['nodes']} nodes" in str(fit)


def test_two_parameter_items_and_scores_agree_with_mirt():
    """mirt 1.41: mirt(expand.table(LSAT7), 1, "2PL", SE = TRUE, TOL = 1e-8), and its fscores."""
    fit = bundled("two_parameter_logistic").fit(DATA / "lsat7.csv", weights="freq", se=True)
    assert fit.loglik == approx(-2658.80511, abs=1e-4)
    assert fit.params["a"] == approx([0.987546, 1.080837, 1.707478, 0.764990, 0.735673], abs=2e-4)
    assert fit.se["a"] == approx([0.177195, 0.168764, 0.321077, 0.134120, 0.151134], rel=3e-3)
    assert fit.se["b"] == approx([0.131450, 0.091247, 0.204825, 0.074913, 0.114409], rel=3e-3)
    scores = fit.predict({f"Item.{d}": [0, right] for d, right in enumerate([1, 0, 1, 1, 1], 1)})
    assert scores["ability"] == approx([-1.869783, 0.090272], abs=2e-4)
    assert scores["ability_sd"] == approx([0.692700, 0.735979], abs=2e-4)


def test_graded_responses_agree_with_mirt():
    """mirt(Science, 1, "graded", SE = TRUE, TOL = 1e-8). Its intercepts are minus the cuts."""
    fit = bundled("graded_response").fit(DATA / "science.csv", se=True, restarts=2)
    assert fit.loglik == approx(-1608.86941, abs=1e-4)
    assert fit.params["a"] == approx([1.040642, 1.225833, 2.300594, 1.093800], abs=1e-3)
    assert fit.se["a"] == approx([0.188194, 0.181695, 0.488168, 0.183180], rel=5e-3)
    assert fit.se["cuts"][:, 0] == approx([0.490460, 0.239197, 0.736328, 0.276364], rel=5e-3)


def test_groups_that_are_all_alike_have_a_variance_of_zero():
    y, x = np.tile([0, 1, 2, 3, 5, 4], 20), np.tile([0, 0, 0, 1, 1, 1], 20)
    fit = bundled("poisson_mixed").fit({"y": y, "x": x, "group": np.arange(120) // 6}, se=True)
    assert fit.loglik == approx(stats.poisson.logpmf(y, 1 + 3 * x).sum(), abs=1e-5)
    assert fit.se["a"] == approx(60**-0.5, rel=1e-3) and any("boundary" in warning for warning in fit.warnings)


@pytest.mark.parametrize("size", [2, 3, 4, 5, 9])
def test_several_dimensions_give_the_integral_over_their_sum(size):
    rng, grid = np.random.default_rng(size), np.linspace(-9, 9, 901)
    y = rng.poisson(np.exp(rng.normal(0.5, 0.7, 60)))
    total = " + ".join(f"u[{d + 1}]" for d in range(size))
    text = f"param m : real param v : positive latent u[d in {size}] ~ Normal(0, var=v / {size})"
    fit = emdsl.parse(f"{text} observed y ~ Poisson(exp(m + {total}))").fit({"y": y}, restarts=1)
    logs = np.r_[stats.poisson.logpmf(y[:, None], np.exp(grid)), normal(grid, fit.params["v"] ** 0.5, fit.params["m"])]
    assert fit.loglik == approx(on_grid(logs, grid), abs=1e-4 if size < 5 else 0.05) and not fit.warnings


def test_too_many_dimensions_in_the_data_are_refused():
    with pytest.raises(emdsl.Error, match="21 dimensions"):
        text = "data x[P] param s : positive latent u[d in P] ~ Normal(0, sd=s) observed y ~ Poisson(exp(x @ u))"
        emdsl.parse(text).fit({"y": [1, 2, 0], "x": np.random.default_rng(0).normal(size=(3, 21))})


@pytest.mark.slow
def test_memory_does_not_grow_with_rows_times_nodes():
    rng, peaks = np.random.default_rng(0), []
    for rows in (100_000, 200_000):
        table = {"y": rng.random(rows) < 0.4, "x": rng.normal(size=rows), "group": np.arange(rows) // 10}
        tracemalloc.start()
        bundled("logistic_mixed").fit(table, restarts=1, max_iter=1, backend="numpy", threads=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 100_000 * 8 * 13
