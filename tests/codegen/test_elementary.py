"""The compiled functions of single numbers, against mpmath and against the NumPy kernels that they are traced from."""

import functools
import inspect

import mpmath
import numpy as np
import pytest
from scipy import special

from emdsl.algebra import functions
from emdsl.algebra.normal import LogHalfIntegral, LogMills, LogNormalDensity, TruncatedMoment
from emdsl.algebra.tails import ExponentialMean
from emdsl.codegen.llvm.drafts import Draft, Values
from emdsl.codegen.llvm.functions import applied
from emdsl.codegen.llvm.loops import Array
from emdsl.codegen.llvm.machine import Runner
from emdsl.codegen.llvm.scalars import Constant

RNG = np.random.default_rng(0)
EDGES = [0.0, -0.0, 1.0, -1.0, 2.0, -2.0, 0.5, 5e-324, 1e-310, 1e-300, 1e300, -1e300, np.inf, -np.inf, np.nan]
EDGES += [709.7, 709.8, -708.5, -740.0, -746.0, 8.0, -0.5]


def compiled(function, *arrays):
    draft = Draft()
    cells = [draft.input([], has_rows=True)[()] for _ in arrays]
    draft.deliver(Values((), lambda: function(*cells)))
    return Runner(draft.routine())(arrays, len(arrays[0]))[0]


def decades(low, high):
    return 10 ** RNG.uniform(low, high, 150)


def signed(*parts):
    return np.concatenate(parts) * RNG.choice([-1, 1], sum(map(len, parts)))


# The function, its exact value, its arguments, and the size below which its error is absolute.
CASES = {
    "exp": (np.exp, mpmath.exp, signed(decades(-18, 2.84), RNG.uniform(0, 5, 150)), 0),
    "expm1": (np.expm1, mpmath.expm1, signed(decades(-300, 0), decades(-2, 2.5)), 0),
    "log": (np.log, mpmath.log, np.r_[decades(-320, 308), 1 + signed(decades(-16, -0.1)), decades(-1, 1)], 0),
    "log1p": (np.log1p, mpmath.log1p, np.r_[signed(decades(-300, 0), decades(-3, 0)), decades(0, 300)], 0),
    "sin": (np.sin, mpmath.sin, signed(decades(-300, 0), decades(-1, 8), np.pi / 2 * np.arange(1, 3e5, 4001)), 0),
    "cos": (np.cos, mpmath.cos, signed(decades(-300, 0), decades(-1, 8), np.pi / 2 * np.arange(1, 3e5, 4001)), 0),
    "expit": (special.expit, lambda x: 1 / (1 + mpmath.exp(-x)), signed(decades(-3, 2.8)), 0),
    "gammaln": (
        special.gammaln,
        lambda x: mpmath.loggamma(x).real,
        np.r_[decades(-300, 300), decades(-1, 2), -decades(-3, 2), np.arange(1.0, 40)],
        6,
    ),
    "digamma": (special.digamma, mpmath.digamma, np.r_[decades(-200, 200), decades(-1, 2), -decades(-3, 2)], 3),
    "trigamma": (
        functools.partial(special.zeta, 2),
        lambda x: mpmath.polygamma(1, x),
        np.r_[decades(-100, 100), decades(-1, 2), -decades(-3, 1)],
        0,
    ),
    "erfcx": (special.erfcx, lambda x: mpmath.erfc(x) * mpmath.exp(x * x), np.r_[decades(-5, 8), -decades(-3, 0)], 0),
    "log_ndtr": (special.log_ndtr, lambda x: mpmath.log(mpmath.ncdf(x)), signed(decades(-3, 5), decades(-1, 1)), 1),
}


@pytest.mark.parametrize("name", CASES)
def test_a_function_is_right_to_its_last_digits(name):
    function, exact, x, floor = CASES[name]
    with mpmath.workdps(60):
        expected = np.array([float(exact(mpmath.mpf(point))) for point in x])
    assert (np.abs(compiled(function, x) - expected) / np.maximum(np.abs(expected), floor + 1e-300)).max() < 2e-15


@pytest.mark.parametrize("name", CASES)
def test_a_function_has_scipys_value_at_the_edges(name):
    function, x = CASES[name][0], np.array(EDGES)
    if name in ("gammaln", "trigamma"):  # SciPy gives up on these, where the exact value is a float
        x = x[~((x > 0) & (x < 1e-305) | (x < 0) & (name == "trigamma") | (x == -np.inf))]
    x = x[(x != 0) | ~np.signbit(x) | (name != "digamma")]  # at a pole, a zero's sign means nothing here
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(compiled(function, x), function(x), rtol=1e-12, atol=1e-300)


def test_powers_of_any_base():
    base, exponent = (grid.ravel() for grid in np.meshgrid([*EDGES, *decades(-3, 3)], [*EDGES, 3.0, -3.0, 2.7]))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(compiled(np.power, base, exponent), base**exponent, rtol=2e-13)
        for whole in (-5.0, -1.0, 2.0, 7.0, 16.0, 40.0):
            actual = compiled(lambda x, whole=whole: x**whole, base)
            np.testing.assert_allclose(actual, base**whole, rtol=2e-13, atol=1e-300)


TRACED = {
    functions.Log: 1,
    functions.Log1m: 1,
    functions.Log1mExp: 1,
    functions.Softplus: 1,
    functions.LogAddExp: 3,
    functions.LogPower: 2,
    functions.LogRising: 2,
    LogMills: 1,
    LogNormalDensity: 1,
    LogHalfIntegral: 1,
    ExponentialMean: 1,
    functions.Signum: 1,
    functions.Larger: 2,
    functions.Smaller: 2,
    functions.Bounded: 2,
    functions.Finite: 1,
    functions.Weighed: 2,
    functions.AboveZero: 1,
    (functions.PolygammaStep, 0): 2,
    (functions.PolygammaStep, 1): 2,
    (functions.Polygamma, 1): 1,
    (TruncatedMoment, 2): 1,
}


@pytest.mark.parametrize("key", TRACED, ids=str)
def test_a_traced_kernel_gives_what_it_gives_on_arrays(key):
    function, *order = key if isinstance(key, tuple) else (key,)
    is_gamma = function in (functions.LogRising, functions.PolygammaStep, functions.Polygamma)
    values = [*decades(-3, 12)[:25], 99.0, 101.0]
    values += [] if is_gamma else [*-decades(-3, 3)[:15], 0.0, 1.0, -709.0, np.inf, -np.inf, np.nan]
    arrays = [grid.ravel() for grid in np.meshgrid(*[values] * TRACED[key])]
    actual = compiled(lambda *cells: applied(function, [*map(Constant, order), *cells]), *arrays)
    with np.errstate(all="ignore"):
        expected = (function.numerics.kernel or function.numerics.value)(*order, *arrays)
    np.testing.assert_allclose(actual, expected, rtol=1e-10, atol=3e-13)


def test_every_other_kernel_says_that_it_has_no_formula():
    tested = {key[0] if isinstance(key, tuple) else key for key in TRACED}
    every = {*functions.Special.__subclasses__(), *functions.Guard.__subclasses__()} - {functions.Guard}
    for function in (
        untested for untested in every - tested if hasattr(untested, "numerics")
    ):  # the others are made for each law
        kernel = function.numerics.kernel or function.numerics.value
        if getattr(kernel, "__module__", "") == "emdsl.numerics.functions":
            with pytest.raises(TypeError, match="__array_function__|__array_ufunc__"):
                applied(function, [Array(())[()] for _ in inspect.signature(kernel).parameters])
