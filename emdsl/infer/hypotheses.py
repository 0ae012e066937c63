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
from emdsl.fit.record import CONSTANT, UNIDENTIFIED
from emdsl.fit.wald import REDUNDANT, joint_test
from emdsl.infer.terms import Rows, effects_in
from emdsl.language.laws import Tensor
from emdsl.language.model import limits
from emdsl.language.model.hypotheses import read_hypothesis
from emdsl.language.model.ir import Derived
from emdsl.predict import labels
from emdsl.predict.fitted_model import FittedModel
from emdsl.predict.gradients import LOST, Probes, Quantities
from emdsl.present.findings import Findings

NAN = math.nan


@dataclass(frozen=True)
class Question:
    """Some functions of the parameters: a quantity to be estimated, or else rows that are all to be zero."""

    name: str
    rows: list[Rows]
    span: Span | None = None  # if a user wrote it
    quantity: Derived | None = None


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
    return [
        Question(f"{term} ({owners})" if counts[term] > 1 else term, rows) for (term, owners), rows in terms.items()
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
    def parts(at: FittedModel) -> list[np.ndarray]:
        return [np.concatenate([np.ravel(rows(at.known)) for rows in question.rows]) for question in questions]

    probes, answers, warnings = Probes(fitted), list[Answer](), []
    measured = probes.measured(lambda at: np.concatenate(parts(at)))
    for question, part in zip(questions, np.split(measured, np.cumsum(list(map(len, parts(fitted)))), 1)):
        quantities = probes.quantities(part, is_as_typed=True)
        answer = _estimated if question.quantity else _equations if question.span else _term
        answers += answer(fitted, question, quantities)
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
    tested = {name for effect in effects_in(model, record) for name in effect.variables}
    if others := [v.name for v in model.covariates if v.name not in tested and v not in model.bounds]:
        yield f"Not tested, for lack of a plain coefficient: {listing(others)}."


def _estimated(fitted: FittedModel, question: Question, quantities: Quantities) -> Iterator[Answer]:
    assert question.quantity
    param, wald, joint = question.quantity.as_parameter, quantities.wald, fitted.compiler.usual.derivation.joint
    shape = param.lengths(fitted.known)
    record = replace(fitted.record, derived={param.name: np.zeros(shape)})
    axes = labels.axes_of_derived(fitted.model, joint, question.quantity, record)
    t, p = (wald.t, wald.p) if param.domain.is_real else (NAN * wald.t, NAN * wald.p)
    figures = t, wald.df, p, quantities.values, quantities.se, *wald.interval(param.domain.low, param.domain.high)
    for entry, names in labels.entries(param, axes, shape):
        at = np.ravel_multi_index(entry, shape) if shape else 0
        law = "z" if math.isinf(wald.df[at]) else f"t({wald.df[at]:.4g})"
        term = f"{question.name} [{', '.join(names)}]" if names else question.name
        shown = "" if math.isnan(t[at]) else f"{law} = {t[at]:.2f}"
        yield Answer(term, quantities.notes[at], shown, *(line[at] for line in figures))


def _equations(fitted: FittedModel, question: Question, quantities: Quantities) -> Iterator[Answer]:
    """Refuses equations that the data cannot test. One that holds whatever the parameters are is passed over."""
    assert question.span
    values, gradients, notes, wald, *_ = quantities
    is_idle = np.isin(notes, [CONSTANT, LOST]) & (np.abs(values) < 1e-9)
    for note in notes[(notes != "") & ~is_idle | is_idle.all()]:
        raise ModelError(question.span, f"the data cannot test this, as it rests on what is {note}")
    slopes = gradients[~is_idle] * np.sqrt(np.nan_to_num(fitted.record.covariance.diagonal()))
    slopes, gaps = (table / np.linalg.norm(slopes, axis=1) for table in (slopes.T, values[~is_idle]))
    if np.abs(slopes.T @ np.linalg.lstsq(slopes.T, gaps, REDUNDANT)[0] - gaps).max() > 1e-4 * np.abs(gaps).max():
        raise ModelError(question.span, "these equations contradict each other")
    yield _joint(fitted, question.name, values[~is_idle], gradients[~is_idle])


def _term(fitted: FittedModel, question: Question, quantities: Quantities) -> Iterator[Answer]:
    """Entries that are held, as references are, do not count. Nor do those that no row of the data bears on."""
    values, gradients, notes, *_, drifts = quantities
    is_idle = ~gradients.any(1) & np.isin(notes, [CONSTANT, UNIDENTIFIED])
    reasons = [note for note in notes[~is_idle] if note]
    if not reasons and (is_idle.all() or drifts[~is_idle].any() and not (is_idle & drifts).any()):
        reasons = [UNIDENTIFIED]
    yield (
        Answer(question.name, reasons[0])
        if reasons
        else _joint(fitted, question.name, values[~is_idle], gradients[~is_idle])
    )


def _joint(fitted: FittedModel, name: str, values: np.ndarray, gradients: np.ndarray) -> Answer:
    f, df, denominator, p = joint_test(fitted.record, values, gradients)
    law, statistic = (f"chi-square({df})", f * df) if math.isinf(denominator) else (f"F({df}, {denominator:.4g})", f)
    return Answer(name, "", f"{law} = {statistic:.2f}", statistic, df, p)
