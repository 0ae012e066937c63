"""A program together with its rows: the objective, the EM map and the gradient."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

import numpy as np

from emdsl.codegen.runtime.quadrature import RULE_HELD
from emdsl.errors import FitError
from emdsl.fit.engine.integration import Quadrature
from emdsl.fit.engine.program import Parameter, Program
from emdsl.language.domains import POSITIVE, Orthogonal
from emdsl.numerics.tolerances import NEGLIGIBLE
from emdsl.rows.backend import NEWTON_STEPS, WORTH_INDEXING, Params
from emdsl.rows.blocks import LEFT_OPEN, LOGLIK, Arrays, Block, Totals, blocks_of
from emdsl.rows.datasets import Dataset, IndexedJob, InMemory, Job
from emdsl.rows.handling import end_to_end
from emdsl.rows.independence import Unit

# Nanoseconds for each number that a row holds, for any pass, and for a numeric M-step.
CELL_WORK, PASS_WORK, NEWTON_WORK = 5, 2e5, 6e5
EPSILON = np.finfo(float).eps
NEWTON_ULPS = 64  # by which a scale that has no formula is in doubt
NUDGES = (1, -2, 3)  # rounding errors are coarse, and one nudge of the last digits may leave them as they were
AXES_DOUBT = 2e-8  # a turn by this much moves a variance as the rounding of a scatter does, since it counts squared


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


def highest(points: Iterable[Point]) -> Point:
    return max(points, key=lambda point: point.objective)


@dataclass(frozen=True, kw_only=True)
class Latents:
    """The log-likelihood and the latents' posteriors of each of some rows, or of their groups."""

    logliks: np.ndarray
    posteriors: Arrays  # of each latent

    @property
    def leaves_flat_values_open(self) -> bool:
        return bool(np.any(self.posteriors.get(LEFT_OPEN, 0)))


@dataclass
class Meter:
    """Counts the rows that passes have read, and tells whoever is watching."""

    watch: Callable[[str], None] = lambda status: None
    rows: int = 0
    work: float = 0  # in nanoseconds of a typical machine. A clock would make the search differ from run to run
    stage: str = ""


