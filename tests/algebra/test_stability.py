"""Densities and their slopes where plain floating point cancels, underflows or meets 0 / 0, against mpmath."""

import mpmath
import numpy as np
import pytest
import sympy
from helpers.world import parsed
from mpmath import exp, log, loggamma, mpf
from scipy import optimize, stats

from emdsl.algebra.bessel import LogBessel
from emdsl.algebra.calculus import derivative
from emdsl.algebra.differences import paired
from emdsl.algebra.evaluate import evaluate
from emdsl.algebra.functions import Log, LogGamma, Logistic, LogRising
from emdsl.algebra.identities import tidy
from emdsl.algebra.stability import stable
from emdsl.algebra.symbols import Array
from emdsl.numerics.functions import log_bessel, polygamma_step
from emdsl.rows.blocks import Block


def emitted(text, params, columns, module="printed"):
    """The log-likelihood and its gradient."""
    module = getattr(parsed(text)._compiler.given(()), module)
    rows = Block(
        cells={name: np.array(column, float) for name, column in columns.items()}, weight=np.ones(len(columns["y"]))
    )
    params = {name: np.array(value, float) for name, value in params.items()}
    with np.errstate(all="ignore"):
        block = module.e_step(params, {})
        sums = block(rows)

        def sweep(function, *more):
            return getattr(module, function.__name__)(rows, block(rows, False), {}, *more)

        score = module.score(params, sums, {}, sweep)
    return sums["loglik"], score


def model(domains, law, *more):
    params = (f"param {part.replace(':', ' : ')}" for part in domains.split())
    return "\n".join([*params, *more, f"observed y ~ {law}"])


def users_law(arguments, support, density):
    return f"distribution Own(y | {arguments}) on {support}\n    {density}"


def negative_binomial(y, m, r):
    return loggamma(y + r) - loggamma(r) - loggamma(y + 1) + r * log(r / (r + m)) + y * log(m / (r + m))


def bernoulli(y, p):
    return log(p if y else 1 - p)


def poisson(y, rate):
    return log(rate**y * exp(-rate)) - loggamma(y + 1)


def logistic(x):
    return 1 / (1 + exp(-x))


def abundance(y, q, r):
    def binomial(k, n, p):
        return mpmath.binomial(n, k) * p**k * (1 - p) ** (n - k)

    return log(sum(binomial(n, 15, q) * binomial(y, 8, 1 - (1 - r) ** n) for n in range(16)))


GAMMAS = "logpdf lgamma(y + r) - lgamma(r) - lgamma(y + 1)"
AS_RATIOS = f"{GAMMAS} + r * log(r / (r + m)) + y * log(m / (r + m))"
AS_LOGS = f"{GAMMAS} + r * log(r) + y * log(m) - (r + y) * log(r + m)"
TRUNCATED = model(
    "m:positive r:positive", "Own(m, r)", users_law("m, r", "counts(1, inf)", f"{AS_RATIOS} - log(1 - (r / (r + m))^r)")
)
COUNTS, DOSES = {"y": [1, 2, 5]}, {"x": [0, 1, 3], "y": [0, 1, 4]}

