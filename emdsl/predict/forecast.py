"""Steps with nothing observed, added to the end of each series. Their posterior is the forecast."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from emdsl.data.groups.grouping import codes_of, has_group
from emdsl.data.output.parts import Part
from emdsl.data.tables import cells
from emdsl.errors import UsageError, listing
from emdsl.language.model.ir import Model
from emdsl.rows.blocks import Block
from emdsl.rows.handling import joined, take

STEP = "ahead"  # the name of the column that counts them
MAX_STEPS = 10_000_000  # over all series


def check(model: Model, ahead: int) -> None:
    if not isinstance(ahead, int | np.integer) or ahead < 0:
        raise UsageError("ahead must be a whole number, 0 or more")
    if ahead and (cause := obstacle(model)):
        raise UsageError(cause)


def obstacle(model: Model) -> str:
    """Says why the model cannot be continued, if it cannot."""
    if not model.is_series:
        return "only a series can be continued, and this model has no Markov chain and no previous"
    holders = dict(model.nesting).get(model.series or "", ())
    passed = [grouping.name for grouping in model.groupings if grouping.name not in (model.series, *holders)]
    if covariates := [*(variable.name for variable in model.covariates), *passed]:
        return (
            f"a forecast needs the future of {listing(covariates)}. "
            "Add rows that have it, leave their outcomes empty, and predict with --fitted."
        )
    for chain in (latent for latent in model.latents if latent.is_chain):
        if needed := [
            outcome.name for outcome in model.observed if any(ref.array == outcome.array for ref in chain.lagged)
        ]:
            return f"there is no forecast, since the moves of {chain.name} need the future of {listing(needed)}"
    return ""


def continued(model: Model, rows: Block, ahead: int) -> tuple[Block, np.ndarray]:
    """Returns the rows with the added steps last, and for each of those steps a row of its series."""
    if not ahead:
        return rows, np.empty(0, int)
    named = np.flatnonzero(has_group(rows))
    openings = (
        named[:1]
        if model.series is None
        else np.sort(named[np.unique(codes_of(model, take(rows, named))[model.series], return_index=True)[1]])
    )
    if len(openings) * ahead > MAX_STEPS:
        raise UsageError(f"a forecast is limited to {MAX_STEPS:,} steps over all series")
    events = [variable.name for variable in model.events]
    later = take(rows, like := np.repeat(openings, ahead))
    blank = {name: np.full(column.shape, 1.0 if name in events else np.nan) for name, column in later.cells.items()}
    return joined([rows, replace(later, cells=blank)]), like


def steps(count: int, added: int, ahead: int) -> np.ndarray:
    """Returns how far ahead each row lies, where the last ones were added. The table's own rows get 0."""
    return np.r_[np.zeros(count - added, int), np.arange(added) % max(ahead, 1) + 1]


def blank_rows(parts: list[Part], like: np.ndarray, groups: list[int] | None, times: Mapping[int, list[Any]]) -> Part:
    """Returns the input's columns for the added steps: empty, but for those of the groups and the times."""
    blank = Part()
    for position, (name, column) in enumerate(parts[0].items()):
        if position in times:
            blank[name] = cells.with_values(cells.taken(column, 0 * like), like >= 0, times[position])
        elif position in (groups or ()):
            labels = [cell for part in parts for cell in cells.values_of(part[name])]
            blank[name] = np.fromiter((labels[row] for row in like), object, len(like))
        else:
            is_number = cells.is_numeric(column) or str(getattr(column, "type", "")).startswith(
                ("int", "double", "float")
            )
            empty = "" if name in parts[0].from_text else None
            blank[name] = np.full(len(like), np.nan) if is_number else np.full(len(like), empty, object)
    blank.from_text = parts[0].from_text
    return blank
