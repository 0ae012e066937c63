"""Which groups of a table keep what a fit learnt of them."""

from collections.abc import Collection, Iterator

import numpy as np

from emdsl.algebra.symbols import TABLE
from emdsl.data.groups.grouping import is_observed, labels_of
from emdsl.errors import listing, plural
from emdsl.fit.record import Record
from emdsl.language.model.ir import Model
from emdsl.predict.groups import SPELLING, digests
from emdsl.rows.blocks import Arrays, Block

SLOT = "#slot "  # among the cells, before a grouping's name: the place of each row's group among the fit's, or -1
TABLE_SLOT = SLOT + TABLE.of


def slots(model: Model, record: Record, rows: Block, columns: Collection[str], notices: list[str]) -> Arrays:
    """Returns the cells that say which groups are recalled, if any are. The rows must still have their labels.

    A group is recalled unless some of its outcomes may have been fitted, as those would count twice. A row that also
    lies in a new group cannot have been, so a new person is scored on the items as they were fitted.

    The table has these `columns` of groups. The labels of any other were made up, and name no group of the fit.
    """
    has_term, units = bears_on_latents(model, rows), {v.unit for v in model.inferred}
    groupings = [grouping for grouping in model.groupings if grouping.plate in units]
    is_seen, count_fitted = is_observed(model, rows), record.bic_n if model.is_series else record.data["rows"]
    is_other_table = is_seen.sum() != count_fitted
    kept, places = {groups["per"]: np.array(groups["digests"]) for groups in record.groups}, Arrays()
    for grouping in groupings:
        group, is_named = rows.per(grouping.name).group, set(model.naming_columns(grouping)) <= set(columns)
        is_empty = np.bincount(group, has_term) == 0
        place = np.zeros(len(is_empty), int) if is_named and grouping.name in kept else np.full(len(is_empty), -1)
        if (is_sought := (place == 0) & (is_empty | is_other_table | (len(groupings) > 1))).any():  # digests take time
            place[is_sought] = _matches(kept[grouping.name], digests(labels_of(model, rows, grouping)[:, is_sought]))
        if is_named and (count := int((is_empty & (place < 0)).sum())):
            why = "not in the fit" if grouping.name in kept else "not kept by this fit"
            notices.append(f"{plural(count, 'group')} of {grouping.name} with no outcome, and {why}, taken as new.")
        places |= {grouping.name: place[group]} if grouping.name in kept else {}
    notices += _about_empty_series(model, rows, is_seen)
    may_be_fitted = np.all([is_seen, *(place >= 0 for place in places.values())], 0)
    is_part = may_be_fitted.sum() < count_fitted
    return dict(_recalled(model, rows, places, may_be_fitted & has_term, is_part, notices))


def _recalled(
    model: Model, rows: Block, places: Arrays, may_be_fitted: np.ndarray, is_part: bool, notices: list[str]
) -> Iterator[tuple[str, np.ndarray]]:
    """Yields the slots, given the `places` of each row's groups among the fit's."""
    for name, place in places.items():
        members = rows.per(name)
        is_fitted, is_met_again = place[members.starts] >= 0, np.bincount(members.group, may_be_fitted) > 0
        if is_part and (count := int((is_fitted & is_met_again).sum())):
            notices.append(
                f"for {plural(count, 'fitted group')} of {name}, only the outcomes in this table are used. "
                "To add to what the fit learnt, give all their rows."
            )
        is_recalled = is_fitted & ~is_met_again
        # The group's effects make up for its own value of such a number, which a fit does not keep.
        for number in (v for v in model.observed if v.unit.of == name and not v.states and model.children(v)):
            is_lacking = is_recalled & np.isnan(np.atleast_2d(rows[number.name])).any(0)[members.starts]
            is_recalled &= ~is_lacking
            if count := int(is_lacking.sum()):
                notices.append(f"{plural(count, 'fitted group')} of {name} with no {number.name} taken as new.")
        if is_recalled.any():
            notices += _about_covariates(model, name)
            yield SLOT + name, np.where(is_recalled[members.group], place, -1)


def bears_on_latents(model: Model, rows: Block) -> np.ndarray:
    """Marks the rows with an outcome that adds a term and has a hidden cause. A covariate with a law has none."""
    hidden, marks = {v.array for v in model.inferred}, np.zeros(len(rows), bool)
    for outcome in (outcome for outcome in model.observed if hidden & model.with_causes(outcome.parents)):
        marks |= ~np.isnan(np.atleast_2d(rows[outcome.name])).all(0) & (rows.steps(model.series) > outcome.reach)
    return marks


def _about_covariates(model: Model, grouping: str) -> Iterator[str]:
    for latent in (latent for latent in model.latents if latent.unit.of == grouping):
        if names := [covariate.name for covariate in model.covariates if covariate.array in latent.parents]:
            yield f"a fitted group keeps its {latent.name}, so another value of {listing(names)} does not change that."


def _about_empty_series(model: Model, rows: Block, is_seen: np.ndarray) -> Iterator[str]:
    states = [latent.name for latent in model.latents if latent.is_chain]
    if states and (count := int((np.bincount(rows.per(model.series).group, is_seen) == 0).sum())):
        yield (
            f"{count:,} series with no outcome began anew, from the first distribution of {listing(states)}. "
            "To continue a series that was fitted, give its rows too."
        )


def recalled_rows(rows: Block) -> np.ndarray:
    """Marks the rows that have a latent whose law is the one that the fit left it."""
    return np.any([np.zeros(len(rows), bool), *(rows[name] >= 0 for name in rows.cells if name.startswith(SLOT))], 0)


def table_slot(record: Record, rows: Block) -> Arrays:
    """Returns the cell by which latents that are drawn once take the law that the fit left them."""
    return {TABLE_SLOT: np.zeros(len(rows))} if any(groups["per"] == TABLE.of for groups in record.groups) else {}


def _matches(fitted: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Returns where each digest is among the fit's, or -1. Another spelling will do, unless that told some apart."""
    places, spelling_counts = np.full(len(wanted), -1), len(np.unique(fitted // SPELLING)) < len(fitted)
    for coarseness in (1,) if spelling_counts else (SPELLING, 1):
        keys, firsts, counts = np.unique(fitted // coarseness, return_index=True, return_counts=True)
        at = np.searchsorted(keys, wanted // coarseness).clip(max=len(keys) - 1)
        places = np.where((keys[at] == wanted // coarseness) & (counts[at] == 1), firsts[at], places)
    return places
