"""One page with the estimates, the pictures and the derivation."""

import base64
import io

from emdsl.explain.formats import page
from emdsl.explain.formats.document import Block
from emdsl.results.plots import WIDTH, Panel, drawing
from emdsl.results.tables import Screen


def _picture(panel: Panel) -> str:
    with drawing():
        from matplotlib.figure import Figure

        figure, image = Figure((WIDTH, panel.height), layout="constrained"), io.BytesIO()
        panel.draw(figure)
        figure.savefig(image, format="png", dpi=160, metadata={"Software": None})
    source, title = base64.b64encode(image.getvalue()).decode(), page.text(panel.title)
    return f'<h3>{title}</h3>\n<figure><img alt="{title}" src="data:image/png;base64,{source}"></figure>'


def report(name: str, summary: Screen, comparison: Screen | None, panels: list[Panel], lesson: list[Block]) -> str:
    sections = [f"<h1>{page.text(name)}</h1>", "<h2>Estimates</h2>", summary._repr_html_()]
    sections += ["<h2>The fits that were compared</h2>", comparison._repr_html_()] if comparison else []
    sections += ["<h2>Pictures</h2>", *map(_picture, panels), page.fragment(lesson, deeper=1)]
    return page.page(f"{name}: report", "\n".join(sections))
