"""The blocks of which a lesson or a summary is made, before it is given a format."""

from collections.abc import Sequence
from dataclasses import dataclass

from emdsl.typeset.equations import Equation
from emdsl.typeset.formulas.symbols import Math

Point = tuple[float, float]  # in pixels, from the top left
Lines = list[str]  # a paragraph of plain text that keeps its line breaks, as in a summary


@dataclass(frozen=True)
class Heading:
    parts: tuple[str | Math, ...]
    level: int = 2


@dataclass(frozen=True)
class Paragraph:
    parts: tuple[str | Math, ...]
    lead: str = ""  # words of ours that open it, in bold


@dataclass(frozen=True)
class Question:
    """A question of a problem sheet. What follows, up to the next question or section, is its answer."""

    text: Paragraph
    given: tuple["Block", ...] = ()  # with the question on a sheet, and before the answer in a lesson


@dataclass(frozen=True)
class Display:
    math: Math
    number: int | None = None
    equation: Equation | None = None  # none where it repeats the model's text, or lists numbers


@dataclass(frozen=True)
class Listing:
    text: str


@dataclass(frozen=True)
class Table:
    """The first `labels` columns are aligned left, and the rest right. An empty header is left out."""

    header: Sequence[str | Math]
    rows: Sequence[Sequence[str | Math]]
    labels: int = 1

    @property
    def has_formulas(self) -> bool:
        """Whether the cells are formulas. Such a table is set off from the text, as a displayed formula is."""
        return any(not isinstance(cell, str) for cell in self.header)

    def compact(self) -> "Table":
        """Returns the table without its empty columns, and with a cell of the header for each of the others."""
        rows = [self.header or [""] * len(self.rows[0]), *self.rows]
        kept = [at for at, column in enumerate(zip(*rows)) if any(column)]
        header, *body = ([row[at] for at in kept] for row in rows)
        return Table(header, body, sum(at < self.labels for at in kept))


@dataclass(frozen=True, kw_only=True)
class Figure:
    centre: Point
    width: float
    height: float
    label: Math
    kind: str  # latent, observed, data, parameter or plate

    @property
    def corners(self) -> tuple[Point, Point]:
        x, y = self.centre
        return (x - self.width / 2, y - self.height / 2), (x + self.width / 2, y + self.height / 2)


@dataclass(frozen=True)
class Drawing:
    """An arrow is a line through two points, or a Bézier curve through four."""

    figures: tuple[Figure, ...]
    arrows: tuple[tuple[Point, ...], ...]
    width: float
    height: float
    caption: str


@dataclass(frozen=True)
class Box:
    blocks: tuple["Block", ...]


@dataclass(frozen=True)
class NewPage:
    pass


Block = Heading | Paragraph | Lines | Question | Display | Listing | Table | Drawing | Box | NewPage


def say(sentence: str, *inserts: str | Math) -> Paragraph:
    """Returns a paragraph from a sentence of ours, in which each {} takes a formula or text that may be the user's."""
    pieces = sentence.split("{}")
    return Paragraph(tuple(part for pair in zip(pieces, (*inserts, ""), strict=True) for part in pair if part))


def warn(lead: str, sentence: str, *inserts: str | Math) -> Paragraph:
    return Paragraph(say(sentence, *inserts).parts, lead)


def ask(sentence: str, *inserts: str | Math) -> Question:
    return Question(say(sentence, *inserts))


def together(*sentences: Paragraph) -> Paragraph:
    return Paragraph(tuple(part for sentence in sentences for part in (*sentence.parts, " "))[:-1])
