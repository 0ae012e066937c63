"""HTML with MathML, which needs no script and no network."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

from emdsl.errors import printable
from emdsl.typeset.blocks import Block, Box, Display, Drawing, Heading, Listing, NewPage, Paragraph, Table
from emdsl.typeset.formats.drawing import as_svg
from emdsl.typeset.formats.tex import sentence, typeset_width
from emdsl.typeset.formats.text import written
from emdsl.typeset.formulas.symbols import (
    GAP,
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
    word,
)

STYLE = """
body { max-width: 52rem; margin: 2rem auto; padding: 0 1rem; font: 17px/1.5 Georgia, serif }
h1, h2, h3 { line-height: 1.2 } h2 { margin-top: 2.2rem; border-bottom: 1px solid #ddd; padding-bottom: .2rem }
p { overflow: auto hidden; padding: .2em 0; margin: .8em 0 }
.box { border: 1.5px solid #333; border-radius: 4px; padding: .2rem 1.2rem }
pre { background: #f5f5f7; padding: .8rem 1rem; overflow-x: auto; font-size: 14px }
svg, img { max-width: 100%; height: auto }
figure { margin: 1rem 0; text-align: center } figcaption { font-size: 14px; color: #555 }
table { border-collapse: collapse; margin: .8rem 0; font: 14px/1.4 system-ui, sans-serif }
td { font-variant-numeric: tabular-nums }
th, td { padding: .2rem .7rem; text-align: right; border-bottom: 1px solid #e4e4e8 } th:first-child { text-align: left }
@media (max-width: 40rem) { .formula { margin-left: 0 } .box { padding: .2rem .6rem } }
"""
# The gradients put a shadow on each side of a formula or a table where there is more to scroll to.
MATH_STYLE = """
math { font-family: "emdsl math", math; font-size: 1.1em; -webkit-text-stroke: .012em } .bold { font-weight: bold }
mtd { text-align: left; text-align: -webkit-left; padding: .1em .8em .1em .1em }
.equation { display: flex; gap: 1em; align-items: center; justify-content: space-between }
.formula { margin: .2em 0 .2em 2em; padding: .35em .1em } .formula .more { margin: .3em 0 0 2em }
.formula > div { width: max-content }
.formula, .wide { overflow: auto hidden; background:
  linear-gradient(white, white) left / 1em 100% no-repeat local,
  linear-gradient(white, white) right / 1em 100% no-repeat local,
  radial-gradient(farthest-side at left, #0006, #0000) left 1px top / .7em 100% no-repeat,
  radial-gradient(farthest-side at right, #0006, #0000) right 1px top / .7em 100% no-repeat }
"""
FONT_CREDIT = (
    "A subset of Latin Modern Math, (c) B. Jackowski, P. Strzelczyk and P. Pianowski, under the GUST Font License. "
    "The original is at gust.org.pl/projects/e-foundry/lm-math."
)
ACCENTS = {"bar": "¯", "hat": "^", "tilde": "~"}
SPACES = {1: 0.2, 2: 1, 3: 2}  # ems, for so many blanks


def text(words: object) -> str:
    return escape(printable(str(words)))


def math_style(has_formulas: bool = True) -> str:
    """Returns the style of formulas, with their font. Brackets stretch only in a font that is made for mathematics."""
    if not has_formulas:
        return MATH_STYLE
    font = b64encode(Path(__file__).with_name("math.woff2").read_bytes()).decode()
    face = f'@font-face {{ font-family: "emdsl math"; src: url(data:font/woff2;base64,{font}) }}'
    return f"/* {FONT_CREDIT} */\n{face}{MATH_STYLE}"


def _symbol(symbol: Symbol, is_small: bool) -> str:
    match symbol:
        case Name():
            return _name(symbol)
        case Number():
            return f"<mn>{symbol.text}</mn>"
        case Operator():
            space = "0" if is_small else "0.28em"
            return f'<mo form="infix" stretchy="false" lspace="{space}" rspace="{space}">{escape(symbol.text)}</mo>'
        case Fence():
            tall = symbol.is_tall and not is_small
            size = 'stretchy="true" symmetric="true" minsize="1.9em" maxsize="1.9em"' if tall else 'stretchy="false"'
            return f'<mo lspace="0" rspace="0" {size}>{symbol.text}</mo>'
        case Script():
            return _script(symbol, is_small)
        case Fraction():
            if is_small and len(symbol.top) == len(symbol.bottom) == 1:
                return _row((*symbol.top, Mark("/"), *symbol.bottom), True)
            return f"<mfrac>{_row(symbol.top, is_small)}{_row(symbol.bottom, is_small)}</mfrac>"
        case Radical():
            return f"<msqrt>{_row(symbol.body, is_small)}</msqrt>"
        case Branches():
            rows = ((symbol.value, (*word("if"), GAP, *symbol.condition)), (symbol.otherwise, word("otherwise")))
            return _between("{", rows, "")
        case Matrix():
            return _between("(", symbol.rows, ")")
        case Big():
            sign = f'<mo lspace="0" rspace="0">{symbol.text}</mo>'
            return f"<munder>{sign}{_row(symbol.below, True)}</munder>" if symbol.below else sign
    return _mark(symbol)


def _between(left: str, rows: Iterable[Iterable[Math]], right: str) -> str:
    lines = ("".join(f"<mtd>{_row(cell)}</mtd>" for cell in row) for row in rows)
    table = f"<mtable displaystyle=true><mtr>{'</mtr><mtr>'.join(lines)}</mtr></mtable>"
    return f"<mrow><mo>{left}</mo>{table}<mo>{right}</mo></mrow>"


def _name(name: Name) -> str:
    # MathML slants a single letter by itself, and nothing longer.
    attributes = "" if name.style == "italic" and len(name.text) <= 1 else " mathvariant=normal"
    if name.style == "bold":
        attributes += ' class="bold"'
    elif name.style == "italic" and len(name.text) > 1:
        attributes += ' style="font-style:italic"'
    code = f"<mi{attributes}>{text(name.text).replace(' ', '&nbsp;')}</mi>"
    if name.accent:
        return f'<mover accent="true">{code}<mo stretchy="false">{ACCENTS[name.accent]}</mo></mover>'
    return code


def _script(script: Script, is_small: bool) -> str:
    base = _symbol(script.base, is_small)
    if isinstance(script.base, Fence):  # alone under a script, a bracket would not grow
        base = f"<mrow><mi></mi>{base}</mrow>"
    scripts = {kind: _row(math, True) for kind, math in (("sub", script.below), ("sup", script.above)) if math}
    tag = "m" + "".join(scripts)
    return f"<{tag}>{base}{''.join(scripts.values())}</{tag}>" if scripts else base


def _mark(mark: Mark) -> str:
    if mark.text.isspace():
        return f'<mspace width="{SPACES[len(mark.text)]}em"></mspace>'
    after = 0.3 if mark.text.endswith(" ") else 0.0
    before = after if mark.text.startswith(" ") else 0
    return f'<mo stretchy="false" lspace="{before}em" rspace="{after}em">{mark.text.strip().replace("ᵀ", "⊤")}</mo>'


def _row(math: Math, is_small: bool = False) -> str:
    return f"<mrow>{''.join(_symbol(symbol, is_small) for symbol in math)}</mrow>"


def _sentence(parts: Sequence[str | Math]) -> str:
    return sentence(parts, text, lambda math: f"<math>{_row(math)}</math>")


def _table(table: Table) -> str:
    def line(row: Sequence[str | Math], tag: str) -> str:
        styles = (" style=text-align:left" if at < table.labels else "" for at in range(len(row)))
        cells = (f"<{tag}{style}>{_sentence([cell])}</{tag}>" for style, cell in zip(styles, row))
        return f"<tr>{''.join(cells)}</tr>"

    if table.has_formulas:
        header = f"<thead>{line(table.header, 'td')}</thead>"
    else:
        header = line(table.header, "th") if any(table.header) else ""
    return f'<div class="wide"><table>{header}{"".join(line(row, "td") for row in table.rows)}</table></div>'


def fragment(blocks: Iterable[Block], deeper: int = 0, width: int = 70) -> str:
    """Returns the blocks with their headings so many levels deeper, and formulas in lines of so many letters."""
    out = []
    for block in blocks:
        match block:
            case Heading():
                out.append(f"<h{block.level + deeper}>{_sentence(block.parts)}</h{block.level + deeper}>")
            case Paragraph():
                lead = f"<strong>{block.lead}</strong> " if block.lead else ""
                out.append(f"<p>{lead}{_sentence(block.parts)}</p>")
            case list():
                out.append(f"<p>{'<br>'.join(map(text, block))}</p>")
            case Display():
                rows = map(_row, broken(block.math, typeset_width, width))
                body = '</div><div class="more">'.join(f'<math displaystyle="true">{row}</math>' for row in rows)
                tag = f"<span>({block.number})</span>" if block.number else ""
                out.append(f'<div class="equation"><div class="formula"><div>{body}</div></div>{tag}</div>')
            case Table():
                out.append(_table(block))
            case NewPage():
                out.append('<div style="break-before: page"></div>')
            case Listing():
                out.append("<pre>" + "\n".join(map(text, block.text.expandtabs(4).splitlines())) + "</pre>")
            case Drawing():
                svg = as_svg(block, lambda label: text(written(label)))
                out.append(f"<figure>{svg}<figcaption>{block.caption}</figcaption></figure>")
            case Box():
                out.append(f'<div class="box">\n{fragment(block.blocks)}\n</div>')
    return "\n".join(out)


def page(title: str, body: str) -> str:
    head = f'<meta charset="utf-8">\n<meta name="viewport" content="width=device-width">\n<title>{text(title)}</title>'
    head += f"\n<style>{math_style('<math' in body)}{STYLE}</style>"
    return f'<!DOCTYPE html>\n<html lang="en">\n<head>\n{head}\n</head>\n<body>\n{body}\n</body>\n</html>\n'
