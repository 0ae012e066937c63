"""What the normal elimination needs of a way to solve for its unknowns."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from sympy import Expr, S

from emdsl.algebra.calculus import degree
from emdsl.algebra.indices import holds
from emdsl.derive.definitions import Names
from emdsl.derive.draws import Draws
from emdsl.derive.elimination.normal.stacks import Normal, Stack
from emdsl.derive.elimination.operations import Operation
from emdsl.derive.elimination.protocol import Hidden, NoClosedForm
from emdsl.derive.elimination.remarks import Line
from emdsl.derive.joint import Continuous, Term
from emdsl.language.model.ir import Model


class Solver(ABC):
    """Solves a precision of one pattern: for the means, and for those covariances that some term needs."""

    operations: tuple[Operation, ...]
    normal: Normal
    left: list[Term]  # the log joint, with the unknowns integrated out
    scale: Expr = S.One  # another latent's factor on all the terms. The covariances are to be divided by it

    @abstractmethod
    def __init__(self, model: Model, hidden: list[Continuous], terms: list[Term], names: Names) -> None:
        """Raises `NoClosedForm` where the terms are no quadratic."""

    @staticmethod
    @abstractmethod
    def gather(first: Continuous, beside: Sequence[Hidden], terms: Sequence[Term]) -> list[Hidden]:
        """Returns the unknowns that have to be solved for together with the first."""

    @staticmethod
    @abstractmethod
    def tolerates(unknown: Hidden, other: Continuous) -> bool:
        """Tells whether the other may stand in one term with an unknown of this solver."""

    def placed(self, term: Term) -> Term:
        """Returns the term in the form that Q takes it in."""
        return term

    @abstractmethod
    def deviations(self, draws: Draws) -> Mapping[Stack, np.ndarray]:
        """Draws how far each stack lies from its mean, with its entries along the first axis."""

    @abstractmethod
    def lesson(self) -> Iterator[Line]: ...


def is_quadratic(expr: Expr, unknowns: Iterable[Continuous]) -> bool:
    return degree(expr, [unknown.array for unknown in unknowns]) <= 2


def check_quadratic(terms: Iterable[Term], unknowns: Sequence[Continuous]) -> None:
    for term in terms:
        if not is_quadratic(term.body, unknowns):
            raise NoClosedForm(next(u for u in unknowns if holds(term.body, u.array)), term, term.body)
