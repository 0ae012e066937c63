"""A document for pdflatex."""

import re
from collections.abc import Iterable, Sequence

from emdsl.typeset.blocks import Block, Box, Display, Drawing, Heading, Listing, Paragraph, Table
from emdsl.typeset.formats.drawing import as_tikz
from emdsl.typeset.formats.tex import aligned, escaped, formula, runs, sentence
from emdsl.typeset.formulas.symbols import Math

PREAMBLE = r"""\documentclass[11pt]{article}
\usepackage[T1]{fontenc}
\usepackage[margin=2.4cm]{geometry}
\usepackage{amsmath}
\usepackage{tikz}
\IfFileExists{lmodern.sty}{\usepackage{lmodern}}{}
\setlength{\parindent}{0pt}
\setlength{\parskip}{0.6em}
\setlength{\fboxsep}{10pt}
\setlength{\emergencystretch}{3em}
\allowdisplaybreaks
\makeatletter\@beginparpenalty=10000\makeatother % a table stays with the words that lead to it
\begin{document}"""
HEADINGS = {1: r"{\LARGE\bfseries %s\par}", 2: r"\section*{%s}", 3: r"\subsection*{%s}"}
WIDTH = 72  # of a formula, in letters
# A frame cannot run over a page, so TeX measures the box, and sets a tall one between two rules.
BOX = r"""
\setbox0=\vbox{\advance\hsize-22pt \linewidth=\hsize %s\par}
\ifdim\ht0<0.6\textheight \fbox{\box0}\else \hrule\nobreak\medskip\unvbox0\nobreak\medskip\hrule\fi"""


def with_preamble(body: str) -> str:
    return f"{PREAMBLE}\n\n{body}\n\\end{{document}}\n"


def fragment(blocks: Iterable[Block]) -> str:
    return _body(blocks, WIDTH).removeprefix("\n") + "\n"


def _body(blocks: Iterable[Block], width: float) -> str:
    return "\n".join(_block(run, width) for run in runs(blocks))


def _block(block: Block | tuple[Display, ...], width: float) -> str:
    match block:
        case tuple():
            return _within("align*", aligned(block, True, width))
        case Heading():
            return "\n" + HEADINGS[block.level] % _line(block.parts)
        case Paragraph():
            return "\n" + (f"\\textbf{{{block.lead}}} " if block.lead else "") + _line(block.parts)
        case list():
            return "\n" + "\n\n".join(_plain(line.strip()) for line in block)
        case Listing():
            lines = [r"\mbox{}" + escaped(line).replace(" ", r"\ ") for line in block.text.expandtabs(4).splitlines()]
            return "\n" + _within("quote", "\\ttfamily\\small\\raggedright\n" + "\\\\\n".join(lines))
        case Table():
            return "\n" + _table(block.compact())
        case Drawing():
            picture = as_tikz(block, lambda label: formula(label, True))
            return "\n" + _within("center", f"{picture}\\\\*[1ex]\n{{\\small {block.caption}}}")
        case Box():
            return BOX % _body(block.blocks, width - 4)
    return "\n\\clearpage"


def _line(parts: Sequence[str | Math]) -> str:
    return sentence(parts, escaped, lambda math: f"${formula(math, True)}$")


def _within(environment: str, body: str) -> str:
    return f"\\begin{{{environment}}}\n{body}\n\\end{{{environment}}}"


def _plain(words: str) -> str:
    """Returns escaped text, in which minus signs, and signs that a text font may lack, are set as formulas."""
    pieces = re.split(r"([<>|²]|(?<![^ (])-(?=\d))", words)
    return "".join(f"${piece.replace('²', '^2')}$" if at % 2 else escaped(piece) for at, piece in enumerate(pieces))


def _table(table: Table) -> str:
    header, *rows = (
        " & ".join(_plain(cell) if isinstance(cell, str) else _line([cell]) for cell in row)
        for row in (table.header, *table.rows)
    )
    opening = rf"\begin{{tabular}}{{{('l' * table.labels).ljust(len(table.header), 'r')}}}"
    if table.has_formulas:
        return _within("center", "\n".join([opening, rf"{header}\\\hline", "\\\\\n".join(rows), r"\end{tabular}"]))
    top = [rf"{header} \\", r"\hline"] if any(table.header) else []
    return "\n".join([opening, r"\hline", *top, *(rf"{row} \\" for row in rows), r"\hline", r"\end{tabular}"])
