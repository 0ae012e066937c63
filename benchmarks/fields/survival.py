"""Values that are censored, truncated or binned. The tables are drawn here, so as not to rest on `sample`."""

import numpy as np
from scipy import stats

from fields import Truth, case


def followed(times, ends):
    return {"time": np.minimum(times, ends), "event": 1.0 * (times <= ends)}


def binned(values, cuts):
    edges, at = np.r_[np.nan, cuts, np.nan], np.searchsorted(cuts, values)
    return {"low": edges[at], "high": edges[at + 1]}


@case(
    """
    # Early failures and wear, in a test that stops at a fixed time.
    param pi[2]    : simplex
    param shape[2] : positive
    param scale[2] : positive
    data event
    latent   z    ~ Categorical(pi)
    observed time ~ Censored(Weibull(shape[z], scale=scale[z]), event=event)
    """
)
def life_test_with_two_modes(rng):
    pi, shape, scale = rng.dirichlet([12, 20]), rng.uniform([0.8, 3], [1.5, 5]), rng.uniform([50, 900], [150, 1300])
    z = rng.choice(2, 600, p=pi)
    data = followed(scale[z] * rng.weibull(shape[z]), 1200)
    return Truth({"pi": pi, "shape": shape, "scale": scale}, data=data, is_drawn=True)


@case(
    """
    # A treatment cures some, and delays the relapse of the others.
    param a : real
    param b : real
    param m : real
    param d : real
    param s : positive
    data treated
    data event
    latent   ill  ~ Bernoulli(logistic(a + b * treated))
    observed time ~ Censored(Cases(ill + 1, Point(inf), LogNormal(m + d * treated, sd=s)), event=event)
    """,
    hard=True,
)
def cure_and_delay(rng):
    params = dict(zip("abmds", rng.uniform([0.3, -1.5, 0, 0.2, 0.5], [1, -0.5, 0.5, 0.6, 0.8])))
    treated = rng.integers(2, size=700)
    is_ill = rng.logistic(size=700) < params["a"] + params["b"] * treated
    times = np.where(is_ill, rng.lognormal(params["m"] + params["d"] * treated, params["s"]), np.inf)
    return Truth(params, data=followed(times, rng.uniform(2, 14, 700)) | {"treated": treated}, is_drawn=True)


@case(
    """
    # Ages at death in families, each seen only from the age at which a member joined the study.
    distribution Gompertz(t | level : positive, growth : positive) on positive
        pdf level * exp(growth * t - level * (exp(growth * t) - 1) / growth)
        cdf 1 - exp(-level * (exp(growth * t) - 1) / growth)
    param nu     : positive
    param level  : positive
    param growth : positive
    data entry
    data event
    latent   w per family ~ Gamma(nu, rate=nu)
    observed time ~ Censored(Truncated(Gompertz(w * level, growth), lower=entry), event=event)
    """,
    hard=True,
)
def family_frailty_with_delayed_entry(rng):
    nu, level, growth = rng.uniform([1, 1e-4, 0.07], [3, 3e-4, 0.1])
    family, entry = np.arange(800) // 4, rng.uniform(40, 70, 800)
    rate = level * rng.gamma(nu, 1 / nu, 200)[family]
    times = np.log(np.exp(growth * entry) + growth * rng.exponential(size=800) / rate) / growth
    data = followed(times, entry + 25) | {"family": family, "entry": entry}
    return Truth({"nu": nu, "level": level, "growth": growth}, data=data, is_drawn=True)


@case(
    """
    # Two kinds of household, whose spending is recorded between zero and a cap.
    param pi[2] : simplex
    param a[2]  : real
    param b[2]  : real
    param s     : positive
    data income
    latent   z     ~ Categorical(pi)
    observed spent ~ Censored(Normal(a[z] + b[z] * income, sd=s), lower=0, upper=12)
    """,
    moved={"income": (1000, 50)},
)
def two_limit_tobit_mixture(rng):
    params = {"pi": rng.dirichlet([20, 20]), "a": rng.normal([-2, 4], 0.5), "b": rng.normal([1, 2], 0.2), "s": 1.2}
    z, income = rng.choice(2, 500, p=params["pi"]), rng.uniform(0, 5, 500)
    spent = rng.normal(params["a"][z] + params["b"][z] * income, 1.2).clip(0, 12)
    return Truth(params, data={"income": income, "spent": spent}, is_drawn=True)


@case(
    """
    # Lengths of fish of three ages, measured to the centimetre, with open classes at both ends.
    param pi[3] : simplex
    param mu[3] : real
    param s     : positive
    latent   age    ~ Categorical(pi)
    observed length ~ IntervalCensored(LogNormal(mu[age], sd=s)) from low, high
    """
)
def binned_lengths(rng):
    params = {"pi": rng.dirichlet([20, 14, 10]), "mu": np.log(rng.normal([12, 19, 27], 0.6)), "s": 0.11}
    lengths = rng.lognormal(params["mu"][rng.choice(3, 900, p=params["pi"])], 0.11)
    return Truth(params, data=binned(lengths, np.arange(11, 30)), is_drawn=True)


