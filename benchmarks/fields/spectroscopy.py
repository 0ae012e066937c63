"""Lines, peaks and decays."""

import numpy as np

from fields import Truth, case


@case(
    """
    # One Gaussian line on a flat continuum; wavelengths in angstroms.
    param background : positive
    param height     : positive
    param centre     : real
    param width      : positive
    data wavelength
    observed counts ~ Poisson(background + height * exp(-(wavelength - centre)^2 / (2 * width^2)))
    """,
    hard=True,
    moved={"wavelength": (0, 1e-10)},
)
def emission_line(rng):
    params = {
        "background": rng.uniform(5, 40),
        "height": rng.uniform(15, 40),
        "centre": rng.uniform(6420, 6680),
        "width": rng.uniform(2, 8),
    }
    return Truth(params, data={"wavelength": np.linspace(6400, 6700, 300)})


@case(
    """
    # Two overlapping Lorentzian bands of a Raman spectrum; shifts in 1/cm.
    param baseline  : real
    param height[2] : positive
    param centre[2] : real
    param hwhm[2]   : positive
    param noise     : positive
    data shift
    let band[k in 2] = height[k] / (1 + ((shift - centre[k]) / hwhm[k])^2)
    observed intensity ~ Normal(baseline + band[1] + band[2], sd=noise)
    """,
    hard=True,
    moved={"shift": (0, 1.23984e-4), "intensity": (0, 1e-3)},
)
def raman_bands(rng):
    params = {
        "baseline": rng.uniform(200, 600),
        "height": rng.uniform(700, 2500, 2),
        "centre": [rng.uniform(1320, 1380), rng.uniform(1560, 1610)],
        "hwhm": [rng.uniform(40, 90), rng.uniform(15, 40)],
        "noise": rng.uniform(40, 100),
    }
    return Truth(params, data={"shift": np.linspace(1000, 1900, 360)})


@case(
    """
    # Three powder diffraction peaks of one instrumental width; angles in degrees.
    param background : positive
    param height[3]  : positive
    param angle[3]   : real
    param width      : positive
    data two_theta
    let profile[k in 3] = exp(-(two_theta - angle[k])^2 / (2 * width^2))
    observed counts ~ Poisson(background + height @ profile)
    """,
    hard=True,
)
def diffraction_peaks(rng):
    params = {
        "background": rng.uniform(30, 80),
        "height": rng.uniform([300, 80, 40], [900, 250, 100]),
        "angle": rng.uniform([27, 35, 43], [32, 40, 48]),
        "width": rng.uniform(0.1, 0.25),
    }
    return Truth(params, data={"two_theta": np.linspace(25, 50, 626)})


@case(
    """
    # A fluorescence decay with two lifetimes, in nanoseconds, over dark counts.
    param dark         : positive
    param amplitude[2] : positive
    param lifetime[2]  : positive
    data t
    observed photons ~ Poisson(dark + amplitude[1] * exp(-t / lifetime[1]) + amplitude[2] * exp(-t / lifetime[2]))
    """,
    hard=True,
    moved={"t": (0, 1e-9)},
    rewritten=(
        """
        param dark             : positive
        param log_amplitude[2] : real
        param rate[2]          : positive
        data t
        let part[k in 2] = exp(log_amplitude[k] - rate[k] * t)
        observed photons ~ Poisson(dark + part[1] + part[2])
        """,
    ),
)
def fluorescence_lifetimes(rng):
    params = {
        "dark": rng.uniform(3, 15),
        "amplitude": rng.uniform([2000, 500], [6000, 2000]),
        "lifetime": rng.uniform([0.4, 3], [1, 6]),
    }
    return Truth(params, data={"t": np.linspace(0.05, 50, 500)})


@case(
    """
    # A free induction decay: one damped resonance, in hertz and seconds.
    param amplitude : positive
    param frequency : positive
    param phase     : real
    param T2        : positive
    param noise     : positive
    data t
    observed signal ~ Normal(amplitude * exp(-t / T2) * cos(2 * PI * frequency * t + phase), sd=noise)
    """,
    hard=True,
    arbitrary=("phase",),
)
def free_induction_decay(rng):
    params = {
        "amplitude": rng.uniform(50, 120),
        "frequency": rng.uniform(30, 160),
        "phase": rng.uniform(-2.5, 2.5),
        "T2": rng.uniform(0.06, 0.2),
        "noise": rng.uniform(4, 12),
    }
    return Truth(params, data={"t": np.arange(400) / 1000})


