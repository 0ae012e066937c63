"""Models from the applied literature, each against SciPy's maximum of a likelihood written by hand.

A case simulates its data, and gives the log-likelihood over free real numbers, with the values that it simulated from.
"""

import numpy as np
import pytest
from helpers.sweeps import only
from scipy import optimize, stats
from scipy.special import betaln, expit, gammaln, logsumexp, softmax

import emdsl

N = 400
CASES = {}


def case(text):
    return lambda function: CASES.setdefault(function.__name__, (text, function))


def mixed(weight, first, second):
    return np.logaddexp(np.log(weight) + first, np.log1p(-weight) + second).sum()


@case("""
distribution Censored(seen | t, rate) on counts(0, 1)
    pdf (1 - exp(-rate * t))^seen * exp(-rate * t)^(1 - seen)
param g0 : real
param g1 : real
param rate : positive
data dose
data t
latent cured ~ Bernoulli(logistic(g0 + g1 * dose))
observed ill ~ Cases(cured + 1, Censored(t, rate), Point(0))
""")
def cure_fraction_with_current_status(rng):
    dose, t = rng.normal(size=N), rng.uniform(0.1, 6, N)
    ill = (rng.random(N) > expit(-0.5 + dose)) & (rng.exponential(size=N) < t)

    def loglik(g0, g1, u):
        return stats.bernoulli.logpmf(ill, expit(-g0 - g1 * dose) * -np.expm1(-np.exp(u) * t)).sum()

    return {"dose": dose, "t": t, "ill": ill}, loglik, [-0.5, 1, 0]


@case("""
param psi : probability
param a : real
param b : real
data effort
latent present ~ Bernoulli(psi)
observed seen[v in V] ~ Bernoulli(present * logistic(a + b * effort))
""")
def site_occupancy(rng):
    effort = rng.normal(size=N)
    seen = (rng.random((N, 1)) < 0.6) & (rng.random((N, 4)) < expit(effort)[:, None])

    def loglik(u, a, b):
        return mixed(
            expit(u),
            stats.bernoulli.logpmf(seen, expit(a + b * effort)[:, None]).sum(1),
            np.where(seen.any(1), -np.inf, 0),
        )

    return {"effort": effort, "seen": seen}, loglik, [0.4, 0, 1]


@case("""
param prevalence[G] : probability
param sensitivity[T] : probability init 0.8
param specificity[T] : probability init 0.8
data herd in G
latent ill ~ Bernoulli(prevalence[herd])
observed test[t in T] ~ Bernoulli([1 - specificity[t], sensitivity[t]][ill + 1])
""")
def hui_walter_tests_without_a_gold_standard(rng):
    herd = rng.integers(2, size=N)
    ill = rng.random(N) < np.array([0.2, 0.6])[herd]
    test = rng.random((N, 3)) < np.where(ill[:, None], 0.8, 0.15)

    def loglik(*u):
        p = expit(u)
        return mixed(p[herd], *(stats.bernoulli.logpmf(test, chances).sum(1) for chances in (p[2:5], p[5:])))

    return {"herd": herd, "test": test}, loglik, [-1, 0.4, 1, 1, 1, -2, -2, -2]


@case("""
param zero : probability
param a : real
param b : real
param r : positive
data age
data years
latent z ~ Categorical([zero, 1 - zero])
latent h ~ Gamma(r, rate=r)
observed claims ~ Cases(z, Point(0), Poisson(h * years * exp(a + b * age)))
""")
def zero_inflated_negative_binomial_with_exposure(rng):
    age, years = rng.normal(size=N), rng.uniform(0.5, 3, N)
    claims = rng.poisson(rng.gamma(2, 0.5, N) * years * np.exp(1 + 0.5 * age)) * (rng.random(N) > 0.3)

    def loglik(u, a, b, v):
        counts = stats.nbinom.logpmf(claims, np.exp(v), expit(v - a - b * age - np.log(years)))
        return mixed(expit(u), np.where(claims, -np.inf, 0), counts)

    return {"age": age, "years": years, "claims": claims}, loglik, [-1, 1, 0.5, 0.7]


