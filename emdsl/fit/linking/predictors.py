"""How nearly the terms of a linear predictor depend on each other.

A column far from zero for its spread is almost a multiple of its square, and its product with an indicator is almost a
multiple of the indicator. No one origin mends that, and past some point the coefficients are lost in rounding.
"""

from collections.abc import Iterator

import numpy as np
from sympy import Expr, Mul

from emdsl.algebra.evaluate import Values, tabulate
from emdsl.algebra.indices import arrays, free, walk
from emdsl.algebra.symbols import ROW
from emdsl.language.model.ir import Model
from emdsl.numerics.matrices import LARGE, exceeds

AMPLE = 1e-3  # an independence that is as good as any
EXACT = 30  # roundings, within which terms depend on each other by their making, as age, period and cohort do
SURE = 1e-9  # the rounding of a standardised term, up to which that can be told


def least_independence(model: Model, values: Values, count: int) -> float:
    """Returns the smallest singular value of any predictor's standardised terms that is due to a far column."""
    arguments = dict.fromkeys(argument.body for _, argument in model.arguments)
    tables = (list(_terms(argument, values, count)) for argument in arguments)
    return min((_independence(np.vstack(terms)) for terms in tables if terms), default=1)


def _terms(argument: Expr, values: Values, count: int) -> Iterator[np.ndarray]:
    """Yields [column, row] for each function of the data that something unknown multiplies."""
    products = (node.args for node in walk(argument) if isinstance(node, Mul) and arrays(node, "param", "latent"))
    terms = (Mul(*(factor for factor in factors if not arrays(factor, "param", "latent"))) for factors in products)
    for term in dict.fromkeys(term.as_coeff_Mul()[1] for term in terms if arrays(term, "data")):
        axes = list(free(term) - {ROW})
        if values.keys() >= set(arrays(term)) and not any(axis.is_unit for axis in axes):
            yield tabulate(term, axes, values, {ROW: np.arange(1, count + 1)}).reshape(-1, count)


def _independence(terms: np.ndarray) -> float:
    terms = terms[:, np.isfinite(terms).all(0)]
    if terms.shape[1] <= len(terms) or not len(terms := terms[np.ptp(terms, axis=1) > 0]):
        return 1
    mean, spread = terms.mean(1, keepdims=True), terms.std(1, keepdims=True)
    standard = (terms - mean) / spread / np.sqrt(terms.shape[1])
    if len(terms) >= LARGE and exceeds(standard @ standard.T, AMPLE**2):
        return 1
    directions, singular, _ = np.linalg.svd(standard, full_matrices=False)
    distances = np.abs(mean / spread)
    rounding = np.finfo(float).eps * (1 + distances.max())
    # Powers are far from zero themselves. A product is not, and is as weak as its column is far.
    is_by_distance = (np.abs(directions) * distances > 10).any(0) | (singular * distances.max() > 0.01)
    return singular[is_by_distance & (singular > EXACT * rounding) | (rounding > SURE)].min(initial=1)
