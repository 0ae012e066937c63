"""The numbers that an expression is evaluated in, and each operation on arrays of them."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy
from scipy import special
from sympy import Expr

from emdsl.algebra import nodes
from emdsl.runtime import functions as kernels

Functions = Mapping[type, Callable[..., Any]]


@dataclass(frozen=True, kw_only=True)
class Arithmetic:
    dtype: type
    numbers: Callable[[Any], Any]  # from an array of floats or of its own numbers
    constant: Callable[[Expr], Any]
    functions: Functions
    inverse: Callable[[np.ndarray], np.ndarray]  # of matrices along the last two axes
    log_det: Callable[[np.ndarray], np.ndarray]


def _truth(test: Any) -> np.ndarray:
    return np.asarray(test, float)


def _inside(x: Any, low: Any, high: Any, whole: Any) -> np.ndarray:
    x, low, high, whole = (np.asarray(part, float) for part in (x, low, high, whole))
    return _truth((low <= x) & (x <= high) & ((whole == 0) | (x % 1 == 0)))


def _pick(position: Any, *items: Any) -> np.ndarray:
    chosen = np.asarray(position, float)
    return np.select([chosen == place for place in range(1, len(items) + 1)], items, np.nan)


# What does not depend on the kind of number.
STRUCTURE: Functions = {
    sympy.Add: lambda *terms: sum(terms[1:], terms[0]),
    sympy.Abs: abs,
    nodes.Magnitude: abs,
    nodes.Bracket: lambda x: x,
    nodes.Delta: lambda a, b: _truth(a == b),
    nodes.Differs: lambda a, b: _truth(a != b),
    nodes.Seen: lambda cell: _truth(~np.isnan(np.asarray(cell, float))),
    nodes.Inside: _inside,
    nodes.Masked: lambda condition, body: np.where(np.asarray(condition, bool), body, 0.0),
    nodes.Require: lambda condition: np.log(np.asarray(condition, float)),
    nodes.Pick: _pick,
}

FLOATS = Arithmetic(
    dtype=float,
    numbers=lambda array: np.asarray(array, float),
    constant=lambda atom: np.float64(float(atom) if atom.is_extended_real else np.nan),
    functions={
        **STRUCTURE,
        sympy.Mul: lambda *factors: math.prod(factors),
        sympy.Pow: np.float_power,
        sympy.exp: np.exp,
        sympy.log: np.log,
        sympy.sin: np.sin,
        sympy.cos: np.cos,
        sympy.atan2: np.arctan2,
        sympy.Max: np.maximum,
        nodes.Log: np.log,
        nodes.Log1p: np.log1p,
        nodes.Log1m: lambda x: np.log1p(-x),
        nodes.Expm1: np.expm1,
        nodes.Log1mExp: lambda x: np.where(x > -0.7, np.log(-np.expm1(x)), np.log1p(-np.exp(x))),
        nodes.LogAddExp: lambda *terms: functools.reduce(np.logaddexp, terms),
        nodes.LogPower: lambda log_base, power: np.where(power == 0, 0.0, power * log_base),
        nodes.Logistic: special.expit,
        nodes.Softplus: lambda x: np.logaddexp(0, x),
        nodes.LogGamma: special.gammaln,
        nodes.Polygamma: special.polygamma,
        nodes.LogRising: kernels.log_rising,
        nodes.PolygammaStep: kernels.polygamma_step,
        nodes.LogBessel: kernels.log_bessel,
    },
    inverse=np.linalg.inv,
    log_det=lambda matrices: np.linalg.slogdet(matrices)[1],
)
