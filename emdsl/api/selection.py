"""Several models, or one at several values of its consts, fitted to one table and compared."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from emdsl.api.candidates import Candidates, Cell, Choice
from emdsl.api.fit import Fit
from emdsl.api.fitting import Uncertainty, bootstrap_p, checked_options
from emdsl.api.values import checked_request
from emdsl.data.binding import Bound
from emdsl.data.encoding.censored import KINDS
from emdsl.data.output.columns import Columns
from emdsl.data.sources.opening import Input
from emdsl.errors import DataError, FitError, UsageError, listing, quote
from emdsl.fit.record import plain
from emdsl.infer.comparison import selection
from emdsl.infer.comparison.criteria import criteria
from emdsl.infer.comparison.findings import about_restrictions
from emdsl.infer.comparison.openings import about_flat_once, differ_in_flat_states, score_after_openings
from emdsl.infer.comparison.side import Side
from emdsl.language.model.ties import LOOK_AS_FAR
from emdsl.present import plots
from emdsl.typeset.document import Document, Summarised

if TYPE_CHECKING:
    from emdsl.api.model import Model

CENSORED = " (censored: "
MAX_FITS = 200  # in one selection
READING = ("columns", "weights", "levels", "drop_incomplete", "cluster", "sampling_weights")
CELLS = ("na", "time")
SEARCHING = ("init", "restarts", "seed", "max_iter", "tol", "accelerate", "threads", "backend", "progress", "reml")
JUDGING = ("se", "robust", "bootstrap", "profile")
MAY_BE_CONSTS = ("backend", "reml", *READING[2:], *CELLS, *JUDGING[1:])  # a const of the same name comes first


class Selection(Summarised):
    """Made by `select`. `best` holds the consts with the lowest BIC, `fit` is that fit, and `fits` are all."""

    def __init__(self, rows: dict[int, selection.Row], fits: dict[int, Fit], best: int, said: list[str]) -> None:
        """Rows and fits go by their places in the grid. A failed fit has only a row. `said` has notes on the scores."""
        self._rows, self._best = [rows[number] for number in sorted(rows)], rows[best]
        self._said = said
        self._fits = [fits.get(number) for number in sorted(rows)]
        self.best: Choice = rows[best]["consts"]
        self.fit: Fit = fits[best]
        self.fits: list[Fit] = list(fits.values())

    def to_dict(self) -> dict[str, Any]:
        results = [fit.to_dict() if fit else {} for fit in self._fits]
        fits = [row["consts"] | result | row for row, result in zip(self._rows, results)]
        for fit in fits:
            fit.pop("selection", None)
        notes = [*self._said, *selection.notes(self._rows, self._best)]
        return plain({"best": self.best, "notes": notes, "fits": fits})

    def table(self) -> Columns:
        keys = dict.fromkeys(key for row in self._rows for key in row if key not in ("consts", "warnings", "error"))
        consts = {name: np.array([row["consts"][name] for row in self._rows]) for name in self.best}
        rows = [{"screened": False} | row for row in self._rows]
        return Columns(consts | {key: np.array([row.get(key) for row in rows], float) for key in keys})

    def plot(self) -> Any:
        return plots.as_figure([criteria(self._rows)])

    def summary(self) -> Document:
        return selection.summary(self.fit._record, self._rows, self._best, self._said)


def selected(
    models: Sequence["Model"],
    data: Any,
    vary: Mapping[str, Iterable[Any]] | None,
    lrt: int,
    keywords: dict[str, Any],
    by_name: bool = False,
) -> Selection:
    """Runs a selection. `keywords` has those of a fit, and consts to vary. `by_name` adds a column of models."""
    given = {}
    for key in (*READING, *CELLS, *SEARCHING, *JUDGING):
        if key not in keywords:
            continue
        if not (key in MAY_BE_CONSTS and any(model._means_const(key, keywords[key]) for model in models)):
            given[key] = keywords.pop(key)
    ranges = {name: _listed(values) for name, values in {**(vary or {}), **keywords}.items()}
    if not (ranges or models[1:]) or not 0 < len(models) * math.prod(map(len, ranges.values())) <= MAX_FITS:
        raise UsageError(f"give a const and between 1 and {MAX_FITS} values to try, as in K=1..6")
    if lrt and (len(ranges) > 1 or models[1:]) or lrt < 0:
        raise UsageError("the bootstrap test compares the values of one const, with a positive number of replicates")
    if lrt and given.get("reml"):
        raise UsageError("the bootstrap test needs fits by maximum likelihood, so leave out --reml")
    grid = list(_by_name(models, ranges) if by_name else (Cell(choice, models[0], choice) for choice in _grid(ranges)))
    return _fitted(grid, Input.of(data, given.get("na"), given.get("time")), lrt, given)


def _listed(values: Any) -> list[Any]:
    """Returns the values to try, but no more than it takes to see that there are too many."""
    if not isinstance(values, Iterable):
        return [values]
    return [plain(value) for value in itertools.islice(values, MAX_FITS + 1)]


def _grid(ranges: Mapping[str, list[Any]]) -> Iterator[Choice]:
    return (dict(zip(ranges, values)) for values in itertools.product(*ranges.values()))


def _by_name(models: Sequence["Model"], ranges: Mapping[str, list[Any]]) -> Iterator[Cell]:
    names, consts = [model.name for model in models], [{const.name for const in model._ir.consts} for model in models]
    if unknown := [name for name in ranges if not any(name in declared for declared in consts)]:
        raise UsageError(f"none of {listing(names)} has a const {quote(unknown[0])}")
    if "model" in ranges:
        raise UsageError("among several models, a const called model cannot be varied")
    for at, (model, declared) in enumerate(zip(models, consts)):
        name = model.name if names.count(model.name) == 1 else f"{model.name} {at + 1}"
        for choice in _grid({const: values for const, values in ranges.items() if const in declared}):
            yield Cell({"model": name} | dict.fromkeys(ranges) | choice, model, choice)


def _fitted(grid: list[Cell], data: Any, lrt: int, given: dict[str, Any]) -> Selection:
    options = checked_options(**{key: given[key] for key in SEARCHING if key in given})
    request = checked_request(**{key: given[key] for key in READING if key in given})
    wanted = Uncertainty(**{key: given[key] for key in JUDGING if key in given})
    subjects: dict[str, str] = {}

    def bind(model: "Model") -> Bound:
        bound = model._bind(data, request, options.progress)
        subjects.setdefault(_subject(bound), model.name)
        _check_alike(subjects)
        return bound

    candidates = Candidates(grid, bind, options)
    searched = candidates.searched
    for number in candidates.to_search():
        fitting = candidates.search(number)
        if fitting and fitting.interrupted:
            break
        _check_restrictions(candidates)
        if fitting and lrt and number - 1 in searched:
            smaller, larger = sorted((searched[number - 1], fitting), key=lambda side: side.record.n_params)
            candidates.rows[number]["lrt_p"] = bootstrap_p(smaller, larger, lrt)
    numbers = sorted(candidates.rows)
    rows = [candidates.rows[number] for number in numbers]
    if not searched:
        raise FitError(f"no value gave a fit: {rows[0]['error']}")
    said = _scored_alike(candidates, data)
    best = min(sorted(searched), key=lambda number: candidates.rows[number]["bic"])
    chosen = searched[best]
    record = chosen.with_errors(wanted)
    fits = {number: candidates.fit(number) for number in numbers if "bic" in candidates.rows[number]}
    interrupted = any(fitting.interrupted for fitting in searched.values())
    fits[best] = Fit(chosen.compiler, replace(record, selection=rows), chosen.bound, interrupted)
    return Selection(candidates.rows, fits, best, said)


def _check_restrictions(candidates: Candidates) -> None:
    for (first, a), (second, b) in itertools.pairwise(candidates.searched.items()):
        if objection := about_restrictions(a.record.reml, b.record.reml):
            choices = (candidates.grid[number].choice.items() for number in (first, second))
            names = " and with ".join(", ".join(f"{key} = {value}" for key, value in pairs) for pairs in choices)
            raise DataError(f"the fits with {names} cannot be compared: {objection}")


def _scored_alike(candidates: Candidates, data: Any) -> list[str]:
    """Scores fits with different numbers of flat states on the same rows, and returns any notes on that."""
    fits = {number: candidates.fit(number)._fitted for number, row in candidates.rows.items() if "bic" in row}
    said = about_flat_once(list(fits.values()))
    if differ_in_flat_states(list(fits.values())):
        sides = {number: Side(fitted.model.name, fitted, data) for number, fitted in fits.items()}
        said.append(score_after_openings(list(sides.values())))
        for number, side in sides.items():
            candidates.rows[number] |= selection.figures(side.record)
    return said


def _subject(bound: Bound) -> str:
    """Returns, in words, what a likelihood is of and the n of its BIC. Fits are comparable if these are the same."""
    encoder = bound.encoder
    columns = sorted(
        encoder.names[position] + (" (as counts or labels)" if variable.law and variable.law.support.whole else "")
        for variable in encoder.model.observed
        for position in encoder.positions[variable.name]
    )
    n = bound.tally.seen if encoder.model.is_series else bound.n
    censored = sum(count for (_, kind), count in bound.tally.censored.items() if kind in KINDS[1:])
    given = encoder.model.taken_as_given(bound.tally.missing, bound.tally.series)
    subject = f"{listing(columns, len(columns))} with n = {n:,.10g}{given}"
    return subject + (f"{CENSORED}{censored:,.10g})" if censored else "")


def _check_alike(subjects: Mapping[str, str]) -> None:
    """Refuses models whose subjects differ. `subjects` maps each to the first model that has it."""
    if len(subjects) > 1:
        (usual, first), (subject, name) = subjects.items()
        fix = "Choose the columns with --columns."
        if usual.partition(CENSORED)[0] == subject.partition(CENSORED)[0]:
            fix = "A probability is no density, so all must take the same values as censored."
        elif usual.partition(", given ")[0] == subject.partition(", given ")[0]:
            fix = LOOK_AS_FAR
        elif usual.partition(" with n = ")[0] == subject.partition(" with n = ")[0]:
            fix = "For fits with other groups, use compare."
        raise DataError(
            f"BIC cannot compare these models: {first} explains {usual}, but {name} explains {subject}. {fix}"
        )
