"""A table's rows with some columns, or a class, given chosen values: once for each combination of those.

The values go into the table's own columns, which are then read again. So all that is made of a column moves with it.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from emdsl.algebra.symbols import ROW
from emdsl.data.binding import encoded
from emdsl.data.encoding.tally import Tally
from emdsl.data.groups.grouping import grouped, has_group
from emdsl.data.tables import cells, missing
from emdsl.data.tables.names import find
from emdsl.data.tables.notation import POINT
from emdsl.data.tables.table import Batch, counted_from
from emdsl.errors import DataError, UsageError, did_you_mean, listing, quote
from emdsl.fit.record import Record
from emdsl.language.model.ir import Model
from emdsl.language.model.variables import Variable
from emdsl.predict.labels import class_names
from emdsl.predict.reading import reader
from emdsl.rows.blocks import Block, as_one_unit
from emdsl.rows.handling import merged, take, with_cells

# Among the cells: each row's setting; its weight in a mean, and in a mean over fewer rows; and a class's value.
SETTING, SHARE, ROUGH_SHARE, CHOSEN = "#setting", "#share", "#rough share", "#chosen "
MAX_SETTINGS, ROWS_AT_A_TIME = 10_000, 100_000
MOST_VALUES, GRID_STEPS = 50, 20  # a column with more values gets a grid of about so many steps
ROUGH_ROWS = 20_000  # different rows, past which they are thinned for the slopes


@dataclass(frozen=True)
class Factor:
    """A column or a class, with the values that it is given: numbers, or labels."""

    name: str
    values: np.ndarray
    source: int | Variable  # the column's position, or the class

    @property
    def labels(self) -> list[str]:
        return [cells.text_of(value) for value in self.values.tolist()]


def needs_groups(model: Model) -> bool:
    """Tells whether a mean depends on which rows belong together: in a series, or for an outcome of a group."""
    return model.is_series or any(variable.unit != ROW for variable in model.observed)


class ReferenceGrid:
    """`by` are the factors whose combinations are compared. Those that are only `at` some values are averaged over."""

    def __init__(self, model: Model, record: Record, data: Any, by: Sequence[str], at: Mapping[str, list[str]]) -> None:
        unread = [v for v in model.observed if not (model.children(v) or v.has_total or v.name in model.looked_back_at)]
        read = [variable for variable in model.read if variable not in (*unread, *model.events)]
        optional = [v.name for v in model.observed if model.children(v)]
        self.table, encoder = reader(model, record, data, read, optional=optional, with_weights=True)
        self.model, self.record, self.encoder = model, record, replace(encoder, drop_incomplete=True)
        self.rows = self.left_out = 0
        given = {self._source(name): values for name, values in at.items()}
        sources = list(map(self._source, by))
        if len(set(sources)) < len(by) or len(given) < len(at):
            raise UsageError("a column is named twice")
        self.factors = [self._factor(source, given.get(source)) for source in dict.fromkeys([*sources, *given])]
        self.by, self.shape = self.factors[: len(by)], [len(factor.values) for factor in self.factors]
        self.compared = math.prod(self.shape[: len(by)])
        if (count := math.prod(self.shape)) > MAX_SETTINGS:
            raise UsageError(f"these values have {count:,} combinations, and the limit is {MAX_SETTINGS:,}")

    @property
    def _columns(self) -> dict[int, Sequence[str] | None]:
        """The positions of the columns that can be given values, each with its levels if it holds labels."""
        encoder, columns = self.encoder, dict[int, Sequence[str] | None]()
        for variable in (v for v in self.model.read if v.name in encoder.positions and self.model.children(v)):
            design, positions = encoder.designs.get(variable.name), encoder.positions[variable.name]
            levels = design.levels if design else encoder.levels.get(variable.name, [None] * len(positions))
            columns |= {at: columns.get(at) or labels for at, labels in zip(positions, levels)}
        return columns

    def _source(self, name: str) -> int | Variable:
        classes = {v.name: v for v in self.model.latents if v.states and not v.axis}
        if (position := find(self.table, name)) in self._columns and name not in classes:
            return position or 0
        if name in classes:
            return classes[name]
        names = [*(self.table.names[at] for at in self._columns), *classes]
        choices = f"Those are {listing(names)}." if names else "It has none."
        raise UsageError(f"{quote(name)} is no covariate or class of this fit. {did_you_mean(name, names) or choices}")

    def _factor(self, source: int | Variable, given: list[str] | None) -> Factor:
        levels: Sequence[str] | None
        if isinstance(source, Variable):
            states = source.state_range(self.model.known(self.record.sizes))
            name, levels = source.name, _class_labels(source, states, self.record)
        else:
            name, levels = self.table.names[source], self._columns[source]
        if levels is None:
            values = self._usual_values(source) if given is None else _numbers(name, given)
        else:
            known = {self.encoder.label(level): level for level in levels}
            for text in (text for text in given or () if self.encoder.label(text) not in known):
                raise UsageError(f"{quote(name)} has no level {quote(text)}. Its levels are {listing(levels)}.")
            values = cells.as_objects([known[self.encoder.label(text)] for text in given or levels])
        if len(set(values.tolist())) < len(values):
            raise UsageError(f"a value of {quote(name)} is given twice")
        return Factor(name, values, source)

    def _usual_values(self, position: Any) -> np.ndarray:
        """Returns a numeric column's values if they are few, and otherwise round numbers across their range."""
        values, notation = np.empty(0), self.encoder.notation
        for batch in self.table.batches([position]):
            values = np.union1d(values, cells.numbers(batch.columns[position], notation, True)[0])
            values = values[np.isfinite(values)]
            values = np.r_[values[:MOST_VALUES], values[MOST_VALUES:][-1:]]
        if not len(values):
            raise self.encoder.column_error(position, "has no numbers")
        if len(values) <= MOST_VALUES:
            words = {
                cells.TRUTH.get(text.casefold()): text for text in cells.distinct(batch.columns[position][:999])[0]
            }
            return cells.as_objects([words[v] for v in values]) if words.keys() >= {*values} else values
        digits = -math.floor(math.log10(step := (values[-1] - values[0]) / GRID_STEPS))
        step = max(size for size in (1, 2, 5) if size <= step * 10**digits * 1.001) / 10**digits
        return np.round(step * np.arange(np.ceil(values[0] / step), values[-1] // step + 1), digits)

    def blocks(self) -> Iterator[Block]:
        """Yields the rows under each setting. Equal rows are taken once, unless their groups are needed."""
        tally, rng, different, count = Tally(), np.random.default_rng(0), 0, math.prod(self.shape)
        for batch in self._batches():
            rows, is_void = encoded(self.encoder, batch, tally)
            # A gap in a variable that has a law is integrated out.
            is_void &= not self.encoder.positions.keys() <= {variable.name for variable in self.model.observed}
            is_used = ~is_void & (rows.weight > 0)
            self.rows, self.left_out = self.rows + int(is_used.sum()), self.left_out + int(is_void.sum())
            if needs_groups(self.model):
                places, shares = np.arange(len(batch)), rows.weight * is_used
                rough, step = shares, 1
            elif is_used.any():
                places, shares = self._different(batch, rows.weight, is_used)
                different += len(places)
                rough, step = _thinned(shares, ROUGH_ROWS / different, rng), max(1, ROWS_AT_A_TIME // len(places))
            else:
                continue
            for settings in np.split(np.arange(count), range(step, count, step)):
                yield self._under(settings, batch, places, {SHARE: shares, ROUGH_SHARE: rough})
        missing.doubts(tally.extremes, self.table.title, self.encoder.na)
        if not self.rows:
            raise DataError(f"{self.table.title} has no row with all the covariates")

    def _batches(self) -> Iterator[Batch]:
        batches = self.table.batches(self.encoder.used or [0])
        if not needs_groups(self.model):
            for batch in batches:
                yield from (batch.part(at, at + ROWS_AT_A_TIME) for at in range(0, len(batch), ROWS_AT_A_TIME))
        elif parts := list(batches):
            columns = {at: cells.joined([part.columns[at] for part in parts]) for at in parts[0].columns}
            yield Batch(columns, counted_from(0)) if parts[1:] else parts[0]

    def _different(self, batch: Batch, weights: np.ndarray, is_used: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the places of rows that differ in the columns that are left as they are, and the weight of each."""
        given, places = [factor.source for factor in self.factors], np.flatnonzero(is_used)
        lines = {
            f"{name} {at}": line[places]
            for name, table in self.encoder.sources(batch).items()
            for at, line in zip(self.encoder.positions[name], np.atleast_2d(table))
            if at not in given
        }
        rows = merged(Block(cells=lines, weight=weights[places], place=places))
        assert rows.place is not None
        return rows.place, rows.weight

    def _under(self, settings: np.ndarray, batch: Batch, places: np.ndarray, shares: dict[str, np.ndarray]) -> Block:
        setting, places = np.repeat(settings, len(places)), np.tile(places, len(settings))
        columns = {at: cells.taken(batch.columns[at], places) for at in self.encoder.used or [0]}
        added = {name: np.tile(line, len(settings)) for name, line in shares.items()} | {SETTING: setting}
        for factor, chosen in zip(self.factors, np.unravel_index(setting, self.shape or 1)):
            if isinstance(source := factor.source, Variable):
                states = source.state_range(self.model.known(self.record.sizes))
                labels = _class_labels(source, states, self.record)
                added[CHOSEN + source.name] = np.array([states[labels.index(label)] for label in factor.values])[chosen]
            else:
                columns[source] = factor.values[chosen]
        changed = Batch(columns, lambda row: f"{batch.place(int(places[row]))} with the chosen values")
        rows = encoded(self.encoder, changed, Tally())[0]
        rows = replace(with_cells(rows, added), weight=np.ones(len(rows)))
        if not needs_groups(self.model):
            return as_one_unit(rows) if self.model.has_once else rows
        rows = take(rows, np.flatnonzero(has_group(rows) & (self.model.is_series | (rows[SHARE] > 0))))
        return grouped(self.model, rows, self.encoder.columns, True, is_predicted=True)


def _class_labels(variable: Variable, states: range, record: Record) -> list[str]:
    return [name.removeprefix(f"{variable.name}=") for name in class_names(variable, len(states), record)]


def _numbers(name: str, texts: list[str]) -> np.ndarray:
    """Returns the values as numbers; but yes and no stay words."""
    column = cells.as_objects(texts)
    values, is_text = cells.numbers(column, POINT, True)
    for at in np.flatnonzero(is_text | ~np.isfinite(values)):
        raise UsageError(f"{quote(name)} contains numbers, and {quote(texts[at])} is not a number")
    return column if all(text.casefold() in cells.TRUTH for text in texts) else values


def _thinned(weights: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """Returns weights with the same total, of which about this share are not zero. Heavy rows are likelier to stay."""
    if share >= 1:
        return weights
    chances = np.minimum(1, max(share, 1 / len(weights)) * weights / weights.mean())
    kept = np.diff(np.floor(np.r_[0, np.cumsum(chances[order := rng.permutation(len(weights))])] + 0.5))
    thinned = kept[np.argsort(order)] * weights / chances
    return thinned * weights.sum() / max(thinned.sum(), 1e-300)
