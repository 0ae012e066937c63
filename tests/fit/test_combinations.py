"""Features in combination: a slice of the composed models, and each kind of fault against a likelihood by hand."""

import numpy as np
import pytest
from composed.checks import tried
from composed.composer import compose
from helpers.sweeps import only
from pytest import approx
from scipy import optimize, special, stats

import emdsl
from emdsl.data.columns.request import Request
from emdsl.fit.engine.problem import Problem
from emdsl.fit.linking import link


def maximum(loglik, start):
    return -optimize.minimize(lambda values: -loglik(*values), start, method="Nelder-Mead", tol=1e-9).fun


@pytest.mark.parametrize("seed", only([0, 28], [0, 3, 4, 5, 7, 10, 11, 19, 24, 28, 51]))
@pytest.mark.slow
def test_a_composed_model_passes_every_check(seed):
    trial = tried(seed)
    assert (trial.faults, trial.refusal) == ([], "") and "likelihood" not in trial.unchecked


@pytest.mark.parametrize(
    ("seed", "check"),
    [
        pytest.param(1059, "units", id="a tail cancels"),
        pytest.param(1262, "units", id="a shape levels off"),
        pytest.param(1174, "diagnose", id="answers beside intervals"),
        pytest.param(1334, "likelihood", id="far nodes cancel"),
        pytest.param(1406, "maximum", id="a shape runs far"),
        pytest.param(7043, "units", id="each of two variances has a maximum at zero"),
    ],
)
@pytest.mark.slow
def test_a_rare_combination_passes_its_check(seed, check):
    trial = tried(seed, only=check.__eq__)
    assert (trial.faults, trial.refusal, trial.unchecked) == ([], "", [])


@pytest.mark.slow
def test_series_whose_latents_are_solved_together_are_not_taken_for_an_error_of_rounding():
    composition = compose(7044)
    fit = emdsl.parse(composition.text()).fit(composition.table(), init=composition.truth, restarts=1, max_iter=1)
    assert -290 < fit.loglik < -274  # the maximum is -274.09


def test_a_class_stays_possible_where_a_branch_that_it_does_not_take_is_undefined():
    """With no cells a patient is cured, and the number of cells can be summed out by hand."""
    rng = np.random.default_rng(0)
    cells = rng.poisson(0.8, 150)
    life = np.where(cells > 0, rng.exponential(2 / np.maximum(cells, 1)), np.inf)
    time, event = np.minimum(life, 8), 1 * (life < 8)
    fit = emdsl.parse("""
        param mean : positive
        param scale : positive
        data event
        latent N ~ Truncated(Poisson(mean), upper=14)
        observed time ~ Censored(Cases(1 + (N > 0), Point(inf), Exponential(scale=scale / N)), event=event)
    """).fit({"time": time, "event": event}, restarts=3)

    def loglik(mean, scale):
        return (event * np.log(mean * stats.expon.pdf(time, 0, scale)) - mean * stats.expon.cdf(time, 0, scale)).sum()

    assert fit.loglik == approx(maximum(loglik, [1, 2]), abs=1e-5)


def test_a_row_with_no_outcome_leaves_a_class_possible_whose_variance_is_zero():
    model = emdsl.parse("""
        param s : positive
        latent N ~ Binomial(2, 0.5)
        observed y ~ Normal(0, var=s * N)
        observed w ~ Normal(N, sd=1)
    """)
    fit = model.fit({"y": [0.3, -1.0, 2.0, np.nan], "w": [1.0, 2.0, 1.5, 0.0]})
    shares = stats.binom.pmf([0, 1, 2], 2, 0.5) * stats.norm.pdf([0, 1, 2])
    assert fit.predict({"y": [np.nan], "w": [0.0]})["N_0"] == approx(shares[0] / shares.sum())


INFLATED = """
    param pi[2] : simplex
    param cuts[C - 1] : ordered
    param b : real
    data x
    latent z ~ Categorical(pi)
    observed y ~ Cases(z, Point(2), OrderedLogistic(b * x, cuts))
"""


