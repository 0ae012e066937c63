"""Questionnaires, panels and elections."""

import numpy as np

from fields import Truth, case


@case(
    """
    # Three types of citizen behind five yes-or-no items; the odds of each type change with age.
    param a[3]      : real
    param c[3]      : real
    param yes[3, 5] : probability
    data age
    latent   type         ~ Categorical(softmax(a + c * age))
    observed item[j in 5] ~ Bernoulli(yes[type, j])
    """,
    arbitrary=("a", "c"),
    moved={"age": (2020, -1)},
    rewritten=(
        """
        param a[2]      : real
        param c[2]      : real
        param yes[3, 5] : probability
        data age
        latent   type         ~ Categorical(softmax([0, a[1] + c[1] * (age - 50), a[2] + c[2] * (age - 50)]))
        observed item[j in 5] ~ Bernoulli(yes[type, j])
        """,
    ),
)
def citizen_types(rng):
    c, pattern = (
        np.r_[0, rng.uniform([0.02, -0.06], [0.06, -0.02])],
        [[1, 1, 1, 1, 1], [1, 1, 0, 0, 0], [0, 0, 0, 1, 0]],
    )
    yes = np.abs(pattern - rng.uniform(0.07, 0.22, (3, 5)))
    return Truth({"a": -50 * c, "c": c, "yes": yes}, data={"age": rng.integers(18, 86, 1000)})


@case(
    """
    # Forced response: one in six must say yes and one in six no; the sensitive trait follows age and sex.
    param b0    : real
    param b_age : real
    param b_sex : real
    data age
    data male
    latent   trait  ~ Bernoulli(logistic(b0 + b_age * age + b_sex * male))
    latent   die    ~ Categorical([2/3, 1/6, 1/6])
    observed answer ~ Cases(die, Point(trait), Point(1), Point(0))
    """,
    hard=True,
    rewritten=(
        """
        param b0    : real
        param b_age : real
        param b_sex : real
        data age
        data male
        observed answer ~ Bernoulli(1/6 + 2/3 * logistic(b0 + b_age * age + b_sex * male))
        """,
    ),
)
def randomised_response(rng):
    params = {"b0": rng.uniform(0.5, 1.5), "b_age": -rng.uniform(0.03, 0.05), "b_sex": rng.uniform(0.4, 1)}
    return Truth(params, data={"age": rng.integers(18, 75, 2000), "male": rng.integers(0, 2, 2000)})


@case(
    """
    # The same question in two waves: some repeat their first answer, and the others answer afresh.
    param loyal     : probability
    param before[4] : simplex
    param afresh[4] : simplex
    latent   z      ~ Categorical([loyal, 1 - loyal])
    observed first  ~ Categorical(before)
    observed second ~ Cases(z, Point(first), Categorical(afresh))
    """,
    hard=True,
)
def party_loyalty(rng):
    params = {
        "loyal": rng.uniform(0.4, 0.75),
        "before": rng.dirichlet([14, 12, 6, 5]),
        "afresh": rng.dirichlet([8] * 4),
    }
    return Truth(params, 1000)


@case(
    """
    # A rating from 0 to 6: a binomial for feeling, which follows income, and a uniform for uncertainty.
    distribution Even(x | top : counts) on counts(0, top)
        pdf 1 / (top + 1)
    param decided : probability
    param g0      : real
    param g1      : real
    data income
    latent   z      ~ Categorical([decided, 1 - decided])
    observed rating ~ Cases(z, Binomial(6, logistic(g0 + g1 * log(income))), Even(6))
    """,
    hard=True,
)
def feeling_and_uncertainty(rng):
    g1 = rng.uniform(0.6, 1.2)
    params = {"decided": rng.uniform(0.6, 0.85), "g0": rng.uniform(0.6, 1.3) - 10.5 * g1, "g1": g1}
    return Truth(params, data={"income": rng.lognormal(10.5, 0.6, 900)})


@case(
    """
    # Employed, unemployed or inactive in four waves, with one rate of misreporting.
    param start[3]    : simplex
    param moves[3, 3] : simplex
    param error       : interval(0, 0.5)
    let e = error / 2
    latent   status per person ~ Markov(start, moves)
    observed reported          ~ Categorical([[1 - error, e, e], [e, 1 - error, e], [e, e, 1 - error]][status])
    """,
    hard=True,
    gaps=0.05,
)
def labour_force_flows(rng):
    params = {
        "start": rng.dirichlet([55, 15, 30]),
        "moves": [rng.dirichlet(row) for row in ([180, 10, 10], [22, 60, 15], [10, 10, 150])],
        "error": rng.uniform(0.03, 0.09),
    }
    return Truth(params, data={"person": np.repeat(np.arange(400), 4)})


@case(
    """
    # Pupils are of two kinds by their risk behaviours, and schools of two kinds by their mix of pupils.
    param schools[2] : simplex
    param mix[2, 2]  : simplex
    param yes[2, 5]  : probability
    latent   climate per school ~ Categorical(schools)
    latent   kind               ~ Categorical(mix[climate])
    observed habit[j in 5]      ~ Bernoulli(yes[kind, j])
    """,
)
def schools_and_pupils(rng):
    low, high = rng.uniform([0.08, 0.45], [0.2, 0.7])
    params = {
        "schools": rng.dirichlet([15, 12]),
        "mix": [[1 - low, low], [1 - high, high]],
        "yes": [rng.uniform(0.04, 0.2, 5), rng.uniform(0.55, 0.88, 5)],
    }
    return Truth(params, data={"school": np.repeat(np.arange(45), 20)})


