"""Tables for people."""

import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from emdsl.errors import UsageError, listing, printable, quote, width, wrapped
from emdsl.typeset.formats import markdown, tex
from emdsl.typeset.formats.page import text as html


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

    def _cells(self, escape: Callable[[str], str]) -> tuple[list[list[str]], list[bool]]:
        """The header and the rows, without the columns that are empty; and which columns are aligned left."""
        rows = [self.header or [""] * len(self.rows[0]), *self.rows]
        kept = [at for at, column in enumerate(zip(*rows)) if any(column)]
        return [[escape(row[at]) for at in kept] for row in rows], [at < self.labels for at in kept]

    def as_markdown(self) -> str:
        (header, *rows), are_left = self._cells(markdown.escaped)
        rule = [":--" if is_left else "--:" for is_left in are_left]
        return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))

    def as_latex(self) -> str:
        rows, are_left = self._cells(_in_latex)
        header, *lines = (" & ".join(row) + r" \\" for row in rows)
        opening = r"\begin{tabular}{" + "".join("l" if is_left else "r" for is_left in are_left) + "}"
        top = [header, r"\hline"] if any(self.header) else []
        return "\n".join([opening, r"\hline", *top, *lines, r"\hline", r"\end{tabular}"])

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

    def render(self, format: str = "text") -> str:
        """As "text", "markdown" or "latex"."""
        if format not in ("markdown", "latex"):
            check_format(format, ("text", "markdown", "latex"))
            return f"{self}\n"
        table, escape = (Grid.as_latex, _in_latex) if format == "latex" else (Grid.as_markdown, markdown.escaped)
        parts = ([table(p)] if isinstance(p, Grid) else [escape(line.strip()) for line in p] for p in self.parts)
        return "\n\n".join(itertools.chain(*parts)) + "\n"

    def _repr_html_(self) -> str:
        return "\n".join(
            p.as_html() if isinstance(p, Grid) else f"<p>{'<br>'.join(map(html, p))}</p>" for p in self.parts if p
        )


class Summarised:
    """It prints, and shows itself in a notebook, as its summary."""

    def summary(self) -> Screen:
        raise NotImplementedError

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def check_format(format: str, formats: Sequence[str]) -> None:
    if format not in formats:
        raise UsageError(f"there is no format {quote(format)}. The formats are {listing(formats)}.")


def _in_latex(cell: str) -> str:
    """A number gets a real minus sign. Signs that a document's text font may lack are set as formulas."""
    pieces = re.split(r"([<>|²]|(?<![^ (])-(?=\d))", cell)
    signs = (f"${piece.replace('²', '^2')}$" for piece in pieces[1::2])
    return "".join(tex.escaped(text) + sign for text, sign in zip(pieces[::2], (*signs, "")))


def shown_p(p: float) -> str:
    return "<0.0001" if p < 1e-4 else f"{p:.4f}"


def p_is(p: float) -> str:
    return "p < 0.0001" if p < 1e-4 else f"p = {p:.4f}"