@case(
    """
    # Incubation times, known only to the day.
    param shape : positive
    param a     : real
    param b     : real
    data dose
    observed days ~ IntervalCensored(Gamma(shape, scale=exp(a + b * dose))) from low, high
    """,
    moved={"dose": (5, 0.01)},
)
def incubation_to_the_day(rng):
    shape, a, b = rng.uniform([2, 0, -0.6], [6, 0.5, -0.2])
    dose = rng.normal(size=300)
    data = binned(rng.gamma(shape, np.exp(a + b * dose)), np.arange(1, 14)) | {"dose": dose}
    return Truth({"shape": shape, "a": a, "b": b}, data=data, is_drawn=True)


@case(
    """
    # Captures of animals of two kinds. Those that were never caught are in no row.
    param pi[2]   : simplex
    param rate[2] : positive
    latent   z      ~ Categorical(pi)
    observed caught ~ Censored(Truncated(Poisson(rate[z]), lower=1), upper=9)
    """
)
def captures_without_zeros(rng):
    pi, rate = rng.dirichlet([25, 15]), rng.uniform([0.7, 5], [1.5, 7])
    law = stats.poisson(rate[rng.choice(2, 800, p=pi)])
    caught = np.minimum(law.ppf(rng.uniform(law.cdf(0), 1)), 9)
    return Truth({"pi": pi, "rate": rate}, data={"caught": caught}, is_drawn=True)


@case(
    """
    # Rain in dry and wet spells, by a gauge that shows nothing below 0.2.
    param A[2, 2] : simplex
    param mu[2]   : real
    param s[2]    : positive
    latent   spell ~ Markov([0.5, 0.5], A)
    observed rain  ~ Censored(LogNormal(mu[spell], sd=s[spell]), lower=0.2)
    """
)
def spells_below_a_gauge(rng):
    stays, mu, s = rng.uniform(0.8, 0.95, 2), rng.normal([-1.5, 1.5], 0.2), rng.uniform(0.6, 1, 2)
    spell = [0]
    for chance in rng.random(799):
        spell.append(spell[-1] ^ int(chance > stays[spell[-1]]))
    rain = rng.lognormal(mu[spell], s[spell])
    params = {"A": [[stays[0], 1 - stays[0]], [1 - stays[1], stays[1]]], "mu": mu, "s": s}
    return Truth(params, data={"rain": np.where(rain > 0.2, rain, 0)}, is_drawn=True)


@case(
    """
    # Wages with heavy tails, top-coded. The law has no cdf, and is integrated.
    param nu : positive
    param a  : real
    param b  : real
    param s  : positive
    data school
    observed wage ~ Censored(StudentT(nu, a + b * school, scale=s), upper=4)
    """,
    hard=True,
)
def top_coded_heavy_tails(rng):
    nu, a, b, s = rng.uniform([2.5, 1.5, 0.08, 0.3], [5, 2, 0.12, 0.5])
    school = rng.integers(8, 21, 500)
    wage = np.minimum(a + b * school + s * rng.standard_t(nu, 500), 4)
    return Truth({"nu": nu, "a": a, "b": b, "s": s}, data={"school": school, "wage": wage}, is_drawn=True)


@case(
    """
    # Subscribers, each with a chance of leaving in any month: the beta-geometric model.
    param a : positive
    param b : positive
    data event
    latent   p    ~ Beta(a, b)
    observed time ~ Censored(Geometric(p), event=event)
    """
)
def subscribers_who_stay(rng):
    a, b = rng.uniform([0.6, 2], [1.5, 5])
    months = rng.geometric(rng.beta(a, b, 1500).clip(1e-9)) - 1
    return Truth({"a": a, "b": b}, data=followed(months, rng.integers(6, 24, 1500)), is_drawn=True)


@case(
    """
    # A marker at each visit and one time to an event for each subject, both of which follow the subject's class.
    param pi[2]    : simplex
    param a[2]     : real
    param b[2]     : real
    param v        : positive
    param shape    : positive
    param scale[2] : positive
    data visit
    data event
    latent   z    per subject ~ Categorical(pi)
    observed y                ~ Normal(a[z] + b[z] * visit, var=v)
    observed time per subject ~ Censored(Weibull(shape, scale=scale[z]), event=event)
    """
)
def marker_and_event_of_each_subject(rng):
    pi, a, b = rng.dirichlet([15, 15]), rng.uniform([0, 1], [0.5, 1.5]), rng.uniform([-0.2, 0.3], [0, 0.6])
    v, shape, scale = rng.uniform(0.5, 1), rng.uniform(1, 2), rng.uniform([9, 3], [12, 5])
    z, subject = rng.choice(2, 300, p=pi), np.repeat(np.arange(300), rng.integers(1, 6, 300))
    visit = np.arange(len(subject)) - np.searchsorted(subject, subject)
    outcomes = {name: column[subject] for name, column in followed(scale[z] * rng.weibull(shape, 300), 10).items()}
    y = rng.normal(a[z[subject]] + b[z[subject]] * visit, np.sqrt(v))
    data = outcomes | {"subject": subject, "visit": visit, "y": y}
    return Truth({"pi": pi, "a": a, "b": b, "v": v, "shape": shape, "scale": scale}, data=data, is_drawn=True)
