"""Several models, or one at several values of its consts, fitted to one table and compared."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from emdsl.api.fit import Fit
from emdsl.api.fitting import Fitting, bootstrap_p, checked_options
from emdsl.api.screening import Screened, screen
from emdsl.data.binding import Bound
from emdsl.errors import FitError, UsageError, listing, quote
from emdsl.results import plots, selection
from emdsl.results.criteria import criteria
from emdsl.results.record import plain
from emdsl.results.tables import Columns

if TYPE_CHECKING:
    from emdsl.api.model import Model

MAX_FITS = 200  # in one selection
MOST_UNSCREENED = 20  # fits of several models that all get the full search
READING = ("columns", "weights")
SEARCHING = ("init", "restarts", "seed", "max_iter", "tol", "accelerate", "threads", "backend", "progress")
JUDGING = ("se",)
YIELDING = ("backend",)  # to a const of the same name
Choice = dict[str, Any]  # the consts that were varied, and among several models the name of one


class Selection:
    """Made by `select`. `best` holds the consts with the lowest BIC, `fit` is that fit, and `fits` are all."""

    def __init__(self, rows: list[selection.Row], fits: dict[int, Fit], best: int) -> None:
        self._rows, self._fits, self._best = rows, fits, rows[best]
        self.best: Choice = rows[best]["consts"]
        self.fit: Fit = fits[best]
        self.fits: list[Fit] = list(fits.values())

    def to_dict(self) -> dict[str, Any]:
        results = [self._fits[number].to_dict() if number in self._fits else {} for number in range(len(self._rows))]
        fits = [row["consts"] | result | row for row, result in zip(self._rows, results)]
        fits = [{key: value for key, value in fit.items() if key != "selection"} for fit in fits]
        return plain({"best": self.best, "notes": list(selection.notes(self._rows, self._best)), "fits": fits})

    def table(self) -> Columns:
        keys = dict.fromkeys(key for row in self._rows for key in row if key not in ("consts", "warnings", "error"))
        consts = {name: np.array([row["consts"][name] for row in self._rows]) for name in self.best}
        return Columns(consts | {key: np.array([row.get(key) for row in self._rows], float) for key in keys})

    def plot(self) -> Any:
        return plots.as_figure([criteria(self._rows)])

    def __repr__(self) -> str:
        return str(selection.screen(self.fit._record, self._rows, self._best))

    def _repr_html_(self) -> str:
        return selection.screen(self.fit._record, self._rows, self._best)._repr_html_()


def selected(
    models: Sequence["Model"],
    data: Any,
    vary: Mapping[str, Iterable[Any]] | None,
    lrt: int,
    keywords: dict[str, Any],
    by_name: bool = False,
) -> Selection:
    """`keywords` holds those of a fit, and consts to vary. `by_name` has the table tell the models apart."""
    given = {
        key: keywords.pop(key)
        for key in (*READING, *SEARCHING, *JUDGING)
        if key in keywords and not (key in YIELDING and any(own._means_const(key, keywords[key]) for own in models))
    }
    ranges = {
        name: [plain(value) for value in itertools.islice(own, MAX_FITS + 1)] if isinstance(own, Iterable) else [own]
        for name, own in {**(vary or {}), **keywords}.items()
    }
    if not (ranges or models[1:]) or not 0 < len(models) * math.prod(map(len, ranges.values())) <= MAX_FITS:
        raise UsageError(f"give a const and between 1 and {MAX_FITS} values to try, as in K=1..6")
    if lrt and (len(ranges) > 1 or models[1:]) or lrt < 0:
        raise UsageError("the bootstrap test compares the values of one const, with a positive number of replicates")
    grid = list(_by_name(models, ranges) if by_name else (_Cell(own, models[0], own) for own in _grid(ranges)))
    comparison = _Comparison(grid, data, given)
    if by_name and len(grid) > MOST_UNSCREENED and comparison.has_default_search and _are_counts(ranges):
        comparison.screen(models, *next(iter(ranges.items())))
    return _fitted(comparison, lrt, given)


@dataclass
class _Cell:
    """One fit of a selection."""

    choice: Choice
    base: "Model"
    consts: Choice

    @cached_property
    def model(self) -> "Model":
        return self.base._with(self.consts)


def _grid(ranges: Mapping[str, list[Any]]) -> Iterator[Choice]:
    return (dict(zip(ranges, values)) for values in itertools.product(*ranges.values()))


def _are_counts(ranges: Mapping[str, list[Any]]) -> bool:
    return len(ranges) == 1 and all(isinstance(value, int) and value > 0 for own in ranges.values() for value in own)


def _by_name(models: Sequence["Model"], ranges: Mapping[str, list[Any]]) -> Iterator[_Cell]:
    names, consts = [model.name for model in models], [{own.name for own in model._ir.consts} for model in models]
    if unknown := [name for name in ranges if not any(name in own for own in consts)]:
        raise UsageError(f"none of {listing(names)} has a const {quote(unknown[0])}")
    if "model" in ranges:
        raise UsageError("among several models, a const called model cannot be varied")
    for at, (model, own) in enumerate(zip(models, consts)):
        name = model.name if names.count(model.name) == 1 else f"{model.name} {at + 1}"
        for choice in _grid({const: values for const, values in ranges.items() if const in own}):
            yield _Cell({"model": name} | dict.fromkeys(ranges) | choice, model, choice)


class _Comparison:
    """The fits so far and their rows of the table, by their places in the grid."""

    def __init__(self, grid: list[_Cell], data: Any, given: dict[str, Any]) -> None:
        self.grid, self.data, self.given = grid, data, given
        self.options = checked_options(**{key: given[key] for key in SEARCHING if key in given})
        self.rows: dict[int, selection.Row] = {}
        self.searched: dict[int, Fitting] = {}
        self.screened: dict[int, Screened] = {}

    @property
    def has_default_search(self) -> bool:
        settings = self.options.settings
        return settings.accelerate and not (settings.restarts or self.options.init)

    def _bind(self, model: "Model") -> Bound:
        return model._bind(self.data, self.given.get("columns"), self.given.get("weights"), self.options.progress)

    def _note(self, number: int, fit: Fitting | Screened | FitError) -> None:
        row = {"consts": self.grid[number].choice}
        if isinstance(fit, FitError):
            self.rows[number] = row | {"error": str(fit).splitlines()[0]}
        else:
            self.rows[number] = row | selection.figures(fit.record) | {"warnings": fit.record.warnings}

    def screen(self, models: Sequence["Model"], const: str, values: list[int]) -> None:
        readers = [(model._ir, partial(self._bind, model)) for model in models]
        places = {(id(cell.base), cell.choice[const]): number for number, cell in enumerate(self.grid)}
        for at, value, fit in screen(readers, const, values, self.options):
            self._note(number := places[id(models[at]), value], fit)
            self.rows[number]["screened"] = True
            self.screened |= {number: fit} if isinstance(fit, Screened) else {}

    def search(self, number: int) -> Fitting | None:
        """As `fit` would, and also from where its screening ended."""
        model, earlier = self.grid[number].model, self.screened.pop(number, None)
        settings = replace(self.options.settings, screened=earlier.record.params if earlier else None)
        try:
            self.searched[number] = Fitting(
                model._compiler, self._bind(model), replace(self.options, settings=settings)
            )
        except FitError as error:
            self._note(number, error)
            return None
        self._note(number, self.searched[number])
        return self.searched[number]

    def to_search(self) -> Iterator[int]:
        """All that were not screened. Then those that were, for as long as one might be the best."""
        waiting = {number: cell.model for number, cell in enumerate(self.grid) if number not in self.rows}
        yield from waiting  # each was compiled first, so that a value which makes no model is refused at once
        while contenders := [number for number in self.screened if self._contends(number)]:
            yield min(contenders, key=lambda number: self.rows[number]["bic"])

    def _contends(self, number: int) -> bool:
        """A short search misses a small class most easily, so the best is also held against its next larger self."""
        best = min((own for own, row in self.rows.items() if "bic" in row), key=lambda own: self.rows[own]["bic"])
        row, lead = self.rows[number], self.rows[best]
        sizes = [
            own["n_params"]
            for at, own in self.rows.items()
            if self.grid[at].base is self.grid[best].base and "bic" in own
        ]
        next_size = min((size for size in sizes if size > lead["n_params"]), default=None)
        is_next = self.grid[number].base is self.grid[best].base and row["n_params"] == next_size
        return is_next or bool(row["bic"] < lead["bic"] + selection.CLOSE)


def _fitted(comparison: _Comparison, lrt: int, given: dict[str, Any]) -> Selection:
    candidates = comparison.searched
    for number in comparison.to_search():
        fitting = comparison.search(number)
        if fitting and fitting.interrupted:
            break
        if fitting and lrt and number - 1 in candidates:
            smaller, larger = sorted((candidates[number - 1], fitting), key=lambda own: own.record.n_params)
            comparison.rows[number]["lrt_p"] = bootstrap_p(smaller, larger, lrt)
    numbers = sorted(comparison.rows)
    rows = [comparison.rows[number] for number in numbers]
    if not candidates:
        raise FitError(f"no value gave a fit: {rows[0]['error']}")
    best = min(sorted(candidates), key=lambda number: comparison.rows[number]["bic"])
    chosen = candidates[best]
    record = chosen.with_errors() if given.get("se") else chosen.record
    fits = {number: Fit(own.compiler, own.record, None) for number, own in (comparison.screened | candidates).items()}
    interrupted = any(own.interrupted for own in candidates.values())
    fits[best] = Fit(chosen.compiler, replace(record, selection=rows), chosen.bound, interrupted)
    return Selection(
        rows, {at: fits[number] for at, number in enumerate(numbers) if number in fits}, numbers.index(best)
    )
