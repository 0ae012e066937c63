"""Censored, truncated and binned data, against R's survreg and against likelihoods written with SciPy."""

import dataclasses

import mpmath
import numpy as np
import pytest
from helpers.oracle import FROZEN
from helpers.sweeps import examples
from helpers.world import DATA, bundled, parsed
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import integrate, optimize, special, stats

import emdsl
from emdsl.language.model.distributions import Prelude
from emdsl.language.model.recording import kaplan_meier
from emdsl.present.pictures.survival import turnbull

LUNG = dict(zip(("time", "status", "age", "sex"), np.genfromtxt(DATA / "lung.csv", delimiter=",", skip_header=1).T))
LOGISTIC = """distribution Logit(y | m, s : positive) on real
    pdf logistic((y - m) / s) * logistic((m - y) / s) / s
"""
REGRESSION = "param a : real\nparam b[2] : real\nparam s : positive\ndata x[2] from age, sex\nlet m = a + b @ x\n"

# survival 3.5: survreg(Surv(time, status) ~ age + sex, lung, dist=...). The last error is that of the log of the scale.
SURVREG = {
    "Weibull(1 / s, scale=exp(m))": (-1147.054431, 6.27485306, [0.48136695, 0.00695747, 0.12747684, 0.06188327]),
    "LogNormal(m, sd=s)": (-1158.750143, 6.40798855, [0.59292740, 0.00838824, 0.15515224, 0.05601568]),
    "LogLogistic(1 / s, scale=exp(m))": (-1152.897225, 5.92231537, [0.53269226, 0.00771443, 0.14035526, 0.0654332]),
    "Normal(m, sd=s)": (-1178.990674, 403.316877, [136.065855, 1.92445816, 35.7266544, 0.05553791]),
    "Logit(m, s)": (-1179.125385, 340.774951, [133.189875, 1.88778500, 35.7109428, 0.06396233]),
    "StudentT(4, m, scale=s)": (-1179.865387, 307.343583, [130.082028, 1.84762059, 35.4133905, 0.06943724]),
}


def errors(fit):
    return [fit.se["a"], *fit.se["b"], fit.se["s"] / fit.params["s"]]


def lifetimes(law):
    return parsed(f"{LOGISTIC}{REGRESSION}data status\nobserved time ~ Censored({law}, event=status == 2)")


@pytest.mark.parametrize("law", SURVREG)
def test_regressions_agree_with_survreg(law):
    fit, (loglik, intercept, se) = lifetimes(law).fit(LUNG, se=True, restarts=1), SURVREG[law]
    assert fit.loglik == approx(loglik, abs=1e-5) and fit.params["a"] == approx(intercept, rel=1e-4)
    assert errors(fit) == approx(se, rel=2e-4) and fit.converged and not fit.warnings


def test_robust_errors_agree_with_survreg():
    fit = lifetimes("Weibull(1 / s, scale=exp(m))").fit(LUNG, robust=True, restarts=2)
    assert errors(fit) == approx([0.49059446, 0.00736669, 0.12140955, 0.06606326], rel=2e-4)


def test_tobit_agrees_with_survreg_and_keeps_its_closed_forms():
    fit = bundled("tobit").fit(DATA / "tobin.csv", columns={"y": "durable", "x": ["age", "quant"]}, se=True)
    assert fit.loglik == approx(-28.9401332) and "numerically" not in str(fit)
    assert [fit.se["a"], *fit.se["b"]] == approx([16.0794532, 0.21858360, 0.05825412], rel=2e-4)


@pytest.mark.parametrize(
    "law, loglik, se",
    [
        ("Weibull(1 / s, scale=exp(m))", -398.9472786, [0.46157870, 0.00667884, 0.12281621, 0.06535598]),
        ("LogNormal(m, sd=s)", -401.798344, [0.49100773, 0.00698378, 0.12964047, 0.06373516]),
    ],
)
@pytest.mark.slow
def test_quarterly_visits_agree_with_survreg(law, loglik, se):
    low = LUNG["time"] // 90 * 90
    table = LUNG | {"low": np.where(low, low, np.nan), "high": np.where(LUNG["status"] == 2, low + 90, np.nan)}
    fit = parsed(f"{REGRESSION}observed y ~ IntervalCensored({law}) from low, high").fit(table, se=True, restarts=2)
    assert fit.loglik == approx(loglik, abs=1e-5) and errors(fit) == approx(se, rel=2e-4)


