"""Rocks, rivers, weather and climate."""

import numpy as np

from fields import Truth, case


@case(
    """
    # Ages of detrital zircons in Ma, with known errors, from three sources.
    param share[3]  : simplex
    param source[3] : real
    param spread    : positive
    data error
    latent   z   ~ Categorical(share)
    observed age ~ Normal(source[z], var=error^2 + spread^2)
    """,
)
def detrital_ages(rng):
    params = {
        "share": rng.dirichlet([8, 30, 20]),
        "source": rng.uniform([280, 400, 1000], [320, 470, 1800]),
        "spread": rng.uniform(8, 18),
    }
    return Truth(params, data={"error": rng.uniform(4, 20, 200)})


@case(
    """
    # Daily rain in mm: a dry state, and two wet ones with gamma amounts.
    param moves[3, 3] : simplex
    param shape       : positive
    param scale[2]    : positive
    latent   weather ~ Markov([1/2, 1/4, 1/4], moves)
    observed rain    ~ Cases(weather, Point(0), Gamma(shape, scale=scale[1]), Gamma(shape, scale=scale[2]))
    """,
    hard=True,
)
def daily_rainfall(rng):
    params = {
        "moves": [rng.dirichlet(row) for row in ([75, 17, 8], [32, 55, 13], [12, 25, 63])],
        "shape": rng.uniform(1.2, 2),
        "scale": rng.uniform([0.7, 7], [1.4, 12]),
    }
    return Truth(params, 1461)


@case(
    """
    # Annual peak flows in m3/s, from snowmelt or, less often, from storms.
    distribution Gumbel(x | mode, scale : positive) on real
        logpdf -log(scale) - (x - mode) / scale - exp(-(x - mode) / scale)
    param cause[2] : simplex
    param mode[2]  : real
    param scale[2] : positive
    latent   z    ~ Categorical(cause)
    observed peak ~ Gumbel(mode[z], scale[z])
    """,
    hard=True,
)
def mixed_floods(rng):
    params = {
        "cause": rng.dirichlet([40, 14]),
        "mode": rng.uniform([300, 750], [400, 1000]),
        "scale": rng.uniform([45, 130], [75, 220]),
    }
    return Truth(params, 300)


@case(
    """
    # A rating curve: discharge in m3/s is a power of the stage above a datum, in metres above the sea.
    param coefficient : positive
    param datum       : interval(-inf, 212.5)
    param exponent    : positive
    param sd          : positive
    data stage
    observed discharge ~ LogNormal(log(coefficient) + exponent * log(stage - datum), sd=sd)
    """,
    hard=True,
)
def rating_curve(rng):
    params = {
        "coefficient": rng.uniform(8, 40),
        "datum": rng.uniform(211.8, 212.3),
        "exponent": rng.uniform(1.5, 2.4),
        "sd": rng.uniform(0.05, 0.12),
    }
    return Truth(params, data={"stage": 212.5 + rng.gamma(1.3, 0.7, 160)})


@case(
    """
    # Aftershocks in intervals of time, in days: a power-law decay over a steady background.
    param background   : positive
    param productivity : positive
    param c            : positive
    param p            : positive
    data day
    data length
    observed quakes ~ Poisson(length * (background + productivity / (day + c)^p))
    """,
    hard=True,
)
def aftershock_decay(rng):
    params = {
        "background": rng.uniform(0.3, 1.5),
        "productivity": rng.uniform(150, 500),
        "c": rng.uniform(0.03, 0.3),
        "p": rng.uniform(0.95, 1.35),
    }
    edges = np.geomspace(0.005, 1000, 201)
    return Truth(params, data={"day": np.sqrt(edges[1:] * edges[:-1]), "length": np.diff(edges)})


@case(
    """
    # Monthly carbon dioxide in ppm: exponential growth above a baseline, and a yearly cycle.
    param baseline  : real
    param excess    : positive
    param growth    : positive
    param amplitude : positive
    param peak      : real
    param sd        : positive
    data year
    let cycle = amplitude * cos(2 * PI * (year - peak))
    observed co2 ~ Normal(baseline + excess * exp(growth * (year - 1990)) + cycle, sd=sd)
    """,
    hard=True,
    arbitrary=("peak",),
    rewritten=(
        """
        param baseline : real
        param onset    : real
        param doubling : positive
        param a        : real
        param b        : real
        param variance : positive
        data year
        let cycle = a * cos(2 * PI * year) + b * sin(2 * PI * year)
        observed co2 ~ Normal(baseline + 2^((year - onset) / doubling) + cycle, var=variance)
        """,
    ),
)
def carbon_dioxide(rng):
    params = {
        "baseline": rng.uniform(265, 290),
        "excess": rng.uniform(65, 85),
        "growth": rng.uniform(0.016, 0.022),
        "amplitude": rng.uniform(2, 6),
        "peak": rng.uniform(0.2, 0.4),
        "sd": rng.uniform(0.4, 0.9),
    }
    return Truth(params, data={"year": 1990 + (np.arange(372) + 0.5) / 12})


@case(
    """
    # Monthly temperature anomalies against a neighbour, with a step when the station was moved.
    param offset : real
    param step   : real
    param moved  : real
    param sd     : positive
    data year
    observed difference ~ Normal(offset + step * logistic(6 * (year - moved)), sd=sd)
    """,
    hard=True,
    moved={"year": (-2005, 1), "difference": (0, 1.8)},
)
def station_relocation(rng):
    params = {
        "offset": rng.uniform(-1, 1),
        "step": rng.choice([-1, 1]) * rng.uniform(0.4, 0.9),
        "moved": rng.uniform(1993, 2017),
        "sd": rng.uniform(0.25, 0.4),
    }
    return Truth(params, data={"year": 1990 + np.arange(360) / 12})


