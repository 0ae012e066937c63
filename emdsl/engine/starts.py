"""Starting values for a model that has never been seen, in the units of its data.

First comes the pooled fit, in which all classes are alike. A start then tilts each row towards one class and takes an
M-step from there, so the model's own updates turn a partition into parameters.
"""

import itertools
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from emdsl.engine import dials, partitions
from emdsl.engine.chart import Chart
from emdsl.engine.datasets import InMemory
from emdsl.engine.problem import Collapse, Point, Problem
from emdsl.engine.program import Params, Tilt, Unknown
from emdsl.errors import FitError
from emdsl.runtime.blocks import blocks_of

# The kinds of start, taken in turn: a way to split the rows, and whether to listen to only a few of them.
KINDS: tuple[tuple[partitions.Partition | None, bool], ...] = (
    (partitions.k_means_of_components, False),
    (partitions.nearest_row, False),
    (partitions.at_random, True),
    (partitions.k_means_of_ranks, False),
    (partitions.along_a_line, False),
    (None, False),  # by how well the pooled fit explains them, which parts a core from its outliers
    (partitions.at_random, True),
    (partitions.k_means, False),
    (partitions.at_random, False),
)
LEAK = 2e-3  # of a row's weight to the other classes, so that no estimate starts on an edge


def neutral(unknown: Unknown) -> np.ndarray:
    if unknown.kind == "simplex":
        return unknown.slots / unknown.slots.sum(-1, keepdims=True)
    if unknown.kind == "covariance":
        return np.eye(unknown.shape[-1]) * unknown.slots
    return Chart([unknown]).params(np.zeros(unknown.slots.size))[unknown.name]


