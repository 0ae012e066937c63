"""The evaluation in 50 digits, against the emitted code and against closed forms."""

from dataclasses import replace

import mpmath
import numpy as np
import pytest
from helpers.sweeps import with_and_without_gaps
from helpers.world import EVERY_MODEL, World, parsed
from scipy import stats

from emdsl.codegen.numpy.module import load
from emdsl.derive import precise
from emdsl.fit.linking import link
from emdsl.rows.blocks import Block


def both(text, params, **columns):
    """Each row's log-likelihood, by the interpreter and by the emitted code."""
    compiled = parsed(text)._compiler.given(())
    rows = Block(
        cells={name: np.array(cells, float) for name, cells in columns.items()}, weight=np.ones(len(columns["y"]))
    )
    params = {name: np.array(value, float) for name, value in params.items()}
    with np.errstate(all="ignore"):
        emitted = load(compiled.source).e_step(params, {})(rows, False)["loglik"]
    return precise.logliks(compiled.derivation, params, {}, rows), emitted


@pytest.mark.parametrize("name, gaps", with_and_without_gaps(EVERY_MODEL))
def test_agrees_with_the_emitted_code(name, gaps, monkeypatch):
    with np.errstate(all="ignore"):
        world = World(EVERY_MODEL[name], gaps=gaps)
        rows = replace(world.rows, weight=np.array([1.0, 2, 1, 1, 3, 1]))
        program = link(world.compiled, world.sizes, {})
        sizes = program.model.with_nodes(world.params, rows)
        emitted = load(world.compiled.source).e_step(world.params, sizes)(rows, False)["loglik"]
    for budget in (precise.MAX_WORK, 0):
        monkeypatch.setattr(precise, "MAX_WORK", budget)
        exact = precise.logliks(world.compiled.derivation, world.params, sizes, rows)
        assert exact.dtype == float and exact.shape == np.atleast_1d(emitted).shape
        over = 0 if world.ir.flat else ()  # from a flat start, only the whole series has a likelihood
        assert np.allclose(exact.sum(over), np.sum(emitted, over), rtol=1e-9, atol=1e-9)


def test_sees_through_a_density_that_cancels():
    text = "param a : real\nobserved y ~ Poisson(sqrt(a^2 + 1) - a)"
    exact, emitted = both(text, {"a": 1e9}, y=[0, 2])
    assert exact == pytest.approx(stats.poisson.logpmf([0, 2], 0.5e-9), rel=1e-12)
    assert emitted[1] != pytest.approx(exact[1], rel=0.1)


def test_the_log_of_zero_is_minus_infinity_unless_nothing_multiplies_it():
    exact, _ = both("param m : positive\ndata t\nobserved y ~ Poisson(m * t)", {"m": 2}, t=[0, 0, 1], y=[0, 1, 1])
    assert exact.tolist() == [0, -np.inf, pytest.approx(np.log(2) - 2)]


def test_what_has_no_value_is_nan():
    exact, _ = both("param b : real\ndata t\nobserved y ~ Poisson(b * t + 1)", {"b": -1}, t=[0, 3], y=[1, 1])
    assert exact[0] == -1 and np.isnan(exact[1])


def test_leaves_the_precision_of_mpmath_alone():
    both("param a : real\nobserved y ~ Normal(a, sd=1)", {"a": 0}, y=[1])
    assert mpmath.mp.dps == 15
