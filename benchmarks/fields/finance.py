"""Insurance claims, credit and returns."""

import numpy as np

from fields import Truth, case


@case(
    """
    # Claim sizes in euros: a lognormal body, and large losses with a power-law tail.
    distribution Lomax(x | alpha : positive, scale : positive) on positive
        logpdf log(alpha / scale) - (alpha + 1) * log(1 + x / scale)
    param large : probability
    param mu    : real
    param sigma : positive
    param alpha : positive
    param scale : positive
    latent   z     ~ Categorical([1 - large, large])
    observed claim ~ Cases(z, LogNormal(mu, sd=sigma), Lomax(alpha, scale))
    """,
    hard=True,
    moved={"claim": (0, 1e-3)},
)
def body_and_tail(rng):
    params = {
        "large": rng.uniform(0.15, 0.3),
        "mu": rng.uniform(6.8, 7.5),
        "sigma": rng.uniform(0.4, 0.7),
        "alpha": rng.uniform(1.5, 2.5),
        "scale": rng.uniform(2e4, 5e4),
    }
    return Truth(params, 1500)


@case(
    """
    # Yearly claim counts of fleets, by rating zone, with a gamma risk level for each fleet.
    param base          : positive
    param relativity[Z] : positive
    param shape         : positive
    data zone in Z
    data vehicles
    latent   risk per fleet ~ Gamma(shape, rate=shape)
    observed claims         ~ Poisson(vehicles * base * relativity[zone] * risk)
    """,
    arbitrary=("base", "relativity"),
    rewritten=(
        """
        param log_rate[Z] : real
        param variance    : positive
        data zone in Z
        data vehicles
        latent   risk per fleet ~ Gamma(1 / variance, scale=variance)
        observed claims         ~ Poisson(vehicles * exp(log_rate[zone]) * risk)
        """,
    ),
)
def experience_rating(rng):
    params = {
        "base": rng.uniform(0.06, 0.14),
        "relativity": np.r_[1, rng.uniform(0.6, 1.8, 3)],
        "shape": rng.uniform(2, 6),
    }
    data = {
        "fleet": np.repeat(np.arange(120), 5),
        "zone": np.repeat(rng.choice(["city", "rural", "suburb", "town"], 120), 5),
        "vehicles": np.repeat(rng.integers(5, 80, 120), 5),
    }
    return Truth(params, data=data)


@case(
    """
    # Credibility for loss ratios: the variance within a contract falls with its premium volume.
    param collective : real
    param between    : positive
    param within     : positive
    data premium
    latent   level per contract ~ Normal(collective, var=between)
    observed loss_ratio         ~ Normal(level, var=within / premium)
    """,
    moved={"premium": (0, 1e-6), "loss_ratio": (0, 100)},
)
def credibility(rng):
    params = {"collective": rng.uniform(0.6, 0.8), "between": rng.uniform(1e-4, 8e-4), "within": rng.uniform(5e3, 2e4)}
    premium = np.repeat(rng.lognormal(13.5, 0.6, 35), 5) * rng.uniform(0.85, 1.15, 175)
    return Truth(params, data={"contract": np.repeat(np.arange(35), 5), "premium": premium})


@case(
    """
    # Daily returns with up to three normal jumps a day.
    param drift     : real
    param sigma     : positive
    param intensity : positive
    param jump_mean : real
    param jump_sd   : positive
    latent   n   ~ Categorical(softmax([0, log(intensity), log(intensity^2 / 2), log(intensity^3 / 6)]))
    observed ret ~ Normal(drift + (n - 1) * jump_mean, var=sigma^2 + (n - 1) * jump_sd^2)
    """,
    hard=True,
)
def jump_diffusion(rng):
    params = {
        "drift": rng.uniform(2e-4, 9e-4),
        "sigma": rng.uniform(0.006, 0.01),
        "intensity": rng.uniform(0.05, 0.15),
        "jump_mean": -rng.uniform(0.005, 0.02),
        "jump_sd": rng.uniform(0.025, 0.04),
    }
    return Truth(params, 1500)


