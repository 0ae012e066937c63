"""The fast back end at sizes and on numbers that the oracle's small models do not reach, and how it is chosen."""

import json
import logging
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from helpers.sweeps import examples, only
from helpers.world import DATA, EVERY_MODEL, World, assert_alike, bundled
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import emdsl
from emdsl.api import backends
from emdsl.codegen.llvm import machine, packing
from emdsl.codegen.llvm.blocking import Registers
from emdsl.fit.engine.problem import Problem
from emdsl.fit.linking import link
from emdsl.rows.blocks import as_rows
from emdsl.rows.datasets import InMemory
from emdsl.sklearn import EM

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def one_step(model, x, start, weights=None):
    """The estimates after one iteration of EM."""
    compiled, data = model._compiler.given(()), InMemory(as_rows({"x": x}, ["x"]))
    data.rows.weight[:] = 1 if weights is None else weights
    problem = Problem(backends.with_backend(link(compiled, {"D": x.shape[1]}, {}), compiled, data, "fast"), data)
    return problem.update(problem.at(start))


def normal_step(x, weights, pi, mu, sigma):
    logs = np.log(pi) + np.transpose([stats.multivariate_normal(m, s).logpdf(x) for m, s in zip(mu, sigma)])
    r = (special.softmax(logs, 1) * weights[:, None]).T
    mu = np.array([np.average(x - x[0], 0, shares) + x[0] for shares in r])
    sigma = np.array([np.atleast_2d(np.cov(x.T, aweights=shares, ddof=0)) for shares in r])
    return {"pi": r.sum(1) / r.sum(), "mu": mu, "Sigma": sigma}


@examples(20)
@given(st.integers(2, 41), st.integers(1, 9), st.integers(0, 600), st.sampled_from("CF"))
def test_a_normal_mixture_of_any_size_takes_the_textbooks_step(columns, classes, more, order):
    rng, rows = np.random.default_rng(more), 3 * columns * classes + 20 + more
    x, weights = np.asarray(rng.normal(size=(rows, columns)), order=order), rng.uniform(0.5, 2, rows)
    roots = np.eye(columns) + rng.normal(0, 0.1 / columns, (classes, columns, columns))
    start = {"pi": np.full(classes, 1 / classes), "mu": rng.normal(0, 0.1, (classes, columns))}
    start["Sigma"] = roots @ roots.mT
    stepped = one_step(bundled("gaussian_mixture", K=classes), x, start, weights=weights)
    assert_alike(stepped, normal_step(x, weights, *start.values()))


def test_many_columns_under_weights_that_are_no_shares():
    """A t gives each row a weight of its own, so the scatter is taken without the weights' roots."""
    World(EVERY_MODEL["t_mixture"], count=700, size=37, spread=0.1).check_back_ends()


def test_classes_far_from_zero_and_from_each_other_keep_their_digits():
    """The rows are sorted, so each class has no weight at all in many tiles."""
    rng, mu = np.random.default_rng(0), np.array([[1e9, -1e9], [3.0, 1e6]])
    x = np.repeat(mu, 2000, 0) + rng.normal(size=(4000, 2)) * np.repeat([[1], [1e-3]], 2000, 0)
    stepped = one_step(
        bundled("gaussian_mixture"), x, {"pi": np.full(2, 0.5), "mu": mu, "Sigma": np.array([np.eye(2)] * 2)}
    )
    for cluster, mean, sigma in zip(np.split(x, 2), stepped["mu"], stepped["Sigma"]):
        assert mean - cluster[0] == pytest.approx((cluster - cluster[0]).mean(0), abs=1e-6 * cluster[:, 0].std())
        assert sigma == pytest.approx(np.cov((cluster - cluster[0]).T, ddof=0), abs=1e-6 * cluster[:, 0].var())


