"""Two arithmetics for checking emitted code, which share nothing with its kernels.

In both, log(0) is minus infinity, zero times infinity is zero, and what has no real value is NaN.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import mpmath
import numpy as np
import sympy
from scipy import special
from sympy import Expr

from emdsl.algebra import nodes
from emdsl.algebra.arithmetic import FLOATS, STRUCTURE, Arithmetic

mp = mpmath.mp.clone()  # so that nobody else's precision changes
mp.dps = 50
FAR = 10**18  # beyond exp(FAR), mpmath would spend its time on the digits of an exponent


def _each(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of numbers as one of arrays."""

    def real(*arguments: Any) -> Any:
        try:
            result = function(*map(mp.mpf, arguments))
        except (ValueError, ZeroDivisionError, OverflowError, mp.NoConvergence):
            return mp.nan
        return mp.nan if isinstance(result, mp.mpc) else result

    return lambda *arrays: np.frompyfunc(real, len(arrays), 1)(*arrays)


def _times(left: Any, right: Any) -> Any:
    product = left * right
    if not np.any(product != product):
        return product
    vanishes = ((left == 0) & (abs(right) == np.inf)) | ((right == 0) & (abs(left) == np.inf))
    return np.where(vanishes, 0.0, product)


def _exp(x: Any) -> Any:
    if abs(x) > FAR:
        return mp.inf if x > 0 else mp.zero
    return mp.exp(x)


def _power(base: Any, power: Any) -> Any:
    if not base and power < 0:
        return mp.inf
    return _exp(power * mp.log(base)) if abs(power) > FAR and base > 0 else base**power


def _log_gamma(x: Any) -> Any:
    if x > 0:
        return mp.loggamma(x)
    return mp.inf if mp.isint(x) else mp.re(mp.loggamma(x))


def _log_rising(a: Any, step: Any) -> Any:
    with mp.extraprec(int(mp.mag(a)) if 1 < a < mp.inf else 0):
        return _log_gamma(a + step) - _log_gamma(a)


def _log_add_exp(*terms: Any) -> Any:
    if any(map(mp.isnan, terms)):
        return mp.nan
    top = max(terms)
    return top if mp.isinf(top) else top + mp.log(mp.fsum(_exp(term - top) for term in terms))


def _log_bessel(order: Any, x: Any) -> Any:
    return mp.log(mp.besseli(order, x))


def _constant(atom: Expr) -> Any:
    if atom.is_Rational:
        return mp.mpf(atom.p) / atom.q
    named = {sympy.pi: mp.pi, sympy.E: mp.e}
    return mp.mpf(named.get(atom, FLOATS.constant(atom)))


def _gauss_jordan(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverses and the pivots of positive definite matrices, which need no exchange of rows."""
    work = np.array(_each(mp.mpf)(matrices))
    pivots = np.empty(work.shape[:-1], object)
    for i in range(work.shape[-1]):
        pivots[..., i] = work[..., i, i]
        column = work[..., :, i].copy()
        work[..., :, i], work[..., i, i] = mp.zero, mp.one
        row = work[..., i, :] * _each(lambda pivot: 1 / pivot if pivot > 0 else mp.nan)(pivots[..., i, None])
        work -= column[..., :, None] * row[..., None, :]
        work[..., i, :] = row
    return work, pivots


_SCALAR: dict[type, Callable[..., Any]] = {
    sympy.Pow: _power,
    sympy.exp: _exp,
    sympy.log: mp.log,
    sympy.sin: mp.sin,
    sympy.cos: mp.cos,
    nodes.Log: mp.log,
    nodes.Log1p: mp.log1p,
    nodes.Log1m: lambda x: mp.log1p(-x),
    nodes.Expm1: mp.expm1,
    nodes.Log1mExp: lambda x: mp.log(-mp.expm1(x)) if x > -1 else mp.log1p(-_exp(x)),
    nodes.LogAddExp: _log_add_exp,
    nodes.LogPower: lambda log_base, power: power * log_base if power else mp.zero,
    nodes.Logistic: lambda x: 1 / (1 + _exp(-x)),
    nodes.Softplus: lambda x: max(x, mp.zero) + mp.log1p(_exp(-abs(x))),
    nodes.LogGamma: _log_gamma,
    nodes.Polygamma: mp.polygamma,
    nodes.LogRising: _log_rising,
    nodes.LogBessel: _log_bessel,
}

DIGITS = Arithmetic(
    dtype=object,
    numbers=_each(mp.mpf),
    constant=_constant,
    functions={
        **STRUCTURE,
        **{kind: _each(function) for kind, function in _SCALAR.items()},
        sympy.Mul: lambda *factors: functools.reduce(_times, factors),
    },
    inverse=lambda matrices: _gauss_jordan(matrices)[0],
    log_det=lambda matrices: _each(mp.log)(_gauss_jordan(matrices)[1]).sum(-1),
)


def _float_rising(a: np.ndarray, step: np.ndarray) -> np.ndarray:
    """SciPy's log of the beta function does not cancel where one argument is far the larger."""
    by_beta = special.gammaln(step) - special.betaln(a, step)
    return np.where(step > 0, by_beta, special.gammaln(a + step) - special.gammaln(a))


def _float_bessel(order: np.ndarray, x: np.ndarray) -> np.ndarray:
    order, x = np.broadcast_arrays(order, x)
    result = np.array(np.log(special.ive(order, x)) + np.abs(x))
    failed = ~np.isfinite(result) & np.isfinite(x)
    result[failed] = _each(_log_bessel)(order[failed], x[failed])
    return result


def _float_log_det(matrices: np.ndarray) -> np.ndarray:
    signs, logs = np.linalg.slogdet(matrices)
    return np.where(signs > 0, logs, np.nan)


PLAIN_FLOATS = replace(
    FLOATS,
    functions={
        **FLOATS.functions,
        sympy.Mul: DIGITS.functions[sympy.Mul],
        nodes.LogRising: _float_rising,
        nodes.LogBessel: _float_bessel,
    },
    log_det=_float_log_det,
)
