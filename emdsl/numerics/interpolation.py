"""A costly function of one or two numbers at very many points, by Chebyshev's polynomials wherever it is smooth."""

from collections.abc import Callable

import numpy as np
from numpy.polynomial.chebyshev import chebpts2, chebvander

DEGREE = 20
NODES = chebpts2(DEGREE + 1)
TO_COEFFICIENTS = np.linalg.inv(chebvander(NODES, DEGREE))
ERROR = 1e-10  # relative, that the highest coefficients may come to
WORTHWHILE = 4  # points for each node. So trying a function that is nowhere smooth costs half as much again


def interpolated(function: Callable[[np.ndarray], np.ndarray], table: np.ndarray) -> np.ndarray:
    """Returns the function of each column of the table. The box that holds them is halved until a polynomial fits."""
    if table.shape[1] < WORTHWHILE * len(NODES):
        return function(table)
    varying = np.flatnonzero((table != table[:, :1]).any(1))
    if not 0 < len(varying) <= 2 or table.shape[1] < WORTHWHILE * len(NODES) ** len(varying):
        return function(table)
    if not np.isfinite(table[varying]).all():
        return function(table)
    is_positive = (table[varying] > 0).all(1, keepdims=True)
    places = np.log(table[varying], out=table[varying], where=is_positive)
    low, high = places.min(1, keepdims=True), places.max(1, keepdims=True)
    if not (low < high).all():  # their logs are the same
        return function(table)

    grid = np.reshape(np.meshgrid(*(low + (high - low) * (NODES + 1) / 2), indexing="ij"), (len(varying), -1))
    nodes = np.repeat(table[:, :1], grid.shape[1], 1)
    nodes[varying] = np.exp(grid, out=grid, where=is_positive)
    heights = function(nodes).reshape(len(NODES), -1)
    in_logs = (heights > 0).all()
    coefficients = TO_COEFFICIENTS @ (np.log(heights) if in_logs else heights / np.abs(heights).max())
    coefficients = coefficients @ TO_COEFFICIENTS.T if len(varying) == 2 else coefficients
    errors = np.array([np.abs(np.take(coefficients, [-3, -2, -1], axis)).sum() for axis in range(len(varying))])
    scaled = 2 * (places - low) / (high - low) - 1
    if (errors < ERROR).all():
        across = chebvander(scaled[-1], coefficients.shape[1] - 1)
        values = np.einsum("nj,nj->n", chebvander(scaled[0], DEGREE) @ coefficients, across)
        return np.exp(values) if in_logs else values * np.abs(heights).max()
    values, is_lower = np.empty(table.shape[1]), scaled[errors.argmax()] < 0
    for half in (is_lower, ~is_lower):
        values[half] = interpolated(function, table[:, half])
    return values
