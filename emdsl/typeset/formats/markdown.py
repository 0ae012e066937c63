"""Markdown. GitHub takes formulas verbatim only inside backticks; notebooks know only dollars."""

import re
from collections.abc import Iterable, Sequence

from emdsl.errors import printable
from emdsl.typeset.formats import document
from emdsl.typeset.formats.tex import aligned, formula, runs, sentence
from emdsl.typeset.formulas.symbols import Math

WIDTH = 72  # of a formula, in letters


def as_markdown(blocks: Iterable[document.Block], for_notebook: bool = False) -> str:
    return "\n\n".join(filter(None, (_block(run, for_notebook) for run in runs(blocks)))) + "\n"


def _block(block: document.Block | list[document.Display], for_notebook: bool) -> str:
    def line(parts: Sequence[str | Math]) -> str:
        inline = "${}$" if for_notebook else "$`{}`$"
        return sentence(parts, escaped, lambda math: inline.format(formula(math, False)))

    match block:
        case list():
            body = f"\\begin{{aligned}}\n{aligned(block, False, WIDTH)}\n\\end{{aligned}}"
            return f"$$\n{body}\n$$" if for_notebook else f"```math\n{body}\n```"
        case document.Heading():
            return f"{'#' * block.level} {line(block.parts)}"
        case document.Paragraph() if block.lead:
            return f"**{block.lead}** {line(block.parts)}"
        case document.Paragraph():
            return re.sub(r"^(\d*)([-+.)=])", r"\1\\\2", line(block.parts))
        case document.Listing():
            fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", block.text))])
            return "\n".join([fence, *map(printable, block.text.expandtabs(4).splitlines()), fence])
        case document.Table():
            head, *rows = ([line([cell]) for cell in row] for row in block.rows)
            return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["--:"] * len(head), *rows))
        case document.Box():
            return f"---\n\n{as_markdown(block.blocks, for_notebook)}\n---"
    return ""


def escaped(words: str) -> str:
    plain = printable(words).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"([\\`*_\[\]#|~@!])", r"\\\1", plain).replace("$", "<span>$</span>")
