"""Regimes, panels, production and choice."""

import numpy as np

from fields import Truth, case


def series(rng, name, count, moves, intercept, slope, sd):
    """A path of a switching autoregression, beside its own lags."""
    intercept, slope, sd = (np.broadcast_to(by_state, len(moves)) for by_state in (intercept, slope, sd))
    state, path = 0, [intercept[0] / (1 - slope[0])]
    while len(path) < count:
        state = rng.choice(len(moves), p=moves[state])
        path.append(rng.normal(intercept[state] + slope[state] * path[-1], sd[state]))
    return {"lag": np.array(path[:-1]), name: np.array(path[1:])}


def two_regimes(rng, low, high):
    first, second = rng.uniform(low, high)
    return np.array([[1 - first, first], [second, 1 - second]])


@case(
    """
    # Quarterly growth in percent: expansions and recessions shift the intercept of one autoregression.
    param moves[2, 2]  : simplex
    param intercept[2] : real
    param phi          : real
    param sd           : positive
    data lag
    latent   regime ~ Markov([1/2, 1/2], moves)
    observed growth ~ Normal(intercept[regime] + phi * lag, sd=sd)
    """,
    moved={"growth": (1, 0.01), "lag": (1, 0.01)},
    rewritten=(
        """
        param stay[2]   : probability
        param expansion : real
        param shift     : real
        param phi       : real
        param variance  : positive
        data lag
        latent   regime ~ Markov([1/2, 1/2], [[stay[1], 1 - stay[1]], [1 - stay[2], stay[2]]])
        observed growth ~ Normal(expansion + shift * (regime - 1) + phi * lag, var=variance)
        """,
    ),
)
def business_cycle(rng):
    moves, intercept = two_regimes(rng, [0.04, 0.15], [0.08, 0.3]), rng.uniform([0.6, -0.9], [0.9, -0.5])
    phi, sd = rng.uniform(0.15, 0.45), rng.uniform(0.4, 0.6)
    params = {"moves": moves, "intercept": intercept, "phi": phi, "sd": sd}
    return Truth(params, data=series(rng, "growth", 300, moves, intercept, phi, sd), is_drawn=True)


@case(
    """
    # A monthly interest rate that is either a quiet random walk or volatile and mean-reverting.
    param moves[2, 2] : simplex
    param quiet       : positive
    param target      : real
    param reversion   : real
    param volatile    : positive
    data lag
    latent   regime ~ Markov([1/2, 1/2], moves)
    observed rate   ~ Cases(regime, Normal(lag + reversion * (target - lag), sd=volatile), Normal(lag, sd=quiet))
    """,
    hard=True,
    moved={"rate": (0, 100), "lag": (0, 100)},
)
def short_rate_regimes(rng):
    moves, target, reversion = two_regimes(rng, [0.04, 0.02], [0.1, 0.05]), rng.uniform(4, 7), rng.uniform(0.1, 0.25)
    volatile, quiet = rng.uniform([0.5, 0.1], [0.9, 0.2])
    params = {"moves": moves, "quiet": quiet, "target": target, "reversion": reversion, "volatile": volatile}
    data = series(rng, "rate", 600, moves, [reversion * target, 0], [1 - reversion, 1], [volatile, quiet])
    return Truth(params, data=data, is_drawn=True)


@case(
    """
    # Inflation in percent, whose level, persistence and variance all switch.
    param moves[2, 2]  : simplex
    param intercept[2] : real
    param phi[2]       : real
    param variance[2]  : positive
    data lag
    latent   regime    ~ Markov([1/2, 1/2], moves)
    observed inflation ~ Normal(intercept[regime] + phi[regime] * lag, var=variance[regime])
    """,
)
def inflation_regimes(rng):
    moves, phi = two_regimes(rng, 0.02, [0.05, 0.07]), rng.uniform([0.3, 0.75], [0.6, 0.9])
    intercept, sd = rng.uniform([1.5, 6], [2.5, 10]) * (1 - phi), rng.uniform([0.3, 0.9], [0.5, 1.5])
    params = {"moves": moves, "intercept": intercept, "phi": phi, "variance": sd**2}
    return Truth(params, data=series(rng, "inflation", 500, moves, intercept, phi, sd), is_drawn=True)


