"""Crops, herds and field trials."""

import numpy as np

from fields import Truth, case


@case(
    """
    # Yields in t/ha of six varieties in randomised blocks that differ little.
    param mean      : real
    param effect[V] : real
    param block_var : positive
    param plot_var  : positive
    data variety in V
    latent   soil per block ~ Normal(0, var=block_var)
    observed tonnes         ~ Normal(mean + effect[variety] + soil, var=plot_var)
    """,
    arbitrary=("mean", "effect"),
    rewritten=(
        """
        param mean[V]  : real
        param block_sd : positive
        param plot_sd  : positive
        data variety in V
        latent   soil per block ~ Normal(0, sd=block_sd)
        observed tonnes         ~ Normal(mean[variety] + soil, sd=plot_sd)
        """,
    ),
)
def variety_trial(rng):
    params = {
        "mean": rng.uniform(7, 10),
        "effect": np.r_[0, rng.normal(0, 0.6, 5)],
        "block_var": rng.uniform(0.003, 0.03),
        "plot_var": rng.uniform(0.2, 0.4),
    }
    return Truth(params, data={"block": np.repeat(np.arange(25), 6), "variety": np.tile(list("ABCDEF"), 25)})


@case(
    """
    # Yield in t/ha rises with nitrogen in kg/ha, up to a plateau; sites differ in level.
    param plateau : real
    param slope   : positive
    param optimum : positive
    param site_sd : positive
    param sd      : positive
    data nitrogen
    let shortfall = (optimum - nitrogen + abs(optimum - nitrogen)) / 2
    latent   fertility per site ~ Normal(0, sd=site_sd)
    observed tonnes             ~ Normal(plateau + fertility - slope * shortfall, sd=sd)
    """,
    hard=True,
)
def linear_plateau(rng):
    params = {
        "plateau": rng.uniform(8, 12),
        "slope": rng.uniform(0.02, 0.04),
        "optimum": rng.uniform(90, 190),
        "site_sd": rng.uniform(0.5, 1.2),
        "sd": rng.uniform(0.4, 0.7),
    }
    return Truth(params, data={"site": np.repeat(np.arange(24), 8), "nitrogen": np.tile(np.arange(8) * 40, 24)})


@case(
    """
    # Daily milk in kg over a lactation: a rise and a decline, at a level of each cow's own.
    param scale   : positive
    param rise    : real
    param decline : real
    param cow_sd  : positive
    param sd      : positive
    data day
    latent   merit per cow ~ Normal(1, sd=cow_sd)
    observed milk          ~ Normal(merit * scale * day^rise * exp(-decline * day), sd=sd)
    """,
    hard=True,
)
def lactation_curve(rng):
    params = {
        "scale": rng.uniform(14, 22),
        "rise": rng.uniform(0.17, 0.28),
        "decline": rng.uniform(0.003, 0.005),
        "cow_sd": rng.uniform(0.1, 0.18),
        "sd": rng.uniform(1.8, 3),
    }
    day = np.tile(np.arange(10) * 30, 35) + np.repeat(rng.integers(5, 35, 35), 10)
    return Truth(params, data={"cow": np.repeat(np.arange(35), 10), "day": day})


@case(
    """
    # Weights of broilers in grams by day of age, on a Gompertz curve.
    param mature     : positive
    param rate       : positive
    param inflection : real
    param cv         : positive
    data day
    let expected = mature * exp(-exp(-rate * (day - inflection)))
    observed grams ~ Normal(expected, sd=cv * expected)
    """,
    hard=True,
    moved={"grams": (0, 1e-3), "day": (21, 1)},
    rewritten=(
        """
        param hatch   : positive
        param initial : positive
        param rate    : positive
        param cv      : positive
        data day
        let expected = hatch * exp(initial / rate * (1 - exp(-rate * day)))
        observed grams ~ Normal(expected, sd=cv * expected)
        """,
    ),
)
def broiler_growth(rng):
    rate = rng.uniform(0.036, 0.048)
    params = {
        "mature": rng.uniform(4500, 6500),
        "rate": rate,
        "inflection": rng.uniform(1.52, 1.6) / rate,
        "cv": rng.uniform(0.06, 0.11),
    }
    return Truth(params, data={"day": np.repeat(np.arange(0, 64, 7), 20)})


@case(
    """
    # Seeds that germinate in dishes, by treatment and temperature, with extra variation between dishes.
    param base       : real
    param effect[T]  : real
    param warmth     : real
    param dispersion : positive
    data treatment in T
    data celsius
    data sown
    let mean = logistic(base + effect[treatment] + warmth * celsius)
    latent   viable     ~ Beta(mean / dispersion, (1 - mean) / dispersion)
    observed germinated ~ Binomial(sown, viable)
    """,
    arbitrary=("base", "effect"),
    rewritten=(
        """
        param level[T]  : real
        param warmth    : real
        param precision : positive
        data treatment in T
        data celsius
        data sown
        let mean = logistic(level[treatment] + warmth * (celsius - 18))
        latent   viable     ~ Beta(mean * precision, (1 - mean) * precision)
        observed germinated ~ Binomial(sown, viable)
        """,
    ),
)
def germination(rng):
    params = {
        "base": rng.uniform(-2.5, -1.5),
        "effect": np.r_[0, rng.uniform(0.3, 1.2, 2)],
        "warmth": rng.uniform(0.06, 0.12),
        "dispersion": rng.uniform(0.02, 0.1),
    }
    data = {
        "treatment": np.repeat(["control", "primed", "scarified"], 60),
        "celsius": np.tile([10, 15, 20, 25], 45),
        "sown": np.full(180, 50),
    }
    return Truth(params, data=data)


@case(
    """
    # Somatic cell scores of healthy and infected cows, which rise with parity; infection is likelier in older cows.
    param g0       : real
    param g1       : real
    param level[2] : real
    param slope    : real
    param sd[2]    : positive
    data parity
    latent   udder ~ Categorical(softmax([0, g0 + g1 * parity]))
    observed score ~ Normal(level[udder] + slope * parity, sd=sd[udder])
    """,
)
def somatic_cells(rng):
    params = {
        "g0": rng.uniform(-2.4, -1.6),
        "g1": rng.uniform(0.2, 0.4),
        "level": rng.uniform([1.2, 5], [2, 6.2]),
        "slope": rng.uniform(0.1, 0.25),
        "sd": rng.uniform([0.8, 1.1], [1.1, 1.5]),
    }
    return Truth(params, data={"parity": 1 + rng.poisson(1.6, 700)})


@case(
    """
    # Spores caught at distances in metres from a source: a power-law gradient, with a gamma effect of the day.
    param source   : positive
    param offset   : positive
    param gradient : positive
    param k        : positive
    data metres
    latent   weather per day ~ Gamma(k, rate=k)
    observed spores          ~ Poisson(weather * source * (1 + metres / offset)^(-gradient))
    """,
    hard=True,
)
def spore_dispersal(rng):
    params = {
        "source": rng.uniform(200, 800),
        "offset": rng.uniform(1, 5),
        "gradient": rng.uniform(1.3, 2.3),
        "k": rng.uniform(1.5, 4),
    }
    return Truth(params, data={"day": np.repeat(np.arange(25), 8), "metres": np.tile([0, 1, 2, 4, 8, 16, 32, 64], 25)})
