"""The probability that a scalar law gives to an interval, and its derivatives by the law's arguments.

That probability is a weighted sum: of two tails, one taken from the other, or of the density at many nodes. Either way
the slope of its log is the mean slope of the terms' logs, and its curvature their mean curvature plus the covariance of
their slopes.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from emdsl.numerics.real_line import from_line

By = tuple[int, ...]  # the arguments by which a log is differentiated: none, one or two
Logs = Mapping[By, Callable[..., np.ndarray]]  # each is a function of a value and of the law's arguments

NARROW_SHARE = 1e-3  # of a tail: a difference of two tails that is smaller has lost too many digits
PANEL_NODES = 17  # every second one makes the coarser rule, by which the error is judged
PANEL_ERROR = 1e-9  # of the coarser rule, as a share of the whole. That of the finer one is far smaller
MOST_PANELS = 300  # of one interval. Only rounding errors ask for more
NO_DIGITS = 1e14  # a truncation that took so large a log from a log-density would leave only rounding
INTERVALS_AT_A_TIME = 1000
MIXER = 0x2545F4914F6CDD1D  # any large odd number
# The first panels, which widen away from an end: in the log of the distance, or in counts.
LOG_CUTS = (0, 2, 5, 10, 20, 40, 700)
COUNT_CUTS = (0, 17, 34, 68, 2**8, 2**10, 2**14, 2**20, 2**30, 2**52)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Measure:
    """A scalar law. `tails` are the logs of P(Y <= x) and P(Y > x), if it has formulas; they hold down to `floors`."""

    support: Callable[..., tuple]
    is_whole: bool
    density: Logs
    tails: tuple[Logs, ...] = ()
    floors: tuple[float, ...] = ()

    def log_mass(self, by: By, low: np.ndarray, high: np.ndarray, *arguments: np.ndarray) -> np.ndarray:
        """Returns the log of the probability above `low` and up to `high`, or its derivative by some arguments."""
        table = np.array(np.broadcast_arrays(low, high, *arguments), float)
        with np.errstate(all="ignore"):
            logs, sums, which = remembered_sums(self, len(table), table.tobytes())
            values = np.zeros(len(logs)) if by else logs
            for places, summed in sums if by else ():
                values[places] = summed.derivative(by)
        return values[which].reshape(table.shape[1:])

    def clipped(self, low: np.ndarray, high: np.ndarray, *arguments: np.ndarray) -> tuple[np.ndarray, ...]:
        """The ends within the support, and whether each is the support's own."""
        first, last = self.support(*arguments)
        if self.is_whole:
            low, high, first = np.floor(low), np.floor(high), first - 1
        return np.maximum(low, first), np.minimum(high, last), low <= first, high >= last

    def sums(self, table: np.ndarray) -> tuple[np.ndarray, list[tuple[np.ndarray, "Summed"]]]:
        """The logs for the columns of [low, high, *arguments]; and the sums behind them, each with its columns."""
        low, high, is_first, is_last = self.clipped(*table)
        logs, sums = np.where(low < high, 0, -np.inf), []
        todo = np.flatnonzero((low < high) & ~(is_first & is_last))
        table = np.vstack([low, high, table[2:]])
        if self.tails and len(todo):
            logs[todo], holds, summed = self.by_tails(table.take(todo, 1), is_first[todo], is_last[todo])
            sums, todo = [(todo, summed)], todo[~holds]
        for part in np.split(todo, range(INTERVALS_AT_A_TIME, len(todo), INTERVALS_AT_A_TIME)) if len(todo) else ():
            logs[part], summed = self.by_nodes(table[:, part])
            sums.append((part, summed))
        return np.where(logs < -NO_DIGITS, -np.inf, logs), sums

    def by_tails(self, table: np.ndarray, is_first: np.ndarray, is_last: np.ndarray) -> tuple:
        """Subtracts the smaller pair of tails. Returns the logs, marks of those that keep their digits, and the sum."""
        (below, above), (low, high, *arguments) = self.tails, table
        up_to, beyond = below[()](high, *arguments), above[()](low, *arguments)
        is_upper = is_last | (beyond < up_to) & ~is_first
        ends = np.where(is_upper, [low, high], [high, low])
        sides = [(tail, np.flatnonzero(at)) for tail, at in ((below, ~is_upper), (above, is_upper)) if at.any()]

        def term(by: By, ends: np.ndarray = ends) -> np.ndarray:
            values = np.empty(ends.shape)
            for tail, at in sides:
                values[..., at] = tail[by](ends.take(at, -1), *table[2:].take(at, 1))
            return values

        outer = np.where(is_upper, beyond, up_to)
        ratio = np.where(is_first | is_last, 0, np.exp(term((), ends[1]) - outer))
        logs, shares = outer + np.log1p(-ratio), np.array([np.ones_like(ratio), -ratio]) / (1 - ratio)
        is_sound = logs >= np.where(is_upper, self.floors[1], self.floors[0])
        holds = (1 - ratio > NARROW_SHARE) & is_sound
        return logs, holds, Summed(term, lambda terms: np.where(shares == 0, 0, shares * terms).sum(0), ...)

    def by_nodes(self, table: np.ndarray) -> tuple[np.ndarray, "Summed"]:
        low, high, arguments = table[0], table[1], table[2:, :, None]
        nodes = integrated(lambda x, at: self.density[()](x, *arguments[:, at]), low, high, self.is_whole)

        def term(by: By) -> np.ndarray:
            return self.density[by](nodes.x, *arguments[:, nodes.owner])

        return nodes.log_mass, Summed(term, nodes.mean, (nodes.owner, None))


