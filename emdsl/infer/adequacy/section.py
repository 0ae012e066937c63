"""One table of a diagnosis, as numbers and as it is shown."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from emdsl.present.charts import Panel
from emdsl.typeset.blocks import Table


@dataclass(frozen=True, kw_only=True)
class Section:
    key: str
    rows: list[dict[str, Any]]  # text names a row, and the rest are its figures
    parts: Sequence[Table | list[str]]
    panels: Sequence[Panel] = ()
