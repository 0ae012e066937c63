"""Diagnosis, incidence and the synthesis of trials."""

import numpy as np

from fields import Truth, case


@case(
    """
    # Three tests and no gold standard, in two populations that differ in prevalence.
    param prevalence[G]  : probability
    param sensitivity[3] : probability
    param specificity[3] : probability
    data population in G
    latent   diseased     ~ Bernoulli(prevalence[population])
    observed test[j in 3] ~ Bernoulli(sensitivity[j]^diseased * (1 - specificity[j])^(1 - diseased))
    """,
    rewritten=(
        """
        param prevalence[G]  : probability
        param positive[2, 3] : probability
        data population in G
        latent   diseased     ~ Bernoulli(prevalence[population])
        observed test[j in 3] ~ Bernoulli(positive[diseased + 1, j])
        """,
    ),
)
def no_gold_standard(rng):
    params = {
        "prevalence": rng.uniform([0.4, 0.1], [0.6, 0.25]),
        "sensitivity": rng.uniform(0.7, 0.93, 3),
        "specificity": rng.uniform(0.85, 0.97, 3),
    }
    return Truth(params, data={"population": rng.choice(["clinic", "village"], 1000)})


@case(
    """
    # Antibody titres of the naive and the exposed; exposure accrues with age at a constant force of infection.
    param force     : positive
    param naive     : real
    param boost     : positive
    param spread[2] : positive
    data age
    latent   exposed ~ Bernoulli(1 - exp(-force * age))
    observed titre   ~ LogNormal(naive + boost * exposed, sd=spread[exposed + 1])
    """,
    hard=True,
)
def serocatalytic(rng):
    params = {
        "force": rng.uniform(0.015, 0.08),
        "naive": rng.uniform(2, 3),
        "boost": rng.uniform(2, 3.2),
        "spread": rng.uniform([0.4, 0.6], [0.6, 0.9]),
    }
    return Truth(params, data={"age": rng.uniform(1, 70, 600)})


@case(
    """
    # Daily cases in two waves, each the slope of a logistic curve.
    param size[2]   : positive
    param peak[2]   : real
    param growth[2] : positive
    param imported  : positive
    data day
    let share[w in 2] = logistic(growth[w] * (day - peak[w]))
    let wave[w in 2]  = size[w] * growth[w] * share[w] * (1 - share[w])
    observed cases ~ Poisson(imported + wave[1] + wave[2])
    """,
    hard=True,
    moved={"day": (43830, 1)},
)
def two_waves(rng):
    params = {
        "size": rng.uniform([1500, 4000], [4000, 12000]),
        "peak": rng.uniform([60, 200], [110, 300]),
        "growth": rng.uniform([0.1, 0.05], [0.2, 0.1]),
        "imported": rng.uniform(1, 4),
    }
    return Truth(params, data={"day": np.arange(1, 366)})


@case(
    """
    # Cancer incidence in six registries, whose log-linear trend bends in an unknown year.
    param level  : real
    param trend  : real
    param change : real
    param knot   : real
    data year
    data person_years
    let since = (year - knot + abs(year - knot)) / 2
    observed cases ~ Poisson(person_years * exp(level + trend * (year - 1990) + change * since))
    """,
    hard=True,
)
def joinpoint(rng):
    params = {
        "level": np.log(rng.uniform(2e-4, 6e-4)),
        "trend": rng.uniform(0.01, 0.03),
        "change": -rng.uniform(0.03, 0.06),
        "knot": rng.uniform(1997, 2013),
    }
    data = {"year": np.tile(np.arange(1990, 2021), 6), "person_years": np.repeat(rng.uniform(2e5, 1e6, 6), 31)}
    return Truth(params, data=data)


@case(
    """
    # Weekly notifications: a seasonal baseline, multiplied during outbreaks.
    param level       : real
    param amplitude   : positive
    param peak_week   : real
    param excess      : positive
    param moves[2, 2] : simplex
    data week
    let season = amplitude * cos(2 * PI * (week - peak_week) / 52.18)
    latent   state ~ Markov([0.9, 0.1], moves)
    observed cases ~ Poisson(exp(level + season + excess * (state - 1)))
    """,
    hard=True,
    arbitrary=("peak_week",),
)
def outbreak_detection(rng):
    onset, end = rng.uniform(0.02, 0.05), rng.uniform(0.12, 0.25)
    params = {
        "level": rng.uniform(2, 3.2),
        "amplitude": rng.uniform(0.4, 0.9),
        "peak_week": rng.uniform(1, 52),
        "excess": rng.uniform(0.7, 1.2),
        "moves": [[1 - onset, onset], [end, 1 - end]],
    }
    return Truth(params, data={"week": np.arange(1, 521)})


@case(
    """
    # Log odds ratios of trials against latitude, with little heterogeneity left.
    param intercept : real
    param slope     : real
    param tau       : positive
    data latitude
    data se
    latent   effect ~ Normal(intercept + slope * latitude, sd=tau)
    observed log_or ~ Normal(effect, sd=se)
    """,
    moved={"latitude": (-0.6, np.pi / 180)},
    rewritten=(
        """
        param intercept : real
        param slope     : real
        param tau2      : positive
        data latitude
        data se
        observed log_or ~ Normal(intercept + slope * (latitude - 35), var=tau2 + se^2)
        """,
        """
        param intercept : real
        param slope     : real
        param tau       : positive
        data latitude
        data se
        latent   u      ~ Normal(0, sd=1)
        observed log_or ~ Normal(intercept + slope * latitude + tau * u, sd=se)
        """,
    ),
)
def meta_regression(rng):
    params = {"intercept": rng.uniform(-0.2, 0.3), "slope": -rng.uniform(0.01, 0.03), "tau": rng.uniform(0.03, 0.1)}
    return Truth(params, data={"latitude": rng.uniform(10, 60, 150), "se": rng.uniform(0.15, 0.6, 150)})


