"""Latents with a truncated normal or a generalised inverse Gaussian posterior, against SciPy's marginal laws."""

import numpy as np
import pytest
from helpers.world import ZOO, at, parsed
from scipy import optimize, stats

import emdsl

N = 200
X, NOISE, LOSS = (lambda rng: (rng.normal(size=N), rng.normal(size=N), rng.exponential(size=N)))(
    np.random.default_rng(0)
)
SKEW_NORMAL = """distribution Half(u) on positive pdf sqrt(2 / PI) * exp(-u^2 / 2)
param m : real
param d : real
param s : positive
latent u ~ Half()
observed y ~ Normal(m + d * u, sd=s)"""
NORMAL_INVERSE_GAUSSIAN = """distribution Wald(h | r : positive) on positive
    logpdf log(r / (2 * PI * h^3)) / 2 - r * (h - 1)^2 / (2 * h)
param m : real
param d : real
param s : positive
param r : positive
latent h ~ Wald(r)
observed y ~ Normal(m + d * h, var=s^2 * h)"""


def frontier(y, a, b, s, lam):
    return stats.exponnorm.logpdf(a + b * X - y, 1 / (lam * s), scale=s).sum()


def skew_normal(y, m, d, s):
    return stats.skewnorm.logpdf(y, d / s, m, np.hypot(d, s)).sum()


def normal_inverse_gaussian(y, m, d, s, r):
    beta, delta = d / s**2, s * r**0.5
    return stats.norminvgauss.logpdf(y, np.sqrt(r / s**2 + beta**2) * delta, beta * delta, m, delta).sum()


