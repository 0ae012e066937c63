"""Thirty models from many fields, written after the search was tuned."""

import numpy as np

from fields import Truth, case


def shares(*rest):
    """A simplex whose first entry takes what the others leave."""
    return np.array([1 - sum(rest), *rest])


@case(
    """
    # Ramsey fringes of a qubit, in 200 shots at each delay; microseconds and MHz.
    param offset   : interval(0.4, 0.6)
    param contrast : interval(0, 0.8)
    param detuning : positive
    param T2       : positive
    data delay
    observed excited ~ Binomial(200, offset + contrast / 2 * exp(-delay / T2) * cos(2 * PI * detuning * delay))
    """,
    hard=True,
    moved={"delay": (0, 1e-6)},
)
def ramsey_fringes(rng):
    params = {
        "offset": rng.uniform(0.46, 0.54),
        "contrast": rng.uniform(0.45, 0.72),
        "detuning": rng.uniform(0.15, 0.9),
        "T2": rng.uniform(8, 30),
    }
    return Truth(params, data={"delay": np.linspace(0.1, 40, 250)})


@case(
    """
    # Power in kW of a turbine against wind in m/s: on its curve, curtailed to a set point, or stopped.
    param share[3] : simplex
    param rated    : positive
    param v50      : positive
    param spread   : positive
    param setpoint : positive
    param sigma[3] : positive
    data wind
    latent mode ~ Categorical(share)
    observed power ~ Cases(mode,
        Normal(rated * logistic((wind - v50) / spread), sd=sigma[1]),
        Normal(setpoint, sd=sigma[2]),
        Normal(0, sd=sigma[3]))
    """,
    hard=True,
    moved={"power": (0, 1e-3)},
)
def turbine_power_curve(rng):
    params = {
        "share": shares(rng.uniform(0.04, 0.12), rng.uniform(0.03, 0.08)),
        "rated": rng.uniform(1800, 3200),
        "v50": rng.uniform(8, 10),
        "spread": rng.uniform(1.1, 1.6),
        "setpoint": rng.uniform(600, 1300),
        "sigma": rng.uniform([60, 10, 3], [110, 25, 8]),
    }
    return Truth(params, data={"wind": 3 + 7 * rng.weibull(2, 700)})


@case(
    """
    # Daily energy of a building in kWh: a base load, heating below one balance point and cooling above another.
    param base    : positive
    param heating : positive
    param cooling : positive
    param T_heat  : real
    param T_cool  : real
    param sigma   : positive
    data temperature
    let hdd = (T_heat - temperature + abs(T_heat - temperature)) / 2
    let cdd = (temperature - T_cool + abs(temperature - T_cool)) / 2
    observed energy ~ Normal(base + heating * hdd + cooling * cdd, sd=sigma)
    """,
    hard=True,
    moved={"temperature": (32, 1.8)},
)
def building_energy(rng):
    params = {
        "base": rng.uniform(600, 1500),
        "heating": rng.uniform(25, 70),
        "cooling": rng.uniform(40, 110),
        "T_heat": rng.uniform(8, 14),
        "T_cool": rng.uniform(18, 23),
        "sigma": rng.uniform(50, 120),
    }
    temperature = 14 - 13 * np.cos(2 * np.pi * np.arange(365) / 365) + rng.normal(0, 3.5, 365)
    return Truth(params, data={"temperature": temperature})


@case(
    """
    # Lengths in cm of a catch of five year classes, whose means lie on a von Bertalanffy curve.
    param cohort[5] : simplex
    param L_inf     : positive
    param k         : positive
    param t0        : real
    param cv        : positive
    latent age ~ Categorical(cohort)
    let expected = L_inf * (1 - exp(-k * (age - t0)))
    observed length ~ Normal(expected, sd=cv * expected)
    """,
    hard=True,
)
def length_frequencies(rng):
    params = {
        "cohort": rng.dirichlet([14, 16, 11, 8, 6]),
        "L_inf": rng.uniform(60, 110),
        "k": rng.uniform(0.15, 0.3),
        "t0": rng.uniform(-0.6, 0),
        "cv": rng.uniform(0.04, 0.07),
    }
    return Truth(params, 900)


