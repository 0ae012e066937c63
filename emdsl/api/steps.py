"""Plain EM, iteration by iteration."""

import os

from emdsl.files import check_no_input, write_text
from emdsl.teach.steps import page
from emdsl.teach.steps.story import Story


class Steps:
    """Made by `Model.steps`. It shows itself in a notebook."""

    def __init__(self, story: Story, inputs: list[str]) -> None:
        self._story, self._warnings, self._inputs = story, story.warnings, inputs

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one HTML page, which needs no network."""
        check_no_input(path, self._inputs)
        write_text(path, page.whole(self._story))

    def __repr__(self) -> str:
        return f"<{self._story.title}. {self._story.runs[0].ending} To see the steps, call save('steps.html').>"

    def _repr_html_(self) -> str:
        return page.framed(self._story)
