"""Subsamples and resamples keep the units that a model takes to be independent."""

import numpy as np
import pytest
from helpers.world import bundled

from emdsl.rows.blocks import Block
from emdsl.rows.independence import SEGMENT, Independence, Unit

COUNT = 10_000


def numbered(unit_length: int) -> Block:
    places = np.arange(COUNT)
    return Block(cells={"place": places}, weight=np.ones(COUNT), first=places % unit_length == 0)


@pytest.mark.parametrize(
    "name, unit",
    [("coins", Unit.ROW), ("random_slopes", Unit.GROUP), ("normal_hmm", Unit.SERIES), ("crossed_logistic", Unit.TABLE)],
)
def test_a_model_says_what_is_independent(name, unit):
    independence = bundled(name)._compiler.model.independence
    assert (independence.unit, independence.is_ordered) == (unit, unit is Unit.SERIES)


def test_small_groups_are_drawn_whole():
    independence, rows, rng = Independence(Unit.GROUP), numbered(5), np.random.default_rng(0)
    for drawn in (independence.subsample(rows, 500, rng), independence.resample(rows, rng)):
        assert (drawn["place"].reshape(-1, 5) % 5 == np.arange(5)).all()
        assert independence.effective_size(drawn) == len(drawn) / 5


def test_a_series_is_subsampled_in_segments():
    drawn = Independence(Unit.SERIES, is_ordered=True).subsample(numbered(COUNT), 2000, np.random.default_rng(0))
    assert (np.diff(drawn["place"].reshape(-1, SEGMENT)) == 1).all() and drawn.first[::SEGMENT].all()


def test_a_table_without_groupings_can_be_one_unit():
    independence, rows, rng = Independence(Unit.TABLE), numbered(COUNT), np.random.default_rng(0)
    subsets = independence.subsets(rows)
    for drawn in (independence.subsample(rows, 500, rng), subsets.some(40, rng), subsets.half(rng)):
        assert 100 < len(drawn) < 0.6 * COUNT and drawn.starts.tolist() == [0]
    assert independence.effective_size(rows) == COUNT and not independence.can_resample(0)
