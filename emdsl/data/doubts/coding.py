"""Warnings about labels that may mean something else, and numbers that may be mere codes for sites or regions."""

import re
from collections.abc import Iterator

import numpy as np

from emdsl.algebra.indices import arrays
from emdsl.algebra.nodes import Condition
from emdsl.algebra.symbols import Array
from emdsl.data.encoding.census import Census
from emdsl.data.encoding.encoder import Encoder
from emdsl.data.encoding.levels import Seen
from emdsl.data.tables import cells, labels, missing
from emdsl.data.tables.notation import is_number
from emdsl.data.tables.table import Table
from emdsl.errors import listing, printable, quote
from emdsl.language.model.ir import Model

COMMON = 5  # rows of a typical label, beside which one of a single row stands out
NOMINAL_NAMES = re.compile(
    r"(study|trial)?(site|cent(er|re)|clinic|hospital|ward|lab|school|region|state|country|county|city|district|farm"
    r"|herd|field|plot|block|batch|plate|machine|operator|rater|firm|industry|sector|store|brand|species|breed|strain"
    r"|variety|race|ethnicity|religion|occupation|marital|arm|treatment|trt|group|condition|category|type|location)"
    r"[_. ]?(id|no|nr|num|number|code)?|.*[_. ](id|code|type|site)",
    re.IGNORECASE,
)
MOST_VALUES, LOOKED_AT = 50, 20_000
CLEAR = 3.5  # standard errors, for a change in the outcome's mean to count


def about_labels(encoder: Encoder, seen: Seen, census: Census) -> Iterator[str]:
    def column(position: int) -> str:
        return f"the column {quote(encoder.names[position])}"

    yield from _about_comparisons(encoder)
    for position, counts in census.labels.items():
        if (lone := [text for text in counts if counts[text] == 1]) and np.median([*counts.values()]) >= COMMON:
            yield f"only one row has {listing(map(quote, lone), 5)} in {column(position)}. Is that a slip?"
    for design in encoder.designs.values():
        for source, rest in design.without_margin:
            others, levels = ":".join(design.factors[at] for at in rest), design.levels[source] or []
            yield (
                f"{others} has no effect where {design.sources[source]} is {levels[0]}, since it stands only in a "
                f"product with the other labels' indicators. To give it one, add {others} to the columns."
            )
    for position, texts in seen.items():
        if pair := labels.first_equal({labels.spelling(text, encoder.notation) for text in texts}):
            yield (
                f"{quote(pair[0])} and {quote(pair[1])} in {column(position)} are taken as two labels. "
                "If they are one, write them alike."
            )
        for text in sorted(texts & labels.NON_ANSWERS):
            if text != "-" or "+" not in texts:
                yield f"{quote(text)} in {column(position)} is taken as a label. {missing.advice(text)}"


def _compared_arrays(model: Model) -> set[Array]:
    """Returns the arrays that stand in a comparison, such as `site == 2`, in the argument of a law."""
    tests = [test for _, value in model.arguments for test in value.body.atoms(Condition)]
    return {array for test in tests for array in arrays(test)}


def _about_comparisons(encoder: Encoder) -> Iterator[str]:
    """In the model a label is the number of its level, which is easily forgotten where the labels are numbers too."""
    for name in sorted({array.name for array in _compared_arrays(encoder.model)} & encoder.levels.keys()):
        for levels in encoder.levels[name]:
            if all(map(is_number, levels)) and levels != [str(at + 1) for at in range(len(levels))]:
                yield (
                    f"{name} is compared by the numbers of its levels, 1 to {len(levels)}, and not by its labels, "
                    f"which are {listing(levels, 6)}. To compare the values, read the column as plain data too."
                )
                break


def about_codes(table: Table, encoder: Encoder) -> Iterator[str]:
    """Warns of covariates that seem to be codes, unless the model compares or transforms them, or they are limits."""
    model, compared = encoder.model, _compared_arrays(encoder.model)
    covariates = [v for v in model.covariates if v.levels is None and v not in model.bounds and v.array not in compared]
    designs = encoder.designs.items()
    bent = {encoder.positions[name][at] for name, design in designs for f in design.functions for at in f["sources"]}
    for position in sorted({at for v in covariates for at in encoder.positions[v.name]} - {*encoder.factors, *bent}):
        if len(encoder.codebooks.get(position, ())) > 2:
            sign = "is a factor or has value labels"
        elif _is_unordered(table, encoder, position):
            sign = "has a few whole numbers that seem to have no order"
        else:
            continue
        name = encoder.names[position]
        yield (
            f"the column {quote(name)} {sign}, and was read as numbers. "
            f"For an indicator of each level, write factor({printable(name)})."
        )


def _is_unordered(table: Table, encoder: Encoder, position: int) -> bool:
    """Whether a column holds mere codes: its name says so, or the outcome goes clearly up and down along them."""

    def numbers(at: int) -> np.ndarray:
        return cells.floats(table.head.columns[at][:LOOKED_AT], table.notation)

    values = numbers(position)
    if (np.floor(values) < values).any():
        return False
    distinct = np.unique(values[~np.isnan(values)])
    if NOMINAL_NAMES.fullmatch(encoder.names[position].strip()):
        # The first rows of a long table may all be of one site.
        return len(distinct) > 2 or len(values) == LOOKED_AT and bool(distinct.max(initial=0) > 2)
    outcome = numbers(encoder.positions[encoder.model.observed[0].name][0])
    is_seen = np.isfinite(values) & np.isfinite(outcome)
    is_few = 3 < len(distinct) <= min(MOST_VALUES, is_seen.sum() / 3)
    return is_few and not encoder.model.is_series and _turns(values[is_seen], outcome[is_seen]) > 1


def _turns(values: np.ndarray, outcome: np.ndarray) -> int:
    """Counts how often the outcome's mean changes direction. A dose with a best value has one such turn."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = np.searchsorted(np.sort(outcome), outcome)  # so that no outlier makes a turn
    means = np.bincount(codes, ranks) / counts
    variance = ((ranks - means[codes]) ** 2).sum() / (len(values) - len(counts))
    changes = np.diff(means)
    directions = np.sign(changes[changes**2 > CLEAR**2 * variance * (1 / counts[1:] + 1 / counts[:-1])])
    return int(np.count_nonzero(np.diff(directions)))
