"""Python as text: expressions with the brackets that they need, and lines that fit."""

import itertools
import math
import re
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from emdsl.errors import width

COMPARISON, AND, SUM, PRODUCT, NEGATION, POWER, ATOM = range(1, 8)
PRECEDENCE = {"==": COMPARISON, "!=": COMPARISON, ">": COMPARISON, "&": AND, "+": SUM, "-": SUM}
PRECEDENCE |= dict.fromkeys("*/@%", PRODUCT)
CONSTANTS = {math.pi: "np.pi", math.tau: "(2 * np.pi)", math.e: "np.e", math.inf: "np.inf"}
WIDTH = 120
INDENT = "    "
# Where a line may be broken, best first. The strings in a statement are names, so none holds a space or a bracket.
BREAKS = (r"(?<=,) ", r" (?=[-+] )", r" (?=[*/@%&] )")


@dataclass(frozen=True)
class Code:
    text: str
    precedence: int = ATOM

    def __str__(self) -> str:
        return self.text

    def within(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"

    def then(self, suffix: str) -> "Code":
        return Code(self.within(ATOM) + suffix)


def call(function: str, *arguments: object) -> Code:
    return Code(f"{function}({listed(arguments)})")


def binary(left: Code, operator: str, right: Code) -> Code:
    if operator == "**":
        return Code(f"{left.within(ATOM)}**{right.within(NEGATION)}", POWER)
    level = PRECEDENCE[operator]
    is_chained = level != COMPARISON and operator not in "@%"
    return Code(f"{left.within(level if is_chained else level + 1)} {operator} {right.within(level + 1)}", level)


def listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def tuple_of(*items: object) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({listed(items)})"


def list_of_strings(texts: Iterable[str]) -> str:
    return f"[{listed(map(string, texts))}]"


def dict_of(items: Mapping[str, object]) -> str:
    return "{" + listed(f"{string(key)}: {value}" for key, value in items.items()) + "}"


def number(value: float) -> Code:
    if value < 0:
        return Code(f"-{number(-value)}", NEGATION)
    if math.isnan(value):
        return Code("np.nan")
    is_small_and_whole = value % 1 == 0 and value <= 10**6  # the square of a larger one could outgrow NumPy's integers
    return Code(CONSTANTS.get(value) or (str(int(value)) if is_small_and_whole else repr(float(value))))


def string(text: str) -> str:
    literal = repr(text)
    return f'"{literal[1:-1]}"' if '"' not in text and "'" not in text else literal


def comment(text: str, depth: int = 0) -> list[str]:
    room = WIDTH - 12 - len(INDENT) * depth
    lines = (part for line in text.splitlines() for part in textwrap.wrap(line, room, subsequent_indent=INDENT) or [""])
    return [f"{INDENT * depth}# {line}".rstrip() for line in lines]


def statement(head: str, code: Code, depth: int, note: str = "", end: str = "") -> list[str]:
    """Returns the lines of `head` and the code. A long sum has a line for each term, a long call for each argument."""
    pad = INDENT * depth
    lines = [f"{pad}{head}{code}{end}"]
    if width(lines[0]) > WIDTH:
        first, *rest = _opened(code.within(ATOM), depth)
        lines = [f"{pad}{head}{first.lstrip()}", *rest]
        lines[-1] += end
    noted = f"{lines[-1]}  # {note}"
    return [*lines[:-1], noted] if note and width(noted) <= WIDTH else lines


def _lines(code: str, depth: int) -> list[str]:
    if width(INDENT * depth + code) <= WIDTH:
        return [INDENT * depth + code]
    nesting = _nesting(code)
    for pattern in BREAKS:
        if cuts := [match.start() for match in re.finditer(pattern, code) if not nesting[match.start()]]:
            parts = (code[start + 1 : end] for start, end in itertools.pairwise([-1, *cuts, len(code)]))
            return [line for part in parts for line in _lines(part, depth)]
    return _opened(code, depth)


def _opened(code: str, depth: int) -> list[str]:
    """Returns the code's lines, with the inside of its longest brackets on lines of their own."""
    pad, nesting = INDENT * depth, _nesting(code)
    edges = [at for at, (before, after) in enumerate(itertools.pairwise([0, *nesting])) if {before, after} == {0, 1}]
    if not edges:
        return [pad + code]
    start, end = max(zip(edges[::2], edges[1::2]), key=lambda pair: pair[1] - pair[0])
    *inside, last = _lines(code[start + 1 : end], depth + 1)
    is_listed = any(line.endswith(",") and not line.startswith(pad + 2 * INDENT) for line in inside)
    return [pad + code[: start + 1], *inside, last + "," if is_listed and last[-1] != "," else last, pad + code[end:]]


def _nesting(code: str) -> list[int]:
    """How many brackets are open after each character."""
    return list(itertools.accumulate((character in "([{") - (character in ")]}") for character in code))
