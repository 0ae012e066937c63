"""Do the default 95% intervals cover in small designs? python benchmarks/small_samples.py [KIND ...] [--sets 1000]

Each data set has a size drawn from its kind's range. The table gives the share of intervals that hold the true effect,
of those that hold the true variance or shape, and of the effect's plain Wald intervals. No interval is a miss.
"""

import argparse
import warnings
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

import emdsl

Rng, Table = np.random.Generator, dict[str, np.ndarray]
EFFECT = 0.5
REGRESSION = "param a : real\nparam b : real\nparam spread : positive\ndata x\n"
BY_GROUP = REGRESSION + "latent u per group ~ Normal(0, var=spread)\n"


@dataclass(frozen=True)
class Kind:
    text: str  # b is the effect, and spread the variance or the shape
    spread: float
    draw: Callable[[Rng, float], Table]


def groups(rng: Rng, variance: float, fewest: int, most: int) -> tuple[Table, np.ndarray]:
    """Returns 5 to 12 groups of unequal sizes, of which every other is treated, and each row's linear predictor."""
    count = rng.integers(5, 13)
    group = np.repeat(np.arange(count), rng.integers(fewest, most + 1, count))
    return {"group": group, "x": group % 2}, EFFECT * (group % 2) + rng.normal(0, variance**0.5, count)[group]


def linear(rng: Rng, variance: float) -> Table:
    table, eta = groups(rng, variance, 3, 10)
    return table | {"y": rng.normal(eta)}


def logistic(rng: Rng, variance: float) -> Table:
    table, eta = groups(rng, variance, 20, 40)
    return table | {"y": rng.binomial(1, expit(eta - 0.3))}


def counts(rng: Rng, variance: float) -> Table:
    table, eta = groups(rng, variance, 4, 10)
    return table | {"y": rng.poisson(np.exp(1 + eta))}


def split_plot(rng: Rng, variance: float) -> Table:
    """Three to six blocks of two plots, which x tells apart, each with four subplots. One in twenty is lost."""
    blocks = rng.integers(3, 7)
    block, x, dose = (axis.ravel() for axis in np.indices((blocks, 2, 4)))
    effects = rng.normal(size=blocks)[block] + rng.normal(0, variance**0.5, (blocks, 2))[block, x]
    table = {"block": block, "group": 2 * block + x, "x": x, "dose": dose}
    table["y"], kept = rng.normal(EFFECT * x + 0.3 * dose + effects), rng.random(len(x)) > 0.05
    return {name: column[kept] for name, column in table.items()}


def meta_analysis(rng: Rng, variance: float) -> Table:
    known = rng.uniform(0.02, 0.2, rng.integers(5, 11))
    return {"known": known, "y": rng.normal(EFFECT, np.sqrt(variance + known))}


def survival(rng: Rng, shape: float) -> Table:
    """Fifty patients, followed until the thirtieth event."""
    x = np.arange(50) % 2
    time = np.exp(EFFECT * x) * rng.weibull(shape, 50)
    end = np.sort(time)[29]
    return {"x": x, "time": np.minimum(time, end), "event": 1 * (time <= end)}


KINDS = {
    "linear_mixed": Kind(BY_GROUP + "param v : positive\nobserved y ~ Normal(a + b * x + u, var=v)", 0.5, linear),
    "logistic_mixed": Kind(BY_GROUP + "observed y ~ Bernoulli(logistic(a + b * x + u))", 0.5, logistic),
    "poisson_mixed": Kind(BY_GROUP + "observed y ~ Poisson(exp(a + b * x + u))", 0.25, counts),
    "split_plot": Kind(
        BY_GROUP + "param c : real\nparam v[2] : positive\ndata dose\nlatent w per block ~ Normal(0, var=v[1])\n"
        "observed y ~ Normal(a + b * x + c * dose + u + w, var=v[2])",
        0.5,
        split_plot,
    ),
    "meta_analysis": Kind(
        "param b : real\nparam spread : positive\ndata known\nlatent u ~ Normal(0, var=spread)\n"
        "observed y ~ Normal(b + u, var=known)",
        0.1,
        meta_analysis,
    ),
    "survival": Kind(
        REGRESSION + "data event\nobserved time ~ Censored(Weibull(spread, scale=exp(a + b * x)), event=event)",
        1.5,
        survival,
    ),
}


def coverage(name: str, numbers: range) -> np.ndarray:
    """Returns the shares of the effect's intervals that cover, of the spread's, and of the effect's by Wald."""
    kind, covered = KINDS[name], []
    model = emdsl.parse(kind.text)
    for number in numbers:
        table = kind.draw(np.random.default_rng([zlib.crc32(name.encode()), number]), kind.spread)
        fit = model.fit(table, se=True, threads=1)
        (low, high), (least, most) = fit.intervals["b"], fit.intervals["spread"]
        is_near = abs(fit.params["b"] - EFFECT) < 1.959964 * fit.se["b"]
        covered.append([low <= EFFECT <= high, least <= kind.spread <= most, is_near])
    return np.mean(covered, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", help=f"kinds, of {', '.join(KINDS)} (default: all)")
    parser.add_argument("--sets", type=int, default=1000, help="data sets of each kind")
    parser.add_argument("--first", type=int, default=0, help="the number of the first data set")
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    print("| Design | Effect | Variance or shape | Effect, by Wald |\n|---|---|---|---|")
    for name in options.names or KINDS:
        shares = coverage(name, range(options.first, options.first + options.sets))
        print(f"| {name} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)


if __name__ == "__main__":
    main()
