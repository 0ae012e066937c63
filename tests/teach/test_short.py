"""The short module against the full one, which `test_oracle.py` holds to the oracle."""

import re

import numpy as np
import pytest
from helpers.layers import is_layered
from helpers.sweeps import standing
from helpers.world import BUNDLED, EVERY_MODEL, World, bundled, parsed

import emdsl
from emdsl.codegen.numpy.module import load
from emdsl.errors import Source
from emdsl.language.model.check import check_model

WITH_GAPS = ["multivariate_normal", "gaussian_mixture", "latent_class", "partly_labelled", "branch_with_own_covariance"]


# Newton's method would have to keep to a domain, a matrix be turned, or an open end be minded.
NOT_SHORT = [
    "binned_mixture",
    "ordinal_regression",
    "confirmatory_factors",
    *(f"clusters_{shape}" for shape in ("eve", "vve", "eev", "vev")),
    *(name for name in BUNDLED if is_layered(check_model(name, Source(name, EVERY_MODEL[name]), {}))),
]
NOT_SHORT.remove("bayesian_regression")


def compare(world):
    short, full = (load(world.model.source(missing=world.missing, short=is_short)) for is_short in (True, False))
    # The full module takes one Newton step where the short one solves, so there they meet only at the maximum.
    is_gradual = any(getattr(update, "on_rows", None) for update in world.compiled.derivation.updates)
    how = {"tol": 1e-6, "max_iter": 2000} if is_gradual else {"tol": 0, "max_iter": 3}
    (params, loglik), (expected, expected_loglik) = (
        module.fit(world.data, world.params, **how) for module in (short, full)
    )
    assert loglik == pytest.approx(expected_loglik, abs=1e-3 if is_gradual else 1e-6)
    for name in () if is_gradual else expected:
        np.testing.assert_allclose(params[name], expected[name], 1e-5, 1e-7, err_msg=name)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "name",
    [
        *standing([name for name in BUNDLED if name not in NOT_SHORT]),
        *["tomography", "by_level", "polynomial", "moves_by_level", "chains_by_group", "t_factors"],
    ],
)
def test_it_does_what_the_full_module_does(name):
    if parsed(EVERY_MODEL[name])._compiler.given(()).derivation.nodes:
        pytest.skip("a numerical integral has no short form")
    compare(
        World(EVERY_MODEL[name], count=120, spread=0.9 if re.search("regression|weibull|covariates", name) else 0.4)
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", WITH_GAPS)
def test_it_does_so_with_missing_cells(name):
    compare(World(EVERY_MODEL[name], count=120, gaps=True, spread=0.4))


@pytest.mark.parametrize("name", NOT_SHORT)
def test_a_bundled_model_that_cannot_be_short_says_why(name):
    with pytest.raises(emdsl.Error, match="has no short form, because"):
        bundled(name).source(short=True)


@pytest.mark.parametrize(
    "text",
    [
        "param m : interval(0, 2 * PI)\nobserved y ~ VonMises(m, concentration=2)",
        "param m : interval(1, 1 + 2 * PI)\nobserved y ~ VonMises(m, concentration=2)",
        "param m : interval(0, 0.01)\nobserved y ~ Normal(m, sd=1)",
        "param b : real\ndata w\nlatent u per g ~ Normal(b * w, sd=1)\nobserved y ~ Normal(u, sd=1)",
        "param b : positive\ndata x\nconst w = [0, 1, 2]\nobserved y ~ Categorical(softmax(b * x * w))",
        "param m : positive\ndata g in G\nobserved y ~ Poisson(m * g / G)",
    ],
    ids=["angle", "shifted angle", "clipped", "covariate of a group", "softmax", "number of labels"],
)
def test_it_does_so_for_rarer_formulas(text):
    compare(World(text, count=60, spread=0.4))


@pytest.mark.parametrize(
    "law, reason",
    [
        ("Laplace(m, scale=1)", "corners"),
        ("Truncated(Gamma(2.5, rate=m), lower=0.3)", "in its tails"),
        ("Cases(z + 1, Point(0), Gamma(2, rate=m))", "point mass"),
    ],
)
def test_a_law_that_takes_care_has_no_short_form(law, reason):
    latent = "latent z ~ Bernoulli(0.5)\n" if "Cases" in law else ""
    with pytest.raises(emdsl.Error, match=f"has no short form, because .*{reason}"):
        parsed(f"param m : positive\n{latent}observed y ~ {law}").source(short=True)


def test_it_stops_where_the_full_module_does():
    data, start = {"heads": [5, 9, 8, 14, 17, 3, 16]}, {"theta": [0.5, 0.4]}
    short, full = (
        load(bundled("coins").source(short=is_short)).fit(data, start, tol=1e-3) for is_short in (True, False)
    )
    assert short[0]["theta"] == pytest.approx(full[0]["theta"], abs=1e-13)


@pytest.mark.parametrize("name, most", [("coins", 35), ("gaussian_mixture", 50)])
def test_it_is_short(name, most):
    lines = bundled(name).source(short=True).splitlines()
    assert len(lines) <= most and max(map(len, lines)) <= 120


def test_its_numbers_are_those_of_the_lesson():
    model = bundled("regression_mixture")
    names = {"r": "r_nk", "N_k": "N_k", "pi": "π_k", "x_bar": "x̄_k", "S_xx": "S_k^xx", "beta": "β_k", "alpha": "α_k"}
    for name, symbol in names.items():
        (number,) = re.findall(rf"^    {name} = .*# (\(\d+\))$", model.source(short=True), re.M)
        assert re.search(rf"^    {re.escape(symbol)} [=←] .*{re.escape(number)}$", str(model.derive()), re.M), name


@pytest.mark.parametrize("names", [("np", "lambda", "r"), ("fit", "N", "loglik"), ("xlogy", "params", "log_s")])
def test_names_are_only_names(names):
    share, rate, column = names
    text = f"param {share}[2] : simplex\nparam {rate}[2] : positive\nlatent z ~ Categorical({share})\n"
    compare(World(f"{text}observed {column} ~ Poisson({rate}[z])", count=60))


@pytest.mark.parametrize(
    "name, reason",
    [
        ("ordered_means", "must increase"),
        ("mixture_of_chains", "once for each class"),
        ("variance_gamma", "Bessel"),
        ("heteroscedastic", "one peak"),
        ("long_regression_in_groups", "lines"),
    ],
)
def test_a_model_that_cannot_be_short_says_why(name, reason):
    with pytest.raises(emdsl.Error, match=f"has no short form, because .*{reason}"):
        parsed(EVERY_MODEL[name]).source(short=True)


@pytest.mark.parametrize("short", [True, False])
def test_labels_numbered_from_zero_are_refused(short):
    world = World(EVERY_MODEL["latent_class"], count=30)
    with pytest.raises(ValueError, match="numbered from 1"):
        load(world.model.source(short=short)).fit({"x": world.data["x"] - 1}, world.params)
