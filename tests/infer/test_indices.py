"""Fit indices against lavaan 0.6.14, on Holzinger and Swineford's tests, and comparisons with a saturated model."""

import numpy as np
import pandas as pd
import pytest
from helpers.world import DATA, bundled, parsed
from scipy import stats

from emdsl.files import shipped

KEYS = ("chi2", "df", "p", "cfi", "tli", "rmsea", "rmsea_low", "rmsea_high", "srmr")
WHOLE = pd.read_csv(DATA / "holzinger.csv")
GAPPED = WHOLE.assign(**{f"x{j}": WHOLE[f"x{j}"].mask(np.arange(1, 302) * j % 11 == 3) for j in range(1, 10)})
THREE_FACTORS = (shipped("models") / "confirmatory_factors.em").read_text() + "from x1..x9"
ITEMS = "param mu[D] : real\nparam w[D] : real\n"
SCALAR_INVARIANCE = (
    ITEMS
    + """const factor = [1, 1, 1, 2, 2, 2, 3, 3, 3]
param psi[2, D] : positive
param C[3, 3] : correlation
param S[3, 3] : covariance
param shift[3] : real
data school in 2
let measures[d in 9, q in 3] = factor[d] == q
latent f[3] ~ Cases(school, MvNormal(0, C), MvNormal(shift, S))
observed x[d in D] ~ Normal(mu[d] + w[d] * (measures[d] @ f), var=psi[school, d]) from x1..x9"""
)
MIMIC = (
    ITEMS
    + """param psi[D] : positive
param b[P] : real
data u[P] from sex, (ageyr - 13)
latent f ~ Normal(b @ u, sd=1)
observed x[d in D] ~ Normal(mu[d] + w[d] * f, var=psi[d]) from x1..x3, x9"""
)
NOISE_BY_SEX = (
    ITEMS
    + """param psi[D] : positive
param ratio[D] : positive
data sex
latent f ~ Normal(0, sd=1)
observed x[d in D] ~ Normal(mu[d] + w[d] * f, var=psi[d] * ratio[d]^(sex - 1)) from x1..x3, x9"""
)
ONE_MEAN = """param m : real
param v : positive
param psi[D] : positive
latent f ~ Normal(m, var=v)
observed x[d in D] ~ Normal(f, var=psi[d]) from x4..x6"""
PATH = """param a[2] : real
param b[3] : real
param v[2] : positive
data x1
data ageyr
observed x4 ~ Normal(a[1] + b[1] * x1 + b[2] * ageyr, var=v[1])
observed x5 ~ Normal(a[2] + b[3] * x4, var=v[2])"""
CASES = {
    "factors": (
        THREE_FACTORS,
        WHOLE,
        [85.3055, 24, 8.50255e-09, 0.93056, 0.895839, 0.0921215, 0.0714185, 0.113678, 0.0652051],
    ),
    "gaps": (
        THREE_FACTORS,
        GAPPED,
        [71.8959, 24, 1.12469e-06, 0.936529, 0.904793, 0.0814254, 0.0601723, 0.103419, 0.060219],
    ),
    "groups": (
        SCALAR_INVARIANCE,
        WHOLE,
        [164.103, 60, 1.29614e-11, 0.882472, 0.858966, 0.107371, 0.0879039, 0.127194, 0.0824471],
    ),
    "regressors": (
        MIMIC,
        GAPPED,
        [19.8986, 8, 0.0107267, 0.921339, 0.862343, 0.0702941, 0.0317439, 0.109789, 0.0404705],
    ),
    "two values": (
        NOISE_BY_SEX,
        WHOLE,
        [28.5955, 12, 0.00452248, 0.902196, 0.902196, 0.0958598, 0.0507422, 0.141627, 0.0865876],
    ),
    "one mean": (ONE_MEAN, WHOLE, [683.733, 4, 0, 0, -0.0310849, 0.751373, 0.704467, 0.799379, 0.692466]),
    "path": (PATH, WHOLE, [4.41372, 2, 0.110045, 0.991607, 0.979016, 0.0633207, 0, 0.145111, 0.0252379]),
}


def indices(text, data, **options):
    return parsed(text).fit(data, restarts=1, **options).diagnose(data).to_dict()["fit_indices"]


@pytest.mark.parametrize(("text", "data", "lavaan"), CASES.values(), ids=CASES)
def test_the_indices_are_lavaans(text, data, lavaan):
    figures = indices(text, data)
    assert [figures[key] for key in KEYS] == pytest.approx(lavaan, rel=1e-4)


def test_weights_are_rows_and_the_units_do_not_matter():
    counts = np.random.default_rng(0).integers(3, size=len(WHOLE))
    moved = WHOLE.assign(x4=1e3 * WHOLE.x4 + 1e6, ageyr=WHOLE.ageyr + 2000, n=counts)
    assert indices(PATH, moved, weights="n") == pytest.approx(indices(PATH, WHOLE.loc[WHOLE.index.repeat(counts)]))
    assert indices(PATH, WHOLE, cluster="ageyr")["p"] is None


@pytest.mark.parametrize(
    ("text", "data", "other", "reason"),
    [
        (PATH, WHOLE, WHOLE[:200], "not the very rows"),
        (PATH.replace("* x4,", "* x4^2,"), WHOLE, None, "not jointly normal"),
        (PATH.replace("var=v[2]", "var=v[2] * ageyr"), WHOLE, None, "a constant covariance"),
        (ONE_MEAN, WHOLE[:3], None, "too few"),
        (ONE_MEAN, WHOLE.assign(x4=WHOLE.x4[:150], x5=WHOLE.x5[150:]), None, "never seen together"),
    ],
    ids=["other rows", "a square", "a changing variance", "few rows", "no pair"],
)
def test_a_reason_stands_in_for_indices_that_would_be_wrong(text, data, other, reason):
    diagnosis = parsed(text).fit(data, restarts=1).diagnose(data if other is None else other)
    assert diagnosis.to_dict()["fit_indices"] is None and reason in " ".join(str(diagnosis).split())


def test_a_saturated_model_of_any_size_contains_the_others():
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=(200, 1)) + rng.normal(size=(200, 22)), "u": rng.normal(size=200)}
    free = bundled("multivariate_normal").fit(data, restarts=1)
    alike = "param m : real\nparam v : positive\nparam s : positive\n"
    alike += "{}latent f ~ Normal({}, var=v)\nobserved x[d in D] ~ Normal(f, var=s)"
    comparison = parsed(alike.format("", "m")).fit(data, restarts=1).compare(free, data)
    assert comparison.p == pytest.approx(stats.chi2.sf(comparison.lr, 22 * 25 / 2 - 3))
    assert parsed(alike.format("data u\n", "m * u")).fit(data, restarts=1).compare(free, data).p is None
