"""The likelihood's gradient on random subsets of the rows. These span the directions in which it can change."""

from dataclasses import replace

import numpy as np

from emdsl.fit.engine.chart import Chart
from emdsl.fit.engine.problem import Problem
from emdsl.fit.engine.program import Program
from emdsl.rows.backend import Params
from emdsl.rows.blocks import Block
from emdsl.rows.datasets import InMemory
from emdsl.rows.handling import marked, take

Rng = np.random.Generator
STRETCH = 25  # steps of a chain that are taken together
FEWEST_CROSSED = 400  # rows. Among fewer, hardly two share a group


class Units:
    """Rows that are independent of all others: single rows, groups, or stretches of a chain."""

    def __init__(self, rows: Block, is_chain: bool) -> None:
        self.rows, count = rows, len(rows)
        steps = np.arange(count) - rows.starts[rows.group]
        self.starts = np.flatnonzero(steps % STRETCH == 0) if is_chain else rows.starts
        self.lengths = np.diff(self.starts, append=count)

    def __len__(self) -> int:
        return len(self.starts)

    def taken(self, units: np.ndarray) -> Block:
        lengths = self.lengths[units]
        within = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        rows = take(self.rows, np.repeat(self.starts[units], lengths) + within)
        return rows if rows.first is None else replace(rows, first=within == 0)

    def some(self, rows: int, rng: Rng) -> Block:
        """About this many rows, in units that may recur."""
        wanted = max(2, round(rows / self.lengths.mean()))
        return self.taken(rng.integers(len(self), size=rng.integers(wanted // 2, wanted + 1)))

    def half(self, rng: Rng) -> Block:
        chosen = rng.random(len(self)) < 0.5
        chosen[rng.integers(len(self))] = True
        return self.taken(np.flatnonzero(chosen))


class Crossings(Units):
    """No rows are independent, but any part of the table is a table of the same model."""

    def some(self, rows: int, rng: Rng) -> Block:
        return Crossings(InMemory(self.rows).sample(max(rows, FEWEST_CROSSED), rng, False).rows, False).half(rng)

    def half(self, rng: Rng) -> Block:
        chosen = rng.random(len(self.rows)) < 0.5
        chosen[0] = True
        return marked(self.rows, chosen)


def units_of(rows: Block, program: Program) -> Units:
    return (Crossings if program.is_crossed else Units)(rows, program.has_chain)


def score(problem: Problem, chart: Chart, params: Params) -> np.ndarray:
    """Zero where it cannot be had."""
    point = problem.at(params)
    try:
        slope = chart.slope(params, problem.score(point)) if point.is_valid else np.zeros(len(chart.is_log))
    except np.linalg.LinAlgError:
        return np.zeros(len(chart.is_log))
    return np.where(np.isfinite(slope), slope, 0)
