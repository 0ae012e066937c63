"""Models with data and a start, each in a main size and two nearby."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import peers

import emdsl

GUMBEL = """
distribution Gumbel(x | m, s) on real
    logpdf -(x - m) / s - exp(-(x - m) / s) - log(s)

const K = 3
param pi[K] : simplex
param m[K]  : real
param s[K]  : positive

latent   z ~ Categorical(pi)
observed x ~ Gumbel(m[z], s[z])
"""


@dataclass(frozen=True)
class Job:
    model: str  # a bundled one's name, or the text
    data: np.ndarray | dict
    start: dict
    products: int = 0  # multiply-adds of the plain formulas, where they are most of its work

    def loaded(self):
        shares = self.start.get("pi", self.start.get("start"))
        classes = {} if shares is None else {"K": len(shares)}
        return (emdsl.parse if "\n" in self.model else emdsl.load)(self.model, **classes)


@dataclass(frozen=True)
class Workload:
    make: Callable[..., Job]
    rivals: list
    sizes: list[dict]


def clusters(n, d, k, rng):
    centres = rng.normal(0, 6 / d**0.5, (k, d))
    return centres[rng.integers(k, size=n)] + rng.normal(size=(n, d)), centres + rng.normal(0, 0.3 / d**0.5, (k, d))


def even(k):
    return np.full(k, 1 / k)


def full(rng, n, d, k):
    """A quadratic form and a scatter for each row and class, each using symmetry."""
    x, mu = clusters(n, d, k, rng)
    start = {"pi": even(k), "mu": mu, "Sigma": np.tile(np.eye(d), (k, 1, 1))}
    return Job("gaussian_mixture", x, start, n * k * (d + 1) * (d + 2))


def diagonal(rng, n, d, k):
    x, mu = clusters(n, d, k, rng)
    return Job("gaussian_diag", x, {"pi": even(k), "mu": mu, "sigma2": np.ones((k, d))}, 4 * n * k * d)


def one_dimension(rng, n, k):
    x, mu = clusters(n, 1, k, rng)
    return Job("normal_mixture", x, {"pi": even(k), "mu": mu[:, 0], "sigma": np.ones(k)})


def bernoulli(rng, n, d, k):
    mu = rng.uniform(0.2, 0.4, (k, d))
    x = 1.0 * (rng.random((n, d)) < mu[rng.integers(k, size=n)])
    return Job("bernoulli_mixture", x, {"pi": even(k), "mu": 0.5 * mu + 0.15}, 2 * n * k * d)


def heavy_tails(rng, n, d, k):
    centres = rng.normal(0, 3, (k, d))
    x = centres[rng.integers(k, size=n)] + rng.normal(size=(n, d)) / np.sqrt(rng.gamma(3, 1 / 3, (n, 1)))
    start = {"pi": even(k), "mu": centres + 0.2, "Sigma": np.tile(np.eye(d), (k, 1, 1)), "nu": np.full(k, 4.0)}
    return Job("t_mixture", x, start)


def answers(rng, n, d, k):
    p = rng.dirichlet([2, 2, 2], (k, d))
    x = 1.0 + (rng.random((n, d, 1)) > p.cumsum(-1)[rng.integers(k, size=n)][..., :2]).sum(-1)
    return Job("latent_class", x, {"pi": even(k), "p": (p + 1 / 3) / 2})


def chain(rng, n, k):
    states, mu = np.cumsum(rng.random(n) < 0.05) % k, 2.0 * np.arange(k) - 0.5 * (-1) ** np.arange(k)
    start = {"start": even(k), "A": 0.7 * np.eye(k) + 0.3 / k, "mu": mu, "sigma2": np.ones(k)}
    return Job("normal_hmm", (2.0 * states + rng.normal(size=n))[:, None], start)


def poisson_regressions(rng, n, d, k):
    x, z, alpha, beta = rng.normal(size=(n, d)), rng.integers(k, size=n), np.arange(k), rng.normal(0, 0.3, (k, d))
    y = 1.0 * rng.poisson(np.exp(alpha[z] + (beta[z] * x).sum(1)))
    return Job("poisson_regression_mixture", {"x": x, "y": y}, {"pi": even(k), "alpha": alpha + 0.2, "beta": beta / 2})


def own_density(rng, n, k):
    m = 2.5 * np.arange(k)
    return Job(GUMBEL, {"x": rng.gumbel(m[rng.integers(k, size=n)])}, {"pi": even(k), "m": m + 0.4, "s": 1 + even(k)})


def random_slopes(rng, n, k):
    """Groups of about k rows."""
    group, t = rng.integers(n // k, size=n), rng.normal(size=n)
    intercept, slope = rng.normal(size=(2, n // k))
    data = {"subject": group, "t": t, "y": intercept[group] + slope[group] * t + rng.normal(size=n)}
    return Job("random_slopes", data, {"beta": np.ones(2), "G": np.eye(2), "sigma2": 2.0})


def sized(*rows, names="ndk"):
    return [dict(zip(names, row)) for row in rows]


NORMAL = [peers.scikit_learn, peers.pomegranate, peers.mclust]
LABELS = [peers.stepmix, peers.pomegranate]
WORKLOADS = {
    "full-8": Workload(full, NORMAL, sized((500_000, 8, 8), (400_000, 7, 11), (700_000, 10, 5))),
    "full-32": Workload(full, NORMAL, sized((100_000, 32, 16), (130_000, 27, 13), (80_000, 37, 19))),
    "full-200": Workload(full, NORMAL, sized((20_000, 200, 5), (25_000, 170, 6), (18_000, 233, 4))),
    "diagonal": Workload(diagonal, NORMAL, sized((500_000, 16, 8), (600_000, 13, 10), (400_000, 21, 7))),
    "one-dimension": Workload(one_dimension, NORMAL, sized((2_000_000, 3), (3_000_000, 2), (1_500_000, 5), names="nk")),
    "bernoulli": Workload(bernoulli, LABELS, sized((60_000, 784, 10), (80_000, 501, 13), (50_000, 1000, 7))),
    "t-mixture": Workload(
        heavy_tails, [peers.studenttmixture], sized((200_000, 4, 4), (300_000, 3, 5), (150_000, 6, 3))
    ),
    "latent-classes": Workload(answers, LABELS, sized((1_000_000, 7, 4), (100_000, 30, 5))),
    "chain": Workload(chain, [peers.hmmlearn], sized((1_000_000, 3), (1_500_000, 2), (700_000, 5), names="nk")),
    "poisson-regressions": Workload(poisson_regressions, [], sized((500_000, 4, 3), (700_000, 2, 2), (300_000, 9, 4))),
    "own-density": Workload(own_density, [], sized((1_000_000, 3), (1_500_000, 2), (600_000, 5), names="nk")),
    "random-slopes": Workload(random_slopes, [], sized((1_000_000, 10), (1_000_000, 100), names="nk")),
}
