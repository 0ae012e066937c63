"""What `Fit.diagnose` gives."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from emdsl.data.output.columns import Columns
from emdsl.data.sources.opening import Input
from emdsl.errors import UsageError, quote
from emdsl.fit.record import plain
from emdsl.infer.adequacy import classes
from emdsl.infer.adequacy.indices import index_sections
from emdsl.infer.adequacy.items import item_sections
from emdsl.infer.adequacy.outside import outside
from emdsl.infer.adequacy.residuals import residual_sections
from emdsl.infer.adequacy.section import Section
from emdsl.predict.fitted_model import FittedModel
from emdsl.predict.reading import used_rows
from emdsl.present import plots
from emdsl.rows.blocks import Block
from emdsl.rows.threads import computing
from emdsl.typeset.document import Document, Summarised

OF_ONE_ROW = {"patterns", "fit_indices"}


class Diagnosis(Summarised):
    def __init__(self, title: str, sections: Sequence[Section]) -> None:
        self._title, self._sections = title, sections
        self._parts = [part for section in sections for part in section.parts]
        self._panels = [panel for section in sections for panel in section.panels]

    def to_dict(self) -> dict[str, Any]:
        tables: dict[str, Any] = {}
        for section in self._sections:
            tables.setdefault(section.key, []).extend(section.rows)
        return plain(tables | {key: next(iter(tables[key]), None) for key in tables.keys() & OF_ONE_ROW})

    def table(self) -> Columns:
        """Returns every figure, one to a row."""
        lines = [
            (section.key, ", ".join(cell for cell in row.values() if isinstance(cell, str)), key, value)
            for section in self._sections
            for row in section.rows
            for key, value in row.items()
            if not isinstance(value, str)
        ]
        kinds = {"table": str, "row": str, "figure": str, "value": float}
        return Columns({name: np.array([line[at] for line in lines], kinds[name]) for at, name in enumerate(kinds)})

    def summary(self) -> Document:
        nothing = [["There is nothing to check: this model has no classes, no items and no residuals."]]
        return Document([[self._title], *(self._parts or nothing)])

    def plot(self) -> Any:
        """Returns a matplotlib figure, with each numeric outcome's residuals and their quantiles."""
        if not self._panels:
            raise UsageError("there is nothing to plot, since no outcome of this model has residuals")
        return plots.as_figure(self._panels)


@computing()
def diagnosis(fitted: FittedModel, data: Any, distal: Sequence[str] = ()) -> Diagnosis:
    model, record = fitted.model, fitted.record
    table, rows = used_rows(fitted, data)
    placings, sections = list(classes.placings(fitted, rows)), list[Section]()
    if distal and not placings:
        raise UsageError("--distal compares classes, and this model has none")
    outcomes = {name.casefold() for variable in model.observed for name in record.sources(variable.name)}
    for column in distal:
        outcome = outside(model, table, column, Input.of(data).case)
        if outcome.name.casefold() in outcomes:
            raise UsageError(f"the classes were found from {quote(outcome.name)}, so it is no outside variable")
        fitting = [placing for placing in placings if not outcome.changes_within(rows, placing.units)]
        sections += [classes.distal(placing, rows, outcome) for placing in fitting or placings]
    return Diagnosis(f"{record.model} on {table.title}", [*usual_sections(fitted, rows), *sections])


def usual_sections(fitted: FittedModel, rows: Block) -> Iterator[Section]:
    yield from index_sections(fitted, rows)
    yield from item_sections(fitted, rows)
    yield from map(classes.average_posteriors, classes.placings(fitted, rows))
    yield from residual_sections(fitted, rows)