@pytest.mark.parametrize("events", [3, 150])
def test_an_exponential_has_the_rate_of_events_per_time_however_much_is_censored(events):
    time, event = np.random.default_rng(0).exponential(50, 3000), np.arange(3000) < events
    fit = bundled("censored_exponential").fit({"time": time, "event": event}, se=True)
    assert fit.params["lambda"] == approx(events / time.sum(), rel=1e-4) and fit.converged
    assert fit.se["lambda"] == approx(np.sqrt(events) / time.sum(), rel=1e-3)
    expected = fit.predict({"time": time, "event": event})["time_expected"]
    assert expected == approx(time + ~event / fit.params["lambda"])


# Intervals


def formulas(name, *, has_cdf=True):
    formulas = Prelude()[name][0].formulas
    return formulas if has_cdf else dataclasses.replace(formulas, cdf=None)


def normal(x, mean, sd):
    return -mpmath.ncdf(mean - x, 0, sd) if x > 50 else mpmath.ncdf(x, mean, sd)


EXACT = {  # a distribution function, up to a constant; arguments; and intervals far out, narrow, wide and open
    "Normal": (normal, (3, 2), [(83, np.inf), (-np.inf, -77), (83, 83 + 1e-9), (3, 3 + 1e-12), (2003, 2004), (-1, 5)]),
    "Gamma": (
        lambda x, a, r: -mpmath.gammainc(a, r * x, regularized=True),
        (0.3, 3),
        [(25, np.inf), (400, np.inf), (0, 1e-40), (1, 1 + 1e-11), (0.2, 0.9)],
    ),
    "Weibull": (lambda x, k, s: -mpmath.exp(-((x / s) ** k)), (1.5, 1e6), [(3e7, 4e7), (1e8, np.inf), (0, 1e-3)]),
    "Beta": (lambda x, a, b: mpmath.betainc(a, b, 0, x, regularized=True), (2, 30), [(0.9, 1), (0.1, 0.2), (0, 1e-9)]),
    "Poisson": (
        lambda x, rate: -mpmath.gammainc(mpmath.floor(x) + 1, 0, rate, regularized=True) if x < np.inf else 0,
        (40,),
        [(300, np.inf), (900, np.inf), (2.5, 7.5), (0, 39)],
    ),
    "NegativeBinomial": (
        lambda x, m, r: mpmath.betainc(r, x + 1, 0, r / (r + m), regularized=True) if x < np.inf else 1,
        (300, 0.4),
        [(0, np.inf), (50, 700)],
    ),
}


@pytest.mark.parametrize("has_cdf", [True, False])
@pytest.mark.parametrize("name", EXACT)
def test_the_probability_of_an_interval_and_its_derivatives_keep_their_digits(name, has_cdf):
    (cdf, arguments, intervals), law = EXACT[name], formulas(name, has_cdf=has_cdf)
    for low, high in intervals:

        def exact(*parameters, low=low, high=high):
            return mpmath.log(cdf(mpmath.mpf(high), *parameters) - cdf(mpmath.mpf(low), *parameters))

        last = len(arguments) - 1
        for by, digits in {(): 1e-10, (0,): 1e-7, (last,): 1e-7, (0, last): 1e-3}.items():
            with mpmath.workdps(60):
                orders = [by.count(at) for at in range(len(arguments))]
                wanted = float(mpmath.diff(exact, list(map(mpmath.mpf, arguments)), orders, h=mpmath.mpf(1e-12)))
            assert law.measure(by).log_mass(by, low, high, *arguments) == approx(wanted, rel=digits, abs=1e-10)