@case(
    """
    # A symmetric quadrupole doublet in Mossbauer absorption; velocities in mm/s.
    param baseline  : positive
    param depth     : interval(0, 0.5)
    param isomer    : real
    param splitting : positive
    param hwhm      : positive
    data velocity
    let left  = 1 / (1 + ((velocity - isomer + splitting / 2) / hwhm)^2)
    let right = 1 / (1 + ((velocity - isomer - splitting / 2) / hwhm)^2)
    observed counts ~ Poisson(baseline * (1 - depth * (left + right)))
    """,
    hard=True,
)
def mossbauer_doublet(rng):
    params = {
        "baseline": rng.uniform(1e5, 5e5),
        "depth": rng.uniform(0.02, 0.08),
        "isomer": rng.uniform(0.3, 1.2),
        "splitting": rng.uniform(0.7, 2.8),
        "hwhm": rng.uniform(0.12, 0.2),
    }
    return Truth(params, data={"velocity": np.linspace(-4, 4, 256)})


@case(
    """
    # An X-ray absorption edge on a sloping background; energies in eV.
    param offset : real
    param slope  : real
    param jump   : positive
    param edge   : real
    param width  : positive
    param noise  : positive
    data energy
    observed absorbance ~ Normal(offset + slope * energy + jump * logistic((energy - edge) / width), sd=noise)
    """,
    hard=True,
    moved={"energy": (-7, 1e-3)},
)
def absorption_edge(rng):
    slope = -rng.uniform(2e-4, 8e-4)
    params = {
        "offset": rng.uniform(0.3, 0.6) - 7000 * slope,
        "slope": slope,
        "jump": rng.uniform(0.4, 1.2),
        "edge": rng.uniform(7105, 7135),
        "width": rng.uniform(1.5, 4),
        "noise": rng.uniform(0.01, 0.04),
    }
    return Truth(params, data={"energy": np.linspace(7000, 7300, 301)})


@case(
    """
    # Invariant masses in GeV: a narrow resonance among events whose spectrum falls exponentially.
    distribution Falling(m | slope : positive) on interval(100, 160)
        pdf slope * exp(-slope * (m - 100)) / (1 - exp(-60 * slope))
    param signal     : probability
    param mass       : real
    param resolution : positive
    param slope      : positive
    latent   z ~ Categorical([signal, 1 - signal])
    observed m ~ Cases(z, Normal(mass, sd=resolution), Falling(slope))
    """,
    hard=True,
)
def resonance_events(rng):
    params = {
        "signal": rng.uniform(0.06, 0.12),
        "mass": rng.uniform(112, 148),
        "resolution": rng.uniform(0.8, 1.7),
        "slope": rng.uniform(0.02, 0.05),
    }
    return Truth(params, 1500)


@case(
    """
    # Charges from a photomultiplier, in ADC counts: a pedestal and up to five photoelectrons of equal gain.
    param occupancy : positive
    param pedestal  : real
    param gain      : positive
    param noise_var : positive
    param gain_var  : positive
    let weight[k in 6] = (k - 1) * log(occupancy) - lgamma(k)
    latent   peak   ~ Categorical(softmax(weight))
    observed charge ~ Normal(pedestal + (peak - 1) * gain, var=noise_var + (peak - 1) * gain_var)
    """,
    hard=True,
    moved={"charge": (-50, 0.25)},
)
def photoelectron_peaks(rng):
    gain = rng.uniform(40, 90)
    params = {
        "occupancy": rng.uniform(0.8, 1.8),
        "pedestal": rng.uniform(180, 260),
        "gain": gain,
        "noise_var": (gain * rng.uniform(0.06, 0.12)) ** 2,
        "gain_var": (gain * rng.uniform(0.08, 0.16)) ** 2,
    }
    return Truth(params, 1000)


@case(
    """
    # A calibration line whose error has a constant part and a part in proportion to the concentration, in ug/L.
    param blank       : real
    param sensitivity : real
    param floor       : positive
    param relative    : positive
    data concentration
    observed area ~ Normal(blank + sensitivity * concentration, var=floor^2 + (relative * concentration)^2)
    """,
    hard=True,
    moved={"concentration": (0, 1e-6), "area": (0, 1e-3)},
)
def calibration_line(rng):
    sensitivity = rng.uniform(800, 3000)
    params = {
        "blank": rng.uniform(100, 900),
        "sensitivity": sensitivity,
        "floor": rng.uniform(100, 400),
        "relative": sensitivity * rng.uniform(0.02, 0.06),
    }
    return Truth(params, data={"concentration": np.repeat([0, 0.5, 1, 2, 5, 10, 25, 50, 100, 250], 16)})
