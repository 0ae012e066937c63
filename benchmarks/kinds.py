"""One model of each kind, with a table of a usual size and the sizes along which it can grow."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import workloads
from scipy.special import expit


@dataclass(frozen=True)
class Kind:
    model: str  # a bundled one's name
    table: Callable[..., dict]  # takes a generator and the sizes. With groups, the rows are those of each group
    usual: dict[str, int]
    classes: str = ""  # the const that the states set
    powers: dict[str, int] = field(default_factory=dict)  # of each size in the work that is needed, if not 1
    columns: dict[str, list[str]] = field(default_factory=dict)
    is_series: bool = False


def items_of(array):
    return {f"x{number}": column for number, column in enumerate(array.T, 1)}


def with_gaps(rng, array):
    return np.where(rng.random(array.shape) < 0.05, np.nan, array)


def named(prefix, codes):
    return np.char.add(prefix, codes.astype(str))


def clusters(rng, rows, items, states):
    return items_of(workloads.full(rng, rows, items, states).data)


def answers(rng, rows, items, states):
    return items_of(with_gaps(rng, workloads.answers(rng, rows, items, states).data))


def factors(rng, rows, items):
    return items_of(rng.normal(size=(rows, 2)) @ rng.normal(size=(2, items)) + rng.normal(size=(rows, items)))


def marks(rng, rows, items):
    chances = expit(rng.normal(size=items) + rng.uniform(0.7, 2, items) * rng.normal(size=(rows, 1)))
    return items_of(1.0 * (rng.random((rows, items)) < chances))


def regression(rng, rows, levels):
    x, site = rng.normal(size=rows), rng.integers(levels, size=rows)
    y = x + rng.normal(size=levels)[site] + rng.standard_t(4, rows)
    return {"dose": x, "site": named("s", site), "y": with_gaps(rng, y)}


def survival(rng, rows, levels):
    x, site = rng.normal(size=rows), rng.integers(levels, size=rows)
    times = np.exp(0.5 * x + rng.normal(0, 0.3, levels)[site]) * rng.weibull(1.5, rows)
    return {"dose": x, "site": named("s", site)} | censored(rng, times)


def censored(rng, times):
    ends = rng.exponential(3, len(times))
    return {"time": np.minimum(times, ends), "event": 1.0 * (times < ends)}


def slopes(rng, rows, groups):
    return workloads.random_slopes(rng, rows * groups, rows).data


def logistic(rng, rows, groups):
    group, x = np.arange(rows * groups) // rows, rng.normal(size=rows * groups)
    return {"group": group, "x": x, "y": 1.0 * (rng.random(len(x)) < expit(x + rng.normal(size=groups)[group]))}


def frailty(rng, rows, groups):
    group, x = np.arange(rows * groups) // rows, rng.normal(size=rows * groups)
    rates = rng.gamma(2, 1 / 2, groups)[group] * np.exp(0.5 * x)
    return {"group": group, "x": x} | censored(rng, rng.exponential(1 / rates) ** (1 / 1.5))


def crossed(rng, rows, groups):
    rater, item = np.arange(rows * groups) // rows, rng.integers(groups // 2, size=rows * groups)
    y = rng.normal(size=groups)[rater] + rng.normal(size=groups)[item] + rng.normal(size=len(item))
    return {"rater": rater, "item": item, "y": y}


def chain(rng, rows, states):
    return {"x": workloads.chain(rng, rows, states).data[:, 0]}


def level(rng, rows):
    return {"y": with_gaps(rng, rng.normal(0, 0.5, rows).cumsum() + rng.normal(size=rows))}


COVARIATES = {"x": ["dose", "site"]}
KINDS = {
    "mixture": Kind("gaussian_mixture", clusters, {"rows": 1000, "items": 3, "states": 2}, "K", {"items": 2}),
    "classes": Kind("latent_class", answers, {"rows": 1000, "items": 6, "states": 2}, "K"),
    "factors": Kind("factor_analysis", factors, {"rows": 500, "items": 8}, powers={"items": 2}),
    "items": Kind("two_parameter_logistic", marks, {"rows": 500, "items": 8}),
    "regression": Kind("robust_regression", regression, {"rows": 2000, "levels": 5}, columns=COVARIATES),
    "survival": Kind("weibull_regression", survival, {"rows": 2000, "levels": 5}, columns=COVARIATES),
    "mixed": Kind("random_slopes", slopes, {"rows": 10, "groups": 200}),
    "logistic": Kind("logistic_mixed", logistic, {"rows": 10, "groups": 50}),
    "frailty": Kind("survival_frailty", frailty, {"rows": 10, "groups": 100}),
    "crossed": Kind("crossed_intercepts", crossed, {"rows": 10, "groups": 100}, powers={"groups": 2}),
    "chain": Kind("normal_hmm", chain, {"rows": 1000, "states": 2}, "K", {"states": 2}, is_series=True),
    "state": Kind("local_level", level, {"rows": 1000}, is_series=True),
}
