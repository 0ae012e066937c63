"""Functions of a fit's parameters, against the closed forms of least squares."""

import numpy as np
import pytest

import emdsl
from emdsl.predict.conditioning import outcome_means
from emdsl.predict.gradients import Probes
from emdsl.predict.reading import used_rows

REGRESSION = "param a : real\nparam b[P] : real\ndata x[P] from %s\nobserved y ~ Poisson(exp(a + b @ x))"


def fitted_means(fit, table):
    rows = used_rows(fit._fitted, table)[1]
    probes = Probes(fit._fitted)
    return probes.quantities(probes.measured(lambda fitted: outcome_means(fitted, rows, fitted.model.observed[0])))


@pytest.mark.parametrize("origin", [0, 1e5])
def test_a_mean_has_the_error_of_its_closed_form_at_any_origin(origin):
    rng = np.random.default_rng(0)
    x = rng.normal(size=60)
    table = {"t": origin + x, "y": rng.poisson(np.exp(1 + x / 2))}
    means = fitted_means(emdsl.parse(REGRESSION % "t").fit(table, se=True), table)
    design = np.c_[np.ones(60), x]
    covariance = np.linalg.inv(design.T * means.values @ design)
    assert means.wald.se == pytest.approx(means.values * np.sqrt((design @ covariance * design).sum(1)), rel=2e-3)


def test_a_row_that_the_fit_does_not_determine_has_a_reason():
    rng = np.random.default_rng(0)
    x = rng.normal(size=60)
    fit = emdsl.parse(REGRESSION % "t, u").fit({"t": x, "u": 0 * x, "y": rng.poisson(np.exp(x))}, se=True)
    means = fitted_means(fit, {"t": [1, 1], "u": [0, 2], "y": [0, 0]})
    assert list(means.notes) == ["", "not identified"]
    assert np.isnan([means.values, means.wald.se]).tolist() == [[False, True]] * 2
