"""The elimination of real unknowns in which the log joint is quadratic, so that their posterior is normal.

Its precision is minus the second derivative of the log joint. Where that matrix has its entries decides how it is
solved: in a block for each row or group, along a series, or as a general sparse matrix.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from emdsl.derive.definitions import Names
from emdsl.derive.draws import Draws
from emdsl.derive.elimination.normal.blocks import Blocks
from emdsl.derive.elimination.normal.crossed import Crossed
from emdsl.derive.elimination.normal.solver import Solver
from emdsl.derive.elimination.normal.stacks import Normal, Stack
from emdsl.derive.elimination.normal.states import States
from emdsl.derive.elimination.protocol import Elimination, Expectand, Hidden
from emdsl.derive.elimination.remarks import Line
from emdsl.derive.joint import Continuous, Term
from emdsl.language.model.ir import Model


def solver_for(unknown: Hidden) -> type[Solver]:
    if unknown.variable.is_chain:
        return States
    return Crossed if isinstance(unknown, Continuous) and unknown.is_linked else Blocks


@dataclass(frozen=True, kw_only=True)
class Gaussian(Elimination):
    solver: Solver

    @classmethod
    def gather(cls, first: Hidden, beside: Sequence[Hidden], terms: Sequence[Term]) -> list[Hidden]:
        return solver_for(first).gather(first, beside, terms) if isinstance(first, Continuous) else []

    @classmethod
    def tolerates(cls, unknown: Hidden, other: Continuous) -> bool:
        return solver_for(unknown).tolerates(unknown, other)

    @classmethod
    def of(cls, model: Model, hidden: list[Continuous], terms: list[Term], names: Names) -> tuple[Self, list[Term]]:
        solver = solver_for(hidden[0])(model, hidden, terms, names)
        return cls(operations=solver.operations, means=solver.normal.means, solver=solver), solver.left

    def placed(self, term: Term) -> Term:
        return self.solver.placed(term)

    def expect(self, part: Expectand) -> Iterable[Expectand]:
        return [self.solver.normal.averaged(part)]

    @property
    def linear(self) -> Normal:
        return self.solver.normal

    @property
    def normal_law(self) -> Normal:
        normal, scale = self.solver.normal, self.solver.scale
        return Normal(normal.means, tuple(replace(block, value=block.value / scale) for block in normal.covariances))

    def draw(self, draws: Draws) -> None:
        draw_about(self.normal_law, self.solver.deviations(draws), draws)

    def lesson(self, is_last: bool) -> Iterator[Line]:
        return self.solver.lesson()


def draw_about(normal: Normal, deviations: Mapping[Stack, np.ndarray], draws: Draws) -> None:
    """Keeps, as draws of the unknowns, the means of this normal plus the deviations."""
    for stack, entries in deviations.items():
        lengths = [draws.size(unknown.axis) if unknown.axis else 1 for unknown in stack.unknowns]
        for unknown, part in zip(stack.unknowns, np.split(entries, np.cumsum(lengths))):
            mean = draws.table(normal.means[unknown], unknown.axes, unknown.plates)
            draws.keep(unknown.array, unknown.plates, mean + part.reshape(mean.shape))
