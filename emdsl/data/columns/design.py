"""Covariates that are made from columns: an indicator for each label but the first, and products."""

import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from emdsl.errors import UsageError
from emdsl.numerics.indexed import WIDE, Indexed, Slot

MAX_FACTORS = 6  # in one product
ZEROS_A_TERM = 8  # in a row, below which products of the plain columns are quicker
_NAME = r'"[^"]*"|[^":*]+?'
_PART = re.compile(rf"\s*(?:factor\s*\(\s*(?P<factor>{_NAME})\s*\)|(?P<column>{_NAME}))\s*(?P<sign>[:*]|$)")
Part = tuple[str, bool]  # a column, and whether it stands inside factor()


def terms_of(text: str) -> list[list[Part]]:
    """Returns the terms of a formula: as in R, a:b is a product, and a*b is a, b and a:b. Other text is a column."""
    matches = list(_PART.finditer(text))
    if "".join(match[0] for match in matches) != text or not matches or matches[-1]["sign"]:
        return [[(text, False)]]
    if len(matches) > MAX_FACTORS:
        raise UsageError(f"a product may have up to {MAX_FACTORS} columns")
    crossed: list[list[Part]] = [[]]
    for match in matches:
        crossed[-1].append(((match["factor"] or match["column"]).strip('"'), bool(match["factor"])))
        if match["sign"] == "*":
            crossed.append([])
    subsets = (subset for size in range(len(crossed)) for subset in itertools.combinations(crossed, size + 1))
    return [list(itertools.chain(*subset)) for subset in subsets]


@dataclass(frozen=True, kw_only=True)
class Design:
    sources: list[str]  # the table's columns
    terms: list[list[int]]  # each is a product of some of those
    levels: list[list[str] | None]  # of each source, with the reference first; None for numbers
    unused: list[list[str]]  # its other labels, which only rows that were left out have

    @property
    def width(self) -> int:
        return sum(math.prod(len(self._choices(source)) for source in term) for term in self.terms)

    def _choices(self, source: int) -> range:
        """Returns the numbers of the levels that get an indicator; 0 stands for a number as it is."""
        levels = self.levels[source]
        return range(1) if levels is None else range(2, len(levels) + 1)

    def _products(self) -> Iterator[list[tuple[int, int]]]:
        """Yields each column's factors, as pairs of a source and a level. The first runs fastest, as in R."""
        for term in self.terms:
            for chosen in itertools.product(*map(self._choices, reversed(term))):
                yield list(zip(term, reversed(chosen)))

    @property
    def names(self) -> list[str]:
        def name(source: int, level: int) -> str:
            levels = self.levels[source]
            return f"{self.sources[source]}={levels[level - 1]}" if levels else self.sources[source]

        return [":".join(itertools.starmap(name, product)) for product in self._products()]

    def source_of(self, column: int) -> int:
        return list(self._products())[column][0][0]

    def is_unused(self, sources: np.ndarray) -> np.ndarray:
        """Marks the cells [source, row] whose label gets no indicator, since only rows that are left out have it."""
        return sources > np.array([[np.inf if levels is None else len(levels)] for levels in self.levels])

    def applied(self, sources: np.ndarray) -> np.ndarray:
        """Returns [column, row] from [source, row], where labels are numbered. A row that lacks a source lacks all."""
        return np.asarray(self.indexed(sources))

    @property
    def is_wide(self) -> bool:
        """Whether its columns are mostly zeros, and many enough to be held by their positions."""
        return self.width >= max(WIDE, ZEROS_A_TERM * len(self.terms))

    def indexed(self, sources: np.ndarray) -> Indexed:
        """Returns the same with a slot for each term, since a row has at most one of a term's columns."""
        is_gap, slots, start = np.isnan(sources).any(0, keepdims=True), [], 0
        for term in self.terms:
            values, positions, stride = np.where(is_gap, np.nan, 1.0), np.full((1, 1), start), 1
            for source in term:
                values *= sources[source] if self.levels[source] is None else sources[source] > 1
                if (count := len(self._choices(source))) > 1:
                    positions = positions + stride * np.fmax(sources[source] - 2, 0).astype(int)
                    stride *= count
            slots.append(Slot(values, {0: positions}))
            start += stride
        return Indexed((start, sources.shape[1]), slots)

    @property
    def without_margin(self) -> list[tuple[int, list[int]]]:
        """The columns of labels in a product whose other factors are no term, each with those factors."""
        terms = [set(term) for term in self.terms]
        rests = ((source, [s for s in term if s != source]) for term in self.terms for source in term)
        return [(source, rest) for source, rest in rests if self.levels[source] and rest and set(rest) not in terms]
