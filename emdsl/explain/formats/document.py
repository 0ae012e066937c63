"""A lesson, before it is given a format."""

from dataclasses import dataclass

from emdsl.explain.typesetting.symbols import Math


@dataclass(frozen=True)
class Heading:
    parts: tuple[str | Math, ...]
    level: int = 2


@dataclass(frozen=True)
class Paragraph:
    parts: tuple[str | Math, ...]


@dataclass(frozen=True)
class Display:
    math: Math


@dataclass(frozen=True)
class Listing:
    text: str


@dataclass(frozen=True)
class Drawing:
    svg: str


@dataclass(frozen=True)
class Box:
    blocks: tuple["Block", ...]


Block = Heading | Paragraph | Display | Listing | Drawing | Box


def say(sentence: str, *inserts: str | Math) -> Paragraph:
    """The sentence is ours. Each {} takes a formula, or text that may be the user's."""
    pieces = sentence.split("{}")
    return Paragraph(tuple(part for pair in zip(pieces, (*inserts, ""), strict=True) for part in pair if part))
