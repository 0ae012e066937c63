"""A column's origin changes only what it should. The fit of the column near zero, moved by hand, is the oracle."""

import numpy as np
import pytest
from helpers.sweeps import examples
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import emdsl
from emdsl.data import binding

RNG = np.random.default_rng(0)
GROUP, X = np.arange(240) // 6, RNG.integers(-8, 9, 240) / 4
NOISE = np.round(64 * RNG.normal(size=240)) / 64  # so that a shift does not round it
COUNTS = RNG.poisson(np.exp(0.5 * X))
POISSON = "param a : real\nparam b : real\ndata x\nobserved y ~ Poisson(exp(a + b * x))\nlet rate = a + 2 * b"
SLOPES = """
    param m[2] : real
    param G[2, 2] : covariance
    param v : positive
    data x
    latent u[2] per g ~ MvNormal(m, G)
    observed y ~ Normal(u[1] + u[2] * x, var=v)
"""
SLOPED = {"g": GROUP, "y": RNG.normal(size=40)[GROUP] + RNG.normal(1, 1, 40)[GROUP] * X + NOISE}


@examples(8)
@given(st.integers(3, 12), st.sampled_from([-1, 1]))
def test_a_covariate_far_from_zero_moves_the_intercept_alone(digits, sign):
    origin, model = sign * 10.0**digits, emdsl.parse(POISSON)
    near, far = (model.fit({"x": X + shift, "y": COUNTS}, se=True) for shift in (0, origin))
    move = np.array([[1, -origin], [0, 1]])
    assert (far.loglik, far.n_params, far.warnings) == (approx(near.loglik, abs=1e-7), 2, [])
    assert [*far.params.values()] == approx(move @ [*near.params.values()], rel=1e-6)
    assert far.vcov == approx(move @ near.vcov @ move.T, rel=1e-4)
    assert far.derived["rate"] == approx(far.params["a"] + 2 * far.params["b"])


def test_so_it_does_when_the_rows_are_streamed(tmp_path, monkeypatch):
    monkeypatch.setattr(binding, "MAX_CELLS_IN_MEMORY", 10)
    np.savetxt(tmp_path / "far.csv", np.c_[X + 1e12, COUNTS], "%.2f", ",", header="x,y", comments="")
    near, far = (emdsl.parse(POISSON).fit(data) for data in ({"x": X, "y": COUNTS}, tmp_path / "far.csv"))
    assert (far.loglik, far.params["b"]) == approx((near.loglik, near.params["b"]), abs=1e-6)


def test_a_start_and_a_bootstrap_are_in_the_tables_terms():
    model, table = emdsl.parse(POISSON), {"x": X + 2000, "y": COUNTS}
    fit = model.fit(table, init={"a": -1000, "b": 0.5}, restarts=1, bootstrap=20)
    assert fit._record.iterates[0]["a"] == approx(-1000)
    assert fit.intervals["a"][0] < fit.params["a"] < fit.intervals["a"][1] < -500


@pytest.mark.filterwarnings("ignore:some means have no standard error")
@pytest.mark.parametrize("origin", [2015, 2e5])
def test_random_slopes_on_calendar_time_shear_the_covariance(origin):
    near, far = (emdsl.parse(SLOPES).fit(SLOPED | {"x": X + shift}, se=True) for shift in (0, origin))
    move = np.array([[1, -origin], [0, 1]])
    assert (far.loglik, far.warnings) == (approx(near.loglik, abs=1e-6), [])
    assert far.params["G"] == approx(move @ near.params["G"] @ move.T, rel=1e-4)
    assert far.se["G"][1, 1] == approx(near.se["G"][1, 1], rel=1e-3)
    here, there = (fit.predict(SLOPED | {"x": X + shift}, fitted=True) for fit, shift in ((near, 0), (far, origin)))
    assert there["y_mean"] == approx(here["y_mean"], abs=1e-3)
    # The estimates of G are so nearly collinear at 2015 that their covariance matrix keeps only two digits of this.
    assert there["y_mean_se"] == approx(here["y_mean_se"] if origin < 1e4 else np.nan * X, rel=0.05, nan_ok=True)


def test_a_covariance_that_cannot_be_written_so_far_out_is_refused():
    with pytest.raises(emdsl.Error, match="the values of 'x' lie .* from zero.*Subtract"):
        emdsl.parse(SLOPES).fit(SLOPED | {"x": X + 1e10})


@pytest.mark.parametrize(
    ("name", "changed"), [("noisy_autoregression", "mu"), ("switching_autoregression", "mu"), ("student_t_1d", "mu")]
)
@pytest.mark.slow
def test_an_outcome_far_from_zero_moves_its_mean_alone(name, changed):
    y = np.convolve(NOISE, [1, 0.75, 0.5, 0.25], "valid") + NOISE[::-1][3:]
    near, far = (emdsl.load(name).fit(y + shift, restarts=1) for shift in (0, 1e9))
    assert far.loglik == approx(near.loglik, abs=1e-5)
    assert far.params[changed] - 1e9 == approx(near.params[changed], abs=2e-3)


