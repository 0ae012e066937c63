"""Occupancy, abundance, growth and movement."""

import numpy as np

from fields import Truth, case


@case(
    """
    # Occupancy falls with elevation in metres; an occupied site yields a detection on some of five visits.
    param b0        : real
    param b1        : real
    param detection : probability
    data elevation
    latent   occupied     ~ Bernoulli(logistic(b0 + b1 * elevation))
    observed seen[v in 5] ~ Bernoulli(occupied * detection)
    """,
    hard=True,
    gaps=0.1,
    moved={"elevation": (-1.2, 1e-3)},
    rewritten=(
        """
        param b0        : real
        param b1        : real
        param detection : probability
        data elevation
        latent   state        ~ Categorical(softmax([0, b0 + b1 * (elevation - 1200) / 500]))
        observed seen[v in 5] ~ Cases(state, Point(0), Bernoulli(detection))
        """,
    ),
)
def site_occupancy(rng):
    b1 = -rng.uniform(0.002, 0.004)
    params = {"b0": -b1 * rng.uniform(1000, 1400), "b1": b1, "detection": rng.uniform(0.25, 0.55)}
    return Truth(params, data={"elevation": rng.uniform(300, 2100, 300)})


@case(
    """
    # Environmental DNA in eight replicates: false positives occur, but less often than true ones.
    param psi      : probability
    param p_true   : probability
    param relative : probability
    latent   present   ~ Bernoulli(psi)
    observed positives ~ Binomial(8, [relative * p_true, p_true][present + 1])
    """,
    hard=True,
)
def false_positive_occupancy(rng):
    params = {"psi": rng.uniform(0.2, 0.6), "p_true": rng.uniform(0.5, 0.8), "relative": rng.uniform(0.04, 0.12)}
    return Truth(params, 400)


@case(
    """
    # An N-mixture: four counts of the same birds, whose number is Poisson and at most 24.
    param abundance : positive
    param detection : probability
    let weight[k in 25] = (k - 1) * log(abundance) - lgamma(k)
    latent   size          ~ Categorical(softmax(weight))
    observed count[v in 4] ~ Binomial(size - 1, detection)
    """,
    hard=True,
)
def repeated_point_counts(rng):
    return Truth({"abundance": rng.uniform(2, 6), "detection": rng.uniform(0.35, 0.7)}, 200)


@case(
    """
    # Patches are colonised and go extinct from year to year, and are surveyed three times in each.
    param initial      : probability
    param colonisation : probability
    param extinction   : probability
    param detection    : probability
    let moves = [[1 - colonisation, colonisation], [extinction, 1 - extinction]]
    latent   state per patch ~ Markov([1 - initial, initial], moves)
    observed detections      ~ Binomial(3, (state - 1) * detection)
    """,
    hard=True,
)
def dynamic_occupancy(rng):
    params = {
        "initial": rng.uniform(0.3, 0.7),
        "colonisation": rng.uniform(0.1, 0.3),
        "extinction": rng.uniform(0.1, 0.3),
        "detection": rng.uniform(0.3, 0.6),
    }
    return Truth(params, data={"patch": np.repeat(np.arange(100), 8)})


@case(
    """
    # Resightings of ringed birds in the years after their release; the dead are never seen.
    param survival   : probability
    param resighting : probability
    latent   state per bird ~ Markov([survival, 1 - survival], [[survival, 1 - survival], [0, 1]])
    observed seen           ~ Cases(state, Bernoulli(resighting), Point(0))
    """,
    hard=True,
)
def mark_resight(rng):
    params = {"survival": rng.uniform(0.6, 0.88), "resighting": rng.uniform(0.35, 0.75)}
    return Truth(params, data={"bird": np.repeat(np.arange(160), 6)})


@case(
    """
    # Hourly steps in metres and turning angles of an animal that is encamped or travelling.
    distribution Turn(x | rho : interval(-1, 1)) on interval(-PI, PI)
        pdf (1 - rho^2) / (2 * PI * (1 + rho^2 - 2 * rho * cos(x)))
    param moves[2, 2]    : simplex
    param shape[2]       : positive
    param mean_step[2]   : positive
    param persistence[2] : interval(-1, 1)
    latent   state ~ Markov([1/2, 1/2], moves)
    observed step  ~ Gamma(shape[state], scale=mean_step[state] / shape[state])
    observed angle ~ Turn(persistence[state])
    """,
    gaps=0.05,
)
def animal_movement(rng):
    a, b = rng.uniform(0.05, 0.2, 2)
    params = {
        "moves": [[1 - a, a], [b, 1 - b]],
        "shape": rng.uniform([0.9, 1.8], [1.5, 3]),
        "mean_step": rng.uniform([30, 400], [90, 1200]),
        "persistence": rng.uniform([-0.3, 0.5], [0.1, 0.8]),
    }
    return Truth(params, 700)


