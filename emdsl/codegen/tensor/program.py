"""A tensor program: operations over labelled axes, in an order in which they can be computed.

The sum over d of beta[k, d] x[d, n] is one tensor. Its axes are labelled 0 and 1, and the one that it uses up is 2:

    Tensor(operation=Sum(), operands=(Operand(beta, (0, 2)), Operand(x, (2, 1))), shape=(K, rows))

Labels are numbers that each tensor gives out anew, so sums that differ only in their letters are the same tensor.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from sympy import Expr

from emdsl.codegen.tensor import operations as op


class Operand(NamedTuple):
    tensor: "Tensor"
    labels: tuple[int, ...]  # one for each of its axes


@dataclass(frozen=True, eq=False, kw_only=True)
class Tensor:
    """The result of one operation. A function holds no two that are alike, so they are compared by identity."""

    operation: op.Operation
    operands: tuple[Operand, ...] = field(repr=False)
    type: op.Type
    shape: tuple[Expr, ...]
    on_rows: bool  # whether it must be worked out anew for each block

    @property
    def inputs(self) -> list["Tensor"]:
        return [operand.tensor for operand in self.operands]

    @property
    def labels(self) -> tuple[int, ...]:
        return tuple(range(len(self.shape)))

    @property
    def as_operand(self) -> Operand:
        """The tensor with its axes labelled in order."""
        return Operand(self, self.labels)

    @property
    def is_view(self) -> bool:
        """Whether the tensor takes no work and no memory."""
        if isinstance(self.operation, op.Arrange):
            return len(self.inputs[0].shape) == len(self.shape)
        return isinstance(self.operation, op.Number | op.Slice | op.Item)


def label_sizes(operands: Iterable[Operand]) -> dict[int, Expr]:
    return {label: size for tensor, labels in operands for label, size in zip(labels, tensor.shape)}


Results = Mapping[str, Tensor]


@dataclass(frozen=True, kw_only=True)
class Function:
    tensors: tuple[Tensor, ...]  # each after its operands. The results may not need them all
    stages: tuple[Results, ...]  # a caller may ask for any one, and the work stops there
    hints: Mapping[Tensor, str]  # what a statistician would call some of those that have no name


@dataclass(frozen=True, eq=False, kw_only=True)
class Objective:
    """The terms of Q in some unknowns, in three stages: the value; the slope; and both with the curvature."""

    unknowns: tuple[str, ...]
    on_statistics: Function | None
    on_rows: Function | None


@dataclass(frozen=True, kw_only=True)
class Program:
    e_step: Function  # of one block: the posteriors that other functions read; then the statistics
    m_step: Function
    objectives: tuple[Objective, ...]
    log_prior: Function
    score: Function
    score_on_rows: Function  # with no results if all parameters separate from the data
    latents: Function
    memberships: Function  # with no results if there are no classes
    integrands: Function  # with no results if there is no numerical integral
    priors: Function  # the latents' part of the integrands, which needs no E-step
    about_the_mode: Mapping[str, Function]  # by their names, if there is a Laplace approximation

    @property
    def on_rows(self) -> list[Function]:
        """The functions of a block."""
        objectives = (objective.on_rows for objective in self.objectives if objective.on_rows)
        return [self.e_step, self.latents, self.memberships, self.integrands, self.score_on_rows, *objectives]
