"""Markdown. GitHub takes formulas verbatim only inside backticks; notebooks know only dollars."""

import re
from collections.abc import Iterable, Sequence

from emdsl.errors import printable
from emdsl.typeset.blocks import Block, Box, Display, Heading, Listing, Paragraph, Table
from emdsl.typeset.formats.tex import aligned, formula, runs, sentence
from emdsl.typeset.formulas.symbols import Math

WIDTH = 72  # of a formula, in letters


def as_markdown(blocks: Iterable[Block], for_notebook: bool = False) -> str:
    return "\n\n".join(filter(None, (_block(run, for_notebook) for run in runs(blocks)))) + "\n"


def _block(block: Block | tuple[Display, ...], for_notebook: bool) -> str:
    def line(parts: Sequence[str | Math]) -> str:
        inline = "${}$" if for_notebook else "$`{}`$"
        return sentence(parts, escaped, lambda math: inline.format(formula(math, False)))

    match block:
        case tuple():
            body = f"\\begin{{aligned}}\n{aligned(block, False, WIDTH)}\n\\end{{aligned}}"
            return f"$$\n{body}\n$$" if for_notebook else f"```math\n{body}\n```"
        case Heading():
            return f"{'#' * block.level} {line(block.parts)}"
        case Paragraph() if block.lead:
            return f"**{block.lead}** {line(block.parts)}"
        case Paragraph():
            return re.sub(r"^(\d*)([-+.)=])", r"\1\\\2", line(block.parts))
        case list():
            return "\n\n".join(escaped(words.strip()) for words in block)
        case Listing():
            fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", block.text))])
            return "\n".join([fence, *map(printable, block.text.expandtabs(4).splitlines()), fence])
        case Table():
            table = block.compact()
            header, *rows = ([line([cell]) for cell in row] for row in (table.header, *table.rows))
            rule = [":--" if at < table.labels else "--:" for at in range(len(header))]
            return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
        case Box():
            return f"---\n\n{as_markdown(block.blocks, for_notebook)}\n---"
    return ""


def escaped(words: str) -> str:
    plain = printable(words).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"([\\`*_\[\]#|~@!])", r"\\\1", plain).replace("$", "<span>$</span>")
