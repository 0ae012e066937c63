"""Directions in which the likelihood never changes, whatever the outcomes are.

In `Poisson(exp(a + f[level]))`, each row's score for a is the sum of its scores for f. So the scores have one dimension
less than the parameters, and (1, -1, ..., -1) is the direction that they lack. The rank of the scores is the model's
dimension with these covariates, groups and gaps. It can be too low by accident: at special values, such as equal
classes, or on too few rows. So whatever seems flat is tried on all rows, on simulated outcomes, and at other values.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from emdsl.errors import FitError
from emdsl.fit.engine.coordinates import Coordinates, flatten, unflatten
from emdsl.fit.engine.curvature import slope_or_zero
from emdsl.fit.engine.lines import INVOLVED, Flat
from emdsl.fit.engine.problem import EPSILON, Problem
from emdsl.numerics.matrices import LARGE, RIDGE, exceeds
from emdsl.rows.backend import Params
from emdsl.rows.blocks import Block
from emdsl.rows.datasets import InMemory
from emdsl.rows.handling import merged
from emdsl.rows.independence import Rng, Subsets

MAX_ALL, MAX_ALL_WITH_DENSITY = 600, 200  # parameters; past these, only those inside expressions are examined
MAX_SOME = 2500
SPARE = 4  # scores beyond the number of directions in doubt
FEW_ROWS, SIMULATED_ROWS, MOST_ROWS = 40, 1000, 1_000_000
POINTS, NONLINEAR_POINTS = 3, 8  # a knot outside the data leaves the likelihood flat in a whole region
ROUNDING = 1e-11  # a singular value below this share of the largest is zero
BLUR = 30  # and so is one within this many times its own rounding
NO_SLOPE = 1e-14  # for each row, along a log or a logit, which have no units
SATURATED = 30  # a logit or a log at which rows no longer respond to the other parameters


@dataclass(frozen=True)
class ScoreSpan:
    """Scores [subset, coordinate], and by how much a few of them change with the parameters' last digits."""

    scores: np.ndarray
    noise: np.ndarray

    def flat(self, among: np.ndarray) -> Flat:
        """Returns the directions that the scores lack, of those that move only these coordinates."""
        lengths = np.linalg.norm(self.scores[:, among], axis=0)
        units = np.ones(len(among))
        units[among] = 1 / np.where(lengths > 0, lengths, 1)
        margin = BLUR * np.sqrt(len(self.scores) / len(self.noise))
        # A coordinate whose scores are mere rounding would, once scaled up, blur every direction.
        is_felt = lengths > margin * np.linalg.norm(self.noise[:, among], axis=0)
        scores, noise = (table[:, among] * units[among] * is_felt for table in (self.scores, self.noise))
        least = 10 * RIDGE + margin**2 * np.square(noise).sum()  # a square of a singular value that is surely not zero
        if among.sum() >= LARGE and exceeds(scores.T @ scores, least):
            return Flat(np.zeros((len(among), 0)), units)
        values, directions = np.linalg.svd(scores, full_matrices=len(scores) < among.sum())[1:]
        values = np.pad(values, (0, len(directions) - len(values)))
        blur = np.linalg.norm(noise @ directions.T, axis=0)
        is_flat = values <= np.maximum(ROUNDING * values.max(initial=0), margin * blur)
        basis = np.zeros((len(among), is_flat.sum()))
        basis[among] = directions[is_flat].T
        return Flat(basis, units)


@dataclass(frozen=True, kw_only=True)
class Rank:
    lost: int  # directions
    surveys: list[tuple[Params, ScoreSpan]]  # the points at which the rank was highest

    @property
    def everywhere(self) -> ScoreSpan:
        """The scores at all the points together. A direction that these lack is a straight line."""
        spans = [(span, np.abs(span.scores).max(initial=0) + 1e-300) for _, span in self.surveys]
        return ScoreSpan(
            np.vstack([span.scores / size for span, size in spans]),
            np.vstack([span.noise / size for span, size in spans]),
        )


def examined(problem: Problem, params: Params) -> np.ndarray:
    """Marks the coordinates to examine.

    In a large model a whole argument of a law is left out, as it can be confused with another only through the latents.
    """
    parameters = problem.program.parameters
    coords = Coordinates(parameters)
    free = coords.free(params)
    if free.sum() > (MAX_ALL_WITH_DENSITY if problem.program.has_density else MAX_ALL):
        free &= coords.marking(p for p in parameters if not p.is_plain)
    return free & (free.sum() <= MAX_SOME)


