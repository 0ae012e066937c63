"""What a lesson writes besides formulas: probabilities, expectations and slopes.

They are expressions like any other, so that a whole equation is a value. Each says how it is written, and has its
value from the model itself.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Protocol

import sympy
from sympy import Expr

from emdsl.algebra.indices import arrays, refs, replaced
from emdsl.algebra.nodes import Binder, Delta, Node
from emdsl.algebra.plates import FIRST
from emdsl.algebra.symbols import ROW, Array, Index, Look, Ref, size_symbol
from emdsl.language.model.ir import Model
from emdsl.typeset.formulas.letters import OLD, Letters
from emdsl.typeset.formulas.symbols import (
    COMMA,
    GAP,
    IN,
    TRANSPOSED,
    Big,
    Fraction,
    Mark,
    Math,
    Name,
    Operator,
    Script,
    applied,
    bracketed,
    fenced,
    join,
    raised,
    related,
    word,
)

Axis = Index | None
LAST = Array("#last", "data", 0, 1)[ROW]  # whether a row closes its chain
SCORE = Array("#score", "const", look=Look("u"))[()]  # a value in standard units
HIDDEN = Index("Z", size_symbol("#values"), "class", "#hidden")  # runs over the joint values of all that is hidden


class Show(Protocol):
    """What the parts of the typesetter ask of `Notation`."""

    model: Model
    letters: Letters
    positions: dict[Index, Expr]  # the data that choose each level

    def __call__(self, expr: Expr, row: Axis = None, column: Axis = None) -> Math: ...
    def tensor(self, body: Expr, axes: Sequence[Index]) -> Math: ...
    def subscript(self, positions: Sequence[Expr]) -> Math: ...
    def test(self, condition: Expr) -> Math: ...
    def exponential(self, log: Expr) -> Math: ...


class Phrase(Node):
    is_scalar: ClassVar[bool] = True  # it has no matrix notation

    def written(self, show: Show, row: Axis, column: Axis) -> Math:
        raise NotImplementedError


def old(expr: Expr) -> Expr:
    """Returns the expression at the parameters that the iteration began with."""
    params = [ref for ref in refs(expr) if ref.array.role == "param"]
    return replaced(expr, {ref: old_array(ref.array)[ref.indices] for ref in params}) if arrays(expr, "param") else expr


def old_array(param: Array) -> Array:
    return replace(param, look=Look(tag=OLD))


class Dot(Phrase):
    """The dot in a subscript that stands for the index along which a vector runs."""

    def written(self, show: Show, row: Axis, column: Axis) -> Math:
        return (Mark("·"),)


class Parameters(Phrase):
    """All the parameters, at any values."""

    tag: ClassVar[str] = ""

    def written(self, show: Show, row: Axis, column: Axis) -> Math:
        return (show.letters.parameters(self.tag),)


class OldParameters(Parameters):
    tag = OLD


class NewParameters(Parameters):
    tag = "new"


THETA, THETA_OLD, THETA_NEW = Parameters(), OldParameters(), NewParameters()


class Function(Phrase):
    """A letter of ours, with its arguments."""

    letter: ClassVar[str]

    def name(self, show: Show) -> Math:
        return (show.letters.symbol(self.letter),)

    def written(self, show: Show, row: Axis, column: Axis) -> Math:
        return applied(self.name(show), *map(show, self.args)) if self.args else self.name(show)


class Likelihood(Function):
    """The log-likelihood of all that was observed."""

    letter = "ℓ"


class Complete(Likelihood):
    def name(self, show: Show) -> Math:
        return (Script(show.letters.symbol(self.letter), word("com")),)


class Expected(Function):
    letter = "Q"

    def name(self, show: Show) -> Math:
        letter, about = show.letters.symbol("Q"), "what most books call Q: the model has that letter"
        return (letter if letter.text == "Q" else show.letters.glossed(letter, about),)


class Goal(Expected):
    """Q with the log prior."""

    def name(self, show: Show) -> Math:
        return (Script(super().name(show)[0], word("post")),)


class Trial(Function):
    """Any distribution of what is hidden."""

    letter = "q"


class Bound(Function):
    letter = "L"


class Divergence(Function):
    def name(self, show: Show) -> Math:
        return word("KL")


class Whole(Phrase, Binder):
    """Whole(entry, *axes): the vector or the matrix."""

    def written(self, show: Show, row: Axis, column: Axis) -> Math:
        return show.tensor(self.body, self.bound)


def whole(entry: Expr, *axes: Axis) -> Expr:
    return Whole(entry, *filter(None, axes)) if any(axes) else entry


class Observed(Phrase):
    """Observed(unit): all that was observed of a row or a group; with no unit, of the whole table."""

    relation: ClassVar[str] = ""

    def written(self, show: Show, row: Axis, column: Axis) -> Math:
        below = (*([Mark(self.relation)] if self.relation else []), *show.subscript(self.args))
        return (Script(show.letters.observed, below),)


class Latents(Phrase):
    """All that is hidden."""

    def written(self, show: Show, row: Axis, column: Axis) -> Math:
        return show(HIDDEN)


class UpTo(Observed):
    relation = "≤"


class Before(Observed):
    relation = "<"


class After(Observed):
    relation = ">"


class Probability(Phrase):
    """Probability(Tuple(*event), Tuple(*given)). Among these, `Delta(z, k)` says that z is k."""

    def written(self, show: Show, row: Axis, column: Axis) -> Math:
        def item(part: Expr) -> Math:
            if isinstance(part, Delta):
                return related(show(part.args[0]), "=", show(part.args[1]))
            return (*show(ROW), *word(" is first")) if part == FIRST else show(part)

        sides = [join(map(item, side), COMMA) for side in self.args]
        return applied((show.letters.symbol("p"),), join(sides, Operator("|")))

    @classmethod
    def of(cls, event: Sequence[Expr], *given: Expr) -> Expr:
        return cls(sympy.Tuple(*event), sympy.Tuple(*given))


class Density(Probability):
    """The density of one variable, given its parents."""


class Expect(Phrase):
    """Expect(body, *classes): the posterior mean, given those classes."""

    is_scalar = False

    def written(self, show: Show, row: Axis, column: Axis) -> Math:
        name = Script(Name("E", "upright"), show.subscript(self.args[1:]))
        return (name, *fenced(show(self.args[0], row, column), "[]"))


class Mean(Phrase):
    """Mean(entry), over all that the model draws."""

    is_scalar = False

    def written(self, show: Show, row: Axis, column: Axis) -> Math:
        mean = (*word("Mean"), *fenced(show(self.args[0], row or column), "[]"))
        return raised(mean, TRANSPOSED) if column else mean


class Covariance(Phrase):
    """Covariance(entry, entry), over all that the model draws."""

    is_scalar = False

    def written(self, show: Show, row: Axis, column: Axis) -> Math:
        if row and column or self.args[0] == self.args[1]:
            return (*word("Cov" if row else "Var"), *fenced(show(self.args[0], row), "[]"))
        return (*word("Cov"), *bracketed(map(show, self.args)))


class PosteriorCovariance(Phrase):
    """PosteriorCovariance(left, right), given all that was observed."""

    def written(self, show: Show, row: Axis, column: Axis) -> Math:
        parts = [show(part) for part in dict.fromkeys(self.args)]
        given = related(join(parts, COMMA), "|", show(Observed()))
        return (*word("Cov" if parts[1:] else "Var"), *fenced(given, "[]"))


class Slope(Phrase):
    """Slope(function, by)."""

    is_scalar = False

    def written(self, show: Show, row: Axis, column: Axis) -> Math:
        function, by = self.args
        return (Fraction((Mark("∂"), *function.name(show)), (Mark("∂"), *show(by, row, column))),)


class Product(Phrase, Binder):
    """Product(body, index), and over the rows of a group, Product(body, ROW, group)."""

    def written(self, show: Show, row: Axis, column: Axis) -> Math:
        below = join(map(show, self.args[1:]), IN)
        return (Big("∏", below), GAP, *show(self.body))

    @property
    def outside(self) -> int:  # type: ignore[override]
        return len(self.args) - 2


class Summed(Phrase):
    """Summed(body, variable): the sum over the variable's values."""

    def written(self, show: Show, row: Axis, column: Axis) -> Math:
        return (Big("∑", show(self.args[1])), GAP, *show(self.args[0]))


class Integrated(Summed):
    def written(self, show: Show, row: Axis, column: Axis) -> Math:
        return (Big("∫"), GAP, *show(self.args[0]), GAP, *word("d"), *show(self.args[1]))


class Tail(Phrase):
    """Tail(body, limit, side): the integral over `SCORE` above a limit, or below it if the side is -1."""

    def written(self, show: Show, row: Axis, column: Axis) -> Math:
        body, limit, side = self.args
        below = related(show(SCORE), ">" if side > 0 else "<", show(limit))
        return (Big("∫", below), GAP, *show(body), GAP, *word("d"), *show(SCORE))


class Missing(Phrase):
    """Missing(variable): the variable's cells that were not observed."""

    def written(self, show: Show, row: Axis, column: Axis) -> Math:
        *_, name = show(self.args[0])
        assert isinstance(name, Script)
        return (replace(name, below=join([name.below, word("mis")], Mark(","))),)


class Path(Phrase):
    """Path(entry): all the states of a chain, or a latent of all groups."""

    def written(self, show: Show, row: Axis, column: Axis) -> Math:
        entry: Ref = self.args[0]
        return (show.letters.users[entry.array.name],)