@case(
    """
    # Shell length in mm against age, on two growth curves with one origin; the sex is not recorded.
    param asymptote[2] : positive
    param k            : positive
    param t0           : real
    param sd           : positive
    data age
    latent   sex    ~ Categorical([1/2, 1/2])
    observed length ~ Normal(asymptote[sex] * (1 - exp(-k * (age - t0))), sd=sd)
    """,
    hard=True,
)
def dimorphic_growth(rng):
    params = {
        "asymptote": rng.uniform(140, 180) * np.array([1, rng.uniform(1.2, 1.4)]),
        "k": rng.uniform(0.15, 0.35),
        "t0": rng.uniform(-1.5, -0.2),
        "sd": rng.uniform(6, 10),
    }
    return Truth(params, data={"age": rng.uniform(1, 20, 350)})


@case(
    """
    # Counts of a plant along a gradient of soil pH: a bell-shaped niche, with clumping.
    param peak      : positive
    param optimum   : real
    param tolerance : positive
    param clumping  : positive
    data ph
    latent   patch ~ Gamma(clumping, rate=clumping)
    observed stems ~ Poisson(patch * peak * exp(-(ph - optimum)^2 / (2 * tolerance^2)))
    """,
    hard=True,
)
def species_niche(rng):
    params = {
        "peak": rng.uniform(10, 40),
        "optimum": rng.uniform(5, 7),
        "tolerance": rng.uniform(0.3, 0.8),
        "clumping": rng.uniform(1.5, 5),
    }
    return Truth(params, data={"ph": rng.uniform(3.8, 8.4, 300)})


@case(
    """
    # Recruits against spawners, both in numbers of fish, on a saturating curve.
    param productivity : positive
    param capacity     : positive
    param sigma        : positive
    data spawners
    observed recruits ~ LogNormal(log(productivity * spawners / (1 + productivity * spawners / capacity)), sd=sigma)
    """,
    hard=True,
    moved={"spawners": (0, 1e-6), "recruits": (0, 1e-6)},
)
def stock_recruitment(rng):
    params = {"productivity": rng.uniform(3, 9), "capacity": rng.uniform(4e5, 2e6), "sigma": rng.uniform(0.25, 0.5)}
    return Truth(params, data={"spawners": rng.lognormal(12, 1.1, 160)})


@case(
    """
    # Cover of a shrub in plots: absent, complete, or a share in between that follows rainfall in mm.
    param share[3]  : simplex
    param b0        : real
    param b1        : real
    param precision : positive
    data rainfall
    let mean = logistic(b0 + b1 * rainfall)
    latent   kind  ~ Categorical(share)
    observed cover ~ Cases(kind, Point(0), Point(1), Beta(mean * precision, (1 - mean) * precision))
    """,
    hard=True,
)
def shrub_cover(rng):
    b1 = rng.uniform(0.002, 0.004)
    params = {"share": rng.dirichlet([15, 5, 40]), "b0": -700 * b1, "b1": b1, "precision": rng.uniform(5, 14)}
    return Truth(params, data={"rainfall": rng.uniform(250, 1100, 400)})


@case(
    """
    # Ticks on hosts: a hurdle that depends on body mass in grams, then a negative binomial without its zero.
    distribution Burden(y | mean : positive, k : positive) on counts(1, inf)
        logpdf lgamma(y + k) - lgamma(k) - lgamma(y + 1) + k * log(k / (k + mean)) + y * log(mean / (k + mean))
            - log(1 - (k / (k + mean))^k)
    param a    : real
    param b    : real
    param mean : positive
    param k    : positive
    data mass
    latent   infested ~ Bernoulli(logistic(a + b * mass))
    observed ticks    ~ Cases(infested + 1, Point(0), Burden(mean, k))
    """,
    hard=True,
)
def tick_burden(rng):
    b = rng.uniform(0.1, 0.25)
    params = {"a": -b * rng.uniform(18, 24), "b": b, "mean": rng.uniform(3, 9), "k": rng.uniform(0.7, 2)}
    return Truth(params, data={"mass": rng.normal(24, 5, 600)})


@case(
    """
    # Twelve prey items from each stomach, in four groups; each predator has a diet of its own.
    param alpha[4] : positive
    latent   diet[4] per predator ~ Dirichlet(alpha)
    observed prey                 ~ Categorical(diet)
    """,
)
def individual_diets(rng):
    params = {"alpha": rng.uniform(3, 8) * rng.dirichlet([12, 8, 6, 4])}
    return Truth(params, data={"predator": np.repeat(np.arange(70), 12)})
