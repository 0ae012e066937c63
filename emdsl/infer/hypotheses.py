"""Wald's tests: of each covariate term, and of the quantities and equations that a user writes."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from sympy import Mul, S

from emdsl.algebra.evaluate import evaluate, tabulate
from emdsl.algebra.indices import replaced
from emdsl.data.tables.cells import as_objects
from emdsl.errors import ModelError, Source, Span, UsageError, listing
from emdsl.fit.record import BOUNDARY, CONSTANT, UNIDENTIFIED
from emdsl.fit.wald import joint_test
from emdsl.infer.following import followed
from emdsl.infer.terms import Rows, effects_in
from emdsl.language.laws import Tensor
from emdsl.language.model import limits
from emdsl.language.model.hypotheses import read_hypothesis
from emdsl.language.model.ir import Derived
from emdsl.predict import labels
from emdsl.predict.fitted_model import FittedModel
from emdsl.predict.gradients import LOST, Probes, Quantities
from emdsl.predict.surroundings import Surroundings
from emdsl.present.findings import Findings

NAN = math.nan


@dataclass(frozen=True)
class Question:
    """Some functions of the parameters: a quantity to be estimated, or else rows that are all to be zero."""

    name: str
    rows: list[Rows]
    span: Span | None = None  # if a user wrote it
    quantity: Derived | None = None

    def values(self, fitted: FittedModel) -> np.ndarray:
        return np.concatenate([np.ravel(rows(fitted.known)) for rows in self.rows])


class Answer(NamedTuple):
    term: str
    note: str = ""
    shown: str = ""  # the statistic with its law
    statistic: float = NAN
    df: float = NAN
    p: float = NAN
    estimate: float = NAN
    se: float = NAN
    low: float = NAN
    high: float = NAN


def questions_of(fitted: FittedModel, texts: Sequence[str]) -> list[Question]:
    if texts:
        return [_question(fitted, Source("the expression", text)) for text in texts]
    if not (effects := list(effects_in(fitted.model, fitted.record))):
        raise UsageError("this model has no covariate with a coefficient. Give a hypothesis, such as 'mu[1] = mu[2]'.")
    terms: dict[tuple[str, str], list[Rows]] = {}
    for effect in effects:
        terms.setdefault((effect.term, effect.owners), []).append(effect.rows)
    counts = Counter(term for term, _ in terms)
    bounded = [param.name for param in fitted.model.params if not param.domain.is_real]  # variances are no effects
    return [
        Question(term if counts[term] == 1 and owners not in bounded else f"{term} ({owners})", rows)
        for (term, owners), rows in terms.items()
    ]


def _question(fitted: FittedModel, source: Source) -> Question:
    """Reads a user's text, and puts the position of each label in its place."""
    model, span = fitted.model, Span(source, 0, len(source.text))
    scope, values, is_quantity = read_hypothesis(model, source)
    positions = labels.positions_of(scope.labels, model, fitted.compiler.usual.derivation.joint, fitted.record)
    places = {label.array[()]: S(positions[label.array.name]) for label in scope.labels}
    for left, right, place in scope.equal_sizes:
        if (needed := evaluate(left, fitted.known)) != (given := evaluate(right, fitted.known)):
            raise ModelError(place, f"in this fit the sizes here are {needed:g} and {given:g}, but they must agree")
    if sum(int(evaluate(Mul(*value.shape), fitted.known)) for value in values) > limits.MAX_UNKNOWNS:
        raise ModelError(span, f"this has more than {limits.MAX_UNKNOWNS:,} entries, which is the limit")
    values = [Tensor(replaced(value.body, places), value.axes) for value in values]
    rows: list[Rows] = [partial(tabulate, value.body, value.axes) for value in values]
    return Question(span.text, rows, span, Derived(span.text, values[0], span) if is_quantity else None)


def tested(fitted: FittedModel, questions: Sequence[Question]) -> Findings:
    probes, answers, warnings = Probes(fitted), list[Answer](), []
    measured = probes.measured(lambda at: np.concatenate([question.values(at) for question in questions]))
    counts = [len(question.values(fitted)) for question in questions]
    for question, part in zip(questions, np.split(measured, np.cumsum(counts), 1)):
        quantities = probes.quantities(part, is_as_typed=True)
        answer = _estimated if question.quantity else _equations if question.span else _term
        answers += answer(probes.around, question, quantities)
        if question.span and (quantities.rests_on_references & (quantities.notes == "")).any():
            warnings.append(f"{question.name} is relative to the entries that the fit set to zero as references.")
    terms, notes, shown, *figures = zip(*answers)
    names = Answer._fields[3 : None if any(question.quantity for question in questions) else 6]
    title = f"Wald's tests{'' if questions[0].span else ' of the terms'} in {fitted.record.model}"
    remarks = [] if questions[0].span else list(_about_terms(fitted))
    columns = {name: np.array(line, float) for name, line in zip(names, figures)}
    return Findings(title, {"term": as_objects(terms)}, columns, as_objects(notes), remarks, shown, warnings)


