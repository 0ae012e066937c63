"""Lines, peaks and decays."""

import numpy as np

from fields import Truth, case


@case(
    """
    param background : positive
    param height     : positive
    param centre     : real
    param width      : positive
    data wavelength
    observed counts ~ Poisson(background + height * exp(-(wavelength - centre)^2 / (2 * width^2)))
    """,
    hard=True,
    moved={"wavelength": (0, 1e-10)},
)
def emission_line(rng):
    params = {
        "background": rng.uniform(5, 40),
        "height": rng.uniform(15, 40),
        "centre": rng.uniform(6420, 6680),
        "width": rng.uniform(2, 8),
    }
    return Truth(params, data={"wavelength": np.linspace(6400, 6700, 300)})