# The model, its log-density for mpmath, the parameters, and the rows.
CASES = {
    "negative binomial near the Poisson": (
        model("m:positive r:positive", "Own(m, r)", users_law("m, r", "counts", AS_RATIOS)),
        negative_binomial, {"m": 2, "r": 1e16}, COUNTS,
    ),
    "the same as a sum of logs": (
        model("m:positive r:positive", "Own(m, r)", users_law("m, r", "counts", AS_LOGS)),
        negative_binomial, {"m": 2, "r": 1e16}, COUNTS,
    ),
    "the same with log links": (
        model("a:real b:real", "Own(exp(a), exp(b))", users_law("m, r", "counts", AS_RATIOS)),
        lambda y, a, b: negative_binomial(y, exp(a), exp(b)), {"a": 1, "b": 40}, COUNTS,
    ),
    "the same by its dispersion": (
        model("m:positive d:positive", "Own(m, 1 / d)", users_law("m, r", "counts", AS_RATIOS)),
        lambda y, m, d: negative_binomial(y, m, 1 / d), {"m": 2, "d": 1e-16}, COUNTS,
    ),
    **{
        f"truncated at {m}, {r}": (
            TRUNCATED, lambda y, m, r: negative_binomial(y, m, r) - log(1 - (r / (r + m)) ** r),
            {"m": m, "r": r}, COUNTS,
        )
        for m, r in [(1e-20, 2), (2, 1e-20), (2, 1e18)]
    },
    "Lomax near the exponential": (
        model("a:positive s:positive", "Own(a, s)", users_law("a, s", "positive", "pdf a * s^a / (s + y)^(a + 1)")),
        lambda y, a, s: log(a) + a * log(s) - (a + 1) * log(s + y), {"a": 1e16, "s": 3e16}, COUNTS,
    ),
    "complementary log-log": (
        model("b:real", "Bernoulli(1 - exp(-exp(b * x)))", "data x"),
        lambda x, y, b: bernoulli(y, 1 - exp(-exp(b * x))), {"b": -50}, {"x": [1, 1, -0.1], "y": [1, 0, 0]},
    ),
    "one minus a logistic": (
        model("b:real", "Poisson(1 - logistic(b * x))", "data x"),
        lambda x, y, b: poisson(y, 1 - logistic(b * x)), {"b": 30}, DOSES,
    ),
    "a logistic written out": (
        model("b:real", "Bernoulli(1 / (1 + exp(-b * x)))", "data x"),
        lambda x, y, b: bernoulli(y, logistic(b * x)), {"b": 60}, {"x": [1, -20], "y": [0, 1]},
    ),
    "a difference of logistics": (
        model("b:real", "Categorical([logistic(b), logistic(b + 1) - logistic(b), 1 - logistic(b + 1)])"),
        lambda y, b: log(logistic(b + 1) - logistic(b)), {"b": 50}, {"y": [2]},
    ),
    "a sum of exponentials": (
        model("a:positive", "Own(a)", users_law("a", "positive", "pdf a * exp(-a * y) / 2 + a * exp(-2 * a * y)")),
        lambda y, a: log(a * exp(-a * y) / 2 + a * exp(-2 * a * y)), {"a": 900}, COUNTS,
    ),
    "a rare event in many tries": (
        model("p:probability", "Bernoulli(1 - (1 - p)^x)", "data x"),
        lambda x, y, p: bernoulli(y, 1 - (1 - p) ** x), {"p": 1e-18}, {"x": [0, 5, 1e17], "y": [0, 1, 0]},
    ),
    "no animals to detect": (
        model("q:probability r:probability", "Binomial(8, 1 - (1 - r)^N)", "latent N ~ Binomial(15, q)"),
        abundance, {"q": 0.2, "r": 0.3}, {"y": [0, 3, 8]},
    ),
    "a Hill curve at dose zero": (
        model("c:positive h:positive", "Normal(1 / (1 + (c / x)^h), sd=1)", "data x"),
        lambda x, y, c, h: log(mpmath.npdf(y, x**h / (x**h + c**h))), {"c": 2, "h": 0.7}, DOSES,
    ),
    "the same the other way up": (
        model("c:positive h:positive", "Poisson(x^h / (x^h + c^h))", "data x"),
        lambda x, y, c, h: poisson(y, x**h / (x**h + c**h)), {"c": 2, "h": 0.7}, DOSES,
    ),
    "growth from time zero": (
        model("k:positive p:positive", "Normal((1 - exp(-k * x))^p, sd=1)", "data x"),
        lambda x, y, k, p: log(mpmath.npdf(y, (1 - exp(-k * x)) ** p)), {"k": 2, "p": 0.4}, DOSES,
    ),
    "a root at zero": (
        model("k:positive", "Normal(sqrt(k * x + k^2 * x^2), sd=1)", "data x"),
        lambda x, y, k: log(mpmath.npdf(y, mpmath.sqrt(k * x + k**2 * x**2))), {"k": 2}, DOSES,
    ),
    "a class that overflows where it has no weight": (
        model("b:real", "Poisson(exp([0, b * x][z]))", "data x", "latent z ~ Categorical([1/2, 1/2])"),
        lambda x, y, b: log((exp(poisson(y, 1)) + (exp(poisson(y, exp(b * x))) if x < 9 else 0)) / 2),
        {"b": 1}, {"x": [1, 900], "y": [2, 1]},
    ),
}  # fmt: skip


@pytest.mark.parametrize("module", ["printed", "fused"])
@pytest.mark.parametrize("name", CASES)
def test_value_and_slope_keep_their_digits(name, module):
    text, density, params, columns = CASES[name]
    loglik, score = emitted(text, params, columns, module)

    def exact(**changed):
        rows = (dict(zip(columns, map(mpf, row))) for row in zip(*columns.values()))
        return sum(density(**row, **{key: mpf(value) for key, value in (params | changed).items()}) for row in rows)

    with mpmath.workdps(150):
        assert loglik == pytest.approx(float(exact()), rel=1e-11)
        for key, value in params.items():
            by_log = (exact(**{key: value * (1 + mpf("1e-40"))}) - exact()) * 10**40
            assert score[key] * value == pytest.approx(float(by_log), rel=1e-9, abs=1e-11), key


@pytest.mark.parametrize("a", [-745.2, -800, -1e5])
def test_an_underflow_is_no_gain(a):
    text = model(
        "a:real", "Own(exp(a))", users_law("m", "counts(1, inf)", "pdf m^y * exp(-m - lgamma(y + 1)) / (1 - exp(-m))")
    )
    assert not emitted(text, {"a": a}, {"y": [1]})[0] > 1e-9


