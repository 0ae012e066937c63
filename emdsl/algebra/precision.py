"""Numbers of 50 digits, and the functions of them that mpmath has only with a flaw at the ends of their range."""

from collections.abc import Callable
from typing import Any

import mpmath
import numpy as np

mp = mpmath.mp.clone()  # so that nobody else's precision changes
mp.dps = 50
FAR = 10**18  # beyond exp(FAR), mpmath would spend its time on the digits of an exponent


def on_arrays(function: Callable[..., Any]) -> Callable[..., Any]:
    """Turns a function of such numbers into one of arrays, which is NaN where it has no real value."""

    def real(*arguments: Any) -> Any:
        try:
            result = function(*map(mp.mpf, arguments))
        except (ValueError, ZeroDivisionError, OverflowError, mp.NoConvergence):
            return mp.nan
        return mp.nan if isinstance(result, mp.mpc) else result

    return lambda *arrays: np.frompyfunc(real, len(arrays), 1)(*arrays)


def exp(x: Any) -> Any:
    if abs(x) > FAR:
        return mp.inf if x > 0 else mp.zero
    return mp.exp(x)


def power(base: Any, exponent: Any) -> Any:
    if not base and exponent < 0:
        return mp.inf
    return exp(exponent * mp.log(base)) if abs(exponent) > FAR and base > 0 else base**exponent


def log_gamma(x: Any) -> Any:
    if x > 0:
        return mp.loggamma(x)
    return mp.inf if mp.isint(x) else mp.re(mp.loggamma(x))


def of_matrices(word: str, matrices: np.ndarray) -> np.ndarray:
    """Returns the `expm`, `det` or `stationary` of each matrix [..., i, j]."""

    def stationary(moves: Any) -> Any:
        leaving = mp.diag(moves * mp.ones(moves.rows, 1)) - moves
        return (mp.ones(1, moves.rows) * (leaving + mp.ones(moves.rows)) ** -1).tolist()[0]

    function = {"expm": lambda matrix: mp.expm(matrix).tolist(), "det": mp.det, "stationary": stationary}[word]
    with mp.extradps(300):  # for an entry that is tiny beside the others
        values = np.array([function(mp.matrix(matrices[at].tolist())) for at in np.ndindex(matrices.shape[:-2])])
    return values.reshape(matrices.shape[:-2] + values.shape[1:])


def room_for(x: Any, power: int = 1) -> Any:
    """Returns a context with as many more digits as a difference of two numbers of the size x^power loses."""
    return mp.extraprec(power * int(mp.mag(x)) if 1 < abs(x) < mp.inf else 0)
