"""A table drawn from a fit, under the names and labels of the table that it was fitted to."""

from typing import Any

import numpy as np

from emdsl.data.binding import grouped
from emdsl.data.columns import GROUP, WEIGHT
from emdsl.engine.datasets import joined, take
from emdsl.errors import DataError, UsageError, listing
from emdsl.model.ir import Model
from emdsl.model.sampling import draw, known_values
from emdsl.results.labels import class_names
from emdsl.results.prediction import reader, unused_name
from emdsl.results.record import Record
from emdsl.results.tables import Columns
from emdsl.runtime.blocks import Block

MAX_CELLS = 500_000_000


def simulated(model: Model, record: Record, n: int | None, data: Any, seed: int) -> tuple[Columns, Block]:
    """The table, and every variable as it was drawn. The rows of `data` are used in turn, again and again."""
    covariates = [variable for variable in model.read if variable.kind == "data"]
    if covariates and data is None:
        raise UsageError(
            f"the model takes {listing(v.name for v in covariates)} as given, "
            "so sampling needs a table that has them (--data FILE)"
        )
    if (n or 0) * sum(map(len, record.columns.values())) > MAX_CELLS:
        raise UsageError(f"a sample is limited to {MAX_CELLS:,} cells")
    rows: Block = {WEIGHT: np.ones(n or record.data["rows"])}
    if data is not None and (covariates or model.group):
        table, encoder = reader(model, record, data, covariates, needs_groups=not covariates)
        parts = [take(part, np.flatnonzero(~empty)) for part, empty in map(encoder, table.batches(encoder.used))]
        if not parts or not (count := sum(len(part[WEIGHT]) for part in parts)):
            raise DataError(f"{table.title} has no rows")
        turn, place = np.divmod(np.arange(n or count), count)
        rows = take(joined(parts), place)
        if GROUP in rows:
            rows[GROUP] = np.array(
                [f"{label}/{t + 1}" if t else label for label, t in zip(rows[GROUP], turn.tolist())], object
            )
    count = len(rows[WEIGHT])
    if model.group and GROUP not in rows:
        rows[GROUP] = 1 + np.arange(count) // max(1, round(record.data["rows"] / record.n))
    columns = Columns({record.data["groups"]: rows[GROUP]} if model.group else {})
    rows = grouped(model, rows | {"#place": np.arange(count)}, record.columns)
    drawn, back = (
        draw(model, known_values(model, record.params, record.sizes), rows, np.random.default_rng(seed)),
        np.argsort(rows["#place"]),
    )
    for variable in model.read:
        for at, (name, line) in enumerate(
            zip(record.columns[variable.name], np.atleast_2d(drawn[variable.name])[:, back])
        ):
            if variable.name in record.levels:
                own = record.levels[variable.name][at]
                labels = np.array([*own, *class_names(variable, int(line.max()), record)[len(own) :]], object)
                line = labels[line.astype(int) - 1]
            elif variable.law and variable.law.support.whole and not (line % 1).any() and np.abs(line).max() < 2**53:
                line = line.astype(int)
            columns[unused_name(name, columns)] = line
    return columns, drawn