@case(
    """
    # Logit sensitivity and specificity of diagnostic studies, strongly correlated between studies.
    param pooled[2]     : real
    param between[2, 2] : covariance
    data se[2] from se_sens, se_spec
    latent   truth[2]      ~ MvNormal(pooled, between)
    observed logit[j in 2] ~ Normal(truth[j], sd=se[j]) from sens, spec
    """,
)
def bivariate_accuracy(rng):
    sd, r = rng.uniform(0.15, 0.35, 2), -rng.uniform(0.7, 0.95)
    params = {"pooled": rng.uniform([1, 1.5], [2, 3]), "between": np.outer(sd, sd) * [[1, r], [r, 1]]}
    return Truth(params, data={"se_sens": rng.uniform(0.25, 0.7, 150), "se_spec": rng.uniform(0.2, 0.6, 150)})


@case(
    """
    # Deaths in districts against expected numbers, with a gamma relative risk that rises with deprivation.
    param b0    : real
    param b1    : real
    param shape : positive
    data expected
    data deprivation
    latent   risk   ~ Gamma(shape, rate=shape)
    observed deaths ~ Poisson(expected * risk * exp(b0 + b1 * deprivation))
    """,
    rewritten=(
        """
        param b0    : real
        param b1    : real
        param shape : positive
        data expected
        data deprivation
        latent   risk   ~ Gamma(shape, scale=exp(b0 + b1 * deprivation) / shape)
        observed deaths ~ Poisson(expected * risk)
        """,
    ),
)
def disease_mapping(rng):
    b1 = rng.uniform(0.008, 0.02)
    params = {"b0": -22 * b1, "b1": b1, "shape": rng.uniform(10, 40)}
    return Truth(params, data={"expected": rng.lognormal(3, 0.7, 300), "deprivation": rng.gamma(4, 5.5, 300)})


@case(
    """
    # Birth weights in grams: a main distribution that smoking shifts, and a small, wide, low residual one.
    param residual : probability
    param mean     : real
    param smoking  : real
    param sd       : positive
    param low_mean : real
    param low_sd   : positive
    data smoker
    latent   z     ~ Categorical([1 - residual, residual])
    observed grams ~ Cases(z, Normal(mean + smoking * smoker, sd=sd), Normal(low_mean, sd=low_sd))
    """,
    hard=True,
)
def birth_weights(rng):
    params = {
        "residual": rng.uniform(0.04, 0.08),
        "mean": rng.uniform(3400, 3600),
        "smoking": -rng.uniform(150, 280),
        "sd": rng.uniform(420, 480),
        "low_mean": rng.uniform(1900, 2300),
        "low_sd": rng.uniform(600, 750),
    }
    return Truth(params, data={"smoker": rng.binomial(1, 0.2, 2000)})


@case(
    """
    # A trial with one-sided noncompliance: only compliers who are offered the treatment take it.
    param compliers   : probability
    param baseline[2] : real
    param effect      : real
    param sd          : positive
    data offered
    latent   complier ~ Bernoulli(compliers)
    observed took     ~ Bernoulli(complier * offered)
    observed pressure ~ Normal(baseline[complier + 1] + effect * complier * offered, sd=sd)
    """,
    hard=True,
)
def complier_effect(rng):
    params = {
        "compliers": rng.uniform(0.5, 0.8),
        "baseline": rng.uniform([148, 135], [158, 145]),
        "effect": -rng.uniform(6, 14),
        "sd": rng.uniform(9, 13),
    }
    return Truth(params, data={"offered": rng.integers(0, 2, 600)})


@case(
    """
    # Healthy, ill or dead at yearly visits; illness is sometimes misread, and death never.
    param onset  : probability
    param ill[3] : simplex
    param missed : probability
    param false  : probability
    let moves   = [[0.98 * (1 - onset), 0.98 * onset, 0.02], [ill[1], ill[2], ill[3]], [0, 0, 1]]
    let reading = [[1 - false, false, 0], [missed, 1 - missed, 0], [0, 0, 1]]
    latent   state per patient ~ Markov([0.8, 0.2, 0], moves)
    observed grade             ~ Categorical(reading[state])
    """,
    hard=True,
)
def illness_death(rng):
    params = {
        "onset": rng.uniform(0.1, 0.22),
        "ill": rng.dirichlet([6, 48, 8]),
        "missed": rng.uniform(0.06, 0.15),
        "false": rng.uniform(0.03, 0.08),
    }
    return Truth(params, data={"patient": np.repeat(np.arange(200), 8)})


@case(
    """
    # Pools of mosquitoes tested with a known sensitivity and specificity; infection rises with temperature.
    param b0 : real
    param b1 : real
    data pool_size
    data celsius
    latent   infected ~ Bernoulli(1 - (1 - logistic(b0 + b1 * celsius))^pool_size)
    observed result   ~ Bernoulli([0.01, 0.95][infected + 1])
    """,
    hard=True,
    moved={"celsius": (273.15, 1)},
)
def pooled_testing(rng):
    b1 = rng.uniform(0.15, 0.3)
    params = {"b0": rng.uniform(-5, -4) - 24 * b1, "b1": b1}
    return Truth(params, data={"pool_size": rng.integers(10, 51, 700), "celsius": rng.uniform(16, 32, 700)})
