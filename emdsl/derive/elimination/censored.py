"""The true values behind censored ones, where the moments of their statistics over a window are known.

Given what else its row holds, such a value has its own law, cut down to the window. For Tobit the log-density is
quadratic in y, so that law is a normal's tail, and Q needs its mean and its variance. The integral over the window is
the row's likelihood, which the law itself supplies.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import sympy
from sympy import Add, Expr, S

from emdsl.algebra.functions import Log
from emdsl.algebra.indices import arrays, free, holds, rename, rewrite, substitute
from emdsl.algebra.nodes import Masked, Seen
from emdsl.algebra.normal import LogMills
from emdsl.algebra.symbols import Array, Look, Ref
from emdsl.algebra.tails import ExponentialMean, NormalMean, NormalVariance
from emdsl.derive.definitions import Names, collect
from emdsl.derive.draws import Draws
from emdsl.derive.elimination.normal.stacks import Covariance, Normal, Stack
from emdsl.derive.elimination.protocol import Elimination, Expectand, Hidden
from emdsl.derive.elimination.remarks import Equation, Line, TailIntegrals, remark
from emdsl.derive.joint import Term, TrueValue, When
from emdsl.language.laws import Window, larger
from emdsl.language.model.ir import Model

Moments = tuple[Expr, Expr]  # a mean and a variance


def _unlogged(expr: Expr, array: Array) -> Expr:
    return rewrite(expr, lambda node: node.args[0] if isinstance(node, Log) and holds(node, array) else node)


@dataclass(frozen=True)
class OfLog(Normal):
    """The moments are those of the unknown's log."""

    def at_mean(self, expr: Expr) -> Expr:
        return super().at_mean(_unlogged(expr, *self.arrays))

    def covariance(self, left: Expr, right: Expr) -> Expr:
        return super().covariance(*(_unlogged(side, *self.arrays) for side in (left, right)))

    def excess(self, quadratic: Expr) -> Expr:
        return super().excess(_unlogged(quadratic, *self.arrays))


class _Working:
    """The formulas for one variable, and the lesson's lines around them."""

    def __init__(self, model: Model, unknown: TrueValue, terms: list[Term], names: Names) -> None:
        self.model, self.unknown, self.names, self.lines = model, unknown, names, list[Line]()
        self.statistic = self.scaled(unknown.entry)
        self.needs_variance = False  # in the lesson, where a variance that no parameter multiplies is a constant of Q
        self.cases: dict[When, Expr] = {}  # the log-density of the statistic, which stands in the unknown's place
        for term in terms:
            body = term.body.xreplace({Seen(unknown.outcome.entry): S.One})
            self.cases[term.when] = self.cases.get(term.when, 0) + body
        for when, log in self.cases.items() if unknown.shape.is_log else ():
            self.cases[when] = _unlogged(log, unknown.array) + rename(unknown.entry, dict(when))  # with the Jacobian

    def scaled(self, value: Expr) -> Expr:
        if not self.unknown.shape.is_log or value == sympy.oo:
            return value
        return value if value == -sympy.oo else Log(larger(value, S.Zero))

    def named(self, word: str, look: Look, value: Expr, *, is_positive: bool = False) -> Ref:
        axes = self.unknown.entry.indices if word in ("E", "variance") else ()
        definition = self.names.define(f"{word}_{self.unknown.array.name}", look, value, axes, is_positive)
        self.lines.append(Equation(definition))
        return definition.ref

    def read_off(self, formula: Callable[[Expr, Expr], Expr]) -> Expr:
        """Returns a formula's value at the log-density's first and second derivatives at zero."""
        unknown, terms = self.unknown, []
        stack = Stack((unknown,), ())
        for when, log in self.cases.items():
            first = stack.slope(log)
            value = formula(substitute(first, unknown.array, lambda ref: S.Zero), stack.slope(first))
            terms.append(Term(unknown.variable, unknown.plates, when, value))
        return collect(self.model, terms, unknown.plates)

    def normal(self, windows: Iterable[Window]) -> Iterator[Moments]:
        deviation = self.read_off(lambda first, second: 1 / sympy.sqrt(-second))
        centre = self.read_off(lambda first, second: -first / second)
        self.needs_variance = bool(arrays(deviation, "param"))
        sentence = "Before truncation, {} is normal, with the standard deviation {} and the mean"
        if centre.is_Atom:
            self.lines.append(remark(sentence + " {}.", self.statistic, deviation, centre))
        else:
            self.lines.append(remark(sentence, self.statistic, deviation))
            centre = self.named("centre", Look("m"), centre)
        scores = {-sympy.oo: -sympy.oo, sympy.oo: sympy.oo}
        for window in windows:
            for word, letter, end in (("from", "α", window.low), ("to", "β", window.high)):
                if end not in scores:
                    score, opening = (self.scaled(end) - centre) / deviation, "We need its moments within limits."
                    sentence = f"{opening if len(scores) == 2 else ''} In standard units, the limit {{}} is".strip()
                    self.lines.append(remark(sentence + " {}." * (-score).is_Atom, end, *[score] * (-score).is_Atom))
                    scores[end] = score if (-score).is_Atom else self.named(word, Look(letter), score)
        ends = [(scores[window.low], scores[window.high]) for window in windows]
        for a, b in ends:
            if sympy.oo in (-a, b):
                side, end = (1, a) if b == sympy.oo else (-1, b)
                self.lines.append(TailIntegrals(end, side, self.needs_variance))
                self.lines.append(remark("We divide by the probability of the tail, and use the inverse Mills ratio"))
                mills = self.named("mills", Look("λ"), sympy.exp(LogMills(-side * end)))
                yield centre + side * deviation * mills, deviation**2 * (1 + side * end * mills - mills**2)
            else:
                yield centre + deviation * NormalMean(a, b), deviation**2 * NormalVariance(a, b)

    def exponential(self, windows: Iterable[Window]) -> Iterator[Moments]:
        rate = self.read_off(lambda first, second: -first)
        sentence = (
            "Before truncation, {} is exponential with the rate {}, as its log-density is linear. "
            "That distribution has no memory: what remains above any limit has the same distribution again."
        )
        self.lines.append(remark(sentence, self.statistic, rate))
        assert self.unknown.variable.law
        for window in windows:
            low = window.low if window.is_inside else larger(window.low, self.unknown.variable.law.support.low)
            low, high = self.scaled(low), self.scaled(window.high)
            yield low + (1 if high == sympy.oo else ExponentialMean(rate * (high - low))) / rate, S.Zero