class Summed:
    """A weighted sum. `term` gives a derivative of the terms' logs, and the index `spread` each term's own sum."""

    def __init__(self, term: Callable[[By], np.ndarray], mean: Callable, spread: Any) -> None:
        self.term, self.mean, self.spread = term, mean, spread
        self.slopes: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # the mean, and each term's distance from it

    def slope(self, at: int) -> tuple[np.ndarray, np.ndarray]:
        if at not in self.slopes:
            mean = self.mean(slopes := self.term((at,)))
            self.slopes[at] = mean, slopes - mean[self.spread]
        return self.slopes[at]

    def derivative(self, by: By) -> np.ndarray:
        """Returns a derivative of the log of the sum."""
        if len(by) == 1:
            return self.slope(*by)[0]
        return self.mean(self.term(by) + self.slope(by[0])[1] * self.slope(by[1])[1])


@functools.lru_cache(maxsize=4)
def remembered_sums(measure: Measure, lines: int, table: bytes) -> tuple:
    """Caches `Measure.sums`. Code asks for a value and its derivatives one at a time, and they share their work."""
    different, which = different_columns(np.frombuffer(table).reshape(lines, -1))
    return *measure.sums(different), which


def different_columns(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the distinct columns, and which of them each column is. NumPy's `unique` along an axis is slow."""
    bits = np.ascontiguousarray(table).view(np.int64)
    order = np.argsort(((bits ^ bits >> 29) * MIXER ** np.arange(1, len(bits) + 1)[:, None]).sum(0))  # by a hash
    is_new, bits = np.ones(len(order), bool), bits.take(order, 1)
    is_new[1:] = (bits[:, 1:] != bits[:, :-1]).any(0)
    which = np.empty(len(order), int)
    which[order] = np.cumsum(is_new) - 1
    return table.take(order[is_new], 1), which


@dataclasses.dataclass(frozen=True)
class Nodes:
    """Quadrature nodes as [panel, node]. Each panel has an `owner` among the intervals."""

    owner: np.ndarray
    x: np.ndarray
    shares: np.ndarray
    log_mass: np.ndarray

    def mean(self, values: np.ndarray) -> np.ndarray:
        terms = self.shares * values
        return np.bincount(self.owner, np.where(np.isfinite(terms), terms, 0).sum(1), len(self.log_mass))


def integrated(log_density: Callable, low: np.ndarray, high: np.ndarray, is_whole: bool) -> Nodes:
    """Halves each panel until it agrees with a coarser rule. `log_density` takes nodes, and their panels' owners.

    A panel's ends are among its nodes. So the highest node lies beside a density's peak, however narrow that is.
    """
    count, rule = len(low), count_panels if is_whole else line_panels
    cuts = first_cuts(low, high, is_whole)
    owner, at = np.nonzero(np.diff(cuts) > 0)
    left, right = cuts[owner, at], cuts[owner, at + 1]
    kept: list[np.ndarray] = []
    while True:
        x, log_stretch, weights, errors = rule(left, right, low[owner, None], high[owner, None])
        logs = log_density(x, owner) + log_stretch
        logs = np.where(logs < np.inf, logs, -np.inf)
        peak = np.maximum(logs.max(1), -1e308)
        heights = np.exp(logs - peak[:, None])
        new = [owner, left, right, x, peak, heights * weights, np.abs((heights * errors).sum(-1)).sum(0)]
        owner, left, right, x, peak, terms, error = map(np.concatenate, zip(kept, new)) if kept else new

        top = np.full(count, -1e308)
        np.maximum.at(top, owner, peak)
        size = np.exp(peak - top[owner])
        total = np.bincount(owner, size * terms.sum(1), count)
        is_rough = size * error > ((PANEL_ERROR + 1e-13 * np.abs(top)) * total)[owner]
        middle = np.floor((left + right) / 2) if is_whole else (left + right) / 2
        is_rough &= (left < middle) & (middle < right) & (np.bincount(owner) < MOST_PANELS)[owner]
        if not is_rough.any():
            matters = size * np.abs(terms).sum(1) > 1e-20 * total[owner]
            shares = (size / total[owner])[matters, None] * terms[matters]
            return Nodes(owner[matters], x[matters], shares, top + np.log(total))
        kept = [column[~is_rough] for column in (owner, left, right, x, peak, terms, error)]
        owner, left, middle, right = (column[is_rough] for column in (owner, left, middle, right))
        owner, left, right = np.r_[owner, owner], np.r_[left, middle], np.r_[middle, right]


def first_cuts(low: np.ndarray, high: np.ndarray, is_whole: bool) -> np.ndarray:
    steps = np.array(COUNT_CUTS if is_whole else LOG_CUTS, float)
    steps, low, high = np.r_[-steps[:0:-1], steps], low[:, None], high[:, None]
    if is_whole:
        return np.clip(np.clip(0, low, high) + steps, low, high)
    end = np.where(np.isinf(low), high, low)  # of a half line, whose size is the one hint of the law's scale
    return steps + np.where((np.isinf(low) != np.isinf(high)) & (end != 0), np.log(np.abs(end)), 0)


@functools.cache
def clenshaw_curtis() -> tuple[np.ndarray, ...]:
    """Returns nodes on [-1, 1], their weights, a coarser rule's, and those for the slope at 1 less that at -1."""
    chebyshev = np.polynomial.Chebyshev
    nodes = -np.cos(np.linspace(0, np.pi, PANEL_NODES))

    def weights(points: np.ndarray, times: int) -> np.ndarray:
        basis = [chebyshev.basis(degree) for degree in range(len(points))]
        ends = [polynomial.integ() if times < 0 else polynomial.deriv() for polynomial in basis]
        return np.linalg.solve([polynomial(points) for polynomial in basis], [end(1) - end(-1) for end in ends])

    coarse = np.zeros(PANEL_NODES)
    coarse[::2] = weights(nodes[::2], -1)
    return nodes, weights(nodes, -1), coarse, weights(nodes, 1)


def line_panels(left: np.ndarray, right: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, ...]:
    """Panels in u, which stretches an interval over the whole line: x, log dx/du, and weights for sum and errors."""
    nodes, fine, coarse, _ = clenshaw_curtis()
    half = (right - left)[:, None] / 2
    x, log_stretch = from_line(left[:, None] + half * (1 + nodes), low, high)
    return x, log_stretch, half * fine, half * (fine - coarse)[None, None]


def count_panels(left: np.ndarray, right: np.ndarray, *_: np.ndarray) -> tuple[np.ndarray, ...]:
    """The counts above `left` and up to `right`. Few are added up; for many, Euler and Maclaurin give an integral."""
    nodes, fine, coarse, slopes = clenshaw_curtis()
    left, right = left[:, None], right[:, None]
    half, counts = (right - left) / 2, left + 1 + np.arange(PANEL_NODES)
    is_few, correction = right - left <= PANEL_NODES, slopes / (24 * half)
    x = np.where(is_few, np.minimum(counts, right), left + 0.5 + half * (1 + nodes))
    weights = np.where(is_few, counts <= right, half * fine - correction)
    return x, np.zeros(1), weights, np.where(is_few, 0, [half * (fine - coarse), correction / half**2])
