"""How a file writes its numbers: the decimal mark, and what stands between thousands."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,4})?|[-+]?inf(inity)?", re.IGNORECASE)
IN_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}([, '’\u00a0\u202f\u2009])[0-9]{3}(\1[0-9]{3})*(\.[0-9]+)?")
EITHER_WAY = re.compile(r"[-+−]?[1-9][0-9]{0,2}[.,][0-9]{3}")  # 1.200 is 1200 in Berlin, and 1.2 in Boston
SWAPPED = str.maketrans(".,", ",.")


@dataclass(frozen=True)
class Notation:
    decimal: str = "."
    is_certain: bool = False  # only then is the other mark, in 1,200 or 1.200, taken to stand between thousands

    def plain(self, text: str) -> str | None:
        """The number with a decimal point and no other mark, or None if the text is no number."""
        text = text.replace("−", "-")
        text = text.translate(SWAPPED) if self.decimal == "," else text
        if NUMBER.fullmatch(text):
            return text
        grouped = IN_THOUSANDS.fullmatch(text)
        if grouped and (self.is_certain or not EITHER_WAY.fullmatch(text)):
            return text.replace(grouped[1], "")
        return None


POINT, COMMA = Notation(".", True), Notation(",", True)


def is_number(text: str) -> bool:
    """In either notation."""
    return bool(POINT.plain(text) or COMMA.plain(text))


def _shown_by(text: str) -> str | None:
    """The decimal mark, if the cell shows it; "?" for a number that can be read either way."""
    if EITHER_WAY.fullmatch(text):
        return "?"
    for notation in (POINT, COMMA):
        if notation.decimal in text[:-1] and notation.plain(text):
            return notation.decimal
    return None


def notation_of(parts: Iterable[Iterable[str]], has_semicolons: bool) -> Notation:
    """From the first part of a file in which a cell shows the mark. A cell that then does not fit is reported."""
    shown: Counter[str | None] = Counter()
    for cells in parts:
        shown.update(_shown_by(cell.strip()) for cell in cells if "." in cell or "," in cell)
        if shown["."] or shown[","]:
            break
    if shown[","] > shown["."]:
        # Without semicolons, 1,5 may as well be two ticked answers, and says little about the other columns.
        return Notation(",", is_certain=has_semicolons and not shown["."])
    if shown["."]:
        return Notation(".", is_certain=not shown[","])
    return Notation("," if has_semicolons and shown["?"] else ".")
