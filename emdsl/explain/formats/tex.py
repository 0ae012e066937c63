"""LaTeX for pdflatex, and Markdown with the same formulas."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence

from emdsl.errors import printable
from emdsl.explain.formats import document
from emdsl.explain.typesetting.letters import GREEK
from emdsl.explain.typesetting.symbols import (
    RELATIONS,
    Big,
    Fence,
    Fraction,
    Mark,
    Math,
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
    "ℓ": r"\ell ",
    "∞": r"\infty ",
}
SIGNS = {
    **{
        "−": "-",
        "←": r"\leftarrow ",
        "∝": r"\propto ",
        "∼": r"\sim ",
        "≥": r"\geq ",
        "∈": r"\in ",
        "≠": r"\neq ",
        "∘": r"\circ ",
        "|": r"\mid ",
    },
    **{
        " ": r"\,",
        "  ": r"\quad ",
        "   ": r"\qquad ",
        ", ": ",\\ ",
        "′": "'",
        "ᵀ": r"\top ",
        "…": r"\dots ",
        "·": r"\cdot ",
    },
    **{"∂": r"\partial ", "∑": r"\sum", "∏": r"\prod", "∫": r"\int "},
}
SPECIAL = (
    {c: f"\\{c}" for c in "#$%&_{}"} | {c: rf"\symbol{{{ord(c)}}}" for c in '\\^~<>|`"[]'} | {"-": "-{}", "*": "{*}"}
)
PREAMBLE = r"""\documentclass[11pt]{article}
\usepackage[T1]{fontenc}
\usepackage[margin=2.4cm]{geometry}
\usepackage{amsmath}
\IfFileExists{lmodern.sty}{\usepackage{lmodern}}{}
\setlength{\parindent}{0pt}
\setlength{\parskip}{0.6em}
\setlength{\fboxsep}{10pt}
\setlength{\emergencystretch}{3em}
\allowdisplaybreaks
\begin{document}"""


def escaped(text: str) -> str:
    """pdflatex has Latin letters, and Greek ones in formulas. Any other is shown by its code."""

    def character(c: str) -> str:
        if c.isascii() or "À" <= c <= "ÿ" and c.isalpha():
            return SPECIAL.get(c, c)
        return f"${COMMANDS[c]}$" if c in COMMANDS else {"–": "--", "—": "---", "’": "'"}.get(c, f"(U+{ord(c):04X})")

    return "".join(map(character, printable(unicodedata.normalize("NFC", text))))


def _name(name: Name, is_pdf: bool) -> str:
    text = name.text
    if text in COMMANDS:
        code = rf"\boldsymbol{{{COMMANDS[text]}}}" if name.style == "bold" else COMMANDS[text]
    elif not text.isascii():
        code = (
            rf"\textit{{{escaped(text)}}}" if is_pdf else r"\_".join(rf"\textit{{{part}}}" for part in text.split("_"))
        )
    elif text in ("log", "exp", "sin", "cos"):
        code = f"\\{text} "
    elif name.style == "italic" and len(text) == 1 and text != "_":
        code = text
    else:
        font = {"bold": "mathbf", "upright": "mathrm", "italic": "mathit"}[name.style]
        code = f"\\{font}{{{text.replace('_', chr(92) + '_').replace(' ', chr(92) + ' ')}}}"
    return f"\\{name.accent}{{{code}}}" if name.accent else code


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
                return base + "".join(
                    f"{sign}{{{part(own, True)}}}" for sign, own in (("_", symbol.below), ("^", symbol.above)) if own
                )
            case Fraction():
                if is_small and len(symbol.top) == len(symbol.bottom) == 1:
                    return f"{part(symbol.top)}/{part(symbol.bottom)}"
                return rf"\frac{{{part(symbol.top)}}}{{{part(symbol.bottom)}}}"
            case Radical():
                return rf"\sqrt{{{part(symbol.body)}}}"
            case Big():
                return SIGNS[symbol.text] + (f"_{{{part(symbol.below, True)}}}" if symbol.below else "")
            case Mark("′"):
                return "{}'"
        code = SIGNS.get(symbol.text, symbol.text)
        return f" {code.strip()} " if isinstance(symbol, Operator) else f"{{{code}}}" if symbol.text == "=" else code

    return re.sub(r"(\\log |\\[a-z]+_\{[^{}]*\})\\,", r"\1 ", "".join(map(one, math))).strip()


def typeset_width(math: Math) -> float:
    """Roughly, in letters."""

    def one(symbol: Symbol) -> float:
        match symbol:
            case Script():
                return one(symbol.base) + 0.75 * max(typeset_width(symbol.below), typeset_width(symbol.above))
            case Fraction():
                return 0.5 + max(typeset_width(symbol.top), typeset_width(symbol.bottom))
            case Radical():
                return 2 + typeset_width(symbol.body)
            case Big():
                return 3
            case Name() | Number():
                return len(symbol.text) * (1.4 if symbol.text.isupper() else 1.05)
        return 2.6 if isinstance(symbol, Operator) else {" ": 0.35, "   ": 4}.get(symbol.text, 0.9 * len(symbol.text))

    return sum(map(one, math))


def _displayed(displays: Sequence[document.Display], is_pdf: bool, width: float) -> str:
    rows = []
    for display in displays:
        for at, line in enumerate(broken(display.math, typeset_width, width)):
            is_relation = isinstance(line[0], Operator) and line[0].text in RELATIONS
            rows.append(("&" if not at else r"&\quad {}" if is_relation else r"&\qquad {}") + formula(line, is_pdf))
    return " \\\\\n".join(rows)


def _runs(blocks: Iterable[document.Block]) -> list[list[document.Block]]:
    """Formulas that follow one another are set together."""
    runs: list[list] = []
    for block in blocks:
        if runs and isinstance(block, document.Display) and isinstance(runs[-1][0], document.Display):
            runs[-1].append(block)
        elif not isinstance(block, document.Drawing):
            runs.append([block])
    return runs


def _sentence(parts: Sequence[str | Math], text: Callable[[str], str], math: Callable[[Math], str]) -> str:
    return "".join(text(part) if isinstance(part, str) else math(part) for part in parts)


def _latex(blocks: Iterable[document.Block], width: float) -> str:
    out = []
    for run in _runs(blocks):
        block = run[0]
        if isinstance(block, document.Heading | document.Paragraph):
            line = _sentence(block.parts, escaped, lambda math: f"${formula(math, True)}$")
            command = (
                {1: r"\LARGE\bfseries ", 2: r"\section*{", 3: r"\subsection*{"}[block.level]
                if isinstance(block, document.Heading)
                else ""
            )
            out.append(
                "\n"
                + (f"{{{command}{line}\\par}}" if "LARGE" in command else f"{command}{line}}}" if command else line)
            )
        elif isinstance(block, document.Display):
            out.append(f"\\begin{{align*}}\n{_displayed(run, True, width)}\n\\end{{align*}}")  # type: ignore[arg-type]
        elif isinstance(block, document.Listing):
            lines = [r"\mbox{}" + escaped(line).replace(" ", r"\ ") for line in block.text.expandtabs(4).splitlines()]
            out.append("\n\\begin{quote}\\ttfamily\\small\\raggedright\n" + "\\\\\n".join(lines) + "\n\\end{quote}")
        elif isinstance(block, document.Box):
            inside = _latex(block.blocks, width - 4)
            opening = r"\fbox{\begin{minipage}{\dimexpr\linewidth-22pt}\setlength{\parskip}{0.6em}"
            framed = opening + inside + "\n\\end{minipage}}"
            out.append(
                "\n" + (framed if inside.count("\n") < 36 else f"\\hrule\n{inside}\n\\hrule")
            )  # a box cannot run over a page
    return "\n".join(out)


def as_latex(blocks: Iterable[document.Block]) -> str:
    return f"{PREAMBLE}\n{_latex(blocks, 74)}\n\n\\end{{document}}\n"


def as_markdown(blocks: Iterable[document.Block], for_notebook: bool = False) -> str:
    """GitHub takes formulas verbatim only inside backticks; notebooks know only dollars."""

    def text(words: str) -> str:
        plain = re.sub(
            r"([\\`*_\[\]#|~@!])",
            r"\\\1",
            printable(words).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;"),
        )
        return plain.replace("$", "<span>$</span>")

    def inline(math: Math) -> str:
        return f"${formula(math, False)}$" if for_notebook else f"$`{formula(math, False)}`$"

    out = []
    for run in _runs(blocks):
        block = run[0]
        if isinstance(block, document.Heading | document.Paragraph):
            line = _sentence(block.parts, text, inline)
            out.append(
                f"{'#' * block.level} {line}"
                if isinstance(block, document.Heading)
                else re.sub(r"^(\d*)([-+.)=])", r"\1\\\2", line)
            )
        elif isinstance(block, document.Display):
            body = f"\\begin{{aligned}}\n{_displayed(run, False, 72)}\n\\end{{aligned}}"  # type: ignore[arg-type]
            out.append(f"$$\n{body}\n$$" if for_notebook else f"```math\n{body}\n```")
        elif isinstance(block, document.Listing):
            fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", block.text))])
            out.append("\n".join([fence, *map(printable, block.text.expandtabs(4).splitlines()), fence]))
        elif isinstance(block, document.Box):
            out += ["---", as_markdown(block.blocks, for_notebook).rstrip(), "---"]
    return "\n\n".join(out) + "\n"
