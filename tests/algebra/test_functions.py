"""The functions of the language and the special functions, against NumPy, SciPy and mpmath."""

import mpmath
import numpy as np
import pytest
import sympy
from helpers.world import parsed
from scipy import special, stats

import emdsl
from emdsl.algebra import functions
from emdsl.algebra.bessel import LogBessel, LogBesselK, LogBesselKSlope
from emdsl.algebra.evaluate import evaluate
from emdsl.algebra.normal import LogHalfIntegral, LogMills, LogPhi, TruncatedMoment
from emdsl.algebra.precision import on_arrays
from emdsl.algebra.symbols import Array

RNG = np.random.default_rng(0)
X, Y = RNG.uniform(0.1, 0.9, (12, 3)).round(1), RNG.normal(size=12)
M = np.array([[0.7, 0.2, 0.1], [0.05, 0.9, 0.05], [0.3, 0.3, 0.4]])
VALUES = {
    "log1p(x[1]) + expm1(x[2])": np.log1p(X[:, 0]) + np.expm1(X[:, 1]),
    "logit(x[1]) * Phi(x[2])": special.logit(X[:, 0]) * stats.norm.cdf(X[:, 1]),
    "log(1 - Phi(30 * x[1]))": stats.norm.logsf(30 * X[:, 0]),
    "log(Phi(-90 * x[1]))": stats.norm.logcdf(-90 * X[:, 0]),
    "min(x[1], 0.5) - max(x[2], x[3])": np.minimum(X[:, 0], 0.5) - X[:, 1:].max(1),
    "(x[1] > 0.5) + 2 * (x[2] <= 0.3) + 4 * (x[3] >= x[1])": (X[:, 0] > 0.5)
    + 2 * (X[:, 1] <= 0.3)
    + 4 * (X[:, 2] >= X[:, 0]),
    "(x[1] == x[2]) - (x[3] != 0.1) - (-x[1] < -0.4)": 1.0 * (X[:, 0] == X[:, 1]) - (X[:, 2] != 0.1) - (X[:, 0] > 0.4),
    "sum(d * x[d]^2 for d in 3)": X**2 @ [1, 2, 3],
    "sum(sum(M[j, d] * x[d] for d in 3)^2 for j in 3)": ((X @ M.T) ** 2).sum(1),
    "sum(x[d] > 0.5 for d in 3)": (X > 0.5).sum(1),
    "prod(x[d] - 0.5 for d in 3) + prod(exp(x[d]) for d in 3)": (X - 0.5).prod(1) + np.exp(X.sum(1)),
    "(transpose(M) @ x)[1]": X @ M[:, 0],
    "det(M - diag(x))": np.linalg.det(M - X[:, None] * np.eye(3)),
    "stationary(M) @ x": X @ np.linalg.matrix_power(M, 500)[0],
}


@pytest.mark.parametrize("formula", VALUES)
def test_values(formula):
    text = f"const M = {M.tolist()}\nparam m : real\ndata x[3]\nobserved y ~ Normal(m + ({formula}), var=1)"
    fit = parsed(text).fit({"x": X, "y": Y + VALUES[formula]})
    assert (fit.params["m"], fit.loglik) == pytest.approx((Y.mean(), stats.norm.logpdf(Y, Y.mean()).sum()))
    assert all(parsed(text).derive().render(style) for style in ("text", "latex", "html"))


def test_a_users_own_names_win():
    lines = ["param Phi : real", "param sum : positive", "data for", "let max = Phi * for"]
    model = parsed("\n".join([*lines, "observed det ~ Normal(max + sum(0 * for for prod in 2), var=sum)"]))
    assert model.fit({"for": X[:, 0], "det": Y}).params["Phi"] == pytest.approx(X[:, 0] @ Y / (X[:, 0] @ X[:, 0]))


@pytest.mark.parametrize(
    "formula, message",
    [
        ("x[1] > m", "a comparison takes data, consts and discrete variables, and m is none"),
        ("max(m, x[1])", "max takes data"),
        ("m * det(x)", "det needs a square matrix, but has a vector"),
        ("m * exp(x[d] for d in D)", "only sum and prod"),
        ("m * prod(x[d] for d in D)", "needs a const size"),
        ("m * (0 < x[1] < 1)", "expected"),
    ],
)
def test_what_cannot_work_says_why(formula, message):
    with pytest.raises(emdsl.Error, match=message):
        emdsl.parse(f"param m : real\ndata x[D]\nobserved y ~ Normal({formula}, var=1)")


WIDE, POSITIVE = [-1e7, -40, -8.5, -7.5, -1, 0.3, 6, 45], [1e-60, 1e-6, 0.3, 7, 150, 1e5, 1e11]
ARGUMENTS = {
    functions.Logistic: [WIDE],
    functions.Softplus: [WIDE],
    functions.Log1mExp: [[-50, -0.8, -0.5, -1e-12]],
    functions.LogGamma: [POSITIVE],
    functions.LogRising: [[*POSITIVE[1:], 1e15], [2.5]],
    functions.PolygammaStep: [[0], POSITIVE[1:], [2.5]],
    LogBessel: [[3], POSITIVE[1:-1]],
    LogBesselK: [[0, -0.4, 3.5, 45, -70, 1e7], POSITIVE],
    LogBesselKSlope: [[0.01, -0.4, 3.5, 45, -70, 1e7], POSITIVE],
    LogPhi: [WIDE],
    LogMills: [WIDE],
    LogHalfIntegral: [WIDE],
    TruncatedMoment: [[2], WIDE],
}


