"""Counts and sums in which the log joint is linear, so that Q needs only their posterior means.

They are the parts of a sum of Poisson counts, or what the rows that truncation hid add up to. What remains when they
are summed out is the outcome's own likelihood.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from sympy import Expr

from emdsl.algebra.symbols import Look
from emdsl.derive.definitions import Definition, Names, collect
from emdsl.derive.draws import Draws
from emdsl.derive.elimination.protocol import Elimination, Expectand, Hidden
from emdsl.derive.elimination.remarks import Equation, Line, remark
from emdsl.derive.joint import Continuous, Tally, Term
from emdsl.language.model.ir import Model

SHARED_OUT = (
    "Each count has a Poisson probability. Given that the counts add up to {}, the product of those probabilities is "
    "proportional to a {} probability: each event came from a source with a chance in proportion to that source's rate."
)
UNTIL_KEPT = (
    "Each draw is kept with the same probability, so the number of hidden values is geometric, whatever {} is. Its "
    "mean is the probability of being hidden, divided by that of being kept."
)
IN_TAILS = "Each hidden value is normal, cut down to the tails, whose mean and mean square are known."


class Tallies(Elimination):
    @staticmethod
    def gather(first: Hidden, beside: Sequence[Hidden], terms: Sequence[Term]) -> list[Hidden]:
        tallies = [unknown for unknown in beside if isinstance(unknown, Tally)]
        return [tally for tally in tallies if isinstance(first, Tally) and tally.outcome is first.outcome]

    @staticmethod
    def tolerates(unknown: Hidden, other: Continuous) -> bool:
        return isinstance(other, Tally)

    def __init__(self, model: Model, hidden: list[Tally], terms: list[Term], names: Names) -> None:
        self.means, self.tallies, self.definitions = {}, hidden, list[Definition]()
        for tally in hidden:
            mean = self._at_means(collect(model, tally.mean, (*model.plates(tally.outcome), *tally.variable.axes)))
            look, entry = Look(expects=tally.entry), tally.entry
            self.definitions.append(names.define(f"E_{entry.array.name}", look, mean, entry.indices, not tally.is_real))
            self.means = {**self.means, tally: self.definitions[-1].ref}
        self.operations, owners = tuple(self.definitions), [tally.variable for tally in hidden]
        self.left = [*(term for term in terms if term.owner not in owners), *hidden[0].recorded]

    def _at_means(self, expr: Expr) -> Expr:
        for tally, mean in self.means.items():
            expr = tally.replaced_by(mean, expr)
        return expr

    def expect(self, part: Expectand) -> Iterable[Expectand]:
        return [replace(part, body=self._at_means(part.body))]

    def draw(self, draws: Draws) -> None:
        """Draws nothing. No other line depends on a tally."""

    def lesson(self, is_last: bool) -> Iterator[Line]:
        outcome, is_pair = self.tallies[0].outcome, len(self.tallies) == 2 and not any(t.axes for t in self.tallies)
        if outcome.origin:
            yield remark(SHARED_OUT.format("{}", "binomial" if is_pair else "multinomial"), outcome.entry)
        else:
            yield remark(UNTIL_KEPT + f" {IN_TAILS}" * any(tally.is_real for tally in self.tallies), outcome.entry)
        yield remark("The terms with parameters are linear in what is hidden, so its mean is all that we need:")
        yield from map(Equation, self.definitions)
