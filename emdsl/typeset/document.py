"""Documents as the Python API returns them, and the choice of a format."""

from collections.abc import Iterable, Sequence

from emdsl.errors import UsageError, listing, quote
from emdsl.typeset.blocks import Block
from emdsl.typeset.formats import latex, markdown, page, text

RENDERERS = {"text": text.as_text, "markdown": markdown.as_markdown, "latex": latex.fragment}


class Document:
    """Paragraphs and tables, which print as text and show themselves in a notebook."""

    def __init__(self, blocks: Iterable[Block]) -> None:
        self.blocks = [block for block in blocks if block]

    def __repr__(self) -> str:
        return self.render().removesuffix("\n")

    def render(self, format: str = "text") -> str:
        """Returns the document as "text", "markdown" or "latex", for pasting into another."""
        check_format(format, list(RENDERERS))
        return RENDERERS[format](self.blocks)

    def _repr_html_(self) -> str:
        return page.fragment(self.blocks)


class Summarised:
    """A result that prints, and shows itself in a notebook, as its summary."""

    def summary(self) -> Document:
        raise NotImplementedError

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def standalone(title: str, blocks: Sequence[Block], format: str) -> str:
    """Returns the text of a whole file, with the preamble that LaTeX or HTML needs."""
    check_format(format, [*RENDERERS, "html"])
    if format == "html":
        return page.page(title, page.fragment(blocks))
    body = RENDERERS[format](blocks)
    return latex.with_preamble(body) if format == "latex" else body


def check_format(format: str, formats: Sequence[str]) -> None:
    if format not in formats:
        raise UsageError(f"there is no format {quote(format)}. The formats are {listing(formats)}.")


def shown_p(p: float) -> str:
    return "<0.0001" if p < 1e-4 else f"{p:.4f}"


def p_is(p: float) -> str:
    return "p < 0.0001" if p < 1e-4 else f"p = {p:.4f}"
