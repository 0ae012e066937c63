"""One page with the estimates, the pictures and the derivation."""

import base64
from collections.abc import Mapping, Sequence

from emdsl.present.charts import Panel
from emdsl.present.plots import as_image
from emdsl.typeset.blocks import Block
from emdsl.typeset.document import Document
from emdsl.typeset.formats import page


def _picture(panel: Panel) -> str:
    source, title = base64.b64encode(as_image(panel)).decode(), page.text(panel.title)
    return f'<h3>{title}</h3>\n<figure><img alt="{title}" src="data:image/png;base64,{source}"></figure>'


def report(name: str, sections: Mapping[str, Sequence[Document | Panel]], lesson: Sequence[Block] = ()) -> str:
    """Returns the HTML. Sections with nothing in them are left out."""
    parts = [f"<h1>{page.text(name)}</h1>"]
    for title, contents in sections.items():
        parts += [f"<h2>{page.text(title)}</h2>"] if contents else []
        parts += [_picture(part) if isinstance(part, Panel) else part._repr_html_() for part in contents]
    return page.page(f"{name}: report", "\n".join([*parts, page.fragment(list(lesson), deeper=1)]))
