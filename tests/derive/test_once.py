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
    held_out = fit.predict({"x": new, "y": [1, 2, 3]}, fitted=True)
    assert held_out["y_mean"] == pytest.approx(a + new @ weights(X, Y))
    spread = sigma2 * (np.eye(3) + new @ np.linalg.solve(X.T @ X + sigma2 / tau2 * np.eye(6), new.T))
    assert held_out["loglik"].sum() == pytest.approx(
        stats.multivariate_normal(held_out["y_mean"], spread).logpdf([1, 2, 3])
    )


GROUPS = np.repeat(np.arange(10), 5)
RIDGE = "param a : real\nparam t : positive\ndata x[P]\nlatent w[P] once ~ MvNormal(0, t)\n"
EFFECTS = "param v : positive\nlatent u per g ~ Normal(0, var=v)\n"
COUNTS = RNG.poisson(np.exp(X[:, 0] / 2 + np.sin(GROUPS)))


@pytest.mark.parametrize(
    "text, y, within",
    [
        (RIDGE + "observed y ~ Poisson(exp(a + w @ x))", COUNTS, 1e-2),
        (RIDGE + EFFECTS + "observed y ~ Normal(a + w @ x + u, sd=1)", Y + 2 * np.sin(GROUPS), 1e-6),
        (RIDGE + EFFECTS + "observed y ~ Poisson(exp(a + w @ x + u))", COUNTS, 2e-2),
        (
            "param a : real\ndata x[P]\nlatent z once ~ Bernoulli(0.5)\nobserved y ~ Normal(a + z * x[1] / 9, sd=2)",
            Y,
            1e-6,
        ),
        (
            "param a : real\ndata x[P]\nlatent h once ~ Gamma(2, rate=1)\nobserved y ~ Poisson(h * exp(a * x[1]))",
            COUNTS,
            1e-6,
        ),
    ],
)
def test_rows_that_were_fitted_do_not_count_twice(text, y, within):
    table = {"x": X, "y": y} | ({"g": GROUPS} if "per g" in text else {})
    fit = parsed(text).fit(table, restarts=1)
    whole, part = (
        fit.predict({name: cells[:count] for name, cells in table.items()}, fitted=True) for count in (50, 40)
    )
    for name in {"w_1_sd", "u_sd", "z_1", "h", "h_sd", "y_mean"} & whole.keys():
        assert part[name] == pytest.approx(whole[name][:40], within)


def test_crossed_effects_are_conditioned_on_new_rows_and_the_weights_are_not():
    crossing = np.arange(50) % 4
    text = RIDGE + EFFECTS + "latent e per h ~ Normal(0, sd=1)\nobserved y ~ Normal(a + w @ x + u + e, sd=1)"
    table = {"x": X, "g": GROUPS, "h": crossing, "y": Y + 2 * np.sin(GROUPS) + crossing}
    fit = parsed(text).fit(table, restarts=1)
    a, t, v = fit.params.values()
    shared = v * (GROUPS[:, None] == GROUPS) + (crossing[:, None] == crossing)
    w = t * X.T @ np.linalg.solve(t * X @ X.T + shared + np.eye(50), table["y"] - a)
    expected = a + X @ w + shared @ np.linalg.solve(shared + np.eye(50), Y[::-1] - a - X @ w)
    assert fit.predict(table | {"y": Y[::-1]}, fitted=True)["y_mean"] == pytest.approx(expected)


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


def test_a_fit_whose_first_nodes_were_enough_opens_again():
    text = """param pi[2] : simplex\nparam a : real\ndata x[2]\nlatent w[2] once ~ MvNormal(0, 1)
latent z ~ Categorical(pi)\nobserved y ~ Cases(z, Point(0), Poisson(exp(a + w @ x)))"""
    table = parsed(text).sample({"pi": [0.3, 0.7], "a": 2}, data={"x": np.tile(X[:, :2], (6, 1))})
    fit = parsed(text).fit(table)
    assert pickle.loads(pickle.dumps(fit)).predict(table)["loglik"].sum() == pytest.approx(fit.loglik, abs=1e-3)


def test_counts_with_a_flat_level_and_a_once_latent_are_diagnosed():
    text = """param q : positive\ndata x\nlatent b once ~ Normal(0, sd=1)
latent l ~ Markov(Normal(0, sd=inf), Normal(previous(l), var=q))\nobserved y ~ Poisson(exp(l + b * x))"""
    table = {"x": X[:, 0], "y": COUNTS}
    figures = {row["figure"]: row["value"] for row in parsed(text).fit(table).diagnose(table).to_dict()["residuals"]}
    assert figures["share of zeros"] == (COUNTS == 0).mean()


def test_means_use_the_weights_that_were_learnt():
    fit = bundled("bayesian_regression").fit({"x": X[:, :1], "y": Y + 3 * X[:, 0]}, se=True)
    a, tau2, sigma2 = fit.params.values()
    w = X[:, 0] @ (Y + 3 * X[:, 0] - a) / (X[:, 0] @ X[:, 0] + sigma2 / tau2)
    assert fit.means({"x": X[:, :1]}, "x1", at={"x1": [0, 2]}).table()["estimate"] == pytest.approx([a, a + 2 * w])
