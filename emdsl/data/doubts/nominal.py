"""Covariates that were read as numbers, though their values may be mere codes for sites or regions."""

import re
from collections.abc import Iterator

import numpy as np

from emdsl.algebra.indices import arrays
from emdsl.algebra.nodes import Condition
from emdsl.data.encoding.encoder import Encoder
from emdsl.data.tables import cells
from emdsl.data.tables.table import Table
from emdsl.errors import printable, quote

NAMES = re.compile(
    r"(study|trial)?(site|cent(er|re)|clinic|hospital|ward|lab|school|region|state|country|county|city|district|farm"
    r"|herd|field|plot|block|batch|plate|machine|operator|rater|firm|industry|sector|store|brand|species|breed|strain"
    r"|variety|race|ethnicity|religion|occupation|marital|arm|treatment|trt|group|condition|category|type|location)"
    r"[_. ]?(id|no|nr|num|number|code)?|.*[_. ](id|code|type|site)",
    re.IGNORECASE,
)
MOST_VALUES, LOOKED_AT = 50, 20_000
CLEAR = 3.5  # standard errors, for a change in the outcome's mean to count


def warnings(table: Table, encoder: Encoder) -> Iterator[str]:
    model = encoder.model
    laws = [law for variable in model.variables if variable.law for law in variable.law.branches]
    tests = [test for law in laws for _, value in law.arguments for test in value.body.atoms(Condition)]
    compared = {array for test in tests for array in arrays(test)}
    covariates = [v for v in model.covariates if v.levels is None and v not in model.bounds and v.array not in compared]
    for position in sorted({at for v in covariates for at in encoder.positions[v.name]} - set(encoder.factors)):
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
    """Its name may say so. Under any other name, the outcome has to go clearly up and down along its values."""

    def numbers(at: int) -> np.ndarray:
        return cells.numbers(table.head.columns[at][:LOOKED_AT], table.notation, False)[0]

    values = numbers(position)
    if (np.floor(values) < values).any():
        return False
    distinct = np.unique(values[~np.isnan(values)])
    if NAMES.fullmatch(encoder.names[position].strip()):  # the first rows of a long table may all be of one site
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
