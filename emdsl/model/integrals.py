"""The mean and the tails of a variable's law, given its parents: by a formula where there is one, else on a grid."""

from collections.abc import Callable

import numpy as np
from scipy.special import gamma, ndtr

from emdsl.algebra.evaluate import Values, evaluate, tabulate
from emdsl.algebra.identities import tidy
from emdsl.algebra.symbols import Index
from emdsl.model import laws
from emdsl.model.quadrature import LogDensity, as_function, mass, mode

Positions = dict[Index, np.ndarray]
CELLS, ZOOMS = 400, 2  # of a grid that begins at a mode, and so need not search
AT_A_TIME = 1500  # densities
ENDLESS = 1e90  # a grid that reaches this far has not met the end of the mass


# Those of the built-in laws that no score gives away.
MEANS: dict[str, Callable[..., np.ndarray]] = {
    "Weibull": lambda shape, scale: scale * gamma(1 + 1 / shape),
    "LogLogistic": lambda shape, scale: np.where(shape > 1, scale / np.sinc(1 / shape), np.nan),
    "LogNormal": lambda mean, sd=0, var=0, precision=np.inf: np.exp(mean + (sd**2 + var + 1 / precision) / 2),
    "InverseGamma": lambda shape, scale: np.where(shape > 1, scale / (shape - 1), np.nan),
    "StudentT": lambda df, location, scale: np.where(df > 1, location, np.nan),
    "Laplace": lambda location, scale: location,
    "Beta": lambda a, b: a / (a + b),
    "Uniform": lambda a, b: (a + b) / 2,
    "VonMises": lambda mean, concentration: np.nan * mean,  # angles do not average
}


def by_branch(law: laws.Law, values: Values, at: Positions, of: Callable[[laws.Law], np.ndarray]) -> np.ndarray:
    """What `of` gives for the branch that each place takes."""
    if not isinstance(law, laws.Cases):
        return of(law)
    chosen = tabulate(law.selector, (), values, at)
    taken = [(chosen == number, option) for number, option in enumerate(law.options, 1) if (chosen == number).any()]
    parts = [np.where(marks, by_branch(option, values, at, of), 0) for marks, option in taken]
    return sum(parts, np.where(np.isnan(chosen), np.nan, 0))


def numeric_mean(law: laws.Density, values: Values, at: Positions) -> np.ndarray:
    """NaN where there is none. Both sides are measured from the mode, which a grid in logs resolves at any scale."""
    if law.distribution.built_in and law.name in MEANS:
        return MEANS[law.name](**{formal.name: tabulate(value.body, (), values, at) for formal, value in law.arguments})
    whole = law.support.whole

    def mean(density: LogDensity, low: np.ndarray, high: np.ndarray, _: np.ndarray) -> np.ndarray:
        peak = mode(density, low, high, whole)
        sides = (
            mass(lambda x: density(x) + np.log(np.abs(x - peak)), start, end, whole, CELLS, ZOOMS)
            for start, end in ((low, peak), (peak, high))
        )
        below, above = (np.where(np.abs(edges).max(0) < ENDLESS, np.nansum(own, 0), np.nan) for edges, own in sides)
        return peak - below + above

    return _for_each_density(mean, law, values, at)


def tails(law: laws.Law, x: np.ndarray, values: Values, at: Positions, column: Index | None) -> np.ndarray:
    """[2, place]: the probabilities below x and above it, each with half of that of x itself."""
    if isinstance(law, laws.Point):
        above = (np.sign(tabulate(law["v"].body, (), values, at) - x) + 1) / 2
        return np.array([1 - above, above])
    if isinstance(law, laws.MvNormal) and column is not None:
        (_, mean), (formal, spread), places = *law.arguments, np.arange(len(x))
        matrices = np.moveaxis(tabulate(spread.body, spread.axes, values, at), -1, 0)
        matrices = np.linalg.inv(matrices) if formal.name == "precision" else matrices
        variance = matrices.diagonal(0, 1, 2)[places, at[column] - 1]
        z = (x - tabulate(mean.at(column), (), values, at)) / np.sqrt(variance)
        return ndtr([z, -z])
    if not isinstance(law, laws.Density):
        return np.full((2, len(x)), np.nan)
    whole = law.support.whole

    def both(density: LogDensity, low: np.ndarray, high: np.ndarray, point: np.ndarray) -> np.ndarray:
        """The side away from the mode is integrated, as it may be tiny."""
        is_low = point < mode(density, low, high, whole)
        start, end = np.where(is_low, low, point + whole), np.where(is_low, point - whole, high)
        outer = np.where(start <= end, np.nansum(mass(density, start, end, whole, CELLS, ZOOMS)[1], 0), 0)
        if whole:
            outer += np.where((low <= point) & (point <= high), np.exp(density(point)) / 2, 0)
        return np.where(is_low, [outer, 1 - outer], [1 - outer, outer])

    return np.where(np.isnan(x), np.nan, _for_each_density(both, law, values, at, x))


def _for_each_density(
    work: Callable[..., np.ndarray], law: laws.Density, values: Values, at: Positions, x: np.ndarray | float = 0
) -> np.ndarray:
    """`work` gets the different ones, some at a time, with the ends of their supports and their x."""
    own, count = law.distribution, len(next(iter(at.values())))
    arguments = [np.broadcast_to(tabulate(value.body, (), values, at), count) for _, value in law.arguments]
    sets, which = np.unique(np.nan_to_num([*arguments, np.broadcast_to(x, count)]), axis=1, return_inverse=True)
    log_density, found = tidy(own.log_density), []
    for start in range(0, sets.shape[1], AT_A_TIME):
        *lines, point = sets[:, start : start + AT_A_TIME]
        known = {**values, **{formal.symbol.array: line for formal, line in zip(own.formals, lines)}}
        low, high = (np.broadcast_to(evaluate(edge, known), len(point)) for edge in (own.support.low, own.support.high))
        found.append(work(as_function(log_density, own.x.symbol.array, known), low, high, point))
    return np.concatenate(found, -1)[..., which.ravel()]
