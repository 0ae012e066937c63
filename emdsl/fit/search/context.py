"""What every strategy works with: the sample, the pooled fit, and ways to turn an idea about the rows into values."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from emdsl.fit.engine.boundary import softened
from emdsl.fit.engine.coordinates import ends, flatten, unflatten
from emdsl.fit.engine.problem import Collapse, Point, Problem
from emdsl.fit.engine.program import JointClass, Parameter
from emdsl.fit.search.features import Features
from emdsl.fit.search.pooled import anywhere, pooled
from emdsl.numerics.matrices import solve, symmetric
from emdsl.rows.backend import Params
from emdsl.rows.datasets import InMemory
from emdsl.rows.handling import shared_out
from emdsl.rows.independence import Rng

Shares = dict[str, np.ndarray]  # for each assignable, [state, unit]: the share of each row or group in each state
MAX_PROJECTED = 12  # numbers
LEAK = 2e-3  # of a row's weight to the other classes, so that no estimate starts on an edge


@dataclass(frozen=True)
class Strategy:
    """`propose` yields values, most promising first, from the pooled fit or from a maximum.

    Up to `proposals` of them are raced against one another for a few steps, and the best `finalists` are run out.
    """

    name: str
    propose: Callable[["SearchContext", Point, Rng], Iterator[Params]]
    proposals: int = 1
    finalists: int = 1


class SearchContext:
    def __init__(self, problem: Problem, sample: InMemory, seed: int) -> None:
        self.problem, self.program, self.seed = problem.on(sample), problem.program, seed
        self.sample, self.rows = sample, sample.rows
        self.scout = self  # the context in which proposals are made and ranked. It may have a cheaper integral
        self.error = 0.0  # of the log-likelihood, from the problem's integral
        self.given = {p.name: p.init for p in self.program.parameters if p.init is not None}

    @cached_property
    def pooled(self) -> Point:
        rng = np.random.default_rng(self.seed)
        problem, point = self.problem, anywhere(self.problem, partial(self.guessed, rng=rng))
        if self.program.joint_classes and not self.program.has_continuous:
            # Each class is fitted to all rows, or the one whose law suits the first values would take them all.
            sizes = {j: (j.states, len(self.features.weights(j))) for j in self.program.joint_classes}
            even = {joint.key: np.full(shape, 1 / joint.states) for joint, shape in sizes.items()}
            shared = problem.at(self.fitted_to(even, point.params))
            point = shared if shared.is_valid else point
        return pooled(problem, point, self.units, rng)

    @property
    def units(self) -> float:
        """The number of independent rows or groups in the sample."""
        return self.program.independence.effective_size(self.rows)

    @property
    def typical(self) -> Params:
        """Values of the right size, off every edge."""
        return self.given if len(self.given) == len(self.program.parameters) else self.pooled.params

    @cached_property
    def features(self) -> Features:
        return Features(self.program, self.rows)

    @cached_property
    def _m_steps(self) -> int:
        """The M-steps that a start takes: a few for numeric updates, and more for those that are made in turn."""
        program = self.program
        if program.is_plain and not all(p.domain.has_size for p in program.parameters):
            return 2  # a shape and its scale all but settle in the first
        in_turn = sum(not (p.is_plain or p.is_numeric or p.domain.is_real) for p in program.parameters if p.is_linear)
        # A shape that has to cross many powers of ten, as a Weibull's from the pooled fit, does so slowly.
        has_far_to_go = any(p.is_numeric and p.domain.is_scale and not p.is_rate for p in program.nonlinear)
        if (in_turn or has_far_to_go) and program.joint_classes:
            return 12
        return 1 if program.is_plain else 4 if program.is_numeric else 2

    def guessed(
        self, params: Params, rng: Rng, chosen: Params | None = None, misfit: np.ndarray | None = None
    ) -> Params:
        """Draws the nonlinear parameters, or the entries that `chosen` marks, where the model suggests."""
        chosen = chosen or {p.name: np.ones(p.shape, bool) for p in self.program.nonlinear}
        drawn = dict(params)
        for name, mask in chosen.items():
            drawn[name] = np.where(mask, _anywhere(self.program.parameter(name), params[name], rng), params[name])
        suggested = {name: mask for name, mask in chosen.items() if rng.random() < 0.93}
        attention = self.rows.weight if misfit is None or rng.random() < 0.3 else misfit ** rng.choice([1, 2, 4])
        drawn = self.program.model.guess(drawn, suggested, self.rows, attention, rng)
        drawn |= {name: self.program.parameter(name).domain.project(drawn[name]) for name in chosen}
        return self._projected(drawn)

    def _projected(self, params: Params) -> Params:
        """Returns the values with the heights that best suit their places and widths (variable projection).

        Newton's method on all of them at once would answer a wrong height by moving the peak out of the data.
        """
        linear = [p for p in self.program.parameters if p.is_linear and p.is_numeric]
        if not 0 < sum(p.count for p in linear) <= MAX_PROJECTED:
            return params
        point = self.problem.at(params)
        low, high = ends(linear)

        def slope(x: np.ndarray) -> np.ndarray:
            return flatten(linear, self.problem.score(point, point.params | unflatten(linear, x)))

        with suppress(np.linalg.LinAlgError):
            for _ in range(2 if point.is_valid else 0):
                x = flatten(linear, point.params)
                here, steps = slope(x), 1e-5 * np.minimum(np.abs(x) + 1e-20, np.minimum(x - low, high - x))
                curvature = np.array([(here - slope(x + step)) / step.sum() for step in np.diag(steps)])
                step = np.clip(solve(symmetric(curvature), here), 0.99 * (low - x), 0.9 * (high - x))
                moved = self.problem.at(point.params | unflatten(linear, x + step))
                if not moved.objective > point.objective:
                    break
                point = moved
        return point.params

    def row_logliks(self, params: Params) -> np.ndarray:
        return shared_out(self.rows, self.problem.latents(params, self.rows).logliks)

    def misfit(self, params: Params) -> np.ndarray:
        """Returns weights that favour the rows which these values explain worst."""
        logliks = self.row_logliks(params)
        return self.rows.weight * (np.nan_to_num(np.median(logliks) - logliks, posinf=0).clip(0, 1e30) + 0.05)

    def shares(self, params: Params) -> Shares:
        """Returns the posteriors, with classes that are enumerated together taken as independent."""
        latents, shares = self.problem.latents(params, self.rows).posteriors, {}
        for joint in self.program.joint_classes:
            table = np.ones((1, 1))
            for latent in joint.classes:
                marginal = latents[latent.name].reshape(latent.size, -1)
                table = (table[:, None] * marginal).reshape(-1, marginal.shape[1])
            shares[joint.key] = table
        return shares

    def logliks(self, params: Params, joint: JointClass) -> np.ndarray:
        """Returns the mean log-likelihood of the rows of each unit that has a class."""
        return np.tile(self.features.by_unit(self.row_logliks(params)[None], joint)[0], joint.columns or 1)

    def fitted_to(self, shares: Shares, params: Params, weight: np.ndarray | None = None) -> Params:
        """Returns the values that the model's own M-step gives for these shares of the rows."""
        rows = replace(self.rows, weight=self.rows.weight if weight is None else weight, assigned={})
        for joint in (joint for joint in self.program.joint_classes if joint.key in shares):
            logs = np.log(shares[joint.key] + LEAK / joint.states)
            rows.assigned[joint.key] = logs.reshape(len(logs), joint.columns, -1) if joint.columns else logs
        # Shares by group cannot be cut with the rows.
        data = InMemory(rows, is_one_block=any(joint.grouping or joint.columns for joint in self.program.joint_classes))
        assigned, params = self.problem.on(data), softened(self.program, params, 0.01)
        with suppress(Collapse):
            for left in reversed(range(self._m_steps)):
                if not (point := assigned.at(params)).is_valid:
                    break
                params, before = assigned.update(point), params
                if left and all(np.allclose(params[name], before[name], 0.01, 0) for name in params):
                    break
        return params


def _anywhere(parameter: Parameter, value: np.ndarray, rng: Rng) -> np.ndarray:
    """Draws a value where the model suggests nothing. A height is mostly left for the projection to set."""
    if parameter.is_linear and rng.random() < 0.8:
        return value
    if parameter.domain.is_bounded:
        return np.asarray(rng.uniform(parameter.domain.low, parameter.domain.high, parameter.shape))
    domain = parameter.domain
    centre = value if rng.random() < 0.6 else domain.neutral(parameter.slots)
    return np.asarray(domain.constrain(domain.unconstrain(centre) + rng.normal(size=parameter.shape)))
