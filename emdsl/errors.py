"""What can go wrong, and how it is shown."""

import difflib
import shlex
import textwrap
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field


class Error(Exception):
    """A fault in the model, the data or the options. Its text is meant for the user."""


class DataError(Error):
    pass


class FitError(Error):
    pass


class UsageError(Error):
    pass


@dataclass(frozen=True)
class Source:
    path: str
    text: str = field(repr=False)


@dataclass(frozen=True)
class Span:
    source: Source
    start: int
    end: int

    @property
    def text(self) -> str:
        return " ".join(self.source.text[self.start : self.end].split())

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.start) + 1

    def to(self, other: "Span") -> "Span":
        return Span(self.source, self.start, other.end)


class ModelError(Error):
    def __init__(self, span: Span, cause: str, fix: str = "") -> None:
        super().__init__(span, cause, fix)
        self.span, self.cause, self.fix = span, cause, fix

    def __str__(self) -> str:
        span = self.span
        column = span.start - span.source.text.rfind("\n", 0, span.start) - 1
        skipped = max(0, column - 80)
        line = span.source.text.split("\n")[span.line - 1].replace("\t", " ")[skipped : skipped + 120]
        marked = line[column - skipped :][: span.end - span.start]
        caret = " " * width(printable(line[: column - skipped])) + "^" * max(1, width(printable(marked)))
        lines = [f"{span.source.path}:{span.line}:{column + 1}: {self.cause}", f"    {line}", f"    {caret}", self.fix]
        return "\n".join(map(printable, filter(None, lines)))


def printable(text: str) -> str:
    """Returns users' text with its control characters spelt out, so that it cannot steer a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def width(text: str) -> int:
    """Returns the number of terminal cells that the text fills."""
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def wrapped(line: str) -> str:
    """Returns the line wrapped for a terminal, with later lines indented."""
    indent = " " * (len(line) - len(line.lstrip()) + 2)
    return textwrap.fill(printable(line), 100, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)


def quote(text: object) -> str:
    shown = printable(str(text))
    return f"'{shown}'" if len(shown) <= 60 else f"'{shown[:57]}...'"


def argument(text: str) -> str:
    """Returns users' text as it would be typed after an option."""
    return shlex.quote(printable(text[:60]))


def listing(names: Iterable[str], most: int = 12) -> str:
    shown = [printable(name) for name in names]
    if len(shown) > most:
        return f"{', '.join(shown[: most - 2])}, ..., {shown[-1]} ({len(shown)} in all)"
    return ", ".join(shown)


def plural(count: float, noun: str, nouns: str = "") -> str:
    return f"{count:,.10g} {noun if count == 1 else nouns or noun + 's'}"


def did_you_mean(name: str, known: Iterable[str]) -> str:
    by_folded = {candidate.casefold(): candidate for candidate in sorted(known)}
    close = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    return f"Did you mean {printable(by_folded[close[0]])}?" if close else ""