@examples(25)
@given(st.integers(1, 90), st.sampled_from([1, 2, 3, 5, 40, 255]), st.integers(1, 40), st.integers(1, 2300))
def test_packed_labels_are_looked_up_and_counted_as_their_indicators_are(columns, labels, classes, rows):
    rng, layout = np.random.default_rng(rows), packing.Packing(columns, labels)
    cells = rng.choice([np.nan, 0, 0.5, labels + 1, *range(1, labels + 1)], (rows, columns)).T
    table, weights = rng.normal(size=(classes, columns, labels)), rng.random((classes, rows))
    indicators, patterns = 1.0 * (cells[:, None] == np.arange(1, labels + 1)[:, None]), packing.packed(cells, layout)
    sums = packing.looked_up(patterns, packing.spread(table, layout), layout)
    np.testing.assert_allclose(sums, np.tensordot(table, indicators), atol=1e-12)
    np.testing.assert_allclose(packing.counted(patterns, weights, layout), np.inner(weights, indicators), atol=1e-10)


def test_many_binary_columns_take_the_textbooks_step():
    rng = np.random.default_rng(0)
    x, mu = 1.0 * (rng.random((3001, 67)) < 0.3), rng.uniform(0.2, 0.4, (3, 67))
    r = special.softmax(stats.bernoulli.logpmf(x[:, None], mu).sum(-1), 1).T
    stepped = one_step(bundled("bernoulli_mixture", K=3), x, {"pi": np.full(3, 1 / 3), "mu": mu})
    assert_alike(stepped, {"pi": r.mean(1), "mu": r @ x / r.sum(1, keepdims=True)})


@pytest.mark.parametrize("largest", [255, 256, 2.5])
def test_cells_are_kept_in_bytes_only_if_they_fit(largest):
    cells = np.ones((20, 100))
    cells[7, 90] = largest
    passes = [packing.narrowed(cells, "a loop") for _ in range(3)]
    assert all((narrowed == cells).all() for narrowed in passes) and (passes[-1].itemsize == 1) == (largest == 255)


def forward(x, start, transition, mu):
    with np.errstate(divide="ignore"):
        message, logs = np.log(start), np.log(transition)
    for step, emission in enumerate(stats.norm.logpdf(x[:, None], mu)):
        message = emission + (special.logsumexp(message[:, None] + logs, 0) if step else message)
    return special.logsumexp(message)


@pytest.mark.parametrize("leak", [0.05, 1e-30, 1e-200, 0])
def test_a_chain_whose_only_possible_state_has_underflowed(leak):
    """For 600 steps the first state is ever less likely, and then only it can explain the rest."""
    x, mu = np.r_[np.zeros(3), np.full(600, 4.0), np.full(700, -3.0)], np.array([0.0, 4, 8])
    transition = np.array([[0.9, 0.05, 0.05], [leak, 0.95 - leak, 0.05], [leak, leak, 1 - 2 * leak]])
    params = {"start": np.array([0.8, 0.1, 0.1]), "A": transition, "mu": mu, "sigma2": np.ones(3)}
    world = World(EVERY_MODEL["normal_hmm"].replace("K = 2", "K = 3"), count=len(x))
    world.params, world.rows.cells["x"] = params, x
    assert world.fast.at(params).loglik == pytest.approx(forward(x, params["start"], transition, mu), rel=1e-12)
    assert_alike(world.fast.at(params).stats, world.problem.at(params).stats, 1e-9)


SOME = ["gaussian_mixture", "t_mixture", "normal_hmm", "random_slopes", "raters", "poisson_regression_mixture"]


ACROSS_TILES = [*SOME, "moves_by_covariate", "factor_mixture", "latent_class"]


@pytest.mark.parametrize("name", only(ACROSS_TILES[::2], ACROSS_TILES))
@pytest.mark.slow
def test_groups_and_series_that_run_across_tiles(name):
    World(EVERY_MODEL[name], count=1403, group_size=311, size=5).check_back_ends()