class Starts:
    def __init__(self, problem: Problem, sample: InMemory, seed: int) -> None:
        self.problem, self.program, self.rows, self.seed = problem.on(sample), problem.program, sample.rows, seed
        self.given = {u.name: u.init for u in self.program.unknowns if u.init is not None}

    def __getitem__(self, number: int) -> Params:
        if number == 0 and len(self.given) == len(self.program.unknowns):
            return self.given
        # Values that already tell the classes apart would not match those of a partition.
        if number == 0 and any(
            np.ptp(v) > 0 and not self.program.unknown(name).is_mixing for name, v in self.given.items()
        ):
            return self.pooled.params | self.given
        rng = np.random.default_rng([self.seed, number])
        if not self.program.tilts:
            params = self._shaken(self._scattered(rng), rng) if number else self.pooled.params
        else:
            base = self._scattered(rng) if number % 4 == 3 else self.pooled.params
            params = self._tilted(base, *KINDS[number % len(KINDS)], rng)
        return params if number else params | self.given

    @cached_property
    def pooled(self) -> Point:
        problem, unknowns = self.problem, self.program.unknowns
        point = self._anywhere()
        scales = [u for u in unknowns if u.is_scale and (self.program.has_continuous or u.is_numeric)]
        if self.program.has_continuous:
            # With enormous noise the rows say nothing about the latents, and the M-step fits them as if there were
            # none.
            blurred = [{u.name: point.params[u.name] * f for u in scales if not u.is_mixing} for f in (1, 1e50, 1e-50)]
            tried = [self._settled(problem.at(point.params | values), 2) for values in blurred]
            point = max(tried, key=lambda other: other.objective)
        for _ in range(2 if scales else 0):
            for dial in (dial for unknown in scales for dial in dials.whole(unknown)):
                point = self._shoulder(point, dial)
            point = self._settled(point, 2)
        point = self._settled(point, 12 if any(u.is_numeric for u in unknowns) else 2)
        return self._off_saddles(point, np.random.default_rng(self.seed))

    def _anywhere(self) -> Point:
        """Parameters at which the likelihood has a value and a slope."""
        unknowns, rng = self.program.unknowns, np.random.default_rng(0)
        chart, base = Chart(unknowns), {unknown.name: neutral(unknown) for unknown in unknowns}
        shifts = (
            size * rng.uniform(low, 1, len(chart.is_log)) for size in (1, 0.1, 10, 1e-3, 1e3) for low in (0, -1) * 4
        )
        moved = (chart.params(chart.position(base) + np.where(chart.is_log, np.clip(s, -3, 3), s)) for s in shifts)
        best = None
        for params in itertools.chain([base, base | self.given], moved):
            point = self.problem.at(params)
            if point.is_valid:
                best = best or point
                if self._settled(point, 1).objective > point.objective:
                    return point
        if best is None:
            raise FitError(
                "no values of the parameters were found at which every row is possible. Give some with --init."
            )
        return best

    def _settled(self, point: Point, steps: int) -> Point:
        with suppress(Collapse):
            for _ in range(steps if point.is_valid else 0):
                point, previous = self.problem.step(point), point
                if point.objective < previous.objective + 1e-3:
                    break
        return point

    def _shoulder(self, point: Point, dial: dials.Dial) -> Point:
        """The best power of ten. On a plateau EM does not move, so there it is the last before the likelihood drops."""
        drop = 0.02 * self._weights("#first" in self.rows and not self.program.has_chain).sum()
        found = dials.scan(self.problem, point, dial, drop, 45)
        best = max(found, key=lambda power: found[power].objective)
        near = [power for power in found if found[power].objective >= found[best].objective - drop]
        if len(near) <= 3:
            return found[best]
        is_open = near[0] == min(found), near[-1] == max(found)
        return point if all(is_open) else found[near[0] if is_open[1] else near[-1]]

    def _off_saddles(self, point: Point, rng: np.random.Generator) -> Point:
        """Loadings that start at zero stay there. They are moved by a fraction of their natural unit."""
        params = dict(point.params)
        for name in (u.name for u in self.program.unknowns if u.is_real and not params[u.name].any()):
            bend = np.abs(self.problem.score(point, point.params | {name: params[name] + 1})[name])
            unit = np.where(bend > 0, np.sqrt(self.rows["#weight"].sum() / bend), 1)
            params[name] = 0.2 * unit * rng.normal(size=np.shape(unit))
        moved = self.problem.at(params) if any(params[name] is not point.params[name] for name in params) else point
        return moved if moved.is_valid else point

    def _scattered(self, rng: np.random.Generator) -> Params:
        """A phase or a knot can have maxima anywhere, so it is tried across its interval, or at values of the data."""
        pooled, columns = self.pooled, [self.rows[name] for name in (*self.program.covariates, *self.program.observed)]
        for _ in range(4 * bool(self.program.roaming)):
            params = dict(pooled.params)
            for unknown in self.program.roaming:
                if np.isfinite([unknown.low, unknown.high]).all():
                    params[unknown.name] = rng.uniform(unknown.low, unknown.high, unknown.shape)
                elif rng.random() < 0.7:
                    cells = rng.choice(columns[rng.integers(len(columns))].ravel(), unknown.shape)
                    params[unknown.name] = np.asarray(cells if rng.random() < 0.7 else rng.normal(0, 2, unknown.shape))
            point = self._settled(self.problem.at(params), 2)
            if point.objective > pooled.objective - self.rows["#weight"].sum():  # else it was absurd
                return point.params
        return pooled.params

    def _shaken(self, base: Params, rng: np.random.Generator) -> Params:
        """Without classes, starts differ in their scales and in the rows that they first listen to."""
        params = dict(base)
        for unknown in self.program.unknowns:
            if unknown.is_scale:
                params[unknown.name] = params[unknown.name] * np.exp(
                    rng.normal(size=() if unknown.kind == "covariance" else unknown.shape)
                )
        for name, _ in (axis for factor in self.program.factors for axis in factor.axes):
            params[name] = params[name] * rng.normal(size=params[name].shape)
        return self._after({"#weight": self.rows["#weight"] * rng.exponential(size=len(self.rows["#weight"]))}, params)

    def _tilted(
        self, base: Params, split: partitions.Partition | None, few_rows: bool, rng: np.random.Generator
    ) -> Params:
        extra: Params = {}
        for tilt in self.program.tilts:
            weight = np.tile(self._weights(tilt.per_group), tilt.columns or 1)
            if not split and len(self._logliks) == len(weight):
                labels = partitions.slices(self._logliks, weight, tilt.states, rng)
            else:
                features = self._features(tilt, rng.random() < 0.5)
                labels = (split or partitions.along_a_line)(features, weight, tilt.states, rng)
            favoured = rng.permutation(tilt.states)[:, None] == labels
            table = np.where(favoured, 0, np.log(LEAK / tilt.states))
            table = table.reshape(tilt.states, tilt.columns, -1) if tilt.columns else table
            extra[tilt.key] = table
        if few_rows and "#first" not in self.rows:
            # Random classes of many rows are all alike. Those of a few differ.
            weight = self.rows["#weight"]
            few = min(
                1, (4 * self.program.tilts[0].states + self._longest_axis * self.program.tilts[0].states) / len(weight)
            )
            extra["#weight"] = weight * np.where(rng.random(len(weight)) < few, 1, 0.05 * few)
        return self._after(extra, base)

    @cached_property
    def _longest_axis(self) -> int:
        return max(
            (u.shape[-1] for u in self.program.unknowns if u.shape and (u.is_real or u.kind == "covariance")), default=1
        )

    def _after(self, extra: Params, params: Params) -> Params:
        """M-steps with these tilts or weights. Numeric updates need a few to arrive."""
        data = InMemory(self.rows | extra)
        if any(tilt.per_group for tilt in self.program.tilts):
            data.blocks[self.program.block_rows] = [data.rows]  # a tilt by group cannot be cut with the rows
        tilted = replace(self.problem, data=data)
        for _ in range(3 if any(u.is_numeric for u in self.program.unknowns) else 1):
            point = tilted.at(params)
            params = tilted.update(point) if point.is_valid else params
        return params

    def _weights(self, per_group: bool) -> np.ndarray:
        return np.ones(self.rows["#first"].sum()) if per_group else self.rows["#weight"]

    @cached_property
    def _logliks(self) -> np.ndarray:
        """How well the pooled fit explains each row or group."""
        block = self.program.module.e_step(self.pooled.params, self.program.sizes)
        return np.concatenate([block(rows, False)["loglik"] for rows in blocks_of(self.rows, self.program.block_rows)])

    def _features(self, tilt: Tilt, with_covariates: bool) -> np.ndarray:
        rows, lines = self.rows, []
        for name, levels in {
            **self.program.observed,
            **dict.fromkeys(self.program.covariates * with_covariates, 0),
        }.items():
            columns = np.atleast_2d(rows[name])
            if tilt.columns:
                columns = np.broadcast_to(
                    columns if len(columns) == tilt.columns else columns[:1], (tilt.columns, columns.shape[1])
                )[None]
            if 2 < levels <= 50:
                columns = np.concatenate(
                    [np.where(np.isnan(columns), np.nan, columns == level + 1) for level in range(levels)]
                )
            lines.append(columns)
        features = np.concatenate(lines)
        flat = partitions.standardised(features.reshape(-1, features.shape[-1]), rows["#weight"])
        if tilt.per_group:
            starts = np.flatnonzero(rows["#first"])
            means = np.add.reduceat(flat, starts, 1) / np.diff(starts, append=flat.shape[1])
            flat = partitions.standardised(means, self._weights(True))
        return flat.reshape(len(features), -1)
