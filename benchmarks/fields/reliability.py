"""Lifetimes, wear and process control."""

import numpy as np

from fields import Truth, case


@case(
    """
    # Hours to failure: a few weak units fail early and at random, and the rest wear out.
    distribution Weibull(t | shape : positive, life : positive) on positive
        logpdf log(shape / life) + (shape - 1) * log(t / life) - (t / life)^shape
    param weak  : probability
    param early : positive
    param shape : positive
    param life  : positive
    latent   z     ~ Categorical([weak, 1 - weak])
    observed hours ~ Cases(z, Exponential(scale=early), Weibull(shape, life))
    """,
    hard=True,
    moved={"hours": (0, 1 / 8760)},
)
def infant_mortality(rng):
    params = {
        "weak": rng.uniform(0.06, 0.2),
        "early": rng.uniform(200, 900),
        "shape": rng.uniform(2.5, 5),
        "life": rng.uniform(15000, 40000),
    }
    return Truth(params, 500)


@case(
    """
    # An accelerated life test: log life is linear in the inverse temperature, with an activation energy in eV.
    param log_a  : real
    param energy : real
    param sigma  : positive
    data celsius
    observed hours ~ LogNormal(log_a + energy / (8.617e-5 * (celsius + 273.15)), sd=sigma)
    """,
    rewritten=(
        """
        param life_at_use : positive
        param energy      : real
        param sigma2      : positive
        data celsius
        let stress = 11605 * (1 / (celsius + 273.15) - 1 / 328.15)
        observed hours ~ LogNormal(log(life_at_use * exp(energy * stress)), var=sigma2)
        """,
    ),
)
def arrhenius_life(rng):
    energy = rng.uniform(0.5, 1)
    params = {"log_a": rng.uniform(6, 8) - 29 * energy, "energy": energy, "sigma": rng.uniform(0.4, 0.8)}
    return Truth(params, data={"celsius": np.repeat([85, 105, 125, 150], 40)})


@case(
    """
    # Cycles to fatigue failure fall as a power of the stress above an endurance limit, in MPa.
    param intercept : real
    param exponent  : positive
    param limit     : interval(0, 300)
    param sigma     : positive
    data stress
    observed cycles ~ LogNormal(intercept - exponent * log(stress - limit), sd=sigma)
    """,
    hard=True,
    moved={"cycles": (0, 1e-6)},
)
def endurance_limit(rng):
    exponent = rng.uniform(1.8, 3)
    params = {
        "intercept": rng.uniform(11, 13) + 5 * exponent,
        "exponent": exponent,
        "limit": rng.uniform(220, 285),
        "sigma": rng.uniform(0.2, 0.45),
    }
    return Truth(params, data={"stress": np.repeat([300, 315, 330, 360, 400, 450, 520, 600], 20)})


@case(
    """
    # Repairs of machines in successive intervals: a power-law process, with a frailty for each machine.
    param scale : positive
    param beta  : positive
    param k     : positive
    data begin
    data end
    latent   frailty per machine ~ Gamma(k, rate=k)
    observed repairs             ~ Poisson(frailty * ((end / scale)^beta - (begin / scale)^beta))
    """,
    hard=True,
)
def repairable_systems(rng):
    params = {"scale": rng.uniform(800, 2000), "beta": rng.uniform(1.2, 1.9), "k": rng.uniform(2, 8)}
    begin = np.tile(np.arange(8) * 1000, 40)
    return Truth(params, data={"machine": np.repeat(np.arange(40), 8), "begin": begin, "end": begin + 1000})


@case(
    """
    # Lumen loss of lamps, in percent: a power of the hours run, at a rate of each lamp's own.
    param rate     : real
    param spread   : positive
    param exponent : positive
    param noise    : positive
    data hours
    latent   own per lamp ~ Normal(rate, sd=spread)
    observed loss         ~ Normal(own * (hours / 1000)^exponent, sd=noise)
    """,
    hard=True,
)
def degradation_paths(rng):
    rate = rng.uniform(2, 5)
    params = {
        "rate": rate,
        "spread": rate * rng.uniform(0.1, 0.3),
        "exponent": rng.uniform(0.5, 1.1),
        "noise": rng.uniform(0.3, 0.8),
    }
    return Truth(params, data={"lamp": np.repeat(np.arange(25), 10), "hours": np.tile(np.arange(1, 11) * 600, 25)})