@case(
    """
    # Growth slows once public debt, in percent of output, passes a threshold; the transition is smooth.
    param before    : real
    param drop      : real
    param threshold : real
    param speed     : positive
    param openness  : real
    param sd        : positive
    data debt
    data trade
    observed growth ~ Normal(before + openness * trade - drop * logistic(speed * (debt - threshold)), sd=sd)
    """,
    hard=True,
)
def smooth_transition(rng):
    params = {
        "before": rng.uniform(2, 3.5),
        "drop": rng.uniform(2, 3.5),
        "threshold": rng.uniform(60, 110),
        "speed": rng.uniform(0.08, 0.2),
        "openness": rng.uniform(0.005, 0.02),
        "sd": rng.uniform(0.8, 1.3),
    }
    return Truth(params, data={"debt": rng.uniform(15, 170, 600), "trade": rng.uniform(20, 140, 600)})


@case(
    """
    # A production function with a constant elasticity of substitution; capital and labour are indices.
    param efficiency : positive
    param share      : probability
    param rho        : real
    param returns    : positive
    param sd         : positive
    data capital
    data labour
    let inputs = share * capital^(-rho) + (1 - share) * labour^(-rho)
    observed output ~ LogNormal(log(efficiency) - returns / rho * log(inputs), sd=sd)
    """,
    hard=True,
    moved={"capital": (0, 1e4), "output": (0, 1e3)},
)
def ces_production(rng):
    params = {
        "efficiency": rng.uniform(1, 4),
        "share": rng.uniform(0.3, 0.55),
        "rho": rng.uniform(0.4, 1.3),
        "returns": rng.uniform(0.85, 1.1),
        "sd": rng.uniform(0.1, 0.2),
    }
    return Truth(params, data={"capital": rng.lognormal(4.6, 1, 400), "labour": rng.lognormal(4.6, 0.8, 400)})


@case(
    """
    # Weekly sales of a new product, spread by innovators and imitators.
    param market     : positive
    param innovation : positive
    param imitation  : positive
    data week
    let decay = exp(-(innovation + imitation) * week)
    let rate  = (innovation + imitation)^2 / innovation * decay / (1 + imitation / innovation * decay)^2
    observed sales ~ Poisson(market * rate)
    """,
    hard=True,
)
def product_diffusion(rng):
    params = {
        "market": rng.uniform(2e4, 9e4),
        "innovation": rng.uniform(4e-4, 2e-3),
        "imitation": rng.uniform(0.02, 0.05),
    }
    return Truth(params, data={"week": np.arange(1, 261)})


@case(
    """
    # A wage equation with a random effect of the worker and a fixed effect of the industry.
    param constant   : real
    param premium[I] : real
    param schooling  : real
    param linear     : real
    param quadratic  : real
    param between    : positive
    param within     : positive
    data industry in I
    data education
    data experience
    let human = schooling * education + linear * experience + quadratic * experience^2
    latent   ability per worker ~ Normal(0, var=between)
    observed log_wage           ~ Normal(constant + premium[industry] + human + ability, var=within)
    """,
    arbitrary=("constant", "premium"),
)
def wage_panel(rng):
    params = {
        "constant": rng.uniform(0.8, 1.4),
        "premium": np.r_[0, rng.normal(0, 0.15, 3)],
        "schooling": rng.uniform(0.06, 0.11),
        "linear": rng.uniform(0.03, 0.05),
        "quadratic": -rng.uniform(5e-4, 9e-4),
        "between": rng.uniform(0.06, 0.14),
        "within": rng.uniform(0.03, 0.07),
    }
    data = {
        "worker": np.repeat(np.arange(120), 5),
        "industry": rng.choice(["construction", "finance", "manufacturing", "retail"], 600),
        "education": np.repeat(rng.integers(9, 19, 120), 5),
        "experience": np.repeat(rng.integers(0, 35, 120), 5) + np.tile(np.arange(5), 120),
    }
    return Truth(params, data=data)


@case(
    """
    # Trends in log output per head of countries, in calendar years; the slopes hardly differ.
    param average[2]    : real
    param between[2, 2] : covariance
    param noise         : positive
    data year
    latent   b[2] per country ~ MvNormal(average, between)
    observed log_gdp          ~ Normal(b[1] + b[2] * (year - 2005), sd=noise)
    """,
    moved={"year": (-1990, 1)},
    rewritten=(
        """
        param level         : real
        param trend         : real
        param between[2, 2] : covariance
        param noise         : positive
        data year
        latent   u[2] per country ~ MvNormal([0, 0], between)
        observed log_gdp          ~ Normal(level + u[1] + (trend + u[2]) * year, var=noise)
        """,
    ),
)
def country_trends(rng):
    sd, r = rng.uniform([0.4, 0.0005], [0.9, 0.002]), rng.uniform(-0.6, 0.2)
    params = {
        "average": rng.uniform([9, 0.012], [10.3, 0.028]),
        "between": np.outer(sd, sd) * [[1, r], [r, 1]],
        "noise": rng.uniform(0.06, 0.1),
    }
    return Truth(params, data={"country": np.repeat(np.arange(30), 7), "year": np.tile(np.arange(1990, 2021, 5), 30)})


