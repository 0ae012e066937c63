"""Means, contrasts and tests: one table with a row for each, as a document and as a picture."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from emdsl.data.output.columns import Columns, unused_name
from emdsl.data.tables.cells import text_of
from emdsl.errors import UsageError
from emdsl.present import plots
from emdsl.present.charts import Axis, Chart, Layer, Panel, end_to_end, nth_colour, nth_line, short
from emdsl.rows.blocks import Arrays, combinations_of
from emdsl.typeset.blocks import Table
from emdsl.typeset.document import Document, Summarised, shown_p

MAX_CHARTS = 24


@dataclass(frozen=True, repr=False)
class Findings(Summarised):
    """What `Fit.means` and `Fit.test` give."""

    _title: str
    _keys: Arrays  # the columns that name the rows. Where there are several outcomes, theirs is the first
    _figures: Arrays
    _notes: np.ndarray  # why a row lacks figures
    _remarks: list[str]
    _tests: Sequence[str] = ()  # each row's statistic, with its law
    _warnings: list[str] = field(default_factory=list)
    _subject: str = ""  # what the estimates are, if they can be drawn
    _has_outcomes: bool = False

    def table(self) -> Columns:
        """Returns a row for each figure, with a `note` if any has a reason in place of a number."""
        figures = self._figures | ({"note": self._notes} if any(self._notes) else {})
        return Columns({unused_name(name, figures): column for name, column in self._keys.items()} | figures)

    def summary(self) -> Document:
        figures = [dict(zip(self._figures, row)) for row in zip(*self._figures.values())]
        labels = zip(*(map(text_of, column.tolist()) for column in self._keys.values()), strict=True)
        cells = list(map(_shown, figures, self._notes, self._tests or [""] * len(figures)))
        rows = [[*keys, *row.values()] for keys, row in zip(labels if self._keys else [()], cells)]
        used = [at for at, column in enumerate(zip(*rows)) if any(column)]
        header, *rows = ([row[at] for at in used] for row in ([*self._keys, *cells[0]], *rows))
        warnings = [f"Warning: {warning}" for warning in self._warnings]
        return Document([[self._title], Table(header, rows, len(self._keys)), self._remarks, warnings])

    def plot(self) -> Any:
        """Returns a matplotlib figure of the estimates, with their 95% intervals as bands or bars."""
        return plots.as_figure([self._panel()])

    def _panel(self) -> Panel:
        """Draws along the last column of numbers that has several, or else along the first of labels."""
        if not (self._subject and self._keys):
            raise UsageError("a picture needs means for several values, as --by or --above gives them")
        keys = dict(self._keys)
        curves = [name for name, column in keys.items() if column.dtype.kind == "f" and len(set(column)) > 2]
        along = curves[-1] if curves else next(iter(keys))
        outcomes = keys.pop(first) if self._has_outcomes and (first := next(iter(keys))) != along else None
        x, charts = keys.pop(along), []
        for title, rows in list(_parts({} if outcomes is None else {"": outcomes}, len(x)))[:MAX_CHARTS]:
            figures = {name: line[rows] for name, line in self._figures.items()}
            others = {name: column[rows] for name, column in keys.items()}
            label = "the limit" if along == "above" else along
            axis, layers = (_curves if curves else _bars)(label, x[rows], others, figures)
            notes = [f"The {'bands' if curves else 'bars'} are 95% intervals, each for one estimate by itself."]
            charts.append(Chart(axis, Axis(self._subject), layers, title=title, notes=notes))
        if len(contrasts := set(self._keys.get("contrast", ()))) == 1:  # which no legend names
            charts = [replace(chart, title=f"{chart.title} {short(min(contrasts))}".strip()) for chart in charts]
        return Panel(self._title, charts, height=4.2 if len(charts) == 1 else 3, across=3)


def _shown(row: Mapping[str, float], note: str, test: str) -> dict[str, str]:
    se = row.get("se", math.nan)

    def number(name: str, digits: int = 5) -> str:
        value = row.get(name, math.nan)
        more = math.ceil(math.log10(abs(value) / se)) + 3 if se > 0 and 0 < abs(value) < math.inf else 0
        return "" if math.isnan(value) else f"{value:.{min(max(digits, more, len(f'{abs(value):.0f}') % 8), 15)}g}"

    chances = {name: shown_p(p) if (p := row.get(name, math.nan)) >= 0 else "" for name in ("p", "p_adjusted")}
    return {
        "estimate": number("estimate"),
        "std. error": number("se", 3),
        "df": f"{row['df']:.4g}" if se > 0 and row["df"] < math.inf and not test else "",
        "95% interval": f"{number('low')} to {number('high')}" if se > 0 else "",
        "statistic": test,
        "p": chances["p"],
        "adjusted p": chances["p_adjusted"],
        "": note,
    }


def _parts(keys: Arrays, count: int) -> Iterator[tuple[str, np.ndarray]]:
    """Yields the name and the rows of each combination of these columns."""
    texts = [[f"{name}={text_of(value)}".lstrip("=") for value in column.tolist()] for name, column in keys.items()]
    codes = combinations_of(np.zeros(count), *map(np.array, texts))
    for code in range(codes.max() + 1):
        rows = np.flatnonzero(codes == code)
        yield ", ".join(short(line[rows[0]]) for line in texts), rows


def _curves(name: str, x: np.ndarray, others: Arrays, figures: Arrays) -> tuple[Axis, list[Layer]]:
    layers = []
    for number, (label, rows) in enumerate(_parts(others, len(x))):
        rows = rows[np.argsort(x[rows])]
        low, estimate, high = (figures[figure][rows] for figure in ("low", "estimate", "high"))
        layers.append(Layer("band", x[rows], high, base=low, colour=nth_colour(number)))
        layers.append(nth_line(number, x[rows], estimate, label))
    return Axis(name), layers


def _bars(name: str, x: np.ndarray, others: Arrays, figures: Arrays) -> tuple[Axis, list[Layer]]:
    labels, parts, layers = list(map(text_of, x.tolist())), list(_parts(others, len(x))), []
    places = combinations_of(np.array(labels))
    for number, (label, rows) in enumerate(parts):
        beside, colour = places[rows] + 0.4 * ((number + 0.5) / len(parts) - 0.5), nth_colour(number)
        ends = zip(beside, figures["low"][rows], figures["high"][rows])
        layers.append(Layer("line", *end_to_end([[at, at], [low, high]] for at, low, high in ends), colour=colour))
        layers.append(Layer("dots", beside, figures["estimate"][rows], colour=colour, label=label))
    ticks = list(enumerate(map(short, dict.fromkeys(labels))))
    return Axis(name, (-0.5, len(ticks) - 0.5), ticks), layers
