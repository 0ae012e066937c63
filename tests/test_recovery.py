"""A seeded slice of the recovery benchmark."""

import pytest
import recovery
from fields import every_case

SLICE = list(every_case())[::12]


@pytest.mark.parametrize("name", SLICE)
def test_the_default_fit_reaches_the_fit_from_the_true_values(name):
    trial = recovery.run(name, 0)
    assert trial.is_judged and not trial.miss and not trial.changed
