"""Factors of many levels: against least squares and Fisher's scoring, and against indicators that are made by hand."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from helpers.world import parsed

from emdsl.data import binding

COEFFICIENTS = "param a : real\nparam b[P] : real\ndata x[P]\n"
POISSON = COEFFICIENTS + "observed y ~ Poisson(exp(a + b @ x))"
NORMAL = COEFFICIENTS + "param s : positive\nobserved y ~ Normal(a + b @ x, sd=s)"
BY_INDEX = "param a : real\nparam f[L] : real\nparam b : real\ndata site in L\ndata w\n"
BY_INDEX += "observed y ~ Poisson(exp(a + f[site] + b * w))"


def table(levels, rows):
    rng = np.random.default_rng(0)
    site, w = np.arange(rows) % levels, rng.normal(size=rows)
    y = rng.poisson(np.exp(1 + rng.normal(0, 0.3, levels)[site] + 0.4 * w))
    labels = {"site": [f"s{at:04}" for at in site], "region": [f"r{at // 30:02}" for at in site]}
    return pd.DataFrame({**labels, "w": w, "y": y, "g": rng.integers(100, size=rows), "times": 1 + site % 3})


def by_hand(frame):
    return np.c_[np.ones(len(frame)), pd.get_dummies(frame.site, drop_first=True), frame.w].astype(float)


def scored(x, y):
    """Returns the estimates of a Poisson regression and their errors."""
    estimates = np.linalg.solve(x.T @ x, x.T @ np.log(y + 0.5))
    for _ in range(8):
        mean = np.exp(x @ estimates)
        covariance = np.linalg.inv(x.T * mean @ x)
        estimates += covariance @ (x.T @ (y - mean))
    return estimates, np.sqrt(covariance.diagonal())


def fitted(text, data, *terms, **options):
    return parsed(text).fit(data, columns={"x": list(terms or ("site", "w")), "y": "y"}, se=True, **options)


SOME, MANY = table(70, 3500), table(320, 4800)


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.slow
def test_poisson_regression(is_streamed, monkeypatch, tmp_path):
    MANY.to_csv(tmp_path / "many.csv", index=False)
    monkeypatch.setattr(binding, "MAX_CELLS_IN_MEMORY", 1000 if is_streamed else 10**7)
    fit, (estimates, errors) = fitted(POISSON, tmp_path / "many.csv"), scored(by_hand(MANY), MANY.y.to_numpy())
    assert np.r_[fit.params["a"], fit.params["b"]] == pytest.approx(estimates, abs=1e-5)
    assert np.r_[fit.se["a"], fit.se["b"]] == pytest.approx(errors, rel=1e-5)
    means = np.exp(by_hand(MANY) @ estimates)
    assert fit.predict(MANY, fitted=True)["y_mean"] == pytest.approx(means, rel=1e-4)


def test_an_index_beside_an_intercept_gets_a_reference():
    fit, (estimates, errors) = parsed(BY_INDEX).fit(MANY, se=True), scored(by_hand(MANY), MANY.y.to_numpy())
    assert (fit.n_params, fit.params["f"][0], fit.warnings) == (321, 0, [])
    assert np.r_[fit.params["a"], fit.params["f"][1:], fit.params["b"]] == pytest.approx(estimates, abs=1e-5)
    assert np.r_[fit.se["a"], fit.se["f"][1:], fit.se["b"]] == pytest.approx(errors, rel=1e-5)


def test_least_squares_with_weights_and_years():
    frame = MANY.assign(w=2000 + MANY.w)
    fit, root = fitted(NORMAL, frame, weights="times"), np.sqrt(frame.times.to_numpy())
    inverse = np.linalg.pinv(by_hand(frame) * root[:, None])
    assert np.r_[fit.params["a"], fit.params["b"]] == pytest.approx(inverse @ (frame.y * root), abs=1e-5)
    assert np.r_[fit.se["a"], fit.se["b"]] == pytest.approx(fit.params["s"] * np.linalg.norm(inverse, axis=1), rel=1e-4)


def test_a_factor_that_holds_another_adds_no_parameter():
    fit = fitted(POISSON, SOME, "region", "site", "w")
    estimates, errors = scored(by_hand(SOME), SOME.y.to_numpy())
    assert fit.n_params == 71 and "not identified" in fit.warnings[0]
    assert (fit.params["b"][-1], fit.se["b"][-1]) == pytest.approx((estimates[-1], errors[-1]), rel=1e-5)


def test_columns_that_all_but_coincide_are_still_counted():
    frame = SOME.assign(v=SOME.w + 1e-6 * np.random.default_rng(1).normal(size=len(SOME)))
    assert fitted(POISSON, frame, "site", "w", "v").n_params == 72


def test_a_level_with_no_events_runs_away():
    fit = fitted(POISSON, MANY.assign(y=MANY.y * (MANY.site != "s0300")))
    assert "b[300] runs to infinity" in fit.warnings[0] and np.isnan(fit.se["b"]).sum() == 1


@pytest.mark.parametrize(
    "lines",
    [
        "param s : positive\nobserved y ~ Censored(Normal(a + b @ x, sd=s), upper=6)",
        "param s : positive\nparam t : positive\nlatent u per g ~ Normal(0, sd=t)\n"
        "observed y ~ Normal(a + b @ x + u, sd=s)",
        "param c : real\nparam p : probability\nlatent z ~ Bernoulli(p)\nobserved y ~ Poisson(exp(a + c * z + b @ x))",
        "observed y ~ Poisson(exp(a + b @ x + 0.01 * sum(b[j] * x[j] ^ 2 for j in P)))",
    ],
)
def test_each_step_of_em_is_that_with_plain_columns(lines):
    plain = SOME.join(pd.get_dummies(SOME.site, dtype=float))
    options = {"restarts": 1, "accelerate": False, "max_iter": 3}
    indexed, expected = (
        parsed(COEFFICIENTS + lines).fit(plain, columns={"x": [*terms, "w"], "y": "y"}, **options)
        for terms in (["site"], sorted(set(SOME.site))[1:])
    )
    assert indexed.trace == pytest.approx(expected.trace, abs=1e-7)
    assert indexed.params["b"] == pytest.approx(expected.params["b"], abs=1e-8)


@pytest.mark.parametrize("text", [POISSON, NORMAL])
@pytest.mark.slow
def test_memory_is_not_rows_times_levels(text):
    frame = table(300, 60_000)
    fitted(text, SOME)
    tracemalloc.start()
    try:
        fitted(text, frame).predict(frame, fitted=True)
        assert tracemalloc.get_traced_memory()[1] < 300 * 60_000 * 8 / 3
    finally:
        tracemalloc.stop()
