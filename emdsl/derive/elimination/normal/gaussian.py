"""The elimination of real unknowns in which the log joint is quadratic, so that their posterior is normal.

Its precision is minus the second derivative of the log joint. Where that matrix has its entries decides how it is
solved, and each subclass has one pattern: a block for each row or group, blocks along a series, or any sparse matrix.
"""

import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from sympy import Expr, S

from emdsl.algebra.calculus import degree
from emdsl.algebra.indices import holds
from emdsl.derive.draws import Draws
from emdsl.derive.elimination.normal.stacks import Normal, Stack
from emdsl.derive.elimination.protocol import Elimination, Expectand, NoClosedForm
from emdsl.derive.joint import Continuous, Term


class Gaussian(Elimination):
    linear: Normal  # with the means, and those covariances that some term needs
    scale: Expr = S.One  # another latent's factor on all the terms. The covariances are to be divided by it

    @abstractmethod
    def deviations(self, draws: Draws) -> Mapping[Stack, np.ndarray]:
        """Draws how far each stack lies from its mean, with its entries along the first axis."""

    def expect(self, part: Expectand) -> Iterable[Expectand]:
        return [self.linear.averaged(part)]

    @property
    def normal_law(self) -> Normal:
        scaled = (replace(block, value=block.value / self.scale) for block in self.linear.covariances)
        return Normal(self.means, tuple(scaled))

    def draw(self, draws: Draws) -> None:
        means = self.normal_law.means
        for stack, entries in self.deviations(draws).items():
            lengths = [math.prod(map(draws.size, unknown.axes)) for unknown in stack.unknowns]
            for unknown, part in zip(stack.unknowns, np.split(entries, np.cumsum(lengths))):
                mean = draws.table(means[unknown], unknown.axes, unknown.plates)
                draws.keep(unknown.array, unknown.plates, mean + part.reshape(mean.shape))


def is_quadratic(expr: Expr, unknowns: Iterable[Continuous]) -> bool:
    return degree(expr, [unknown.array for unknown in unknowns]) <= 2


def check_quadratic(terms: Iterable[Term], unknowns: Sequence[Continuous]) -> None:
    for term in terms:
        if not is_quadratic(term.body, unknowns):
            raise NoClosedForm(next(u for u in unknowns if holds(term.body, u.array)), term, term.body)
