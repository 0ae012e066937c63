"""Maxima that other software reaches on public data, and closed forms."""

import numpy as np
import pytest
from helpers.world import DATA, bundled

WAITING, COUNT = {"columns": {"x": "waiting"}}, {"weights": "count"}
CASES = [  # model, consts, data, options, log-likelihood, parameters; after each, who else reaches it
    ("coins", {}, "coins", {}, -25.278715, 2),  # R's optim
    ("bernoulli_mixture", {"K": 3}, "carcinoma", {}, -293.704979, 23),  # poLCA
    ("bernoulli_mixture_map", {}, "carcinoma", {}, -322.582226, 15),  # R's optim
    ("normal_mixture", {}, "faithful", WAITING, -1034.001750, 5),  # mclust
    ("gaussian_mixture", {}, "faithful", {}, -1130.263960, 11),  # mclust
    ("gaussian_tied", {"K": 3}, "faithful", {}, -1126.315928, 11),  # mclust
    ("gaussian_diag", {"K": 3}, "iris", {}, -306.860461, 26),  # mclust, best of 20 starts
    ("traps", {"K": 3}, "iris", {}, -384.314095, 17),  # mclust
    ("student_t_1d", {}, "sp500", {}, -3608.523718, 3),  # MASS
    ("poisson_mixture", {}, "deaths", COUNT, -1989.945860, 3),  # flexmix
    ("abo", {}, "abo", COUNT, -511.571470, 2),  # VGAM
    ("zero_inflated_poisson", {}, "widows", COUNT, -3351.652020, 2),  # pscl
    ("negative_binomial", {}, "quine", {}, -559.133481, 2),  # MASS
    ("beta_binomial", {}, "lirat", {}, -123.326071, 2),  # VGAM
    ("gamma_mixture", {}, "faithful", {"columns": {"x": "eruptions"}}, -276.833575, 5),  # flexmix
    ("von_mises_mixture", {}, "turtles", {}, -105.410441, 5),  # R's optim
    ("robust_regression", {}, "stackloss", {}, -51.423337, 5),  # statsmodels
    ("latent_class", {}, "gss82", {}, -2783.268010, 13),  # poLCA
    ("latent_class_regression", {}, "cheating", {}, -429.638384, 10),  # poLCA
    ("multivariate_normal", {}, "airquality", {}, -2326.697383, 14),  # nlme
    ("random_intercept", {}, "dyestuff", {}, -163.663530, 3),  # lme4
    ("random_slopes", {}, "sleepstudy", {}, -875.969672, 6),  # lme4
    ("growth_mixture", {}, "chickweight", {}, -2721.601464, 6),  # SciPy
    ("normal_hmm", {}, "geyser_waiting", {}, -1092.399468, 7),  # hmmlearn
]


@pytest.mark.parametrize("model, consts, data, options, loglik, n_params", CASES, ids=[case[0] for case in CASES])
def test_known_maxima(model, consts, data, options, loglik, n_params):
    fit = bundled(model, **consts).fit(DATA / f"{data}.csv", **options)
    assert (fit.loglik, fit.n_params, fit.converged) == (pytest.approx(loglik, abs=1e-5), n_params, True)
    assert (np.diff(fit.trace) >= -1e-13 * abs(fit.loglik)).all()  # as computed, so its last digit may dip


def test_linkage_reaches_the_root_of_its_quadratic():
    fit = bundled("linkage").fit(DATA / "linkage.csv", weights="count", se=True)
    t = (15 + 53809**0.5) / 394
    assert fit.params["t"] == pytest.approx(t, abs=1e-6)
    assert fit.se["t"] == pytest.approx((125 / (2 + t) ** 2 + 38 / (1 - t) ** 2 + 34 / t**2) ** -0.5, rel=1e-4)


@pytest.mark.parametrize("steps, theta", [(1, [0.71, 0.58]), (10, [0.80, 0.52])])
def test_plain_em_takes_the_steps_that_do_and_batzoglou_print(steps, theta):
    options = {"init": {"theta": [0.6, 0.5]}, "restarts": 1, "accelerate": False, "max_iter": steps}
    fit = bundled("coins", M=10).fit(DATA / "coins_do_batzoglou.csv", **options)
    assert (fit.params["theta"].round(2).tolist(), fit.converged) == (theta, False)


def test_estimates_on_an_edge_are_exact():
    mu = bundled("bernoulli_mixture").fit(DATA / "carcinoma.csv").params["mu"]
    assert ((mu == 0).sum(), (mu == 1).sum()) == (3, 2)


def test_acceleration_saves_passes_on_slow_data():
    options = {"weights": "count", "init": {"pi": [0.3, 0.7], "lambda": [1, 2.5]}, "restarts": 1}
    fast, plain = (
        bundled("poisson_mixture").fit(DATA / "deaths.csv", accelerate=way, **options) for way in (True, False)
    )
    assert fast.passes <= 80 and plain.passes > 1000
    assert fast.loglik == pytest.approx(plain.loglik, abs=1e-6)


def test_ppca_has_tipping_and_bishops_closed_form():
    x = np.loadtxt(DATA / "iris.csv", delimiter=",", skiprows=1, usecols=range(4))
    fit, values = bundled("ppca").fit(x), np.linalg.eigvalsh(np.cov(x.T, ddof=0))
    assert fit.params["sigma2"] == pytest.approx(values[:2].mean(), rel=1e-4)
    assert (fit.params["W"] ** 2).sum(0) == pytest.approx(values[:1:-1] - values[:2].mean(), rel=1e-3)
    assert fit.n_params == 4 + 8 - 1 + 1