@case(
    """
    # Two segments of shoppers choose among three brands, with different tastes and price sensitivities.
    param segment[2]  : simplex
    param taste[2, 2] : real
    param beta[2]     : real
    data price[3] from price_a, price_b, price_c
    latent   z per shopper ~ Categorical(segment)
    observed brand         ~ Categorical(softmax([0, taste[z, 1], taste[z, 2]] + beta[z] * price))
    """,
)
def latent_class_logit(rng):
    params = {
        "segment": rng.dirichlet([15, 15]),
        "taste": rng.uniform([[-1, -1.5], [0.5, 1]], [[0, -0.5], [1.5, 2]]),
        "beta": rng.uniform([-3.5, -1], [-2, -0.4]),
    }
    prices = {f"price_{brand}": rng.uniform(1.5, 3.5, 960).round(2) for brand in "abc"}
    return Truth(params, data={"shopper": np.repeat(np.arange(120), 8), **prices})


@case(
    """
    # Log house prices on eight named characteristics, with t errors.
    param b0    : real
    param b[8]  : real
    param scale : positive
    param nu    : positive
    data area
    data rooms
    data baths
    data built
    data lot
    data distance
    data garage
    data crime
    let house = b[1] * area + b[2] * rooms + b[3] * baths + b[4] * built + b[7] * garage
    let place = b[5] * lot + b[6] * distance + b[8] * crime
    latent   w         ~ Gamma(nu / 2, rate=nu / 2)
    observed log_price ~ Normal(b0 + house + place, var=scale^2 / w)
    """,
    moved={"area": (0, 0.0929), "built": (-1970, 1)},
)
def hedonic_prices(rng):
    b = rng.uniform(0.6, 1.4, 8) * [3e-4, 0.03, 0.06, 0.003, 1e-5, -0.015, 0.07, -0.004]
    area = rng.lognormal(7.4, 0.3, 500)
    data = {
        "area": area,
        "rooms": 2 + rng.poisson(area / 450),
        "baths": 1 + rng.poisson(area / 2000),
        "built": rng.integers(1920, 2020, 500),
        "lot": rng.lognormal(9, 0.5, 500),
        "distance": rng.gamma(3, 4, 500),
        "garage": rng.binomial(1, 0.6, 500),
        "crime": rng.gamma(4, 8, 500),
    }
    params = {"b0": 11.8 - 1970 * b[3], "b": b, "scale": rng.uniform(0.1, 0.18), "nu": rng.uniform(3, 6)}
    return Truth(params, data=data)


@case(
    """
    # Household incomes in dollars, with a power-law upper tail.
    distribution Burr(x | a : positive, b : positive, q : positive) on positive
        logpdf log(a * q / b) + (a - 1) * log(x / b) - (q + 1) * log(1 + (x / b)^a)
    param a : positive
    param b : positive
    param q : positive
    observed income ~ Burr(a, b, q)
    """,
    hard=True,
    moved={"income": (0, 1e-3)},
)
def income_distribution(rng):
    return Truth({"a": rng.uniform(1.8, 3), "b": rng.uniform(4e4, 9e4), "q": rng.uniform(1, 2)}, 1000)


@case(
    """
    # Visits to a doctor: never-users, whose odds follow income, and overdispersed counts for the others.
    param g0    : real
    param g1    : real
    param b0    : real
    param b[2]  : real
    param theta : positive
    data income
    data x[2] from age, chronic
    latent   never  ~ Bernoulli(logistic(g0 + g1 * income))
    latent   need   ~ Gamma(theta, rate=theta)
    observed visits ~ Cases(never + 1, Poisson(need * exp(b0 + b @ x)), Point(0))
    """,
    hard=True,
)
def doctor_visits(rng):
    params = {
        "g0": rng.uniform(0, 0.8),
        "g1": -rng.uniform(2e-5, 4e-5),
        "b0": rng.uniform(0.3, 0.9),
        "b": rng.uniform([0.008, 0.2], [0.016, 0.4]),
        "theta": rng.uniform(1.5, 4),
    }
    data = {
        "income": rng.lognormal(10.6, 0.55, 900),
        "age": rng.integers(20, 85, 900),
        "chronic": rng.poisson(0.9, 900),
    }
    return Truth(params, data=data)
