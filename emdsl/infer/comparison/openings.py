"""Fits with different numbers of flat values, scored on the rows after the first few, given those.

Each flat value lends a likelihood one factor of the outcome's units. The first rows take those factors with them.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from emdsl.data.groups.grouping import is_observed
from emdsl.errors import DataError, plural
from emdsl.infer.comparison.side import Side
from emdsl.predict.fitted_model import FittedModel
from emdsl.rows.handling import marked

RESTRICTED = (
    "a likelihood with a flat latent that is drawn once compares only with fits that give it the same covariates."
)


def flat_count(fitted: FittedModel, is_once: bool) -> int:
    return sum(v.flat_rows * v.width(fitted.known) for v in fitted.model.flat if v.is_once == is_once)


def about_flat_once(fits: Sequence[FittedModel]) -> list[str]:
    """Returns a caution about restricted likelihoods, or refuses those that cannot be of the same contrasts."""
    if len(counts := {flat_count(fitted, True) for fitted in fits}) > 1:
        raise DataError(f"these fits have different flat latents, and {RESTRICTED} Make those latents parameters.")
    return [RESTRICTED] if counts != {0} else []


def differ_in_flat_states(fits: Sequence[FittedModel]) -> bool:
    return len({flat_count(fitted, False) for fitted in fits}) > 1


def score_after_openings(sides: Sequence[Side]) -> str:
    """Takes the first rows out of each side's log-likelihood and BIC, and returns a note that says so."""
    count = max(flat_count(side.fitted, False) for side in sides)
    while True:
        places = np.concatenate([_first_places(side, count) for side in sides if side.model.evolving])
        marks = [np.isin(side.places, places) for side in sides]
        heads = [marked(side.rows, is_first) for side, is_first in zip(sides, marks)]
        if not any(s.problem.latents(s.record.params, head).leaves_flat_values_open for s, head in zip(sides, heads)):
            break
        count += 1 + count // 50  # as where a covariate with a flat coefficient is zero at first
    for side, is_first, head in zip(sides, marks, heads):
        given, n = side.terms(side.record.params, head), side.record.bic_n
        side.logliks[is_first] -= given
        n -= head.weight[is_observed(side.model, head)].sum() if n == sum(side.weights.values()) else 0
        if n <= 0:
            raise DataError(f"no row is left to compare after the first {count}, which determine the flat states")
        side.record = replace(side.record, loglik=side.record.loglik - given.sum(), bic_n=n)
    return (
        "the models have different numbers of flat states, so the units of the outcome would choose between them. "
        f"Each is scored here on the rows after the first {plural(count, 'value')} of a series, given those."
    )


def _first_places(side: Side, count: int) -> np.ndarray:
    """Returns the rows of each series up to the one that makes so many with something observed."""
    series, is_seen = side.rows.per(side.model.series), is_observed(side.model, side.rows)
    before = np.cumsum(is_seen) - is_seen
    return side.places[before - before[series.starts[series.group]] < count]