@pytest.mark.parametrize(
    ("mean", "design"),
    [
        ("a + b * (x - 5000)", np.c_[np.ones(240), X]),
        ("a * x + b * (x > 5000)", np.c_[X + 5000, X > 0]),
        ("a + b * x * (x > 5000)", np.c_[np.ones(240), (X + 5000) * (X > 0)]),
        ("a + b * log(x)", np.c_[np.ones(240), np.log(X + 5000)]),
    ],
)
def test_a_model_that_depends_on_the_origin_keeps_it(mean, design):
    text = f"param a : real\nparam b : real\ndata x\nobserved y ~ Normal({mean}, sd=1)"
    fit = emdsl.parse(text).fit({"x": X + 5000, "y": X + NOISE})
    assert [*fit.params.values()] == approx(np.linalg.lstsq(design, X + NOISE)[0], rel=1e-5)


@pytest.mark.parametrize(
    ("lines", "mean", "near", "far"),
    [
        ("data X[P] from x*g\nparam b[P] : real", "b @ X", 1e5, 2e7),
        ("data x\nparam b[2] : real", "b[1] * x + b[2] * x^2", 1e4, 2e6),
        ("data x\nparam b[3] : real", "b[1] * x + b[2] * x^2 + b[3] * x^3", 100, 2e4),
    ],
)
def test_products_and_powers_of_a_far_column_are_right_or_refused(lines, mean, near, far):
    model = emdsl.parse(f"{lines}\nparam a : real\nparam s : positive\nobserved y ~ Normal(a + {mean}, sd=s)")
    table = {"g": GROUP % 2, "y": X**3 + X * (GROUP % 2) + NOISE}
    assert model.fit(table | {"x": X + near}).loglik == approx(model.fit(table | {"x": X}).loglik, abs=1e-4)
    with pytest.raises(emdsl.Error, match="the values of 'x' lie .* from zero"):
        model.fit(table | {"x": X + far})


def test_columns_that_truly_depend_on_each_other_are_not_blamed_on_the_year():
    text = "param a : real\nparam b[3] : real\ndata x[3]\nobserved y ~ Normal(a + b @ x, sd=1)"
    assert emdsl.parse(text).fit({"x": np.c_[2000 + X, GROUP, 2000 + X - GROUP], "y": NOISE}).n_params == 3


def test_the_error_of_a_mean_far_from_zero_keeps_its_digits():
    text = "param m : real\nparam s : positive\nobserved y ~ Normal(m, sd=s)"
    assert emdsl.parse(text).fit(NOISE + 1e12, se=True).se["m"] == approx(NOISE.std() / np.sqrt(240), rel=0.01)


def test_values_far_from_zero_are_not_all_near_their_limit():
    text = "param m : real\nobserved y ~ Censored(Normal(m, sd=1), lower=1e9)"
    assert not emdsl.parse(text).fit(np.maximum(NOISE, 0) + 1e9).warnings


@pytest.mark.slow
def test_ordered_intercepts_with_slopes_of_their_own_stay_at_the_tables_origin():
    text = """
        param a[2] : ordered
        param b[2] : real
        data x
        latent z ~ Categorical([0.5, 0.5])
        observed y ~ Normal(a[z] + b[z] * x, sd=1)
    """
    table = {"x": X + 500, "y": (GROUP % 2) * (5 + X) + NOISE}
    fits = (emdsl.parse(text.replace("ordered", domain)).fit(table) for domain in ("ordered", "real"))
    assert next(fits).loglik == approx(next(fits).loglik, abs=1e-4)


@pytest.mark.parametrize("origin", [2000, 1e6])
def test_an_intercept_keeps_its_error_beside_columns_that_trade_off(origin):
    text = "param a : real\nparam b[3] : real\ndata x[3]\nobserved y ~ Normal(a + b @ x, sd=1)"
    fit = emdsl.parse(text).fit({"x": np.c_[origin + X, GROUP, 2 * GROUP], "y": NOISE}, se=True)
    design, at_zero = np.c_[np.ones(240), X, GROUP], np.array([1, -origin, 0])
    assert fit.se["a"] == approx(np.sqrt(at_zero @ np.linalg.solve(design.T @ design, at_zero)), rel=1e-3)


def test_outcomes_that_the_year_separates_are_called_so():
    text = "param a : real\nparam b : real\ndata x\nobserved y ~ Bernoulli(logistic(a + b * x))"
    assert "b runs to infinity" in emdsl.parse(text).fit({"x": 2000 + X, "y": 1 * (X > 0)}).warnings[0]


def test_random_slopes_at_two_levels_take_dates_as_numbers():
    model = emdsl.parse("""
        param m[2] : real
        param G[2, 2] : covariance
        param H[2, 2] : covariance
        param v : positive
        data x
        latent s[2] per school ~ MvNormal(m, H)
        latent u[2] per g ~ MvNormal([0, 0], G)
        observed y ~ Normal(s[1] + u[1] + (s[2] + u[2]) * x, var=v)
    """)
    school, (level, slope) = GROUP // 4, np.random.default_rng(1).normal(0, 2, (2, 10))
    table = {"g": GROUP, "school": school, "y": SLOPED["y"] + level[school] + slope[school] * X}
    near, far = (model.fit(table | {"x": X + origin}) for origin in (0, 20_000))
    assert far.loglik == approx(near.loglik, abs=1e-5)
    shear = np.array([[1, 20_000], [0, 1]])
    assert shear @ far.params["H"] @ shear.T == approx(near.params["H"], abs=1e-2)
