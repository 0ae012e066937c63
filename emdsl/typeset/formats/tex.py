"""Formulas and text in TeX, which LaTeX and Markdown share."""

import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence

from emdsl.errors import printable
from emdsl.typeset.blocks import Block, Display
from emdsl.typeset.formulas.letters import GREEK
from emdsl.typeset.formulas.symbols import (
    RELATIONS,
    Big,
    Branches,
    Fence,
    Fraction,
    Mark,
    Math,
    Matrix,
    Name,
    Number,
    Operator,
    Radical,
    Script,
    Symbol,
    broken,
)

COMMANDS = {letter: f"\\{name} " for name, letter in GREEK.items()} | {
    "ε": r"\varepsilon ",
    "φ": r"\varphi ",
    "ℓ": r"\ell ",
    "ϖ": r"\varpi ",
    "←": r"\leftarrow ",
    "…": r"\dots ",
    "∞": r"\infty ",
}
SIGN_NAMES = {"←": "leftarrow", "∝": "propto", "∼": "sim", "≥": "geq", "≤": "leq", "≈": "approx", "≠": "neq", "∈": "in"}
SIGN_NAMES |= {"×": "times", "∘": "circ", "·": "cdot", "|": "mid", "ᵀ": "top", "…": "dots", "∂": "partial", "∫": "int"}
SPACING = {" ": r"\,", "  ": r"\quad ", "   ": r"\qquad ", ", ": r",\ ", ": ": r"{:}\ ", " × ": r"\times "}
SIGNS = {sign: f"\\{name} " for sign, name in SIGN_NAMES.items()} | SPACING
SIGNS |= {"−": "-", "′": "'", "∑": r"\sum", "∏": r"\prod"}
SPECIAL = (
    {c: f"\\{c}" for c in "#$%&_{}"} | {c: rf"\symbol{{{ord(c)}}}" for c in '\\^~<>|`"[]'} | {"-": "-{}", "*": "{*}"}
)
PUNCTUATION = {"–": "--", "—": "---", "−": "$-$", "’": "'"}


def escaped(text: str) -> str:
    """Returns text for pdflatex, which has only Latin and Greek letters. Any other is shown by its code."""

    def character(c: str) -> str:
        if c.isascii() or "À" <= c <= "ÿ" and c.isalpha():
            return SPECIAL.get(c, c)
        return f"${COMMANDS[c]}$" if c in COMMANDS else PUNCTUATION.get(c, f"(U+{ord(c):04X})")

    return "".join(map(character, printable(unicodedata.normalize("NFC", text))))


def _name(name: Name, is_pdf: bool) -> str:
    text = name.text
    if text in COMMANDS:
        code = rf"\boldsymbol{{{COMMANDS[text]}}}" if name.style == "bold" else COMMANDS[text]
    elif not text.isascii():
        parts = [escaped(text)] if is_pdf else text.split("_")
        code = r"\_".join(rf"\textit{{{part}}}" for part in parts)
    elif text in ("log", "exp", "sin", "cos"):
        code = f"\\{text} "
    elif name.style == "italic" and len(text) == 1 and text != "_":
        code = text
    else:
        font = {"bold": "mathbf", "upright": "mathrm", "italic": "mathit"}[name.style]
        code = f"\\{font}{{{text}}}".replace("_", r"\_").replace(" ", r"\ ")
    accent = {"bar": "overline", "hat": "widehat"}.get(name.accent, name.accent) if len(text) > 1 else name.accent
    return f"\\{accent}{{{code}}}" if accent else code