class Censored(Elimination):
    @staticmethod
    def gather(first: Hidden, beside: Sequence[Hidden], terms: Sequence[Term]) -> list[Hidden]:
        return [first] if isinstance(first, TrueValue) else []

    def __init__(self, model: Model, hidden: list[TrueValue], terms: list[Term], names: Names) -> None:
        (unknown,), variable, windows = hidden, hidden[0].variable, hidden[0].windows
        y, is_normal = unknown.outcome.entry, unknown.shape.degree == 2
        working = _Working(model, unknown, [term for term in terms if term.owner is variable], names)
        means, variances = zip(*(working.normal if is_normal else working.exponential)(windows.values()))

        needs = "mean and variance are" if working.needs_variance else "mean is"
        working.lines.append(remark(f"So the posterior {needs}"))
        is_seen = Seen(y) if any(term.body.has(Seen(y)) for term in terms) else S.One
        tests = [is_seen * test for test in windows]
        is_exact = variable.censoring.is_exact(y) if variable.censoring else S.Zero
        exact = Masked(is_seen * is_exact, Log(y) if unknown.shape.is_log else y)
        mean = working.named("E", Look(expects=working.statistic), Add(exact, *map(Masked, tests, means)))
        variance = Add(*map(Masked, tests, variances))
        variance = working.named("variance", Look("V"), variance) if is_normal else variance
        stack = Stack((unknown,), ())
        self.means = {unknown: mean}
        self.lines = working.lines[:-1] if is_normal and not working.needs_variance else working.lines
        self.spread = (OfLog if unknown.shape.is_log else Normal)(self.means, (Covariance(stack, stack, variance),))
        self.operations = tuple(line.definition for line in working.lines if isinstance(line, Equation))
        self.left = [*(term for term in terms if term.owner is not variable), *unknown.recorded]

    def expect(self, part: Expectand) -> Iterable[Expectand]:
        if not self.is_in(part.term.body):
            return [part]
        return [replace(part, spread=self.spread, classes=part.classes.union(*map(free, self.means.values())))]

    def draw(self, draws: Draws) -> None:
        """Draws nothing. No line depends on a true value, so it can be drawn last, from its own law."""

    def lesson(self, is_last: bool) -> Iterator[Line]:
        (unknown,) = self.means
        seen = "Where it was seen, {} is known. Elsewhere its posterior" if unknown.variable.censoring else ""
        rest = "is its own distribution, truncated to the values that agree with the record."
        yield remark(f"{seen or 'The posterior of {}'} {rest}", unknown.entry)
        if any(index.kind == "class" for index in free(self.means[unknown])):
            yield remark("We write E for a posterior mean. A subscript on E is the number of the class that is given.")
        yield from self.lines