@examples(60)
@given(st.sampled_from(sorted(set(FROZEN) - {"Uniform"})), st.integers(0, 10**6), st.booleans())
def test_every_law_gives_an_interval_what_scipy_does(name, seed, has_cdf):
    rng = np.random.default_rng(seed)
    distribution = rng.choice(Prelude()[name])
    kinds = {"n": lambda: rng.integers(1, 400), "p": rng.random, "mean": rng.random, "location": rng.normal}
    arguments = {f.name: kinds.get(f.name, lambda: np.exp(rng.uniform(-0.7, 3)))() for f in distribution.formals}
    law, frozen = (
        distribution.formulas if has_cdf else dataclasses.replace(distribution.formulas, cdf=None),
        FROZEN[name](**arguments),
    )
    ends = np.r_[-np.inf, frozen.ppf(np.sort(rng.random(3))), np.inf]
    logs = law.measure().log_mass((), ends[:-1], ends[1:], *arguments.values())
    assert np.exp(logs) == approx(np.diff(frozen.cdf(ends)), abs=1e-7)


def test_a_rounded_value_has_its_density_times_the_width():
    y, model = np.random.default_rng(1).normal(1e3, 2, 40), bundled("binned_mixture", K=1)
    table = {"low": y, "high": y + 1e-9}
    fit = model.fit(table)
    assert fit.params["sigma"] == approx(y.std(), rel=1e-5)
    assert fit.loglik == approx((stats.norm.logpdf(y, y.mean(), y.std()) + np.log(table["high"] - y)).sum(), abs=1e-6)


# Models that are written out in SciPy: each gives its text, a table, a log-likelihood, and a start for that.


def far_limit(rng):
    y = np.r_[rng.normal(size=4000), 45]
    text = "param m : real\nparam s : positive\nobserved y ~ Censored(Normal(m, sd=s), upper=45)"
    return text, {"y": y}, lambda m, s: stats.norm.logpdf(y[:-1], m, s).sum() + stats.norm.logsf(45, m, s), [0, 1]


def truncated_regression(rng):
    x, top = rng.normal(size=400), np.where(rng.random(400) < 0.5, np.inf, 3)
    y = stats.truncnorm.rvs(-x - 1, top - x - 1, x + 1, random_state=rng)
    text = "param a : real\nparam b : real\nparam s : positive\ndata x\ndata top\n"
    text += "observed y ~ Truncated(Normal(a + b * x, sd=s), lower=0, upper=top)"

    def loglik(a, b, s):
        return stats.truncnorm.logpdf(y, -(a + b * x) / s, (top - a - b * x) / s, a + b * x, s).sum()

    return text, {"y": y, "x": x, "top": top}, loglik, [1, 1, 1]


def zeros_among_the_undetected(rng):
    y = np.where(rng.random(300) < 0.3, 0, rng.gamma(3, size=300)).clip(0.5)
    text = "param p : probability\nparam k : positive\nparam r : positive\nlatent z ~ Bernoulli(p)\n"
    text += "observed y ~ Censored(Cases(z + 1, Point(0), Gamma(k, rate=r)), lower=0.5)"

    def loglik(p, k, r):
        law = stats.gamma(k, scale=1 / r)
        return np.log(np.where(y > 0.5, p * law.pdf(y), 1 - p + p * law.cdf(0.5))).sum()

    return text, {"y": y}, loglik, [0.7, 3, 1]


def double_hurdle(rng):
    y = np.where(rng.random(400) < 0.3, 0, rng.normal(1, 1, 400)).clip(0)
    text = "param p : probability\nparam m : real\nparam s : positive\nlatent z ~ Bernoulli(p)\n"
    text += "observed y ~ Cases(z + 1, Point(0), Censored(Normal(m, sd=s), lower=0))"

    def loglik(p, m, s):
        return np.log(np.where(y > 0, p * stats.norm.pdf(y, m, s), 1 - p * stats.norm.sf(0, m, s))).sum()

    return text, {"y": y}, loglik, [0.7, 1, 1]


def counts_in_bands(rng):
    cuts, y = np.array([-np.inf, 1, 2, 5, 10, 20.5, np.inf]), rng.negative_binomial(2, 0.2, 500)
    at = np.searchsorted(cuts, y[y > 0])
    text = "param m : positive\nparam r : positive\n"
    text += "observed y ~ IntervalCensored(Truncated(NegativeBinomial(mean=m, size=r), lower=1)) from low, high"

    def loglik(m, r):
        law = stats.nbinom(r, r / (r + m))
        return np.log(np.diff(law.cdf(cuts.clip(0)))[at - 1] / law.sf(0)).sum()

    return text, {"low": cuts[at - 1], "high": cuts[at]}, loglik, [8, 2]