@case("""
distribution VonMises(x | m, kappa) on interval(-PI, PI)
    pdf exp(kappa * cos(x - m)) / (2 * PI * besseli(0, kappa))
param w[3] : simplex
param kappa : positive
data lure
latent z ~ Categorical(w)
observed error ~ Cases(z, VonMises(0, kappa), VonMises(lure, kappa), Uniform(-PI, PI))
""")
def swap_errors_in_visual_memory(rng):
    lure, z = rng.uniform(-3, 3, N), rng.choice(3, N, p=[0.6, 0.2, 0.2])
    error = rng.vonmises(lure * (z == 1), 8 * (z < 2))

    def loglik(u, v, k):
        parts = [
            stats.vonmises.pdf(error, np.exp(k)),
            stats.vonmises.pdf(error - lure, np.exp(k)),
            np.full(N, 0.5 / np.pi),
        ]
        return np.log(softmax([0, u, v]) @ parts).sum()

    return {"lure": lure, "error": error}, loglik, [-1, -1, 2]


@case("""
param null : probability
param a : interval(0, 1)
latent z ~ Categorical([null, 1 - null])
observed p ~ Cases(z, Uniform(0, 1), Beta(a, 1))
""")
def beta_uniform_p_values(rng):
    p = np.where(rng.random(N) < 0.7, rng.random(N), rng.beta(0.2, 1, N))
    return {"p": p}, lambda u, a: mixed(expit(u), 0, stats.beta.logpdf(p, expit(a), 1)), [1, -1]


@case("""
param q : probability
param mu : real
param a : real
param s2 : positive
latent copies ~ Binomial(2, q)
observed trait ~ Normal(mu + a * copies, var=s2)
""")
def a_major_gene_in_equilibrium(rng):
    trait = rng.normal(3 * rng.binomial(2, 0.3, N))

    def loglik(u, mu, a, v):
        parts = [stats.binom.logpmf(g, 2, expit(u)) + stats.norm.logpdf(trait, mu + a * g, np.exp(v)) for g in range(3)]
        return logsumexp(parts, 0).sum()

    return {"trait": trait}, loglik, [-1, 0, 3, 0]


@case("""
param g[3] : real
param h[3] : real
param a[3] : real
param b[3] : real
param s : positive
data x
latent z ~ Categorical(softmax(g + h * x))
observed y ~ Normal(a[z] + b[z] * x, sd=s)
""")
def mixture_of_experts(rng):
    x = rng.normal(size=N)
    z = (np.outer([0, 1.5, -1.5], x) + rng.gumbel(size=(3, N))).argmax(0)
    y = rng.normal(np.array([0, 6, -6])[z] + np.array([1, -1, 0])[z] * x)

    def loglik(*u):
        gates = softmax(np.array([0 * x, u[0] + u[1] * x, u[2] + u[3] * x]), 0)
        return np.log(
            (gates * [stats.norm.pdf(y, u[4 + k] + u[7 + k] * x, np.exp(u[10])) for k in range(3)]).sum(0)
        ).sum()

    return {"x": x, "y": y}, loglik, [0, 1.5, 0, -1.5, 0, 6, -6, 1, -1, 0, 0]


@case("""
param b0 : real
param b1 : real
param phi : positive
data n
data dose
let m = logistic(b0 + b1 * dose)
latent p ~ Beta(m * phi, (1 - m) * phi)
observed dead ~ Binomial(n, p)
""")
def litter_effects_in_a_dose_response(rng):
    dose, n = rng.normal(size=N), rng.integers(4, 15, N)
    dead = rng.binomial(n, rng.beta(5 * expit(dose), 5 * expit(-dose)))

    def loglik(b0, b1, v):
        return stats.betabinom.logpmf(
            dead, n, np.exp(v) * expit(b0 + b1 * dose), np.exp(v) * expit(-b0 - b1 * dose)
        ).sum()

    return {"dose": dose, "n": n, "dead": dead}, loglik, [0, 1, 1.6]


