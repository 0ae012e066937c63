"""The mean and the tails of a variable's law, given its parents: by a formula where there is one, else numerically."""

from collections.abc import Callable

import numpy as np
from scipy.special import gamma, ndtr, softmax

from emdsl.algebra.evaluate import Values, tabulate
from emdsl.algebra.symbols import Index
from emdsl.language import laws
from emdsl.numerics.intervals import INTERVALS_AT_A_TIME, Measure, different_columns, integrated

Positions = dict[Index, np.ndarray]
Ends = np.ndarray | float
FAR, FAR_COUNT = 1e100, 2.0**48  # an integral that still grows out here has no limit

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


def numeric_mean(law: laws.Law, values: Values, at: Positions) -> np.ndarray:
    """NaN where there is none."""
    if isinstance(law, laws.Density) and law.distribution.built_in and law.name in MEANS:
        return MEANS[law.name](**{formal.name: tabulate(value.body, (), values, at) for formal, value in law.arguments})
    if isinstance(law, laws.Categorical):  # beside a law of numbers, its levels are numbers too
        shares = tabulate(law["p"].body, law["p"].axes, values, at)
        return np.arange(1, len(shares) + 1) @ shares
    mean = mean_within(law, -np.inf, np.inf, values, at)
    return np.where(np.isfinite(mean), mean, np.nan)


def mean_within(law: laws.Law, low: Ends, high: Ends, values: Values, at: Positions) -> np.ndarray:
    """Of the values above `low` and up to `high`. It is infinite where the tail is too heavy."""
    if isinstance(law, laws.Point):
        return tabulate(law["v"].body, (), values, at)
    measure, table = _table(law, low, high, values, at)
    different, which = different_columns(table)
    parts = np.split(different, range(INTERVALS_AT_A_TIME, different.shape[1], INTERVALS_AT_A_TIME), axis=1)
    return np.concatenate([_mean(measure, part) for part in parts])[which]


def _mean(measure: Measure, table: np.ndarray) -> np.ndarray:
    """From the integrals of the distance to a point in the interval, which are those of positive functions."""
    (low, high, *_), arguments = measure.clipped(*table), table[2:]
    origin, log_mass = np.clip(0, low, high), measure.log_mass((), *table)

    def side(start: np.ndarray, end: np.ndarray) -> np.ndarray:
        found, own = np.zeros(len(low)), np.flatnonzero(start < end)

        def log_integrand(x: np.ndarray, owner: np.ndarray) -> np.ndarray:
            return measure.density[()](x, *arguments[:, own[owner], None]) + np.log(
                np.abs(x - origin[own[owner], None])
            )

        if len(own):
            nodes = integrated(log_integrand, start[own], end[own], measure.is_whole)
            is_endless = nodes.mean(np.abs(nodes.x) > (FAR_COUNT if measure.is_whole else FAR)) > 1e-3
            found[own] = np.where(is_endless, np.inf, np.exp(nodes.log_mass - log_mass[own]))
        return found

    return origin - side(low, origin) + side(origin, high)


def _table(law: laws.Law, low: Ends, high: Ends, values: Values, at: Positions) -> tuple[Measure, np.ndarray]:
    """As the measure takes them: the ends, within any truncation, and then the arguments."""
    density = law.untruncated
    assert isinstance(density, laws.Density)
    if isinstance(law, laws.Truncated):
        lower, upper = (tabulate(end, (), values, at) for end in (law.lower, law.upper))
        low, high = np.maximum(low, np.ceil(lower) - 1 if law.support.whole else lower), np.minimum(high, upper)
    arguments = (tabulate(value.body, (), values, at) for _, value in density.arguments)
    places = next(iter(at.values()))
    return density.distribution.formulas.measure(), np.array(
        np.broadcast_arrays(places, low, high, *arguments)[1:], float
    )


def tails(
    law: laws.Law, low: np.ndarray, high: np.ndarray, values: Values, at: Positions, column: Index | None
) -> np.ndarray:
    """[2, place]: the probabilities below a value or a window and above it, each with half of its own."""
    if isinstance(law, laws.Point):
        point = tabulate(law["v"].body, (), values, at)
        above = np.where(point > high, 1, np.where((point > low) | (point == high), 0.5, 0 * low))
        return np.array([1 - above, above])
    if isinstance(law, laws.MvNormal) and column is not None:
        (_, mean), (formal, spread), places = *law.arguments, np.arange(len(low))
        matrices = np.moveaxis(tabulate(spread.body, spread.axes, values, at), -1, 0)
        matrices = np.linalg.inv(matrices) if formal.name == "precision" else matrices
        variance = matrices.diagonal(0, 1, 2)[places, at[column] - 1]
        z = (low - tabulate(mean.at(column), (), values, at)) / np.sqrt(variance)
        return ndtr([z, -z])
    if not isinstance(law.untruncated, laws.Density) or law.name == "VonMises":
        return np.full((2, len(low)), np.nan)

    def log_mass(start: Ends, end: Ends) -> np.ndarray:
        measure, table = _table(law, start, end, values, at)
        return measure.log_mass((), *table)

    low = np.where((low == high) & law.support.whole, np.ceil(low) - 1, low)
    logs = np.array([log_mass(-np.inf, low), log_mass(low, high), log_mass(high, np.inf)])
    below, within, above = softmax(logs, 0)
    return np.where(np.isnan(low), np.nan, [below + within / 2, above + within / 2])