def current_status(rng):
    seen = rng.uniform(0.2, 3, 400)
    has_failed = rng.weibull(2, 400) < seen
    text = "param k : positive\nparam s : positive\nobserved y ~ IntervalCensored(Weibull(k, scale=s)) from low, high"
    table = {"low": np.where(has_failed, np.nan, seen), "high": np.where(has_failed, seen, np.nan)}
    return text, table, lambda k, s: stats.bernoulli.logpmf(has_failed, -np.expm1(-((seen / s) ** k))).sum(), [2, 1]


def inverse_gaussian_whose_cdf_cancels(rng):
    t, event = np.r_[rng.wald(1, 20, 3000), 9], np.arange(3001) < 2900
    text = """distribution Wald(t | m : positive, l : positive) on positive
        pdf sqrt(l / (2 * PI * t^3)) * exp(-l * (t - m)^2 / (2 * m^2 * t))
        cdf Phi(sqrt(l / t) * (t / m - 1)) + exp(2 * l / m) * Phi(-sqrt(l / t) * (t / m + 1))
    param m : positive param l : positive data event
    observed t ~ Censored(Wald(m, l), event=event)"""

    def loglik(m, shape):
        law = stats.invgauss(m / shape, scale=shape)
        return law.logpdf(t[event]).sum() + law.logsf(t[~event]).sum()

    return text, {"t": t, "event": event}, loglik, [1, 20]


def pareto_claims_above_a_deductible(rng):
    least = rng.choice([1, 2, 5], 200)
    y = np.minimum(least * (1 + rng.pareto(1.3, 200)), 20)
    text = "distribution Pareto(y | a : positive) on interval(1, inf) pdf a * y^(-a - 1)\n"
    text += "param a : positive\ndata least\nobserved y ~ Truncated(Censored(Pareto(a), upper=20), lower=least)"
    return (
        text,
        {"y": y, "least": least},
        lambda a: (y < 20).sum() * np.log(a) - np.log(y[y < 20]).sum() - a * np.log(y / least).sum(),
        [1],
    )


def laplace_with_a_corner(rng):
    y = rng.laplace(1, 2, 201).clip(0, 5)
    text = "param m : real\nparam s : positive\nobserved y ~ Censored(Laplace(m, scale=s), lower=0, upper=5)"

    def loglik(m, s):
        law = stats.laplace(m, s)
        return np.select([y == 0, y == 5], [law.logcdf(0), law.logsf(5)], law.logpdf(y)).sum()

    return text, {"y": y}, loglik, [np.median(y), 2]


def litters_with_a_hidden_size(rng):
    sizes = np.arange(1, 31)[:, None]
    seen = rng.binomial(stats.poisson.ppf(rng.uniform(np.exp(-4), 1, 200), 4).astype(int), 0.6, (3, 200))
    text = "param r : positive\nparam p : probability\nlatent N ~ Truncated(Poisson(r), lower=1, upper=30)\n"
    text += "observed seen[d in 3] ~ Binomial(N, p)"

    def loglik(r, p):
        prior = stats.poisson.pmf(sizes, r)
        return np.log((prior / prior.sum() * stats.binom.pmf(seen[:, None], sizes, p).prod(0)).sum(0)).sum()

    return text, {"seen": seen.T}, loglik, [4, 0.6]


def frontier_with_a_truncated_latent(rng):
    y = rng.normal(2, 0.3, 400) - np.abs(rng.normal(size=400))
    text = "param a : real\nparam s : positive\nparam t : positive\n"
    text += "latent u ~ Truncated(Normal(0, sd=t), lower=0)\nobserved y ~ Normal(a - u, sd=s)"
    return text, {"y": y}, lambda a, s, t: stats.skewnorm.logpdf(y, -t / s, a, np.hypot(s, t)).sum(), [2, 0.3, 1]


def frailty_with_an_exponential(rng):
    pair, event = np.arange(300) // 2, rng.random(300) < 0.7
    t = rng.exponential(1 / rng.gamma(2, 0.5, 150)[pair])
    text = "param nu : positive\nparam r : positive\ndata event\nlatent w per pair ~ Gamma(nu, rate=nu)\n"
    text += "observed t ~ Censored(Exponential(rate=w * r), event=event)"
    deaths, time = np.bincount(pair, event), np.bincount(pair, t)

    def loglik(nu, r):
        rising = special.gammaln(nu + deaths) - special.gammaln(nu)
        return (rising + deaths * np.log(r) + nu * np.log(nu) - (nu + deaths) * np.log(nu + r * time)).sum()

    return text, {"t": t, "event": event, "pair": pair}, loglik, [2, 1]