def test_a_cancelled_zero_is_no_gain():
    text = model(
        "s:interval(0,1)", "Own(s)", users_law("s", "interval(0, 1)", "logpdf log(sin(s * y) * s) - log(1 - cos(s))")
    )
    assert not np.isfinite(emitted(text, {"s": 1e-9}, {"y": [0.5]})[0])


def test_a_class_that_overflows_does_not_stop_newton():
    text, _, params, columns = CASES["a class that overflows where it has no weight"]
    fit = parsed(text).fit(columns, init=params, restarts=1)
    assert fit.params["b"] == pytest.approx(np.log(2), abs=1e-4)


@pytest.mark.parametrize("order", [0, 0.5, 3, 30, 60, 200, 5000])
def test_log_bessel_at_every_order(order):
    for x in [1e-200, 1e-9, 9e-4, 1.1e-3, 1, 150, 3000, 2e8]:
        with np.errstate(all="ignore"), mpmath.workdps(30):
            want = float(log(mpmath.besseli(order, x)))
            assert log_bessel(np.float64(order), np.float64(x)) == pytest.approx(want, rel=1e-12, abs=1e-14), x
        assert evaluate(LogBessel(order, x), {}) == pytest.approx(want, rel=1e-12, abs=1e-14)


@pytest.mark.parametrize("a", [0.1, 99.0, 101.0, 1e6, 1e15])
def test_log_rising_and_its_derivatives(a):
    with mpmath.workdps(60):
        assert evaluate(LogRising(a, 2.5), {}) == pytest.approx(float(log(mpmath.rf(a, 2.5))), rel=1e-12)
        for order in (0, 1):
            want = float(mpmath.psi(order, mpf(a) + 2.5) - mpmath.psi(order, a))
            assert polygamma_step(order, np.float64(a), 2.5) == pytest.approx(want, rel=1e-12, abs=0)


A, B, X = Array("a", "param", 0)[()], Array("b", "param", 0)[()], Array("x", "data", 0)[()]


def random_positive(rng, depth):
    """An expression that is positive, made of the shapes that the rewrites look for."""
    if not depth:
        return [A, B, X][rng.integers(3)]
    u, v = random_positive(rng, depth - 1), random_positive(rng, rng.integers(depth))
    shapes = [
        u + v,
        u * v,
        u / (u + v),
        1 - u / (u + v),
        1 - sympy.exp(-u),
        2 * sympy.exp(u / (1 + u)) - 2,
        1 - (u / (u + v)) ** B,
        (1 + u) ** -A,
        1 + sympy.exp(-u),
        u * sympy.exp(-v) + sympy.exp(-u),
        sympy.exp(-u) - sympy.exp(-u - v),
        1 - Logistic(u - v),
        Logistic(u + v) - Logistic(u),
    ]
    return shapes[rng.integers(len(shapes))]


@pytest.mark.parametrize("seed", range(80))
def test_rewrites_keep_the_value_and_the_slope(seed):
    rng = np.random.default_rng(seed)
    u, v, step = random_positive(rng, 2), random_positive(rng, 1), [X, 1, 3][seed % 3]
    plain = A * Log(u / (u + v)) + Log(u) + v + LogGamma(v + step) - LogGamma(v)
    rewritten = stable(paired(tidy(plain)))
    values = {ref.array: rng.uniform(0.5, 1.5, ()) for ref in (A, B, X)}
    assert evaluate(rewritten, values) == pytest.approx(evaluate(plain, values), rel=1e-9)
    up, down = (evaluate(plain, values | {A.array: values[A.array] + change}) for change in (1e-6, -1e-6))
    slope = derivative(rewritten, [A.array], lambda ref: sympy.S.One)
    assert evaluate(slope, values) == pytest.approx((up - down) / 2e-6, rel=1e-6, abs=1e-7)


@pytest.mark.parametrize("most", [3, 12])
@pytest.mark.parametrize("law", ["Normal(3 * N, var=a * N)", "Gamma(a * N, rate=1)"])
def test_a_class_whose_term_is_undefined_has_no_say(law, most):
    y, counts = np.array([2.0, 4.5, 7, 1.5, 9, 3]), np.arange(1, most + 1)[:, None]

    def minus_loglik(a):
        given = stats.norm(3 * counts, np.sqrt(a * counts)) if law.startswith("Normal") else stats.gamma(a * counts)
        return -np.log((stats.binom.pmf(counts, most, 0.3) * given.pdf(y)).sum(0)).sum()

    best = optimize.minimize_scalar(minus_loglik, bounds=(0.3, 9), method="bounded")
    text = model("a:positive", law, f"latent N ~ Binomial({most}, 0.3)")
    fit = parsed(text).fit({"y": y}, init={"a": 1.2 * best.x}, restarts=1)
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-6)
    assert "nan" not in str(parsed(text).derive())