@case("""
distribution Weibull(t | k, rate) on positive
    pdf rate * k * t^(k - 1) * exp(-rate * t^k)
param k : positive
param a : real
param b : real
param r : positive
data treated
latent h ~ Gamma(r, rate=r)
observed t ~ Weibull(k, h * exp(a + b * treated))
""")
def weibull_hazards_with_frailty(rng):
    treated = rng.integers(2, size=N)
    t = (rng.exponential(size=N) / rng.gamma(2, 0.5, N) / np.exp(-treated)) ** (1 / 1.5)

    def loglik(u, a, b, v):
        return stats.burr12.logpdf(t, np.exp(u), np.exp(v), scale=np.exp((v - a - b * treated) / np.exp(u))).sum()

    return {"treated": treated, "t": t}, loglik, [0.4, 0, -1, 0.7]


@case("""
param pi[2] : simplex
param mu[2] : real
param sigma[2] : positive
param rate[2] : positive
param p[2] : probability
latent z ~ Categorical(pi)
observed spend ~ LogNormal(mu[z], sd=sigma[z])
observed visits ~ Poisson(rate[z])
observed member ~ Bernoulli(p[z])
""")
def customer_segments_with_gaps(rng):
    z = rng.random(N) < 0.4
    x = np.where(
        rng.random((3, N)) < 0.2,
        np.nan,
        [rng.lognormal(2.0 * z), rng.poisson(1 + 4 * z), rng.random(N) < 0.2 + 0.5 * z],
    )

    def part(m, s, rate, p):
        logs = [stats.lognorm.logpdf(x[0], np.exp(s), scale=np.exp(m)), stats.poisson.logpmf(x[1], np.exp(rate))]
        return np.nansum([*logs, stats.bernoulli.logpmf(x[2], expit(p))], 0)

    return (
        dict(zip(["spend", "visits", "member"], x)),
        lambda *u: mixed(expit(u[0]), part(*u[1:5]), part(*u[5:])),
        [0, 0, 0, 0, -1, 2, 0, 1.6, 1],
    )


@case("""
param a : positive
param b : positive
latent p per customer ~ Beta(a, b)
observed bought ~ Bernoulli(p)
""")
def repeat_buying_by_customer(rng):
    customer = rng.integers(60, size=N)
    bought = rng.random(N) < rng.beta(1, 2, 60)[customer]
    yes, no = np.bincount(customer, bought), np.bincount(customer, ~bought)

    def loglik(u, v):
        return (betaln(np.exp(u) + yes, np.exp(v) + no) - betaln(np.exp(u), np.exp(v))).sum()

    return {"customer": customer, "bought": bought}, loglik, [0, 0.7]


@case("""
param a : real
param b : real
param r : positive
data x
latent h per firm ~ Gamma(r, rate=r)
observed patents ~ Poisson(h * exp(a + b * x))
""")
def panel_counts_with_a_firm_effect(rng):
    firm, x = rng.integers(50, size=N), rng.normal(size=N)
    y = rng.poisson(rng.gamma(2, 0.5, 50)[firm] * np.exp(0.5 + 0.4 * x))

    def loglik(a, b, v):
        r, total, expected = np.exp(v), np.bincount(firm, y), np.bincount(firm, np.exp(a + b * x))
        shared = gammaln(r + total) - gammaln(r) + r * v - (r + total) * np.log(r + expected)
        return shared.sum() + (y * (a + b * x) - gammaln(y + 1)).sum()

    return {"firm": firm, "x": x, "patents": y}, loglik, [0.5, 0.4, 0.7]


@pytest.mark.parametrize("name", only(list(CASES)[::2], CASES))
def test_agrees_with_direct_maximisation(name):
    text, simulate = CASES[name]
    data, loglik, truth = simulate(np.random.default_rng(1))
    with np.errstate(all="ignore"):
        best = optimize.minimize(lambda u: -loglik(*u), truth, method="BFGS")
    fit = emdsl.parse(text).fit(data, restarts=6)
    assert (fit.loglik, fit.n_params, fit.converged) == (pytest.approx(-best.fun, abs=1e-4), len(truth), True)