@dataclass(frozen=True)
class Problem:
    program: Program
    data: Dataset
    threads: int = 1
    meter: Meter = field(default_factory=Meter)

    @property
    def passes(self) -> int:
        """The rows that have been read so far, as a number of passes over all of them."""
        return math.ceil(self.meter.rows / self.data.count)

    @property
    def pass_work(self) -> float:
        program, data = self.program, self.data
        is_by_table = program.independence.unit is Unit.TABLE  # the module is then called for each one
        tables = len(data.rows.starts) if is_by_table and isinstance(data, InMemory) else 1
        return program.integration.cost * (PASS_WORK * tables + CELL_WORK * data.count * program.width)

    def on(self, data: Dataset) -> "Problem":
        return replace(self, data=data)

    def on_rows(self, rows: Block) -> "Problem":
        return self.on(InMemory(rows))

    def sample(self, size: int, seed: int | Sequence[int] | np.random.Generator = 0) -> InMemory:
        """Returns about `size` of the rows, or all of them if there are no more."""
        return self.data.sample(size, np.random.default_rng(seed), self.program.independence)

    def with_rule(self, level: int, modes: int) -> "Problem":
        return replace(self, program=replace(self.program.model.with_rule(level, modes), backend=self.program.backend))

    def with_nodes_held(self) -> "Problem":
        """Returns the problem for values so near the last ones that any nodes can stay where they are."""
        if not isinstance(self.program.integration, Quadrature):
            return self
        return replace(self, program=replace(self.program, sizes={**self.program.sizes, RULE_HELD: True}))

    def with_rough_m_steps(self) -> "Problem":
        """Returns the problem whose numeric M-steps only raise Q, which serves as well once EM is accelerated."""
        if not self.program.is_numeric:
            return self
        return replace(self, program=replace(self.program, sizes={**self.program.sizes, NEWTON_STEPS: 2}))

    def total(self, params: Params, function: str | None = None, *arguments: Any) -> Totals:
        program = self.program
        self.meter.rows += self.data.count
        self.meter.work += self.pass_work
        self.meter.watch(self.meter.stage)
        kind, rows = cast(Callable[..., Job], Job), program.block_rows
        if (indexing := program.backend.indexing) and indexing.levels * self.data.count > WORTH_INDEXING:
            kind, rows = partial(IndexedJob, plain_rows=rows), indexing.block_rows or rows
        keeps = program.has_sweeps and (self.data.count <= rows or rows == 1)
        job = kind(program.backend, program.sizes, params, rows, function, arguments, keeps=keeps)
        try:
            return self.data.total(job, self.threads)
        except MemoryError as error:
            raise FitError(f"out of memory: {error}") from None

    def at(self, params: Params) -> Point:
        """Takes one E-step."""
        projected = (p for p in self.program.parameters if p.domain.is_projected and p.is_numeric)
        try:
            params = params | {p.name: p.domain.inside(params[p.name]) for p in projected}
            stats = self.total(params)
            objective = float(stats["loglik"] + self.program.module.log_prior(params, self.program.sizes))
        except np.linalg.LinAlgError:
            return Point(params, -np.inf, {})
        return Point(params, objective if np.isfinite(objective) else -np.inf, stats)

    def _sweep(self, params: Params, function: Callable, *arguments: Any) -> Totals:
        return self.total(params, function.__name__, *arguments)

    def update(self, point: Point) -> Params:
        """Takes one M-step."""
        self.meter.work += NEWTON_WORK if self.program.is_numeric else 0
        try:
            return self.program.module.m_step(
                point.params, point.stats, self.program.sizes, partial(self._sweep, point.params)
            )
        except np.linalg.LinAlgError:
            raise Collapse(point.params) from None

    def step(self, point: Point) -> Point:
        """Takes one iteration of EM. That cannot fall in exact arithmetic, so a real fall counts as a collapse."""
        new = self.at(self.update(point))
        slack = NEGLIGIBLE + 1e6 * self.noise(point) if self.program.integration.is_exact else np.inf
        if not new.objective > point.objective - slack:
            raise Collapse(point.params)
        return new

    def score(self, point: Point, params: Params | None = None) -> Params:
        """Returns the gradient of the point's Q, at its own values or at `params`. Undefined entries are zero."""
        sweep = partial(self._sweep, point.params)
        slopes = self.program.module.score(params or point.params, point.stats, self.program.sizes, sweep)
        return {name: np.where(np.isfinite(slope), slope, 0) for name, slope in slopes.items()}

    def second_derivatives(self, point: Point, directions: np.ndarray) -> np.ndarray:
        """Returns those of the program's `whole_objective`, along directions [entry, direction]."""
        parameters = self.program.parameters
        parts = np.split(directions, np.cumsum([p.slots.size for p in parameters])[:-1])
        along = {p.name: np.ascontiguousarray(part).reshape(*p.shape, -1) for p, part in zip(parameters, parts)}
        return self.total(point.params, self.program.whole_objective, point.params, along, True)["curvature"]

    def settled(self, point: Point, steps: int) -> Point:
        """Returns the point after a few iterations of EM, or as many as can be taken."""
        with suppress(Collapse):
            for _ in range(steps if point.is_valid else 0):
                point, previous = self.step(point), point
                if point.objective < previous.objective + NEGLIGIBLE:
                    break
        return point

    def latents(self, params: Params, rows: Block) -> Latents:
        program = self.program
        self.meter.work += PASS_WORK + CELL_WORK * len(rows) * program.width
        block, parts = program.module.e_step(params, program.sizes), blocks_of(rows, program.block_rows)
        posteriors = end_to_end([program.module.latents(part, block(part, False), program.sizes) for part in parts])
        return Latents(logliks=np.atleast_1d(posteriors.pop(LOGLIK)), posteriors=posteriors)

    def rounding(self, point: Point, strength: int = 1) -> float:
        """Returns how far the objective moves when the parameters' last digits do."""
        nudged = {p.name: _nudged(p, point.params[p.name], strength) for p in self.program.parameters}
        has_nodes = isinstance(self.program.integration, Quadrature)  # which may have moved since
        before = self.at(point.params) if has_nodes else point
        return abs(self.at(nudged).objective - before.objective)

    def worst_rounding(self, point: Point) -> float:
        return max(self.rounding(point, strength) for strength in NUDGES)

    def resolves(self, point: Point, difference: float, nudges: Sequence[int] = NUDGES) -> bool:
        """Tells whether rounding moves the objective at this point by less than this difference."""
        return all(self.rounding(point, strength) < difference for strength in nudges)

    def noise(self, point: Point) -> float:
        """Returns the rounding error of the objective's own sum."""
        return 2e-15 * (abs(point.objective) + self.data.count)


def _nudged(parameter: Parameter, value: np.ndarray, strength: int) -> np.ndarray:
    if isinstance(parameter.domain, Orthogonal) and not parameter.is_numeric:
        return parameter.domain.turned_a_little(value, strength * AXES_DOUBT)
    is_solved_scale = parameter.is_numeric and parameter.domain == POSITIVE
    ulps = NEWTON_ULPS if is_solved_scale else parameter.domain.ulps(parameter.shape)
    return value * (1 + strength * EPSILON * ulps)
