"""What an E-step is computed from: formulas, and three operations that are no formulas. A back end implements these."""

from dataclasses import dataclass

from emdsl.algebra.symbols import Array, Index, Ref, size_symbol
from emdsl.derive.definitions import Definition
from emdsl.derive.joint import Class

PATTERNS = Index("o", size_symbol("#patterns"), "lookup", "#pattern")  # of missing cells


@dataclass(frozen=True, kw_only=True)
class Normalise:
    """Bayes' rule over the joint values of some classes, which are the first axes of `log_joint`."""

    classes: tuple[Class, ...]
    log_joint: Definition
    conditional: Ref
    evidence: Ref


@dataclass(frozen=True, kw_only=True)
class ForwardBackward:
    state: Class
    log_joint: Definition
    log_transition: Definition
    conditional: Ref
    evidence: Ref
    pair: Ref  # the posterior of a move
    path: Ref  # the most probable states


@dataclass(frozen=True, kw_only=True)
class Patterns:
    """Rows that lack the same cells share a level of `index`."""

    index: Index
    lacks: tuple[tuple[Array, Ref], ...]  # each observed variable, with the cells of it that a pattern lacks


Operation = Definition | Normalise | ForwardBackward | Patterns


def definitions_in(operation: Operation) -> tuple[Definition, ...]:
    match operation:
        case Normalise():
            return (operation.log_joint,)
        case ForwardBackward():
            return operation.log_joint, operation.log_transition
        case Patterns():
            return ()
    return (operation,)