@pytest.mark.parametrize("function", ARGUMENTS)
def test_floats_agree_with_fifty_digits(function):
    grid = [choices if len(choices) > 1 else choices[0] for choices in ARGUMENTS[function]]
    arguments = (
        [np.array(grid[0], float)[:, None], np.array(grid[1])] if function.__name__[:10] == "LogBesselK" else grid
    )
    arguments = [np.array(argument, float) if isinstance(argument, list) else argument for argument in arguments]
    want = on_arrays(function.numerics.digits)(*arguments).astype(float)
    with np.errstate(all="ignore"):
        assert function.numerics.value(*arguments) == pytest.approx(want, rel=1e-8, abs=1e-12)


@pytest.mark.parametrize("order, x", [(0.3, 0.01), (-4.5, 3), (20, 100)])
def test_the_bessel_functions_digits_against_mpmath(order, x):
    digits = on_arrays(LogBesselK.numerics.digits)(order, x)
    assert float(digits) == pytest.approx(float(mpmath.log(mpmath.besselk(order, x))) + x, rel=1e-13)


@pytest.mark.parametrize(
    "function",
    [LogPhi, LogMills, functions.Softplus, lambda x: TruncatedMoment(2, x)],
)
def test_derivatives_and_written_forms(function):
    array, points = Array("x", "param"), np.array([-3, -0.5, 0.7, 4])
    expr = function(array[()])
    slope = (evaluate(expr, {array: points + 1e-6}) - evaluate(expr, {array: points - 1e-6})) / 2e-6
    assert evaluate(expr.fdiff(len(expr.args)), {array: points}) == pytest.approx(slope, rel=1e-6)
    written = expr if expr.spelling else sympy.S.Zero + expr.written_out()
    assert evaluate(written, {array: points}) == pytest.approx(evaluate(expr, {array: points}))


def kinds_of(function):
    return [kind for subclass in function.__subclasses__() for kind in (subclass, *kinds_of(subclass))]


DIFFERENTIABLE = [kind for kind in kinds_of(functions.Special) if {"fdiff", "numerics"} <= {*vars(kind)}]
DIFFERENTIABLE.remove(functions.Signum)  # it has a `Kink` on purpose
POINTS = {functions.Log1mExp: [-0.4], functions.PolygammaStep: [0, 1.3, 0.6]}
POINTS |= dict.fromkeys([functions.LogAddExp, functions.LogPower, functions.LogRising], (2, 1.3))


@pytest.mark.parametrize("function", DIFFERENTIABLE)
def test_each_special_function_has_its_derivative_by_each_argument_but_an_order(function):
    point = POINTS.get(function, [2, 1.3] if function.has_order else [0.4])
    numbers = {Array(name, "param"): number for name, number in zip("abc", point)}
    expr = function(*(array[()] for array in numbers))
    for at, array in list(enumerate(numbers, 1))[function.has_order :]:
        up, down = (evaluate(expr, numbers | {array: numbers[array] + step}) for step in (1e-6, -1e-6))
        assert evaluate(expr.fdiff(at), numbers) == pytest.approx((up - down) / 2e-6, rel=1e-6)


def test_the_determinant_of_a_slice_across_covariances_may_be_negative():
    text = "param S[2, 2, 2] : covariance\nlet M[k in 2, d in 2] = S[k, d, 1]\nobserved y ~ Normal(det(M), sd=1)"
    params = {"S": [[[1, 0], [0, 1]], [[2, -1], [-1, 1]]]}  # M is [[1, 0], [2, -1]]
    assert emdsl.parse(text).sample(params, 4000, seed=0)["y"].mean() == pytest.approx(-1, abs=0.06)


def test_zero_to_the_power_zero_is_one():
    text = "const Q = [1, 0]\nparam p : probability\nparam b : real\nlatent z ~ Bernoulli(p)\nobserved v[j in 2] ~ "
    v = RNG.normal(3 * np.c_[RNG.random(60) < 0.5, np.ones(60)])
    fit = parsed(text + "Normal(b * z^Q[j], sd=1)").fit(v)
    p, b = fit.params.values()
    rows = (p * stats.norm.pdf(v[:, 0], b) + (1 - p) * stats.norm.pdf(v[:, 0])) * stats.norm.pdf(v[:, 1], b)
    assert fit.loglik == pytest.approx(np.log(rows).sum())


def test_a_stationary_start_where_nobody_ever_moves():
    text = "param A[2, 2] : simplex\nparam l[2] : positive\n"
    text += "latent z per g ~ Markov(stationary(A), A)\nobserved y ~ Poisson(l[z])"
    g = np.repeat(np.arange(40), 5)
    y = np.random.default_rng(0).poisson(np.where(g % 2, 2, 40))
    want = 40 * np.log(0.5) + sum(
        stats.poisson.logpmf(counts, counts.mean()).sum() for counts in (y[g % 2 == 0], y[g % 2 == 1])
    )
    assert parsed(text).fit({"y": y, "g": g}, restarts=3).loglik == pytest.approx(want, abs=1e-3)


def test_a_comparison_of_labels_says_that_it_counts_levels():
    model = parsed("param b : real\ndata r in R\nobserved y ~ Normal(b * (r == 2), var=1)")
    assert "numbers of its levels, 1 to 3" in model.fit({"r": [0, 1, 2] * 4, "y": Y}).warnings[0]
    assert not model.fit({"r": [1, 2, 3] * 4, "y": Y}).warnings


def test_a_matrix_is_found_by_its_exact_name():
    fit = parsed("param b[P] : real\ndata X[P]\nobserved y ~ Normal(b @ X, var=1)").fit({"X": X, "x": Y, "y": Y})
    assert fit.params["b"] == pytest.approx(np.linalg.lstsq(X, Y)[0])