@case(
    """
    # Luminescence of a clock reporter in constant darkness: a damped rhythm on a drifting baseline; hours.
    param mesor     : real
    param drift     : real
    param amplitude : positive
    param damping   : positive
    param period    : positive
    param acrophase : real
    param sigma     : positive
    data hour
    let rhythm = amplitude * exp(-damping * hour) * cos(2 * PI * (hour - acrophase) / period)
    observed signal ~ Normal(mesor + drift * hour + rhythm, sd=sigma)
    """,
    hard=True,
    arbitrary=("acrophase",),
    rewritten=(
        """
        param mesor   : real
        param drift   : real
        param a       : real
        param b       : real
        param damping : positive
        param omega   : positive
        param s2      : positive
        data hour
        let rhythm = exp(-damping * hour) * (a * cos(omega * hour) + b * sin(omega * hour))
        observed signal ~ Normal(mesor + drift * hour + rhythm, var=s2)
        """,
    ),
)
def free_running_clock(rng):
    params = {
        "mesor": rng.uniform(1500, 4000),
        "drift": rng.uniform(-6, -1),
        "amplitude": rng.uniform(300, 800),
        "damping": rng.uniform(0.006, 0.02),
        "period": rng.uniform(21, 27),
        "acrophase": rng.uniform(2, 20),
        "sigma": rng.uniform(60, 160),
    }
    return Truth(params, data={"hour": np.arange(12, 168, 0.5)})


@case(
    """
    # Two-state unfolding of a protein, with sloping baselines; kelvin, kJ/mol, and ellipticity in mdeg.
    param folded[2]   : real
    param unfolded[2] : real
    param dH          : positive
    param Tm          : positive
    param sigma       : positive
    data T
    let K = exp(dH / 0.008314 * (1 / Tm - 1 / T))
    let native = folded[1] + folded[2] * (T - 298)
    let denatured = unfolded[1] + unfolded[2] * (T - 298)
    observed ellipticity ~ Normal((native + K * denatured) / (1 + K), sd=sigma)
    """,
    hard=True,
)
def thermal_unfolding(rng):
    params = {
        "folded": rng.uniform([-30, 0.02], [-20, 0.07]),
        "unfolded": rng.uniform([-7, -0.04], [-3, -0.01]),
        "dH": rng.uniform(200, 500),
        "Tm": rng.uniform(318, 348),
        "sigma": rng.uniform(0.3, 0.8),
    }
    return Truth(params, data={"T": np.linspace(283, 368, 171)})


@case(
    """
    # Sharpe-Schoolfield growth rates per day, with inactivation at high temperature; degrees Celsius and eV.
    param r_ref : positive
    param E     : positive
    param E_h   : positive
    param T_h   : positive
    param sigma : positive
    data celsius
    let T = celsius + 273.15
    let rise = E / 0.00008617 * (1 / 293.15 - 1 / T)
    let fall = log(1 + exp(E_h / 0.00008617 * (1 / T_h - 1 / T)))
    observed growth ~ LogNormal(log(r_ref) + rise - fall, sd=sigma)
    """,
    hard=True,
)
def thermal_performance(rng):
    params = {
        "r_ref": rng.uniform(0.3, 1.2),
        "E": rng.uniform(0.45, 0.9),
        "E_h": rng.uniform(2.5, 5),
        "T_h": rng.uniform(301, 309),
        "sigma": rng.uniform(0.1, 0.25),
    }
    return Truth(params, data={"celsius": np.repeat(np.arange(6.0, 44, 2), 9)})