WALD = np.random.default_rng(1).wald(1, 2, N)
CASES = {
    "frontier": (ZOO["frontier"], frontier, 1 + X + 0.3 * NOISE - LOSS, [1, 1, 0.3, 1]),
    "skewed left": (SKEW_NORMAL, skew_normal, 0.5 * NOISE - 2 * abs(X), [0, -2, 0.5]),
    "skewed right": (SKEW_NORMAL, skew_normal, 0.5 * NOISE + 2 * abs(X), [0, 2, 0.5]),
    "heavy and skewed": (NORMAL_INVERSE_GAUSSIAN, normal_inverse_gaussian, WALD + WALD**0.5 * NOISE, [0, 1, 1, 2]),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("restarts", [None, 1])
def test_the_maximum_is_scipys(case, restarts):
    text, loglik, y, truth = CASES[case]
    fit = parsed(text).fit({"x": X, "y": y}, restarts=restarts)
    peer = optimize.minimize(lambda values: -loglik(y, *values), truth, method="Nelder-Mead", tol=1e-7)
    assert fit.loglik == pytest.approx(loglik(y, *fit.params.values()), abs=1e-8)
    assert fit.loglik == pytest.approx(-peer.fun, abs=1e-5) and not fit.warnings


@pytest.mark.parametrize("scale, offset", [(1e-8, 0), (1e8, 0), (1, 1e7)])
def test_a_frontier_in_other_units(scale, offset):
    y, model = CASES["frontier"][2], parsed(ZOO["frontier"])
    moved = model.fit({"x": X, "y": y * scale + offset})
    assert moved.loglik + N * np.log(scale) == pytest.approx(model.fit({"x": X, "y": y}).loglik, abs=1e-4)


@pytest.mark.slow
def test_a_frontier_without_noise_is_the_linear_programmes():
    y = 1 + X - LOSS
    fit, design = parsed(ZOO["frontier"]).fit({"x": X, "y": y}), np.c_[np.ones(N), X]
    mean_loss = optimize.linprog(design.mean(0), -design, -y, bounds=(None, None)).fun - y.mean()
    assert fit.loglik == pytest.approx(-N * (np.log(mean_loss) + 1), abs=2e-3)
    assert any("s has its maximum at zero" in warning for warning in fit.warnings)


def test_a_frontier_with_the_wrong_skew_is_least_squares_and_says_so():
    y = 1 + X + NOISE + LOSS
    fit, residuals = parsed(ZOO["frontier"]).fit({"x": X, "y": y}), y - np.polyval(np.polyfit(X, y, 1), X)
    assert fit.loglik == pytest.approx(stats.norm.logpdf(residuals, 0, residuals.std()).sum(), abs=1e-4)
    assert any("lam" in warning for warning in fit.warnings)


def test_each_rows_expected_loss():
    y = CASES["frontier"][2]
    fit = parsed(ZOO["frontier"]).fit({"x": X, "y": y})
    a, b, s, lam = fit.params.values()
    centre = a + b * X - y - lam * s**2
    assert fit.predict({"x": X, "y": y})["u"] == pytest.approx(stats.truncnorm.mean(-centre / s, np.inf, centre, s))


@pytest.mark.parametrize("law, has_cusp", [("Exponential(rate=1)", True), ("Gamma(4, rate=4)", False)])
def test_the_centre_of_a_density_with_a_cusp_has_no_standard_error(law, has_cusp):
    model = parsed(f"param m : real\nparam s : positive\nlatent h ~ {law}\nobserved y ~ Normal(m, var=2 * s^2 * h)")
    fit = model.fit(NOISE * LOSS**0.5, se=True)
    assert fit.table()["note"].tolist() == ["the likelihood has corners" if has_cusp else "", ""]
    assert not has_cusp or fit.se["s"] == pytest.approx(fit.params["s"] / N**0.5, rel=0.05)


@pytest.mark.parametrize(
    "law, peer",
    [
        ("Uniform(-1, 1)", stats.uniform(-1, 2)),
        ("Uniform(0, 2)", stats.uniform(0, 2)),
        ("Beta(2, 3)", stats.beta(2, 3)),
        ("Gamma(2, rate=3)", stats.gamma(2, scale=1 / 3)),
    ],
)
def test_a_latent_that_is_sometimes_a_point_has_its_whole_mass(law, peer):
    text = f"param p : probability\nlatent z ~ Categorical([p, 1 - p])\nlatent h ~ Cases(z, Point(0), {law})\n"
    y = np.array([-1, 0.2, 0.5, 2])
    logliks = at(text + "observed y ~ Normal(h, sd=1)", {"y": y}, p=0.3).predict({"y": y})["loglik"]
    spread = [peer.expect(lambda h, value=value: stats.norm.pdf(value, h)) for value in y]
    assert logliks == pytest.approx(np.log(0.3 * stats.norm.pdf(y) + 0.7 * np.array(spread)), abs=3e-3)


def test_a_vector_that_is_sometimes_a_point_has_its_whole_mass():
    text = (
        "param p : probability\nlatent z ~ Categorical([p, 1 - p])\nlatent h[2] ~ Cases(z, Point(0), MvNormal(0, 2))\n"
    )
    y = np.array([-1, 0.2, 0.5, 2])
    logliks = at(text + "observed y ~ Normal(h[1] + h[2], sd=1)", {"y": y}, p=0.3).predict({"y": y})["loglik"]
    assert logliks == pytest.approx(np.log(0.3 * stats.norm.pdf(y) + 0.7 * stats.norm.pdf(y, 0, 5**0.5)))


@pytest.mark.parametrize(
    "laws", ["Uniform(0, 1), Uniform(0, 5)", "Point(0), Uniform(1, 2)", "Normal(0, sd=1), Exponential(rate=1)"]
)
def test_a_latent_whose_cases_have_other_supports_is_refused(laws):
    text = f"param p : probability\nlatent z ~ Categorical([p, 1 - p])\nlatent h ~ Cases(z, {laws})\n"
    with pytest.raises(emdsl.Error, match="Give the cases one support"):
        emdsl.parse(text + "observed y ~ Normal(h, sd=1)").fit({"y": [1, 2, 3]})


def test_an_inverse_gamma_posterior_may_have_no_mean():
    text = "param m : real\nlatent h ~ InverseGamma({}, scale=1)\nobserved y ~ Normal(m, var=h)"
    means = [at(text.format(shape), {"y": [0, 2]}, m=0).predict({"y": [0, 2]})["h"] for shape in (0.25, 2.5)]
    assert np.array(means) == pytest.approx(np.array([[np.inf, np.inf], [1 / 2, 3 / 2]]))
