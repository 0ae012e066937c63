"""What every strategy works with: the sample, the pooled fit, and ways to turn an idea about the rows into values."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from emdsl.engine.boundary import softened
from emdsl.engine.chart import Chart
from emdsl.engine.datasets import InMemory
from emdsl.engine.problem import Collapse, Point, Problem
from emdsl.engine.program import Assignable, Params
from emdsl.engine.search.features import Features
from emdsl.engine.search.pooled import anywhere, neutral, pooled

Rng = np.random.Generator
Shares = dict[str, np.ndarray]  # for each assignable, [state, unit]: the share of each row or group in each state
LEAK = 2e-3  # of a row's weight to the other classes, so that no estimate starts on an edge


@dataclass(frozen=True)
class Strategy:
    """`propose` yields values, most promising first, from the pooled fit or from a maximum.

    Up to `proposals` of them are raced against one another for a few steps, and the best `finalists` are run out.
    """

    name: str
    propose: Callable[["Ground", Point, Rng], Iterator[Params]]
    proposals: int = 1
    finalists: int = 1


class Ground:
    def __init__(self, problem: Problem, sample: InMemory, seed: int) -> None:
        self.problem, self.program, self.seed = problem.on(sample), problem.program, seed
        self.sample, self.rows = sample, sample.rows
        self.given = {u.name: u.init for u in self.program.unknowns if u.init is not None}

    @cached_property
    def pooled(self) -> Point:
        rng, has_groups = np.random.default_rng(self.seed), "#first" in self.rows and not self.program.has_chain
        units = self.rows["#first" if has_groups else "#weight"].sum()
        problem, point = self.problem, anywhere(self.problem, partial(self.guessed, rng=rng))
        if self.program.assignables and not self.program.has_continuous:
            # Each class is fitted to all rows, or the one whose law suits the first values would take them all.
            even = {
                a.key: np.full((a.states, len(self.features.weights(a))), 1 / a.states)
                for a in self.program.assignables
            }
            shared = problem.at(self.fitted_to(even, point.params))
            point = shared if shared.is_valid else point
        return pooled(problem, point, units, rng)

    @property
    def typical(self) -> Params:
        """Values of the right size, off every edge."""
        return self.given if len(self.given) == len(self.program.unknowns) else self.pooled.params

    @cached_property
    def features(self) -> Features:
        return Features(self.program, self.rows)

    def guessed(self, params: Params, rng: Rng, chosen: Params | None = None) -> Params:
        """With the nonlinear parameters, or the entries that `chosen` marks, drawn where the model suggests."""
        chosen = chosen or {u.name: np.ones(u.shape, bool) for u in self.program.nonlinear}
        drawn = dict(params)
        for name, mask in chosen.items():
            unknown = self.program.unknown(name)
            if unknown.is_bounded:
                anywhere = rng.uniform(unknown.low, unknown.high, unknown.shape)
            else:
                chart, centre = Chart([unknown]), params[name] if rng.random() < 0.7 else neutral(unknown)
                anywhere = chart.params(chart.position({name: centre}) + rng.normal(size=mask.size))[name]
            drawn[name] = np.where(mask, anywhere, params[name])
        suggested = {name: mask for name, mask in chosen.items() if rng.random() < 0.9}
        return self.program.guess(drawn, suggested, self.rows, rng)

    def shares(self, params: Params) -> Shares:
        """The posteriors, with classes that are enumerated together taken as independent."""
        latents, shares = self.problem.latents(params, self.rows), {}
        for assignable in self.program.assignables:
            joint = np.ones(1)
            for latent in assignable.classes:
                own = latents[latent.name].reshape(latent.size, -1)
                joint = (joint[:, None] * own).reshape(-1, own.shape[1])
            shares[assignable.key] = joint
        return shares

    def logliks(self, params: Params, assignable: Assignable) -> np.ndarray:
        """How well these values explain each unit."""
        logliks, first = self.problem.latents(params, self.rows)["#loglik"], self.rows.get("#first")
        if first is not None and len(logliks) < len(first):
            group = np.cumsum(first) - 1
            logliks = (logliks / np.bincount(group))[group]
        return np.tile(self.features.by_unit(logliks[None], assignable)[0], assignable.columns or 1)

    def fitted_to(self, shares: Shares, params: Params, weight: np.ndarray | None = None) -> Params:
        """The model's own M-step turns the classes' rows into values. Numeric updates need a few steps to arrive."""
        rows = self.rows | ({} if weight is None else {"#weight": weight})
        for assignable in (own for own in self.program.assignables if own.key in shares):
            logs = np.log(shares[assignable.key] + LEAK / assignable.states)
            rows[assignable.key] = logs.reshape(len(logs), assignable.columns, -1) if assignable.columns else logs
        data = InMemory(rows)
        if any(own.per_group or own.columns for own in self.program.assignables):
            data.blocks[self.program.block_rows] = [rows]  # shares by group cannot be cut with the rows
        assigned, params = self.problem.on(data), softened(self.program, params, 0.01)
        with suppress(Collapse):
            for _ in range(1 if self.program.is_plain else 4 if self.program.is_numeric else 2):
                point = assigned.at(params)
                params = assigned.update(point) if point.is_valid else params
        return params