@case(
    """
    # The beam model of a robot's range finder, in metres: a hit, a nearer obstacle, or a random reading.
    param weight[3] : simplex
    param bias      : real
    param sigma_hit : positive
    param lambda    : positive
    data mapped
    latent cause ~ Categorical(weight)
    observed reading ~ Cases(cause, Normal(mapped + bias, sd=sigma_hit), Exponential(rate=lambda), Uniform(0, 30))
    """,
    hard=True,
)
def range_finder(rng):
    params = {
        "weight": shares(rng.uniform(0.06, 0.2), rng.uniform(0.03, 0.1)),
        "bias": rng.uniform(-0.06, 0.06),
        "sigma_hit": rng.uniform(0.02, 0.08),
        "lambda": rng.uniform(0.4, 1.2),
    }
    return Truth(params, data={"mapped": rng.uniform(2, 25, 600)})


@case(
    """
    # Newell's relation of speed in km/h to density in vehicles/km, with a few faulty detector readings.
    param v_free : positive
    param k_jam  : positive
    param lambda : positive
    param sigma  : positive
    param faulty : probability
    data density
    latent fault ~ Bernoulli(faulty)
    let equilibrium = v_free * (1 - exp(-lambda / v_free * (1 / density - 1 / k_jam)))
    observed speed ~ Cases(fault + 1, Normal(equilibrium, sd=sigma), Uniform(0, 160))
    """,
    hard=True,
    moved={"density": (0, 1e-3)},
)
def speed_and_density(rng):
    params = {
        "v_free": rng.uniform(95, 125),
        "k_jam": rng.uniform(130, 170),
        "lambda": rng.uniform(2800, 4500),
        "sigma": rng.uniform(3, 6),
        "faulty": rng.uniform(0.02, 0.08),
    }
    return Truth(params, data={"density": 4 + 100 * rng.beta(1.1, 2.4, 500)})


@case(
    """
    # A thermoluminescence glow curve with two first-order peaks; kelvin and eV.
    param dark  : positive
    param Im[2] : positive
    param Tm[2] : positive
    param E[2]  : positive
    data T
    let u[j in 2] = E[j] / (0.00008617 * T) * (T - Tm[j]) / Tm[j]
    let delta[j in 2] = 2 * 0.00008617 / E[j]
    let peak[j in 2] = Im[j] * exp(1 + u[j] - (T / Tm[j])^2 * exp(u[j]) * (1 - delta[j] * T) - delta[j] * Tm[j])
    observed counts ~ Poisson(dark + peak[1] + peak[2])
    """,
    hard=True,
)
def glow_curve(rng):
    params = {
        "dark": rng.uniform(10, 40),
        "Im": rng.uniform([150, 500], [500, 1500]),
        "Tm": rng.uniform([390, 470], [440, 520]),
        "E": rng.uniform([0.9, 1.3], [1.3, 1.9]),
    }
    return Truth(params, data={"T": np.arange(320.0, 580)})


@case(
    """
    # Brain-Cousens hormesis: dry weight in g is stimulated by low doses of a herbicide, in g/ha.
    param lower : positive
    param upper : positive
    param f     : real
    param e     : positive
    param b     : positive
    param sigma : positive
    data dose
    observed weight ~ Normal(lower + (upper - lower + f * dose) / (1 + (dose / e)^b), sd=sigma)
    """,
    hard=True,
    moved={"dose": (0, 1e-3)},
)
def herbicide_hormesis(rng):
    upper, e = rng.uniform(3, 6), rng.uniform(15, 80)
    params = {
        "lower": rng.uniform(0.5, 0.9),
        "upper": upper,
        "f": rng.uniform(0.7, 1.6) * upper / e,
        "e": e,
        "b": rng.uniform(2, 3.2),
        "sigma": rng.uniform(0.15, 0.3),
    }
    return Truth(params, data={"dose": np.repeat([0, *np.geomspace(0.5, 2000, 13)], 12)})


