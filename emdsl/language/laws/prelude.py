"""The built-in scalar laws, one record for each. To add a law, add a record.

The text is what a user would write, and is all that the derivation sees. In it, an argument that ends in = must be
named, because textbooks disagree about it. A law has no cdf where no formula keeps its digits in both tails, and is
then integrated. The generator and the mean only save time: a user's law is inverted and integrated instead.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import gamma

from emdsl.language.laws.law import Rng


@dataclass(frozen=True)
class BuiltIn:
    text: str
    draw: Callable[..., np.ndarray]  # takes a generator, and then the arguments in the order of the text
    mean: Callable[..., np.ndarray]  # NaN where there is none
    is_angle: bool = False  # it may be given in any turn, over each of which the density integrates to one

    @property
    def name(self) -> str:
        return self.text.partition("(")[0].split()[1]


def _poisson(rng: Rng, rate: np.ndarray) -> np.ndarray:
    try:
        return rng.poisson(rate)
    except ValueError:  # NumPy refuses a rate past its whole numbers. A count that large is its mean to nine digits
        return np.where(rate < 1e18, rng.poisson(np.minimum(rate, 1e18)), rate)


PRELUDE = (
    BuiltIn(
        """distribution Bernoulli(x | p : probability) on counts(0, 1)
        logpdf x * log(p) + (1 - x) * log(1 - p)""",
        draw=lambda rng, p: rng.binomial(1, p),
        mean=lambda p: p,
    ),
    BuiltIn(
        """distribution Binomial(x | n : counts, p : probability) on counts(0, n)
        logpdf lgamma(n + 1) - lgamma(x + 1) - lgamma(n - x + 1) + x * log(p) + (n - x) * log(1 - p)
        cdf 1 - betainc(x + 1, n - x, p)""",
        draw=lambda rng, n, p: rng.binomial(n.astype(int), p),
        mean=lambda n, p: n * p,
    ),
    BuiltIn(
        """distribution Poisson(x | rate : interval(0, inf)) on counts
        logpdf x * log(rate) - rate - lgamma(x + 1)
        cdf 1 - gammainc(x + 1, rate)""",
        draw=_poisson,
        mean=lambda rate: rate,
    ),
    BuiltIn(
        """distribution Geometric(x | p : probability) on counts
        logpdf log(p) + x * log(1 - p)
        cdf 1 - (1 - p)^(x + 1)""",
        draw=lambda rng, p: rng.geometric(p) - 1,
        mean=lambda p: (1 - p) / p,
    ),
    BuiltIn(
        """distribution Normal(x | mean, sd= : positive) on real
        logpdf -log(2 * PI) / 2 - log(sd) - (x - mean)^2 / (2 * sd^2)
        cdf Phi((x - mean) / sd)""",
        draw=Rng.normal,
        mean=lambda mean, sd: mean,
    ),
    BuiltIn(
        """distribution Normal(x | mean, var= : positive) on real
        logpdf -log(2 * PI) / 2 - log(var) / 2 - (x - mean)^2 / (2 * var)
        cdf Phi((x - mean) / sqrt(var))""",
        draw=lambda rng, mean, var: rng.normal(mean, var**0.5),
        mean=lambda mean, var: mean,
    ),
    BuiltIn(
        """distribution Normal(x | mean, precision= : positive) on real
        logpdf -log(2 * PI) / 2 + log(precision) / 2 - precision * (x - mean)^2 / 2
        cdf Phi((x - mean) * sqrt(precision))""",
        draw=lambda rng, mean, precision: rng.normal(mean, precision**-0.5),
        mean=lambda mean, precision: mean,
    ),
    BuiltIn(
        """distribution LogNormal(x | mean, sd= : positive) on positive
        logpdf -log(x) - log(2 * PI) / 2 - log(sd) - (log(x) - mean)^2 / (2 * sd^2)
        cdf Phi((log(x) - mean) / sd)""",
        draw=Rng.lognormal,
        mean=lambda mean, sd: np.exp(mean + sd**2 / 2),
    ),
    BuiltIn(
        """distribution LogNormal(x | mean, var= : positive) on positive
        logpdf -log(x) - log(2 * PI) / 2 - log(var) / 2 - (log(x) - mean)^2 / (2 * var)
        cdf Phi((log(x) - mean) / sqrt(var))""",
        draw=lambda rng, mean, var: rng.lognormal(mean, var**0.5),
        mean=lambda mean, var: np.exp(mean + var / 2),
    ),
    BuiltIn(
        """distribution LogNormal(x | mean, precision= : positive) on positive
        logpdf -log(x) - log(2 * PI) / 2 + log(precision) / 2 - precision * (log(x) - mean)^2 / 2
        cdf Phi((log(x) - mean) * sqrt(precision))""",
        draw=lambda rng, mean, precision: rng.lognormal(mean, precision**-0.5),
        mean=lambda mean, precision: np.exp(mean + 0.5 / precision),
    ),
    BuiltIn(
        """distribution Gamma(x | shape : positive, rate= : positive) on positive
        logpdf shape * log(rate) - lgamma(shape) + (shape - 1) * log(x) - rate * x
        cdf gammainc(shape, rate * x)""",
        draw=lambda rng, shape, rate: np.maximum(rng.gamma(shape, 1 / rate), 1e-300),
        mean=lambda shape, rate: shape / rate,
    ),
    BuiltIn(
        """distribution Gamma(x | shape : positive, scale= : positive) on positive
        logpdf -shape * log(scale) - lgamma(shape) + (shape - 1) * log(x) - x / scale
        cdf gammainc(shape, x / scale)""",
        draw=lambda rng, shape, scale: np.maximum(rng.gamma(shape, scale), 1e-300),
        mean=lambda shape, scale: shape * scale,
    ),
    BuiltIn(
        """distribution InverseGamma(x | shape : positive, scale= : positive) on positive
        logpdf shape * log(scale) - lgamma(shape) - (shape + 1) * log(x) - scale / x
        cdf 1 - gammainc(shape, scale / x)""",
        draw=lambda rng, shape, scale: scale / rng.gamma(shape),
        mean=lambda shape, scale: np.where(shape > 1, scale / (shape - 1), np.nan),
    ),
    BuiltIn(
        """distribution Exponential(x | rate= : positive) on interval(0, inf)
        logpdf log(rate) - rate * x
        cdf 1 - exp(-rate * x)""",
        draw=lambda rng, rate: rng.exponential(1 / rate),
        mean=lambda rate: 1 / rate,
    ),
    BuiltIn(
        """distribution Exponential(x | scale= : positive) on interval(0, inf)
        logpdf -log(scale) - x / scale
        cdf 1 - exp(-x / scale)""",
        draw=Rng.exponential,
        mean=lambda scale: scale,
    ),
    BuiltIn(
        """distribution Beta(x | a : positive, b : positive) on interval(0, 1)
        logpdf lgamma(a + b) - lgamma(a) - lgamma(b) + (a - 1) * log(x) + (b - 1) * log(1 - x)
        cdf betainc(a, b, x)""",
        draw=lambda rng, a, b: np.clip(rng.beta(a, b), 1e-300, 1 - 2**-53),
        mean=lambda a, b: a / (a + b),
    ),
    BuiltIn(
        """distribution Uniform(x | a, b) on interval(a, b)
        logpdf -log(b - a)
        cdf (x - a) / (b - a)""",
        draw=Rng.uniform,
        mean=lambda a, b: (a + b) / 2,
    ),
    BuiltIn(
        """distribution NegativeBinomial(x | mean= : positive, size= : positive) on counts
        logpdf lgamma(x + size) - lgamma(size) - lgamma(x + 1) - size * log(1 + mean / size)
            + x * (log(mean) - log(size + mean))
        cdf 1 - betainc(x + 1, size, mean / (size + mean))""",
        draw=lambda rng, mean, size: _poisson(rng, rng.gamma(size, mean / size)),
        mean=lambda mean, size: mean,
    ),
    BuiltIn(
        """distribution Weibull(x | shape : positive, scale= : positive) on positive
        logpdf log(shape) - log(scale) + (shape - 1) * (log(x) - log(scale)) - exp(shape * (log(x) - log(scale)))
        cdf 1 - exp(-exp(shape * (log(x) - log(scale))))""",
        draw=lambda rng, shape, scale: np.maximum(scale * rng.weibull(shape), 1e-300),
        mean=lambda shape, scale: scale * gamma(1 + 1 / shape),
    ),
    BuiltIn(
        """distribution LogLogistic(x | shape : positive, scale= : positive) on positive
        logpdf log(shape) - log(x) + log(logistic(shape * (log(x) - log(scale))))
            + log(logistic(shape * (log(scale) - log(x))))
        cdf logistic(shape * (log(x) - log(scale)))""",
        draw=lambda rng, shape, scale: np.exp(rng.logistic(np.log(scale), 1 / shape).clip(-300, 300)),
        mean=lambda shape, scale: np.where(shape > 1, scale / np.sinc(1 / shape), np.nan),
    ),
    BuiltIn(
        """distribution StudentT(x | df : positive, location, scale= : positive) on real
        logpdf lgamma((df + 1) / 2) - lgamma(df / 2) - log(df * PI) / 2 - log(scale)
            - (df + 1) / 2 * log(1 + (x - location)^2 / (df * scale^2))""",
        draw=lambda rng, df, location, scale: location + scale * rng.standard_t(df),
        mean=lambda df, location, scale: np.where(df > 1, location, np.nan),
    ),
    BuiltIn(
        """distribution Laplace(x | location, scale= : positive) on real
        logpdf -log(2 * scale) - abs(x - location) / scale""",
        draw=Rng.laplace,
        mean=lambda location, scale: location,
    ),
    BuiltIn(
        """distribution VonMises(x | mean, concentration= : positive) on real
        logpdf concentration * cos(x - mean) - log(2 * PI) - log(besseli(0, concentration))""",
        draw=Rng.vonmises,
        mean=lambda mean, concentration: np.nan * mean,
        is_angle=True,
    ),
)
