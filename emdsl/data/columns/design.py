"""Covariates that are made from columns: an indicator for each label but the first, functions, and products."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypedDict

import numpy as np

from emdsl.algebra.evaluate import evaluate
from emdsl.language.model.transforms import column_array, transform_in
from emdsl.numerics.indexed import WIDE, Indexed, Slot
from emdsl.numerics.splines import natural_basis

ZEROS_A_TERM = 8  # in a row, below which products of the plain columns are quicker
SOURCES = "#sources of "  # before a variable's name, among the cells of rows that keep the columns it is made from


class Function(TypedDict):
    text: str
    sources: list[int]  # its columns, in the order in which the text names them
    knots: list[float]  # of a spline, with both ends


def values_of(function: Function, sources: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """Returns a function's values, or those of a spline's argument. They are NaN where it has none."""
    columns = {column_array(place): sources[source] for place, source in enumerate(function["sources"])}
    values = evaluate(transform_in(function["text"]).value, columns)
    return np.where(np.isfinite([*columns.values()]).all(0) & np.isfinite(values), values, np.nan)


def name_of(function: Function) -> str:
    return " ".join(function["text"].replace('"', "").split())


@dataclass(frozen=True, kw_only=True)
class Design:
    sources: list[str]  # the table's columns
    terms: list[list[int]]  # each is a product of some factors: the sources, and after those the functions
    levels: list[list[str] | None]  # of each source, with the reference first; None for numbers
    unused: list[list[str]]  # its other labels, which only rows that were left out have
    functions: list[Function] = field(default_factory=list)

    @property
    def factors(self) -> list[str]:
        """The names of what the terms are products of."""
        return [*self.sources, *map(name_of, self.functions)]

    def _function(self, factor: int) -> Function | None:
        return self.functions[factor - len(self.sources)] if factor >= len(self.sources) else None

    def _levels(self, factor: int) -> list[str] | None:
        return None if self._function(factor) else self.levels[factor]

    def _suffixes(self, factor: int) -> list[str]:
        """Returns what each of a factor's columns adds to its name."""
        if (function := self._function(factor)) and function["knots"]:
            return [f"[{column}]" for column in range(1, len(function["knots"]))]
        levels = self._levels(factor)
        return [""] if levels is None else [f"={label}" for label in levels[1:]]

    @property
    def widths(self) -> list[int]:
        """The number of columns of each term."""
        return [math.prod(len(self._suffixes(factor)) for factor in term) for term in self.terms]

    @property
    def width(self) -> int:
        return sum(self.widths)

    @property
    def names(self) -> list[str]:
        """The names of the columns. In a product the first factor runs fastest, as in R."""
        columns = [[name + suffix for suffix in self._suffixes(at)] for at, name in enumerate(self.factors)]
        products = (itertools.product(*(columns[factor] for factor in reversed(term))) for term in self.terms)
        return [":".join(reversed(product)) for product in itertools.chain(*products)]

    def effects(self, term: Sequence[int]) -> np.ndarray:
        """Returns the weights [effect, column] that give a term's effects, averaged over the labels that it meets."""
        blocks, count = [], self.widths[self.terms.index(list(term))]
        for other, width in zip(self.terms, self.widths):
            rest = [self._levels(factor) for factor in (Counter(other) - Counter(term)).elements()]
            blocks.append(np.zeros((count, width)))
            if Counter(term) <= Counter(other) and all(rest):
                sizes = [len(self._suffixes(factor)) for factor in other]
                places = np.unravel_index(np.arange(width), sizes, "F")
                mine = range(len(term)) if other == list(term) else list(map(other.index, term))
                effect = np.ravel_multi_index([places[at] for at in mine], [sizes[at] for at in mine], order="F")
                blocks[-1][effect, np.arange(width)] = 1 / math.prod(len(levels or ()) for levels in rest)
        return np.hstack(blocks)

    def sources_of(self, term: Sequence[int]) -> list[int]:
        of_factors = [*([at] for at in range(len(self.sources))), *(f["sources"] for f in self.functions)]
        return [source for factor in term for source in of_factors[factor]]

    def source_of(self, column: int) -> int:
        return self.sources_of(self.terms[np.searchsorted(np.cumsum(self.widths), column, "right")])[0]

    def is_unused(self, sources: np.ndarray) -> np.ndarray:
        """Marks the cells [source, row] whose label gets no indicator, since only rows that are left out have it."""
        return sources > np.array([[np.inf if levels is None else len(levels)] for levels in self.levels])

    def applied(self, sources: np.ndarray) -> np.ndarray:
        """Returns [column, row] from [source, row], where labels are numbered. A row that lacks a source lacks all."""
        return np.asarray(self.indexed(sources))

    @property
    def slot_count(self) -> int:
        """The most columns that are not zero in one row."""
        return sum(math.prod(len(self._suffixes(at)) for at in term if not self._levels(at)) for term in self.terms)

    @property
    def is_wide(self) -> bool:
        """Whether its columns are mostly zeros, and many enough to be held by their positions."""
        return self.width >= max(WIDE, ZEROS_A_TERM * self.slot_count)

    def _factor_slots(self, sources: np.ndarray) -> Iterator[list[tuple[np.ndarray, np.ndarray | int]]]:
        """Yields the slots of each factor: values, and the columns that they are in. All indicators share one."""
        for line, levels in zip(sources, self.levels):
            yield [(line > 1, np.fmax(line - 2, 0).astype(int) if levels[2:] else 0) if levels else (line, 0)]
        for function in self.functions:
            values = values_of(function, sources)
            table = natural_basis(values, np.array(function["knots"])) if function["knots"] else [values]
            yield [(line, column) for column, line in enumerate(table)]

    def indexed(self, sources: np.ndarray) -> Indexed:
        """Returns the same in slots, since a row has at most one of a factor's indicators."""
        ones = np.where(np.isnan(sources).any(0, keepdims=True), np.nan, 1.0)
        of_factors, slots, start = list(self._factor_slots(sources)), [], 0
        for term, width in zip(self.terms, self.widths):
            for chosen in itertools.product(*(of_factors[factor] for factor in term)):
                values, positions, stride = ones, np.full((1, 1), start), 1
                for factor, (line, column) in zip(term, chosen):
                    values, positions = values * line, positions + stride * column
                    stride *= len(self._suffixes(factor))
                slots.append(Slot(values, {0: positions}))
            start += width
        return Indexed((start, sources.shape[1]), slots)

    @property
    def without_margin(self) -> list[tuple[int, list[int]]]:
        """The columns of labels in a product whose other factors are no term, each with those factors."""
        terms = [set(term) for term in self.terms]
        rests = ((source, [s for s in term if s != source]) for term in self.terms for source in term)
        return [(source, rest) for source, rest in rests if self._levels(source) and rest and set(rest) not in terms]
