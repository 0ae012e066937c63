"""What every kind of elimination provides. The rest of the compiler knows no more of it than this."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from sympy import Expr, S

from emdsl.algebra.indices import free, holds
from emdsl.algebra.plates import FIRST
from emdsl.algebra.symbols import Index, Ref
from emdsl.derive.definitions import Definition, Names
from emdsl.derive.draws import Draws
from emdsl.derive.elimination.operations import Operation
from emdsl.derive.elimination.remarks import Line
from emdsl.derive.joint import Class, Continuous, Term
from emdsl.language.model.ir import Model
from emdsl.language.model.variables import Variable

Hidden = Class | Continuous
WITHIN, SQUARED = "variance of {} within classes", "squared mean of {}"  # the keys of reports


class NoClosedForm(Exception):
    """Why an elimination does not apply: `expr`, a part of `term`, is in the way."""

    def __init__(self, unknown: Continuous, term: Term, expr: Expr) -> None:
        self.unknown, self.term, self.expr = unknown, term, expr


@dataclass(frozen=True)
class Cusp:
    """Near a zero of `square`, the likelihood has a part like square^order. Up to order 1 that has no curvature."""

    square: Expr
    order: Expr


class Spread:
    """How the unknowns that are left in a quadratic vary about their mean. This one is for when none are left."""

    def at_mean(self, expr: Expr) -> Expr:
        return expr

    def covariance(self, left: Expr, right: Expr) -> Expr:
        """Returns the covariance of two expressions that are linear in the unknowns, times the term's `moment`."""
        return S.Zero

    def excess(self, quadratic: Expr) -> Expr:
        """Returns how far a quadratic's expectation lies above its value at the mean, times the term's `moment`."""
        return S.Zero


@dataclass(frozen=True, kw_only=True)
class Expectand:
    """A term of the log joint on its way to Q: the sum over `over` of `moment` times the expectation of `body`."""

    term: Term
    body: Expr
    moment: Expr = S.One
    over: tuple[Index, ...] = ()
    spread: Spread = Spread()
    classes: frozenset[Index] = frozenset()  # that it depends on, though its formula does not show them


class Elimination(ABC):
    """One step of the E-step. Nothing changes it once it is made."""

    operations: tuple[Operation, ...]  # that compute the posterior and the evidence
    left: list[Term]  # the log joint without its unknowns, and with its evidence
    classes: tuple[Class, ...] = ()
    conditional: Ref | None = None  # their posterior, given the classes further out
    means: Mapping[Continuous, Expr] = {}  # of the continuous unknowns, given the classes
    linear: Spread | None = None  # their normal posterior, if those further in may have means that are linear in them
    cusp: Cusp | None = None
    shorthands: tuple[Definition, ...] = ()  # that the lesson writes out in later formulas

    @abstractmethod
    def __init__(self, model: Model, hidden: list, terms: list[Term], names: Names) -> None:
        """Eliminates these unknowns from the terms, or raises `NoClosedForm`."""

    @staticmethod
    @abstractmethod
    def gather(first: Hidden, beside: Sequence[Hidden], terms: Sequence[Term]) -> list[Hidden]:
        """Returns `first` with the unknowns that go together with it, or nothing if this kind cannot take it."""

    @staticmethod
    def tolerates(unknown: Hidden, other: Continuous) -> bool:
        """Tells whether a continuous unknown may stand in one term with this one."""
        return other is unknown

    def posterior_of(self, classes: set[Index]) -> Ref | None:
        """Returns its posterior table, if it eliminates any of these classes."""
        return self.conditional if classes & self.summed else None

    @property
    def variables(self) -> list[Variable]:
        return [latent.variable for latent in self.classes] + [unknown.variable for unknown in self.means]

    @property
    def summed(self) -> set[Index]:
        return {latent.index for latent in self.classes}

    def placed(self, term: Term) -> Term:
        """Returns a term in the form in which the eliminations before this one have seen it."""
        return term

    def expect(self, part: Expectand) -> Iterable[Expectand]:
        """Returns the term with this elimination's continuous unknowns averaged out."""
        return [part]

    @property
    def normal_law(self) -> Spread | None:
        """The normal posterior of its unknowns for prediction: with any scale put in, and about the true mean."""
        return None

    @abstractmethod
    def draw(self, draws: Draws) -> None:
        """Adds draws of its unknowns, given those further out."""

    def reports(self) -> Iterator[tuple[str, Expr, tuple[Index, ...]]]:
        """Yields what a prediction gets besides posteriors and means, each with its key and its axes."""
        yield from ()

    @abstractmethod
    def lesson(self, is_last: bool) -> Iterator[Line]:
        """Yields its part of the lesson. It `is_last` if no class is summed over after it."""

    @property
    def given(self) -> set[Index]:
        """The classes further out, on which the posterior of its own depends."""
        indices = free(self.conditional) if self.conditional is not None else ()
        return {index for index in indices if index.kind == "class"} - self.summed

    def is_in(self, expr: Expr) -> bool:
        return holds(expr, *(unknown.array for unknown in self.means))


def terms_with(hidden: Sequence[Hidden], terms: Iterable[Term]) -> list[Term]:
    classes = [unknown for unknown in hidden if isinstance(unknown, Class)]
    indices = {index for latent in classes for index in (latent.index, latent.previous)}
    arrays, has_chain = (
        [unknown.array for unknown in hidden if isinstance(unknown, Continuous)],
        any(latent.previous for latent in classes),
    )
    arrays += [FIRST.array] if has_chain else []  # a start is the chain's, even if all states are alike in it
    return [t for t in terms if t.indices & indices or holds(t.body, *arrays) or has_chain and t.is_transition]