@pytest.mark.parametrize(
    "case",
    [
        far_limit,
        truncated_regression,
        zeros_among_the_undetected,
        double_hurdle,
        counts_in_bands,
        current_status,
        inverse_gaussian_whose_cdf_cancels,
        pareto_claims_above_a_deductible,
        laplace_with_a_corner,
        litters_with_a_hidden_size,
        frontier_with_a_truncated_latent,
        frailty_with_an_exponential,
    ],
)
@pytest.mark.slow
def test_a_fit_is_the_maximum_of_its_likelihood_written_out(case):
    text, table, loglik, start = case(np.random.default_rng(3))
    fit = emdsl.parse(text).fit(table, restarts=2)
    with np.errstate(all="ignore"):
        best = optimize.minimize(lambda x: -np.nan_to_num(loglik(*x), nan=-1e9), start, method="Nelder-Mead", tol=1e-6)
    assert fit.loglik == approx(loglik(*map(float, fit.params.values())), abs=1e-7)
    assert fit.loglik == approx(-best.fun, abs=1e-4) and fit.converged and not fit.warnings


# Prediction and sampling


def test_the_expected_value_is_averaged_over_the_classes_within_its_bin():
    cuts = np.r_[-np.inf, np.arange(50, 95, 5), np.inf]
    table = {"low": cuts[:-1], "high": cuts[1:], "n": [26, 33, 24, 14, 10, 27, 54, 55, 23, 6]}
    fit = bundled("binned_mixture").fit(table, weights="n")
    pi, mu, sigma = fit.params.values()

    def moment(power, low, high):
        return integrate.quad(lambda y: y**power * pi @ stats.norm.pdf(y, mu, sigma), max(low, 0), min(high, 200))[0]

    wanted = [moment(1, *ends) / moment(0, *ends) for ends in zip(cuts, cuts[1:])]
    assert fit.predict(table)["y_expected"] == approx(wanted)
    drawn = fit.sample(20_000, data=table)
    assert set(drawn["high"][~np.isnan(drawn["high"])]) == set(cuts[1:-1])
    assert np.isnan(drawn["low"]).mean() == approx(pi @ stats.norm.cdf(50, mu, sigma), abs=0.007)


def test_a_lifetime_is_predicted_from_its_covariates_alone():
    fit = lifetimes("LogNormal(m, sd=s)").fit(LUNG)
    (a, b, s), new = fit.params.values(), {"age": [50.0], "sex": [2.0]}
    with pytest.warns(UserWarning, match="no column for time"):
        assert fit.predict(new, fitted=True)["time_mean"] == approx(np.exp(a + b @ [50, 2] + s**2 / 2))
    with pytest.raises(emdsl.Error, match="status"):
        fit.predict(new | {"time": [100.0]})


def test_a_sample_is_censored_as_its_table_was_and_gives_the_values_back():
    model, params = lifetimes("Weibull(1 / s, scale=exp(m))"), {"a": 6.3, "b": [-0.012, 0.38], "s": 0.75}
    drawn = model.sample(params, 20_000, data=LUNG)
    assert (drawn["status"] == 1).mean() == approx((LUNG["status"] == 1).mean(), abs=0.04)
    fit = model.fit(drawn, se=True, restarts=1)
    assert all((np.abs(fit.params[name] - params[name]) < 3.5 * fit.se[name]).all() for name in params)


def test_competing_risks_share_their_columns():
    model = emdsl.parse("""param r[2] : positive data cause
        observed a ~ Censored(Exponential(rate=r[1]), event=cause == 1) from time
        observed b ~ Censored(Exponential(rate=r[2]), event=cause == 2) from time""")
    drawn = model.sample({"r": [1, 3]}, 8000)
    assert list(drawn) == ["cause", "time"] and (drawn["cause"] == 1).mean() == approx(0.25, abs=0.02)
    wanted = np.bincount(drawn["cause"].astype(int))[1:] / drawn["time"].sum()
    assert model.fit(drawn).params["r"] == approx(wanted, rel=1e-4)