def inflated_answers():
    rng = np.random.default_rng(1)
    x = rng.normal(size=400)
    return x, np.where(rng.random(400) < 0.3, 1, np.digitize(2 * x + rng.logistic(size=400), [-1, 1]))


def test_a_point_beside_an_ordinal_law_inflates_one_of_its_levels():
    x, y = inflated_answers()
    words = ["no", "unsure", "yes"]
    fit = emdsl.parse(INFLATED).fit({"x": x, "y": np.array(words)[y]}, levels={"y": words}, restarts=3)

    def loglik(share, b, *cuts):
        below = special.expit(np.r_[-np.inf, cuts, np.inf][[y, y + 1]] - b * x)
        return np.log(share * (y == 1) + (1 - share) * (below[1] - below[0])).sum()

    assert fit.loglik == approx(maximum(loglik, [0.3, 2, -1, 1]), abs=1e-5)


def test_a_point_that_could_mean_a_label_or_its_level_is_refused():
    x, y = inflated_answers()
    with pytest.raises(emdsl.Error, match=r"Point\(2\).*0, 1, 2"):
        emdsl.parse(INFLATED).fit({"x": x, "y": y})


def test_a_sum_in_a_density_is_checked_fitted_and_drawn_from():
    counts = np.random.default_rng(2).poisson(3, 200).clip(max=9)
    fit = emdsl.parse("""
        distribution Cut(x | m : positive) on counts(0, 9)
            pdf m^x * exp(-lgamma(x + 1)) / sum(m^(j - 1) * exp(-lgamma(j)) for j in 10)
        param m : positive
        observed y ~ Cut(m)
    """).fit({"y": counts})
    right = maximum(lambda m: (stats.poisson.logpmf(counts, m) - stats.poisson.logcdf(9, m)).sum(), [3])
    assert fit.loglik == approx(right, abs=1e-6)
    assert fit.sample(20_000)["y"].mean() == approx(counts.mean(), abs=0.05)


EXTREME = """
    distribution Extreme(x | m, s : positive, xi) on real
        logpdf -log(s) - (1 + 1 / xi) * log(1 + xi * (x - m) / s) - (1 + xi * (x - m) / s)^(-1 / xi)
    param s : positive
    param xi : real init -0.1
"""


def test_a_density_whose_support_moves_is_drawn_from():
    model = emdsl.parse(EXTREME + "param m : real\nobserved y ~ Extreme(m, s, xi)")
    for xi in (-0.4, 0.4):
        drawn = model.sample({"m": 2, "s": 0.5, "xi": xi}, 3000)["y"]
        assert stats.kstest(drawn, stats.genextreme(-xi, 2, 0.5).cdf).pvalue > 1e-3


@pytest.mark.parametrize("wrapper", ["Censored", "Truncated"])
@pytest.mark.slow
def test_a_density_whose_support_moves_is_censored_and_truncated(wrapper):
    y = stats.genextreme.rvs(0.2, 1, 1, 150, random_state=0)
    seen, beyond = y[y < 3], (y >= 3).sum()

    def loglik(m, s, c):
        law = stats.genextreme(c, m, s)
        return law.logpdf(seen).sum() + (beyond * law.logsf(3) if wrapper == "Censored" else -len(seen) * law.logcdf(3))

    model = emdsl.parse(EXTREME + f"param m : real\nobserved y ~ {wrapper}(Extreme(m, s, xi), upper=3)")
    fit = model.fit({"y": np.minimum(y, 3) if wrapper == "Censored" else seen}, restarts=2)
    assert fit.loglik == approx(maximum(loglik, [1, 1, 0.2]), abs=1e-4)


def test_a_density_with_a_spike_at_its_threshold_integrates_to_one():
    y = stats.lognorm.rvs(0.5, 1, size=100, random_state=0)
    fit = emdsl.parse("""
        distribution Shifted(x | g, m, s : positive) on real
            pdf exp(-(log(x - g) - m)^2 / (2 * s^2)) / ((x - g) * s * sqrt(2 * PI))
        param g : real
        param m : real
        param s : positive
        observed y ~ Shifted(g, m, s)
    """).fit({"y": y})
    assert fit.loglik == approx(stats.lognorm.logpdf(y, *stats.lognorm.fit(y)).sum(), abs=1e-4)


