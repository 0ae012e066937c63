"""The studentised range, for Tukey's adjustment. SciPy's takes an adaptive double integral for each value."""

import numpy as np
from scipy.special import ndtr, softmax

SCORES, RANGES = np.linspace(-8, 16, 241)[:, None], np.linspace(0, 20, 2001)


@np.errstate(all="ignore")
def tukey_p(t: np.ndarray, df: np.ndarray, count: int) -> np.ndarray:
    """Returns the chance that the largest t among the pairs of so many independent means exceeds each of these."""
    below = ndtr(SCORES)  # given the largest mean, each other lies below it, and some by more than the range
    spans = -np.expm1((count - 1) * np.log1p(-ndtr(SCORES - RANGES) / below))
    log_tails = np.log(softmax(-(SCORES[:, 0] ** 2) / 2) @ (count * below ** (count - 1) * spans))
    df = np.minimum(df, 1e8)[:, None]
    logs = np.linspace(-24, 6, 301) / np.sqrt(df)  # of the estimated deviation
    tails = np.exp(np.interp(np.sqrt(2) * np.abs(t)[:, None] * np.exp(logs), RANGES, log_tails, right=-np.inf))
    return (softmax(df * (logs - np.expm1(2 * logs) / 2), 1) * tails).sum(1)