@case(
    """
    # Guesses in a beauty contest with target ratio p: level 0 is uniform, and level k replies to level k - 1.
    param level[4] : simplex
    param anchor   : positive
    param sigma    : positive
    data p
    latent depth ~ Categorical(level)
    observed guess ~ Cases(depth,
        Uniform(0, 100),
        Normal(anchor * p, sd=sigma),
        Normal(anchor * p^2, sd=sigma),
        Normal(anchor * p^3, sd=sigma))
    """,
    hard=True,
)
def beauty_contest(rng):
    params = {"level": rng.dirichlet([10, 14, 11, 5]), "anchor": rng.uniform(45, 58), "sigma": rng.uniform(1.2, 2.8)}
    return Truth(params, data={"p": rng.choice([0.6, 2 / 3, 0.75], 450)})


@case(
    """
    # Certainty equivalents of lotteries, in francs: a minority maximise expected value, the rest weight probabilities.
    param share[2] : simplex
    param alpha    : positive
    param gamma    : positive
    param delta    : positive
    param xi[2]    : positive
    data prize
    data chance
    latent kind per subject ~ Categorical(share)
    let w = delta * chance^gamma / (delta * chance^gamma + (1 - chance)^gamma)
    observed equivalent ~ Cases(kind,
        Normal(prize * w^(1 / alpha), sd=xi[1] * prize),
        Normal(prize * chance, sd=xi[2] * prize))
    """,
    hard=True,
)
def probability_weighting(rng):
    params = {
        "share": shares(rng.uniform(0.15, 0.3)),
        "alpha": rng.uniform(0.75, 1),
        "gamma": rng.uniform(0.35, 0.65),
        "delta": rng.uniform(0.7, 1.1),
        "xi": rng.uniform([0.07, 0.015], [0.12, 0.04]),
    }
    data = {
        "subject": np.repeat(np.arange(60), 14),
        "prize": rng.choice([20.0, 50, 150], 840),
        "chance": np.tile([0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95], 120),
    }
    return Truth(params, data=data)


@case(
    """
    # Births by age of mother and woman-years: two Hadwiger curves, for an early bulge and the main schedule.
    param a[2] : positive
    param b[2] : positive
    param c[2] : positive
    data age
    data exposure
    let f[k in 2] = a[k] * b[k] / c[k] * (c[k] / age)^1.5 * exp(-b[k]^2 * (c[k] / age + age / c[k] - 2))
    observed births ~ Poisson(exposure * (f[1] + f[2]))
    """,
    hard=True,
)
def fertility_schedule(rng):
    params = {
        "a": rng.uniform([0.08, 0.7], [0.22, 0.95]),
        "b": rng.uniform([5, 3.6], [7, 4.6]),
        "c": rng.uniform([19.5, 29], [22, 33]),
    }
    return Truth(params, data={"age": np.tile(np.arange(15.5, 50), 6), "exposure": rng.uniform(1500, 6000, 210)})


@case(
    """
    # A Fano resonance in the transmission of a photonic cavity; wavelengths in nm.
    param floor     : real
    param strength  : positive
    param q         : real
    param resonance : real
    param linewidth : positive
    param sigma     : positive
    data wavelength
    let epsilon = 2 * (wavelength - resonance) / linewidth
    observed transmission ~ Normal(floor + strength * (q + epsilon)^2 / (1 + epsilon^2), sd=sigma)
    """,
    hard=True,
    moved={"wavelength": (-1.55, 1e-3)},
)
def fano_resonance(rng):
    params = {
        "floor": rng.uniform(0.08, 0.2),
        "strength": rng.uniform(0.07, 0.14),
        "q": rng.choice([-1, 1]) * rng.uniform(0.7, 2.2),
        "resonance": rng.uniform(1543, 1557),
        "linewidth": rng.uniform(0.2, 0.8),
        "sigma": rng.uniform(0.01, 0.025),
    }
    return Truth(params, data={"wavelength": np.linspace(1540, 1560, 500)})


