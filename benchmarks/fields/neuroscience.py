"""Synapses, spikes, channels and images."""

import numpy as np

from fields import Truth, case


@case(
    """
    # Evoked currents in pA: each of five sites releases a quantum of the same size, or fails.
    param release   : probability
    param quantum   : positive
    param noise     : positive
    param variation : positive
    latent   quanta    ~ Binomial(5, release)
    observed amplitude ~ Normal(quanta * quantum, var=noise^2 + quanta * variation^2)
    """,
    hard=True,
    moved={"amplitude": (0, 1e-12)},
)
def quantal_release(rng):
    quantum = rng.uniform(10, 30)
    params = {
        "release": rng.uniform(0.25, 0.6),
        "quantum": quantum,
        "noise": quantum * rng.uniform(0.1, 0.18),
        "variation": quantum * rng.uniform(0.06, 0.12),
    }
    return Truth(params, 600)


@case(
    """
    # Current in pA through one channel with two closed states in a row and an open one.
    param wake    : probability
    param next[3] : simplex
    param close   : probability
    param leak    : real
    param unitary : real
    param noise   : positive
    let moves = [[1 - wake, wake, 0], [next[1], next[2], next[3]], [0, close, 1 - close]]
    latent   state   ~ Markov([1/3, 1/3, 1/3], moves)
    observed current ~ Normal(leak + [0, 0, unitary][state], sd=noise)
    """,
    hard=True,
)
def ion_channel(rng):
    params = {
        "wake": rng.uniform(0.02, 0.04),
        "next": rng.dirichlet([8, 50, 35]),
        "close": rng.uniform(0.12, 0.25),
        "leak": rng.normal(0, 0.2),
        "unitary": -rng.uniform(2, 4),
        "noise": rng.uniform(0.35, 0.6),
    }
    return Truth(params, 2000)


@case(
    """
    # Spike counts against the orientation of a grating, in degrees.
    param baseline  : positive
    param gain      : positive
    param preferred : real
    param kappa     : positive
    data degrees
    observed spikes ~ Poisson(baseline + gain * exp(kappa * (cos((degrees - preferred) * PI / 90) - 1)))
    """,
    hard=True,
    arbitrary=("preferred",),
)
def orientation_tuning(rng):
    params = {
        "baseline": rng.uniform(1, 5),
        "gain": rng.uniform(8, 25),
        "preferred": rng.uniform(0, 180),
        "kappa": rng.uniform(1.5, 6),
    }
    return Truth(params, data={"degrees": np.tile(np.arange(0, 180, 10), 12)})


@case(
    """
    # A place cell's spikes by position in a one-metre box, in cm.
    param background : positive
    param peak       : positive
    param centre[2]  : real
    param radius     : positive
    data x
    data y
    data seconds
    let field = exp(-((x - centre[1])^2 + (y - centre[2])^2) / (2 * radius^2))
    observed spikes ~ Poisson(seconds * (background + peak * field))
    """,
    hard=True,
)
def place_field(rng):
    params = {
        "background": rng.uniform(0.2, 1),
        "peak": rng.uniform(6, 20),
        "centre": rng.uniform(15, 85, 2),
        "radius": rng.uniform(5, 11),
    }
    x, y = np.mgrid[2.5:100:5, 2.5:100:5].reshape(2, -1)
    return Truth(params, data={"x": x, "y": y, "seconds": rng.gamma(4, 0.5, 400)})


@case(
    """
    # Intervals between spikes in ms: short ones within bursts, and first-passage times between them.
    distribution Passage(t | mean : positive, shape : positive) on positive
        logpdf log(shape / (2 * PI * t^3)) / 2 - shape * (t - mean)^2 / (2 * mean^2 * t)
    param burst : probability
    param order : positive
    param scale : positive
    param mean  : positive
    param shape : positive
    latent   z   ~ Categorical([burst, 1 - burst])
    observed gap ~ Cases(z, Gamma(order, scale=scale), Passage(mean, shape))
    """,
    hard=True,
)
def bursting_intervals(rng):
    params = {
        "burst": rng.uniform(0.15, 0.45),
        "order": rng.uniform(5, 12),
        "scale": rng.uniform(0.5, 1),
        "mean": rng.uniform(80, 200),
        "shape": rng.uniform(80, 300),
    }
    return Truth(params, 700)


