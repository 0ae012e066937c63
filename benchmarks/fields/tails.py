"""Skewed and heavy tails, from a positive latent that shifts a mean."""

import numpy as np

from fields import Truth, case


@case(
    """
    # Log output of firms falls short of a frontier.
    param a     : real
    param b     : real
    param noise : positive
    param rate  : positive
    data labour
    latent   loss   ~ Exponential(rate=rate)
    observed output ~ Normal(a + b * labour - loss, sd=noise)
    """,
    moved={"labour": (2000, 1)},
)
def production_frontier(rng):
    params = {
        "a": rng.uniform(1, 5),
        "b": rng.uniform(0.4, 0.9),
        "noise": rng.uniform(0.1, 0.3),
        "rate": rng.uniform(2, 4),
    }
    return Truth(params, data={"labour": rng.normal(3, 1, 400)})


@case(
    """
    # Each farm is inefficient by the same amount in all years.
    distribution HalfNormal(u | s : positive) on positive pdf sqrt(2 / PI) / s * exp(-u^2 / (2 * s^2))
    param level  : real
    param trend  : real
    param noise  : positive
    param spread : positive
    data year
    latent   loss per farm ~ HalfNormal(spread)
    observed output        ~ Normal(level + trend * year - loss, sd=noise)
    """
)
def panel_frontier(rng):
    params = {"level": rng.uniform(4, 6), "trend": rng.normal(0, 0.05), "noise": 0.15, "spread": rng.uniform(0.3, 0.6)}
    return Truth(params, data={"farm": np.repeat(np.arange(100), 5), "year": np.tile(np.arange(5.0), 100)})


@case(
    """
    # Reaction times in ms: fast guesses, and answers with an exponential tail.
    param share[2] : simplex
    param mu[2]    : real
    param sd[2]    : positive
    param tail[2]  : positive
    latent   z     ~ Categorical(share)
    latent   delay ~ Exponential(scale=tail[z])
    observed time  ~ Normal(mu[z] + delay, sd=sd[z])
    """
)
def ex_gaussian_mixture(rng):
    mu, tail = [rng.uniform(120, 180), rng.uniform(450, 550)], [rng.uniform(30, 50), rng.uniform(100, 200)]
    return Truth({"share": [0.3, 0.7], "mu": mu, "sd": [20, 45], "tail": tail}, n=800)


@case(
    """
    # Two populations of cells, each skewed in its own direction.
    distribution HalfNormal(u) on positive pdf sqrt(2 / PI) * exp(-u^2 / 2)
    param share[2] : simplex
    param mu[2]    : real
    param skew[2]  : real
    param sd[2]    : positive
    latent   z      ~ Categorical(share)
    latent   u      ~ HalfNormal()
    observed signal ~ Normal(mu[z] + skew[z] * u, sd=sd[z])
    """
)
def skew_normal_mixture(rng):
    skew = rng.choice([-1, 1], 2) * rng.uniform(1.5, 2.5, 2)
    return Truth({"share": [0.45, 0.55], "mu": [0, rng.uniform(9, 12)], "skew": skew, "sd": [0.6, 0.8]}, n=800)


@case(
    """
    # Daily returns on a business clock that runs unevenly: the normal inverse Gaussian.
    distribution Wald(h | shape : positive) on positive
        logpdf log(shape / (2 * PI * h^3)) / 2 - shape * (h - 1)^2 / (2 * h)
    param mu    : real
    param drift : real
    param s2    : positive
    param shape : positive
    latent   clock  ~ Wald(shape)
    observed change ~ Normal(mu + drift * clock, var=s2 * clock)
    """,
    moved={"change": (0, 100)},
)
def uneven_clock(rng):
    return Truth({"mu": 0.002, "drift": rng.uniform(-0.004, 0.004), "s2": 1e-4, "shape": rng.uniform(0.7, 2)}, n=800)


@case(
    """
    # Insurance claims, with a risk that varies more than a gamma allows: the Poisson-inverse Gaussian.
    distribution Wald(h | shape : positive) on positive
        logpdf log(shape / (2 * PI * h^3)) / 2 - shape * (h - 1)^2 / (2 * h)
    param a     : real
    param b     : real
    param shape : positive
    data age
    latent   risk   ~ Wald(shape)
    observed claims ~ Poisson(risk * exp(a + b * age))
    """
)
def heavy_claims(rng):
    params = {"a": rng.uniform(0.5, 1.5), "b": rng.uniform(-0.03, 0), "shape": rng.uniform(0.7, 2)}
    return Truth(params, data={"age": rng.uniform(18, 70, 600)})


@case(
    """
    # Counts from a source that is quiet or flaring, over a background whose rate is known.
    param pi[2]   : simplex
    param rate[2] : positive
    data     background
    latent   z      ~ Categorical(pi)
    latent   source ~ Poisson(rate[z])
    latent   noise  ~ Poisson(background)
    observed counts ~ Point(source + noise)
    """
)
def flares_over_a_background(rng):
    params = {"pi": rng.dirichlet([30, 10]), "rate": rng.uniform([1, 9], [3, 14])}
    return Truth(params, data={"background": rng.uniform(1, 6, 600)})


@case(
    """
    # An insect dies if the dose exceeds its tolerance, which is normal within each of two strains.
    param pi[2] : simplex
    param mu[2] : real
    param sigma : positive
    data     dose
    latent   z         ~ Categorical(pi)
    latent   tolerance ~ Normal(mu[z], sd=sigma)
    observed died      ~ Point(dose > tolerance)
    """
)
def resistant_strain(rng):
    params = {"pi": rng.dirichlet([20, 20]), "mu": rng.uniform([2, 7], [3, 8]), "sigma": rng.uniform(0.5, 0.9)}
    return Truth(params, data={"dose": rng.uniform(0, 10, 1500)})
