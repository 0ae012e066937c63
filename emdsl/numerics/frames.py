"""Where a posterior lies, found from nothing but the values of its log: a centre, and a root of its covariance.

`log_at` takes points [point, dimension, problem] and gives [point, problem]. All problems are worked side by side.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable

import numpy as np

LogAt = Callable[[np.ndarray], np.ndarray]
# A frame this close to its posterior stays as it is. So near a maximum no node moves, and EM cannot fall.
CLOSE_ENOUGH = 0.2
TRUSTED = 0.7  # a move of a frame, in its own units, that is too short to need checking
MOST_MOVES = 60
FLATTEST = 1 / 16  # a curvature that is believed. So a frame grows at most fourfold in a move
SCANNED = {1: 33, 2: 11, 3: 7, 4: 5}  # points along each axis, in the search for modes


@dataclasses.dataclass(frozen=True)
class Frame:
    centre: np.ndarray  # [dimension, problem]
    root: np.ndarray  # [dimension, dimension, problem]

    def at(self, points: np.ndarray) -> np.ndarray:
        """Maps standard points [point, dimension] into the frame."""
        return self.centre + (points @ self.root).swapaxes(0, 1)

    @functools.cached_property
    def inverse(self) -> np.ndarray:
        return 1 / self.root if len(self.root) == 1 else np.linalg.inv(self.root.transpose(2, 0, 1)).transpose(1, 2, 0)

    def squared_length(self, offsets: np.ndarray) -> np.ndarray:
        """Returns that of offsets [..., dimension, problem], in the frame's units."""
        return (np.einsum("ijp,...jp->...ip", self.inverse, offsets) ** 2).sum(-2)

    @property
    def log_volume(self) -> np.ndarray:
        if len(self.root) == 1:
            return np.log(np.abs(self.root[0, 0]))
        return np.linalg.slogdet(self.root.transpose(2, 0, 1))[1]

    @functools.cached_property
    def turned(self) -> "Frame":
        """The frame with its axes turned, at random for each problem but always alike, so that errors do not add up."""
        root = self.root.transpose(2, 0, 1)
        lower = np.linalg.qr(root.mT).R.mT  # with its signs settled, this does not depend on how the frame was found
        lower = lower * np.sign(lower.diagonal(0, 1, 2))[:, None]
        return Frame(self.centre, (lower @ random_turns(*root.shape[1::-1])).transpose(1, 2, 0))

    def where(self, marks: np.ndarray, other: "Frame") -> "Frame":
        return Frame(np.where(marks, self.centre, other.centre), np.where(marks, self.root, other.root))


@functools.lru_cache(16)
def random_turns(dimensions: int, count: int) -> np.ndarray:
    """Returns so many orthogonal matrices, the same ones each time."""
    return np.linalg.qr(np.random.default_rng(0).normal(size=(count, dimensions, dimensions)))[0]


def unit_frame(dimensions: int, count: int) -> Frame:
    return Frame(np.zeros((dimensions, count)), np.repeat(np.eye(dimensions)[..., None], count, 2))


@functools.cache
def stencil(size: int) -> np.ndarray:
    """Returns the origin, a step along each axis and along each pair of them, and then the opposite steps."""
    ahead = np.array([*np.eye(size), *(a + b for a, b in itertools.combinations(np.eye(size), 2))])
    return np.vstack([np.zeros(size), ahead, -ahead])


def parabola(log_at: LogAt, frame: Frame) -> tuple[np.ndarray, ...]:
    """Fits a parabola to points one unit apart. Returns its height at the centre, its slope and minus its curvature."""
    size = len(frame.root)
    logs = log_at(frame.at(stencil(size)))
    up, down = np.fmax(logs[1:] - logs[0], -1e200).reshape(2, -1, logs.shape[1])
    falls = -(up + down)
    curvature = np.eye(size)[..., None] * falls[:size]
    for at, (i, j) in enumerate(itertools.combinations(range(size), 2), size):
        curvature[i, j] = curvature[j, i] = (falls[at] - falls[i] - falls[j]) / 2
    return logs[0], (up - down)[:size] / 2, curvature