@pytest.mark.parametrize("low, high", [(-1, 2), (40, np.inf), (3, 3.001)])
def test_draws_from_a_truncated_law_follow_it(low, high):
    model = parsed(f"param m : real\nobserved y ~ Truncated(Normal(m, sd=1), lower={low}, upper={high})")
    assert stats.kstest(model.sample({"m": 0}, 3000)["y"], stats.truncnorm(low, high).cdf).pvalue > 0.01


def test_the_estimates_with_no_model_are_those_of_survfit():
    time, died, weight = LUNG["time"], LUNG["status"] == 2, np.ones(228)
    for x, y in (kaplan_meier(time, died, weight), turnbull(time, np.where(died, time, np.inf), weight)):
        assert y[np.searchsorted(x, [100, 300, 600], "right") - 1] == approx([0.86396897, 0.53060812, 0.21358726])


def test_a_compiled_module_fits_by_itself():
    text, table, loglik, start = current_status(np.random.default_rng(3))
    module, low, high = {}, np.nan_to_num(table["low"]), np.nan_to_num(table["high"], nan=np.inf)
    exec(emdsl.parse(text).source(), module)
    params, maximum = module["fit"]({"y": low, "y_low": low, "y_high": high}, dict(zip("ks", start)))
    assert maximum == approx(loglik(*params.values())) and maximum > loglik(*start)


# What is refused

EVENTS = "param r : positive\ndata e\nobserved t ~ Censored(Exponential(rate=r), event=e)"
BINS = "param r : positive\nobserved y ~ IntervalCensored({}) from lo, hi"
ENTRY = "param r : positive\ndata e\ndata at\nobserved t ~ Censored(Truncated(Exponential(rate=r), lower=at), event=e)"


@pytest.mark.parametrize(
    "text, rows, message",
    [
        (EVENTS, "t,e 3,1 4,2", "line 3, column 'e'.*--levels e=1,2.*event=e == 2"),
        (EVENTS, "t,e 3,1 4,0.5", "line 3, column 'e'.*must be 1 where t was seen"),
        (EVENTS, "t,e 3,died 4,survived", "labels: died, survived.*--levels e=CENSORED,EVENT"),
        (EVENTS, "t,e 3,1 -4,0", "line 3, column 't'.*impossible"),
        (EVENTS, "t,e 3,1 4,", "line 3, column 'e': the cell is missing"),
        (EVENTS, "t,e 3,0 4,0", "every value of 't' is right-censored.*no maximum"),
        (ENTRY, "t,e,at 3,1,0 4,0,5", "line 3, column 't'.*gives 5 or more"),
        (BINS.format("Exponential(rate=r)"), "lo,hi 1,2 5,3", "line 3, column 'lo'.*above the upper end, in 'hi'"),
        (BINS.format("Exponential(rate=r)"), "lo,hi 1,2 -5,-3", "line 3.*gives nothing above -5 and up to -3"),
        (BINS.format("Exponential(rate=r)"), "lo,hi ,2 0,3", "every value .* is left-censored"),
        (BINS.format("Poisson(r)"), "lo,hi 1,2 2.2,2.8", "line 3.*gives nothing above 2.2"),
        (BINS.format("Poisson(r)"), "lo,hi 1,2 2.5,2.5", "line 3.*a whole number"),
        ("param r : positive\nobserved y ~ Truncated(Poisson(r), lower=1)", "y 2 0", "line 3.*1 or more"),
        ("param m : real\nobserved y ~ Truncated(Normal(m, sd=1), upper=2)", "y 1 2.5", "line 3.*2 or less"),
        ("param m : real\nobserved y ~ Censored(LogNormal(m, sd=1), lower=0)", "y 1 0", "line 3.*nothing up to 0"),
    ],
)
def test_a_bad_table_is_refused_at_its_line(tmp_path, text, rows, message):
    (tmp_path / "a.csv").write_text(rows.replace(" ", "\n") + "\n")
    with pytest.raises(emdsl.Error, match=message):
        parsed(text).fit(tmp_path / "a.csv")