@case(
    """
    # Daily returns in three regimes of volatility, with one mean.
    param moves[3, 3]   : simplex ~ Dirichlet(1.2)
    param mean          : real
    param volatility[3] : positive
    latent   regime ~ Markov([1/3, 1/3, 1/3], moves)
    observed ret    ~ Normal(mean, sd=volatility[regime])
    """,
)
def volatility_regimes(rng):
    params = {
        "moves": [rng.dirichlet(row) for row in ([300, 8, 2], [8, 300, 6], [3, 12, 200])],
        "mean": rng.uniform(1e-4, 6e-4),
        "volatility": rng.uniform([0.003, 0.01, 0.028], [0.005, 0.013, 0.04]),
    }
    return Truth(params, 1000)


@case(
    """
    # Monthly excess returns of a fund on three factors, with t errors.
    param alpha   : real
    param beta[3] : real
    param scale   : positive
    param nu      : positive
    data factor[3] from market, size, value
    latent   w      ~ Gamma(nu / 2, rate=nu / 2)
    observed excess ~ Normal(alpha + beta @ factor, var=scale^2 / w)
    """,
    rewritten=(
        """
        distribution Student(x | m, s : positive, nu : positive) on real
            logpdf lgamma((nu + 1) / 2) - lgamma(nu / 2) - log(s * sqrt(nu * PI))
                - (nu + 1) / 2 * log(1 + ((x - m) / s)^2 / nu)
        param alpha   : real
        param beta[3] : real
        param scale   : positive
        param nu      : positive
        data factor[3] from market, size, value
        observed excess ~ Student(alpha + beta @ factor, scale, nu)
        """,
    ),
)
def fund_alpha(rng):
    params = {
        "alpha": rng.normal(0, 0.002),
        "beta": rng.uniform([0.8, -0.3, -0.4], [1.2, 0.6, 0.5]),
        "scale": rng.uniform(0.008, 0.018),
        "nu": rng.uniform(3, 7),
    }
    return Truth(params, data=dict(zip(["market", "size", "value"], rng.normal(0.004, 0.035, (3, 360)))))


@case(
    """
    # Yields in percent by years to maturity: a level, a slope and a hump, with one decay time.
    param level     : real
    param slope     : real
    param curvature : real
    param tau       : positive
    param sd        : positive
    data maturity
    let decay = exp(-maturity / tau)
    let short = (1 - decay) * tau / maturity
    observed yield ~ Normal(level + slope * short + curvature * (short - decay), sd=sd)
    """,
    hard=True,
)
def yield_curve(rng):
    params = {
        "level": rng.uniform(3.5, 6),
        "slope": -rng.uniform(1, 3),
        "curvature": rng.choice([-1, 1]) * rng.uniform(2, 4),
        "tau": rng.uniform(1, 3.5),
        "sd": rng.uniform(0.03, 0.08),
    }
    return Truth(params, data={"maturity": np.exp(rng.uniform(np.log(0.25), np.log(30), 180))})


@case(
    """
    # Loss given default: nothing, everything or a part, with odds that follow the loan-to-value ratio.
    param g[3] : real
    param h[3] : real
    param a    : positive
    param b    : positive
    data ltv
    latent   outcome ~ Categorical(softmax(g + h * ltv))
    observed loss    ~ Cases(outcome, Point(0), Beta(a, b), Point(1))
    """,
    hard=True,
    arbitrary=("g", "h"),
    rewritten=(
        """
        param g[2] : real
        param h[2] : real
        param a    : positive
        param b    : positive
        data ltv
        latent   outcome ~ Categorical(softmax([0, g[1] + h[1] * ltv, g[2] + h[2] * ltv]))
        observed loss    ~ Cases(outcome, Point(0), Beta(a, b), Point(1))
        """,
    ),
)
def loss_given_default(rng):
    h = np.r_[0, rng.uniform([0.02, 0.04], [0.04, 0.07])]
    params = {"g": [0, 0.3, -1] - 80 * h, "h": h, "a": rng.uniform(0.8, 2), "b": rng.uniform(1.5, 3.5)}
    return Truth(params, data={"ltv": rng.uniform(30, 130, 700)})


