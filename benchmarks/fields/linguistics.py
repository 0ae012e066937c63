"""Texts, speech and reading."""

import numpy as np

from fields import Truth, case


@case(
    """
    # Five function words in disputed essays by two writers; each essay has rates of its own.
    param share[2]    : simplex
    param habit[2, 5] : positive
    latent   writer per essay   ~ Categorical(share)
    latent   usage[5] per essay ~ Dirichlet(habit[writer])
    observed word               ~ Categorical(usage)
    """,
)
def disputed_essays(rng):
    habit = rng.uniform(0.8, 1.25, (2, 5)) * [[9, 5, 3, 1, 2], [2, 3, 3, 7, 5]]
    params = {"share": rng.dirichlet([15, 12]), "habit": habit}
    return Truth(params, data={"essay": np.repeat(np.arange(60), 30)})


@case(
    """
    # The first two formants, in Hz, of three vowels.
    param share[3]     : simplex
    param target[3, 2] : real
    param spread[3, 2] : positive
    latent   vowel           ~ Categorical(share)
    observed formant[d in 2] ~ Normal(target[vowel, d], sd=spread[vowel, d])
    """,
    rewritten=(
        """
        param odds[3]            : real
        param target[3, 2]       : real
        param log_variance[3, 2] : real
        latent   vowel           ~ Categorical(softmax(odds))
        observed formant[d in 2] ~ Normal(target[vowel, d], var=exp(log_variance[vowel, d]))
        """,
    ),
)
def vowel_formants(rng):
    target = rng.uniform(0.95, 1.05, (3, 2)) * [[300, 2300], [430, 1950], [720, 1200]]
    return Truth(
        {"share": rng.dirichlet([12] * 3), "target": target, "spread": target * rng.uniform(0.05, 0.09, (3, 2))}, 450
    )


@case(
    """
    # A new form replaces an old one along an S-curve, and stops short of complete; texts vary about it.
    param ceiling   : probability
    param rate      : positive
    param midpoint  : real
    param precision : positive
    data year
    data tokens
    let mean = ceiling * logistic(rate * (year - midpoint))
    latent   usage    ~ Beta(precision * mean, precision * (1 - mean))
    observed new_form ~ Binomial(tokens, usage)
    """,
    hard=True,
    moved={"year": (-15.5, 0.01)},
)
def language_change(rng):
    params = {
        "ceiling": rng.uniform(0.7, 0.92),
        "rate": rng.uniform(0.02, 0.05),
        "midpoint": rng.uniform(1500, 1600),
        "precision": rng.uniform(8, 25),
    }
    return Truth(params, data={"year": rng.integers(1400, 1751, 220), "tokens": 10 + rng.poisson(50, 220)})


@case(
    """
    # Reading times in ms: on some trials an ambiguous sentence must be parsed again, at a cost.
    param reparse[2] : probability
    param base       : real
    param per_letter : real
    param cost       : positive
    param sd         : positive
    data condition in 2
    data letters
    latent   again ~ Bernoulli(reparse[condition])
    observed ms    ~ LogNormal(base + per_letter * letters + cost * again, sd=sd)
    """,
    hard=True,
)
def garden_path(rng):
    params = {
        "reparse": rng.uniform([0.25, 0.05], [0.45, 0.12]),
        "base": rng.uniform(5.4, 5.8),
        "per_letter": rng.uniform(0.015, 0.04),
        "cost": rng.uniform(0.7, 1.1),
        "sd": rng.uniform(0.22, 0.32),
    }
    return Truth(params, data={"condition": np.tile(["ambiguous", "clear"], 400), "letters": rng.integers(3, 12, 800)})


@case(
    """
    # Annotators label each item as one of three; each either knows the answer or picks a favourite label.
    param prevalence[3] : simplex
    param competence[A] : probability ~ Beta(2, 2)
    param favourite[3]  : simplex
    data annotator in A
    latent   truth per item ~ Categorical(prevalence)
    latent   knows          ~ Bernoulli(competence[annotator])
    observed label          ~ Cases(knows + 1, Categorical(favourite), Point(truth))
    """,
    hard=True,
)
def annotator_competence(rng):
    params = {
        "prevalence": rng.dirichlet([15, 10, 8]),
        "competence": rng.uniform(0.3, 0.9, 5),
        "favourite": rng.dirichlet([8] * 3),
    }
    return Truth(params, data={"item": np.repeat(np.arange(160), 5), "annotator": np.tile(list("ABCDE"), 160)})


@case(
    """
    # Letters of an unknown script, in six groups, from a chain that tends to alternate between two states.
    param moves[2, 2] : simplex
    param emits[2, 6] : simplex
    latent   state  ~ Markov([1/2, 1/2], moves)
    observed letter ~ Categorical(emits[state])
    """,
)
def vowels_and_consonants(rng):
    a, b = rng.uniform([0.8, 0.65], [0.92, 0.8])
    emits = [rng.dirichlet(row) for row in ([40, 30, 20, 3, 3, 3], [3, 3, 3, 35, 30, 25])]
    return Truth({"moves": [[1 - a, a], [b, 1 - b]], "emits": emits}, 1500)