@pytest.mark.slow
def test_a_class_with_a_moving_support_need_not_cover_every_row():
    rng = np.random.default_rng(3)
    y = stats.genextreme.rvs(0.3, 8 * (rng.random(300) < 0.5), 1, random_state=rng)
    lines = "param m[2] : real init [0, 8]\nlatent z ~ Categorical([0.5, 0.5])\nobserved y ~ Extreme(m[z], s, xi)"
    fit = emdsl.parse(EXTREME + lines).fit({"y": y}, restarts=4)
    right = maximum(lambda a, b, s, c: np.log(stats.genextreme.pdf(y, c, [[a], [b]], s).mean(0)).sum(), [0, 8, 1, 0.2])
    assert fit.loglik == approx(right, abs=1e-4)


def test_a_density_with_no_bound_at_its_end_is_drawn_from():
    drawn = emdsl.parse("""
        distribution Kumaraswamy(x | a : positive, b : positive) on interval(0, 1)
            pdf a * b * x^(a - 1) * (1 - x^a)^(b - 1)
        param b : positive
        observed y ~ Kumaraswamy(2, b)
    """).sample({"b": 0.08}, 5000)["y"]
    assert drawn.max() < 1 and (drawn < 0.999).mean() == approx(1 - (1 - 0.999**2) ** 0.08, abs=0.02)


STEPS = np.r_[1, 0, np.random.default_rng(4).integers(0, 3, 48)].astype(float)
READINGS = np.cumsum(np.cumsum(STEPS**0.5 * np.random.default_rng(5).normal(size=50)) * STEPS / 2)
READINGS += np.cumsum(STEPS**0.5 * np.random.default_rng(6).normal(size=50)) + np.random.default_rng(7).normal(size=50)
STATES = "param a : positive\nparam b : positive\nparam r : positive\ndata dt\nobserved y ~ Normal(LEVEL, var=r)"
TREND = """latent slope ~ Markov(Normal(0, sd=10), Normal(previous(slope), var=a * %s))
latent x ~ Markov(Normal(0, sd=10), Normal(previous(x) + dt * %s, var=b * dt))"""
SMOOTH = """latent x[2] ~ Markov(MvNormal(0, 100), MvNormal([previous(x)[1], previous(x)[2] + dt * previous(x)[1]],
    [[a * dt, a * dt^2 / 2], [a * dt^2 / 2, a * dt^3 / 3 + b * dt]]))"""


def with_states(lines):
    *declarations, outcome = STATES.replace("LEVEL", "x[2]" if "x[2]" in lines else "x").splitlines()
    return emdsl.parse("\n".join([*declarations, lines, outcome]))


def kalman(noise, r):
    mean, variance, total = np.zeros(2), 100 * np.eye(2), 0
    for at, (dt, y) in enumerate(zip(STEPS, READINGS)):
        if at:
            move = np.array([[1, 0], [dt, 1]])
            mean, variance = move @ mean, move @ variance @ move.T + noise(dt)
        spread = variance[1, 1] + r
        total -= (np.log(2 * np.pi * spread) + (y - mean[1]) ** 2 / spread) / 2
        gain = variance[1] / spread
        mean, variance = mean + gain * (y - mean[1]), variance - np.outer(gain, gain) * spread
    return total


NOISES = [
    (TREND % ("dt", "previous(slope)"), lambda a, b, dt: np.diag([a * dt, b * dt])),
    (TREND % ("1", "previous(slope)"), lambda a, b, dt: np.diag([a, b * dt])),
    (TREND % ("dt", "slope"), lambda a, b, dt: dt * np.array([[a, a * dt], [a * dt, a * dt**2 + b]])),
    (SMOOTH, lambda a, b, dt: dt * np.array([[a, a * dt / 2], [a * dt / 2, a * dt**2 / 3 + b]])),
]