@pytest.mark.parametrize("registers", [(16, 2), (32, 2), (32, 8)], ids=["SSE2", "NEON", "AVX-512"])
@pytest.mark.parametrize("name", only(SOME[:1], SOME[:3]))
def test_loops_laid_out_for_other_processors(name, registers, monkeypatch):
    """The loops run on the plainest processor of this kind, which on x86-64 has no fused multiply-add."""
    monkeypatch.setattr(machine, "processor", lambda: ("", ""))
    monkeypatch.setattr(machine, "registers", lambda *_: Registers(count=registers[0], floats=registers[1]))
    World(f"{EVERY_MODEL[name]}# {registers}", count=301, size=13).check_back_ends()


def test_a_row_that_cannot_happen_leaves_no_likelihood():
    world = World(EVERY_MODEL["zero_inflated_poisson"], count=20)
    world.rows.cells[world.ir.observed[0].name][11] = np.inf
    assert not world.fast.at(world.params).is_valid


def test_a_short_array_never_reaches_machine_code():
    world = World(EVERY_MODEL["gaussian_mixture"], count=20)
    with pytest.raises(ValueError, match="broadcast"):
        world.fast.on_rows(replace(world.rows, weight=np.ones(20), cells={"x": np.ones((2, 20))})).at(world.params)


def test_only_a_large_job_is_compiled_unasked(cli):
    model, x = bundled("normal_mixture", K=1), np.random.default_rng(0).normal(size=200_000)
    assert [model.fit(rows, restarts=1).backend for rows in (x[:5000], x)] == ["numpy", "fast"]
    assert model.fit(x, restarts=1, backend="numpy").backend == "numpy"
    report = json.loads(cli("fit", "coins", DATA / "coins.csv", "--backend", "fast", "--json", "-o", "fit.json").stdout)
    assert report["backend"] == emdsl.load_fit("fit.json").backend == "fast"
    with pytest.raises(emdsl.Error, match="no back end 'gpu'"):
        model.fit(x, backend="gpu")


def test_a_model_that_is_too_long_to_compile_runs_in_numpy(monkeypatch):
    monkeypatch.setattr(backends, "MAX_TENSORS", 5)
    assert bundled("coins").fit(DATA / "coins.csv", backend="fast").backend == "numpy"


def test_without_llvmlite_a_long_fit_says_once_that_it_exists(monkeypatch, caplog):
    monkeypatch.setattr(machine, "is_usable", lambda: False)
    monkeypatch.setattr(backends, "LONG_FIT", 0)
    backends._say_once.cache_clear()
    model, x = bundled("normal_mixture", K=1), np.random.default_rng(0).normal(size=200_000)
    with caplog.at_level(logging.WARNING, "emdsl"):
        model.fit(x[:100])
        assert not caplog.records
        assert [model.fit(x, restarts=1).backend for _ in range(2)] == ["numpy", "numpy"]
    assert ["llvmlite" in record.message for record in caplog.records] == [True]
    with pytest.raises(emdsl.Error, match="needs llvmlite"):
        model.fit(x, backend="fast")


@pytest.mark.slow
def test_a_small_fit_loads_nothing_of_the_compiler():
    script = f"import emdsl, sys; emdsl.load('coins').fit({str(DATA / 'coins.csv')!r}); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "emdsl.fit.search.driver" in modules and "llvmlite" not in modules and "backends.fused" not in modules


def test_a_const_may_still_be_called_backend():
    text, y = "const backend = 1\nparam m : real\nobserved y ~ Normal(backend * m, sd=1)", np.array([3.0, 5.0])
    assert [fit.params["m"] for fit in emdsl.parse(text).select(y, backend=[2, 4]).fits] == pytest.approx([2, 1])
    assert EM(text, backend=4).fit(y[:, None]).params_["m"] == pytest.approx(1)
    assert EM(text, backend="fast").fit(y[:, None]).fit_.backend == "fast"
