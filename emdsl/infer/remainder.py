"""What Laplace's approximation leaves out of a log-likelihood, by importance sampling from its own normal.

The true integral is the approximate one times the mean, under that normal, of the exponential of the remainder: all
that the log joint has beyond its quadratic. Given the other latents, those of the largest grouping are independent. So
they get nodes, and only the others are drawn. Groups of a few rows are far from normal, and too many to be drawn.
A state that is one number needs no draws at all, as its nodes can be summed along the series.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from emdsl.codegen.runtime.laplace import AtMode
from emdsl.codegen.runtime.quadrature import LADDERS, SKETCHES, standard_rule
from emdsl.derive.elimination.operations import SYSTEM
from emdsl.fit.engine.integration import Laplace
from emdsl.fit.engine.problem import Problem
from emdsl.numerics.arrays import log_sum_exp, sum_by
from emdsl.numerics.importance import Estimate, best_stretch, chain_mean, chained, hermite_rule, joined
from emdsl.numerics.paths import sparse_deviations
from emdsl.numerics.sparse import Sparse, with_entries
from emdsl.numerics.tolerances import NOTICEABLE
from emdsl.rows.backend import Params
from emdsl.rows.blocks import Arrays, Block

AIM = 0.018  # the standard error of the correction
ROUGH = 0.1  # the error of nodes that will do for each draw, since at the mean they are checked against finer ones
FEWEST_DRAWS, FEWEST_BESIDE_NODES = 256, 24
FEWER_DRAWS = 32  # times, for a difference. The same draws on both sides cancel most of their error
MOST_CELLS = 1.5e8  # rows times draws times nodes, which take a few seconds
CELLS_AT_A_TIME = 200_000
CHAIN_NODES = (7, 11, 17, 25, 37, 55)
SHORTEST_STRETCH = 8  # steps
MOST_WITH_NODES = 3  # entries of a group's latents
ROWS = ""  # as the name of a grouping


@dataclass(frozen=True)
class Effort:
    """With the same effort the correction is a smooth function of the parameters."""

    seed: int
    draws: int = 0  # with none, the latents that have no nodes stay at their mean
    level: int = 0  # of the nodes
    stretch: int = 1  # of the shortest stretches of a series, that are taken as one


class Remainder:
    """The remainder at some values of the parameters. The rows must be the whole table."""

    def __init__(self, problem: Problem, rows: Block, params: Params) -> None:
        program, wrapper = problem.program, cast(AtMode, problem.program.module)
        assert isinstance(program.integration, Laplace)
        self.rows, self.params, self.parts = rows, params, program.integration.parts
        self.module, self.sizes = wrapper.module, wrapper.placed(params, program.sizes, rows)
        skews = self.module.expansion(rows, params, self.sizes)
        self.system: Sparse = skews.pop(SYSTEM)
        self.precision = with_entries(self.system.layout.pattern, self.system.entries)
        self.is_scalar_chain = program.integration.is_scalar_chain
        self.is_series = any(part.grouping == ROWS for part in self.parts)
        counts = [count * (size <= MOST_WITH_NODES) for size, count in self.system.shapes]
        self.largest = int(np.argmax(counts)) if max(counts) > 1 and not self.is_series else None  # the part with nodes
        # Draws lie about the posterior's mean, and not its mode. The part with nodes follows the others there.
        self.centre = np.concatenate([skew.ravel() for skew in skews.values()])[:, None]
        if self.largest is not None:
            following = self._nodes(self.centre, np.zeros((1, self.system.shapes[self.largest][0])))
            np.split(self.centre, self.system.layout.ends[:-1])[self.largest][:, 0] = following.ravel()

    def measured(self, seed: int) -> tuple[Estimate, Effort]:
        """Returns the correction, with as many nodes and draws as it needs, and a smaller effort for its slopes."""
        by_level = self._by_level(seed)
        of_nodes = abs(by_level[-1] - by_level[-2]) if by_level[1:] else 0
        if self.is_scalar_chain and of_nodes < AIM:
            return Estimate(by_level[-1], of_nodes), Effort(seed, level=len(by_level) - 2)
        if self.largest is None:
            by_level, of_nodes = [0], 0
        level = int(np.argmin(np.abs(np.subtract(by_level, by_level[-1])) > ROUGH))
        (value, error), effort = self._by_draws(Effort(seed, level=level))
        return Estimate(value + by_level[-1] - by_level[level], math.hypot(error, of_nodes)), effort

    def value(self, effort: Effort) -> float:
        if effort.draws:
            return chained(joined(np.concatenate(list(self._logs(effort, effort.draws))), effort.stretch)).value
        if self.is_scalar_chain:
            return self._along_the_chain(CHAIN_NODES[effort.level])
        return float(self._of_offsets(0 * self.centre, effort).sum())

    def _by_level(self, seed: int) -> list[float]:
        """Returns the correction with no draws, on ever more nodes until the last two rules agree."""
        ladder = CHAIN_NODES * self.is_scalar_chain if self.largest is None else self._ladder
        values: list[float] = []
        while len(values) < len(ladder) and not (values[1:] and abs(values[-1] - values[-2]) < NOTICEABLE):
            values.append(self.value(Effort(seed, level=len(values))))
        return values

    def _by_draws(self, effort: Effort) -> tuple[Estimate, Effort]:
        most = MOST_CELLS / len(self.rows) / len(self._rule(effort)[0])
        draws: float = min(most, FEWEST_DRAWS if self.largest is None else FEWEST_BESIDE_NODES)
        pieces, drawn = self._logs(effort, math.inf), list[np.ndarray]()
        while True:
            while sum(map(len, drawn)) < max(draws, 4):
                drawn.append(next(pieces))
            stretch, estimate = best_stretch(logs := np.concatenate(drawn))
            needed = len(logs) * (estimate.error / AIM) ** 2
            if not len(logs) < needed < 30 * most or len(logs) >= most:
                fewer = min(len(logs) / FEWER_DRAWS, FEWEST_DRAWS) if self.largest is not None else FEWEST_DRAWS
                return estimate, replace(effort, draws=math.ceil(min(fewer, len(logs))), stretch=stretch)
            draws = min(1.1 * needed, 4 * len(logs), most)

    def _along_the_chain(self, count: int) -> float:
        variance, _, cross = (blocks.ravel() for blocks in self.system.covariances())
        deviation = np.sqrt(variance)
        logs = self._tables([(hermite_rule(count)[0][:, None] * deviation)[:, None]])[ROWS]
        return chain_mean(logs, cross / deviation / np.roll(deviation, 1))

    @property
    def _ladder(self) -> tuple[int, ...]:
        size = self.system.shapes[self.largest or 0][0]
        return SKETCHES[size], *LADDERS[size]

    def _rule(self, effort: Effort) -> tuple[np.ndarray, np.ndarray]:
        """Returns nodes [node, entry] for a standard normal, and the logs of their probabilities."""
        if self.largest is None:
            return np.zeros((1, 1)), np.zeros(1)
        points, logs = standard_rule(self.system.shapes[self.largest][0], self._ladder[effort.level], False)
        logs = logs - (points**2).sum(1) / 2
        return points, logs - log_sum_exp(logs)

    def _logs(self, effort: Effort, draws: float) -> Iterator[np.ndarray]:
        """Yields the logs of the weights [draw, stretch], for a few pairs of draws at a time."""
        rng, count = np.random.default_rng(effort.seed), len(self.centre)
        cells = max(len(self.rows), count) * len(self._rule(effort)[0])
        pairs = int(np.clip(min(CELLS_AT_A_TIME // cells, draws + 1) // 2, 1, FEWEST_DRAWS))
        for _ in itertools.takewhile(lambda done: done < draws, itertools.count(0, 2 * pairs)):
            offsets = sparse_deviations(self.system, rng.normal(size=(pairs, count)).T)
            yield self._of_offsets(np.stack([offsets, -offsets], -1).reshape(count, -1), effort)

    def _of_offsets(self, offsets: np.ndarray, effort: Effort) -> np.ndarray:
        """Returns the logs of the weights [draw, stretch] of offsets [unknown, draw] from the centre."""
        moved = -(self.precision @ self.centre) * (offsets + self.centre / 2)  # the log of the ratio of the two normals
        offsets = offsets + self.centre
        if self.largest is not None:
            return (moved.sum(0) + self._over_nodes(offsets, *self._rule(effort)))[:, None]
        tables = self._tables(self._apart(offsets))
        for part, table in zip(self.parts, self._apart(moved)):
            tables[part.grouping] = tables.get(part.grouping, 0) + table.sum(1)
        logs = joined(tables.pop(ROWS), SHORTEST_STRETCH) if self.is_series else np.zeros((offsets.shape[1], 1))
        logs[:, 0] += sum(table.sum(1) for table in tables.values())
        return logs

    def _over_nodes(self, offsets: np.ndarray, points: np.ndarray, log_weights: np.ndarray) -> np.ndarray:
        """Returns the log of each draw's weight, with the largest part integrated out."""
        assert self.largest is not None
        inner, nodes = self.parts[self.largest], self._nodes(offsets, points)
        parts = [np.tile(part, (len(points), 1, 1)) for part in self._apart(offsets)]
        parts[self.largest] = nodes.reshape(-1, *nodes.shape[2:])
        groups, by_group, rest = self.rows.per(inner.grouping).group, 0 * parts[self.largest][:, 0], 0
        for grouping, table in self._tables(parts).items():
            if grouping in (ROWS, inner.grouping, *inner.holds):
                holders = groups if grouping == ROWS else groups[self.rows.per(grouping).starts]
                by_group += sum_by(table, (holders, nodes.shape[-1]))
            else:
                rest += table[: offsets.shape[1]].sum(1)
        return rest + log_sum_exp(by_group.reshape(*nodes.shape[:2], -1) + log_weights[:, None, None]).sum(1)

    def _apart(self, vectors: np.ndarray) -> list[np.ndarray]:
        """Returns long vectors [unknown, draw] as [draw, entry, unit] for each part."""
        parts = np.split(vectors, self.system.layout.ends[:-1])
        return [part.T.reshape(-1, *shape) for part, shape in zip(parts, self.system.shapes)]

    def _nodes(self, offsets: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Returns the nodes [node, draw, entry, group] of the largest part's normal, given the others' offsets."""
        at = self.largest
        assert at is not None
        covariance = np.linalg.inv(self.system.links[at].entries.transpose(2, 0, 1))
        pull = self._apart(self.precision @ offsets)[at]
        means = self._apart(offsets)[at] - np.einsum("gij,sjg->sig", covariance, pull)
        return means + np.einsum("gij,qj->qig", np.linalg.cholesky(covariance), points)[:, None]

    def _tables(self, offsets: list[np.ndarray]) -> Arrays:
        """Returns the remainders [draw, unit] by their units' grouping. One that has no value has no weight."""
        given = {part.offset: offset if part.is_vector else offset[:, 0] for part, offset in zip(self.parts, offsets)}
        tables = self.module.remainders(self.rows, self.params, self.sizes | given | {"#draws": len(offsets[0])})
        weights = {ROWS: self.rows.weight}
        return {name: np.fmax(table, -1e100) * weights.get(name, 1) for name, table in tables.items()}
