"""Formulas in one line: for the comments of emitted code, and for errors."""

from collections.abc import Callable, Iterator

from sympy import S

from emdsl.algebra.indices import arrays
from emdsl.algebra.length import length
from emdsl.algebra.plates import over_units
from emdsl.algebra.symbols import ROW, Ref
from emdsl.derive.definitions import Definition
from emdsl.derive.derivation import Derivation
from emdsl.derive.elimination.protocol import NoClosedForm
from emdsl.derive.statistics import Moments
from emdsl.derive.updates import Ascent, Formula, Rotation, System
from emdsl.errors import ModelError, listing
from emdsl.language.model.ir import Model
from emdsl.language.model.ties import how_to_nest
from emdsl.typeset import forms
from emdsl.typeset.equations import Equation, defining
from emdsl.typeset.formats.text import written
from emdsl.typeset.formulas.abridging import LONGEST
from emdsl.typeset.formulas.notation import Notation
from emdsl.typeset.formulas.phrases import Expected
from emdsl.typeset.sums import Sums
from emdsl.typeset.updates import Updates


def describer(derivation: Derivation) -> Callable[[object], str]:
    show, sums = Notation(derivation.model, derivation.joint.lookups), Sums(derivation)
    solved = Updates(derivation, sums)
    counts = {over_units(S.One, unit): unit.kind for unit in derivation.model.units}

    def line(equation: Equation) -> str:
        return written(show.equation(equation))

    def equations(system: System) -> Iterator[str]:
        yield from map(line, solved.equations(system, Expected()))
        if others := solved.unprinted(system):
            yield f"and likewise for {', '.join(written(show(entry)) for entry in others)}"

    def describe(part: object) -> str:
        if _length(part) > LONGEST:
            return _in_words(part)
        if isinstance(part, Definition) and part.value in counts:
            return f"The number of {counts[part.value]}s."
        if isinstance(part, Definition):
            return line(defining(derivation.model, _as_in_lesson(part, sums)))
        if isinstance(part, Moments):
            features = ", ".join(written(show.tensor(f.value, [f.axis] if f.axis else [])) for f in part.features)
            weighted = f", weighted by {written(show(part.weight))}" if part.weight != 1 else ""
            return f"The mean and scatter of {features}{weighted}"
        if isinstance(part, Formula):
            return line(solved.assignment(part))
        assert isinstance(part, System)
        return "\n".join([f"Solved {_method(part)}:", *equations(part)])

    return describe


def _as_in_lesson(definition: Definition, sums: Sums) -> Definition:
    ref = sums.plain(definition.ref) if definition.ref.array.role == "statistic" else definition.ref
    return Definition(ref if isinstance(ref, Ref) else definition.ref, forms.data_first(definition.value))


def _length(part: object) -> int:
    if isinstance(part, System):
        return length(part.terms) * len(part.arrays)
    return length(part.value) if isinstance(part, Definition | Formula) else 0


def _in_words(part: object) -> str:
    if isinstance(part, Definition):
        return f"{part.ref.array.name}, whose formula is too long for a comment."
    assert isinstance(part, Formula | System)
    names = listing(array.name for array in part.arrays)
    return f"Solved {_method(part)}: {names}." if isinstance(part, System) else f"The update of {names}."


def _method(system: System) -> str:
    if isinstance(system, Ascent):
        return "by a Newton step on the likelihood itself"
    if isinstance(system, Rotation):
        return "by turning pairs of columns" if system.weights is None else "by eigenvectors"
    return "by Newton's method" if system.reason else "exactly, as the equations are linear"


def obstacle(model: Model, blocked: NoClosedForm) -> ModelError:
    name, term = blocked.unknown.variable.name, written(Notation(model)(blocked.expr))
    variable, span = blocked.unknown.variable, blocked.term.owner.span
    hidden = {array.name.removeprefix("#at ") for array in arrays(blocked.expr) if array.role != "data"}
    if cells := next((other for other in model.observed if other.name in hidden and not other.states), None):
        cause = f"in the term {term} a missing cell of {cells.name} meets {name}, which ties many rows together"
        fix = f"Fill in those cells, as by 'emdsl impute' from a model without {name}, or remove their rows."
        return ModelError(span, f"{cause}, and the two have no exact posterior", fix)
    if variable.is_chain or blocked.unknown.is_linked and model.has_curved_states:
        cause = f"in the term {term} the state meets a class or a scale of the row, so its posterior is a mixture"
        fix = "Sum that latent out: use a distribution such as NegativeBinomial or StudentT, or write your own."
        return ModelError(span, cause, fix)
    if (variable.is_once or blocked.unknown.is_long) and not model.is_joint:
        cause = f"the term {term} leaves {name} no exact posterior, and it has too many entries for quadrature"
        rule = "Laplace's approximation needs a smooth density, with no class, scale or chain beside it"
        by_row = f"Draw {name} per a column that numbers the rows."
        fix = by_row if variable.unit == ROW else f"Make {name} a parameter with a prior."
        return ModelError(span, f"{cause}. {rule}", fix)
    cause = f"the groupings are crossed, and in the term {term} {name} meets a latent of the row that is in the way"
    fix = (
        "If that is normal, draw it per a column that numbers the rows. "
        "Else choose a distribution that needs no such latent, such as StudentT or NegativeBinomial."
    )
    return ModelError(span, cause, f"{fix} {how_to_nest(model)}")


def integrals(derivation: Derivation) -> Iterator[str]:
    show = Notation(derivation.model, derivation.joint.lookups)
    for nodes in derivation.nodes:
        names, term = listing(latent.variable.name for latent in nodes.values), written(show(nodes.obstacle))
        how = "on a grid that all rows share" if nodes.is_shared else "by adaptive quadrature"
        yield f"{names}: integrated numerically, {how}, because the term {term} leaves no exact posterior"
    if step := derivation.e_step.laplace:
        names, term = listing(latent.variable.name for latent in step.means), written(show(step.obstacle))
        why = "are crossed" if derivation.model.is_crossed else "tie all rows together"
        yield f"{names}: integrated by Laplace's approximation, because they {why} and stand in the term {term}"
