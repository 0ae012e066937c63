"""Light curves, velocities and catalogues."""

import numpy as np

from fields import Truth, case


@case(
    """
    # Radial velocities in m/s from a planet on a circular orbit, with stellar jitter; days since the first season.
    param systemic  : real
    param amplitude : positive
    param period    : positive
    param phase     : real
    param jitter    : positive
    data day
    data error
    let orbit = amplitude * sin(2 * PI * day / period + phase)
    observed velocity ~ Normal(systemic + orbit, var=error^2 + jitter^2)
    """,
    hard=True,
    arbitrary=("phase",),
    moved={"day": (2459000.5, 1)},
    rewritten=(
        """
        param systemic  : real
        param a         : real
        param b         : real
        param frequency : positive
        param jitter2   : positive
        data day
        data error
        let orbit = a * cos(2 * PI * frequency * day) + b * sin(2 * PI * frequency * day)
        observed velocity ~ Normal(systemic + orbit, var=error^2 + jitter2)
        """,
    ),
)
def circular_orbit(rng):
    params = {
        "systemic": rng.uniform(-30000, 30000),
        "amplitude": rng.uniform(15, 60),
        "period": rng.uniform(12, 90),
        "phase": rng.uniform(-3, 3),
        "jitter": rng.uniform(3, 6),
    }
    return Truth(params, data={"day": np.sort(rng.uniform(0, 400, 160)), "error": rng.uniform(1.5, 4, 160)})


@case(
    """
    # Magnitudes of a pulsating star: a fundamental and its first harmonic; the period is in days.
    param mean   : real
    param a[2]   : real
    param b[2]   : real
    param period : positive
    param sd     : positive
    data day
    let wave[h in 2] = a[h] * cos(2 * PI * h * day / period) + b[h] * sin(2 * PI * h * day / period)
    observed magnitude ~ Normal(mean + wave[1] + wave[2], sd=sd)
    """,
    hard=True,
)
def cepheid_light_curve(rng):
    size, phase = rng.uniform([0.25, 0.06], [0.45, 0.14]), rng.uniform(0, 2 * np.pi, 2)
    params = {
        "mean": rng.uniform(13, 16),
        "a": size * np.cos(phase),
        "b": size * np.sin(phase),
        "period": rng.uniform(4, 15),
        "sd": rng.uniform(0.03, 0.08),
    }
    return Truth(params, data={"day": np.sort(rng.uniform(0, 120, 200))})


@case(
    """
    # The dip in relative flux during a transit, as a box with soft sides; times in hours.
    param level    : real
    param depth    : positive
    param middle   : real
    param duration : positive
    param sd       : positive
    data hour
    let inside = logistic((hour - middle + duration / 2) / 0.08) - logistic((hour - middle - duration / 2) / 0.08)
    observed flux ~ Normal(level - depth * inside, sd=sd)
    """,
    hard=True,
    moved={"flux": (-1e6, 1e6)},
)
def planet_transit(rng):
    params = {
        "level": rng.uniform(0.999, 1.001),
        "depth": rng.uniform(0.004, 0.012),
        "middle": rng.uniform(5, 19),
        "duration": rng.uniform(1.5, 3.5),
        "sd": rng.uniform(0.001, 0.002),
    }
    return Truth(params, data={"hour": np.linspace(0, 24, 480)})


@case(
    """
    # A star magnified by a point lens; times are modified Julian dates.
    param source   : positive
    param impact   : positive
    param peak     : real
    param crossing : positive
    data mjd
    data error
    let u2 = impact^2 + ((mjd - peak) / crossing)^2
    observed flux ~ Normal(source * (u2 + 2) / sqrt(u2 * (u2 + 4)), sd=error)
    """,
    hard=True,
    moved={"mjd": (-59000, 1)},
)
def microlensing_event(rng):
    params = {
        "source": rng.uniform(400, 1200),
        "impact": rng.uniform(0.1, 0.6),
        "peak": rng.uniform(59060, 59240),
        "crossing": rng.uniform(10, 35),
    }
    return Truth(params, data={"mjd": np.sort(rng.uniform(59000, 59300, 250)), "error": rng.uniform(15, 45, 250)})


@case(
    """
    # Proper motions in mas/yr: a tight, round cluster among field stars.
    param members         : probability
    param cluster[2]      : real
    param dispersion      : positive
    param field[2]        : real
    param field_cov[2, 2] : covariance
    latent   z     ~ Categorical([members, 1 - members])
    observed pm[2] ~ Cases(z, MvNormal(cluster, dispersion), MvNormal(field, field_cov)) from pmra, pmdec
    """,
    hard=True,
)
def cluster_membership(rng):
    field, sd, r = rng.uniform(-4, 2, 2), rng.uniform(3, 6, 2), rng.uniform(-0.4, 0.4)
    params = {
        "members": rng.uniform(0.05, 0.15),
        "cluster": field + rng.uniform(-5, 5, 2),
        "dispersion": rng.uniform(0.15, 0.35) ** 2,
        "field": field,
        "field_cov": np.outer(sd, sd) * [[1, r], [r, 1]],
    }
    return Truth(params, 800)


