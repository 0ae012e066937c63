"""Tests, ratings and response times."""

import numpy as np

from fields import Truth, case


@case(
    """
    # DINA: an item is solved, but for slips and guesses, by those who have every skill that it needs.
    const needs = [[1, 0], [1, 0], [1, 0], [0, 1], [0, 1], [0, 1], [1, 1], [1, 1]]
    param mastery[2] : probability
    param slip[8]    : probability
    param guess[8]   : probability
    latent first  ~ Bernoulli(mastery[1])
    latent second ~ Bernoulli(mastery[2])
    let able[j in 8] = (1 - needs[j, 1] * (1 - first)) * (1 - needs[j, 2] * (1 - second))
    observed item[j in 8] ~ Bernoulli(able[j] * (1 - slip[j]) + (1 - able[j]) * guess[j])
    """,
    hard=True,
)
def dina(rng):
    params = {
        "mastery": rng.uniform(0.35, 0.7, 2),
        "slip": rng.uniform(0.05, 0.2, 8),
        "guess": rng.uniform(0.1, 0.3, 8),
    }
    return Truth(params, 800)


@case(
    """
    # Two levels of ability, and examinees who guess among four options throughout.
    param share[3]      : simplex
    param gap           : positive
    param difficulty[8] : real
    latent   z            ~ Categorical(share)
    observed item[j in 8] ~ Cases(z, Bernoulli(logistic(-difficulty[j])), Bernoulli(logistic(gap - difficulty[j])),
                                  Bernoulli(1/4))
    """,
    hard=True,
)
def guessing_class(rng):
    params = {"share": rng.dirichlet([25, 25, 10]), "gap": rng.uniform(2, 3), "difficulty": rng.uniform(-2, 1.5, 8)}
    return Truth(params, 1000)


@case(
    """
    # A cumulative scale: a child at stage s passes the first s - 1 tasks, with one rate for each kind of error.
    const passes = [[0, 0, 0, 0], [1, 0, 0, 0], [1, 1, 0, 0], [1, 1, 1, 0], [1, 1, 1, 1]]
    param share[5]  : simplex
    param omission  : probability
    param intrusion : probability
    latent   stage        ~ Categorical(share)
    observed task[j in 4] ~ Bernoulli(passes[stage, j] * (1 - omission) + (1 - passes[stage, j]) * intrusion)
    """,
    hard=True,
)
def cumulative_scale(rng):
    params = {
        "share": rng.dirichlet([10] * 5),
        "omission": rng.uniform(0.04, 0.12),
        "intrusion": rng.uniform(0.04, 0.12),
    }
    return Truth(params, 700)


@case(
    """
    # Rapid guesses are quick and right one time in five; real attempts are slower. Times in seconds.
    param rapid       : probability
    param log_time[2] : real
    param spread[2]   : positive
    param accuracy    : probability
    latent   z       ~ Categorical([rapid, 1 - rapid])
    observed seconds ~ LogNormal(log_time[z], sd=spread[z])
    observed correct ~ Bernoulli([1/5, accuracy][z])
    """,
    hard=True,
)
def rapid_guessing(rng):
    params = {
        "rapid": rng.uniform(0.06, 0.2),
        "log_time": rng.uniform([0.6, 3], [1.4, 3.8]),
        "spread": rng.uniform(0.35, 0.65, 2),
        "accuracy": rng.uniform(0.6, 0.85),
    }
    return Truth(params, 700)


@case(
    """
    # Knowledge tracing: a skill may be learnt at each attempt, and is never forgotten.
    param known : probability
    param learn : probability
    param guess : probability
    param slip  : probability
    latent   state per student ~ Markov([1 - known, known], [[1 - learn, learn], [0, 1]])
    observed correct           ~ Bernoulli([guess, 1 - slip][state])
    """,
    hard=True,
)
def knowledge_tracing(rng):
    params = {
        "known": rng.uniform(0.15, 0.4),
        "learn": rng.uniform(0.1, 0.3),
        "guess": rng.uniform(0.12, 0.3),
        "slip": rng.uniform(0.05, 0.15),
    }
    return Truth(params, data={"student": np.repeat(np.arange(100), 10)})


@case(
    """
    # A two-alternative psychometric function of contrast, with lapses.
    param threshold : positive
    param slope     : positive
    param lapse     : interval(0, 0.5)
    data contrast
    data trials
    observed correct ~ Binomial(trials, 1/2 + (1/2 - lapse) * (1 - exp(-(contrast / threshold)^slope)))
    """,
    hard=True,
)
def contrast_threshold(rng):
    params = {"threshold": rng.uniform(0.008, 0.03), "slope": rng.uniform(1.8, 3.5), "lapse": rng.uniform(0.015, 0.05)}
    return Truth(params, data={"contrast": np.tile(np.geomspace(0.002, 0.1, 10), 15), "trials": np.full(150, 20)})


