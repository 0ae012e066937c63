"""When two cells are the same label."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from decimal import Decimal

from emdsl.data.tables.cells import unguarded
from emdsl.data.tables.notation import NUMBER, Notation

NON_ANSWERS = frozenset(["-", "--", "–", "—", "?", "..", "...", ".a", ".b"])  # may stand for a missing cell
WHOLE_WITH_POINT = re.compile(r"(-?[0-9]+)\.0*")  # what a column of whole numbers becomes once it has a gap


def spelling(text: str, notation: Notation) -> str:
    """Returns a label without the differences that no writer means: 9.0 is 9, but 09 is not, nor is 1.10 1.1."""
    if text.isascii() and text.isalnum():  # the usual id, which need not go the long way
        return text
    text = unguarded(unicodedata.normalize("NFC", text).replace("\u00a0", " "))
    plain = text.replace("−", "-").replace(notation.decimal, ".")
    if not NUMBER.fullmatch(plain):
        return text
    whole = WHOLE_WITH_POINT.fullmatch(plain)
    return whole[1] if whole else plain


def shortest(label: str) -> str:
    """Returns a number in its shortest form, and any other label as it is."""
    if label.isascii() and label.isdigit():
        return label.lstrip("0") or "0"
    if not NUMBER.fullmatch(label) or not (value := Decimal(label)).is_finite() or abs(value.adjusted()) >= 25:
        return label
    return str(int(value)) if value == int(value) else f"{value.normalize():f}"


def folded(label: str) -> str:
    """Returns a label without what differs between typings: case, width, spaces, unseen marks, a full stop."""
    if label.isascii() and label.isalnum():
        return label.lower()
    words = unicodedata.normalize("NFKC", label).casefold().split()
    text = "".join(letter for letter in " ".join(words) if letter.isprintable())
    return text.removesuffix(".")


def _alike(labels: Collection[str], form: Callable[[str], str]) -> dict[str, list[str]]:
    """Returns each form that several of these different labels have, with those labels in order."""
    forms = list(map(form, labels))
    by_form: dict[str, list[str]] = {}
    if len(set(forms)) < len(forms):
        times = Counter(forms)
        for label, common in sorted(pair for pair in zip(labels, forms) if times[pair[1]] > 1):
            by_form.setdefault(common, []).append(label)
    return by_form


def first_retyped(labels: Collection[str]) -> list[str]:
    """Returns the first two labels that may be one word, if there are any."""
    return min(_alike(labels, folded).values(), key=lambda spellings: spellings[1], default=[])[:2]


def first_equal(labels: Collection[str]) -> list[str]:
    """Returns the first two labels that are one number, if there are any."""
    return min(_alike(labels, shortest).items(), default=("", []))[1][:2]


def in_order(labels: Iterable[str], declared: Collection[str] = ()) -> list[str]:
    """Returns the labels in the declared order if that has them all; else sorted, as numbers if all are numbers."""
    ordered = sorted(labels)
    rank = {label: at for at, label in enumerate(declared)}
    if all(label in rank for label in ordered):
        return sorted(ordered, key=rank.__getitem__)
    return sorted(ordered, key=Decimal) if all(NUMBER.fullmatch(label) for label in ordered) else ordered