@case(
    """
    # Velocities in km/s towards a dwarf galaxy, with known errors, against foreground stars.
    param share[2]      : simplex
    param systemic      : real
    param dispersion    : positive
    param foreground    : real
    param foreground_sd : positive
    data error
    latent   z ~ Categorical(share)
    observed v ~ Cases(z, Normal(systemic, var=dispersion^2 + error^2), Normal(foreground, sd=foreground_sd))
    """,
    hard=True,
)
def dwarf_galaxy_velocities(rng):
    members = rng.uniform(0.12, 0.3)
    params = {
        "share": [members, 1 - members],
        "systemic": rng.uniform(-120, 120),
        "dispersion": rng.uniform(3, 8),
        "foreground": rng.uniform(-30, 30),
        "foreground_sd": rng.uniform(50, 90),
    }
    return Truth(params, data={"error": rng.uniform(1, 4, 500)})


@case(
    """
    # Photon counts by energy in keV: an absorbed power law, with an iron line of known width.
    param norm   : positive
    param index  : real
    param column : positive
    param line   : positive
    param centre : real
    data energy
    let continuum = norm * energy^(-index) * exp(-column * energy^(-3))
    observed counts ~ Poisson(continuum + line * exp(-(energy - centre)^2 / (2 * 0.12^2)))
    """,
    hard=True,
)
def absorbed_power_law(rng):
    params = {
        "norm": rng.uniform(600, 1500),
        "index": rng.uniform(1.5, 2.1),
        "column": rng.uniform(0.5, 2.5),
        "line": rng.uniform(25, 50),
        "centre": rng.uniform(5.2, 6.7),
    }
    return Truth(params, data={"energy": np.linspace(0.7, 10, 311)})


@case(
    """
    # Black hole mass against velocity dispersion, both in dex and both with known errors.
    param centre    : real
    param spread    : positive
    param intercept : real
    param slope     : real
    param scatter   : positive
    data sigma_error
    data mass_error
    latent   true_sigma ~ Normal(centre, sd=spread)
    observed log_sigma  ~ Normal(true_sigma, sd=sigma_error)
    observed log_mass   ~ Normal(intercept + slope * true_sigma, var=scatter^2 + mass_error^2)
    """,
    moved={"log_sigma": (-2.3, 1), "log_mass": (33.3, 1)},
)
def scaling_relation(rng):
    slope = rng.uniform(4, 5.5)
    params = {
        "centre": rng.uniform(2.2, 2.35),
        "spread": rng.uniform(0.12, 0.2),
        "intercept": 8.3 - 2.3 * slope,
        "slope": slope,
        "scatter": rng.uniform(0.15, 0.4),
    }
    return Truth(params, data={"sigma_error": rng.uniform(0.02, 0.06, 150), "mass_error": rng.uniform(0.1, 0.35, 150)})


@case(
    """
    # Photometric against spectroscopic redshifts: a tight core, and failures anywhere from -0.5 to 3.
    param failures : probability
    param bias     : real
    param scatter  : positive
    data z_spec
    latent   kind   ~ Categorical([1 - failures, failures])
    observed z_phot ~ Cases(kind, Normal(z_spec + bias * (1 + z_spec), sd=scatter * (1 + z_spec)), Uniform(-0.5, 3))
    """,
    hard=True,
)
def redshift_failures(rng):
    params = {"failures": rng.uniform(0.04, 0.15), "bias": rng.uniform(-0.01, 0.01), "scatter": rng.uniform(0.01, 0.04)}
    return Truth(params, data={"z_spec": rng.uniform(0.1, 1.8, 600)})


@case(
    """
    # The rotational phases of photons from a pulsar: a pulse over an unpulsed floor.
    distribution Pulse(x | peak, kappa : positive) on interval(0, 1)
        logpdf kappa * cos(2 * PI * (x - peak)) - log(besseli(0, kappa))
    param pulsed : probability
    param peak   : real
    param kappa  : positive
    latent   z     ~ Categorical([pulsed, 1 - pulsed])
    observed phase ~ Cases(z, Pulse(peak, kappa), Uniform(0, 1))
    """,
    hard=True,
    arbitrary=("peak",),
)
def pulse_profile(rng):
    return Truth({"pulsed": rng.uniform(0.1, 0.3), "peak": rng.uniform(0, 1), "kappa": rng.uniform(10, 60)}, 1000)