@case(
    """
    # Agreement of pairs of records on five fields, for true matches and for the many that are not.
    param matches : probability
    param m[5]    : probability ~ Beta(8, 1.5)
    param u[5]    : probability ~ Beta(1.5, 8)
    latent   match         ~ Bernoulli(matches)
    observed agree[j in 5] ~ Bernoulli(match * m[j] + (1 - match) * u[j])
    """,
    hard=True,
    gaps=0.05,
)
def record_linkage(rng):
    params = {"matches": rng.uniform(0.03, 0.08), "m": rng.uniform(0.8, 0.95, 5), "u": rng.uniform(0.02, 0.25, 5)}
    return Truth(params, 2000)


@case(
    """
    # Life satisfaction by region, with a small effect of the interviewer.
    param grand    : real
    param shift[R] : real
    param slope    : real
    param tau      : positive
    param sd       : positive
    data region in R
    data income
    latent   manner per interviewer ~ Normal(0, sd=tau)
    observed satisfaction ~ Normal(grand + shift[region] + slope * log(income) + manner, sd=sd)
    """,
    arbitrary=("grand", "shift"),
    rewritten=(
        """
        param level[R] : real
        param slope    : real
        param between  : positive
        param within   : positive
        data region in R
        data income
        latent   manner per interviewer ~ Normal(0, var=between)
        observed satisfaction ~ Normal(level[region] + slope * log(income / 30000) + manner, var=within)
        """,
    ),
)
def interviewer_effects(rng):
    params = {
        "grand": rng.uniform(0, 2),
        "shift": np.r_[0, rng.normal(0, 0.3, 3)],
        "slope": rng.uniform(0.4, 0.6),
        "tau": rng.uniform(0.08, 0.25),
        "sd": rng.uniform(1.4, 1.9),
    }
    data = {
        "interviewer": np.repeat(np.arange(30), 15),
        "region": rng.choice(["east", "north", "south", "west"], 450),
        "income": rng.lognormal(10.3, 0.6, 450),
    }
    return Truth(params, data=data)


@case(
    """
    # Direct estimates of mean income in small areas, with known sampling variances and two census covariates.
    param intercept : real
    param beta[2]   : real
    param model_var : positive
    data x[2] from graduates, unemployed
    data sampling_var
    latent   area   ~ Normal(intercept + beta @ x, var=model_var)
    observed direct ~ Normal(area, var=sampling_var)
    """,
    moved={"direct": (0, 1e-3), "sampling_var": (0, 1e-6)},
)
def small_areas(rng):
    params = {
        "intercept": rng.uniform(24000, 32000),
        "beta": rng.uniform([250, -700], [500, -300]),
        "model_var": rng.uniform(400, 1200) ** 2,
    }
    data = {
        "graduates": rng.uniform(12, 55, 150),
        "unemployed": rng.uniform(2, 14, 150),
        "sampling_var": rng.uniform(1500, 4500, 150) ** 2,
    }
    return Truth(params, data=data)


@case(
    """
    # Votes in precincts, where two groups of known size each support the candidate at a rate of their own.
    param support[2] : probability
    param precision  : positive
    data minority
    data voters
    let mean = minority * support[1] + (1 - minority) * support[2]
    latent   share ~ Beta(precision * mean, precision * (1 - mean))
    observed votes ~ Binomial(voters, share)
    """,
)
def precinct_votes(rng):
    params = {"support": rng.uniform([0.7, 0.25], [0.92, 0.5]), "precision": rng.uniform(25, 90)}
    return Truth(params, data={"minority": rng.beta(1, 2.5, 250), "voters": rng.integers(300, 2500, 250)})


@case(
    """
    # Offences by age: non-offenders, and two groups whose log rates are quadratic.
    param share[3] : simplex
    param b0[2]    : real
    param b1[2]    : real
    param b2[2]    : real
    data age
    let rate[k in 2] = exp(b0[k] + b1[k] * age + b2[k] * age^2)
    latent   path per person ~ Categorical(share)
    observed offences        ~ Cases(path, Poisson(rate[1]), Poisson(rate[2]), Point(0))
    """,
    hard=True,
    moved={"age": (-2, 0.1)},
)
def offending_trajectories(rng):
    peak, width, height = rng.uniform([[15, 21], [2.5, 5], [1, 2]], [[17, 25], [3.5, 8], [2, 4]])
    b2 = -1 / (2 * width**2)
    params = {"share": rng.dirichlet([25, 12, 35]), "b0": np.log(height) + b2 * peak**2, "b1": -2 * b2 * peak, "b2": b2}
    return Truth(params, data={"person": np.repeat(np.arange(120), 8), "age": np.tile(np.arange(12, 28, 2), 120)})


@case(
    """
    # Two kinds of attentive respondent on five sliders, and careless ones who answer anywhere.
    param share[3]   : simplex
    param mean[2, 5] : real
    param sd         : positive
    latent   z              ~ Categorical(share)
    observed slider[j in 5] ~ Cases(z, Normal(mean[z, j], sd=sd), Normal(mean[z, j], sd=sd), Uniform(0, 100))
    """,
    hard=True,
    gaps=0.04,
    rewritten=(
        """
        param share[3]   : simplex
        param mean[2, 5] : real
        param variance   : positive
        latent   z              ~ Categorical(share)
        observed slider[j in 5] ~ Cases(z, Normal(mean[1, j], var=variance), Normal(mean[2, j], var=variance),
                                        Uniform(0, 100))
        """,
    ),
)
def careless_respondents(rng):
    mean = rng.permuted([rng.uniform(30, 45, 5), rng.uniform(55, 70, 5)], axis=0)
    return Truth({"share": rng.dirichlet([40, 35, 8]), "mean": mean, "sd": rng.uniform(6, 9)}, 400)
