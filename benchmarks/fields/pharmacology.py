"""Doses, concentrations and responses."""

import numpy as np

from fields import Truth, case


@case(
    """
    # A four-parameter logistic inhibition curve; doses in nM, viability in percent.
    param top    : real
    param bottom : real
    param ic50   : positive
    param hill   : positive
    param sd     : positive
    data dose
    observed viability ~ Normal(bottom + (top - bottom) / (1 + (dose / ic50)^hill), sd=sd)
    """,
    hard=True,
    moved={"dose": (0, 1e-9)},
    rewritten=(
        """
        param bottom   : real
        param span     : real
        param log_ic50 : real
        param hill     : positive
        param variance : positive
        data dose
        observed viability ~ Normal(bottom + span * logistic(hill * (log_ic50 - log(dose))), var=variance)
        """,
    ),
)
def inhibition_curve(rng):
    params = {
        "top": rng.uniform(92, 105),
        "bottom": rng.uniform(2, 25),
        "ic50": 10 ** rng.uniform(1, 3),
        "hill": rng.uniform(0.7, 2),
        "sd": rng.uniform(3, 8),
    }
    return Truth(params, data={"dose": np.repeat(np.geomspace(0.3, 30000, 12), 14)})


@case(
    """
    # A sigmoid Emax model for a dose-finding trial with a placebo arm; doses in mg.
    param placebo : real
    param emax    : real
    param ed50    : positive
    param hill    : positive
    param sd      : positive
    data dose
    observed change ~ Normal(placebo + emax * dose^hill / (ed50^hill + dose^hill), sd=sd)
    """,
    hard=True,
)
def emax_with_placebo(rng):
    params = {
        "placebo": rng.uniform(-5, -1),
        "emax": rng.uniform(-25, -15),
        "ed50": rng.uniform(15, 50),
        "hill": rng.uniform(1, 2.5),
        "sd": rng.uniform(3, 5),
    }
    return Truth(params, data={"dose": np.repeat([0, 5, 10, 25, 50, 100, 200], 45)})


@case(
    """
    # Plasma levels after an oral dose, in one compartment; absorption is faster than elimination. Hours, mg and litres.
    param ke     : positive
    param excess : positive
    param volume : positive
    param cv     : positive
    data dose
    data hours
    let ka = ke + excess
    observed level ~ LogNormal(log(dose * ka / (volume * excess) * (exp(-ke * hours) - exp(-ka * hours))), sd=cv)
    """,
    hard=True,
    moved={"hours": (0, 60), "level": (0, 1000)},
)
def oral_absorption(rng):
    params = {
        "ke": rng.uniform(0.06, 0.2),
        "excess": rng.uniform(0.7, 2),
        "volume": rng.uniform(25, 70),
        "cv": rng.uniform(0.12, 0.3),
    }
    hours = np.tile([0.25, 0.5, 1, 2, 3, 4, 6, 8, 12, 24], 18)
    return Truth(params, data={"dose": np.repeat([100, 200, 400], 60), "hours": hours})


@case(
    """
    # Distribution and elimination phases after an intravenous bolus; minutes and ng/mL.
    param A     : positive
    param alpha : positive
    param B     : positive
    param beta  : positive
    param cv    : positive
    data minutes
    observed level ~ LogNormal(log(A * exp(-alpha * minutes) + B * exp(-beta * minutes)), sd=cv)
    """,
    hard=True,
)
def two_compartments(rng):
    params = {
        "A": rng.uniform(1500, 4000),
        "alpha": rng.uniform(0.03, 0.1),
        "B": rng.uniform(150, 500),
        "beta": rng.uniform(0.001, 0.004),
        "cv": rng.uniform(0.1, 0.25),
    }
    return Truth(params, data={"minutes": np.tile([2, 5, 10, 20, 30, 60, 120, 240, 480, 720, 1440], 15)})


@case(
    """
    # Enzyme rates with inhibition by the substrate; concentrations in uM.
    param vmax : positive
    param km   : positive
    param ki   : positive
    param sd   : positive
    data substrate
    observed rate ~ Normal(vmax * substrate / (km + substrate + substrate^2 / ki), sd=sd)
    """,
    hard=True,
    moved={"substrate": (0, 1e-6), "rate": (0, 1 / 60)},
)
def substrate_inhibition(rng):
    params = {
        "vmax": rng.uniform(80, 200),
        "km": rng.uniform(5, 30),
        "ki": rng.uniform(200, 900),
        "sd": rng.uniform(2, 6),
    }
    return Truth(params, data={"substrate": np.repeat(np.geomspace(0.5, 3000, 15), 10)})