@case(
    """
    # Water retained by a soil against suction in cm.
    param residual  : probability
    param saturated : probability
    param alpha     : positive
    param n         : interval(1, inf)
    param sd        : positive
    data suction
    observed water ~ Normal(residual + (saturated - residual) / (1 + (alpha * suction)^n)^(1 - 1 / n), sd=sd)
    """,
    hard=True,
)
def water_retention(rng):
    params = {
        "residual": rng.uniform(0.04, 0.1),
        "saturated": rng.uniform(0.38, 0.48),
        "alpha": rng.uniform(0.01, 0.08),
        "n": rng.uniform(1.4, 2.4),
        "sd": rng.uniform(0.008, 0.018),
    }
    return Truth(params, data={"suction": np.tile(np.geomspace(1, 15000, 15), 10)})


@case(
    """
    # Two wind regimes, each with a direction in degrees and a Weibull speed in m/s.
    distribution Bearing(x | m, kappa : positive) on interval(0, 360)
        logpdf kappa * cos((x - m) * PI / 180) - log(360 * besseli(0, kappa))
    distribution Weibull(v | k : positive, c : positive) on positive
        pdf k / c * (v / c)^(k - 1) * exp(-(v / c)^k)
    param share[2]      : simplex
    param prevailing[2] : real
    param kappa[2]      : positive
    param k[2]          : positive
    param c[2]          : positive
    latent   regime    ~ Categorical(share)
    observed direction ~ Bearing(prevailing[regime], kappa[regime])
    observed speed     ~ Weibull(k[regime], c[regime])
    """,
    hard=True,
    gaps=0.05,
    arbitrary=("prevailing",),
)
def wind_regimes(rng):
    params = {
        "share": rng.dirichlet([25, 14]),
        "prevailing": rng.uniform([210, 10], [290, 100]),
        "kappa": rng.uniform(2, 7, 2),
        "k": rng.uniform(1.8, 2.8, 2),
        "c": rng.uniform([8, 3.5], [12, 6]),
    }
    return Truth(params, 730)


@case(
    """
    # Sand, shale and limestone down a well, from gamma ray (API) and density (g/cm3) logs.
    param moves[3, 3]   : simplex
    param mean[3, 2]    : real
    param scatter[2, 2] : covariance
    latent   facies  ~ Markov([1/3, 1/3, 1/3], moves)
    observed logs[2] ~ MvNormal(mean[facies], scatter) from gamma_ray, density
    """,
    gaps=0.05,
    rewritten=(
        """
        param moves[3, 3]     : simplex
        param mean[3, 2]      : real
        param sharpness[2, 2] : covariance
        latent   facies  ~ Markov([1/3, 1/3, 1/3], moves)
        observed logs[2] ~ MvNormal(mean[facies], precision=sharpness) from gamma_ray, density
        """,
    ),
)
def well_log_facies(rng):
    sd, r = rng.uniform([9, 0.04], [15, 0.07]), rng.uniform(-0.2, 0.4)
    params = {
        "moves": [rng.dirichlet(row) for row in 4 + 90 * np.eye(3)],
        "mean": rng.normal([[45, 2.3], [110, 2.5], [25, 2.65]], [5, 0.02]),
        "scatter": np.outer(sd, sd) * [[1, r], [r, 1]],
    }
    return Truth(params, 600)


@case(
    """
    # Arsenic, copper and lead in soil, as logs of mg/kg: a background, and a few anomalous samples.
    param share[2]         : simplex
    param mean[2, 3]       : real
    param scatter[2, 3, 3] : covariance ~ InverseWishart(5, scale=0.1)
    latent   z        ~ Categorical(share)
    observed metal[3] ~ MvNormal(mean[z], scatter[z]) from arsenic, copper, lead
    """,
    gaps=0.1,
)
def geochemical_anomalies(rng):
    anomalous, background = rng.uniform(0.06, 0.15), rng.uniform([1.5, 2.6, 2.8], [2.3, 3.4, 3.4])
    params = {
        "share": [1 - anomalous, anomalous],
        "mean": [background, background + rng.uniform(1, 2, 3)],
        "scatter": [sd**2 * (0.6 * np.eye(3) + 0.4) for sd in rng.uniform([0.3, 0.5], [0.45, 0.8])],
    }
    return Truth(params, 500)


@case(
    """
    # Soil moisture from a probe, a satellite and a land model, each with an error of its own.
    param mean      : real
    param spread    : positive
    param offset[2] : real
    param gain[2]   : real
    param error[3]  : positive
    latent   truth     ~ Normal(mean, sd=spread)
    observed probe     ~ Normal(truth, sd=error[1])
    observed satellite ~ Normal(offset[1] + gain[1] * truth, sd=error[2])
    observed modelled  ~ Normal(offset[2] + gain[2] * truth, sd=error[3])
    """,
    gaps=0.1,
)
def triple_collocation(rng):
    params = {
        "mean": rng.uniform(0.22, 0.3),
        "spread": rng.uniform(0.04, 0.06),
        "offset": rng.uniform(-0.03, 0.06, 2),
        "gain": rng.uniform(0.6, 1.2, 2),
        "error": rng.uniform([0.005, 0.03, 0.02], [0.012, 0.05, 0.04]),
    }
    return Truth(params, 200)
