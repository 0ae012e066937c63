"""Latents whose posterior has no formula. The tables are drawn here, so as not to rest on `sample`."""

import numpy as np
from scipy.special import expit

from fields import Truth, case


@case(
    """
    # Infections on wards, with a random intercept.
    param a   : real
    param b   : real
    param tau : positive
    data age
    latent   u per ward ~ Normal(0, sd=tau)
    observed infected ~ Bernoulli(logistic(a + b * age + u))
    """,
    moved={"age": (1900, 12)},
)
def infections_on_wards(rng):
    a, b, tau = rng.uniform([-1.5, 0.3, 0.7], [0, 1, 1.5])
    ward, age = np.arange(800) // 10, rng.normal(size=800)
    infected = rng.logistic(size=800) < a + b * age + rng.normal(0, tau, 80)[ward]
    return Truth({"a": a, "b": b, "tau": tau}, data={"ward": ward, "age": age, "infected": infected}, is_drawn=True)


@case(
    """
    # Seizures, with a level and a trend for each patient.
    param mu[2]   : real
    param T[2, 2] : covariance
    data week
    latent   u[2] per patient ~ MvNormal(mu, cov=T)
    observed seizures ~ Poisson(exp(u[1] + u[2] * week))
    """
)
def seizures_with_trends(rng):
    mu, T = rng.normal([1.5, -0.3], 0.2), np.array([[0.5, 0.1], [0.1, 0.25]]) * rng.uniform(0.7, 1.4)
    patient, week = np.arange(360) // 6, np.tile(np.linspace(-1, 1, 6), 60)
    level, trend = rng.multivariate_normal(mu, T, 60)[patient].T
    data = {"patient": patient, "week": week, "seizures": rng.poisson(np.exp(level + trend * week))}
    return Truth({"mu": mu, "T": T}, data=data, is_drawn=True)


@case(
    """
    # A test of eight items, some of which are skipped.
    param a[8] : positive
    param b[8] : real
    latent   ability ~ Normal(0, var=1)
    observed x[d in 8] ~ Bernoulli(logistic(a[d] * (ability - b[d])))
    """,
    gaps=0.1,
    hard=True,
)
def items_by_difficulty(rng):
    return Truth({"a": rng.uniform(0.8, 2, 8), "b": rng.normal(0, 0.8, 8)}, n=800)


@case(
    """
    # Errors in five reading tasks, by a pupil's proneness to them.
    param level[5] : real
    param tau      : positive
    latent   u ~ Normal(0, sd=tau)
    observed errors[d in 5] ~ Poisson(exp(level[d] + u))
    """
)
def errors_in_reading(rng):
    return Truth({"level": rng.normal(1, 0.5, 5), "tau": rng.uniform(0.3, 0.9)}, n=300)


@case(
    """
    # Two kinds of site, each with a log-normal abundance.
    param pi[2] : simplex
    param mu[2] : real
    param s     : positive
    latent   z     ~ Categorical(pi)
    latent   u     ~ Normal(mu[z], sd=s)
    observed count ~ Poisson(exp(u))
    """
)
def abundance_at_two_kinds_of_site(rng):
    pi, mu, s = rng.dirichlet([20, 20]), rng.normal([1, 3.5], 0.2), rng.uniform(0.3, 0.5)
    count = rng.poisson(np.exp(rng.normal(mu[rng.choice(2, 500, p=pi)], s)))
    return Truth({"pi": pi, "mu": mu, "s": s}, data={"count": count}, is_drawn=True)


@case(
    """
    # Times to failure in batches, with a log-normal frailty.
    param shape : positive
    param a     : real
    param tau   : positive
    data event
    latent   u per batch ~ Normal(0, sd=tau)
    observed time ~ Censored(Weibull(shape, scale=exp(a + u)), event=event)
    """
)
def batches_with_a_lognormal_frailty(rng):
    shape, a, tau = rng.uniform([1, 3, 0.3], [2.5, 4, 0.7])
    batch = np.arange(400) // 5
    times = np.exp(a + rng.normal(0, tau, 80)[batch]) * rng.weibull(shape, 400)
    data = {"batch": batch, "time": np.minimum(times, 60), "event": 1.0 * (times <= 60)}
    return Truth({"shape": shape, "a": a, "tau": tau}, data=data, is_drawn=True)


@case(
    """
    # A dose that is measured with a known error.
    param a : real
    param b : real
    param m : real
    param s : positive
    latent   dose     ~ Normal(m, sd=s)
    observed measured ~ Normal(dose, sd=0.5)
    observed ill      ~ Bernoulli(logistic(a + b * dose))
    """
)
def a_dose_measured_with_error(rng):
    a, b, m, s = rng.uniform([-2, 0.7, 0.5, 0.8], [-1, 1.5, 1.5, 1.3])
    dose = rng.normal(m, s, 600)
    data = {"measured": rng.normal(dose, 0.5), "ill": rng.random(600) < expit(a + b * dose)}
    return Truth({"a": a, "b": b, "m": m, "s": s}, data=data, is_drawn=True)