@case(
    """
    # Deaths in a bioassay with natural mortality; concentrations in mg/L.
    param natural : probability
    param lc50    : positive
    param slope   : positive
    data exposed
    data concentration
    observed dead ~ Binomial(exposed, natural + (1 - natural) * logistic(slope * log(concentration / lc50)))
    """,
    hard=True,
)
def natural_mortality(rng):
    params = {"natural": rng.uniform(0.04, 0.15), "lc50": 10 ** rng.uniform(-1.5, 0), "slope": rng.uniform(1.5, 3.5)}
    data = {"exposed": rng.integers(18, 26, 160), "concentration": np.repeat(np.geomspace(0.001, 10, 10), 16)}
    return Truth(params, data=data)


@case(
    """
    # Clearance in L/h scales as a power of body weight, and is lower in a few poor metabolisers.
    param poor      : probability
    param clearance : positive
    param exponent  : real
    param ratio     : interval(0, 1)
    param omega     : positive
    data weight
    latent   is_poor ~ Bernoulli(poor)
    observed cl      ~ LogNormal(log(clearance * (weight / 70)^exponent * ratio^is_poor), sd=omega)
    """,
    hard=True,
    rewritten=(
        """
        param poor      : probability
        param intercept : real
        param exponent  : real
        param drop      : positive
        param omega2    : positive
        data weight
        latent   is_poor ~ Bernoulli(poor)
        observed cl      ~ LogNormal(intercept + exponent * log(weight) - drop * is_poor, var=omega2)
        """,
    ),
)
def poor_metabolisers(rng):
    params = {
        "poor": rng.uniform(0.05, 0.12),
        "clearance": rng.uniform(10, 40),
        "exponent": rng.uniform(0.6, 0.9),
        "ratio": rng.uniform(0.15, 0.35),
        "omega": rng.uniform(0.2, 0.3),
    }
    return Truth(params, data={"weight": rng.lognormal(np.log(65), 0.35, 400)})


@case(
    """
    # Pain scores fall towards a plateau in patients who respond, and stay level in the others.
    param responds : probability
    param baseline : real
    param relief   : real
    param onset    : positive
    param sd       : positive
    data day
    latent   responder per patient ~ Bernoulli(responds)
    observed pain ~ Normal(baseline - responder * relief * (1 - exp(-day / onset)), sd=sd)
    """,
    hard=True,
)
def responders(rng):
    params = {
        "responds": rng.uniform(0.3, 0.7),
        "baseline": rng.uniform(60, 75),
        "relief": rng.uniform(20, 35),
        "onset": rng.uniform(7, 20),
        "sd": rng.uniform(7, 11),
    }
    return Truth(params, data={"patient": np.repeat(np.arange(70), 6), "day": np.tile([0, 7, 14, 28, 56, 84], 70)})


@case(
    """
    # A two-period crossover trial of bioequivalence, with a random effect of the subject on log AUC.
    param mean        : real
    param formulation : real
    param visit[2]    : real
    param between     : positive
    param within      : positive
    data test
    data period in 2
    latent   b per subject ~ Normal(0, sd=between)
    observed auc ~ LogNormal(mean + formulation * test + visit[period] + b, sd=within)
    """,
    arbitrary=("mean", "visit"),
)
def bioequivalence(rng):
    params = {
        "mean": rng.uniform(6, 8),
        "formulation": rng.uniform(-0.15, 0.15),
        "visit": [0, rng.uniform(-0.1, 0.1)],
        "between": rng.uniform(0.25, 0.5),
        "within": rng.uniform(0.12, 0.25),
    }
    data = {"subject": np.repeat(np.arange(80), 2), "period": np.tile([1, 2], 80), "test": np.tile([0, 1, 1, 0], 40)}
    return Truth(params, data=data)


@case(
    """
    # Reports of drug and event pairs against their expected counts: most ratios are near one, a few far above.
    param share[2] : simplex
    param shape[2] : positive
    param rate[2]  : positive
    data expected
    latent   z       ~ Categorical(share)
    latent   ratio   ~ Gamma(shape[z], rate=rate[z])
    observed reports ~ Poisson(ratio * expected)
    """,
)
def adverse_event_signals(rng):
    signal, shape = rng.uniform(0.1, 0.2), rng.uniform([8, 2], [15, 4])
    params = {"share": [1 - signal, signal], "shape": shape, "rate": shape / [1, rng.uniform(5, 9)]}
    return Truth(params, data={"expected": rng.lognormal(2, 0.8, 1000)})
