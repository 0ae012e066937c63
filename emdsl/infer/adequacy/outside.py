"""A column that the model does not read: as numbers, or as an indicator for each label."""

from dataclasses import dataclass, replace

import numpy as np

from emdsl.algebra.symbols import Array
from emdsl.data.columns.assignment import assign
from emdsl.data.columns.request import Request
from emdsl.data.encoding import levels
from emdsl.data.encoding.census import census
from emdsl.data.encoding.encoder import Encoder
from emdsl.data.tables.table import Table
from emdsl.errors import DataError, UsageError, quote
from emdsl.language.laws import index_over
from emdsl.language.model.ir import Model
from emdsl.language.model.variables import Variable
from emdsl.rows.blocks import Block

NAME = "--distal"
MAX_LABELS = 50


@dataclass(frozen=True, kw_only=True)
class Outside:
    name: str
    values: list[str]  # its labels, or "mean"
    table: np.ndarray  # [value, place in the table]

    def changes_within(self, rows: Block, units: np.ndarray) -> bool:
        table = self.table[:, rows.place]
        return bool((np.fmin.reduceat(table, units, 1) < np.fmax.reduceat(table, units, 1)).any())

    def of_units(self, rows: Block, units: np.ndarray) -> np.ndarray:
        """Returns the table by unit. A group has the one value that its rows give."""
        if self.changes_within(rows, units):
            raise DataError(f"the column {quote(self.name)} changes within a group, but the class is the group's")
        table = np.fmin.reduceat(self.table[:, rows.place], units, 1)
        if not (~np.isnan(table[0])).any():
            raise DataError(f"the column {quote(self.name)} is empty in the rows that the fit uses")
        return table


def outside(model: Model, table: Table, column: str, case: str | None) -> Outside:
    """Reads the column as a covariate would be read, so factor() works here too."""
    size = Array("#columns", "size", 1)
    variable = Variable(Array(NAME, "data"), "data", model.observed[0].span, axis=index_over(size[()]))
    alone = replace(model, variables=(variable,), params=(), free_sizes={}, equal_sizes=())
    assignment = assign([variable], (), table, Request(columns={NAME: [column]}))
    if len(assignment.positions[NAME]) > 1 or any(design.functions for design in assignment.designs.values()):
        raise UsageError("--distal takes one column at a time, as it stands")
    encoder = Encoder.of(alone, table, assignment, case == "fold")
    encoder = levels.with_levels(encoder, levels.labels_in(table, encoder.factors), census(table, encoder), case)
    line = np.concatenate([encoder.sources(batch)[NAME][0] for batch in table.batches(encoder.used)])
    name, labels = table.names[encoder.used[0]], encoder.designs[NAME].levels[0] if encoder.designs else None
    if labels is None:
        return Outside(name=name, values=["mean"], table=np.where(np.isfinite(line), line, np.nan)[None])
    if len(labels) > MAX_LABELS:
        raise DataError(f"the column {quote(name)} has {len(labels):,} labels, and --distal takes up to {MAX_LABELS}")
    indicators = np.arange(1, len(labels) + 1)[:, None] == line
    return Outside(name=name, values=labels, table=np.where(np.isnan(line), np.nan, indicators))