@case(
    """
    # Vibration in mm/s of bearings that pass from sound to worn to faulty, and never back.
    param wear[2] : probability
    param level   : real
    param rise[2] : positive
    param sd      : positive
    let moves = [[1 - wear[1], wear[1], 0], [0, 1 - wear[2], wear[2]], [0, 0, 1]]
    latent   state per bearing ~ Markov([1, 0, 0], moves)
    observed vibration         ~ LogNormal(level + [0, rise[1], rise[1] + rise[2]][state], sd=sd)
    """,
    hard=True,
)
def bearing_wear(rng):
    params = {
        "wear": rng.uniform([0.06, 0.1], [0.12, 0.2]),
        "level": rng.uniform(0, 0.6),
        "rise": rng.uniform(0.5, 1, 2),
        "sd": rng.uniform(0.2, 0.3),
    }
    return Truth(params, data={"bearing": np.repeat(np.arange(30), 24)})


@case(
    """
    # Shaft diameters in mm, some of which come from a worn fixture with the same mean and a wider spread.
    param nominal   : real
    param sd        : positive
    param inflation : interval(1, inf)
    param worn      : probability
    latent   z        ~ Categorical([1 - worn, worn])
    observed diameter ~ Normal(nominal, sd=sd * [1, inflation][z])
    """,
    hard=True,
    moved={"diameter": (-25000, 1000)},
)
def contaminated_diameters(rng):
    params = {
        "nominal": 25 + rng.normal(0, 0.005),
        "sd": rng.uniform(0.002, 0.005),
        "inflation": rng.uniform(3.5, 7),
        "worn": rng.uniform(0.05, 0.2),
    }
    return Truth(params, 600)


@case(
    """
    # A gauge study: three operators measure each part twice; thickness in micrometres.
    param mean          : real
    param bias[O]       : real
    param part_var      : positive
    param interaction   : positive
    param repeatability : positive
    data operator in O
    latent   size per part         ~ Normal(0, var=part_var)
    latent   grip[o in O] per part ~ Normal(0, var=interaction)
    observed thickness             ~ Normal(mean + bias[operator] + size + grip[operator], var=repeatability)
    """,
    arbitrary=("mean", "bias"),
)
def gauge_study(rng):
    params = {
        "mean": rng.uniform(720, 780),
        "bias": np.r_[0, rng.normal(0, 1, 2)],
        "part_var": rng.uniform(20, 60),
        "interaction": rng.uniform(0.02, 0.15),
        "repeatability": rng.uniform(0.8, 1.6),
    }
    return Truth(params, data={"part": np.repeat(np.arange(30), 6), "operator": np.tile([1, 1, 2, 2, 3, 3], 30)})


@case(
    """
    # Defective items in lots: some lots are perfect, and the others have a beta-distributed fraction.
    param perfect : probability
    param a       : positive
    param b       : positive
    data inspected
    latent   z         ~ Categorical([perfect, 1 - perfect])
    latent   fraction  ~ Beta(a, b)
    observed defective ~ Cases(z, Point(0), Binomial(inspected, fraction))
    """,
    hard=True,
    rewritten=(
        """
        param perfect : probability
        param mean    : probability
        param size    : positive
        data inspected
        latent   z         ~ Categorical([perfect, 1 - perfect])
        latent   fraction  ~ Beta(mean * size, (1 - mean) * size)
        observed defective ~ Cases(z, Point(0), Binomial(inspected, fraction))
        """,
    ),
)
def lot_inspection(rng):
    params = {"perfect": rng.uniform(0.2, 0.5), "a": rng.uniform(2, 4), "b": rng.uniform(40, 80)}
    return Truth(params, data={"inspected": rng.choice([80, 125, 200, 315], 500)})


@case(
    """
    # Strengths of fibres in GPa, with surface and volume flaws competing; the weaker flaw breaks the fibre.
    distribution TwoFlaws(s | m1 : positive, s1 : positive, m2 : positive, s2 : positive) on positive
        logpdf log(m1 / s * (s / s1)^m1 + m2 / s * (s / s2)^m2) - (s / s1)^m1 - (s / s2)^m2
    param modulus[2] : positive
    param scale[2]   : positive
    observed strength ~ TwoFlaws(modulus[1], scale[1], modulus[2], scale[2])
    """,
    hard=True,
)
def competing_flaws(rng):
    scale = rng.uniform(3, 4.5)
    return Truth({"modulus": rng.uniform([1.8, 10], [3, 16]), "scale": [scale * rng.uniform(1.2, 1.5), scale]}, 800)
