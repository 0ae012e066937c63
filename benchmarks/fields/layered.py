"""Nested and crossed groups, and states in time. Most tables are drawn here, so as not to rest on `sample`."""

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit

from fields import Truth, case


def effects(rng, sd, groups):
    return rng.normal(0, sd, groups.max() + 1)[groups]


def autoregression(rng, phi, sd, steps):
    """From its stationary distribution."""
    shocks = rng.normal(0, sd, steps)
    shocks[0] /= np.sqrt(1 - phi**2)
    return lfilter([1], [1, -phi], shocks)


def regimes(rng, A, steps):
    states = [rng.integers(len(A))]
    for _ in range(steps - 1):
        states.append(rng.choice(len(A), p=A[states[-1]]))
    return np.array(states)


@case(
    """
    # Assays of samples from casks in batches.
    param mu     : real
    param sd[3]  : positive
    latent   b per batch       ~ Normal(0, sd=sd[1])
    latent   c per batch, cask ~ Normal(0, sd=sd[2])
    observed assay ~ Normal(mu + b + c, sd=sd[3])
    """,
    rewritten=(
        """
        param mu    : real
        param v[3]  : positive
        latent   b per batch       ~ Normal(mu, var=v[1])
        latent   c per cask, batch ~ Normal(b, var=v[2])
        observed assay ~ Normal(c, var=v[3])
        """,
    ),
    moved={"assay": (1e5, 0.01)},
)
def casks_in_batches(rng):
    mu, sd, cask = rng.normal(), rng.uniform(0.5, 1.5, 3), np.sort(rng.integers(160, size=500))
    assay = mu + effects(rng, sd[0], cask // 4) + effects(rng, sd[1], cask) + rng.normal(0, sd[2], 500)
    return Truth({"mu": mu, "sd": sd}, data={"batch": cask // 4, "cask": cask % 4, "assay": assay}, is_drawn=True)


@case(
    """
    # Reading scores that grow, for pupils in schools.
    param beta[2] : real
    param G[2, 2] : covariance
    param H[2, 2] : covariance
    param v       : positive
    data term
    latent   s[2] per school ~ MvNormal(beta, H)
    latent   p[2] per pupil  ~ MvNormal([0, 0], G)
    observed score ~ Normal(s[1] + p[1] + (s[2] + p[2]) * term, var=v)
    """,
    gaps=0.1,
    moved={"term": (2020, 1)},
)
def growth_in_schools(rng):
    G, H = np.array([[1, 0.2], [0.2, 0.3]]) * rng.uniform(0.6, 1.4), np.array([[0.5, -0.1], [-0.1, 0.2]])
    pupil = np.arange(1600) // 4
    data = {"school": pupil // 8, "pupil": pupil, "term": np.tile(np.arange(4.0), 400)}
    return Truth({"beta": rng.normal(size=2), "G": G, "H": H, "v": 0.5}, data=data)


@case(
    """
    # Types of region, of village and of household, seen in five answers.
    param top[2]       : simplex
    param middle[2, 2] : simplex
    param low[2, 2]    : simplex
    param p[2, 5]      : probability
    latent   u per region  ~ Categorical(top)
    latent   w per village ~ Categorical(middle[u])
    latent   z ~ Categorical(low[w])
    observed x[d in 5] ~ Bernoulli(p[z, d])
    """,
    hard=True,
)
def types_at_three_levels(rng):
    middle, low = (np.array([[a, 1 - a], [1 - b, b]]) for a, b in rng.uniform(0.75, 0.9, (2, 2)))
    params = {"top": [0.6, 0.4], "middle": middle, "low": low, "p": rng.uniform([[0.1], [0.7]], [[0.3], [0.9]], (2, 5))}
    return Truth(params, data={"region": np.arange(3600) // 60, "village": np.arange(3600) // 10})


@case(
    """
    # Vaccinations of children in families in communities.
    param a     : real
    param b     : real
    param sd[2] : positive
    data income
    latent   c per community         ~ Normal(0, sd=sd[1])
    latent   f per community, family ~ Normal(0, sd=sd[2])
    observed vaccinated ~ Bernoulli(logistic(a + b * income + c + f))
    """
)
def families_in_communities(rng):
    a, b, *sd = rng.uniform([-0.5, 0.3, 0.7, 0.8], [0.5, 1, 1.2, 1.4])
    family, income = np.arange(900) // 5, rng.normal(size=900)
    odds = a + b * income + effects(rng, sd[0], family // 6) + effects(rng, sd[1], family)
    data = {"community": family // 6, "family": family % 6, "income": income}
    return Truth({"a": a, "b": b, "sd": sd}, data=data | {"vaccinated": rng.logistic(size=900) < odds}, is_drawn=True)


@case(
    """
    # Yield against forty markers, whose effects are shrunk towards zero.
    param mu    : real
    param sd[2] : positive
    data marker[P]
    latent   effect[p in P] once ~ Normal(0, sd=sd[1])
    observed crop ~ Normal(mu + effect @ marker, sd=sd[2])
    """,
    moved={"crop": (1e4, 0.1)},
)
def markers_of_yield(rng):
    mu, sd, marker = rng.normal(), rng.uniform([0.2, 0.7], [0.5, 1.5]), rng.normal(size=(300, 40))
    crop = mu + marker @ rng.normal(0, sd[0], 40) + rng.normal(0, sd[1], 300)
    return Truth({"mu": mu, "sd": sd}, data={"marker": marker, "crop": crop}, is_drawn=True)


@case(
    """
    # Reaction times of subjects to words, with each subject's own effect of priming.
    param beta[2] : real
    param G[2, 2] : covariance
    param v_word  : positive
    param v       : positive
    data primed
    latent   s[2] per subject ~ MvNormal(beta, G)
    latent   w per word       ~ Normal(0, var=v_word)
    observed time ~ Normal(s[1] + s[2] * primed + w, var=v)
    """,
    moved={"time": (600, 50)},
)
def subjects_by_words(rng):
    beta, G, (v_word, v) = rng.normal(size=2), np.array([[0.8, 0.2], [0.2, 0.4]]), rng.uniform(0.3, 1, 2)
    subject, word, primed = rng.integers([[50], [40], [2]], size=(3, 1200))
    level, slope = rng.multivariate_normal(beta, G, 50)[subject].T
    time = level + slope * primed + effects(rng, v_word**0.5, word) + rng.normal(0, v**0.5, 1200)
    data = {"subject": subject, "word": word, "primed": 1.0 * primed, "time": time}
    return Truth({"beta": beta, "G": G, "v_word": v_word, "v": v}, data=data, is_drawn=True)


@case(
    """
    # Candidates answer questions from a bank.
    param mu    : real
    param sd[2] : positive
    latent   skill per candidate   ~ Normal(0, sd=sd[1])
    latent   hardness per question ~ Normal(mu, sd=sd[2])
    observed correct ~ Bernoulli(logistic(skill - hardness))
    """
)
def questions_from_a_bank(rng):
    mu, sd, (candidate, question) = (
        rng.normal(0, 0.5),
        rng.uniform(0.7, 1.3, 2),
        rng.integers([[80], [50]], size=(2, 2500)),
    )
    chance = expit(effects(rng, sd[0], candidate) - mu - effects(rng, sd[1], question))
    data = {"candidate": candidate, "question": question, "correct": rng.random(2500) < chance}
    return Truth({"mu": mu, "sd": sd}, data=data, is_drawn=True)


@case(
    """
    # A gauge that drifts in level and in slope, and is not always read.
    param q[2] : positive
    param r    : positive
    latent   slope ~ Markov(Normal(0, sd=10), Normal(previous(slope), var=q[2]))
    latent   level ~ Markov(Normal(0, sd=100), Normal(previous(level) + previous(slope), var=q[1]))
    observed gauge ~ Normal(level, var=r)
    """,
    rewritten=(
        """
        param q[2] : positive
        param r    : positive
        const T = [[1, 1], [0, 1]]
        latent   x[2] ~ Markov(MvNormal([0, 0], [[10000, 0], [0, 100]]), MvNormal(T @ previous(x), diag(q)))
        observed gauge ~ Normal(x[1], var=r)
        """,
    ),
)
def drifting_gauge(rng):
    q, r = rng.uniform([0.3, 0.005], [1, 0.03]), rng.uniform(0.5, 2)
    slope = np.cumsum(rng.normal(0, q[1] ** 0.5, 400))
    gauge = np.cumsum(np.r_[0, slope[:-1]] + rng.normal(0, q[0] ** 0.5, 400)) + rng.normal(0, r**0.5, 400)
    return Truth({"q": q, "r": r}, data={"gauge": np.where(rng.random(400) < 0.1, np.nan, gauge)}, is_drawn=True)


@case(
    """
    # Mood in diaries: an autoregression for each person, seen with noise, and an effect of the weather.
    param mu  : real
    param b   : real
    param phi : interval(-1, 1)
    param q   : positive
    param r   : positive
    data sun
    latent   x per person ~ Markov(Normal(0, var=q / (1 - phi^2)), Normal(phi * previous(x), var=q))
    observed mood ~ Normal(mu + b * sun + x, var=r)
    """,
    hard=True,
    moved={"mood": (50, 10)},
)
def mood_in_diaries(rng):
    mu, b, phi, q, r = rng.uniform([-1, 0.2, 0.6, 0.5, 0.4], [1, 0.8, 0.9, 1, 1])
    state, sun = np.concatenate([autoregression(rng, phi, q**0.5, 30) for _ in range(30)]), rng.normal(size=900)
    data = {"person": np.arange(900) // 30, "sun": sun, "mood": mu + b * sun + state + rng.normal(0, r**0.5, 900)}
    return Truth({"mu": mu, "b": b, "phi": phi, "q": q, "r": r}, data=data, is_drawn=True)


@case(
    """
    # Five indicators of one business cycle.
    param lambda[5] : real
    param psi[5]    : positive
    param phi       : real
    latent   cycle ~ Markov(Normal(0, sd=2), Normal(phi * previous(cycle), sd=1))
    observed x[d in 5] ~ Normal(lambda[d] * cycle, var=psi[d])
    """,
    gaps=0.15,
)
def coincident_index(rng):
    return Truth(
        {"lambda": rng.uniform(0.4, 1.2, 5), "psi": rng.uniform(0.4, 1.5, 5), "phi": rng.uniform(0.4, 0.9)}, n=300
    )


@case(
    """
    # Growth in booms and in recessions, after Hamilton.
    param A[2, 2] : simplex
    param mu[2]   : real
    param phi     : real
    param sigma   : positive
    latent   z ~ Markov(stationary(A), A)
    observed growth ~ Normal(mu[z] + phi * (previous(growth) - mu[previous(z)]), sd=sigma)
    """,
    hard=True,
    moved={"growth": (100, 3)},
)
def booms_and_recessions(rng):
    A, mu, phi = np.array([[0.93, 0.07], [0.15, 0.85]]), rng.normal([1.2, -1], 0.2), rng.uniform(0.1, 0.6)
    growth = mu[regimes(rng, A, 400)] + autoregression(rng, phi, 0.7, 400)
    return Truth({"A": A, "mu": mu, "phi": phi, "sigma": 0.7}, data={"growth": growth}, is_drawn=True)


@case(
    """
    # Weekly cases in districts, which feed on those of the week before.
    param endemic  : positive
    param epidemic : positive
    param size     : positive
    latent   h per district ~ Gamma(size, rate=size)
    observed cases ~ Poisson(h * (endemic + epidemic * sqrt(previous(cases))))
    """,
    hard=True,
)
def cases_in_districts(rng):
    endemic, epidemic, size = rng.uniform([1, 0.4, 3], [3, 1, 6])
    return Truth({"endemic": endemic, "epidemic": epidemic, "size": size}, data={"district": np.arange(1000) // 25})


@case(
    """
    # Daily returns whose volatility persists.
    param mu  : real
    param phi : interval(-1, 1)
    param q   : positive
    latent   h ~ Markov(Normal(mu, var=q / (1 - phi^2)), Normal(mu + phi * (previous(h) - mu), var=q))
    observed change ~ Normal(0, var=exp(h))
    """,
    hard=True,
    moved={"change": (0, 0.01)},
)
def persistent_volatility(rng):
    return Truth({"mu": rng.normal(), "phi": rng.uniform(0.8, 0.97), "q": rng.uniform(0.05, 0.3)}, 600)


@case(
    """
    # Monthly sales of shops, each with its own level, and a shock of each month that all share.
    param v[3] : positive
    latent   shock per month ~ Normal(0, var=v[1])
    latent   level per shop  ~ Markov(Normal(0, sd=5), Normal(previous(level), var=v[2]))
    observed sales ~ Normal(level + shock, var=v[3])
    """
)
def shops_and_months(rng):
    return Truth({"v": rng.uniform(0.2, 1, 3)}, data={"shop": np.arange(600) // 30, "month": np.arange(600) % 30})


@case(
    """
    # Quarterly demand: a level with a fixed slope, and a season. Nothing is known of where they begin.
    param q[2] : positive
    param r    : positive
    latent   slope  ~ Markov(Normal(0, sd=inf), Point(previous(slope)))
    latent   level  ~ Markov(Normal(0, sd=inf), Normal(previous(level) + previous(slope), var=q[1]))
    latent   season ~ Markov(Normal(0, sd=inf), Normal(-sum(previous(season, k) for k in 3), var=q[2]))
    observed demand ~ Normal(level + season, var=r)
    """,
    moved={"demand": (1e6, 1)},  # each flat value would add the log of another unit
)
def quarterly_demand(rng):
    *q, r = rng.uniform([0.2, 0.1, 0.5], [0.6, 0.3, 1])
    level, season = np.cumsum(rng.normal(0.3, q[0] ** 0.5, 240)), lfilter([1], [1] * 4, rng.normal(0, q[1] ** 0.5, 240))
    return Truth({"q": q, "r": r}, data={"demand": level + season + rng.normal(0, r**0.5, 240)}, is_drawn=True)


@case(
    """
    # Stocks whose changes are a moving average, seen exactly.
    param theta : interval(-1, 1)
    param v     : positive
    latent   shock ~ Markov(Normal(0, var=v), Normal(0, var=v))
    latent   x     ~ Markov(Normal(0, sd=inf), Point(previous(x) + shock + theta * previous(shock)))
    observed stock ~ Point(x)
    """,
    hard=True,
    moved={"stock": (5000, 1)},
)
def summed_moving_average(rng):
    theta, v = rng.uniform([-0.7, 0.5], [0.7, 2])
    stock = lfilter([1, theta], [1, -1], rng.normal(0, v**0.5, 200))
    return Truth({"theta": theta, "v": v}, data={"stock": stock}, is_drawn=True)


def fixtures(teams, rounds):
    home, away = np.tile(np.nonzero(1 - np.eye(teams)), rounds)
    return {"home": home + 1, "away": away + 1}


@case(
    """
    # Goals in a league, by each team's attack and defence.
    param a[2] : real
    param S[2, 2] : covariance
    data     home in T
    data     away in T
    latent   e[t in T, 2] once ~ MvNormal(0, S)
    observed scored   ~ Poisson(exp(a[1] + e[home, 1] - e[away, 2]))
    observed conceded ~ Poisson(exp(a[2] + e[away, 1] - e[home, 2]))
    """
)
def goals_in_a_league(rng):
    a, covariance = rng.uniform(0, 0.5, 2), rng.uniform(-0.04, 0.04)
    return Truth({"a": a, "S": [[0.1, covariance], [covariance, 0.08]]}, data=fixtures(20, 2))


@case(
    """
    # Margins of victory, with strengths that are drawn anew in each season.
    param advantage : real
    param v[2] : positive
    data     home in T
    data     away in T
    latent   s[t in T] per season ~ Normal(0, var=v[1])
    observed margin ~ Normal(advantage + s[home] - s[away], var=v[2])
    """
)
def margins_by_season(rng):
    data = fixtures(10, 8) | {"season": np.arange(720) // 90}
    return Truth({"advantage": rng.normal(), "v": rng.uniform(0.5, 3, 2)}, data=data)


def visits(rng, rates, people=300, each=7):
    """Returns the states of a chain in continuous time, from its jumps, at visits with uneven gaps."""
    gaps, states = rng.gamma(3, 0.4, (people, each)) * (np.arange(each) > 0), np.zeros((people, each), int)
    for person, visit in np.ndindex(people, each):
        state, left = states[person, visit - 1], gaps[person, visit]
        while rates[state].any() and (left := left - rng.exponential(1 / rates[state].sum())) > 0:
            state = rng.choice(len(rates), p=rates[state] / rates[state].sum())
        states[person, visit] = state
    return {"patient": np.repeat(np.arange(people), each), "days": 365 * gaps.ravel(), "stage": states.ravel() + 1}


@case(
    """
    # The stage of an illness at each visit, which is sometimes misread. The rates are by the day.
    param q[4] : positive
    param e    : probability
    data  days
    let Q = [[-q[1] - q[2], q[1], q[2]], [q[3], -q[3] - q[4], q[4]], [0, 0, 0]]
    latent   z per patient ~ Markov([1, 0, 0], expm(Q * days))
    observed stage ~ Categorical([[1, 0, 0], [e, 1 - e, 0], [0, 0, 1]][z])
    """,
    hard=True,
)
def stages_at_visits(rng):
    q, e = rng.uniform([0.25, 0.02, 0.1, 0.15], [0.5, 0.06, 0.2, 0.3]), rng.uniform(0.1, 0.2)
    table = visits(rng, np.array([[0, q[0], q[1]], [q[2], 0, q[3]], [0, 0, 0]]))
    table["stage"] -= (table["stage"] == 2) & (rng.random(len(table["stage"])) < e)
    return Truth({"q": q / 365, "e": e}, data=table, is_drawn=True)
