"""A whole document for pdflatex."""

from collections.abc import Iterable, Sequence

from emdsl.typeset.formats import document
from emdsl.typeset.formats.drawing import as_tikz
from emdsl.typeset.formats.tex import aligned, escaped, formula, runs, sentence
from emdsl.typeset.formulas.symbols import Math

PREAMBLE = r"""\documentclass[11pt]{article}
\usepackage[T1]{fontenc}
\usepackage[margin=2.4cm]{geometry}
\usepackage{amsmath}
\usepackage{tikz}
\IfFileExists{upgreek.sty}{\usepackage{upgreek}\let\varpi\uppi}{}
\IfFileExists{lmodern.sty}{\usepackage{lmodern}}{}
\setlength{\parindent}{0pt}
\setlength{\parskip}{0.6em}
\setlength{\fboxsep}{10pt}
\setlength{\emergencystretch}{3em}
\allowdisplaybreaks
\begin{document}"""
HEADINGS = {1: r"{\LARGE\bfseries %s\par}", 2: r"\section*{%s}", 3: r"\subsection*{%s}"}
WIDTH = 72  # of a formula, in letters
LONGEST_BOX = 36  # lines; a box cannot run over a page


def as_latex(blocks: Iterable[document.Block]) -> str:
    return f"{PREAMBLE}\n{_body(blocks, WIDTH)}\n\n\\end{{document}}\n"


def _body(blocks: Iterable[document.Block], width: float) -> str:
    return "\n".join(_block(run, width) for run in runs(blocks))


def _block(block: document.Block | list[document.Display], width: float) -> str:
    match block:
        case list():
            return _within("align*", aligned(block, True, width))
        case document.Heading():
            return "\n" + HEADINGS[block.level] % _line(block.parts)
        case document.Paragraph():
            return "\n" + (f"\\textbf{{{block.lead}}} " if block.lead else "") + _line(block.parts)
        case document.Listing():
            lines = [r"\mbox{}" + escaped(line).replace(" ", r"\ ") for line in block.text.expandtabs(4).splitlines()]
            return "\n" + _within("quote", "\\ttfamily\\small\\raggedright\n" + "\\\\\n".join(lines))
        case document.Table():
            return "\n" + _within("center", _table(block))
        case document.Drawing():
            picture = as_tikz(block, lambda label: formula(label, True))
            return "\n" + _within("center", f"{picture}\\\\*[1ex]\n{{\\small {block.caption}}}")
        case document.Box():
            inside = _body(block.blocks, width - 4)
            opening = r"\fbox{\begin{minipage}{\dimexpr\linewidth-22pt}\setlength{\parskip}{0.6em}"
            is_short = inside.count("\n") < LONGEST_BOX
            return f"\n{opening}{inside}\n\\end{{minipage}}}}" if is_short else f"\n\\hrule\n{inside}\n\\hrule"
    return "\n\\clearpage"


def _line(parts: Sequence[str | Math]) -> str:
    return sentence(parts, escaped, lambda math: f"${formula(math, True)}$")


def _within(environment: str, body: str) -> str:
    return f"\\begin{{{environment}}}\n{body}\n\\end{{{environment}}}"


def _table(table: document.Table) -> str:
    head, *rows = (" & ".join(_line([cell]) for cell in row) for row in table.rows)
    body = "\\\\\n".join(rows)
    return f"\\begin{{tabular}}{{{'r' * len(table.rows[0])}}}\n{head}\\\\\\hline\n{body}\n\\end{{tabular}}"
