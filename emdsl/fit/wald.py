"""Intervals and tests for functions of a fit's estimates, with the correction for small samples that its record holds.

Their slopes [quantity, axis] are along the axes of a root of the estimates' covariance, which is that of the record's
`small_sample` if it has one. An entry with no standard error is taken as known, so it is for the caller to give a
reason where a quantity depends on one that the data do not determine.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc, stdtr, stdtrit

from emdsl.fit.record import Record

ENDLESS = 1e10  # degrees of freedom at which Student's law is the normal
UNDETERMINED = 0.1  # degrees of freedom below which the data say nothing of a variance
POLE = 3  # times its size at the ends of a line, which a function exceeds on both sides of zero only at a pole
REDUNDANT = 1e-9  # an eigenvalue of the correlations of hypotheses, below which one follows from the others


class Wald(NamedTuple):
    """Quantities whose distances from their centres, in standard errors, follow Student's law."""

    centre: np.ndarray  # the restricted estimate, which differs a little from that of maximum likelihood
    se: np.ndarray
    df: np.ndarray

    @property
    def t(self) -> np.ndarray:
        return self.centre / np.where(self.se > 0, self.se, np.nan)

    @property
    def p(self) -> np.ndarray:
        return two_sided_p(self.t, self.df)

    def interval(self, low: np.ndarray | float = -np.inf, high: np.ndarray | float = np.inf) -> np.ndarray:
        """Returns the 95% intervals' lower ends and upper ends: symmetric on the log or logit scale of the range."""
        centre = np.clip(self.centre, low, high)
        below, above = centre - low, high - centre
        reach = np.multiply.outer([-1, 1], quantile(self.df) * self.se)
        with np.errstate(all="ignore"):
            factor = np.exp(np.clip(reach * (1 / below + 1 / above), -200, 200))
            is_plain = np.isinf(below) & np.isinf(above) | (below == 0) | (above == 0)
            return np.select(
                [is_plain, np.isinf(above), np.isinf(below)],
                [np.clip(centre + reach, low, high), low + below * factor, high - above / factor],
                low + (below + above) / (1 + above / below / factor),
            )


class JointTest(NamedTuple):
    f: float  # Wald's chi-square over `df`
    df: int
    denominator_df: float
    p: float


def quantile(df: np.ndarray | float) -> np.ndarray:
    """Returns the number of standard errors that a 95% interval reaches to each side."""
    return np.where(df < UNDETERMINED, np.inf, stdtrit(np.minimum(df, ENDLESS), 0.975))


def two_sided_p(t: np.ndarray | float, df: np.ndarray | float) -> np.ndarray:
    return 2 * stdtr(np.minimum(df, ENDLESS), -np.abs(t))


def satterthwaite(root: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """Returns the degrees of freedom of the rows of a root of a covariance. `changes` is as in `SmallSample`."""
    part = root[:, : changes.shape[-1]]
    doubt = np.square((part @ changes * part).sum(-1)).sum(0)
    with np.errstate(all="ignore"):
        df = 2 * np.square(root).sum(1) ** 2 / doubt
    return np.where(df < ENDLESS, df, np.inf)


def wald(record: Record, centres: np.ndarray, slopes: np.ndarray) -> Wald:
    small = record.small_sample
    df = satterthwaite(slopes, small["changes"]) if small else np.full(len(centres), np.inf)
    return Wald(centres, np.linalg.norm(slopes, axis=1), df)


def range_along(value_after: Callable[[float], float]) -> tuple[float, float]:
    """Returns the least and the greatest value of a function over the lengths from -1 to 1.

    A ratio whose denominator passes through zero runs to both infinities.
    """
    values = [value_after(length) for length in (-1, -0.99, 0.99, 1)]
    for side in () if (np.diff(values) > 0).all() else (1, -1):
        best = 0.0
        for reach in 0.2 ** np.arange(4):  # ever closer to where it turns back
            lengths = np.clip(best + np.linspace(-reach, reach, 11), -1, 1)
            values += map(value_after, lengths)
            best = lengths[np.argmax(np.nan_to_num(side * np.array(values[-11:]), nan=-np.inf))]
    low, high, size = np.fmin.reduce(values), np.fmax.reduce(values), POLE * np.abs(values[:4]).max()
    return (-np.inf, np.inf) if low < -size and high > size else (low, high)


def joint_test(record: Record, centres: np.ndarray, slopes: np.ndarray) -> JointTest:
    """Tests that all these quantities are zero, as lmerTest does. Those that follow from the others are not counted."""
    covariance, each = slopes @ slopes.T, wald(record, centres, slopes)
    units = np.where(each.se > 0, each.se, np.inf)
    sizes, axes = np.linalg.eigh(covariance / units / units[:, None])
    if not (count := int((is_real := sizes > REDUNDANT).sum())):
        return JointTest(np.nan, 0, np.nan, np.nan)
    f = float(((each.centre / units @ axes[:, is_real]) ** 2 / sizes[is_real]).mean())
    parts = np.linalg.eigh(covariance)[1].T[-count:]  # uncorrelated, so that the mean of F is a sum over them
    dfs = wald(record, parts @ centres, parts @ slopes).df
    with np.errstate(divide="ignore"):
        denominator = float(2 + 1 / np.mean(1 / (dfs - 2)) if dfs.min() > 2 else min(2, dfs.mean()))
    return JointTest(f, count, denominator, float(fdtrc(count, min(denominator, ENDLESS), f)))
