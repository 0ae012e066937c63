"""Classes, by listing their joint values."""

from collections.abc import Iterator, Sequence

from sympy import Expr, S

from emdsl.algebra.indices import free
from emdsl.algebra.plates import unit_of
from emdsl.algebra.symbols import ROW, Look, ordered
from emdsl.derive.definitions import Definition, Names, collect
from emdsl.derive.draws import Draws
from emdsl.derive.elimination.operations import Normalise
from emdsl.derive.elimination.protocol import Elimination, Hidden, terms_with
from emdsl.derive.elimination.remarks import Line
from emdsl.derive.joint import Class, Term
from emdsl.language.model.ir import Model


class Enumeration(Elimination):
    @staticmethod
    def gather(first: Hidden, beside: Sequence[Hidden], terms: Sequence[Term]) -> list[Hidden]:
        classes: list[Hidden] = [unknown for unknown in beside if type(unknown) is Class and not unknown.previous]
        return classes if first in classes else []

    def __init__(self, model: Model, hidden: list[Class], terms: list[Term], names: Names) -> None:
        held = terms_with(hidden, terms)
        self.bayes = bayes = normalised(hidden, collect(model, held, hidden[0].plates), names)
        self.operations, self.classes, self.conditional = (bayes,), bayes.classes, bayes.conditional
        self.left = left_by(bayes, held, terms)

    def draw(self, draws: Draws) -> None:
        draws.choose([latent.index for latent in self.classes], self.bayes.conditional, self.classes[0].plates)

    def lesson(self, is_last: bool) -> Iterator[Line]:
        yield self.bayes


def normalised(
    classes: Sequence[Class], log_joint: Expr, names: Names, beside: Expr = S.One, letter: str = "r"
) -> Normalise:
    """Applies Bayes' rule. The tables have the summed indices first, then those of `log_joint` or `beside`."""
    summed, plates = [latent.index for latent in classes], classes[0].plates
    given = {*free(log_joint), *free(beside), *plates} - {*summed, classes[0].previous, ROW}
    others = (*(index for index in ordered(given) if not index.follows_row), unit_of(plates))
    name = "_".join(dict.fromkeys(latent.variable.name for latent in classes))
    suffix = f"_{name}" if "r" in names.taken else ""
    return Normalise(
        classes=tuple(classes),
        log_joint=Definition(names.array(f"log_joint{suffix}", "posterior", Look("s"))[(*summed, *others)], log_joint),
        conditional=names.array(f"r{suffix}", "posterior", Look(letter), True)[(*summed, *others)],
        evidence=names.array(f"log_sum{suffix}", "posterior", Look("c", is_log=True))[others],
    )


def left_by(bayes: Normalise, used: list[Term], terms: list[Term]) -> list[Term]:
    first = bayes.classes[0]
    return [*(term for term in terms if term not in used), Term(first.variable, first.plates, (), bayes.evidence)]