@case(
    """
    # Uplift in mm above a Mogi point source; eastings, northings and depth in km, volume in millions of m3.
    param x0     : real
    param y0     : real
    param depth  : positive
    param volume : real
    param offset : real
    param sigma  : positive
    data east
    data north
    let R2 = (east - x0)^2 + (north - y0)^2 + depth^2
    observed uplift ~ Normal(offset + 750 / PI * volume * depth / R2^1.5, sd=sigma)
    """,
    hard=True,
    moved={"east": (0, 1e3), "north": (0, 1e3)},
)
def volcanic_inflation(rng):
    depth = rng.uniform(1.5, 5)
    params = {
        "x0": rng.uniform(488, 512),
        "y0": rng.uniform(4168, 4192),
        "depth": depth,
        "volume": rng.choice([-1, 1]) * rng.uniform(0.15, 0.4) * depth**2,
        "offset": rng.uniform(-8, 8),
        "sigma": rng.uniform(3, 7),
    }
    return Truth(params, data={"east": rng.uniform(480, 520, 600), "north": rng.uniform(4160, 4200, 600)})


@case(
    """
    # Multiplicities of k-mers in a diploid genome: errors, then one, two and four times the haploid coverage.
    distribution NegBin(y | m : positive, r : positive) on counts
        logpdf lgamma(y + r) - lgamma(r) - lgamma(y + 1) + r * log(r / (r + m)) + y * log(m / (r + m))
    param share[4] : simplex
    param error    : probability
    param coverage : positive
    param size     : positive
    latent kind ~ Categorical(share)
    observed multiplicity ~ Cases(kind,
        Geometric(error), NegBin(coverage, size), NegBin(2 * coverage, 2 * size), NegBin(4 * coverage, 4 * size))
    """,
    hard=True,
)
def kmer_spectrum(rng):
    params = {
        "share": rng.dirichlet([12, 10, 26, 4]),
        "error": rng.uniform(0.4, 0.7),
        "coverage": rng.uniform(18, 45),
        "size": rng.uniform(25, 60),
    }
    return Truth(params, 1000)


@case(
    """
    # NDVI by day of year on a double logistic, with cloudy scenes that read low.
    param winter     : real
    param amplitude  : positive
    param greenup    : real
    param senescence : real
    param rate[2]    : positive
    param sigma      : positive
    param cloudy     : probability
    param cloud_mean : real
    param cloud_sd   : positive
    data doy
    latent cloud ~ Bernoulli(cloudy)
    let season = logistic(rate[1] * (doy - greenup)) - logistic(rate[2] * (doy - senescence))
    observed ndvi ~ Cases(cloud + 1, Normal(winter + amplitude * season, sd=sigma), Normal(cloud_mean, sd=cloud_sd))
    """,
    hard=True,
    moved={"ndvi": (0, 1e4)},
)
def leaf_phenology(rng):
    params = {
        "winter": rng.uniform(0.25, 0.4),
        "amplitude": rng.uniform(0.35, 0.5),
        "greenup": rng.uniform(95, 145),
        "senescence": rng.uniform(255, 305),
        "rate": rng.uniform([0.08, 0.05], [0.2, 0.12]),
        "sigma": rng.uniform(0.02, 0.04),
        "cloudy": rng.uniform(0.1, 0.3),
        "cloud_mean": rng.uniform(0.05, 0.18),
        "cloud_sd": rng.uniform(0.06, 0.1),
    }
    return Truth(params, data={"doy": rng.integers(1, 366, 320).astype(float)})