@pytest.mark.parametrize("law", ["Weibull(2, scale=exp(a + b * x))", "LogNormal(a + b * x, sd=1)"])
def test_an_arm_with_no_events_gets_no_confident_effect(law):
    x, t = np.arange(60) % 2, np.random.default_rng(0).exponential(size=60)
    model = parsed(f"param a : real\nparam b : real\ndata x\ndata e\nobserved t ~ Censored({law}, event=e)")
    fit = model.fit({"t": t, "x": x, "e": 1 - x}, se=True)
    assert "b runs to infinity" in " ".join(fit.warnings) and np.isnan(fit.se["b"])


def test_a_prior_lets_a_wholly_censored_sample_be_fitted_with_a_warning():
    fit = parsed(EVENTS.replace("positive", "positive ~ Gamma(3, rate=1)")).fit({"t": [3, 4], "e": [0, 0]})
    assert fit.params["r"] == approx(2 / 8, rel=1e-4) and "only bound" in fit.warnings[0]


def test_fits_that_censor_differently_are_not_compared():
    plain = parsed(f"{REGRESSION}observed time ~ LogNormal(m, sd=s)").fit(LUNG)
    with pytest.raises(emdsl.Error, match="different values as censored, 63 and 0"):
        lifetimes("LogNormal(m, sd=s)").fit(LUNG).compare(plain, LUNG)


def test_the_new_words_are_not_reserved():
    model = emdsl.parse("""distribution Censored(cdf | gammainc : positive) on positive
        pdf gammainc * exp(-gammainc * cdf) cdf 1 - exp(-gammainc * cdf)
        param Truncated : positive
        observed cdf ~ Censored(Truncated)""")
    assert model.fit({"cdf": [1.0, 3.0]}).params["Truncated"] == approx(0.5)


def test_values_that_are_a_rounded_limit_are_pointed_out():
    model = emdsl.parse("param m : real\nobserved y ~ Censored(Normal(m, sd=1), lower=log(0.5))")
    assert "3 values of y lie just inside a limit" in model.fit({"y": [-0.693147] * 3 + [0.1, 1]}).warnings[0]


def test_bins_that_do_not_meet_are_pointed_out():
    model = parsed("param rate : positive observed y ~ IntervalCensored(Poisson(rate)) from low, high")
    table = {"high": [0, 2, 5, np.inf], "n": [20, 50, 25, 5]}
    (warning,) = model.fit(table | {"low": [0, 1, 3, 6]}, weights="n").warnings
    assert "one ends at 0 and the next begins at 1" in warning
    assert not model.fit(table | {"low": [0, 0, 2, 5]}, weights="n").warnings


def test_intervals_with_a_point_in_common_give_no_confident_fit():
    model, rng = "param m : real param s : positive", np.random.default_rng(0)
    table = {"low": -rng.uniform(0.5, 3, 30), "high": rng.uniform(0.5, 3, 30)}
    fit = parsed(f"{model} observed y ~ IntervalCensored(Normal(m, sd=s)) from low, high").fit(table)
    assert any("only bounds" in warning for warning in fit.warnings)


def test_the_fitted_curve_averages_over_the_covariates():
    n = np.repeat([2, 20], 500)
    y = np.random.default_rng(0).binomial(n, 0.25).clip(None, 3)
    fit = parsed("param p : probability data n observed y ~ Censored(Binomial(n, p), upper=3)").fit({"y": y, "n": n})
    (curve,) = (line for axis in fit.plot().axes for line in axis.lines if line.get_label() == "the fit")
    wanted = stats.binom.sf(np.floor(curve.get_xdata())[:, None], [2, 20], fit.params["p"]).mean(1)
    assert curve.get_ydata() == approx(wanted, abs=0.01)


def test_a_count_law_that_cancels_far_out_is_accepted():
    law = "distribution Yule(x | a : positive) on counts(1, inf)\n"
    law += "logpdf log(a) + lgamma(x) + lgamma(a + 1) - lgamma(x + a + 1)\n"
    y = stats.yulesimon.rvs(2, size=200, random_state=0)
    fit = parsed(f"{law}param a : positive observed y ~ Yule(a)").fit({"y": y})
    assert fit.loglik == approx(stats.yulesimon.logpmf(y, fit.params["a"]).sum())
