"""Latents that are drawn once for the whole table, against the formulas of Bayesian linear regression."""

import pickle

import numpy as np
import pytest
from helpers.world import bundled, parsed
from scipy import optimize, stats

import emdsl

RNG = np.random.default_rng(0)
X = RNG.normal(size=(50, 6))
Y = 2 + X @ RNG.normal(0, 0.7, 6) + RNG.normal(size=50)
TABLE = {"x": X, "y": Y}


def evidence(a, tau2, sigma2):
    return stats.multivariate_normal(np.full(50, a), tau2 * X @ X.T + sigma2 * np.eye(50)).logpdf(Y)


@pytest.mark.parametrize("backend", ["numpy", "fast"])
def test_the_evidence_is_maximised(backend):
    fit = bundled("bayesian_regression").fit(TABLE, backend=backend)
    best = optimize.minimize(lambda t: -evidence(t[0], *np.exp(t[1:])), np.zeros(3))
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-6)
    assert (fit.n, fit.n_params, set(fit.updates.values())) == (50, 3, {"closed-form"})


@pytest.mark.filterwarnings("ignore:.*has no column for")
def test_new_rows_are_predicted_from_the_weights_that_were_learnt():
    fit = pickle.loads(pickle.dumps(bundled("bayesian_regression").fit(TABLE)))
    a, tau2, sigma2 = fit.params.values()

    def weights(x, y):
        return np.linalg.solve(x.T @ x + sigma2 / tau2 * np.eye(6), x.T @ (y - a))

    new = X[:3] + 1
    assert fit.predict({"x": new}, fitted=True)["y_mean"] == pytest.approx(a + new @ weights(X, Y))
    assert fit.predict(TABLE, fitted=True)["y_mean"] == pytest.approx(a + X @ weights(X, Y))
    both = weights(np.r_[X, new], np.r_[Y, 1, 2, 3])
    assert fit.predict({"x": new, "y": [1, 2, 3]}, fitted=True)["y_mean"] == pytest.approx(a + new @ both)


def test_a_picture_shows_the_line_that_was_learnt():
    fit = bundled("bayesian_regression").fit({"x": X[:, :1], "y": 3 * X[:, 0] + Y / 10})
    line = max(fit.plot().axes[0].lines, key=lambda line: len(line.get_xdata()))
    assert np.polyfit(*line.get_data(), 1)[0] == pytest.approx(3, abs=0.2)


def test_once_is_no_reserved_word():
    text = "param once : real\nlatent u once ~ Normal(once, sd=1)\nobserved y ~ Normal(u, sd=1)"
    assert parsed(text).fit([1.0, 2, 6]).params["once"] == pytest.approx(3, abs=1e-3)
    assert "once" in parsed("param m : real\nlatent once ~ Normal(m, sd=1)\nobserved y ~ Normal(once, sd=1)").fit(
        Y
    ).predict(Y)


@pytest.mark.parametrize(
    "lines, message",
    [
        ("data x\nlatent u once ~ Normal(m * x, sd=1)", "cannot depend on x"),
        ("latent v per g ~ Normal(m, sd=1)\nlatent u once ~ Normal(v, sd=1)", "cannot depend on v"),
        ("latent u once ~ Markov(Normal(m, sd=1), Normal(previous(u), sd=1))", "cannot be drawn once"),
        ("latent w[5] once ~ MvNormal(m, 1)\nlatent z ~ Bernoulli(0.5)\nlet u = z * (w @ w)", "too many entries"),
    ],
)
def test_what_cannot_be_drawn_once_is_refused(lines, message):
    with pytest.raises(emdsl.Error, match=message):
        emdsl.parse(f"param m : real\n{lines}\nobserved y ~ Normal(u, sd=1)").check()


def test_a_sandwich_is_refused():
    with pytest.raises(emdsl.Error, match="drawn once ties all rows together"):
        bundled("bayesian_regression").fit(TABLE, robust=True)
