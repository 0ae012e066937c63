"""Unicode text for a terminal of 80 columns."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from emdsl.errors import printable, width, wrapped
from emdsl.typeset.blocks import Block, Box, Display, Drawing, Heading, Listing, NewPage, Paragraph, Table
from emdsl.typeset.formulas.arrangement import is_sum
from emdsl.typeset.formulas.symbols import (
    GAP,
    TIMES,
    Big,
    Branches,
    Fraction,
    Mark,
    Math,
    Matrix,
    Name,
    Operator,
    Radical,
    Script,
    Symbol,
    bracketed,
    broken,
    fenced,
    is_one_bracket,
    outermost,
)

COLUMNS = 80
ACCENTS = {"bar": "\u0304", "hat": "\u0302", "tilde": "\u0303", "": ""}
ABOVE, BELOW = dict(zip("0123456789−()ᵀ′", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁽⁾ᵀ′")), dict(zip("0123456789", "₀₁₂₃₄₅₆₇₈₉"))


def _in_line(math: Math) -> Math:
    """Returns the formula with its fractions, roots and the like on one line, so that it can break inside them."""
    result: list[Symbol] = []
    for at, symbol in enumerate(math):
        match symbol:
            case Fraction():
                is_factor = math[at + 1 : at + 2] in ((GAP,), (TIMES,))
                result += fenced(_slashed(symbol), "()") if is_factor else _slashed(symbol)
            case Branches():
                condition = (GAP, Mark(f"if {written(symbol.condition)},"), GAP, Mark("else "))
                both = (*_in_line(symbol.value), *condition, *_in_line(symbol.otherwise))
                is_whole_side = at == len(math) - 1 and math[at - 1] in (Operator("="), Operator("∝"))
                is_enclosed = 0 < at < len(math) - 1 and is_one_bracket(math[at - 1 : at + 2])
                result += both if is_whole_side or is_enclosed else fenced(both)
            case Script() if width(written(symbol.above)) > COLUMNS // 2:
                result += [Script(symbol.base, symbol.below), Mark("^"), *fenced(_in_line(symbol.above), "()")]
            case Matrix():
                result += bracketed(map(bracketed, symbol.rows))
            case Radical():
                is_one = len(symbol.body) == 1 and not isinstance(symbol.body[0], Fraction)
                result += [Mark("√"), *(symbol.body if is_one else fenced(_in_line(symbol.body), "()"))]
            case _:
                result.append(symbol)
    return tuple(result)


def _slashed(fraction: Fraction) -> Math:
    top, bottom = _in_line(fraction.top), _in_line(fraction.bottom)
    top = fenced(top) if is_sum(top) else top
    is_one = not any(isinstance(s, Operator) or s in (GAP, TIMES, Mark("/"), Mark("·")) for s in outermost(bottom))
    is_spaced = GAP in outermost(top) or any(isinstance(s, Big) for s in bottom)
    return (*top, *([GAP, Mark("/ ")] if is_spaced else [Mark("/")]), *(bottom if is_one else fenced(bottom, "()")))


def _script(math: Math, small: dict[str, str], sign: str) -> str:
    text = written(math)
    if all(c in small for c in text):
        return "".join(small[c] for c in text)
    is_one_symbol = len(math) == 1 and not isinstance(math[0], Fraction) and (sign == "^" or "_" not in text)
    is_plain = is_one_symbol or all(c.isalnum() or c == "′" for c in text)
    if is_plain or sign == "^":
        return sign + (text if is_plain else f"({text})")
    return "_{" + re.sub(r" ([^\w ]) ", r"\1", text) + "}"


def _symbol(symbol: Symbol) -> str:
    match symbol:
        case Name(accent="bar") if len(symbol.text) > 1:
            return "".join(letter + "\u0305" for letter in printable(symbol.text))
        case Name():
            return printable(symbol.text[0]) + ACCENTS[symbol.accent] + printable(symbol.text[1:])
        case Operator():
            return f" {symbol.text.replace('∼', '~')} "
        case Script():
            above, below = _script(symbol.above, ABOVE, "^"), _script(symbol.below, BELOW, "_")
            is_part_of_name = above[:1] == "⁽" or above == "²" and symbol.base in [*map(Name, "στωs")]
            return _symbol(symbol.base) + (above + below if is_part_of_name else below + above)
        case Big():
            return symbol.text + _script(symbol.below, BELOW, "_")
        case Fraction() | Radical() | Branches() | Matrix():
            return written((symbol,))
    return symbol.text


@lru_cache(maxsize=4096)
def _width(symbol: Symbol) -> int:
    return width(_symbol(symbol))


def written(math: Math) -> str:
    return "".join(map(_symbol, _in_line(math)))


def _wrapped(parts: Sequence[str | Math], columns: int) -> list[str]:
    """Returns the lines of a sentence. A short formula in it is not broken."""
    text = "".join(
        printable(p) if isinstance(p, str) else written(p).replace(" ", "\0" if width(written(p)) < 40 else " ")
        for p in parts
    )
    lines = [""]
    for piece in text.split():
        size = columns // 2 if width(piece) > columns else len(piece)
        for start in range(0, len(piece), size):
            chunk, space = piece[start : start + size], " " if lines[-1] and not start else ""
            if width(lines[-1] + space + chunk) > columns:
                lines.append(chunk)
            else:
                lines[-1] += space + chunk
    return [line.replace("\0", " ") for line in lines]


def _displayed(display: Display, columns: int) -> list[str]:
    tag = f"({display.number})" if display.number else ""
    room = columns - 4 - (len(tag) + 1 if tag else 0)
    parts = broken(_in_line(display.math), lambda math: sum(map(_width, math)), room)
    *lines, last = (" " * (8 if at else 4) + "".join(map(_symbol, part)).strip() for at, part in enumerate(parts))
    return [*lines, last + tag.rjust(columns - width(last)) if tag else last]


def _tabled(table: Table) -> list[str]:
    shown = [table.header, *table.rows] if any(table.header) else table.rows
    rows = [[printable(cell) if isinstance(cell, str) else written(cell) for cell in row] for row in shown]
    widths = [max(map(width, column)) for column in zip(*rows)]

    def padded(at: int, cell: str) -> str:
        space = " " * (widths[at] - width(cell))
        return cell + space if at < table.labels else space + cell

    indent = "    " if table.has_formulas else ""
    return [indent + "  ".join(padded(at, cell) for at, cell in enumerate(row)).rstrip() for row in rows]


def _lines(blocks: Iterable[Block], columns: int, is_tight: bool = False) -> list[str]:
    lines: list[str] = []
    previous = None
    for block in blocks:
        if isinstance(block, Drawing | NewPage):
            continue
        continues = isinstance(block, Display) and (is_tight or isinstance(previous, Display))
        if previous is not None and not continues:
            lines.append("")
        previous = block
        match block:
            case Heading():
                title = _wrapped(block.parts, columns)
                lines += [*title, {1: "═", 2: "─", 3: "┈"}[block.level] * max(3, *map(width, title))]
            case Paragraph():
                lines += _wrapped((f"{block.lead} ", *block.parts), columns)
            case list():
                lines += map(wrapped, block)
            case Display():
                lines += _displayed(block, columns)
            case Table():
                lines += _tabled(block.compact())
            case Listing():
                for line in map(printable, block.text.expandtabs(4).splitlines()):
                    parts_of = [line] if width(line) <= columns - 4 else _wrapped([line], columns - 8)
                    lines += [(" " * (8 if at else 4) + part).rstrip() for at, part in enumerate(parts_of)]
            case Box():
                inside = _lines(block.blocks, columns - 4, is_tight=True)
                widest = max(map(width, inside))
                framed = (f"│ {line}{' ' * (widest - width(line))} │" for line in inside)
                lines += [f"┌{'─' * (widest + 2)}┐", *framed, f"└{'─' * (widest + 2)}┘"]
    return lines


def as_text(blocks: Iterable[Block]) -> str:
    return "\n".join(_lines(blocks, COLUMNS)) + "\n"