@case(
    """
    # Deaths in a life table: a constant hazard, and one that grows exponentially with age.
    param accident : positive
    param level    : positive
    param ageing   : positive
    data age
    data exposure
    observed deaths ~ Poisson(exposure * (accident + level * exp(ageing * age)))
    """,
    hard=True,
    moved={"age": (-65, 1)},
    rewritten=(
        """
        param log_accident : real
        param modal_age    : real
        param ageing       : positive
        data age
        data exposure
        observed deaths ~ Poisson(exposure * (exp(log_accident) + ageing * exp(ageing * (age - modal_age))))
        """,
    ),
)
def mortality_law(rng):
    ageing = rng.uniform(0.09, 0.12)
    level = ageing * np.exp(-ageing * rng.uniform(82, 89))
    data = {"age": np.tile(np.arange(25, 100), 3), "exposure": rng.uniform(4e3, 2e4, 225)}
    return Truth({"accident": rng.uniform(3e-4, 1e-3), "level": level, "ageing": ageing}, data=data)


@case(
    """
    # Weekly returns of three markets, jointly t-distributed, with some quotes missing.
    param mean[3]     : real
    param shape[3, 3] : covariance
    param nu          : positive
    latent   w      ~ Gamma(nu / 2, rate=nu / 2)
    observed ret[3] ~ MvNormal(mean, shape / w) from london, tokyo, zurich
    """,
    gaps=0.08,
    moved={"ret": (1, 1)},
)
def heavy_tailed_markets(rng):
    sd, loading = rng.uniform(0.012, 0.025, 3), rng.uniform(0.55, 0.9, 3)
    shape = np.outer(sd, sd) * (np.outer(loading, loading) + np.diag(1 - loading**2))
    return Truth({"mean": rng.uniform(0, 0.003, 3), "shape": shape, "nu": rng.uniform(3.5, 7)}, 520)


@case(
    """
    # Counts of buy and sell orders: on some days there is good or bad news, and informed traders join one side.
    param news     : probability
    param bad      : probability
    param buyers   : positive
    param sellers  : positive
    param informed : positive
    latent   day   ~ Categorical([1 - news, news * (1 - bad), news * bad])
    observed buys  ~ Poisson(buyers + [0, informed, 0][day])
    observed sells ~ Poisson(sellers + [0, 0, informed][day])
    """,
    hard=True,
)
def informed_trading(rng):
    usual = rng.uniform(200, 900)
    params = {
        "news": rng.uniform(0.2, 0.5),
        "bad": rng.uniform(0.3, 0.7),
        "buyers": usual * rng.uniform(0.9, 1.1),
        "sellers": usual * rng.uniform(0.9, 1.1),
        "informed": usual * rng.uniform(0.2, 0.5),
    }
    return Truth(params, 250)


@case(
    """
    # Claim amounts that are gamma given a policy's own rate, which is gamma too.
    param shape : positive
    param a     : positive
    param b     : positive
    latent   own per policy ~ Gamma(a, rate=b)
    observed amount         ~ Gamma(shape, rate=own)
    """,
    rewritten=(
        """
        param shape : positive
        param a     : positive
        param b     : positive
        latent   own per policy ~ InverseGamma(a, scale=b)
        observed amount         ~ Gamma(shape, scale=own)
        """,
    ),
)
def claim_severity(rng):
    params = {"shape": rng.uniform(1.5, 4), "a": rng.uniform(3, 7), "b": rng.uniform(2000, 8000)}
    return Truth(params, data={"policy": np.repeat(np.arange(150), 1 + rng.poisson(2.5, 150))})
