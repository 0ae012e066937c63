"""How a file writes its numbers: the decimal mark, and what stands between thousands."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,4})?|[-+]?inf(inity)?", re.IGNORECASE)
IN_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}([, '’\u00a0\u202f\u2009])[0-9]{3}(\1[0-9]{3})*(\.[0-9]+)?")
EITHER_WAY = re.compile(r"[-+−]?[1-9][0-9]{0,2}[.,][0-9]{3}")  # 1.200 is 1200 in Berlin, and 1.2 in Boston
SIGNED = re.compile(r"(<=|>=|[<>≤≥])\s*(?=[-+−]?[.,]?\d)")  # what stands before a censored value
SWAPPED = str.maketrans(".,", ",.")


@dataclass(frozen=True)
class Notation:
    decimal: str = "."
    doubted: str = ","  # the marks that leave a cell such as 1,200 unread, unless its own column shows the decimal mark
    is_shown: bool = False  # as against merely usual

    @classmethod
    def given(cls, decimal: str) -> "Notation":
        return cls(decimal, doubted="", is_shown=True)

    def plain(self, text: str) -> str | None:
        """Returns the number with a decimal point and no other mark, or None if the text is no number."""
        if self.doubted and EITHER_WAY.fullmatch(text) and text[-4] in self.doubted:
            return None
        text = text.replace("−", "-")
        text = text.translate(SWAPPED) if self.decimal == "," else text
        if NUMBER.fullmatch(text):
            return text
        grouped = IN_THOUSANDS.fullmatch(text)
        return text.replace(grouped[1], "") if grouped else None

    def in_column(self, texts: Iterable[str]) -> "Notation":
        """Returns the notation with no doubt left, if one of a column's cells shows its decimal mark."""
        is_settled = not self.doubted or any(self.decimal in text and _shown_by(text) == self.decimal for text in texts)
        return Notation.given(self.decimal) if is_settled else self


POINT, COMMA = Notation.given("."), Notation.given(",")


def is_number(text: str) -> bool:
    """Whether the text is a number, with either decimal mark."""
    return bool(POINT.plain(text) or COMMA.plain(text))


def value_of(number: str) -> float:
    """Returns the value in the first notation that reads it, which is enough to tell its place among others."""
    return float(POINT.plain(number) or COMMA.plain(number) or "nan")


def _shown_by(text: str) -> str | None:
    """Returns the decimal mark that a cell shows, if any; or "?" for a number that can be read either way."""
    if EITHER_WAY.fullmatch(text):
        return "?"
    for notation in (POINT, COMMA):
        if notation.decimal in text[:-1] and notation.plain(text):
            return notation.decimal
    return None


def notation_of(parts: Iterable[Iterable[str]], sep: str) -> Notation:
    """Returns the notation of the first part of a file in which a cell shows the decimal mark.

    A cell that then does not fit is reported when it is read. One column says little about another: 01.2020 may be a
    month, and 1,5 two ticked answers. So another column makes a mark one of thousands only where semicolons agree.
    """
    shown: Counter[str | None] = Counter()
    for cells in parts:
        shown.update(_shown_by(cell.strip()) for cell in cells if "." in cell or "," in cell)
        if shown["."] or shown[","]:
            break
    if shown[","] > shown["."]:
        all_agree = sep == ";" and not shown["."]
        return Notation(",", doubted="" if all_agree else ".," if sep == "," else ".", is_shown=True)
    if shown["."]:
        return Notation(".", is_shown=True)
    return Notation(",", doubted=".") if sep == ";" and shown["?"] else Notation()