@case(
    """
    # Jumps in um of single molecules, bound, slow or free, with a localisation error of 30 nm; lags in seconds.
    distribution Jump(r | v : positive) on positive
        pdf r / v * exp(-r^2 / (2 * v))
    param fraction[3] : simplex
    param D[2]        : positive
    data lag
    latent state ~ Categorical(fraction)
    observed jump ~ Cases(state, Jump(0.0018), Jump(0.0018 + 2 * D[1] * lag), Jump(0.0018 + 2 * D[2] * lag))
    """,
    hard=True,
    rewritten=(
        """
        distribution Rayleigh(r | s : positive) on positive
            logpdf log(r) - 2 * log(s) - (r / s)^2 / 2
        param fraction[3] : simplex
        param logD[2]     : real
        data lag
        latent state ~ Categorical(fraction)
        let s[k in 2] = sqrt(0.0018 + 2 * exp(logD[k]) * lag)
        observed jump ~ Cases(state, Rayleigh(s[1]), Rayleigh(s[2]), Rayleigh(sqrt(0.0018)))
        """,
    ),
)
def particle_tracking(rng):
    params = {"fraction": rng.dirichlet([9, 8, 13]), "D": rng.uniform([0.25, 3], [0.7, 8])}
    return Truth(params, data={"lag": rng.choice([0.01, 0.02, 0.03, 0.04], 900)})


@case(
    """
    # Log turnover against the register's: some firms report in the wrong unit, and some for another entity.
    param share[3] : simplex
    param a        : real
    param b        : real
    param slip     : real
    param sigma    : positive
    param other    : real
    param other_sd : positive
    data register
    latent error ~ Categorical(share)
    observed reported ~ Cases(error,
        Normal(a + b * register, sd=sigma),
        Normal(a + slip + b * register, sd=sigma),
        Normal(other, sd=other_sd))
    """,
    hard=True,
)
def unit_errors(rng):
    params = {
        "share": shares(rng.uniform(0.015, 0.04), rng.uniform(0.04, 0.1)),
        "a": rng.uniform(0, 0.5),
        "b": rng.uniform(0.93, 1),
        "slip": rng.choice([-1, 1]) * np.log(rng.choice([12, 100, 1000])),
        "sigma": rng.uniform(0.12, 0.3),
        "other": rng.uniform(7, 8.5),
        "other_sd": rng.uniform(1.4, 2.2),
    }
    return Truth(params, data={"register": rng.normal(7.5, 1.3, 700)})


@case(
    """
    # A Gilbert-Elliott channel: packets lost out of 50 in each interval, in a good and a bad state.
    param A[2, 2] : simplex
    param loss[2] : probability
    latent state ~ Markov([0.5, 0.5], A)
    observed lost ~ Binomial(50, loss[state])
    """,
    rewritten=(
        """
        param A[2, 2]  : simplex
        param logit[2] : real
        latent state ~ Markov([0.5, 0.5], A)
        observed lost ~ Binomial(50, logistic(logit[state]))
        """,
    ),
)
def bursty_channel(rng):
    params = {
        "A": np.array([shares(rng.uniform(0.02, 0.06)), shares(rng.uniform(0.7, 0.88))]),
        "loss": rng.uniform([0.004, 0.06], [0.015, 0.15]),
    }
    return Truth(params, 800)


@case(
    """
    # Wake, non-REM and REM epochs of mice, from log delta power and log muscle tone.
    param start[3] : simplex
    param A[3, 3]  : simplex
    param mu[3, 2] : real
    param s[3, 2]  : positive
    latent stage per mouse ~ Markov(start, A)
    observed delta ~ Normal(mu[stage, 1], sd=s[stage, 1])
    observed emg   ~ Normal(mu[stage, 2], sd=s[stage, 2])
    """,
    gaps=0.03,
)
def sleep_staging(rng):
    params = {
        "start": rng.dirichlet([12, 10, 5]),
        "A": np.array([rng.dirichlet(row) for row in ([130, 14, 3], [9, 130, 9], [18, 5, 90])]),
        "mu": np.array([[5.2, 3.6], [6.5, 2.4], [5.0, 1.9]]) + rng.normal(0, 0.12, (3, 2)),
        "s": rng.uniform(0.25, 0.45, (3, 2)),
    }
    return Truth(params, data={"mouse": np.repeat(np.arange(16), 60)})


