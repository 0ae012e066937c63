"""What has to be known of the rows that a fit will use, before they are encoded."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from emdsl.data.columns.assignment import WEIGHT
from emdsl.data.columns.design import values_of
from emdsl.data.encoding.encoder import Encoder
from emdsl.data.encoding.tally import added
from emdsl.data.tables import cells
from emdsl.data.tables.table import Batch, Table
from emdsl.language.model.transforms import transform_in
from emdsl.rows.blocks import SAMPLING

Spline = tuple[str, int]  # a variable, and the place among its functions


@dataclass(frozen=True, kw_only=True)
class Census:
    """Counts of the rows that are used. They add up over batches and partitions."""

    labels: Mapping[int, Counter[str]] = field(default_factory=dict)  # the rows of each, in the columns of factors
    rows: float = 0
    sampling: float = 0  # the sum of their sampling weights
    arguments: Mapping[Spline, list[np.ndarray]] = field(default_factory=dict)  # each batch's values, over their counts

    def __add__(self, other: "Census") -> "Census":
        return Census(**{name: added(count, vars(other)[name]) for name, count in vars(self).items()})


def _splines(encoder: Encoder) -> Iterator[Spline]:
    for name, design in encoder.designs.items():
        for at, function in enumerate(design.functions):
            if transform_in(function["text"]).splines:
                yield name, at


def is_needed(encoder: Encoder) -> bool:
    return bool(encoder.factors) or any(_splines(encoder)) or SAMPLING in encoder.positions


def census(table: Table, encoder: Encoder) -> Census:
    batches = table.batches(encoder.used) if is_needed(encoder) else ()
    return sum((_of(batch, encoder) for batch in batches), Census())


def _of(batch: Batch, encoder: Encoder) -> Census:
    def numbers(name: str) -> np.ndarray:
        """Returns a column of weights, with 0 for a bad cell. That is reported later, with its place."""
        positions = encoder.positions.get(name)
        values = cells.floats(batch.columns[positions[0]], encoder.notation) if positions else np.ones(len(batch))
        return np.nan_to_num(values, posinf=0).clip(0)

    def filled(kind: str) -> np.ndarray:
        columns = (at for v in encoder.model.read if v.kind == kind for at in encoder.positions.get(v.name, []))
        parsed = (cells.numbers(batch.columns[at], encoder.notation) for at in columns)
        marks = [~np.isnan(values) | is_text for values, is_text in parsed]
        return np.reshape(marks, (-1, len(batch))).astype(bool)

    outcomes, counts, sampling = filled("observed"), numbers(WEIGHT), numbers(SAMPLING)
    is_used = (counts * sampling > 0) & (outcomes.any(0) | encoder.model.is_series | (len(outcomes) == 0))
    if encoder.drop_incomplete:
        is_used &= filled("data").all(0)
    labels = {}
    for position in encoder.factors:
        texts, codes = cells.distinct(batch.columns[position])
        labels[position] = Counter[str]()
        for text, count in zip(texts, np.bincount(codes[is_used]).tolist()):
            if count and not cells.is_missing(text):
                labels[position][text] += count
    arguments = {spline: [_argument_counts(batch, encoder, spline, counts)] for spline in _splines(encoder)}
    rows, total = counts[is_used].sum(), (counts * sampling)[is_used].sum()
    return Census(labels=labels, rows=rows, sampling=total, arguments=arguments)


def _argument_counts(batch: Batch, encoder: Encoder, spline: Spline, counts: np.ndarray) -> np.ndarray:
    """Returns the different values of a spline's argument over their counts. As in R, a row needs no outcome."""
    name, at = spline
    columns = (batch.columns[position] for position in encoder.positions[name])
    sources = [cells.numbers(column, encoder.notation, truth=True)[0] for column in columns]
    values = values_of(encoder.designs[name].functions[at], sources)
    is_counted = ~np.isnan(values) & (counts > 0)
    distinct, which = np.unique(values[is_counted], return_inverse=True)
    return np.array([distinct, np.bincount(which, counts[is_counted])])
