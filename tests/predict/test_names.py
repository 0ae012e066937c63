"""A latent may have the name that a prediction gives to another column."""

import numpy as np
import pytest
from helpers.world import at
from pytest import approx
from scipy import stats

from emdsl.sklearn import EM

CLASHING = """
param pi[2] : simplex
param m[2] : real
param v : positive
latent z ~ Categorical(pi)
latent z_3 ~ Normal(0, var=1)
latent loglik ~ Normal(0, var=1)
observed x ~ Normal(m[z] + z_3 + loglik, var=v)
"""
PARAMS = {"pi": [0.4, 0.6], "m": [-4, 4], "v": 1}
TABLE = {"x": np.random.default_rng(0).normal(np.repeat([-4, 4], [40, 60]), np.sqrt(3))}


def joint(params):
    """The density of each row with each class, as [row, class]."""
    return params["pi"] * stats.norm.pdf(TABLE["x"][:, None], params["m"], np.sqrt(2 + params["v"]))


@pytest.fixture(scope="module")
def fit():
    return at(CLASHING, TABLE, **PARAMS)


def test_a_prediction_keeps_the_columns_apart(fit):
    columns = fit.predict(TABLE)
    assert list(columns) == ["x", "z", "z_1", "z_2", "z_3", "z_3_sd", "loglik", "loglik_sd", "loglik_"]
    assert columns["loglik_"] == approx(np.log(joint(PARAMS).sum(1)))


def test_a_diagnosis_has_only_the_real_classes(fit):
    text = str(fit.diagnose(TABLE))
    assert "z=2" in text and "z=3" not in text


def test_the_picture_has_each_class_at_its_density(fit):
    (chart,) = fit._panels(fit._table(TABLE), None)[0].charts
    curves = [layer for layer in chart.layers if layer.kind == "line" and layer.label.startswith("z=")]
    for curve, share, mean in zip(curves, PARAMS["pi"], PARAMS["m"], strict=True):
        assert curve.y == approx(share * stats.norm.pdf(curve.x, mean, np.sqrt(3)))


def test_the_estimator_has_only_the_real_classes():
    estimator = EM(CLASHING, restarts=1).fit(TABLE["x"])
    densities = joint(estimator.fit_.params)
    assert estimator.predict_proba(TABLE["x"]) == approx(densities / densities.sum(1, keepdims=True))
    assert estimator.score_samples(TABLE["x"]) == approx(np.log(densities.sum(1)))


def test_the_estimator_scores_a_censored_row_by_its_likelihood():
    estimator = EM("param m : real\nobserved x ~ Censored(Normal(m, sd=4), upper=5)").fit(x := TABLE["x"].clip(max=5))
    law = stats.norm(estimator.fit_.params["m"], 4)
    assert estimator.score_samples(x) == approx(np.where(x < 5, law.logpdf(x), law.logsf(5)))