@case(
    """
    # Monthly orders of customers who are lapsed or engaged; mailings move them between the two.
    param start[2] : simplex
    param a[2]     : real
    param b[2]     : real
    param rate[2]  : positive
    data mailings
    let up[k in 2] = logistic(a[k] + b[k] * mailings)
    latent state per customer ~ Markov(start, [[1 - up[1], up[1]], [1 - up[2], up[2]]])
    observed orders ~ Poisson(rate[state])
    """,
)
def customer_engagement(rng):
    params = {
        "start": shares(rng.uniform(0.3, 0.6)),
        "a": rng.uniform([-3, 0.5], [-2, 1.4]),
        "b": rng.uniform([0.3, 0.05], [0.7, 0.3]),
        "rate": rng.uniform([0.15, 2.2], [0.5, 4]),
    }
    return Truth(params, data={"customer": np.repeat(np.arange(55), 18), "mailings": rng.integers(0, 4, 990) * 1.0})


@case(
    """
    # Top height in m of forest plots by age, with a level and a small difference in slope for each plot.
    param beta[2] : real
    param G[2, 2] : covariance
    param sigma   : positive
    data age
    latent u[2] per plot ~ MvNormal([0, 0], G)
    observed height ~ Normal(beta[1] + u[1] + (beta[2] + u[2]) * log(age / 40), sd=sigma)
    """,
)
def site_index(rng):
    sd, rho = rng.uniform([1.5, 0.15], [3, 0.5]), rng.uniform(0.6, 0.9)
    params = {
        "beta": rng.uniform([17, 9], [24, 13]),
        "G": np.outer(sd, sd) * np.array([[1, rho], [rho, 1]]),
        "sigma": rng.uniform(0.4, 0.8),
    }
    age = (rng.uniform(20, 45, (45, 1)) + 5 * np.arange(6)).ravel()
    return Truth(params, data={"plot": np.repeat(np.arange(45), 6), "age": age})


@case(
    """
    # A ring trial of lead in four materials, in ug/kg: laboratories have a small bias in proportion to the level.
    data material in M
    param level[M] : real
    param s_L      : positive
    param s_r[M]   : positive
    latent bias per laboratory ~ Normal(0, sd=s_L)
    observed lead ~ LogNormal(level[material] + bias, sd=s_r[material])
    """,
    rewritten=(
        """
        data material in M
        param median[M] : positive
        param s_L       : positive
        param v_r[M]    : positive
        latent bias per laboratory ~ Normal(0, sd=1)
        observed lead ~ LogNormal(log(median[material]) + s_L * bias, var=v_r[material])
        """,
    ),
)
def ring_trial(rng):
    params = {
        "level": np.log([12, 55, 240, 1100]) + rng.normal(0, 0.2, 4),
        "s_L": rng.uniform(0.008, 0.022),
        "s_r": np.array([0.12, 0.08, 0.06, 0.05]) * rng.uniform(0.8, 1.25, 4),
    }
    return Truth(params, data={"laboratory": np.repeat(np.arange(22), 8), "material": np.tile([1, 2, 3, 4], 44)})


@case(
    """
    # Cycles without conception before the first, with a beta fecundability that is lower in smokers.
    data smoking in S
    param mean[S] : probability
    param size    : positive
    latent fecundability ~ Beta(mean[smoking] * size, (1 - mean[smoking]) * size)
    observed cycles ~ Geometric(fecundability)
    """,
)
def time_to_pregnancy(rng):
    params = {"mean": rng.uniform([0.33, 0.24], [0.42, 0.3]), "size": rng.uniform(9, 16)}
    return Truth(params, data={"smoking": rng.choice([1, 2], 650, p=[0.7, 0.3])})