def rank(problem: Problem, sample: InMemory, among: np.ndarray, points: Iterator[Params], known: int) -> Rank:
    """Counts the flat directions. `points` are values in general position, and `known` directions are surely flat."""
    rng, surveys = np.random.default_rng(0), list[tuple[int, Params, ScoreSpan]]()
    parameters, is_idle = problem.program.parameters, np.zeros_like(among)
    coords = Coordinates(parameters)
    is_real = coords.marking(p for p in parameters if p.domain.is_real)
    is_coefficient = is_real & coords.marking(p for p in parameters if p.is_regular)
    is_numeric = coords.marking(p for p in parameters if p.is_numeric)

    def with_idle_at_zero() -> Iterator[Params]:
        """A logit of -708 has no effect where it is, and may have one at zero. Other numbers are tried near zero."""
        tried = itertools.islice(points, NONLINEAR_POINTS if problem.program.nonlinear else POINTS)
        for turn, vector in enumerate(flatten(parameters, params) for params in tried):
            yield unflatten(parameters, np.where(is_idle & is_coefficient, 0, vector))
            is_doubtful = is_idle & is_real | is_coefficient & is_numeric & (np.abs(vector) > SATURATED)
            if not turn and is_doubtful.any():
                yield unflatten(parameters, np.where(is_doubtful, np.clip(vector / 50, -1, 1), vector))

    for params in with_idle_at_zero():
        span = _Survey(problem, params, among, rng).span(sample, known)
        flat = span.flat(among)
        surveys.append((flat.count, params, span))
        if flat.count <= known:
            break
        is_idle |= np.linalg.norm(flat.basis, axis=1) > 1 - INVOLVED
    lost = min(count for count, _, _ in surveys)
    return Rank(lost=lost, surveys=[(params, span) for count, params, span in surveys if count == lost])


class _Survey:
    """The scores at one point, from ever more costly rows for as long as any direction seems flat."""

    def __init__(self, problem: Problem, params: Params, among: np.ndarray, rng: Rng) -> None:
        self.problem, self.program, self.params, self.among, self.rng = problem, problem.program, params, among, rng
        self.coords = Coordinates(self.program.parameters)
        self.scores: list[np.ndarray] = []

    def span(self, sample: InMemory, known: int) -> ScoreSpan:
        sampled = self.program.independence.subsets(sample.rows)
        subsets = [sampled.some(FEW_ROWS, self.rng) for _ in range(SPARE - 1)]
        self.scores = [self._score(rows, self.params) for rows in subsets]
        nudged = {name: value * (1 - 4 * EPSILON * at) for at, (name, value) in enumerate(self.params.items(), 1)}
        self.noise = np.array([self._score(rows, nudged) for rows in subsets]) - self.scores
        self.scores += [self._score(sampled.some(FEW_ROWS, self.rng), self.params) for _ in range(self.among.sum() + 2)]
        for source in (lambda: self._simulated(sampled), self._all_rows):
            lacking = self._span().flat(self.among).count
            more = source() if lacking > known else None
            while more and lacking > known:
                batch = min(lacking - known + SPARE, max(2, 20 * MOST_ROWS // len(more.rows)))
                self.scores += [self._score(more.half(self.rng), self.params) for _ in range(batch)]
                lacking, before = self._span().flat(self.among).count, lacking
                more = more if lacking < before else None
        return self._span()

    def _span(self) -> ScoreSpan:
        scores = np.array(self.scores)
        if any(p.has_prior for p in self.program.parameters):
            scores = scores[1:] - scores[0]  # each holds the priors' gradient once
        # Each subset gets the same say, however many rows it has.
        lengths = np.linalg.norm(scores[:, self.among], axis=0) + 1e-300
        sizes = np.linalg.norm(scores[:, self.among] / lengths, axis=1, keepdims=True)
        typical = np.median(sizes[: self.among.sum() + SPARE])
        return ScoreSpan(scores / np.maximum(sizes / (typical + 1e-300), 1), self.noise)

    def _score(self, rows: Block, params: Params) -> np.ndarray:
        if rows.first is None:  # a rare pattern of answers shows a direction as well as a common one
            rows = replace(rows, weight=1 + np.arange(len(rows)) % 7 / 7)
        slope = slope_or_zero(self.problem.on_rows(rows), self.coords, params)
        return np.where(self.coords.is_log & (np.abs(slope) < NO_SLOPE * len(rows)), 0, slope)

    def _all_rows(self) -> Subsets:
        return self.program.independence.subsets(self.problem.sample(MOST_ROWS, self.rng).rows)

    def _simulated(self, sampled: Subsets) -> Subsets | None:
        design = sampled.some(2 * (SIMULATED_ROWS + 4 * int(self.among.sum())), self.rng)
        try:
            rows = self.program.model.simulate(self.params, design, self.rng)
        except FitError:
            return None
        return self.program.independence.subsets(merged(rows))
