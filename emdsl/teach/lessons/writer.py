"""What the sections of a lesson share: one notation, and one run of equation numbers."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace

from sympy import Expr

from emdsl.algebra.indices import rename
from emdsl.algebra.symbols import Array
from emdsl.derive.definitions import Definition
from emdsl.derive.derivation import Derivation
from emdsl.derive.elimination.quadrature import Quadrature
from emdsl.language.model.variables import Variable
from emdsl.teach.lessons.posteriors import Posteriors
from emdsl.typeset import forms
from emdsl.typeset.blocks import Block, Display, say
from emdsl.typeset.equations import Equation, defining, shorthand
from emdsl.typeset.formulas.notation import Notation
from emdsl.typeset.formulas.symbols import COMMA, Math, Name, join, word
from emdsl.typeset.sums import Sums
from emdsl.typeset.terms import Expectation
from emdsl.typeset.updates import Updates


class Writer:
    def __init__(self, derivation: Derivation) -> None:
        self.derivation, self.model = derivation, derivation.model
        self.show = Notation(self.model, derivation.joint.lookups, has_q=bool(derivation.joint.hidden))
        self.posteriors, self.sums = Posteriors(derivation), Sums(derivation, for_lesson=True)
        self.q = Expectation(derivation)
        self.updates = Updates(derivation, self.sums, self.q)
        self.numbers: dict[Hashable, int] = {}  # of the equation that states each array, update or the like
        self.maximising = "M-step" if derivation.joint.hidden else "Direct maximisation"  # the step's name
        self.count = 0

    @property
    def title(self) -> str:
        return f"{'EM' if self.derivation.joint.hidden else self.maximising} for {self.model.name.replace('_', ' ')}"

    @property
    def has_priors(self) -> bool:
        return self.derivation.log_prior != 0

    @property
    def objective(self) -> str:
        """What cannot fall."""
        return "log posterior" if self.has_priors else "log-likelihood"

    @property
    def is_monotone(self) -> bool:
        """Whether no iteration can lower the objective. Under Laplace's approximation Q is no true bound."""
        return not self.derivation.e_step.laplace

    @property
    def likelihood_sign(self) -> str:
        """What stands between the log-likelihood and the E-step's value for it."""
        return "≈" if self.derivation.e_step.laplace or self.derivation.nodes else "="

    def sign(self, definition: Definition) -> str:
        """Returns ≈ for a posterior moment that is a sum over nodes, since that stands for an integral."""
        moments = (step.moments for step in self.derivation.e_step.steps if isinstance(step, Quadrature))
        return "≈" if any(moment.ref.array == definition.ref.array for each in moments for moment in each) else "="

    def display(self, equation: Equation, number: int | None = None) -> Display:
        return Display(self.show.equation(equation), number, equation)

    def numbered(self, key: Hashable, *equations: Equation) -> Iterator[Display]:
        """Yields the equations with one number for all of them, which `cite` finds by the key."""
        self.count += 1
        self.numbers[key] = self.count
        yield from map(self.display, equations[:-1])
        yield self.display(equations[-1], self.count)

    def with_shorthands(self, key: Hashable, equations: list[Equation]) -> Iterator[Block]:
        """Yields the equations, and then the shorthands in them that the reader has not yet met."""
        yield from self.numbered(key, *equations)
        if new := [short for short in equations[0].where if short.ref.array not in self.numbers]:
            yield say("where")
        for short in new:
            yield from self.numbered(short.ref.array, shorthand(short))

    def cite(self, *keys: Hashable) -> str:
        return in_words(f"({number})" for number in sorted({self.numbers[key] for key in keys}))

    def stated(self, definition: Definition, *further: Expr) -> list[Equation]:
        equation = replace(defining(self.model, definition, *further), relations=self.sign(definition))
        return self.by_case(equation, definition)

    def by_case(self, equation: Equation, *computed: Definition) -> list[Equation]:
        """Splits an equation into one for each value of a class that picks from a list."""
        cases = forms.cases(self.model, equation.sides[-1])
        if cases == [{}] or not set(cases[0]).isdisjoint(equation.axes):
            return [equation]
        lines = ([forms.with_known_entries(self.model, rename(side, at)) for side in equation.sides] for at in cases)
        return [replace(equation, sides=tuple(sides), computed=equation.computed or computed) for sides in lines]

    def defined(self, definition: Definition, *further: Expr) -> Iterator[Display]:
        return self.numbered(definition.ref.array, *self.stated(definition, *further))

    def names(self, named: Iterable[Array | Variable]) -> Math:
        return listed(map(self.name, dict.fromkeys(array.name for array in named)))

    def name(self, name: str) -> Math:
        """Returns one of the user's names, in bold if it has more than one entry for a row."""
        script, model = self.show.letters.users[name], self.model
        with_axes = [p.name for p in model.params if p.shape] + [v.name for v in model.variables if v.axis]
        if name in with_axes and isinstance(script.base, Name):
            script = replace(script, base=replace(script.base, style="bold"))
        return (script,)


def in_words(items: Iterable[str]) -> str:
    """Returns the items as "a, b and c"."""
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def listed(items: Iterable[Math]) -> Math:
    """Returns the formulas as "a, b and c"."""
    parts = list(items)
    return join([join(parts[:-1], COMMA), *parts[-1:]], *word(" and "))
