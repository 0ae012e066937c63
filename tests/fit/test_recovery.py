"""A seeded slice of the recovery benchmark."""

import pytest
import recovery
from fields import every_case
from helpers.sweeps import only

# The models of afterwards.py are held out, so that the search is not tuned to pass on them.
SLICE = [name for name, case in every_case().items() if case.subject != "afterwards"][::12]


@pytest.mark.parametrize("name", only(SLICE[::15], SLICE))
@pytest.mark.slow
def test_the_default_fit_reaches_the_fit_from_the_true_values(name):
    trial = recovery.run(name, 0)
    assert trial.is_judged and not trial.miss and not trial.changed


@pytest.mark.slow
def test_a_variance_of_zero_in_the_pooled_fit_costs_no_parameter():
    case = every_case()["two_effects"]
    fit = recovery.parsed(case.text).fit(recovery.simulate(case, 1)[1])
    assert fit.n_params == 5 and "not identified" not in " ".join(fit.warnings)


@pytest.mark.slow
def test_a_place_that_meets_a_latent_is_sought_where_that_latent_lies():
    assert not recovery.run("optimum_behind_noise", 0).miss


@pytest.mark.exhaustive
def test_starts_agree_where_the_maximum_needs_more_nodes_than_the_pooled_fit():
    case = every_case()["optimum_behind_noise"]
    fit = recovery.parsed(case.text).fit(recovery.simulate(case, 0)[1])
    assert fit.starts["agreed"] >= 4 and not fit.warnings
