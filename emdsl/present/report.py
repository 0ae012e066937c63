"""One page with the estimates, the pictures and the derivation."""

import base64
import io
from collections.abc import Mapping, Sequence

from emdsl.present.plots import WIDTH, Panel, drawing
from emdsl.typeset.blocks import Block
from emdsl.typeset.document import Document
from emdsl.typeset.formats import page


def _picture(panel: Panel) -> str:
    with drawing():
        from matplotlib.figure import Figure

        figure, image = Figure((WIDTH, panel.height), layout="constrained"), io.BytesIO()
        panel.draw(figure)
        figure.savefig(image, format="png", dpi=160, metadata={"Software": None})
    source, title = base64.b64encode(image.getvalue()).decode(), page.text(panel.title)
    return f'<h3>{title}</h3>\n<figure><img alt="{title}" src="data:image/png;base64,{source}"></figure>'


def report(name: str, sections: Mapping[str, Sequence[Document | Panel]], lesson: Sequence[Block] = ()) -> str:
    """Sections with nothing in them are left out."""
    parts = [f"<h1>{page.text(name)}</h1>"]
    for title, own in sections.items():
        parts += [f"<h2>{page.text(title)}</h2>"] if own else []
        parts += [_picture(part) if isinstance(part, Panel) else part._repr_html_() for part in own]
    return page.page(f"{name}: report", "\n".join([*parts, page.fragment(list(lesson), deeper=1)]))