def _about_terms(fitted: FittedModel) -> Iterator[str]:
    model, record = fitted.model, fitted.record
    if any(len(term) > 1 for design in record.designs.values() for term in design["terms"]):
        yield "A term inside a product is averaged over the other labels, and taken at 0 of the other numbers."
    tested = {column for effect in effects_in(model, record) for v in effect.variables for column in record.columns[v]}
    covariates = (covariate.name for covariate in model.covariates if covariate not in model.bounds)
    if others := [name for name in covariates if not tested.issuperset(record.columns[name])]:
        yield f"Not tested, for lack of a plain coefficient: {listing(others)}."


def _estimated(around: Surroundings, question: Question, quantities: Quantities) -> Iterator[Answer]:
    assert question.quantity
    fitted = around.fitted
    param, wald, joint = question.quantity.as_parameter, quantities.wald, fitted.compiler.usual.derivation.joint
    shape = param.lengths(fitted.known)
    record = replace(fitted.record, derived={param.name: np.zeros(shape)})
    axes = labels.axes_of_derived(fitted.model, joint, question.quantity, record)
    t, p = (wald.t, wald.p) if param.domain.is_real else (NAN * wald.t, NAN * wald.p)
    ends = followed(around, question.values, quantities, wald.interval(param.domain.low, param.domain.high))
    figures = t, wald.df, p, quantities.values, quantities.se, *ends
    for entry, names in labels.entries(param, axes, shape):
        at = np.ravel_multi_index(entry, shape) if shape else 0
        law = "z" if math.isinf(wald.df[at]) else f"t({wald.df[at]:.4g})"
        term = f"{question.name} [{', '.join(names)}]" if names else question.name
        shown = "" if math.isnan(t[at]) else f"{law} = {t[at]:.2f}"
        yield Answer(term, quantities.notes[at], shown, *(line[at] for line in figures))


def _equations(around: Surroundings, question: Question, quantities: Quantities) -> Iterator[Answer]:
    """Tests the distance to the nearest values at which the equations hold, however those are written.

    Equations that the data cannot test are refused. One that holds whatever the parameters are is passed over.
    """
    assert question.span
    values, _, slopes, notes, *_ = quantities
    is_idle = np.isin(notes, [CONSTANT, LOST]) & (np.abs(values) < 1e-9)
    for note in notes[(notes != "") & ~is_idle | is_idle.all()]:
        raise ModelError(question.span, f"the data cannot test this, as it rests on what is {note}")
    if not (nearest := around.nearest_zero(lambda at: question.values(at)[~is_idle], slopes[~is_idle])):
        cause = "these equations contradict each other, or" if len(values) > 1 else "this is impossible, or"
        raise ModelError(question.span, f"{cause} the estimates are too far away for a test")
    place, slopes = nearest
    yield _joint(around.fitted, question.name, -slopes @ place, slopes)


def _term(around: Surroundings, question: Question, quantities: Quantities) -> Iterator[Answer]:
    """Entries that are held, as references are, do not count. Nor do those that no row of the data bears on."""
    values, gradients, slopes, notes, wald, _, drifts = quantities
    is_same_edge = (notes == BOUNDARY) & (np.abs(values) < 1e-6)  # as for the moves out of an absorbing state
    is_idle = ~gradients.any(1) & (np.isin(notes, [CONSTANT, UNIDENTIFIED]) | is_same_edge)
    reasons = [note for note in notes[~is_idle] if note]
    if not reasons and (is_idle.all() or drifts[~is_idle].any() and not (is_idle & drifts).any()):
        reasons = [UNIDENTIFIED]
    yield (
        Answer(question.name, reasons[0])
        if reasons
        else _joint(around.fitted, question.name, wald.centre[~is_idle], slopes[~is_idle])
    )


def _joint(fitted: FittedModel, name: str, centres: np.ndarray, slopes: np.ndarray) -> Answer:
    f, df, denominator, p = joint_test(fitted.record, centres, slopes)
    law, statistic = (f"chi-square({df})", f * df) if math.isinf(denominator) else (f"F({df}, {denominator:.4g})", f)
    return Answer(name, "", f"{law} = {statistic:.2f}", statistic, df, p)
