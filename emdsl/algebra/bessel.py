"""The logs of the modified Bessel functions, as special functions."""

import itertools
from typing import Any

import numpy as np
import sympy
from scipy import special
from sympy import Expr

from emdsl.algebra import precision
from emdsl.algebra.functions import (
    Numerics,
    Special,
    Spelling,
)
from emdsl.algebra.precision import mp
from emdsl.numerics import functions as kernels


def _log_bessel(order: Any, x: Any) -> Any:
    return mp.log(mp.besseli(order, x))


def _bessel_by_scipy(order: np.ndarray, x: np.ndarray) -> np.ndarray:
    order, x = np.broadcast_arrays(order, x)
    result = np.array(np.log(special.ive(order, x)) + np.abs(x))
    failed = ~np.isfinite(result) & np.isfinite(x)
    result[failed] = precision.on_arrays(_log_bessel)(order[failed], x[failed])
    return result


class LogBessel(Special):
    numerics = Numerics(kernels.log_bessel, _log_bessel, check=_bessel_by_scipy)
    has_order = True
    spelling = Spelling("I", "the modified Bessel function of the first kind", is_log=True, order="subscript")

    def fdiff(self, argindex: int = 2) -> Expr:
        order, x = self.args
        return sympy.exp(LogBessel(order + 1, x) - self) + order / x


def _log_bessel_k(order: Any, x: Any) -> Any:
    """Takes half the integral of exp(order t - x cosh t) by the trapezoid rule. mpmath's K can take minutes."""
    if not 0 < x < mp.inf or not mp.isfinite(order):
        return mp.nan
    with precision.room_for(mp.hypot(order, x)):
        peak, step = mp.asinh(order / x), min(mp.mpf(0.15), 0.5 / mp.sqrt(mp.hypot(order, x)))
        top = order * peak - x * mp.cosh(peak)

        def side(direction: int) -> Any:
            points = (peak + direction * step * count for count in itertools.count(1))
            heights = (mp.exp(order * t - x * mp.cosh(t) - top) for t in points)
            return mp.fsum(itertools.takewhile(lambda height: height > 1e-30, heights))

        return x + top + mp.log(step * (1 + side(1) + side(-1)) / 2)


class LogBesselK(Special):
    """The log of exp(x) K(x), which does not cancel at large x. Only a posterior has it, so it needs no derivative."""

    numerics = Numerics(kernels.log_bessel_k, _log_bessel_k, work=1000)
    spelling = Spelling("B", "the Bessel function K times exp of its argument", is_log=True, order="subscript")


class LogBesselKSlope(Special):
    """The derivative of `LogBesselK` by its order."""

    numerics = Numerics(
        kernels.log_bessel_k_slope,
        lambda order, x: (_log_bessel_k(order + 1e-12, x) - _log_bessel_k(order - 1e-12, x)) / 2e-12,
        work=2000,
    )
    spelling = Spelling("D", "the derivative, by the order, of the log of that Bessel function", order="subscript")
