"""The story as one HTML file, with its script and its style inside."""

import json
from dataclasses import asdict
from html import escape
from pathlib import Path
from string import Template

from emdsl.fit.record import plain
from emdsl.teach.steps.story import Story
from emdsl.typeset.formats.page import math_style

NOTEBOOK_HEIGHT = 720  # pixels


def _shipped(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")


def whole(story: Story) -> str:
    # No label can end the element that holds it, since none has a "<" left.
    numbers = json.dumps(plain(asdict(story)), separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    script = _shipped("chart.js") + _shipped("page.js")
    return Template(_shipped("page.html")).substitute(
        title=escape(story.title), style=math_style() + _shipped("page.css"), story=numbers, script=script
    )


def framed(story: Story) -> str:
    """Returns the page in an iframe, where it shares no names, styles or keys with the notebook or another page."""
    style = f"width: 100%; height: {NOTEBOOK_HEIGHT}px; border: 1px solid #d9dee6; border-radius: 6px"
    source = escape(whole(story))
    return f'<iframe title="{escape(story.title)}" sandbox="allow-scripts" style="{style}" srcdoc="{source}"></iframe>'
