"""Tables for people, and columns for programs."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from emdsl.data.cells import text_of
from emdsl.errors import printable, width, wrapped
from emdsl.explain.formats.page import text as html


@dataclass(frozen=True)
class Grid:
    """The first `labels` columns are aligned left, and the rest right. An empty header is left out."""

    header: list[str]
    rows: list[list[str]]
    labels: int = 1

    def as_text(self) -> str:
        rows = [[printable(cell) for cell in row] for row in ([self.header] if any(self.header) else []) + self.rows]
        widths = [max(width(row[at]) for row in rows) for at in range(len(rows[0]))]

        def padded(at: int, cell: str) -> str:
            space = " " * (widths[at] - width(cell))
            return cell + space if at < self.labels else space + cell

        return "\n".join(
            "  ".join(padded(at, cell) for at, cell in enumerate(row) if widths[at]).rstrip() for row in rows
        )

    def as_html(self) -> str:
        def line(row: list[str], tag: str) -> str:
            styles = (" style=text-align:left" if at < self.labels else "" for at in range(len(row)))
            cells = (f"<{tag}{style}>{html(cell)}</{tag}>" for style, cell in zip(styles, row))
            return f"<tr>{''.join(cells)}</tr>"

        head = line(self.header, "th") if any(self.header) else ""
        return f'<div class="wide"><table>{head}{"".join(line(row, "td") for row in self.rows)}</table></div>'


@dataclass(frozen=True)
class Screen:
    """Paragraphs and grids, which print as text and show themselves in a notebook."""

    parts: Sequence[Grid | list[str]]

    def __str__(self) -> str:
        return "\n\n".join(p.as_text() if isinstance(p, Grid) else "\n".join(map(wrapped, p)) for p in self.parts if p)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return "\n".join(
            p.as_html() if isinstance(p, Grid) else f"<p>{'<br>'.join(map(html, p))}</p>" for p in self.parts if p
        )


class Columns(dict[str, np.ndarray]):
    """Named columns of equal length. `pandas.DataFrame` and `polars.DataFrame` take this as it is."""

    index: Any = None  # that of the pandas frame whose rows these are

    def to_pandas(self) -> Any:
        """A pandas frame, which has the index of the one that was given, if one was."""
        import pandas

        return pandas.DataFrame(self, index=self.index)

    def _head(self) -> Screen:
        count = len(next(iter(self.values())))
        rows = [
            [f"{cell:.6g}" if isinstance(cell, float) else text_of(cell) for cell in row]
            for row in zip(*(c[:30].tolist() for c in self.values()))
        ]
        return Screen([Grid(list(self), rows, 0), [f"... {count:,} rows in all"] if count > 30 else []])

    def __repr__(self) -> str:
        return str(self._head())

    def _repr_html_(self) -> str:
        return self._head()._repr_html_()


def unused_name(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name