def newton_move(slope: np.ndarray, curvature: np.ndarray) -> tuple[np.ndarray, ...]:
    """Returns the step to the parabola's top, its principal axes and the logs of its curvatures, in frame units."""
    if len(slope) == 1:
        values = np.fmax(curvature[0], FLATTEST)
        return slope / values, np.ones_like(curvature), np.log(values)
    values, axes = np.linalg.eigh(np.where(np.isfinite(curvature), curvature, 0).transpose(2, 0, 1))
    values, axes = np.fmax(values.T, FLATTEST), axes.transpose(1, 2, 0)
    return np.einsum("ijp,jp->ip", axes, np.einsum("ijp,ip->jp", axes, slope) / values), axes, np.log(values)


def adapted(log_at: LogAt, frame: Frame, prior: Frame, *, is_hasty: bool = True) -> Frame:
    """Fits the frame to the posterior by Newton's method, in a trust region that is measured against the prior.

    One that `is_hasty` stops sooner, as it may if the next pass goes on from there, or if few digits are wanted.
    """
    count = frame.centre.shape[-1]
    best, highest, is_open = frame, np.full(count, -np.inf), np.ones(count, bool)
    trust, pace, last_change = np.full(count, 3.0), np.ones(count), np.zeros(count)
    for move in range(MOST_MOVES):
        height, slope, curvature = parabola(log_at, frame)
        step, axes, logs = newton_move(slope, curvature)
        has_fallen = ~(height > highest - 1) & (highest > -np.inf)
        offset = pace * np.maximum(np.abs(step), np.abs(logs)).max(0)
        is_open &= has_fallen | np.isfinite(height) & (offset > CLOSE_ENOUGH / (1 if is_hasty else 2))
        if not is_open.any():
            break
        best, highest = frame.where(height > highest, best), np.fmax(height, highest)

        # On a shoulder, or between two modes, a frame would swing to and fro.
        # A swing that is slight, or far from the top, is only rounding.
        swings = (logs.sum(0) * last_change < -1e-12) & (move > 2) & (np.abs(step).max(0) < 1000)
        pace = np.where(swings, pace / 2, np.minimum(1.2 * pace, 1))
        last_change = np.where(has_fallen, last_change, logs.sum(0))
        # Beside a steep wall the curvature says too much, so a frame shrinks boldly only if it must go on shrinking.
        shrinking = np.exp(-pace * np.minimum(logs, 4.0 * (move + 1)) / 2)
        root = np.einsum("ijp,jkp,kp->ikp", frame.root, axes, shrinking)
        step = pace * np.einsum("ijp,jp->ip", frame.root, step)
        length = np.sqrt(prior.squared_length(step))
        onward = Frame(frame.centre + step * trust / np.maximum(trust, length), root)
        trust = np.where(length > trust, 3 * trust, trust)
        if has_fallen.any():
            fall = frame.centre - best.centre
            onward = Frame(best.centre + fall / 4, frame.root).where(has_fallen, onward)
            trust = np.where(has_fallen, np.sqrt(prior.squared_length(fall)) / 4, trust)
        frame = onward.where(is_open, frame)
        is_open &= has_fallen | (offset > TRUSTED * is_hasty)
        if not is_open.any():
            break
    return frame


def peaks_of(log_at: LogAt, prior: Frame, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the highest local maxima on a grid over the prior, however low, by number [peak, problem], and the grid.

    There are `count` at most. A problem that has fewer than another repeats its highest.
    """
    size = len(prior.root)
    line = np.sinh(np.linspace(-1, 1, SCANNED[size]) * (3 if size == 1 else 1.2)) * (2 if size == 1 else 2.5)
    points = np.array(list(itertools.product(line, repeat=size)))
    logs = np.nan_to_num(log_at(prior.at(points)), nan=-np.inf, neginf=-np.inf).reshape(*[len(line)] * size, -1)
    is_peak = logs > -np.inf
    for axis in range(size):
        rises = np.moveaxis(np.diff(logs, axis=axis) > 0, axis, 0)
        np.moveaxis(is_peak, axis, 0)[1:] &= rises
        np.moveaxis(is_peak, axis, 0)[:-1] &= ~rises
    heights = np.where(is_peak, logs, -np.inf).reshape(len(points), -1)
    order = np.argsort(-heights, 0, kind="stable")[: np.clip((heights > -np.inf).sum(0).max(), 1, count)]
    return np.where(np.take_along_axis(heights, order, 0) > -np.inf, order, order[0]), points
