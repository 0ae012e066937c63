"""The lines in which an elimination explains itself. They hold expressions, which the lesson typesets."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

from sympy import Expr, S

from emdsl.algebra.symbols import Index
from emdsl.derive.definitions import Definition
from emdsl.derive.elimination.operations import ForwardBackward, Kalman, Normalise, Patterns
from emdsl.derive.joint import Continuous
from emdsl.language.laws import Tensor


@dataclass(frozen=True)
class Listed:
    items: tuple[Tensor, ...]
    word: str = ""  # between them, in place of a comma


@dataclass(frozen=True)
class NamedLaw:
    name: str
    arguments: tuple[tuple[str, Expr], ...]  # each with its keyword, if it needs one


Insert: TypeAlias = Expr | Listed | NamedLaw


@dataclass(frozen=True)
class Remark:
    sentence: str  # each {} takes an insert
    inserts: tuple[Insert, ...] = ()


@dataclass(frozen=True)
class Equation:
    definition: Definition
    further: tuple[Expr, ...] = ()  # other forms of its value, which are shown if they are short


@dataclass(frozen=True)
class Claim:
    """An equation that defines nothing."""

    sides: tuple[Expr, ...]
    relation: str = "="
    axes: tuple[Index, ...] = ()


@dataclass(frozen=True)
class TailIntegrals:
    """The first one or two moments of a standard normal above a limit, or below it if the side is -1."""

    limit: Expr
    side: int
    has_square: bool


@dataclass(frozen=True)
class LogPosterior:
    """log p(hidden | data) = scale * terms + const."""

    hidden: Listed
    terms: Expr
    scale: Expr = S.One


@dataclass(frozen=True, kw_only=True)
class MissingCells:
    """A normal posterior, of unknowns among which are the missing cells of a row."""

    unknowns: tuple[Continuous, ...]
    axes: tuple[Index, ...]  # of its matrices
    quadratic: Expr
    patterns: Patterns
    is_hidden: Expr  # 1 at the entries that are unknown
    precision: Definition
    shift: Definition  # the precision times the mean
    variance: Definition
    means: tuple[Definition, ...]
    gains: tuple[Definition, ...]  # the slopes of the mean on latents further out


@dataclass(frozen=True)
class Distances:
    """The quadratic forms in these expressions get a letter, which is defined here if it has not been."""

    within: tuple[Expr, ...]


@dataclass(frozen=True)
class Weighed:
    """The formulas of Bayes' rule, with no words."""

    step: Normalise


Formulas = Weighed | Equation | Claim | TailIntegrals | LogPosterior | MissingCells | Distances
Line = Remark | Formulas | Normalise | ForwardBackward | Kalman


READING_OFF = Remark(
    "Its precision is minus the second derivative. The first derivative at zero is the precision times the mean:"
)


def remark(sentence: str, *inserts: Insert) -> Remark:
    return Remark(sentence, inserts)


def listed(*unknowns: Continuous, at: Iterable[Expr] = ()) -> Listed:
    """Returns unknowns as a list in a sentence. `at` has what stands for each, if that is not its own entry."""
    entries = list(at) or [unknown.entry for unknown in unknowns]
    return Listed(tuple(Tensor(entry, unknown.axes) for unknown, entry in zip(unknowns, entries)))
