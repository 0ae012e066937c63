"""Covariates as the table has them.

A model may read one column several times: in two variables, as indicators, or inside functions and products.
When a picture moves that column along a grid, all of those have to move together.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from emdsl.data.columns.design import SOURCES, Design
from emdsl.fit.record import Record
from emdsl.language.model.ir import Model
from emdsl.language.model.variables import Variable
from emdsl.rows.blocks import Arrays


@dataclass(frozen=True)
class Covariate:
    name: str
    levels: tuple[str, ...] = ()  # if it is a factor, whose values then count them from 1

    def at(self, value: float) -> str:
        """Returns a label such as sex=male."""
        return f"{self.name}={self.levels[int(value) - 1] if self.levels else format(value, 'g')}"


class Covariates:
    """Their values in some rows, worked back from the cells of the model's variables."""

    def __init__(self, model: Model, record: Record, cells: Arrays) -> None:
        self.record, self.cells = record, cells
        self.designs = {name: Design(**design) for name, design in record.designs.items()}
        readers = [variable for variable in model.read if model.children(variable) and not variable.ends]
        self.sources = {variable.name: self._sources(variable) for variable in readers}
        self.values: dict[Covariate, np.ndarray] = {}
        for name in self.sources:
            for covariate, line in self._read_from(name):
                # A product that is zero hides its factor's level, which another variable may show.
                self.values[covariate] = np.fmax(line, self.values.get(covariate, line))

    def _sources(self, variable: Variable) -> list[Covariate]:
        design = self.designs.get(variable.name)
        levels = design.levels if design else self.record.levels.get(variable.name, [])
        pairs = itertools.zip_longest(self.record.sources(variable.name), levels)
        return [Covariate(name, tuple(labels or ())) for name, labels in pairs]

    def _read_from(self, name: str) -> Iterator[tuple[Covariate, np.ndarray]]:
        """Yields those of one variable, except for a number that stands only in products."""
        table = np.atleast_2d(self.cells.get(SOURCES + name, self.cells[name]))
        if name not in self.designs or SOURCES + name in self.cells:
            yield from zip(self.sources[name], table)
            return
        columns = dict(zip(self.record.columns[name], table))
        for covariate in self.sources[name]:
            if covariate.levels:
                yield covariate, _levels_in(columns, covariate, table.shape[1])
            elif covariate.name in columns:
                yield covariate, columns[covariate.name]

    def of(self, variables: Sequence[Variable]) -> list[Covariate]:
        """Returns those that the variables read, and that can be moved: all factors of their products are known."""
        stuck = set()
        for name in self.designs.keys() & self.sources.keys():
            for term in self.designs[name].terms:
                factors = {self.sources[name][source] for source in self.designs[name].sources_of(term)}
                stuck |= set() if factors <= self.values.keys() else factors
        read = (covariate for variable in variables for covariate in self.sources.get(variable.name, ()))
        return [covariate for covariate in dict.fromkeys(read) if covariate not in stuck]

    def set_to(self, setting: Mapping[Covariate, float]) -> Arrays:
        """Returns the cells of each variable that reads these covariates, with their values put in every row."""
        changed = {}
        for name, sources in self.sources.items():
            if not setting.keys().isdisjoint(sources):
                table = np.atleast_2d(self.cells[name])
                ones = np.ones(table.shape[1])
                before = [self.values.get(source, ones) for source in sources]
                after = np.array([setting[s] * ones if s in setting else line for s, line in zip(sources, before)])
                if design := self.designs.get(name):  # a product of unknown factors keeps the value that it has
                    after = table - design.applied(np.array(before)) + design.applied(after)
                changed[name] = after.reshape(self.cells[name].shape)
        return changed


def _levels_in(columns: Arrays, factor: Covariate, rows: int) -> np.ndarray:
    """Returns each row's level, from the factor's indicators and their products. The first level has none."""
    numbers = {factor.at(number): number for number in range(2, len(factor.levels) + 1)}
    levels = np.ones(rows)
    for name, line in columns.items():
        for indicator in numbers.keys() & {name, *name.split(":")}:
            levels[np.abs(line) > 0] = numbers[indicator]
    return levels