@case(
    """
    # Crashes at junctions in each of five years: a power of the daily flows, with a gamma effect of the site.
    param b0   : real
    param b[2] : real
    param phi  : positive
    data major
    data minor
    latent risk per junction ~ Gamma(phi, rate=phi)
    observed crashes ~ Poisson(risk * exp(b0) * major^b[1] * minor^b[2])
    """,
    rewritten=(
        """
        param scale : positive
        param b[2]  : real
        param phi   : positive
        data major
        data minor
        latent risk per junction ~ Gamma(phi, scale=scale)
        observed crashes ~ Poisson(risk * exp(b[1] * log(major) + b[2] * log(minor)))
        """,
    ),
)
def junction_crashes(rng):
    b = rng.uniform([0.55, 0.2], [0.9, 0.5])
    params = {"b0": rng.uniform(0, 1) - b @ np.log([12000, 1800]), "b": b, "phi": rng.uniform(1.5, 5)}
    flows = np.repeat(rng.lognormal(np.log([12000, 1800]), [0.5, 0.7], (120, 2)), 5, axis=0)
    flows *= rng.lognormal(0, 0.04, flows.shape)
    return Truth(params, data={"junction": np.repeat(np.arange(120), 5), "major": flows[:, 0], "minor": flows[:, 1]})


@case(
    """
    # Nakagami fading of a radio signal's envelope in mV, whose power falls with the distance in metres.
    distribution Nakagami(r | m : positive, omega : positive) on positive
        logpdf log(2) + m * log(m / omega) - lgamma(m) + (2 * m - 1) * log(r) - m * r^2 / omega
    param m        : positive
    param P0       : positive
    param exponent : positive
    data distance
    observed envelope ~ Nakagami(m, P0 * distance^(-exponent))
    """,
)
def radio_fading(rng):
    params = {"m": rng.uniform(0.9, 4), "P0": rng.uniform(500, 5000), "exponent": rng.uniform(2, 3.6)}
    return Truth(params, data={"distance": rng.uniform(5, 150, 400)})


@case(
    """
    # Hours of stay in hospital: a short and a long inverse Gaussian.
    distribution Wald(x | mu : positive, lam : positive) on positive
        pdf sqrt(lam / (2 * PI * x^3)) * exp(-lam * (x - mu)^2 / (2 * mu^2 * x))
    param share[2] : simplex
    param mu[2]    : positive
    param lam[2]   : positive
    latent kind ~ Categorical(share)
    observed stay ~ Wald(mu[kind], lam[kind])
    """,
)
def length_of_stay(rng):
    mu = rng.uniform([25, 160], [55, 320])
    return Truth({"share": shares(rng.uniform(0.2, 0.45)), "mu": mu, "lam": mu * rng.uniform([4, 2], [9, 5])}, 600)


@case(
    """
    # Goals of a side in a league of ten: its attack, the other's defence, home advantage and the pace of the match.
    data side in T
    data opponent in U
    data home
    param attack[T]  : real
    param defence[U] : real
    param advantage  : real
    param kappa      : positive
    latent pace per match ~ Gamma(kappa, rate=kappa)
    observed goals ~ Poisson(pace * exp(attack[side] - defence[opponent] + advantage * home))
    """,
    arbitrary=("attack", "defence"),
)
def league_goals(rng):
    params = {
        "attack": rng.normal(0.2, 0.25, 10),
        "defence": rng.normal(0, 0.2, 10),
        "advantage": rng.uniform(0.15, 0.35),
        "kappa": rng.uniform(5, 12),
    }
    fixtures = np.array([(i, j) for i in range(1, 11) for j in range(1, 11) if i != j] * 4)
    data = {
        "match": np.repeat(np.arange(360), 2),
        "side": fixtures.ravel(),
        "opponent": fixtures[:, ::-1].ravel(),
        "home": np.tile([1.0, 0.0], 360),
    }
    return Truth(params, data=data)
