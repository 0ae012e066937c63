"""A program together with its rows: the objective, the EM map and the gradient."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from emdsl.engine.datasets import Dataset, Job, Totals
from emdsl.engine.program import Params, Program


class Collapse(Exception):
    """The likelihood has no bound along this run. Carries the last parameters at which it had a value."""

    def __init__(self, params: Params) -> None:
        self.params = params


@dataclass(frozen=True)
class Point:
    params: Params
    objective: float  # the log-likelihood plus the priors; minus infinity where it is undefined
    stats: Totals

    @property
    def loglik(self) -> float:
        return float(self.stats["loglik"])

    @property
    def is_valid(self) -> bool:
        return self.objective > -np.inf


@dataclass
class Meter:
    """Counts the rows that passes have read, and tells whoever is watching."""

    watch: Callable[[str], None] = lambda status: None
    rows: int = 0
    calls: int = 0
    stage: str = ""


@dataclass(frozen=True)
class Problem:
    program: Program
    data: Dataset
    threads: int = 1
    meter: Meter = field(default_factory=Meter)

    def on(self, data: Dataset) -> "Problem":
        return replace(self, data=data)

    def total(self, params: Params, function: Any = None, *arguments: Any) -> Totals:
        program = self.program
        self.meter.rows += self.data.count
        self.meter.calls += 1
        self.meter.watch(self.meter.stage)
        return self.data.total(
            Job(program.source, program.sizes, params, program.block_rows, function, arguments), self.threads
        )

    def at(self, params: Params) -> Point:
        """One E-step."""
        try:
            stats = self.total(params)
            objective = float(stats["loglik"] + self.program.module.log_prior(params, self.program.sizes))
        except np.linalg.LinAlgError:
            return Point(params, -np.inf, {})
        return Point(params, objective if np.isfinite(objective) else -np.inf, stats)

    def _sweep(self, params: Params, function: Callable, *arguments: Any) -> Totals:
        return self.total(params, function.__name__, *arguments)

    def update(self, point: Point) -> Params:
        """One M-step."""
        try:
            return self.program.module.m_step(
                point.params, point.stats, self.program.sizes, partial(self._sweep, point.params)
            )
        except np.linalg.LinAlgError:
            raise Collapse(point.params) from None

    def step(self, point: Point) -> Point:
        """One iteration of EM. In exact arithmetic it cannot fall, so a real fall means that the numbers have run
        out.
        """
        new = self.at(self.update(point))
        if not new.objective > point.objective - 1e-3 - 1e6 * self.noise(point):
            raise Collapse(point.params)
        return new

    def score(self, point: Point, params: Params | None = None) -> Params:
        """The gradient of the point's Q, at its own parameters or at others. Zero where it is undefined, as on an
        edge.
        """
        sweep = partial(self._sweep, point.params)
        slopes = self.program.module.score(params or point.params, point.stats, self.program.sizes, sweep)
        return {name: np.where(np.isfinite(slope), slope, 0) for name, slope in slopes.items()}

    def noise(self, point: Point) -> float:
        """Differences in the objective below this are rounding."""
        return 2e-15 * (abs(point.objective) + self.data.count)
