"""Interpolation of a costly function, by itself and behind the means of a user's law."""

import numpy as np
import pytest
from scipy import special

from emdsl.language.laws.integrals import interval_means
from emdsl.language.model.distributions import Prelude
from emdsl.numerics.interpolation import interpolated

FUNCTIONS = {
    "smooth": lambda x, y, c: np.exp(-x) * y**c,
    "signed": lambda x, y, c: np.sin(x) * np.log(y),
    "corner": lambda x, y, c: 1 + np.abs(x - 0.3) * y,
    "step": lambda x, y, c: 1.0 + (y > 2),
    "endless": lambda x, y, c: np.where(x > 1, np.inf, y),
    "zero": lambda x, y, c: 0 * x,
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("spread", [0, 1])
def test_it_is_right_everywhere_and_spares_work_where_the_function_is_smooth(name, spread):
    rng, counts = np.random.default_rng(0), []
    table = np.array([0.5 + spread * rng.normal(size=20_000), rng.lognormal(size=20_000), np.full(20_000, 1.5)])

    def counted(columns):
        counts.append(columns.shape[1])
        return FUNCTIONS[name](*columns)

    with np.errstate(all="ignore"):
        assert np.allclose(interpolated(counted, table), FUNCTIONS[name](*table), 1e-9, 1e-9)
    assert sum(counts) < (2000 if name == "smooth" else 40_000)


def test_the_means_beyond_many_censoring_times():
    rng, shape = np.random.default_rng(0), 1.5
    low, scale = rng.exponential(size=8000), rng.lognormal(size=8000)
    table = np.array(np.broadcast_arrays(low, np.inf, shape, scale))
    with np.errstate(all="ignore"):
        means, hazard = interval_means(Prelude()["Weibull"][0].formulas.measure(), table), (low / scale) ** shape
    wanted = low + scale / shape * special.hyperu(1 - 1 / shape, 1 - 1 / shape, hazard)
    assert np.allclose(means, wanted, 1e-6, 0)
