"""Hard models that were written after the search was made cheaper, without sight of it or of their fits."""

import numpy as np

from fields import Truth, case


def uniform(rng, **ranges):
    return {name: rng.uniform(low, high) for name, (low, high) in ranges.items()}


@case(
    """
    # Tokens given to a public good: free riders, reciprocators, and strategists who give less as the end nears.
    param pi[3]     : simplex
    param a[3]      : real
    param reply[2]  : real
    param decline   : real
    param s         : positive
    data others
    data period
    let mean = [a[1], a[2] + reply[1] * others, a[3] + reply[2] * others - decline * period]
    latent   kind per player ~ Categorical(pi)
    observed given ~ Censored(Normal(mean[kind], sd=s), lower=0, upper=10)
    """,
    hard=True,
)
def public_goods(rng):
    params = uniform(rng, a=([-4, 0, 3], [-2, 2, 6]), reply=([0.6, 0.1], [1, 0.4]), decline=(0.3, 0.7), s=(2, 3))
    data = {"player": np.arange(600) // 10, "period": np.arange(600) % 10, "others": rng.uniform(0, 10, 600)}
    return Truth(params | {"pi": rng.dirichlet([8, 10, 12])}, data=data)


@case(
    """
    # Choices between two routes, by travellers of whom some ignore the toll, the time, or both.
    param pi[4] : simplex
    param a     : real
    param b[3]  : real
    data toll
    data minutes
    data stops
    let heeded = [b[1] * toll + b[2] * minutes, b[1] * toll, b[2] * minutes, 0]
    latent   kind per traveller ~ Categorical(pi)
    observed first ~ Bernoulli(logistic(a + heeded[kind] + b[3] * stops))
    """,
    hard=True,
)
def ignored_attributes(rng):
    params = uniform(rng, a=(-0.3, 0.3), b=([-1.5, -0.25, -0.6], [-0.7, -0.1, -0.2]))
    data = uniform(rng, toll=(-3, np.full(1200, 3)), minutes=(-20, np.full(1200, 20)))
    data |= {"traveller": np.arange(1200) // 8, "stops": rng.integers(-2, 3, 1200)}
    return Truth(params | {"pi": rng.dirichlet([12, 6, 6, 4])}, data=data)


@case(
    """
    # Tuning an octave over stretched partials: by the partials, by memory, or, more often far from 2, by neither.
    param gate[2] : real
    param share   : probability
    param a       : real
    param b       : real
    param s[3]    : positive
    data stretch
    let lost = logistic(gate[1] + gate[2] * abs(stretch - 2))
    latent   cue   ~ Categorical([(1 - lost) * share, (1 - lost) * (1 - share), lost])
    observed tuned ~ Normal([stretch, a + b * stretch, 2][cue], sd=s[cue])
    """,
    hard=True,
)
def stretched_octaves(rng):
    params = uniform(rng, gate=([-3, 1], [-2, 2]), share=(0.2, 0.5), a=(1.85, 1.95), b=(0.02, 0.08))
    params["s"] = rng.uniform([0.005, 0.03, 0.2], [0.02, 0.06, 0.4])
    return Truth(params, data={"stretch": rng.uniform(1.35, 3, 300)})


@case(
    """
    # A star with spots at two latitudes, which turn with close periods; days, and parts per thousand.
    param level     : real
    param period[2] : positive
    param a[2]      : real
    param b[2]      : real
    param s         : positive
    data day
    let angle[k in 2] = 2 * PI * day / period[k]
    observed flux ~ Normal(level + sum(a[k] * cos(angle[k]) + b[k] * sin(angle[k]) for k in 2), sd=s)
    """,
    hard=True,
)
def differential_rotation(rng):
    period, phase = rng.uniform(4, 9) * np.array([1, rng.uniform(1.08, 1.2)]), rng.uniform(0, 2 * np.pi, 2)
    height = rng.uniform([4, 1.5], [6, 3])
    params = {"level": 1000, "period": period, "a": height * np.cos(phase), "b": height * np.sin(phase), "s": 3}
    return Truth(params, data={"day": np.sort(rng.uniform(0, 90, 400))})


@case(
    """
    # Daily admissions, whose rate of growth changes at a lockdown and again at its end.
    param a         : real
    param growth    : real
    param change[2] : real
    param when[2]   : real
    param size      : positive
    data day
    let bends = sum(change[k] * 2 * log1p(exp((day - when[k]) / 2)) for k in 2)
    observed admitted ~ NegativeBinomial(mean=exp(a + growth * day + bends), size=size)
    """,
    hard=True,
)
def lockdown_and_release(rng):
    params = uniform(rng, a=(1, 2), growth=(0.06, 0.08), change=([-0.11, 0.015], [-0.09, 0.04]), size=(5, 15))
    return Truth(params | {"when": rng.uniform([40, 120], [60, 170])}, data={"day": np.arange(220.0)})


@case(
    """
    # Viability in percent under a drug with two targets, each with its own potency and slope; doses in nM.
    param top     : positive
    param share   : probability
    param ec50[2] : positive
    param hill[2] : positive
    param s       : positive
    data dose
    let left[k in 2] = 1 / (1 + (dose / ec50[k])^hill[k])
    observed viability ~ Normal(top * (share * left[1] + (1 - share) * left[2]), sd=s)
    """,
    hard=True,
)
def biphasic_inhibition(rng):
    params = uniform(rng, top=(95, 105), share=(0.15, 0.5), hill=([0.8, 1], [2, 2.5]), s=(5, 9))
    params["ec50"] = 10 ** rng.uniform([0.3, 2.5], [1.3, 3.5])
    return Truth(params, data={"dose": np.repeat(np.logspace(-1, 5, 20), 12)})


@case(
    """
    # A log price before a crash: a power law with log-periodic swings, in years before the last quote.
    param a     : real
    param b     : real
    param c[2]  : real
    param wait  : positive
    param m     : probability
    param omega : positive
    param s     : positive
    data before
    let left = before + wait
    observed price ~ Normal(a + left^m * (b + c[1] * cos(omega * log(left)) + c[2] * sin(omega * log(left))), sd=s)
    """,
    hard=True,
)
def log_periodic_bubble(rng):
    params = uniform(rng, a=(6, 8), b=(-0.8, -0.4), wait=(0.04, 0.2), m=(0.3, 0.7), omega=(6, 12), s=(0.02, 0.04))
    phase = rng.uniform(0, 2 * np.pi)
    params["c"] = 0.04 * np.array([np.cos(phase), np.sin(phase)])
    return Truth(params, data={"before": np.linspace(2, 0, 500)})


@case(
    """
    # A shark's acceleration at rest and when active; it switches by the hour of the day.
    param a[2]     : real
    param b[2]     : real
    param c[2]     : real
    param shape[2] : positive
    param scale[2] : positive
    data hour
    let leave[k in 2] = logistic(a[k] + b[k] * cos(2 * PI * hour / 24) + c[k] * sin(2 * PI * hour / 24))
    latent   state ~ Markov([0.5, 0.5], [[1 - leave[1], leave[1]], [leave[2], 1 - leave[2]]])
    observed acceleration ~ Gamma(shape[state], scale=scale[state])
    """,
    hard=True,
)
def diel_activity(rng):
    params = uniform(rng, a=([-2.5, -2], [-1.5, -1]), shape=([4, 2], [8, 4]), scale=([0.01, 0.04], [0.015, 0.06]))
    return Truth(params | {"b": rng.normal(0, 1, 2), "c": rng.normal(0, 1, 2)}, data={"hour": np.arange(960) % 24})


@case(
    """
    # Log prices of electricity: a base that reverts to its mean, spikes under high demand, and drops under low.
    param a[2]    : real
    param b[2]    : real
    param stay[2] : probability
    param mu[3]   : real
    param phi     : real
    param s[3]    : positive
    data demand
    let odds = [1, exp(a[1] + b[1] * demand), exp(a[2] + b[2] * demand)]
    let enter[k in 3] = odds[k] / (odds[1] + odds[2] + odds[3])
    let moves = [[enter[1], enter[2], enter[3]], [1 - stay[1], stay[1], 0], [1 - stay[2], 0, stay[2]]]
    latent   regime ~ Markov([0.8, 0.1, 0.1], moves)
    observed price  ~ Normal(mu[regime] + [phi, 0, 0][regime] * (previous(price) - mu[1]), sd=s[regime])
    """,
    hard=True,
)
def electricity_spikes(rng):
    params = uniform(rng, a=([-3.5, -4], [-2.5, -3]), b=([0.7, -1.5], [1.5, -0.7]), stay=([0.3, 0.2], [0.7, 0.5]))
    params |= uniform(rng, mu=([3.4, 4.1, 2.7], [3.6, 4.6, 3]), phi=(0.3, 0.6), s=([0.1, 0.3, 0.2], [0.15, 0.5, 0.3]))
    return Truth(params, data={"demand": np.sin(np.arange(730) * 4 * np.pi / 365) + rng.normal(0, 0.7, 730)})


@case(
    """
    # A mouse's choices while it is engaged, or biased to either side, each with its own weight on the stimulus.
    param A[3, 3]   : simplex
    param bias[3]   : real
    param weight[3] : real
    data contrast
    latent   state per session ~ Markov([1/3, 1/3, 1/3], A)
    observed right ~ Bernoulli(logistic(bias[state] + weight[state] * contrast))
    """,
    hard=True,
)
def engaged_or_biased(rng):
    params = uniform(rng, bias=([-0.3, -2.5, 1.5], [0.3, -1.5, 2.5]), weight=([4, 0.5, 0.5], [6, 1.5, 1.5]))
    params["A"] = np.array([[0.97, 0.015, 0.015], [0.04, 0.94, 0.02], [0.04, 0.02, 0.94]])
    return Truth(params, data={"session": np.arange(1500) // 100, "contrast": rng.uniform(-1, 1, 1500)})


@case(
    """
    # Girths of fruit trees in mm by age in days: a logistic curve, with each tree's own limit and midpoint.
    param mu[2]  : real
    param tau[2] : positive
    param pace   : positive
    param s      : positive
    data age
    latent   limit  per tree ~ Normal(mu[1], sd=tau[1])
    latent   middle per tree ~ Normal(mu[2], sd=tau[2])
    observed girth ~ Normal(limit * logistic((age - middle) / pace), sd=s)
    """,
    hard=True,
)
def orchard_girths(rng):
    params = uniform(rng, mu=([170, 650], [210, 800]), tau=([20, 50], [35, 110]), pace=(280, 380), s=(6, 9))
    return Truth(params, data={"tree": np.arange(210) // 7, "age": np.tile(np.linspace(120, 1600, 7), 30)})


@case(
    """
    # Agreement with statements near one's own view. Who rejects them all may stand at either end.
    param height[6] : real
    param place[6]  : real
    param falloff   : positive
    latent   view ~ Normal(0, var=1)
    observed agrees[d in 6] ~ Bernoulli(logistic(height[d] - falloff * (view - place[d])^2))
    """,
    hard=True,
)
def ideal_points(rng):
    params = uniform(rng, height=(0.5, np.full(6, 2)), falloff=(0.7, 1.4))
    return Truth(params | {"place": rng.permutation(np.linspace(-1.4, 1.4, 6)) + rng.normal(0, 0.15, 6)}, n=500)


@case(
    """
    # Yield peaks at a soil pH that is measured poorly, so a low yield leaves a posterior with two modes.
    param m    : real
    param tau  : positive
    param top  : real
    param best : real
    param bend : positive
    param s    : positive
    latent   ph       ~ Normal(m, sd=tau)
    observed measured ~ Normal(ph, sd=0.6)
    observed harvest  ~ Normal(top - bend * (ph - best)^2, sd=s)
    """,
    hard=True,
)
def optimum_behind_noise(rng):
    params = uniform(rng, m=(6, 6.8), tau=(0.6, 0.8), top=(8, 10), best=(6.2, 6.6), bend=(0.8, 1.5), s=(0.3, 0.5))
    return Truth(params, n=250)


@case(
    """
    # Parasites on chicks in broods at sites, fewer at height: one integral within another.
    param a      : real
    param b      : real
    param tau[2] : positive
    data height
    latent   u per site        ~ Normal(0, sd=tau[1])
    latent   w per site, brood ~ Normal(0, sd=tau[2])
    observed parasites ~ Poisson(exp(a + b * height + u + w))
    """,
    hard=True,
)
def broods_at_sites(rng):
    params = uniform(rng, a=(0, 1), b=(-0.9, -0.4), tau=([0.2, 0.5], [0.7, 1]))
    site = np.arange(270) // 9
    return Truth(params, data={"site": site, "brood": np.arange(270) // 3 % 3, "height": rng.normal(size=30)[site]})


@case(
    """
    # Wheeze that fades in some children and sets in late in others, with each child's own proneness.
    param pi[2] : simplex
    param a[2]  : real
    param b[2]  : real
    param tau   : positive
    data age
    latent   course per child ~ Categorical(pi)
    latent   u      per child ~ Normal(0, sd=tau)
    observed wheezes ~ Bernoulli(logistic(a[course] + b[course] * age + u))
    """,
    hard=True,
)
def courses_of_wheeze(rng):
    params = uniform(rng, a=([0, -3], [1, -2]), b=([-0.6, 0.25], [-0.3, 0.5]), tau=(0.6, 1.2))
    data = {"child": np.arange(960) // 8, "age": np.arange(960) % 8 + 1}
    return Truth(params | {"pi": rng.dirichlet([20, 10])}, data=data)


@case(
    """
    # Blood pressure at visits, where patients differ in level and in variability, and the two go together.
    param mu     : real
    param trend  : real
    param spread : real
    param link   : real
    param tau[2] : positive
    data visit
    latent   u per patient ~ Normal(0, sd=tau[1])
    latent   w per patient ~ Normal(link * u, sd=tau[2])
    observed pressure ~ Normal(mu + trend * visit + u, sd=exp(spread + w))
    """,
    hard=True,
)
def visit_to_visit_variability(rng):
    params = uniform(rng, mu=(130, 145), trend=(-1, 0), spread=(2, 2.4), link=(0.005, 0.02), tau=([9, 0.2], [14, 0.4]))
    return Truth(params, data={"patient": np.arange(320) // 8, "visit": np.arange(320) % 8})


@case(
    """
    # Premiums by state: a few large states agree and many small ones do not, which can give the variance two maxima.
    param mu  : real
    param tau : positive
    param s   : positive
    latent   u per state ~ Normal(0, sd=tau)
    observed premium     ~ Normal(mu + u, sd=s)
    """,
    hard=True,
    arbitrary=("mu", "tau", "s"),  # the table is not drawn from the model
)
def large_and_small_states(rng):
    params, sizes = uniform(rng, mu=(170, 190), tau=(25, 40), s=(20, 24)), np.repeat([40, 1], [8, 10])
    state, effects = np.repeat(np.arange(18), sizes), rng.normal(0, params["tau"], 18) * (sizes == 1)
    premium = rng.normal(params["mu"] + effects[state], params["s"])
    return Truth(params, data={"state": state, "premium": premium}, is_drawn=True)


@case(
    """
    # Seven marks with a strong factor and a faint one, which any of several Heywood cases may stand in for.
    param mu[7]   : real
    param L[7, 2] : real
    param psi[7]  : positive
    latent   f[2]         ~ MvNormal([0, 0], 1)
    observed mark[d in 7] ~ Normal(mu[d] + L[d] @ f, var=psi[d])
    """,
    hard=True,
    arbitrary=("L",),
)
def faint_second_factor(rng):
    loadings = np.column_stack([rng.uniform(0.5, 0.8, 7), rng.normal(0, 0.2, 7)])
    return Truth({"mu": rng.normal(5, 1, 7), "L": loadings, "psi": rng.uniform(0.3, 0.7, 7)}, n=200)


@case(
    """
    # Light against temperature of stars, with Cauchy errors. A cluster of giants, far out, offers a second line.
    param a : real
    param b : real
    param s : positive
    data temperature
    observed light ~ StudentT(1, a + b * temperature, scale=s)
    """,
    hard=True,
    arbitrary=("a", "b", "s"),  # the table is not drawn from the model
)
def dwarfs_and_giants(rng):
    params, is_giant = uniform(rng, a=(-9, -8), b=(2.8, 3.2), s=(0.08, 0.15)), rng.random(240) < rng.uniform(0.15, 0.3)
    temperature = np.where(is_giant, rng.normal(3.5, 0.03, 240), rng.normal(4.4, 0.12, 240))
    light = np.where(is_giant, 6, params["a"] + params["b"] * temperature) + params["s"] * rng.standard_t(3, 240)
    return Truth(params, data={"temperature": temperature, "light": light}, is_drawn=True)


@case(
    """
    # Output as a wandering trend, a damped stochastic cycle of unknown frequency, and noise; quarters.
    param rho   : probability
    param turn  : interval(0, 3.14)
    param drift : real
    param q[2]  : positive
    param r     : positive
    let T = [[rho * cos(turn), rho * sin(turn)], [-rho * sin(turn), rho * cos(turn)]]
    latent   trend    ~ Markov(Normal(0, sd=20), Normal(previous(trend) + drift, var=q[1]))
    latent   cycle[2] ~ Markov(MvNormal([0, 0], 4), MvNormal(T @ previous(cycle), q[2]))
    observed output   ~ Normal(trend + cycle[1], var=r)
    """,
    hard=True,
)
def trend_and_cycle(rng):
    params = uniform(rng, rho=(0.85, 0.95), turn=(0.2, 0.6), drift=(0.4, 0.8), q=([0.2, 0.15], [0.5, 0.4]))
    return Truth(params | {"r": rng.uniform(0.1, 0.4)}, n=240)