def formula(math: Math, is_pdf: bool, is_small: bool = False) -> str:
    def part(inner: Math, small: bool = is_small) -> str:
        return formula(inner, is_pdf, small)

    def one(symbol: Symbol) -> str:
        match symbol:
            case Name():
                return _name(symbol, is_pdf)
            case Fence():
                side = "l" if symbol.opens else "r"
                code = {"{": r"\lbrace ", "}": r"\rbrace ", "|": rf"\{side}vert "}.get(symbol.text, symbol.text)
                return rf"\Big{side}{code}" if symbol.is_tall and not is_small else code
            case Script():
                base = one(symbol.base) if isinstance(symbol.base, Fence | Name) else f"{{{one(symbol.base)}}}"
                scripts = (("_", symbol.below), ("^", symbol.above))
                return base + "".join(f"{sign}{{{part(script, True)}}}" for sign, script in scripts if script)
            case Fraction():
                if is_small and len(symbol.top) == len(symbol.bottom) == 1:
                    return f"{part(symbol.top)}/{part(symbol.bottom)}"
                return rf"\frac{{{part(symbol.top)}}}{{{part(symbol.bottom)}}}"
            case Radical():
                return rf"\sqrt{{{part(symbol.body)}}}"
            case Branches():
                first = rf"\displaystyle {part(symbol.value)} & \text{{if }} {part(symbol.condition)}"
                second = rf"\displaystyle {part(symbol.otherwise)} & \text{{otherwise}}"
                return rf"\begin{{cases}} {first} \\[1ex] {second} \end{{cases}}"
            case Matrix():
                body = r" \\ ".join(" & ".join(map(part, row)) for row in symbol.rows)
                return rf"\begin{{pmatrix}} {body} \end{{pmatrix}}"
            case Big():
                return SIGNS[symbol.text] + (f"_{{{part(symbol.below, True)}}}" if symbol.below else "")
            case Mark("′"):
                return "{}'"
        code = SIGNS.get(symbol.text, symbol.text)
        return f" {code.strip()} " if isinstance(symbol, Operator) else f"{{{code}}}" if symbol.text == "=" else code

    return re.sub(r"(\\log |\\[a-z]+_\{[^{}]*\})\\,", r"\1 ", "".join(map(one, math))).strip()


def typeset_width(math: Math) -> float:
    """Returns the rough width of a typeset formula, in letters."""

    def one(symbol: Symbol) -> float:
        match symbol:
            case Script():
                return one(symbol.base) + 0.75 * max(typeset_width(symbol.below), typeset_width(symbol.above))
            case Fraction():
                return 0.5 + max(typeset_width(symbol.top), typeset_width(symbol.bottom))
            case Radical():
                return 2 + typeset_width(symbol.body)
            case Branches():
                return 12 + max(typeset_width(symbol.value), typeset_width(symbol.otherwise))
            case Matrix():
                return sum(2 + max(map(typeset_width, column)) for column in zip(*symbol.rows))
            case Big():
                return max(3, 0.75 * typeset_width(symbol.below))
            case Name() | Number():
                return len(symbol.text) * (1.4 if symbol.text.isupper() else 1.05)
        return 2.6 if isinstance(symbol, Operator) else {" ": 0.35, "   ": 4}.get(symbol.text, 0.9 * len(symbol.text))

    return sum(map(one, math))


def aligned(displays: Sequence[Display], is_pdf: bool, width: float) -> str:
    """Returns the rows of one environment. Markdown allows only one tag, so there the numbers are a column."""
    rows = []
    for display in displays:
        for at, line in enumerate(broken(display.math, typeset_width, width)):
            is_relation = isinstance(line[0], Operator) and line[0].text in RELATIONS
            rows.append(("&" if not at else r"&\quad {}" if is_relation else r"&\qquad {}") + formula(line, is_pdf))
        if display.number:
            rows[-1] += rf" \tag{{{display.number}}}" if is_pdf else f" && ({display.number})"
    return " \\\\\n".join(rows)


def runs(blocks: Iterable[Block]) -> Iterator[Block | tuple[Display, ...]]:
    """Yields the blocks, with formulas that follow one another in one tuple, to be set together."""
    for is_display, run in itertools.groupby(blocks, lambda block: isinstance(block, Display)):
        if is_display:
            yield tuple(block for block in run if isinstance(block, Display))
        else:
            yield from run


def sentence(parts: Sequence[str | Math], text: Callable[[str], str], math: Callable[[Math], str]) -> str:
    return "".join(text(part) if isinstance(part, str) else math(part) for part in parts)