@pytest.mark.parametrize(("lines", "noise"), only(NOISES[1::2], NOISES))
@pytest.mark.slow
def test_a_step_of_no_length_has_no_noise(lines, noise):
    fit = with_states(lines).fit({"dt": STEPS, "y": READINGS}, restarts=1)
    right = maximum(lambda *logs: kalman(lambda dt: noise(*np.exp(logs[:2]), dt), np.exp(logs[2])), [-1, 0, 0])
    assert (fit.loglik, fit.n_params) == (approx(right, abs=1e-4), 3)
    assert np.isfinite(fit.sample(data={"dt": STEPS})["y"]).all()


def test_a_drift_in_a_step_with_no_noise_is_refused():
    model = with_states("latent x ~ Markov(Normal(0, sd=10), Normal(a + previous(x), var=b * dt))")
    with pytest.raises(emdsl.Error, match="x has a variance of zero in step 2"):
        model.fit({"dt": STEPS, "y": READINGS})


def test_crossed_latents_in_a_tail_that_has_no_formula_are_refused():
    with pytest.raises(emdsl.Error, match="these latents need the tails of this distribution as formulas"):
        emdsl.parse("""
            param a : real
            data event
            latent u per g ~ Normal(0, sd=1)
            latent e per h ~ Normal(0, sd=1)
            observed y ~ Censored(Gamma(2, rate=exp(a + u + e)), event=event)
        """).fit({"g": [1, 1, 2, 2], "h": [1, 2, 1, 2], "y": [1, 2, 3, 4], "event": [1, 0, 1, 1]})


def test_a_const_whose_square_is_too_large_for_an_integer_stays_a_number():
    wide, wider = (emdsl.load("local_level", spread=spread).fit({"y": READINGS}) for spread in (1e6, 1e12))
    assert wider.loglik == approx(wide.loglik - np.log(1e6))


def test_a_truncated_count_keeps_its_likelihood_at_the_far_nodes_of_a_heavy_tail():
    model = emdsl.parse(
        "param s : positive\nlatent u per g ~ StudentT(5, 0, scale=s)\nobserved y ~ Truncated(Poisson(exp(u)), upper=7)"
    )
    y = np.array([[0, 2], [5, 6], [7, 7]])
    rows = model._bind({"g": np.repeat([1, 2, 3], 2), "y": y.ravel()}, Request()).data
    problem = Problem(link(model._compiler.given(()), {"#level": 8}, {}), rows)
    u, counts = np.linspace(-60, 300, 100_001), np.arange(8)[:, None]
    logs = special.log_softmax(counts * u - special.gammaln(counts + 1), 0)[y].sum(1) + stats.t.logpdf(u, 5, scale=0.6)
    assert problem.at({"s": np.array(0.6)}).loglik == approx(np.log(np.trapezoid(np.exp(logs), u)).sum(), abs=1e-4)


@pytest.mark.parametrize(
    "law, peers",
    [
        ("Uniform(0, [1, 3][z])", [stats.uniform(0, 1), stats.uniform(0, 3)]),
        ("Truncated(Normal(0, sd=1), lower=0, upper=[1, 3][z])", [stats.truncnorm(0, 1), stats.truncnorm(0, 3)]),
    ],
)
def test_a_bound_that_a_class_sets_is_kept(law, peers):
    y = np.r_[peers[0].rvs(60, random_state=0), peers[1].rvs(40, random_state=1)]
    fit = emdsl.parse(f"param p[2] : simplex\nlatent z ~ Categorical(p)\nobserved y ~ {law}").fit({"y": y})
    assert fit.loglik == approx(maximum(lambda p: np.log(p * peers[0].pdf(y) + (1 - p) * peers[1].pdf(y)).sum(), [0.5]))


def test_a_continuous_latent_that_bounds_an_outcome_is_refused_though_its_terms_look_conjugate():
    with pytest.raises(emdsl.Error, match="bounds the values of y"):
        emdsl.parse("param a : positive\nlatent h ~ Gamma(a, rate=1)\nobserved y ~ Uniform(0, h)").fit({"y": [1, 2]})