@case(
    """
    # Up and down states of cortex: one gain multiplies the rates of four cells.
    param moves[2, 2] : simplex
    param rate[4]     : positive
    param gain        : interval(1, inf)
    latent   state          ~ Markov([1/2, 1/2], moves)
    observed spikes[c in 4] ~ Poisson(rate[c] * gain^(state - 1))
    """,
    hard=True,
    rewritten=(
        """
        param moves[2, 2] : simplex
        param log_rate[4] : real
        param log_gain    : positive
        latent   state          ~ Markov([1/2, 1/2], moves)
        observed spikes[c in 4] ~ Poisson(exp(log_rate[c] + [0, log_gain][state]))
        """,
    ),
)
def up_and_down_states(rng):
    a, b = rng.uniform(0.04, 0.15, 2)
    params = {"moves": [[1 - a, a], [b, 1 - b]], "rate": rng.uniform(0.1, 0.5, 4), "gain": rng.uniform(4, 9)}
    return Truth(params, 800)


@case(
    """
    # Voxel intensities of fluid, grey and white matter, and of voxels that are half one and half the next.
    param share[5]  : simplex
    param tissue[3] : real
    param sd        : positive
    let level = [tissue[1], (tissue[1] + tissue[2]) / 2, tissue[2], (tissue[2] + tissue[3]) / 2, tissue[3]]
    latent   z         ~ Categorical(share)
    observed intensity ~ Normal(level[z], sd=sd)
    """,
    hard=True,
)
def partial_volume(rng):
    params = {
        "share": rng.dirichlet([15, 8, 38, 12, 30]),
        "tissue": rng.uniform([250, 750, 1150], [350, 850, 1250]),
        "sd": rng.uniform(40, 60),
    }
    return Truth(params, 1500)


@case(
    """
    # Magnitude images at several diffusion weightings in s/mm2, with Rician noise.
    distribution Rice(x | nu : positive, sigma : positive) on positive
        logpdf log(x / sigma^2) - (x^2 + nu^2) / (2 * sigma^2) + log(besseli(0, x * nu / sigma^2))
    param s0    : positive
    param adc   : positive
    param sigma : positive
    data b
    observed signal ~ Rice(s0 * exp(-b * adc), sigma)
    """,
    hard=True,
)
def rician_diffusion(rng):
    params = {"s0": rng.uniform(500, 1000), "adc": rng.uniform(7e-4, 1.4e-3), "sigma": rng.uniform(35, 70)}
    return Truth(params, data={"b": np.repeat([0, 250, 500, 1000, 1500, 2000, 3000], 30)})


@case(
    """
    # Spikes of three units on two principal components, in uV, with heavy tails and one shared spread.
    param share[3]      : simplex
    param centre[3, 2]  : real
    param scatter[2, 2] : covariance
    latent   unit  ~ Categorical(share)
    latent   w     ~ Gamma(5 / 2, rate=5 / 2)
    observed pc[2] ~ MvNormal(centre[unit], scatter / w)
    """,
    moved={"pc": (0, 1e-6)},
)
def spike_sorting(rng):
    sd, r = rng.uniform(9, 15, 2), rng.uniform(-0.4, 0.4)
    params = {
        "share": rng.dirichlet([50, 25, 6]),
        "centre": rng.normal([[-60, 0], [20, 45], [90, -40]], 10),
        "scatter": np.outer(sd, sd) * [[1, r], [r, 1]],
    }
    return Truth(params, 700)


@case(
    """
    # Hippocampal volume in mm3 over years of follow-up, with a level and a rate of loss for each person.
    param mean[2]       : real
    param carrier_loss  : real
    param between[2, 2] : covariance
    param noise         : positive
    data years
    data carrier
    latent   b[2] per person ~ MvNormal(mean, between)
    observed volume          ~ Normal(b[1] + (b[2] + carrier_loss * carrier) * years, sd=noise)
    """,
    gaps=0.1,
    moved={"volume": (0, 1e-3), "years": (0, 12)},
)
def hippocampal_atrophy(rng):
    sd, r = rng.uniform([300, 8], [450, 25]), rng.uniform(0.2, 0.7)
    params = {
        "mean": rng.uniform([3300, -60], [3800, -30]),
        "carrier_loss": -rng.uniform(20, 50),
        "between": np.outer(sd, sd) * [[1, r], [r, 1]],
        "noise": rng.uniform(60, 100),
    }
    data = {
        "person": np.repeat(np.arange(60), 4),
        "years": np.tile([0, 1, 2, 3], 60) + rng.uniform(0, 0.2, 240),
        "carrier": np.repeat(rng.binomial(1, 0.35, 60), 4),
    }
    return Truth(params, data=data)