@case(
    """
    # Errors in recalling a colour, in radians: about the target, about a distractor, or at random.
    distribution VonMises(x | m, kappa : positive) on interval(-PI, PI)
        logpdf kappa * cos(x - m) - log(2 * PI * besseli(0, kappa))
    param share[3] : simplex
    param kappa    : positive
    data distractor
    latent   source ~ Categorical(share)
    observed error  ~ Cases(source, VonMises(0, kappa), VonMises(distractor, kappa), Uniform(-PI, PI))
    """,
    hard=True,
)
def colour_recall(rng):
    params = {"share": rng.dirichlet([36, 9, 14]), "kappa": rng.uniform(5, 18)}
    return Truth(params, data={"distractor": rng.uniform(-np.pi, np.pi, 600)})


@case(
    """
    # One factor behind five subtests, the first of which is almost free of error.
    param mean[5]       : real
    param loading[5]    : real
    param uniqueness[5] : positive
    latent   g             ~ Normal(0, sd=1)
    observed score[j in 5] ~ Normal(mean[j] + loading[j] * g, var=uniqueness[j])
    """,
    arbitrary=("loading",),
    moved={"score": (-100 / 15, 1 / 15)},
    rewritten=(
        """
        param mean[5]    : real
        param loading[5] : real
        param error[5]   : positive
        latent   g             ~ Normal(0, sd=15)
        observed score[j in 5] ~ Normal(mean[j] + loading[j] * g, sd=error[j])
        """,
    ),
)
def near_heywood(rng):
    loading = np.r_[rng.uniform(0.975, 0.995), rng.uniform(0.4, 0.7, 4)]
    return Truth({"mean": rng.uniform(95, 105, 5), "loading": 15 * loading, "uniqueness": 225 * (1 - loading**2)}, 150)


@case(
    """
    # Verbal and spatial ability, correlated, with three tests of each.
    const factor = [1, 1, 1, 2, 2, 2]
    param mean[6]       : real
    param loading[6]    : real
    param uniqueness[6] : positive
    param r             : interval(-1, 1)
    latent   ability[2]   ~ MvNormal([0, 0], [[1, r], [r, 1]])
    observed test[j in 6] ~ Normal(mean[j] + loading[j] * ability[factor[j]], var=uniqueness[j])
    """,
    gaps=0.05,
    arbitrary=("loading", "r"),
)
def correlated_abilities(rng):
    loading = rng.uniform(0.55, 0.85, 6)
    params = {
        "mean": rng.uniform(45, 55, 6),
        "loading": 10 * loading,
        "uniqueness": 100 * (1 - loading**2),
        "r": rng.uniform(0.3, 0.7),
    }
    return Truth(params, 300)


@case(
    """
    # Essays marked by four raters who differ in severity and in consistency.
    param grand       : real
    param severity[R] : real
    param error[R]    : positive
    param spread      : positive
    data rater in R
    latent   quality per essay ~ Normal(0, sd=spread)
    observed mark              ~ Normal(grand + severity[rater] + quality, sd=error[rater])
    """,
    arbitrary=("grand", "severity"),
    rewritten=(
        """
        param level[R] : real
        param error[R] : positive
        param variance : positive
        data rater in R
        latent   quality per essay ~ Normal(0, var=variance)
        observed mark              ~ Normal(level[rater] + quality, var=error[rater])
        """,
    ),
)
def rater_severity(rng):
    params = {
        "grand": rng.uniform(55, 68),
        "severity": np.r_[0, rng.normal(0, 4, 3)],
        "error": rng.uniform(3, 7, 4),
        "spread": rng.uniform(8, 13),
    }
    return Truth(params, data={"essay": np.repeat(np.arange(80), 4), "rater": np.tile(list("ABCD"), 80)})


@case(
    """
    # Response times in ms fall as a power of practice, from a level of each person's own.
    param floor   : real
    param gain    : positive
    param rate    : positive
    param between : positive
    param within  : positive
    data trial
    latent   speed per person ~ Normal(0, sd=between)
    observed rt               ~ Normal(floor + speed + gain * trial^(-rate), sd=within)
    """,
    hard=True,
)
def power_law_of_practice(rng):
    params = {
        "floor": rng.uniform(400, 600),
        "gain": rng.uniform(500, 1100),
        "rate": rng.uniform(0.4, 0.9),
        "between": rng.uniform(40, 90),
        "within": rng.uniform(40, 80),
    }
    return Truth(params, data={"person": np.repeat(np.arange(20), 30), "trial": np.tile(np.arange(1, 31), 20)})


@case(
    """
    # Three ordered levels of severity behind seven symptoms, with one step parameter between each pair.
    param share[3]     : simplex
    param step[2]      : positive
    param threshold[7] : real
    latent   level           ~ Categorical(share)
    observed symptom[j in 7] ~ Bernoulli(logistic([0, step[1], step[1] + step[2]][level] - threshold[j]))
    """,
    hard=True,
)
def ordered_severity(rng):
    params = {"share": rng.dirichlet([30, 20, 12]), "step": rng.uniform(2.2, 3, 2), "threshold": rng.uniform(1, 4, 7)}
    return Truth(params, 1500)
