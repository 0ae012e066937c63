"""The lines in which an elimination explains itself. They hold expressions, which the lesson typesets."""

from dataclasses import dataclass
from typing import TypeAlias

from sympy import Expr, S

from emdsl.algebra.functions import Spelling
from emdsl.derive.definitions import Definition
from emdsl.derive.elimination.operations import ForwardBackward, Normalise
from emdsl.derive.joint import Continuous
from emdsl.model.laws import Tensor


@dataclass(frozen=True)
class Listed:
    items: tuple[Tensor, ...]
    word: str = ""  # between them, in place of a comma


@dataclass(frozen=True)
class NamedLaw:
    name: str
    arguments: tuple[tuple[str, Expr], ...]  # each with its keyword, if it needs one


Insert: TypeAlias = Expr | Listed | NamedLaw | Spelling


@dataclass(frozen=True)
class Remark:
    sentence: str  # each {} takes an insert
    inserts: tuple[Insert, ...] = ()


@dataclass(frozen=True)
class Equation:
    definition: Definition
    further: tuple[Expr, ...] = ()  # other forms of its value


@dataclass(frozen=True)
class LogPosterior:
    """log p(hidden | data) = scale * terms + const."""

    hidden: Listed
    terms: Expr
    scale: Expr = S.One


@dataclass(frozen=True)
class Integral:
    """A definition of a log, shown as that of the number itself."""

    definition: Definition


@dataclass(frozen=True)
class Distances:
    """The quadratic forms in these expressions get a letter, which is defined here if it has not been."""

    within: tuple[Expr, ...]


Line = Remark | Equation | LogPosterior | Integral | Distances | Normalise | ForwardBackward


def remark(sentence: str, *inserts: Insert) -> Remark:
    return Remark(sentence, inserts)


def listed(*unknowns: Continuous) -> Listed:
    return Listed(tuple(Tensor(unknown.entry, (unknown.axis,) if unknown.axis else ()) for unknown in unknowns))
