"""Everyday laws: ordered answers, overdispersed and shared-out counts, lifetimes, and heavy tails."""

import numpy as np

from fields import Truth, case


@case(
    """
    # Pain on a scale of four, where some patients respond to the dose and the others do not.
    param share   : probability
    param cuts[3] : ordered
    param effect  : real
    data dose
    latent   responds   ~ Bernoulli(share)
    observed pain[d in 4] ~ OrderedProbit(responds * effect * dose, cuts)
    """,
    hard=True,
)
def responders_on_an_ordinal_scale(rng):
    cuts = np.array([-1.2, -0.3, 0.7]) + rng.normal(0, 0.1, 3)
    params = {"share": rng.uniform(0.3, 0.7), "cuts": cuts, "effect": rng.uniform(-2, -1)}
    return Truth(params, data={"dose": rng.uniform(0, 2, 500)})


@case(
    """
    # Three stages of a disease, which advance with age and are seen through two markers.
    param cuts[2]  : ordered
    param slope    : real
    param mu[3, 2] : real
    param sd[2]    : positive
    data age
    latent   stage          ~ OrderedLogistic(slope * (age - 60), cuts)
    observed marker[d in 2] ~ Normal(mu[stage, d], sd=sd[d])
    """,
    hard=True,
    arbitrary=("cuts", "slope", "mu"),
)
def ordered_stages(rng):
    mu = np.array([[0, 0], [2.5, 1], [3.5, 4]]) + rng.normal(0, 0.2, (3, 2))
    params = {"cuts": [-0.8, 1], "slope": rng.uniform(0.05, 0.12), "mu": mu, "sd": rng.uniform(0.6, 0.9, 2)}
    return Truth(params, data={"age": rng.uniform(35, 85, 600)})


@case(
    """
    # Visits to a doctor: too many zeros, and too much spread among the rest.
    param never : probability
    param a     : real
    param b     : real
    param size  : positive
    data illness
    latent   stays_away ~ Bernoulli(never)
    observed visits     ~ Cases(stays_away + 1, NegativeBinomial(mean=exp(a + b * illness), size=size), Point(0))
    """,
    hard=True,
)
def zero_inflated_visits(rng):
    params = {
        "never": rng.uniform(0.15, 0.4),
        "a": rng.uniform(1, 1.6),
        "b": rng.uniform(0.2, 0.6),
        "size": rng.uniform(1.5, 4),
    }
    return Truth(params, data={"illness": rng.normal(size=800)})


@case(
    """
    # Early failures beside wear.
    param pi[2]    : simplex
    param shape[2] : positive
    param scale[2] : positive
    latent   z     ~ Categorical(pi)
    observed hours ~ Cases(z, LogLogistic(shape[1], scale=scale[1]), Weibull(shape[2], scale=scale[2]))
    """,
    hard=True,
)
def early_failures_and_wear(rng):
    share = rng.uniform(0.2, 0.4)
    params = {
        "pi": [share, 1 - share],
        "shape": [rng.uniform(2, 3), rng.uniform(3, 6)],
        "scale": [80, rng.uniform(700, 1200)],
    }
    return Truth(params, 700)


@case(
    """
    # Two herds, by the direction of a move and its turn in height.
    param pi[2]      : simplex
    param heading[2] : real
    param kappa[2]   : positive
    param climb[2]   : real
    param spread     : positive
    param df         : positive
    latent   z      ~ Categorical(pi)
    observed angle  ~ VonMises(heading[z], concentration=kappa[z])
    observed height ~ StudentT(df, climb[z], scale=spread)
    """,
    hard=True,
    arbitrary=("heading",),
)
def headings_and_climbs(rng):
    params = {"pi": [0.6, 0.4], "heading": rng.uniform(-3, 3) + np.array([0, 2]), "kappa": rng.uniform(2, 6, 2)}
    return Truth(params | {"climb": [0, rng.uniform(1, 3)], "spread": 1, "df": rng.uniform(2.5, 5)}, 600)


@case(
    """
    # Documents on three subjects, as counts of eight words.
    param pi[3]   : simplex
    param p[3, 8] : simplex
    latent   z        ~ Categorical(pi)
    observed words[8] ~ Multinomial(p[z])
    """
)
def documents_by_subject(rng):
    params, lengths = {"pi": [0.5, 0.3, 0.2], "p": rng.dirichlet(np.full(8, 3), 3)}, rng.poisson(25, 400)
    words = rng.multinomial(lengths, params["p"][rng.choice(3, 400, p=params["pi"])])
    return Truth(params, data={"words": words}, is_drawn=True)
